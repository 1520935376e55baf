//! The operator that stands in place of a shuffle, above scans that are dealt by bucket.

use std::fmt;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use datafusion::common::internal_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::StreamExt;
use mayfly_dialect::IntoDataFusion;
use serde::{Deserialize, Serialize};

use super::deal::partition_of;
use super::hashes_of_keys;

type Plan = Arc<dyn ExecutionPlan>;

/// Each partition keeps the rows whose keys hash to it. It claims no partitioning: DataFusion would take that for the
/// same as a shuffle's.
#[derive(Debug)]
pub struct ColocatedExec {
    key: Key,
    input: Plan,
    properties: Arc<PlanProperties>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Key {
    column: usize,
    case_insensitive: bool,
    partitions: usize,
    /// Otherwise the partitions have only their own rows already.
    filters: bool,
}

impl ColocatedExec {
    pub fn over(input: Plan, column: usize, case_insensitive: bool, filters: bool) -> Plan {
        let partitions = input.output_partitioning().partition_count();
        Arc::new(Self::new(Key { column, case_insensitive, partitions, filters }, input))
    }

    pub fn encode(&self) -> mayfly_catalog::Result<Vec<u8>> {
        mayfly_catalog::encode(&self.key).map(Vec::from)
    }

    pub fn decode(bytes: &[u8], input: Plan) -> mayfly_catalog::Result<Self> {
        Ok(Self::new(mayfly_catalog::decode(bytes)?, input))
    }

    fn new(key: Key, input: Plan) -> Self {
        let partitioning = Partitioning::UnknownPartitioning(key.partitions);
        let properties = Arc::new(PlanProperties::clone(input.properties()).with_partitioning(partitioning));
        Self { key, input, properties }
    }
}

impl Key {
    fn own_rows(self, batch: RecordBatch, partition: usize) -> Result<RecordBatch> {
        let hashes = hashes_of_keys(batch.column(self.column), self.case_insensitive).df()?;
        let is_own =
            BooleanBuffer::collect_bool(hashes.len(), |row| partition_of(hashes[row], self.partitions) == partition);
        Ok(filter_record_batch(&batch, &BooleanArray::new(is_own, None))?)
    }
}

impl DisplayAs for ColocatedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Key { column, partitions, filters, .. } = self.key;
        write!(f, "Colocated: by {}, partitions={partitions}", self.schema().field(column).name())?;
        if filters { write!(f, ", shares files") } else { Ok(()) }
    }
}

impl ExecutionPlan for ColocatedExec {
    fn name(&self) -> &str {
        "Colocated"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Plan>) -> Result<Plan> {
        if inputs[0].output_partitioning().partition_count() != self.key.partitions {
            return internal_err!("a scan that is dealt by bucket has been dealt anew");
        }
        Ok(Arc::new(Self::new(self.key, inputs.swap_remove(0))))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (key, batches) = (self.key, self.input.execute(partition, context)?);
        if !key.filters {
            return Ok(batches);
        }
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.map(move |it| key.own_rows(it?, partition)))))
    }
}
