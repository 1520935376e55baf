//! `merge`: ends a wave, and makes the next one or finishes the statement.

use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_plan::joins::HashJoinExec;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use mayfly_catalog::{Error, Result, SqlState};
use mayfly_dialect::IntoSql;
use mayfly_sources::Report;
use mayfly_stages::{Assignment, Job, Parcel, Receipt, Site, Ticket, Wave};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use crate::attempt::{Attempts, Pending, Reached};
use crate::engine::{Engine, Layout};
use crate::nodes::OwnNodes;
use crate::pipeline::Destination;
use crate::result::Watched;
use crate::routine::Routine;
use crate::timeline::{Lap, Timeline};
use crate::work::is_too_large;
use crate::{Request, RowSink, Session, Stats, Step, Warehouse};

const RECEIPTS_AT_ONCE: usize = 64;
/// Few rows may still be much work. After this long a step leaves it to workers, whose tasks can be split.
const SMALL_WAVES_TIME: Duration = Duration::from_secs(5);

/// An attempt at a statement, between waves.
#[derive(Serialize, Deserialize)]
pub(crate) struct Staged {
    pub pending: Pending,
    pub job: Job,
    pub destination: Destination,
    pub stats: Stats,
    /// What the tasks of a load have found.
    pub report: Report,
    pub timeline: Timeline,
}

/// What a wave's job is.
#[derive(Serialize, Deserialize)]
pub(crate) enum Stored<S, R> {
    Statement(S),
    /// With the job of its inner statement, if the wave is that one's.
    Routine(R, Option<Ticket>),
}

impl Warehouse {
    /// `outputs` has one for each of the wave's tasks, in their order. An error says that the task ran out of time
    /// (57014) or else of memory, and is to be split. May be repeated.
    ///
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
        staged.stats.waves += 1;
        staged.end_wave(self, outputs, attempts.session.is_inner).await?;
        attempts.run(self, None, Some(staged), session, sink).await
    }

    /// The outputs of a small wave, unless it proves too much for this process or is not done by the `deadline`.
    async fn work_here(&self, tasks: &[Assignment], deadline: Instant) -> Result<Option<Vec<Result<Ticket>>>> {
        let start = |Assignment { task, .. }| {
            let warehouse = self.clone();
            SpawnedTask::spawn(async move { warehouse.work(&task).await })
                .map(|ended| ended.map_err(Error::internal)?)
        };
        let outputs = stream::iter(tasks.to_vec()).map(start).buffered(self.machine.cores).map_ok(Ok).try_collect();
        match timeout_at(deadline, outputs).await {
            Ok(Err(error)) if is_too_large(&error) => Ok(None),
            Ok(outputs) => outputs.map(Some),
            Err(_) => Ok(None),
        }
    }
}

impl Staged {
    /// Stores the job's next wave or, if there is none, runs the rest of its plan.
    pub async fn advance(
        mut self,
        warehouse: &Warehouse,
        attempts: &mut Attempts,
        sink: &mut dyn RowSink,
    ) -> Result<Reached> {
        let mut engine = Engine::new(warehouse, &attempts.session, Layout::Local);
        let (context, folder) = (engine.state.task_ctx(), scratch_folder(&attempts.request));
        let (store, is_inner) = (warehouse.store(), attempts.session.is_inner);
        let outcomes = is_inner.then_some(folder.as_str());
        let site = Site { store, folder: &folder, nodes: &OwnNodes, context: &context, outcomes };
        let deadline = Instant::now() + SMALL_WAVES_TIME;
        loop {
            let mut parcel = Parcel::new(&folder);
            let Wave { tasks, is_small } = self.job.next_wave(&site, &mut parcel).await?;
            if tasks.is_empty() {
                break;
            }
            let job = parcel.add(&Stored::<_, ()>::Statement((&*attempts, &self)))?;
            parcel.send(store).await?;
            match if is_small { warehouse.work_here(&tasks, deadline).await? } else { None } {
                Some(outputs) => self.end_wave(warehouse, &outputs, is_inner).await?,
                None => return Ok(Reached::Wave(Step::Wave { job, tasks })),
            }
        }

        let ledger = engine.open_ledger();
        let (mut sink, mut spills) = (Watched { sink, used: false }, false);
        let mut lap;
        let finished = loop {
            let root = self.job.root(&site, spills).await?;
            lap = Lap::start().of(&root);
            let hashes = root.exists(|node| Ok(node.is::<HashJoinExec>())).sql()?;
            match self
                .destination
                .finish(warehouse, &engine, engine.prepare(root)?, &mut self.pending.changes, &mut sink)
                .await
            {
                Err(error) if error.state == SqlState::OUT_OF_MEMORY && hashes && !spills && !sink.used => {
                    spills = true
                }
                finished => break finished,
            }
            warehouse.machine.released().await;
        };
        let last = self.job.last_stage();
        self.timeline.add((last, self.job.reads_of(last)), lap.end(), engine.scanned(), None);
        self.pending.show_stages(warehouse, self.timeline, &engine);
        self.report.include(ledger.report());
        let mut summary = attempts.settle(warehouse, self.report, finished).await?;
        summary.stats += Stats { waves: self.stats.waves.max(1), ..self.stats };
        Ok(Reached::End(self.pending, summary))
    }

    async fn end_wave(&mut self, warehouse: &Warehouse, outputs: &[Result<Ticket>], is_inner: bool) -> Result<()> {
        let read = |output: Result<Ticket>| async move {
            match output {
                Ok(ticket) => warehouse.receipt::<Receipt<(Stats, Report, Lap)>>(&ticket, is_inner).await.map(Ok),
                Err(too_large) => Ok(Err(too_large)),
            }
        };
        let outcomes = stream::iter(outputs.to_vec()).map(read).buffered(RECEIPTS_AT_ONCE).try_collect().await?;
        self.stats.tasks += outputs.len() as u64;
        for (stage, output, (stats, report, lap)) in self.job.end_wave(outcomes)? {
            self.timeline.add((stage, self.job.reads_of(stage)), lap, stats, Some(output));
            self.stats += stats;
            self.report.include(report);
        }
        Ok(())
    }
}

pub(crate) fn scratch_folder(request: &Request) -> String {
    format!("work/{}", request.id)
}
