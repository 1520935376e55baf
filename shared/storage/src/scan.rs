//! The scan of a stored table. It names its files itself, so a worker needs no catalog.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use mayfly_catalog::{Column, DataFile, Distribution, Error, Progress, Result, SqlType, Store};
use mayfly_dialect::IntoDataFusion;
use serde::{Deserialize, Serialize};

use crate::choose::stored_bytes;
use crate::data_file::OpenFile;
use crate::deletes::deleted_rows;
use crate::fused::arrays::{Class, class_of};
use crate::hints::Gate;
use crate::initial::{Zones, initial_value};
use crate::position;
use crate::prune::Condition;
use crate::row_group::{Origin, RowGroup};

/// The codes of a dictionary take less for each row than this.
const FREE_TEXT_BYTES: u64 = 4;

/// What a statement's scans have covered, after pruning. Scans find it among the session's extensions.
#[derive(Debug, Default)]
pub struct ScanCounts {
    /// Those that scans under a LIMIT have opened. Other scans know theirs beforehand.
    pub files: AtomicU64,
    /// Deleted rows count until VACUUM removes them, since they are read.
    pub rows: AtomicU64,
    /// The stored size of the columns used, whether they came from a file or from the cache.
    pub bytes: AtomicU64,
}

#[derive(Clone, Debug)]
pub struct ScanExec {
    pub(crate) scan: Arc<Scan>,
    pub(crate) statistics: Arc<Statistics>,
    properties: Arc<PlanProperties>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Scan {
    pub table: String,
    pub distribution: Distribution,
    pub columns: Vec<Column>,
    pub condition: Condition,
    pub partitions: Vec<Vec<Piece>>,
    pub files_scanned: u64,
    pub files_pruned: u64,
    /// It is under a LIMIT, and its pieces are whole files.
    pub stops_early: bool,
    /// The size of the files that should be enough for the LIMIT, if that can be foreseen.
    pub likely_bytes: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Piece {
    pub file: Arc<DataFile>,
    /// What stands for the file in its rows' positions.
    pub number: u32,
    pub row_groups: Range<usize>,
}

impl ScanExec {
    pub fn table(&self) -> &str {
        &self.scan.table
    }

    /// The files that it is sure to open, and those that their zone maps and Bloom filters ruled out.
    pub fn files(&self) -> (u64, u64) {
        (if self.scan.stops_early { 0 } else { self.scan.files_scanned }, self.scan.files_pruned)
    }

    /// About how much it reads, before row groups are pruned.
    pub fn bytes(&self) -> u64 {
        let all = self.scan.partitions.iter().flatten().map(|piece| self.scan.bytes_of(piece)).sum();
        self.scan.likely_bytes.map_or(all, |likely| likely.min(all))
    }

    /// The same scan with files in `partitions` only.
    pub fn only(&self, partitions: Range<usize>) -> Self {
        let mut scan = Scan::clone(&self.scan);
        for (_, pieces) in scan.partitions.iter_mut().enumerate().filter(|(at, _)| !partitions.contains(at)) {
            pieces.clear();
        }
        Self { scan: Arc::new(scan), ..self.clone() }
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        mayfly_catalog::encode(&self.scan).map(Vec::from)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let scan: Scan = mayfly_catalog::decode(bytes)?;
        let statistics = Statistics::new_unknown(&scan.schema());
        Ok(Self::new(scan, statistics))
    }

    pub(crate) fn new(scan: Scan, statistics: Statistics) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(scan.schema()),
            Partitioning::UnknownPartitioning(scan.partitions.len()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let properties = Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative));
        Self { scan: Arc::new(scan), statistics: Arc::new(statistics), properties }
    }

    pub(crate) fn reads_super(&self) -> bool {
        self.scan.columns.iter().any(|column| column.sql_type == SqlType::Super)
    }

    pub(crate) fn stops_early(&self) -> bool {
        self.scan.stops_early
    }

