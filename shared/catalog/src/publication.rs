//! A table as other engines see it: all that its Iceberg metadata is made from.

use serde::{Deserialize, Serialize};

use crate::{Column, FileSet, Span};

/// Garbage collection keeps everything that a publication names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Publication {
    /// The key of the metadata file, which is replaced after each commit of a publication.
    pub pointer: String,
    /// Where the warehouse was. Iceberg names every file in full.
    pub location: String,
    /// Iceberg's sequence number and snapshot id: one more than the number of the commit that was published.
    pub sequence: u64,
    pub time_ms: i64,
    pub columns: Vec<Column>,
    pub schema_id: u32,
    /// The greatest id that a published column has had.
    pub last_column_id: u32,
    /// The table's files when it was published.
    pub files: FileSet,
    /// They cover `files`, in order.
    pub parts: Vec<PublishedPart>,
    pub manifest_list: Exported,
}

/// A run of files. The next publication keeps its objects if the run has not changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublishedPart {
    pub files: usize,
    pub manifest: Exported,
    /// The positions of their deleted rows, and the manifest that lists that one file.
    pub deletes: Option<(Exported, Exported)>,
}

/// An object that was written for other engines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exported {
    pub key: String,
    pub span: Span,
    /// Of the publication that wrote it.
    pub sequence: u64,
}

impl Publication {
    /// Its own objects that never change.
    pub fn exported(&self) -> impl Iterator<Item = &Exported> {
        let deletes = self.parts.iter().flat_map(|part| &part.deletes).flat_map(|(file, manifest)| [file, manifest]);
        self.parts.iter().map(|part| &part.manifest).chain(deletes).chain([&self.manifest_list])
    }

    pub fn objects(&self) -> impl Iterator<Item = &str> {
        self.exported().map(|object| &object.key).chain([&self.pointer]).map(String::as_str)
    }
}
