//! The settings that decide how values are read from text and written as text.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use mayfly_catalog::SqlType::{self, TimeTz, TimestampTz};
use serde::{Deserialize, Serialize};

use super::zone::Zone;
use crate::types::Family;

/// In a plan it travels as text.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Style {
    pub zone: Zone,
    /// The zone's offset when the statement began, which is that of a time without a date.
    pub offset: i64,
    pub dates: DateStyle,
    /// The setting `extra_float_digits`.
    pub float_digits: i8,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct DateStyle {
    pub(crate) format: Format,
    pub(crate) order: Order,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Iso,
    Postgres,
    Sql,
    German,
}

/// How an ambiguous date is read.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Order {
    Mdy,
    Dmy,
    Ymd,
}

impl Style {
    /// As `float_digits`, the fewest digits that read back as the same float.
    pub const EXACT_FLOATS: i8 = 3;

    /// What is written in this style loses nothing, and means the same in any session.
    pub const PLAIN: Self =
        Self { zone: Zone::UTC, offset: 0, dates: DateStyle::DEFAULT, float_digits: Self::EXACT_FLOATS };

    /// The style that the settings `timezone`, `datestyle` and `extra_float_digits` give, at `now` microseconds.
    pub fn of(settings: &BTreeMap<String, String>, now: i64) -> Self {
        let zone = settings.get("timezone").and_then(|name| Zone::of_setting(name)).unwrap_or(Zone::UTC);
        let dates = settings.get("datestyle").and_then(|words| DateStyle::DEFAULT.with(words));
        let float_digits = settings.get("extra_float_digits").and_then(|digits| digits.parse().ok()).unwrap_or(0);
        Self { zone, offset: zone.offset_at(now), dates: dates.unwrap_or(DateStyle::DEFAULT), float_digits }
    }

    /// Whether a conversion could give anything else than in the plain style.
    pub(crate) fn affects(&self, from: SqlType, to: SqlType) -> bool {
        let either = |is: fn(SqlType) -> bool| is(from) || is(to);
        from.is_float() && to.is_text() && self.float_digits != Self::EXACT_FLOATS
            || either(Family::is_text) && either(Family::is_instant) && self.dates != DateStyle::DEFAULT
            || either(|sql_type| matches!(sql_type, TimestampTz | TimeTz)) && !self.zone.is_utc()
    }
}

impl Default for Style {
    fn default() -> Self {
        Self::PLAIN
    }
}

impl From<Style> for String {
    fn from(Style { zone, offset, dates, float_digits }: Style) -> Self {
        format!("{zone};{offset};{dates};{float_digits}")
    }
}

impl TryFrom<String> for Style {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let read = |(zone, offset, dates, digits): (&str, &str, &str, &str)| {
            let (zone, dates) = (Zone::of_setting(zone)?, DateStyle::DEFAULT.with(dates)?);
            Some(Self { zone, offset: offset.parse().ok()?, dates, float_digits: digits.parse().ok()? })
        };
        text.split(';').collect_tuple().and_then(read).ok_or_else(|| format!("{text} is not a style"))
    }
}

impl DateStyle {
    pub const DEFAULT: Self = Self { format: Format::Iso, order: Order::Mdy };

    /// Changes the format, the order or both, as a value of `datestyle` says.
    pub fn with(self, words: &str) -> Option<Self> {
        let (mut format, mut order) = (None, None);
        for word in words.to_ascii_lowercase().split([',', ' ']).filter(|word| !word.is_empty()) {
            let (new_format, new_order) = match word {
                "iso" => (Some(Format::Iso), None),
                "postgres" => (Some(Format::Postgres), None),
                "sql" => (Some(Format::Sql), None),
                "german" => (Some(Format::German), None),
                "mdy" | "us" | "noneuro" | "noneuropean" => (None, Some(Order::Mdy)),
                "dmy" | "euro" | "european" => (None, Some(Order::Dmy)),
                "ymd" => (None, Some(Order::Ymd)),
                _ => return None,
            };
            if format.zip(new_format).is_some_and(|(a, b)| a != b) || order.zip(new_order).is_some_and(|(a, b)| a != b)
            {
                return None;
            }
            (format, order) = (format.or(new_format), order.or(new_order));
        }
        let implied = if format == Some(Format::German) { Order::Dmy } else { self.order };
        Some(Self { format: format.unwrap_or(self.format), order: order.unwrap_or(implied) })
    }
}

impl fmt::Display for DateStyle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format = ["ISO", "Postgres", "SQL", "German"][self.format as usize];
        write!(f, "{format}, {}", ["MDY", "DMY", "YMD"][self.order as usize])
    }
}
