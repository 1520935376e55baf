//! Running some partitions of a stage.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::common::spawn_buffered;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::repartition::BatchPartitioner;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};
use futures::TryStreamExt;
use futures::stream::select_all;
use mayfly_catalog::{Result, Store};
use mayfly_dialect::IntoSql;
use serde::{Deserialize, Serialize};

use crate::exchange::Pieces;
use crate::outbox::Outbox;
use crate::partitions::count;
use crate::{Nodes, Plan, Ticket, codec};

/// All that a worker needs. It may run any number of times: each attempt writes under names of its own.
#[derive(Serialize, Deserialize)]
pub struct Task {
    pub(crate) plan: Bytes,
    pub(crate) shuffles: bool,
    pub(crate) partitions: Range<usize>,
    /// Where its output goes.
    pub(crate) folder: String,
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
    pub(crate) pieces: Pieces,
    pub note: N,
}

impl Task {
    /// Returns the ticket of a [`Receipt`]. `note` is called when all rows have been produced.
    pub async fn run<N: Serialize>(
        self,
        nodes: &'static dyn Nodes,
        store: &Store,
        context: Arc<TaskContext>,
        note: impl FnOnce() -> N,
    ) -> Result<Ticket> {
        let stage = codec::decode(&self.plan, nodes, &context)?;
        let mut outbox = Outbox::new(store.clone(), &self.folder, stage.schema(), count(&stage));
        let (plan, mut partitioner) = if self.shuffles {
            let (plan, partitioning) = without_repartition(stage)?;
            let partitioner = BatchPartitioner::try_new(partitioning, Time::new(), self.partitions.start, count(&plan));
            (plan, Some(partitioner.sql()?))
        } else {
            (stage, None)
        };
        // All partitions run at once: those of an operator that was left whole wait for each other.
        let start = |partition| {
            let batches = spawn_buffered(plan.execute(partition, context.clone()).sql()?, 2);
            Ok(batches.map_ok(move |batch| (partition, batch)))
        };
        let mut batches = select_all(self.partitions.map(start).collect::<Result<Vec<_>>>()?);
        while let Some((partition, batch)) = batches.try_next().await.sql()? {
            match &mut partitioner {
                None => outbox.push(partition, batch).await?,
                Some(partitioner) => {
                    for part in partitioner.partition_iter(batch).sql()? {
                        let (partition, batch) = part.sql()?;
                        outbox.push(partition, batch).await?;
                    }
                }
            }
        }
        outbox.finish(note()).await
    }
}

fn without_repartition(stage: Plan) -> Result<(Plan, Partitioning)> {
    let partitioning = stage.output_partitioning().clone();
    let mut inputs: Vec<Plan> = stage.children().into_iter().cloned().collect();
    if !stage.is::<ScalarSubqueryExec>() {
        return Ok((inputs.swap_remove(0), partitioning));
    }
    inputs[0] = inputs[0].children()[0].clone();
    Ok((replace_children_if_necessary(stage, inputs).sql()?, partitioning))
}
