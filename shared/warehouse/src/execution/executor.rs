//! One invocation's share of a run: it runs statements, measures what they use, and records how they end.

use std::time::{Duration, Instant};

use chrono::Utc;
use mayfly_catalog::{Changes, Error, Requests, Result, Snapshot, SqlState};
use mayfly_dialect::{Control, Statement};

use super::cursor::Cursor;
use super::group::Duty;
use super::pages::{PageWriter, Pages};
use super::run::{Ending, Record, Run, RunId, Script, Wave, shortened};
use super::saved::Saved;
use super::watch::{Attempt, Watch};
use crate::bill::{Function, Usage};
use crate::journal::Payer;
use crate::loads::Chronicle;
use crate::routine::left_session;
use crate::tab::Marks;
use crate::{Request, Session, Step, Summary, Warehouse};

/// The tag of the empty commit that takes the id of a statement that was given up.
const ABANDONED: &str = "ABANDONED";
/// The columns' names and types are sent with every page.
const COLUMNS_BYTES: usize = 512 << 10;

#[derive(Clone, Debug)]
pub struct Settings {
    pub function: Function,
    /// Tells builds apart.
    pub revision: String,
    /// How long the API works on a request before it leaves it to the state machine.
    pub handover: Duration,
    /// How long it then waits for the end before it answers.
    pub patience: Duration,
    /// How long a step goes on starting statements. The last one then still has most of the function's time.
    pub step: Duration,
    /// How long a run may take. The state machine's own timeout is longer, so that the steps can report this one.
    pub run: Duration,
    /// The process is a server, and outlasts its requests.
    pub is_lasting: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            function: Function::with_memory_mb(2048),
            revision: String::new(),
            handover: Duration::from_secs(10),
            patience: Duration::ZERO,
            step: Duration::from_secs(60),
            run: Duration::from_secs(6 * 3600),
            is_lasting: false,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Invocation {
    /// When its billed time began, which for a new process is before the request came.
    pub started: Instant,
    /// When it must stop working, to have the time to say so.
    pub deadline: Instant,
}

impl Invocation {
    pub fn lasting(duration: Duration) -> Self {
        let started = Instant::now();
        Self { started, deadline: started + duration }
    }
}

pub struct Executor {
    pub(super) warehouse: Warehouse,
    pub(super) settings: Settings,
    pub(super) invocation: Invocation,
    /// What the current statement has used, but for time and requests since `measured`.
    pub(super) usage: Usage,
    pub(super) measured: (Instant, Requests),
    /// What earlier steps have passed on of the statement, until its tab is opened.
    pub(super) marks: Marks,
    pub(super) payer: Option<Payer>,
    /// For the first statement.
    pub(super) read_ahead: Option<Snapshot>,
}

impl Executor {
    pub fn new(warehouse: &Warehouse, settings: &Settings, invocation: Invocation) -> Self {
        Self {
            warehouse: Warehouse { tab: None, progress: Default::default(), ..warehouse.metered() },
            settings: settings.clone(),
            invocation,
            usage: Usage { invocations: 1, ..Usage::default() },
            measured: (invocation.started, Requests::default()),
            marks: Marks::default(),
            payer: None,
            read_ahead: None,
        }
    }

    pub(super) fn run(&self, id: RunId) -> Run {
        Run { id, store: self.warehouse.store().clone() }
    }

    /// Returns what the current statement has used, and starts counting afresh.
    pub(super) fn take_usage(&mut self) -> Usage {
        let (now, requests) = (Instant::now(), self.warehouse.store().requests());
        self.usage += self.unmeasured(now, requests);
        self.measured = (now, requests);
        std::mem::take(&mut self.usage)
    }

    /// Moves a new cursor to `position`, which an earlier step has reached, and on past every recorded statement.
    pub(super) async fn resume(&mut self, cursor: &mut Cursor<'_>, position: usize) -> Result<Option<Record>> {
        if let Some(previous) = position.checked_sub(1) {
            cursor.context = cursor.run.read::<Record>(&Run::statement(previous)).await?.after;
            cursor.position = position;
        }
        while let Some(record) = cursor.run.get(&cursor.record_name()).await? {
            // The attempt that wrote the record has billed all but this try.
            self.usage = Usage { invocations: 1, transitions: 1, ..Usage::default() };
            self.marks = Marks::default();
            if let Some(outcome) = cursor.pass(record).await? {
                return Ok(Some(outcome));
            }
        }
        Ok(None)
    }

