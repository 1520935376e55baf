//! Aggregates of SUPER values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use mayfly_catalog::Result;
use mayfly_catalog::SqlType::*;

use super::total::Total;
use super::{Aggregate, Call, Order};
use crate::Arithmetic;
use crate::functions::documents::math::{PLAINEST, compute};
use crate::functions::overflow;
use crate::rules::Typed;
use crate::types::MAX_PRECISION;
use crate::values::document::{Number, Value, Writer};

/// Gives the function's own rule an argument that it knows, in place of a SUPER one.
pub(super) fn dynamically(mut call: Call, bind: fn(Call) -> Result<Typed>) -> Result<Typed> {
    for Order { value, .. } in call.order.iter_mut().filter(|order| order.value.sql_type == Super) {
        match call.name {
            "percentile_cont" => *value = value.clone().coerce(Double)?,
            "percentile_disc" => *value = value.clone().unless_null(),
            _ => {}
        }
    }
    let Some(value) = call.args.first().filter(|value| value.sql_type == Super).cloned() else { return bind(call) };
    call.args[0] = match call.name {
        "sum" | "avg" => {
            let aggregate = if call.name == "sum" { Aggregate::Sum } else { Aggregate::Avg };
            let [value] = call.arguments()?;
            let value = if call.distinct { PLAINEST.apply([value], Super) } else { value };
            return Ok(Typed::new(call.finish(aggregate.udf(), vec![value.expr])?, Super));
        }
        "listagg" | "string_agg" => {
            let text = value.clone().into_text()?;
            let own = call.order.iter_mut().filter(|order| call.distinct && order.value.expr == value.expr);
            own.for_each(|order| order.value = text.clone());
            text
        }
        "bool_and" | "bool_or" | "every" => value.coerce(Boolean)?,
        "bit_and" | "bit_or" => value.coerce(BigInt)?,
        name if ["stddev", "var", "median", "ratio"].iter().any(|start| name.starts_with(start)) => {
            value.coerce(Double)?
        }
        "count" | "min" | "max" | "any_value" => value.unless_null(),
        _ if call.ignore_nulls => value.unless_null(),
        _ => value,
    };
    bind(call)
}

/// The total of the numbers among some SUPER values. Its partial state is the sum as a SUPER value, which is NULL once
/// it has overflowed, and the count.
#[derive(Debug, Clone, Copy)]
pub(super) struct Dynamic {
    sum: Option<Number>,
    count: i64,
}

impl Default for Dynamic {
    fn default() -> Self {
        Self { sum: Some(Number::integer(0)), count: 0 }
    }
}

impl Total for Dynamic {
    fn each_value(values: &ArrayRef, mut visit: impl FnMut(usize, Self)) {
        for (row, number) in numbers(values).enumerate() {
            visit(row, if number.is_some() { Self { sum: number, count: 1 } } else { Self::default() });
        }
    }

    fn each_state(state: &[ArrayRef], mut visit: impl FnMut(usize, Self)) {
        let counts = state[1].as_primitive::<Int64Type>().values();
        numbers(&state[0]).enumerate().for_each(|(row, sum)| visit(row, Self { sum, count: counts[row] }));
    }

    fn merge(&mut self, other: Self) {
        self.sum = self.sum.zip(other.sum).and_then(|(own, other)| compute(own, Arithmetic::Add, other).ok());
        self.count += other.count;
    }

    fn state(totals: &[Self]) -> Vec<ArrayRef> {
        let Ok(sums) = Writer::column(totals.len(), |row, out| {
            totals[row].sum.into_iter().for_each(|sum| out.number(sum));
            Ok::<_, std::convert::Infallible>(())
        });
        vec![sums, Arc::new(Int64Array::from_iter_values(totals.iter().map(|total| total.count)))]
    }

    fn results(totals: &[Self], aggregate: Aggregate, _: &DataType) -> Result<ArrayRef> {
        Writer::column(totals.len(), |row, out| {
            let Self { sum, count } = totals[row];
            let sum = sum.ok_or_else(|| overflow(&DataType::Decimal128(MAX_PRECISION, 0)))?;
            match (aggregate, sum) {
                _ if count == 0 => {}
                // As the average of a column does, it keeps the scale and drops the rest.
                (Aggregate::Avg, Number::Exact { digits, scale }) => {
                    out.number(Number::Exact { digits: digits / i128::from(count), scale })
                }
                (Aggregate::Avg, Number::Float(sum)) => out.number(Number::Float(sum / count as f64)),
                _ => out.number(sum),
            }
            Ok(())
        })
    }
}

fn numbers(values: &dyn Array) -> impl Iterator<Item = Option<Number>> {
    values.as_binary_view().iter().map(|value| Value::of(value?).number())
}
