//! Dates as days and timestamps as microseconds since 1970, and the parts that they are counted in.

use chrono::{Datelike, Months, NaiveDate};

pub(crate) const SECOND: i64 = 1_000_000;
pub(crate) const MINUTE: i64 = 60 * SECOND;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// 4713-01-01 BC to 262000-12-31, which is close to the end of chrono's calendar.
pub const DAYS: std::ops::RangeInclusive<i64> = -2_440_550..=94_974_372;

/// The Julian day of 1970-01-01.
pub(crate) const JULIAN_EPOCH: i64 = 2_440_588;

#[rustfmt::skip]
pub(crate) const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June", "July", "August", "September", "October", "November",
    "December",
];
pub(crate) const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

pub(crate) fn checked_date(days: i64) -> Option<i32> {
    DAYS.contains(&days).then_some(days as i32)
}

pub(crate) fn checked_timestamp(micros: i64) -> Option<i64> {
    DAYS.contains(&micros.div_euclid(DAY)).then_some(micros)
}

/// The calendar day of a date that is known to be in range.
pub(crate) fn civil(days: i64) -> NaiveDate {
    NaiveDate::from_epoch_days(days as i32).unwrap_or_default()
}

pub(crate) fn midnight(date: NaiveDate) -> i64 {
    i64::from(date.to_epoch_days()) * DAY
}

/// A day that the new month does not have becomes its last.
pub(crate) fn add_months(micros: i64, months: i64) -> Option<i64> {
    let (date, count) = (civil(micros.div_euclid(DAY)), Months::new(months.unsigned_abs().try_into().ok()?));
    let moved = if months < 0 { date.checked_sub_months(count) } else { date.checked_add_months(count) }?;
    checked_timestamp(midnight(moved) + micros.rem_euclid(DAY))
}

/// Months since the start of year 0.
pub(crate) fn month_number(date: NaiveDate) -> i64 {
    i64::from(date.year()) * 12 + i64::from(date.month0())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
    DayOfWeek,
    DayOfYear,
    Epoch,
}

/// How long a unit is.
pub enum Length {
    Micros(i64),
    Months(i64),
}

impl Part {
    /// Reads a name in lower case.
    pub fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "microsecond" | "microseconds" | "microsecon" | "microsec" | "microsecs" | "usecond" | "useconds"
            | "us" | "usec" | "usecs" => Self::Microsecond,
            "millisecond" | "milliseconds" | "millisec" | "millisecs" | "millisecon" | "msecond" | "mseconds"
            | "ms" | "msec" | "msecs" => Self::Millisecond,
            "second" | "seconds" | "s" | "sec" | "secs" => Self::Second,
            "minute" | "minutes" | "m" | "min" | "mins" => Self::Minute,
            "hour" | "hours" | "h" | "hr" | "hrs" => Self::Hour,
            "day" | "days" | "d" => Self::Day,
            "week" | "weeks" | "w" => Self::Week,
            "month" | "months" | "mon" | "mons" => Self::Month,
            "quarter" | "quarters" | "qtr" | "qtrs" => Self::Quarter,
            "year" | "years" | "y" | "yr" | "yrs" => Self::Year,
            "decade" | "decades" | "dec" | "decs" => Self::Decade,
            "century" | "centuries" | "c" | "cent" | "cents" => Self::Century,
            "millennium" | "millenniums" | "millennia" | "mil" | "mils" => Self::Millennium,
            "dayofweek" | "dow" | "dw" | "weekday" => Self::DayOfWeek,
            "dayofyear" | "doy" | "dy" | "yearday" => Self::DayOfYear,
            "epoch" => Self::Epoch,
            _ => return None,
        })
    }

    pub fn length(self) -> Length {
        match self {
            Self::Microsecond => Length::Micros(1),
            Self::Millisecond => Length::Micros(1000),
            Self::Second | Self::Epoch => Length::Micros(SECOND),
            Self::Minute => Length::Micros(MINUTE),
            Self::Hour => Length::Micros(HOUR),
            Self::Day | Self::DayOfWeek | Self::DayOfYear => Length::Micros(DAY),
            Self::Week => Length::Micros(7 * DAY),
            Self::Month => Length::Months(1),
            Self::Quarter => Length::Months(3),
            Self::Year => Length::Months(12),
            Self::Decade => Length::Months(120),
            Self::Century => Length::Months(1200),
            Self::Millennium => Length::Months(12_000),
        }
    }
}
