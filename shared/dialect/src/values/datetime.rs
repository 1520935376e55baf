//! Dates and times from text, in the spellings that Redshift takes.

use chrono::NaiveDate;

use super::Fault::{self, Malformed, OutOfRange};
use super::calendar::{DAY, HOUR, JULIAN_EPOCH, MINUTE, MONTHS, SECOND, WEEKDAYS, checked_date, checked_timestamp};
use super::number::parse_decimal;
use super::style::{Order, Style};
use super::zone::Zone;

pub(crate) fn parse_date(text: &str, style: &Style) -> Result<i32, Fault> {
    match *text.as_bytes() {
        [_, _, _, _, b'-', _, _, b'-', _, _] if text.bytes().filter(u8::is_ascii_digit).count() == 8 => {
            let field = |range: std::ops::Range<usize>| {
                text[range].bytes().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'))
            };
            days(field(0..4), field(5..7), field(8..10), false)
        }
        _ => Fields::parse(text, false)?.date(style.dates.order),
    }
}

/// A zone in the text is ignored unless `zoned`. Then the session's stands in for a missing one.
pub(crate) fn parse_timestamp(text: &str, zoned: bool, style: &Style) -> Result<i64, Fault> {
    let fields = Fields::parse(text, false)?;
    let local = i64::from(fields.date(style.dates.order)?) * DAY + fields.time()?.unwrap_or(0);
    if zoned { fields.zone.unwrap_or(style.zone).to_utc(local) } else { checked_timestamp(local) }.ok_or(OutOfRange)
}

/// The time of day, in UTC if `zoned`.
pub(crate) fn parse_time(text: &str, zoned: bool, style: &Style) -> Result<i64, Fault> {
    let (time, offset) = parse_local_time(text, zoned, style)?;
    Ok((time - offset).rem_euclid(DAY))
}

/// The time as it is written, and its zone's offset if `zoned`.
pub(crate) fn parse_local_time(text: &str, zoned: bool, style: &Style) -> Result<(i64, i64), Fault> {
    let fields = Fields::parse(text, true)?;
    let time = fields.time()?.ok_or(Malformed)?;
    let date = (fields.count > 0).then(|| fields.date(style.dates.order)).transpose()?;
    let offset = match (fields.zone, date) {
        _ if !zoned => 0,
        (zone, Some(date)) => {
            let local = i64::from(date) * DAY + time;
            local - zone.unwrap_or(style.zone).to_utc(local).ok_or(OutOfRange)?
        }
        (None, None) => style.offset,
        (Some(Zone::Fixed(offset) | Zone::Posix { offset, summer: None, .. }), None) => offset,
        // Without a date, the offset of a zone with summer time is not known.
        (Some(_), None) => return Err(Malformed),
    };
    Ok((time, offset))
}

#[derive(Default)]
struct Fields<'a> {
    /// The date's numbers as they were written.
    numbers: [&'a str; 3],
    count: usize,
    month: Option<u32>,
    dotted: bool,
    julian: bool,
    before_christ: bool,
    time: Option<i64>,
    afternoon: Option<bool>,
    zone: Option<Zone>,
}

