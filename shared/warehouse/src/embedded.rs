//! The loop that stands in for the state machine on one machine.

use std::panic::AssertUnwindSafe;
use std::time::Instant;

use async_trait::async_trait;
use datafusion::common::runtime::SpawnedTask;
use futures::FutureExt;
use mayfly_catalog::{Error, Progress, Result};
use mayfly_stages::Ticket;
use uuid::Uuid;

use crate::bill::{Function, Usage};
use crate::execution::{Crew, Duty, Orders, Reply, lead};
use crate::merge::scratch_folder;
use crate::work::is_too_large;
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
        let (job, tasks) = match self.plan(session, request, sink).await? {
            Step::Done(summary) => return Ok(summary),
            Step::Wave { job, tasks } => (job, tasks),
        };
        let outcome = match before.zip(self.stack_for(&request.sql)) {
            Some((before, stack)) => {
                self.unlock(&request.id).await;
                Box::pin(self.hand_over(stack.as_ref(), &before, session, &request.sql, sink)).await
            }
            None => self.run_waves(session, job, Duty::all(tasks), sink).await,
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

    /// Runs a wave, and all that follow it.
    pub(crate) async fn run_waves(
        &self,
        session: &mut Session,
        mut job: Ticket,
        mut duties: Vec<Duty>,
        sink: &mut dyn RowSink,
    ) -> Result<Summary> {
        // On a folder, a second attempt would have the same processor and the same disk.
        let orders = Orders { at_once: self.machine.cores, hedges: !self.store().is_local(), peers: 1, deadline: None };
        loop {
            let turn = self.machine.queue.enter(u64::MAX).await;
            let outcomes: Vec<_> = lead(&Cores(self), &duties, orders).await?.into_iter().flatten().collect();
            drop(turn);
            match self.merge(session, &job, &outcomes, sink).await? {
                Step::Done(summary) => return Ok(summary),
                Step::Wave { job: next, tasks } => (job, duties) = (next, Duty::all(tasks)),
            }
        }
    }
}

/// This machine's, as workers.
struct Cores<'a>(&'a Warehouse);

#[async_trait]
impl Crew for Cores<'_> {
    async fn call(&self, duty: &Duty, _: usize) -> Reply {
        self.run_here(duty).await
    }

    async fn run_here(&self, duty: &Duty) -> Reply {
        let (warehouse, task) = (self.0.clone(), duty.task.clone());
        match SpawnedTask::spawn(async move { warehouse.work(&task).await }).await {
            Ok(Err(error)) if !is_too_large(&error) => Reply::Failed(error),
            Ok(outcome) => Reply::Ended(outcome),
            Err(panic) => Reply::Failed(Error::internal(panic)),
        }
    }
}
