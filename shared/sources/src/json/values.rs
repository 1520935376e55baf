//! Turns the values that the scanner has found into columns. A number stays text until its column's type reads it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, StringViewArray};
use bytes::Bytes;
use mayfly_catalog::{Column, Error, Result, SqlState, SqlType};
use mayfly_dialect::{BadValue, assign};

use super::paths::no_such_element;
use super::scanner::{Kind, Span};
use crate::piece::{Cells, Origin, Piece};

pub(super) struct Records<'a> {
    piece: &'a Piece,
    bytes: &'a [u8],
    /// The same, unless some of them are not UTF-8.
    text: Option<&'a str>,
    records: &'a [Range<usize>],
    /// For each record, one for each wanted field.
    spans: &'a [Span],
    first_line: u64,
    /// Each record's last, which is the one that Redshift reports. Counted for the first bad record.
    lines: OnceLock<Vec<u64>>,
}

impl<'a> Records<'a> {
    pub fn new(piece: &'a Piece, bytes: &'a [u8], records: &'a [Range<usize>], spans: &'a [Span], line: u64) -> Self {
        let text = simdutf8::basic::from_utf8(bytes).ok();
        Self { piece, bytes, text, records, spans, first_line: line, lines: OnceLock::new() }
    }

    /// Notes the rows that ACCEPTINVCHARS changes.
    pub fn note_replacements(&self) {
        let target = &self.piece.target;
        for row in 0..self.rows() {
            let is_replaced = |(slot, field): &(usize, &usize)| {
                matches!(target.column(**field).sql_type, SqlType::Varchar(_))
                    && self.value(self.span(row, *slot), false, None).is_err()
            };
            if let Some((_, &field)) = target.wanted.iter().enumerate().find(is_replaced) {
                self.piece.note_replacement(field, || self.origin(row, field));
            }
        }
    }

    fn slot(&self, field: usize) -> usize {
        self.piece.target.wanted.iter().position(|wanted| *wanted == field).unwrap_or_default()
    }

    #[inline]
    fn span(&self, row: usize, slot: usize) -> Span {
        self.spans[row * self.piece.target.wanted.len() + slot]
    }

    /// A value's text: `as_json` with its quotes and escapes, and otherwise without.
    fn value(&self, span: Span, as_json: bool, replacement: Option<u8>) -> Result<Option<Cow<'a, str>>> {
        let raw = &self.bytes[span.range()];
        let owned = |bytes: &[u8]| utf8(bytes, replacement).map(|text| Cow::Owned(text.into_owned()));
        match span.kind {
            Kind::Null => return Ok(None),
            Kind::NoElement => Err(no_such_element()),
            _ if as_json => utf8(raw, replacement),
            Kind::Bare => utf8(raw, replacement),
            Kind::String => utf8(&raw[1..raw.len() - 1], replacement),
            Kind::EscapedString => owned(&unescape(raw)),
            Kind::Nested => owned(&without_white_space(raw)),
        }
        .map(Some)
    }
}

impl Cells for Records<'_> {
    fn rows(&self) -> usize {
        self.records.len()
    }

    fn convert(&self, field: usize, column: &Column, rows: Range<usize>) -> Result<ArrayRef, BadValue> {
        let (slot, to, rules) = (self.slot(field), column.sql_type, &self.piece.rules);
        let spans = rows.clone().map(|row| self.span(row, slot));
        let replacement = self.piece.options.replacement.filter(|_| matches!(to, SqlType::Varchar(_)));
        let is_plain = |span: Span| matches!(span.kind, Kind::Null | Kind::Bare | Kind::String);
        let converted = match self.text {
            Some(text) if to != SqlType::Super && spans.clone().all(is_plain) => {
                let value = |span: Span| match (span.kind, span.range()) {
                    (Kind::String, quoted) => Some(&text[quoted.start + 1..quoted.end - 1]),
                    (Kind::Bare, bare) => Some(&text[bare]),
                    _ => None,
                };
                rules.convert_text(spans.map(value), to)
            }
            _ => {
                let value = |(row, span)| {
                    self.value(span, to == SqlType::Super, replacement).map_err(|mut error| {
                        if error.state == SqlState::CHARACTER_NOT_IN_REPERTOIRE {
                            error.message += "; name the file's ENCODING, such as WINDOWS1252, or add ACCEPTINVCHARS";
                        }
                        BadValue { row, error }
                    })
                };
                let values: Vec<_> = spans.enumerate().map(value).collect::<Result<_, _>>()?;
                let values = values.iter().map(Option::as_deref);
                match to {
                    SqlType::Super => return assign(&(Arc::new(values.collect::<StringViewArray>()) as ArrayRef), to),
                    _ => rules.convert_text(values, to),
                }
            }
        };
        converted.map_err(|bad| {
            let value = self.value(self.span(rows.start + bad.row, slot), false, replacement).ok().flatten();
            advise(self.piece, &value.unwrap_or_default(), to, bad)
        })
    }

    fn origin(&self, row: usize, field: usize) -> Origin {
        let lines = self.lines.get_or_init(|| {
            let (mut line, mut counted) = (self.first_line, 0);
            let last_line = |record: &Range<usize>| {
                line += memchr::memchr_iter(b'\n', &self.bytes[counted..record.end]).count() as u64;
                counted = record.end;
                line
            };
            self.records.iter().map(last_line).collect()
        });
        let (record, span) = (self.records[row].clone(), self.span(row, self.slot(field)));
        let value = match span.kind {
            Kind::String | Kind::EscapedString => span.range().start + 1..span.range().end - 1,
            _ => span.range(),
        };
        let position = value.start.saturating_sub(record.start) as u32;
        Origin { position, ..Origin::new(lines[row], &self.bytes[record], &self.bytes[value]) }
    }
}

/// Adds what to do about a string that could not be converted.
pub(crate) fn advise(piece: &Piece, value: &str, to: SqlType, bad: BadValue) -> BadValue {
    let fix = piece.rules.fix(value, to, bad.error.state);
    BadValue { error: crate::text::with_fix(bad.error, fix), ..bad }
}

pub(crate) fn utf8(bytes: &[u8], replacement: Option<u8>) -> Result<Cow<'_, str>> {
    match (str::from_utf8(bytes), replacement) {
        (Ok(text), _) => Ok(text.into()),
        (Err(_), Some(replacement)) => Ok(replace_invalid(bytes, replacement).into()),
        (Err(cause), None) => {
            let (byte, value) = (bytes[cause.valid_up_to()], String::from_utf8_lossy(&bytes[..bytes.len().min(60)]));
            let value = value.replace(char::is_control, " ");
            let message = format!("byte 0x{byte:02x} of \"{value}\" is not valid UTF-8");
            Err(Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message))
        }
    }
}

/// The text keeps its length.
pub(crate) fn replace_invalid(bytes: &[u8], replacement: u8) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| char::from(replacement)));
    }
    text
}

/// The bytes that a scanned string stands for. Half of a surrogate pair gives some that are not UTF-8.
pub(super) fn unescape(quoted: &[u8]) -> Bytes {
    serde_json::from_slice(quoted).unwrap_or_else(|_| Bytes::from_static(b"\xff"))
}

fn without_white_space(json: &[u8]) -> Vec<u8> {
    let (mut in_string, mut is_escaped) = (false, false);
    let is_kept = |byte: &u8| {
        in_string ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        in_string || !byte.is_ascii_whitespace()
    };
    json.iter().copied().filter(is_kept).collect()
}
