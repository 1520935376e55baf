//! In place of `work`, for a simulation: a task is looked at, and not run.

use mayfly_catalog::Result;
use mayfly_sources::Report;
use mayfly_stages::{Opened, Task, Ticket, Volume};

use crate::engine::{Engine, Layout};
use crate::nodes::OwnNodes;
use crate::timeline::Lap;
use crate::{Session, Stats, Warehouse};

impl Warehouse {
    pub async fn open_task(&self, task: &Ticket) -> Result<Opened> {
        let context = Engine::new(self, &Session::default(), Layout::Local).state.task_ctx();
        task.read::<Task>(self.store()).await?.open(self.store(), &OwnNodes, &context).await
    }

    /// An output for [`Self::merge`], as if the task had written `volume`, and how many objects that would have been.
    pub async fn pretend(&self, task: &Opened, volume: Volume) -> Result<(Ticket, u64)> {
        task.pretend(self.store(), volume, (Stats::default(), Report::default(), Lap::start().end())).await
    }
}
