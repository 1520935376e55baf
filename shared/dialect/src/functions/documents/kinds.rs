//! What kind of value a SUPER is. The tests are false for either kind of null.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int32Array};
use arrow::datatypes::Int32Type;
use mayfly_catalog::Result;
use mayfly_catalog::SqlType::*;

use crate::functions::kernel::{Args, Kernel, Run};
use crate::functions::{Bind, Function};
use crate::values::document::{HEADER_BYTES, Number, Value};

pub(in crate::functions) const FUNCTIONS: &[Function] = &[
    test(&["is_array"], |args| each(args, |value| matches!(value, Value::Array(_))))
        .doc("IS_ARRAY(super)", "Whether it is an array."),
    test(&["is_object"], |args| each(args, |value| matches!(value, Value::Object(_))))
        .doc("IS_OBJECT(super)", "Whether it is an object."),
    test(&["is_scalar"], |args| each(args, |value| !matches!(value, Value::Null | Value::Array(_) | Value::Object(_))))
        .doc("IS_SCALAR(super)", "Whether it is a Boolean, a number or a string."),
    test(&["is_boolean"], |args| each(args, |value| matches!(value, Value::Boolean(_))))
        .doc("IS_BOOLEAN(super)", "Whether it is true or false."),
    test(&["is_varchar"], |args| each(args, |value| matches!(value, Value::String(_))))
        .doc("IS_VARCHAR(super)", "Whether it is a string."),
    test(&["is_char"], |args| each(args, |value| matches!(value, Value::String(text) if text.is_ascii())))
        .doc("IS_CHAR(super)", "Whether it is a string of ASCII characters."),
    test(&["is_smallint"], |args| each(args, fits::<i16>))
        .doc("IS_SMALLINT(super)", "Whether it is a number of scale 0 that fits 16 bits."),
    test(&["is_integer"], |args| each(args, fits::<i32>))
        .doc("IS_INTEGER(super)", "Whether it is a number of scale 0 that fits 32 bits."),
    test(&["is_bigint"], |args| each(args, fits::<i64>))
        .doc("IS_BIGINT(super)", "Whether it is a number of scale 0 that fits 64 bits."),
    test(&["is_decimal"], |args| each(args, |value| matches!(value, Value::Number(Number::Exact { .. }))))
        .doc("IS_DECIMAL(super)", "Whether it is an exact number, whole or not."),
    test(&["is_float"], |args| each(args, |value| matches!(value, Value::Number(Number::Float(_)))))
        .doc("IS_FLOAT(super)", "Whether it is a floating-point number."),
    Function::new(&["decimal_precision"], COUNT, |args| digits(args, |(precision, _)| precision))
        .doc("DECIMAL_PRECISION(super)", "The digits of an exact number; NULL for anything else."),
    Function::new(&["decimal_scale"], COUNT, |args| digits(args, |(_, scale)| scale))
        .doc("DECIMAL_SCALE(super)", "The digits after the point of an exact number; NULL for anything else."),
    Function::new(&["json_typeof"], |call| call.takes(&[Super])?.returns(Varchar(7)), kind)
        .doc("JSON_TYPEOF(super)", "`boolean`, `number`, `string`, `array`, `object` or, for JSON's null, `null`."),
    seeing_nulls(&["size"], COUNT, size).doc("SIZE(super)", "The bytes that the value takes in memory."),
];

const COUNT: Bind = |call| call.takes(&[Super])?.returns(Integer);

const fn test(names: &'static [&'static str], run: Run) -> Function {
    seeing_nulls(names, |call| call.takes(&[Super])?.returns(Boolean), run)
}

const fn seeing_nulls(names: &'static [&'static str], bind: Bind, run: Run) -> Function {
    Function { kernel: Some(Kernel::new(names[0], run).seeing_nulls()), ..Function::rewrite(names, bind) }
}

fn each(args: &Args, test: fn(Value) -> bool) -> Result<ArrayRef> {
    let value = args.supers(0);
    Ok(Arc::new((0..args.rows).map(|row| Some(test(value(row)))).collect::<BooleanArray>()))
}

fn fits<T: TryFrom<i128>>(value: Value) -> bool {
    value.number().and_then(Number::whole).is_some_and(|whole| T::try_from(whole).is_ok())
}

fn digits(args: &Args, pick: fn((u8, u8)) -> u8) -> Result<ArrayRef> {
    let value = args.supers(0);
    Ok(args.map_optional::<Int32Type>(|row| Some(pick(value(row).number()?.size()?).into())))
}

fn kind(args: &Args) -> Result<ArrayRef> {
    let value = args.supers(0);
    args.map_slices(|row| Ok(value(row).kind()))
}

/// As in Redshift, NULL has the size of JSON's null.
fn size(args: &Args) -> Result<ArrayRef> {
    let value = args.bytes(0);
    let size = |row| if args.is_valid(row) { value(row).len() } else { HEADER_BYTES } as i32;
    Ok(Arc::new(Int32Array::from_iter_values((0..args.rows).map(size))))
}
