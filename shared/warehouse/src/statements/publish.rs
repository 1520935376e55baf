//! PUBLISH TABLE and UNPUBLISH TABLE.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mayfly_catalog::{Changes, DataFile, Error, Result, SqlState, SqlType};
use mayfly_dialect::TableName;
use mayfly_storage::{Export, is_exportable, is_stale, point_to_newest, pointer_of};

use super::{Action, Context};
use crate::Warehouse;

const TAG: &str = "PUBLISH TABLE";
const BATCH_BYTES: u64 = 64 << 20;
const WITHDRAWALS_AT_ONCE: usize = 32;

/// It does not count as reading the rows, so a busy table does not make it fail: it publishes the commit on which it began.
pub(super) async fn publish(context: &mut Context<'_>, name: &TableName) -> Result<Action> {
    context.outside_block(TAG)?;
    let table = context.table(name).await?;
    if table.is_temporary() {
        let message = format!("cannot publish \"{}\", which is a temporary table", table.name);
        return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message));
    }
    if let Some(column) = table.definition.columns.iter().find(|column| column.sql_type == SqlType::Super) {
        let message = format!(
            "cannot publish \"{}\": Iceberg v2 has no type for the SUPER column \"{}\"; publish a copy with JSON_SERIALIZE of it",
            table.name, column.name
        );
        return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message));
    }
    let answer = Action::lines(TAG, "location", vec![context.warehouse.store().locate(&pointer_of(table.id))]);
    if context.is_describing() {
        return Ok(answer);
    }
    let (warehouse, transaction) = (context.warehouse, &mut *context.transaction);
    let (files, last) = (transaction.file_set(table.id).await?, transaction.publication(table.id).await?);
    let is_current = match &last {
        Some(last) => !is_stale(warehouse.store(), last, &table, &files).await?,
        None => false,
    };
    if !is_current {
        let mut foreign = files.load(&warehouse.catalog).await?;
        foreign.retain(|file| !is_exportable(file, &table.definition.columns));
        if !foreign.is_empty() {
            return Ok(Action::Round(context.rewrite(table, batches(foreign), TAG).await?, String::new()));
        }
        let export = Export {
            catalog: &warehouse.catalog,
            table: &table,
            stamp: transaction.stamp(),
            sequence: transaction.snapshot().number() + 1,
            time_ms: chrono::Utc::now().timestamp_millis(),
        };
        // It commits apart from the statement, which may then be repeated and still give its row.
        let mut apart = transaction.clone();
        apart.set_publication(table.id, Some(export.write(files, last.as_deref()).await?));
        warehouse.commit(apart.into_changes().apart(), TAG.into()).await?;
        point_to_newest(&warehouse.catalog, table.id).await?;
    }
    Ok(answer)
}

pub(super) async fn unpublish(context: &mut Context<'_>, name: &TableName) -> Result<Action> {
    let table = context.table(name).await?;
    if context.transaction.publication(table.id).await?.is_none() {
        let message = format!("table \"{}\" is not published", table.name);
        return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message));
    }
    context.transaction.set_publication(table.id, None);
    Ok(Action::Commit("UNPUBLISH TABLE"))
}

/// Small files are rewritten together, and large ones apart, so that tasks can share them.
fn batches(files: Vec<Arc<DataFile>>) -> Vec<Vec<Arc<DataFile>>> {
    let mut bytes = 0;
    let batches = files.into_iter().chunk_by(|file| {
        bytes += file.bytes();
        bytes / BATCH_BYTES
    });
    batches.into_iter().map(|(_, batch)| batch.collect()).collect()
}

impl Warehouse {
    /// Stops other engines from reading the tables whose publications the committed `changes` ended. The commit stands
    /// if this fails, and garbage collection then deletes the metadata.
    pub(crate) async fn withdraw_publications(&self, changes: &Changes) {
        let withdraw = |table| async move {
            let was_published = self.store().get(&pointer_of(table)).await?.is_some();
            if was_published { point_to_newest(&self.catalog, table).await } else { Ok(()) }
        };
        let tables = stream::iter(changes.unpublished()).map(Ok);
        if let Err(error) = tables.try_for_each_concurrent(WITHDRAWALS_AT_ONCE, withdraw).await {
            tracing::warn!(%error, "Iceberg metadata is left for garbage collection");
        }
    }
}
