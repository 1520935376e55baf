//! What jobs, pipelines and materialized views need done now. The load state machine and a server's timer both work from this.
//!
//! An errand is one statement that anyone may run at any time, and twice, so whoever hands errands out remembers
//! nothing that matters. An errand's id stays the same for as long as another try would be in vain.

use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use mayfly_catalog::{
    Error, JobRecord, LoadJob, Materialization, Object, PipelineEvent, PipelineRun, Result, RunLog, RunStatus,
    SqlState, Transaction,
};
use mayfly_dialect::{Selection, in_quotes};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::execution::{RunId, shortened};
use crate::pipelines::{self, Board, Diary};
use crate::{Session, Warehouse, jobs, materialized};

/// A run that has waited this long is looked at less often, unless its tables change.
const LONG_WAIT: TimeDelta = TimeDelta::hours(1);
const LONG_WAIT_MINUTES_PER_LOOK: i64 = 10;
/// The record also counts files that have gone, and a job may get no events, so sweeps must not grow ever rarer.
const LONGEST_SWEEP_SECONDS: i64 = 15 * 60;
const PAUSE_BETWEEN_RECOMPUTATIONS: TimeDelta = TimeDelta::minutes(1);
/// For a view of a database, unless it says EVERY.
const COPY_SECONDS: u64 = 15 * 60;
const SECONDS_BETWEEN_TRIES: i64 = 10 * 60;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Errand {
    pub(crate) id: RunId,
    pub(crate) subject: Uuid,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Pipeline,
    Refresh,
    /// The refresh of a view of a topic, which may have no new events.
    Stream,
    Sweep,
    /// Loads the files whose events came until then.
    Files(DateTime<Utc>),
}

/// A job that runs by itself.
pub(crate) struct Watched {
    pub job: Arc<LoadJob>,
    /// Longer the more files there may be to list, so that sweeps stay cheap.
    pub sweep_seconds: i64,
}

impl Warehouse {
    /// The pipelines that have a run to start, to take up again or to look at, and the views that are to be refreshed.
    /// Marks the runs that are late.
    pub(crate) async fn timed_errands(&self) -> Result<Vec<Errand>> {
        let (mut transaction, now) = (self.begin().await?, self.now());
        // A stack's timer ticks once a minute.
        let stream_seconds = if self.options.auto_fanout { 60 } else { 1 };
        let (board, mut errands) =
            (Board::of(&transaction).await?, refresh_errands(&transaction, now, stream_seconds).await?);
        for posted in board.all() {
            let (subject, open) = (posted.pipeline.id, posted.log.current.as_ref().filter(|run| run.is_open()));
            if open.is_some_and(|run| !run.is_late && now > run.deadline) {
                self.change_open_run(subject, |run| (!run.is_late).then_some(run)).await?;
            }
            if posted.pipeline.is_paused || transaction.snapshot().is_locked(subject) {
                continue;
            }
            let minute = now.timestamp() / 60;
            let occasion = match (open, board.due(subject, now)) {
                (Some(run), _) if run.status == RunStatus::Waiting => {
                    let minutes = if now - run.started > LONG_WAIT { LONG_WAIT_MINUTES_PER_LOOK } else { 1 };
                    let signature = pipelines::signature(&mut transaction, &board, &posted.pipeline).await?;
                    format!("{} {} {signature}", run.time, minute / minutes)
                }
                (Some(&PipelineRun { time, .. }), _) | (None, Some(time)) => format!("{time} {minute}"),
                (None, None) => continue,
            };
            errands.push(Errand {
                id: RunId::derived(&format!("{subject} {occasion}")),
                subject,
                kind: Kind::Pipeline,
            });
        }
        // Asking their brokers may take long.
        errands.sort_by_key(|errand| errand.kind == Kind::Stream);
        Ok(errands)
    }

    /// Those with AUTO ON whose files this process can read, and that nobody is running.
    pub(crate) async fn watched_jobs(&self, transaction: &mut Transaction) -> Result<Vec<Watched>> {
        let mut watched = Vec::new();
        for job in transaction.jobs().await? {
            if job.is_auto && (self.options.local_files || !job.is_local()) && !transaction.snapshot().is_locked(job.id)
            {
                let files = transaction.job_record(job.id).await?.settled.count();
                watched.push(Watched { sweep_seconds: sweep_seconds(job.is_local(), files), job });
            }
        }
        Ok(watched)
    }

