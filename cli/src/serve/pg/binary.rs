//! Postgres's binary forms of values: written from arrays, and read as the text of a literal.

use std::fmt::{LowerExp, Write};

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::*;
use bytes::{BufMut, BytesMut};
use chrono::{Datelike, NaiveDate};
use mayfly_catalog::{Error, Result, SqlState, SqlType};
use mayfly_dialect::calendar::DAY;
use pgwire::api::Type;

use super::arrays;
use super::rows::Driver;

pub const VARBYTE: u32 = 6551;
/// Redshift's YEAR TO MONTH and DAY TO SECOND.
pub const INTERVAL_OF_MONTHS: u32 = 1188;
pub const INTERVAL_OF_DAYS: u32 = 1190;
const SUPER: u32 = 4000;
const HLLSKETCH: u32 = 2935;
/// Postgres counts from 2000, and Arrow from 1970.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * DAY;
const NEGATIVE: u16 = 0x4000;

/// Whether a type's binary form is its text.
pub fn is_text(oid: u32) -> bool {
    let texts = [Type::BPCHAR, Type::CHAR, Type::JSON, Type::NAME, Type::TEXT, Type::UNKNOWN, Type::VARCHAR];
    [SUPER, HLLSKETCH].contains(&oid) || texts.iter().any(|text| text.oid() == oid)
}

/// Appends a value that is not NULL.
pub fn write(array: &ArrayRef, row: usize, sql_type: SqlType, driver: Driver, out: &mut BytesMut) -> Result<()> {
    match array.data_type() {
        _ if let SqlType::Postgres(pg_type) = sql_type => {
            arrays::write(array.as_string_view().value(row), pg_type, out)?
        }
        DataType::Boolean => out.put_u8(array.as_boolean().value(row).into()),
        DataType::Int16 => out.put_i16(array.as_primitive::<Int16Type>().value(row)),
        DataType::Int32 => out.put_i32(array.as_primitive::<Int32Type>().value(row)),
        DataType::Int64 => out.put_i64(array.as_primitive::<Int64Type>().value(row)),
        DataType::Float32 => out.put_f32(array.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => out.put_f64(array.as_primitive::<Float64Type>().value(row)),
        DataType::Decimal128(_, scale) => write_numeric(array.as_primitive::<Decimal128Type>().value(row), *scale, out),
        DataType::BinaryView => out.put_slice(array.as_binary_view().value(row)),
        DataType::Date32 => out.put_i32(array.as_primitive::<Date32Type>().value(row).saturating_sub(EPOCH_DAYS)),
        DataType::Timestamp(..) => {
            out.put_i64(array.as_primitive::<TimestampMicrosecondType>().value(row).saturating_sub(EPOCH_MICROS));
        }
        DataType::Time64(_) => {
            out.put_i64(array.as_primitive::<Time64MicrosecondType>().value(row));
            if sql_type == SqlType::TimeTz {
                out.put_i32(0);
            }
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            write_interval(array.as_primitive::<IntervalMonthDayNanoType>().value(row), driver, out)?;
        }
        _ => return Err(Error::unsupported(format!("the binary format for {sql_type}"))),
    }
    Ok(())
}

/// The text of a value of the type `oid`. That of bytes is hexadecimal.
pub fn read(oid: u32, bytes: &[u8]) -> Result<String> {
    let known = Type::from_oid(oid);
    let text = match known.clone().unwrap_or(Type::ANY) {
        _ if is_text(oid) => return utf8(bytes),
        _ if arrays::is_array(oid) => arrays::read(bytes),
        _ if oid == VARBYTE => Some(hex::encode(bytes)),
        _ if oid == INTERVAL_OF_MONTHS => whole(bytes).map(|bytes| interval(i32::from_be_bytes(bytes), 0, 0)),
        _ if oid == INTERVAL_OF_DAYS => whole(bytes).map(|bytes| interval(0, 0, i64::from_be_bytes(bytes))),
        Type::BYTEA => Some(hex::encode(bytes)),
        Type::JSONB => return utf8(bytes.get(1..).unwrap_or_default()),
        Type::BOOL => whole(bytes).map(|[byte]| if byte == 0 { "false" } else { "true" }.into()),
        Type::INT2 => whole(bytes).map(|bytes| i16::from_be_bytes(bytes).to_string()),
        Type::INT4 => whole(bytes).map(|bytes| i32::from_be_bytes(bytes).to_string()),
        Type::INT8 => whole(bytes).map(|bytes| i64::from_be_bytes(bytes).to_string()),
        Type::OID | Type::REGCLASS | Type::REGTYPE => whole(bytes).map(|bytes| u32::from_be_bytes(bytes).to_string()),
        Type::FLOAT4 => whole(bytes).map(|bytes| float(f32::from_be_bytes(bytes))),
        Type::FLOAT8 => whole(bytes).map(|bytes| float(f64::from_be_bytes(bytes))),
        Type::NUMERIC => read_numeric(bytes),
        Type::DATE => whole(bytes).and_then(|bytes| date(i32::from_be_bytes(bytes).into(), "")),
        Type::TIME => whole(bytes).and_then(|bytes| time(i64::from_be_bytes(bytes))),
        Type::TIMETZ => bytes.split_first_chunk().and_then(|(micros, seconds_west)| {
            let offset = i64::from(i32::from_be_bytes(whole(seconds_west)?)) * 1_000_000;
            Some(time(i64::from_be_bytes(*micros).checked_add(offset)?.rem_euclid(DAY))? + "+00")
        }),
        Type::TIMESTAMP => timestamp(bytes, ""),
        Type::TIMESTAMPTZ => timestamp(bytes, "+00"),
        Type::INTERVAL => read_interval(bytes),
        Type::UUID => whole::<16>(bytes)
            .map(hex::encode)
            .map(|digits| [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]].join("-")),
        _ => {
            let name = known.map_or_else(|| format!("with the OID {oid}"), |known| known.name().into());
            return Err(Error::unsupported(format!("the binary format for the type {name}")));
        }
    };
    text.ok_or_else(|| {
        let name = known.as_ref().map_or("its type", Type::name);
        let message = format!("the {} bytes are no binary value of {name}, or one that is out of range", bytes.len());
        Error::new(SqlState::INVALID_BINARY_REPRESENTATION, message)
    })
}

