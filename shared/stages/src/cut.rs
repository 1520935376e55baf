//! Cutting a plan into stages.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::{RangeExpr, RepartitionExec};
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning, displayable};
use itertools::Itertools;
use mayfly_dialect::{IntoSql, SharedExec};

use crate::branches::{any_expression, any_node, count, may_differ};
use crate::deal::foreseen_tasks;
use crate::exchange::{ExchangeExec, Spread, holds_subquery, readers};
use crate::filters::{Filter, Filters};
use crate::joins::{column_of, shares_build_side, sorted};
use crate::{Nodes, Plan, Policy};

/// A plan in stages. Each stage reads only from those before it.
pub struct Cut {
    pub(crate) policy: Policy,
    pub(crate) stages: Vec<Stage>,
    /// What is left. It has one partition, and `merge` runs it after the last wave.
    pub(crate) root: Plan,
}

pub(crate) struct Stage {
    pub plan: Plan,
    pub spread: Spread,
    /// It is read in several places.
    pub is_shared: bool,
    pub filters: Vec<Filter>,
    /// The columns of its output whose values other stages' filters need.
    pub keyed: Vec<usize>,
    /// The repartition that it stands for, which the tasks do as they write.
    repartition: Option<Partitioning>,
    /// `None` if it depends on the size of earlier stages' output.
    tasks: Option<usize>,
}

/// `None` means that the plan is best run in one process.
pub fn cut(mut plan: Plan, policy: Policy, nodes: &dyn Nodes) -> mayfly_catalog::Result<Option<Cut>> {
    if count(&plan) > 1 {
        plan = Arc::new(CoalescePartitionsExec::new(plan));
    }
    let mut cut = cut_from(0, plan, policy, nodes).sql()?;
    for plan in cut.stages.iter().map(|stage| stage.plan.clone()).chain([cut.root.clone()]).collect_vec() {
        Filters { stages: &mut cut.stages, sizing: &policy.sizing, nodes }.add_for(&plan);
    }
    Ok(cut.stages.iter().any(|stage| stage.tasks != Some(1)).then_some(cut))
}

/// The stages are numbered from `first`. The plan may already read those before.
pub(crate) fn cut_from(first: usize, plan: Plan, policy: Policy, nodes: &dyn Nodes) -> Result<Cut> {
    let mut cutter = Cutter { first, stages: Vec::new(), shared: HashMap::new(), policy, nodes };
    let root = cutter.visit(plan, None)?;
    Ok(Cut { policy, stages: cutter.stages, root })
}

/// Whether the operator costs little, and gives the same rows each time.
pub(crate) fn is_plain(node: &Plan) -> bool {
    const PLAIN: [&str; 4] = ["CoalescePartitionsExec", "CooperativeExec", "FilterExec", "ProjectionExec"];
    (node.children().is_empty() || PLAIN.contains(&node.name())) && !may_differ(node)
}

impl Cut {
    /// For EXPLAIN: each stage's heading and operators, and then the root's.
    pub fn outline(&self) -> impl Iterator<Item = (String, String)> {
        let show = |plan: &Plan| displayable(&**plan).indent(false).to_string();
        let stages = self.stages.iter().zip(self.waves()).zip(1..).map(move |((stage, wave), number)| {
            let tasks = stage.tasks.map_or("auto".into(), |tasks| tasks.to_string());
            let repartition =
                stage.repartition.clone().and_then(|to| RepartitionExec::try_new(stage.plan.clone(), to).ok());
            let plan = repartition.map_or(stage.plan.clone(), |repartition| Arc::new(repartition));
            let sources = stage.filters.iter().map(|filter| filter.source + 1).unique();
            let keys = sources.map(|source| format!(", keys from stage {source}")).join("");
            (format!("Stage {number}: wave={wave}, tasks={tasks}{keys}"), show(&plan))
        });
        stages.chain([("Merge".to_owned(), show(&self.root))])
    }

    /// The first wave in which each stage can run, from 1.
    pub fn waves(&self) -> Vec<usize> {
        let waits = self.stages.iter().map(Stage::waits_for).collect_vec();
        let mut waves = vec![1; waits.len()];
        loop {
            let after = |earlier: &Vec<usize>| 1 + earlier.iter().map(|stage| waves[*stage]).max().unwrap_or(0);
            let later = waits.iter().map(after).collect_vec();
            if later == waves {
                return waves;
            }
            waves = later;
        }
    }
}

impl Stage {
    pub fn waits_for(&self) -> Vec<usize> {
        let reads = readers(&self.plan).into_iter().map(|reader| reader.stage);
        reads.chain(self.filters.iter().map(|filter| filter.source)).collect()
    }
}

struct Cutter<'a> {
    first: usize,
    stages: Vec<Stage>,
    /// The readers of the rows that are computed once for several places.
    shared: HashMap<usize, Plan>,
    policy: Policy,
    nodes: &'a dyn Nodes,
}

