//! Names for new objects.
//!
//! An object is written before the commit that refers to it, so for a while it looks like garbage. Its name therefore
//! holds the number of the commit on which its transaction began. Garbage collection deletes only what is stamped
//! below a horizon, and a transaction that began below the horizon cannot commit. No clock has a part in that.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{TableId, ambient, temporary};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp(pub(crate) u64);

impl Stamp {
    /// A new key for a data file or a sidecar of `table`.
    pub fn data_key(self, table: TableId, extension: &str) -> String {
        self.key(&temporary::folder_of(table).unwrap_or_else(|| format!("data/{}", table.simple())), extension)
    }

    /// A new key for the counter of an IDENTITY column of `table`.
    pub fn sequence_key(self, table: TableId) -> String {
        self.key(&temporary::folder_of(table).unwrap_or_else(|| "sequences".into()), "count")
    }

    pub fn key(self, folder: &str, extension: &str) -> String {
        format!("{folder}/{}-{}.{extension}", self.0, ambient::new_id().simple())
    }

    /// The stamp in a key that was made by [`Self::key`].
    pub(crate) fn of(key: &str) -> Option<Self> {
        let (number, rest) = key.rsplit('/').next()?.split_once('-')?;
        Uuid::try_parse(rest.split_once('.')?.0).ok()?;
        number.parse().ok().map(Self)
    }
}
