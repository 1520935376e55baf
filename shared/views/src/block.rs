//! A plan that only joins, filters and computes, as a list of tables and a list of conditions. Two that differ in the
//! order or the nesting of their parts have the same lists.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinType};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use mayfly_storage::StoredTable;

use crate::plans::{has_subquery, inline};

/// Its expressions name each table by a number.
#[derive(Default)]
pub struct Block<'p> {
    pub tables: Vec<&'p StoredTable>,
    pub conditions: Vec<Expr>,
    /// One for each of the plan's.
    pub columns: Vec<Expr>,
    /// Equal values of these may differ, as 0 and -0 do.
    floats: Vec<Expr>,
}

/// Sets of columns that have the very same value in each row. Each column is given with the first of its set.
#[derive(Default)]
pub struct Classes(HashMap<Expr, Expr>);

impl<'p> Block<'p> {
    /// `number` gives the number of the table at each place.
    pub fn of(plan: &'p LogicalPlan, number: &dyn Fn(usize) -> usize) -> Option<Self> {
        let mut block = Self::default();
        block.columns = block.take_apart(plan, number)?;
        Some(block)
    }

    /// The pair of columns, if the condition says that they are the same.
    pub fn equated<'e>(&self, condition: &'e Expr) -> Option<(&'e Expr, &'e Expr)> {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else { return None };
        let is_pair = left.try_as_col().is_some() && right.try_as_col().is_some() && left != right;
        (is_pair && !self.floats.contains(left)).then_some((left, right))
    }

    pub fn classes(&self) -> Classes {
        let mut classes = Classes::default();
        for (left, right) in self.conditions.iter().filter_map(|condition| self.equated(condition)) {
            let (first, old) = (classes.first(left).clone(), classes.first(right).clone());
            classes.0.values_mut().filter(|own| **own == old).for_each(|own| *own = first.clone());
            classes.0.insert(old, first);
        }
        classes
    }

    /// The conditions that read only the table of this number.
    pub fn conditions_on(&self, number: usize) -> Vec<Expr> {
        let is_own = |column: &&Column| column.relation.as_ref().is_some_and(|it| it.table() == number.to_string());
        self.conditions.iter().filter(|condition| condition.column_refs().iter().all(is_own)).cloned().collect()
    }

    fn take_apart(&mut self, plan: &'p LogicalPlan, number: &dyn Fn(usize) -> usize) -> Option<Vec<Expr>> {
        let (exprs, schema, below) = match plan {
            LogicalPlan::TableScan(scan) => {
                let name = number(self.tables.len()).to_string();
                self.tables.push(StoredTable::of(scan)?);
                let columns = scan.projected_schema.fields().iter().map(|field| {
                    let column = Expr::Column(Column::new(Some(name.as_str()), field.name()));
                    self.floats.extend(DataType::is_floating(field.data_type()).then(|| column.clone()));
                    column
                });
                return Some(columns.collect());
            }
            LogicalPlan::Projection(it) => (&it.expr[..], it.input.schema(), self.take_apart(&it.input, number)?),
            LogicalPlan::Filter(it) => {
                (std::slice::from_ref(&it.predicate), it.input.schema(), self.take_apart(&it.input, number)?)
            }
            LogicalPlan::Join(it) if it.join_type == JoinType::Inner && it.on.is_empty() => {
                let sides = [self.take_apart(&it.left, number)?, self.take_apart(&it.right, number)?];
                (it.filter.as_slice(), &it.schema, sides.concat())
            }
            _ => return None,
        };
        let inlined = |expr| inline(expr, schema, &below).ok().filter(|_| is_plain(expr));
        let exprs: Vec<Expr> = exprs.iter().map(inlined).collect::<Option<_>>()?;
        if let LogicalPlan::Projection(_) = plan {
            return Some(exprs);
        }
        self.conditions.extend(exprs.into_iter().flat_map(split_conjunction_owned));
        Some(below)
    }
}

impl Classes {
    pub fn first<'e>(&'e self, column: &'e Expr) -> &'e Expr {
        self.0.get(column).unwrap_or(column)
    }

    /// One spelling for an expression, whichever of the same columns it reads and whichever way round it compares.
    pub fn spell(&self, expr: &Expr) -> Option<Expr> {
        use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        let respell = |node: Expr| {
            Ok(match node {
                Expr::Column(_) => Transformed::yes(self.first(&node).clone()),
                Expr::BinaryExpr(BinaryExpr { left, op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq), right })
                    if right.as_literal().is_none() && right < left =>
                {
                    Transformed::yes(Expr::BinaryExpr(BinaryExpr::new(right, op.swap().unwrap_or(op), left)))
                }
                _ => Transformed::no(node),
            })
        };
        expr.clone().transform_up(respell).ok().map(|it| it.data)
    }
}

/// Whether it has the same value wherever and however often it is computed for a row.
pub fn is_plain(expr: &Expr) -> bool {
    !expr.is_volatile() && !has_subquery(expr) && !expr.contains_outer()
}
