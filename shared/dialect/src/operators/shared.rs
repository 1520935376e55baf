//! Rows that are computed once and read in several places. In a plan that is cut, an exchange takes this one's place.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, SpillManager, execute_stream,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::size_of_rows;

/// The rows stay until the statement ends, so past this part of the operators' memory they go to the temporary folder.
const HELD_SHARE: usize = 16;

/// The one run of the input. Whichever reader is waiting drives it, so none depends on another to go on.
pub(super) type Run = OnceLock<Shared<BoxFuture<'static, Result<Arc<Kept>, Arc<DataFusionError>>>>>;

#[derive(Debug)]
pub struct SharedExec {
    /// The same in all the operators that share their rows.
    pub id: usize,
    run: Arc<Run>,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl SharedExec {
    /// It claims nothing that is known of its own input, since the input that runs may be another's.
    pub(super) fn new(id: usize, run: Arc<Run>, input: Arc<dyn ExecutionPlan>, partitions: usize) -> Self {
        let (nothing, spread) =
            (EquivalenceProperties::new(input.schema()), Partitioning::UnknownPartitioning(partitions));
        let properties = Arc::new(PlanProperties::new(nothing, spread, EmissionType::Final, Boundedness::Bounded));
        Self { id, run, input, properties }
    }
}

pub(super) struct Kept {
    batches: Vec<RecordBatch>,
    files: Vec<Arc<dyn SpillFile>>,
    spills: SpillManager,
    memory: MemoryReservation,
}

impl Kept {
    async fn collect(input: Arc<dyn ExecutionPlan>, context: Arc<TaskContext>) -> Result<Arc<Self>> {
        let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
        let mut kept = Self {
            batches: Vec::new(),
            files: Vec::new(),
            spills: SpillManager::new(context.runtime_env(), metrics, input.schema()),
            memory: MemoryConsumer::new("rows that are used several times").register(context.memory_pool()),
        };
        let most = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) => bytes / HELD_SHARE,
            _ => usize::MAX,
        };
        let mut batches = execute_stream(input, context)?;
        while let Some(batch) = batches.try_next().await? {
            let fits = kept.memory.size() < most && kept.memory.try_grow(size_of_rows(&batch)).is_ok();
            kept.batches.push(batch);
            if !fits {
                kept.files.extend(kept.spills.spill_record_batch_and_finish(&kept.batches, "shared rows")?);
                kept.batches.clear();
                kept.memory.free();
            }
        }
        Ok(Arc::new(kept))
    }
}

impl DisplayAs for SharedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Shared: {}", self.id)
    }
}

impl ExecutionPlan for SharedExec {
    fn name(&self) -> &str {
        "Shared"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let partitions = self.properties.partitioning.partition_count();
        Ok(Arc::new(Self::new(self.id, self.run.clone(), inputs.swap_remove(0), partitions)))
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(None)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(Arc::new(Statistics::clone(&inputs[0]).to_inexact()))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (run, input) = (self.run.clone(), self.input.clone());
        let partitions = self.properties.partitioning.partition_count();
        let read = async move {
            let start = || Kept::collect(input, context).map(|kept| kept.map_err(Arc::new)).boxed().shared();
            let kept = run.get_or_init(start).clone().await.map_err(DataFusionError::Shared)?;
            let files: Vec<_> = kept.files.iter().skip(partition).step_by(partitions).cloned().collect();
            let held: Vec<_> = kept.batches.iter().skip(partition).step_by(partitions).cloned().map(Ok).collect();
            let spilled = stream::iter(files).map(move |file| kept.spills.read_spill_as_stream(file, None));
            Result::<_>::Ok(spilled.try_flatten().chain(stream::iter(held)))
        };
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(read).try_flatten()))))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}
