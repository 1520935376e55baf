//! Reading and replacing `head`, and the cache of the immutable objects that it leads to.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::entry::{EntryKey, Link, Value};
use crate::head::{Commit, Head, Horizon, Moment, State};
use crate::store::{Tries, Version, Versioned};
use crate::{Error, Result, Snapshot, Span, SqlState, Stamp, Store, ambient, decode, encode};

pub(crate) const HEAD: &str = "head";
/// How many metadata objects are read or written at once.
pub(crate) const OBJECTS_AT_ONCE: usize = 32;
const CACHE_BYTES: u64 = 64 << 20;

/// A warehouse's metadata. Clones share a cache.
#[derive(Clone)]
pub struct Catalog {
    store: Store,
    shared: Arc<Shared>,
}

impl Catalog {
    /// Reads nothing yet. If the first use finds no warehouse, `create` makes one with the schema `public`.
    pub fn new(store: Store, create: bool) -> Self {
        let objects = Arc::new(Cache::with_weighter(1024, CACHE_BYTES, EncodedSize));
        Self { store, shared: Arc::new(Shared { create, head: Mutex::default(), objects }) }
    }

    /// Another's catalog, which shares this one's cache.
    pub(crate) fn beside(&self, store: Store) -> Self {
        let objects = self.shared.objects.clone();
        Self { store, shared: Arc::new(Shared { create: false, head: Mutex::default(), objects }) }
    }

    /// Whether a warehouse has been found here.
    pub fn is_found(&self) -> bool {
        self.shared.head.lock().is_some()
    }

    /// Whether the last head that was read has the reader feature.
    pub(crate) fn knows_feature(&self, name: &str) -> bool {
        self.shared.head.lock().as_ref().is_some_and(|(_, head)| head.has_feature(name))
    }

    /// The same catalog, with request counters of its own.
    pub fn metered(&self) -> Self {
        Self { store: self.store.metered(), shared: self.shared.clone() }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The newest committed state.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        Ok(self.read_head().await?.1)
    }

    /// Reads an immutable metadata object, through the cache.
    pub(crate) async fn load<T: DeserializeOwned + Send + Sync + 'static>(&self, link: &Link) -> Result<Arc<T>> {
        let read = async {
            let value: T = decode(&self.store.read(&link.key, link.span).await?)?;
            Ok::<Decoded, Error>(Arc::new(value))
        };
        let value = self.shared.objects.get_or_insert_async(link, read).await?;
        value.downcast().map_err(|_| Error::internal(format!("{} was read as two kinds of object", link.key)))
    }

    /// Writes an immutable metadata object under a new name in `folder`.
    pub(crate) async fn save<T>(&self, stamp: Stamp, folder: &str, value: T) -> Result<Link>
    where
        T: Serialize + Send + Sync + 'static,
    {
        let bytes = encode(&value)?;
        let link = Link { key: stamp.key(folder, "msgpack"), span: Span::of(0, &bytes) };
        self.store.add(&link.key, bytes).await?;
        self.shared.objects.insert(link.clone(), Arc::new(value));
        Ok(link)
    }

    pub(crate) async fn read_head(&self) -> Result<(Version, Snapshot)> {
        let known = self.shared.head.lock().clone();
        let mut found = self.store.get_versioned(HEAD, known.as_ref().map(|(version, _)| version)).await?;
        if matches!(found, Versioned::Missing) && self.shared.create && known.is_none() {
            self.create().await?;
            found = self.store.get_versioned(HEAD, None).await?;
        }
        let (version, head) = match (found, known) {
            (Versioned::Unchanged, Some(known)) => known,
            (Versioned::Found(version, bytes), _) => {
                let head = Arc::new(Head::from_bytes(&bytes, &self.store.locate(HEAD))?);
                self.shared.head.lock().insert((version, head)).clone()
            }
            _ => {
                let message = format!("there is no warehouse at {}", self.store.location());
                return Err(Error::new(SqlState::INVALID_CATALOG_NAME, message));
            }
        };
        Ok((version, Snapshot::newest(self.clone(), head)))
    }

    /// See [`Store::swap`].
    pub(crate) async fn swap_head(&self, expected: &Version, mut head: Head) -> Result<bool> {
        head.revision += 1;
        self.store.swap(HEAD, expected, head.to_bytes()?).await
    }

    /// Changes `head` without a commit, if `change` says that it did anything. It must do no harm to apply it twice.
    /// Returns a snapshot of a stored head that has the change.
    pub(crate) async fn amend(&self, mut change: impl FnMut(&mut Head) -> Result<bool>) -> Result<Snapshot> {
        let mut tries = Tries::start();
        loop {
            let (version, snapshot) = self.read_head().await?;
            let mut head = snapshot.head().clone();
            head.check_writable()?;
            if !change(&mut head)? {
                return Ok(snapshot);
            }
            if tries.settle(self.swap_head(&version, head.clone()).await, &self.store.locate(HEAD)).await? {
                return Ok(Snapshot::newest(self.clone(), Arc::new(head)));
            }
        }
    }

    async fn create(&self) -> Result<()> {
        // A new `head` beside old metadata would show an empty warehouse, whose upkeep would delete the real one's files.
        let used = !self.store.list("meta/").await?.iter().all(|object| Stamp::of(object.location.as_ref()).is_none());
        if used && self.store.get(HEAD).await?.is_none() {
            let message =
                format!("{} is missing beside stored tables; restore it from a backup", self.store.locate(HEAD));
            return Err(Error::new(SqlState::DATA_CORRUPTED, message));
        }
        self.store.check_conditions().await?;
        let moment = Moment { number: 1, time: ambient::now() };
        let writes = [(EntryKey::Schema("public".into()), Some(Value::Id(ambient::new_id())))].into();
        let id = ambient::new_id().simple().to_string();
        let first = Commit { moment, id, block: None, tag: "CREATE DATABASE".into(), writes };
        let state = State { moment, checkpoint: None, tail: vec![first] };
        let head = Head { state, horizon: Horizon { history: moment, staging: 1 }, ..Head::default() }.to_bytes()?;
        // Losing this race is as good as winning it.
        self.store.update(HEAD, |stored| Ok(stored.is_none().then(|| head.clone()))).await
    }
}

type Decoded = Arc<dyn Any + Send + Sync>;

struct Shared {
    create: bool,
    head: Mutex<Option<(Version, Arc<Head>)>>,
    objects: Arc<Cache<Link, Decoded, EncodedSize>>,
}

#[derive(Clone)]
struct EncodedSize;

impl Weighter<Link, Decoded> for EncodedSize {
    fn weight(&self, link: &Link, _: &Decoded) -> u64 {
        link.span.length
    }
}
