//! Comparisons of several values at once.

use datafusion::logical_expr::{Expr, Operator};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};
use itertools::Itertools;
use mayfly_catalog::{Error, Result};

use super::Binder;
use super::expr::{comparison, not_if};
use super::scope::Scope;
use crate::rules::Typed;
use crate::rules::compare::{compare, rows_equal};
use crate::rules::conditional::balanced;

impl Binder<'_> {
    /// `(a, b) < (1, 2)` and the like. The first pair that differs decides the order.
    pub(super) fn compare_rows(
        &mut self,
        left: &ast::Expr,
        op: &BinaryOperator,
        right: &ast::Expr,
        scope: &Scope,
    ) -> Result<Typed> {
        let op = comparison(op).ok_or_else(|| Error::unsupported(format!("the operator {op} on a row of values")))?;
        let [left, right] = [left, right].map(|side| match side {
            ast::Expr::Tuple(values) => self.exprs(values, scope),
            ast::Expr::Subquery(query) => self.row_subquery(query, scope),
            value => self.exprs([value], scope),
        });
        let (left, right) = (left?, right?);
        let mut tests = Vec::new();
        let equal = rows_equal(left.clone(), right.clone())?;
        for (at, (one, other)) in left.iter().cloned().zip(right.iter().cloned()).enumerate() {
            let strict = match op {
                Operator::Eq | Operator::NotEq => return Ok(Typed::boolean(not_if(op == Operator::NotEq, equal))),
                Operator::Lt | Operator::LtEq => Operator::Lt,
                Operator::Gt | Operator::GtEq => Operator::Gt,
                _ => {
                    tests.push(compare(one, Operator::IsDistinctFrom, other)?);
                    continue;
                }
            };
            let tied = Typed::boolean(rows_equal(left[..at].to_vec(), right[..at].to_vec())?);
            self.cost.charge_copy(&tied)?;
            tests.push(tied.expr.and(compare(one, strict, other)?));
        }
        tests.extend(matches!(op, Operator::LtEq | Operator::GtEq).then_some(equal));
        Ok(Typed::boolean(not_if(op == Operator::IsNotDistinctFrom, balanced(tests, Operator::Or))))
    }

    /// `(a, b) IN ((1, 2), (3, 4))`.
    pub(super) fn row_in_list(&mut self, row: &[ast::Expr], list: &[ast::Expr], scope: &Scope) -> Result<Expr> {
        let row = self.exprs(row, scope)?;
        let tests = list.iter().map(|item| {
            row.iter().try_for_each(|value| self.cost.charge_copy(value))?;
            let items = if let ast::Expr::Tuple(items) = item { items } else { std::slice::from_ref(item) };
            rows_equal(row.clone(), self.exprs(items, scope)?)
        });
        Ok(balanced(tests.try_collect()?, Operator::Or))
    }
}
