//! The hash join. Its first input is the build side, which it keeps in memory; the second is the probe side.
//!
//! The probe side starts only when the build side is complete, so its scans find the build side's keys in their sieves.

mod build;
mod coding;
mod probe;
mod shape;

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryStreamExt, stream};
use mayfly_storage::Hints;
use parking_lot::Mutex;

use self::build::Built;
use self::probe::Probe;
use self::shape::Shape;
use crate::{Expression, Plan};

/// Whichever partition is waiting drives it.
type Building = Shared<BoxFuture<'static, Result<Arc<Built>, Arc<DataFusionError>>>>;

#[derive(Debug)]
pub struct JoinExec {
    /// DataFusion's join, which says what to compute.
    original: Arc<HashJoinExec>,
    shape: Arc<Shape>,
    build: Plan,
    probe: Plan,
    /// If the probe side is a scan that is dealt by bucket: its plan and hints, which each partition prepares for itself.
    colocated: Option<(Plan, Hints)>,
    /// The shared build side, and the partitions that have it, until all do.
    round: Mutex<Option<(Building, Vec<bool>)>>,
}

impl JoinExec {
    /// `None` for a join that it does not cover. `prepare` is called on each input with the hints that hold for it.
    pub(crate) fn in_place_of(
        join: &HashJoinExec,
        hints: &Hints,
        prepare: impl Fn(Plan, Hints) -> Result<Plan>,
    ) -> Result<Option<Self>> {
        let Some(shape) = Shape::of(join) else { return Ok(None) };
        let (for_build, for_probe) = shape.hints_for_inputs(join, hints);
        // It pauses by itself, however many pairs a batch makes.
        let probe = if join.right().name() == "Paced" { join.right().children()[0] } else { join.right() };
        let is_colocated = *join.partition_mode() == PartitionMode::Partitioned
            && probe.exists(|node| Ok(node.name() == "Colocated"))?
            && !probe.exists(|node| Ok(node.children().len() > 1))?;
        Ok(Some(Self {
            colocated: is_colocated.then(|| (probe.clone(), for_probe.clone())),
            original: Arc::new(join.builder().build()?),
            build: prepare(join.left().clone(), for_build)?,
            probe: prepare(probe.clone(), for_probe)?,
            shape: Arc::new(shape),
            round: Mutex::default(),
        }))
    }

    /// A partition that has a build side of its own needs sieves of its own.
    fn for_partition(&self) -> Result<(Arc<Shape>, Plan)> {
        let own = self.colocated.clone().and_then(|probe| Some((probe, Shape::of(&self.original)?)));
        let Some(((probe, mut hints), shape)) = own else { return Ok((self.shape.clone(), self.probe.clone())) };
        shape.add_sieves(&self.original, &mut hints);
        Ok((Arc::new(shape), crate::prepare::visit(probe, hints)?))
    }

    fn building(&self, shape: &Arc<Shape>, partition: usize, context: &Arc<TaskContext>) -> Building {
        let start = |input: &Plan, partitions, probes| {
            let built = Built::collect(shape.clone(), input.clone(), partitions, probes, context.clone());
            built.map(|built| built.map(Arc::new).map_err(Arc::new)).boxed().shared()
        };
        if *self.original.partition_mode() == PartitionMode::Partitioned {
            return start(&self.build, partition..partition + 1, 1);
        }
        let mut round = self.round.lock();
        // A partition that comes again is of a second run of the plan.
        let (building, mut served) = round.take().filter(|(_, served)| !served[partition]).unwrap_or_else(|| {
            let is_gathered = self.build.is::<CoalescePartitionsExec>() && self.build.fetch().is_none();
            let input = if is_gathered { self.build.children()[0] } else { &self.build };
            let probes = self.probe.output_partitioning().partition_count();
            (start(input, 0..input.output_partitioning().partition_count(), probes), vec![false; probes])
        });
        served[partition] = true;
        *round = served.contains(&false).then(|| (building.clone(), served));
        building
    }
}

impl DisplayAs for JoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.original.fmt_as(format, f)
    }
}

impl ExecutionPlan for JoinExec {
    fn name(&self) -> &str {
        "Join"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.original.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.build, &self.probe]
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        self.original.builder().with_new_children(inputs)?.reset_state().build_exec()
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.original.apply_expressions(f)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (shape, probe) = self.for_partition()?;
        let building = self.building(&shape, partition, &context);
        let batches = stream::once(async move {
            let built = building.await.map_err(DataFusionError::Shared)?;
            let batch_rows = context.session_config().batch_size();
            let probe = Probe::new(shape, built, probe.execute(partition, context)?, batch_rows);
            Result::<_>::Ok(stream::try_unfold(probe, Probe::next))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten())))
    }
}
