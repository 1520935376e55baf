//! The one function of statemachines/load.asl.json: what starts its executions, and its step.
//!
//! ```text
//! S3's event ─► a note in work/ID/files/ ─┐
//! the timer ──► whatever is due ──────────┴─► execution ID: wait ─► the query machine ─► start what follows ─► announce
//! ```
//!
//! An execution does one errand and is named after it, so Step Functions starts it once however often it is asked.
//! The events of one job that come within a few seconds have one errand, and so one commit.

use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, TimeDelta, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState};
use mayfly_dialect::Selection;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::executor::Executor;
use super::machine::Input;
use super::run::{Ending, Record, Run, RunId, Script};
use super::saved::Saved;
use crate::agenda::{Errand, Kind, Watched};
use crate::jobs::Survey;
use crate::timer::envelope;

const WINDOW_SECONDS: i64 = 10;
/// For notes that are still being written when their window ends, and for clocks that differ.
const WINDOW_MARGIN: TimeDelta = TimeDelta::seconds(2);
/// With more notes than this, listing the job's prefix is the quicker way.
const MAX_NOTES: usize = 5000;
const REQUESTS_AT_ONCE: usize = 32;
/// Whoever has this lock gives events to EventBridge, so that no two send the same one.
const ANNOUNCING: Uuid = Uuid::from_u128(2);
const ANNOUNCING_LEASE: Duration = Duration::from_secs(300);

/// The load state machine.
#[async_trait]
pub trait Dispatcher: Send + Sync {
    /// Does nothing if there has been an execution of this name.
    async fn dispatch(&self, name: RunId, state: Value) -> Result<()>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "next", rename_all = "snake_case")]
pub enum LoadState {
    /// Without an errand it only announces.
    Step {
        errand: Option<Errand>,
    },
    Wait {
        seconds: i64,
        errand: Errand,
    },
    /// For the query state machine.
    Run {
        id: RunId,
        errand: Errand,
    },
    Announce {
        event: Value,
        pipeline: Uuid,
        number: u64,
        /// The errand's, with which the execution is to end.
        failure: Option<Error>,
    },
    Finish,
    Fail(Error),
}

impl Executor {
    /// Takes an event of S3's, of the timer's, or of a query's execution that was stopped.
    pub async fn wake(self, event: Value, machine: &dyn Dispatcher) -> Result<()> {
        let detail = &event["detail"];
        if event["source"] == "aws.states" {
            return self.end_stopped(detail).await;
        }
        if let Some((bucket, key)) = detail["bucket"]["name"].as_str().zip(detail["object"]["key"].as_str()) {
            return self.notice(bucket, key, machine).await;
        }
        let transaction = self.warehouse.begin().await?;
        let has_views = transaction.may_have_materialized_views();
        if !has_views && transaction.pipelines().await?.is_empty() && transaction.jobs().await?.is_empty() {
            return Ok(());
        }
        // The time for which it was sent, so that a delay makes no sweep miss its minute.
        let time = event["time"].as_str().and_then(|time| time.parse().ok()).unwrap_or_else(|| self.warehouse.now());
        self.start_timed(machine).await?;
        if self.warehouse.unannounced().await?.is_some() {
            let name = RunId::derived(&format!("{} {}", self.warehouse.store().location(), time.timestamp() / 60));
            machine.dispatch(name, json!(LoadState::Step { errand: None })).await?;
        }
        self.sweep(Some(time), machine).await
    }

