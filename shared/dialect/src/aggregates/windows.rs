//! Functions that exist only over a window.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number};
use datafusion::logical_expr::{Expr, WindowFrame, WindowFunctionDefinition, WindowUDF, cast, lit};
use mayfly_catalog::SqlType::{BigInt, Double};
use mayfly_catalog::{Error, Result, SqlState};

use super::{Bind, Call};
use crate::Arithmetic;
use crate::rules::Typed;
use crate::rules::coerce::unify;
use crate::rules::operators::arithmetic;

pub(super) const FUNCTIONS: &[(&[&str], Bind)] = &[
    (&["row_number"], |call| whole(ranking(call, row_number::row_number_udwf())?)),
    (&["rank"], |call| whole(ranking(call, rank::rank_udwf())?)),
    (&["dense_rank"], |call| whole(ranking(call, rank::dense_rank_udwf())?)),
    (&["percent_rank"], |call| Ok(Typed::new(ranking(call, rank::percent_rank_udwf())?, Double))),
    (&["cume_dist"], |call| Ok(Typed::new(ranking(call, cume_dist::cume_dist_udwf())?, Double))),
    (&["ntile"], tiles),
    (&["lag"], |call| shifted(call, lead_lag::lag_udwf())),
    (&["lead"], |call| shifted(call, lead_lag::lead_udwf())),
    (&["first_value"], |call| at_edge(call, nth_value::first_value_udwf())),
    (&["last_value"], |call| at_edge(call, nth_value::last_value_udwf())),
    (&["nth_value"], nth),
    (&["ratio_to_report"], ratio_to_report),
];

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
    call.finish_window(WindowFunctionDefinition::WindowUDF(function), args)
}

fn tiles(mut call: Call) -> Result<Typed> {
    let [count] = call.arguments()?;
    let count = constant(&count, 1, "the number of groups of NTILE")?;
    whole(frameless(call, ntile::ntile_udwf(), vec![count])?)
}

fn shifted(mut call: Call, function: Arc<WindowUDF>) -> Result<Typed> {
    let defaults = [Typed::integer(1), Typed::untyped_null()];
    call.args.extend(defaults.into_iter().skip(call.args.len().wrapping_sub(1)));
    let [value, offset, default] = call.arguments()?;
    let offset = constant(&offset, 0, "the offset of LAG or LEAD")?;
    let values = unify(vec![value, default], "LAG or LEAD")?;
    if values[1].constant().is_none() {
        return Err(Error::unsupported("LAG or LEAD with a default that is not a constant"));
    }
    let expr = frameless(call, function, vec![values[0].expr.clone(), offset, values[1].expr.clone()])?;
    Ok(Typed { blanks: values[0].blanks || values[1].blanks, ..Typed::new(expr, values[0].sql_type) })
}

fn at_edge(mut call: Call, function: Arc<WindowUDF>) -> Result<Typed> {
    let value = call.argument(Some)?;
    Ok(value.with_expr(call.finish_window(WindowFunctionDefinition::WindowUDF(function), vec![value.expr.clone()])?))
}

fn nth(mut call: Call) -> Result<Typed> {
    let [value, position] = call.arguments()?;
    let args = vec![value.expr.clone(), constant(&position, 1, "the position of NTH_VALUE")?];
    let expr = call.finish_window(WindowFunctionDefinition::WindowUDF(nth_value::nth_value_udwf()), args)?;
    Ok(Typed { blanks: value.blanks, ..Typed::new(expr, value.sql_type) })
}

/// NULL where the total is 0.
fn ratio_to_report(mut call: Call) -> Result<Typed> {
    let total = Call { name: "sum", ..call.clone() }.bind()?.coerce(Double)?;
    let [value] = call.arguments()?;
    let divisor = crate::functions::call("nullif", vec![total, Typed::integer(0)], &Default::default())?;
    arithmetic(value.coerce(Double)?, Arithmetic::Divide, divisor)
}

fn constant(value: &Typed, least: i64, what: &str) -> Result<Expr> {
    match value.constant_integer() {
        Some(value) if (least..=i32::MAX.into()).contains(&value) => Ok(lit(value)),
        Some(_) => Err(Error::new(
            SqlState::INVALID_PARAMETER_VALUE,
            format!("{what} must be between {least} and {}", i32::MAX),
        )),
        None => Err(Error::unsupported(format!("anything but a constant integer as {what}"))),
    }
}
