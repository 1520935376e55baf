//! A statement that runs other statements, such as EXECUTE PIPELINE or CALL.
//!
//! ```text
//! plan ─► program ─► inner plan ─► program ─► inner plan ─► wave ─► inner merge ─► program ─► done
//! ```
//!
//! Its program says which statement is next, given how the last one ended. An inner statement's waves pass through as
//! the routine's own, and the routine is stored beside them, so it needs nothing of whoever runs it. One that has worked
//! for long stores itself with a wave of no tasks, and so outlasts any one function.
//!
//! A step that is repeated repeats inner statements under new ids. So a program must make what it has done a
//! precondition of its commits. Whatever it locks under the routine's id stays locked until the routine ends.

use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use mayfly_catalog::{Error, Result, SqlState, Store, decode, encode};
use mayfly_dialect::{CopyJob, PipelineStatement, ResultColumn, Statement};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::commit::BLOCK_LEASE;
use crate::jobs::JobRun;
use crate::merge::{Stored, scratch_folder};
use crate::pipelines::Execute;
use crate::procedures::{Call, Catch};
use crate::{Assignment, Request, RowSink, Rows, Session, Stats, Step, Summary, Ticket, Warehouse};

/// Nobody renews locks while workers run a wave. This many run at once, and each for less than the lease.
const TASKS_AT_ONCE: usize = 40;
const TASKS_LEASE: Duration = Duration::from_secs(20 * 60);
const MAX_NOTICES: usize = 100;
const NOTICE_BYTES: usize = 1024;
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(400);

#[derive(Serialize, Deserialize)]
pub(crate) struct Routine {
    program: Program,
    scene: Scene,
    /// The tag of the inner statement that has just ended, or its error.
    last: Option<Result<String>>,
    stats: Stats,
    notices: Vec<String>,
}

