//! What a datashare's consumers tell its producer of their statements: columns, shares and sizes, and no text or value.
//!
//! Each consumer that has chosen to keeps one object in the share's folder. The producer trusts it with nothing but
//! the choice of keys for the tables of that share.

use std::collections::BTreeSet;

use mayfly_catalog::{Result, Share, SharedDatabase, TableId, Transaction, checksum, decode, encode, seal, unseal};
use mayfly_planner::Usage;

use super::Observed;
use super::workload::{WINDOW, Workload};
use crate::Warehouse;

/// Within a share's.
pub(crate) const FOLDER: &str = "shapes";
const MOST_REPORTS: usize = 100;
const MOST_STATEMENTS: usize = 2000;
const MOST_BYTES: u64 = 4 << 20;
/// No statement is believed to run more often within the horizon.
const MOST_RUNS: f64 = 10_000.0;

type Report = Vec<(Usage, f64)>;

impl Warehouse {
    /// A producer may have given no leave to write, which fails nothing here.
    pub(super) async fn report_shapes(&self, workload: &Workload, transaction: &Transaction) {
        for database in transaction.shared_databases().await.into_iter().flatten().filter(|it| it.reports_shapes) {
            if let Err(error) = self.report_to(&database, workload).await {
                tracing::warn!(%error, database = database.name, "shapes were not reported");
            }
        }
    }

    pub(super) async fn reported_shapes(&self, transaction: &Transaction) -> Result<Vec<(Observed, f64)>> {
        let (shares, store, mut statements) = (transaction.shares().await?, self.store(), Vec::new());
        for share in shares.all.iter().filter(|share| share.takes_shapes) {
            let tables = shares.tables(share.id).collect();
            let listed = store.list(&format!("{}/{FOLDER}/", Share::folder(share.id))).await?.into_iter();
            let listed = listed.filter(|it| it.size <= MOST_BYTES && it.last_modified + WINDOW > self.now());
            for key in listed.take(MOST_REPORTS).map(|it| it.location.to_string()).collect::<Vec<_>>() {
                let report = store.get(&key).await?.and_then(|bytes| decode::<Report>(unseal(&bytes, &key).ok()?).ok());
                let report = within(report.into_iter().flatten(), &tables).into_iter();
                statements.extend(report.map(|(usage, runs)| (Observed { usage, ..Observed::default() }, runs)));
            }
        }
        Ok(statements)
    }

    async fn report_to(&self, database: &std::sync::Arc<SharedDatabase>, workload: &Workload) -> Result<()> {
        let tables = self.open_share(database).await?.tables().await?.iter().map(|table| table.id).collect();
        let report = within(workload.statements.iter().rev().map(|(it, runs)| (it.usage.clone(), *runs)), &tables);
        let key = format!("{FOLDER}/{:016x}", checksum(database.id.as_bytes()));
        self.store().outside(&database.namespace, &database.authority).await?.put(&key, seal(&encode(&report)?)).await
    }
}

/// What concerns only `tables`, and makes sense.
fn within(statements: impl Iterator<Item = (Usage, f64)>, tables: &BTreeSet<TableId>) -> Report {
    let kept = statements.filter(|(_, runs)| *runs > 0.0).filter_map(|(mut usage, runs)| {
        let is_share = |(_, kept): &(u32, f32)| (0.0..=1.0).contains(kept);
        usage.reads.retain(|read| tables.contains(&read.table) && read.filters.iter().all(is_share));
        usage.joins.retain(|join| join.keys.iter().all(|(table, _)| tables.contains(table)));
        (usage != Usage::default()).then_some((usage, runs.min(MOST_RUNS)))
    });
    kept.take(MOST_STATEMENTS).collect()
}
