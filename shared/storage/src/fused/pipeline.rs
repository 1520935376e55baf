//! A partial aggregate and all beneath it, as expressions over the scan's columns.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::Plan;
use super::like::fast_like;
use crate::ScanExec;

pub type Expression = Arc<dyn PhysicalExpr>;

/// The most operators and columns in one expression, once the projections beneath it are written out in it.
const MAX_EXPRESSION_NODES: usize = 1000;

pub struct Pipeline {
    pub scan: ScanExec,
    /// In the order in which they apply.
    pub filters: Vec<Expression>,
    pub keys: Vec<Expression>,
    pub aggregates: Vec<Call>,
    pub input: SchemaRef,
    /// The keys, then each aggregate's state.
    pub output: SchemaRef,
}

pub struct Call {
    pub function: AggregateUDF,
    pub argument: Expression,
    pub filter: Option<Expression>,
}

/// An operator's output columns, each with its number of nodes.
type Columns = Vec<(Expression, usize)>;

impl Pipeline {
    pub fn of(plan: &Plan) -> Option<Pipeline> {
        let aggregate = plan.downcast_ref::<AggregateExec>()?;
        let keys = aggregate.group_expr();
        (*aggregate.mode() == AggregateMode::Partial && !keys.has_grouping_set()).then_some(())?;
        let mut filters = Vec::new();
        let (scan, columns) = flatten(aggregate.input(), &mut filters)?;
        // The kernels would take a Variant's pages for those of a VARBYTE.
        (!scan.reads_super()).then_some(())?;
        let over_scan = |expr: &Expression| Some(inline(expr, &columns)?.0);
        let calls = aggregate.aggr_expr().iter().zip(aggregate.filter_expr()).map(|(call, filter)| {
            let [argument] = &call.expressions()[..] else { return None };
            (!call.is_distinct() && call.order_bys().is_empty()).then_some(())?;
            let filter = match filter {
                Some(filter) => Some(over_scan(filter)?),
                None => None,
            };
            Some(Call { function: call.fun().clone(), argument: over_scan(argument)?, filter })
        });
        Some(Pipeline {
            input: scan.schema(),
            scan,
            filters,
            keys: keys.expr().iter().map(|(key, _)| over_scan(key)).collect::<Option<_>>()?,
            aggregates: calls.collect::<Option<_>>()?,
            output: plan.schema(),
        })
    }
}

/// The column that an expression is, if it is one.
pub fn scanned_column(expr: &Expression) -> Option<usize> {
    expr.downcast_ref().map(Column::index)
}

/// The scan beneath some projections and filters, and their output. Their conditions are added to `filters`.
pub fn flatten(plan: &Plan, filters: &mut Vec<Expression>) -> Option<(ScanExec, Columns)> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        let schema = scan.schema();
        let fields = schema.fields().iter().enumerate();
        return Some((
            scan.clone(),
            fields.map(|(at, field)| (Arc::new(Column::new(field.name(), at)) as _, 1)).collect(),
        ));
    }
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let (scan, columns) = flatten(projection.input(), filters)?;
        return Some((scan, projection.expr().iter().map(|item| inline(&item.expr, &columns)).collect::<Option<_>>()?));
    }
    let filter = plan.downcast_ref::<FilterExec>().filter(|filter| filter.fetch().is_none())?;
    let (scan, columns) = flatten(filter.input(), filters)?;
    filters.push(inline(filter.predicate(), &columns)?.0);
    match filter.projection() {
        Some(kept) => Some((scan, kept.iter().map(|&at| columns[at].clone()).collect())),
        None => Some((scan, columns)),
    }
}

fn inline(expr: &Expression, columns: &Columns) -> Option<(Expression, usize)> {
    if let Some(column) = expr.downcast_ref::<Column>() {
        return columns.get(column.index()).cloned();
    }
    if expr.is_volatile_node() {
        return None;
    }
    if expr.children().is_empty() {
        return Some((expr.clone(), usize::from(!expr.is::<Literal>())));
    }
    let children = expr.children().into_iter().map(|child| inline(child, columns));
    let (children, sizes): (Vec<_>, Vec<_>) = children.collect::<Option<_>>()?;
    let size = 1 + sizes.iter().sum::<usize>();
    (size <= MAX_EXPRESSION_NODES).then_some(())?;
    Some((fast_like(expr.clone().with_new_children(children).ok()?), size))
}
