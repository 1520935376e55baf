//! The loop that stands in for the state machine on one machine.

use std::panic::AssertUnwindSafe;
use std::time::Instant;

use datafusion::common::runtime::SpawnedTask;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use mayfly_catalog::{Error, Progress, Result};
use mayfly_stages::Assignment;
use uuid::Uuid;

use crate::bill::{Function, Usage};
use crate::merge::scratch_folder;
use crate::{Request, RowSink, Session, Step, Summary, Warehouse, timeout};

/// The estimate of cost supposes a function with as many cores as this machine, and Lambda gives one for this much.
const MEMORY_MB_PER_CORE: u64 = 1769;

impl Warehouse {
    /// Runs one statement through all its waves. Dropping the future cancels it.
    pub async fn execute(
        &self,
        session: &mut Session,
        sql: &str,
        sink: &mut dyn RowSink,
        progress: &Progress,
    ) -> Result<Summary> {
        let started = Instant::now();
        let warehouse = Self { progress: progress.clone(), ..self.metered() };
        let request = Request { id: Uuid::now_v7().simple().to_string(), base: None, sql: sql.to_owned() };
        let cursors = session.cursor_folders();
        let running = timeout::within(
            timeout::limit_for(sql, session.statement_timeout()),
            progress,
            warehouse.run_to_end(session, &request, sink),
        );
        let outcome = AssertUnwindSafe(running).catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|_| Err(Error::internal("the statement crashed")));
        // A failed transaction will commit nothing, so nobody need wait for its end.
        if outcome.is_err() {
            self.fail(session).await;
        }
        let open = session.cursor_folders();
        self.discard(cursors.into_iter().filter(|folder| !open.contains(folder)).collect()).await;
        let mut summary = outcome?;

        let elapsed = started.elapsed();
        let usage = Usage::of_invocation(self.equivalent_function(), elapsed, warehouse.store().requests());
        summary.stats.elapsed_ms = elapsed.as_micros() as f64 / 1e3;
        summary.stats.cost_usd += self.options.prices.bill(usage).cost_usd;
        Ok(summary)
    }

    pub(crate) fn equivalent_function(&self) -> Function {
        Function::with_memory_mb(MEMORY_MB_PER_CORE * self.machine.cores as u64)
    }

    pub(crate) async fn run_to_end(
        &self,
        session: &mut Session,
        request: &Request,
        sink: &mut dyn RowSink,
    ) -> Result<Summary> {
        let before = self.stack.as_ref().map(|_| session.clone());
        let first = match self.plan(session, request, sink).await? {
            Step::Done(summary) => return Ok(summary),
            wave => wave,
        };
        let outcome = match before.zip(self.stack_for(&request.sql)) {
            Some((before, stack)) => {
                self.unlock(&request.id).await;
                Box::pin(self.hand_over(stack.as_ref(), &before, session, &request.sql, sink)).await
            }
            None => self.run_waves(session, first, sink).await,
        };
        if outcome.is_err() {
            self.unlock(&request.id).await;
        }
        self.discard(vec![scratch_folder(request)]).await;
        outcome
    }

    /// Upkeep deletes what this cannot.
    pub(crate) async fn discard(&self, folders: Vec<String>) {
        for folder in folders {
            if let Err(error) = self.store().delete_folder(&folder).await {
                tracing::warn!(%error, "scratch objects were left behind");
            }
        }
    }

    pub(crate) async fn run_waves(
        &self,
        session: &mut Session,
        mut step: Step,
        sink: &mut dyn RowSink,
    ) -> Result<Summary> {
        let start = |Assignment { task, .. }| {
            let warehouse = self.clone();
            SpawnedTask::spawn(async move { warehouse.work(&task).await }).map(|ended| {
                match ended.map_err(Error::internal)? {
                    Err(error) if !crate::work::is_too_large(&error) => Err(error),
                    output => Ok(output),
                }
            })
        };
        loop {
            match step {
                Step::Done(summary) => return Ok(summary),
                Step::Wave { job, tasks } => {
                    let turn = self.machine.queue.enter(u64::MAX).await;
                    let outputs: Vec<_> =
                        stream::iter(tasks).map(start).buffered(self.machine.cores).try_collect().await?;
                    drop(turn);
                    step = self.merge(session, &job, &outputs, sink).await?;
                }
            }
        }
    }
}
