//! What a materialized view has beyond a view: rows of its own, and a note of the tables' rows that they were made from.
//!
//! The note pins each table's list of files. So the changes since are the difference of two lists, and can be had
//! however long ago the refresh was, and however short the history.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::entry::{EntryKey, Value};
use crate::{
    Column, DataFile, Distribution, FileSet, Object, Result, SortKey, Table, TableDefinition, TableId, Transaction,
    View, checksum, encode,
};

pub(crate) const FEATURE: &str = "materialized_views";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Materialization {
    /// What is stored after the view's own columns.
    pub hidden: Vec<Column>,
    pub distribution: Distribution,
    pub sort_key: SortKey,
    pub auto_refresh: bool,
    /// The least time between automatic refreshes, if the user has named one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub every_seconds: Option<u64>,
    /// If it reads a topic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stream: Option<Stream>,
    /// When upkeep made it, if no user did.
    pub automatic: Option<DateTime<Utc>>,
    pub refresh: Refresh,
    /// The earlier versions of its entry from which this one differs only in `refresh`.
    pub same_as: Option<RangeInclusive<u64>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    /// The id of its schema, and its name.
    pub topic: (Uuid, String),
    pub json_schema: Option<String>,
}

/// The last one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Refresh {
    /// The commit that it read.
    pub commit: u64,
    pub time: DateTime<Utc>,
    pub was_incremental: bool,
    /// Of the plan that made the rows. Changes are applied only by the same plan.
    pub fingerprint: u64,
    /// Why the view is always recomputed, if it is.
    pub obstacle: Option<String>,
    /// It read the clock, chance or outside files, so nobody can tell whether it is stale.
    pub is_fleeting: bool,
    pub bases: Vec<Base>,
    /// The plain views that it read through, each with its [`View::digest`].
    pub views: Vec<(Uuid, u64)>,
    /// It read a table of Postgres or MySQL.
    #[serde(default)]
    pub reads_database: bool,
    /// By partition, the offset of the first event that the view has not taken in. It commits with the rows.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub offsets: BTreeMap<i32, i64>,
}

/// A table or a materialized view, as a refresh read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Base {
    pub table: TableId,
    /// `None` if the refreshing transaction had changed it.
    rows_commit: Option<u64>,
    pub(crate) files: Option<FileSet>,
}

type Files = Vec<Arc<DataFile>>;

impl Materialization {
    /// The id of the first hidden column. If a column has it, only the rows in which that is true belong to the view.
    pub const SHOWN_ID: u32 = 1 << 30;
}

impl View {
    /// The table in which a materialized view keeps its rows.
    pub fn storage(&self) -> Option<Table> {
        let (own, binding) = (self.materialized.as_ref()?, self.binding.as_ref()?);
        let definition = TableDefinition {
            columns: [&binding.columns[..], &own.hidden].concat(),
            distribution: own.distribution.clone(),
            sort_key: own.sort_key.clone(),
            ..TableDefinition::default()
        };
        Some(Table {
            id: self.id,
            schema: self.schema.clone(),
            name: self.name.clone(),
            definition,
            ..Table::default()
        })
    }

    /// The same, with only the columns that a query of the view needs.
    pub fn readable(&self) -> Option<Table> {
        let mut table = self.storage()?;
        table.definition.columns.retain(|column| column.id <= Materialization::SHOWN_ID);
        Some(table)
    }

    pub fn is_automatic(&self) -> bool {
        self.materialized.as_ref().is_some_and(|it| it.automatic.is_some())
    }

    /// It changes when the view is replaced.
    pub fn digest(&self) -> Result<u64> {
        Ok(checksum(&encode(&(&self.sql, &self.settings, self.sources()))?))
    }
}

impl Object {
    /// That which holds its rows, if it has any of its own.
    pub fn storage(&self) -> Option<Arc<Table>> {
        match self {
            Self::Table(table) => Some(table.clone()),
            Self::View(view) => view.storage().map(Arc::new),
            Self::External(_) => None,
        }
    }

    pub fn is_materialized(&self) -> bool {
        matches!(self, Self::View(view) if view.materialized.is_some())
    }
}

/// None of these counts as a read: a view may be stale, so it need not conflict with the writers of its tables.
impl Transaction {
    /// Oldest first, so that each comes after those that it reads.
    pub async fn materialized_views(&self) -> Result<Vec<Arc<View>>> {
        self.views_of(self.named_in_root(|key| matches!(key, EntryKey::Materialized(_))).await?).await
    }

    pub fn may_have_materialized_views(&self) -> bool {
        self.snapshot.head().has_feature(FEATURE)
            || self.changes.writes.keys().any(|key| matches!(key, EntryKey::Materialized(_)))
    }

