//! How joins may be spread over tasks, and made to spill.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode, SortMergeJoinExec,
};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use crate::Plan;
use crate::branches::count;
use crate::chain::ChainExec;

/// Shuffles both sides of a hash join that cannot share its build side. It runs before distribution is enforced.
#[derive(Debug)]
pub struct RepartitionUnsharedJoins;

impl PhysicalOptimizerRule for RepartitionUnsharedJoins {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(|node| match node.downcast_ref::<HashJoinExec>() {
            // One NULL anywhere decides a null-aware join's whole result, so it stays in one task.
            Some(join) if !join.null_aware && !shares_build_side(&node) => {
                let partitioned = join.builder().with_partition_mode(PartitionMode::Partitioned).recompute_properties();
                partitioned.build_exec().map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        })
        .data()
    }

    fn name(&self) -> &str {
        "repartition_unshared_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Whether the output depends on one row at a time of the input at `side`. Otherwise it has rows of the other side that
/// found no match, or found any, which no task can know from a part of this side.
pub fn goes_by_rows_of(kind: JoinType, side: usize) -> bool {
    match kind {
        JoinType::Inner => true,
        JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => side == 0,
        JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => side == 1,
        JoinType::Full => false,
    }
}

/// Whether `node` is a join that collects its first input, and may give every task its own copy of it.
pub(crate) fn shares_build_side(node: &Plan) -> bool {
    if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        return join.mode == PartitionMode::CollectLeft && goes_by_rows_of(join.join_type, 1) && !join.null_aware;
    }
    node.is::<CrossJoinExec>()
        || node.downcast_ref::<NestedLoopJoinExec>().is_some_and(|join| goes_by_rows_of(*join.join_type(), 1))
}

/// The same plan with sort-merge joins, which can spill where hash joins cannot.
pub(crate) fn with_spilling_joins(plan: Plan) -> Result<Plan> {
    plan.transform_up(|node| {
        let Some(join) = node.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) else {
            return Ok(Transformed::no(node));
        };
        let left = match count(&join.right) {
            partitions if partitions == count(&join.left) => join.left.clone(),
            partitions if shares_build_side(&node) => {
                Arc::new(ChainExec::new(join.left.clone(), vec![0], 1, partitions))
            }
            _ => return Ok(Transformed::no(node)),
        };
        Ok(Transformed::yes(sorted(sort_merge(join, left)?, node.output_ordering().cloned())))
    })
    .data()
}

/// Sorts each partition, if there is an `order`.
pub(crate) fn sorted(plan: Plan, order: Option<LexOrdering>) -> Plan {
    match order {
        Some(order) => Arc::new(SortExec::new(order, plan).with_preserve_partitioning(true)),
        None => plan,
    }
}

/// The column of `plan` at a place, with its name, for a projection.
pub(crate) fn column_of(plan: &Plan, at: usize) -> (Arc<dyn PhysicalExpr>, String) {
    let name = plan.schema().field(at).name().clone();
    (Arc::new(Column::new(&name, at)), name)
}

fn sort_merge(join: &HashJoinExec, left: Plan) -> Result<Plan> {
    let options = SortOptions::default();
    let terms = |(left, right)| (PhysicalSortExpr::new(left, options), PhysicalSortExpr::new(right, options));
    let (left_keys, right_keys): (Vec<_>, Vec<_>) = join.on.iter().cloned().map(terms).unzip();
    let mut plan: Plan = Arc::new(SortMergeJoinExec::try_new(
        sorted(left, LexOrdering::new(left_keys)),
        sorted(join.right.clone(), LexOrdering::new(right_keys)),
        join.on.clone(),
        join.filter.clone(),
        join.join_type,
        vec![options; join.on.len()],
        join.null_equality,
    )?);
    if let Some(kept) = &join.projection {
        plan = Arc::new(ProjectionExec::try_new(kept.iter().map(|at| column_of(&plan, *at)), plan.clone())?);
    }
    Ok(match join.fetch() {
        Some(rows) => Arc::new(LocalLimitExec::new(plan, rows)),
        None => plan,
    })
}
