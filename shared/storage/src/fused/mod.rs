//! The fused scan: scan, filter and partial aggregate as one operator over cached narrow columns.
//!
//! The operator keeps the plan that it stands for as its input. That plan says what to compute, travels to workers
//! like any other, and runs the row groups that the kernels decline, so errors are always DataFusion's own.

pub(crate) mod arrays;
mod conditions;
mod dates;
mod declined;
mod derived;
mod functions;
mod like;
mod partition;
mod pipeline;
mod reader;
mod rows;
mod rule;
mod states;
mod translate;
mod vocabulary;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use itertools::Itertools;
use mayfly_kernels::InstructionSet;

pub use self::rows::FusedRowsExec;
pub use self::rule::FuseScans;
use self::translate::Translation;
use crate::cache::ColumnCache;
use crate::{Hints, ScanExec};

type Plan = Arc<dyn ExecutionPlan>;

/// What the fused scans of a process share. They find it among the session's extensions.
pub struct FusedScans {
    set: InstructionSet,
    pub(crate) cache: ColumnCache,
    fused: AtomicU64,
    declined: AtomicU64,
}

/// What a process's fused scans have done so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FusedCounts {
    /// Row groups that the kernels took.
    pub fused: u64,
    /// Row groups that they left to DataFusion's operators.
    pub declined: u64,
    pub cached_bytes: u64,
}

impl FusedScans {
    pub fn new(set: InstructionSet, cache_bytes: u64) -> Self {
        Self { set, cache: ColumnCache::new(cache_bytes), fused: AtomicU64::new(0), declined: AtomicU64::new(0) }
    }

    pub fn instruction_set(&self) -> InstructionSet {
        self.set
    }

    pub fn counts(&self) -> FusedCounts {
        let cached_bytes = self.cache.bytes();
        FusedCounts { fused: self.fused.load(Relaxed), declined: self.declined.load(Relaxed), cached_bytes }
    }
}

#[derive(Clone, Debug)]
pub struct FusedScanExec {
    /// A partial aggregate over projections and filters over `scan`.
    input: Plan,
    scan: ScanExec,
    translation: Arc<Translation>,
    /// The scan's column for each key that is one.
    keys: Vec<Option<usize>>,
    hints: Hints,
}

impl FusedScanExec {
    /// The fused form of `input`, or `input` itself if the kernels do not cover it.
    pub fn over(input: Plan) -> Plan {
        Self::new(&input).map_or(input, |fused| Arc::new(fused))
    }

    /// The same, leaving out the groups that the sieves of its keys do not hold.
    pub fn with_hints(&self, hints: &Hints) -> Self {
        Self { hints: hints.through(|output| *self.keys.get(output)?).without_top().taken(), ..self.clone() }
    }

    fn new(input: &Plan) -> Option<Self> {
        let pipeline = pipeline::Pipeline::of(input)?;
        let translation = Arc::new(Translation::of(&pipeline)?);
        let keys = pipeline.keys.iter().map(pipeline::scanned_column).collect();
        Some(Self { input: input.clone(), scan: pipeline.scan, translation, keys, hints: Hints::default() })
    }
}

/// The end of an EXPLAIN line.
fn describe_hints(hints: &Hints, scan: &ScanExec, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let schema = scan.schema();
    if !hints.sieves.is_empty() {
        write!(f, ", sieves=[{}]", hints.sieves.iter().map(|(column, _)| schema.field(*column).name()).join(", "))?;
    }
    hints.top.map_or(Ok(()), |top| write!(f, ", first {} by {}", top.rows, schema.field(top.column).name()))
}

impl DisplayAs for FusedScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FusedScan: ")?;
        self.scan.describe(f)?;
        describe_hints(&self.hints, &self.scan, f)
    }
}

impl ExecutionPlan for FusedScanExec {
    fn name(&self) -> &str {
        "FusedScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::over(children.swap_remove(0)))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        partition::execute(self, partition, context)
    }
}
