//! Numbers and booleans from text, and the arithmetic of scales.

use super::Fault;
use crate::types::MAX_PRECISION;

/// Ten to the powers 0 to 38.
pub(crate) const POWERS: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

#[inline]
pub(crate) fn fits(value: i128, precision: u8) -> bool {
    value.unsigned_abs() < POWERS[usize::from(precision)] as u128
}

/// Quotient and remainder. Most values fit 64 bits, where division is several times faster.
#[inline]
pub(crate) fn divide(value: i128, divisor: i128) -> (i128, i128) {
    match (i64::try_from(value), i64::try_from(divisor)) {
        (Ok(value), Ok(divisor)) if divisor > 0 => ((value / divisor).into(), (value % divisor).into()),
        _ => (value / divisor, value % divisor),
    }
}

/// Adds `shift` digits after the point, or removes them if it is negative. Rounding takes halves away from zero.
#[inline]
pub(crate) fn rescale(value: i128, shift: i32, round: bool) -> Option<i128> {
    let Some(&factor) = POWERS.get(shift.unsigned_abs() as usize) else {
        return (shift < 0 || value == 0).then_some(0);
    };
    match shift {
        0 => Some(value),
        1.. => value.checked_mul(factor),
        _ => {
            let (whole, rest) = divide(value, factor);
            Some(if round && rest.abs() >= factor / 2 { whole + value.signum() } else { whole })
        }
    }
}

/// A decimal's digits as Iceberg writes and hashes them: in the fewest big-endian bytes that keep the sign.
pub fn shortest_bytes(value: i128) -> Vec<u8> {
    let spare_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() } - 1;
    value.to_be_bytes()[spare_bits as usize / 8..].to_vec()
}

pub(crate) fn parse_integer(text: &str) -> Result<i64, Fault> {
    use std::num::IntErrorKind::{NegOverflow, PosOverflow};
    text.trim_ascii().parse::<i64>().map_err(|error| match error.kind() {
        PosOverflow | NegOverflow => Fault::OutOfRange,
        _ => Fault::Malformed,
    })
}

/// Reads a number such as `-1.5` or `2e3`, rounded to `scale`.
pub(crate) fn parse_decimal(text: &str, precision: u8, scale: u8) -> Result<i128, Fault> {
    let number = Digits::parse(text)?;
    // How many of the written digits come before the last place that is kept.
    let kept = number.whole.len() as i64 + number.exponent + i64::from(scale);
    let mut digits = number.whole.iter().chain(number.fraction).map(|digit| digit - b'0');
    let written = (number.whole.len() + number.fraction.len()) as i64;
    let mut value: i128 = 0;
    for digit in digits.by_ref().take(kept.max(0) as usize) {
        if value >= POWERS[usize::from(MAX_PRECISION) - 1] {
            return Err(Fault::OutOfRange);
        }
        value = value * 10 + i128::from(digit);
    }
    value += i128::from(kept >= 0 && digits.next().is_some_and(|digit| digit >= 5));
    let value = rescale(value, (kept - written).clamp(0, 99) as i32, false).filter(|value| fits(*value, precision));
    value.map(|value| if number.negative { -value } else { value }).ok_or(Fault::OutOfRange)
}

/// The precision and scale that hold a written number exactly, if there are any.
pub(crate) fn exact_size(text: &str) -> Option<(u8, u8)> {
    let number = Digits::parse(text).ok()?;
    let zeros = number.whole.iter().take_while(|digit| **digit == b'0').count();
    let scale = (number.fraction.len() as i64 - number.exponent).max(0);
    let precision = ((number.whole.len() - zeros) as i64 + number.exponent).max(0) + scale;
    (precision <= MAX_PRECISION.into()).then_some((precision.max(1) as u8, scale as u8))
}

pub(crate) fn parse_float<F: std::str::FromStr + Into<f64> + Copy>(text: &str) -> Result<F, Fault> {
    let text = text.trim_ascii();
    let unsigned = text.trim_start_matches(['+', '-']);
    // A NaN with its sign set would sort lowest.
    let value: F =
        if unsigned.eq_ignore_ascii_case("nan") { unsigned } else { text }.parse().map_err(|_| Fault::Malformed)?;
    let wide: f64 = value.into();
    let has_digits =
        || text.bytes().take_while(|byte| !matches!(byte, b'e' | b'E')).any(|byte| matches!(byte, b'1'..=b'9'));
    if (wide.is_infinite() || wide == 0.0) && has_digits() { Err(Fault::OutOfRange) } else { Ok(value) }
}

pub(crate) fn parse_boolean(text: &str) -> Result<bool, Fault> {
    let is_any =
        |spellings: [&str; 6]| spellings.iter().any(|spelling| text.trim_ascii().eq_ignore_ascii_case(spelling));
    if is_any(["t", "true", "y", "yes", "1", "on"]) {
        Ok(true)
    } else if is_any(["f", "false", "n", "no", "0", "off"]) {
        Ok(false)
    } else {
        Err(Fault::Malformed)
    }
}

/// Arrow orders floats by their bits, so every NaN is made the one that sorts highest.
#[inline]
pub(crate) fn one_nan(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

pub(crate) fn decimal_to_double(value: i128, scale: u8) -> f64 {
    // Within these bounds both operands are exact, so the quotient is the nearest double.
    if value.unsigned_abs() < 1 << 53 && scale <= 18 {
        return value as i64 as f64 / POWERS[usize::from(scale)] as i64 as f64;
    }
    let mut text = [0; 64];
    let length = lexical_core::write(value, &mut text).len();
    text[length..length + 4].copy_from_slice(&[b'e', b'-', b'0' + scale / 10, b'0' + scale % 10]);
    lexical_core::parse(&text[..length + 4]).unwrap_or(f64::NAN)
}

/// Rounds the shortest digits that denote the float, so that 0.285 is a half and not a little less.
pub(crate) fn float_to_decimal<F: lexical_core::ToLexical>(value: F, precision: u8, scale: u8) -> Result<i128, Fault> {
    let mut text = [0; lexical_core::BUFFER_SIZE];
    let digits = std::str::from_utf8(lexical_core::write(value, &mut text)).unwrap_or_default();
    parse_decimal(digits, precision, scale).map_err(|_| Fault::OutOfRange)
}

struct Digits<'a> {
    negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i64,
}

impl<'a> Digits<'a> {
    #[inline]
    fn parse(text: &'a str) -> Result<Self, Fault> {
        let digits = |text: &'a [u8]| text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let text = text.trim_ascii().as_bytes();
        let (whole, rest) = digits(text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text));
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), digits);
        let exponent = match rest {
            _ if whole.is_empty() && fraction.is_empty() => return Err(Fault::Malformed),
            [] => 0,
            [b'e' | b'E', exponent @ ..] => lexical_core::parse::<i32>(exponent).map_err(|_| Fault::Malformed)?,
            _ => return Err(Fault::Malformed),
        };
        Ok(Self { negative: text.starts_with(b"-"), whole, fraction, exponent: exponent.into() })
    }
}
