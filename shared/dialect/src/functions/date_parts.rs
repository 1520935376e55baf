//! The functions that take a date part: DATEADD, DATEDIFF, DATE_TRUNC, DATE_PART and EXTRACT.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::*;
use chrono::{Datelike, NaiveDate};
use mayfly_catalog::SqlType::{self, *};
use mayfly_catalog::{Error, Result};

use super::casts::style;
use super::date_arithmetic::{ADD_INTERVALS, TIME_BETWEEN, micros, moments};
use super::kernel::{Args, Kernel};
use super::{Call, Function, invalid_argument};
use crate::arrow_type;
use crate::error::excerpt;
use crate::rules::Typed;
use crate::types::{Family, TEXT};
use crate::values::calendar::{DAY, HOUR, Length, MINUTE, Part, SECOND, add_months, civil, midnight, month_number};
use crate::values::interval;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(&["dateadd", "date_add"], bind_add, add).doc(
        "DATEADD(part, count, moment)",
        "A `TIMESTAMP` that is `count` units later. A `TIME` or a `TIMETZ` keeps its type, and wraps around midnight.",
    ),
    Function::new(&["datediff", "date_diff"], bind_difference, difference).doc(
        "DATEDIFF(part, start, end)",
        "How many of the unit's boundaries lie between two moments. Here a week starts on Sunday.",
    ),
    Function::new(&["date_trunc"], bind_truncate, truncate).doc(
        "DATE_TRUNC(part, timestamp)",
        "The start of the unit that holds the timestamp. Here a week starts on Monday.",
    ),
    Function::new(&["date_part", "pgdate_part", "datepart"], |call| bind_field(call, Double), date_part).doc(
        "DATE_PART(part, moment)",
        "A part of a date, time, timestamp or interval, as a `DOUBLE PRECISION`. The second and its smaller parts each give all of the seconds, in their own unit.",
    ),
    Function::new(&["extract"], bind_extract, extract).doc(
        "EXTRACT(part FROM moment)",
        "A part as an integer, without the larger and smaller parts. Of a `TIMESTAMPTZ` it is a `DOUBLE PRECISION`, and the epoch keeps its fraction.",
    ),
    Function::rewrite(&["date_part_year"], |call| {
        let environment = call.environment;
        let from = if call.type_of(0) == Timestamp { Timestamp } else { Date };
        let [date] = call.takes(&[from])?.exactly()?;
        super::call("extract", vec![Typed::text("year"), date], environment)
    })
    .doc("DATE_PART_YEAR(date)", "The year, as an integer."),
    Function::hidden(TRUNCATE_LOCALLY),
];

/// The parts of a zone's offset, and those of an interval that stand for them.
const OFFSET_PARTS: &[(&str, &str)] =
    &[("timezone", "epoch"), ("timezone_hour", "hour"), ("timezone_minute", "minute")];

/// DATE_TRUNC of an instant on the clocks of a style's zone. An hour that comes twice stays two hours.
const TRUNCATE_LOCALLY: Kernel = Kernel::new("date_trunc_locally", |args| {
    let (part, utc, zone) = (parts(args, 1, unit)?, micros(args, 1), style(args, 2)?.zone);
    moments(args, |row| {
        let local = zone.to_local(utc(row))?;
        let start = start_of(part(row), local)?;
        if part(row) < Part::Day { Some(utc(row) - (local - start)) } else { zone.to_utc(start) }
    })
});

/// The type in which an argument is read: text counts as a timestamp, unless it is a literal that has only a time.
fn moment(call: &Call, index: usize) -> SqlType {
    let reads_as =
        |sql_type| call.args.get(index).is_some_and(|arg| arg.is_untyped() && arg.clone().coerce(sql_type).is_ok());
    match call.type_of(index) {
        own if own.is_instant() || own.is_time() => own,
        _ if !reads_as(Timestamp) && reads_as(Time) => Time,
        _ => Timestamp,
    }
}

/// Converts the arguments after the date part to `types`. A constant part is checked against the last of them.
fn with_part<'a>(call: Call<'a>, types: &[SqlType], read: Read) -> Result<Call<'a>> {
    let call = call.takes(&[&[TEXT], types].concat())?;
    call.args[0].constant_text().map(|name| read(name, &arrow_type(call.type_of(types.len())))).transpose()?;
    Ok(call)
}

