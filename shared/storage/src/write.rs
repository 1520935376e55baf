//! The operator that turns rows into data files. It commits nothing: its output is the files' manifest entries.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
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
use uuid::Uuid;

use crate::encoding::{ROW_GROUP_BYTES, ROW_GROUP_ROWS};
use crate::file_writer::{Encoder, FileWriter};
use crate::identity::IdentityExec;
use crate::scan::store_of;

/// Each partition writes files of its own.
#[derive(Debug)]
pub struct WriteExec {
    table: Arc<Table>,
    stamp: Stamp,
    /// The run of group 0, if the rows are in groups.
    first_run: Option<u64>,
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
        if let Some(order) = ascending(&key_places(&table), &rows.schema()) {
            rows = sorted(rows, order, one_run);
        }
        Self::new(table, stamp, None, rows)
    }

    /// Writes rows that have one more column, with the number of their group, and in each partition come group by group.
    /// A file holds rows of one group, and has its number as its `run`.
    pub fn apart(table: Arc<Table>, stamp: Stamp, rows: Arc<dyn ExecutionPlan>) -> Self {
        let (mut rows, key) = (IdentityExec::over(rows, &table.definition.columns), key_places(&table));
        let places = [&[table.definition.columns.len()], &key[..]].concat();
        if let Some(order) = ascending(&places, &rows.schema()).filter(|_| !key.is_empty()) {
            rows = sorted(rows, order, false);
        }
        Self::new(table, stamp, Some(0), rows)
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        mayfly_catalog::encode(&(&self.table, self.stamp, self.first_run)).map(Vec::from)
    }

    pub fn decode(bytes: &[u8], input: Arc<dyn ExecutionPlan>) -> Result<Self> {
        let (table, stamp, first_run) = mayfly_catalog::decode(bytes)?;
        Ok(Self::new(table, stamp, first_run, input))
    }

    /// Writes rows that have one more column, with the number of their group. They come in the order of that and of the
    /// sort key, and the partitions do not overlap. Each group becomes one run.
    pub(crate) fn in_groups(table: Arc<Table>, stamp: Stamp, rows: Arc<dyn ExecutionPlan>) -> Self {
        Self::new(table, stamp, Some(new_run()), rows)
    }

    fn new(table: Arc<Table>, stamp: Stamp, first_run: Option<u64>, input: Arc<dyn ExecutionPlan>) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(Schema::new(vec![Field::new("file", DataType::Binary, false)]))),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { table, stamp, first_run, input, properties: Arc::new(properties) }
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
        Ok(Arc::new(Self::new(self.table.clone(), self.stamp, self.first_run, inputs.swap_remove(0))))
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
        let (rows, stamp, first_run) = (self.input.execute(partition, context)?, self.stamp, self.first_run);
        let written = async move { describe(write(rows, table, stamp, first_run, store, encoders).await?, schema) };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(written).map(IntoDataFusion::df))))
    }
}

/// The places of the sort key's columns among the table's.
pub(crate) fn key_places(table: &Table) -> Vec<usize> {
    let place = |id: &u32| table.definition.columns.iter().position(|column| column.id == *id);
    table.definition.sort_key.columns().iter().filter_map(place).collect()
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
    rows: SendableRecordBatchStream,
    table: Arc<Table>,
    stamp: Stamp,
    first_run: Option<u64>,
    store: Store,
    encoders: usize,
) -> Result<Vec<DataFile>> {
    let encoder = Arc::new(Encoder::new(table, stamp)?);
    let encode = |(group, batches): (u64, Vec<RecordBatch>)| {
        let encoder = encoder.clone();
        // Not on the blocking pool: each of its many threads would keep the memory that it had used.
        let task = SpawnedTask::spawn(async move { encoder.encode(&batches).map(|encoded| (group, encoded)) });
        async { task.await.map_err(Error::internal)? }
    };
    let mut encoded = std::pin::pin!(row_groups(rows, first_run.is_some()).map_ok(encode).try_buffered(encoders));
    let (mut files, mut file) = (Vec::new(), encoder.new_file()?);
    let first_run = first_run.unwrap_or_else(new_run);
    let (mut run, mut storing) = (first_run, None);
    while let Some((group, row_group)) = encoded.try_next().await? {
        if file.is_full() || !file.is_empty() && run != first_run + group {
            // One file is stored while the next is built.
            files.extend(stored(storing.take()).await?);
            let full = std::mem::replace(&mut file, encoder.new_file()?);
            storing = Some(SpawnedTask::spawn(store_file(full, run, store.clone())));
        }
        run = first_run + group;
        file.append(row_group)?;
    }
    files.extend(stored(storing).await?);
    if !file.is_empty() {
        files.push(store_file(file, run, store).await?);
    }
    Ok(files)
}

async fn stored(storing: Option<SpawnedTask<Result<DataFile>>>) -> Result<Option<DataFile>> {
    let Some(task) = storing else { return Ok(None) };
    task.await.map_err(Error::internal)?.map(Some)
}

async fn store_file(file: FileWriter, run: u64, store: Store) -> Result<DataFile> {
    let (entry, objects) = file.finish(run)?;
    futures::future::try_join_all(objects.iter().map(|(key, content)| store.add(key, content.clone()))).await?;
    Ok(entry)
}

/// Gathers batches into row groups. If the rows are `in_groups`, each row group is of one, and comes with its number.
fn row_groups(
    rows: SendableRecordBatchStream,
    in_groups: bool,
) -> impl Stream<Item = Result<(u64, Vec<RecordBatch>)>> + Send {
    stream::try_unfold((rows.fuse(), None), move |(mut input, mut rest): (_, Option<RecordBatch>)| async move {
        let (mut group, mut batches, mut rows, mut bytes) = (None, Vec::new(), 0, 0);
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
            let alike = match batch.columns().last().filter(|_| in_groups) {
                Some(groups) => groups
                    .as_primitive::<Int64Type>()
                    .values()
                    .partition_point(|own| *own == *group.get_or_insert(groups.as_primitive::<Int64Type>().value(0))),
                None => batch.num_rows(),
            };
            let taken = alike.min(ROW_GROUP_ROWS - rows).min(fitting);
            rest = (taken < batch.num_rows()).then(|| batch.slice(taken, batch.num_rows() - taken));
            (rows, bytes) = (rows + taken, bytes + size * taken / batch.num_rows().max(1));
            batches.push(batch.slice(0, taken));
            if alike < batch.num_rows() {
                break;
            }
        }
        Ok((rows > 0).then_some(((group.unwrap_or(0) as u64, batches), (input, rest))))
    })
}

fn describe(files: Vec<DataFile>, schema: SchemaRef) -> Result<RecordBatch> {
    let entries = files.iter().map(mayfly_catalog::encode).collect::<Result<Vec<_>>>()?;
    RecordBatch::try_new(schema, vec![Arc::new(BinaryArray::from_iter_values(entries))]).map_err(Error::internal)
}
