//! A build side that has turned out too large to give to every task is shuffled after all.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};

use crate::branches::{any_node, count, is_indifferent};
use crate::cut::is_plain;
use crate::exchange::{ExchangeExec, Spread, readers};
use crate::joins::sorted;
use crate::{Nodes, Plan, Policy};

struct Broadcast<'a> {
    node: &'a Plan,
    join: &'a HashJoinExec,
    held_bytes: u64,
    /// An operator above needs the rows in the partitions that they had on the probe side.
    is_relied_on: bool,
}

/// If the plan's broadcasts come to more than a task may hold, the plan with repartitions beneath the largest one's
/// join. `held_bytes` gives the size of a stage's output.
pub(crate) fn shuffle_instead(
    plan: &Plan,
    held_bytes: &dyn Fn(usize) -> u64,
    policy: &Policy,
    nodes: &dyn Nodes,
) -> Result<Option<Plan>> {
    let mut found = Vec::new();
    find(plan, false, held_bytes, nodes, &mut found);
    let is_too_much = found.iter().map(|each| each.held_bytes).sum::<u64>() > policy.sizing.held_bytes;
    let can_shuffle = |each: &&Broadcast<'_>| !each.is_relied_on || is_hashed(each.node.output_partitioning());
    let Some(largest) = found.iter().filter(can_shuffle).max_by_key(|each| each.held_bytes).filter(|_| is_too_much)
    else {
        return Ok(None);
    };
    let replace = |node: Plan| match Arc::ptr_eq(&node, largest.node) {
        true => largest.shuffled(policy).map(Transformed::yes),
        false => Ok(Transformed::no(node)),
    };
    plan.clone().transform_down(replace).data().map(Some)
}

fn find<'a>(
    node: &'a Plan,
    is_relied_on: bool,
    held_bytes: &dyn Fn(usize) -> u64,
    nodes: &dyn Nodes,
    found: &mut Vec<Broadcast<'a>>,
) {
    let is_relied_on = is_relied_on && count(node) > 1;
    if let Some(join) = node.downcast_ref::<HashJoinExec>()
        && join.mode == PartitionMode::CollectLeft
        && !join.null_aware
        && !any_node(&join.left, &|node| !is_plain(node))
        && let [reader] = readers(&join.left)[..]
    {
        found.push(Broadcast { node, join, held_bytes: held_bytes(reader.stage), is_relied_on });
    }
    let relies = is_relied_on || !(node.is::<UnionExec>() || is_indifferent(node, nodes));
    node.children().into_iter().for_each(|input| find(input, relies, held_bytes, nodes, found));
}

fn is_hashed(partitioning: &Partitioning) -> bool {
    let Partitioning::Hash(keys, _) = partitioning else { return false };
    keys.iter().all(|key| matches!(key.exists(|part| Ok(part.is::<UnKnownColumn>())), Ok(false)))
}

impl Broadcast<'_> {
    fn shuffled(&self, policy: &Policy) -> Result<Plan> {
        let partitions = if count(self.node) > 1 { count(self.node) } else { policy.partitions };
        let repartition = |input, to| RepartitionExec::try_new(input, to).map(|node| Arc::new(node) as Plan);
        let (left_keys, right_keys) = self.join.on.iter().cloned().unzip();
        let inputs = vec![
            repartition(scattered(self.join.left.clone(), partitions)?, Partitioning::Hash(left_keys, partitions))?,
            repartition(self.join.right.clone(), Partitioning::Hash(right_keys, partitions))?,
        ];
        let builder = self.join.builder().with_partition_mode(PartitionMode::Partitioned).recompute_properties();
        let mut plan = builder.with_new_children(inputs)?.build_exec()?;
        if count(self.node) == 1 {
            plan = Arc::new(CoalescePartitionsExec::new(plan));
        } else if self.is_relied_on {
            plan = repartition(plan, self.node.output_partitioning().clone())?;
        }
        Ok(sorted(plan, self.node.output_ordering().cloned()))
    }
}

/// A collected build side in many partitions, so that many tasks can shuffle it.
fn scattered(build: Plan, partitions: usize) -> Result<Plan> {
    let scatter = |node: Plan| match node.downcast_ref::<ExchangeExec>() {
        Some(reader) if reader.spread == Spread::Heap => {
            let mut known = node.equivalence_properties().clone();
            known.clear_orderings();
            let spread = Partitioning::UnknownPartitioning(partitions);
            let reader = ExchangeExec::new(reader.stage, Spread::Heap, reader.stored.clone(), known, spread);
            Ok(Transformed::yes(Arc::new(reader) as Plan))
        }
        _ if node.is::<CoalescePartitionsExec>() => Ok(Transformed::yes(node.children()[0].clone())),
        _ => Ok(Transformed::no(node)),
    };
    build.transform_up(scatter).data()
}
