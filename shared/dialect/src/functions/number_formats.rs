//! Numbers to and from formatted text.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int32Type};
use mayfly_catalog::SqlType::{self, *};
use mayfly_catalog::{Error, Result};

use super::kernel::{Args, Kernel};
use super::{Call, Function, invalid_argument};
use crate::rules::Typed;
use crate::types::{Family, MAX_PRECISION, MAX_VARCHAR, TEXT};
use crate::values::Fault;
use crate::values::number::{parse_decimal, rescale};
use crate::values::number_format::{NumberFormat, Rounded};
use crate::values::teradata::Phrase;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(&["to_number"], bind_to_number, to_number).doc(
        "TO_NUMBER(text, format)",
        "The decimal that text spells in a constant [numeric format](text.md#numeric-formats), with the format's places.",
    ),
    Function::new(&["text_to_int_alt"], |call| with_phrase(call)?.returns(Integer), text_to_integer).doc(
        "TEXT_TO_INT_ALT(text [, format])",
        "The `INTEGER` in text [as Teradata writes it](text.md#teradata-formats), without its fraction.",
    ),
    Function::new(&["text_to_numeric_alt"], bind_text_to_decimal, text_to_decimal).doc(
        "TEXT_TO_NUMERIC_ALT(text [, format] [, precision, scale])",
        "The same as a decimal, by default `(38,0)`. Halves are rounded to even.",
    ),
    Function::hidden(WRITE_EXACT),
    Function::hidden(WRITE_FLOAT),
];

const WRITE_EXACT: Kernel = Kernel::new("format_decimal", write_exact);
/// The third argument is how many digits the float's own type holds.
const WRITE_FLOAT: Kernel = Kernel::new("format_float", write_float);

/// TO_CHAR of a number.
pub(super) fn to_char(call: Call) -> Result<Typed> {
    let given = call.type_of(0);
    let takes = given.digits().map_or(Double, |(precision, scale)| Decimal { precision, scale });
    let [value, format] = call.takes(&[takes, TEXT])?.exactly()?;
    // RN is the piece that grows most, and a sign may come on top.
    let returns = Varchar((8 * format.sql_type.text_bytes() + 1).min(MAX_VARCHAR));
    Ok(match takes {
        Double => WRITE_FLOAT.apply([value, format, Typed::integer(if given == Real { 6 } else { 15 })], returns),
        _ => WRITE_EXACT.apply([value, format], returns),
    })
}

/// What is done with a row's format.
type Use<'u, F, T> = dyn FnMut(&F) -> Result<T> + 'u;

/// Reads the second argument, parsing it only when it differs from the row before.
fn formats<'a, F: 'a, T>(
    args: &'a Args,
    parse: fn(&str) -> Result<F>,
) -> impl FnMut(usize, &mut Use<F, T>) -> Result<T> + 'a {
    let (text, mut last) = (args.text(1), None);
    move |row, apply| {
        let format = match last.take().filter(|(known, _)| *known == text(row)) {
            Some(known) => known,
            None => (text(row), parse(text(row))?),
        };
        apply(&last.insert(format).1)
    }
}

fn decimal_type(data_type: &DataType) -> (u8, u8) {
    if let DataType::Decimal128(precision, scale) = *data_type { (precision, scale as u8) } else { (MAX_PRECISION, 0) }
}

fn write_exact(args: &Args) -> Result<ArrayRef> {
    let (value, mut formats) = (args.values::<Decimal128Type>(0), formats(args, NumberFormat::parse));
    let scale = usize::from(decimal_type(args.arrays[0].data_type()).1);
    args.map_text(|row, out| {
        formats(row, &mut |format| {
            let wanted = format.places + format.shift;
            let kept = rescale(value(row), -(scale.saturating_sub(wanted) as i32), true).unwrap_or_default();
            let added = if kept == 0 { 0 } else { wanted.saturating_sub(scale) };
            let digits = kept.unsigned_abs().to_string() + &"0".repeat(added);
            let digits = "0".repeat((format.places + 1).saturating_sub(digits.len())) + &digits;
            let (whole, fraction) = digits.split_at(digits.len() - format.places);
            format.write(&Rounded { is_negative: kept < 0, whole, fraction }, out);
            Ok(())
        })
    })
}

