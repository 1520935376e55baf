//! Ends a recursive query that would not end by itself.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;
use mayfly_catalog::{Error, SqlState};

use crate::IntoDataFusion;

/// A step takes far longer than a row, so the limit on rows allows this many times fewer steps.
const ROWS_PER_STEP: u64 = 100;

/// Counts the rows of its input over all the times that it is run.
#[derive(Debug)]
pub(super) struct StepExec {
    input: Arc<dyn ExecutionPlan>,
    budget: Arc<Budget>,
}

#[derive(Debug, Default)]
struct Budget {
    max_rows: u64,
    rows: AtomicU64,
    steps: AtomicU64,
}

impl StepExec {
    pub(super) fn new(input: Arc<dyn ExecutionPlan>, max_rows: u64) -> Self {
        Self { input, budget: Arc::new(Budget { max_rows, ..Budget::default() }) }
    }
}

fn spend(spent: &AtomicU64, more: u64, most: u64, what: &str) -> Result<()> {
    if spent.fetch_add(more, Ordering::Relaxed) + more <= most {
        return Ok(());
    }
    let advice = "give it a condition that ends it, or raise max_recursion_rows";
    Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, format!("a recursive query has passed {most} {what}; {advice}")))
        .df()
}

impl DisplayAs for StepExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Step: max_rows={}", self.budget.max_rows)
    }
}

impl ExecutionPlan for StepExec {
    fn name(&self) -> &str {
        "Step"
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let budget = self.budget.clone();
        spend(&budget.steps, u64::from(partition == 0), budget.max_rows.div_ceil(ROWS_PER_STEP), "steps")?;
        let batches = self.input.execute(partition, context)?.map(move |batch| {
            let batch = batch?;
            spend(&budget.rows, batch.num_rows() as u64, budget.max_rows, "rows").map(|()| batch)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: inputs.swap_remove(0), budget: self.budget.clone() }))
    }
}
