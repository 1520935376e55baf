//! Temporary tables and views. They have the same entries as others, but those stay in the session and are never
//! committed. Their ids tell them apart.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::entry::{EntryKey, Value};
use crate::file_set::FileChanges;
use crate::{Result, SchemaId, Store, TableId, ambient};

/// Each session has its own schema of this name.
pub const TEMP_SCHEMA: &str = "pg_temp";
pub(crate) const TEMP_SCHEMA_ID: SchemaId = Uuid::from_u128(0x8000_8000_0000_0000_0000);
/// The UUID version of a temporary object's id, whose first half is its session's.
const ID_VERSION: usize = 8;

/// One session's temporary objects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Temporary {
    /// Drawn when the first object is made.
    owner: Option<u64>,
    pub(crate) entries: BTreeMap<EntryKey, Value>,
    pub(crate) files: BTreeMap<TableId, FileChanges>,
    /// Within a procedure that runs as another user, the names of its callers' temporary objects.
    #[serde(default)]
    pub hidden: BTreeSet<String>,
}

impl Temporary {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// None, for a user who is not to see these.
    pub fn hiding(&self) -> Self {
        let names = self.entries.keys().filter_map(|key| match key {
            EntryKey::Name(_, name) => Some(name),
            _ => None,
        });
        Self { hidden: names.chain(&self.hidden).cloned().collect(), ..Self::default() }
    }

    /// Goes back to `earlier`. Files that were written since are still deleted by [`Self::discard`].
    pub fn roll_back(&mut self, earlier: Self) {
        *self = Self { owner: self.owner, ..earlier };
    }

    /// Drops everything, and deletes the files.
    pub async fn discard(&mut self, store: &Store) -> Result<()> {
        match std::mem::take(self).folder() {
            Some(folder) => store.delete_folder(&folder).await,
            None => Ok(()),
        }
    }

    /// That of all their files.
    pub fn folder(&self) -> Option<String> {
        self.owner.and_then(|owner| folder_of(id_of(owner)))
    }

    pub(crate) fn new_id(&mut self) -> Uuid {
        id_of(*self.owner.get_or_insert_with(ambient::random))
    }
}

pub(crate) fn is_temporary(id: Uuid) -> bool {
    id.get_version_num() == ID_VERSION
}

/// Where the files of a temporary table go.
pub(crate) fn folder_of(table: TableId) -> Option<String> {
    is_temporary(table).then(|| format!("temp/{}", Uuid::from_u64_pair(table.as_u64_pair().0, 0).simple()))
}

fn id_of(owner: u64) -> Uuid {
    uuid::Builder::from_custom_bytes(Uuid::from_u64_pair(owner, ambient::random()).into_bytes()).into_uuid()
}
