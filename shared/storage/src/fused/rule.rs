//! Where fused scans go in a plan.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};

use super::derived::Derived;
use super::{FusedScanExec, Plan};

/// The kernels number every entry of every dictionary, whichever rows count. That pays only if strings come back often.
const MAX_WORDS: usize = 1 << 15;

/// Fuses each first-stage aggregate that has only projections and filters between it and a scan. It must run last.
#[derive(Debug)]
pub struct FuseScans;

impl PhysicalOptimizerRule for FuseScans {
    fn name(&self) -> &str {
        "fuse_scans"
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(|node| Ok(fuse(&node)?.map_or(Transformed::no(node), Transformed::yes))).data()
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn fuse(node: &Plan) -> Result<Option<Plan>> {
    let Some(aggregate) = node.downcast_ref::<AggregateExec>() else { return Ok(None) };
    // DISTINCT with a LIMIT stops at the first few rows, which no full scan can beat.
    let stops_early = aggregate.limit_options().is_some_and(|limit| limit.descending().is_none());
    let last_mode = match aggregate.mode() {
        _ if stops_early && aggregate.aggr_expr().is_empty() => return Ok(None),
        AggregateMode::Partial => None,
        AggregateMode::Single => Some(AggregateMode::Final),
        AggregateMode::SinglePartitioned => Some(AggregateMode::FinalPartitioned),
        _ => return Ok(None),
    };
    let stage = |mode, keys, filters, input| {
        AggregateExec::try_new(mode, keys, aggregate.aggr_expr().to_vec(), filters, input, aggregate.input_schema())
    };
    let (keys, input) = (aggregate.group_expr(), without_round_robin(aggregate.input())?);
    let partial: Plan = Arc::new(stage(AggregateMode::Partial, keys.clone(), aggregate.filter_expr().to_vec(), input)?);
    let Some(fused) = FusedScanExec::new(&partial).filter(|fused| !has_too_many_words(fused)) else { return Ok(None) };
    let Some(last_mode) = last_mode else {
        return Ok((fused.schema() == node.schema()).then(|| Arc::new(fused) as Plan));
    };
    let last = stage(last_mode, keys.as_final(), vec![None; aggregate.aggr_expr().len()], Arc::new(fused))?;
    Ok((last.schema() == node.schema()).then(|| Arc::new(last.with_limit_options(aggregate.limit_options())) as Plan))
}

/// Whether it would number the strings of a column that has a great many. A function's results may be far fewer.
fn has_too_many_words(fused: &FusedScanExec) -> bool {
    let is_whole = |Derived { expr, .. }: &Derived| {
        expr.children().is_empty()
            || expr.downcast_ref::<ScalarFunctionExpr>().is_some_and(|it| it.name() == "trim_blanks")
    };
    let numbered = fused.translation.derived.iter().filter(|it| it.vocabulary.is_some() && is_whole(it));
    let mut columns =
        numbered.filter_map(|it| Some(&fused.scan.statistics.column_statistics[it.source.as_ref()?.column]));
    columns.any(|column| column.distinct_count.get_value().is_some_and(|count| *count > MAX_WORDS))
}

/// A scan too small to split has its batches dealt out among the cores. The kernels are faster on one.
fn without_round_robin(plan: &Plan) -> Result<Plan> {
    if let Some(repartition) = plan.downcast_ref::<RepartitionExec>()
        && let Partitioning::RoundRobinBatch(_) = repartition.partitioning()
    {
        return without_round_robin(repartition.input());
    }
    if plan.is::<FilterExec>() || plan.is::<ProjectionExec>() {
        return replace_children_if_necessary(plan.clone(), vec![without_round_robin(plan.children()[0])?]);
    }
    Ok(plan.clone())
}
