//! Functions that exist only over a window.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::functions_window::{cume_dist, lead_lag, nth_value, rank, row_number};
use datafusion::logical_expr::{Expr, WindowFrame, WindowFunctionDefinition, WindowUDF, cast, lit};
use mayfly_catalog::SqlType::{BigInt, Double};
use mayfly_catalog::{Error, Result, SqlState};

use super::picks::Pick;
use super::{Call, Function};
use crate::Arithmetic;
use crate::functions::no_such_function;
use crate::rules::Typed;
use crate::rules::coerce::unify;
use crate::rules::operators::{arithmetic, negate};

pub(crate) const FUNCTIONS: &[Function] = &[
    Function::new(&["row_number"], |call| whole(ranking(call, row_number::row_number_udwf())?))
        .doc("ROW_NUMBER()", "The row's number in its partition, from 1."),
    Function::new(&["rank"], |call| whole(ranking(call, rank::rank_udwf())?))
        .doc("RANK()", "One more than the number of rows that sort before this one."),
    Function::new(&["dense_rank"], |call| whole(ranking(call, rank::dense_rank_udwf())?))
        .doc("DENSE_RANK()", "The same without gaps: rows that tie count once."),
    Function::new(&["percent_rank"], |call| Ok(Typed::new(ranking(call, rank::percent_rank_udwf())?, Double)))
        .doc("PERCENT_RANK()", "`(rank - 1) / (rows - 1)`, or 0 for a lone row."),
    Function::new(&["cume_dist"], |call| Ok(Typed::new(ranking(call, cume_dist::cume_dist_udwf())?, Double)))
        .doc("CUME_DIST()", "The share of the rows that sort before this one or tie with it."),
    Function::new(&["ntile"], tiles)
        .doc("NTILE(count)", "Which of `count` groups of nearly equal size the row is in. The larger come first."),
    Function::new(&["lag"], |call| shifted(call, lead_lag::lag_udwf(), Ok)).doc(
        "LAG(value [, offset [, default]]) [IGNORE NULLS]",
        "The value `offset` rows back, by default 1. If there is no such row, `default` or NULL.",
    ),
    Function::new(&["lead"], |call| shifted(call, lead_lag::lead_udwf(), negate))
        .doc("LEAD(value [, offset [, default]]) [IGNORE NULLS]", "The same, looking ahead."),
    Function::new(&["first_value"], |call| at_edge(call, nth_value::first_value_udwf(), Pick::Nth))
        .doc("FIRST_VALUE(value [IGNORE NULLS])", "The value in the first row of the frame."),
    Function::new(&["last_value"], |call| at_edge(call, nth_value::last_value_udwf(), Pick::Last))
        .doc("LAST_VALUE(value [IGNORE NULLS])", "The value in the last row of the frame."),
    Function::new(&["nth_value"], nth)
        .doc("NTH_VALUE(value, position) [IGNORE NULLS]", "The value in that row of the frame, from 1."),
    Function::new(&["ratio_to_report"], ratio_to_report)
        .doc("RATIO_TO_REPORT(number)", "The number's share of its partition's sum; NULL if the sum is 0."),
];

pub(super) fn below_one(what: &str) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("{what} must be at least 1"))
}

/// DataFusion counts rows in an unsigned type.
fn whole(count: Expr) -> Result<Typed> {
    Ok(Typed::new(cast(count, DataType::Int64), BigInt))
}

fn ranking(mut call: Call, function: Arc<WindowUDF>) -> Result<Expr> {
    let [] = call.arguments()?;
    frameless(call, function, Vec::new())
}

/// For functions that no frame applies to. One of rows suits every type of ORDER BY.
fn frameless(mut call: Call, function: Arc<WindowUDF>, args: Vec<Expr>) -> Result<Expr> {
    if let Some(over) = &mut call.over {
        over.frame = WindowFrame::new(Some(true));
    }
    framed(call, function, args)
}

fn framed(call: Call, function: Arc<WindowUDF>, args: Vec<Expr>) -> Result<Expr> {
    call.finish_window(WindowFunctionDefinition::WindowUDF(function), args)
}

fn tiles(mut call: Call) -> Result<Typed> {
    let [count] = call.arguments()?;
    let count = positive(&call, count, "the number of groups of NTILE")?;
    Ok(Typed::new(frameless(call, Pick::Tile.udf(), vec![count.expr])?, BigInt))
}

/// `backwards` turns the offset into one of LAG.
fn shifted(mut call: Call, streaming: Arc<WindowUDF>, backwards: fn(Typed) -> Result<Typed>) -> Result<Typed> {
    let defaults = [Typed::integer(1), Typed::untyped_null()];
    call.args.extend(defaults.into_iter().skip(call.args.len().wrapping_sub(1)));
    let [value, offset, default] = call.arguments()?;
    let (offset, values) = (rows(&call, offset)?, unify(vec![value, default], "LAG or LEAD")?);
    let [value, default] = [0, 1].map(|index| values[index].expr.clone());
    let expr = if can_stream(&call, &offset) && default.as_literal().is_some() {
        frameless(call, streaming, vec![value, offset.expr, default])?
    } else {
        let args = vec![value, lit(call.ignore_nulls), backwards(offset)?.expr, default];
        frameless(call, Pick::Lag.udf(), args)?
    };
    let result = Typed::new(expr, values[0].sql_type).collated(values[0].collation);
    Ok(Typed { blanks: values[0].blanks || values[1].blanks, ..result })
}

fn at_edge(mut call: Call, streaming: Arc<WindowUDF>, pick: Pick) -> Result<Typed> {
    let value = call.argument(Some)?;
    Ok(value.with_expr(match call.ignore_nulls {
        true => framed(call, pick.udf(), vec![value.expr.clone(), lit(true), lit(1i64)])?,
        false => framed(call, streaming, vec![value.expr.clone()])?,
    }))
}

fn nth(mut call: Call) -> Result<Typed> {
    let [value, position] = call.arguments()?;
    let value = value.clone().coerce(value.sql_type)?;
    let position = positive(&call, position, "the position of NTH_VALUE")?;
    let (function, args) = match can_stream(&call, &position) {
        true => (nth_value::nth_value_udwf(), vec![value.expr.clone(), position.expr]),
        false => (Pick::Nth.udf(), vec![value.expr.clone(), lit(call.ignore_nulls), position.expr]),
    };
    Ok(value.with_expr(framed(call, function, args)?))
}

/// NULL where the total is 0.
fn ratio_to_report(mut call: Call) -> Result<Typed> {
    let total = Call { name: "sum", ..call.clone() }.bind()?.coerce(Double)?;
    let [value] = call.arguments()?;
    arithmetic(value.coerce(Double)?, Arithmetic::Divide, crate::functions::null_if(total, Typed::integer(0))?)
}

/// Whether DataFusion's own function, which need not hold a whole partition, gives the answer.
fn can_stream(call: &Call, rows: &Typed) -> bool {
    !call.ignore_nulls && rows.constant_integer().is_some_and(|rows| (0..=i32::MAX.into()).contains(&rows))
}

fn rows(call: &Call, count: Typed) -> Result<Typed> {
    if count.can_become(BigInt) { count.coerce(BigInt) } else { Err(no_such_function(call.name, &[count])) }
}

fn positive(call: &Call, count: Typed, what: &str) -> Result<Typed> {
    let count = rows(call, count)?;
    if count.constant_integer().is_some_and(|count| count < 1) { Err(below_one(what)) } else { Ok(count) }
}
