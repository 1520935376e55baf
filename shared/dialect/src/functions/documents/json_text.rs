//! The functions that read JSON in a VARCHAR without making a SUPER value of it. Numbers stay as they were written.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, StringViewArray};
use arrow::datatypes::Int64Type;
use mayfly_catalog::SqlType::{self, *};
use mayfly_catalog::{Error, Result, SqlState};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::setting;
use crate::error::excerpt;
use crate::functions::kernel::Args;
use crate::functions::{Call, Function};
use crate::rules::Typed;
use crate::types::{Family, TEXT};

pub(in crate::functions) const FUNCTIONS: &[Function] = &[
    Function::new(&["is_valid_json"], test, |args| is_valid(args, '{'))
        .doc("IS_VALID_JSON(text)", "Whether the text is a JSON object. An array is not."),
    Function::new(&["is_valid_json_array"], test, |args| is_valid(args, '['))
        .doc("IS_VALID_JSON_ARRAY(text)", "Whether the text is a JSON array."),
    Function::new(&["json_array_length"], |call| reading(call, &[])?.returns(Integer), array_length).doc(
        "JSON_ARRAY_LENGTH(text [, null_if_invalid])",
        "The number of elements in a JSON array. Other text is an error, or else NULL.",
    ),
    Function::new(&["json_extract_array_element_text"], |call| reading(call, &[BigInt])?.returns_piece(), element).doc(
        "JSON_EXTRACT_ARRAY_ELEMENT_TEXT(text, position [, null_if_invalid])",
        "An element of a JSON array, counted from 0, as text. It is empty if there is none, or if it is null.",
    ),
    Function::new(&["json_extract_path_text"], bind_path, path).doc(
        "JSON_EXTRACT_PATH_TEXT(text, name [, ...] [, null_if_invalid])",
        "The value that the names lead to in a JSON object, as text. It is NULL if there is none, or if it is null.",
    ),
];

fn test(call: Call) -> Result<Typed> {
    of_text(call)?.takes(&[TEXT])?.returns(Boolean)
}

/// A SUPER object would become NULL on its way to being text.
fn of_text(call: Call) -> Result<Call> {
    if call.type_of(0) != Super {
        return Ok(call);
    }
    let message = format!("{} reads text, not super; navigate the value, or give it JSON_SERIALIZE of it", call.name);
    Err(Error::new(SqlState::UNDEFINED_FUNCTION, message))
}

/// The arguments are the text, the `others`, and `null_if_invalid`.
fn reading<'a>(call: Call<'a>, others: &[SqlType]) -> Result<Call<'a>> {
    of_text(call)?.default(others.len() + 1, setting(false)).takes(&[&[TEXT], others, &[Boolean]].concat())
}

fn bind_path(call: Call) -> Result<Typed> {
    let has_flag = call.args.last().is_some_and(|last| last.sql_type == Boolean);
    let names = call.args.len().saturating_sub(1 + usize::from(has_flag));
    if names == 0 || !call.type_of(0).is_text() && call.type_of(0) != Super {
        return Err(call.mismatch());
    }
    reading(call, &vec![TEXT; names])?.returns_piece()
}

fn is_valid(args: &Args, opening: char) -> Result<ArrayRef> {
    let text = args.text(0);
    args.map_boolean(|row| Ok(from_json::<&RawValue>(text(row)).is_ok_and(|json| json.get().starts_with(opening))))
}

fn array_length(args: &Args) -> Result<ArrayRef> {
    each::<Int32Array, _>(args, |_, text| Ok(Some(from_json::<Vec<&RawValue>>(text)?.len() as i32)))
}

fn element(args: &Args) -> Result<ArrayRef> {
    let position = args.values::<Int64Type>(1);
    each::<StringViewArray, _>(args, |row, text| {
        let elements = if text.is_empty() { Vec::new() } else { from_json::<Vec<&RawValue>>(text)? };
        let found = usize::try_from(position(row)).ok().and_then(|position| elements.get(position));
        Ok(Some(found.map(|json| as_text(json.get())).transpose()?.flatten().unwrap_or_default()))
    })
}

fn path(args: &Args) -> Result<ArrayRef> {
    let names: Vec<_> = (1..args.arrays.len() - 1).map(|index| args.text(index)).collect();
    each::<StringViewArray, _>(args, |row, mut json| {
        if json.is_empty() {
            return Ok(None);
        }
        for (depth, name) in names.iter().enumerate() {
            let found = match json.trim_start().chars().next() {
                Some('[') => {
                    let elements = from_json::<Vec<&RawValue>>(json)?;
                    name(row).parse().ok().and_then(|position: usize| elements.get(position).copied())
                }
                Some(first) if first != '{' && depth > 0 => None,
                _ => from_json::<HashMap<String, &RawValue>>(json)?.remove(name(row)),
            };
            let Some(found) = found else { return Ok(None) };
            json = found.get();
        }
        as_text(json)
    })
}

/// Reads each row's text. The last argument says whether one that cannot be read gives NULL.
fn each<'a, A: FromIterator<Option<V>> + arrow::array::Array + 'static, V>(
    args: &'a Args,
    read: impl Fn(usize, &'a str) -> serde_json::Result<Option<V>>,
) -> Result<ArrayRef> {
    let (text, last) = (args.text(0), args.arrays.len() - 1);
    let cell = |row| match args.is_valid(row).then(|| read(row, text(row))) {
        Some(Ok(value)) => Ok(value),
        Some(Err(cause)) if !args.arrays[last].as_boolean().value(args.place(last)(row)) => {
            let message = format!(
                "invalid JSON ({}): {}; for NULL in its place, add the argument true",
                excerpt(&cause.to_string()),
                excerpt(text(row))
            );
            Err(Error::new(SqlState::INVALID_TEXT_REPRESENTATION, message))
        }
        _ => Ok(None),
    };
    Ok(Arc::new(A::from_iter((0..args.rows).map(cell).collect::<Result<Vec<_>>>()?)))
}

/// Raw values are checked but not built, and without recursion.
fn from_json<'a, T: Deserialize<'a>>(text: &'a str) -> serde_json::Result<T> {
    serde_json::from_str(text)
}

/// A string loses its quotes and escapes, and anything else its white space.
fn as_text(json: &str) -> serde_json::Result<Option<String>> {
    if json.starts_with(['"', 'n']) {
        return from_json(json);
    }
    let (mut in_string, mut is_escaped) = (false, false);
    let is_kept = |character: &char| {
        in_string ^= *character == '"' && !is_escaped;
        is_escaped = *character == '\\' && !is_escaped;
        in_string || !character.is_ascii_whitespace()
    };
    Ok(Some(json.chars().filter(is_kept).collect()))
}
