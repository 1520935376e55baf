//! Writing a value in a format.

use std::fmt::Write;

use chrono::{Datelike, NaiveDate};
use mayfly_catalog::{Error, Result, SqlState};

use super::pattern::{Field, Item, Kind, Number, ROMAN_MONTHS};
use crate::Zone;
use crate::values::calendar::{DAY, HOUR, JULIAN_EPOCH, MINUTE, MONTHS, SECOND, WEEKDAYS, civil};
use crate::values::zone::offset_text;

#[derive(Clone, Copy)]
pub(super) enum Subject {
    /// Without `utc`, it is taken to be a time in `zone`.
    Moment { local: i64, utc: Option<i64>, zone: Zone },
    /// An interval, or a time of day.
    Length { months: i64, days: i64, time: i64 },
}

pub(super) fn write(items: &[Item], subject: Subject, out: &mut String) -> Result<()> {
    let (date, time) = match subject {
        Subject::Moment { local, .. } => (Some(civil(local.div_euclid(DAY))), local.rem_euclid(DAY)),
        Subject::Length { time, .. } => (None, time),
    };
    for item in items {
        match item {
            Item::Text(character) => out.push(*character),
            Item::Field(field) => write_field(field, subject, date, time, out).ok_or_else(|| {
                let message =
                    format!("the pattern {} needs a date, which a time or an interval does not have", field.name);
                Error::new(SqlState::INVALID_DATETIME_FORMAT, message)
            })?,
        }
    }
    Ok(())
}

fn write_field(field: &Field, subject: Subject, date: Option<NaiveDate>, time: i64, out: &mut String) -> Option<()> {
    let mut word = |word: &str, width: usize| {
        field.case.write(word, out);
        out.extend(std::iter::repeat_n(' ', if field.unpadded { 0 } else { width.saturating_sub(word.len()) }));
    };
    let mut name = |name: &str, is_whole| if is_whole { word(name, 9) } else { word(&name[..3], 3) };
    let dotted = |plain, dotted| if field.name.contains('.') { dotted } else { plain };
    match (field.kind, subject) {
        (Kind::MonthName(is_whole), _) => name(MONTHS[date?.month0() as usize], is_whole),
        (Kind::DayName(is_whole), _) => name(WEEKDAYS[date?.weekday().num_days_from_sunday() as usize], is_whole),
        (Kind::RomanMonth, _) => word(ROMAN_MONTHS[date?.month0() as usize], 4),
        (Kind::Era, _) => word(if date?.year_ce().0 { dotted("AD", "A.D.") } else { dotted("BC", "B.C.") }, 0),
        (Kind::Meridiem, _) => {
            word(if time % DAY < 12 * HOUR { dotted("AM", "A.M.") } else { dotted("PM", "P.M.") }, 0)
        }
        (Kind::Zone | Kind::Offset, Subject::Moment { local, utc, zone }) => {
            let utc = utc.or_else(|| zone.to_utc(local)).unwrap_or(local);
            word(
                &if field.kind == Kind::Zone { zone.abbreviation_at(utc) } else { offset_text(zone.offset_at(utc)) },
                0,
            );
        }
        (Kind::Zone | Kind::Offset, _) => return None,
        (Kind::Number(number, digits), _) => {
            let value = of_clock(number, digits, time).or_else(|| match subject {
                Subject::Moment { .. } => of_date(number, date?),
                Subject::Length { months, days, .. } => of_length(number, months, days),
            })?;
            write_number(field, number, digits, value, out);
        }
    }
    Some(())
}

fn write_number(field: &Field, number: Number, digits: usize, value: i64, out: &mut String) {
    let is_cut = matches!(number, Number::Year | Number::IsoYear) && digits < 4;
    let value = if is_cut { value % 10i64.pow(digits as u32) } else { value };
    let width = if field.unpadded && number != Number::Fraction { 0 } else { digits };
    // Writing to a `String` cannot fail.
    let _ = match number {
        Number::YearWithComma => write!(out, "{},{:03}", value / 1000, value.abs() % 1000),
        _ => write!(out, "{}{:0width$}", if value < 0 { "-" } else { "" }, value.abs()),
    };
    if let Some(case) = field.ordinal {
        let last = if (11..=13).contains(&(value.abs() % 100)) { 0 } else { value.abs() % 10 };
        case.write(["th", "st", "nd", "rd"].get(last as usize).unwrap_or(&"th"), out);
    }
}

fn of_clock(number: Number, digits: usize, time: i64) -> Option<i64> {
    Some(match number {
        Number::Hour => time / HOUR,
        Number::Hour12 => Some(time / HOUR % 12).filter(|hour| *hour != 0).unwrap_or(12),
        Number::Minute => time % HOUR / MINUTE,
        Number::Second => time % MINUTE / SECOND,
        Number::SecondOfDay => time / SECOND,
        Number::Fraction => time % SECOND / 10i64.pow(6 - digits as u32),
        _ => return None,
    })
}

fn of_date(number: Number, date: NaiveDate) -> Option<i64> {
    let (common_era, year) = date.year_ce();
    let iso_year = date.iso_week().year();
    let count = match number {
        Number::Century => return Some(i64::from(year.div_ceil(100)) * if common_era { 1 } else { -1 }),
        Number::JulianDay => return Some(i64::from(date.to_epoch_days()) + JULIAN_EPOCH),
        Number::Year | Number::YearWithComma => year,
        Number::IsoYear => iso_year.unsigned_abs() + u32::from(iso_year <= 0),
        Number::Quarter => date.quarter(),
        Number::Month => date.month(),
        Number::WeekOfMonth => date.day0() / 7 + 1,
        Number::WeekOfYear => date.ordinal0() / 7 + 1,
        Number::IsoWeek => date.iso_week().week(),
        Number::DayOfYear => date.ordinal(),
        Number::IsoDayOfYear => date.iso_week().week0() * 7 + date.weekday().number_from_monday(),
        Number::Day => date.day(),
        Number::Weekday => date.weekday().number_from_sunday(),
        Number::IsoWeekday => date.weekday().number_from_monday(),
        _ => return None,
    };
    Some(count.into())
}

fn of_length(number: Number, months: i64, days: i64) -> Option<i64> {
    match number {
        Number::Year | Number::YearWithComma => Some(months / 12),
        Number::Month => Some(months % 12),
        Number::Day => Some(days),
        _ => None,
    }
}
