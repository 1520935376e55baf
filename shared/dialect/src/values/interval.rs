//! Intervals: months, days and a time, which are kept apart as in Postgres.

use arrow::datatypes::IntervalMonthDayNano as Interval;

use super::Fault::{self, Malformed, OutOfRange};
use super::calendar::{DAY, HOUR, Length, MINUTE, Part, SECOND};
use super::number::parse_decimal;

/// Where a month must be turned into days.
pub(crate) const MONTH_DAYS: i128 = 30;
/// Quantities are read to nine places.
const ONE: i128 = 1_000_000_000;

/// Arrow's nanoseconds hold only 292 years; a longer time is moved into the days.
pub(crate) fn new(months: i128, days: i128, micros: i128) -> Option<Interval> {
    let spilled = if micros.abs() > i128::from(i64::MAX / 1000) { micros / i128::from(DAY) } else { 0 };
    let nanos = (micros - spilled * i128::from(DAY)) * 1000;
    Some(Interval::new(months.try_into().ok()?, (days + spilled).try_into().ok()?, nanos as i64))
}

pub(crate) fn parts(interval: Interval) -> (i128, i128, i128) {
    (interval.months.into(), interval.days.into(), (interval.nanoseconds / 1000).into())
}

/// The length in microseconds by which intervals compare.
pub(crate) fn span(interval: Interval) -> i128 {
    let (months, days, micros) = parts(interval);
    (months * MONTH_DAYS + days) * i128::from(DAY) + micros
}

/// Fractions of a month become days, and fractions of a day become time.
pub(crate) fn scale(interval: Interval, apply: impl Fn(f64) -> f64) -> Option<Interval> {
    let (months, days, micros) = parts(interval);
    let tidy = |value: f64| (value * 1e9).round() / 1e9;
    let months = tidy(apply(months as f64));
    let days = apply(days as f64) + tidy(months.fract() * MONTH_DAYS as f64);
    let micros = apply(micros as f64) + days.fract() * DAY as f64;
    let in_range = [months, days, micros].iter().all(|value| value.abs() < 1e30);
    in_range.then(|| new(months as i128, days as i128, micros.round() as i128))?
}

/// Reads text such as `1 year 2 mons`, `1w, 1h`, `1-6` or `3 days 04:05:06 ago`. A bare number counts `default_unit`s.
pub(crate) fn parse(text: &str, default_unit: Part) -> Result<Interval, Fault> {
    let text = text.to_ascii_lowercase();
    let text = text.trim_ascii().trim_start_matches('@').trim_ascii();
    let (mut rest, sign) = text.strip_suffix("ago").map_or((text, 1), |rest| (rest, -1));
    if rest.is_empty() {
        return Err(Malformed);
    }
    let (mut months, mut days, mut micros) = (0, 0, 0);
    while !rest.is_empty() {
        let sign = if rest.starts_with('-') { -1 } else { 1 };
        let unsigned = rest.strip_prefix(['+', '-']).unwrap_or(rest).trim_ascii_start();
        let (quantity, tail) =
            unsigned.split_at(unsigned.bytes().take_while(|byte| b"0123456789.:-".contains(byte)).count());
        let tail = tail.trim_ascii_start();
        let (unit, tail) = tail.split_at(tail.bytes().take_while(u8::is_ascii_alphabetic).count());
        rest = tail.trim_start_matches([' ', ',']);
        if quantity.contains(':') && unit.is_empty() {
            micros += sign * clock(quantity)?;
            continue;
        }
        if let Some((years, more)) = quantity.split_once('-') {
            let more = more.parse::<u8>().ok().filter(|more| *more < 12 && unit.is_empty()).ok_or(Malformed)?;
            months += sign * (parse_decimal(years, 18, 0)? * 12 + i128::from(more));
            continue;
        }
        let unit = match unit {
            "" if rest.contains(':') => Part::Day,
            "" if default_unit == Part::Hour && !rest.is_empty() => Part::Day,
            "" if rest.is_empty() => default_unit,
            name => Part::parse(name).filter(|part| *part <= Part::Millennium).ok_or(Malformed)?,
        };
        let quantity = sign * parse_decimal(quantity, 27, 9)?;
        let in_days = match unit.length() {
            Length::Months(length) => {
                let total = quantity * i128::from(length);
                months += total / ONE;
                if length == 1 { total % ONE * MONTH_DAYS } else { 0 }
            }
            Length::Micros(length) if length >= DAY => quantity * i128::from(length / DAY),
            Length::Micros(length) => {
                micros += quantity * i128::from(length) / ONE;
                0
            }
        };
        days += in_days / ONE;
        micros += in_days % ONE * i128::from(DAY) / ONE;
    }
    new(sign * months, sign * days, sign * micros).ok_or(OutOfRange)
}

/// Reads the text of `INTERVAL '...' first TO last`, and drops what is smaller than `last`.
pub(crate) fn parse_fields(text: &str, first: Part, last: Part) -> Result<Interval, Fault> {
    let text = text.trim_ascii();
    // Without names of units, one sign stands for the whole.
    let signed = text
        .strip_prefix('-')
        .filter(|rest| !rest.contains(|next: char| next.is_alphabetic() || next == '+') && !rest.contains(" -"));
    let (sign, text) = signed.map_or((1, text), |rest| (-1, rest));
    let hours = if first == Part::Minute && last == Part::Second && text.matches(':').count() == 1 { "0:" } else { "" };
    let (months, days, micros) = parts(parse(&format!("{hours}{text}"), last)?);
    let (months, days, micros) = match last.length() {
        _ if last <= Part::Second => (months, days, micros),
        Length::Months(length) => (months - months % i128::from(length), 0, 0),
        Length::Micros(length) => (months, days, micros - micros % i128::from(length)),
    };
    new(sign * months, sign * days, sign * micros).ok_or(OutOfRange)
}

fn clock(text: &str) -> Result<i128, Fault> {
    let mut fields = text.split(':');
    let mut micros = 0;
    for (unit, field) in [HOUR, MINUTE, SECOND].into_iter().zip(fields.by_ref()) {
        micros += parse_decimal(field, 18, 6)? * i128::from(unit / SECOND);
    }
    if fields.next().is_some() || text.contains('-') { Err(Malformed) } else { Ok(micros) }
}
