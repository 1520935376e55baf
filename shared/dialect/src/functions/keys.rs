//! The forms in which values compare, for the types where that is not how they are held.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, IntervalMonthDayNanoType};
use datafusion::logical_expr::Expr;
use mayfly_catalog::Result;

use super::Function;
use super::kernel::{Args, Kernel};
use crate::values::interval;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::hidden(TRIM_BLANKS),
    Function::hidden(INTERVAL_SPAN),
    Function::hidden(ONE_ZERO),
    Function::hidden(OPAQUE),
    Function::hidden(FENCE),
];

pub(crate) const TRIM_BLANKS: Kernel = Kernel::new("trim_blanks", trim_blanks);

pub(crate) const INTERVAL_SPAN: Kernel = Kernel::new("interval_span", |args| {
    let value = args.values::<IntervalMonthDayNanoType>(0);
    args.map::<Decimal128Type>(|row| Ok(interval::span(value(row))))
});

pub(crate) const ONE_ZERO: Kernel = Kernel::new("one_zero", |args| args.column(0).map(without_negative_zero));

/// Gives its argument back, and hides it from the simplifier.
pub(crate) const OPAQUE: Kernel = Kernel::new("as_written", |args| args.column(0));

/// The same, but being volatile it also stops the optimiser from copying the argument into filters.
pub(crate) const FENCE: Kernel = Kernel::new("computed_once", |args| args.column(0)).volatile();

/// The text that `key` trims of its trailing blanks, if it is such a key.
pub fn trimmed_operand(key: &Expr) -> Option<&Expr> {
    match key {
        Expr::ScalarFunction(call) if call.name() == TRIM_BLANKS.name => call.args.first(),
        _ => None,
    }
}

/// Adding 0 turns -0 into 0, and changes nothing else.
pub(super) fn without_negative_zero(values: ArrayRef) -> ArrayRef {
    match values.data_type() {
        DataType::Float32 => Arc::new(values.as_primitive::<Float32Type>().unary::<_, Float32Type>(|it| it + 0.0)),
        DataType::Float64 => Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(|it| it + 0.0)),
        _ => values,
    }
}

fn trim_blanks(args: &Args) -> Result<ArrayRef> {
    let column = args.column(0)?;
    let values = column.as_string_view();
    if !values.iter().flatten().any(|value| value.ends_with(' ')) {
        return Ok(column);
    }
    Ok(Arc::new(values.iter().map(|value| value.map(|value| value.trim_end_matches(' '))).collect::<StringViewArray>()))
}
