//! Time zones, in the four ways that they can be written: a name, an abbreviation, an offset, and POSIX's form.

use std::collections::HashMap;
use std::fmt;
use std::sync::LazyLock;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, Offset, TimeZone};
use chrono_tz::{OffsetComponents, OffsetName, TZ_VARIANTS, Tz, TzOffset};

use super::calendar::{DAY, HOUR, MINUTE, Part, SECOND, checked_timestamp};
use super::interval;

/// Minutes east of Greenwich, the abbreviations of standard times there, and those of summer times.
const ABBREVIATIONS: &[(i64, &str, &str)] = &[
    (-600, "HST TAHT CKT", ""),
    (-570, "MART", ""),
    (-540, "AKST GAMT", ""),
    (-480, "PST", "AKDT"),
    (-420, "MST", "PDT"),
    (-360, "CST GALT", "MDT"),
    (-300, "EST ACT COT PET", "CDT"),
    (-240, "AST BOT CLT GYT VET AMT", "EDT"),
    (-210, "NST", ""),
    (-180, "BRT ART UYT GFT PMST WGT FKST", "ADT CLST PYST"),
    (-150, "", "NDT"),
    (-120, "FNT", "BRST PMDT WGST UYST"),
    (-60, "AZOT EGT", ""),
    (0, "UTC UT UCT GMT Z ZULU WET", "AZOST EGST"),
    (60, "CET MET MEZ WAT", "BST WEST WETDST"),
    (120, "EET IST SAST", "CEST MEST MESZ CETDST METDST BDST"),
    (180, "MSK EAT FET", "EEST EETDST IDT"),
    (210, "IRT", ""),
    (240, "AZT GET MUT RET SCT", "MSD"),
    (270, "AFT", ""),
    (300, "PKT MVT TFT TJT TMT UZT YEKT", ""),
    (345, "NPT", ""),
    (360, "ALMT BDT BTT IOT KGT OMST", "PKST"),
    (390, "MMT", ""),
    (420, "ICT CXT KRAT NOVT WAST", ""),
    (480, "AWST HKT SGT MYT PHT BNT CCT IRKT ULAT", ""),
    (525, "ACWST", ""),
    (540, "JST KST PWT YAKT", ""),
    (570, "ACST CAST", ""),
    (600, "AEST CHUT PGT VLAT", "KDT"),
    (630, "LHST", "ACDT CADT"),
    (660, "KOST MAGT PONT VUT", "AEDT"),
    (720, "NZST NZT FJT ANAT GILT MHT PETT TVT WAKT WFT", ""),
    (765, "CHAST", ""),
    (780, "TOT", "NZDT FJST"),
    (825, "", "CHADT"),
    (840, "LINT", ""),
];

/// As in POSIX, an offset is less than a week.
const MAX_OFFSET: i64 = 7 * DAY - SECOND;
/// The zone database has summer times written out until here.
const LAST_LISTED_YEAR: i32 = 2099;

/// Offsets are microseconds east of Greenwich.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Zone {
    Fixed(i64),
    /// From the IANA database.
    Named(Tz),
    /// Its summer time, if it has one, begins and ends by the rules of the United States.
    Posix {
        offset: i64,
        standard: Letters,
        summer: Option<Letters>,
    },
}

/// An abbreviation, padded with blanks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Letters([u8; 8]);

impl Zone {
    pub const UTC: Self = Self::Fixed(0);

    /// Reads a value of the setting `timezone`, where a bare offset counts hours east and abbreviations are not known.
    pub fn of_setting(text: &str) -> Option<Self> {
        let text = text.trim_ascii();
        if text.starts_with(char::is_alphabetic) {
            return Self::named(text).or_else(|| Self::posix(text));
        }
        let (months, days, micros) = interval::parts(interval::parse(text, Part::Hour).ok()?);
        let offset = (months == 0 && days == 0 && micros.abs() < DAY.into()).then_some(micros as i64)?;
        Some(Self::Fixed(offset / SECOND * SECOND))
    }

