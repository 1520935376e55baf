//! A table as other engines see it.

use serde::{Deserialize, Serialize};

use crate::FileSet;

/// Garbage collection keeps everything that a publication names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Publication {
    /// The table's files when it was published.
    pub files: FileSet,
    /// The keys of its own objects, under `iceberg/TABLE_ID/`.
    pub objects: Vec<String>,
}
