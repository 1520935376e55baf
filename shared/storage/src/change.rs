//! The operator that carries out DELETE, UPDATE and MERGE, given the rows that [`mayfly_dialect::plan_change`] plans.
//! Each partition writes its new rows as files, and notes the positions to delete.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BinaryArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::{StreamExt, TryStreamExt, stream};
use mayfly_catalog::{Error, Result, Stamp, Table};
use mayfly_dialect::{IntoDataFusion, IntoSql};
use parking_lot::Mutex;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::edits::Edits;
use crate::{WriteExec, written_files};

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub table: Arc<Table>,
    pub stamp: Stamp,
    /// Whether rows may be copies of each other, of which one is to be written.
    pub has_copies: bool,
    /// Whether it is an error for a position to come twice.
    pub is_strict: bool,
}

#[derive(Clone, Debug)]
pub struct ChangeExec {
    change: Change,
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl ChangeExec {
    /// With `staged`, each partition stays apart; otherwise the new rows are a single sorted run.
    pub fn plan(change: Change, mut rows: Plan, staged: bool) -> Result<Self> {
        let (schema, partitions) = (rows.schema(), rows.output_partitioning().partition_count());
        if partitions > 1 && !staged {
            rows = Arc::new(CoalescePartitionsExec::new(rows));
        } else if partitions > 1 && change.has_copies {
            let last = schema.fields().len() - 1;
            let by_copy = Partitioning::Hash(vec![Arc::new(Column::new(schema.field(last).name(), last))], partitions);
            rows = Arc::new(RepartitionExec::try_new(rows, by_copy).sql()?);
        }
        Ok(Self::new(change, rows))
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        mayfly_catalog::encode(&self.change).map(Vec::from)
    }

    pub fn decode(bytes: &[u8], input: Plan) -> Result<Self> {
        Ok(Self::new(mayfly_catalog::decode(bytes)?, input))
    }

    fn new(change: Change, input: Plan) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(Schema::new(vec![Field::new("edits", DataType::Binary, false)]))),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { change, input, properties: Arc::new(properties) }
    }

    fn writes(&self) -> bool {
        self.input.schema().fields().len() > 1
    }

    /// Gives the partition's [`Edits`], as one cell.
    async fn run(self, partition: usize, context: Arc<TaskContext>) -> Result<RecordBatch> {
        let Change { table, stamp, is_strict, .. } = self.change.clone();
        let edits = Arc::new(Mutex::new(Edits::new(is_strict)));
        let mut files = Vec::new();
        if self.writes() {
            let places: Vec<_> = (0..table.definition.columns.len()).collect();
            let schema = Arc::new(self.input.schema().project(&places).sql()?);
            let rows = NewRows { schema: schema.clone(), input: self.input.clone(), partition, edits: edits.clone() };
            let rows = StreamingTableExec::try_new(schema, vec![Arc::new(rows)], None, [], false, None).sql()?;
            let mut written = WriteExec::plan(table, stamp, Arc::new(rows), true).execute(0, context).sql()?;
            while let Some(batch) = written.try_next().await.sql()? {
                files.extend(written_files(&batch)?);
            }
        } else {
            let mut batches = self.input.execute(partition, context).sql()?;
            while let Some(batch) = batches.try_next().await.sql()? {
                edits.lock().delete(batch.column(0).as_primitive())?;
            }
        }
        let cell = BinaryArray::from_iter_values([edits.lock().encode(files)?]);
        RecordBatch::try_new(self.schema(), vec![Arc::new(cell)]).map_err(Error::internal)
    }
}

impl DisplayAs for ChangeExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name(), self.change.table.full_name())
    }
}

impl ExecutionPlan for ChangeExec {
    fn name(&self) -> &str {
        if self.writes() { "DeleteAndWrite" } else { "Delete" }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Plan>) -> datafusion::error::Result<Plan> {
        Ok(Arc::new(Self::new(self.change.clone(), inputs.swap_remove(0))))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> datafusion::error::Result<TreeNodeRecursion>,
    ) -> datafusion::error::Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> datafusion::error::Result<SendableRecordBatchStream> {
        let edits = stream::once(self.clone().run(partition, context)).map(IntoDataFusion::df);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), edits)))
    }
}

/// The rows that a partition writes. Reading them notes its deletions.
#[derive(Debug)]
struct NewRows {
    schema: SchemaRef,
    input: Plan,
    partition: usize,
    edits: Arc<Mutex<Edits>>,
}

impl PartitionStream for NewRows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (schema, edits, mut seen) = (self.schema.clone(), self.edits.clone(), RoaringTreemap::new());
        let batches = stream::iter([self.input.execute(self.partition, context)]).try_flatten();
        let rows = batches.map(move |batch| {
            let batch = batch?;
            let (values, own) = batch.columns().split_at(schema.fields().len());
            let (positions, copies) = (own[0].as_primitive::<Int64Type>(), own[1].as_primitive::<Int64Type>());
            let is_written = |copy: Option<i64>| copy.is_some_and(|copy| copy < 0 || seen.insert(copy as u64));
            let written = BooleanArray::new(copies.iter().map(is_written).collect(), None);
            let mut edits = edits.lock();
            edits.delete(positions).df()?;
            edits.count_inserted(written.values().set_indices().filter(|row| positions.is_null(*row)).count());
            Ok(filter_record_batch(&RecordBatch::try_new(schema.clone(), values.to_vec())?, &written)?)
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), rows))
    }
}
