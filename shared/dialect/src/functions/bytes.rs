//! VARBYTE: conversions to and from text, pieces, and bits.

use std::fmt::Write;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use mayfly_catalog::SqlType::{self, *};
use mayfly_catalog::{Error, Result, SqlState};

use super::kernel::{Args, Kernel, check_text_length};
use super::{Call, Function, invalid_argument};
use crate::error::excerpt;
use crate::rules::Typed;
use crate::types::{Family, MAX_VARBYTE, MAX_VARCHAR, TEXT};
use crate::values::Fault;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(&["to_hex"], bind_to_hex, to_hex).doc(
        "TO_HEX(bytes)\nTO_HEX(integer)",
        "Hexadecimal digits in lower case. A negative number is in two's complement.",
    ),
    Function::new(&["from_hex"], |call| bind_decoding(call, 1), |args| decode(args, |_| Ok(Format::Hex)))
        .doc("FROM_HEX(text)", "The bytes that hexadecimal digits spell. An odd number of digits gets a leading 0."),
    Function::new(&["to_varbyte"], |call| bind_decoding(call, 2), |args| decode(args, formats(args)))
        .doc("TO_VARBYTE(text, format)", "The bytes that text spells in `'hex'`, `'binary'`, `'base64'` or `'utf8'`."),
    Function::new(
        &["from_varbyte"],
        |call| call.takes(&[BYTES, TEXT])?.returns(TEXT),
        |args| encode(args, formats(args)),
    )
    .doc("FROM_VARBYTE(bytes, format)", "Bytes as text in `'hex'`, `'binary'`, `'base64'` or `'utf8'`."),
    Function::new(&["getbit"], |call| call.takes(&[BYTES, Integer])?.returns(Integer), getbit)
        .doc("GETBIT(bytes, index)", "One bit, counted from 0 at the low end of the last byte."),
    Function::hidden(INVERT),
];

pub(super) const BYTES: SqlType = Varbyte(MAX_VARBYTE);

pub(super) const INVERT: Kernel = Kernel::new("invert_bytes", |args| {
    let bytes = args.bytes(0);
    args.map_bytes(|row, out| {
        out.extend(bytes(row).iter().map(|byte| !byte));
        Ok(())
    })
});

/// A bit operation on two values of one length.
pub(super) fn combine(args: &Args, op: impl Fn(u8, u8) -> u8) -> Result<ArrayRef> {
    let (left, right) = (args.bytes(0), args.bytes(1));
    args.map_bytes(|row, out| {
        let (left, right) = (left(row), right(row));
        if left.len() != right.len() {
            let lengths = format!("{} and {} bytes", left.len(), right.len());
            return Err(invalid_argument(format!("a bit operation needs values of one length, not of {lengths}")));
        }
        out.extend(left.iter().zip(right).map(|(a, b)| op(*a, *b)));
        Ok(())
    })
}

#[derive(Clone, Copy)]
enum Format {
    Hex,
    Binary,
    Base64,
    Utf8,
}

/// Reads the second argument.
fn formats(args: &Args) -> impl Fn(usize) -> Result<Format> {
    use Format::*;
    let name = args.text(1);
    move |row| {
        let known = [("hex", Hex), ("binary", Binary), ("base64", Base64), ("utf8", Utf8), ("utf-8", Utf8)];
        let format = known.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name(row)));
        format.map(|(_, format)| format).ok_or_else(|| {
            invalid_argument(format!("unknown format \"{}\"; use hex, binary, base64 or utf8", excerpt(name(row))))
        })
    }
}

fn bind_to_hex(call: Call) -> Result<Typed> {
    let (takes, bytes) = match call.type_of(0) {
        Varbyte(bytes) => (Varbyte(bytes), bytes),
        SmallInt | Integer => (Integer, 4),
        _ => (BigInt, 8),
    };
    Ok(call.takes(&[takes])?.returns(Varchar((2 * bytes).min(MAX_VARCHAR)))?.without_blanks())
}

fn bind_decoding(call: Call, count: usize) -> Result<Typed> {
    let call = call.takes(&[TEXT; 2][..count])?;
    let bytes = call.type_of(0).text_bytes();
    call.returns(Varbyte(bytes))
}

fn to_hex(args: &Args) -> Result<ArrayRef> {
    match args.arrays[0].data_type() {
        DataType::Int32 => {
            let value = args.values::<Int32Type>(0);
            args.map_text(|row, out| write!(out, "{:x}", value(row)).map_err(Error::internal))
        }
        DataType::Int64 => {
            let value = args.values::<Int64Type>(0);
            args.map_text(|row, out| write!(out, "{:x}", value(row)).map_err(Error::internal))
        }
        _ => encode(args, |_| Ok(Format::Hex)),
    }
}

fn encode(args: &Args, format: impl Fn(usize) -> Result<Format>) -> Result<ArrayRef> {
    let bytes = args.bytes(0);
    args.map_text(|row, out| {
        let bytes = bytes(row);
        check_text_length(bytes.len())?;
        match format(row)? {
            Format::Hex => out.push_str(&hex::encode(bytes)),
            Format::Binary => bytes.iter().try_for_each(|byte| write!(out, "{byte:08b}")).map_err(Error::internal)?,
            Format::Base64 => BASE64_STANDARD.encode_string(bytes, out),
            Format::Utf8 => {
                out.push_str(str::from_utf8(bytes).map_err(|_| Fault::NotUtf8.explain(&hex::encode(bytes), TEXT))?)
            }
        }
        Ok(())
    })
}

fn decode(args: &Args, format: impl Fn(usize) -> Result<Format>) -> Result<ArrayRef> {
    let text = args.text(0);
    args.map_bytes(|row, out| {
        let text = text(row);
        let (bytes, expected) = match format(row)? {
            Format::Hex => (from_digits(text, 16), "hexadecimal digits"),
            Format::Binary => (from_digits(text, 2), "binary digits"),
            Format::Base64 => (BASE64_STANDARD.decode(text).ok(), "Base64"),
            Format::Utf8 => (Some(text.into()), "UTF-8"),
        };
        let message = || format!("expected {expected}, not \"{}\"", excerpt(text));
        *out = bytes.ok_or_else(|| Error::new(SqlState::INVALID_TEXT_REPRESENTATION, message()))?;
        Ok(())
    })
}

/// The first byte may lack its leading zeros.
fn from_digits(text: &str, base: u32) -> Option<Vec<u8>> {
    let byte = |digits: &[u8]| {
        digits
            .iter()
            .try_fold(0, |sum, digit| Some(sum * base + char::from(*digit).to_digit(base)?))
            .map(|sum| sum as u8)
    };
    text.as_bytes().rchunks(8 / base.ilog2() as usize).rev().map(byte).collect()
}

fn getbit(args: &Args) -> Result<ArrayRef> {
    let (bytes, index) = (args.bytes(0), args.values::<Int32Type>(1));
    args.map::<Int32Type>(|row| {
        let (bytes, index) = (bytes(row), index(row));
        let byte = usize::try_from(index).ok().and_then(|index| bytes.iter().nth_back(index / 8));
        let byte =
            byte.ok_or_else(|| invalid_argument(format!("a value of {} bits has no bit {index}", 8 * bytes.len())))?;
        Ok((byte >> (index % 8) & 1).into())
    })
}