impl<'a> Fields<'a> {
    fn parse(text: &'a str, time_first: bool) -> Result<Self, Fault> {
        let mut fields = Self::default();
        let mut rest = text.trim_ascii();
        if rest.eq_ignore_ascii_case("epoch") {
            return Ok(Self { numbers: ["1970", "1", "1"], count: 3, zone: Some(Zone::UTC), ..fields });
        } else if rest.starts_with('-') {
            return Err(Malformed);
        }
        while let Some(first) = rest.bytes().next() {
            let run = |accept: fn(u8) -> bool| 1 + rest.bytes().skip(1).take_while(|byte| accept(*byte)).count();
            let length = match first {
                b'0'..=b'9' => {
                    let (digits, clock) = (run(|byte| byte.is_ascii_digit()), run(is_clock));
                    let compact = matches!(digits, 4 | 6)
                        && (time_first && fields.count == 0 && clock == digits || fields.has_date());
                    let compact =
                        compact && !(digits == 4 && rest[clock..].starts_with(['-', '/']) && fields.count == 0);
                    if fields.time.is_none() && (rest[digits..].starts_with(':') || compact) {
                        fields.time = Some(parse_clock(&rest[..clock])?);
                        clock
                    } else if digits <= 2 && fields.time.is_none() && fields.count + fields.month.iter().len() == 3 {
                        fields.time = Some(parse_clock(&format!("{}:0", &rest[..digits]))?);
                        digits
                    } else if digits == 14 && fields.count == 0 {
                        (fields.numbers[0], fields.count) = (&rest[..8], 1);
                        8
                    } else {
                        *fields.numbers.get_mut(fields.count).ok_or(Malformed)? = &rest[..digits];
                        fields.count += 1;
                        digits
                    }
                }
                b'+' | b'-'
                    if fields.zone.is_none() && (fields.time.is_some() || fields.count > 1 && fields.has_date()) =>
                {
                    let length = run(is_clock);
                    fields.zone = Some(Zone::Fixed(parse_offset(&rest[..length])?));
                    length
                }
                b'a'..=b'z' | b'A'..=b'Z' => {
                    let letters = run(|byte| byte.is_ascii_alphabetic());
                    let whole = run(|byte| byte.is_ascii_graphic());
                    // Such as `Europe/Rome` or `UTC+2`. A month's name or AM may have the same marks after it.
                    let is_zone = whole > letters
                        && (letters > 2 || rest[letters..].starts_with('/'))
                        && fields.zone.is_none()
                        && (fields.time.is_some() || fields.has_date());
                    match is_zone.then(|| Zone::parse(&rest[..whole])).flatten() {
                        Some(zone) if name_among(&MONTHS, &rest[..letters]).is_none() => {
                            fields.zone = Some(zone);
                            whole
                        }
                        _ => fields.word(&rest[..letters]).map(|()| letters)?,
                    }
                }
                b' ' | b'\t' | b',' | b'-' | b'/' | b'.' if rest.len() > 1 => {
                    fields.dotted |= first == b'.';
                    1
                }
                _ => return Err(Malformed),
            };
            rest = &rest[length..];
        }
        Ok(fields)
    }

    fn word(&mut self, word: &str) -> Result<(), Fault> {
        let is = |other: &str| word.eq_ignore_ascii_case(other);
        if is("t") || is("ad") || name_among(&WEEKDAYS, word).is_some() {
        } else if is("j") && self.count == 0 {
            self.julian = true;
        } else if is("am") || is("pm") {
            self.afternoon = Some(is("pm"));
        } else if is("bc") {
            self.before_christ = true;
        } else if let (Some(index), None) = (name_among(&MONTHS, word), self.month) {
            self.month = Some(index as u32 + 1);
        } else if self.zone.replace(Zone::parse(word).ok_or(Malformed)?).is_some() {
            return Err(Malformed);
        }
        Ok(())
    }

    fn has_date(&self) -> bool {
        self.count + usize::from(self.month.is_some()) == 3
            || self.count == 1 && (self.julian || matches!(self.numbers[0].len(), 6 | 8))
            || self.count == 2 && self.month.is_none() && self.numbers[0].len() == 4 && self.numbers[1].len() == 3
    }

