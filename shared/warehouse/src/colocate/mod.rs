//! Joins, groupings and windows on the DISTKEY, with no shuffle.
//!
//! DataFusion plans them with its own repartitions. Afterwards, where all that feeds such an operator comes from scans
//! by that key, the repartitions go and the scans are dealt by bucket:
//!
//! ```text
//! Join                                   Join
//!   Repartition ← Filter ← Scan    ──►     Colocated ← Filter ← Scan, by bucket
//!   Repartition ← Scan                     Colocated ← Scan, by bucket
//! ```
//!
//! It is all of them or none, so rows that were placed by bucket never meet rows that a shuffle has placed.

mod region;
mod replicated;

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::physical_expr::Distribution;
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::union::InterleaveExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};
use mayfly_storage::ScanExec;

use self::region::Region;
pub(crate) use self::replicated::BroadcastReplicated;
use crate::nodes::{Plan, scan_of};

/// Files that several partitions share may add half to what is read, and this much.
const SPARE_BYTES: u64 = 32 << 20;
/// A shuffle handles each task's share this many times: it is read, written and read again.
const SHUFFLE_PASSES: u64 = 3;
/// And it takes another wave, which lasts as long as reading this much.
const WAVE_BYTES: u64 = 48 << 20;

/// For a finished plan that is to be cut into stages of `partitions`.
pub(crate) fn colocate(plan: Plan, partitions: usize) -> Result<Plan> {
    if !plan.exists(|node| Ok(scan_of(node).and_then(ScanExec::distribution_key).is_some()))? {
        return Ok(plan);
    }
    visit(&plan, false, partitions)
}

/// `is_relied_on` says that an operator above needs the rows in the partitions to which a shuffle would give them.
fn visit(plan: &Plan, is_relied_on: bool, partitions: usize) -> Result<Plan> {
    let partitioning = plan.output_partitioning();
    if partitioning.partition_count() > 1
        && (!is_relied_on || is_worth_shuffling_after(plan))
        && let Some(region) = Region::rooted_at(plan)
        && let Some(count) = partitions_for(&region, partitions)
    {
        let placed = region.placed(count, &|other| visit(other, false, partitions))?;
        return Ok(if is_relied_on {
            Arc::new(RepartitionExec::try_new(placed, partitioning.clone())?)
        } else {
            placed
        });
    }
    let passes_on = is_relied_on && matches!(partitioning, Partitioning::Hash(..)) && !plan.is::<RepartitionExec>();
    let needs = plan.input_distribution_requirements().into_per_child();
    let inputs = plan.children().into_iter().zip(needs).map(|(input, need)| {
        let is_keyed = !matches!(need, Distribution::UnspecifiedDistribution | Distribution::SinglePartition);
        let is_shared = matches!(need, Distribution::SinglePartition);
        visit(input, is_keyed || plan.is::<InterleaveExec>() || passes_on && !is_shared, partitions)
    });
    replace_children_if_necessary(plan.clone(), inputs.collect::<Result<_>>()?)
}

/// One shuffle of a join's output can stand for the two of its inputs.
fn is_worth_shuffling_after(plan: &Plan) -> bool {
    let Partitioning::Hash(keys, _) = plan.output_partitioning() else { return false };
    plan.downcast_ref::<HashJoinExec>().is_some_and(|join| join.mode == PartitionMode::Partitioned)
        && plan.output_ordering().is_none()
        && keys.iter().all(|key| matches!(key.exists(|part| Ok(part.is::<UnKnownColumn>())), Ok(false)))
}

/// As many as the buckets can feed without much being read twice. `None` if a shuffle would be faster than so few.
fn partitions_for(region: &Region<'_>, most: usize) -> Option<usize> {
    let all = region.bytes(1)[0];
    let counts = [most].into_iter().chain((1..=most.ilog2()).rev().map(|bits| 1 << bits));
    let mut choices = counts.map(|count| region.bytes(count));
    let bytes = choices.find(|bytes| bytes.len() == 2 || bytes.iter().sum::<u64>() <= all + all / 2 + SPARE_BYTES)?;
    (*bytes.iter().max()? <= SHUFFLE_PASSES * all / most as u64 + WAVE_BYTES).then_some(bytes.len())
}