/// Places that the float does not hold are left out.
fn write_float(args: &Args) -> Result<ArrayRef> {
    let (value, mut formats) = (args.values::<Float64Type>(0), formats(args, NumberFormat::parse));
    let held = args.values::<Int32Type>(2)(0) as usize;
    args.map_text(|row, out| {
        formats(row, &mut |format| {
            let value = value(row) * 10f64.powi(format.shift as i32);
            let places = format.places.min(held.saturating_sub(format!("{:.0}", value.abs()).len()));
            let digits = if value.is_infinite() { "Infinity".into() } else { format!("{:.places$}", value.abs()) };
            let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
            format.write(&Rounded { is_negative: value < 0.0, whole, fraction }, out);
            Ok(())
        })
    })
}

fn bind_to_number(call: Call) -> Result<Typed> {
    let call = call.takes(&[TEXT; 2])?;
    if call.args[1].constant().is_none() {
        return Err(Error::unsupported("TO_NUMBER with a format that is not a constant"));
    }
    let format = NumberFormat::parse(call.args[1].constant_text().unwrap_or_default())?;
    crate::bind::refuse(&[(format.is_roman(), "RN in TO_NUMBER"), (format.shift > 0, "V in TO_NUMBER")])?;
    let scale = format.places.min(usize::from(MAX_PRECISION) - 1);
    let precision = (format.whole + scale).clamp(1, MAX_PRECISION.into());
    call.returns(Decimal { precision: precision as u8, scale: scale as u8 })
}

fn to_number(args: &Args) -> Result<ArrayRef> {
    let (text, mut formats) = (args.text(0), formats(args, NumberFormat::parse));
    let (precision, scale) = decimal_type(&args.returns);
    args.map::<Decimal128Type>(|row| {
        formats(row, &mut |format| {
            let number = parse_decimal(&format.read(text(row)), precision, scale);
            number.map_err(|fault| misread(args, row, fault, Decimal { precision, scale }))
        })
    })
}

fn with_phrase(call: Call) -> Result<Call> {
    let call = call.default(1, Typed::text("")).takes(&[TEXT; 2])?;
    call.args[1].constant_text().map(Phrase::parse).transpose()?;
    Ok(call)
}

fn bind_text_to_decimal(mut call: Call) -> Result<Typed> {
    let sizes = if call.args.len() > 2 { call.args.split_off(call.args.len() - 2) } else { Vec::new() };
    let size = |index: usize, default: u8| {
        let Some(size) = sizes.get(index) else { return Some(default) };
        size.constant_integer().and_then(|size| u8::try_from(size).ok())
    };
    match (size(0, MAX_PRECISION), size(1, 0)) {
        (Some(precision @ 1..=MAX_PRECISION), Some(scale @ ..MAX_PRECISION)) if scale <= precision => {
            with_phrase(call)?.returns(Decimal { precision, scale })
        }
        _ => Err(invalid_argument("text_to_numeric_alt needs constants that are a decimal's precision and scale")),
    }
}

fn text_to_integer(args: &Args) -> Result<ArrayRef> {
    let (text, mut phrases) = (args.text(0), formats(args, Phrase::parse));
    args.map::<Int32Type>(|row| {
        phrases(row, &mut |phrase| {
            let whole = phrase.read(text(row)).and_then(|number| number.decimal(MAX_PRECISION, 0, false));
            let whole = whole.and_then(|whole| whole.try_into().map_err(|_| Fault::OutOfRange));
            whole.map_err(|fault| misread(args, row, fault, Integer))
        })
    })
}

fn text_to_decimal(args: &Args) -> Result<ArrayRef> {
    let (text, mut phrases) = (args.text(0), formats(args, Phrase::parse));
    let (precision, scale) = decimal_type(&args.returns);
    args.map::<Decimal128Type>(|row| {
        phrases(row, &mut |phrase| {
            let number = phrase.read(text(row)).and_then(|number| number.decimal(precision, scale, true));
            number.map_err(|fault| misread(args, row, fault, Decimal { precision, scale }))
        })
    })
}

fn misread(args: &Args, row: usize, fault: Fault, target: SqlType) -> Error {
    let (mut error, format) = (fault.explain(args.text(0)(row), target), args.text(1)(row));
    if !format.is_empty() {
        error.message += &format!(" in the format \"{}\"", crate::error::excerpt(format));
    }
    error
}