pub fn utf8(bytes: &[u8]) -> Result<String> {
    let message = "the text is not valid UTF-8, which is the only client encoding";
    str::from_utf8(bytes).map(str::to_owned).map_err(|_| Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message))
}

/// Digits of base 10,000, after their count, the power of the first, the sign and the scale.
fn write_numeric(value: i128, scale: i8, out: &mut BytesMut) {
    let scale = scale.unsigned_abs();
    let (mut rest, mut digits) = (value.unsigned_abs(), Vec::with_capacity(11));
    let mut push = |rest: &mut u128, places: u8| {
        let base = 10u128.pow(places.into());
        digits.push((*rest % base) as u16 * 10u16.pow((4 - places).into()));
        *rest /= base;
    };
    if !scale.is_multiple_of(4) {
        push(&mut rest, scale % 4);
    }
    while rest > 0 {
        push(&mut rest, 4);
    }
    let weight = digits.len() as i16 - 1 - i16::from(scale.div_ceil(4));
    let digits = &digits[digits.iter().take_while(|digit| **digit == 0).count()..];
    out.put_u16(digits.len() as u16);
    out.put_i16(if digits.is_empty() { 0 } else { weight });
    out.put_u16(if value < 0 { NEGATIVE } else { 0 });
    out.put_u16(scale.into());
    digits.iter().rev().for_each(|digit| out.put_u16(*digit));
}

