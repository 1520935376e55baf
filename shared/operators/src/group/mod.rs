//! Grouping by integers, decimals, dates and times. DataFusion's accumulators compute the aggregates.

mod partition;
mod table;

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, InputOrderMode, PlanProperties};

use crate::integers::is_narrow_integer;
use crate::{Expression, Plan};

/// One word says which of a key's columns are NULL.
const MAX_KEYS: usize = i64::BITS as usize;

#[derive(Debug)]
pub struct GroupExec {
    /// DataFusion's operator, which says what to compute.
    original: Arc<AggregateExec>,
}

impl GroupExec {
    /// `None` for anything but a first or a last stage that it covers.
    pub(crate) fn in_place_of(plan: &Plan) -> Option<Self> {
        let original = plan.downcast_ref::<AggregateExec>()?;
        let (keys, schema) = (original.group_expr(), original.schema());
        let is_covered = (1..=MAX_KEYS).contains(&keys.expr().len())
            && !keys.has_grouping_set()
            && schema.fields()[..keys.expr().len()].iter().all(|key| is_narrow_integer(key.data_type()))
            && matches!(
                original.mode(),
                AggregateMode::Partial | AggregateMode::Final | AggregateMode::FinalPartitioned
            )
            && *original.input_order_mode() == InputOrderMode::Linear
            && original.limit_options().is_none()
            && original.aggr_expr().iter().all(|call| {
                let is_flat = call.state_fields().is_ok_and(|all| all.iter().all(|it| !it.data_type().is_nested()));
                is_flat && call.order_bys().is_empty() && call.groups_accumulator_supported()
            });
        is_covered.then(|| Self { original: Arc::new(original.clone()) })
    }
}

impl DisplayAs for GroupExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.original.fmt_as(format, f)
    }
}

impl ExecutionPlan for GroupExec {
    fn name(&self) -> &str {
        "Group"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.original.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![self.original.input()]
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        replace_children_if_necessary(self.original.clone(), inputs)
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.original.apply_expressions(f)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        partition::execute(self.original.clone(), partition, context)
    }
}
