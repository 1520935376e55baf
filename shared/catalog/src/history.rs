//! Reading the past, keeping it under a name, and bringing it back.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::entry::{Entries, Entry, EntryKey, Link, Value, Writes};
use crate::head::{Commit, Moment, State};
use crate::{Error, Function, Result, Snapshot, SqlState, TableId, Transaction, ambient};

const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

/// A point in a warehouse's history.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Point {
    Commit(u64),
    /// The last commit at or before this time.
    Time(DateTime<Utc>),
    Snapshot(String),
}

/// The warehouse as of one commit, kept until it is dropped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedSnapshot {
    pub number: u64,
    pub time: DateTime<Utc>,
    pub(crate) directory: Link,
}

/// A commit, for people.
#[derive(Clone, Debug)]
pub struct Event {
    pub number: u64,
    pub time: DateTime<Utc>,
    pub tag: String,
    /// The tables and views that it made, changed or dropped.
    pub objects: BTreeSet<Uuid>,
    /// The names, without their schemas', that it took away or gave to something else.
    pub names: BTreeSet<String>,
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Commit(number) => write!(f, "commit {number}"),
            Self::Time(time) => write!(f, "{}", time.format("%F %T%.f")),
            Self::Snapshot(name) => write!(f, "snapshot \"{name}\""),
        }
    }
}

impl Transaction {
    /// A transaction for reading the warehouse at `point`. It is never committed.
    pub async fn as_of(&mut self, point: &Point) -> Result<Self> {
        let snapshot = match point {
            Point::Commit(number) => self.snapshot.at(*number).await?,
            Point::Time(time) if *time > ambient::now().max(self.snapshot.head().state.moment.time) => {
                return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("{point} UTC is in the future")));
            }
            Point::Time(time) => self.snapshot.last_that_is(|moment| moment.time <= *time, point.to_string()).await?,
            Point::Snapshot(name) => {
                let missing = || Error::new(SqlState::UNDEFINED_OBJECT, format!("{point} does not exist"));
                let named = self.named_snapshot(name).await?.ok_or_else(missing)?;
                self.snapshot.with_state(named.state())
            }
        };
        let trace = self.trace.as_ref().map(|trace| trace.of_past(&point.to_string(), snapshot.number()));
        let mut past = Self { trace, ..Self::begin(snapshot, String::new()) };
        if matches!(point, Point::Snapshot(_)) {
            // It is kept whatever the horizon, and this transaction now commits only if it still exists.
            past.changes.oldest = u64::MAX;
        }
        Ok(past)
    }

    /// Gives `table` the rows of `source` in place of its own, without copying them. Both are permanent. The source is
    /// read in `past`, which came from [`Self::as_of`], or else in this transaction.
    pub async fn borrow_rows(&mut self, table: TableId, source: TableId, past: Option<&Self>) -> Result<()> {
        match past {
            Some(past) => self.changes.oldest = self.changes.oldest.min(past.changes.oldest),
            None => self.depend_on_rows(source).await?,
        }
        let from = past.unwrap_or(self);
        let mut files = from.changes.files_of(source).cloned().unwrap_or_default();
        (files.replacement, files.changes_rows) = (Some(from.file_set(source).await?), true);
        *self.changes.files_mut(table) = files;
        Ok(())
    }

    /// Makes every schema, table and view what it is in `past`. The transaction must write nothing else.
    pub fn restore_all(&mut self, past: &Self) {
        self.changes.oldest = self.changes.oldest.min(past.changes.oldest);
        self.changes.restore = Some(past.snapshot.state().clone());
    }

    pub async fn named_snapshot(&mut self, name: &str) -> Result<Option<NamedSnapshot>> {
        Ok(match self.get(EntryKey::Snapshot(name.to_owned())).await? {
            Some(Value::Snapshot(snapshot)) => Some(snapshot),
            _ => None,
        })
    }

    /// In the order of their names.
    pub async fn named_snapshots(&mut self) -> Result<Vec<(String, NamedSnapshot)>> {
        let committed = self.snapshot.neighbours(&EntryKey::Retention).await?;
        let mut snapshots = Vec::new();
        for key in self.with_own_keys(committed.into_keys()) {
            if let EntryKey::Snapshot(name) = key {
                snapshots.extend(self.named_snapshot(&name).await?.map(|snapshot| (name, snapshot)));
            }
        }
        Ok(snapshots)
    }

    /// Keeps what `past` sees under a name that the caller has seen to be free.
    pub async fn create_snapshot(&mut self, name: &str, past: &Self) -> Result<()> {
        self.changes.oldest = self.changes.oldest.min(past.changes.oldest);
        let mut updates = past.snapshot.state().updates();
        // Or each snapshot would keep alive all that were before it.
        let not_data = past.snapshot.entries().await?.into_keys().filter(|key| !key.is_restored());
        updates.extend(not_data.map(|key| (key, None)));
        let directory = past.snapshot.directory().await?.updated(updates, self.stamp()).await?;
        let Moment { number, time } = past.snapshot.state().moment;
        let snapshot = NamedSnapshot { number, time, directory };
        self.changes.write(EntryKey::Snapshot(name.to_owned()), Some(Value::Snapshot(snapshot)));
        Ok(())
    }

    pub fn drop_snapshot(&mut self, name: &str) {
        self.changes.write(EntryKey::Snapshot(name.to_owned()), None);
    }

    /// How long history is kept.
    pub async fn retention(&mut self) -> Result<Duration> {
        Ok(match self.get(EntryKey::Retention).await? {
            Some(Value::Seconds(seconds)) => Duration::from_secs(seconds),
            _ => DEFAULT_RETENTION,
        })
    }

    /// `None` is the default.
    pub fn set_retention(&mut self, retention: Option<Duration>) {
        self.changes.write(EntryKey::Retention, retention.map(|kept| Value::Seconds(kept.as_secs())));
    }
}

