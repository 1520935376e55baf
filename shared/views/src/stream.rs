//! A view of a topic. Each of its rows comes from one event, and is stored with that event's partition and offset.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::not_impl_err;
use datafusion::error::Result;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, lit};
use mayfly_catalog::{DataFile, Table};
use mayfly_dialect::arrow_type;
use mayfly_storage::StoredTable;

use crate::plans::{at, columns, filter, has_subquery, named, null, over, project, scan};

/// The plan with two more columns: the first two of its table.
pub fn with_origins(plan: &LogicalPlan) -> Result<LogicalPlan> {
    let origins = [0, 1].map(|place| named("origin", place));
    let select = |exprs, input| Projection::try_new(exprs, Arc::new(input)).map(LogicalPlan::Projection);
    match plan {
        _ if plan.expressions().iter().any(has_subquery) => {
            not_impl_err!("a subquery in a materialized view of a topic")
        }
        LogicalPlan::TableScan(_) => {
            let copies = columns(plan)
                .into_iter()
                .zip(origins)
                .map(|(column, origin): (Expr, _)| column.alias(origin.to_string()));
            select(columns(plan).into_iter().chain(copies).collect(), plan.clone())
        }
        LogicalPlan::Projection(it) => select([&it.expr[..], &origins].concat(), with_origins(&it.input)?),
        LogicalPlan::Filter(_) | LogicalPlan::Unnest(_) => over(plan, vec![with_origins(plan.inputs()[0])?]),
        _ => not_impl_err!(
            "a materialized view of a topic can only filter, compute and unnest; do the rest in a view of that"
        ),
    }
}

/// The changes that delete a table's rows from these offsets on. `place` is that of the partition, which the offset follows.
pub fn delete_since(
    table: &Table,
    files: &[Arc<DataFile>],
    place: usize,
    starts: &BTreeMap<i32, i64>,
) -> Result<LogicalPlan> {
    let (all, columns) =
        (scan("stored##", &StoredTable::relation_with_positions(table, files.to_vec()))?, &table.definition.columns);
    let is_later = |(partition, start): (&i32, &i64)| {
        at(place).eq(lit(i64::from(*partition))).and(at(place + 1).gt_eq(lit(*start)))
    };
    let doomed = filter(all, [disjunction(starts.iter().map(is_later)).unwrap_or(lit(false))])?;
    let nothing =
        columns.iter().map(|it| null(&arrow_type(it.sql_type))).chain([Ok(at(columns.len())), null(&DataType::Int64)]);
    project(doomed, nothing.collect::<Result<Vec<_>>>()?)
}
