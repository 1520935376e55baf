//! The walk over everything that the kept history, the named snapshots and the publications refer to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, stream};

use crate::catalog::OBJECTS_AT_ONCE;
use crate::directory::Root;
use crate::entry::{Entries, EntryKey, Link, Value};
use crate::head::State;
use crate::manifest::Manifest;
use crate::{DataFile, Error, Object, Publication, Result, Snapshot, TableId, ledger};

/// The metadata that is reached, short of the content of manifests.
#[derive(Default)]
pub(crate) struct Reach {
    /// Segments, and the directories' roots.
    pub keys: BTreeSet<String>,
    pub leaves: BTreeSet<Link>,
    /// The nodes of all ledgers.
    pub ledgers: BTreeSet<Link>,
    /// Each with a table that has it.
    pub manifests: BTreeMap<Link, TableId>,
    /// The last name that each table or view had.
    pub names: BTreeMap<TableId, (u64, String)>,
    pub sequences: BTreeSet<String>,
    pub publications: Vec<(TableId, Arc<Publication>)>,
    /// What could not be read. The walk goes on past it.
    pub problems: Vec<Error>,
    roots: BTreeSet<Link>,
    ledger_roots: BTreeSet<ledger::Node>,
    /// Named snapshots that have been seen, and those of them that are yet to be walked.
    snapshots: BTreeSet<Link>,
    pending: Vec<State>,
}

impl Reach {
    pub async fn of(newest: &Snapshot) -> Self {
        let (mut reach, oldest) = (Self::default(), newest.oldest_kept());
        let first = newest.at(oldest).await;
        reach.pending.extend(first.map(|first| first.state().clone()).map_err(|error| reach.problems.push(error)));
        reach.commits(&newest.head().state, oldest);
        let log = newest.head().visit_segments(newest.catalog(), oldest - 1, |link, segment| {
            reach.keys.insert(link.key.clone());
            reach.commits(&segment.state, oldest);
        });
        let outcome = log.await;
        reach.note(outcome);
        while let Some(state) = reach.pending.pop() {
            reach.roots.extend(state.checkpoint.clone());
            let entries = newest.with_state(state).entries().await;
            let entries: Entries = reach.note(entries).unwrap_or_default();
            entries.iter().for_each(|(key, entry)| reach.entry(key, &entry.value, entry.version));
        }

        let catalog = newest.catalog();
        let read = |link: Link| async move { (catalog.load::<Root>(&link).await, link) };
        let mut roots = stream::iter(std::mem::take(&mut reach.roots)).map(read).buffered(OBJECTS_AT_ONCE);
        while let Some((root, link)) = roots.next().await {
            reach.keys.insert(link.key);
            let root = reach.note(root).unwrap_or_default();
            for leaf in root.leaves.values() {
                if !reach.leaves.contains(leaf) {
                    reach.leaves.insert(leaf.clone());
                }
            }
        }
        reach.ledgers = ledger::reach(catalog, std::mem::take(&mut reach.ledger_roots), &mut reach.problems).await;
        reach
    }

    /// Shows `visit` every file of every manifest, with a table that has it.
    pub async fn visit_files(&mut self, newest: &Snapshot, mut visit: impl FnMut(TableId, &Arc<DataFile>)) {
        let catalog = newest.catalog();
        let read = |(link, table): (Link, TableId)| async move { (catalog.load::<Manifest>(&link).await, table) };
        let mut manifests = stream::iter(self.manifests.clone()).map(read).buffered(OBJECTS_AT_ONCE);
        while let Some((manifest, table)) = manifests.next().await {
            self.note(manifest).unwrap_or_default().iter().for_each(|file| visit(table, file));
        }
    }

    pub fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.problems.push(error)).ok()
    }

    /// Takes in what the state's tail wrote after commit `oldest`.
    fn commits(&mut self, state: &State, oldest: u64) {
        self.roots.extend(state.checkpoint.clone());
        for commit in state.tail.iter().filter(|commit| commit.moment.number > oldest) {
            for (key, value) in &commit.writes {
                value.iter().for_each(|value| self.entry(key, value, commit.moment.number));
            }
        }
    }

    fn entry(&mut self, key: &EntryKey, value: &Value, version: u64) {
        let id = key.subject().unwrap_or_default();
        let files = match value {
            Value::Files(files) => files,
            Value::Publication(publication) => {
                self.publications.push((id, publication.clone()));
                &publication.files
            }
            Value::Object(object) => return self.object(object, version),
            Value::Snapshot(snapshot) => {
                if self.snapshots.insert(snapshot.directory.clone()) {
                    self.pending.push(snapshot.state());
                }
                return;
            }
            Value::JobRecord(it) => return self.ledger_roots(&[&it.settled.root, &it.held.root, &it.failures.root]),
            Value::RunLog(log) => return self.ledger_roots(&[&log.earlier.root, &log.events.root]),
            Value::Receipts(it) => return self.ledger_roots(&[&it.newer.root, &it.older.root]),
            Value::Function(it) => return self.ledger_roots(&Vec::from_iter(it.model().map(|it| &it.learnt.root))),
            Value::Job(_) | Value::Pipeline(_) => return,
            Value::Ids(_) | Value::Owner(_) | Value::Roster(_) | Value::User(_) => return,
            Value::ExternalSchema(_) | Value::Partition(_) => return,
            Value::Workgroup(_) | Value::Share(_) | Value::SharedDatabase(_) | Value::Dollars(_) => return,
            Value::Name(_) | Value::Role(_) | Value::Grants(_) | Value::Policy(_) | Value::Protection(_) => return,
            Value::Marker | Value::Restored(_) | Value::Seconds(_) | Value::Id(_) | Value::Comments(_) => return,
        };
        self.manifests.extend(files.0.iter().map(|manifest| (manifest.link.clone(), id)));
    }

    fn ledger_roots(&mut self, roots: &[&Option<ledger::Node>]) {
        self.ledger_roots.extend(roots.iter().copied().flatten().cloned());
    }

    fn object(&mut self, object: &Object, version: u64) {
        let name = self.names.entry(object.id()).or_default();
        if version > name.0 {
            *name = (version, object.full_name());
        }
        if let Object::View(view) = object {
            for base in view.materialized.iter().flat_map(|it| &it.refresh.bases) {
                let pinned = base.files.iter().flat_map(|files| &files.0);
                self.manifests.extend(pinned.map(|manifest| (manifest.link.clone(), base.table)));
            }
        }
        if let Object::Table(table) = object {
            let identities = table.definition.columns.iter().filter_map(|column| column.identity.as_ref());
            self.sequences.extend(identities.map(|identity| identity.sequence.clone()));
        }
    }
}
