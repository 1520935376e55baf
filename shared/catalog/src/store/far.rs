//! Keys of objects in another store. A plan names a shared table's files by them, so that any worker can read those
//! through its own warehouse's store, and no cache takes them for that one's.

use super::Store;
use crate::{Authority, Error, Result};

/// No key of a store's own may have it.
const SEPARATOR: char = '\n';

impl Store {
    /// [`Self::get_range`] and the reading of spans take it. `authority` must hold no secret.
    pub(crate) fn far_key(location: &str, authority: &Authority, key: &str) -> Result<String> {
        let place = serde_json::to_string(&(location, authority)).map_err(Error::internal)?;
        Ok(format!("{place}{SEPARATOR}{key}"))
    }
}

/// The location, the authority and the key within, if it is a far key.
pub(super) fn parts(key: &str) -> Option<(String, Authority, &str)> {
    let (place, key) = key.split_once(SEPARATOR)?;
    let (location, authority) = serde_json::from_str(place).ok()?;
    Some((location, authority, key))
}
