//! A grouping as states that can be merged: AVG is a total and a count, and each of those is a sum of its parts.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, not_impl_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, cast, lit};
use mayfly_dialect::{Aggregate as Own, finished_total};

use crate::plans::{at, columns, null, project, when};

/// A BIGINT has at most this many digits.
const INTEGER_DIGITS: u8 = 19;

/// Its plans have the keys and then the states as columns.
pub struct Groups {
    /// Over the grouped rows.
    pub keys: Vec<Expr>,
    /// The first counts the rows.
    pub states: Vec<State>,
    /// Each of the grouping's own columns, from the keys and the states.
    pub results: Vec<Expr>,
}

#[derive(PartialEq)]
pub struct State {
    pub call: AggregateFunction,
    pub kind: Kind,
    pub data_type: DataType,
}

/// What becomes of a state when rows leave its group.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Theirs is taken from it.
    Exact,
    /// It stands unless theirs is the same.
    Extreme,
    /// It must be computed again. A sum of floats would keep the rounding errors of what has left.
    Lossy,
}

impl Groups {
    /// Fails as not implemented, with the cause, if some aggregate has no such states.
    pub fn of(aggregate: &Aggregate) -> Result<Self> {
        if matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) {
            return not_impl_err!("it has ROLLUP, CUBE or GROUPING SETS");
        }
        let (keys, schema) = (aggregate.group_expr.clone(), aggregate.input.schema());
        let mut groups = Self { results: (0..keys.len()).map(at).collect(), keys, states: Vec::new() };
        groups.count(lit(1i64), None, schema)?;
        for call in &aggregate.aggr_expr {
            let result = groups.split(call.clone().unalias(), schema)?;
            groups.results.push(result);
        }
        Ok(groups)
    }

    pub fn width(&self) -> usize {
        self.keys.len() + self.states.len()
    }

    pub fn has_rows(&self) -> Expr {
        at(self.keys.len()).gt(lit(0i64))
    }

    /// Each with its place.
    pub fn inexact(&self) -> impl Iterator<Item = (usize, &State)> {
        (self.keys.len()..).zip(&self.states).filter(|(_, state)| state.kind != Kind::Exact)
    }

    pub fn of_rows(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        aggregate(rows, self.keys.clone(), self.states.iter().map(|it| Expr::AggregateFunction(it.call.clone())))
    }

    /// Over the groups of rows that have left: what takes them out of the exact states, and leaves the others.
    pub fn negated(&self) -> Result<Vec<Expr>> {
        let state = |(place, state): (usize, &State)| match state.kind {
            Kind::Exact => Ok(Expr::Negative(Box::new(at(place)))),
            _ => null(&state.data_type),
        };
        (0..self.keys.len()).map(at).map(Ok).chain((self.keys.len()..).zip(&self.states).map(state)).collect()
    }

    /// One row for each group of `parts`. `more` are further aggregates.
    pub fn merged(&self, parts: LogicalPlan, more: Vec<Expr>) -> Result<LogicalPlan> {
        let merges = (self.keys.len()..).zip(&self.states).map(|(place, state)| state.merge(at(place)));
        aggregate(parts, (0..self.keys.len()).map(at).collect(), merges.chain(more))
    }

    fn split(&mut self, whole: Expr, schema: &DFSchema) -> Result<Expr> {
        let returns = whole.get_type(schema)?;
        let Expr::AggregateFunction(mut call) = whole else { return not_impl_err!("it has an unknown aggregate") };
        if call.params.distinct {
            return not_impl_err!("it has an aggregate of DISTINCT values");
        }
        let (value, filter) = (call.params.args.first().cloned().unwrap_or_default(), call.params.filter.clone());
        match (Own::of(&call.func), call.func.name()) {
            (Some(own @ (Own::Sum | Own::Avg)), _) => {
                let (summed, kind) = match returns {
                    DataType::Int64 => (cast(value.clone(), DataType::Decimal128(INTEGER_DIGITS, 0)), Kind::Exact),
                    DataType::Decimal128(..) => (value.clone(), Kind::Exact),
                    DataType::Float64 => (value.clone(), Kind::Lossy),
                    _ => return not_impl_err!("it adds up intervals"),
                };
                if let Expr::AggregateFunction(sum) = Own::Sum.call(summed) {
                    (call.func, call.params.args) = (sum.func, sum.params.args);
                }
                let total = self.state(call, kind, schema)?;
                Ok(finished_total(total, self.count(value, filter, schema)?, own == Own::Avg, returns))
            }
            // A merge of no groups is NULL.
            (_, "count") => self.count(value, filter, schema).map(|it| when(it.clone().is_null(), lit(0i64), Some(it))),
            (Some(Own::FloatMin | Own::FloatMax), _) | (_, "min" | "max" | "bool_and" | "bool_or") => {
                self.state(call, Kind::Extreme, schema)
            }
            (_, "bit_and" | "bit_or") => self.state(call, Kind::Lossy, schema),
            _ => not_impl_err!("it has an aggregate other than COUNT, SUM, AVG, MIN, MAX, BOOL_AND and the like"),
        }
    }

    fn count(&mut self, value: Expr, filter: Option<Box<Expr>>, schema: &DFSchema) -> Result<Expr> {
        let value = if value.nullable(schema)? { value } else { lit(1i64) };
        self.state(
            AggregateFunction::new_udf(count_udaf(), vec![value], false, filter, vec![], None),
            Kind::Exact,
            schema,
        )
    }

    fn state(&mut self, call: AggregateFunction, kind: Kind, schema: &DFSchema) -> Result<Expr> {
        let state = State { data_type: Expr::AggregateFunction(call.clone()).get_type(schema)?, call, kind };
        let place = self.states.iter().position(|known| *known == state).unwrap_or_else(|| {
            self.states.push(state);
            self.states.len() - 1
        });
        Ok(at(self.keys.len() + place))
    }
}

impl State {
    pub fn merge(&self, parts: Expr) -> Expr {
        if self.kind == Kind::Exact { Own::Sum.call(parts) } else { self.call.func.call(vec![parts]) }
    }
}

pub fn aggregate(input: LogicalPlan, keys: Vec<Expr>, calls: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    let calls = calls.into_iter().zip(0..).map(|(call, place)| call.alias(format!("state##{place}"))).collect();
    let groups = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), keys, calls)?);
    project(groups.clone(), columns(&groups))
}
