//! The history of loads. It lies outside commits, so it outlasts a failure or a rollback.
//!
//! ```text
//! history/counter              the last load's number
//! history/loads/ID.load        who loaded what, and how it ended
//! history/loads/ID.findings    its bad and its mended rows, if it has any
//! ```
//!
//! ID comes from the statement's, so a step that runs twice writes the same objects. They are written before the
//! commit: rows are never left out without a trace.

use std::collections::HashMap;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use mayfly_catalog::{Error, HISTORY_LIFE, Result, SqlState, Store, checksum, decode, encode, seal, unseal};
use mayfly_sources::{FileRead, Outcome, Report, Subject};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Session, Summary, Warehouse};

const COUNTER: &str = "history/counter";
const FOLDER: &str = "history/loads/";
const FILES_KEPT: usize = 100_000;
/// A system table shows the newest loads, up to these bounds.
const LOADS_SHOWN: usize = 10_000;
const BYTES_SHOWN: u64 = 128 << 20;
const READS_AT_ONCE: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Load {
    /// What Redshift calls its query's id. A later load has a greater one.
    pub number: u32,
    pub user_id: u32,
    pub pid: i32,
    /// The number of its load job, or 0.
    pub job: u32,
    pub subject: Subject,
    pub ended: DateTime<Utc>,
    pub is_aborted: bool,
    pub file_count: usize,
    /// Of all the files together.
    pub total: FileRead,
    /// Without their findings.
    pub files: Vec<FileRead>,
    pub notices: Vec<String>,
}

/// One attempt's part in the history.
#[derive(Clone, Default)]
pub(crate) struct Chronicle {
    written: Option<Load>,
}

impl Chronicle {
    /// Decides whether a pipeline that has `finished` has succeeded, by what its loads have found, and records that.
    pub async fn settle(
        &mut self,
        warehouse: &Warehouse,
        (statement, session): (&str, &Session),
        report: Report,
        finished: Result<Summary>,
    ) -> Result<Summary> {
        let may_be_retried = finished.as_ref().is_err_and(Error::is_transient);
        let Some(mut outcome) = report.outcome().filter(|_| !may_be_retried) else { return finished };
        // If the pipeline itself has failed, some pieces are missing, and with them the count of lines.
        if finished.is_err() {
            outcome.files.clear();
        }
        let finished = finished.and_then(|summary| outcome.failure.take().map_or(Ok(summary), Err));
        let notices = if finished.is_ok() { notices(&outcome) } else { Vec::new() };
        let Outcome { subject, mut files, .. } = outcome;
        let (file_count, total) = (files.len(), files.iter().map(FileRead::counts).sum());
        let listed = files.iter().take(FILES_KEPT).map(FileRead::counts).collect();
        files.retain(|file| !file.rejects.is_empty() || !file.replacements.is_empty());
        let load = Load {
            number: 0,
            user_id: session.user_id,
            pid: warehouse.pid,
            job: session.batch.as_ref().map_or(0, |batch| batch.job.number()),
            subject,
            ended: Utc::now(),
            is_aborted: finished.is_err(),
            file_count,
            total,
            files: listed,
            notices: notices.clone(),
        };
        let written = self.write(warehouse.store(), statement, load, files).await;
        finished.and_then(|summary| written.map(|()| Summary { notices, ..summary }))
    }

    /// Takes up what another attempt has recorded, and gives what the client was to be told.
    pub async fn recall(&mut self, store: &Store, statement: &str) -> Result<Vec<String>> {
        self.written = get(store, &key(statement, "load")).await?;
        Ok(self.written.iter().flat_map(|load| load.notices.clone()).collect())
    }

    /// For a load whose commit has failed.
    pub async fn abort(&mut self, store: &Store, statement: &str, cause: &Error) {
        let may_have_committed = cause.is_transient() || cause.state == SqlState::STATEMENT_COMPLETION_UNKNOWN;
        let Some(load) = self.written.as_mut().filter(|load| !load.is_aborted && !may_have_committed) else { return };
        load.is_aborted = true;
        if let Err(error) = put(store, &key(statement, "load"), load).await {
            tracing::warn!(%error, "a failed load is left in the history as completed");
        }
    }

    pub fn number(&self) -> Option<u32> {
        self.written.as_ref().map(|load| load.number)
    }

    /// For PG_LAST_COPY_ID.
    pub fn tell(&self, session: &mut Session) {
        if let Some(load) = &self.written {
            session.last_copy_id = Some(load.number);
            session.last_copy_count = if load.is_aborted { 0 } else { session.last_copy_count };
        }
    }

