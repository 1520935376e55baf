//! Arithmetic on dates, times and intervals; the present time; and time zones. The session's zone is UTC.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::*;
use chrono::Datelike;
use mayfly_catalog::SqlType::{self, *};
use mayfly_catalog::{Error, Result, SqlState};

use super::arithmetic::division_by_zero;
use super::kernel::{Args, Kernel};
use super::{Call, Function, invalid_argument};
use crate::error::excerpt;
use crate::rules::Typed;
use crate::types::TEXT;
use crate::values::calendar::{DAY, SECOND, add_months, checked_date, checked_timestamp, civil};
use crate::values::interval;
use crate::values::zone::Zone;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::rewrite(&["getdate"], |call| present(call, SECOND, Timestamp)),
    Function::rewrite(&["sysdate", "localtimestamp"], |call| present(call, 1, Timestamp)),
    Function::rewrite(&["current_timestamp", "now"], |call| present(call, 1, TimestampTz)),
    Function::rewrite(&["current_date"], |call| present(call, 1, Date)),
    Function::rewrite(&["current_time"], |call| present(call, 1, TimeTz)),
    Function::rewrite(&["localtime"], |call| present(call, 1, Time)),
    Function::rewrite(&["date"], |call| call.exactly().and_then(|[value]| value.cast(Date, false))),
    Function::new(&["add_months"], |call| call.takes(&[Timestamp, BigInt])?.returns(Timestamp), add_months_to_end),
    Function::new(&["last_day"], |call| call.takes(&[Date])?.returns(Date), last_day),
    Function::new(&["convert_timezone"], bind_convert_timezone, convert_timezone),
    Function::rewrite(&["timezone"], at_time_zone),
    Function::hidden(ADD_DAYS),
    Function::hidden(ADD_INTERVAL),
    Function::hidden(ADD_INTERVALS),
    Function::hidden(NEGATE_INTERVAL),
    Function::hidden(MULTIPLY_INTERVAL),
    Function::hidden(DIVIDE_INTERVAL),
    Function::hidden(DATE_AT_TIME),
    Function::hidden(DAYS_BETWEEN),
    Function::hidden(TIME_BETWEEN),
];

pub(crate) const ADD_DAYS: Kernel = Kernel::new("add_days", |args| {
    let (start, days) = (micros(args, 0), args.values::<Int64Type>(1));
    moments(args, |row| start(row).checked_add(days(row).checked_mul(DAY)?))
});

pub(crate) const ADD_INTERVAL: Kernel = Kernel::new("add_interval", |args| {
    let (start, length) = (micros(args, 0), args.values::<IntervalMonthDayNanoType>(1));
    moments(args, |row| {
        let (months, days, micros) = interval::parts(length(row));
        let moved = if months == 0 { start(row) } else { add_months(start(row), months as i64)? };
        (i128::from(moved) + days * i128::from(DAY) + micros).try_into().ok()
    })
});

pub(crate) const ADD_INTERVALS: Kernel = Kernel::new("add_intervals", |args| {
    let [left, right] = [0, 1].map(|index| args.values::<IntervalMonthDayNanoType>(index));
    intervals(args, |row| {
        let (left, right) = (interval::parts(left(row)), interval::parts(right(row)));
        interval::new(left.0 + right.0, left.1 + right.1, left.2 + right.2)
    })
});

pub(crate) const NEGATE_INTERVAL: Kernel = Kernel::new("negate_interval", |args| {
    let value = args.values::<IntervalMonthDayNanoType>(0);
    intervals(args, |row| value(row).checked_neg())
});

pub(crate) const MULTIPLY_INTERVAL: Kernel = Kernel::new("multiply_interval", |args| {
    let (value, factor) = (args.values::<IntervalMonthDayNanoType>(0), args.values::<Float64Type>(1));
    intervals(args, |row| interval::scale(value(row), |part| part * factor(row)))
});

pub(crate) const DIVIDE_INTERVAL: Kernel = Kernel::new("divide_interval", |args| {
    let (value, divisor) = (args.values::<IntervalMonthDayNanoType>(0), args.values::<Float64Type>(1));
    if (0..args.rows).any(|row| args.is_valid(row) && divisor(row) == 0.0) {
        return Err(division_by_zero());
    }
    intervals(args, |row| interval::scale(value(row), |part| part / divisor(row)))
});

pub(crate) const DATE_AT_TIME: Kernel = Kernel::new("date_at_time", |args| {
    let (date, time) = (micros(args, 0), micros(args, 1));
    moments(args, |row| Some(date(row) + time(row)))
});

pub(crate) const DAYS_BETWEEN: Kernel = Kernel::new("days_between", |args| {
    let (end, start) = (args.values::<Date32Type>(0), args.values::<Date32Type>(1));
    args.map::<Int32Type>(|row| Ok(end(row) - start(row)))
});

