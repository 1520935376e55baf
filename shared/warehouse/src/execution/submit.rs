//! Starting and cancelling a run, as the API does. Small statements run at once, with no state machine.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use chrono::Utc;
use mayfly_catalog::{Error, Result, SqlState};
use uuid::Uuid;

use super::answer::{Answer, PageId};
use super::carried::Carried;
use super::cursor::Cursor;
use super::executor::{Executor, Reached};
use super::run::{Claim, Handover, Record, Run, RunId, Script};
use super::saved::Saved;
use super::watch::Watch;
use crate::Session;

/// Less than the day for which a run's objects are kept, so that a token never outlasts the claim that used it up.
const EXCLUSIVE_TOKEN_LIFE: Duration = Duration::from_secs(23 * 3600);

/// Whatever takes a stored run through its remaining steps.
#[async_trait]
pub trait Scheduler: Send + Sync {
    async fn start(&self, id: RunId) -> Result<()>;

    /// Whether its runs end with this process.
    fn attends(&self) -> bool {
        false
    }
}

impl Executor {
    /// Starts `sql` in the session that the run `token` ended with, or else in the caller's `new` one.
    pub async fn submit(
        mut self,
        sql: String,
        token: Option<RunId>,
        new: Session,
        scheduler: &dyn Scheduler,
    ) -> Result<Answer> {
        let (submitted, now) = (Utc::now(), Instant::now());
        self.usage.gateway_requests += 1;
        let mut session = self.session_after(token).await?;
        let newest = self.warehouse.catalog.snapshot().await?;
        let exclusive = token.filter(|_| session.is_exclusive);
        let run = self.run(exclusive.map_or_else(RunId::random, RunId::successor));
        // The earlier run's objects may expire while this one needs them.
        let value = if token.is_some() { session.load(&run).await? } else { new.clone() };
        if value.login_id() != new.login_id() {
            return Err(Error::new(
                SqlState::CONNECTION_DOES_NOT_EXIST,
                "the session is another user's; start a new one",
            ));
        }
        session.replace(&run, &value).await?;
        let script = Script { submitted, ..Script::new(sql, session, newest.number()) };
        let mut cursor = Cursor::new(run.clone(), &script)?;
        if let Some(token) = exclusive {
            claim(token, &run, &script).await?;
        }

        self.read_ahead = Some(newest);

        // Work that the deadline cuts short is done again, so start no statement when it is near.
        let pause = now + self.settings.handover / 2;
        let watch = Watch { deadline: self.invocation.deadline.min(now + self.settings.handover), stoppable: false };
        let wave = match self.advance(&mut cursor, pause, watch).await {
            Ok(Reached::End(outcome)) => return Ok(self.first_answer(&run, outcome).await),
            Ok(Reached::Wave(wave)) => Some(wave),
            Ok(Reached::Statement | Reached::Deadline | Reached::Queue) => None,
            Err(error) => {
                tracing::warn!(id = %run.id, %error, "leaving the retry to the state machine");
                None
            }
        };

        let planned = match wave {
            // The state machine can plan it again.
            Some(wave) => Carried::pack(&run.store, &run.key("groups"), wave).await.ok(),
            None => None,
        };
        let mut usage = self.take_usage();
        usage.s3_puts += 1;
        let Cursor { position, started, .. } = cursor;
        let handover = Some(Handover {
            position,
            started,
            usage,
            marks: self.marks(),
            planned,
            revision: self.settings.revision.clone(),
        });
        let stored = Script { handover, is_attended: scheduler.attends(), ..script.clone() };
        let handing_over = async {
            run.create(Run::SCRIPT, stored).await?;
            scheduler.start(run.id).await
        };
        if let Err(error) = handing_over.await {
            self.usage += usage;
            let outcome = self.abandon(&mut cursor, error).await.map_err(|cause| {
                let message = format!("it is unknown how much of the request committed ({})", cause.message);
                Error::new(SqlState::STATEMENT_COMPLETION_UNKNOWN, message)
            })?;
            return Ok(self.first_answer(&run, outcome).await);
        }
        if !self.settings.patience.is_zero()
            && let Ok(Some(outcome)) = self.wait(&run, self.settings.patience).await
        {
            return Ok(self.first_answer(&run, outcome).await);
        }
        Ok(Answer::running(run.id))
    }

    /// Asks a run to stop. Its status changes when it has, unless it finishes first.
    pub async fn cancel(self, id: RunId) -> Result<Answer> {
        let run = self.run(id);
        if let Some(outcome) = run.get(Run::OUTCOME).await? {
            return self.answer(&run, Some(outcome), PageId::default()).await;
        }
        run.script().await?;
        self.stop(id).await?;
        Ok(Answer::running(id))
    }

    /// An error would invite the client to send again what has run, so it is told to ask for the results instead.
    async fn first_answer(&self, run: &Run, outcome: Record) -> Answer {
        self.answer(run, Some(outcome), PageId::default()).await.unwrap_or_else(|_| Answer::running(run.id))
    }

    async fn session_after(&self, token: Option<RunId>) -> Result<Saved> {
        let Some(token) = token else { return Ok(Saved::default()) };
        let is_alive = |it: &Record| !it.after.session.is_exclusive || Utc::now() < it.ended + EXCLUSIVE_TOKEN_LIFE;
        let outcome: Option<Record> = self.run(token).get(Run::OUTCOME).await?;
        outcome.filter(is_alive).map(|record| record.after.session).ok_or_else(|| {
            let message = format!(
                "the session {token} has expired with all that it had not committed, or is still running a statement; \
                 start a new one"
            );
            Error::new(SqlState::CONNECTION_DOES_NOT_EXIST, message)
        })
    }
}

/// Two requests from one state of a transaction would each be acknowledged, and only one could be committed.
async fn claim(token: RunId, run: &Run, script: &Script) -> Result<()> {
    let claimant = Uuid::new_v4();
    if run.create(Run::CLAIM, Claim { claimant, script: script.clone() }).await?.claimant == claimant {
        return Ok(());
    }
    let message = format!(
        "the session {token} was already continued by the request {}, so nothing ran; go on from that one's answer",
        run.id
    );
    Err(Error::new(SqlState::OBJECT_IN_USE, message))
}

pub(crate) fn cancelled() -> Error {
    Error::new(SqlState::QUERY_CANCELED, "the statement was cancelled")
}
