//! The journal of statements and logins, from which the history, the audit log and the bills are read.
//!
//! ```text
//! memory ─► history/journal/DAYTHOUR-UUID.entries ─► upkeep packs each hour's ─► deleted after seven days
//!                                │
//!                                └─► once the day is over: history/days/DAY.usage and DAY.audit, for 400 days
//! ```
//!
//! It lies outside commits, so it outlasts a failure or a rollback. An entry may be stored twice, but then under one
//! day, and readers count it once.

mod days;
mod entry;
mod metrics;
mod objects;

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use futures::{StreamExt, TryStreamExt, stream};
use mayfly_catalog::{Error, Result, unseal};
use mayfly_dialect::MAX_NAME_BYTES;
use parking_lot::Mutex;

pub(crate) use self::days::Spending;
pub(crate) use self::entry::{Class, Deed, Payer, Query};
pub use self::entry::{Connection, Entry, Event};
use crate::bill::Bill;
use crate::{Session, Warehouse};

/// If the store takes none, the oldest go.
const MOST_UNWRITTEN: usize = 100_000;
const CHECKS_AT_ONCE: usize = 16;

/// The entries that this process has not yet stored.
#[derive(Default)]
pub(crate) struct Journal {
    unwritten: Mutex<std::collections::VecDeque<Arc<Entry>>>,
    writing: tokio::sync::Mutex<()>,
}

impl Warehouse {
    /// Stores what this process has noted, if the oldest of that has waited so long. Whoever runs statements calls it
    /// now and then, and before the process ends. After a failure the entries are kept for the next call.
    pub async fn flush_journal(&self, age: Duration) {
        let _alone = self.journal.writing.lock().await;
        let entries = {
            let mut unwritten = self.journal.unwritten.lock();
            let is_due = unwritten.front().is_some_and(|oldest| age.is_zero() || oldest.time + age <= Utc::now());
            if is_due && self.catalog.is_found() { std::mem::take(&mut *unwritten) } else { return }
        };
        let mut taken = Taken(&self.journal, entries);
        match objects::write(self.store(), taken.1.make_contiguous()).await {
            Ok(()) => taken.1.clear(),
            Err(error) => tracing::warn!(%error, "the journal was not written"),
        }
    }

    pub fn note_connection(&self, session: &Session, mut connection: Connection) {
        connection.application = entry::cut(&session.setting("application_name").unwrap_or_default(), MAX_NAME_BYTES);
        self.note(Entry::new(Payer::of(session, self.pid), Bill::default(), Deed::Connection(connection)));
    }

    /// `name` is who the peer claimed to be.
    pub async fn note_refusal(&self, name: &str, peer: Option<std::net::SocketAddr>, method: &str) {
        let user = if name.is_empty() { None } else { self.user(name).await.ok().flatten() };
        let name = entry::cut(&mayfly_dialect::without_secrets(name), MAX_NAME_BYTES);
        let payer = Payer { user_id: user.map_or(0, |user| user.id), user: name, ..Payer::default() };
        self.note(Entry::new(payer, Bill::default(), Deed::Connection(Connection::new(Event::Refused, peer, method))));
    }

    pub(crate) fn note(&self, entry: Entry) {
        self.options.on_entry.inspect(|tell| tell(&entry));
        let mut unwritten = self.journal.unwritten.lock();
        if unwritten.len() >= MOST_UNWRITTEN {
            unwritten.pop_front();
        }
        unwritten.push_back(Arc::new(entry));
    }

    /// The error of each object that fails its checksum. Nothing links to them, so none can be missed.
    pub(crate) async fn check_journal(&self) -> Result<Vec<Error>> {
        let store = self.store();
        let listed = [store.list(objects::FOLDER).await?, store.list(days::FOLDER).await?].concat();
        let keys = listed.iter().map(|object| object.location.to_string());
        let keys: Vec<_> =
            keys.filter(|key| [".entries", ".usage", ".audit"].iter().any(|end| key.ends_with(end))).collect();
        let check = |key: String| async move {
            Ok::<_, Error>(store.get(&key).await?.and_then(|bytes| unseal(&bytes, &store.locate(&key)).err()))
        };
        let errors: Vec<_> = stream::iter(keys).map(check).buffered(CHECKS_AT_ONCE).try_collect().await?;
        Ok(errors.into_iter().flatten().collect())
    }

    /// The newest `most` entries that are `wanted`, oldest first.
    pub(crate) async fn recent_entries(&self, most: usize, wanted: impl Fn(&Entry) -> bool) -> Result<Vec<Arc<Entry>>> {
        let mut found = Vec::new();
        for day in self.journal_days().await?.iter().rev() {
            if found.len() < most {
                found.extend(day.read(self.store(), most - found.len(), |it| wanted(it).then(|| it.clone())).await?);
            }
        }
        found.sort_by_key(|entry| entry.time);
        Ok(found)
    }

    /// The days that have entries, in the store or in this process, oldest first.
    async fn journal_days(&self) -> Result<Vec<objects::Day>> {
        // None is then on its way from one to the other.
        let unwritten = {
            let _alone = self.journal.writing.lock().await;
            self.journal.unwritten.lock().clone()
        };
        objects::days(self.store(), unwritten.into()).await
    }
}

/// Entries that are being stored. Those that are left when it is dropped go back.
struct Taken<'j>(&'j Journal, std::collections::VecDeque<Arc<Entry>>);

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        let mut unwritten = self.0.unwritten.lock();
        self.1.append(&mut unwritten);
        *unwritten = std::mem::take(&mut self.1);
    }
}
