//! Joins in which NULL equals NULL, as for `IS NOT DISTINCT FROM`. DataFusion has one flag for all of a join's keys, and
//! two of its rules move keys from one join to another without regard to it.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::logical_expr::{LogicalPlan, Projection};
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use itertools::Itertools;

/// Makes keys of a join's equalities. Where the keys match NULLs, those equalities are also still tested.
#[derive(Debug)]
pub(crate) struct ExtractKeys(pub ExtractEquijoinPredicate);

impl OptimizerRule for ExtractKeys {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let filter = match &plan {
            LogicalPlan::Join(join) if matches_nulls(&plan) => join.filter.clone(),
            _ => return self.0.rewrite(plan, config),
        };
        let mut extracted = self.0.rewrite(plan, config)?;
        if let LogicalPlan::Join(join) = &mut extracted.data {
            (join.on, join.filter) = (join.on.drain(..).unique().collect(), filter);
        }
        Ok(extracted)
    }
}

/// Puts a projection between such a join and any filter or inner join beside it. DataFusion would otherwise take them
/// apart together, and give every key the flag of the topmost.
#[derive(Debug)]
pub(crate) struct SeparateJoins;

impl OptimizerRule for SeparateJoins {
    fn name(&self) -> &str {
        "separate_joins"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if !is_inner_join(&plan) && !matches!(plan, LogicalPlan::Filter(_)) {
            return Ok(Transformed::no(plan));
        }
        let is_special = matches_nulls(&plan);
        plan.map_children(|input| {
            if !is_inner_join(&input) || !is_special && !matches_nulls(&input) {
                return Ok(Transformed::no(input));
            }
            let schema = input.schema().clone();
            Ok(Transformed::yes(LogicalPlan::Projection(Projection::new_from_schema(Arc::new(input), schema))))
        })
    }
}

fn is_inner_join(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Join(join) if join.join_type == JoinType::Inner)
}

fn matches_nulls(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Join(join) if join.null_equality == NullEquality::NullEqualsNull)
}
