//! EXECUTE PIPELINE, as a routine.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use mayfly_catalog::{
    Changes, Error, Pipeline, PipelineRun, Requirement, Result, RunStatus, SqlState, SqlType, TableId,
};
use mayfly_dialect::{Execution, ResultColumn, Selection, Wish};
use serde::{Deserialize, Serialize};

use super::script::within;
use super::{Board, Diary, Script, currency, spelled, take_up};
use crate::commit::BLOCK_LEASE;
use crate::execution::shortened;
use crate::routine::{Next, Scene, is_passing};
use crate::statements::{TEXT, result_columns};
use crate::{Session, Warehouse, jobs, names};

/// How often a run's transaction begins again because another changed what it had read. It locks those tables first.
const LOST_RACES: u32 = 6;

#[derive(Serialize, Deserialize)]
pub(crate) struct Execute {
    /// The pipeline that was named, and then those that come after it.
    queue: VecDeque<(String, Execution)>,
    /// Without a timer nobody else would start those.
    starts_followers: bool,
    /// Unless that is a superuser. They learn how runs end, and so start no pipeline of another's.
    pub caller: Option<u32>,
    /// The caller's.
    fanout: Option<usize>,
    work: Option<Box<Work>>,
    rows: Vec<Vec<Option<String>>>,
    failure: Option<Error>,
}

/// A run that has been taken up.
#[derive(Serialize, Deserialize)]
struct Work {
    pipeline: Arc<Pipeline>,
    run: PipelineRun,
    /// What each statement outside the transaction, and the transaction, starts from.
    session: Session,
    stages: Vec<Stage>,
    position: usize,
    contested: BTreeSet<TableId>,
    lost_races: u32,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Stage {
    Job(String),
    /// Asks the catalog whether a table is current, given whether the run sees to its delivery.
    Check(Requirement, bool),
    Probe(Requirement, String),
    Begin,
    Copy(String),
    /// Shows a run that was waiting as running.
    Start,
    /// With its number.
    Statement(usize, String),
    Commit,
}

/// What becomes of the run.
enum Turn {
    Goes(Next),
    Waits(String),
    Succeeded,
}

impl Execute {
    pub const TAG: &str = "EXECUTE PIPELINE";

    pub fn new(name: &str, execution: &Execution, session: &Session) -> Self {
        let (queue, starts_followers) = ([(name.to_owned(), execution.clone())].into(), execution.wish != Wish::IfDue);
        Self {
            queue,
            starts_followers,
            caller: None,
            fanout: session.fanout,
            work: None,
            rows: Vec::new(),
            failure: None,
        }
    }

    pub fn columns() -> Vec<ResultColumn> {
        let time = SqlType::Timestamp;
        result_columns([("pipeline_name", TEXT), ("scheduled_time", time), ("status", TEXT), ("reason", TEXT)])
    }

    pub async fn next(
        &mut self,
        warehouse: &Warehouse,
        scene: &mut Scene,
        last: Option<Result<String>>,
    ) -> Result<Next> {
        let Some(work) = &mut self.work else { return self.take_up_next(warehouse, scene).await };
        let ending = match work.turn(warehouse, scene, last, self.fanout).await {
            Ok(Some(Turn::Goes(next))) => return Ok(next),
            Ok(Some(Turn::Succeeded) | None) => None,
            Ok(Some(Turn::Waits(reason))) => {
                Some((RunStatus::Waiting, Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, reason)))
            }
            Err(error) if is_passing(&error) => return Err(error),
            Err(error) => Some((RunStatus::Failed, shortened(error))),
        };
        close(warehouse, &mut scene.session).await;
        let (pipeline, run) = (work.pipeline.clone(), work.end(warehouse, scene, ending).await?);
        self.work = None;
        self.report(warehouse, scene, &pipeline, run, None).await
    }

