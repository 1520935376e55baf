//! The types of `+ - * / %` over numbers, dates and text.

use std::fmt::Display;

use datafusion::common::ScalarValue;
use mayfly_catalog::SqlType::{self, *};
use mayfly_catalog::{Error, Result, SqlState};

use super::ambient::Ambient;
use super::coerce::wider;
use super::{Origin, Typed, dynamic};
use crate::Arithmetic::{self, Add, Divide, Multiply, Subtract};
use crate::functions::{date_arithmetic as dates, math, strings};
use crate::types::Family;
use crate::values::interval;

pub(crate) fn arithmetic(left: Typed, op: Arithmetic, right: Typed) -> Result<Typed> {
    if dynamic::applies(left.sql_type, right.sql_type) {
        return dynamic::arithmetic(left, op, right);
    }
    let error = no_such_operator(&left, op, &right);
    let left = operand(left, op, &right)?;
    let right = operand(right, op, &left)?;
    let (left_type, right_type) = (left.sql_type, right.sql_type);
    let moment = |sql_type: SqlType| if sql_type == Date { Timestamp } else { sql_type };
    let signed = |value: Typed| if op == Subtract { negate(value) } else { Ok(value) };
    let style = Ambient::current().style;
    match (left_type, op, right_type) {
        _ if left_type.is_number() && right_type.is_number() => numeric(left, op, right),
        _ if op == Add && left_type.is_text() && right_type.is_text() => strings::concatenate(vec![left, right]),
        (Varbyte(_), Add, Varbyte(_)) => strings::concatenate(vec![left, right]),
        (Interval, Add | Subtract, Interval) => Ok(dates::ADD_INTERVALS.apply([left, signed(right)?], Interval)),
        (Interval, Multiply, _) if right_type.is_number() => {
            Ok(dates::MULTIPLY_INTERVAL.apply([left, right.coerce(Double)?], Interval))
        }
        (Interval, Divide, _) if right_type.is_number() => {
            Ok(dates::DIVIDE_INTERVAL.apply([left, right.coerce(Double)?], Interval))
        }
        (_, Multiply, Interval) if left_type.is_number() => arithmetic(right, op, left),
        (TimestampTz, Add | Subtract, SmallInt | Integer | BigInt) if !style.zone.is_utc() => {
            let day = Typed::literal(ScalarValue::IntervalMonthDayNano(interval::new(0, 1, 0)), Interval);
            arithmetic(left, op, arithmetic(day, Multiply, right)?)
        }
        (TimestampTz, Add | Subtract, Interval) if !style.zone.is_utc() => {
            Ok(dates::ADD_LOCAL_INTERVAL.apply([left, signed(right)?, Typed::style(style)], TimestampTz))
        }
        (Date | Timestamp | TimestampTz, Add | Subtract, SmallInt | Integer | BigInt) => {
            Ok(dates::ADD_DAYS.apply([left, signed(right.coerce(BigInt)?)?], left_type))
        }
        (Date | Timestamp | TimestampTz | Time | TimeTz, Add | Subtract, Interval) => {
            Ok(dates::ADD_INTERVAL.apply([left.coerce(moment(left_type))?, signed(right)?], moment(left_type)))
        }
        (Date, Add, Time) => Ok(dates::DATE_AT_TIME.apply([left, right], Timestamp)),
        (Date, Add, TimeTz) => {
            let offset = right.time_offset();
            Ok(dates::DATE_AT_TIME.apply([left, right.local()?], Timestamp).shifted(-offset, TimestampTz))
        }
        (SmallInt | Integer | BigInt | Interval | Time | TimeTz, Add, Date | Timestamp | TimestampTz)
        | (Interval, Add, Time | TimeTz) => arithmetic(right, op, left),
        (Date, Subtract, Date) => Ok(dates::DAYS_BETWEEN.apply([left, right], Integer)),
        (Date | Timestamp | TimestampTz | Time | TimeTz, Subtract, _) => {
            let common = wider(left_type, right_type).ok_or(error)?;
            Ok(dates::TIME_BETWEEN.apply([left.coerce(common)?, right.coerce(common)?], Interval))
        }
        _ => Err(error),
    }
}

