//! Making SUPER arrays and objects, and taking arrays apart. An argument that should be an array and is not gives NULL.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::Int64Type;
use itertools::Itertools;
use mayfly_catalog::SqlType::*;
use mayfly_catalog::{Error, Result, SqlState};

use super::Indexed;
use crate::functions::kernel::{Args, Kernel};
use crate::functions::{Call, Function, invalid_argument};
use crate::rules::Typed;
use crate::types::{Family, TEXT};
use crate::values::document::{Elements, Value, Writer};

pub(in crate::functions) const FUNCTIONS: &[Function] = &[
    Function::rewrite(&["array"], |call| Ok(ARRAY.apply(members(call)?, Super)))
        .doc("ARRAY([value, ...])", "A SUPER array. The values may be of any types but dates, times and VARBYTE."),
    Function::rewrite(&["object"], bind_object)
        .doc("OBJECT([name, value, ...])", "A SUPER object with these attributes."),
    Function::new(&["array_concat"], |call| call.takes(&[Super, Super])?.returns(Super), |args| join(args, copy))
        .doc("ARRAY_CONCAT(array, array)", "The elements of the first array, then those of the second."),
    Function::new(&["array_flatten"], bind_flatten, |args| join(args, flatten))
        .doc("ARRAY_FLATTEN(array [, ...])", "One array of all that the arrays hold, with those inside them opened."),
    Function::new(&["get_array_length"], |call| call.takes(&[Super])?.returns(BigInt), length)
        .doc("GET_ARRAY_LENGTH(array)", "The number of elements."),
    Function::new(&["subarray"], bind_subarray, subarray).doc(
        "SUBARRAY(array, start [, length])",
        "The elements from `start` on, counted from 0. A negative start counts from the end.",
    ),
    Function::new(&["split_to_array"], bind_split, split).doc(
        "SPLIT_TO_ARRAY(text [, delimiter])",
        "An array of the strings between the delimiters, which are commas by default.",
    ),
    Function::hidden(ARRAY),
    Function::hidden(OBJECT),
];

const ARRAY: Kernel = Kernel::new("super_array", |args| {
    Writer::column(args.rows, |row, out| {
        let start = out.begin();
        (0..args.arrays.len()).try_for_each(|index| nest(args, index, row, out))?;
        out.end_array(start)
    })
})
.seeing_nulls();

const OBJECT: Kernel = Kernel::new("super_object", |args| {
    Writer::column(args.rows, |row, out| {
        let start = out.begin();
        for index in (0..args.arrays.len()).step_by(2) {
            if args.arrays[index].is_null(args.place(index)(row)) {
                return Err(invalid_argument("the name of an attribute in OBJECT cannot be NULL"));
            }
            out.string(args.text(index)(row))?;
            nest(args, index + 1, row, out)?;
        }
        out.end_object(start, false)
    })
})
.seeing_nulls();

fn members(call: Call) -> Result<Vec<Typed>> {
    call.args.into_iter().map(|value| member(call.name, value)).collect()
}

fn member(function: &str, value: Typed) -> Result<Typed> {
    if value.can_become(Super) {
        return value.coerce(Super);
    }
    let message =
        format!("{} could not convert type {} to super; cast it to varchar", function.to_uppercase(), value.sql_type);
    Err(Error::new(SqlState::CANNOT_COERCE, message))
}

fn bind_object(call: Call) -> Result<Typed> {
    let is_name = |name: &Typed| name.sql_type.is_text() || name.sql_type == Super;
    if call.args.len() % 2 == 1 || !call.args.iter().step_by(2).all(is_name) {
        return Err(call.mismatch());
    }
    let pairs =
        call.args.into_iter().tuples().flat_map(|(name, value)| [Typed::into_text(name), member(call.name, value)]);
    Ok(OBJECT.apply(pairs.collect::<Result<Vec<_>>>()?, Super))
}

fn bind_flatten(call: Call) -> Result<Typed> {
    let parameters = vec![Super; call.args.len().max(1)];
    call.takes(&parameters)?.returns(Super)
}

fn bind_subarray(call: Call) -> Result<Typed> {
    call.default(2, Typed::integer(i32::MAX)).takes(&[Super, BigInt, BigInt])?.returns(Super)
}

fn bind_split(call: Call) -> Result<Typed> {
    call.default(1, Typed::text(",")).takes(&[TEXT, TEXT])?.returns(Super)
}

fn nest(args: &Args, index: usize, row: usize, out: &mut Writer) -> Result<()> {
    if args.arrays[index].is_valid(args.place(index)(row)) {
        return out.nest(args.bytes(index)(row));
    }
    out.null();
    Ok(())
}

fn join(args: &Args, write: fn(Elements, &mut Writer) -> Result<()>) -> Result<ArrayRef> {
    let values = (0..args.arrays.len()).map(|index| args.supers(index)).collect_vec();
    args.map_supers(|row, out| {
        let arrays: Option<Vec<Elements>> = values.iter().map(|value| value(row).elements()).collect();
        let Some(arrays) = arrays else { return Ok(()) };
        let start = out.begin();
        arrays.into_iter().try_for_each(|elements| write(elements, out))?;
        out.end_array(start)
    })
}

fn copy(mut elements: Elements, out: &mut Writer) -> Result<()> {
    elements.try_for_each(|element| out.copy(element))
}

fn flatten(mut elements: Elements, out: &mut Writer) -> Result<()> {
    elements.try_for_each(|element| match Value::of(element) {
        Value::Array(inner) => flatten(inner, out),
        _ => out.copy(element),
    })
}

fn length(args: &Args) -> Result<ArrayRef> {
    let (value, mut arrays) = (args.bytes(0), Indexed::default());
    Ok(args.map_optional::<Int64Type>(|row| arrays.elements(value(row)).map(|all| all.len() as i64)))
}

fn subarray(args: &Args) -> Result<ArrayRef> {
    let (value, mut arrays) = (args.bytes(0), Indexed::default());
    let (first, length) = (args.values::<Int64Type>(1), args.values::<Int64Type>(2));
    args.map_supers(|row, out| {
        let Some(all) = arrays.elements(value(row)) else { return Ok(()) };
        let length = usize::try_from(length(row))
            .map_err(|_| invalid_argument(format!("the length of a SUBARRAY cannot be {}", length(row))))?;
        let first = if first(row) < 0 { first(row) + all.len() as i64 } else { first(row) };
        let start = out.begin();
        all.iter().skip(first.max(0) as usize).take(length).try_for_each(|element| out.copy(element))?;
        out.end_array(start)
    })
}

fn split(args: &Args) -> Result<ArrayRef> {
    let (text, delimiter) = (args.text(0), args.text(1));
    args.map_supers(|row, out| {
        let start = out.begin();
        match (text(row), delimiter(row)) {
            ("", _) => {}
            (text, "") => out.string(text)?,
            (text, delimiter) => text.split(delimiter).try_for_each(|piece| out.string(piece))?,
        }
        out.end_array(start)
    })
}