    /// Those that read the table themselves.
    pub async fn materialized_views_of(&self, table: TableId) -> Result<Vec<Arc<View>>> {
        let id = |entry| if let (EntryKey::Dependent(..), Value::Id(view)) = entry { Some(view) } else { None };
        let beside = self.stored_beside(&EntryKey::Dependents(table)).await?;
        self.views_of(beside.into_iter().filter_map(id).collect()).await
    }

    /// Alters a view that has been looked up. A mere refresh fails no transaction that leaves the entry alone or drops it.
    pub async fn rematerialize(&mut self, view: &View, mut own: Materialization) -> Result<Arc<View>> {
        let key = EntryKey::Object(view.id);
        let stored = self.snapshot.get(&key).await?.filter(|_| !self.changes.writes.contains_key(&key));
        let old = view
            .materialized
            .as_ref()
            .filter(|old| Materialization { refresh: old.refresh.clone(), ..own.clone() } == **old);
        own.same_as = old
            .zip(stored)
            .map(|(old, entry)| old.same_as.as_ref().map_or(entry.version, |earlier| *earlier.start())..=entry.version);
        let view = Arc::new(View { materialized: Some(own), ..view.clone() });
        self.amend(Object::View(view.clone()));
        Ok(view)
    }

    /// Whether a refresh keeps files that its tables no longer have.
    pub async fn keeps_old_files(&self, refresh: &Refresh) -> Result<bool> {
        for base in &refresh.bases {
            if let Some(files) = &base.files
                && *files != self.file_set(base.table).await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The table's rows as the transaction sees them. Without `keeps_files` it serves only to tell that they have changed.
    pub async fn pin(&self, table: TableId, keeps_files: bool) -> Result<Base> {
        let committed = self.file_set(table).await?;
        Ok(match self.changes.files_of(table) {
            Some(own) => {
                let files = own.apply(committed, self.snapshot.catalog(), self.stamp()).await?;
                Base { table, rows_commit: None, files }
            }
            None => Base {
                table,
                rows_commit: Some(self.rows_commit(table).await?),
                files: keeps_files.then_some(committed),
            },
        })
    }

    /// Whether the tables and views that a refresh read are as they were then.
    pub async fn is_as_refreshed(&self, refresh: &Refresh) -> Result<bool> {
        for (id, digest) in &refresh.views {
            if self.views_of(vec![*id]).await?.first().map(|view| view.digest()).transpose()? != Some(*digest) {
                return Ok(false);
            }
        }
        for base in &refresh.bases {
            if !self.is_as_pinned(base).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub async fn is_as_pinned(&self, base: &Base) -> Result<bool> {
        if self.changes.files_of(base.table).is_none() {
            let is_same = base.files.as_ref() == Some(&self.file_set(base.table).await?);
            if is_same || base.rows_commit.is_some() {
                return Ok(is_same || base.rows_commit == Some(self.rows_commit(base.table).await?));
            }
        }
        Ok(self.pinned_files(base).await? == Some(self.files_to_rewrite(base.table).await?))
    }

    pub async fn pinned_files(&self, base: &Base) -> Result<Option<Files>> {
        let Some(files) = &base.files else { return Ok(None) };
        files.load(self.snapshot.catalog()).await.map(Some)
    }

    /// Files with the pinned rows and files with the present rows, as near in time as the kept history has them. So
    /// they leave out what a VACUUM did before the first change, or after the last.
    pub async fn nearest_files(&self, base: &Base) -> Result<(Option<Files>, Option<Files>)> {
        let (table, oldest) = (base.table, self.snapshot.oldest_kept());
        let at = async |number| self.snapshot.at(number).await.map(|past| Self::begin(past, String::new()));
        let (last, mut then, mut now) = (self.rows_commit(table).await?, None, None);
        if let Some(pinned) = base.rows_commit {
            let (mut low, mut high) = (pinned.max(oldest), self.snapshot.number() + 1);
            while low < high {
                let middle = low.midpoint(high);
                let past = at(middle).await?;
                if past.rows_commit(table).await? == pinned {
                    (then, low) = (Some(past), middle + 1);
                } else {
                    high = middle;
                }
            }
        }
        if self.changes.files_of(table).is_none() && last >= oldest {
            now = Some(at(last).await?);
        }
        let files = async |past: Option<Self>| match past {
            Some(past) => past.files_to_rewrite(table).await.map(Some),
            None => Ok(None),
        };
        Ok((files(then).await?, files(now).await?))
    }

    async fn views_of(&self, ids: Vec<Uuid>) -> Result<Vec<Arc<View>>> {
        let mut views = Vec::new();
        for id in ids {
            if let Some(Value::Object(Object::View(view))) = self.peek(&EntryKey::Object(id)).await? {
                views.push(view);
            }
        }
        Ok(views)
    }
}
