//! Building plans. Those made here name their columns by position, so any two of one width can be united.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinType, NullEquality, ScalarValue, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{
    Case, Expr, Filter, Join, JoinConstraint, LogicalPlan, LogicalPlanBuilder, Projection, Union, lit,
};
use mayfly_dialect::Relation;
use mayfly_storage::StoredTable;

/// The scans of stored tables, those in subqueries too.
pub fn stored_tables<T>(plan: &LogicalPlan, take: impl Fn(&StoredTable) -> T) -> Vec<T> {
    let mut found = Vec::new();
    // The closure cannot fail.
    let _ = plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            found.extend(StoredTable::of(scan).map(&take));
        }
        Ok(TreeNodeRecursion::Continue)
    });
    found
}

/// The column at a place of a plan that [`project`] has made.
pub fn at(place: usize) -> Expr {
    named("place", place)
}

pub fn named(kind: &str, place: usize) -> Expr {
    Expr::Column(Column::new_unqualified(format!("{kind}##{place}")))
}

pub fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

pub fn project(input: LogicalPlan, exprs: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    project_as("place", input, exprs)
}

/// For one side of a join, whose other side is named by place.
pub fn project_as(kind: &str, input: LogicalPlan, exprs: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    let names = (0..).filter_map(|place| named(kind, place).try_as_col().cloned());
    rename(input, exprs, names)
}

pub fn rename(
    input: LogicalPlan,
    exprs: impl IntoIterator<Item = Expr>,
    names: impl IntoIterator<Item = Column>,
) -> Result<LogicalPlan> {
    let exprs = exprs.into_iter().zip(names).map(|(expr, name)| match expr.try_as_col() == Some(&name) {
        true => expr,
        false => expr.alias_qualified(name.relation, name.name),
    });
    Projection::try_new(exprs.collect(), Arc::new(input)).map(LogicalPlan::Projection)
}

pub fn filter(input: LogicalPlan, conditions: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    conditions.into_iter().try_fold(input, |input, it| Filter::try_new(it, Arc::new(input)).map(LogicalPlan::Filter))
}

/// There is at least one input.
pub fn union(inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    match <[LogicalPlan; 1]>::try_from(inputs) {
        Ok([only]) => Ok(only),
        Err(inputs) => {
            Union::try_new_with_loose_types(inputs.into_iter().map(Arc::new).collect()).map(LogicalPlan::Union)
        }
    }
}

pub fn join(
    (left, right): (LogicalPlan, LogicalPlan),
    kind: JoinType,
    keys: Vec<(Expr, Expr)>,
    nulls: NullEquality,
) -> Result<LogicalPlan> {
    Join::try_new(Arc::new(left), Arc::new(right), keys, None, kind, JoinConstraint::On, nulls, false)
        .map(LogicalPlan::Join)
}

/// All of a view's stored columns, named by place.
pub fn scan(name: &str, relation: &Relation) -> Result<LogicalPlan> {
    let source = provider_as_source(relation.provider.clone());
    let scan = LogicalPlanBuilder::scan(TableReference::bare(name), source, None)?.build()?;
    project(scan.clone(), columns(&scan))
}

/// The same node over other inputs, whose columns may be NULL where the old ones' could not.
pub fn over(node: &LogicalPlan, inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    if let LogicalPlan::Union(_) = node {
        return union(inputs);
    }
    let mut inputs = inputs.into_iter();
    node.clone().map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?.data.recompute_schema()
}

/// `expr` with `values` in place of the columns of `schema`.
pub fn inline(expr: &Expr, schema: &DFSchema, values: &[Expr]) -> Result<Expr> {
    let replace = |node| match node {
        Expr::Column(column) => Ok(Transformed::yes(values[schema.index_of_column(&column)?].clone())),
        Expr::Alias(alias) => Ok(Transformed::yes(*alias.expr)),
        _ => Ok(Transformed::no(node)),
    };
    Ok(expr.clone().transform_up(replace)?.data)
}

/// `value` is computed only where `condition` holds. DataFusion would take a plain boolean CASE apart.
pub fn when(condition: Expr, value: Expr, otherwise: Option<Expr>) -> Expr {
    let branch = (Box::new(condition), Box::new(value));
    Expr::Case(Case::new(Some(Box::new(lit(true))), vec![branch], otherwise.map(Box::new)))
}

pub fn null(data_type: &DataType) -> Result<Expr> {
    ScalarValue::try_new_null(data_type).map(lit)
}

pub fn has(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|node| Ok(test(node))).unwrap_or(true)
}

pub fn has_subquery(expr: &Expr) -> bool {
    has(expr, |node| {
        matches!(node, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::SetComparison(_))
    })
}
