//! How Redshift's types are held in Arrow.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, IntervalUnit, Schema, SchemaRef, TimeUnit};
use mayfly_catalog::{Column, SqlType};
use serde::{Deserialize, Serialize};

pub(crate) const MAX_PRECISION: u8 = 38;
pub(crate) const MAX_CHAR: u32 = 4096;
pub(crate) const MAX_VARCHAR: u32 = 65_535;
pub(crate) const MAX_VARBYTE: u32 = 1_024_000;
/// Text whose length is not known.
pub(crate) const TEXT: SqlType = SqlType::Varchar(MAX_VARCHAR);

/// The type of a name in the catalog.
pub(crate) const NAME: SqlType = SqlType::Varchar(crate::MAX_NAME_BYTES as u32);

/// A column of a statement's result.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResultColumn {
    pub name: String,
    #[serde(rename = "type", with = "type_name")]
    pub sql_type: SqlType,
}

/// The Arrow type that holds values of a SQL type. CHAR is held without its padding, and TIMETZ as UTC.
pub fn arrow_type(sql_type: SqlType) -> DataType {
    match sql_type {
        SqlType::SmallInt => DataType::Int16,
        SqlType::Integer => DataType::Int32,
        SqlType::BigInt => DataType::Int64,
        SqlType::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
        SqlType::Real => DataType::Float32,
        SqlType::Double => DataType::Float64,
        SqlType::Boolean => DataType::Boolean,
        SqlType::Char(_) | SqlType::Varchar(_) | SqlType::HllSketch | SqlType::Postgres(_) => DataType::Utf8View,
        SqlType::Date => DataType::Date32,
        SqlType::Time | SqlType::TimeTz => DataType::Time64(TimeUnit::Microsecond),
        SqlType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        SqlType::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        SqlType::Varbyte(_) | SqlType::Super => DataType::BinaryView,
        SqlType::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
    }
}

/// The size of the rows' own values, whatever larger buffers they share with other rows.
pub fn size_of_rows(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|array| size_of_values(array)).sum()
}

pub fn size_of_values(array: &dyn Array) -> usize {
    match array.data_type() {
        DataType::Utf8View => size_of::<u128>() * array.len() + array.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => size_of::<u128>() * array.len() + array.as_binary_view().total_buffer_bytes_used(),
        other => other.primitive_width().unwrap_or(1) * array.len(),
    }
}

/// The schema that a table's provider reports and its scans emit.
pub fn table_schema(columns: &[Column]) -> SchemaRef {
    let fields = columns.iter().map(|column| Field::new(&column.name, arrow_type(column.sql_type), !column.not_null));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// Reads back a type's `Display` name.
pub(crate) fn type_named(name: &str) -> Option<SqlType> {
    use SqlType::*;
    let (head, sizes) = name.trim_end_matches(')').split_once('(').unwrap_or((name, ""));
    Some(match head {
        "smallint" => SmallInt,
        "integer" => Integer,
        "bigint" => BigInt,
        "numeric" => {
            let (precision, scale) = sizes.split_once(',')?;
            Decimal { precision: precision.parse().ok()?, scale: scale.parse().ok()? }
        }
        "real" => Real,
        "double precision" => Double,
        "boolean" => Boolean,
        "character" => Char(sizes.parse().ok()?),
        "character varying" => Varchar(sizes.parse().ok()?),
        "binary varying" => Varbyte(sizes.parse().ok()?),
        "super" => Super,
        "date" => Date,
        "time without time zone" => Time,
        "time with time zone" => TimeTz,
        "timestamp without time zone" => Timestamp,
        "timestamp with time zone" => TimestampTz,
        "hllsketch" => HllSketch,
        "interval" => Interval,
        _ => Postgres(mayfly_catalog::PgType::named(name)?),
    })
}

/// The families of types.
pub(crate) trait Family: Copy + PartialEq<SqlType> {
    fn is_integer(self) -> bool;
    fn is_float(self) -> bool;
    fn is_number(self) -> bool;
    fn is_text(self) -> bool;
    /// A date or a timestamp.
    fn is_instant(self) -> bool;
    fn is_time(self) -> bool;
    /// A number, text, a date, a time or a boolean.
    fn is_basic(self) -> bool {
        self.is_number() || self.is_text() || self.is_instant() || self.is_time() || self == SqlType::Boolean
    }
    /// The precision and scale of a decimal, or of the decimal that an integer counts as.
    fn digits(self) -> Option<(u8, u8)>;
    /// The most bytes that a value takes as text.
    fn text_bytes(self) -> u32;
}

impl Family for SqlType {
    fn is_integer(self) -> bool {
        matches!(self, Self::SmallInt | Self::Integer | Self::BigInt)
    }

    fn is_float(self) -> bool {
        matches!(self, Self::Real | Self::Double)
    }

    fn is_number(self) -> bool {
        self.is_float() || self.digits().is_some()
    }

    fn is_text(self) -> bool {
        matches!(self, Self::Char(_) | Self::Varchar(_))
    }

    fn is_instant(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::TimestampTz)
    }

    fn is_time(self) -> bool {
        matches!(self, Self::Time | Self::TimeTz)
    }

    fn digits(self) -> Option<(u8, u8)> {
        match self {
            Self::SmallInt => Some((5, 0)),
            Self::Integer => Some((10, 0)),
            Self::BigInt => Some((19, 0)),
            Self::Decimal { precision, scale } => Some((precision, scale)),
            _ => None,
        }
    }

    fn text_bytes(self) -> u32 {
        match (self, self.digits()) {
            (Self::Char(bytes) | Self::Varchar(bytes) | Self::Varbyte(bytes), _) => bytes.min(MAX_VARCHAR),
            (_, Some((precision, scale))) => u32::from(precision) + if scale == 0 { 1 } else { 3 },
            (Self::Super | Self::HllSketch | Self::Postgres(_), _) => MAX_VARCHAR,
            (Self::Boolean, _) => 5,
            (Self::Interval, _) => 80,
            _ => 40,
        }
    }
}

/// A type travels under the name that users see.
mod type_name {
    use mayfly_catalog::SqlType;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(sql_type: &SqlType, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(sql_type)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SqlType, D::Error> {
        let name = String::deserialize(deserializer)?;
        super::type_named(&name).ok_or_else(|| Error::custom(format!("unknown type {name}")))
    }
}
