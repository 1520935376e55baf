//! A table of Postgres or MySQL in a plan. Its rows are fetched while the statement is planned, so all come from one
//! snapshot, the planner knows their number, and no worker needs the database. Many rows wait in temporary files.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session as State, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mayfly_catalog::{
    Column, Error, ExternalSchema, Materialization, Result, SqlState, System, TEMP_SCHEMA, Table, TableDefinition,
    checksum,
};
use mayfly_dialect::{IntoDataFusion, IntoSql, NameCase, Relation, size_of_rows, table_schema};
use mayfly_remote::{Database, Field, RemoteTable};
use mayfly_storage::StoredTable;
use tokio::sync::Mutex;

use crate::Warehouse;
use crate::names::only_read;
use crate::nodes::Plan;
use crate::writing::write_rows;

/// Up to this size the rows stay in memory, and travel with the plan.
const INLINE_BYTES: usize = 4 << 20;

struct Federated {
    /// `None` if the statement will not run.
    reader: Option<(Warehouse, Arc<Database>)>,
    table: RemoteTable,
    schema: SchemaRef,
    /// By the query that gave them.
    fetched: Mutex<HashMap<String, Arc<dyn TableProvider>>>,
}

/// `full_name` has its schema's.
pub(crate) async fn relation(
    warehouse: Option<&Warehouse>,
    database: Arc<Database>,
    (name, full_name): (&str, &str),
    case: NameCase,
) -> Result<Relation> {
    let table = find(&database, name, full_name).await?;
    let columns = columns_of(&table.fields, case);
    let (schema, reader) = (table_schema(&columns), warehouse.map(|it| (it.clone(), database)));
    let provider = Arc::new(Federated { reader, table, schema, fetched: Mutex::default() });
    Ok(Relation { trailing_blanks: vec![true; columns.len()], columns, provider, shapes: Default::default() })
}

/// A table's name with the capitals that its server gives it.
pub(crate) async fn own_name(schema: Arc<ExternalSchema>, name: &str) -> Result<String> {
    let remote = schema.remote.clone().filter(|it| it.system != System::Kafka).ok_or_else(|| only_read(&schema))?;
    let full_name = format!("{}.{name}", schema.name);
    Ok(find(&*Database::open(schema, remote, None).await?, name, &full_name).await?.name)
}

async fn find(database: &Database, name: &str, full_name: &str) -> Result<RemoteTable> {
    let tables = database.tables(Some(name)).await?.into_iter().min_set_by_key(|table| table.name != name);
    tables.into_iter().exactly_one().map_err(|others| {
        let why = if others.count() == 0 {
            "does not exist, or the secret's user may not read it"
        } else {
            "could be several tables; write its capitals"
        };
        Error::new(SqlState::UNDEFINED_TABLE, format!("relation \"{full_name}\" {why}"))
    })
}

/// A view knows a column by its id, which so follows from its name.
pub(crate) fn columns_of(fields: &[Field], case: NameCase) -> Vec<Column> {
    let folded = fields.iter().counts_by(|field| field.name.to_ascii_lowercase());
    let column = |field: &Field| {
        let name = Some(field.name.to_ascii_lowercase()).filter(|name| case == NameCase::Folded && folded[name] == 1);
        let id = 1 + checksum(field.name.as_bytes()) as u32 % (Materialization::SHOWN_ID - 1);
        Column::new(id, name.as_ref().unwrap_or(&field.name), field.sql_type)
    };
    fields.iter().map(column).collect()
}

/// What an optimised plan asks of databases.
pub(crate) fn queries_of(plan: &LogicalPlan) -> Result<Vec<String>> {
    let mut queries = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Ok(provider) = source_as_provider(&scan.source)
            && let Some(own) = provider.downcast_ref::<Federated>()
        {
            queries.push(own.select(&own.places(scan.projection.as_ref()), &scan.filters, scan.fetch).df()?.0);
        }
        Ok(TreeNodeRecursion::Continue)
    })
    .sql()?;
    Ok(queries)
}

impl Federated {
    fn places(&self, projection: Option<&Vec<usize>>) -> Vec<usize> {
        projection.cloned().unwrap_or_else(|| (0..self.table.fields.len()).collect())
    }

    fn select(&self, places: &[usize], filters: &[Expr], limit: Option<usize>) -> Result<(String, Vec<Field>)> {
        self.table.select(places, (filters, &self.schema), limit)
    }

    async fn fetch(
        &self,
        state: &dyn State,
        sql: String,
        fields: Vec<Field>,
        places: &[usize],
    ) -> Result<Arc<dyn TableProvider>> {
        let name = |at: usize| places.get(at).map_or("one", |place| self.schema.field(*place).name());
        let columns = fields
            .iter()
            .zip(0..)
            .map(|(field, at)| Column::new(at as u32 + 1, name(at), field.sql_type))
            .collect_vec();
        let (schema, mut batches, mut bytes) = (table_schema(&columns), Vec::new(), 0);
        if let Some((warehouse, database)) = &self.reader {
            let mut rest = database.clone().read(sql, fields, schema.clone()).map(IntoSql::sql);
            while let Some(batch) = rest.try_next().await? {
                bytes += size_of_rows(&batch);
                batches.push(batch);
                if bytes > INLINE_BYTES {
                    let mut apart = warehouse.begin().await?;
                    let (id, definition) =
                        (apart.new_id(TEMP_SCHEMA), TableDefinition { columns, ..Default::default() });
                    let table = Arc::new(Table {
                        id,
                        schema: TEMP_SCHEMA.into(),
                        name: self.table.name.clone(),
                        definition,
                        ..Table::default()
                    });
                    warehouse.leave_litter(apart.changes().temporary.folder());
                    let files =
                        write_rows(&table, apart.stamp(), stream::iter(batches).map(Ok).chain(rest), state.task_ctx())
                            .await?;
                    return Ok(StoredTable::relation(table, files.into_iter().map(Arc::new).collect()).provider);
                }
            }
        }
        Ok(Arc::new(MemTable::try_new(schema, vec![batches]).sql()?))
    }
}

#[async_trait]
impl TableProvider for Federated {
    fn schema(&self) -> Arc<Schema> {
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
        Ok(filters
            .iter()
            .map(|filter| if self.table.can_filter(filter, &self.schema) { Exact } else { Unsupported })
            .collect())
    }

    async fn scan(
        &self,
        state: &dyn State,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Plan> {
        let (places, mut fetched) = (self.places(projection), self.fetched.lock().await);
        let (sql, fields) = self.select(&places, filters, limit).df()?;
        if !fetched.contains_key(&sql) {
            fetched.insert(sql.clone(), self.fetch(state, sql.clone(), fields, &places).await.df()?);
        }
        fetched[&sql].scan(state, Some(&(0..places.len()).collect()), &[], None).await
    }
}

impl fmt::Debug for Federated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.table.name)
    }
}
