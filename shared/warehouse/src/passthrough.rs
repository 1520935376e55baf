//! An operator that changes no row, and the places where DataFusion's plans need one.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::equivalence::{EquivalenceClass, EquivalenceGroup};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::{ProjectionExec, make_with_child};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use crate::nodes::Plan;

/// Each takes one of a task's 128 turns before it polls its input, so a longer chain of them could never advance.
const MOST_YIELDING_JOINS: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// Hides all that was known of the keys, which some sets make NULL.
    GroupingSets,
    /// Hides constants, which an outer join pads with NULL, and orders, which a join with ties does not keep.
    /// If it yields, it also lets a join be cancelled that would run for hours on a few rows of input.
    Join { yields: bool },
    /// Hides all that was known of a window's input, so that it is sorted by every key. DataFusion would leave out a
    /// key that statistics show to be constant, and fail when a later step has lost the statistics.
    Unsorted,
    /// Reserves memory for all that passes.
    HeldInMemory,
    /// Feeds a join [in slices](crate::pacing).
    Paced,
    /// Lets no projection pass. It stands in a plan only while projections are pushed down.
    Barrier,
    /// Keeps a user's conditions from being fused with those of a row policy, which could then run first.
    Secured,
}

/// DataFusion carries what it knows of columns through operators that make it untrue, and then skips sorts and splits
/// groups. This rule must run before any other.
#[derive(Debug)]
pub(crate) struct DistrustProperties;

impl PhysicalOptimizerRule for DistrustProperties {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let has_sets = |aggregate: &AggregateExec| aggregate.group_expr().groups().iter().flatten().any(|null| *null);
        let mut joins = 0;
        plan.transform_up(|node| {
            if is_partitioned_window(&node) && !is_partitioned_window(node.children()[0]) {
                let input = Arc::new(PassthroughExec::new(Purpose::Unsorted, node.children()[0].clone()));
                return replace_children_if_necessary(node, vec![input]).map(Transformed::yes);
            }
            let purpose = if node.downcast_ref().is_some_and(has_sets) {
                Purpose::GroupingSets
            } else if node.name().ends_with("JoinExec") {
                joins += 1;
                Purpose::Join { yields: joins <= MOST_YIELDING_JOINS }
            } else {
                return Ok(Transformed::no(node));
            };
            Ok(Transformed::yes(Arc::new(PassthroughExec::new(purpose, node))))
        })
        .data()
    }

    fn name(&self) -> &str {
        "distrust_properties"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn is_partitioned_window(node: &Plan) -> bool {
    let bounded = node.downcast_ref().map(BoundedWindowAggExec::window_expr);
    let calls = bounded.or(node.downcast_ref().map(WindowAggExec::window_expr));
    calls.into_iter().flatten().any(|call| !call.partition_by().is_empty())
}

/// A window over whole partitions, such as `sum(v) OVER ()`, keeps its input and counts none of it. A join
/// with a condition does not count its time.
#[derive(Debug)]
pub(crate) struct MeterInputs;

impl PhysicalOptimizerRule for MeterInputs {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(|node| {
            let has_condition = |join: &HashJoinExec| join.filter().is_some();
            let purpose = if node.is::<WindowAggExec>() {
                Purpose::HeldInMemory
            } else if node.is::<NestedLoopJoinExec>() || node.downcast_ref().is_some_and(has_condition) {
                Purpose::Paced
            } else {
                return Ok(Transformed::no(node));
            };
            let mut inputs: Vec<Plan> = node.children().into_iter().cloned().collect();
            let last = inputs.pop().map(|input| Arc::new(PassthroughExec::new(purpose, input)) as Plan);
            inputs.extend(last);
            replace_children_if_necessary(node, inputs).map(Transformed::yes)
        })
        .data()
    }

    fn name(&self) -> &str {
        "meter_inputs"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Debug)]
pub(crate) struct PassthroughExec {
    pub purpose: Purpose,
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl PassthroughExec {
    pub fn new(purpose: Purpose, input: Plan) -> Self {
        let known = input.properties();
        let only = |equal, partitioning| {
            Arc::new(PlanProperties::new(equal, partitioning, known.emission_type, known.boundedness))
        };
        let properties = match purpose {
            Purpose::GroupingSets => {
                let partitioning = Partitioning::UnknownPartitioning(known.partitioning.partition_count());
                only(EquivalenceProperties::new(input.schema()), partitioning)
            }
            Purpose::Join { .. } => only(equal_columns(&input), known.partitioning.clone()),
            Purpose::Unsorted => only(EquivalenceProperties::new(input.schema()), known.partitioning.clone()),
            Purpose::HeldInMemory | Purpose::Paced | Purpose::Barrier | Purpose::Secured => known.clone(),
        };
        Self { purpose, input, properties }
    }
}

/// Two columns of one side that were equal still are when both become NULL. Knowing it saves shuffles.
fn equal_columns(join: &Plan) -> EquivalenceProperties {
    let classes = join.properties().eq_properties.eq_group().iter();
    let columns = classes.map(|class| EquivalenceClass::new(class.iter().filter(|each| each.is::<Column>()).cloned()));
    let mut equal = EquivalenceProperties::new(join.schema());
    // With no orders to keep consistent this cannot fail, and to know less is always safe.
    equal.add_equivalence_group(EquivalenceGroup::new(columns)).ok();
    equal
}

impl DisplayAs for PassthroughExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for PassthroughExec {
    fn name(&self) -> &str {
        match self.purpose {
            Purpose::GroupingSets => "GroupingSets",
            Purpose::Join { .. } => "Joined",
            Purpose::HeldInMemory => "HeldInMemory",
            Purpose::Paced => "Paced",
            Purpose::Unsorted => "Unsorted",
            Purpose::Barrier => "Barrier",
            Purpose::Secured => "Secured",
        }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(self.purpose, inputs.swap_remove(0))))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn try_swapping_with_projection(&self, projection: &ProjectionExec) -> Result<Option<Plan>> {
        // A join does less work if it knows which of its columns are wanted. Anything computed stays above, because
        // sorts may already have been chosen for what is known of it.
        if self.purpose == Purpose::Barrier || !projection.expr().iter().all(|each| each.expr.is::<Column>()) {
            return Ok(None);
        }
        let below = make_with_child(projection, &self.input)?;
        let swapped = below.downcast_ref().map(|below| self.input.try_swapping_with_projection(below)).transpose()?;
        Ok(swapped.flatten().map(|input| Arc::new(Self::new(self.purpose, input)) as Plan))
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(Arc::new(Statistics::clone(&inputs[0]).to_inexact()))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = self.input.execute(partition, context.clone())?;
        match self.purpose {
            Purpose::HeldInMemory => {}
            Purpose::Paced => return Ok(crate::pacing::paced(batches)),
            Purpose::Join { yields: true } => return Ok(make_cooperative(batches)),
            Purpose::Join { yields: false }
            | Purpose::GroupingSets
            | Purpose::Unsorted
            | Purpose::Barrier
            | Purpose::Secured => {
                return Ok(batches);
            }
        }
        let reservation = MemoryConsumer::new("a window function").register(context.memory_pool());
        let batches = batches.map(move |batch| {
            let batch = batch?;
            // The window copies its input into one batch.
            // After unnesting, many rows share the bytes of one value.
            reservation.try_grow(2 * mayfly_dialect::size_of_rows(&batch).min(batch.get_array_memory_size()))?;
            Ok(batch)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
