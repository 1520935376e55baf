//! A run that goes on by itself: starting it in a given session, and looking at how far it has come.

use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use mayfly_catalog::{Error, Result, SqlState};

use super::cursor::Cursor;
use super::executor::Executor;
use super::pages::{Pages, TextRows};
use super::run::{Ending, Manner, Record, Run, RunId, Script};
use super::saved::Saved;
use super::submit::{Scheduler, cancelled};
use crate::{Session, Summary};

/// Past its time limit or its server's last sign of life, a run's own steps get this long to report it.
const GRACE: Duration = Duration::from_secs(60);

/// How a statement of a run has ended.
#[derive(Clone)]
pub struct Ended {
    pub position: usize,
    pub time: DateTime<Utc>,
    pub result: Result<(Summary, Pages)>,
    session: Saved,
}

impl Ended {
    pub fn is_cancelled(&self) -> bool {
        self.result.as_ref().is_err_and(|error| *error == cancelled())
    }
}

impl Executor {
    /// Does nothing if the run `id` has been started before.
    pub async fn start(
        &mut self,
        id: RunId,
        sql: String,
        session: &Session,
        manner: Manner,
        scheduler: &dyn Scheduler,
    ) -> Result<()> {
        let (run, mut saved) = (self.run(id), Saved::default());
        saved.replace(&run, session).await?;
        let script = Script::new(sql, saved, self.warehouse.commit_number().await?);
        let script = Script { manner, is_attended: scheduler.attends(), ..script };
        let mut cursor = Cursor::new(run.clone(), &script)?;
        if run.create(Run::SCRIPT, script.clone()).await?.submitted == script.submitted
            && let Err(error) = scheduler.start(id).await
        {
            self.abandon(&mut cursor, error).await?;
        }
        Ok(())
    }

    /// The statement with which the run has ended, if it does so within `patience`.
    pub async fn outcome(&mut self, id: RunId, patience: Duration) -> Result<Option<Ended>> {
        Ok(self.wait(&self.run(id), patience).await?.map(Ended::from))
    }

    /// Any statement but the one that [`Self::outcome`] gives.
    pub async fn statement(&self, id: RunId, position: usize) -> Result<Option<Ended>> {
        Ok(self.run(id).get::<Record>(&Run::statement(position)).await?.map(Ended::from))
    }

    pub async fn session_after_statement(&self, id: RunId, ended: &Ended) -> Result<Session> {
        ended.session.load(&self.run(id)).await
    }

    /// The rows of page `number`, and the number of the next one. A row that spans pages comes whole.
    pub async fn rows(&self, id: RunId, pages: &Pages, number: usize) -> Result<(TextRows, Option<usize>)> {
        let mut wide_row = String::new();
        for number in number..pages.count {
            if let Some(rows) = pages.read(&self.run(id), number).await?.text(&mut wide_row).map_err(Error::internal)? {
                return Ok((rows, Some(number + 1).filter(|next| *next < pages.count)));
            }
        }
        Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("the result has no page {number}")))
    }

    /// Hides the runs of other users.
    pub async fn check_owner(&mut self, id: RunId, session: &Session) -> Result<()> {
        let run = self.run(id);
        let saved = match run.script().await {
            Ok((script, _)) => script.before.session,
            // One that the API's function has finished by itself has only its records.
            Err(error) if error == run.unknown() => run.read::<Record>(Run::OUTCOME).await?.after.session,
            Err(error) => return Err(error),
        };
        if saved.load(&run).await?.login_id() != session.login_id() {
            return Err(run.unknown());
        }
        self.payer = Some(saved.payer);
        Ok(())
    }

    /// Asks a run to stop. It may finish first.
    pub async fn stop(&self, id: RunId) -> Result<()> {
        self.run(id).stop(cancelled()).await.map(drop)
    }

    pub(super) async fn wait(&mut self, run: &Run, patience: Duration) -> Result<Option<Record>> {
        let started = Instant::now();
        loop {
            if let Some(outcome) = run.get(Run::OUTCOME).await? {
                return Ok(Some(outcome));
            }
            let Some(left) = patience.checked_sub(started.elapsed()) else { return self.end_if_lost(run).await };
            // Each look costs a request, so the longer it has run, the rarer they are.
            tokio::time::sleep((started.elapsed() / 10).max(Duration::from_millis(1)).min(left)).await;
        }
    }

    /// An execution that timed out or was stopped from outside has no step left to say so, nor has a function or a
    /// server that died.
    async fn end_if_lost(&mut self, run: &Run) -> Result<Option<Record>> {
        let died = |what| Error::new(SqlState::SYSTEM_ERROR, format!("{what} died"));
        let (script, is_handed_over) = run.script().await?;
        let (end, reason) = if !is_handed_over {
            (script.submitted + self.settings.handover + GRACE, died("the API's function"))
        } else if script.is_attended {
            (run.get(Run::ALIVE).await?.unwrap_or(script.submitted) + GRACE, died("the server that ran it"))
        } else {
            (script.submitted + self.settings.run + GRACE.min(self.settings.run), self.run_too_long())
        };
        if Utc::now() <= end {
            return Ok(None);
        }
        let mut cursor = Cursor::new(run.clone(), &script)?;
        match self.resume(&mut cursor, 0).await? {
            Some(outcome) => Ok(Some(outcome)),
            None => {
                self.recover_usage(&mut cursor).await?;
                self.abandon(&mut cursor, reason).await.map(Some)
            }
        }
    }
}

impl From<Record> for Ended {
    fn from(record: Record) -> Self {
        let result = match record.ending {
            Ending::Finished { summary, pages } => Ok((summary, pages)),
            Ending::Failed(error) => Err(error),
        };
        Self { position: record.position, time: record.ended, result, session: record.after.session }
    }
}
