//! The journal's objects: writing them, reading a day of them, and packing them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, NaiveDate, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState, Store, decode, encode, seal, unseal};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::Entry;

pub(super) const FOLDER: &str = "history/journal/";
/// `2030-01-31T09`
const HOUR_BYTES: usize = 13;
const READS_AT_ONCE: usize = 64;
/// Objects are packed until they have about this size together.
const PACK_BYTES: u64 = 1 << 20;
/// Upkeep may pack a day while it is read.
const LISTINGS: usize = 5;

pub(super) struct Day {
    pub date: NaiveDate,
    /// Keys and sizes, in the order of their hours.
    objects: Vec<(String, u64)>,
    unwritten: Vec<Arc<Entry>>,
}

pub(super) async fn write(store: &Store, entries: &[Arc<Entry>]) -> Result<()> {
    for (hour, entries) in entries.iter().into_group_map_by(|entry| entry.time.format("%FT%H").to_string()) {
        store.put_unsynced(&new_key(&hour), packed(&entries)?).await?;
    }
    Ok(())
}

/// Oldest first.
pub(super) async fn days(store: &Store, unwritten: Vec<Arc<Entry>>) -> Result<Vec<Day>> {
    let (mut days, new) = (BTreeMap::new(), |date| Day { date, objects: Vec::new(), unwritten: Vec::new() });
    for (date, object) in listed(store, "").await? {
        days.entry(date).or_insert_with(|| new(date)).objects.push(object);
    }
    for entry in unwritten {
        days.entry(entry.time.date_naive()).or_insert_with_key(|date| new(*date)).unwritten.push(entry);
    }
    Ok(days.into_values().collect())
}

impl Day {
    /// What `pick` makes of the newest `most` entries that it wants, each once.
    pub async fn read<T>(&self, store: &Store, most: usize, pick: impl Fn(&Arc<Entry>) -> Option<T>) -> Result<Vec<T>> {
        let mut objects = self.objects.clone();
        for _ in 0..LISTINGS {
            let mut found: HashMap<u64, (DateTime<Utc>, Option<T>)> = HashMap::new();
            let mut count = 0;
            let mut take = |entries: &[Arc<Entry>]| {
                for entry in entries {
                    if found.get(&entry.key).is_none_or(|(time, _)| *time < entry.time) {
                        let picked = pick(entry);
                        count += usize::from(picked.is_some());
                        found.insert(entry.key, (entry.time, picked));
                    }
                }
                count
            };
            let (mut taken, mut is_whole) = (take(&self.unwritten), true);
            for hour in objects.chunk_by(|one, other| hour_of(&one.0) == hour_of(&other.0)).rev() {
                let mut reads = stream::iter(hour.to_vec()).map(|(key, _)| get(store, key)).buffered(READS_AT_ONCE);
                while let Some(entries) = reads.try_next().await? {
                    is_whole &= entries.is_some();
                    taken = take(&entries.unwrap_or_default());
                }
                if taken >= most {
                    break;
                }
            }
            if is_whole {
                let newest = found.into_values().sorted_by_key(|(time, _)| Reverse(*time));
                return Ok(newest.filter_map(|(_, picked)| picked).take(most).collect());
            }
            objects = listed(store, &self.date.to_string()).await?.into_iter().map(|(_, object)| object).collect();
        }
        Err(Error::new(SqlState::IO_ERROR, "upkeep kept packing the history while it was read; try again"))
    }

    /// Puts each hour's small objects together. Any number of processes may do so at once.
    pub async fn pack(&self, store: &Store) -> Result<()> {
        let small = self.objects.iter().filter(|(_, bytes)| *bytes < PACK_BYTES / 2);
        let packs = small.scan(0, |sum, (key, bytes)| {
            *sum += bytes;
            Some(((hour_of(key).to_owned(), *sum / PACK_BYTES), key.clone()))
        });
        for ((hour, _), keys) in packs.into_group_map().into_iter().filter(|(_, keys)| keys.len() > 1) {
            let reads = stream::iter(keys.clone()).map(|key| get(store, key)).buffered(READS_AT_ONCE);
            let entries: Vec<_> = reads.try_collect::<Vec<_>>().await?.into_iter().flatten().flatten().collect();
            store.put(&new_key(&hour), packed(&entries)?).await?;
            store.delete_keys(&keys).await?;
        }
        Ok(())
    }

    pub async fn delete(&self, store: &Store) -> Result<()> {
        store.delete_keys(&self.objects.iter().map(|(key, _)| key).collect_vec()).await
    }
}

pub(super) fn packed(value: &impl Serialize) -> Result<Bytes> {
    Ok(seal(&zstd::encode_all(&encode(value)?[..], 1).map_err(Error::internal)?))
}

pub(super) fn unpacked<T: DeserializeOwned>(bytes: &[u8], name: &str) -> Result<T> {
    decode(&zstd::decode_all(unseal(bytes, name)?).map_err(Error::internal)?)
}

/// `None` if it has gone. A folder's objects are not synced, so a power cut can leave one that fails its checksum.
async fn get(store: &Store, key: String) -> Result<Option<Vec<Arc<Entry>>>> {
    let Some(bytes) = store.get(&key).await? else { return Ok(None) };
    if let Err(error) = unseal(&bytes, &key) {
        tracing::warn!(%error, "some of the history is lost");
        return Ok(Some(Vec::new()));
    }
    unpacked(&bytes, &key).map(Some)
}

async fn listed(store: &Store, prefix: &str) -> Result<Vec<(NaiveDate, (String, u64))>> {
    let date = |key: &str| key.ends_with(".entries").then(|| hour_of(key).split_once('T')?.0.parse().ok())?;
    let objects = store.list(&format!("{FOLDER}{prefix}")).await?.into_iter();
    Ok(objects.filter_map(|it| Some((date(it.location.as_ref())?, (it.location.to_string(), it.size)))).collect())
}

fn new_key(hour: &str) -> String {
    format!("{FOLDER}{hour}-{}.entries", Uuid::new_v4().simple())
}

fn hour_of(key: &str) -> &str {
    key.get(FOLDER.len()..FOLDER.len() + HOUR_BYTES).unwrap_or_default()
}
