//! The rows that a linear plan has gained or lost.
//!
//! ```text
//! gained(A ⋈ B) = gained(A) ⋈ now(B)   ∪  kept(A) ⋈ gained(B)
//!   lost(A ⋈ B) =   lost(A) ⋈ then(B)  ∪  kept(A) ⋈ lost(B)
//! ```
//!
//! No row is in two terms, and no term pairs rows that were never in their tables at the same time. So nothing has to
//! cancel out, and no expression meets a row that a recomputation, then or now, would not have shown it.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use mayfly_catalog::{DataFile, TableId};
use mayfly_storage::{Feed, StoredTable, live_rows};

use crate::plans::{over, stored_tables};

/// Each term is planned by itself.
const MAX_TERMS: usize = 64;
/// So few deleted rows are cheap to read, whatever part of their table they are.
const FEW_ROWS: u64 = 10_000;

/// Of the tables that have changed.
#[derive(Clone, Default)]
pub struct Feeds(pub BTreeMap<TableId, Feed>);

type Part = fn(&Feed) -> &Vec<Arc<DataFile>>;

impl Feeds {
    /// Whether `plan`'s changes are less work than all its rows.
    pub fn are_worth_following(&self, plan: &LogicalPlan) -> bool {
        let terms = |feed: &Feed| usize::from(!feed.inserted.is_empty()) + usize::from(!feed.deleted.is_empty());
        stored_tables(plan, |it| self.0.get(&it.table().id).map_or(0, terms)).into_iter().sum::<usize>() <= MAX_TERMS
            && self.0.values().all(|feed| live_rows(&feed.deleted) <= FEW_ROWS.max(live_rows(&feed.kept) / 2))
    }

    pub(crate) fn gained(&self, plan: &LogicalPlan) -> Result<Vec<LogicalPlan>> {
        self.terms(plan, |feed| &feed.inserted, |feed| &feed.now)
    }

    pub(crate) fn lost(&self, plan: &LogicalPlan) -> Result<Vec<LogicalPlan>> {
        self.terms(plan, |feed| &feed.deleted, |feed| &feed.then)
    }

    fn terms(&self, plan: &LogicalPlan, changed: Part, whole: Part) -> Result<Vec<LogicalPlan>> {
        let terms = |input: &LogicalPlan| self.terms(input, changed, whole);
        match plan {
            LogicalPlan::TableScan(scan) => {
                let has_rows = self.feed_of(scan).is_some_and(|(_, feed)| !changed(feed).is_empty());
                has_rows.then(|| self.reading(plan, changed)).into_iter().collect()
            }
            LogicalPlan::Join(join) => {
                let (kept, others) = (self.reading(&join.left, |feed| &feed.kept)?, self.reading(&join.right, whole)?);
                let of_left = terms(&join.left)?.into_iter().map(|term| vec![term, others.clone()]);
                let of_right = terms(&join.right)?.into_iter().map(|term| vec![kept.clone(), term]);
                of_left.chain(of_right).map(|inputs| over(plan, inputs)).collect()
            }
            // A union's inputs have its names, and so each of their terms can stand in its place.
            _ => {
                let below = plan.inputs().into_iter().map(terms).collect::<Result<Vec<_>>>()?;
                below.into_iter().flatten().map(|term| over(plan, vec![term])).collect()
            }
        }
    }

    /// The plan over one part of each table that has changed.
    fn reading(&self, plan: &LogicalPlan, part: Part) -> Result<LogicalPlan> {
        let replace = |node: LogicalPlan| {
            let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
            let Some((stored, feed)) = self.feed_of(scan) else { return Ok(Transformed::no(node)) };
            let source = provider_as_source(StoredTable::relation(stored.table().clone(), part(feed).clone()).provider);
            Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan.clone() })))
        };
        Ok(plan.clone().transform_up(replace)?.data)
    }

    fn feed_of<'s>(&self, scan: &'s TableScan) -> Option<(&'s StoredTable, &Feed)> {
        let stored = StoredTable::of(scan)?;
        Some((stored, self.0.get(&stored.table().id)?))
    }
}