pub(crate) const TIME_BETWEEN: Kernel = Kernel::new("time_between", |args| {
    let (end, start) = (micros(args, 0), micros(args, 1));
    intervals(args, |row| {
        let length = end(row) - start(row);
        interval::new(0, (length / DAY).into(), (length % DAY).into())
    })
});

/// Reads a date, a time or a timestamp as microseconds.
pub(super) fn micros(args: &Args, index: usize) -> impl Fn(usize) -> i64 {
    let (array, place) = (&args.arrays[index], args.place(index));
    let (days, micros): (&[i32], &[i64]) = match array.data_type() {
        DataType::Date32 => (array.as_primitive::<Date32Type>().values(), &[]),
        DataType::Time64(_) => (&[], array.as_primitive::<Time64MicrosecondType>().values()),
        _ => (&[], array.as_primitive::<TimestampMicrosecondType>().values()),
    };
    move |row| if days.is_empty() { micros[place(row)] } else { i64::from(days[place(row)]) * DAY }
}

/// Builds dates, times or timestamps from microseconds. A time wraps around midnight.
pub(super) fn moments(args: &Args, value: impl Fn(usize) -> Option<i64>) -> Result<ArrayRef> {
    match args.returns {
        DataType::Date32 => {
            args.map::<Date32Type>(|row| in_range(value(row).and_then(|micros| checked_date(micros.div_euclid(DAY)))))
        }
        DataType::Time64(_) => args.map::<Time64MicrosecondType>(|row| Ok(in_range(value(row))?.rem_euclid(DAY))),
        _ => args.map::<TimestampMicrosecondType>(|row| in_range(value(row).and_then(checked_timestamp))),
    }
}

fn intervals(args: &Args, value: impl Fn(usize) -> Option<IntervalMonthDayNano>) -> Result<ArrayRef> {
    args.map::<IntervalMonthDayNanoType>(|row| in_range(value(row)))
}

fn in_range<T>(value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::new(SqlState::DATETIME_FIELD_OVERFLOW, "a date, timestamp or interval is out of range"))
}

/// The statement's start is a constant, so that every task sees the same.
fn present(call: Call, resolution: i64, sql_type: SqlType) -> Result<Typed> {
    let start =
        if call.name == "getdate" { call.environment.statement_start } else { call.environment.transaction_start };
    call.exactly().and_then(|[]| Typed::instant(start.timestamp_micros() / resolution * resolution).coerce(sql_type))
}

/// Unlike DATEADD, this keeps the last day of a month the last.
fn add_months_to_end(args: &Args) -> Result<ArrayRef> {
    let (start, months) = (micros(args, 0), args.values::<Int64Type>(1));
    moments(args, |row| {
        let moved = add_months(start(row), months(row))?;
        Some(if days_left(start(row)) == 0 { moved + days_left(moved) * DAY } else { moved })
    })
}

fn last_day(args: &Args) -> Result<ArrayRef> {
    let start = micros(args, 0);
    moments(args, |row| Some(start(row) + days_left(start(row)) * DAY))
}

fn days_left(micros: i64) -> i64 {
    let date = civil(micros.div_euclid(DAY));
    i64::from(date.num_days_in_month()) - i64::from(date.day())
}

fn bind_convert_timezone(mut call: Call) -> Result<Typed> {
    if call.args.len() == 2 {
        call.args.insert(0, Typed::text("UTC"));
    }
    call.takes(&[TEXT, TEXT, Timestamp])?.returns(Timestamp)
}

/// AT TIME ZONE gives the local time of an instant, or the instant of a local time.
fn at_time_zone(call: Call) -> Result<Typed> {
    let (now, error) = (call.environment, call.mismatch());
    let [zone, value] = call.exactly()?;
    match value.sql_type {
        Timestamp => super::call("convert_timezone", vec![zone, Typed::text("UTC"), value], now)?.coerce(TimestampTz),
        _ if value.can_become(TimestampTz) => {
            super::call("convert_timezone", vec![zone, value.coerce(TimestampTz)?], now)
        }
        _ => Err(error),
    }
}

fn convert_timezone(args: &Args) -> Result<ArrayRef> {
    let (from, to, local) = (args.text(0), args.text(1), micros(args, 2));
    let mut last = None;
    args.map::<TimestampMicrosecondType>(|row| {
        let names = (from(row), to(row));
        let (from, to) = match last {
            Some((last_names, zones)) if last_names == names => zones,
            _ => last.insert((names, (zone(names.0)?, zone(names.1)?))).1,
        };
        in_range(from.to_utc(local(row)).and_then(|utc| to.to_local(utc)))
    })
}

/// As in POSIX, the offset in a name such as `UTC+2` counts hours west.
fn zone(name: &str) -> Result<Zone> {
    let zone = Zone::parse(name);
    zone.ok_or_else(|| {
        invalid_argument(format!("time zone \"{}\" is not known; write it like America/New_York", excerpt(name)))
    })
}
