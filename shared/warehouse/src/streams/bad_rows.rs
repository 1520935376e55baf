//! The table that keeps the events which a view could not take, whole.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use itertools::Itertools;
use mayfly_catalog::{
    Column, Error, Object, Power, Result, SqlState, SqlType, Table, TableDefinition, Transaction, View,
};
use mayfly_dialect::{IntoSql, MAX_NAME_BYTES, TableName, table_schema};

use super::transform::Reject;
use crate::statements::{Context, TEXT};
use crate::writing::write_rows;

const SUFFIX: &str = "_bad_rows";
/// An event with more takes several rows.
const PART_BYTES: usize = 1_024_000;
const BATCH_ROWS: usize = 1024;

pub(super) fn name(view: &View) -> String {
    format!("{}{SUFFIX}", &view.name[..view.name.floor_char_boundary(MAX_NAME_BYTES - SUFFIX.len())])
}

fn columns() -> Vec<Column> {
    let bytes = SqlType::Varbyte(PART_BYTES as u32);
    let columns = [
        ("kafka_partition", SqlType::BigInt),
        ("kafka_offset", SqlType::BigInt),
        ("kafka_timestamp", SqlType::Timestamp),
        ("refresh_time", SqlType::Timestamp),
        ("reason", TEXT),
        ("part", SqlType::Integer),
        ("kafka_key", bytes),
        ("kafka_value", bytes),
        ("kafka_headers", bytes),
    ];
    columns.into_iter().zip(1..).map(|((name, sql_type), id)| Column::new(id, name, sql_type)).collect()
}

/// That of a view of a topic, if it has one. It is renamed, given away and dropped with the view.
pub(crate) async fn table_of(transaction: &mut Transaction, object: &Object) -> Result<Option<Object>> {
    let (Some(view), Some(schema)) = (stream_view(object), transaction.schema(object.schema()).await?) else {
        return Ok(None);
    };
    let Some(Object::Table(table)) = transaction.object(schema, &name(view)).await? else { return Ok(None) };
    // Whoever else had made it would read the events.
    let is_its = table_schema(&table.definition.columns) == table_schema(&columns())
        && transaction.glance().owner(table.id).await? == transaction.glance().owner(view.id).await?;
    Ok(is_its.then_some(Object::Table(table)))
}

/// For an object that is being renamed, or made. It takes over no table that is there.
pub(crate) async fn follow(context: &mut Context<'_>, old: Option<&Object>, new: &Object) -> Result<()> {
    let Some(view) = stream_view(new) else { return Ok(()) };
    if let Some(other) = context.place_for_new(&TableName::within(&view.schema, &name(view))).await?.1 {
        return Err(in_the_way(&other, view));
    } else if let Some(old) = old
        && let Some(Object::Table(table)) = table_of(context.transaction, old).await?
    {
        let renamed = Table { name: name(view), ..Arc::unwrap_or_clone(table) };
        context.transaction.put(Object::Table(Arc::new(renamed))).await?;
    }
    Ok(())
}

fn stream_view(object: &Object) -> Option<&View> {
    let Object::View(view) = object else { return None };
    view.materialized.as_ref()?.stream.as_ref().map(|_| &**view)
}

fn in_the_way(other: &Object, view: &View) -> Error {
    let message = format!(
        "\"{}\" has the name of the bad rows of \"{}\", and is not their table; rename it, and they get a new one",
        other.full_name(),
        view.name
    );
    Error::new(SqlState::DUPLICATE_TABLE, message)
}

/// It is made if it is not there.
pub(super) async fn table(context: &mut Context<'_>, view: &Arc<View>) -> Result<Arc<Table>> {
    let object = Object::View(view.clone());
    if let Some(Object::Table(table)) = table_of(context.transaction, &object).await? {
        return Ok(table);
    }
    follow(context, None, &object).await?;
    let (schema, owner) = (view.schema.clone(), context.transaction.glance().owner(view.id).await?);
    let definition = TableDefinition { columns: columns(), ..Default::default() };
    let id = context.new_id(&schema, Power::CreateTable).await?;
    let table = Arc::new(Table { id, schema, name: name(view), definition, ..Table::default() });
    context.transaction.set_owner(id, owner).await?;
    context.transaction.put(Object::Table(table.clone())).await.map(|()| table)
}

pub(super) async fn add(context: &mut Context<'_>, view: &Arc<View>, rejects: Vec<Reject>) -> Result<()> {
    if rejects.is_empty() {
        return Ok(());
    }
    let (table, batches) = (table(context, view).await?, rejects.chunks(BATCH_ROWS).map(batch).collect_vec());
    let files = write_rows(
        &table,
        context.transaction.stamp(),
        futures::stream::iter(batches),
        context.engine.state.task_ctx(),
    )
    .await?;
    context.transaction.changes().append(table.id, files);
    Ok(())
}

fn batch(rejects: &[Reject]) -> Result<RecordBatch> {
    let (columns, mut rows) = (columns(), Vec::new());
    for reject in rejects {
        let copied = columns[..4].iter().filter_map(|it| reject.event.column_by_name(&it.name));
        let (head, contents): (Vec<_>, _) =
            (copied.map(|it| ScalarValue::try_from_array(it, 0).sql()).try_collect()?, reject.contents());
        for part in 0..contents.iter().flatten().map(|bytes| bytes.len().div_ceil(PART_BYTES)).fold(1, usize::max) {
            let own = [ScalarValue::Utf8View(Some(reject.reason.clone())), (part as i32 + 1).into()];
            let pieces = contents.map(|bytes| {
                ScalarValue::BinaryView(bytes.map(|it| it.chunks(PART_BYTES).nth(part).unwrap_or_default().to_vec()))
            });
            rows.push([&head[..], &own, &pieces].concat());
        }
    }
    let arrays = (0..columns.len()).map(|at| ScalarValue::iter_to_array(rows.iter().map(|row| row[at].clone())).sql());
    RecordBatch::try_new(table_schema(&columns), arrays.try_collect()?).sql()
}