    /// Reads a zone in a timestamp or an argument, where a bare offset counts hours west, as in POSIX.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.trim_ascii();
        static OFFSETS: LazyLock<HashMap<&str, i64>> =
            LazyLock::new(|| Zone::abbreviations().map(|(name, offset, _)| (name, offset)).collect());
        let abbreviated = OFFSETS.get(text.to_ascii_uppercase().as_str());
        abbreviated.map(|offset| Self::Fixed(*offset)).or_else(|| Self::named(text)).or_else(|| Self::posix(text))
    }

    /// Each with its offset, and whether it is a summer time.
    pub(crate) fn abbreviations() -> impl Iterator<Item = (&'static str, i64, bool)> {
        ABBREVIATIONS.iter().flat_map(|(minutes, standard, summer)| {
            let each = |names: &'static str, is_summer| {
                names.split_ascii_whitespace().map(move |name| (name, minutes * MINUTE, is_summer))
            };
            each(standard, false).chain(each(summer, true))
        })
    }

    pub fn is_utc(self) -> bool {
        self == Self::UTC
    }

    pub(crate) fn to_local(self, utc: i64) -> Option<i64> {
        checked_timestamp(utc.checked_add(self.offset_at(utc))?)
    }

    /// As in Postgres, a local time that summer time skips or repeats is read as standard time.
    pub(crate) fn to_utc(self, local: i64) -> Option<i64> {
        let (before, after) = (self.offset_at(checked_timestamp(local)? - DAY), self.offset_at(local + DAY));
        checked_timestamp(
            local - if before == after || self.offset_at(local - after) == after { after } else { before },
        )
    }

    /// Whether clocks stay as they are for a day either side of an instant.
    pub(crate) fn is_steady_around(self, utc: i64) -> bool {
        self.offset_at(utc - DAY) == self.offset_at(utc + DAY)
    }

    pub(crate) fn offset_at(self, utc: i64) -> i64 {
        match self {
            Self::Fixed(offset) => offset,
            Self::Named(zone) => i64::from(look_up(zone, utc).fix().local_minus_utc()) * SECOND,
            Self::Posix { offset, .. } => offset + if self.is_summer_at(utc) { HOUR } else { 0 },
        }
    }

    pub(crate) fn is_summer_at(self, utc: i64) -> bool {
        match self {
            Self::Named(zone) => !look_up(zone, utc).dst_offset().is_zero(),
            Self::Posix { offset, summer: Some(_), .. } => {
                Self::Named(Tz::America__New_York).is_summer_at(utc.saturating_add(offset + 5 * HOUR))
            }
            _ => false,
        }
    }

    /// A zone that has none is known by its offset.
    pub(crate) fn abbreviation_at(self, utc: i64) -> String {
        match self {
            Self::UTC => "UTC".into(),
            Self::Named(zone) if let Some(name) = look_up(zone, utc).abbreviation() => name.into(),
            Self::Posix { summer: Some(summer), .. } if self.is_summer_at(utc) => summer.to_string(),
            Self::Posix { standard, .. } => standard.to_string(),
            _ => offset_text(self.offset_at(utc)),
        }
    }

    fn named(name: &str) -> Option<Self> {
        static BY_NAME: LazyLock<HashMap<String, Tz>> =
            LazyLock::new(|| TZ_VARIANTS.iter().map(|zone| (zone.name().to_ascii_lowercase(), *zone)).collect());
        BY_NAME
            .get(&name.to_ascii_lowercase())
            .map(|zone| if *zone == Tz::UTC { Self::UTC } else { Self::Named(*zone) })
    }

    /// Reads `PST8`, `PST8PDT`, `anything+2:30` or `-5`.
    fn posix(text: &str) -> Option<Self> {
        let (standard, rest) = text.split_at(text.find(|next: char| next.is_ascii_digit() || "+-".contains(next))?);
        let (clock, summer) = rest.split_at(rest.find(char::is_alphabetic).unwrap_or(rest.len()));
        let digits = clock.strip_prefix(['+', '-']).unwrap_or(clock).trim_ascii();
        let fields = match digits.len() {
            4 if standard.is_empty() && digits.is_ascii() && !digits.contains(':') => vec![&digits[..2], &digits[2..]],
            _ => digits.split(':').collect(),
        };
        let mut west = 0;
        for (place, field) in fields.into_iter().enumerate() {
            let count =
                field.parse::<u8>().ok().filter(|_| field.len() < 4).filter(|count| place == 0 || *count < 60)?;
            west += i64::from(count) * [HOUR, MINUTE, SECOND].get(place)?;
        }
        let offset = (west <= MAX_OFFSET).then_some(if clock.starts_with('-') { west } else { -west })?;
        Some(match (standard.trim_ascii(), summer) {
            ("", "") => Self::Fixed(offset),
            (standard, "") => Self::Posix { offset, standard: Letters::new(standard)?, summer: None },
            (standard, _) => {
                Self::Posix { offset, standard: Letters::new(standard)?, summer: Some(Letters::new(summer)?) }
            }
        })
    }
}

