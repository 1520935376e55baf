//! What functions such as `pg_get_viewdef` know of the catalog.
//!
//! A query says which look-ups its functions need, and gets each as a [`Directory`] in its environment. The binder
//! passes that to the kernel as a constant, so workers need no catalog and see the one that the statement saw.

use std::sync::{Arc, Mutex};

use datafusion::common::ScalarValue;
use mayfly_catalog::{Error, Referent, Result, SqlType, checksum};

use crate::rules::Typed;
use crate::types::MAX_VARBYTE;
use crate::{Environment, in_quotes};

/// A map of text. Where a key has two parts, a blank stands between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lookup {
    /// From an OID to the name, with its schema if the search path would not find it.
    Names(Referent),
    /// From [`name_key`] to the OID.
    Oids(Referent),
    /// From the database's name to its OID.
    Databases,
    /// From `t` or `f`, for whether implicit schemas count, to an array of the search path's schemas that exist.
    SearchPath,
    /// From an OID to whether the object's bare name finds it.
    Visibility,
    /// From an OID and a column's number, 0 or the name of the object's catalog, to the comment.
    Comments,
    /// From an OID and a privilege to the ids of its holders, with blanks between; from an OID and 0, if there is such an
    /// object; from 0 and a user's id to the ids of all that the user is, or `*` for a superuser.
    Privileges,
    /// From the [`name_key`] of `user` or `role`, its name, and a role or a group that it is in.
    Members,
    /// From an OID and `view` or `rule` to SQL.
    Queries,
    /// From an OID and `constraint`, `arguments`, `result`, or an index's column or 0 for all of it, to SQL.
    Definitions,
    /// From an OID to bytes.
    Sizes,
    /// From an OID, or 0 for all late-binding views, to an array of a record for each column.
    Columns,
}

/// A look-up's entries, in a form that can be searched where it lies: a checksum, the number of entries, where each
/// key and each value ends, and their text.
#[derive(Clone)]
pub struct Directory(Arc<[u8]>);

const WORD: usize = size_of::<u64>();

impl Environment {
    pub fn provide(&self, lookup: Lookup, directory: Directory) {
        if let Some(Ok(mut directories)) = self.directories.as_ref().map(Mutex::lock) {
            directories.insert(lookup, directory);
        }
    }

    /// The constant for a kernel. `user` names what needs it.
    pub(crate) fn directory(&self, lookup: Lookup, user: &str) -> Result<Typed> {
        let directory = match &self.directories {
            Some(directories) => directories.lock().ok().and_then(|directories| directories.get(&lookup).cloned()),
            None => Some(Directory::new(Vec::new())),
        };
        let directory = directory.ok_or_else(|| Error::unsupported(format!("{user} anywhere but in a query")))?;
        Ok(Typed::literal(ScalarValue::BinaryView(Some(directory.0.to_vec())), SqlType::Varbyte(MAX_VARBYTE)))
    }
}

/// The key of a name that has these parts.
pub fn name_key(parts: &[impl AsRef<str>]) -> String {
    parts.iter().map(|part| in_quotes(part.as_ref())).collect()
}

impl Directory {
    /// Of two entries with one key, the first counts.
    pub fn new(mut entries: Vec<(String, String)>) -> Self {
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.dedup_by(|a, b| a.0 == b.0);
        let (mut bytes, mut text) = (vec![0; WORD], Vec::new());
        bytes.extend((entries.len() as u64).to_le_bytes());
        for piece in entries.iter().flat_map(|(key, value)| [key, value]) {
            text.extend(piece.bytes());
            bytes.extend((text.len() as u64).to_le_bytes());
        }
        bytes.extend(text);
        // DataFusion names a constant by its first bytes, and takes expressions of one name for the same.
        let sum = checksum(&bytes);
        bytes[..WORD].copy_from_slice(&sum.to_le_bytes());
        Self(bytes.into())
    }

    pub(crate) fn search<'d>(bytes: &'d [u8], key: &str) -> Option<&'d str> {
        let word = |index: usize| Some(u64::from_le_bytes(*bytes.get(index * WORD..)?.first_chunk()?) as usize);
        let count = word(1)?;
        let text = bytes.get((2 + 2 * count) * WORD..)?;
        let piece = |index: usize| text.get(if index == 0 { 0 } else { word(index + 1)? }..word(index + 2)?);
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low.midpoint(high);
            match piece(2 * middle)?.cmp(key.as_bytes()) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => return std::str::from_utf8(piece(2 * middle + 1)?).ok(),
            }
        }
        None
    }
}
