//! Writing a publication's objects. Runs of files that have not changed since the last one keep theirs.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mayfly_catalog::{
    Catalog, Column, DataFile, Exported, FileSet, Publication, PublishedPart, Result, Span, Stamp, Table,
};

use super::manifest::{Content, Entry, Listed, manifest, manifest_list};
use super::metadata::{folder_of, pointer_of, uri};
use super::positions::positions_file;
use super::types::{schema, type_of};

/// A part ends at either size, which bounds what is written again when one file changes.
const PART_FILES: usize = 512;
const PART_ROWS: u64 = 64 << 20;
const PARTS_AT_ONCE: usize = 4;

type Files = [Arc<DataFile>];

/// One PUBLISH.
pub struct Export<'a> {
    pub catalog: &'a Catalog,
    pub table: &'a Table,
    pub stamp: Stamp,
    /// Greater than that of any earlier publication.
    pub sequence: u64,
    pub time_ms: i64,
}

/// Whether Iceberg v2 reads `file` as we do. It matches columns by their ids in the file, and takes the rest for NULL.
pub fn is_exportable(file: &DataFile, columns: &[Column]) -> bool {
    columns.iter().all(|column| {
        let by_field_id = file.columns.iter().position(|stored| stored.field_id == column.id);
        by_field_id == file.position_of(column.id) && (by_field_id.is_some() || column.initial.is_none())
    })
}

impl Export<'_> {
    /// Every one of `files` must be [exportable](is_exportable).
    pub async fn write(&self, files: FileSet, last: Option<&Publication>) -> Result<Publication> {
        let (location, columns) = (self.catalog.store().location(), &self.table.definition.columns);
        let schema_id = match last {
            Some(last) => last.schema_id + u32::from(schema(&last.columns, 0)? != schema(columns, 0)?),
            None => 0,
        };
        let (schema, listed) = (schema(columns, schema_id)?, files.load(self.catalog).await?);
        let (old_parts, old_files) = match last.filter(|last| self.can_build_on(last)) {
            Some(last) => (&last.parts[..], last.files.load(self.catalog).await?),
            None => (&[][..], Vec::new()),
        };
        let runs = runs(&listed, old_parts, &old_files);
        let writes: Vec<_> = runs.iter().map(|run| self.part(&schema, &listed[run.files.clone()], run.kept)).collect();
        let parts: Vec<_> = stream::iter(writes).buffered(PARTS_AT_ONCE).try_collect().await?;

        let mut manifests = Vec::new();
        for (part, run) in parts.iter().zip(&runs) {
            let files = &listed[run.files.clone()];
            let (manifest, content) = (&part.manifest, Content::Data);
            manifests.push(Listed { manifest, content, files: files.len(), rows: rows(files) });
            if let Some((_, manifest)) = &part.deletes {
                manifests.push(Listed { manifest, content: Content::Deletes, files: 1, rows: deleted_rows(files) });
            }
        }
        let manifest_list = self.put("list.avro", manifest_list(location, self.sequence, &manifests)?).await?;
        let column_ids = listed.iter().flat_map(|file| file.columns.iter().map(|column| column.field_id));
        let column_ids = column_ids.chain(columns.iter().map(|column| column.id));
        Ok(Publication {
            pointer: pointer_of(self.table.id),
            location: location.to_owned(),
            sequence: self.sequence,
            time_ms: self.time_ms,
            columns: columns.clone(),
            schema_id,
            last_column_id: column_ids.chain(last.map(|last| last.last_column_id)).max().unwrap_or(0),
            files,
            parts,
            manifest_list,
        })
    }

    /// Its manifests name files by their full location, and hold bounds in the form of each column's type.
    fn can_build_on(&self, last: &Publication) -> bool {
        let types: HashMap<_, _> = last.columns.iter().map(|column| (column.id, type_of(column))).collect();
        let is_alike = |column: &Column| types.get(&column.id).is_none_or(|old| *old == type_of(column));
        last.location == self.catalog.store().location() && self.table.definition.columns.iter().all(is_alike)
    }

    async fn part(&self, schema: &serde_json::Value, files: &Files, kept: Option<Kept<'_>>) -> Result<PublishedPart> {
        let (store, columns) = (self.catalog.store(), &self.table.definition.columns);
        let location = store.location();
        let data = match kept {
            Some(Kept { part, same_deletes: true }) => return Ok(part.clone()),
            Some(Kept { part, .. }) => part.manifest.clone(),
            None => {
                let entries = files.iter().map(|file| Entry::of_data(location, file, columns));
                self.put("manifest.avro", manifest(schema, Content::Data, entries)?).await?
            }
        };
        let holed = files.iter().filter(|file| file.deletes.is_some());
        let holed: Vec<&DataFile> = holed.map(Arc::as_ref).sorted_by_key(|file| &file.key).collect();
        let mut deletes = None;
        if let (Some(first), Some(last)) = (holed.first(), holed.last()) {
            let positions = self.put("deletes.parquet", positions_file(store, &holed).await?).await?;
            let paths = [first, last].map(|file| uri(location, &file.key));
            let entry = Entry::of_positions(location, &positions, deleted_rows(files), paths);
            deletes = Some((positions, self.put("manifest.avro", manifest(schema, Content::Deletes, [entry])?).await?));
        }
        Ok(PublishedPart { files: files.len(), manifest: data, deletes })
    }

    async fn put(&self, extension: &str, content: Bytes) -> Result<Exported> {
        let (key, span) = (self.stamp.key(&folder_of(self.table.id), extension), Span::of(0, &content));
        self.catalog.store().add(&key, content).await?;
        Ok(Exported { key, span, sequence: self.sequence })
    }
}