    async fn take_up_next(&mut self, warehouse: &Warehouse, scene: &mut Scene) -> Result<Next> {
        let Some((name, execution)) = self.queue.front().cloned() else {
            return self.failure.take().map_or_else(|| Ok(Next::Done(std::mem::take(&mut self.rows))), Err);
        };
        if scene.session.block.is_some() {
            let message = "EXECUTE PIPELINE cannot run inside a transaction block; commit first";
            return Err(Error::new(SqlState::ACTIVE_SQL_TRANSACTION, message));
        }
        scene.session.check_writable()?;
        warehouse.admit(&scene.session, warehouse.catalog.snapshot()).await?;
        let pipeline = super::find(&mut warehouse.begin().await?, &name).await?;
        let waits = execution.wish != Wish::IfDue;
        let is_ours = scene.lock(warehouse, pipeline.id, waits).await?;
        if is_ours || !waits {
            self.queue.pop_front();
        }
        if !is_ours {
            return Ok(Next::Again);
        }
        // The caller's temporary tables and cursors must not be closed with the run's.
        scene.session = Session::default();
        match take_up::take_up(warehouse, &scene.request, &pipeline, &execution).await? {
            Some(run) if run.is_open() => {
                let (session, stages, contested) = Default::default();
                let work = Work { pipeline, run, session, stages, position: 0, contested, lost_races: 0 };
                self.work = Some(Box::new(work));
                Ok(Next::Again)
            }
            run => {
                let is_old = run.as_ref().is_some_and(|run| run.request != scene.request.id);
                let remark = is_old.then_some("it had succeeded before, so nothing was run; REPEAT runs it again");
                self.report(warehouse, scene, &pipeline, run, remark).await
            }
        }
    }

    async fn report(
        &mut self,
        warehouse: &Warehouse,
        scene: &mut Scene,
        pipeline: &Pipeline,
        run: Option<PipelineRun>,
        remark: Option<&str>,
    ) -> Result<Next> {
        warehouse.unlock(&scene.request.id).await;
        let Some(PipelineRun { time, status, reason, .. }) = run else { return Ok(Next::Again) };
        let place = format!("the run of pipeline \"{}\" for {}", pipeline.name, spelled(time));
        match (status, &reason) {
            (RunStatus::Failed, Some(reason)) => {
                self.failure.get_or_insert(within(&format!("{place} failed"), reason.clone()));
            }
            (RunStatus::Cancelled, _) => {
                self.failure.get_or_insert(Error::new(SqlState::QUERY_CANCELED, format!("{place} was cancelled")));
            }
            (RunStatus::Succeeded, _) if self.starts_followers => {
                let mut followers = warehouse.begin().await?.pipelines().await?;
                let is_queued = |name: &String| self.queue.iter().any(|(queued, _)| queued == name);
                followers.retain(|other| other.after.contains(&pipeline.id) && !is_queued(&other.name));
                followers.retain(|other| self.caller.is_none_or(|caller| caller == other.owner));
                let if_due = Execution { wish: Wish::IfDue, ..Execution::default() };
                self.queue.extend(followers.iter().map(|other| (other.name.clone(), if_due.clone())));
            }
            _ => {}
        }
        let (time, status) = (time.format("%F %T%.6f").to_string(), format!("{status:?}").to_ascii_lowercase());
        let reason = reason.map(|reason| reason.message).or(remark.map(str::to_owned));
        self.rows.push(vec![Some(pipeline.name.clone()), Some(time), Some(status), reason]);
        Ok(Next::Again)
    }
}