/// The form that [`Zone::of_setting`] reads.
impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::UTC => f.write_str("UTC"),
            Self::Fixed(offset) => write!(f, "{}{}", offset_text(offset), if offset % HOUR == 0 { ":00" } else { "" }),
            Self::Named(zone) => f.write_str(zone.name()),
            Self::Posix { offset, standard, summer } => {
                let (west, summer) = (offset_text(-offset), summer.map(|name| name.to_string()).unwrap_or_default());
                // After these two a bare number would look odd.
                let has_sign = offset > 0 || ["UTC", "GMT"].contains(&standard.to_string().as_str());
                write!(
                    f,
                    "{standard}{}{}{summer}",
                    &west[..usize::from(has_sign)],
                    west[1..].strip_prefix('0').unwrap_or(&west[1..])
                )
            }
        }
    }
}

impl Letters {
    fn new(name: &str) -> Option<Self> {
        let is_name = name.starts_with(char::is_alphabetic)
            && name.bytes().all(|b| b.is_ascii_alphabetic() || b"/_".contains(&b));
        is_name.then(|| Self(std::array::from_fn(|at| name.as_bytes().get(at).map_or(b' ', u8::to_ascii_uppercase))))
    }
}

impl fmt::Display for Letters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(String::from_utf8_lossy(&self.0).trim_ascii_end())
    }
}

/// `+00`, `-03:30` or `+00:53:28`.
pub(crate) fn offset_text(offset: i64) -> String {
    let (sign, seconds) = (if offset < 0 { '-' } else { '+' }, offset.abs() / SECOND);
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (hours, 0, 0) => format!("{sign}{hours:02}"),
        (hours, minutes, 0) => format!("{sign}{hours:02}:{minutes:02}"),
        (hours, minutes, seconds) => format!("{sign}{hours:02}:{minutes:02}:{seconds:02}"),
    }
}

fn look_up(zone: Tz, utc: i64) -> TzOffset {
    let time = DateTime::from_timestamp_micros(utc).unwrap_or_default().naive_utc();
    zone.offset_from_utc_datetime(&if time.year() > LAST_LISTED_YEAR { twin(time).unwrap_or(time) } else { time })
}

/// The same time in a listed year that has the same calendar.
fn twin(time: NaiveDateTime) -> Option<NaiveDateTime> {
    let calendar = |year| NaiveDate::from_yo_opt(year, 1).map(|first| (first.weekday(), first.leap_year()));
    time.with_year((0..28).map(|back| LAST_LISTED_YEAR - back).find(|year| calendar(*year) == calendar(time.year()))?)
}