impl NamedSnapshot {
    pub(crate) fn state(&self) -> State {
        let moment = Moment { number: self.number, time: self.time };
        State { moment, checkpoint: Some(self.directory.clone()), tail: Vec::new() }
    }
}

impl Snapshot {
    /// The number of the oldest commit that can be read.
    pub fn oldest_kept(&self) -> u64 {
        self.head().horizon.history.number
    }

    /// The kept commits up to this snapshot's that come after number `base`, newest first.
    pub async fn events_after(&self, base: u64) -> Result<Vec<Event>> {
        let (base, mut events) = (base.max(self.oldest_kept() - 1), Vec::new());
        let mut gather = |state: &State| {
            let wanted = |commit: &&Commit| (base + 1..=self.number()).contains(&commit.moment.number);
            events.extend(state.tail.iter().filter(wanted).map(Event::of));
        };
        gather(&self.head().state);
        self.head().visit_segments(self.catalog(), base, |_, segment| gather(&segment.state)).await?;
        events.sort_by_key(|event| std::cmp::Reverse(event.number));
        Ok(events)
    }

    /// What turns this snapshot's data into that of `past`. An entry that was not written in between is left alone.
    pub(crate) async fn writes_to_restore(&self, past: &Self) -> Result<Writes> {
        let (now, then) = tokio::try_join!(self.entries(), past.entries())?;
        // Pipelines compare when these markers were written. A warehouse without any may have older readers.
        let has_pipelines = then.keys().any(|key| matches!(key, EntryKey::Pipeline(_)));
        let restored = |key: &EntryKey, entry: &Entry| match (key, &entry.value, now.get(key).map(|it| &it.value)) {
            (EntryKey::Rows(_) | EntryKey::Ready(_), ..) if has_pipelines => Value::Restored(entry.marked_commit()),
            (_, Value::Function(old), Some(Value::Function(current))) => {
                Value::Function(Function { owner: current.owner, ..Function::clone(old) }.into())
            }
            _ => entry.value.clone(),
        };
        // To own something is to have every privilege on it, so what lasts through a restore keeps its present owner.
        let (ids_now, ids_then) = (owned_ids(&now), owned_ids(&then));
        let mut writes = Writes::new();
        for key in now.keys().chain(then.keys()) {
            let (current, old) = (now.get(key), then.get(key));
            if matches!(key, EntryKey::Owner(id) if ids_now.contains(id) && ids_then.contains(id)) {
                continue;
            } else if let (EntryKey::Grants(id), Some(_)) = (key, current)
                && ids_now.contains(id)
                && !ids_then.contains(id)
            {
                writes.insert(key.clone(), None);
            } else if key.is_restored() && current.map(|entry| entry.version) != old.map(|entry| entry.version) {
                writes.insert(key.clone(), old.map(|entry| restored(key, entry)));
            } else if let EntryKey::Publication(table) = key
                && !then.contains_key(&EntryKey::Object(*table))
            {
                writes.insert(key.clone(), None);
            }
        }
        // A removal leaves its set's marker as it was, so the way back would go unnoticed by those who read the set.
        let marker = |(key, value): (&EntryKey, &Option<Value>)| match (key, value) {
            (EntryKey::Name(set, _) | EntryKey::Partition(set, _), Some(_)) => Some(EntryKey::Members(*set)),
            (EntryKey::Dependent(used, _), Some(_)) => Some(EntryKey::Dependents(*used)),
            _ => None,
        };
        let markers: Vec<_> = writes.iter().filter_map(marker).collect();
        writes.extend(markers.into_iter().map(|key| (key, Some(Value::Marker))));
        Ok(writes)
    }
}

/// Of the schemas, external databases, relations and functions.
fn owned_ids(entries: &Entries) -> BTreeSet<Uuid> {
    let id = |(key, entry): (&EntryKey, &Entry)| match (key, &entry.value) {
        (EntryKey::Object(id) | EntryKey::Function(id), _) => Some(*id),
        (EntryKey::Schema(_) | EntryKey::ExternalDatabase(_), Value::Id(id)) => Some(*id),
        _ => None,
    };
    entries.iter().filter_map(id).collect()
}

impl Event {
    fn of(commit: &Commit) -> Self {
        let name = |key: &EntryKey| match key {
            EntryKey::Name(_, name) => Some(name.clone()),
            _ => None,
        };
        Self {
            number: commit.moment.number,
            time: commit.moment.time,
            tag: commit.tag.clone(),
            objects: crate::changes::tables_in(&commit.writes),
            names: commit.writes.keys().filter_map(name).collect(),
        }
    }
}
