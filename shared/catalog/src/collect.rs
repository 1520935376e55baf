//! Garbage collection: list, move the horizon, mark, delete.
//!
//! The horizon is stored before anything is marked. From then on a commit can refer only to what the kept history
//! refers to, or to objects stamped at or above the horizon. So what is neither stays garbage for ever, and it does not
//! matter how late the deletes come, or how many collectors run at once. The clock only chooses the horizon.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures::future::try_join_all;
use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::head::{Head, Horizon, Moment};
use crate::reach::Reach;
use crate::store::STAGED_PREFIX;
use crate::{Catalog, Changes, Result, Snapshot, Stamp, Transaction, ambient};

const FOLDERS: [&str; 11] =
    ["cache/", "control/", "data/", "history/", "iceberg/", "log/", "meta/", "sequences/", "share/", "temp/", "work/"];
/// How long a transaction may stay open, unless history is kept for less, and how long results are kept.
const DAY: Duration = Duration::from_secs(24 * 3600);
/// A session's temporary files are deleted when it has written none for this long.
const TEMPORARY_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
/// How long the record of a load is kept.
pub const HISTORY_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
/// How long a cached result is kept, unless history is kept for less.
pub const RESULT_LIFE: Duration = DAY;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Collected {
    pub objects: u64,
    pub bytes: u64,
    /// The oldest commit that can still be read.
    pub oldest_commit: u64,
}

impl Catalog {
    /// Deletes what neither the kept history nor a snapshot nor a publication needs, and abandoned work.
    /// If any metadata cannot be read, it deletes nothing.
    pub async fn collect_garbage(&self) -> Result<Collected> {
        // A share that was left behind must not name what is about to go.
        self.refresh_shares(None).await?;
        let before = self.snapshot().await?;
        let listed = try_join_all(FOLDERS.map(|folder| self.store().list(folder))).await?.concat();
        let now = ambient::now();
        // Only a later commit lets the horizon pass these. An idle warehouse would otherwise keep them for ever.
        if listed.iter().any(|object| matches!(Kind::of(object), Kind::Stamped(Stamp(n)) if n == before.number())) {
            self.commit(&Changes::nothing(String::new(), before.number()).apart(), "MAINTAIN").await?;
        }
        let (newest, retention) = self.advance_horizon().await?;
        let (live, tables) = mark(&newest).await?;

        let is_old = |object: &ObjectMeta, age: Duration| object.last_modified + age < now;
        let mut doomed = Vec::new();
        let mut scratch: BTreeMap<String, (Duration, Vec<ObjectMeta>)> = BTreeMap::new();
        let mut spared_folders = HashSet::new();
        for object in listed {
            let key = object.location.as_ref();
            let is_garbage = match Kind::of(&object) {
                _ if live.contains(key) || original(key).is_some_and(|key| live.contains(&key)) => false,
                // A retried statement looks for its id in the log, however short the history.
                Kind::Stamped(_) if key.starts_with("log/") && !is_old(&object, DAY) => false,
                Kind::Stamped(Stamp(number)) => number < newest.head().horizon.staging,
                Kind::Pointer => true,
                Kind::Record => is_old(&object, HISTORY_LIFE),
                Kind::Result => is_old(&object, RESULT_LIFE.min(retention)),
                Kind::Runs => is_old(&object, HISTORY_LIFE.min(retention)),
                Kind::Unfinished => is_old(&object, DAY),
                Kind::Scratch(folder, life) => {
                    scratch.entry(folder).or_insert((life, Vec::new())).1.push(object);
                    continue;
                }
                Kind::Foreign => false,
            };
            if is_garbage {
                doomed.push(object);
            } else {
                spared_folders.extend(table_folder(key));
            }
        }
        let mut emptied: HashSet<String> =
            doomed.iter().filter_map(|object| table_folder(object.location.as_ref())).collect();
        emptied
            .retain(|folder| !spared_folders.contains(folder) && !folder.split('/').any(|part| tables.contains(part)));
        for (folder, (life, objects)) in scratch {
            if objects.iter().all(|object| is_old(object, life)) {
                doomed.extend(objects);
                emptied.insert(folder);
            }
        }

        self.store().delete(&doomed).await?;
        for folder in emptied {
            self.store().remove_if_empty(&folder).await?;
        }
        let bytes = doomed.iter().map(|object| object.size).sum();
        Ok(Collected { objects: doomed.len() as u64, bytes, oldest_commit: newest.oldest_kept() })
    }

