//! Running one partition of a grouping.
//!
//! A first stage that is short of memory passes its groups on and starts afresh. A last stage writes them to the
//! temporary folder, and hands them and the rest of its input to DataFusion's operator, which can spill.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, SpillManager};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::table::{Output, Table};

/// A larger table in a first stage would cost more than it saves the last.
const MAX_FIRST_GROUPS: usize = 1 << 21;
const MAX_LAST_GROUPS: usize = 1 << 30;
/// After so many rows it shows whether keys come back.
const SAMPLE_ROWS: usize = 1 << 16;
const LEAST_USEFUL_REPEATS: f64 = 0.2;

type Batches = BoxStream<'static, Result<RecordBatch>>;

struct Partition {
    node: Arc<AggregateExec>,
    context: Arc<TaskContext>,
    input: SendableRecordBatchStream,
    table: Table,
    memory: MemoryReservation,
}

pub fn execute(
    node: Arc<AggregateExec>,
    partition: usize,
    context: Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    let (schema, input) = (node.schema(), node.input().execute(partition, context.clone())?);
    let memory =
        MemoryConsumer::new(format!("Group[{partition}]")).with_can_spill(true).register(context.memory_pool());
    let start = Partition { table: Table::new(node.clone())?, node, context, input, memory };
    let streams = stream::try_unfold(Some(start), |state| async move {
        match state {
            Some(state) if *state.node.mode() == AggregateMode::Partial => state.first_stage().await.map(Some),
            Some(state) => state.last_stage().await.map(|batches| Some((batches, None))),
            None => Ok(None),
        }
    });
    Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(schema, streams.try_flatten()))))
}

impl Partition {
    /// Some output, and itself if there is more to do.
    async fn first_stage(mut self) -> Result<(Batches, Option<Self>)> {
        let mut rows = 0;
        while let Some(batch) = self.input.try_next().await? {
            self.table.add(&batch)?;
            rows += batch.num_rows();
            if is_futile(rows, self.table.groups()) {
                let groups = self.drain(Output::States)?;
                let Self { input, table, .. } = self;
                return Ok((groups.chain(input.map(move |batch| table.pass(&batch?))).boxed(), None));
            }
            if self.is_full(MAX_FIRST_GROUPS) {
                return Ok((self.drain(Output::States)?, Some(self)));
            }
        }
        Ok((self.drain(Output::States)?, None))
    }

    async fn last_stage(mut self) -> Result<Batches> {
        while let Some(batch) = self.input.try_next().await? {
            self.table.add(&batch)?;
            if self.is_full(MAX_LAST_GROUPS) {
                return self.hand_over();
            }
        }
        self.drain(Output::Results)
    }

    fn is_full(&self, most_groups: usize) -> bool {
        self.table.groups() > most_groups || self.memory.try_resize(self.table.bytes()).is_err()
    }

    /// The memory stays reserved until the last batch has gone.
    fn drain(&mut self, output: Output) -> Result<Batches> {
        let batches = self.table.drain(output, self.node.schema(), self.context.session_config().batch_size())?;
        let memory = self.memory.take();
        Ok(stream::iter(batches).chain(stream::once(async { drop(memory) }).filter_map(|()| async { None })).boxed())
    }

    fn hand_over(self) -> Result<Batches> {
        let Self { node, context, input, mut table, memory } = self;
        let (schema, metrics) = (input.schema(), SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0));
        let states = table.drain(Output::States, schema.clone(), context.session_config().batch_size())?;
        let spills = SpillManager::new(context.runtime_env(), metrics, schema.clone());
        let file = spills.spill_record_batch_and_finish(&states.collect::<Result<Vec<_>>>()?, "groups")?;
        drop(memory);
        let spilled = file.map(|file| spills.read_spill_as_stream(file, None)).transpose()?;
        let rest =
            Rest { schema: schema.clone(), batches: Some(stream::iter(spilled).flatten().chain(input).boxed()).into() };
        let source = StreamingTableExec::try_new(schema, vec![Arc::new(rest)], None, [], false, None)?;
        Ok(replace_children_if_necessary(node, vec![Arc::new(source)])?.execute(0, context)?.boxed())
    }
}

/// Of n rows drawn from a great many keys, a share of about n / 2 keys repeat an earlier one. So few repeats mean more
/// keys than a first stage would hold.
fn is_futile(rows: usize, groups: usize) -> bool {
    let least = (rows as f64 / (2 * MAX_FIRST_GROUPS) as f64).min(LEAST_USEFUL_REPEATS);
    rows >= SAMPLE_ROWS && ((rows - groups) as f64) < least * rows as f64
}

/// Batches that have begun to come, as a table that can be read once.
struct Rest {
    schema: SchemaRef,
    batches: Mutex<Option<Batches>>,
}

impl fmt::Debug for Rest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Rest")
    }
}

impl PartitionStream for Rest {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), stream::iter(self.batches.lock().take()).flatten()))
    }
}