impl Work {
    /// `None` if the run is no longer this statement's.
    async fn turn(
        &mut self,
        warehouse: &Warehouse,
        scene: &mut Scene,
        last: Option<Result<String>>,
        fanout: Option<usize>,
    ) -> Result<Option<Turn>> {
        if let Some(outcome) = last {
            return self.take_in(warehouse, scene, outcome).await.map(Some);
        }
        let Some((mut diary, mut run)) = self.own(warehouse, scene).await? else { return Ok(None) };
        if self.stages.is_empty() {
            self.plan(warehouse, &mut diary, fanout).await?;
        }
        let place = format!("{:x}-{}", self.pipeline.id.as_u64_pair().1, self.position);
        let next = match self.stages[self.position].clone() {
            Stage::Job(sql) => {
                scene.session = self.session.clone().with_exact_names();
                scene.rerun(&place, scene.request.base, sql)
            }
            Stage::Check(requirement, is_delivered) => {
                let (board, subject) = (Board::of(&diary.transaction).await?, (&*self.pipeline, &run));
                match currency::awaited(&mut diary.transaction, &board, subject, &requirement, is_delivered).await? {
                    Some(reason) => return Ok(Some(Turn::Waits(reason))),
                    None => self.step_on(),
                }
            }
            Stage::Begin => {
                scene.session = self.session.clone();
                // The same at every attempt, which so has the locks of the one before, and finds its commit.
                let id = format!("{}/{}", scene.request.id, self.pipeline.id.simple());
                scene.session.begin(id.clone(), false);
                if let Some(block) = scene.session.block.as_mut().filter(|_| !self.contested.is_empty()) {
                    warehouse.catalog.lock(&id, &self.contested, BLOCK_LEASE).await?;
                    block.has_locks = true;
                }
                self.step_on()
            }
            Stage::Start if run.status == RunStatus::Waiting => {
                (run.status, run.reason, run.request) = (RunStatus::Running, None, scene.request.id.clone());
                diary.put(run).await?;
                diary.commit(Execute::TAG.into()).await.map(|_| Next::Again)?
            }
            Stage::Start => self.step_on(),
            Stage::Probe(_, sql) if scene.session.block.is_none() => {
                scene.session = self.session.clone();
                scene.run(sql)
            }
            Stage::Probe(_, sql) | Stage::Copy(sql) => scene.run(sql),
            Stage::Statement(_, sql) => scene.rerun(&place, Some(diary.transaction.snapshot().number()), sql),
            Stage::Commit => {
                let block =
                    scene.session.block.as_mut().ok_or_else(|| Error::internal("the run has no transaction"))?;
                let nothing = || Changes::nothing(String::new(), diary.transaction.snapshot().number());
                let changes = block.changes.get_or_insert_with(nothing);
                self.contested.extend(changes.tables().into_iter().chain(changes.tables_read()));
                // The log as it is now, since the run may have been marked as late after its transaction began.
                diary.put(PipelineRun { status: RunStatus::Succeeded, reason: None, ..run }).await?;
                changes.absorb(diary.into_changes());
                scene.run("COMMIT")
            }
        };
        Ok(Some(Turn::Goes(next)))
    }

    /// Acts on how the current stage's statement ended.
    async fn take_in(&mut self, warehouse: &Warehouse, scene: &mut Scene, outcome: Result<String>) -> Result<Turn> {
        use SqlState as State;
        const LOST: [State; 3] =
            [State::SERIALIZATION_FAILURE, State::DEADLOCK_DETECTED, State::NO_ACTIVE_SQL_TRANSACTION];
        let begin = self.stages.iter().position(|stage| *stage == Stage::Begin).unwrap_or_default();
        match (&self.stages[self.position], outcome) {
            (Stage::Commit, Ok(_)) => Ok(Turn::Succeeded),
            (Stage::Probe(requirement, _), Ok(tag)) if tag == "SELECT 0" => {
                Ok(Turn::Waits(format!("{}: no row meets its condition", currency::name_of(requirement))))
            }
            (_, Ok(_)) => Ok(Turn::Goes(self.step_on())),
            (_, Err(error)) if LOST.contains(&error.state) && self.lost_races < LOST_RACES => {
                close(warehouse, &mut scene.session).await;
                (self.position, self.lost_races) = (self.position.min(begin), self.lost_races + 1);
                Ok(Turn::Goes(Next::Again))
            }
            (Stage::Copy(_), Err(error))
                if error.state == State::UNDEFINED_FILE
                    && !error.message.starts_with(&warehouse.store().locate(""))
                    && !self.run.is_forced =>
            {
                Ok(Turn::Waits(shortened(error).message))
            }
            (Stage::Job(_) | Stage::Copy(_), Err(error)) => Err(within("LOAD", error)),
            (Stage::Probe(requirement, _), Err(error)) => Err(within(&format!("REQUIRE {}", requirement.table), error)),
            (Stage::Statement(number, _), Err(error)) => Err(within(&format!("statement {number}"), error)),
            (_, Err(error)) => Err(error),
        }
    }

