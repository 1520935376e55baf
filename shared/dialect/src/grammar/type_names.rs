//! The names of types, with their aliases and default sizes.

use datafusion::sql::sqlparser::ast::{ArrayElemTypeDef, DataType};
use mayfly_catalog::{Error, PgType, Result, SqlState, SqlType};

use crate::error::excerpt;
use crate::names::KEEPS_CASE;
use crate::rules::postgres::member_of;
use crate::types::{MAX_CHAR, MAX_PRECISION, MAX_VARBYTE, MAX_VARCHAR, NAME};

const DEFAULT_TEXT_BYTES: u32 = 256;
const DEFAULT_VARBYTE_BYTES: u32 = 64_000;
const DEFAULT_PRECISION: u32 = 18;

/// The type of a column that is declared with this name.
pub(crate) fn column_type(name: &DataType) -> Result<SqlType> {
    resolve(name, DEFAULT_TEXT_BYTES)
}

/// The type that a cast to this name gives: a VARCHAR of no stated size is as wide as its input.
pub(crate) fn cast_type(name: &DataType, input_bytes: u32) -> Result<SqlType> {
    resolve(name, input_bytes)
}

/// The type that a cast to one of the names in Postgres's catalog gives. `None` for any other name.
pub(crate) fn catalog_type(name: &DataType) -> Result<Option<SqlType>> {
    let text = match name {
        DataType::Array(ArrayElemTypeDef::SquareBracket(member, _)) => {
            let member = catalog_type(member)?.map_or_else(|| column_type(member), Ok)?;
            return Ok(Some(member_of(member)?.array()));
        }
        DataType::Regclass | DataType::Custom(..) => name.to_string().to_ascii_lowercase(),
        _ => return Ok(None),
    };
    Ok(match text.trim_start_matches("pg_catalog.") {
        "oid" => Some(SqlType::Integer),
        "name" | "information_schema.sql_identifier" => Some(NAME),
        "char" | "\"char\"" => Some(SqlType::Varchar(1)),
        "record" => None,
        other => PgType::named(other).map(SqlType::Postgres),
    })
}

fn resolve(name: &DataType, unsized_varchar: u32) -> Result<SqlType> {
    let text = name.to_string().to_ascii_lowercase().replace(['"', KEEPS_CASE], "");
    let (head, rest) = text.split_once('(').unwrap_or((&text, ")"));
    let (sizes, tail) = rest.split_once(')').unwrap_or((rest, ""));
    let sizes: Vec<&str> = sizes.split(',').map(str::trim).filter(|size| !size.is_empty()).collect();
    let invalid =
        |rule: String| Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("type {}: {rule}", excerpt(&text)));
    let size = |sizes: &[&str], default: u32, max: u32| match sizes {
        [] => Ok(default),
        ["max"] => Ok(max),
        _ => match sizes.join(",").parse() {
            Ok(size) if (1..=max).contains(&size) => Ok(size),
            _ => Err(invalid(format!("the size must be between 1 and {max}"))),
        },
    };
    let words = format!("{head}{tail}");
    let plain = match words.trim_start_matches("pg_catalog.") {
        "decimal" | "numeric" | "dec" => {
            let (precision, scale) = sizes.split_at(sizes.len().min(1));
            let precision = size(precision, DEFAULT_PRECISION, MAX_PRECISION.into())? as u8;
            let max_scale = precision.min(MAX_PRECISION - 1);
            return match scale.first().map_or(Ok(0), |scale| scale.parse()) {
                Ok(scale) if scale <= max_scale => Ok(SqlType::Decimal { precision, scale }),
                _ => Err(invalid(format!("the scale must be between 0 and {max_scale}"))),
            };
        }
        "float" => return Ok(if size(&sizes, 53, 53)? <= 24 { SqlType::Real } else { SqlType::Double }),
        "char" | "character" | "nchar" => return size(&sizes, 1, MAX_CHAR).map(SqlType::Char),
        "bpchar" => return size(&sizes, DEFAULT_TEXT_BYTES, MAX_CHAR).map(SqlType::Char),
        "varchar" | "character varying" | "char varying" | "nvarchar" | "text" => {
            return size(&sizes, unsized_varchar, MAX_VARCHAR).map(SqlType::Varchar);
        }
        "varbyte" | "varbinary" => return size(&sizes, DEFAULT_VARBYTE_BYTES, MAX_VARBYTE).map(SqlType::Varbyte),
        "smallint" | "int2" => SqlType::SmallInt,
        "integer" | "int" | "int4" => SqlType::Integer,
        "bigint" | "int8" => SqlType::BigInt,
        "real" | "float4" => SqlType::Real,
        "double precision" | "float8" => SqlType::Double,
        "boolean" | "bool" => SqlType::Boolean,
        "super" => SqlType::Super,
        "date" => SqlType::Date,
        "time" | "time without time zone" => SqlType::Time,
        "timetz" | "time with time zone" => SqlType::TimeTz,
        "timestamp" | "timestamp without time zone" | "datetime" => SqlType::Timestamp,
        "timestamptz" | "timestamp with time zone" => SqlType::TimestampTz,
        "hllsketch" => SqlType::HllSketch,
        "interval" => SqlType::Interval,
        other if other.starts_with("interval ") => {
            return Err(Error::unsupported(format!("type {}", other.to_uppercase())));
        }
        "geometry" | "geography" => {
            return Err(Error::unsupported(format!("type {}", words.to_uppercase())));
        }
        _ => return Err(Error::new(SqlState::UNDEFINED_OBJECT, format!("type \"{}\" does not exist", excerpt(&text)))),
    };
    let holds_microseconds =
        matches!(plain, SqlType::Time | SqlType::TimeTz | SqlType::Timestamp | SqlType::TimestampTz);
    if sizes.is_empty() || holds_microseconds && sizes == ["6"] {
        Ok(plain)
    } else {
        Err(Error::unsupported(format!("a size on type {words}")))
    }
}
