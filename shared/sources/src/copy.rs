//! The plan node that reads outside files, for COPY and for external tables.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::StreamExt;
use mayfly_catalog::{Authority, Error, Progress, Result, SqlState, Store, Table};
use mayfly_dialect::IntoDataFusion;
use mayfly_dialect::copy::{Copy, Format, Options, Source};
use mayfly_storage::ScanCounts;
use serde::{Deserialize, Serialize};

use crate::access::Access;
use crate::files::{File, Stdin};
use crate::gathering::gather;
use crate::ledger::{Account, Ledger};
use crate::listing::Listing;
use crate::piece::{Output, Piece};
use crate::target::Target;
use crate::text::Rules;
use crate::{avro, delta, json, manifest, orc, parquet, stream, text};

/// Emits the target's columns, converted and checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Load", into = "Load")]
pub struct CopyExec {
    load: Load,
    properties: Arc<PlanProperties>,
}

impl CopyExec {
    /// Lists the files, and reads none. For STDIN, waits until the client has sent everything.
    pub async fn plan(copy: &Copy, table: &Table, access: &Access, stdin: Option<&dyn Stdin>) -> Result<Self> {
        // A mistake in the statement is reported before any file is looked for, or sent.
        let target = Target::of_copy(table, copy)?;
        text::check_options(&copy.options, &target)?;
        let listing = match (&copy.source, stdin) {
            (Source::Files(location), _) if copy.manifest => manifest::read(location, &copy.authority, access).await?,
            (Source::Files(prefix), _) => {
                let listing = Listing::find(prefix, &copy.authority, access).await?;
                if listing.files.is_empty() {
                    let fix = match prefix.contains('*') {
                        true => "COPY has no wildcards, so give only how the names start, or a MANIFEST",
                        false => "check the path",
                    };
                    let message = format!("there is no file whose name starts with \"{prefix}\"; {fix}");
                    return Err(Error::new(SqlState::UNDEFINED_FILE, message));
                }
                listing
            }
            (Source::Named(files), _) => Listing::of_all(files, &copy.authority, access).await?,
            (Source::Stdin, Some(stdin)) => {
                let fields = target.columns.iter().map(|column| column.sql_type).collect();
                let file = File::local(&stdin.receive(fields, copy.options.format).await?)?;
                Listing { files: vec![file], ..Listing::default() }
            }
            (Source::Stdin, None) => {
                let message = "COPY FROM STDIN works only on the Postgres port of `mayfly serve`; name a file here";
                return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message));
            }
        };
        let mut exec = Self::plan_over(listing, copy, table, access).await?;
        exec.load.is_stdin = copy.source == Source::Stdin;
        Arc::make_mut(&mut exec.load.target).has_many_files = exec.load.files.len() > 1;
        Ok(exec)
    }

    /// The same COPY of other files.
    pub async fn plan_over(mut listing: Listing, copy: &Copy, table: &Table, access: &Access) -> Result<Self> {
        let (target, mut options) = (Target::of_copy(table, copy)?, copy.options.clone());
        json::settle(&mut options, &target, &mut listing, access).await?;
        Self::over(listing, target, options)
    }

    /// In one partition.
    pub fn over(listing: Listing, target: Target, options: Options) -> Result<Self> {
        text::check_options(&options, &target)?;
        let mut bytes = 0;
        let placed = listing.files.into_iter().enumerate().map(|(number, file)| {
            bytes += file.size;
            Placed { number, offset: bytes - file.size, file }
        });
        let (files, authority) = (placed.collect(), listing.authority);
        let (options, target) = (Arc::new(options), Arc::new(target));
        Ok(Self::new(Load { files, authority, is_stdin: false, bytes, options, target, partitions: 1, kept: 0..1 }))
    }

    /// The size of the whole input.
    pub fn bytes(&self) -> u64 {
        self.load.bytes
    }

    pub fn file_count(&self) -> u64 {
        self.load.files.len() as u64
    }

    /// The same input in another number of partitions. Call it before `only`.
    pub fn with_partitions(&self, partitions: usize) -> Self {
        let partitions = partitions.max(1);
        Self::new(Load { partitions, kept: 0..partitions, ..self.load.clone() })
    }

    /// `None` after `only`, since cuts in text are placed by the size of all partitions.
    pub fn dealt(&self, partitions: usize) -> Option<Self> {
        (self.load.kept.len() == self.load.partitions).then(|| self.with_partitions(partitions))
    }

    /// As many partitions, of which the others hold no files.
    pub fn only(&self, partitions: Range<usize>) -> Self {
        let load = &self.load;
        let is_read = |placed: &&Placed| {
            // No partition before the one in which a file begins has any of it, unless that is past the last.
            let first = ((placed.offset / load.stride()) as usize).min(load.partitions - 1);
            let last = ((placed.offset + placed.file.size) / load.stride()) as usize;
            (partitions.start.max(first)..partitions.end.min(last + 1)).any(|at| load.share(placed, at).is_some())
        };
        let files = load.files.iter().filter(is_read).cloned().collect();
        Self::new(Load { files, kept: partitions, ..load.clone() })
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        mayfly_catalog::encode(&self.load).map(Vec::from)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        mayfly_catalog::decode(bytes).map(Self::new)
    }

    fn new(load: Load) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(load.target.schema()),
            Partitioning::UnknownPartitioning(load.partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { load, properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)) }
    }
}

