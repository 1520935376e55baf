//! Stages that need not run, because an earlier one has given no rows.

use datafusion::common::JoinType;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::HashJoinExec;

use crate::exchange::ExchangeExec;
use crate::{Nodes, Plan};

/// Operators that give no rows, and do nothing, if none of their inputs has any.
const IDLE_WITHOUT_ROWS: &[&str] = &[
    "BoundedWindowAggExec",
    "CoalescePartitionsExec",
    "CooperativeExec",
    "FilterExec",
    "GlobalLimitExec",
    "InterleaveExec",
    "LocalLimitExec",
    "ProjectionExec",
    "SortExec",
    "SortExec(TopK)",
    "SortPreservingMergeExec",
    "UnionExec",
    "UnnestExec",
    "WindowAggExec",
];

/// `is_empty` says whether a stage has given no rows.
pub(crate) fn gives_nothing(plan: &Plan, is_empty: &dyn Fn(usize) -> bool, nodes: &dyn Nodes) -> bool {
    if let Some(reader) = plan.downcast_ref::<ExchangeExec>() {
        return is_empty(reader.stage);
    }
    let nothing = |input: &Plan| gives_nothing(input, is_empty, nodes);
    if let Some(HashJoinExec { left, right, join_type, .. }) = plan.downcast_ref() {
        return match join_type {
            JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi => nothing(left) || nothing(right),
            JoinType::Left | JoinType::LeftAnti | JoinType::LeftMark => nothing(left),
            JoinType::Right | JoinType::RightAnti | JoinType::RightMark => nothing(right),
            JoinType::Full => nothing(left) && nothing(right),
        };
    }
    (IDLE_WITHOUT_ROWS.contains(&plan.name()) || plan.downcast_ref().is_some_and(has_keys) || nodes.passes_rows(plan))
        && plan.children().into_iter().all(nothing)
}

/// Whether each of its rows comes from rows that have the same values in all its keys, of which there are some.
pub(crate) fn has_keys(aggregate: &AggregateExec) -> bool {
    let keys = aggregate.group_expr();
    !keys.is_empty() && !keys.has_grouping_set()
}
