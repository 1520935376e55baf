//! How the Postgres protocol and catalog identify the types.

use crate::SqlType;

/// A modifier counts the four bytes that Postgres stores before a value.
const HEADER_BYTES: i32 = 4;

impl SqlType {
    pub fn oid(self) -> u32 {
        match self {
            Self::Boolean => 16,
            Self::BigInt => 20,
            Self::SmallInt => 21,
            Self::Integer => 23,
            Self::Real => 700,
            Self::Double => 701,
            Self::Char(_) => 1042,
            Self::Varchar(_) => 1043,
            Self::Postgres(pg_type) => pg_type.oid(),
            Self::Date => 1082,
            Self::Time => 1083,
            Self::Timestamp => 1114,
            Self::TimestampTz => 1184,
            Self::Interval => 1186,
            Self::TimeTz => 1266,
            Self::Decimal { .. } => 1700,
            Self::HllSketch => 2935,
            Self::Super => 4000,
            Self::Varbyte(_) => 6551,
        }
    }

    /// Its name in `pg_type`.
    pub fn short_name(self) -> &'static str {
        match self {
            Self::SmallInt => "int2",
            Self::Integer => "int4",
            Self::BigInt => "int8",
            Self::Decimal { .. } => "numeric",
            Self::Real => "float4",
            Self::Double => "float8",
            Self::Boolean => "bool",
            Self::Char(_) => "bpchar",
            Self::Varchar(_) => "varchar",
            Self::Postgres(pg_type) => pg_type.short_name(),
            Self::Date => "date",
            Self::Time => "time",
            Self::TimeTz => "timetz",
            Self::Timestamp => "timestamp",
            Self::TimestampTz => "timestamptz",
            Self::Varbyte(_) => "varbyte",
            Self::Super => "super",
            Self::HllSketch => "hllsketch",
            Self::Interval => "interval",
        }
    }

    /// The length, or the precision and scale, as `atttypmod` holds them; -1 if the type has none.
    pub fn modifier(self) -> i32 {
        match self {
            Self::Char(bytes) | Self::Varchar(bytes) | Self::Varbyte(bytes) => bytes as i32 + HEADER_BYTES,
            Self::Decimal { precision, scale } => (i32::from(precision) << 16 | i32::from(scale)) + HEADER_BYTES,
            _ => -1,
        }
    }

    /// The bytes of a value, as `typlen` gives them; -1 if they vary.
    pub fn size(self) -> i16 {
        match self {
            Self::Boolean => 1,
            Self::SmallInt => 2,
            Self::Integer | Self::Real | Self::Date => 4,
            Self::BigInt | Self::Double | Self::Time | Self::Timestamp | Self::TimestampTz => 8,
            Self::TimeTz => 12,
            Self::Interval => 16,
            _ => -1,
        }
    }
}