    /// Whether a column holds strings that seldom repeat.
    pub(crate) fn is_free_text(&self, column: usize) -> bool {
        let (mut bytes, mut rows) = (0, 0);
        for Piece { file, .. } in self.scan.partitions.iter().flatten() {
            (bytes, rows) = (bytes + stored_bytes(file, &self.scan.columns[column..=column]), rows + file.rows());
        }
        class_of(self.schema().field(column).data_type()) == Some(Class::String) && bytes > FREE_TEXT_BYTES * rows
    }

    /// The mean stored size of what it reads of a row group.
    pub(crate) fn row_group_bytes(&self) -> u64 {
        self.bytes()
            / self.scan.partitions.iter().flatten().map(|piece| piece.row_groups.len() as u64).sum::<u64>().max(1)
    }

    /// The partition's rows, before row groups are pruned.
    pub(crate) fn rows(&self, partition: usize) -> usize {
        let groups =
            self.scan.partitions[partition].iter().flat_map(|piece| &piece.file.row_groups[piece.row_groups.clone()]);
        groups.map(|&rows| rows as usize).sum()
    }

    /// The partition's row groups that have rows left, and that their zone maps do not rule out. Each counts as
    /// scanned when it is taken.
    pub(crate) fn row_groups(
        &self,
        partition: usize,
        gate: Arc<Gate>,
        context: &TaskContext,
    ) -> Result<BoxStream<'static, Result<RowGroup>>> {
        self.row_groups_of(self.scan.partitions[partition].clone(), gate, context)
    }

    fn row_groups_of(
        &self,
        mut pieces: Vec<Piece>,
        gate: Arc<Gate>,
        context: &TaskContext,
    ) -> Result<BoxStream<'static, Result<RowGroup>>> {
        let store = store_of(context)?;
        let config = context.session_config();
        let counts = config.get_extension::<ScanCounts>().unwrap_or_default();
        let progress = config.get_extension::<Progress>().unwrap_or_default();
        let (scan, ahead) = (self.scan.clone(), reads_ahead(&store));
        let zones = Arc::new(Zones::new(&scan.columns)?);
        let (opened_files, last_gate) = (counts.clone(), gate.clone());
        pieces.sort_by_cached_key(|piece| gate.promise(|at| zones.of_file(&piece.file, scan.columns[at].id)));
        let opened = stream::iter(pieces).map(move |piece| {
            opened_files.files.fetch_add(scan.stops_early.into(), Relaxed);
            let (scan, zones, store, progress) = (scan.clone(), zones.clone(), store.clone(), progress.clone());
            let gate = gate.clone();
            async move {
                let is_admitted = gate.admits(|at| zones.of_file(&piece.file, scan.columns[at].id));
                let mut groups = if is_admitted { scan.open(&piece, &zones, store).await? } else { Vec::new() };
                groups.sort_by_cached_key(|group| gate.promise(|at| group.zone(at)));
                let share = scan.bytes_of(&piece) / piece.row_groups.len() as u64;
                progress.advance(share * (piece.row_groups.len() - groups.len()) as u64);
                Ok(stream::iter(groups).inspect(move |_| progress.advance(share)).map(Ok))
            }
        });
        let count = move |group: &RowGroup| {
            counts.rows.fetch_add(group.rows() as u64, Relaxed);
            counts.bytes.fetch_add(group.stored().map(|at| group.chunk(at).span.length).sum(), Relaxed);
        };
        let admits = move |group: &RowGroup| std::future::ready(last_gate.admits(|at| group.zone(at)));
        Ok(opened.buffered(ahead).try_flatten().try_filter(admits).inspect_ok(count).boxed())
    }

    /// The part of an EXPLAIN line that says what is read.
    pub(crate) fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Scan { table, columns, files_scanned, files_pruned, stops_early, .. } = &*self.scan;
        let is = if *stops_early { "<=" } else { "=" };
        let columns = columns.iter().map(|column| &column.name).join(", ");
        write!(f, "{table}, columns=[{columns}], files_scanned{is}{files_scanned}, files_pruned={files_pruned}")?;
        if self.scan.condition.says_nothing() { Ok(()) } else { write!(f, ", prunes row groups") }
    }
}

impl Scan {
    pub fn schema(&self) -> SchemaRef {
        mayfly_dialect::table_schema(&self.columns)
    }

