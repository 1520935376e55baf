//! The numbers in SUPER values. Each has a scale of its own, and an integer is a decimal of scale 0.

use std::fmt;

use crate::types::MAX_PRECISION;
use crate::values::number::{POWERS, decimal_to_double, exact_size, parse_decimal};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Number {
    /// Of up to 38 digits.
    Exact { digits: i128, scale: u8 },
    /// Always finite, as JSON has no others.
    Float(f64),
}

impl Number {
    pub(crate) fn integer(value: impl Into<i128>) -> Self {
        Self::Exact { digits: value.into(), scale: 0 }
    }

    /// Reads a JSON number. An exponent makes it a float, unless only a decimal would keep its value. `None` means that
    /// it is beyond even a float.
    pub(super) fn parse(text: &str) -> Option<Self> {
        if let Ok(value) = text.parse::<i64>() {
            return Some(Self::integer(value));
        }
        let exact = Self::spelled_by(text);
        if exact.is_some() && !text.contains(['e', 'E']) {
            return exact;
        }
        let float = Self::Float(crate::values::number::parse_float(text).ok()?);
        Some(exact.filter(|exact| exact.scientific() != float.scientific()).unwrap_or(float))
    }

    /// The digits before and after the point together, and those after it.
    pub(crate) fn size(self) -> Option<(u8, u8)> {
        let Self::Exact { digits, scale } = self else { return None };
        let length = digits.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1;
        Some((length.max(scale).min(MAX_PRECISION), scale))
    }

    /// The value, if it has scale 0.
    pub(crate) fn whole(self) -> Option<i128> {
        if let Self::Exact { digits, scale: 0 } = self { Some(digits) } else { None }
    }

    pub(crate) fn to_double(self) -> f64 {
        match self {
            Self::Exact { digits, scale } => decimal_to_double(digits, scale),
            Self::Float(value) => value,
        }
    }

    /// The one form that all equal numbers share.
    pub(crate) fn plainest(self) -> Self {
        match self {
            Self::Exact { digits, scale: scale @ 1.. } if digits % 10 == 0 => {
                Self::Exact { digits: digits / 10, scale: scale - 1 }.plainest()
            }
            Self::Exact { .. } => self,
            Self::Float(value) => Self::spelled_by(&format!("{value:e}")).unwrap_or(self),
        }
    }

    /// Digits that end in no zero, and the power of ten that they count. A float has the shortest that denote it.
    pub(super) fn scientific(self) -> (i128, i32) {
        let (mut digits, mut exponent) = match self {
            Self::Exact { digits, scale } => (digits, -i32::from(scale)),
            Self::Float(value) => {
                let text = format!("{value:e}");
                let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
                let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32);
                (mantissa.replace('.', "").parse().unwrap_or(0), exponent.parse().unwrap_or(0) - places)
            }
        };
        if digits == 0 {
            return (0, 0);
        }
        while let (shorter, 0) = crate::values::number::divide(digits, 10) {
            (digits, exponent) = (shorter, exponent + 1);
        }
        (digits, exponent)
    }

    fn spelled_by(text: &str) -> Option<Self> {
        let (precision, scale) = exact_size(text)?;
        Some(Self::Exact { digits: parse_decimal(text, precision, scale).ok()?, scale })
    }
}

/// A float always has an exponent, so that it reads back as one.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exact { digits, scale: 0 } => write!(f, "{digits}"),
            Self::Exact { digits, scale } => {
                let (sign, places) = (if digits < 0 { "-" } else { "" }, usize::from(scale));
                let (whole, fraction) = crate::values::number::divide(digits.abs(), POWERS[places]);
                write!(f, "{sign}{whole}.{fraction:0places$}")
            }
            Self::Float(value) => {
                let text = format!("{value:e}");
                f.write_str(&if text.contains("e-") { text } else { text.replace('e', "e+") })
            }
        }
    }
}
