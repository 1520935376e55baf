//! A value as JSON text, with no white space.

use std::fmt::{Result, Write};

use super::{Value, name_text};

pub(crate) fn print(value: &[u8], out: &mut String) {
    // Writing to a `String` cannot fail.
    let _ = write_value(value, out);
}

fn write_value(value: &[u8], out: &mut String) -> Result {
    match Value::of(value) {
        Value::Null => out.write_str("null"),
        Value::Boolean(value) => write!(out, "{value}"),
        Value::Number(number) => write!(out, "{number}"),
        Value::String(text) => write_string(text, out),
        Value::Array(elements) => {
            out.push('[');
            for (at, element) in elements.enumerate() {
                out.extend((at > 0).then_some(','));
                write_value(element, out)?;
            }
            out.write_char(']')
        }
        Value::Object(attributes) => {
            out.push('{');
            for (at, (name, value)) in attributes.enumerate() {
                out.extend((at > 0).then_some(','));
                write_string(name_text(name), out)?;
                out.push(':');
                write_value(value, out)?;
            }
            out.write_char('}')
        }
    }
}

fn write_string(text: &str, out: &mut String) -> Result {
    if text.bytes().any(|byte| matches!(byte, b'"' | b'\\' | ..0x20)) {
        write!(out, "{}", serde_json::Value::from(text))
    } else {
        write!(out, "\"{text}\"")
    }
}
