//! The system table about workgroups. A user sees those that they may use.

use futures::{StreamExt, TryStreamExt, stream};
use mayfly_catalog::{Privilege, Result, Workgroup};

use super::details::Detail;
use super::overview::Overview;
use super::table::{Row, SystemTable};
use crate::Warehouse;
use crate::workgroups::has_board;

const BOARDS_AT_ONCE: usize = 32;

pub(super) const TABLES: &[SystemTable] = &[SystemTable::view(
    "svv_workgroups",
    "workgroup name, max_workers int4, max_concurrency int4, timeout_seconds int8, max_cost_usd float8, budget_usd float8,
    budget_period name, spent_usd float8, running int4, queued int4, workers int4",
    |overview| overview.details.workgroups.get().cloned().unwrap_or_default(),
)
.needing(Detail::Workgroups, &[])];

impl Overview {
    pub(super) async fn load_workgroups(&self, warehouse: &Warehouse) -> Result<Vec<Row>> {
        let who = &self.who;
        let shown =
            self.workgroups.iter().filter(|(_, title)| who.sees_all_logs() || title.allows(who, Privilege::Usage));
        let rows: Vec<_> = shown.map(|(workgroup, _)| row(warehouse, workgroup)).collect();
        stream::iter(rows).buffered(BOARDS_AT_ONCE).try_collect().await
    }
}

async fn row(warehouse: &Warehouse, it: &Workgroup) -> Result<Row> {
    let board = warehouse.board(it).await?;
    let (usd, period) = it.budget.map(|budget| (budget.usd, budget.period.to_string())).unzip();
    let spent = it.budget.map(|budget| board.spent_usd(budget.period, warehouse.now()));
    let is_counted = has_board(&Workgroup { budget: None, ..it.clone() });
    let counts = [board.running.len(), board.waiting.len(), board.workers() as usize];
    let [running, queued, workers] = counts.map(|count| is_counted.then_some(count));
    let limits = row![&it.name, it.max_workers, it.max_concurrency, it.timeout_seconds, it.max_cost_usd];
    Ok([limits, row![usd, period, spent, running, queued, workers]].concat())
}