    /// Its statement and the session for that, or `None` if its job or pipeline has been dropped or turned off.
    pub(crate) async fn script_of(
        &self,
        errand: Errand,
        only: Option<Vec<String>>,
    ) -> Result<Option<(Session, String)>> {
        let mut transaction = self.begin().await?;
        if matches!(errand.kind, Kind::Refresh | Kind::Stream) {
            let Some(Object::View(view)) = transaction.object_by_id(errand.subject).await? else { return Ok(None) };
            let (owner, settings) = (transaction.present().owner(view.id).await?, Default::default());
            let session = Session::of_owner(&transaction, owner, &settings).await?.with_exact_names();
            return Ok(Some((session, materialized::refresh_statement(&view))));
        }
        if errand.kind == Kind::Pipeline {
            let Some(pipeline) = transaction.pipeline_by_id(errand.subject).await? else { return Ok(None) };
            // The run itself fails if its owner has gone. None of the owner's settings is for the run as a whole.
            let mut session =
                Session::of_owner(&transaction, pipeline.owner, &pipeline.settings).await.unwrap_or_default();
            session.settings.retain(|name, _| ["query_group", "workgroup"].contains(&name.as_str()));
            return Ok(Some((
                session.with_exact_names(),
                format!("EXECUTE PIPELINE {} IF DUE", in_quotes(&pipeline.name)),
            )));
        }
        let job = transaction.jobs().await?.into_iter().find(|job| job.id == errand.subject && job.is_auto);
        let Some(job) = job else { return Ok(None) };
        let session = Session::of_owner(&transaction, job.owner, &job.settings).await?.with_exact_names();
        Ok(Some((session, jobs::statement(&job.name, &Selection { only, ..Selection::default() }))))
    }

    /// Keeps the error of an errand that nobody was watching. Returns it, with what failed, unless it is known already.
    pub(crate) async fn note_setback(&self, errand: Errand, error: Error) -> Result<Option<Error>> {
        let (error, mut transaction) = (shortened(error), self.begin().await?);
        if matches!(errand.kind, Kind::Refresh | Kind::Stream) {
            return Ok(Some(error));
        }
        if errand.kind == Kind::Pipeline {
            if !transaction.snapshot().is_locked(errand.subject) {
                let reason = Some(error.clone());
                let explain = |run: PipelineRun| {
                    (run.status == RunStatus::Running).then(|| PipelineRun { reason: reason.clone(), ..run })
                };
                self.change_open_run(errand.subject, explain).await?;
            }
            return Ok(Some(error));
        }
        let Some(job) = transaction.jobs().await?.into_iter().find(|job| job.id == errand.subject) else {
            return Ok(None);
        };
        transaction.job(&job.name).await?;
        let mut record = transaction.job_record(job.id).await?;
        // The words of an outage differ from try to try.
        if record.failure.as_ref().is_some_and(|last| *last == error || last.is_transient() && error.is_transient()) {
            return Ok(None);
        }
        note_failure(&mut record, &transaction, self.now(), error.clone()).await?;
        transaction.set_job_record(job.id, record);
        match self.commit(transaction.into_changes(), "COPY JOB FAILED".into()).await {
            // Another run has got further.
            Err(lost) if lost.state == SqlState::SERIALIZATION_FAILURE => Ok(None),
            outcome => {
                outcome.map(|_| Some(Error::new(error.state, format!("load job \"{}\": {}", job.name, error.message))))
            }
        }
    }

    /// Of the events that EventBridge has not been given, the oldest: its pipeline, its number and itself.
    pub(crate) async fn unannounced(&self) -> Result<Option<(Uuid, u64, PipelineEvent)>> {
        let (transaction, mut firsts) = (self.begin().await?, Vec::new());
        for posted in Board::of(&transaction).await?.all() {
            let number = posted.log.announced;
            let first = event(&transaction, &posted.log, number).await?;
            firsts.extend(first.map(|event| (posted.pipeline.id, number, event)));
        }
        Ok(firsts.into_iter().min_by_key(|(.., event)| event.time))
    }