#[derive(Serialize, Deserialize)]
enum Program {
    Job(JobRun),
    /// With the caller's session, which it leaves as it is.
    Pipeline(Execute, Box<Session>),
    Call(Box<Call>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Scene {
    pub request: Request,
    /// That of the inner statements.
    pub session: Session,
    pub catch: Catch,
}

pub(crate) enum Next {
    Run(Request),
    /// Ask the program again.
    Again,
    /// Tell the client this, at this level.
    Say(&'static str, String),
    /// Cells are as Postgres prints them.
    Done(Vec<Vec<Option<String>>>),
}

impl Routine {
    /// `None` for an ordinary statement.
    pub fn of(statement: &Statement, session: &Session, request: &Request) -> Option<Box<Self>> {
        let program = match statement {
            Statement::CopyJob(CopyJob::Run(name, selection)) if session.batch.is_none() => {
                Program::Job(JobRun::new(name, selection, session))
            }
            Statement::Pipeline(PipelineStatement::Execute(name, execution)) => {
                Program::Pipeline(Execute::new(name, execution, session), Box::new(session.clone()))
            }
            Statement::Call(_) => Program::Call(Box::new(Call::new(session))),
            _ => return None,
        };
        let scene = Scene { request: request.clone(), session: session.clone(), catch: Catch::default() };
        Some(Box::new(Self { program, scene, last: None, stats: Stats::default(), notices: Vec::new() }))
    }

    /// For a caller who is no superuser.
    pub fn confined(mut self: Box<Self>) -> Box<Self> {
        if let Program::Pipeline(execute, caller) = &mut self.program {
            execute.caller = Some(caller.user_id);
        }
        self
    }

    /// Goes on until it ends or has a wave. `wave` has the job of the last one, if that had tasks, and their outputs.
    pub fn run<'a>(
        mut self: Box<Self>,
        warehouse: &'a Warehouse,
        wave: Option<(Ticket, &'a [Result<Ticket>])>,
        after: &'a mut Session,
        sink: &'a mut dyn RowSink,
    ) -> BoxFuture<'a, Result<Step>> {
        Box::pin(async move {
            let holder = self.scene.request.id.clone();
            let reached =
                warehouse.holding(Some((&holder, BLOCK_LEASE)), Box::pin(self.advance(warehouse, wave, sink)));
            match reached.await {
                Ok(Reached::Wave(inner, tasks)) => {
                    let lease = (TASKS_LEASE * tasks.len().div_ceil(TASKS_AT_ONCE) as u32).max(BLOCK_LEASE * 4);
                    let (folder, stored) = (scratch_folder(&self.scene.request), Stored::<(), _>::Routine(self, inner));
                    let job = Ticket::write(warehouse.store(), &folder, &stored).await?;
                    warehouse.renew(&holder, lease).await;
                    Ok(Step::Wave { job, tasks })
                }
                Ok(Reached::End(rows)) => {
                    warehouse.unlock(&holder).await;
                    self.answer(warehouse, rows, after, sink).await.map(Step::Done)
                }
                // The step will be tried again, and nobody else may begin meanwhile.
                Err(error) if is_passing(&error) && self.scene.request.base.is_some() => Err(error),
                Err(error) => {
                    warehouse.fail(&mut self.scene.session).await;
                    warehouse.unlock(&holder).await;
                    self.give_up(warehouse, after).await.and(Err(error))
                }
            }
        })
    }

    async fn advance(
        &mut self,
        warehouse: &Warehouse,
        wave: Option<(Ticket, &[Result<Ticket>])>,
        sink: &mut dyn RowSink,
    ) -> Result<Reached> {
        let started = Instant::now();
        let mut step = match wave {
            Some((job, outputs)) => {
                Some(warehouse.merge(&mut self.scene.session, &job, outputs, &mut self.scene.catch).await)
            }
            None => None,
        };
        loop {
            match step.take() {
                Some(Ok(Step::Wave { job, tasks })) => return Ok(Reached::Wave(Some(job), tasks)),
                Some(Ok(Step::Done(summary))) => {
                    self.stats += summary.stats;
                    self.notices.extend(summary.notices.into_iter().take(MAX_NOTICES - self.notices.len()));
                    (self.last, self.scene.catch.columns) = (Some(Ok(summary.tag)), summary.columns);
                }
                Some(Err(error)) if is_passing(&error) => return Err(error),
                Some(Err(error)) => self.last = Some(Err(error)),
                None => {}
            }
            warehouse.progress.set_committing(false);
            if warehouse.progress.is_cancelled() {
                return Err(Error::new(SqlState::QUERY_CANCELED, "canceled on your request"));
            }
            let (scene, last) = (&mut self.scene, self.last.take());
            let next = match &mut self.program {
                Program::Job(job) => job.next(warehouse, scene, last).await?,
                Program::Pipeline(execute, _) => execute.next(warehouse, scene, last).await?,
                Program::Call(call) => call.next(warehouse, scene, last).boxed().await?,
            };
            warehouse.progress.set_committing(false);
            // A server that has a stack gives it the inner statements one by one, and never the routine.
            let has_stack = warehouse.stack.is_some();
            match next {
                Next::Done(rows) => return Ok(Reached::End(rows)),
                Next::Again => {}
                Next::Say(level, mut text) => {
                    if !sink.message(level, &text).await? && self.notices.len() < MAX_NOTICES {
                        text.truncate(text.floor_char_boundary(NOTICE_BYTES));
                        self.notices.push(if level == "WARNING" { format!("{level}: {text}") } else { text });
                    }
                }
                Next::Run(request) => {
                    let (session, sink) = (&mut self.scene.session, &mut self.scene.catch);
                    session.is_inner = true;
                    step = Some(match has_stack {
                        true => Box::pin(warehouse.run_to_end(session, &request, sink)).await.map(Step::Done),
                        false => Box::pin(warehouse.plan(session, &request, sink)).await,
                    });
                }
            }
            if step.is_none() && !has_stack && started.elapsed() >= warehouse.options.routine_step {
                return Ok(Reached::Wave(None, Vec::new()));
            }
        }
    }

    /// What a procedure has committed stays, also of the session. A step gives back no session with an error, so it is stored.
    async fn give_up(mut self, warehouse: &Warehouse, after: &mut Session) -> Result<()> {
        let Program::Call(call) = &mut self.program else { return Ok(()) };
        if call.leaves_session() {
            *after = Session { is_inner: after.is_inner, ..self.scene.session };
            if self.scene.request.base.is_some() {
                warehouse.store().put_scratch(&left_key(&self.scene.request), encode(after)?).await?;
            }
        }
        call.clear_up(warehouse, after).await;
        Ok(())
    }

    async fn answer(
        self,
        warehouse: &Warehouse,
        rows: Vec<Vec<Option<String>>>,
        after: &mut Session,
        sink: &mut dyn RowSink,
    ) -> Result<Summary> {
        let (tag, columns, session): (_, Vec<ResultColumn>, _) = match self.program {
            Program::Job(_) => {
                let session = Session { is_inner: after.is_inner, fanout: after.fanout, ..self.scene.session };
                (JobRun::TAG, JobRun::columns(), session)
            }
            Program::Pipeline(_, caller) => (Execute::TAG, Execute::columns(), *caller),
            Program::Call(mut call) => {
                let (columns, row) = call.answer(&self.scene.session)?;
                call.clear_up(warehouse, &self.scene.session).await;
                if let Some(row) = row {
                    sink.rows(row).await?;
                }
                (Call::TAG, columns, Session { is_inner: after.is_inner, ..self.scene.session })
            }
        };
        if !rows.is_empty() {
            sink.rows(Rows::from_text(&columns, &rows, session.style())?).await?;
        }
        *after = session;
        let stats = if self.stats.waves == 0 { Stats::one_task() } else { self.stats };
        Ok(Summary { tag: tag.into(), columns, stats, notices: self.notices })
    }
}

impl Scene {
    pub fn run(&self, sql: impl Into<String>) -> Next {
        let id = format!("{}/{:x}", self.request.id, Uuid::new_v4().as_u64_pair().1);
        Next::Run(Request { id, base: None, sql: sql.into() })
    }

    /// For a statement that commits nothing under its id, but finds by it what an earlier attempt has left: a routine
    /// its locks, and an UNLOAD its files. `place` is the same at every attempt.
    pub fn rerun(&self, place: &str, base: Option<u64>, sql: String) -> Next {
        Next::Run(Request { id: format!("{}/{place}", self.request.id), base, sql })
    }

    /// Says whether the routine now has the lock. If not, and it is to `wait`, it has paused for a moment.
    pub async fn lock(&self, warehouse: &Warehouse, id: Uuid, wait: bool) -> Result<bool> {
        let is_ours = warehouse.catalog.try_lock(&self.request.id, id, BLOCK_LEASE).await?;
        if !is_ours && wait {
            tokio::time::sleep(LOCK_POLL_INTERVAL).await;
        }
        Ok(is_ours)
    }
}

/// The session that a CALL has left, if it has failed.
pub(crate) async fn left_session(store: &Store, request: &Request) -> Result<Option<Session>> {
    store.get(&left_key(request)).await?.map(|stored| decode(&stored)).transpose()
}

fn left_key(request: &Request) -> String {
    format!("{}/left", scratch_folder(request))
}

/// Whether it says nothing about the statement that it ended. No program sees such an error.
pub(crate) fn is_passing(error: &Error) -> bool {
    error.is_transient() || [SqlState::STATEMENT_COMPLETION_UNKNOWN, SqlState::QUERY_CANCELED].contains(&error.state)
}

enum Reached {
    /// With the inner statement's job, unless it is only a pause.
    Wave(Option<Ticket>, Vec<Assignment>),
    End(Vec<Vec<Option<String>>>),
}
