//! The operator that turns rows into data files. It commits nothing: its output is the files' manifest entries.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use mayfly_catalog::{DataFile, Error, Result, Stamp, Table};
use mayfly_dialect::IntoDataFusion;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::distribution::{Bucketing, Spreader};
use crate::file_writer::Encoder;
use crate::gather::{Filling, Gathered, Gatherer, Groups, Target, row_groups};
use crate::identity::IdentityExec;
use crate::open_files::OpenFiles;
use crate::scan::store_of;

/// The most for the row groups of the buckets that one writer fills at once, and for their files. All writers together
/// take up to a quarter of what operators may.
const BUCKETS_BYTES: usize = 1 << 30;

/// Each partition writes files of its own.
#[derive(Debug)]
pub struct WriteExec {
    table: Arc<Table>,
    stamp: Stamp,
    shape: Shape,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

/// Which rows may share a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
enum Shape {
    /// All that are in one bucket. `rows` is an estimate for all partitions together.
    Load { rows: u64 },
    /// Those of one group, whose number is their last column and their file's run.
    Numbered,
    /// Those of one group, whose place among these is their last column.
    Groups(Arc<[Target]>),
}

/// The files that one batch of a `WriteExec`'s output describes.
pub fn written_files(batch: &RecordBatch) -> Result<Vec<DataFile>> {
    batch.column(0).as_binary::<i32>().iter().flatten().map(mayfly_catalog::decode).collect()
}

impl WriteExec {
    /// Writes `rows`, which has the table's columns, in the order of the sort key. With `one_run` the partitions are
    /// merged, so that the files' ranges do not overlap; otherwise each partition is a sorted run of its own.
    pub fn plan(table: Arc<Table>, stamp: Stamp, rows: Arc<dyn ExecutionPlan>, one_run: bool) -> Self {
        let statistics =
            key_of(&table).and_then(|_| StatisticsContext::new().compute(&*rows, &StatisticsArgs::new()).ok());
        let expected = statistics.and_then(|statistics| statistics.num_rows.get_value().copied()).unwrap_or(0);
        let mut rows = IdentityExec::over(rows, &table.definition.columns);
        if let Some(order) = ascending(&key_places(&table), &rows.schema()) {
            rows = sorted(rows, order, one_run);
        }
        Self::new(table, stamp, Shape::Load { rows: expected as u64 }, rows)
    }

    /// The same load, of outside files of this size.
    pub fn reading(self, bytes: u64) -> Self {
        const BYTES_PER_VALUE: u64 = 8;
        let rows = bytes / BYTES_PER_VALUE / self.table.definition.columns.len() as u64;
        Self { shape: Shape::Load { rows }, ..self }
    }

    /// Writes rows that have one more column, with the number of their group, and in each partition come group by group.
    /// A file holds rows of one group, and has its number as its `run`.
    pub fn apart(table: Arc<Table>, stamp: Stamp, rows: Arc<dyn ExecutionPlan>) -> Self {
        let (mut rows, key) = (IdentityExec::over(rows, &table.definition.columns), key_places(&table));
        let places = [&[table.definition.columns.len()], &key[..]].concat();
        if let Some(order) = ascending(&places, &rows.schema()).filter(|_| !key.is_empty()) {
            rows = sorted(rows, order, false);
        }
        Self::new(table, stamp, Shape::Numbered, rows)
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        mayfly_catalog::encode(&(&self.table, self.stamp, &self.shape)).map(Vec::from)
    }

    pub fn decode(bytes: &[u8], input: Arc<dyn ExecutionPlan>) -> Result<Self> {
        let (table, stamp, shape) = mayfly_catalog::decode(bytes)?;
        Ok(Self::new(table, stamp, shape, input))
    }

    /// Writes rows whose last column has their group's place among `targets`. They come in the order of that and of the
    /// sort key, and the partitions do not overlap.
    pub(crate) fn in_groups(
        table: Arc<Table>,
        stamp: Stamp,
        targets: Vec<Target>,
        rows: Arc<dyn ExecutionPlan>,
    ) -> Self {
        Self::new(table, stamp, Shape::Groups(targets.into()), rows)
    }

