//! The functions that take a date part: DATEADD, DATEDIFF, DATE_TRUNC, DATE_PART and EXTRACT.

use arrow::array::ArrayRef;
use arrow::datatypes::*;
use chrono::{Datelike, NaiveDate};
use mayfly_catalog::SqlType::{self, *};
use mayfly_catalog::{Error, Result};

use super::date_arithmetic::{micros, moments};
use super::kernel::Args;
use super::{Call, Function, invalid_argument};
use crate::error::excerpt;
use crate::rules::Typed;
use crate::types::{Family, TEXT};
use crate::values::calendar::{DAY, HOUR, Length, MINUTE, Part, SECOND, add_months, civil, midnight, month_number};
use crate::values::interval;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(&["dateadd", "date_add"], bind_add, add),
    Function::new(&["datediff", "date_diff"], bind_difference, difference),
    Function::new(&["date_trunc"], bind_truncate, truncate),
    Function::new(&["date_part", "pgdate_part", "datepart"], |call| bind_field(call, Double), date_part),
    Function::new(&["extract"], bind_extract, extract),
    Function::rewrite(&["date_part_year"], |call| {
        let now = call.environment;
        call.exactly().and_then(|[date]| super::call("extract", vec![Typed::text("year"), date], now))
    }),
];

/// The type in which an argument is read: text counts as a timestamp.
fn moment(call: &Call, index: usize) -> SqlType {
    Some(call.type_of(index)).filter(|sql_type| sql_type.is_instant() || sql_type.is_time()).unwrap_or(Timestamp)
}

/// Checks the first argument, which must be a constant, against the type that it is a part of.
fn check_part(call: &Call, of: SqlType) -> Result<Part> {
    let name = call.args.first().ok_or_else(|| call.mismatch())?.constant_text();
    let name =
        name.ok_or_else(|| Error::unsupported(format!("{} with a date part that is not a constant", call.name)))?;
    let part = part(name)?;
    let has_it = match of {
        Time | TimeTz => part <= Part::Hour || part == Part::Epoch,
        Interval => !matches!(part, Part::Week | Part::DayOfWeek | Part::DayOfYear),
        _ => true,
    };
    if has_it { Ok(part) } else { Err(invalid_argument(format!("type {of} has no date part \"{name}\""))) }
}

fn part(name: &str) -> Result<Part> {
    match name.to_ascii_lowercase().as_str() {
        "timezone" | "timezone_hour" | "timezone_minute" => Err(Error::unsupported(format!("the date part {name}"))),
        name => Part::parse(name).ok_or_else(|| invalid_argument(format!("\"{}\" is not a date part", excerpt(name)))),
    }
}

fn bind_add(call: Call) -> Result<Typed> {
    let from = moment(&call, 2);
    check_part(&call, from)?;
    call.takes(&[TEXT, BigInt, from])?.returns(if from.is_time() { from } else { Timestamp })
}

fn bind_difference(call: Call) -> Result<Typed> {
    let time = [1, 2].map(|index| call.type_of(index)).into_iter().find(|sql_type| sql_type.is_time());
    let [start, end] = [1, 2].map(|index| time.unwrap_or(moment(&call, index)));
    check_part(&call, start)?;
    call.takes(&[TEXT, start, end])?.returns(BigInt)
}

fn bind_truncate(call: Call) -> Result<Typed> {
    let from = Some(call.type_of(1)).filter(|sql_type| sql_type.is_instant()).unwrap_or(Timestamp);
    if check_part(&call, from)? > Part::Millennium {
        return Err(invalid_argument("date_trunc takes a unit of time, from microsecond to millennium"));
    }
    call.takes(&[TEXT, from])?.returns(if from == Date { Timestamp } else { from })
}

fn bind_field(call: Call, returns: SqlType) -> Result<Typed> {
    let from = if call.type_of(1) == Interval { Interval } else { moment(&call, 1) };
    check_part(&call, from)?;
    call.takes(&[TEXT, from])?.returns(returns)
}

/// Seconds since 1970 outgrow INTEGER in 2038, so they are a BIGINT.
fn bind_extract(call: Call) -> Result<Typed> {
    match (call.type_of(1), check_part(&call, Timestamp)?) {
        (TimestampTz, _) => bind_field(call, Double),
        (_, Part::Epoch) => bind_field(call, BigInt),
        _ => bind_field(call, Integer),
    }
}

fn add(args: &Args) -> Result<ArrayRef> {
    let (part, count, start) = (part(args.text(0)(0))?, args.values::<Int64Type>(1), micros(args, 2));
    moments(args, |row| match part.length() {
        Length::Micros(length) => start(row).checked_add(count(row).checked_mul(length)?),
        Length::Months(length) => {
            let moved = add_months(start(row), count(row).checked_mul(length)?)?;
            // The guide's example: a year after February 29 is March 1, though twelve months after it is February 28.
            let day = |micros: i64| civil(micros.div_euclid(DAY)).day();
            Some(if part >= Part::Year && day(moved) != day(start(row)) { moved + DAY } else { moved })
        }
    })
}

