//! Functions that choose one of their arguments.

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::compute::kernels::{cmp, zip::zip};
use arrow::compute::{is_not_null, is_null, or_kleene};
use arrow::datatypes::Int64Type;
use datafusion::logical_expr::{Expr, Operator};
use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState};

use super::kernel::{Args, Kernel};
use super::{Call, Function};
use crate::IntoSql;
use crate::error::MORE_THAN_ONE_ROW;
use crate::rules::coerce::unify;
use crate::rules::compare::compare;
use crate::rules::conditional::{case, switch};
use crate::rules::{Origin, Typed};
use crate::types::Family;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::rewrite(&["coalesce", "nvl", "isnull"], |call| match call.args.len() {
        0 => Err(call.mismatch()),
        _ => coalesce(call.args),
    })
    .doc("COALESCE(a, ...)", "The first argument that is not NULL. Later ones are not computed."),
    Function::rewrite(&["nvl2"], nvl2).doc(
        "NVL2(test, present, absent)",
        "`present` if `test` is not NULL, or else `absent`. Of text and another type, that of `present` wins.",
    ),
    Function::rewrite(&["nullif"], |call| call.exactly().and_then(|[value, other]| null_if(value, other)))
        .doc("NULLIF(a, b)", "NULL if the two are equal, or else `a`."),
    Function::rewrite(&["decode"], decode).doc(
        "DECODE(value, search, result, ... [, default])",
        "The result after the first `search` that equals the value. NULL equals NULL here.",
    ),
    Function::rewrite(&["greatest"], |call| extreme(call, GREATEST))
        .doc("GREATEST(a, ...)", "The greatest argument that is not NULL."),
    Function::rewrite(&["least"], |call| extreme(call, LEAST))
        .doc("LEAST(a, ...)", "The least argument that is not NULL."),
    Function::hidden(FIRST_PRESENT),
    Function::hidden(GREATEST),
    Function::hidden(LEAST),
    Function::hidden(ONLY_ROW),
    Function::hidden(REQUIRED),
    Function::hidden(ROW_COUNT),
];

/// `required(value, name)` is a value for the column `name`, and fails on NULL.
pub(crate) const REQUIRED: Kernel = Kernel::new("required", |args| {
    if args.arrays[0].null_count() == 0 {
        return args.column(0);
    }
    let name = args.arrays[1].as_string_view().value(0);
    let message = format!("cannot store NULL in identity column \"{name}\"; write DEFAULT to generate a value");
    Err(Error::new(SqlState::NOT_NULL_VIOLATION, message))
})
.seeing_nulls();

/// `row_count(count, absent)` is a computed LIMIT or OFFSET, or `absent` if that is NULL.
pub(crate) const ROW_COUNT: Kernel = Kernel::new("row_count", |args| {
    if args.arrays[0].as_primitive::<Int64Type>().iter().flatten().any(|count| count < 0) {
        return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "LIMIT and OFFSET must not be negative"));
    }
    choose(args, |kept, _| is_not_null(kept))
})
.seeing_nulls();

/// `only_row(value, count)` is the value of a subquery that has `count` rows.
pub(crate) const ONLY_ROW: Kernel = Kernel::new("only_row", |args| {
    let count = args.values::<Int64Type>(1);
    let too_many = (0..args.rows).any(|row| args.arrays[1].is_valid(args.place(1)(row)) && count(row) > 1);
    if too_many { Err(Error::new(SqlState::CARDINALITY_VIOLATION, MORE_THAN_ONE_ROW)) } else { args.column(0) }
})
.seeing_nulls();

const FIRST_PRESENT: Kernel = Kernel::new("coalesce", |args| choose(args, |kept, _| is_not_null(kept))).seeing_nulls();
const GREATEST: Kernel =
    Kernel::new("greatest", |args| choose(args, |kept, next| or_kleene(&is_null(next)?, &cmp::gt_eq(kept, next)?)))
        .seeing_nulls();
const LEAST: Kernel =
    Kernel::new("least", |args| choose(args, |kept, next| or_kleene(&is_null(next)?, &cmp::lt_eq(kept, next)?)))
        .seeing_nulls();

/// Later arguments are computed only for the rows that need them.
pub(crate) fn coalesce(args: Vec<Typed>) -> Result<Typed> {
    let mut args = unify(args, "COALESCE")?;
    let is_plain = |arg: &Typed| matches!(arg.expr, Expr::Column(_) | Expr::Literal(..));
    // CASE names each argument twice. That is avoided for a costly first one if the others cannot fail.
    if args[1..].iter().all(is_plain) && !matches!(args[0].expr, Expr::Column(_)) {
        return Ok(among(FIRST_PRESENT, args));
    }
    let last = args.pop().unwrap_or_else(Typed::untyped_null);
    case(args.into_iter().map(|arg| (arg.expr.clone().is_not_null(), arg)).collect(), last, "COALESCE")
}

pub(crate) fn null_if(value: Typed, other: Typed) -> Result<Typed> {
    let equal = compare(value.clone(), Operator::Eq, other)?;
    case(vec![(equal, Typed::untyped_null())], value, "NULLIF")
}

fn nvl2(call: Call) -> Result<Typed> {
    let [test, present, mut absent] = call.exactly()?;
    let is_mixed = present.origin != Origin::Null
        && !absent.is_untyped()
        && present.sql_type.is_text() != absent.sql_type.is_text();
    if is_mixed && absent.can_become(present.sql_type) {
        absent = if present.sql_type.is_text() { absent.into_text()? } else { absent.coerce(present.sql_type)? };
    }
    case(vec![(test.expr.is_not_null(), present)], absent, "NVL2")
}

fn decode(call: Call) -> Result<Typed> {
    if call.args.len() < 3 {
        return Err(call.mismatch());
    }
    let mut args = call.args;
    let value = args.remove(0);
    let otherwise = if args.len() % 2 == 1 { args.pop() } else { None };
    let branches = args.into_iter().tuples().collect();
    switch(value, Operator::IsNotDistinctFrom, branches, otherwise.unwrap_or_else(Typed::untyped_null), "DECODE")
}

fn extreme(call: Call, kernel: Kernel) -> Result<Typed> {
    if call.args.is_empty() {
        return Err(call.mismatch());
    }
    let args = unify(call.args, &call.name.to_uppercase())?;
    if args[0].orders_as_held() {
        return Ok(among(kernel, args));
    }
    let like = Typed { blanks: args.iter().any(|arg| arg.blanks), ..args[0].clone() };
    Ok(like.unranked(among(kernel, args.into_iter().map(Typed::ranked).collect())))
}

fn among(kernel: Kernel, args: Vec<Typed>) -> Typed {
    let (sql_type, blanks) = (args[0].sql_type, args.iter().any(|arg| arg.blanks));
    Typed { blanks, ..kernel.apply(args, sql_type) }
}

/// Goes through the arguments, replacing the value so far wherever `keep` is not true.
fn choose(args: &Args, keep: fn(&ArrayRef, &ArrayRef) -> arrow::error::Result<BooleanArray>) -> Result<ArrayRef> {
    (1..args.arrays.len()).try_fold(args.column(0)?, |kept, index| {
        let next = args.column(index)?;
        zip(&keep(&kept, &next).sql()?, &kept, &next).sql()
    })
}