    /// Also returns how long history is kept.
    async fn advance_horizon(&self) -> Result<(Snapshot, Duration)> {
        let snapshot = self.snapshot().await?;
        let retention = Transaction::begin(snapshot.clone(), String::new()).retention().await?;
        let now = ambient::now();
        let history = moment_at(&snapshot, now - retention).await?;
        let staging = moment_at(&snapshot, now - retention.min(DAY)).await?.number;
        let advance = |head: &mut Head| {
            let old = head.horizon;
            head.horizon = Horizon { history: old.history.max(history), staging: old.staging.max(staging) };
            Ok(head.horizon != old)
        };
        Ok((self.amend(advance).await?, retention))
    }
}

/// The commit that was the newest at `time`, or else the oldest that is kept.
async fn moment_at(snapshot: &Snapshot, time: DateTime<Utc>) -> Result<Moment> {
    let oldest = snapshot.oldest_kept();
    let early = |moment: Moment| moment.time <= time || moment.number <= oldest;
    Ok(snapshot.head().state_at(snapshot.catalog(), early).await?.moment)
}

/// The keys of the live objects, and the ids of the live tables as they stand in keys.
async fn mark(newest: &Snapshot) -> Result<(HashSet<String>, HashSet<String>)> {
    let mut reach = Reach::of(newest).await;
    let mut live = HashSet::new();
    let mut keep = |key: &str| _ = live.contains(key) || live.insert(key.to_owned());
    reach.visit_files(newest, |_, file| file.objects().for_each(&mut keep)).await;
    if let Some(problem) = reach.problems.pop() {
        return Err(problem);
    }
    live.extend(reach.keys.into_iter().chain(reach.sequences));
    live.extend(reach.leaves.into_iter().chain(reach.manifests.into_keys()).map(|link| link.key));
    live.extend(reach.ledgers.into_iter().map(|link| link.key));
    live.extend(reach.publications.iter().flat_map(|(_, publication)| publication.objects().map(str::to_owned)));
    Ok((live, reach.names.keys().map(|id| id.simple().to_string()).collect()))
}

/// The manifest of which a share has this copy.
fn original(key: &str) -> Option<String> {
    Some(format!("meta/manifest/{}", key.strip_prefix("share/")?.split_once('/')?.1))
}

fn table_folder(key: &str) -> Option<String> {
    let (top, rest) = key.split_once('/').filter(|(top, _)| ["data", "iceberg"].contains(top))?;
    Some(format!("{top}/{}", rest.split_once('/')?.0))
}

enum Kind {
    Stamped(Stamp),
    /// An object of a publication under a fixed name. It is written after the commit that names it.
    Pointer,
    /// Of a past load.
    Record,
    /// In the result cache.
    Result,
    /// Past runs of one shape of statement.
    Runs,
    /// Left by a writer that was killed.
    Unfinished,
    /// In a folder that is deleted whole, when nothing has been written to it for a time.
    Scratch(String, Duration),
    /// Not a name that Mayfly gives. A warehouse may share its folder with a user's files, or with another warehouse.
    Foreign,
}

impl Kind {
    fn of(object: &ObjectMeta) -> Self {
        let key = object.location.as_ref();
        let is_id = |part: &str| Uuid::try_parse(part).is_ok();
        let parts: Vec<&str> = key.split('/').collect();
        let otherwise = match parts[..] {
            ["work", id, _, ..] if is_id(id) => return Self::Scratch(format!("work/{id}"), DAY),
            ["temp", id, _] if is_id(id) => return Self::Scratch(format!("temp/{id}"), TEMPORARY_LIFE),
            ["iceberg", id, _, ..] if is_id(id) => Self::Pointer,
            ["history", "loads", name] if name.ends_with(".load") || name.ends_with(".findings") => {
                return Self::Record;
            }
            ["cache", "small" | "large", name] if name.ends_with(".result") => return Self::Result,
            ["cache", "shapes", name] if name.ends_with(".runs") => return Self::Runs,
            ["cache", "small" | "large" | "shapes", _] => Self::Foreign,
            ["history", _] | ["history", "loads" | "journal" | "days", _] => Self::Foreign,
            ["data" | "share", id, _] if is_id(id) => Self::Foreign,
            ["control" | "log" | "sequences", _] | ["meta", "directory" | "ledger" | "manifest", _] => Self::Foreign,
            _ => return Self::Foreign,
        };
        match Stamp::of(key) {
            Some(stamp) => Self::Stamped(stamp),
            None if parts[parts.len() - 1].starts_with(STAGED_PREFIX) => Self::Unfinished,
            None => otherwise,
        }
    }
}
