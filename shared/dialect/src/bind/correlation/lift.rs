//! Moves the conditions that read parameters to the top of a subquery, where they become those of a join.
//!
//! Any condition can pass a projection or an inner join. Only an equality can pass a grouping, a window or a limit,
//! which is then done for each value of its inner side:
//!
//! ```text
//! max(x) of b where b.k = $k    =>    (k, max(x) of b grouped by k) where k = $k
//! ```

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::*;

use super::is_correlated;
use super::plans::{Plan, columns, filter, order_under, project, read_by, substitute, window_within};
use crate::bind::{Binder, column, from};
use crate::rules::shields::may_fail;

/// A plan that reads no parameters, and the conditions that pick from it the rows for one set of arguments.
pub(super) struct Lifted {
    pub plan: Plan,
    pub conditions: Vec<Expr>,
}

impl Binder<'_> {
    /// `None` if some parameter is in a place from which it cannot be lifted.
    pub(super) fn lift(&mut self, plan: &Plan) -> Result<Option<Lifted>> {
        if !is_correlated(plan) {
            return Ok(Some(Lifted { plan: plan.clone(), conditions: Vec::new() }));
        }
        match plan.as_ref() {
            LogicalPlan::Filter(node) => self.lift(&node.input)?.map_or(Ok(None), |input| lift_filter(node, input)),
            LogicalPlan::Join(node) => self.lift_join(node),
            _ if plan.expressions().iter().any(holds_back) => Ok(None),
            LogicalPlan::Sort(node) => self.lift(&node.input),
            LogicalPlan::Projection(node) => {
                self.lift(&node.input)?.map(|input| self.lift_projection(node, input)).transpose()
            }
            LogicalPlan::Aggregate(node) if !node.group_expr.is_empty() => self.lift_groups(node),
            LogicalPlan::Window(node) => {
                self.lift_by_keys(&node.input, |_, input, keys| window_within(input, node.window_expr.clone(), &keys))
            }
            LogicalPlan::Limit(node) => self.lift_by_keys(&node.input, |binder, input, keys| {
                binder.limit_within(input, node, order_under(node).to_vec(), &keys)
            }),
            _ => Ok(None),
        }
    }

    /// A grand total loses its row for the arguments that match nothing.
    pub(super) fn lift_groups(&mut self, node: &Aggregate) -> Result<Option<Lifted>> {
        let has_sets = matches!(node.group_expr[..], [Expr::GroupingSet(_)]);
        if has_sets || node.aggr_expr.iter().any(holds_back) && is_correlated(&LogicalPlan::Aggregate(node.clone())) {
            return Ok(None);
        }
        self.lift_by_keys(&node.input, |_, input, keys| {
            let groups = Aggregate::try_new(input, [node.group_expr.clone(), keys].concat(), node.aggr_expr.clone())?;
            Ok(Arc::new(LogicalPlan::Aggregate(groups)))
        })
    }

    /// Makes a column of the inner side of each equality, and gives those columns. `None` if some other condition reads
    /// the plan.
    pub(super) fn keyed(&mut self, lifted: &Lifted) -> Result<Option<(Lifted, Vec<Expr>)>> {
        let (mut exprs, mut keys, mut conditions) = (columns(&lifted.plan), Vec::new(), Vec::new());
        for condition in &lifted.conditions {
            if !condition.any_column_refs() {
                conditions.push(condition.clone());
                continue;
            }
            let Some((inner, op, outer)) = as_equality(condition) else { return Ok(None) };
            let name = self.fresh("key");
            exprs.push(inner.clone().alias(&name));
            conditions.push(binary_expr(column(&name), op, outer.clone()));
            keys.push(column(&name));
        }
        Ok(Some((Lifted { plan: project(lifted.plan.clone(), exprs)?, conditions }, keys)))
    }

    fn lift_by_keys(
        &mut self,
        input: &Plan,
        node: impl FnOnce(&mut Self, Plan, Vec<Expr>) -> Result<Plan>,
    ) -> Result<Option<Lifted>> {
        let Some(lifted) = self.lift(input)? else { return Ok(None) };
        let Some((Lifted { plan, conditions }, keys)) = self.keyed(&lifted)? else { return Ok(None) };
        Ok(Some(Lifted { plan: node(self, plan, keys)?, conditions }))
    }

    /// The columns that the conditions read come along, under new names.
    fn lift_projection(&mut self, node: &Projection, input: Lifted) -> Result<Lifted> {
        let (mut exprs, mut renamed) = (node.expr.clone(), HashMap::new());
        for read in read_by(&input.conditions, &input.plan) {
            let name = self.fresh("inner");
            exprs.push(read.clone().alias(&name));
            renamed.insert(read, column(&name));
        }
        let conditions = input.conditions.into_iter().map(|condition| substitute(condition, &renamed));
        Ok(Lifted { plan: project(input.plan, exprs)?, conditions: conditions.collect::<Result<_>>()? })
    }

    /// Conditions come only from a side whose rows the join does not make up.
    fn lift_join(&mut self, node: &Join) -> Result<Option<Lifted>> {
        let (from_left, from_right) = match node.join_type {
            JoinType::Inner => (true, true),
            JoinType::Right => (false, true),
            JoinType::Full => (false, false),
            _ => (true, false),
        };
        if !from_left && is_correlated(&node.left)
            || !from_right && is_correlated(&node.right)
            || node.filter.as_ref().is_some_and(Expr::contains_outer)
        {
            return Ok(None);
        }
        let (Some(left), Some(right)) = (self.lift(&node.left)?, self.lift(&node.right)?) else { return Ok(None) };
        let plan = from::join(left.plan, right.plan, node.join_type, node.on.clone(), node.filter.clone())?;
        Ok(Some(Lifted { plan: Arc::new(plan), conditions: [left.conditions, right.conditions].concat() }))
    }
}

fn lift_filter(node: &Filter, mut input: Lifted) -> Result<Option<Lifted>> {
    let (lifted, plain): (Vec<Expr>, Vec<Expr>) =
        split_conjunction(&node.predicate).into_iter().cloned().partition(Expr::contains_outer);
    let is_guarded = !input.conditions.is_empty() && conjunction(plain.clone()).is_some_and(|plain| holds_back(&plain));
    if is_guarded || lifted.iter().any(Expr::is_volatile) {
        return Ok(None);
    }
    input.conditions.extend(lifted);
    Ok(Some(Lifted { plan: filter(input.plan, plain)?, ..input }))
}

/// Whether an expression reads a parameter, or may fail for a row that a lifted condition would have kept from it.
fn holds_back(expr: &Expr) -> bool {
    may_fail(expr) || expr.contains_outer()
}

/// The side that reads only the plan, the operator, and the side that reads only parameters.
fn as_equality(condition: &Expr) -> Option<(&Expr, Operator, &Expr)> {
    let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::IsNotDistinctFrom), right }) = condition
    else {
        return None;
    };
    let mut ways = [(left, right), (right, left)].into_iter();
    let (inner, outer) = ways.find(|(inner, outer)| !inner.contains_outer() && !outer.any_column_refs())?;
    Some((inner, *op, outer))
}
