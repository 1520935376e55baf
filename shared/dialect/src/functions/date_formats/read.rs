//! Reading text in a format. As in Redshift, text may end early or go on too long, and a separator stands for any other.

use chrono::{Datelike, NaiveDate};
use mayfly_catalog::{Error, Result, SqlState};

use super::pattern::{Field, Item, Kind, Number, ROMAN_MONTHS};
use crate::error::excerpt;
use crate::values::calendar::{HOUR, JULIAN_EPOCH, MINUTE, MONTHS, SECOND, WEEKDAYS, checked_date};

/// Longer numbers are in no field's range, and shorter ones cannot overflow.
const MAX_DIGITS: usize = 9;

/// Gives the date and the time. Unless `strict`, a field that is too large carries into the next.
pub(super) fn read(items: &[Item], text: &str, strict: bool) -> Result<(i32, i64)> {
    let (mut found, mut rest) = (Found::default(), text);
    for (at, item) in items.iter().enumerate() {
        match item {
            Item::Field(Field { kind: Kind::Zone | Kind::Offset, name, .. }) => {
                return Err(Error::unsupported(format!("reading the pattern {name} (cast the text to TIMESTAMPTZ)")));
            }
            _ if rest.trim_ascii_start().is_empty() => {}
            Item::Text(wanted) => {
                let is_skipped = |next: char| wanted.is_alphanumeric() || !next.is_alphanumeric();
                // A blank also stands for the T of ISO 8601.
                let is_time_mark =
                    |next: char| *wanted == ' ' && next == 'T' && rest[1..].starts_with(|c: char| c.is_ascii_digit());
                rest = rest.strip_prefix(|next| is_skipped(next) || is_time_mark(next)).unwrap_or(rest);
            }
            Item::Field(field) => {
                let is_number =
                    |item: Option<&Item>| matches!(item, Some(Item::Field(Field { kind: Kind::Number(..), .. })));
                let is_last = at + 1 == items.len();
                let is_packed = is_number(items.get(at + 1)) || is_last && at > 0 && is_number(items.get(at - 1));
                rest = found.take(field, rest.trim_ascii_start(), is_packed, is_last).ok_or_else(|| {
                    let message = format!(
                        "\"{}\" does not fit its format: \"{}\" is no value for {}",
                        excerpt(text),
                        excerpt(rest),
                        field.name
                    );
                    Error::new(SqlState::INVALID_DATETIME_FORMAT, message)
                })?;
            }
        }
    }
    let out_of_range = || {
        Error::new(
            SqlState::DATETIME_FIELD_OVERFLOW,
            format!("date/time field value out of range: \"{}\"", excerpt(text)),
        )
    };
    found.date(strict).and_then(checked_date).zip(found.time(strict)).ok_or_else(out_of_range)
}

#[derive(Default)]
struct Found {
    /// By [`Number`].
    numbers: [Option<i64>; Number::Fraction as usize + 1],
    /// The year was given by its last two digits.
    has_short_year: bool,
    before_christ: bool,
    afternoon: Option<bool>,
}