pub(crate) fn negate(value: Typed) -> Result<Typed> {
    let value = value.beside(Integer)?;
    match value.sql_type {
        _ if value.origin == Origin::Null => Ok(Typed::null(Integer)),
        Super => Ok(dynamic::negate(value)),
        Interval => Ok(dates::NEGATE_INTERVAL.apply([value], Interval)),
        sql_type if sql_type.is_integer() => numeric(Typed::integer(0).coerce(sql_type)?, Subtract, value),
        sql_type if sql_type.is_number() => Ok(math::NEGATE.apply([value], sql_type)),
        other => Err(Error::new(SqlState::UNDEFINED_FUNCTION, format!("operator does not exist: - {other}"))),
    }
}

pub(crate) fn no_such_operator(left: &Typed, op: impl Display, right: &Typed) -> Error {
    let message = format!("operator does not exist: {} {op} {}; add a cast", left.type_name(), right.type_name());
    Error::new(SqlState::UNDEFINED_FUNCTION, message)
}

/// Integers widen to the larger, a float makes the result a float, and decimals keep their own scales.
fn numeric(left: Typed, op: Arithmetic, right: Typed) -> Result<Typed> {
    let (left_type, right_type) = (left.sql_type, right.sql_type);
    let common = wider(left_type, right_type).unwrap_or(Double);
    match (common, left_type.digits(), right_type.digits()) {
        (Decimal { .. }, Some(left_digits), Some(right_digits)) => {
            let decimal = |(precision, scale)| Decimal { precision, scale };
            let result = decimal(op.decimal_result(left_digits, right_digits)?);
            Ok(op.apply(left.coerce(decimal(left_digits))?, right.coerce(decimal(right_digits))?, result))
        }
        _ => Ok(op.apply(left.coerce(common)?, right.coerce(common)?, common)),
    }
}

/// Gives a literal or text the type that it must have beside `other`.
fn operand(value: Typed, op: Arithmetic, other: &Typed) -> Result<Typed> {
    let known = if other.is_untyped() && op != Add { Integer } else { other.sql_type };
    let value = value.beside(known)?;
    match known {
        // Beside a number, `+` might also join texts, and beside a decimal the scale would be a guess.
        _ if value.sql_type.is_text() && !value.is_untyped() => match (op, known) {
            (Add | Subtract, Interval) => value.coerce(Timestamp),
            (Subtract, _) if known.is_instant() => value.coerce(known),
            (Add, _) => Ok(value),
            _ if known.is_integer() => value.coerce(BigInt),
            _ if known.is_float() => value.coerce(Double),
            _ => Ok(value),
        },
        _ if !value.is_untyped() || known.is_text() => Ok(value),
        Interval if matches!(op, Multiply | Divide) => value.coerce(Double),
        // After a minus, a literal may be either a moment or a length of time.
        _ if known.is_instant() || known.is_time() => match op {
            Subtract if known == Date => first_that_reads(value, &[Date, Integer], Interval),
            Subtract => first_that_reads(value, &[known], Interval),
            _ if known == Date => first_that_reads(value, &[Integer], Interval),
            _ => value.coerce(Interval),
        },
        Interval => first_that_reads(value, &[Interval, Timestamp], Interval),
        _ => value.coerce(known),
    }
}

/// Reads a literal as one of `types`, or else as `last`, whose error is the one to report.
fn first_that_reads(literal: Typed, types: &[SqlType], last: SqlType) -> Result<Typed> {
    types.iter().find_map(|sql_type| literal.clone().coerce(*sql_type).ok()).map_or_else(|| literal.coerce(last), Ok)
}
