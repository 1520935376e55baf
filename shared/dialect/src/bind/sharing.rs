//! A plan that is used twice is copied, and runs twice. Where the two runs could differ, one is shared instead.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Volatility};

use super::Binder;
use super::cost::visit;
use crate::functions::keys::FENCE;
use crate::operators::{Marked, Purpose};

impl Binder<'_> {
    /// A plan whose copies all give the same rows.
    pub(super) fn repeatable(&mut self, plan: Arc<LogicalPlan>) -> Arc<LogicalPlan> {
        let mut differs = false;
        // The closure cannot fail.
        let _ = plan.apply_with_subqueries(|node| {
            differs |= may_differ(node);
            Ok(if differs || shared_id(node).is_some() { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
        });
        if differs { self.shared(plan) } else { plan }
    }

    pub(super) fn shared(&mut self, input: Arc<LogicalPlan>) -> Arc<LogicalPlan> {
        self.shared_plans += 1;
        Arc::new(Marked { purpose: Purpose::Shared(self.shared_plans), input }.into())
    }
}

/// Gives the optimiser back the plans that have turned out to run only once.
pub(super) fn unshare_single_uses(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut runs: HashMap<usize, usize> = HashMap::new();
    plan.apply_with_subqueries(|node| {
        shared_id(node).into_iter().for_each(|id| *runs.entry(id).or_default() += 1);
        // What stays the same from one step of a recursion to the next has a use in each.
        if let LogicalPlan::RecursiveQuery(recursion) = node {
            let is_work = |part: &LogicalPlan| {
                Ok(matches!(part, LogicalPlan::TableScan(scan) if scan.table_name.table() == recursion.name))
            };
            recursion.recursive_term.apply(|part| {
                if let Some(id) = shared_id(part)
                    && !part.exists(is_work)?
                {
                    *runs.entry(id).or_default() += 1;
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    if !runs.values().any(|runs| *runs == 1) {
        return Ok(plan);
    }
    let unshared = plan.transform_up_with_subqueries(|node| match Marked::of(&node) {
        Some(Marked { purpose: Purpose::Shared(id), input }) if runs[id] == 1 => {
            Ok(Transformed::yes(LogicalPlan::clone(input)))
        }
        _ => Ok(Transformed::no(node)),
    });
    Ok(unshared?.data)
}

fn shared_id(node: &LogicalPlan) -> Option<usize> {
    match Marked::of(node)?.purpose {
        Purpose::Shared(id) => Some(id),
        Purpose::Step { .. } => None,
    }
}

/// Limits and windows break ties as they please. A recursive query would not differ, but is too dear to repeat.
fn may_differ(node: &LogicalPlan) -> bool {
    let mut is_random = false;
    let _ = node.apply_expressions(|expr| {
        visit(expr, &mut |part| {
            is_random |= matches!(part, Expr::ScalarFunction(call)
                if call.func.signature().volatility == Volatility::Volatile && call.name() != FENCE.name);
        });
        Ok(TreeNodeRecursion::Continue)
    });
    match node {
        LogicalPlan::Limit(_) | LogicalPlan::Window(_) | LogicalPlan::RecursiveQuery(_) => true,
        LogicalPlan::Aggregate(aggregate) => is_random || depends_on_order(aggregate),
        _ => is_random,
    }
}

/// A sum of floats does, and so does a list.
fn depends_on_order(aggregate: &Aggregate) -> bool {
    let results = aggregate.schema.fields().iter().rev();
    aggregate.aggr_expr.iter().rev().zip(results).any(|(call, result)| {
        let is_exact = result.data_type().is_integer() || matches!(result.data_type(), DataType::Decimal128(..));
        match call.clone().unalias() {
            Expr::AggregateFunction(call) => match call.func.name() {
                "min" | "max" | "bool_and" | "bool_or" => false,
                "first_value" | "last_value" => true,
                _ => !is_exact,
            },
            _ => true,
        }
    })
}
