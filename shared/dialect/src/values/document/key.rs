//! Keys: bytes that are equal when the values are, and whose order is that of ORDER BY. No key begins another.
//!
//! Numbers are equal whatever their scale or type, strings whatever their trailing blanks, and objects whatever the
//! order of their attributes.

use itertools::Itertools;

use super::{Number, Value};

/// The first byte of a key. They are in the order of their values.
#[derive(Clone, Copy)]
enum Mark {
    End,
    Attribute,
    Boolean,
    Number,
    String,
    Array,
    Object,
    Null,
}

pub(crate) fn write(value: &[u8], out: &mut Vec<u8>) {
    match Value::of(value) {
        Value::Null => out.push(Mark::Null as u8),
        Value::Boolean(value) => out.extend([Mark::Boolean as u8, value.into()]),
        Value::Number(number) => write_number(number, out),
        Value::String(text) => write_text(Mark::String, text.trim_end_matches(' ').as_bytes(), out),
        Value::Array(elements) => {
            out.push(Mark::Array as u8);
            elements.for_each(|element| write(element, out));
            out.push(Mark::End as u8);
        }
        Value::Object(attributes) => {
            out.push(Mark::Object as u8);
            for (name, value) in attributes.sorted_unstable_by_key(|(name, _)| *name) {
                write_text(Mark::Attribute, name, out);
                write(value, out);
            }
            out.push(Mark::End as u8);
        }
    }
}

/// Whether `<` has an answer for two keys: they must be of scalars of one kind.
pub(crate) fn are_comparable(left: &[u8], right: &[u8]) -> bool {
    left.first() == right.first() && left.first().is_some_and(|mark| *mark < Mark::Array as u8)
}

/// UTF-8 has no byte 0xFF, so adding one to each frees 0 for the end.
fn write_text(mark: Mark, text: &[u8], out: &mut Vec<u8>) {
    out.push(mark as u8);
    out.extend(text.iter().map(|byte| byte.wrapping_add(1)));
    out.push(Mark::End as u8);
}

/// The sign, the place of the first digit, and the digits.
fn write_number(number: Number, out: &mut Vec<u8>) {
    let (digits, exponent) = number.scientific();
    out.extend([Mark::Number as u8, (digits.signum() + 1) as u8]);
    let (start, mut buffer) = (out.len(), [0; lexical_core::BUFFER_SIZE]);
    let text = lexical_core::write(digits.unsigned_abs(), &mut buffer);
    out.extend(((exponent + text.len() as i32 + 0x8000) as u16).to_be_bytes());
    out.extend_from_slice(text);
    out.push(Mark::End as u8);
    if digits < 0 {
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}
