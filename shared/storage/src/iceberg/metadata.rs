//! The metadata file: the one name that other engines are given.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use mayfly_catalog::{Catalog, Error, FileSet, Publication, Result, SqlState, Store, Table, TableId, Transaction};
use serde_json::json;

use super::types::schema;

/// Not table metadata, so a reader fails on it. An empty table would pass for the truth.
const WITHDRAWN: &[u8] = b"{\"error\": \"this table is no longer published\"}\n";
/// Time for a first PUBLISH that has just committed to write the file.
const WRITE_TIME: Duration = Duration::from_secs(2);

pub fn pointer_of(table: TableId) -> String {
    format!("{}/current.metadata.json", folder_of(table))
}

/// Whether publishing `table`, which now has `files`, would change what other engines read.
pub async fn is_stale(store: &Store, publication: &Publication, table: &Table, files: &FileSet) -> Result<bool> {
    Ok(publication.files != *files
        || publication.location != store.location()
        || schema(&publication.columns, 0)? != schema(&table.definition.columns, 0)?
        || store.get(&publication.pointer).await? != Some(metadata(table.id, publication)?))
}

/// Makes the table's metadata file say what the newest commit does. Any number of processes may do so at once.
pub async fn point_to_newest(catalog: &Catalog, table: TableId) -> Result<()> {
    let (store, key) = (catalog.store(), pointer_of(table));
    loop {
        // The commit is read after the file, so it is no older than the one from which the file was made.
        let seen = store.get(&key).await?;
        let wanted = match Transaction::begin(catalog.snapshot().await?, String::new()).publication(table).await? {
            Some(publication) => Some(metadata(table, &publication)?),
            None => seen.is_some().then_some(Bytes::from_static(WITHDRAWN)),
        };
        if seen == wanted {
            return Ok(());
        }
        store.update(&key, |stored| Ok(wanted.clone().filter(|_| stored == seen))).await?;
    }
}

/// Fails unless the table's metadata file is that of its newest publication or of one of `kept`. It is rightly behind
/// when PUBLISH is under way or was killed.
pub async fn verify_pointer(catalog: &Catalog, table: TableId, kept: &[Arc<Publication>]) -> Result<()> {
    let (store, key) = (catalog.store(), pointer_of(table));
    let newest = async || Transaction::begin(catalog.snapshot().await?, String::new()).publication(table).await;
    let mut stored = store.get(&key).await?;
    if stored.is_none() {
        if newest().await?.is_none() {
            return Ok(());
        }
        tokio::time::sleep(WRITE_TIME).await;
        stored = store.get(&key).await?;
    }
    let newest = newest().await?;
    let is_sound = match &stored {
        Some(bytes) if bytes == WITHDRAWN => true,
        Some(bytes) => newest.iter().chain(kept).any(|it| metadata(table, it).is_ok_and(|made| made == bytes)),
        None => newest.is_none(),
    };
    if is_sound {
        return Ok(());
    }
    // The number tells this from a later failure, to which another PUBLISH has led.
    let of = newest.map(|it| format!(" of commit {}", it.sequence - 1)).unwrap_or_default();
    let (state, fault) = if stored.is_some() {
        (SqlState::DATA_CORRUPTED, "is damaged")
    } else {
        (SqlState::UNDEFINED_FILE, "does not exist")
    };
    Err(Error::new(state, format!("{}, the metadata{of}, {fault}; PUBLISH TABLE writes it again", store.locate(&key))))
}

pub(super) fn folder_of(table: TableId) -> String {
    format!("iceberg/{}", table.simple())
}

/// The full name of an object, with its scheme.
pub(super) fn uri(location: &str, key: &str) -> String {
    let scheme = if location.starts_with("s3://") { "" } else { "file://" };
    format!("{scheme}{location}/{key}")
}

/// It has one snapshot. Older ones would name files that garbage collection may take.
fn metadata(table: TableId, publication: &Publication) -> Result<Bytes> {
    let Publication { location, sequence, time_ms, schema_id, .. } = publication;
    let metadata = json!({
        "format-version": 2,
        "table-uuid": table,
        "location": uri(location, &folder_of(table)),
        "last-sequence-number": sequence,
        "last-updated-ms": time_ms,
        "last-column-id": publication.last_column_id,
        "current-schema-id": schema_id,
        "schemas": [schema(&publication.columns, *schema_id)?],
        "default-spec-id": 0,
        "partition-specs": [{"spec-id": 0, "fields": []}],
        // Iceberg numbers partition fields from 1000.
        "last-partition-id": 999,
        "default-sort-order-id": 0,
        "sort-orders": [{"order-id": 0, "fields": []}],
        // Tells other engines' maintenance that the files are not theirs to delete.
        "properties": {"gc.enabled": "false"},
        "current-snapshot-id": sequence,
        "refs": {"main": {"snapshot-id": sequence, "type": "branch"}},
        "snapshots": [{
            "snapshot-id": sequence,
            "sequence-number": sequence,
            "timestamp-ms": time_ms,
            "manifest-list": uri(location, &publication.manifest_list.key),
            "summary": {"operation": "overwrite"},
            "schema-id": schema_id,
        }],
        "snapshot-log": [{"snapshot-id": sequence, "timestamp-ms": time_ms}],
        "metadata-log": [],
    });
    Ok(format!("{metadata:#}\n").into())
}
