//! SUPER values to and from the other types, and to the forms in which they compare.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, BinaryViewBuilder, StringViewBuilder};
use arrow::datatypes::Int16Type;
use datafusion::logical_expr::Expr;
use mayfly_catalog::SqlType::{self, *};
use mayfly_catalog::{Error, Result, SqlState};
use ring::digest::SHA256;

use super::setting;
use crate::error::excerpt;
use crate::functions::Function;
use crate::functions::kernel::{Args, Kernel};
use crate::rules::Typed;
use crate::types::{Family, MAX_VARBYTE, TEXT, type_named};
use crate::values::document::{Number, Value, is_null, key, print};
use crate::values::number::rescale;

pub(in crate::functions) const FUNCTIONS: &[Function] = &[
    Function::hidden(TO_SUPER),
    Function::hidden(SPELLING),
    Function::hidden(UNLESS_NULL),
    Function::hidden(KEY),
    Function::hidden(KEY_LIKE),
    Function::hidden(ORDER),
    Function::hidden(DIGEST),
];

/// The type of keys, which only kernels and DataFusion's operators see.
pub(crate) const BYTES: SqlType = Varbyte(MAX_VARBYTE);

pub(crate) const TO_SUPER: Kernel =
    Kernel::new("to_super", |args| args.map_supers(|row, out| out.typed(&args.arrays[0], args.place(0)(row))));

/// JSON's null becomes SQL's.
pub(crate) const UNLESS_NULL: Kernel =
    Kernel::new("super_unless_null", |args| args.map_parts(|_, value| Ok(Some(value).filter(|it| !is_null(it)))));

pub(crate) const KEY: Kernel = Kernel::new("super_key", keys);

/// The first of two keys, if `<` can compare it with the second.
pub(crate) const KEY_LIKE: Kernel = Kernel::new("super_key_like", |args| {
    let sample = args.bytes(1);
    args.map_parts(|row, key| Ok(key::are_comparable(key, sample(row)).then_some(key)))
});

/// -1, 0 or 1 for two keys, if `<` can compare them.
pub(crate) const ORDER: Kernel = Kernel::new("super_order", |args| {
    let (left, right) = (args.bytes(0), args.bytes(1));
    let order = |row| key::are_comparable(left(row), right(row)).then(|| left(row).cmp(right(row)) as i16);
    Ok(args.map_optional::<Int16Type>(order))
});

const DIGEST: Kernel = Kernel::new("digest", |args| {
    let value = args.bytes(0);
    let digests = (0..args.rows).map(|row| args.is_valid(row).then(|| ring::digest::digest(&SHA256, value(row))));
    Ok(Arc::new(digests.collect::<BinaryViewArray>()))
});

const SPELLING: Kernel = Kernel::new("super_spelling", spell);

/// Text that reads as the value in the type `target`. Where there is none it is NULL if `is_lax`, or else an error.
pub(crate) fn spelling(value: Typed, target: SqlType, is_lax: bool) -> Typed {
    SPELLING.apply([value, Typed::text(target.to_string()), setting(is_lax)], TEXT)
}

/// A few bytes that stand for a binary value, and for no other.
pub(crate) fn digest(value: Expr) -> Expr {
    DIGEST.apply([Typed::new(value, BYTES)], BYTES).expr
}

/// Either kind of null has none.
fn keys(args: &Args) -> Result<ArrayRef> {
    let (value, mut column, mut bytes) = (args.bytes(0), BinaryViewBuilder::with_capacity(args.rows), Vec::new());
    for row in 0..args.rows {
        if args.is_valid(row) && !is_null(value(row)) {
            bytes.clear();
            key::write(value(row), &mut bytes);
            column.append_value(&bytes);
        } else {
            column.append_null();
        }
    }
    Ok(Arc::new(column.finish()))
}

fn spell(args: &Args) -> Result<ArrayRef> {
    let target = type_named(args.text(1)(0)).ok_or_else(|| Error::internal("a cast names no type"))?;
    let (value, mut column, mut text) = (args.supers(0), StringViewBuilder::with_capacity(args.rows), String::new());
    for row in 0..args.rows {
        let spelling = match value(row) {
            Value::String(text) => Some(text),
            Value::Boolean(flag) if target == Boolean || target.is_integer() => Some(if flag { "1" } else { "0" }),
            Value::Number(number) if target == Boolean => {
                number.whole().map(|whole| if whole == 0 { "0" } else { "1" })
            }
            Value::Number(number) if target.is_number() || target.is_text() => {
                text.clear();
                // Writing to a `String` cannot fail.
                let _ = match number {
                    Number::Exact { digits, scale } if target.is_integer() => {
                        write!(text, "{}", rescale(digits, -i32::from(scale), true).unwrap_or_default())
                    }
                    Number::Float(value) if target.is_integer() => write!(text, "{:.0}", value.round_ties_even()),
                    _ => write!(text, "{number}"),
                };
                Some(text.as_str())
            }
            _ => None,
        };
        if spelling.is_none() && !args.flag(2) && !matches!(value(row), Value::Null) {
            let mut shown = String::new();
            print(args.bytes(0)(row), &mut shown);
            let message = format!(
                "cannot cast the SUPER value {} to {target}; for NULL in its place, SET cast_super_null_on_error TO on",
                excerpt(&shown)
            );
            return Err(Error::new(SqlState::INVALID_TEXT_REPRESENTATION, message));
        }
        column.append_option(spelling);
    }
    Ok(Arc::new(column.finish()))
}
