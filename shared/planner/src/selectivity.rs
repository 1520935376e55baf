//! The share of the rows that a condition keeps. Values are taken to be spread evenly, and columns to be independent.

use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use crate::estimate::{Estimate, Values, number};

const UNKNOWN: f64 = 0.25;
const ORDERED: f64 = 0.4;
const LIKE: f64 = 0.1;
/// A function such as a date's year has far fewer values than its column.
const MAX_FUNCTION_VALUES: f64 = 25.0;

pub fn filter(input: &mut Estimate, condition: &Expr, schema: &DFSchema) {
    let mut narrowed = input.clone();
    let share = share(&mut narrowed, condition, schema);
    input.keep(share);
    for (values, narrowed) in input.columns.iter_mut().zip(narrowed.columns) {
        *values = Values { distinct: values.distinct.min(narrowed.distinct), ..narrowed };
    }
}

/// Also narrows what is known of the columns to what the condition allows, so that two bounds make one range.
pub fn share(known: &mut Estimate, condition: &Expr, schema: &DFSchema) -> f64 {
    let apart = |known: &Estimate, part| share(&mut known.clone(), part, schema);
    let either = |share: f64, negated: bool| if negated { 1.0 - share } else { share };
    match condition {
        Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => {
            split_conjunction(condition).into_iter().map(|term| share(known, term, schema)).product()
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            1.0 - (1.0 - apart(known, left)) * (1.0 - apart(known, right))
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match (left.column_refs().is_empty(), op.swap()) {
            (true, Some(swapped)) => compare(known, right, swapped, left, schema),
            _ => compare(known, left, *op, right, schema),
        },
        Expr::InList(list) if list.negated => 1.0 - among(&mut known.clone(), &list.expr, list.list.len(), schema),
        Expr::InList(list) => among(known, &list.expr, list.list.len(), schema),
        Expr::Like(like) => either(LIKE, like.negated),
        Expr::IsNull(value) | Expr::IsNotNull(value) => {
            let nulls = known.values(value, schema, 0.0).nulls;
            either(nulls.max(0.01), matches!(condition, Expr::IsNotNull(_)))
        }
        Expr::Not(inner) => (1.0 - apart(known, inner)).max(0.01),
        Expr::Column(_) => 0.5,
        _ => UNKNOWN,
    }
}

fn compare(known: &mut Estimate, left: &Expr, op: Operator, right: &Expr, schema: &DFSchema) -> f64 {
    let is_constant = right.column_refs().is_empty();
    let equal = |known: &mut Estimate| match is_constant {
        true => among(known, left, 1, schema),
        false => 1.0 / known.values(left, schema, 0.0).distinct.max(known.values(right, schema, 0.0).distinct),
    };
    match op {
        Operator::Eq | Operator::IsNotDistinctFrom => equal(known),
        Operator::NotEq | Operator::IsDistinctFrom => (1.0 - equal(&mut known.clone())).max(0.01),
        Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => {
            let bound = right.as_literal().and_then(number);
            let Some((values, bound)) = column(known, left, schema).zip(bound) else { return ORDERED };
            let Some((min, max)) = values.range else { return ORDERED };
            let (low, high) = match op {
                Operator::Lt => (min, max.min(bound - 1.0)),
                Operator::LtEq => (min, max.min(bound)),
                Operator::Gt => (min.max(bound + 1.0), max),
                _ => (min.max(bound), max),
            };
            let share = ((high - low + 1.0) / (max - min + 1.0)).clamp(0.0, 1.0);
            let present = 1.0 - std::mem::take(&mut values.nulls);
            (values.range, values.distinct) = (Some((low, high.max(low))), (values.distinct * share).max(1.0));
            share * present
        }
        _ => UNKNOWN,
    }
}

/// The share in which `value` is one of `count` constants.
fn among(known: &mut Estimate, value: &Expr, count: usize, schema: &DFSchema) -> f64 {
    let Some(values) = column(known, mayfly_dialect::trimmed_operand(value).unwrap_or(value), schema) else {
        return (count as f64 / known.values(value, schema, 0.0).distinct.min(MAX_FUNCTION_VALUES)).min(1.0);
    };
    let share = (count as f64 / values.distinct).min(1.0) * (1.0 - std::mem::take(&mut values.nulls));
    values.distinct = values.distinct.min(count as f64).max(1.0);
    share
}

fn column<'e>(known: &'e mut Estimate, value: &Expr, schema: &DFSchema) -> Option<&'e mut Values> {
    known.columns.get_mut(schema.maybe_index_of_column(value.try_as_col()?)?)
}
