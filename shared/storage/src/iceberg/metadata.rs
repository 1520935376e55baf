//! The metadata file: the one name that other engines are given.

use bytes::Bytes;
use mayfly_catalog::{Catalog, FileSet, Publication, Result, Store, Table, TableId, Transaction};
use serde_json::json;

use super::types::schema;

/// Not table metadata, so a reader fails on it. An empty table would pass for the truth.
const WITHDRAWN: &[u8] = b"{\"error\": \"this table is no longer published\"}\n";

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
