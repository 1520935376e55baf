//! Arithmetic on dates, times and intervals.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::*;
use chrono::Datelike;
use itertools::Itertools;
use mayfly_catalog::SqlType::*;
use mayfly_catalog::{Error, Result, SqlState};

use super::arithmetic::division_by_zero;
use super::casts::style;
use super::kernel::{Args, Kernel};
use super::{Call, Function, invalid_argument};
use crate::error::excerpt;
use crate::rules::Typed;
use crate::types::TEXT;
use crate::values::calendar::{DAY, WEEKDAYS, add_months, checked_date, checked_timestamp, civil, month_number};
use crate::values::interval;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::rewrite(&["date"], |call| call.exactly().and_then(|[value]| value.cast(Date, false)))
        .doc("DATE(timestamp)", "The same as a cast to `DATE`."),
    Function::new(&["add_months"], |call| call.takes(&[Timestamp, BigInt])?.returns(Timestamp), add_months_to_end).doc(
        "ADD_MONTHS(timestamp, count)",
        "The timestamp `count` months later. The last day of a month stays the last.",
    ),
    Function::new(&["last_day"], |call| call.takes(&[Date])?.returns(Date), last_day)
        .doc("LAST_DAY(date)", "The last date of its month."),
    Function::new(&["next_day"], |call| call.takes(&[Date, TEXT])?.returns(Date), next_day).doc(
        "NEXT_DAY(date, weekday)",
        "The first later date that falls on the weekday, whose name may be cut short, as in `'Th'`.",
    ),
    Function::new(&["months_between"], |call| call.takes(&[Timestamp, Timestamp])?.returns(Double), months_between)
        .doc(
            "MONTHS_BETWEEN(end, start)",
            "Whole if both fall on the same day of the month, or both on the last. Otherwise the rest counts in 31sts.",
        ),
    Function::new(&["age"], bind_age, age).doc(
        "AGE([end,] start)",
        "The interval in years, months, days and time. By default it ends at the start of today.",
    ),
    Function::hidden(ADD_DAYS),
    Function::hidden(ADD_INTERVAL),
    Function::hidden(ADD_LOCAL_INTERVAL),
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

/// For an instant and a style: months and days are counted on the zone's calendar, and the time as it passes.
pub(crate) const ADD_LOCAL_INTERVAL: Kernel = Kernel::new("add_local_interval", |args| {
    let (start, length, zone) = (micros(args, 0), args.values::<IntervalMonthDayNanoType>(1), style(args, 2)?.zone);
    moments(args, |row| {
        let (months, days, micros) = interval::parts(length(row));
        let mut moved = start(row);
        if months != 0 || days != 0 {
            let local = add_months(zone.to_local(moved)?, months as i64)?;
            moved = zone.to_utc(local.checked_add((days as i64).checked_mul(DAY)?)?)?;
        }
        moved.checked_add(micros as i64)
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

pub(super) fn in_range<T>(value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::new(SqlState::DATETIME_FIELD_OVERFLOW, "a date, timestamp or interval is out of range"))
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

fn next_day(args: &Args) -> Result<ArrayRef> {
    let (start, name) = (args.values::<Date32Type>(0), args.text(1));
    args.map::<Date32Type>(|row| {
        let (start, name) = (i64::from(start(row)), name(row).trim_ascii());
        let starts_so = |day: &&str| day.get(..name.len()).is_some_and(|head| head.eq_ignore_ascii_case(name));
        let Ok(wanted) = WEEKDAYS.iter().positions(starts_so).exactly_one() else {
            return Err(invalid_argument(format!(
                "\"{}\" is not a day of the week; write it like Monday",
                excerpt(name)
            )));
        };
        let present = i64::from(civil(start).weekday().num_days_from_sunday());
        in_range(checked_date(start + 1 + (wanted as i64 - present - 1).rem_euclid(7)))
    })
}

fn months_between(args: &Args) -> Result<ArrayRef> {
    let (end, start) = (micros(args, 0), micros(args, 1));
    args.map::<Float64Type>(|row| {
        let (end, start) = (end(row), start(row));
        let (months, days, time) = calendar_difference(end, start);
        let is_whole = days == 0 || days_left(end) == 0 && days_left(start) == 0;
        Ok(months as f64 + if is_whole { 0.0 } else { (days * DAY + time) as f64 / (31 * DAY) as f64 })
    })
}

fn bind_age(mut call: Call) -> Result<Typed> {
    if call.args.len() == 1 {
        call.args.insert(0, super::call("current_date", Vec::new(), call.environment)?);
    }
    call.takes(&[Timestamp, Timestamp])?.returns(Interval)
}

/// As in Postgres, missing days are borrowed from the earlier date's month.
fn age(args: &Args) -> Result<ArrayRef> {
    let (end, start) = (micros(args, 0), micros(args, 1));
    intervals(args, |row| {
        let (later, earlier) = (end(row).max(start(row)), end(row).min(start(row)));
        let (mut months, mut days, time) = calendar_difference(later, earlier);
        days += time.div_euclid(DAY);
        if days < 0 {
            (months, days) = (months - 1, days + i64::from(civil(earlier.div_euclid(DAY)).num_days_in_month()));
        }
        let signed = |part: i64| i128::from(if end(row) < start(row) { -part } else { part });
        interval::new(signed(months), signed(days), signed(time.rem_euclid(DAY)))
    })
}

/// Months, days of the month and times of day, each subtracted on its own.
fn calendar_difference(end: i64, start: i64) -> (i64, i64, i64) {
    let [last, first] = [end, start].map(|micros| civil(micros.div_euclid(DAY)));
    let days = i64::from(last.day()) - i64::from(first.day());
    (month_number(last) - month_number(first), days, end.rem_euclid(DAY) - start.rem_euclid(DAY))
}