    /// Runs statements until the run ends, one fans out, or `pause` has passed.
    pub(super) async fn advance(&mut self, cursor: &mut Cursor<'_>, pause: Instant, watch: Watch) -> Result<Reached> {
        loop {
            let newest = match self.read_ahead.take() {
                Some(newest) => Some(newest),
                None => self.warehouse.catalog.snapshot().await.ok(),
            };
            self.tab(cursor, newest.as_ref()).await?;
            self.read_ahead = newest;
            let planning = Box::pin(self.planning(cursor).await?);
            let attempt = self.attempt(cursor, watch, planning).await?;
            match self.conclude(cursor, attempt).await? {
                Reached::Statement if Instant::now() < pause => {}
                reached => return Ok(reached),
            }
        }
    }

    /// Does `work` on the cursor's statement, unless that comes to cost too much.
    pub(super) async fn attempt(
        &self,
        cursor: &Cursor<'_>,
        watch: Watch,
        work: futures::future::BoxFuture<'static, Result<Stepped>>,
    ) -> Result<Attempt<Stepped>> {
        tokio::select! {
            biased;
            attempt = watch.over_statement(cursor, work) => attempt,
            error = self.warehouse.guard_cost(|| self.spent_usd()) => Ok(Attempt::Interrupted(error)),
        }
    }

    /// An attempt at the cursor's statement.
    async fn planning(&mut self, cursor: &Cursor<'_>) -> Result<impl Future<Output = Result<Stepped>> + use<>> {
        let warehouse = self.warehouse.starting_on(self.read_ahead.take());
        let (mut session, request) = (cursor.session().await?, cursor.request());
        let mut pages = PageWriter::new(cursor.run.clone(), cursor.position);
        Ok(async move {
            let step = warehouse.plan(&mut session, &request, &mut pages).await?;
            Ok((step, pages.finish().await?, session))
        })
    }

    /// Acts on an attempt at `plan` or `merge`.
    pub(super) async fn conclude(&mut self, cursor: &mut Cursor<'_>, attempt: Attempt<Stepped>) -> Result<Reached> {
        let ending = match attempt {
            Attempt::Done((Step::Wave { job, tasks }, ..)) => {
                return Ok(Reached::Wave(Wave { job, duties: Duty::all(tasks) }));
            }
            Attempt::Done((Step::Done(summary), ..)) if summary.tag == ABANDONED => {
                let reason = Error::new(SqlState::SYSTEM_ERROR, "the statement was given up");
                return self.abandon(cursor, reason).await.map(Reached::End);
            }
            Attempt::Done((Step::Done(summary), pages, session)) => {
                cursor.save(&session).await?;
                finished(summary, pages)?
            }
            Attempt::Failed(error) if error.state == SqlState::QUEUED => return Ok(Reached::Queue),
            Attempt::Failed(error) => {
                self.salvage(cursor).await?;
                Ending::Failed(shortened(error))
            }
            Attempt::Interrupted(reason) => return self.abandon(cursor, reason).await.map(Reached::End),
            Attempt::OutOfTime => return Ok(Reached::Deadline),
        };
        Ok(self.record(cursor, ending).await?.map_or(Reached::Statement, Reached::End))
    }

    /// Ends the run when it is not known how far its current statement got. One that did commit has succeeded.
    pub(super) async fn abandon(&mut self, cursor: &mut Cursor<'_>, reason: Error) -> Result<Record> {
        let reason = cursor.run.stop(reason).await?;
        self.read_ahead = None;
        loop {
            let nothing = Changes::nothing(cursor.request().id, cursor.context.base);
            let tag = self.warehouse.catalog.commit(&nothing, ABANDONED).await?;
            let ending = if tag == ABANDONED {
                Ending::Failed(reason.clone())
            } else {
                if cursor.context.session.is_exclusive {
                    // It finds the commit, and leaves the session as the attempt that made it did.
                    let (.., session) = tokio::spawn(self.planning(cursor).await?).await.map_err(Error::internal)??;
                    cursor.save(&session).await?;
                }
                let pages = PageWriter::new(cursor.run.clone(), cursor.position).finish().await?;
                finished(Summary { tag, ..Summary::default() }, pages)?
            };
            if let Some(outcome) = self.record(cursor, ending).await? {
                return Ok(outcome);
            }
        }
    }

