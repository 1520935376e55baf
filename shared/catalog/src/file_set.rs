//! A table's files, as a short list of manifests, and a transaction's changes to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::catalog::OBJECTS_AT_ONCE;
use crate::entry::Link;
use crate::manifest::Manifest;
use crate::{Catalog, DataFile, Deletes, Result, Sketches, Stamp, checksum};

/// Manifests of up to this many files are always merged, so that a small table has just one. The simulation needs more.
const SMALL_MANIFEST_FILES: usize = if cfg!(test) { 1 } else { 32 };
/// No manifest has more files than this, which bounds the cost of a commit.
const FULL_MANIFEST_FILES: usize = if cfg!(test) { 4 } else { 2048 };

/// Two that are equal have the same files, bitmaps and sketches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileSet(pub(crate) Vec<ManifestLink>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ManifestLink {
    pub link: Link,
    pub files: usize,
}

impl FileSet {
    /// Oldest first.
    pub async fn load(&self, catalog: &Catalog) -> Result<Vec<Arc<DataFile>>> {
        let reads: Vec<_> = self.0.iter().map(|each| catalog.load::<Manifest>(&each.link)).collect();
        let manifests: Vec<_> = stream::iter(reads).buffered(OBJECTS_AT_ONCE).try_collect().await?;
        Ok(manifests.iter().flat_map(|manifest| manifest.iter().cloned()).collect())
    }

    /// The fewest manifests that have the newest `count` files.
    pub(crate) fn newest(mut self, count: usize) -> Self {
        let mut files: usize = self.0.iter().map(|manifest| manifest.files).sum();
        self.0.retain(|manifest| {
            files -= manifest.files;
            files < count
        });
        self
    }
}

