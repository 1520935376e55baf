//! The operator that turns rows into data files. It commits nothing: its output is the files' manifest entries.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use mayfly_catalog::{DataFile, Error, Result, Stamp, Store, Table};
use mayfly_dialect::{IntoDataFusion, IntoSql, size_of_rows};

use crate::encoding::{ROW_GROUP_BYTES, ROW_GROUP_ROWS};
use crate::file_writer::{Encoder, FileWriter};
use crate::identity::IdentityExec;
use crate::scan::store_of;

/// Each partition writes files of its own.
#[derive(Debug)]
pub struct WriteExec {
    table: Arc<Table>,
    stamp: Stamp,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

/// The files that one batch of a `WriteExec`'s output describes.
pub fn written_files(batch: &RecordBatch) -> Result<Vec<DataFile>> {
    batch.column(0).as_binary::<i32>().iter().flatten().map(mayfly_catalog::decode).collect()
}

impl WriteExec {
    /// Writes `rows`, which has the table's columns, in the order of the sort key. With `one_run` the partitions are
    /// merged, so that the files' ranges do not overlap; otherwise each partition is a sorted run of its own.
    pub fn plan(table: Arc<Table>, stamp: Stamp, rows: Arc<dyn ExecutionPlan>, one_run: bool) -> Self {
        let mut rows = IdentityExec::over(rows, &table.definition.columns);
        let (definition, schema) = (&table.definition, rows.schema());
        let positions = definition
            .sort_key
            .columns()
            .iter()
            .flat_map(|id| definition.columns.iter().position(|column| column.id == *id));
        let ascending = SortOptions { descending: false, nulls_first: false };
        let key =
            positions.map(|at| PhysicalSortExpr::new(Arc::new(Column::new(schema.field(at).name(), at)), ascending));
        if let Some(order) = LexOrdering::new(key) {
            rows = Arc::new(SortExec::new(order.clone(), rows).with_preserve_partitioning(true));
            if one_run && rows.output_partitioning().partition_count() > 1 {
                rows = Arc::new(SortPreservingMergeExec::new(order, rows));
            }
        }
        Self::new(table, stamp, rows)
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        mayfly_catalog::encode(&(&self.table, self.stamp)).map(Vec::from)
    }

    pub fn decode(bytes: &[u8], input: Arc<dyn ExecutionPlan>) -> Result<Self> {
        let (table, stamp) = mayfly_catalog::decode(bytes)?;
        Ok(Self::new(table, stamp, input))
    }

    fn new(table: Arc<Table>, stamp: Stamp, input: Arc<dyn ExecutionPlan>) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(Schema::new(vec![Field::new("file", DataType::Binary, false)]))),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { table, stamp, input, properties: Arc::new(properties) }
    }
}

impl DisplayAs for WriteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Write: {}", self.table.full_name())
    }
}

impl ExecutionPlan for WriteExec {
    fn name(&self) -> &str {
        "Write"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(self.table.clone(), self.stamp, inputs.swap_remove(0))))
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
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let encoders = (cores / self.properties.partitioning.partition_count()).clamp(1, 8);
        let (store, table, schema) = (store_of(&context).df()?, self.table.clone(), self.schema());
        let (rows, stamp) = (self.input.execute(partition, context)?, self.stamp);
        let written = async move { describe(write(rows, table, stamp, store, encoders).await?, schema) };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(written).map(IntoDataFusion::df))))
    }
}

async fn write(
    rows: SendableRecordBatchStream,
    table: Arc<Table>,
    stamp: Stamp,
    store: Store,
    encoders: usize,
) -> Result<Vec<DataFile>> {
    let encoder = Arc::new(Encoder::new(table, stamp)?);
    let encode = |batches: Vec<RecordBatch>| {
        let encoder = encoder.clone();
        // Not on the blocking pool: each of its many threads would keep the memory that it had used.
        let task = SpawnedTask::spawn(async move { encoder.encode(&batches) });
        async { task.await.map_err(Error::internal)? }
    };
    let mut encoded = std::pin::pin!(row_groups(rows).map_ok(encode).try_buffered(encoders));
    let (mut files, mut file) = (Vec::new(), encoder.new_file()?);
    while let Some(group) = encoded.try_next().await? {
        file.append(group)?;
        if file.is_full() {
            files.push(store_file(std::mem::replace(&mut file, encoder.new_file()?), &store).await?);
        }
    }
    if !file.is_empty() {
        files.push(store_file(file, &store).await?);
    }
    Ok(files)
}

async fn store_file(file: FileWriter, store: &Store) -> Result<DataFile> {
    let (entry, content) = file.finish()?;
    store.put(&entry.key, content).await?;
    Ok(entry)
}

/// Gathers batches into row groups.
fn row_groups(rows: SendableRecordBatchStream) -> impl Stream<Item = Result<Vec<RecordBatch>>> + Send {
    stream::try_unfold((rows.fuse(), None), |(mut input, mut rest): (_, Option<RecordBatch>)| async move {
        let (mut group, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while rows < ROW_GROUP_ROWS && bytes < ROW_GROUP_BYTES {
            let batch = match rest.take() {
                Some(batch) => batch,
                None => match input.try_next().await.sql()? {
                    Some(batch) => batch,
                    None => break,
                },
            };
            let size = size_of_rows(&batch);
            let fitting = (ROW_GROUP_BYTES - bytes).div_ceil(size.div_ceil(batch.num_rows().max(1)).max(1));
            let taken = batch.num_rows().min(ROW_GROUP_ROWS - rows).min(fitting);
            rest = (taken < batch.num_rows()).then(|| batch.slice(taken, batch.num_rows() - taken));
            (rows, bytes) = (rows + taken, bytes + size * taken / batch.num_rows().max(1));
            group.push(batch.slice(0, taken));
        }
        Ok((rows > 0).then_some((group, (input, rest))))
    })
}

fn describe(files: Vec<DataFile>, schema: SchemaRef) -> Result<RecordBatch> {
    let entries = files.iter().map(mayfly_catalog::encode).collect::<Result<Vec<_>>>()?;
    RecordBatch::try_new(schema, vec![Arc::new(BinaryArray::from_iter_values(entries))]).map_err(Error::internal)
}
