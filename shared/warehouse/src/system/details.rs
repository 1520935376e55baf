//! What costs more to learn than a relation's definition, and so is loaded only for those who ask.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mayfly_catalog::{Column, DataFile, ExternalTable, Object, PartitionValues, Result, SqlState, Transaction};
use mayfly_dialect::quote_name;
use mayfly_sources::external::{Finder, Partitions};
use tokio::sync::OnceCell;
use uuid::Uuid;

use super::overview::{Overview, Relation};
use super::table::Row;
use crate::Warehouse;
use crate::access::is_denial;
use crate::loads::{self, Load};
use crate::names::Found;
use crate::relations::Resolver;
use crate::statements::show_definition::{materialized_body, view_body, view_query};

const TABLES_AT_ONCE: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) enum Detail {
    /// Each table's files.
    Files,
    /// The columns that late-binding views have now.
    LateColumns,
    /// The history of loads.
    Loads,
    /// The bad rows of those loads.
    LoadFindings,
    /// Those of external tables, for which their files are listed.
    Partitions,
    /// Each view's SQL.
    Queries,
    Flow(super::flows::Flow),
    Journal(super::history::Part),
    /// What the warehouse shares, and what others share with it.
    SharedObjects,
    /// Their boards.
    Workgroups,
    /// Of materialized views.
    Staleness,
    Advice,
    TuningLog,
    /// Where the topics of views end.
    Lags,
}

/// The maps are by the relation's OID.
#[derive(Default)]
pub(super) struct Details {
    files: OnceCell<HashMap<u32, Vec<Arc<DataFile>>>>,
    late_columns: OnceCell<HashMap<u32, Vec<Column>>>,
    /// By the table's id and its schema's.
    partitions: OnceCell<HashMap<(Uuid, Uuid), Partitions>>,
    pub flows: super::flows::Flows,
    pub journal: super::history::Journal,
    pub tuning: super::materialized::Tuning,
    pub lags: OnceCell<Vec<Row>>,
    pub remote_tables: super::remote::RemoteTables,
    pub shared_objects: OnceCell<Vec<Row>>,
    pub workgroups: OnceCell<Vec<Row>>,
    queries: OnceCell<HashMap<u32, String>>,
    loads: OnceCell<Vec<Load>>,
    findings: OnceCell<Vec<Load>>,
}

impl Overview {
    pub async fn load_detail(&self, detail: Detail, warehouse: &Warehouse, transaction: &Transaction) -> Result<()> {
        let (details, store) = (&self.details, transaction.snapshot().catalog().store());
        match detail {
            Detail::Files => details.files.get_or_try_init(|| self.load_files(transaction)).await.map(drop),
            Detail::Flow(flow) => self.load_flow(flow, transaction).await,
            Detail::Lags => self.load_lags(transaction).await,
            Detail::Staleness => self.load_staleness(transaction).await,
            Detail::Advice | Detail::TuningLog => self.load_tuning(detail, warehouse).await,
            Detail::Journal(part) => self.load_journal(part, warehouse).await,
            Detail::SharedObjects => details
                .shared_objects
                .get_or_try_init(|| self.load_shared_objects(warehouse, transaction))
                .await
                .map(drop),
            Detail::Workgroups => {
                details.workgroups.get_or_try_init(|| self.load_workgroups(warehouse)).await.map(drop)
            }
            Detail::LateColumns => details
                .late_columns
                .get_or_try_init(|| self.load_columns(warehouse, transaction.clone()))
                .await
                .map(drop),
            Detail::Loads => details.loads.get_or_try_init(|| loads::read(store, false)).await.map(drop),
            Detail::LoadFindings => details.findings.get_or_try_init(|| loads::read(store, true)).await.map(drop),
            Detail::Partitions => self.load_partitions(warehouse, transaction).await,
            Detail::Queries => {
                details.queries.get_or_try_init(|| self.load_queries(transaction.clone())).await.map(drop)
            }
        }
    }

    /// A table whose files cannot be listed must not hide the others, and shows only those that are registered.
    async fn load_partitions(&self, warehouse: &Warehouse, transaction: &Transaction) -> Result<()> {
        let load = |table: Arc<ExternalTable>| async move {
            let finder = Finder::new(table.clone(), transaction.partitions(table.id).await?)?;
            let listed = async {
                finder.partitions(&warehouse.access_through(&mut transaction.clone(), &table.schema).await?).await
            };
            Ok(((table.id, table.schema.id), listed.await.unwrap_or_else(|_| finder.registered())))
        };
        let loads = self.external_tables.iter().filter_map(|it| it.external().cloned()).map(load).collect_vec();
        let all = || stream::iter(loads).buffer_unordered(TABLES_AT_ONCE).try_collect();
        self.details.partitions.get_or_try_init(all).await.map(drop)
    }

