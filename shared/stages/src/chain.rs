//! Running partitions one after another.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::common::spawn_buffered;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::Plan;

/// The batches of some `partitions`, of which `at_once` run at a time, each with its partition's place in the list.
pub(crate) fn run(
    plan: Plan,
    partitions: Vec<usize>,
    at_once: usize,
    context: Arc<TaskContext>,
) -> BoxStream<'static, Result<(usize, RecordBatch)>> {
    let start = move |(at, partition)| {
        let (plan, context) = (plan.clone(), context.clone());
        let started = async move { plan.execute(partition, context).map(|batches| spawn_buffered(batches, 2)) };
        stream::once(started).try_flatten().map_ok(move |batch| (at, batch)).boxed()
    };
    stream::iter(partitions.into_iter().enumerate()).map(start).flatten_unordered(at_once).boxed()
}

/// Each of its partitions has all the rows of the same partitions of its input. It is made on a worker, and never travels.
#[derive(Debug)]
pub(crate) struct ChainExec {
    input: Plan,
    sources: Vec<usize>,
    at_once: usize,
    properties: Arc<PlanProperties>,
}

impl ChainExec {
    pub fn new(input: Plan, sources: Vec<usize>, at_once: usize, partitions: usize) -> Self {
        let (nothing, known) = (EquivalenceProperties::new(input.schema()), input.properties());
        let spread = Partitioning::UnknownPartitioning(partitions);
        let properties = Arc::new(PlanProperties::new(nothing, spread, known.emission_type, known.boundedness));
        Self { input, sources, at_once, properties }
    }
}

impl DisplayAs for ChainExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for ChainExec {
    fn name(&self) -> &str {
        "Chain"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Plan>) -> Result<Plan> {
        let partitions = self.properties.partitioning.partition_count();
        Ok(Arc::new(Self::new(inputs.swap_remove(0), self.sources.clone(), self.at_once, partitions)))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = run(self.input.clone(), self.sources.clone(), self.at_once, context).map_ok(|(_, batch)| batch);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
