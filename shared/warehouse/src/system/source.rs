//! The catalog as one statement sees it. Nothing is loaded until a table is scanned or a look-up is wanted.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session as State, TableProvider};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use mayfly_catalog::{Principal, Result, Transaction};
use mayfly_dialect::{IntoDataFusion, Relation, table_schema};
use tokio::sync::{Mutex, OnceCell};

use super::SystemTable;
use super::details::Detail;
use super::overview::Overview;
use crate::{Session, Warehouse};

pub(crate) struct Source {
    /// A copy, whose reads are never checked.
    pub(super) transaction: Transaction,
    pub(super) session: Session,
    warehouse: Warehouse,
    who: Arc<Principal>,
    overview: OnceCell<Overview>,
}

impl Source {
    pub fn new(warehouse: &Warehouse, transaction: &Transaction, session: &Session, who: &Arc<Principal>) -> Arc<Self> {
        let (warehouse, transaction, session) = (warehouse.clone(), transaction.clone(), session.clone());
        Arc::new(Self { transaction, session, warehouse, who: who.clone(), overview: OnceCell::new() })
    }

    pub fn relation(self: &Arc<Self>, table: &'static SystemTable) -> Result<Relation> {
        let columns = table.columns()?;
        let provider =
            Provider { source: self.clone(), table, schema: table_schema(&columns), rows: Default::default() };
        let (trailing_blanks, shapes) = (vec![true; columns.len()], Default::default());
        Ok(Relation { trailing_blanks, columns, provider: Arc::new(provider), shapes })
    }

    pub(super) async fn overview(&self, detail: Option<Detail>) -> Result<&Overview> {
        let load = || Overview::load(&self.transaction, &self.session, self.who.clone(), &self.warehouse);
        let overview = self.overview.get_or_try_init(load).await?;
        if let Some(detail) = detail {
            overview.load_detail(detail, &self.warehouse, &self.transaction).await?;
        }
        Ok(overview)
    }
}

struct Provider {
    source: Arc<Source>,
    table: &'static SystemTable,
    schema: SchemaRef,
    /// By whether they have the table's detail, and the OIDs of the schemas whose servers were asked.
    rows: Mutex<HashMap<(bool, Vec<u32>), RecordBatch>>,
}

impl Provider {
    /// `conditions` read only the schema's name.
    async fn rows(&self, detail: Option<Detail>, conditions: &[Expr], state: &dyn State) -> Result<RecordBatch> {
        let (overview, mut asked) = (self.source.overview(detail).await?, Vec::new());
        if self.table.lists_remote {
            asked = overview.schemas_passing(conditions, &self.schema.fields()[1], state)?;
            overview.load_remote_tables(&asked, &self.source.transaction).await?;
        }
        let key = (detail.is_some(), asked.iter().map(|schema| schema.oid).collect());
        Ok(match self.rows.lock().await.entry(key) {
            Entry::Occupied(made) => made.get().clone(),
            Entry::Vacant(place) => place.insert(self.table.batch(overview)?).clone(),
        })
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::*;
        let chooses_servers = |filter: &Expr| {
            self.table.lists_remote && filter.column_refs().iter().all(|it| it.name == *self.schema.field(1).name())
        };
        Ok(filters.iter().map(|filter| if chooses_servers(filter) { Inexact } else { Unsupported }).collect())
    }

    async fn scan(
        &self,
        state: &dyn State,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let read = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let is_read = |name: &&str| read.iter().any(|at| self.schema.field(*at).name() == name);
        let detail = self.table.detail.filter(|(_, columns)| columns.is_empty() || columns.iter().any(is_read));
        let rows = self.rows(detail.map(|(detail, _)| detail), filters, state).await.df()?;
        // Only these columns travel with a plan that is sent to workers.
        let rows = rows.project(&read)?;
        Ok(MemorySourceConfig::try_new_exec(&[vec![rows.clone()]], rows.schema(), None)?)
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.table.name)
    }
}
