//! Runs the errands of jobs, pipelines and views in this process, where a stack would have its load state machine.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use mayfly_catalog::{Error, PipelineEvent, Progress, Result};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use uuid::Uuid;

use crate::Warehouse;
use crate::agenda::{self, Errand, Kind};
use crate::execution::RunId;
use crate::pipelines::{self, Board};
use crate::upkeep::Unread;

const ERRANDS_AT_ONCE: usize = 8;
/// A stream that has failed is not tried again sooner.
const STREAM_PAUSE: Duration = Duration::from_secs(10);

/// Dropping it cuts off what it runs, which the next timer takes up again.
pub struct Timer {
    warehouse: Warehouse,
    tasks: JoinSet<(Uuid, Option<Error>)>,
    places: Arc<Semaphore>,
    /// The jobs and pipelines of `tasks`.
    busy: HashSet<Uuid>,
    /// For each job and pipeline, its last errand.
    tried: HashMap<Uuid, RunId>,
    /// For each pipeline, how many of its events have been told.
    told: HashMap<Uuid, u64>,
    news: Vec<News>,
}

#[derive(Debug)]
pub enum News {
    /// As EventBridge would deliver it.
    Event(Value),
    Failure(Error),
}

impl Timer {
    /// It tells of the events from now on, whichever process writes them.
    pub async fn new(warehouse: Warehouse) -> Result<Self> {
        let board = Board::of(&warehouse.begin().await?).await?;
        let told = board.all().map(|posted| (posted.pipeline.id, posted.log.events.count())).collect();
        let (tasks, busy, tried, news) = Default::default();
        Ok(Self { warehouse, tasks, places: Arc::new(Semaphore::new(ERRANDS_AT_ONCE)), busy, tried, told, news })
    }

    /// Starts what is due, and returns what has happened since the last tick.
    pub async fn tick(&mut self) -> Result<Vec<News>> {
        while let Some(ended) = self.tasks.try_join_next() {
            self.take_back(ended.map_err(Error::internal)?);
        }
        // A stack has a timer of its own, but not this machine's files.
        let has_stack = self.warehouse.stack.is_some();
        let mut errands = if has_stack { Vec::new() } else { self.warehouse.timed_errands().await? };
        let (mut transaction, now) = (self.warehouse.begin().await?, self.warehouse.now());
        let jobs = self.warehouse.watched_jobs(&mut transaction).await?;
        errands.extend(jobs.iter().filter(|it| !has_stack || it.job.is_local()).map(|it| it.sweep(now)));
        for errand in errands {
            if !self.busy.contains(&errand.subject) && self.tried.insert(errand.subject, errand.id) != Some(errand.id) {
                self.busy.insert(errand.subject);
                self.tasks.spawn(run(self.warehouse.clone(), errand, self.places.clone()));
            }
        }

        let mut events = Vec::new();
        let mut told = HashMap::new();
        for posted in Board::of(&transaction).await?.all() {
            let (id, count) = (posted.pipeline.id, posted.log.events.count());
            for number in self.told.get(&id).copied().unwrap_or(0)..count {
                events.extend(agenda::event(&transaction, &posted.log, number).await?);
            }
            told.insert(id, count);
        }
        self.told = told;
        events.sort_by_key(|event| event.time);
        self.news.extend(events.iter().map(|event| News::Event(envelope(event))));
        Ok(std::mem::take(&mut self.news))
    }

    /// Waits until an errand ends, but no longer than `limit`. Says at once if there is none.
    pub async fn wait(&mut self, limit: Duration) -> bool {
        match tokio::time::timeout(limit, self.tasks.join_next()).await {
            Ok(Some(Ok(ended))) => self.take_back(ended),
            Ok(None) => return false,
            _ => {}
        }
        true
    }

    fn take_back(&mut self, (subject, failure): (Uuid, Option<Error>)) {
        self.busy.remove(&subject);
        self.news.extend(failure.map(News::Failure));
    }
}

pub(crate) fn envelope(event: &PipelineEvent) -> Value {
    let detail: Value = serde_json::from_str(&event.detail).unwrap_or_default();
    json!({"source": "mayfly", "detail-type": event.kind, "time": pipelines::spelled(event.time), "detail": detail})
}

async fn run(warehouse: Warehouse, errand: Errand, places: Arc<Semaphore>) -> (Uuid, Option<Error>) {
    if errand.kind == Kind::Stream && !warehouse.has_events(errand.subject).await {
        return (errand.subject, None);
    }
    let place = places.acquire().await;
    let running = async {
        let Some((mut session, sql)) = warehouse.script_of(errand, None).await? else { return Ok(()) };
        warehouse.execute(&mut session, &sql, &mut Unread, &Progress::default()).await.map(drop)
    };
    let failure = match running.await {
        Ok(()) => None,
        Err(error) => warehouse.note_setback(errand, error.clone()).await.unwrap_or(Some(error)),
    };
    drop(place);
    if errand.kind == Kind::Stream && failure.is_some() {
        tokio::time::sleep(STREAM_PAUSE).await;
    }
    (errand.subject, failure)
}
