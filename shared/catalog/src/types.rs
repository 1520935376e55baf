//! Redshift's scalar types.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::PgType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SqlType {
    SmallInt,
    Integer,
    BigInt,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Real,
    Double,
    Boolean,
    /// Lengths are in bytes.
    Char(u32),
    Varchar(u32),
    Date,
    Time,
    TimeTz,
    Timestamp,
    TimestampTz,
    Varbyte(u32),
    Postgres(PgType),
    /// A scalar, an array or an object, whose type only the value knows.
    Super,
    /// A HyperLogLog sketch, held as its text.
    HllSketch,
    /// Expressions and results only: no column has this type.
    Interval,
}

/// The name that Redshift's catalog gives the type.
impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SmallInt => f.write_str("smallint"),
            Self::Integer => f.write_str("integer"),
            Self::BigInt => f.write_str("bigint"),
            Self::Decimal { precision, scale } => write!(f, "numeric({precision},{scale})"),
            Self::Real => f.write_str("real"),
            Self::Double => f.write_str("double precision"),
            Self::Boolean => f.write_str("boolean"),
            Self::Char(bytes) => write!(f, "character({bytes})"),
            Self::Varchar(bytes) => write!(f, "character varying({bytes})"),
            Self::Super => f.write_str("super"),
            Self::Postgres(pg_type) => pg_type.fmt(f),
            Self::Date => f.write_str("date"),
            Self::Time => f.write_str("time without time zone"),
            Self::TimeTz => f.write_str("time with time zone"),
            Self::Timestamp => f.write_str("timestamp without time zone"),
            Self::TimestampTz => f.write_str("timestamp with time zone"),
            Self::Varbyte(bytes) => write!(f, "binary varying({bytes})"),
            Self::HllSketch => f.write_str("hllsketch"),
            Self::Interval => f.write_str("interval"),
        }
    }
}