    pub fn partitions(&self, table: &ExternalTable) -> impl Iterator<Item = (&PartitionValues, &Option<String>)> {
        self.details.partitions.get().and_then(|all| all.get(&(table.id, table.schema.id))).into_iter().flatten()
    }

    pub fn files(&self, table: &Relation) -> &[Arc<DataFile>] {
        self.details.files.get().and_then(|files| files.get(&table.oid)).map_or(&[], Vec::as_slice)
    }

    pub fn bytes(&self, table: &Relation) -> u64 {
        self.files(table).iter().map(|file| file.bytes()).sum()
    }

    pub fn live_rows(&self, table: &Relation) -> u64 {
        self.files(table).iter().map(|file| file.live_rows()).sum()
    }

    /// With those of a late-binding view, if it can be read.
    pub fn present_columns<'o>(&'o self, relation: &'o Relation) -> &'o [Column] {
        let late = self.details.late_columns.get().and_then(|columns| columns.get(&relation.oid));
        late.map_or(relation.columns(), Vec::as_slice)
    }

    pub fn loads(&self) -> &[Load] {
        self.details.loads.get().map_or(&[], Vec::as_slice)
    }

    pub fn load_findings(&self) -> &[Load] {
        self.details.findings.get().map_or(&[], Vec::as_slice)
    }

    pub fn query(&self, view: &Relation) -> Option<&String> {
        self.details.queries.get()?.get(&view.oid)
    }

    async fn load_files(&self, transaction: &Transaction) -> Result<HashMap<u32, Vec<Arc<DataFile>>>> {
        let load = |oid, id| async move { Ok((oid, transaction.files_to_rewrite(id).await?)) };
        let tables =
            self.relations.iter().filter(|relation| relation.definition().is_some() && self.shows_size(relation));
        let loads = tables.filter_map(|table| Some(load(table.oid, table.object.as_ref()?.id()))).collect_vec();
        stream::iter(loads).buffer_unordered(TABLES_AT_ONCE).try_collect().await
    }

    async fn load_columns(
        &self,
        warehouse: &Warehouse,
        mut transaction: Transaction,
    ) -> Result<HashMap<u32, Vec<Column>>> {
        let (mut resolver, mut columns) = (
            Resolver::new(warehouse, &mut transaction, &self.session, self.who.clone()).without_rows(None),
            HashMap::new(),
        );
        for relation in &self.relations {
            if let Some(view) = relation.view().filter(|_| relation.is_late_binding()) {
                let found = if_readable(resolver.columns(Found::Stored(Object::View(view.clone()))).await)?;
                columns.extend(found.map(|found| (relation.oid, found)));
            }
        }
        Ok(columns)
    }

    async fn load_queries(&self, mut transaction: Transaction) -> Result<HashMap<u32, String>> {
        let mut queries = HashMap::new();
        for relation in &self.relations {
            let Some(view) = relation.view() else { continue };
            // As in Redshift, this is how a late-binding or a materialized view can be told from others.
            let name = format!("{}.{}", quote_name(&view.schema), quote_name(&view.name));
            let sql = if view.materialized.is_some() {
                format!("create materialized view {name} {}", materialized_body(&mut transaction, view).await?)
            } else if relation.is_late_binding() {
                format!("CREATE VIEW {name} {}", view_body(&mut transaction, view).await?)
            } else {
                if_readable(view_query(&mut transaction, view).await)?.unwrap_or_else(|| view.sql.clone())
            };
            queries.insert(relation.oid, sql + ";");
        }
        Ok(queries)
    }
}

/// A view that is broken must not hide the others. A failure of the store is still one.
fn if_readable<T>(outcome: Result<T>) -> Result<Option<T>> {
    use SqlState as State;
    const OF_THE_STORE: [State; 5] = [
        State::IO_ERROR,
        State::UNDEFINED_FILE,
        State::DATA_CORRUPTED,
        State::INSUFFICIENT_PRIVILEGE,
        State::SYSTEM_ERROR,
    ];
    match outcome {
        Err(error) if is_denial(&error) || !OF_THE_STORE.contains(&error.state) => Ok(None),
        other => other.map(Some),
    }
}
