//! Choosing keys and views from what statements have asked for. docs/tuning.md describes it.
//!
//! ```text
//! the journal ─────────┐              ┌─ sort keys ─────────┐
//!                      ├─► Workload ──┼─ distribution keys ─┼─► Advice ─► within the budget ─► upkeep's chores
//! consumers' reports ──┘              └─ views ─────────────┘
//! ```
//!
//! Savings and costs are all counted as the bytes that a function could read in the same time.

mod budget;
mod distribution;
mod reports;
mod sort_keys;
mod views;
mod workload;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use itertools::Itertools;
use mayfly_catalog::{DataFile, Object, Result, Table, TableId, Transaction};
use mayfly_dialect::in_quotes;

pub(crate) use self::budget::Spent;
pub(crate) use self::reports::FOLDER as REPORTS;
pub(crate) use self::views::refresh_cost;
pub(crate) use self::workload::Observed;
use crate::Warehouse;
use crate::bill::Prices;
use crate::forecast::FUNCTION_BYTES_PER_SECOND;
use crate::statements::sync::is_mirror;

/// Sorting and writing a table takes so many times as long as reading all of it.
const REWRITE_FACTOR: f64 = 12.0;
/// What a single statement wants says little of what will come.
const LEAST_STATEMENTS: usize = 2;
const FUNCTION_GB: f64 = 2.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub(crate) struct Bytes(pub f64);

pub(crate) struct Advice {
    pub table: TableId,
    /// Quoted, with its schema's.
    name: String,
    pub proposal: Proposal,
    /// Distribution keys with one number gain only together. Otherwise it is -1.
    pub group: i32,
    /// Over the 30 days to come.
    pub saving: Bytes,
    pub cost: Bytes,
    /// No user has chosen otherwise.
    pub is_automatic: bool,
}

pub(crate) enum Proposal {
    /// With their columns' names.
    SortKey(Vec<String>),
    DistributionKey(String),
    /// With its query.
    View(String),
}

/// A statement for upkeep.
pub(crate) struct Order {
    pub table: TableId,
    pub name: String,
    pub sql: String,
    pub cost: Bytes,
}

/// A table that the workload reads.
struct Subject {
    table: Arc<Table>,
    files: Vec<Arc<DataFile>>,
}

type Subjects = BTreeMap<TableId, Subject>;

impl Warehouse {
    /// All whose saving pays for their cost, the best first.
    pub(crate) fn advice(&self) -> BoxFuture<'_, Result<Vec<Advice>>> {
        Box::pin(async move {
            let transaction = self.begin().await?;
            self.advice_for(&self.workload(&transaction).await?, &transaction).await
        })
    }

    /// What upkeep is to change: keys, then new views, and then the views to drop.
    pub(crate) async fn tuning_orders(
        &self,
        transaction: &Transaction,
    ) -> Result<(Vec<Order>, Vec<Order>, Vec<Order>)> {
        let workload = self.workload(transaction).await?;
        self.report_shapes(&workload, transaction).await;
        let (mut advice, mut left) =
            (self.advice_for(&workload, transaction).await?, self.tuning_left(transaction).await?);
        advice.retain(|it| it.is_automatic);
        let mut affordable = Vec::new();
        while let Some(&Advice { group, .. }) = advice.first() {
            let taken = if group < 0 {
                vec![advice.remove(0)]
            } else {
                advice.extract_if(.., |it| it.group == group).collect()
            };
            let usd: f64 = taken.iter().map(|it| it.cost.usd(&self.options.prices)).sum();
            if usd < left {
                left -= usd;
                affordable.extend(taken);
            }
        }
        let (views, keys): (Vec<_>, Vec<_>) =
            affordable.into_iter().partition(|it| matches!(it.proposal, Proposal::View(_)));
        let views = views.iter().map(|it| it.order(it.ddl())).collect();
        let keys = keys.iter().into_group_map_by(|it| it.table).into_values().map(|both| {
            let clause = |it: &&Advice| match &it.proposal {
                Proposal::DistributionKey(column) => format!("DISTKEY {}", in_quotes(column)),
                other => format!("SORTKEY ({})", other.columns()),
            };
            both[0].order(format!("TUNE TABLE {} {}", both[0].name, both.iter().map(clause).sorted().rev().join(" ")))
        });
        Ok((keys.sorted_by_key(|it| it.table).collect(), views, self.unused_views(&workload, transaction).await?))
    }

    async fn advice_for(&self, workload: &workload::Workload, transaction: &Transaction) -> Result<Vec<Advice>> {
        let mut subjects = Subjects::new();
        for id in workload.tables() {
            if let Some(Object::Table(table)) = transaction.glance().object(id).await? {
                let files = transaction.files_to_rewrite(id).await?;
                subjects.extend((!is_mirror(&table, &files)).then_some((id, Subject { table, files })));
            }
        }
        let mut advice = distribution::advise(workload, &subjects);
        for subject in subjects.values() {
            advice.extend(sort_keys::advise(workload, subject, self.store()).await?);
        }
        advice.extend(self.advise_views(workload, transaction).await?);
        advice.sort_by(|a, b| (b.saving.0 / b.cost.0).total_cmp(&(a.saving.0 / a.cost.0)));
        Ok(advice)
    }
}

impl Bytes {
    pub fn usd(self, prices: &Prices) -> f64 {
        self.0 / FUNCTION_BYTES_PER_SECOND * FUNCTION_GB * prices.gb_second
    }
}

impl Advice {
    /// As Redshift calls it, where it has one.
    pub fn kind(&self) -> &'static str {
        match self.proposal {
            Proposal::SortKey(_) => "sortkey",
            Proposal::DistributionKey(_) => "diststyle",
            Proposal::View(_) => "materialized view",
        }
    }

    /// What a user would run to follow it.
    pub fn ddl(&self) -> String {
        match &self.proposal {
            Proposal::SortKey(_) => format!("ALTER TABLE {} ALTER SORTKEY ({})", self.name, self.proposal.columns()),
            Proposal::DistributionKey(_) => {
                format!("ALTER TABLE {} ALTER DISTKEY {}", self.name, self.proposal.columns())
            }
            Proposal::View(sql) => format!("CREATE MATERIALIZED VIEW {} AS {sql}", self.name),
        }
    }

    fn order(&self, sql: String) -> Order {
        Order { table: self.table, name: self.name.replace('"', ""), sql, cost: self.cost }
    }
}

impl Proposal {
    fn columns(&self) -> String {
        match self {
            Self::SortKey(columns) => columns.iter().map(|column| in_quotes(column)).join(", "),
            Self::DistributionKey(column) => in_quotes(column),
            Self::View(_) => String::new(),
        }
    }
}

impl Subject {
    fn bytes(&self) -> f64 {
        self.files.iter().map(|file| file.bytes() as f64).sum()
    }

    fn rewriting(&self) -> Bytes {
        Bytes(REWRITE_FACTOR * self.bytes())
    }

    /// If it is there still, and can be in a key.
    fn key_name(&self, id: u32) -> Option<String> {
        let column = self.table.definition.column_by_id(id)?;
        (column.sql_type != mayfly_catalog::SqlType::Super).then(|| column.name.clone())
    }

    fn advice(&self, proposal: Proposal, saving: Bytes, is_automatic: bool) -> Advice {
        let name = format!("{}.{}", in_quotes(&self.table.schema), in_quotes(&self.table.name));
        Advice { table: self.table.id, name, proposal, group: -1, saving, cost: self.rewriting(), is_automatic }
    }
}
