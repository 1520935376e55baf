//! A server takes its stored runs to their ends itself. Given a stack, it leaves to that a run which fans out.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chrono::Utc;
use mayfly_catalog::{Error, Result, SqlState};
use tokio::sync::{Semaphore, watch};

use super::cursor::Cursor;
use super::executor::{Executor, Invocation, Reached, Settings};
use super::pages::PageWriter;
use super::run::{Run, RunId, Script, Wave};
use super::submit::Scheduler;
use super::watch::Watch;
use crate::merge::scratch_folder;
use crate::{Step, Warehouse};

/// Redshift's limit on active statements.
const RUNS_AT_ONCE: usize = 500;
const HEARTBEAT: Duration = Duration::from_secs(15);

pub struct InProcess {
    warehouse: Warehouse,
    pub settings: Settings,
    places: Arc<Semaphore>,
    is_ending: watch::Sender<bool>,
}

impl InProcess {
    /// Its settings make the API hand over every request at once, so that no work is cut short and done again.
    pub fn new(warehouse: Warehouse) -> Self {
        let usual = Settings::default();
        let function = warehouse.equivalent_function();
        let settings =
            Settings { function, handover: Duration::ZERO, patience: usual.handover, is_lasting: true, ..usual };
        Self {
            warehouse,
            settings,
            places: Arc::new(Semaphore::new(RUNS_AT_ONCE)),
            is_ending: watch::Sender::new(false),
        }
    }

    /// Fails the runs that are under way, and any later ones, and waits until that is recorded.
    pub async fn shut_down(&self) {
        self.is_ending.send_replace(true);
        drop(self.places.acquire_many(RUNS_AT_ONCE as u32).await);
    }
}

#[async_trait]
impl Scheduler for InProcess {
    async fn start(&self, id: RunId) -> Result<()> {
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            let message = format!("the server is running {RUNS_AT_ONCE} requests; try again when some have ended");
            Error::new(SqlState::INSUFFICIENT_RESOURCES, message)
        })?;
        let executor = Executor::new(&self.warehouse, &self.settings, Invocation::lasting(self.settings.run));
        let is_ending = self.is_ending.subscribe();
        tokio::spawn(async move {
            let run = executor.run(id);
            if let Err(error) = executor.attend(&run, is_ending).await {
                tracing::error!(%id, %error, "a request could not be ended");
            }
            drop(place);
        });
        Ok(())
    }

    fn attends(&self) -> bool {
        true
    }
}

impl Executor {
    async fn attend(mut self, run: &Run, mut is_ending: watch::Receiver<bool>) -> Result<()> {
        let script: Script = run.read(Run::SCRIPT).await?;
        let mut cursor = Cursor::new(run.clone(), &script)?;
        let ended = tokio::select! {
            ended = self.run_to_end(&mut cursor) => ended,
            never = keep_alive(run) => never,
            true = async { is_ending.wait_for(|is| *is).await.is_ok() } => {
                Err(Error::new(SqlState::SYSTEM_ERROR, "the server was shut down"))
            }
        };
        match ended {
            Ok(()) => Ok(()),
            Err(error) => self.abandon(&mut cursor, error).await.map(drop),
        }
    }

    async fn run_to_end(&mut self, cursor: &mut Cursor<'_>) -> Result<()> {
        let watch = Watch { deadline: self.invocation.deadline, stoppable: true };
        let mut reached = Reached::Statement;
        loop {
            reached = match reached {
                Reached::End(_) => return Ok(()),
                Reached::Deadline => return Err(self.run_too_long()),
                Reached::Statement | Reached::Queue => self.advance(cursor, watch.deadline, watch).await?,
                Reached::Wave(wave) => match self.warehouse.stack_for(&cursor.request().sql) {
                    Some(stack) => {
                        // The state machine passes over the statements that have a record.
                        stack.start(cursor.run.id).await?;
                        self.warehouse.tab = None;
                        while self.wait(&cursor.run, HEARTBEAT).await?.is_none() {
                            if std::time::Instant::now() > watch.deadline {
                                return Err(self.run_too_long());
                            }
                        }
                        return Ok(());
                    }
                    None => self.run_waves(cursor, wave, watch).await?,
                },
            };
        }
    }

    async fn run_waves(&mut self, cursor: &mut Cursor<'_>, wave: Wave, watch: Watch) -> Result<Reached> {
        let (warehouse, mut session) = (self.warehouse.clone(), cursor.session().await?);
        let mut pages = PageWriter::new(cursor.run.clone(), cursor.position);
        let waves = async move {
            let summary = warehouse.run_waves(&mut session, wave.job, wave.duties, &mut pages).await?;
            Ok((Step::Done(summary), pages.finish().await?, session))
        };
        let attempt = self.attempt(cursor, watch, Box::pin(waves)).await?;
        self.warehouse.discard(vec![scratch_folder(&cursor.request())]).await;
        self.conclude(cursor, attempt).await
    }
}

async fn keep_alive<T>(run: &Run) -> T {
    loop {
        tokio::time::sleep(HEARTBEAT).await;
        let now = serde_json::json!(Utc::now()).to_string();
        if let Err(error) = run.store.put_scratch(&run.key(Run::ALIVE), now.into()).await {
            tracing::warn!(%error, "a request's sign of life was not stored");
        }
    }
}
