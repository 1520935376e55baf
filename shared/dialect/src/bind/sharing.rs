//! A plan that is used twice is copied, and runs twice. One run is shared instead where the two could differ, and for
//! a WITH query that does more than filter a table.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Projection, Volatility};

use super::Binder;
use super::correlation::is_correlated;
use super::cost::visit;
use crate::functions::keys::FENCE;
use crate::operators::{Marked, Purpose};

impl Binder<'_> {
    /// A plan whose copies all give the same rows.
    pub(super) fn repeatable(&mut self, plan: Arc<LogicalPlan>) -> Arc<LogicalPlan> {
        if runs_may_differ(&plan) { self.shared(plan) } else { plan }
    }

    /// A WITH query's plan, whose copies share its joins and groupings. Each computes its own select list, for the rows
    /// that it keeps, so that none fails for a row that only another reads.
    pub(super) fn reusable(&mut self, plan: Arc<LogicalPlan>) -> Arc<LogicalPlan> {
        if let LogicalPlan::Projection(projection) = &*plan {
            let mut projection = Projection::clone(projection);
            projection.input = self.reusable(projection.input);
            return Arc::new(LogicalPlan::Projection(projection));
        }
        let mut is_costly = false;
        // The closure cannot fail.
        let _ = plan.apply(|node| {
            is_costly |= matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) | LogicalPlan::Join(_));
            Ok(if is_costly || shared_id(node).is_some() {
                TreeNodeRecursion::Jump
            } else {
                TreeNodeRecursion::Continue
            })
        });
        // Within a recursive query's step its rows may be others each time.
        let is_in_step = self.with_queries.iter().any(|with| with.level.is_some());
        if is_costly && !is_in_step && !is_correlated(&plan) { self.shared(plan) } else { plan }
    }

    pub(super) fn shared(&mut self, input: Arc<LogicalPlan>) -> Arc<LogicalPlan> {
        self.shared_plans += 1;
        Arc::new(Marked { purpose: Purpose::Shared(self.shared_plans), input }.into())
    }
}

/// Whether two runs of a plan could give different rows. What is shared within it runs once.
pub fn runs_may_differ(plan: &LogicalPlan) -> bool {
    let mut differs = false;
    // The closure cannot fail.
    let _ = plan.apply_with_subqueries(|node| {
        differs |= may_differ(node);
        Ok(if differs || shared_id(node).is_some() { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
    });
    differs
}

/// Gives the optimiser back the plans that have turned out to run only once.
pub(super) fn unshare_single_uses(plan: LogicalPlan) -> Result<LogicalPlan> {
    let (mut runs, mut entered) = (HashMap::<usize, usize>::new(), HashSet::new());
    plan.apply_with_subqueries(|node| {
        if let Some(id) = shared_id(node) {
            *runs.entry(id).or_default() += 1;
            // What is within it runs for only one of its copies.
            if !entered.insert(id) {
                return Ok(TreeNodeRecursion::Jump);
            }
        }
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
        Some(Marked { purpose: Purpose::Shared(id), input }) if runs.get(id) == Some(&1) => {
            Ok(Transformed::yes(LogicalPlan::clone(input)))
        }
        _ => Ok(Transformed::no(node)),
    });
    Ok(unshared?.data)
}

pub fn shared_id(node: &LogicalPlan) -> Option<usize> {
    match Marked::of(node)?.purpose {
        Purpose::Shared(id) => Some(id),
        Purpose::Step { .. } | Purpose::Estimated { .. } | Purpose::Secured => None,
    }
}

/// Whether the node's own expressions draw random values.
pub fn is_random(node: &LogicalPlan) -> bool {
    let mut is_random = false;
    let _ = node.apply_expressions(|expr| {
        visit(expr, &mut |part| {
            is_random |= matches!(part, Expr::ScalarFunction(call)
                if call.func.signature().volatility == Volatility::Volatile && call.name() != FENCE.name);
        });
        Ok(TreeNodeRecursion::Continue)
    });
    is_random
}

/// Limits and windows break ties as they please. A recursive query would not differ, but is too dear to repeat.
fn may_differ(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Limit(_) | LogicalPlan::Window(_) | LogicalPlan::RecursiveQuery(_) => true,
        LogicalPlan::Aggregate(aggregate) => is_random(node) || depends_on_order(aggregate),
        _ => is_random(node),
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
