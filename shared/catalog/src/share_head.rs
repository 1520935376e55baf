//! What a consumer reads of a share: a head of its own, derived from the producer's after each commit that concerns it.
//!
//! ```text
//! share/ID/head                  one commit, with the share's name and its tables' definitions and files
//! share/ID/STAMP-UUID.msgpack    a copy of meta/manifest/STAMP-UUID.msgpack, which lives as long as that does
//! data/TABLE_ID/                 the producer's own files
//! ```
//!
//! It has the number of the commit that it was derived from, and only one with a greater number replaces it. So any
//! process may derive it at any time, and upkeep does, in case the one that committed has died.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use crate::catalog::{HEAD, OBJECTS_AT_ONCE};
use crate::entry::{EntryKey, Link, Value, Writes};
use crate::head::{Commit, Head, Horizon, State};
use crate::share::FEATURE;
use crate::{
    Catalog, Changes, DataFile, Error, Object, Result, Share, SharedDatabase, Shares, Snapshot, SqlState, Store, Table,
    Transaction,
};

/// No release knows it, so none writes to a share's head as if it were a warehouse's.
const READ_ONLY: &str = "the producer of the datashare";
const MANIFESTS: &str = "meta/manifest/";

/// Another warehouse's share, as of one of its commits.
#[derive(Clone)]
pub struct OpenShare {
    database: Arc<SharedDatabase>,
    transaction: Transaction,
}

impl Catalog {
    /// Derives the heads of the shares that the committed `changes` concern, or else of all that there have been.
    pub async fn refresh_shares(&self, changes: Option<&Changes>) -> Result<()> {
        if changes.is_some() && !self.knows_feature(FEATURE) && !changes.is_some_and(Changes::names_shares) {
            return Ok(());
        }
        let newest = self.snapshot().await?;
        if !newest.head().has_feature(FEATURE) {
            return Ok(());
        }
        let shares = Transaction::begin(newest.clone(), String::new()).shares().await?;
        let ids: BTreeSet<Uuid> = match changes.filter(|changes| changes.restore.is_none()) {
            Some(changes) => {
                let holding = changes.tables().into_iter().flat_map(|table| shares.having(table)).map(|it| it.id);
                holding.chain(changes.writes.keys().filter_map(share_of)).collect()
            }
            None => {
                let stored = self.store().list("share/").await?;
                let id = |key: &str| key.strip_prefix("share/")?.strip_suffix("/head")?.parse().ok();
                stored
                    .iter()
                    .filter_map(|it| id(it.location.as_ref()))
                    .chain(shares.all.iter().map(|it| it.id))
                    .collect()
            }
        };
        for id in ids {
            self.derive(&newest, &shares, id).await?;
        }
        Ok(())
    }

    async fn derive(&self, newest: &Snapshot, shares: &Shares, id: Uuid) -> Result<()> {
        let (folder, store, transaction) =
            (Share::folder(id), self.store(), Transaction::begin(newest.clone(), String::new()));
        let mut writes = Writes::new();
        // One that has been dropped keeps a head with nothing in it, which no late writer can replace.
        if let Some(share) = shares.all.iter().find(|share| share.id == id) {
            writes.insert(EntryKey::Share(id), Some(Value::Name(share.name.clone())));
            for table in transaction.shared_tables(shares, id).await? {
                let mut files = transaction.file_set(table.id).await?;
                files.0.iter_mut().for_each(|it| it.link.key = it.link.key.trim_start_matches(MANIFESTS).into());
                writes.insert(EntryKey::Files(table.id), Some(Value::Files(files)));
                writes.insert(EntryKey::Object(table.id), Some(Value::Object(Object::Table(Arc::new(bare(&table))))));
            }
        }

        let key = format!("{folder}/{HEAD}");
        // A damaged one is replaced.
        let read = |bytes: Option<Bytes>| bytes.and_then(|bytes| Head::from_bytes(&bytes, &key).ok());
        let last = read(store.get(&key).await?).and_then(|mut head| head.state.tail.pop()).map(|commit| commit.writes);
        let copied: HashSet<_> = last.iter().flat_map(manifests).collect();
        let copy = |link: Link| {
            let folder = &folder;
            async move {
                let bytes = store.read(&format!("{MANIFESTS}{}", link.key), link.span).await?;
                store.add(&format!("{folder}/{}", link.key), bytes).await
            }
        };
        let new: Vec<_> = manifests(&writes).filter(|link| !copied.contains(link)).collect();
        stream::iter(new).map(copy).buffer_unordered(OBJECTS_AT_ONCE).try_collect::<()>().await?;

        let moment = newest.state().moment;
        let mut head = Head { writer_features: vec![READ_ONLY.into()], ..Head::default() };
        head.require_features_of(&writes);
        head.horizon = Horizon { history: moment, staging: moment.number };
        let commit = Commit { moment, id: String::new(), block: None, tag: "SHARE".into(), writes };
        head.state = State { moment, checkpoint: None, tail: vec![commit] };
        let bytes = head.to_bytes()?;
        let is_older = |stored| read(stored).is_none_or(|stored| stored.state.moment.number < moment.number);
        store.update(&key, |stored| Ok(is_older(stored).then(|| bytes.clone()))).await
    }