    /// Records how the current statement ended, unless another attempt has. Returns the outcome if the run is over.
    pub(super) async fn record(&mut self, cursor: &mut Cursor<'_>, mut ending: Ending) -> Result<Option<Record>> {
        let (goes_on, tab) = (cursor.goes_on_after(&ending), self.tab(cursor, None).await?);
        if matches!(ending, Ending::Failed(_)) && cursor.context.session.transaction.is_some() {
            self.fail_transaction(cursor).await?;
        }
        let warning = if cursor.manner.closes_session && !goes_on { self.end_session(cursor).await? } else { None };
        let mut after = cursor.context.clone();
        if goes_on {
            after.base = self.warehouse.commit_number().await?;
        } else {
            self.usage.transitions += cursor.closing_transitions;
        }
        // The writes of the record and of the account are on the bill that they hold, and so not on the next.
        let mut usage = self.take_usage();
        usage.s3_puts += 1;
        usage += self.closing_usage(&tab);
        if matches!(&ending, Ending::Finished { summary, .. } if summary.stats.result_cache_hit) {
            usage.result_cache_hits += 1;
        }
        after.spent += usage;
        let bill = self.warehouse.options.prices.bill(usage);
        if let Ending::Finished { summary, .. } = &mut ending {
            summary.stats.elapsed_ms = (Utc::now() - cursor.started).as_seconds_f64().max(0.0) * 1000.0;
            summary.stats.cost_usd = bill.cost_usd;
        }
        self.close_tab(&tab, cursor, &ending, bill).await;
        self.warehouse.tab = None;
        let record = Record { position: cursor.position, ending, ended: Utc::now(), warning, bill, after };
        let written = cursor.run.create(&cursor.record_name(), record).await;
        self.measured.1 = self.warehouse.store().requests();
        cursor.pass(written?).await
    }

    /// A statement that fails gives back no session. Yet a CALL may have changed it for good, and PG_LAST_COPY_ID must
    /// find a COPY that has failed.
    async fn salvage(&self, cursor: &mut Cursor<'_>) -> Result<()> {
        let (request, mut chronicle) = (cursor.request(), Chronicle::default());
        // This only spares other failures the reads: for a statement that merely has the word, they find nothing.
        let has = |word: &[u8]| request.sql.as_bytes().windows(word.len()).any(|it| it.eq_ignore_ascii_case(word));
        if has(b"call")
            && let Some(session) = left_session(self.warehouse.store(), &request).await?
        {
            return cursor.save(&session).await;
        } else if !has(b"copy") {
            return Ok(());
        }
        chronicle.recall(self.warehouse.store(), &request.id).await?;
        let mut session = cursor.session().await?;
        chronicle.tell(&mut session);
        cursor.save(&session).await
    }

    /// A failed transaction will commit nothing, so nobody need wait for its locks. A COMMIT ends it even so.
    async fn fail_transaction(&self, cursor: &mut Cursor<'_>) -> Result<()> {
        let (mut session, Request { sql, .. }) = (cursor.session().await?, cursor.request());
        self.free_locks(&session).await;
        // Parsing needs a task's stack.
        let ends_it = tokio::spawn(async move {
            matches!(mayfly_dialect::parse(&sql), Ok(Statement::Control(Control::Commit | Control::Rollback)))
        });
        if cursor.manner.is_atomic || ends_it.await.unwrap_or_default() {
            session.roll_back();
        }
        session.fail();
        cursor.save(&session).await
    }

    /// Returns the warning, if a transaction is left open. Temporary files are left to upkeep: steps cannot delete.
    async fn end_session(&self, cursor: &mut Cursor<'_>) -> Result<Option<String>> {
        if !cursor.context.session.is_exclusive {
            return Ok(None);
        }
        self.free_locks(&cursor.session().await?).await;
        let left: Saved = std::mem::take(&mut cursor.context.session);
        Ok(left.transaction.map(|_| "the open transaction was rolled back, since the script did not commit it".into()))
    }

    async fn free_locks(&self, session: &Session) {
        if let Some(block) = session.block.as_ref().filter(|block| block.has_locks) {
            self.warehouse.unlock(&block.id).await;
        }
    }

    /// The time that `script` has left.
    pub(super) fn remaining(&self, script: &Script) -> Duration {
        self.settings.run.saturating_sub((Utc::now() - script.submitted).to_std().unwrap_or_default())
    }

    pub(super) fn run_too_long(&self) -> Error {
        let minutes = self.settings.run.as_secs() / 60;
        Error::new(SqlState::QUERY_CANCELED, format!("the request did not finish within {minutes} minutes"))
    }
}

/// What `plan` or `merge` gives.
pub(super) type Stepped = (Step, Pages, Session);

/// Where an invocation stopped.
#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub(super) enum Reached {
    /// The start of the cursor's statement.
    Statement,
    Wave(Wave),
    /// The cursor's statement waits for its turn in its workgroup.
    Queue,
    /// The cursor's statement was cut short, and may have committed.
    Deadline,
    End(Record),
}

fn finished(summary: Summary, pages: Pages) -> Result<Ending> {
    if serde_json::to_vec(&summary.columns).map_err(Error::internal)?.len() > COLUMNS_BYTES {
        let message = format!("the result's {} columns are too many to send; select fewer", summary.columns.len());
        return Ok(Ending::Failed(Error::new(SqlState::TOO_MANY_COLUMNS, message)));
    }
    Ok(Ending::Finished { summary, pages })
}