/// A table never holds the same key twice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileChanges {
    /// Stands in for the committed files.
    pub replacement: Option<FileSet>,
    /// Whether the rows change, and not only the way in which they are stored.
    pub changes_rows: bool,
    /// To the committed files, by key.
    edits: BTreeMap<String, Edit>,
    /// By key, each with its place in the order.
    added: BTreeMap<String, (u64, Arc<DataFile>)>,
    next_place: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Edit {
    /// The file must still be there with the [`reading`] `.0`, or deleted rows could come back.
    rows: Option<(u64, Fate)>,
    /// Passed over if the file is gone.
    sketches: Option<Sketches>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Fate {
    Removed,
    Deletes(Deletes),
}

/// A stretch of a table's files while a commit edits them.
enum Part {
    Stored(ManifestLink),
    New(Manifest),
}

impl FileChanges {
    pub fn replacing(files: FileSet) -> Self {
        Self { replacement: Some(files), changes_rows: true, ..Self::default() }
    }

    pub fn add(&mut self, files: impl IntoIterator<Item = Arc<DataFile>>) {
        for file in files {
            self.added.insert(file.key.clone(), (self.next_place, file));
            self.next_place += 1;
        }
    }

    pub fn decide(&mut self, file: &DataFile, fate: Fate) {
        match (self.added.get_mut(&file.key), fate) {
            (Some((_, own)), Fate::Deletes(deletes)) => Arc::make_mut(own).deletes = Some(deletes),
            (Some(_), Fate::Removed) => drop(self.added.remove(&file.key)),
            (None, fate) => {
                let rows = &mut self.edits.entry(file.key.clone()).or_default().rows;
                *rows = Some((rows.take().map_or_else(|| reading(file), |(committed, _)| committed), fate));
            }
        }
    }

    pub fn move_sketches(&mut self, key: &str, sketches: Sketches) {
        match self.added.get_mut(key) {
            Some((_, own)) => Arc::make_mut(own).sketches = Some(sketches),
            None => self.edits.entry(key.to_owned()).or_default().sketches = Some(sketches),
        }
    }

    pub fn added(&self) -> Manifest {
        let mut files: Vec<_> = self.added.values().collect();
        files.sort_by_key(|(place, _)| *place);
        files.into_iter().map(|(_, file)| file.clone()).collect()
    }

    /// The files as the transaction sees them.
    pub fn view(&self, committed: Manifest) -> Manifest {
        let edited =
            |file: Arc<DataFile>| self.edits.get(&file.key).map_or(Some(file.clone()), |edit| edit.apply(file));
        committed.into_iter().filter_map(edited).chain(self.added()).collect()
    }

    /// Writes the manifests that differ from `latest`. `None` if a file to edit has changed or gone.
    pub async fn apply(&self, latest: FileSet, catalog: &Catalog, stamp: Stamp) -> Result<Option<FileSet>> {
        let mut parts: Vec<_> = self.replacement.clone().unwrap_or(latest).0.into_iter().map(Part::Stored).collect();
        let mut pending: BTreeMap<&str, &Edit> = self.edits.iter().map(|(key, edit)| (key.as_str(), edit)).collect();
        for part in parts.iter_mut().rev() {
            if pending.is_empty() {
                break;
            }
            let (before, mut edited) = (pending.len(), Vec::new());
            for file in part.files(catalog).await? {
                match pending.remove(file.key.as_str()) {
                    Some(Edit { rows: Some((expected, _)), .. }) if *expected != reading(&file) => return Ok(None),
                    Some(edit) => edited.extend(edit.apply(file)),
                    None => edited.push(file),
                }
            }
            if pending.len() < before {
                *part = Part::New(edited);
            }
        }
        if pending.values().any(|edit| edit.rows.is_some()) {
            return Ok(None);
        }
        parts.push(Part::New(self.added()));
        store(parts, catalog, stamp).await.map(Some)
    }
}

impl Edit {
    fn apply(&self, mut file: Arc<DataFile>) -> Option<Arc<DataFile>> {
        match &self.rows {
            Some((_, Fate::Removed)) => return None,
            Some((_, Fate::Deletes(deletes))) => Arc::make_mut(&mut file).deletes = Some(deletes.clone()),
            None => {}
        }
        if self.sketches.is_some() {
            Arc::make_mut(&mut file).sketches.clone_from(&self.sketches);
        }
        Some(file)
    }
}

impl Part {
    fn len(&self) -> usize {
        match self {
            Self::Stored(manifest) => manifest.files,
            Self::New(files) => files.len(),
        }
    }

    async fn files(&self, catalog: &Catalog) -> Result<Manifest> {
        Ok(match self {
            Self::Stored(manifest) => Arc::unwrap_or_clone(catalog.load(&manifest.link).await?),
            Self::New(files) => files.clone(),
        })
    }
}

/// A digest of all that decides which rows a file gives: its bitmap, and its map of columns, which APPEND may change.
fn reading(file: &DataFile) -> u64 {
    let bitmap = file.deletes.iter().flat_map(|deletes| deletes.key.bytes());
    checksum(&file.columns.iter().flat_map(|column| column.column_id.to_le_bytes()).chain(bitmap).collect::<Vec<_>>())
}

/// Each new part swallows the parts before it that are of a like size, so the list stays short.
async fn store(parts: Vec<Part>, catalog: &Catalog, stamp: Stamp) -> Result<FileSet> {
    let mut merged: Vec<Part> = Vec::new();
    for mut part in parts.into_iter().filter(|part| part.len() > 0) {
        while let Part::New(files) = &mut part
            && let Some(before) = merged.pop_if(|before| {
                before.len() <= SMALL_MANIFEST_FILES.max(2 * files.len())
                    && before.len() + files.len() <= FULL_MANIFEST_FILES
            })
        {
            files.splice(..0, before.files(catalog).await?);
        }
        match part {
            Part::New(files) => merged.extend(files.chunks(FULL_MANIFEST_FILES).map(|run| Part::New(run.to_vec()))),
            stored => merged.push(stored),
        }
    }
    let save = |part| async move {
        Ok(match part {
            Part::Stored(manifest) => manifest,
            Part::New(files) => {
                ManifestLink { files: files.len(), link: catalog.save(stamp, "meta/manifest", files).await? }
            }
        })
    };
    stream::iter(merged).map(save).buffered(OBJECTS_AT_ONCE).try_collect().await.map(FileSet)
}