    async fn open(&self, piece: &Piece, zones: &Zones, store: Store) -> Result<Vec<RowGroup>> {
        let entry = &piece.file;
        let (file, deleted) = futures::try_join!(OpenFile::open(&store, entry), deleted_rows(&store, entry))?;
        let origin = |column: &Column| match entry.position_of(column.id) {
            Some(at) => Ok(Origin::Stored(at)),
            None if column.id == position::COLUMN_ID => Ok(Origin::Position(piece.number)),
            None => initial_value(column).map(Origin::Initial),
        };
        let origins: Arc<[Origin]> = self.columns.iter().map(origin).try_collect()?;
        let group = |number: usize| {
            let zone = |id| entry.position_of(id).map(|at| &file.index[number][at].zone).or(zones.of_initial(id));
            let first = entry.row_groups[..number].iter().sum();
            let range = first..first + entry.row_groups[number];
            let gone = deleted.as_ref().map_or(0, |deleted| deleted.range_cardinality(range.clone()));
            (gone < range.len() as u64 && self.condition.may_match(&zone)).then(|| RowGroup {
                store: store.clone(),
                file: file.clone(),
                number,
                range,
                deleted: deleted.clone().filter(|_| gone > 0),
                origins: origins.clone(),
            })
        };
        Ok(piece.row_groups.clone().filter_map(group).collect())
    }

    pub fn bytes_of(&self, Piece { file, row_groups, .. }: &Piece) -> u64 {
        stored_bytes(file, &self.columns) * row_groups.len() as u64 / file.row_groups.len() as u64
    }
}

impl Piece {
    pub fn whole((file, number): (&Arc<DataFile>, u32)) -> Self {
        Self { file: file.clone(), number, row_groups: 0..file.row_groups.len() }
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scan: ")?;
        self.describe(f)
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "Scan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> datafusion::error::Result<TreeNodeRecursion>,
    ) -> datafusion::error::Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> datafusion::error::Result<Arc<Statistics>> {
        Ok(match args.partition() {
            None => self.statistics.clone(),
            Some(_) => Arc::new(Statistics::new_unknown(&self.schema())),
        })
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> datafusion::error::Result<SendableRecordBatchStream> {
        let (ahead, batch_rows) = (reads_ahead(&store_of(&context).df()?), context.session_config().batch_size());
        // Nothing is read ahead from one run into the next. Under a LIMIT the runs start at one file, and double.
        let (mut runs, mut left) = (Vec::new(), &self.scan.partitions[partition][..]);
        while !left.is_empty() {
            let length = if self.scan.stops_early { 1 << runs.len().saturating_sub(1) } else { left.len() };
            let run;
            (run, left) = left.split_at(length.min(left.len()));
            let groups = self.row_groups_of(run.to_vec(), Arc::default(), &context).df()?;
            runs.push(read_batches(groups, self.schema(), batch_rows, ahead));
        }
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::iter(runs).flatten())))
    }
}

/// Decodes row groups to Arrow, reading `ahead` of them at once.
pub(crate) fn read_batches(
    groups: BoxStream<'static, Result<RowGroup>>,
    schema: SchemaRef,
    batch_rows: usize,
    ahead: usize,
) -> SendableRecordBatchStream {
    let output = schema.clone();
    let read = move |group: RowGroup| {
        let task = SpawnedTask::spawn(group.read_batches(schema.clone(), batch_rows));
        async { task.await.map_err(Error::internal)?.map(stream::iter) }
    };
    let batches = groups.map_ok(read).try_buffered(ahead).try_flatten();
    make_cooperative(Box::pin(RecordBatchStreamAdapter::new(output, batches.map(IntoDataFusion::df))))
}

pub(crate) fn store_of(context: &TaskContext) -> Result<Store> {
    let store = context.session_config().get_extension::<Store>();
    store.map(Arc::unwrap_or_clone).ok_or_else(|| Error::internal("the session has no store"))
}

/// How many row groups of one partition are fetched at once.
pub(crate) fn reads_ahead(store: &Store) -> usize {
    if store.is_local() { 2 } else { 8 }
}
