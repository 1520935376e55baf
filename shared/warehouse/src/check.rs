//! Verifying everything that a warehouse keeps.
//!
//! Garbage collection may delete an object between the listing of what is kept and its turn to be read. But what has
//! once been garbage is never kept again. So a problem counts only if a later listing still leads to it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use futures::{StreamExt, stream};
use mayfly_catalog::{
    Catalog, DataFile, Error, Exported, Inventory, Progress, Publication, Result, Sketches, Slot, SqlState, TableId,
};

use crate::Warehouse;

const OBJECTS_AT_ONCE: usize = 16;
/// Each pass after the first reads only what is new or has failed.
const PASSES: usize = 20;

#[derive(Debug)]
pub struct Checked {
    /// The commits that were kept.
    pub commits: std::ops::RangeInclusive<u64>,
    pub objects: u64,
    /// Those of the data files.
    pub bytes: u64,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    /// A table that has or had the object. Metadata has none.
    pub table: Option<String>,
    /// It names the object.
    pub error: Error,
}

impl Warehouse {
    /// Reads every byte that the kept history, the snapshots and the publications refer to, and writes nothing.
    /// Fails if `head` cannot be read.
    pub async fn check(&self, progress: &Progress) -> Result<Checked> {
        let (mut sound, mut suspected) = (HashSet::new(), HashSet::new());
        for _ in 0..PASSES {
            let inventory = self.catalog.check().await?;
            let mut parts = parts_of(&inventory);
            let mut checked = summary(&inventory, &parts);
            parts.retain(|name, _| !sound.contains(name));
            progress.expect(parts.values().map(|(_, part)| part.bytes()).sum());

            let verify = |(name, (table, part)): (String, (String, Part))| {
                let (catalog, bytes) = (self.catalog.clone(), part.bytes());
                let verifying = SpawnedTask::spawn(async move { part.verify(&catalog).await });
                async move { (name, table, bytes, verifying.await.unwrap_or_else(|panic| Err(Error::internal(panic)))) }
            };
            let mut outcomes = stream::iter(parts).map(verify).buffered(OBJECTS_AT_ONCE);
            let mut found: HashSet<_> = checked.problems.iter().map(|it| it.error.message.clone()).collect();
            while let Some((name, table, bytes, outcome)) = outcomes.next().await {
                progress.advance(bytes);
                match outcome {
                    Ok(()) => drop(sound.insert(name)),
                    // The sections of one object are parts of their own.
                    Err(error) if !found.insert(error.message.clone()) => {}
                    Err(error) => checked.problems.push(Problem { table: Some(table), error }),
                }
            }
            if found.is_subset(&suspected) {
                checked
                    .problems
                    .extend(self.check_journal().await?.into_iter().map(|error| Problem { table: None, error }));
                checked.problems.sort_by(|a, b| a.table.cmp(&b.table));
                return Ok(checked);
            }
            suspected = found;
        }
        let message = "objects kept being deleted or failing to be read while they were checked; run it again";
        Err(Error::new(SqlState::SERIALIZATION_FAILURE, message))
    }
}

/// What is verified in one go.
enum Part {
    Rows(Arc<DataFile>),
    Deletes(Arc<DataFile>),
    /// A section of a pack, by one of the slots in it.
    Sketches(String, Slot),
    Exported(Exported),
    /// A table's Iceberg metadata file, with the publications that it may show.
    Pointer(TableId, Vec<Arc<Publication>>),
}

impl Part {
    async fn verify(&self, catalog: &Catalog) -> Result<()> {
        let store = catalog.store();
        match self {
            Self::Rows(file) => mayfly_storage::verify_data_file(store, file).await,
            Self::Deletes(file) => mayfly_storage::verify_deletes(store, file).await,
            Self::Sketches(key, slot) => mayfly_storage::verify_sketches(store, key, &[*slot]).await,
            Self::Exported(object) => mayfly_storage::verify_exported(store, object).await,
            Self::Pointer(table, kept) => mayfly_storage::verify_pointer(catalog, *table, kept).await,
        }
    }

    fn bytes(&self) -> u64 {
        match self {
            Self::Rows(file) => file.tail.range().end,
            _ => 0,
        }
    }
}

/// Each once, however many commits and tables have it: by a name that tells it from all others, with a table's name.
fn parts_of(inventory: &Inventory) -> BTreeMap<String, (String, Part)> {
    let mut parts = BTreeMap::new();
    for (table, file) in &inventory.files {
        let mut add = |name, part| parts.insert(name, (table.clone(), part));
        add(file.key.clone(), Part::Rows(file.clone()));
        if let Some(deletes) = &file.deletes {
            add(deletes.key.clone(), Part::Deletes(file.clone()));
        }
        if let Some(Sketches { key, slots }) = &file.sketches {
            for slot in slots {
                add(format!("{key} {}", slot.section.offset), Part::Sketches(key.clone(), *slot));
            }
        }
    }
    for (table, id, publication) in &inventory.publications {
        for object in publication.exported() {
            parts.insert(object.key.clone(), (table.clone(), Part::Exported(object.clone())));
        }
        let pointer = parts.entry(publication.pointer.clone());
        if let (_, Part::Pointer(_, kept)) = pointer.or_insert((table.clone(), Part::Pointer(*id, Vec::new()))) {
            kept.push(publication.clone());
        }
    }
    parts
}

/// With the problems of the metadata alone.
fn summary(inventory: &Inventory, parts: &BTreeMap<String, (String, Part)>) -> Checked {
    let mut keys: HashSet<&str> = inventory.files.iter().flat_map(|(_, file)| file.objects()).collect();
    keys.extend(inventory.publications.iter().flat_map(|(.., it)| it.objects()));
    Checked {
        commits: inventory.snapshot.oldest_kept()..=inventory.snapshot.number(),
        objects: inventory.objects + keys.len() as u64,
        bytes: parts.values().map(|(_, part)| part.bytes()).sum(),
        problems: inventory.problems.iter().map(|error| Problem { table: None, error: error.clone() }).collect(),
    }
}
