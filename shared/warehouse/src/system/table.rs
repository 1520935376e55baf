//! What a system table is: a list of columns, and a function that gives its rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use arrow::datatypes::DataType;
use chrono::{DateTime, Utc};
use datafusion::common::ScalarValue;
use mayfly_catalog::{Column, Error, PgType, Result, SqlType, checksum};
use mayfly_dialect::{IntoSql, MAX_NAME_BYTES, arrow_type, table_schema};

use super::details::Detail;
use super::overview::Overview;
use super::{INFORMATION_SCHEMA, PG_CATALOG, oids};

/// Cells as Postgres prints them.
pub(super) type Row = Vec<Option<String>>;

#[derive(Debug)]
pub(crate) struct SystemTable {
    pub schema: &'static str,
    pub name: &'static str,
    /// Postgres's, for the tables that have a fixed one. The others are listed as views.
    pub(super) fixed_oid: Option<u32>,
    /// `name type`, or `name type = value` where all rows have one value; with commas between.
    columns: &'static str,
    /// Gives the cells of the columns that have no fixed value.
    rows: fn(&Overview) -> Vec<Row>,
    /// What is loaded for the rows only if one of these columns is read; any column, if none is named.
    pub(super) detail: Option<(Detail, &'static [&'static str])>,
    /// It has the tables of other servers too, and its second column is their schema.
    pub(super) lists_remote: bool,
}

impl SystemTable {
    pub(super) const fn table(
        name: &'static str,
        oid: u32,
        columns: &'static str,
        rows: fn(&Overview) -> Vec<Row>,
    ) -> Self {
        Self { fixed_oid: Some(oid), ..Self::view(name, columns, rows) }
    }

    pub(super) const fn view(name: &'static str, columns: &'static str, rows: fn(&Overview) -> Vec<Row>) -> Self {
        Self { schema: PG_CATALOG, name, fixed_oid: None, columns, rows, detail: None, lists_remote: false }
    }

    /// A view of `information_schema`.
    pub(super) const fn standard(name: &'static str, columns: &'static str, rows: fn(&Overview) -> Vec<Row>) -> Self {
        Self { schema: INFORMATION_SCHEMA, ..Self::view(name, columns, rows) }
    }

    pub(super) const fn needing(self, detail: Detail, for_columns: &'static [&'static str]) -> Self {
        Self { detail: Some((detail, for_columns)), ..self }
    }

    pub(super) const fn with_remote(self) -> Self {
        Self { lists_remote: true, ..self }
    }

    pub(super) fn oid(&self) -> u32 {
        let hash = || checksum(format!("{}.{}", self.schema, self.name).as_bytes());
        self.fixed_oid.unwrap_or_else(|| oids::within(oids::SYSTEM_VIEWS, hash()))
    }

    pub fn columns(&self) -> Result<Vec<Column>> {
        let column = |((name, type_name, _), id)| Ok(Column::new(id, name, type_named(type_name)?));
        self.declarations().zip(1..).map(column).collect()
    }

    pub(super) fn batch(&self, overview: &Overview) -> Result<RecordBatch> {
        let (columns, rows) = (self.columns()?, (self.rows)(overview));
        let width = self.declarations().filter(|(.., fixed)| fixed.is_none()).count();
        if rows.iter().any(|row| row.len() != width) {
            return Err(Error::internal(format!("the rows of {} do not have {width} cells", self.name)));
        }
        let (mut arrays, mut next) = (Vec::new(), 0);
        for (column, (.., fixed)) in columns.iter().zip(self.declarations()) {
            arrays.push(match fixed {
                Some(text) => {
                    let one = typed([(text != "NULL").then(|| text.trim_matches('\''))], column.sql_type)?;
                    ScalarValue::try_from_array(&one, 0).and_then(|value| value.to_array_of_size(rows.len())).sql()?
                }
                None => {
                    next += 1;
                    typed(rows.iter().map(|row| row[next - 1].as_deref()), column.sql_type)?
                }
            });
        }
        RecordBatch::try_new(table_schema(&columns), arrays).sql()
    }

    /// Each column's name, type and fixed value.
    fn declarations(&self) -> impl Iterator<Item = (&'static str, &'static str, Option<&'static str>)> {
        self.columns.split(',').map(|column| {
            let (head, fixed) =
                column.split_once('=').map_or((column, None), |(head, value)| (head, Some(value.trim())));
            let (name, type_name) = head.trim().split_once(' ').unwrap_or_default();
            (name, type_name, fixed)
        })
    }
}

fn type_named(name: &str) -> Result<SqlType> {
    Ok(match name {
        "bool" => SqlType::Boolean,
        "int2" => SqlType::SmallInt,
        "int4" | "oid" => SqlType::Integer,
        "int8" => SqlType::BigInt,
        "float4" => SqlType::Real,
        "float8" => SqlType::Double,
        "count" => SqlType::Decimal { precision: 38, scale: 0 },
        "ratio" => SqlType::Decimal { precision: 19, scale: 2 },
        "char" => SqlType::Varchar(1),
        "name" => SqlType::Varchar(MAX_NAME_BYTES as u32),
        "text" => SqlType::Varchar(u16::MAX.into()),
        "timestamp" => SqlType::Timestamp,
        "timestamptz" => SqlType::TimestampTz,
        _ => SqlType::Postgres(PgType::named(name).ok_or_else(|| Error::internal(format!("no type is named {name}")))?),
    })
}

/// Text is taken as it is: a view's query may be longer than any VARCHAR.
fn typed<'t>(cells: impl IntoIterator<Item = Option<&'t str>>, sql_type: SqlType) -> Result<ArrayRef> {
    let text: ArrayRef = Arc::new(cells.into_iter().collect::<StringViewArray>());
    match arrow_type(sql_type) {
        DataType::Utf8View => Ok(text),
        _ => mayfly_dialect::assign(&text, sql_type).map_err(|bad| bad.error),
    }
}

pub(super) trait Cell {
    fn text(self) -> Option<String>;
}

macro_rules! printed_cells {
    ($($of:ty),*) => { $(impl Cell for $of {
        fn text(self) -> Option<String> {
            Some(self.to_string())
        }
    })* };
}

printed_cells!(&str, &String, String, bool, i16, i32, i64, u32, u64, usize, f64);

impl Cell for DateTime<Utc> {
    fn text(self) -> Option<String> {
        Some(self.format("%F %T%.6f").to_string())
    }
}

impl<T: Cell> Cell for Option<T> {
    fn text(self) -> Option<String> {
        self?.text()
    }
}
