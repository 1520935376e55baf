//! Puts our operators into a plan, and carries hints from joins and sorts down to the scans.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::JoinType;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_plan::Partitioning;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use mayfly_kernels::KeySet;
use mayfly_storage::{FusedRowsExec, FusedScanExec, FusedScans, Hints, Sieve, Top};

use crate::group::GroupExec;
use crate::join::JoinExec;
use crate::sifted::sifted;
use crate::{Expression, Plan};

/// Operators that pass on all of their inputs' rows as they are, unless they have a limit.
const TRANSPARENT: &[&str] = &[
    "CoalescePartitionsExec",
    "Colocated",
    "CooperativeExec",
    "InterleaveExec",
    "Joined",
    "Paced",
    "RepartitionExec",
    "SortExec",
    "SortPreservingMergeExec",
    "UnionExec",
];

/// For a longer top than this a scan would leave out too little.
const MAX_TOP_ROWS: usize = 16_384;

/// The plan as it is to run. It can no longer be cut or encoded. With the fused scan turned off it stays as it is.
///
/// `given` has sets for some of its output columns. It then leaves out the rows whose values are NULL or not in them.
pub fn prepare(plan: Plan, given: Vec<(usize, Arc<KeySet>)>, context: &TaskContext) -> Result<Plan> {
    if context.session_config().get_extension::<FusedScans>().is_none() {
        return Ok(plan);
    }
    let filled = |(column, keys)| {
        let sieve = Sieve::default();
        sieve.fill(Some(keys));
        (column, sieve)
    };
    let sieves: Vec<_> = given.into_iter().map(filled).collect();
    sifted(visit(plan, Hints { sieves: sieves.clone(), top: None })?, &sieves)
}

/// Whether a set given for this output column would reach a scan.
pub fn reaches_scan(plan: &Plan, column: usize) -> bool {
    let sieve = Sieve::default();
    let prepared = visit(plan.clone(), Hints { sieves: vec![(column, sieve.clone())], top: None });
    prepared.is_ok() && sieve.is_wanted()
}

pub(crate) fn visit(plan: Plan, hints: Hints) -> Result<Plan> {
    let hints = if plan.fetch().is_some() { Hints::default() } else { hints };
    let sieves = if makes_up_values(&plan) { hints.sieves.clone() } else { Vec::new() };
    let plan = replace(plan, hints)?;
    sifted(plan, &sieves.into_iter().filter(|(_, sieve)| sieve.is_wanted()).collect::<Vec<_>>())
}

/// Whether an operator gives other rows, and not only fewer, when some of its input is left out.
fn makes_up_values(plan: &Plan) -> bool {
    let is_last = |node: &AggregateExec| *node.mode() != AggregateMode::Partial && !node.aggr_expr().is_empty();
    let only_drops = |kind: &JoinType| matches!(kind, JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi);
    plan.downcast_ref().is_some_and(is_last)
        || plan.downcast_ref::<HashJoinExec>().is_some_and(|join| !only_drops(join.join_type()))
}

fn replace(plan: Plan, hints: Hints) -> Result<Plan> {
    if let Some(fused) = plan.downcast_ref::<FusedScanExec>() {
        return Ok(Arc::new(fused.with_hints(&hints)));
    }
    if let Some(fused) = FusedRowsExec::over(&plan, &hints) {
        return Ok(Arc::new(fused));
    }
    if let Some(dealt) = filter_then_deal(&plan, &hints)? {
        return Ok(dealt);
    }
    if let Some(join) = plan.downcast_ref::<HashJoinExec>()
        && let Some(own) = JoinExec::in_place_of(join, &hints, visit)?
    {
        return Ok(Arc::new(own));
    }
    let hints = for_inputs(&plan, hints);
    let inputs = plan.children().into_iter().cloned().enumerate().map(|(position, input)| match position {
        // Each step of a recursion runs a copy that DataFusion makes.
        1.. if plan.is::<RecursiveQueryExec>() => Ok(input),
        1.. if plan.is::<ScalarSubqueryExec>() => visit(input, Hints::default()),
        _ => visit(input, hints.clone()),
    });
    let inputs = inputs.collect::<Result<_>>()?;
    let plan = replace_children_if_necessary(plan, inputs)?;
    Ok(GroupExec::in_place_of(&plan).map_or(plan, |own| Arc::new(own)))
}

/// A scan too small to split has its batches dealt out among the cores. They are better filtered first.
fn filter_then_deal(plan: &Plan, hints: &Hints) -> Result<Option<Plan>> {
    let dealer = plan.downcast_ref::<FilterExec>().and_then(|filter| filter.input().downcast_ref::<RepartitionExec>());
    let Some(dealer) = dealer.filter(|it| matches!(it.partitioning(), Partitioning::RoundRobinBatch(_))) else {
        return Ok(None);
    };
    let filter = replace_children_if_necessary(plan.clone(), vec![dealer.input().clone()])?;
    let Some(fused) = FusedRowsExec::over(&filter, hints) else { return Ok(None) };
    Ok(Some(Arc::new(RepartitionExec::try_new(Arc::new(fused), dealer.partitioning().clone())?)))
}

fn for_inputs(plan: &Plan, hints: Hints) -> Hints {
    if let Some(sort) = plan.downcast_ref::<SortExec>()
        && let Some(rows @ ..=MAX_TOP_ROWS) = sort.fetch()
    {
        let first = sort.expr().first();
        let (descending, nulls_first) = (first.options.descending, first.options.nulls_first);
        let top =
            repeated(&first.expr, &sort.input().schema()).map(|column| Top { column, descending, nulls_first, rows });
        Hints { top, ..hints }
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        hints.through(|output| repeated(&projection.expr()[output].expr, &projection.input().schema()))
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        hints.through(|output| Some(filter.projection().as_ref().map_or(output, |kept| kept[output]))).without_top()
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>()
        && !aggregate.group_expr().has_grouping_set()
        && aggregate.limit_options().is_none()
    {
        let keys = aggregate.group_expr().expr();
        hints.through(|output| repeated(&keys.get(output)?.0, &aggregate.input().schema())).without_top()
    } else if TRANSPARENT.contains(&plan.name()) || plan.is::<ScalarSubqueryExec>() {
        hints.without_top()
    } else {
        Hints::default()
    }
}

/// The column whose numbers or strings an expression repeats.
pub fn repeated(expr: &Expression, schema: &Schema) -> Option<usize> {
    let Some(cast) = expr.downcast_ref::<CastExpr>() else { return expr.downcast_ref().map(Column::index) };
    let scale = |data_type: &DataType| match *data_type {
        DataType::Decimal128(_, scale) => Some(scale),
        _ => data_type.is_integer().then_some(0),
    };
    (scale(cast.cast_type())? == scale(&cast.expr().data_type(schema).ok()?)?).then(|| repeated(cast.expr(), schema))?
}
