//! The pieces from which a subquery's joins are built.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::*;

use crate::bind::{Binder, from};

pub(super) type Plan = Arc<LogicalPlan>;

pub(super) fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

/// Those columns of a plan that the expressions read.
pub(super) fn read_by<'e>(exprs: impl IntoIterator<Item = &'e Expr>, plan: &LogicalPlan) -> Vec<Expr> {
    let read: HashSet<_> = exprs.into_iter().flat_map(Expr::column_refs).collect();
    plan.schema().columns().into_iter().filter(|own| read.contains(own)).map(Expr::Column).collect()
}

pub(super) fn project(input: Plan, exprs: impl IntoIterator<Item = Expr>) -> Result<Plan> {
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(exprs.into_iter().collect(), input)?)))
}

pub(super) fn filter(input: Plan, terms: Vec<Expr>) -> Result<Plan> {
    match conjunction(terms) {
        Some(condition) => Ok(Arc::new(LogicalPlan::Filter(Filter::try_new(condition, input)?))),
        None => Ok(input),
    }
}

pub(super) fn join(left: Plan, right: Plan, kind: JoinType, condition: Option<Expr>) -> Result<Plan> {
    from::join(left, right, kind, Vec::new(), condition).map(Arc::new)
}

/// One row for each combination of the keys. With no keys, that is any one row.
pub(super) fn distinct(input: Plan, keys: Vec<Expr>) -> Result<Plan> {
    Ok(Arc::new(match keys.is_empty() {
        true => LogicalPlan::Limit(Limit { skip: None, fetch: Some(Box::new(lit(1i64))), input }),
        false => LogicalPlan::Aggregate(Aggregate::try_new(input, keys, Vec::new())?),
    }))
}

/// Replaces columns and parameters.
pub(super) fn substitute(expr: Expr, replacements: &HashMap<Expr, Expr>) -> Result<Expr> {
    let replaced = expr.transform_up(|node| {
        let is_leaf = matches!(node, Expr::Column(_) | Expr::OuterReferenceColumn(..));
        Ok(is_leaf.then(|| replacements.get(&node)).flatten().cloned().map_or(Transformed::no(node), Transformed::yes))
    });
    Ok(replaced?.data)
}

/// Equalities under which NULL matches NULL. `left` is of `schema`. Each value gives two keys, neither of them ever
/// NULL, because DataFusion has one rule for NULLs in all the keys of a join.
pub(super) fn are_same(left: &[Expr], right: &[Expr], schema: &DFSchema) -> Result<Vec<Expr>> {
    let mut tests = Vec::new();
    for (left, right) in left.iter().zip(right) {
        let filler = lit(ScalarValue::new_default(&left.get_type(schema)?)?);
        let filled = |value: &Expr| when(value.clone().is_null(), filler.clone()).otherwise(value.clone());
        let flag = |value: &Expr| when(value.clone().is_null(), lit(1i16)).otherwise(lit(0i16));
        tests.extend([filled(left)?.eq(filled(right)?), flag(left)?.eq(flag(right)?)]);
    }
    Ok(tests)
}

/// An aggregate's `result` after a left join, which has made it NULL where there were no rows. A count is then 0.
pub(super) fn with_empty_value(result: Expr, call: &Expr, schema: &DFSchema) -> Result<Expr> {
    let Expr::AggregateFunction(call) = call.clone().unalias() else { return internal_err!("not an aggregate") };
    let empty = match call.func.name() {
        "grouping" => ScalarValue::from(i32::MAX >> (31 - call.params.args.len())),
        _ => call.func.default_value(&result.get_type(schema)?)?,
    };
    if empty.is_null() { Ok(result) } else { when(result.clone().is_null(), lit(empty)).otherwise(result) }
}

/// A window node whose functions start anew for each value of the keys.
pub(super) fn window_within(input: Plan, calls: Vec<Expr>, keys: &[Expr]) -> Result<Plan> {
    let partitioned = calls.into_iter().map(|call| {
        let call = call.transform(|node| {
            let Expr::WindowFunction(mut window) = node else { return Ok(Transformed::no(node)) };
            window.params.partition_by.splice(..0, keys.iter().cloned());
            Ok(Transformed::yes(Expr::WindowFunction(window)))
        });
        Ok(call?.data)
    });
    Ok(Arc::new(LogicalPlan::Window(Window::try_new(partitioned.collect::<Result<_>>()?, input)?)))
}

/// The order in which a limit counts.
pub(super) fn order_under(limit: &Limit) -> &[SortExpr] {
    if let LogicalPlan::Sort(sort) = limit.input.as_ref() { &sort.expr } else { &[] }
}

impl Binder<'_> {
    /// Applies a limit to the rows of each value of the keys.
    pub(super) fn limit_within(
        &mut self,
        input: Plan,
        limit: &Limit,
        order: Vec<SortExpr>,
        keys: &[Expr],
    ) -> Result<Plan> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) = (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return internal_err!("a limit is not constant");
        };
        let (numbered, number) = self.numbered(input, keys.to_vec(), order)?;
        let last = fetch.map(|fetch| number.clone().lt_eq(lit((skip + fetch) as i64)));
        filter(numbered, [number.gt(lit(skip as i64))].into_iter().chain(last).collect())
    }
}
