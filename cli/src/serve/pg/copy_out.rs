//! COPY TO STDOUT: rows in Postgres's text, CSV or binary format, one to a message.

use bytes::{Buf, BufMut, BytesMut};
use mayfly_catalog::Result;
use mayfly_dialect::copy::{Format, Options};
use mayfly_sources::{CsvMarks, put_escaped};
use mayfly_warehouse::{ResultColumn, Rows};
use pgwire::messages::copy::{CopyData, CopyDone, CopyOutResponse, MESSAGE_TYPE_BYTE_COPY_DATA as COPY_DATA};

use super::rows::{Driver, Formats, Shape};
use super::wire::{HEADER_BYTES, encode, frame};

/// The binary format's signature, no flags, and no extension.
pub const BINARY_HEADER: &[u8; 19] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

pub struct CopyWriter {
    options: Options,
    /// For each column, whether its values are always quoted.
    quoted: Vec<bool>,
    has_header: bool,
}

impl CopyWriter {
    pub fn new(options: &Options) -> Self {
        Self { options: options.clone(), quoted: Vec::new(), has_header: false }
    }

    pub fn begin(&mut self, columns: &[ResultColumn], out: &mut BytesMut) -> Result<()> {
        let (forced, is_binary) = (&self.options.force_quote, self.options.format == Format::Binary);
        forced.check(columns.iter().map(|column| &column.name))?;
        self.quoted = columns.iter().map(|column| forced.contains(&column.name)).collect();
        encode(
            &CopyOutResponse::new(is_binary.into(), columns.len() as i16, vec![is_binary.into(); columns.len()]),
            out,
        )?;
        if self.options.ignore_header == Some(1) {
            self.line(columns.iter().map(|column| (Some(column.name.as_str()), false)), out)?;
        }
        Ok(())
    }

    /// Clients expect the binary header in the message of the first row.
    pub fn write(&mut self, rows: &Rows, out: &mut BytesMut) -> Result<()> {
        if self.options.format == Format::Binary {
            let mut messages = BytesMut::new();
            Shape::described(Formats::new(vec![1])?, Driver::Postgres).write(rows, COPY_DATA, &mut messages)?;
            if !std::mem::replace(&mut self.has_header, true) {
                let length = 1 + (&messages[1..]).get_u32() as usize;
                let first = messages.split_to(length);
                encode(&CopyData::new([BINARY_HEADER, &first[HEADER_BYTES..]].concat().into()), out)?;
            }
            out.put(messages);
            return Ok(());
        }
        let quoted = || self.quoted.iter().copied();
        rows.for_each(|row| self.line(row.iter().copied().zip(quoted()), out))
    }

    pub fn end(&self, out: &mut BytesMut) -> Result<()> {
        if self.options.format == Format::Binary {
            let header: &[u8] = if self.has_header { b"" } else { BINARY_HEADER };
            encode(&CopyData::new([header, &(-1i16).to_be_bytes()].concat().into()), out)?;
        }
        encode(&CopyDone::new(), out)
    }

    /// Each cell comes with whether it must be quoted.
    fn line<'a>(&self, cells: impl Iterator<Item = (Option<&'a str>, bool)>, out: &mut BytesMut) -> Result<()> {
        let (delimiter, null) = (self.options.delimiter(), self.options.null_as.as_deref().unwrap_or_default());
        let quote = self.options.quote.unwrap_or(b'"');
        let csv = CsvMarks { delimiter, quote, escape: self.options.quote_escape.unwrap_or(quote) };
        frame(COPY_DATA, out, |out| {
            for (index, (cell, is_quoted)) in cells.enumerate() {
                if index > 0 {
                    out.put_u8(delimiter);
                }
                match cell {
                    None => out.put_slice(null.as_bytes()),
                    // Bare, these would be read as NULL and as the end of the data.
                    Some(text) if self.options.format == Format::Csv => {
                        csv.put(text, is_quoted || text == null || text == "\\.", out);
                    }
                    Some(text) => escape(text, delimiter, out),
                }
            }
            out.put_u8(b'\n');
            Ok(())
        })
    }
}

/// Appends a value in the text format.
pub fn escape(text: &str, delimiter: u8, out: &mut BytesMut) {
    let code = |byte| match byte {
        8..=13 => Some(b"btnvfr"[usize::from(byte) - 8]),
        _ => (byte == b'\\' || byte == delimiter).then_some(byte),
    };
    put_escaped(text, b'\\', code, out);
}
