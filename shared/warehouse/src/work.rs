//! `work`: runs one task. A worker writes data files and scratch objects, and never commits.

use mayfly_catalog::{Error, Result, SqlState};
use mayfly_stages::{Task, Ticket};
use serde::de::DeserializeOwned;

use crate::engine::{Engine, Layout};
use crate::nodes::OwnNodes;
use crate::routine::is_passing;
use crate::timeline::Lap;
use crate::{Session, Warehouse};

impl Warehouse {
    /// Returns the ticket of the task's output. May be repeated, also at the same time.
    ///
    /// If it runs out of memory or of room to spill, give the error to [`Self::merge`], which splits the task.
    pub async fn work(&self, task: &Ticket) -> Result<Ticket> {
        let lap = Lap::start();
        let task: Task = task.read(self.store()).await?;
        // Settings shape a plan; they have no part in running it.
        let mut engine = Engine::new(self, &Session::default(), Layout::Local);
        let ledger = engine.open_ledger();
        let running = async {
            let context = engine.state.task_ctx();
            let opened = task.open(self.store(), &OwnNodes, &context).await?;
            let lap = lap.of(opened.plan());
            opened.run(self.store(), context, || (engine.scanned(), ledger.report(), lap.end())).await
        };
        match (self.machine.watch(running).await, &task.outcomes) {
            (Err(error), _) if is_passing(&error) || is_too_large(&error) => Err(error),
            // The error of an inner statement is its routine's to deal with, so it must get as far as `merge`.
            (outcome, Some(folder)) => Ticket::write(self.store(), folder, &outcome).await,
            (outcome, None) => outcome,
        }
    }

    /// Reads what [`Self::work`] gave.
    pub(crate) async fn receipt<T: DeserializeOwned>(&self, output: &Ticket, is_inner: bool) -> Result<T> {
        match is_inner {
            true => output.read::<Result<Ticket>>(self.store()).await??.read(self.store()).await,
            false => output.read(self.store()).await,
        }
    }
}

/// Whether smaller tasks may succeed where one has failed with this.
pub(crate) fn is_too_large(error: &Error) -> bool {
    [SqlState::OUT_OF_MEMORY, SqlState::DISK_FULL].contains(&error.state)
}