    fn date(&self, order: Order) -> Result<i32, Fault> {
        let number = |digits: &str| digits.parse::<u32>().map_err(|_| OutOfRange);
        let year = |digits: &str| match number(digits)? {
            year if digits.len() > 2 || self.before_christ => Ok(year),
            year => Ok(year + if year < 70 { 2000 } else { 1900 }),
        };
        let (year, month, day) = match (self.month, &self.numbers[..self.count]) {
            (None, [day]) if self.julian => {
                return checked_date(i64::from(number(day)?) - JULIAN_EPOCH).ok_or(OutOfRange);
            }
            _ if self.julian => return Err(Malformed),
            (Some(month), [y, d]) if y.len() > 2 || number(y)? > 31 || order == Order::Ymd && d.len() <= 2 => {
                (year(y)?, month, number(d)?)
            }
            (Some(month), [d, y]) => (year(y)?, month, number(d)?),
            (None, [y, m, d]) if y.len() > 2 || order == Order::Ymd => (year(y)?, number(m)?, number(d)?),
            (None, [d, m, y]) if order == Order::Dmy || self.dotted && number(d)? > 12 => {
                (year(y)?, number(m)?, number(d)?)
            }
            (None, [m, d, y]) => (year(y)?, number(m)?, number(d)?),
            (None, [all]) if matches!(all.len(), 6 | 8) => {
                let (y, rest) = all.split_at(all.len() - 4);
                (year(y)?, number(&rest[..2])?, number(&rest[2..])?)
            }
            (None, [y, ordinal]) if y.len() == 4 && ordinal.len() == 3 => {
                let date = NaiveDate::from_yo_opt(number(y)? as i32, number(ordinal)?);
                return date.map(|date| date.to_epoch_days()).ok_or(OutOfRange);
            }
            _ => return Err(Malformed),
        };
        days(year, month, day, self.before_christ)
    }

    fn time(&self) -> Result<Option<i64>, Fault> {
        match (self.time, self.afternoon) {
            (time, None) => Ok(time),
            (Some(time), Some(afternoon)) if time < 13 * HOUR => {
                Ok(Some(time % (12 * HOUR) + i64::from(afternoon) * 12 * HOUR))
            }
            (Some(_), Some(_)) => Err(OutOfRange),
            (None, Some(_)) => Err(Malformed),
        }
    }
}

/// Finds a name by three or more of its first letters.
fn name_among(names: &[&str], word: &str) -> Option<usize> {
    let abbreviates = |name: &&str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    names.iter().position(abbreviates).filter(|_| word.len() >= 3)
}

fn days(year: u32, month: u32, day: u32, before_christ: bool) -> Result<i32, Fault> {
    let year = i32::try_from(year).ok().filter(|year| *year > 0).ok_or(OutOfRange)?;
    let date = NaiveDate::from_ymd_opt(if before_christ { 1 - year } else { year }, month, day);
    date.and_then(|date| checked_date(date.to_epoch_days().into())).ok_or(OutOfRange)
}

fn is_clock(byte: u8) -> bool {
    matches!(byte, b'0'..=b'9' | b':' | b'.')
}

/// Reads `4:05`, `04:05:06.789`, `0405` or `040506`.
fn parse_clock(text: &str) -> Result<i64, Fault> {
    let (hours, minutes, seconds) = match text.split_once(':') {
        Some((hours, rest)) => {
            rest.split_once(':').map_or((hours, rest, ""), |(minutes, seconds)| (hours, minutes, seconds))
        }
        None if text.len() >= 4 => (&text[..2], &text[2..4], &text[4..]),
        None => return Err(Malformed),
    };
    let number = |digits: &str| digits.parse::<u16>().map(i64::from).map_err(|_| Malformed);
    let (hours, minutes) = (number(hours)?, number(minutes)?);
    let seconds = if seconds.is_empty() && !text.ends_with(':') { 0 } else { parse_decimal(seconds, 8, 6)? as i64 };
    let time = hours * HOUR + minutes * MINUTE + seconds;
    if minutes > 59 || seconds > MINUTE || time > DAY { Err(OutOfRange) } else { Ok(time) }
}

/// Reads `+5`, `-08`, `+0530` or `+05:30` as microseconds.
fn parse_offset(text: &str) -> Result<i64, Fault> {
    let digits = text.strip_prefix(['+', '-']).filter(|digits| digits.bytes().all(is_clock)).ok_or(Malformed)?;
    let offset = match digits.len() {
        1 | 2 => digits.parse::<i64>().map_err(|_| Malformed)? * HOUR,
        3 if !digits.contains(':') => parse_clock(&format!("0{digits}"))?,
        _ => parse_clock(digits)?,
    };
    if offset > 16 * HOUR - SECOND { Err(OutOfRange) } else { Ok(if text.starts_with('-') { -offset } else { offset }) }
}
