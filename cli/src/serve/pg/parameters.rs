//! The values in a Bind message.

use mayfly_catalog::{Error, PgType, Result, SqlState, SqlType};
use mayfly_warehouse::Parameter;
use pgwire::api::Type;

use super::binary::{self, INTERVAL_OF_DAYS, INTERVAL_OF_MONTHS, VARBYTE};

/// `declared` is the type that the client gave the parameter, and `described` the one that it was told or must assume.
pub fn read(
    value: Option<&[u8]>,
    is_binary: bool,
    (declared, described): (Option<u32>, Option<u32>),
) -> Result<Parameter> {
    // Text of no declared type stays a bare literal, which its place types without cutting or rounding it. But bytes
    // come as hexadecimal, which such a literal is not.
    let oid = declared.or(described.filter(|oid| is_binary && value.is_some() || *oid == VARBYTE));
    let text = value.map(|bytes| match oid {
        Some(oid) if is_binary => binary::read(oid, bytes),
        // psycopg leaves out the dashes.
        Some(oid)
            if oid == Type::UUID.oid()
                && let Ok(raw) = hex::decode(bytes) =>
        {
            binary::read(oid, &raw)
        }
        // For a server of our version, libpq writes the older form with the escapes of a literal on top.
        Some(oid) if oid == Type::BYTEA.oid() && !bytes.starts_with(b"\\x") => {
            let message = "send a bytea in the binary format, or as \\x and hexadecimal digits";
            Err(Error::new(SqlState::INVALID_TEXT_REPRESENTATION, message))
        }
        _ => binary::utf8(bytes),
    });
    Ok(Parameter { sql_type: oid.and_then(sql_type), text: text.transpose()? })
}

/// Whether the client leaves the type to us.
pub fn is_unknown(oid: u32) -> bool {
    oid == 0 || oid == Type::UNKNOWN.oid()
}

/// None for strings and for types that we lack, whose values are taken as literals. A parameter's sizes do not count.
pub fn sql_type(oid: u32) -> Option<SqlType> {
    use SqlType::*;
    let oid = match oid {
        INTERVAL_OF_MONTHS | INTERVAL_OF_DAYS => Interval.oid(),
        _ if oid == Type::BYTEA.oid() => VARBYTE,
        _ => oid,
    };
    let numbers = [SmallInt, Integer, BigInt, Decimal { precision: 38, scale: 0 }, Real, Double];
    let others = [Boolean, Date, Time, TimeTz, Timestamp, TimestampTz, Interval, Varbyte(1)];
    let arrays = PgType::all().filter(|pg_type| matches!(pg_type, PgType::Array(_))).map(Postgres);
    numbers.into_iter().chain(others).chain(arrays).find(|sql_type| sql_type.oid() == oid)
}
