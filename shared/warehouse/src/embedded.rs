//! The loop that stands in for the state machine on one machine.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use datafusion::common::runtime::SpawnedTask;
use futures::FutureExt;
use mayfly_catalog::{Error, Progress, Result};
use mayfly_stages::Ticket;
use uuid::Uuid;

use crate::account::{Account, Delivery};
use crate::bill::Function;
use crate::execution::{Crew, Duty, Orders, Reply, lead};
use crate::journal::Payer;
use crate::merge::scratch_folder;
use crate::tab::Tab;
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
        let request = Request { id: Uuid::now_v7().simple().to_string(), base: None, sql: sql.to_owned() };
        let (warehouse, tab) =
            Self { progress: progress.clone(), ..self.metered() }.open_tab(session, &request).await?;
        let mut account = Account::open(&warehouse, &tab, sql, started);
        let cursors = session.cursor_folders();
        let limit = timeout::limit_for(sql, tab.timeout(session.statement_timeout()));
        let stop = async {
            tokio::select! {
                error = timeout::after(limit) => error,
                error = warehouse.guard_cost(|| account.bill().cost_usd) => error,
            }
        };
        let mut sink = Delivery { account: &account, sink };
        let running = timeout::until(stop, progress, warehouse.run_to_end(session, &request, &mut sink));
        let outcome = AssertUnwindSafe(running).catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|_| Err(Error::internal("the statement crashed")));
        // A failed transaction will commit nothing, so nobody need wait for its end.
        if outcome.is_err() {
            self.fail(session).await;
        }
        let (open, litter) = (session.cursor_folders(), std::mem::take(&mut *tab.litter.lock()));
        self.discard(cursors.into_iter().filter(|folder| !open.contains(folder)).chain(litter).collect()).await;

        let (elapsed, bill) = (started.elapsed(), account.bill());
        warehouse.settle(account.close(outcome.as_ref(), bill)).await;
        let mut summary = outcome?;
        summary.stats.elapsed_ms = elapsed.as_micros() as f64 / 1e3;
        summary.stats.cost_usd += bill.cost_usd;
        Ok(summary)
    }

    /// Finds the statement's limits in the commit on which it is to begin. A block can be ended without the store.
    async fn open_tab(self, session: &mut Session, request: &Request) -> Result<(Self, Arc<Tab>)> {
        let (payer, mut newest) = (Payer::of(session, self.pid), None);
        let limit = timeout::limit_for(&request.sql, session.statement_timeout());
        let before = session.block.is_some().then(|| session.take_along());
        session.fail();
        let open = async {
            if !timeout::starts_with(&request.sql, &["abort", "begin", "commit", "end", "rollback", "start"]) {
                newest = Some(self.catalog.snapshot().await?);
            }
            Tab::open(request.id.clone(), payer, newest.as_ref(), true).await
        };
        match timeout::until(timeout::after(limit), &self.progress, open).await {
            Ok(tab) => {
                before.into_iter().for_each(|before| *session = before);
                Ok((Self { tab: Some(tab.clone()), ..self.starting_on(newest) }, tab))
            }
            Err(error) => {
                self.fail(session).await;
                Err(error)
            }
        }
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
                if !before.is_inner {
                    self.vacate().await;
                    self.mark(|marks| (marks.is_handed_over, marks.allowance_usd) = (true, None));
                }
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
        let hedges = !self.store().is_local();
        loop {
            let at_once = self.hire(duties.len().min(self.machine.cores)).await?.min(self.machine.cores);
            let orders = Orders { at_once, hedges, peers: 1, deadline: None };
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
