//! Numbers as Teradata writes them, for TEXT_TO_INT_ALT and TEXT_TO_NUMERIC_ALT.

use mayfly_catalog::{Error, Result, SqlState};

use super::Fault;
use super::number::parse_decimal;
use crate::error::excerpt;

const CURRENCIES: [&str; 3] = ["US Dollars", "USD", "$"];

/// What a format phrase such as `L9(5)V99` says about the text. The default is no phrase.
#[derive(Default)]
pub(crate) struct Phrase {
    /// The most digits before the point.
    whole: Option<usize>,
    /// How many of the last digits come after a point that is not written.
    implied_places: usize,
    /// The last character holds both a digit and the sign.
    is_zoned: bool,
}

/// A number whose digits are all still there.
pub(crate) struct Exact {
    is_negative: bool,
    /// Without leading zeros.
    digits: String,
    /// The power of ten of the last digit.
    exponent: i64,
}

impl Phrase {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let invalid = |rule: &str| {
            Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("the format phrase \"{}\" {rule}", excerpt(text)))
        };
        let capitals =
            CURRENCIES.iter().fold(text.to_string(), |text, name| text.replace(name, "L")).to_ascii_uppercase();
        let (mut phrase, mut rest) = (Self { whole: Some(0), ..Self::default() }, capitals.trim().chars());
        let (mut point, mut has_currency, mut after_nine) = (None, false, false);
        while let Some(character) = rest.next() {
            match character {
                'Z' if after_nine => return Err(invalid("cannot have a Z after a 9")),
                '9' | 'Z' if phrase.is_zoned => return Err(invalid("must have its S after the last digit")),
                '9' | 'Z' => {
                    after_nine |= character == '9';
                    let mut count = Some(1);
                    if let Some((inside, after)) = rest.as_str().strip_prefix('(').and_then(|open| open.split_once(')'))
                    {
                        let stated = (!matches!(inside, "I" | "F")).then(|| inside.parse::<u16>()).transpose();
                        count = stated.map_err(|_| invalid("needs a number, I or F in its brackets"))?.map(usize::from);
                        rest = after.chars();
                    }
                    match point {
                        None => phrase.whole = phrase.whole.zip(count).map(|(whole, count)| whole + count),
                        Some('V') => phrase.implied_places += count.unwrap_or(0),
                        Some(_) => {}
                    }
                }
                '.' | 'D' | 'V' if point.is_some() => return Err(invalid("can have only one of ., D and V")),
                '.' | 'D' | 'V' => point = Some(character),
                'L' | 'C' | 'N' if has_currency => return Err(invalid("can name the currency only once")),
                'L' | 'C' | 'N' => has_currency = true,
                'S' if !phrase.is_zoned => phrase.is_zoned = true,
                _ => return Err(invalid(&format!("cannot have {character:?} there"))),
            }
        }
        if phrase.is_zoned && (matches!(point, Some('.' | 'D')) || capitals.contains(['Z', 'F'])) {
            return Err(invalid("cannot have S together with ., D, Z or F"));
        }
        Ok(if capitals.contains(['9', 'Z']) { phrase } else { Self { whole: None, ..phrase } })
    }

    pub(crate) fn read(&self, text: &str) -> Result<Exact, Fault> {
        if text.trim_ascii().is_empty() {
            return Ok(Exact { is_negative: false, digits: String::new(), exponent: 0 });
        }
        // The sign may stand on either side of the currency.
        let (outer_sign, text) = take_end(text, &["-", "+"]);
        let (inner_sign, text) = take_end(take_end(text, &CURRENCIES).1, &["-", "+"]);
        let mut is_negative = match (outer_sign, inner_sign) {
            (Some(_), Some(_)) => return Err(Fault::Malformed),
            (outer, inner) => outer.or(inner) == Some("-"),
        };
        let mut written = text.to_string();
        if self.is_zoned
            && let Some(zone) = text.chars().last().and_then(|last| "{ABCDEFGHI}JKLMNOPQR".find(last))
        {
            written.pop();
            written.push(char::from(b'0' + zone as u8 % 10));
            is_negative |= zone >= 10;
        }
        let (mantissa, exponent) = written.split_once(['E', 'e']).unwrap_or((&written, "0"));
        let mantissa = mantissa.replace(['/', ',', ':', '%', '-'], "");
        let (digits, places) = match mantissa.split_once('.') {
            Some((whole, fraction)) => ([whole, fraction].concat(), fraction.len()),
            None => (mantissa, self.implied_places),
        };
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(Fault::Malformed);
        }
        let exponent = i64::from(exponent.parse::<i16>().map_err(|_| Fault::Malformed)?) - places as i64;
        let digits = digits.trim_start_matches('0').to_string();
        if !digits.is_empty() && self.whole.is_some_and(|most| digits.len() as i64 + exponent > most as i64) {
            return Err(Fault::OutOfRange);
        }
        Ok(Exact { is_negative, digits, exponent })
    }
}

impl Exact {
    /// The digits of a decimal with `scale` places. The others are dropped, or else rounded with halves to even.
    pub(crate) fn decimal(&self, precision: u8, scale: u8, rounds: bool) -> Result<i128, Fault> {
        let shift = self.exponent + i64::from(scale);
        let Ok(count) = usize::try_from(self.digits.len() as i64 + shift.min(0)) else { return Ok(0) };
        let (kept, dropped) = self.digits.split_at(count);
        let is_odd = kept.ends_with(['1', '3', '5', '7', '9']);
        let dropped = dropped.trim_end_matches('0');
        let last = if rounds && (dropped > "5" || dropped == "5" && is_odd) { "9" } else { "0" };
        let sign = if self.is_negative { "-" } else { "" };
        parse_decimal(&format!("{sign}0{kept}.{last}e{}", shift.max(0)), precision, 0)
    }
}

/// One of `marks` from either end of the text, and the rest without blanks around it.
fn take_end<'t>(text: &'t str, marks: &[&'static str]) -> (Option<&'static str>, &'t str) {
    let text = text.trim_ascii();
    let taken = marks.iter().find_map(|mark| Some((*mark, text.strip_prefix(mark).or(text.strip_suffix(mark))?)));
    taken.map_or((None, text), |(mark, rest)| (Some(mark), rest.trim_ascii()))
}
