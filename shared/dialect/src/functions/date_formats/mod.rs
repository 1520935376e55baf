//! TO_CHAR, TO_DATE and TO_TIMESTAMP. `docs/dates.md` lists the patterns.

mod pattern;
mod read;
mod write;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Date32Type, IntervalMonthDayNanoType, TimestampMicrosecondType};
use mayfly_catalog::Result;
use mayfly_catalog::SqlType::*;
use pattern::Patterns;
use write::Subject;

use super::casts::style;
use super::date_arithmetic::{in_range, micros};
use super::kernel::Args;
use super::{Call, Function};
use crate::Arithmetic;
use crate::rules::Typed;
use crate::rules::operators::arithmetic;
use crate::types::{Family, MAX_VARCHAR, TEXT};
use crate::values::calendar::{DAY, SECOND};
use crate::values::interval;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(&["to_char"], bind_to_char, to_char).doc(
        "TO_CHAR(value, format)",
        "A number as text in a [numeric format](text.md#numeric-formats); a date, time, timestamp or interval in a \
         [date format](dates.md#formats).",
    ),
    Function::new(&["to_date"], |call| reading(call)?.returns(Date), to_date).doc(
        "TO_DATE(text, format [, is_strict])",
        "Reads a date in a [format](dates.md#formats). Unless `is_strict`, June 31 is July 1.",
    ),
    Function::new(&["to_timestamp"], bind_to_timestamp, to_timestamp).doc(
        "TO_TIMESTAMP(text, format [, is_strict])\nTO_TIMESTAMP(seconds)",
        "Reads a `TIMESTAMPTZ` on the session's clocks, as `TO_DATE` reads a date. Or counts seconds from 1970.",
    ),
];

/// No pattern gives more than this many bytes for each of its own.
const MOST_GROWTH: u32 = 8;

fn bind_to_char(mut call: Call) -> Result<Typed> {
    // Text or a SUPER value counts as a number if the format has a place for a digit, and none for a year or an hour.
    if let [value, format] = call.args.as_mut_slice()
        && (value.sql_type.is_text() || value.sql_type == Super)
        && format.constant_text().is_some_and(|format| {
            format.contains(['0', '9']) && !["YY", "HH"].iter().any(|it| format.to_uppercase().contains(it))
        })
    {
        *value = if value.is_untyped() {
            value.clone().beside(Integer)
        } else {
            value.clone().coerce(Decimal { precision: 38, scale: 18 })
        }?;
    }
    if call.type_of(0).is_number() {
        return super::number_formats::to_char(call);
    }
    let from = match call.type_of(0) {
        own if own.is_instant() || own == Interval => own,
        Time | TimeTz => Time,
        _ => Timestamp,
    };
    let mut call = call.takes(&[from, TEXT])?;
    let bytes = call.type_of(1).text_bytes().saturating_mul(MOST_GROWTH).min(MAX_VARCHAR);
    call.args.push(Typed::style(call.environment.style));
    call.returns(Varchar(bytes))
}

fn reading(call: Call) -> Result<Call> {
    call.default(2, Typed::literal(false, Boolean)).takes(&[TEXT, TEXT, Boolean])
}

fn bind_to_timestamp(call: Call) -> Result<Typed> {
    if call.args.len() == 1 {
        let [seconds] = call.takes(&[Double])?.exactly()?;
        let elapsed = arithmetic(Typed::duration(SECOND), Arithmetic::Multiply, seconds)?;
        return Ok(super::date_arithmetic::ADD_INTERVAL.apply([Typed::instant(0), elapsed], TimestampTz));
    }
    let mut call = reading(call)?;
    call.args.push(Typed::style(call.environment.style));
    call.returns(TimestampTz)
}

fn to_char(args: &Args) -> Result<ArrayRef> {
    let (format, zone, mut patterns) = (args.text(1), style(args, 2)?.zone, Patterns::default());
    let mut write = |row, subject, out: &mut String| write::write(patterns.of(format(row)), subject, out);
    if let DataType::Interval(_) = args.arrays[0].data_type() {
        let value = args.values::<IntervalMonthDayNanoType>(0);
        return args.map_text(|row, out| {
            let (months, days, time) = interval::parts(value(row));
            write(row, Subject::Length { months: months as i64, days: days as i64, time: time as i64 }, out)
        });
    }
    let value = micros(args, 0);
    args.map_text(|row, out| {
        let subject = match args.arrays[0].data_type() {
            DataType::Time64(_) => Subject::Length { months: 0, days: 0, time: value(row) },
            DataType::Timestamp(_, Some(_)) => {
                Subject::Moment { local: in_range(zone.to_local(value(row)))?, utc: Some(value(row)), zone }
            }
            _ => Subject::Moment { local: value(row), utc: None, zone },
        };
        write(row, subject, out)
    })
}

fn to_date(args: &Args) -> Result<ArrayRef> {
    let mut read = reader(args);
    args.map::<Date32Type>(|row| Ok(read(row)?.0))
}

fn to_timestamp(args: &Args) -> Result<ArrayRef> {
    let (mut read, zone) = (reader(args), style(args, 3)?.zone);
    args.map::<TimestampMicrosecondType>(|row| {
        let (date, time) = read(row)?;
        in_range((i64::from(date) * DAY).checked_add(time).and_then(|local| zone.to_utc(local)))
    })
}

/// Gives a row's date, and its time, which may be longer than a day.
fn reader(args: &Args) -> impl FnMut(usize) -> Result<(i32, i64)> {
    let (text, format, mut patterns) = (args.text(0), args.text(1), Patterns::default());
    let (strict, place) = (args.arrays[2].as_boolean(), args.place(2));
    move |row| read::read(patterns.of(format(row)), text(row), strict.value(place(row)))
}
