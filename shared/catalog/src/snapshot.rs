//! The warehouse as of one commit.

use std::sync::Arc;

use crate::commit::outcome_unknown;
use crate::directory::{Directory, apply};
use crate::entry::{Entries, Entry, EntryKey};
use crate::head::{Commit, Head, Moment, State};
use crate::{Catalog, Error, Result, SqlState};

/// Never changes, and reads only the parts of the directory that it is asked about.
#[derive(Clone)]
pub struct Snapshot {
    catalog: Catalog,
    /// The newest when the snapshot was taken.
    head: Arc<Head>,
    /// `None` stands for the head's.
    past: Option<Arc<State>>,
}

/// A statement's record in the log.
#[derive(Clone, Debug)]
pub struct Committed {
    pub number: u64,
    pub tag: String,
}

impl Snapshot {
    pub fn number(&self) -> u64 {
        self.state().moment.number
    }

    /// The commit of the statement `id`, if it is among those after number `base`.
    pub async fn find_commit(&self, id: &str, base: u64) -> Result<Option<Committed>> {
        let found = self.search(base, |commit| commit.id == id).await?;
        Ok(found.map(|commit| Committed { number: commit.moment.number, tag: commit.tag }))
    }

    /// The warehouse after commit `number`.
    pub async fn at(&self, number: u64) -> Result<Self> {
        let newest = self.head.state.moment.number;
        if number > newest || number == 0 {
            let message = format!("there is no commit {number}; the newest is {newest}, and SHOW HISTORY lists them");
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message));
        }
        if number == newest {
            return Ok(self.latest());
        }
        self.last_that_is(|moment| moment.number <= number, format!("commit {number}")).await
    }

    /// Whether garbage collection has passed this snapshot by now, which would explain an object's absence.
    pub async fn is_collected(&self) -> bool {
        self.catalog.snapshot().await.is_ok_and(|newest| newest.head.horizon.history.number > self.number())
    }

    pub(crate) fn newest(catalog: Catalog, head: Arc<Head>) -> Self {
        Self { catalog, head, past: None }
    }

    /// The commit that was the newest when this one was looked up.
    pub(crate) fn latest(&self) -> Self {
        Self { past: None, ..self.clone() }
    }

    pub(crate) fn with_state(&self, state: State) -> Self {
        Self { past: Some(Arc::new(state)), ..self.clone() }
    }

    /// The warehouse after the last commit that is `early` enough. `wanted` names that for the message.
    pub(crate) async fn last_that_is(&self, early: impl Fn(Moment) -> bool, wanted: String) -> Result<Self> {
        let oldest = self.head.horizon.history;
        if !early(oldest) {
            let Moment { number, time } = oldest;
            let time = time.format("%F %T%.6f");
            let message = format!("{wanted} is before the kept history, which begins with commit {number} at {time}");
            return Err(Error::new(SqlState::SNAPSHOT_TOO_OLD, message));
        }
        Ok(self.with_state(self.head.state_at(&self.catalog, early).await?))
    }

    /// Some commit after number `base` that is `wanted`.
    pub(crate) async fn search(&self, base: u64, wanted: impl Fn(&Commit) -> bool) -> Result<Option<Commit>> {
        let among = |state: &State| state.tail.iter().find(|it| it.moment.number > base && wanted(it)).cloned();
        let mut found = among(&self.head.state);
        if found.is_none() {
            let search = self.head.visit_segments(&self.catalog, base, |_, segment| {
                found = found.take().or_else(|| among(&segment.state));
            });
            match search.await {
                Err(error) if found.is_none() && error.state == SqlState::UNDEFINED_FILE => {
                    return Err(outcome_unknown(&error));
                }
                Err(error) if found.is_none() => return Err(error),
                _ => {}
            }
        }
        Ok(found)
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub(crate) fn head(&self) -> &Head {
        &self.head
    }

    pub(crate) fn state(&self) -> &State {
        self.past.as_deref().unwrap_or(&self.head.state)
    }

    pub(crate) async fn get(&self, key: &EntryKey) -> Result<Option<Entry>> {
        for commit in self.state().tail.iter().rev() {
            if let Some(value) = commit.writes.get(key) {
                return Ok(value.clone().map(|value| Entry { version: commit.moment.number, value }));
            }
        }
        self.directory().await?.get(key).await
    }

    /// Every entry that has the hash of `key`, and some others.
    pub(crate) async fn neighbours(&self, key: &EntryKey) -> Result<Entries> {
        let mut entries = self.directory().await?.neighbours(key).await?;
        apply(&mut entries, self.state().updates());
        Ok(entries)
    }

    pub(crate) async fn entries(&self) -> Result<Entries> {
        let mut entries = self.directory().await?.all().await?;
        apply(&mut entries, self.state().updates());
        Ok(entries)
    }

    pub(crate) async fn directory(&self) -> Result<Directory<'_>> {
        Directory::open(&self.catalog, self.state().checkpoint.as_ref()).await
    }
}
