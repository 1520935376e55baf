//! The operators that a query needs and DataFusion lacks.

mod estimated;
mod shared;
mod step;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchemaRef, Result, internal_datafusion_err};
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
pub use estimated::EstimatedExec;
pub use shared::SharedExec;
use step::StepExec;

/// A node that changes no row. The optimiser must move nothing through it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct Marked {
    pub purpose: Purpose,
    pub input: Arc<LogicalPlan>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub enum Purpose {
    /// Of all the nodes with this number, only one runs its input. They all give those rows.
    Shared(usize),
    /// The input is the step of a recursive query, which fails once it has made too many rows.
    Step { max_rows: u64 },
    /// The input is a join's build side, of about this size.
    Estimated { rows: usize, bytes: usize },
    /// The input has only the rows that policies let its user see. None of the user's expressions may meet the others.
    Secured,
}

/// An extension of the session. It gives the operator that stands for [`Purpose::Secured`].
pub struct Barrier(pub fn(Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan>);

impl Marked {
    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }
}

impl From<Marked> for LogicalPlan {
    fn from(node: Marked) -> Self {
        Self::Extension(Extension { node: Arc::new(node) })
    }
}

impl UserDefinedLogicalNodeCore for Marked {
    fn name(&self) -> &str {
        "Marked"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn necessary_children_exprs(&self, outputs: &[usize]) -> Option<Vec<Vec<usize>>> {
        (self.purpose == Purpose::Secured).then(|| vec![outputs.to_vec()])
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.purpose)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { purpose: self.purpose, input: Arc::new(inputs.swap_remove(0)) })
    }
}

/// DataFusion's physical planner, with our operators.
#[derive(Debug)]
pub(crate) struct Planner;

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(OnePlan::default())]);
        planner.create_physical_plan(&plan.clone().transform_up_with_subqueries(name_keys)?.data, session).await
    }
}

/// DataFusion makes a column of each computed key of a join. Its names leave out casts, and so two may be the same.
fn name_keys(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Join(join) = &mut plan else { return Ok(Transformed::no(plan)) };
    let mut names = HashSet::new();
    let keys = join.on.iter_mut().flat_map(|(left, right)| [left, right]).filter(|key| !matches!(key, Expr::Column(_)));
    for (number, key) in keys.enumerate() {
        if !names.insert(key.schema_name().to_string()) {
            *key = std::mem::take(key).alias(format!("key {number}"));
        }
    }
    Ok(Transformed::yes(plan))
}

#[derive(Default)]
struct OnePlan {
    shared: Mutex<HashMap<usize, Arc<shared::Run>>>,
}

#[async_trait]
impl ExtensionPlanner for OnePlan {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(Marked { purpose, .. }) = node.as_any().downcast_ref() else { return Ok(None) };
        let input = inputs[0].clone();
        Ok(Some(match *purpose {
            Purpose::Shared(id) => {
                let run = self.shared.lock().unwrap_or_else(PoisonError::into_inner).entry(id).or_default().clone();
                Arc::new(SharedExec::new(id, run, input, session.config().target_partitions()))
            }
            Purpose::Step { max_rows } => Arc::new(StepExec::new(input, max_rows)),
            Purpose::Estimated { rows, bytes } => Arc::new(EstimatedExec { input, rows, bytes }),
            Purpose::Secured => {
                let barrier = session.config().get_extension::<Barrier>();
                barrier.ok_or_else(|| internal_datafusion_err!("the session has no barrier"))?.0(input)
            }
        }))
    }
}
