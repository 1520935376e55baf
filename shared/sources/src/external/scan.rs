//! The scan of an external table. It names its files itself, so a worker needs no catalog and lists nothing.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use mayfly_catalog::{Column, Error};
use mayfly_dialect::{IntoDataFusion, IntoSql, table_schema};
use mayfly_storage::ScanCounts;
use serde::{Deserialize, Serialize};

use crate::CopyExec;

/// What a text or a SUPER value is taken to need in memory.
const TEXT_BYTES: usize = 32;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Scan", into = "Scan")]
pub struct ExternalExec {
    scan: Scan,
    properties: Arc<PlanProperties>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Scan {
    pub table: String,
    pub columns: Vec<Column>,
    /// Each column's place among those that the runs emit.
    pub order: Arc<[usize]>,
    /// They are read one after another. There is at least one.
    pub runs: Vec<CopyExec>,
    pub files_pruned: u64,
    pub prunes_row_groups: bool,
    /// It is under a LIMIT.
    pub stops_early: bool,
    /// Estimates, which steer the plan.
    pub rows: u64,
    pub bytes: u64,
}

impl ExternalExec {
    /// The files that it is sure to open, and those that their partitions ruled out.
    pub fn files(&self) -> (u64, u64) {
        (if self.scan.stops_early { 0 } else { self.scan.files() }, self.scan.files_pruned)
    }

    /// About how much it reads.
    pub fn bytes(&self) -> u64 {
        self.scan.bytes
    }

    /// The same scan in another number of partitions, as for [`CopyExec::dealt`].
    pub fn dealt(&self, partitions: usize) -> Option<Self> {
        let runs = self.scan.runs.iter().map(|run| run.dealt(partitions)).collect::<Option<_>>()?;
        Some(Scan { runs, ..self.scan.clone() }.into())
    }

    /// The same scan with files in `partitions` only.
    pub fn only(&self, partitions: Range<usize>) -> Self {
        let runs = self.scan.runs.iter().map(|run| run.only(partitions.clone())).collect();
        Scan { runs, ..self.scan.clone() }.into()
    }
}

/// A reader's message without what it tells the user of COPY, for those who have none of its options.
pub fn without_advice(mut message: &str) -> &str {
    const SIGNS: [&str; 8] = ["COPY", "add ", "load ", "name it with", "name the file's", "write ", "CSV", "ESCAPE"];
    while let Some((problem, _)) = message.rsplit_once("; ").filter(|(_, fix)| SIGNS.iter().any(|it| fix.contains(it)))
    {
        message = problem;
    }
    message
}

fn blame(table: &str, error: Error) -> Error {
    if !crate::piece::is_fault_of_data(&error) {
        return error;
    }
    let problem = error.message.replace("COPY expects", "the table has");
    Error::new(error.state, format!("{}; check the definition of \"{table}\"", without_advice(&problem)))
}

impl Scan {
    fn files(&self) -> u64 {
        self.runs.iter().map(CopyExec::file_count).sum()
    }
}

impl From<Scan> for ExternalExec {
    fn from(scan: Scan) -> Self {
        let columns = EquivalenceProperties::new(table_schema(&scan.columns));
        let properties = PlanProperties::clone(scan.runs[0].properties()).with_eq_properties(columns);
        Self { scan, properties: Arc::new(properties) }
    }
}

impl From<ExternalExec> for Scan {
    fn from(exec: ExternalExec) -> Self {
        exec.scan
    }
}

impl DisplayAs for ExternalExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Scan { table, columns, files_pruned, stops_early, prunes_row_groups, .. } = &self.scan;
        let names = columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", ");
        let scanned = format!("files_scanned{}{}", if *stops_early { "<=" } else { "=" }, self.scan.files());
        let groups = if *prunes_row_groups { ", prunes row groups" } else { "" };
        write!(f, "ExternalScan: {table}, columns=[{names}], {scanned}, files_pruned={files_pruned}{groups}")
    }
}

impl ExecutionPlan for ExternalExec {
    fn name(&self) -> &str {
        "ExternalScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        let counts = context.session_config().get_extension::<ScanCounts>().filter(|_| self.scan.stops_early);
        let start = move |run: CopyExec| {
            counts.iter().for_each(|counts| _ = counts.files.fetch_add(run.file_count(), Relaxed));
            run.execute(partition, context.clone())
        };
        let (schema, order, table) = (self.schema(), self.scan.order.clone(), self.scan.table.clone());
        let batches = stream::iter(self.scan.runs.clone()).map(start).try_flatten();
        let batches = batches.map(move |batch| {
            let batch = batch.sql().map_err(|error| blame(&table, error)).df()?.project(&order)?;
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options)?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    /// Every figure is inexact, so that it never stands in for a result.
    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> DataFusionResult<Arc<Statistics>> {
        let (schema, rows) = (self.schema(), self.scan.rows.max(1) as usize);
        let mut statistics = Statistics::new_unknown(&schema);
        if args.partition().is_none() {
            let widths = schema.fields().iter().map(|field| field.data_type().primitive_width().unwrap_or(TEXT_BYTES));
            statistics.num_rows = Precision::Inexact(rows);
            statistics.total_byte_size = Precision::Inexact(rows.saturating_mul(widths.sum::<usize>().max(1)));
        }
        Ok(Arc::new(statistics))
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}