    pub async fn load(self, input: Input, machine: &dyn Dispatcher) -> Result<LoadState> {
        let failure = match LoadState::deserialize(&input.state) {
            Ok(LoadState::Step { errand: Some(errand) } | LoadState::Wait { errand, .. }) => {
                match self.begin_errand(errand, input.own_id).await {
                    Ok(Some(state)) => return Ok(state),
                    Ok(None) => None,
                    Err(error) if error.is_transient() => return Err(error),
                    Err(error) => Some(self.failed(errand, error).await?),
                }
            }
            Ok(LoadState::Run { id, errand }) => {
                let failure = self.take_back_errand(id, errand).await?;
                self.start_timed(machine).await?;
                failure
            }
            Ok(LoadState::Announce { pipeline, number, failure, .. }) => {
                let is_sent = input.state["sent"]["FailedEntryCount"] == 0;
                if is_sent {
                    self.warehouse.mark_announced(pipeline, number).await?;
                }
                // Before the next look, since whoever found it locked has left their event to this execution.
                self.warehouse.catalog.unlock(&input.own_id.to_string()).await?;
                if !is_sent {
                    let message = "EventBridge did not take an event, which is kept for the next try";
                    return Ok(LoadState::Fail(Error::new(SqlState::SYSTEM_ERROR, message)));
                }
                failure
            }
            Ok(_) => None,
            // Somebody has started the machine by hand.
            Err(_) => {
                self.start_timed(machine).await?;
                self.sweep(None, machine).await.map(|()| None)?
            }
        };
        self.announce(&input.own_id.to_string(), failure).await
    }

    /// An event says only that a file is worth a look, so it may come twice, late or for a file that has gone.
    async fn notice(&self, bucket: &str, key: &str, machine: &dyn Dispatcher) -> Result<()> {
        // Senders differ in how they encode a key. Whichever reading names a file that is new is worth loading.
        let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let keys = [key.to_owned(), decoded(key), decoded(&key.replace('+', " "))].into_iter().unique();
        let names: Vec<_> = keys.map(|key| format!("s3://{bucket}/{key}")).collect();
        for job in self.warehouse.begin().await?.jobs().await?.into_iter().filter(|job| job.is_auto) {
            let names: Vec<_> = names.iter().filter(|name| name.starts_with(&job.source)).collect();
            if names.is_empty() {
                continue;
            }
            loop {
                let window = self.warehouse.now().timestamp() / WINDOW_SECONDS;
                let end = DateTime::from_timestamp((window + 1) * WINDOW_SECONDS, 0).unwrap_or_default();
                let (id, subject) = (RunId::derived(&format!("{} files {window}", job.id)), job.id);
                let note = self.run(id).key(&format!("files/{}", RunId::derived(key)));
                self.warehouse.store().put_scratch(&note, json!(names).to_string().into()).await?;
                let left = end + WINDOW_MARGIN - self.warehouse.now();
                if left > WINDOW_MARGIN / 2 {
                    let errand = Errand { id, subject, kind: Kind::Files(end) };
                    machine.dispatch(id, json!(LoadState::Wait { seconds: left.num_seconds() + 1, errand })).await?;
                    break;
                }
            }
        }
        Ok(())
    }

    async fn start_timed(&self, machine: &dyn Dispatcher) -> Result<()> {
        for errand in self.warehouse.timed_errands().await? {
            if errand.kind != Kind::Stream || self.warehouse.has_events(errand.subject).await {
                machine.dispatch(errand.id, json!(LoadState::Step { errand: Some(errand) })).await?;
            }
        }
        Ok(())
    }

    /// Lists the files of the jobs whose turn it is in the minute of `time`, or of all. Most have nothing new, and then
    /// cost no execution.
    async fn sweep(&self, time: Option<DateTime<Utc>>, machine: &dyn Dispatcher) -> Result<()> {
        let mut transaction = self.warehouse.begin().await?;
        let mut sweeps = Vec::new();
        for watched in self.warehouse.watched_jobs(&mut transaction).await? {
            let Watched { job, sweep_seconds } = &watched;
            let errand = match time {
                Some(time) if (time.timestamp() / 60 + i64::from(job.number())) % (sweep_seconds / 60).max(1) != 0 => {
                    continue;
                }
                Some(time) => watched.sweep(time),
                None => Errand { id: RunId::random(), subject: job.id, kind: Kind::Sweep },
            };
            let (job, mut transaction) = (job.clone(), transaction.clone());
            sweeps.push(async move {
                match Survey::of(&self.warehouse, &mut transaction, &job, &Selection::default()).await {
                    Ok(survey) if survey.is_empty() => Ok(()),
                    Ok(_) => machine.dispatch(errand.id, json!(LoadState::Step { errand: Some(errand) })).await,
                    Err(error) => self.warehouse.note_setback(errand, error).await.map(drop),
                }
            });
        }
        stream::iter(sweeps).buffer_unordered(4).collect::<Vec<_>>().await.into_iter().collect()
    }

