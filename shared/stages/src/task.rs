//! Running a share of a stage.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use futures::TryStreamExt;
use mayfly_catalog::{Error, Result, Store};
use mayfly_dialect::IntoSql;
use serde::{Deserialize, Serialize};

use crate::branches::{Branch, branches, replace_leaves};
use crate::chain::{self, ChainExec};
use crate::exchange::Spread;
use crate::joins::with_spilling_joins;
use crate::keys::Given;
use crate::outbox::{Outbox, Writing};
use crate::pieces::Output;
use crate::shuffle::Unit;
use crate::{Nodes, Plan, Ticket, codec};

/// What a worker is given. It may run any number of times: each attempt writes under names of its own.
#[derive(Serialize, Deserialize)]
pub struct Task {
    /// See [`crate::Site::outcomes`].
    pub outcomes: Option<String>,
    pub(crate) brief: Ticket,
    /// At most one for each branch.
    pub(crate) lots: Vec<Lot>,
    /// No other task whose output counts for the stage has the same.
    pub(crate) number: usize,
    pub(crate) at_once: usize,
    /// How many tasks before it have had its rows, and found them too many.
    pub(crate) splits: u32,
    pub(crate) spills: bool,
}

/// A task, with what helps to schedule it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub task: Ticket,
    pub stage: u32,
    /// About how much it reads.
    pub bytes: u64,
    /// The same for tasks that begin with the same rows of a table, so a worker that ran one may have them cached.
    pub affinity: Option<u64>,
}

/// What one attempt at a task wrote.
#[derive(Serialize, Deserialize)]
pub struct Receipt<N> {
    pub(crate) output: Output,
    pub(crate) keys: Vec<Ticket>,
    pub note: N,
}

/// A task that is ready to run.
pub struct Opened {
    pub(crate) plan: Plan,
    pub(crate) writing: Writing,
    given: Given,
    fuses: bool,
    pub(crate) partitions: Vec<usize>,
    pub(crate) at_once: usize,
    /// That of its one partition, if the plan's top names things by it.
    number: Option<usize>,
}

/// What the tasks of a stage have in common. It is stored once.
#[derive(Serialize, Deserialize)]
pub(crate) struct Brief {
    pub template: Bytes,
    pub writing: Writing,
    pub given: Given,
    pub fuses: bool,
}

/// A task's share of one branch.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Lot {
    pub branch: usize,
    pub rows: Rows,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Rows {
    Whole,
    /// Some partitions of the branch's leaves. Those that are the caller's come with only what these need.
    Partitions {
        range: Range<usize>,
        leaves: Vec<Option<Bytes>>,
    },
    /// Partitions made of earlier stages' rows.
    Units(Vec<Unit>),
}

impl Task {
    pub async fn open(&self, store: &Store, nodes: &'static dyn Nodes, context: &TaskContext) -> Result<Opened> {
        let Brief { template, mut writing, given, fuses } = self.brief.read(store).await?;
        let template = codec::decode(&template, nodes, context)?;
        let (planned, mut own) = (branches(&template, nodes), HashMap::new());
        for Lot { branch, rows } in &self.lots {
            let places = planned[*branch].leaves.iter().map(|leaf| leaf.at);
            own.extend(places.zip(rows.leaves(&planned[*branch], nodes, context)?));
        }
        let mut plan = replace_leaves(template, |at, _| own.remove(&at)).sql()?;

        let bound = branches(&plan, nodes);
        if bound.len() != planned.len() {
            return Err(Error::internal("a stage has changed its shape on a worker"));
        }
        let (mut partitions, mut at_once) =
            (Vec::new(), self.at_once.min(context.session_config().target_partitions()));
        for Lot { branch, rows } in &self.lots {
            let all = bound[*branch].partitions.clone();
            match rows {
                Rows::Partitions { range, .. } => partitions.extend(all.start + range.start..all.start + range.end),
                Rows::Units(_) => partitions.extend(all),
                Rows::Whole => {
                    // The partitions of an operator that was left whole may wait for each other.
                    at_once = at_once.max(all.len());
                    partitions.extend(all);
                }
            }
        }
        if self.spills {
            plan = with_spilling_joins(plan).sql()?;
        }
        if writing.spread == Spread::Runs {
            writing.slots = partitions.len() as u32;
        }
        Ok(Opened {
            number: nodes.is_numbered(&plan).then_some(self.number),
            plan,
            writing,
            given,
            fuses,
            partitions,
            at_once,
        })
    }
}

impl Opened {
    /// With this task's files and exchanged rows in its leaves.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Returns the ticket of a [`Receipt`]. `note` is called when all rows have been produced.
    pub async fn run<N: Serialize>(
        self,
        store: &Store,
        context: Arc<TaskContext>,
        note: impl FnOnce() -> N,
    ) -> Result<Ticket> {
        let Self { plan, writing, given, fuses, mut partitions, at_once, number } = self;
        let mut plan = if fuses { mayfly_operators::prepare(plan, given, &context).sql()? } else { plan };
        if let Some(number) = number {
            let rows = ChainExec::new(plan.children()[0].clone(), partitions, at_once, number + 1);
            (plan, partitions) = (replace_children_if_necessary(plan, vec![Arc::new(rows)]).sql()?, vec![number]);
        }
        let mut outbox = Outbox::new(store.clone(), writing, &plan.schema(), context.session_config().batch_size());
        let mut batches = chain::run(plan, partitions, at_once, context);
        while let Some((run, batch)) = batches.try_next().await.sql()? {
            outbox.push(run, batch).await?;
        }
        drop(batches);
        outbox.finish(note()).await
    }
}

impl Rows {
    /// The branch's leaves with these rows.
    pub(crate) fn leaves(&self, branch: &Branch, nodes: &dyn Nodes, context: &TaskContext) -> Result<Vec<Plan>> {
        match self {
            Self::Whole => Ok(Vec::new()),
            Self::Partitions { leaves, .. } => (leaves.iter().zip(&branch.leaves))
                .map(|(own, leaf)| own.as_ref().map_or(Ok(leaf.plan.clone()), |own| nodes.decode(own, &[], context)))
                .collect(),
            Self::Units(units) => Ok((branch.readers().into_iter().enumerate())
                .map(|(at, reader)| reader.bind(units.iter().map(|unit| unit.0[at].clone()).collect()))
                .collect()),
        }
    }
}
