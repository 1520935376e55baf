//! SUPER values as they are held in memory and passed between tasks. Files hold [Variant](variant) instead.
//!
//! ```text
//! value     a byte for the kind, three for the length of the content, the content
//! integer   the fewest little-endian bytes that keep the sign; none for 0
//! decimal   a byte for the scale, then the same
//! array     its elements, end to end
//! object    a string and a value for each attribute, in the order in which they were given
//! ```
//!
//! Unlike a Variant, whose names are in a dictionary beside it, any part of a value is itself a whole value. So
//! navigating and unnesting only point into their input.

pub(crate) mod key;
mod number;
mod parse;
mod print;
pub mod variant;
mod writer;

pub(crate) use number::Number;
pub(crate) use parse::{Parsing, from_file, parse};
pub(crate) use print::print;
pub(crate) use writer::Writer;

pub(crate) const HEADER_BYTES: usize = 4;

const NULL: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INTEGER: u8 = 3;
const DECIMAL: u8 = 4;
const FLOAT: u8 = 5;
const STRING: u8 = 6;
const ARRAY: u8 = 7;
const OBJECT: u8 = 8;

/// The top level of a value.
#[derive(Clone)]
pub(crate) enum Value<'a> {
    Null,
    Boolean(bool),
    Number(Number),
    String(&'a str),
    Array(Elements<'a>),
    Object(Attributes<'a>),
}

/// Values that lie end to end.
#[derive(Clone, Default)]
pub(crate) struct Elements<'a>(&'a [u8]);

#[derive(Clone, Default)]
pub(crate) struct Attributes<'a>(Elements<'a>);

impl<'a> Value<'a> {
    pub(crate) fn of(bytes: &'a [u8]) -> Self {
        let content = content(bytes);
        match bytes.first().copied().unwrap_or(NULL) {
            FALSE => Self::Boolean(false),
            TRUE => Self::Boolean(true),
            INTEGER => Self::Number(Number::Exact { digits: signed(content), scale: 0 }),
            DECIMAL => content
                .split_first()
                .map_or(Self::Null, |(&scale, digits)| Self::Number(Number::Exact { digits: signed(digits), scale })),
            FLOAT => {
                content.try_into().map_or(Self::Null, |bits| Self::Number(Number::Float(f64::from_le_bytes(bits))))
            }
            STRING => Self::String(text(bytes)),
            ARRAY => Self::Array(Elements(content)),
            OBJECT => Self::Object(Attributes(Elements(content))),
            _ => Self::Null,
        }
    }

    pub(crate) fn number(self) -> Option<Number> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    pub(crate) fn elements(self) -> Option<Elements<'a>> {
        if let Self::Array(elements) = self { Some(elements) } else { None }
    }

    pub(crate) fn attributes(self) -> Option<Attributes<'a>> {
        if let Self::Object(attributes) = self { Some(attributes) } else { None }
    }

    /// As JSON_TYPEOF names it.
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean(_) => "boolean",
            Self::Number(_) => "number",
            Self::String(_) => "string",
            Self::Array(_) => "array",
            Self::Object(_) => "object",
        }
    }
}

/// Whether it is JSON's null.
pub(crate) fn is_null(bytes: &[u8]) -> bool {
    bytes.first().is_none_or(|kind| *kind == NULL)
}

impl<'a> Iterator for Elements<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(*self.0.first_chunk()?) >> 8;
        self.0.split_off(..HEADER_BYTES + length as usize)
    }
}

impl<'a> Attributes<'a> {
    pub(crate) fn get(mut self, name: &[u8]) -> Option<&'a [u8]> {
        self.find(|(own, _)| *own == name).map(|(_, value)| value)
    }
}

/// Names are left as bytes, which spares checking each one on the way to another.
impl<'a> Iterator for Attributes<'a> {
    type Item = (&'a [u8], &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        Some((content(self.0.next()?), self.0.next()?))
    }
}

pub(crate) fn name_text(name: &[u8]) -> &str {
    str::from_utf8(name).unwrap_or_default()
}

fn text(bytes: &[u8]) -> &str {
    name_text(content(bytes))
}

fn content(bytes: &[u8]) -> &[u8] {
    bytes.get(HEADER_BYTES..).unwrap_or_default()
}

/// Reads little-endian two's complement.
fn signed(bytes: &[u8]) -> i128 {
    let sign = if bytes.last().is_some_and(|top| *top >= 0x80) { -1 } else { 0 };
    bytes.iter().rev().fold(sign, |value, byte| value << 8 | i128::from(*byte))
}