    /// Stores the errand's statement as a run, unless there is nothing to do, or not yet.
    async fn begin_errand(&self, errand: Errand, own_id: RunId) -> Result<Option<LoadState>> {
        let newest = self.warehouse.catalog.snapshot().await?;
        let only = match errand.kind {
            // Waiting in the machine is free, and in a function it is not.
            Kind::Files(end) if newest.is_locked(errand.subject) => {
                let waited = self.warehouse.now() - end;
                let seconds = (waited.num_seconds() / 4).clamp(3, 120);
                return Ok((waited.num_seconds() < self.settings.run.as_secs() as i64)
                    .then_some(LoadState::Wait { seconds, errand }));
            }
            Kind::Files(_) => self.noted_files(errand).await?,
            Kind::Pipeline | Kind::Refresh | Kind::Stream | Kind::Sweep => None,
        };
        let Some((session, sql)) = self.warehouse.script_of(errand, only).await? else { return Ok(None) };
        let (run, mut saved) = (self.run(own_id), Saved::default());
        saved.replace(&run, &session).await?;
        run.create(Run::SCRIPT, Script::new(sql, saved, newest.number())).await?;
        Ok(Some(LoadState::Run { id: own_id, errand }))
    }

    async fn noted_files(&self, errand: Errand) -> Result<Option<Vec<String>>> {
        let store = self.warehouse.store();
        let notes = store.list(&self.run(errand.id).key("files/")).await?;
        if notes.is_empty() || notes.len() > MAX_NOTES {
            return Ok(None);
        }
        let reads: Vec<_> = notes.iter().map(|note| store.get(note.location.as_ref())).collect();
        let notes: Vec<_> = stream::iter(reads).buffered(REQUESTS_AT_ONCE).try_collect().await?;
        let names = notes.iter().flatten().filter_map(|note| serde_json::from_slice::<Vec<String>>(note).ok());
        Ok(Some(names.flatten().collect()))
    }

    async fn take_back_errand(&self, id: RunId, errand: Errand) -> Result<Option<Error>> {
        let error = match self.run(id).get::<Record>(Run::OUTCOME).await?.map(|record| record.ending) {
            Some(Ending::Finished { .. }) => return Ok(None),
            Some(Ending::Failed(error)) => error,
            None => Error::new(SqlState::SYSTEM_ERROR, format!("the execution {id} did not start or was stopped")),
        };
        // A statement that died has left its lock.
        self.warehouse.catalog.unlock(&format!("{id}/0")).await?;
        self.failed(errand, error).await.map(Some)
    }

    /// Whoever can read an execution's history sees its error, so that leaves out the message, which may quote data.
    async fn failed(&self, errand: Errand, error: Error) -> Result<Error> {
        let view = match errand.kind {
            Kind::Pipeline => "sys_pipeline_run",
            Kind::Refresh | Kind::Stream => "sys_query_history",
            Kind::Sweep | Kind::Files(_) => "sys_copy_job_info",
        };
        let shown = Error::new(error.state, format!("see {view}"));
        self.warehouse.note_setback(errand, error).await.map(|_| shown)
    }

    async fn announce(&self, holder: &str, failure: Option<Error>) -> Result<LoadState> {
        let (warehouse, catalog) = (&self.warehouse, &self.warehouse.catalog);
        while warehouse.unannounced().await?.is_some() && catalog.try_lock(holder, ANNOUNCING, ANNOUNCING_LEASE).await?
        {
            // The last holder may have sent it meanwhile.
            if let Some((pipeline, number, event)) = warehouse.unannounced().await? {
                return Ok(LoadState::Announce { event: envelope(&event), pipeline, number, failure });
            }
            catalog.unlock(holder).await?;
        }
        Ok(failure.map_or(LoadState::Finish, LoadState::Fail))
    }
}
