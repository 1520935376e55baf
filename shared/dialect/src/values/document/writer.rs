//! Building values, within the limits on their size and depth.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewBuilder};
use arrow::datatypes::*;
use mayfly_catalog::{Error, Result, SqlState};

use super::*;
use crate::error::excerpt;
use crate::functions::kernel::check_text_length;
use crate::limits::{MAX_SUPER_BYTES, MAX_SUPER_DEPTH};

/// Appends values to its bytes. What is appended between `begin` and an `end` becomes the content of one.
#[derive(Default)]
pub(crate) struct Writer {
    pub(super) bytes: Vec<u8>,
}

impl Writer {
    /// An array of the values that `write` appends, one for each row. A row for which it appends nothing is NULL.
    pub(crate) fn column<E>(
        rows: usize,
        mut write: impl FnMut(usize, &mut Self) -> Result<(), E>,
    ) -> Result<ArrayRef, E> {
        let (mut column, mut writer) = (BinaryViewBuilder::with_capacity(rows), Self::default());
        for row in 0..rows {
            writer.clear();
            write(row, &mut writer)?;
            column.append_option(Some(&writer.bytes).filter(|bytes| !bytes.is_empty()));
        }
        Ok(Arc::new(column.finish()))
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
    }

    pub(crate) fn null(&mut self) {
        self.scalar(NULL, &[]);
    }

    pub(crate) fn boolean(&mut self, value: bool) {
        self.scalar(if value { TRUE } else { FALSE }, &[]);
    }

    pub(crate) fn number(&mut self, number: Number) {
        let (digits, scale) = match number {
            Number::Exact { digits, scale } => (digits, scale),
            Number::Float(value) => return self.scalar(FLOAT, &value.to_le_bytes()),
        };
        let sign_bits = if digits < 0 { digits.leading_ones() } else { digits.leading_zeros() };
        let length = if digits == 0 { 0 } else { 16 - (sign_bits as usize - 1) / 8 };
        let mut content = [scale; 17];
        content[1..].copy_from_slice(&digits.to_le_bytes());
        match scale {
            0 => self.scalar(INTEGER, &content[1..=length]),
            _ => self.scalar(DECIMAL, &content[..=length]),
        }
    }

    pub(crate) fn string(&mut self, text: impl AsRef<[u8]>) -> Result<()> {
        check_text_length(text.as_ref().len())?;
        self.scalar(STRING, text.as_ref());
        self.check_size()
    }

    /// A value that is not NULL, from an array of numbers, Booleans or text.
    pub(crate) fn typed(&mut self, array: &dyn Array, row: usize) -> Result<()> {
        let float = match array.data_type() {
            DataType::Utf8View => return self.string(array.as_string_view().value(row)),
            DataType::Float64 => array.as_primitive::<Float64Type>().value(row),
            // A REAL keeps the digits that it shows.
            DataType::Float32 => array.as_primitive::<Float32Type>().value(row).to_string().parse().unwrap_or(f64::NAN),
            DataType::Boolean => {
                self.boolean(array.as_boolean().value(row));
                return Ok(());
            }
            _ => return exact(array, row).map(|number| self.number(number)),
        };
        match float {
            f64::INFINITY => self.string("Infinity")?,
            f64::NEG_INFINITY => self.string("-Infinity")?,
            _ if float.is_nan() => self.string("NaN")?,
            _ => self.number(Number::Float(float)),
        }
        Ok(())
    }

    /// A whole value, at the depth that it had or less.
    pub(crate) fn copy(&mut self, value: &[u8]) -> Result<()> {
        self.bytes.extend_from_slice(value);
        self.check_size()
    }

    /// The same, one level further down.
    pub(crate) fn nest(&mut self, value: &[u8]) -> Result<()> {
        if is_as_deep_as(value, MAX_SUPER_DEPTH) { Err(too_deep()) } else { self.copy(value) }
    }

    pub(crate) fn begin(&mut self) -> usize {
        self.null();
        self.bytes.len() - HEADER_BYTES
    }

    pub(crate) fn end_array(&mut self, start: usize) -> Result<()> {
        self.end(ARRAY, start)
    }

    /// Of attributes that share a name only the last is kept, or else they are an error.
    pub(crate) fn end_object(&mut self, start: usize, keeps_last: bool) -> Result<()> {
        let attributes = Attributes(Elements(&self.bytes[start + HEADER_BYTES..]));
        let mut names: Vec<&[u8]> = attributes.clone().map(|(name, _)| name).collect();
        names.sort_unstable();
        if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
            if !keeps_last {
                let name = excerpt(name_text(pair[0]));
                let advice = "JSON_PARSE keeps the last if json_parse_dedup_attributes is on";
                let message = format!("attribute \"{name}\" appears twice in one object; {advice}");
                return Err(Error::new(SqlState::INVALID_TEXT_REPRESENTATION, message));
            }
            let (mut last, mut seen): (Vec<_>, _) = (attributes.collect(), HashSet::new());
            last.reverse();
            last.retain(|(name, _)| seen.insert(*name));
            let mut kept = Self::default();
            last.into_iter().rev().try_for_each(|(name, value)| kept.string(name).and_then(|()| kept.copy(value)))?;
            self.bytes.splice(start + HEADER_BYTES.., kept.bytes);
        }
        self.end(OBJECT, start)
    }

    pub(super) fn end(&mut self, kind: u8, start: usize) -> Result<()> {
        self.check_size()?;
        let header = header(kind, self.bytes.len() - start - HEADER_BYTES);
        self.bytes[start..][..HEADER_BYTES].copy_from_slice(&header);
        Ok(())
    }

    pub(super) fn scalar(&mut self, kind: u8, content: &[u8]) {
        self.bytes.extend_from_slice(&header(kind, content.len()));
        self.bytes.extend_from_slice(content);
    }

    fn check_size(&self) -> Result<()> {
        if self.bytes.len() <= MAX_SUPER_BYTES {
            return Ok(());
        }
        let message = format!("a SUPER value would be larger than the limit of {MAX_SUPER_BYTES} bytes; split it");
        Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message))
    }
}

pub(super) fn too_deep() -> Error {
    let message = format!("a SUPER value would have more than {MAX_SUPER_DEPTH} levels of arrays and objects");
    Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
}

fn header(kind: u8, length: usize) -> [u8; HEADER_BYTES] {
    ((length as u32) << 8 | u32::from(kind)).to_le_bytes()
}

fn exact(array: &dyn Array, row: usize) -> Result<Number> {
    Ok(match *array.data_type() {
        DataType::Int16 => Number::integer(array.as_primitive::<Int16Type>().value(row)),
        DataType::Int32 => Number::integer(array.as_primitive::<Int32Type>().value(row)),
        DataType::Int64 => Number::integer(array.as_primitive::<Int64Type>().value(row)),
        DataType::Decimal128(_, scale) => {
            Number::Exact { digits: array.as_primitive::<Decimal128Type>().value(row), scale: scale as u8 }
        }
        ref other => {
            let message = format!("a value of type {other} cannot be converted to super");
            return Err(Error::new(SqlState::DATATYPE_MISMATCH, message));
        }
    })
}

/// Each level takes a header, so a short value need not be looked into.
fn is_as_deep_as(value: &[u8], levels: usize) -> bool {
    levels == 0
        || value.len() >= levels * HEADER_BYTES
            && matches!(value[0], ARRAY | OBJECT)
            && (levels == 1 || Elements(content(value)).any(|part| is_as_deep_as(part, levels - 1)))
}