impl Cutter<'_> {
    /// Returns `plan` with readers in place of the stages cut from it. `scope` is the operator that runs the scalar
    /// subqueries to which `plan` may refer.
    fn visit(&mut self, plan: Plan, scope: Option<&Plan>) -> Result<Plan> {
        let mut inputs: Vec<Plan> = plan.children().into_iter().cloned().collect();
        if plan.is::<ScalarSubqueryExec>() {
            // Each subquery runs once, as a stage. Every task that needs its value reads the same row.
            for subquery in inputs[1..].iter_mut().filter(|subquery| !subquery.is::<ExchangeExec>()) {
                let rest = self.visit(subquery.clone(), None)?;
                *subquery = self.gather(rest, Spread::Heap, None)?;
            }
            let scope = replace_children_if_necessary(plan, inputs.clone())?;
            inputs[0] = self.visit(inputs[0].clone(), Some(&scope))?;
            return replace_children_if_necessary(scope, inputs);
        }
        if let Some(SharedExec { id, .. }) = plan.downcast_ref() {
            if !self.shared.contains_key(id) {
                let input = self.visit(inputs.swap_remove(0), scope)?;
                let (nothing, spread) = (EquivalenceProperties::new(input.schema()), plan.output_partitioning());
                let reader = self.end_stage(input, Spread::Heap, nothing, spread.clone(), scope)?;
                self.stages.iter_mut().rev().take(1).for_each(|stage| stage.is_shared = true);
                self.shared.insert(*id, reader);
            }
            return Ok(self.shared[id].clone());
        }
        let merges = plan.is::<SortPreservingMergeExec>();
        let gathers = merges || plan.is::<CoalescePartitionsExec>();
        for (position, input) in inputs.iter_mut().enumerate() {
            let shared = position == 0 && shares_build_side(&plan) && count(&plan) > 1;
            if shared && self.is_repeatable(input) {
                continue;
            }
            *input = self.visit(input.clone(), scope)?;
            if gathers && count(input) > 1 && !input.is::<ExchangeExec>() || shared && !self.is_repeatable(input) {
                *input = self.gather(input.clone(), if merges { Spread::Runs } else { Spread::Heap }, scope)?;
            }
        }
        let mut plan = replace_children_if_necessary(plan, inputs)?;
        // Filters are placed once, in the first cut.
        if let Some(join) = plan.downcast_ref::<HashJoinExec>().filter(|_| self.first == 0 && shares_build_side(&plan))
            && (Filters { stages: &mut self.stages, sizing: &self.policy.sizing, nodes: self.nodes }).wants_stage(join)
        {
            let inputs = vec![self.gather(join.left.clone(), Spread::Heap, scope)?, join.right.clone()];
            plan = replace_children_if_necessary(plan, inputs)?;
        }
        if plan.is::<RepartitionExec>() { self.shuffle(&plan, scope) } else { Ok(plan) }
    }

    /// Makes a stage of `plan`, all of whose rows go to one place.
    fn gather(&mut self, plan: Plan, spread: Spread, scope: Option<&Plan>) -> Result<Plan> {
        let (mut known, mut partitions) = (plan.equivalence_properties().clone(), count(&plan));
        if spread == Spread::Heap && partitions > 1 {
            known.clear_orderings();
            known.clear_per_partition_constants();
            partitions = 1;
        }
        self.end_stage(plan, spread, known, Partitioning::UnknownPartitioning(partitions), scope)
    }

    /// Makes a stage of a repartition's input. A key that is not a column is computed once and written with its row:
    /// it may be volatile, and those who read the row may need it again.
    fn shuffle(&mut self, repartition: &Plan, scope: Option<&Plan>) -> Result<Plan> {
        let (mut rows, partitioning) = (repartition.children()[0].clone(), repartition.output_partitioning());
        let mut columns = (0..rows.schema().fields().len()).map(|at| column_of(&rows, at)).collect_vec();
        let mut place_of = |key: Arc<dyn PhysicalExpr>| {
            key.downcast_ref::<Column>().map(Column::index).unwrap_or_else(|| {
                columns.push((key, format!("key {}", columns.len())));
                columns.len() - 1
            })
        };
        let spread = match partitioning {
            Partitioning::Hash(keys, _) => Spread::Hash(keys.iter().cloned().map(place_of).collect()),
            Partitioning::Range(ranges) => {
                let keys = ranges.ordering().iter().map(|term| term.expr.clone()).collect();
                let column = place_of(Arc::new(RangeExpr::try_new(keys, ranges)?));
                Spread::Range { column, slots: partitioning.partition_count() as u32 }
            }
            _ => Spread::Heap,
        };
        if columns.len() > rows.schema().fields().len() {
            rows = Arc::new(ProjectionExec::try_new(columns, rows)?);
        }
        // An exchange keeps no order, so one that the repartition would have kept is made again.
        let mut known = repartition.equivalence_properties().clone();
        known.clear_orderings();
        let reader = self.end_stage(rows, spread, known, partitioning.clone(), scope)?;
        self.stages.iter_mut().rev().take(1).for_each(|stage| stage.repartition = Some(partitioning.clone()));
        Ok(sorted(reader, repartition.output_ordering().cloned()))
    }

    /// Makes a stage of `plan`, and returns a reader of which `known` and `partitioning` are true.
    fn end_stage(
        &mut self,
        mut plan: Plan,
        spread: Spread,
        known: EquivalenceProperties,
        partitioning: Partitioning,
        scope: Option<&Plan>,
    ) -> Result<Plan> {
        if let Some(scope) = scope
            && any_node(&plan, &|node| any_expression(node, holds_subquery))
        {
            let subqueries = scope.children().into_iter().skip(1).cloned();
            plan = replace_children_if_necessary(scope.clone(), [plan].into_iter().chain(subqueries).collect())?;
        }
        let reader =
            ExchangeExec::new(self.first + self.stages.len(), spread.clone(), plan.schema(), known, partitioning);
        let tasks = foreseen_tasks(&plan, &self.policy, self.nodes);
        self.stages.push(Stage {
            plan,
            spread,
            is_shared: false,
            filters: Vec::new(),
            keyed: Vec::new(),
            repartition: None,
            tasks,
        });
        Ok(Arc::new(reader))
    }

    /// Whether every task may run `plan` for itself.
    fn is_repeatable(&self, plan: &Plan) -> bool {
        !any_node(plan, &|node| !is_plain(node) || self.nodes.bytes(node) > self.policy.sizing.inline_bytes)
    }
}