    async fn write(&mut self, store: &Store, statement: &str, mut load: Load, findings: Vec<FileRead>) -> Result<()> {
        let key_of_load = key(statement, "load");
        if !findings.is_empty() {
            put(store, &key(statement, "findings"), &findings).await?;
        }
        load.number = next_number(store).await?;
        if !store.create(&key_of_load, seal(&encode(&load)?)).await? {
            let earlier: Option<Load> = get(store, &key_of_load).await?;
            load.number = earlier.as_ref().map_or(load.number, |earlier| earlier.number);
            // An attempt that has got to its end may have committed, whatever has become of this one.
            if !load.is_aborted {
                put(store, &key_of_load, &load).await?;
            }
        }
        self.written = Some(load);
        Ok(())
    }
}

/// The loads of the last days, oldest first. `with_findings` gives only those that have any, with them as their files.
pub(crate) async fn read(store: &Store, with_findings: bool) -> Result<Vec<Load>> {
    let mut objects = store.list(FOLDER).await?;
    objects.retain(|object| object.last_modified + HISTORY_LIFE > Utc::now());
    objects.sort_by_key(|object| std::cmp::Reverse(object.last_modified));
    let sizes: HashMap<&str, u64> = objects.iter().map(|object| (object.location.as_ref(), object.size)).collect();
    let (mut stems, mut bytes) = (Vec::new(), 0);
    for object in &objects {
        let Some(stem) = object.location.as_ref().strip_suffix(".load") else { continue };
        let findings = if with_findings { sizes.get(format!("{stem}.findings").as_str()) } else { Some(&0) };
        if let Some(findings) = findings.filter(|_| stems.len() < LOADS_SHOWN && bytes < BYTES_SHOWN) {
            bytes += object.size + findings;
            stems.push(stem.to_owned());
        }
    }
    let read = |stem: String| async move {
        let mut load: Option<Load> = get(store, &format!("{stem}.load")).await?;
        if let Some(load) = load.as_mut().filter(|_| with_findings) {
            load.files = get(store, &format!("{stem}.findings")).await?.unwrap_or_default();
        }
        Ok::<_, Error>(load)
    };
    let loads: Vec<_> = stream::iter(stems).map(read).buffer_unordered(READS_AT_ONCE).try_collect().await?;
    let mut loads: Vec<_> = loads.into_iter().flatten().collect();
    loads.sort_by_key(|load| load.number);
    Ok(loads)
}

/// What the client must know beside the count of rows.
fn notices(outcome: &Outcome) -> Vec<String> {
    let total: FileRead = outcome.files.iter().map(FileRead::counts).sum();
    let rows = |count: u64| format!("{count} row{}", if count == 1 { "" } else { "s" });
    let mut notices = outcome.notices.clone();
    if outcome.subject.no_load {
        notices.push(format!("NOLOAD has loaded nothing; {} could be loaded", rows(total.rows)));
    }
    if let Some(first) = outcome.first_reject() {
        let rejected = rows(total.rejected);
        notices.push(format!("{rejected} could not be loaded; see stl_load_errors. The first is {}", first.message));
    }
    if total.replaced > 0 {
        notices.push(format!("ACCEPTINVCHARS has replaced bytes in {}; see stl_replacements", rows(total.replaced)));
    }
    notices
}

/// A number may go unused.
async fn next_number(store: &Store) -> Result<u32> {
    let mut number = 0;
    let count = |stored: Option<Bytes>| {
        let last = stored.map(|bytes| decode::<u32>(unseal(&bytes, &store.locate(COUNTER))?)).transpose()?;
        number = last.unwrap_or(0) % i32::MAX as u32 + 1;
        Ok(Some(seal(&encode(&number)?)))
    };
    store.update(COUNTER, count).await?;
    Ok(number)
}

fn key(statement: &str, extension: &str) -> String {
    format!("{FOLDER}{:016x}.{extension}", checksum(statement.as_bytes()))
}

async fn get<T: DeserializeOwned>(store: &Store, key: &str) -> Result<Option<T>> {
    store.get(key).await?.map(|bytes| decode(unseal(&bytes, &store.locate(key))?)).transpose()
}

async fn put(store: &Store, key: &str, value: &(impl Serialize + Sync)) -> Result<()> {
    store.put(key, seal(&encode(value)?)).await
}