    fn new(table: Arc<Table>, stamp: Stamp, shape: Shape, input: Arc<dyn ExecutionPlan>) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(Schema::new(vec![Field::new("file", DataType::Binary, false)]))),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { table, stamp, shape, input, properties: Arc::new(properties) }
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
        Ok(Arc::new(Self::new(self.table.clone(), self.stamp, self.shape.clone(), inputs.swap_remove(0))))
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
        let writers = self.properties.partitioning.partition_count();
        let encoders = (cores / writers).clamp(1, 8);
        let (store, schema) = (store_of(&context).df()?, self.schema());
        let encoder = Encoder::new(self.table.clone(), self.stamp).df()?;
        let memory_bytes = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) => BUCKETS_BYTES.min(bytes / 4 / writers.min(cores)),
            _ => BUCKETS_BYTES,
        };
        let bucketing = context.session_config().get_extension::<Bucketing>().unwrap_or_default();
        let gatherer: Box<dyn Gatherer> = match (self.shape.clone(), key_of(&self.table)) {
            (Shape::Load { rows }, Some(key)) => {
                Box::new(Spreader::new(key, new_run(), *bucketing, (rows / writers as u64, rows), memory_bytes))
            }
            (Shape::Load { .. }, None) => Box::new(Filling::new(Target { run: new_run(), bucket: None })),
            (Shape::Numbered, _) => Box::new(Groups::new(|group| Target { run: group as u64, bucket: None })),
            (Shape::Groups(targets), _) => Box::new(Groups::new(move |group| targets[group])),
        };
        let files = OpenFiles::new(store, if matches!(self.shape, Shape::Load { .. }) { memory_bytes } else { 0 });
        let row_groups = row_groups(self.input.execute(partition, context)?, gatherer);
        let written = async move { describe(write(row_groups, encoder, encoders, files).await?, schema) };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(written).map(IntoDataFusion::df))))
    }
}

/// The places of the sort key's columns among the table's.
pub(crate) fn key_places(table: &Table) -> Vec<usize> {
    let place = |id: &u32| table.definition.columns.iter().position(|column| column.id == *id);
    table.definition.sort_key.columns().iter().filter_map(place).collect()
}

/// The DISTKEY, with its place among the table's columns.
pub(crate) fn key_of(table: &Table) -> Option<(usize, &mayfly_catalog::Column)> {
    let key = table.definition.distribution_key()?;
    table.definition.columns.iter().enumerate().find(|(_, column)| column.id == key.id)
}

/// The order of a sort key, if there is one.
pub(crate) fn ascending(places: &[usize], schema: &Schema) -> Option<LexOrdering> {
    let options = SortOptions { descending: false, nulls_first: false };
    let term = |at: &usize| PhysicalSortExpr::new(Arc::new(Column::new(schema.field(*at).name(), *at)), options);
    LexOrdering::new(places.iter().map(term))
}

/// Sorts each partition and, with `one_run`, merges them.
pub(crate) fn sorted(rows: Arc<dyn ExecutionPlan>, order: LexOrdering, one_run: bool) -> Arc<dyn ExecutionPlan> {
    let merges = one_run && rows.output_partitioning().partition_count() > 1;
    let rows = Arc::new(SortExec::new(order.clone(), rows).with_preserve_partitioning(true));
    if merges { Arc::new(SortPreservingMergeExec::new(order, rows)) } else { rows }
}

/// A number for a sorted run. It leaves room to count up from.
pub fn new_run() -> u64 {
    Uuid::new_v4().as_u64_pair().1 & u64::MAX >> 2
}

async fn write(
    row_groups: impl Stream<Item = Result<Gathered>>,
    encoder: Encoder,
    encoders: usize,
    mut files: OpenFiles,
) -> Result<Vec<DataFile>> {
    let encoder = Arc::new(encoder);
    let encode = |(target, batches): Gathered| {
        let encoder = encoder.clone();
        // Not on the blocking pool: each of its many threads would keep the memory that it had used.
        let task = SpawnedTask::spawn(async move { encoder.encode(&batches, target.bucket).map(|it| (target, it)) });
        async { task.await.map_err(Error::internal)? }
    };
    let mut encoded = std::pin::pin!(row_groups.map_ok(encode).try_buffered(encoders));
    while let Some((target, row_group)) = encoded.try_next().await? {
        files.append(target, row_group, &encoder).await?;
    }
    files.finish().await
}

fn describe(files: Vec<DataFile>, schema: SchemaRef) -> Result<RecordBatch> {
    let entries = files.iter().map(mayfly_catalog::encode).collect::<Result<Vec<_>>>()?;
    RecordBatch::try_new(schema, vec![Arc::new(BinaryArray::from_iter_values(entries))]).map_err(Error::internal)
}
