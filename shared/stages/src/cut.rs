//! Cutting a plan into stages.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning, displayable};
use mayfly_dialect::{IntoSql, SharedExec};

use crate::exchange::{ExchangeExec, holds_subquery};
use crate::joins::shares_build_side;
use crate::partitions::{count, is_divisible};
use crate::{Nodes, Plan};

const MAX_TASKS_PER_WAVE: usize = 4000;
/// Up to this size every task scans a build side for itself, which saves a wave.
const INLINE_BUILD_BYTES: u64 = 8 << 20;

/// A plan in stages. Each stage reads only from those before it.
pub struct Cut {
    pub(crate) stages: Vec<Stage>,
    /// What is left. It has one partition, and `merge` runs it after the last wave.
    pub(crate) root: Plan,
}

pub(crate) struct Stage {
    pub plan: Plan,
    /// The plan ends in a repartition, which the tasks do as they write.
    pub shuffles: bool,
    /// The partitions that each task runs; for a shuffle, those of its input.
    pub tasks: Vec<Range<usize>>,
    pub wave: usize,
}

/// Cuts `plan` into stages of up to `tasks` tasks. `None` means that it is best run in one process.
pub fn cut(mut plan: Plan, tasks: usize, nodes: &dyn Nodes) -> mayfly_catalog::Result<Option<Cut>> {
    if count(&plan) > 1 {
        plan = Arc::new(CoalescePartitionsExec::new(plan));
    }
    let mut cutter = Cutter { stages: Vec::new(), shared: HashMap::new(), tasks, nodes };
    let root = cutter.visit(plan, None).sql()?;
    Ok(cutter.stages.iter().any(|stage| stage.tasks.len() > 1).then_some(Cut { stages: cutter.stages, root }))
}

impl Cut {
    /// For EXPLAIN: each stage's heading and operators, and then the root's.
    pub fn outline(&self) -> impl Iterator<Item = (String, String)> {
        let stages = self.stages.iter().zip(1..).map(|(stage, number)| {
            (format!("Stage {number}: wave={}, tasks={}", stage.wave + 1, stage.tasks.len()), &stage.plan)
        });
        let parts = stages.chain([("Merge".to_owned(), &self.root)]);
        parts.map(|(heading, plan)| (heading, displayable(&**plan).indent(false).to_string()))
    }
}

struct Cutter<'a> {
    stages: Vec<Stage>,
    /// The readers of the rows that are computed once for several places.
    shared: HashMap<usize, Plan>,
    tasks: usize,
    nodes: &'a dyn Nodes,
}

impl Cutter<'_> {
    /// Returns `plan` with readers in place of the stages cut from it. `scope` is the operator that runs the scalar
    /// subqueries to which `plan` may refer.
    fn visit(&mut self, plan: Plan, scope: Option<&Plan>) -> Result<Plan> {
        let mut inputs: Vec<Plan> = plan.children().into_iter().cloned().collect();
        if plan.is::<ScalarSubqueryExec>() {
            // Each subquery runs once, as a stage. Every task that needs its value reads the same row.
            for subquery in &mut inputs[1..] {
                let rest = self.visit(subquery.clone(), None)?;
                *subquery = self.end_stage(rest, false, None)?;
            }
            let scope = replace_children_if_necessary(plan, inputs.clone())?;
            inputs[0] = self.visit(inputs[0].clone(), Some(&scope))?;
            return replace_children_if_necessary(scope, inputs);
        }
        if let Some(SharedExec { id, .. }) = plan.downcast_ref() {
            if !self.shared.contains_key(id) {
                let input = self.visit(inputs.swap_remove(0), scope)?;
                let spread = RepartitionExec::try_new(input, Partitioning::RoundRobinBatch(count(&plan)))?;
                let reader = self.end_stage(Arc::new(spread), true, scope)?;
                self.shared.insert(*id, reader);
            }
            return Ok(self.shared[id].clone());
        }
        let gathers = plan.is::<CoalescePartitionsExec>() || plan.is::<SortPreservingMergeExec>();
        for (position, input) in inputs.iter_mut().enumerate() {
            let shared = position == 0 && shares_build_side(&plan) && count(&plan) > 1;
            if shared && self.is_repeatable(input)? {
                continue;
            }
            *input = self.visit(input.clone(), scope)?;
            if gathers && count(input) > 1 && !input.is::<ExchangeExec>() || shared && !self.is_repeatable(input)? {
                *input = self.end_stage(input.clone(), false, scope)?;
            }
        }
        let plan = replace_children_if_necessary(plan, inputs)?;
        match plan.downcast_ref::<RepartitionExec>() {
            Some(repartition) if !repartition.preserve_order() => self.end_stage(plan, true, scope),
            _ => Ok(plan),
        }
    }

    /// Makes a stage of `plan`, and returns its reader.
    fn end_stage(&mut self, mut plan: Plan, shuffles: bool, scope: Option<&Plan>) -> Result<Plan> {
        let reader = ExchangeExec::in_place_of(&plan, self.stages.len());
        let work = if shuffles { plan.children()[0] } else { &plan };
        let partitions = count(work);
        let divisions = if is_divisible(work, self.nodes) { self.tasks.min(partitions) } else { 1 };
        let tasks: Vec<_> =
            (0..divisions).map(|at| at * partitions / divisions..(at + 1) * partitions / divisions).collect();
        if let Some(scope) = scope
            && plan.exists(|node| any_expression(&**node, holds_subquery))?
        {
            let subqueries = scope.children().into_iter().skip(1).cloned();
            plan = replace_children_if_necessary(scope.clone(), [plan].into_iter().chain(subqueries).collect())?;
        }
        let wave = self.first_free_wave(&plan, tasks.len())?;
        self.stages.push(Stage { plan, shuffles, tasks, wave });
        Ok(Arc::new(reader))
    }

    /// The first wave that comes after all the stages that `plan` reads, and has room for its tasks.
    fn first_free_wave(&self, plan: &Plan, tasks: usize) -> Result<usize> {
        let mut wave = 0;
        plan.apply(|node| {
            if let Some(reader) = node.downcast_ref::<ExchangeExec>() {
                wave = wave.max(self.stages[reader.stage()].wave + 1);
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let taken =
            |wave| self.stages.iter().filter(|stage| stage.wave == wave).map(|stage| stage.tasks.len()).sum::<usize>();
        while taken(wave) + tasks > MAX_TASKS_PER_WAVE {
            wave += 1;
        }
        Ok(wave)
    }

    /// Whether every task may run `plan` for itself: it is cheap, and gives the same rows each time.
    fn is_repeatable(&self, plan: &Plan) -> Result<bool> {
        let differs_or_costs = |node: &Plan| {
            let plain = node.children().is_empty()
                || ["CoalescePartitionsExec", "CooperativeExec", "FilterExec", "ProjectionExec"].contains(&node.name());
            let costly = self.nodes.bytes(node) > INLINE_BUILD_BYTES;
            Ok(!plain || costly || node.fetch().is_some() || any_expression(&**node, is_volatile)?)
        };
        Ok(!plan.exists(differs_or_costs)?)
    }
}

fn any_expression(node: &dyn ExecutionPlan, test: fn(&Arc<dyn PhysicalExpr>) -> bool) -> Result<bool> {
    let mut found = false;
    node.apply_expressions(&mut |expression| {
        found |= test(expression);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}
