//! Decoded column chunks, kept for later statements. Files never change and deleted rows stay in their chunks, so an
//! entry is never stale.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::decode::Decoded;
use crate::row_group::RowGroup;

/// About the size of a chunk of two-byte lanes. It sizes the cache's own tables.
const TYPICAL_CHUNK_BYTES: u64 = 256 << 10;

/// What an entry costs apart from its data, so that tiny chunks are bounded too.
const ENTRY_BYTES: usize = 512;

/// Only free text makes a chunk this large. Fresh memory for it costs more than decoding it does, so it is kept only
/// once it is used again.
const BULKY_BYTES: usize = 2 << 20;

/// Its policy resists scans: one pass over a table that does not fit leaves the chunks in repeated use in place.
pub(crate) struct ColumnCache(Cache<Key, Entry, Size>);

/// File, row group, and column of the file.
type Key = (String, usize, usize);

/// `None` notes that a chunk has been used once.
type Entry = Option<Arc<Decoded>>;

impl ColumnCache {
    pub fn new(bytes: u64) -> Self {
        Self(Cache::with_weighter((bytes / TYPICAL_CHUNK_BYTES).clamp(1, 4096) as usize, bytes, Size))
    }

    /// The chunk of the file's column `column`.
    pub fn get(&self, group: &RowGroup, column: usize) -> Option<Arc<Decoded>> {
        self.0.get(&key(group, column))?
    }

    /// A chunk is kept on its first use only while `allowance` bytes last, and otherwise on its second.
    pub fn insert(&self, group: &RowGroup, column: usize, chunk: Arc<Decoded>, allowance: &AtomicUsize) {
        let key = key(group, column);
        let spend = |left: usize| left.checked_sub(chunk.bytes());
        let at_once = chunk.bytes() < BULKY_BYTES && allowance.fetch_update(Relaxed, Relaxed, spend).is_ok();
        let keep = at_once || self.0.contains_key(&key);
        self.0.insert(key, keep.then_some(chunk));
    }

    /// It does not count as a use.
    pub fn holds(&self, file: &str, row_group: usize, column: usize) -> bool {
        self.0.peek(&(file.to_owned(), row_group, column)).flatten().is_some()
    }

    pub fn bytes(&self) -> u64 {
        self.0.weight()
    }
}

fn key(group: &RowGroup, column: usize) -> Key {
    (group.file.key.clone(), group.number, column)
}

#[derive(Clone)]
struct Size;

impl Weighter<Key, Entry> for Size {
    fn weight(&self, _: &Key, entry: &Entry) -> u64 {
        (ENTRY_BYTES + entry.as_ref().map_or(0, |chunk| chunk.bytes())) as u64
    }
}
