//! Outer joins that are written in WHERE, with `(+)` after the columns of the table that may have no match.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan, Operator};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};
use mayfly_catalog::{Error, Result};

use super::from::join;
use super::scope::Scope;
use super::{Binder, Rows};
use crate::IntoSql;
use crate::error::syntax;
use crate::grammar::search::own_nodes;
use crate::rules::conditional::balanced;
use crate::rules::shields::separate_lists;

/// An item of FROM.
struct Item {
    plan: Arc<LogicalPlan>,
    /// The terms in which its columns are marked.
    conditions: Vec<Expr>,
    /// The other items that those read.
    partners: BTreeSet<usize>,
}

impl Binder<'_> {
    /// Joins the items of FROM, which `rows` has as a cross product, as the marks say. Also gives the terms of WHERE
    /// that are left.
    pub(super) fn marked_joins<'q>(
        &mut self,
        rows: Rows,
        select: &'q ast::Select,
        outer: Option<&Scope>,
    ) -> Result<(Rows, Vec<&'q ast::Expr>)> {
        let Some(whole) = select.selection.as_ref().filter(|whole| !marks(whole).is_empty()) else {
            return Ok((rows, select.selection.iter().collect()));
        };
        let (marked, rest): (Vec<_>, Vec<_>) = terms(whole).into_iter().partition(|term| !marks(term).is_empty());
        let mut items = items(&rows.plan, select.from.len())?;
        let scope = Scope { reads_marks: true, ..Scope::of(&rows, outer) };
        let mut filters = Vec::new();
        for term in marked {
            check_operators(term)?;
            let condition = self.plain_condition(term, &scope, "WHERE")?;
            let columns = self.exprs(&marks(term), &scope)?;
            let optional: BTreeSet<usize> = columns.iter().flat_map(|marked| read_by(&marked.expr, &items)).collect();
            match Vec::from_iter(optional)[..] {
                [] => filters.push(condition),
                [place] => {
                    let partners = read_by(&condition, &items).into_iter().filter(|other| *other != place);
                    items[place].partners.extend(partners);
                    items[place].conditions.push(condition);
                }
                _ => return Err(syntax("a condition can have (+) on the columns of only one table")),
            }
        }

        let (mut plan, mut joined) = (None, BTreeSet::new());
        while joined.len() < items.len() {
            let ready =
                (0..items.len()).filter(|place| !joined.contains(place) && items[*place].partners.is_subset(&joined));
            let place = ready.min_by_key(|place| !items[*place].partners.is_empty());
            let place = place.ok_or_else(|| syntax("with (+), two tables cannot each be optional to the other"))?;
            let (item, conditions) = (items[place].plan.clone(), std::mem::take(&mut items[place].conditions));
            // A mark that joins its table to no other means nothing.
            let (kind, on) = if items[place].partners.is_empty() {
                filters.extend(conditions);
                (JoinType::Inner, None)
            } else {
                (JoinType::Left, Some(separate_lists(balanced(conditions, Operator::And), true)?))
            };
            plan = Some(match plan {
                Some(earlier) => Arc::new(join(earlier, item, kind, Vec::new(), on).sql()?),
                None => item,
            });
            joined.insert(place);
        }
        let rows = Rows { plan: plan.unwrap_or_else(|| rows.plan.clone()), ..rows };
        Ok((filters.into_iter().try_fold(rows, Rows::filter)?, rest))
    }
}

fn marks(condition: &ast::Expr) -> Vec<ast::Expr> {
    own_nodes(condition, |node| matches!(node, ast::Expr::OuterJoin(_)))
}

/// What is joined by AND, in order.
fn terms(condition: &ast::Expr) -> Vec<&ast::Expr> {
    let (mut terms, mut pending) = (Vec::new(), vec![condition]);
    while let Some(next) = pending.pop() {
        match next {
            ast::Expr::BinaryOp { left, op: BinaryOperator::And, right } => pending.extend([&**right, left]),
            ast::Expr::Nested(inner) => pending.push(inner),
            term => terms.push(term),
        }
    }
    terms
}

fn check_operators(term: &ast::Expr) -> Result<()> {
    use ast::Expr::{BinaryOp, InList, InSubquery};
    let choices = own_nodes(term, |node| {
        matches!(node, BinaryOp { op: BinaryOperator::Or, .. } | InList { .. } | InSubquery { .. })
    });
    match choices.iter().all(|choice| marks(choice).is_empty()) {
        true => Ok(()),
        false => Err(syntax("the outer join operator (+) cannot be in an operand of OR or IN; write LEFT JOIN")),
    }
}

fn items(mut product: &Arc<LogicalPlan>, count: usize) -> Result<Vec<Item>> {
    let mut plans = Vec::new();
    for _ in 1..count {
        let LogicalPlan::Join(Join { left, right, join_type: JoinType::Inner, filter: None, .. }) = product.as_ref()
        else {
            return Err(Error::unsupported("(+) beside a lateral item of FROM"));
        };
        plans.push(right);
        product = left;
    }
    let item = |plan: &Arc<LogicalPlan>| Item { plan: plan.clone(), conditions: Vec::new(), partners: BTreeSet::new() };
    Ok([product].into_iter().chain(plans.into_iter().rev()).map(item).collect())
}

fn read_by(expr: &Expr, items: &[Item]) -> Vec<usize> {
    let place = |read| items.iter().position(|item| item.plan.schema().has_column(read));
    expr.column_refs().into_iter().filter_map(place).collect()
}