    async fn plan(&mut self, warehouse: &Warehouse, diary: &mut Diary, fanout: Option<usize>) -> Result<()> {
        let (pipeline, run, transaction) = (&self.pipeline, &self.run, &mut diary.transaction.clone());
        self.session = Session::of_owner(transaction, pipeline.owner, &pipeline.settings).await?;
        self.session.fanout = fanout.or(self.session.fanout);
        let Script { mut jobs, copies, statements, probes } =
            Script::of(pipeline, &self.session, run.time, run.previous)?;
        let mut copied = Vec::new();
        for (_, name) in &copies {
            copied.extend(names::find(transaction, &self.session.schemas(), name).await?.map(|table| table.id()));
        }

        let (mut checks, mut late_probes, mut required) = (Vec::new(), Vec::new(), Vec::new());
        for requirement in &pipeline.requires {
            let table = currency::table_of(transaction, requirement).await?;
            let (is_copied, probe) = (copied.contains(&table), probes.iter().find(|(other, _)| other == requirement));
            required.push(table);
            if !run.is_forced && run.repeats == 0 {
                checks.push(Stage::Check(requirement.clone(), is_copied || probe.is_some()));
                let probe = probe.map(|(requirement, sql)| Stage::Probe(requirement.clone(), sql.clone()));
                if is_copied { &mut late_probes } else { &mut checks }.extend(probe);
            }
        }
        for job in transaction.jobs().await? {
            let is_named = jobs.iter().any(|(name, _)| *name == job.name);
            let can_run = warehouse.options.local_files || !job.is_local();
            let may_run = self.session.is_superuser || job.owner == pipeline.owner;
            if !is_named && job.is_auto && can_run && may_run && required.contains(&job.table) {
                jobs.push((job.name.clone(), Selection::default()));
            }
            // Its next load would make the transaction begin again.
            if job.is_auto && (is_named || required.contains(&job.table)) {
                self.contested.insert(job.table);
            }
        }

        self.stages.extend(jobs.iter().map(|(name, selection)| Stage::Job(jobs::statement(name, selection))));
        self.stages.extend(checks.into_iter().chain([Stage::Begin]));
        self.stages
            .extend(copies.into_iter().map(|(sql, _)| Stage::Copy(sql)).chain(late_probes).chain([Stage::Start]));
        self.stages.extend(statements.into_iter().zip(1..).map(|((sql, _), number)| Stage::Statement(number, sql)));
        self.stages.push(Stage::Commit);
        Ok(())
    }

    fn step_on(&mut self) -> Next {
        self.position += 1;
        Next::Again
    }

    /// The newest log with the run, unless that has ended or another statement has taken it up.
    async fn own(&self, warehouse: &Warehouse, scene: &Scene) -> Result<Option<(Diary, PipelineRun)>> {
        let diary = Diary::open(warehouse, self.pipeline.id).await?;
        let is_own = |run: &PipelineRun| {
            (run.time, run.repeats) == (self.run.time, self.run.repeats)
                && (run.status == RunStatus::Waiting || run.request == scene.request.id)
        };
        Ok(diary.and_then(|diary| diary.open_run().filter(is_own).map(|run| (diary, run))))
    }

    /// Records that the run waits or has failed, if it does and is still this statement's. Returns it as it then is.
    async fn end(
        &self,
        warehouse: &Warehouse,
        scene: &Scene,
        ending: Option<(RunStatus, Error)>,
    ) -> Result<Option<PipelineRun>> {
        while let Some((status, reason)) = ending.clone()
            && let Some((mut diary, run)) = self.own(warehouse, scene).await?
            && (run.status, run.reason.as_ref()) != (status, Some(&reason))
        {
            diary.put(PipelineRun { status, reason: Some(reason), interruptions: 0, ..run }).await?;
            diary.commit(Execute::TAG.into()).await?;
        }
        let diary = Diary::open(warehouse, self.pipeline.id).await?;
        diary.ok_or_else(|| super::unknown(&self.pipeline.name))?.run(self.run.time).await
    }
}

/// A stack's functions cannot delete, so they leave temporary tables to upkeep, as does any failure here.
async fn close(warehouse: &Warehouse, session: &mut Session) {
    warehouse.fail(session).await;
    if warehouse.options.local_files
        && let Err(error) = warehouse.close(session).await
    {
        tracing::warn!(%error, "a pipeline's temporary files were left behind");
    }
    *session = Session::default();
}
