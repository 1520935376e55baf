//! A digest of all that decides a view's stored rows, other than its tables' rows.
//!
//! The same text is bound differently once a column has values with trailing blanks, say, or by another release. Rows
//! that one plan has made are never changed by another. Names have no part in it, and nor have unused columns.

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use mayfly_catalog::checksum;
use mayfly_storage::StoredTable;

use crate::definition::bare;

/// For a view that has a [`Definition`](crate::Definition). `texts` are digests of the other views that it reads through.
pub fn fingerprint(plan: &LogicalPlan, texts: &[u64]) -> Result<u64> {
    let mut facts = vec![digest((env!("CARGO_PKG_VERSION"), arrow::ARROW_VERSION, texts))];
    let columns = describe(&bare(plan)?, &mut facts)?;
    Ok(digest((facts, columns)))
}

/// Notes what decides the plan's rows, and gives a digest of each of its columns.
fn describe(plan: &LogicalPlan, facts: &mut Vec<u64>) -> Result<Vec<u64>> {
    if let LogicalPlan::TableScan(scan) = plan
        && let Some(stored) = StoredTable::of(scan)
    {
        let (table, place) = (stored.table(), facts.len());
        facts.push(digest(table.id));
        let columns = table.definition.columns.iter();
        return Ok(columns.map(|it| digest((place, it.id, it.sql_type, it.not_null, &it.initial))).collect());
    }
    let inputs = plan.inputs();
    let below: Vec<Vec<u64>> = inputs.iter().map(|input| describe(input, facts)).collect::<Result<_>>()?;
    let of_column = |column: &Column| {
        let mut sides = inputs.iter().zip(&below);
        sides.find_map(|(input, own)| Some(own[input.schema().maybe_index_of_column(column)?])).unwrap_or_default()
    };
    let replace = |node: Expr| {
        Ok(match node {
            Expr::Column(column) => Transformed::yes(lit(of_column(&column))),
            Expr::Alias(alias) => Transformed::yes(*alias.expr),
            _ => Transformed::no(node),
        })
    };
    let exprs = plan.expressions().into_iter().map(|expr| match expr.unalias() {
        Expr::Column(column) => Ok(of_column(&column)),
        expr => Ok(digest(expr.transform_up(replace)?.data.to_string())),
    });
    let exprs: Vec<u64> = exprs.collect::<Result<_>>()?;
    if let LogicalPlan::Projection(_) = plan {
        return Ok(exprs);
    }
    facts.push(digest((inputs.len(), &exprs)));
    let places = 0..plan.schema().fields().len();
    Ok(match plan {
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) => below.concat(),
        LogicalPlan::Union(_) => places.map(|at| digest(below.iter().map(|arm| arm[at]).collect::<Vec<_>>())).collect(),
        _ => places.map(|at| digest((facts.len(), at))).collect(),
    })
}

fn digest(value: impl std::fmt::Debug) -> u64 {
    checksum(format!("{value:?}").as_bytes())
}
