//! DataFusion's optimiser, without the steps in which it changes answers.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, FunctionalDependencies, Result};
use datafusion::logical_expr::{Aggregate, Expr, Join, LogicalPlan, Projection, Window};
use datafusion::optimizer::eliminate_cross_join::EliminateCrossJoin;
use datafusion::optimizer::eliminate_duplicated_expr::EliminateDuplicatedExpr;
use datafusion::optimizer::eliminate_join::EliminateJoin;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};

use crate::null_keys::{ExtractKeys, SeparateJoins};

pub(crate) fn rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    let trusting: [&dyn OptimizerRule; 3] =
        [&EliminateJoin::new(), &EliminateDuplicatedExpr::new(), &OptimizeProjections::new()];
    let mut rules: Vec<Arc<dyn OptimizerRule + Send + Sync>> = Vec::new();
    for rule in Optimizer::new().rules {
        if trusting.iter().any(|other| other.name() == rule.name()) {
            rules.push(Arc::new(ForgetDependencies));
        }
        if rule.name() == EliminateCrossJoin::new().name() {
            rules.push(Arc::new(SeparateJoins));
        }
        if rule.name() == ExtractEquijoinPredicate::new().name() {
            rules.push(Arc::new(ExtractKeys(ExtractEquijoinPredicate::new())));
        } else if rule.name() == PushDownFilter::new().name() {
            rules.push(Arc::new(PushFiltersToTotals(PushDownFilter::new())));
        } else {
            rules.push(rule);
        }
    }
    rules
}

/// DataFusion infers that the key of a grouped subquery determines every column of a later aggregation, even across a
/// join, and then drops the other columns from GROUP BY and ORDER BY. So its rules are left no such inferences to use.
#[derive(Debug)]
struct ForgetDependencies;

impl OptimizerRule for ForgetDependencies {
    fn name(&self) -> &str {
        "forget_dependencies"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, mut plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        match &mut plan {
            LogicalPlan::Aggregate(Aggregate { schema, .. })
            | LogicalPlan::Join(Join { schema, .. })
            | LogicalPlan::Projection(Projection { schema, .. })
            | LogicalPlan::SubqueryAlias(datafusion::logical_expr::SubqueryAlias { schema, .. })
            | LogicalPlan::Unnest(datafusion::logical_expr::Unnest { schema, .. })
            | LogicalPlan::Window(Window { schema, .. })
                if !schema.functional_dependencies().is_empty() =>
            {
                *schema =
                    Arc::new(DFSchema::clone(schema).with_functional_dependencies(FunctionalDependencies::empty())?);
                Ok(Transformed::yes(plan))
            }
            _ => Ok(Transformed::no(plan)),
        }
    }
}

/// Pushes filters down as far as a grand total, and no further. DataFusion would move a condition that reads no column
/// beneath it, where rejecting every row still leaves the total's own. A random condition stays above any groups.
/// Nothing passes our own nodes.
#[derive(Debug)]
struct PushFiltersToTotals(PushDownFilter);

impl OptimizerRule for PushFiltersToTotals {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let (mut below, mut is_random) = (&plan, false);
        while let LogicalPlan::Filter(filter) = below {
            is_random |= filter.predicate.is_volatile();
            below = &filter.input;
        }
        match below {
            LogicalPlan::Aggregate(aggregate)
                if is_random || matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)]) =>
            {
                Ok(Transformed::no(plan))
            }
            LogicalPlan::Extension(_) => Ok(Transformed::no(plan)),
            LogicalPlan::Unnest(_) if is_random => Ok(Transformed::no(plan)),
            _ => self.0.rewrite(plan, config),
        }
    }
}
