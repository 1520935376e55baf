//! Which stages wait for the keys of a join's build side, so that their scans can leave out rows that would not match.

use std::collections::HashSet;

use datafusion::common::{JoinType, NullEquality};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use mayfly_operators::reaches_scan;
use mayfly_storage::Keys;
use serde::{Deserialize, Serialize};

use crate::branches::{any_node, leaves};
use crate::cut::Stage;
use crate::exchange::readers;
use crate::trace::{Origin, Purpose, key_columns, origins};
use crate::{Nodes, Plan, Sizing};

/// A whole table usually has every key that refers to it. One that is this much smaller may instead be a list of a few.
const LIST_RATIO: u64 = 64;

/// Of a stage's rows, only those matter whose `column` has one of the values in a column of the stage `source`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Filter {
    pub column: usize,
    pub source: usize,
    /// Its place among the source's keyed columns.
    pub keys: usize,
}

pub(crate) struct Filters<'a> {
    pub stages: &'a mut [Stage],
    pub sizing: &'a Sizing,
    pub nodes: &'a dyn Nodes,
}

impl Filters<'_> {
    /// Gives the stages the filters that the joins in `plan` allow, and that are worth a later wave.
    pub fn add_for(&mut self, plan: &Plan) {
        plan.children().into_iter().for_each(|input| self.add_for(input));
        let Some(join) = plan.downcast_ref::<HashJoinExec>().filter(|join| drops_unmatched(join)) else { return };
        for [build, probe] in key_columns(join) {
            let sources = origins(&join.left, build, Purpose::Keys, self.nodes);
            for target in self.targets(&join.right, probe, Purpose::Sifting) {
                if let Some(source) = sources.iter().find(|source| self.is_worth(**source, target.stage)) {
                    self.add(*source, target);
                }
            }
        }
    }

    /// Whether it would give a filter to an earlier stage if its build side, which has no exchange, were a stage.
    pub fn wants_stage(&self, join: &HashJoinExec) -> bool {
        let is_worth = |target: &Origin| self.is_telling(&[&join.left], target.stage);
        drops_unmatched(join)
            && readers(&join.left).is_empty()
            && key_columns(join)
                .any(|[_, probe]| self.targets(&join.right, probe, Purpose::Sifting).iter().any(is_worth))
    }

    /// The stages in which a scan gives the values of a column of `plan`, and whose rows go nowhere else.
    fn targets(&self, plan: &Plan, column: usize, purpose: Purpose) -> Vec<Origin> {
        let mut targets = Vec::new();
        for origin in origins(plan, column, purpose, self.nodes) {
            let Stage { plan, is_shared, .. } = &self.stages[origin.stage];
            if !is_shared {
                let is_large = self.largest_scan(plan) >= self.sizing.filtered_bytes;
                targets.extend((is_large && reaches_scan(plan, origin.column)).then_some(origin));
                targets.extend(self.targets(plan, origin.column, origin.purpose));
            }
        }
        targets
    }

    fn is_worth(&self, source: Origin, target: usize) -> bool {
        let before = self.up_to(source.stage);
        let plans: Vec<_> = before.iter().map(|stage| &self.stages[*stage].plan).collect();
        Keys::new(self.stages[source.stage].plan.schema().field(source.column).data_type()).is_some()
            && !before.contains(&target)
            && self.is_telling(&plans, target)
    }

    /// Whether the keys that come of `plans` are likely to be only some of those that the target scans.
    fn is_telling(&self, plans: &[&Plan], target: usize) -> bool {
        let drops_rows = |node: &Plan| node.is::<FilterExec>() || node.fetch().is_some();
        let largest = plans.iter().map(|plan| self.largest_scan(plan)).max().unwrap_or(0);
        plans.iter().any(|plan| any_node(plan, &drops_rows))
            || largest * LIST_RATIO < self.largest_scan(&self.stages[target].plan)
    }

    fn add(&mut self, source: Origin, target: Origin) {
        let keyed = &mut self.stages[source.stage].keyed;
        let keys = keyed.iter().position(|column| *column == source.column).unwrap_or_else(|| {
            keyed.push(source.column);
            keyed.len() - 1
        });
        let (filter, filters) =
            (Filter { column: target.column, source: source.stage, keys }, &mut self.stages[target.stage].filters);
        if !filters.contains(&filter) {
            filters.push(filter);
        }
    }

    /// A stage and all for which it waits.
    fn up_to(&self, stage: usize) -> HashSet<usize> {
        let (mut found, mut left) = (HashSet::new(), vec![stage]);
        while let Some(stage) = left.pop() {
            if found.insert(stage) {
                left.extend(self.stages[stage].waits_for());
            }
        }
        found
    }

    fn largest_scan(&self, plan: &Plan) -> u64 {
        leaves(plan).into_iter().map(|leaf| self.nodes.bytes(leaf)).max().unwrap_or(0)
    }
}

/// Whether a probe row makes no difference unless its keys are equal to a build row's, and are not NULL.
fn drops_unmatched(join: &HashJoinExec) -> bool {
    use JoinType::*;
    matches!(join.join_type, Inner | Left | LeftSemi | LeftAnti | LeftMark | RightSemi)
        && join.null_equality == NullEquality::NullEqualsNothing
        && !join.null_aware
}