/// Counts the boundaries that are crossed. Here a week starts on Sunday.
fn difference(args: &Args) -> Result<ArrayRef> {
    let (part, start, end) = (part(args.text(0)(0))?, micros(args, 1), micros(args, 2));
    let period = |micros: i64| match part.length() {
        _ if part == Part::Week => (micros.div_euclid(DAY) + 4).div_euclid(7),
        Length::Micros(length) => micros.div_euclid(length),
        Length::Months(length) => (month_number(civil(micros.div_euclid(DAY))) - first_month(part)).div_euclid(length),
    };
    args.map::<Int64Type>(|row| Ok(period(end(row)) - period(start(row))))
}

/// Centuries and millennia start with year 1.
fn first_month(part: Part) -> i64 {
    if part >= Part::Century { 12 } else { 0 }
}

/// Here a week starts on Monday.
fn truncate(args: &Args) -> Result<ArrayRef> {
    let (part, value) = (part(args.text(0)(0))?, micros(args, 1));
    moments(args, |row| match part.length() {
        Length::Micros(length) => Some(value(row) - (value(row) + 3 * DAY).rem_euclid(length)),
        Length::Months(length) => {
            let month = month_number(civil(value(row).div_euclid(DAY)));
            let month = month - (month - first_month(part)).rem_euclid(length);
            NaiveDate::from_ymd_opt(month.div_euclid(12) as i32, month.rem_euclid(12) as u32 + 1, 1).map(midnight)
        }
    })
}

/// DATE_PART keeps the fraction of the seconds.
fn date_part(args: &Args) -> Result<ArrayRef> {
    let part = part(args.text(0)(0))?;
    let (whole, fraction) = (field(args, part), field(args, Part::Microsecond));
    args.map::<Float64Type>(|row| {
        Ok(match part {
            Part::Second | Part::Epoch => (whole(row) as f64 * 1e6 + fraction(row) as f64) / 1e6,
            Part::Millisecond => fraction(row) as f64 / 1e3,
            _ => whole(row) as f64,
        })
    })
}

fn extract(args: &Args) -> Result<ArrayRef> {
    let part = part(args.text(0)(0))?;
    let value = field(args, part);
    match args.returns {
        DataType::Int32 => args.map::<Int32Type>(|row| Ok(value(row) as i32)),
        DataType::Int64 => args.map::<Int64Type>(|row| Ok(value(row))),
        _ => date_part(args),
    }
}

fn field(args: &Args, part: Part) -> Box<dyn Fn(usize) -> i64 + '_> {
    if matches!(args.arrays[1].data_type(), DataType::Interval(_)) {
        let value = args.values::<IntervalMonthDayNanoType>(1);
        return Box::new(move |row| interval_field(value(row), part));
    }
    let value = micros(args, 1);
    Box::new(move |row| moment_field(value(row), part))
}

fn moment_field(micros: i64, part: Part) -> i64 {
    let date = || civil(micros.div_euclid(DAY));
    // There is no year 0: 1 BC is -1.
    let counted = |years: i64| {
        let (common_era, year) = date().year_ce();
        (i64::from(year) + years - 1) / years * if common_era { 1 } else { -1 }
    };
    match part {
        Part::Epoch => micros.div_euclid(SECOND),
        Part::Day => date().day().into(),
        Part::DayOfWeek => date().weekday().num_days_from_sunday().into(),
        Part::DayOfYear => date().ordinal().into(),
        Part::Week => date().iso_week().week().into(),
        Part::Month => date().month().into(),
        Part::Quarter => date().quarter().into(),
        Part::Year => counted(1),
        // The guide counts the years 1 to 9 as decade 1.
        Part::Decade => i64::from(date().year()).div_euclid(10) + 1,
        Part::Century => counted(100),
        Part::Millennium => counted(1000),
        _ => clock_field(micros.rem_euclid(DAY), part),
    }
}

fn interval_field(value: IntervalMonthDayNano, part: Part) -> i64 {
    let (months, days, micros) = interval::parts(value);
    let (months, days, micros) = (months as i64, days as i64, micros as i64);
    match (part, part.length()) {
        // A year counts as 365.25 days, and a month as 30.
        (Part::Epoch, _) => months / 12 * 31_557_600 + (months % 12 * 30 + days) * 86_400 + micros / SECOND,
        (Part::Day, _) => days,
        (Part::Month, _) => months % 12,
        (Part::Quarter, _) => months % 12 / 3 + 1,
        (_, Length::Months(length)) => months / length,
        _ => clock_field(micros, part),
    }
}

fn clock_field(micros: i64, part: Part) -> i64 {
    match part {
        Part::Hour => micros / HOUR,
        Part::Minute => micros % HOUR / MINUTE,
        Part::Second => micros % MINUTE / SECOND,
        Part::Millisecond => micros % SECOND / 1000,
        _ => micros % SECOND,
    }
}
