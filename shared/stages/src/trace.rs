//! Following a column down to the exchanges from which its values come.

use datafusion::common::JoinType;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use mayfly_operators::repeated;

use crate::empty::has_keys;
use crate::exchange::ExchangeExec;
use crate::{Nodes, Plan};

/// Operators whose rows are those of their first input.
const TRANSPARENT: &[&str] =
    &["CoalescePartitionsExec", "CooperativeExec", "ScalarSubqueryExec", "SortExec", "SortPreservingMergeExec"];

/// A column of a stage's output.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    pub stage: usize,
    pub column: usize,
    /// What holds of it, and so what to ask of its own origins.
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Purpose {
    /// Each origin has all of the column's values that are not NULL.
    Keys,
    /// An origin may lose its rows with some value. The plan then loses its own rows with that value, and no others.
    Sifting,
    /// The same beneath an aggregate, where it must lose all of them: a group that had lost only those of one branch of
    /// a union would have totals that the query never had.
    SiftingGroups,
}

/// Those on a join's build side come first.
pub(crate) fn origins(plan: &Plan, column: usize, purpose: Purpose, nodes: &dyn Nodes) -> Vec<Origin> {
    if let Some(reader) = plan.downcast_ref::<ExchangeExec>() {
        return vec![Origin { stage: reader.stage, column, purpose }];
    }
    let purpose =
        if purpose == Purpose::Sifting && plan.is::<AggregateExec>() { Purpose::SiftingGroups } else { purpose };
    let inputs = plan.children();
    let sources: Vec<(usize, usize)> = if purpose != Purpose::Keys && plan.fetch().is_some() {
        Vec::new()
    } else if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        through_join(join, column)
    } else if purpose == Purpose::Sifting && ["InterleaveExec", "UnionExec"].contains(&plan.name()) {
        (0..inputs.len()).map(|input| (input, column)).collect()
    } else {
        Vec::from_iter(through_one_input(plan, column, nodes).map(|column| (0, column)))
    };
    sources.into_iter().flat_map(|(input, column)| origins(inputs[input], column, purpose, nodes)).collect()
}

/// The columns of the build side and the probe side that a join compares as they are.
pub(crate) fn key_columns(join: &HashJoinExec) -> impl Iterator<Item = [usize; 2]> {
    let (left, right) = (join.left.schema(), join.right.schema());
    join.on.iter().filter_map(move |(build, probe)| Some([repeated(build, &left)?, repeated(probe, &right)?]))
}

fn through_one_input(plan: &Plan, column: usize, nodes: &dyn Nodes) -> Option<usize> {
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        repeated(&projection.expr()[column].expr, &projection.input().schema())
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        Some(filter.projection().as_ref().map_or(column, |kept| kept[column]))
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let (key, _) = aggregate.group_expr().expr().get(column)?;
        repeated(key, &aggregate.input().schema())
            .filter(|_| has_keys(aggregate) && aggregate.limit_options().is_none())
    } else {
        (TRANSPARENT.contains(&plan.name()) || nodes.passes_rows(plan)).then_some(column)
    }
}

/// Inputs and their columns. A side that the join pads with NULLs is none.
fn through_join(join: &HashJoinExec, column: usize) -> Vec<(usize, usize)> {
    let column = join.projection.as_ref().map_or(column, |kept| kept[column]);
    let (left, right) = (join.left.schema().fields().len(), join.right.schema().fields().len());
    let (side, column) = match join.join_type {
        _ if join.null_aware => return Vec::new(),
        JoinType::Inner | JoinType::Right if column >= left => (1, column - left),
        JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark
            if column < left =>
        {
            (0, column)
        }
        JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark if column < right => (1, column),
        _ => return Vec::new(),
    };
    let needs_match = matches!(join.join_type, JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi);
    match key_columns(join).find(|pair| needs_match && pair[side] == column) {
        Some([build, probe]) => vec![(0, build), (1, probe)],
        None => vec![(side, column)],
    }
}