fn read_numeric(bytes: &[u8]) -> Option<String> {
    let (words, []) = bytes.as_chunks() else { return None };
    let words: Vec<u16> = words.iter().map(|word| u16::from_be_bytes(*word)).collect();
    let &[count, weight, sign, scale, ref digits @ ..] = words.as_slice() else { return None };
    let (weight, scale) = (i32::from(weight as i16), usize::from(scale));
    let mut text = String::from(match sign {
        0 => "0",
        NEGATIVE => "-0",
        0xc000 => return Some("NaN".into()),
        0xd000 => return Some("Infinity".into()),
        0xf000 => return Some("-Infinity".into()),
        _ => return None,
    });
    // Past these, not even a float could hold it.
    if usize::from(count) != digits.len() || digits.iter().any(|digit| *digit > 9999) || weight > 100 || scale > 400 {
        return None;
    }
    let digit = |power: i32| usize::try_from(weight - power).ok().and_then(|index| digits.get(index)).unwrap_or(&0);
    (0..=weight).rev().try_for_each(|power| write!(text, "{:04}", digit(power))).ok()?;
    if scale > 0 {
        let end = text.len() + 1 + scale;
        text.push('.');
        (1..=scale.div_ceil(4)).try_for_each(|place| write!(text, "{:04}", digit(-(place as i32)))).ok()?;
        text.truncate(end);
    }
    Some(text)
}

/// Microseconds, days and months. Redshift's driver has 16 bits for each of the last two, and expects no days.
fn write_interval(value: IntervalMonthDayNano, driver: Driver, out: &mut BytesMut) -> Result<()> {
    let (IntervalMonthDayNano { months, days, .. }, micros) = (value, value.nanoseconds / 1000);
    if driver == Driver::Postgres {
        out.put_i64(micros);
        out.put_i32(days);
        out.put_i32(months);
        return Ok(());
    }
    let micros = i64::from(days).checked_mul(DAY).and_then(|days| days.checked_add(micros));
    let (micros, months) = micros.zip(i16::try_from(months).ok()).ok_or_else(|| {
        Error::new(SqlState::DATETIME_FIELD_OVERFLOW, "an interval is too long for this driver; cast it to VARCHAR")
    })?;
    out.put_i64(micros);
    out.put_i16(0);
    out.put_i16(months);
    Ok(())
}

fn read_interval(bytes: &[u8]) -> Option<String> {
    let (micros, rest) = bytes.split_first_chunk()?;
    let (days, months) = match *rest {
        [a, b, c, d] => (i16::from_be_bytes([a, b]).into(), i16::from_be_bytes([c, d]).into()),
        [a, b, c, d, e, f, g, h] => (i32::from_be_bytes([a, b, c, d]), i32::from_be_bytes([e, f, g, h])),
        _ => return None,
    };
    Some(interval(months, days, i64::from_be_bytes(*micros)))
}

fn interval(months: i32, days: i32, micros: i64) -> String {
    format!("{months:+} mons {days:+} days {}{}", if micros < 0 { '-' } else { '+' }, clock(micros.unsigned_abs()))
}

fn whole<const N: usize>(bytes: &[u8]) -> Option<[u8; N]> {
    bytes.try_into().ok()
}

fn float(value: impl LowerExp) -> String {
    format!("{value:e}").replace("inf", "Infinity")
}

/// `after` goes between the day and the era.
fn date(days: i64, after: &str) -> Option<String> {
    let day = NaiveDate::from_epoch_days(i32::try_from(days).ok()?.checked_add(EPOCH_DAYS)?)?;
    let (is_common_era, year) = day.year_ce();
    Some(format!("{year:04}-{:02}-{:02}{after}{}", day.month(), day.day(), if is_common_era { "" } else { " BC" }))
}

fn timestamp(bytes: &[u8], zone: &str) -> Option<String> {
    let micros = i64::from_be_bytes(whole(bytes)?);
    date(micros.div_euclid(DAY), &format!(" {}{zone}", time(micros.rem_euclid(DAY))?))
}

fn time(micros: i64) -> Option<String> {
    (0..=DAY).contains(&micros).then(|| clock(micros.unsigned_abs()))
}

fn clock(micros: u64) -> String {
    let seconds = micros / 1_000_000;
    format!("{:02}:{:02}:{:02}.{:06}", seconds / 3600, seconds / 60 % 60, seconds % 60, micros % 1_000_000)
}
