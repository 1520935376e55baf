//! What the statements of all workgroups have asked of the tables, as far back as the journal goes.

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use mayfly_catalog::{Result, TableId, Transaction};
use mayfly_planner::Usage;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Warehouse;
use crate::journal::Entry;

pub(super) const WINDOW: TimeDelta = TimeDelta::days(7);
/// A saving is what the workload would gain in this time.
pub(super) const HORIZON: TimeDelta = TimeDelta::days(30);
/// The newest are taken.
const MOST_STATEMENTS: usize = 100_000;

/// What the journal keeps of a statement for tuning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Observed {
    /// Of its joins, only those whose rows were shuffled or would have been.
    pub usage: Usage,
    /// The materialized views that answered it.
    pub views: Vec<Uuid>,
    /// The query of a view that would have.
    pub wanted: Option<String>,
    pub bytes_scanned: u64,
}

#[derive(Default)]
pub(super) struct Workload {
    /// Each with how often it will run within the horizon, if statements come as they have.
    pub statements: Vec<(Observed, f64)>,
}

impl Warehouse {
    pub(super) async fn workload(&self, transaction: &Transaction) -> Result<Workload> {
        let since = self.now() - WINDOW;
        let is_wanted = |entry: &Entry| entry.time > since && entry.query().is_some_and(|it| !it.observed.is_empty());
        let entries: Vec<Arc<Entry>> = self.recent_entries(MOST_STATEMENTS, is_wanted).await?;
        let runs = entries.first().map_or(0.0, |first| runs_to_come(first.time, self.now()));
        let own = entries.iter().filter_map(|entry| entry.query()).flat_map(|query| &query.observed);
        let mut statements: Vec<_> = own.map(|observed| (observed.clone(), runs)).collect();
        statements.extend(self.reported_shapes(transaction).await?);
        Ok(Workload { statements })
    }
}

impl Workload {
    pub fn tables(&self) -> BTreeSet<TableId> {
        let usages = || self.statements.iter().map(|(observed, _)| &observed.usage);
        let joined = usages().flat_map(|usage| &usage.joins).flat_map(|join| join.keys.map(|(table, _)| table));
        usages().flat_map(|usage| &usage.reads).map(|read| read.table).chain(joined).collect()
    }
}

/// The first day's statements are taken for a whole day's.
fn runs_to_come(first: DateTime<Utc>, now: DateTime<Utc>) -> f64 {
    HORIZON.as_seconds_f64() / (now - first).max(TimeDelta::days(1)).as_seconds_f64()
}