    /// The share as it is now.
    pub async fn open_share(&self, database: &Arc<SharedDatabase>) -> Result<OpenShare> {
        let SharedDatabase { share, namespace, authority, .. } = &**database;
        let missing = || {
            let message = format!(
                "there is no datashare \"{share}\" at {namespace}; SHOW DATASHARES at the producer gives its namespace"
            );
            Error::new(SqlState::UNDEFINED_OBJECT, message)
        };
        let (_, id) = database.producer().ok_or_else(missing)?;
        let catalog = self.beside(self.store().outside(namespace, authority).await?);
        let snapshot = match catalog.snapshot().await {
            Err(error) if error.state == SqlState::INVALID_CATALOG_NAME => return Err(missing()),
            snapshot => snapshot?,
        };
        match snapshot.get(&EntryKey::Share(id)).await?.map(|entry| entry.value) {
            Some(Value::Name(name)) if name == *share => {
                Ok(OpenShare { database: database.clone(), transaction: Transaction::begin(snapshot, String::new()) })
            }
            _ => Err(missing()),
        }
    }
}

impl Changes {
    fn names_shares(&self) -> bool {
        self.writes.keys().any(|key| share_of(key).is_some())
    }
}

impl Transaction {
    /// Those that a consumer sees. A clone may have joined the share with its source's policies, and is left out.
    pub async fn shared_tables(&self, shares: &Shares, share: Uuid) -> Result<Vec<Arc<Table>>> {
        let (glance, mut tables) = (self.glance(), Vec::new());
        for id in shares.tables(share) {
            if let Some(Object::Table(table)) = glance.object(id).await?
                && glance.protection(id).await?.is_none()
            {
                tables.push(table);
            }
        }
        Ok(tables)
    }
}

impl SharedDatabase {
    /// The location of the producer's warehouse, and the share's id.
    fn producer(&self) -> Option<(&str, Uuid)> {
        let (location, id) = self.namespace.rsplit_once("/share/")?;
        Some((location, id.parse().ok()?))
    }
}

impl OpenShare {
    pub async fn tables(&self) -> Result<Vec<Arc<Table>>> {
        self.transaction.all_tables().await
    }

    /// With keys by which the consumer's own store reads them.
    pub async fn files(&self, table: &Table) -> Result<Vec<Arc<DataFile>>> {
        let location = self.database.producer().unwrap_or_default().0;
        // The producer is another party, and must not make us read anything but its data.
        let far = |key: &mut String| match key.split('/').collect::<Vec<_>>()[..] {
            ["data", folder, name] if Uuid::try_parse(folder).is_ok() && crate::Stamp::of(name).is_some() => {
                Store::far_key(location, &self.database.authority, key).map(|far| *key = far)
            }
            _ => Err(Error::new(
                SqlState::DATA_CORRUPTED,
                format!("the datashare names {key:.200}, which is no data file"),
            )),
        };
        let seen = |file: Arc<DataFile>| {
            let mut file = Arc::unwrap_or_clone(file);
            // A pack in another table's folder holds that table's sketches too, and is not shared.
            file.sketches.take_if(|sketches| !sketches.key.starts_with(&table.folder()));
            let sidecars =
                file.deletes.iter_mut().map(|it| &mut it.key).chain(file.sketches.iter_mut().map(|it| &mut it.key));
            sidecars.chain([&mut file.key]).try_for_each(far)?;
            Ok(Arc::new(file))
        };
        self.transaction.files_to_rewrite(table.id).await?.into_iter().map(seen).collect()
    }
}

fn share_of(key: &EntryKey) -> Option<Uuid> {
    if let EntryKey::Share(id) | EntryKey::Shared(id, _) = key { Some(*id) } else { None }
}

fn manifests(writes: &Writes) -> impl Iterator<Item = Link> {
    let sets =
        writes.values().filter_map(|value| if let Some(Value::Files(files)) = value { Some(files) } else { None });
    sets.flat_map(|files| &files.0).map(|manifest| manifest.link.clone())
}

/// Without what names other objects of the producer's, or matters only to its writers.
fn bare(table: &Table) -> Table {
    let mut table = Table { synced: None, retuned: None, ..table.clone() };
    table.definition.keys.clear();
    table.definition.columns.iter_mut().for_each(|column| (column.default, column.identity) = (None, None));
    table
}