/// Moves the TIMESTAMPTZ arguments to the session's clocks.
fn on_local_clocks(mut call: Call) -> Result<Call> {
    let local = |arg: Typed| if arg.sql_type == TimestampTz { arg.local() } else { Ok(arg) };
    call.args = call.args.into_iter().map(local).collect::<Result<_>>()?;
    Ok(call)
}

/// Reads the name of a part of a value of this type.
type Read = fn(&str, &DataType) -> Result<Part>;

fn any_part(name: &str, of: &DataType) -> Result<Part> {
    let part = Part::parse(&name.trim_ascii().to_ascii_lowercase());
    let part = part
        .ok_or_else(|| invalid_argument(format!("\"{}\" is not a date part that can be used here", excerpt(name))))?;
    let lacking = match of {
        DataType::Time64(_) if part > Part::Hour && part != Part::Epoch => "a time",
        DataType::Interval(_) if matches!(part, Part::Week | Part::DayOfWeek | Part::DayOfYear) => "an interval",
        _ => return Ok(part),
    };
    Err(invalid_argument(format!("{lacking} has no date part \"{}\"", excerpt(name))))
}

fn unit(name: &str, of: &DataType) -> Result<Part> {
    let unit = Some(any_part(name, of)?).filter(|part| *part <= Part::Millennium);
    unit.ok_or_else(|| invalid_argument("date_trunc takes a unit of time, from microsecond to millennium"))
}

/// The first argument, as parts of the argument at `of`.
fn parts(args: &Args, of: usize, read: Read) -> Result<impl Fn(usize) -> Part> {
    let part = |name: Option<&str>| name.map_or(Ok(Part::Day), |name| read(name, args.arrays[of].data_type()));
    let (parts, place) = (args.arrays[0].as_string_view().iter().map(part).collect::<Result<Vec<_>>>()?, args.place(0));
    Ok(move |row| parts[place(row)])
}

fn constant_part(call: &Call) -> Option<String> {
    Some(call.args.first()?.constant_text()?.trim_ascii().to_ascii_lowercase())
}

fn bind_add(call: Call) -> Result<Typed> {
    let from = moment(&call, 2);
    on_local_clocks(with_part(call, &[BigInt, from], any_part)?)?.returns(if from.is_time() { from } else { Timestamp })
}

fn bind_difference(call: Call) -> Result<Typed> {
    let types = [1, 2].map(|index| moment(&call, index));
    let time = [TimeTz, Time].into_iter().find(|time| types.contains(time));
    on_local_clocks(with_part(call, &types.map(|own| time.unwrap_or(own)), any_part)?)?.returns(BigInt)
}

fn bind_truncate(call: Call) -> Result<Typed> {
    let from = Some(call.type_of(1)).filter(|sql_type| sql_type.is_instant()).unwrap_or(Timestamp);
    let (style, call) = (call.environment.style, with_part(call, &[from], unit)?);
    match from {
        TimestampTz if !style.zone.is_utc() => {
            Ok(TRUNCATE_LOCALLY.apply(call.args.into_iter().chain([Typed::style(style)]), from))
        }
        Date => call.returns(Timestamp),
        _ => call.returns(from),
    }
}

fn bind_field(mut call: Call, returns: SqlType) -> Result<Typed> {
    let name = constant_part(&call);
    if let (Some((_, part)), [_, value]) =
        (OFFSET_PARTS.iter().find(|(own, _)| name.as_deref() == Some(*own)), &call.args[..])
    {
        call.args = vec![Typed::text(*part), offset_of(value.clone())?];
    }
    let own = call.type_of(1);
    if name.as_deref() != Some("epoch") && call.args.len() == 2 {
        call.args[1] = call.args[1].clone().local()?;
        if call.args[0].constant().is_none() && call.type_of(1) != own {
            return Err(Error::unsupported(format!("{} of a {own} with a part that is not a constant", call.name)));
        }
    }
    let from = if call.type_of(1) == Interval { Interval } else { moment(&call, 1) };
    with_part(call, &[from], any_part)?.returns(returns)
}

/// How far ahead of UTC the clocks are, as an interval.
fn offset_of(value: Typed) -> Result<Typed> {
    match value.sql_type {
        TimestampTz => Ok(TIME_BETWEEN.apply([value.clone().local()?, value], Interval)),
        TimeTz => {
            let offset = Typed::duration(value.time_offset());
            Ok(ADD_INTERVALS.apply([TIME_BETWEEN.apply([value.clone(), value], Interval), offset], Interval))
        }
        other => Err(invalid_argument(format!("type {other} has no time zone; cast it to TIMESTAMPTZ"))),
    }
}