impl Found {
    /// Returns the text after the field. One that `is_packed` touches another number, and so has only its own width.
    fn take<'t>(&mut self, field: &Field, text: &'t str, is_packed: bool, is_last: bool) -> Option<&'t str> {
        let (month, rest) = match field.kind {
            Kind::Number(number, width) => {
                let is_open = matches!(
                    number,
                    Number::Year | Number::IsoYear | Number::JulianDay | Number::SecondOfDay | Number::Fraction
                );
                let is_fixed = !field.unpadded && field.ordinal.is_none() && (is_packed || is_last && !is_open);
                let rest = self.take_number(number, width, text, is_fixed)?;
                return Some(rest.get(2..).filter(|_| field.ordinal.is_some()).unwrap_or(rest));
            }
            Kind::MonthName(_) => name(&MONTHS, text)?,
            Kind::RomanMonth => longest(ROMAN_MONTHS, text)?,
            Kind::DayName(_) => return name(&WEEKDAYS, text).map(|(_, rest)| rest),
            Kind::Era => {
                let (index, rest) = longest(["AD", "BC", "A.D.", "B.C."], text)?;
                self.before_christ = index % 2 == 1;
                return Some(rest);
            }
            Kind::Meridiem => {
                let (index, rest) = longest(["AM", "PM", "A.M.", "P.M."], text)?;
                self.afternoon = Some(index % 2 == 1);
                return Some(rest);
            }
            Kind::Zone | Kind::Offset => return None,
        };
        self.numbers[Number::Month as usize] = Some(month as i64 + 1);
        Some(rest)
    }

    fn take_number<'t>(&mut self, number: Number, width: usize, text: &'t str, is_fixed: bool) -> Option<&'t str> {
        let most = match number {
            Number::JulianDay if is_fixed => 7,
            Number::SecondOfDay if is_fixed => 5,
            _ if is_fixed => width,
            _ => usize::MAX,
        };
        let (digits, mut rest) = text.split_at(text.bytes().take(most).take_while(u8::is_ascii_digit).count());
        let kept = digits.len().min(if number == Number::Fraction { 6 } else { MAX_DIGITS });
        let mut value: i64 = digits[..kept].parse().ok()?;
        match number {
            Number::Fraction => value *= 10i64.pow(6 - kept as u32),
            Number::YearWithComma => {
                let (units, after) = rest.strip_prefix(',')?.split_at_checked(3)?;
                (value, rest) = (value * 1000 + i64::from(units.parse::<u16>().ok()?), after);
            }
            // The year nearest to 2020 that ends so.
            Number::Year | Number::IsoYear if width < 4 && digits.len() < 4 => {
                self.has_short_year = value < 100;
                value += match value {
                    70..100 => 1900,
                    520.. => 1000,
                    _ => 2000,
                };
            }
            _ => {}
        }
        self.numbers[number as usize] = Some(value);
        Some(rest)
    }

    fn get(&self, number: Number) -> Option<i64> {
        self.numbers[number as usize]
    }

    /// A count from 1 as a count from 0. A missing one is the first, and so is 0 unless `strict`.
    fn index(&self, number: Number, most: i64, strict: bool) -> Option<i64> {
        let count = self.get(number).unwrap_or(1);
        (!strict || (1..=most).contains(&count)).then_some((count - 1).max(0))
    }

    fn year(&self, strict: bool) -> Option<i32> {
        let written = self.get(Number::Year).or(self.get(Number::YearWithComma)).or(self.get(Number::IsoYear));
        let year = match (self.get(Number::Century), written) {
            (Some(century), None) => century * 100 - 99,
            (Some(century), Some(year)) if self.has_short_year => century * 100 - 99 + (year + 99) % 100,
            (_, Some(0)) if strict => return None,
            (_, year) => year.unwrap_or(1).max(1),
        };
        i32::try_from(if self.before_christ { 1 - year } else { year }).ok()
    }

    /// In days since 1970.
    fn date(&self, strict: bool) -> Option<i64> {
        use Number::*;
        if let Some(day) = self.get(JulianDay) {
            return Some(day - JULIAN_EPOCH);
        }
        let (year, has) = (self.year(strict)?, |number| self.get(number).is_some());
        let days = |date: NaiveDate| i64::from(date.to_epoch_days());
        if has(IsoWeek) || has(IsoDayOfYear) || has(IsoYear) && !has(Month) {
            let start = |year| NaiveDate::from_isoywd_opt(year, 1, chrono::Weekday::Mon).map(days);
            let (first, next) = (start(year)?, start(year + 1)?);
            let in_weeks = self.index(IsoWeek, (next - first) / 7, strict)? * 7 + self.index(IsoWeekday, 7, strict)?;
            return Some(
                first + if has(IsoDayOfYear) { self.index(IsoDayOfYear, next - first, strict)? } else { in_weeks },
            );
        }
        let month = self.index(Month, 12, strict)?;
        let first = NaiveDate::from_ymd_opt(year.checked_add((month / 12) as i32)?, (month % 12) as u32 + 1, 1)?;
        let later = match () {
            () if has(Day) => self.index(Day, first.num_days_in_month().into(), strict)?,
            () if has(DayOfYear) || has(WeekOfYear) => {
                let day = self.index(DayOfYear, 365 + i64::from(first.leap_year()), strict)?;
                (if has(DayOfYear) { day } else { self.index(WeekOfYear, 53, strict)? * 7 })
                    - i64::from(first.ordinal0())
            }
            () => self.index(WeekOfMonth, 5, strict)? * 7,
        };
        Some(days(first) + later)
    }

    fn time(&self, strict: bool) -> Option<i64> {
        let within = |number, most| Some(self.get(number).unwrap_or(0)).filter(|count| !strict || *count <= most);
        let twelve = within(Number::Hour12, if self.afternoon.is_some() { 12 } else { 23 })?;
        let hour = match (self.get(Number::Hour), self.afternoon) {
            (Some(_), _) => within(Number::Hour, 23)?,
            (None, Some(false)) if twelve == 12 => 0,
            _ => twelve,
        };
        let hour = if self.afternoon == Some(true) && hour < 12 { hour + 12 } else { hour };
        let clock = hour * HOUR + within(Number::Minute, 59)? * MINUTE + within(Number::Second, 59)? * SECOND;
        let clock =
            if self.get(Number::SecondOfDay).is_some() { within(Number::SecondOfDay, 86_399)? * SECOND } else { clock };
        Some(clock + self.get(Number::Fraction).unwrap_or(0))
    }
}

/// A month's or a weekday's name, whole or as three letters.
fn name<'t, const N: usize>(names: &[&'static str; N], text: &'t str) -> Option<(usize, &'t str)> {
    longest(*names, text).or_else(|| longest(names.map(|name| &name[..3]), text))
}

/// The place of the longest word that the text starts with, and the text after it.
fn longest<'t, const N: usize>(words: [&str; N], text: &'t str) -> Option<(usize, &'t str)> {
    let starts = |(_, word): &(usize, &str)| text.get(..word.len()).is_some_and(|head| head.eq_ignore_ascii_case(word));
    let (index, word) = words.into_iter().enumerate().filter(starts).max_by_key(|(_, word)| word.len())?;
    Some((index, &text[word.len()..]))
}
