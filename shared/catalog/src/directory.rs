//! The stored form of the catalog's map: a root, and leaves that each hold one range of hashes. A leaf splits when it
//! grows, so a look-up reads, and a commit rewrites, about as much in a large warehouse as in a small one.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::catalog::OBJECTS_AT_ONCE;
use crate::entry::{Entries, Entry, EntryKey, Link};
use crate::{Catalog, Result, Stamp, encode};

/// The simulation needs splits.
const LEAF_BYTES: usize = if cfg!(test) { 1 << 10 } else { 24 << 10 };
const FOLDER: &str = "meta/directory";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Root {
    /// The few that every statement may need.
    pub entries: Entries,
    /// By the least hash that each may hold.
    pub leaves: BTreeMap<u64, Link>,
}

/// `None` removes the key.
pub(crate) type Updates = BTreeMap<EntryKey, Option<Entry>>;

pub(crate) struct Directory<'a> {
    catalog: &'a Catalog,
    pub root: Arc<Root>,
}

impl<'a> Directory<'a> {
    /// No link stands for an empty directory.
    pub async fn open(catalog: &'a Catalog, root: Option<&Link>) -> Result<Self> {
        let root = match root {
            Some(link) => catalog.load(link).await?,
            None => Arc::default(),
        };
        Ok(Self { catalog, root })
    }

    pub async fn get(&self, key: &EntryKey) -> Result<Option<Entry>> {
        Ok(match key.hash() {
            None => self.root.entries.get(key).cloned(),
            Some(hash) => self.leaf(self.start_of(hash)).await?.get(key).cloned(),
        })
    }

    /// The entries that are stored together with `key`.
    pub async fn neighbours(&self, key: &EntryKey) -> Result<Entries> {
        Ok(match key.hash() {
            None => self.root.entries.clone(),
            Some(hash) => Arc::unwrap_or_clone(self.leaf(self.start_of(hash)).await?),
        })
    }

    pub async fn all(&self) -> Result<Entries> {
        let reads: Vec<_> = self.root.leaves.keys().map(|start| self.leaf(*start)).collect();
        let leaves: Vec<_> = stream::iter(reads).buffered(OBJECTS_AT_ONCE).try_collect().await?;
        let mut entries = self.root.entries.clone();
        entries.extend(leaves.into_iter().flat_map(Arc::unwrap_or_clone));
        Ok(entries)
    }

    /// Writes a directory that differs by `updates`, and shares the leaves that they do not touch.
    pub async fn updated(&self, updates: Updates, stamp: Stamp) -> Result<Link> {
        let mut root = Root::clone(&self.root);
        let mut by_leaf: BTreeMap<u64, Updates> = BTreeMap::new();
        for (key, entry) in updates {
            match key.hash() {
                None => apply(&mut root.entries, [(key, entry)]),
                Some(hash) => drop(by_leaf.entry(self.start_of(hash)).or_default().insert(key, entry)),
            }
        }
        root.leaves.retain(|start, _| !by_leaf.contains_key(start));
        let rewrites: Vec<_> =
            by_leaf.into_iter().map(|(start, updates)| self.rewrite(start, updates, stamp)).collect();
        let leaves: Vec<_> = stream::iter(rewrites).buffered(OBJECTS_AT_ONCE).try_collect().await?;
        root.leaves.extend(leaves.into_iter().flatten());
        self.catalog.save(stamp, FOLDER, root).await
    }

    async fn rewrite(&self, start: u64, updates: Updates, stamp: Stamp) -> Result<Vec<(u64, Link)>> {
        let mut entries = Arc::unwrap_or_clone(self.leaf(start).await?);
        apply(&mut entries, updates);
        let save = |(start, leaf)| async move { Ok((start, self.catalog.save(stamp, FOLDER, leaf).await?)) };
        stream::iter(split(start, entries)?).map(save).buffered(OBJECTS_AT_ONCE).try_collect().await
    }

    fn start_of(&self, hash: u64) -> u64 {
        self.root.leaves.range(..=hash).next_back().map_or(0, |(start, _)| *start)
    }

    async fn leaf(&self, start: u64) -> Result<Arc<Entries>> {
        match self.root.leaves.get(&start) {
            Some(link) => self.catalog.load(link).await,
            None => Ok(Arc::default()),
        }
    }
}

pub(crate) fn apply(entries: &mut Entries, updates: impl IntoIterator<Item = (EntryKey, Option<Entry>)>) {
    for (key, entry) in updates {
        match entry {
            Some(entry) => entries.insert(key, entry),
            None => entries.remove(&key),
        };
    }
}

/// Halves a leaf until its parts are small enough. Entries of one hash stay together, and an empty leaf is dropped.
fn split(start: u64, entries: Entries) -> Result<Vec<(u64, Entries)>> {
    let mut hashes: Vec<u64> = entries.keys().filter_map(EntryKey::hash).collect();
    hashes.sort_unstable();
    hashes.dedup();
    if hashes.len() < 2 || encode(&entries)?.len() <= LEAF_BYTES {
        return Ok(Vec::from_iter((!entries.is_empty()).then_some((start, entries))));
    }
    let middle = hashes[hashes.len() / 2];
    let (low, high) = entries.into_iter().partition(|(key, _)| key.hash() < Some(middle));
    Ok([split(start, low)?, split(middle, high)?].concat())
}