/// Cutting a smaller file would only make more, smaller files in the table.
const SMALLEST_CUT_FILE_BYTES: u64 = 16 << 10;
/// With many small files, the time goes on waiting for each.
const FILES_OPENED_AHEAD: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Load {
    files: Arc<[Placed]>,
    authority: Authority,
    is_stdin: bool,
    bytes: u64,
    options: Arc<Options>,
    target: Arc<Target>,
    partitions: usize,
    kept: Range<usize>,
}

/// A file, and where it lies in the whole input.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Placed {
    number: usize,
    offset: u64,
    file: File,
}

impl From<Load> for CopyExec {
    fn from(load: Load) -> Self {
        Self::new(load)
    }
}

impl From<CopyExec> for Load {
    fn from(exec: CopyExec) -> Self {
        exec.load
    }
}

impl Load {
    fn stride(&self) -> u64 {
        self.bytes.div_ceil(self.partitions as u64).max(1)
    }

    /// The bytes of the file that belong to `partition`.
    fn share(&self, Placed { offset, file, .. }: &Placed, partition: usize) -> Option<Range<u64>> {
        let stride = self.stride();
        if file.size < SMALLEST_CUT_FILE_BYTES || stream::is_needed(&self.options, file) {
            let owner = ((offset + file.size / 2) / stride).min(self.partitions as u64 - 1);
            return (owner == partition as u64).then_some(0..file.size);
        }
        let cut = |partition: usize| (partition as u64 * stride).saturating_sub(*offset).min(file.size);
        Some(cut(partition)..cut(partition + 1)).filter(|range| !range.is_empty())
    }

    async fn read(self, partition: usize, context: Arc<TaskContext>, output: Output) -> Result<()> {
        let store = context.session_config().get_extension::<Store>();
        let store = store.ok_or_else(|| Error::internal("COPY runs without a store"))?;
        let counts = context.session_config().get_extension::<ScanCounts>().filter(|_| self.target.table.is_none());
        let rules = Arc::new(Rules::new(self.options.clone())?);
        let shares: Vec<_> = (self.files.iter())
            .filter_map(|placed| self.share(placed, partition).map(|range| (placed.clone(), range)))
            .collect();
        let open = |(Placed { number, file, .. }, range): (Placed, Range<u64>)| {
            let (authority, store) = (self.authority.clone(), store.clone());
            SpawnedTask::spawn(async move { file.open(&authority, &store).await.map(|file| (number, file, range)) })
        };
        let mut opened = futures::stream::iter(shares).map(open).buffered(FILES_OPENED_AHEAD);
        while !output.account.as_ref().is_some_and(|account| account.must_stop())
            && let Some(next) = opened.next().await
        {
            let (number, mut file, range) = next.map_err(Error::internal)??;
            (file.is_stdin, file.counts) = (self.is_stdin, counts.clone());
            let piece = Piece {
                constants: self.target.constants(&file)?,
                tally: Default::default(),
                file,
                range,
                stride: self.stride(),
                options: self.options.clone(),
                rules: rules.clone(),
                target: self.target.clone(),
                memory: MemoryConsumer::new("COPY").register(context.memory_pool()),
                output: output.clone(),
            };
            let outcome = match self.options.format {
                Format::Delimited | Format::Csv | Format::FixedWidth | Format::Binary => text::read(&piece).await,
                Format::Json => json::read(&piece).await,
                Format::Avro => avro::read(&piece).await,
                Format::Parquet => parquet::read(&piece).await,
                Format::Orc => orc::read(&piece).await,
                Format::Delta => delta::read(&piece, &self.authority, &store).await,
            };
            piece.finish(number, outcome)?;
        }
        Ok(())
    }
}

impl DisplayAs for CopyExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Load { options, files, bytes, .. } = &self.load;
        write!(f, "CopyExec: format={:?}, files={}, bytes={bytes}", options.format, files.len())
    }
}

impl ExecutionPlan for CopyExec {
    fn name(&self) -> &str {
        "CopyExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        let mut stream = RecordBatchReceiverStream::builder(self.schema(), 2);
        if self.load.kept.contains(&partition) {
            let (config, load) = (context.session_config(), self.load.clone());
            let progress = config.get_extension::<Progress>().as_deref().cloned().unwrap_or_default();
            let open = |ledger| Account::open(ledger, &load.target, &load.options, partition, load.partitions);
            let account = config.get_extension::<Ledger>().and_then(open).map(Arc::new);
            let output = Output { schema: self.schema(), batches: stream.tx(), progress, account };
            stream.spawn(async move { load.read(partition, context, output).await.df() });
        }
        Ok(gather(stream.build()))
    }
}