    pub(crate) async fn mark_announced(&self, pipeline: Uuid, number: u64) -> Result<()> {
        while let Some(mut diary) = Diary::open(self, pipeline).await?.filter(|diary| diary.log.announced == number) {
            diary.log.announced += 1;
            diary.commit("ANNOUNCE".into()).await?;
        }
        Ok(())
    }

    async fn change_open_run(&self, pipeline: Uuid, change: impl Fn(PipelineRun) -> Option<PipelineRun>) -> Result<()> {
        while let Some(mut diary) = Diary::open(self, pipeline).await?
            && let Some(run) = diary.open_run().and_then(&change)
        {
            diary.put(run).await?;
            if diary.commit(pipelines::Execute::TAG.into()).await? {
                break;
            }
        }
        Ok(())
    }
}

impl Watched {
    pub fn sweep(&self, now: DateTime<Utc>) -> Errand {
        let (subject, period) = (self.job.id, now.timestamp() / self.sweep_seconds);
        Errand { id: RunId::derived(&format!("{subject} {period}")), subject, kind: Kind::Sweep }
    }
}

/// One that has failed is tried again when its tables next change, and otherwise after a while.
async fn refresh_errands(transaction: &Transaction, now: DateTime<Utc>, stream_seconds: u64) -> Result<Vec<Errand>> {
    let mut errands = Vec::new();
    for view in
        if transaction.may_have_materialized_views() { transaction.materialized_views().await? } else { Vec::new() }
    {
        let Some(Materialization { auto_refresh: true, refresh, every_seconds, stream, .. }) = &view.materialized
        else {
            continue;
        };
        if stream.is_some() || refresh.reads_database {
            let (kind, usual) =
                if stream.is_some() { (Kind::Stream, stream_seconds) } else { (Kind::Refresh, COPY_SECONDS) };
            let period = |time: DateTime<Utc>| time.timestamp() / every_seconds.unwrap_or(usual) as i64;
            let id =
                RunId::derived(&format!("{} {} {}", view.id, period(now), now.timestamp() / SECONDS_BETWEEN_TRIES));
            errands.extend((period(now) > period(refresh.time)).then_some(Errand { id, subject: view.id, kind }));
            continue;
        }
        let pause = if refresh.obstacle.is_some() { PAUSE_BETWEEN_RECOMPUTATIONS } else { TimeDelta::zero() };
        let pause = every_seconds.map_or(pause, |seconds| TimeDelta::seconds(seconds as i64));
        if now >= refresh.time + pause && materialized::is_stale(transaction, &view).await? == Some(true) {
            let mut occasion = format!("{} {} {}", view.id, refresh.commit, now.timestamp() / SECONDS_BETWEEN_TRIES);
            for base in &refresh.bases {
                occasion += &format!(" {}", transaction.rows_commit(base.table).await?);
            }
            errands.push(Errand { id: RunId::derived(&occasion), subject: view.id, kind: Kind::Refresh });
        }
    }
    Ok(errands)
}

pub(crate) async fn event(transaction: &Transaction, log: &RunLog, number: u64) -> Result<Option<PipelineEvent>> {
    if number >= log.events.count() {
        return Ok(None);
    }
    log.events.get(transaction, &Diary::event_key(number)).await
}

pub(crate) async fn note_failure(
    record: &mut JobRecord,
    transaction: &Transaction,
    time: DateTime<Utc>,
    error: Error,
) -> Result<()> {
    record.failure = Some(error.clone());
    record.failures.insert(transaction, Diary::event_key(record.failures.count()), (time, error)).await
}

fn sweep_seconds(is_local: bool, files: u64) -> i64 {
    let (seconds, files_per_step) = if is_local { (2, 5000) } else { (60, 1000) };
    (seconds * (1 + files / files_per_step) as i64).min(LONGEST_SWEEP_SECONDS)
}

#[cfg(test)]
mod tests {
    use super::sweep_seconds;

    #[test]
    fn sweeps_grow_rarer_with_the_record_but_are_never_more_than_a_quarter_of_an_hour_apart() {
        assert_eq!([0, 2500, 100_000].map(|files| sweep_seconds(false, files)), [60, 180, 900]);
        assert_eq!([0, 100_000, 10_000_000].map(|files| sweep_seconds(true, files)), [2, 42, 900]);
    }
}
