//! What a materialized view needs to find its stored rows, and to turn stored totals into results.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray, Decimal128Array, Float64Array, Int64Array};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use arrow::row::Rows;
use datafusion::logical_expr::Expr;
use mayfly_catalog::{Result, checksum};

use super::kernel::{Args, Kernel};
use super::keys::without_negative_zero;
use super::ranked::sortable;
use super::{Function, overflow};
use crate::values::number::one_nan;

pub(super) const FUNCTIONS: &[Function] =
    &[Function::hidden(ROW_BYTES), Function::hidden(ROW_HASH), Function::hidden(TOTAL), Function::hidden(MEAN)];

const ROW_BYTES: Kernel = Kernel::new("row_bytes", |args| {
    Ok(Arc::new(BinaryViewArray::from_iter_values(rows(args, |values| values)?.iter().map(|row| row.data()))))
})
.seeing_nulls();

const ROW_HASH: Kernel = Kernel::new("row_hash", |args| {
    let rows = rows(args, without_negative_zero)?;
    Ok(Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| checksum(row.data()) as i64))))
})
.seeing_nulls();

const TOTAL: Kernel = Kernel::new("total_of", |args| finish(args, |_| 1));
const MEAN: Kernel = Kernel::new("mean_of", |args| finish(args, |count| count));

/// Bytes that are equal only if all the values are the very same, NULLs too.
pub fn row_bytes(values: Vec<Expr>) -> Expr {
    ROW_BYTES.udf(Some(DataType::BinaryView)).call(values)
}

/// The same for rows that group together. It may change with [`arrow::ARROW_VERSION`].
pub fn row_hash(values: Vec<Expr>) -> Expr {
    ROW_HASH.udf(Some(DataType::Int64)).call(values)
}

/// What SUM or AVG gives for `count` values that come to `total`, which is a float or a decimal of the result's scale.
pub fn finished_total(total: Expr, count: Expr, is_mean: bool, returns: DataType) -> Expr {
    if is_mean { MEAN } else { TOTAL }.udf(Some(returns)).call(vec![total, count])
}

fn rows(args: &Args, prepare: fn(ArrayRef) -> ArrayRef) -> Result<Rows> {
    let columns = (0..args.arrays.len()).map(|at| Ok((prepare(args.column(at)?), SortOptions::default())));
    sortable(&columns.collect::<Result<Vec<_>>>()?)
}

fn finish(args: &Args, divisor: fn(i64) -> i64) -> Result<ArrayRef> {
    let (totals, counts) = (args.column(0)?, args.values::<Int64Type>(1));
    let divisors = (0..args.rows).map(|row| (args.is_valid(row) && counts(row) > 0).then(|| divisor(counts(row))));
    if let Some(totals) = totals.as_primitive_opt::<Float64Type>() {
        let results = divisors.zip(totals.values()).map(|(divisor, total)| Some(one_nan(total / divisor? as f64)));
        return Ok(Arc::new(results.collect::<Float64Array>()));
    }
    let totals = totals.as_primitive::<Decimal128Type>().values();
    let results = divisors.zip(totals).map(|(divisor, total)| Some(total / i128::from(divisor?)));
    if args.returns != DataType::Int64 {
        return Ok(Arc::new(results.collect::<Decimal128Array>().with_data_type(args.returns.clone())));
    }
    let narrowed = results.map(|result| result.map(i64::try_from).transpose().map_err(|_| overflow(&args.returns)));
    Ok(Arc::new(narrowed.collect::<Result<Int64Array>>()?))
}
