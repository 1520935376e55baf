//! How much a whole plan is expected to compute and to hold, beyond reading its tables.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, Sort};
use mayfly_dialect::{Marked, Purpose};

use crate::estimate::{Estimate, WORK_PER_GROUP, WORK_PER_GROUPED_ROW};

const WORK_PER_SORTED_ROW: f64 = 16.0;
const WORK_PER_BUILT_ROW: f64 = 4.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Effort {
    /// In rows that a scan passes on.
    pub work: f64,
    /// By joins, groupings, sorts and windows.
    pub held_bytes: f64,
    pub output_bytes: f64,
    /// That any one node gives.
    pub most_rows: f64,
}

impl Effort {
    /// Counts a node in, or a graph of joins.
    pub(crate) fn add(&mut self, node: &LogicalPlan, inputs: &[Estimate], output: &Estimate) {
        // A scan's own rows are counted once its files have been pruned.
        let is_scan = matches!(node.inputs()[..], [LogicalPlan::TableScan(_)]);
        let rows: f64 = inputs.iter().map(|input| input.rows).sum();
        let (work, is_held) = match node {
            LogicalPlan::Aggregate(it) => (
                WORK_PER_GROUPED_ROW * rows * (1.0 + it.aggr_expr.len() as f64 / 4.0) + WORK_PER_GROUP * output.rows,
                true,
            ),
            LogicalPlan::Sort(Sort { fetch: None, .. }) | LogicalPlan::Window(_) => (WORK_PER_SORTED_ROW * rows, true),
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) if is_scan => (output.rows / 4.0, false),
            _ if inputs.len() > 1 => (rows / 2.0 + output.rows, false),
            _ => (output.rows / 4.0, false),
        };
        self.work += work;
        self.held_bytes += if is_held { output.bytes() } else { 0.0 };
        self.most_rows = self.most_rows.max(output.rows);
    }

    /// With the build sides of the finished plan.
    pub(crate) fn of_whole(mut self, plan: &LogicalPlan, output: &Estimate) -> Result<Self> {
        plan.apply_with_subqueries(|node| {
            if let Some(&Marked { purpose: Purpose::Estimated { rows, bytes }, .. }) = Marked::of(node) {
                self.work += WORK_PER_BUILT_ROW * rows as f64;
                self.held_bytes += bytes as f64;
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Self { output_bytes: output.bytes(), ..self })
    }
}
