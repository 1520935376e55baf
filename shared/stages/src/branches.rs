//! Which leaves of a stage's plan may be dealt out among tasks, and how freely.
//!
//! A union puts the partitions of its inputs side by side, so a stage is a list of *branches*. Each partition of a branch
//! comes from the same partition of each of the branch's leaves, and from nothing else but what is read whole, such as a
//! shared build side.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::union::UnionExec;

use crate::exchange::ExchangeExec;
use crate::joins::{goes_by_rows_of, shares_build_side};
use crate::{Nodes, Plan};

/// Operators that do not care which rows share a partition.
const INDIFFERENT: &[&str] = &[
    "BufferExec",
    "CooperativeExec",
    "FilterExec",
    "LocalLimitExec",
    "PartialSortExec",
    "ProjectionExec",
    "ScalarSubqueryExec",
    "SortExec",
    "SortExec(TopK)",
    "UnnestExec",
];

/// Operators that need equal keys in one partition, and nothing of the others.
const KEYED: &[&str] =
    &["AggregateExec", "BoundedWindowAggExec", "Colocated", "InterleaveExec", "SortMergeJoinExec", "WindowAggExec"];

pub(crate) struct Branch {
    /// Its partitions among the plan's.
    pub partitions: Range<usize>,
    /// Those to deal out. If there are none, one task runs all of the branch's partitions, at once.
    pub leaves: Vec<Leaf>,
    /// The part of the plan that is the branch's own.
    pub plan: Plan,
}

pub(crate) struct Leaf {
    /// Its place among [`leaves`].
    pub at: usize,
    pub plan: Plan,
    /// A partition may be run once for each part of this leaf's rows, every time with all rows of the other leaves.
    pub is_divisible: bool,
    /// Its rows may be kept in a hash table or a window, and do not just pass through.
    pub is_held: bool,
}

impl Branch {
    /// Whether it has one leaf, any of whose rows may be in any partition.
    pub fn is_free(&self) -> bool {
        matches!(&self.leaves[..], [only] if only.is_divisible)
    }

    /// Its leaves, if they read exchanges. No branch has both kinds of leaves.
    pub fn readers(&self) -> Vec<&ExchangeExec> {
        self.leaves.iter().filter_map(|leaf| leaf.plan.downcast_ref()).collect()
    }

    pub fn is_mixed(&self) -> bool {
        (1..self.leaves.len()).contains(&self.readers().len())
    }
}

/// The answer has as many branches whatever the leaves' numbers of partitions.
pub(crate) fn branches(plan: &Plan, nodes: &dyn Nodes) -> Vec<Branch> {
    beneath(plan, 0, nodes)
}

pub(crate) fn count(plan: &Plan) -> usize {
    plan.output_partitioning().partition_count()
}

/// From left to right.
pub(crate) fn leaves(plan: &Plan) -> Vec<&Plan> {
    let (mut found, mut left) = (Vec::new(), vec![plan]);
    while let Some(node) = left.pop() {
        let inputs = node.children();
        found.extend(inputs.is_empty().then_some(node));
        left.extend(inputs.into_iter().rev());
    }
    found
}

/// `other` is given each leaf with its place among [`leaves`], and may give one to stand in its place.
pub(crate) fn replace_leaves(plan: Plan, mut other: impl FnMut(usize, &Plan) -> Option<Plan>) -> Result<Plan> {
    let mut places = 0..;
    plan.transform_up(|node| {
        let at = node.children().is_empty().then(|| places.next()).flatten();
        Ok(at.and_then(|at| other(at, &node)).map_or(Transformed::no(node), Transformed::yes))
    })
    .data()
}

/// Whether any way of putting the rows of its input into partitions will do. That of a join is its probe side.
pub(crate) fn is_indifferent(node: &Plan, nodes: &dyn Nodes) -> bool {
    INDIFFERENT.contains(&node.name())
        || node.downcast_ref::<AggregateExec>().is_some_and(|aggregate| *aggregate.mode() == AggregateMode::Partial)
        || shares_build_side(node)
        || nodes.owns(node) && !KEYED.contains(&node.name())
}

/// Whether the operator may give other rows when it is run again.
pub(crate) fn may_differ(node: &Plan) -> bool {
    node.fetch().is_some() || any_expression(node, is_volatile)
}

pub(crate) fn any_expression(node: &Plan, test: fn(&Arc<dyn PhysicalExpr>) -> bool) -> bool {
    let stop = |is_found| Ok(if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    !matches!(node.apply_expressions(&mut |expression| stop(test(expression))), Ok(TreeNodeRecursion::Continue))
}

pub(crate) fn any_node(plan: &Plan, test: &dyn Fn(&Plan) -> bool) -> bool {
    test(plan) || plan.children().into_iter().any(|input| any_node(input, test))
}

/// `first_leaf` is the place of the plan's first leaf.
fn beneath(plan: &Plan, mut first_leaf: usize, nodes: &dyn Nodes) -> Vec<Branch> {
    let branch = |leaves| vec![Branch { partitions: 0..count(plan), leaves, plan: plan.clone() }];
    let (inputs, is_union) = (plan.children(), plan.is::<UnionExec>());
    let join = plan.downcast_ref::<HashJoinExec>().filter(|join| join.mode == PartitionMode::Partitioned);
    let is_indifferent = is_union || is_indifferent(plan, nodes);
    // A single partition falls to a single task with all that is beneath it, and so does an operator that we do not know.
    if count(plan) == 1 || !(inputs.is_empty() || is_indifferent || join.is_some() || KEYED.contains(&plan.name())) {
        return branch(Vec::new());
    }
    if inputs.is_empty() {
        return branch(vec![Leaf { at: first_leaf, plan: plan.clone(), is_divisible: true, is_held: false }]);
    }
    let (mut sides, mut first_partition) = (Vec::new(), 0);
    for (position, input) in inputs.iter().enumerate() {
        let is_read_whole = if position == 0 { shares_build_side(plan) } else { plan.is::<ScalarSubqueryExec>() };
        if !is_read_whole {
            if !is_union && count(input) != count(plan) {
                return branch(Vec::new());
            }
            let divides = join.map_or(is_indifferent, |join| {
                goes_by_rows_of(join.join_type, position) && !any_node(inputs[1 - position], &may_differ)
            });
            let mut side = beneath(input, first_leaf, nodes);
            for Branch { partitions, leaves, .. } in &mut side {
                *partitions = first_partition + partitions.start..first_partition + partitions.end;
                for leaf in leaves {
                    leaf.is_divisible &= divides;
                    leaf.is_held |= if join.is_some() { position == 0 } else { !is_indifferent };
                }
            }
            sides.push(side);
        }
        first_leaf += leaves(input).len();
        first_partition += if is_union { count(input) } else { 0 };
    }
    if is_union || sides.len() == 1 {
        return sides.into_iter().flatten().collect();
    }
    let go_together = sides.iter().all(|side| matches!(&side[..], [only] if !only.leaves.is_empty()));
    branch(sides.into_iter().flatten().flat_map(|side| side.leaves).filter(|_| go_together).collect())
}