/// Seconds since 1970 outgrow INTEGER in 2038, so they are a BIGINT.
fn bind_extract(call: Call) -> Result<Typed> {
    match (call.type_of(1), constant_part(&call).as_deref()) {
        (TimestampTz, _) => bind_field(call, Double),
        (_, Some("epoch") | None) => bind_field(call, BigInt),
        _ => bind_field(call, Integer),
    }
}

fn add(args: &Args) -> Result<ArrayRef> {
    let (part, count, start) = (parts(args, 2, any_part)?, args.values::<Int64Type>(1), micros(args, 2));
    moments(args, |row| match part(row).length() {
        Length::Micros(length) => start(row).checked_add(count(row).checked_mul(length)?),
        Length::Months(length) => {
            let moved = add_months(start(row), count(row).checked_mul(length)?)?;
            // The guide's example: a year after February 29 is March 1, though twelve months after it is February 28.
            let day = |micros: i64| civil(micros.div_euclid(DAY)).day();
            Some(if part(row) >= Part::Year && day(moved) != day(start(row)) { moved + DAY } else { moved })
        }
    })
}

fn difference(args: &Args) -> Result<ArrayRef> {
    let (part, start, end) = (parts(args, 2, any_part)?, micros(args, 1), micros(args, 2));
    let period = |part: Part, micros: i64| match part.length() {
        _ if part == Part::Week => (micros.div_euclid(DAY) + 4).div_euclid(7),
        Length::Micros(length) => micros.div_euclid(length),
        Length::Months(length) => (month_number(civil(micros.div_euclid(DAY))) - first_month(part)).div_euclid(length),
    };
    args.map::<Int64Type>(|row| Ok(period(part(row), end(row)) - period(part(row), start(row))))
}

/// Centuries and millennia start with year 1.
fn first_month(part: Part) -> i64 {
    if part >= Part::Century { 12 } else { 0 }
}

fn truncate(args: &Args) -> Result<ArrayRef> {
    let (part, value) = (parts(args, 1, unit)?, micros(args, 1));
    moments(args, |row| start_of(part(row), value(row)))
}

fn start_of(unit: Part, micros: i64) -> Option<i64> {
    match unit.length() {
        Length::Micros(length) => Some(micros - (micros + 3 * DAY).rem_euclid(length)),
        Length::Months(length) => {
            let month = month_number(civil(micros.div_euclid(DAY)));
            let month = month - (month - first_month(unit)).rem_euclid(length);
            NaiveDate::from_ymd_opt(month.div_euclid(12) as i32, month.rem_euclid(12) as u32 + 1, 1).map(midnight)
        }
    }
}

/// DATE_PART keeps the fraction of the seconds.
fn date_part(args: &Args) -> Result<ArrayRef> {
    let (part, field) = (parts(args, 1, any_part)?, field(args));
    args.map::<Float64Type>(|row| {
        let micros = |seconds| field(row, seconds) as f64 * 1e6 + field(row, Part::Microsecond) as f64;
        Ok(match part(row) {
            part @ (Part::Second | Part::Epoch) => micros(part) / 1e6,
            Part::Millisecond => micros(Part::Second) / 1e3,
            Part::Microsecond => micros(Part::Second),
            part => field(row, part) as f64,
        })
    })
}

fn extract(args: &Args) -> Result<ArrayRef> {
    let (part, field) = (parts(args, 1, any_part)?, field(args));
    let value = |row| if part(row) == Part::Microsecond { field(row, part(row)) % 1000 } else { field(row, part(row)) };
    match args.returns {
        DataType::Int32 => args.map::<Int32Type>(|row| Ok(value(row) as i32)),
        DataType::Int64 => args.map::<Int64Type>(|row| Ok(value(row))),
        _ => args.map::<Float64Type>(|row| {
            let fraction = if part(row) == Part::Epoch { field(row, Part::Microsecond) } else { 0 };
            Ok((value(row) as f64 * 1e6 + fraction as f64) / 1e6)
        }),
    }
}

fn field(args: &Args) -> Box<dyn Fn(usize, Part) -> i64 + '_> {
    if matches!(args.arrays[1].data_type(), DataType::Interval(_)) {
        let value = args.values::<IntervalMonthDayNanoType>(1);
        return Box::new(move |row, part| interval_field(value(row), part));
    }
    let value = micros(args, 1);
    Box::new(move |row, part| moment_field(value(row), part))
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
