//! JSON text to SUPER and back.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewBuilder};
use arrow::datatypes::Int32Type;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Expr;
use mayfly_catalog::SqlType::{self, *};
use mayfly_catalog::{Error, Result, SqlState};

use super::conversions::BYTES;
use super::setting;
use crate::functions::kernel::Args;
use crate::functions::{Call, Function};
use crate::rules::Typed;
use crate::types::{MAX_VARBYTE, TEXT};
use crate::values::document::{Parsing, Writer, parse, print};

pub(in crate::functions) const FUNCTIONS: &[Function] = &[
    Function::new(&["json_parse"], |call| of_json(call, Super), json_parse)
        .doc("JSON_PARSE(json)", "The SUPER value that text or a VARBYTE spells."),
    Function::new(&["can_json_parse"], |call| of_json(call, Boolean), can_json_parse)
        .doc("CAN_JSON_PARSE(json)", "Whether JSON_PARSE can read it."),
    Function::new(&["json_serialize"], |call| call.takes(&[Super])?.returns(TEXT), json_serialize)
        .doc("JSON_SERIALIZE(super)", "The value as JSON text. It is an error if a VARCHAR cannot hold that."),
    Function::new(&["json_serialize_to_varbyte"], |call| call.takes(&[Super])?.returns(BYTES), json_to_varbyte)
        .doc("JSON_SERIALIZE_TO_VARBYTE(super)", "The bytes of the value's JSON text."),
    Function::new(&["json_size"], |call| call.takes(&[Super])?.returns(Integer), json_size)
        .doc("JSON_SIZE(super)", "The number of bytes in the value's JSON text, however many."),
];

/// Whether the expression reads JSON text, and `condition` tests whether some is valid.
pub(crate) fn is_guarded_by(value: &Expr, condition: &Expr) -> bool {
    let calls = |expr: &Expr, names: &[&str]| {
        let is_call = |node: &Expr| Ok(matches!(node, Expr::ScalarFunction(call) if names.contains(&call.name())));
        expr.exists(is_call).unwrap_or(false)
    };
    calls(value, READERS) && calls(condition, &["can_json_parse", "is_valid_json", "is_valid_json_array"])
}

/// The kernels that fail if their first argument is not JSON.
pub(crate) const READERS: &[&str] =
    &["json_parse", "json_extract_path_text", "json_extract_array_element_text", "json_array_length"];

fn of_json(call: Call, returns: SqlType) -> Result<Typed> {
    let input = if let binary @ Varbyte(_) = call.type_of(0) { binary } else { TEXT };
    let mut call = call.takes(&[input])?;
    let settings = ["json_parse_dedup_attributes", "json_parse_truncate_strings", "parse_super_null_on_error"];
    call.args.extend(settings.map(|name| setting(call.environment.is_on(name))));
    call.returns(returns)
}

fn read(args: &Args, json: &[u8], out: &mut Writer) -> Result<()> {
    let not_text = |_| Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, "invalid JSON: the bytes are not valid UTF-8");
    let options = Parsing { keeps_last: args.flag(1), cuts_strings: args.flag(2) };
    parse(str::from_utf8(json).map_err(not_text)?, options, out)
}

fn json_parse(args: &Args) -> Result<ArrayRef> {
    let json = args.bytes(0);
    args.map_supers(|row, out| match read(args, json(row), out) {
        Err(_) if args.flag(3) => {
            out.clear();
            Ok(())
        }
        outcome => outcome,
    })
}

fn can_json_parse(args: &Args) -> Result<ArrayRef> {
    let (json, mut scratch) = (args.bytes(0), Writer::default());
    args.map_boolean(|row| {
        scratch.clear();
        Ok(read(args, json(row), &mut scratch).is_ok())
    })
}

fn json_serialize(args: &Args) -> Result<ArrayRef> {
    let value = args.bytes(0);
    let texts = args.map_text(|row, out| {
        print(value(row), out);
        Ok(())
    });
    texts.map_err(|error| Error::new(error.state, format!("{}; use JSON_SERIALIZE_TO_VARBYTE", error.message)))
}

fn json_to_varbyte(args: &Args) -> Result<ArrayRef> {
    let (value, mut column, mut text) = (args.bytes(0), BinaryViewBuilder::with_capacity(args.rows), String::new());
    for row in 0..args.rows {
        text.clear();
        if args.is_valid(row) {
            print(value(row), &mut text);
        }
        if text.len() > MAX_VARBYTE as usize {
            let message = format!("the JSON text would be longer than a VARBYTE's limit of {MAX_VARBYTE} bytes");
            return Err(Error::new(SqlState::STRING_DATA_RIGHT_TRUNCATION, message));
        }
        column.append_option(args.is_valid(row).then_some(&text));
    }
    Ok(Arc::new(column.finish()))
}

fn json_size(args: &Args) -> Result<ArrayRef> {
    let (value, mut text) = (args.bytes(0), String::new());
    args.map::<Int32Type>(|row| {
        text.clear();
        print(value(row), &mut text);
        Ok(text.len() as i32)
    })
}
