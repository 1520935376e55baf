//! DISTSTYLE ALL: in a join, such a table is given to every task, and the other side is not shuffled.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use mayfly_stages::goes_by_rows_of;

use crate::nodes::{Plan, scan_of};

/// Stored columns of more than this would not fit in a task's hash table.
const MOST_BYTES: u64 = 64 << 20;

/// It runs once DataFusion has chosen its build sides, and before distribution is enforced.
#[derive(Debug)]
pub(crate) struct BroadcastReplicated;

impl PhysicalOptimizerRule for BroadcastReplicated {
    fn name(&self) -> &str {
        "broadcast_replicated"
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(|node| Ok(broadcast(&node)?.map_or(Transformed::no(node), Transformed::yes))).data()
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn broadcast(node: &Plan) -> Result<Option<Plan>> {
    let Some(join) = node.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) else { return Ok(None) };
    if goes_by_rows_of(join.join_type, 1) && (join.mode == PartitionMode::CollectLeft || is_replicated(&join.left)) {
        join.builder().with_partition_mode(PartitionMode::CollectLeft).recompute_properties().build_exec().map(Some)
    } else if goes_by_rows_of(join.join_type, 0) && is_replicated(&join.right) {
        join.swap_inputs(PartitionMode::CollectLeft).map(Some)
    } else {
        Ok(None)
    }
}

/// Whether it has no more rows than one such table.
fn is_replicated(plan: &Plan) -> bool {
    match (scan_of(plan), &plan.children()[..]) {
        (Some(scan), _) => scan.is_replicated() && scan.bytes() <= MOST_BYTES,
        (None, [input]) => {
            ["AggregateExec", "FilterExec", "ProjectionExec"].contains(&plan.name()) && is_replicated(input)
        }
        _ => false,
    }
}