/// The files of one part.
struct Run<'a> {
    files: Range<usize>,
    kept: Option<Kept<'a>>,
}

/// A part of the last publication that had the same files.
#[derive(Clone, Copy)]
struct Kept<'a> {
    part: &'a PublishedPart,
    same_deletes: bool,
}

/// Cuts `files` into runs. A new run swallows those of a like size before it, so that there are few.
fn runs<'a>(files: &Files, old_parts: &'a [PublishedPart], mut old_files: &Files) -> Vec<Run<'a>> {
    let mut by_first_key = HashMap::new();
    for part in old_parts {
        if let Some(had @ [first, ..]) = old_files.split_off(..part.files) {
            by_first_key.insert(&first.key, (part, had));
        }
    }
    let kept_at = |at: usize| {
        let (part, had) = by_first_key.get(&files[at].key)?;
        let pairs = || had.iter().zip(&files[at..]);
        let is_same = at + had.len() <= files.len() && pairs().all(|(a, b)| a.key == b.key && a.columns == b.columns);
        is_same.then(|| Kept { part, same_deletes: pairs().all(|(a, b)| a.deletes == b.deletes) })
    };
    let fits = |run: Range<usize>| run.len() <= PART_FILES && rows(&files[run]) <= PART_ROWS;
    let (mut runs, mut at) = (Vec::<Run>::new(), 0);
    while at < files.len() {
        let kept = kept_at(at);
        let mut run = at..at + kept.map_or(1, |kept| kept.part.files);
        if kept.is_none() {
            while run.end < files.len() && kept_at(run.end).is_none() && fits(run.start..run.end + 1) {
                run.end += 1;
            }
            let is_due =
                |before: &Run, run: &Range<usize>| before.files.len() <= run.len() && fits(before.files.start..run.end);
            while let Some(before) = runs.pop_if(|before| is_due(before, &run)) {
                run.start = before.files.start;
            }
        }
        at = run.end;
        runs.push(Run { files: run, kept });
    }
    runs
}

fn rows(files: &Files) -> u64 {
    files.iter().map(|file| file.rows()).sum()
}

fn deleted_rows(files: &Files) -> u64 {
    files.iter().flat_map(|file| &file.deletes).map(|deletes| deletes.rows).sum()
}
