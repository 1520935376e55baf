//! `merge`: ends a wave, and makes the next one or finishes the statement.

use futures::{StreamExt, TryStreamExt, stream};
use mayfly_catalog::Result;
use mayfly_sources::Report;
use mayfly_stages::{Assignment, Job, Receipt, Ticket};
use serde::{Deserialize, Serialize};

use crate::attempt::{Attempts, Pending, Reached};
use crate::engine::{Engine, Layout};
use crate::nodes::OwnNodes;
use crate::pipeline::Destination;
use crate::routine::Routine;
use crate::{Request, RowSink, Session, Stats, Step, Warehouse};

const RECEIPTS_AT_ONCE: usize = 32;

/// An attempt at a statement, between waves.
#[derive(Serialize, Deserialize)]
pub(crate) struct Staged {
    pub pending: Pending,
    pub job: Job,
    pub destination: Destination,
    pub stats: Stats,
    /// What the tasks of a load have found.
    pub report: Report,
}

/// What a wave's job is.
#[derive(Serialize, Deserialize)]
pub(crate) enum Stored<S, R> {
    Statement(S),
    /// With the job of its inner statement, if the wave is that one's.
    Routine(R, Option<Ticket>),
}

impl Warehouse {
    /// `outputs` has one ticket for each of the wave's tasks, in their order. May be repeated.
    /// When the statement is done, `session` becomes what the statement leaves.
    pub async fn merge(
        &self,
        session: &mut Session,
        job: &Ticket,
        outputs: &[Result<Ticket>],
        sink: &mut dyn RowSink,
    ) -> Result<Step> {
        session.fail();
        let (attempts, mut staged) = match job.read::<Stored<(Attempts, Staged), Box<Routine>>>(self.store()).await? {
            Stored::Statement(statement) => statement,
            Stored::Routine(routine, inner) => {
                return routine.run(self, inner.map(|job| (job, outputs)), session, sink).await;
            }
        };
        let outputs = outputs.iter().cloned().collect::<Result<Vec<_>>>()?;
        let reads: Vec<_> = outputs.iter().map(|output| self.receipt(output, attempts.session.is_inner)).collect();
        let receipts: Vec<Receipt<(Stats, Report)>> =
            stream::iter(reads).buffered(RECEIPTS_AT_ONCE).try_collect().await?;
        staged.job.end_wave(&receipts)?;
        staged.stats += Stats { waves: 1, tasks: receipts.len() as u64, ..Stats::default() };
        for (stats, report) in receipts.into_iter().map(|receipt| receipt.note) {
            staged.stats += stats;
            staged.report.include(report);
        }
        attempts.run(self, None, Some(staged), session, sink).await
    }
}

impl Staged {
    /// Stores the job's current wave or, if there is none, runs the rest of its plan.
    pub async fn advance(
        mut self,
        warehouse: &Warehouse,
        attempts: &mut Attempts,
        sink: &mut dyn RowSink,
    ) -> Result<Reached> {
        let mut engine = Engine::new(warehouse, &attempts.session, Layout::Local);
        let (context, folder) = (engine.state.task_ctx(), scratch_folder(&attempts.request));
        let tasks = self.job.tasks(&folder, &OwnNodes, &context)?;
        if !tasks.is_empty() {
            let outcomes = attempts.session.is_inner.then_some(&folder);
            let tasks: Vec<_> = tasks.iter().map(|task| (task, outcomes)).collect();
            let stored = Stored::<_, ()>::Statement((&*attempts, &self));
            let (job, tasks) = Ticket::write(warehouse.store(), &folder, &stored, &tasks).await?;
            let tasks = tasks.into_iter().map(|task| Assignment { task, stage: 0, bytes: 0, affinity: None }).collect();
            return Ok(Reached::Wave(Step::Wave { job, tasks }));
        }
        let root = self.job.root(&OwnNodes, &context)?;
        let ledger = engine.open_ledger();
        let finished = self.destination.finish(warehouse, &engine, root, &mut self.pending.changes, sink).await;
        self.report.include(ledger.report());
        let mut summary = attempts.settle(warehouse, self.report, finished).await?;
        summary.stats += self.stats;
        Ok(Reached::End(self.pending, summary))
    }
}

pub(crate) fn scratch_folder(request: &Request) -> String {
    format!("work/{}", request.id)
}
