//! TOP, LIMIT, OFFSET and FETCH.

use datafusion::logical_expr::{Limit, LogicalPlan, Sort, lit};
use datafusion::sql::sqlparser::ast::{self, LimitClause, TopQuantity};
use mayfly_catalog::{Error, Result, SqlState, SqlType};

use super::scope::Scope;
use super::{Binder, Rows, refuse};
use crate::IntoSql;
use crate::error::syntax;
use crate::functions::ROW_COUNT;
use crate::rules::Typed;

/// Keeps the sum of a limit and an offset in range.
const MAX_COUNT: i64 = i64::MAX / 4;

impl Binder<'_> {
    /// A constant number of rows, or `None` for NULL.
    pub(super) fn row_count(&mut self, syntax: &ast::Expr, what: &str) -> Result<Option<usize>> {
        let count = self.count(syntax, what, None)?;
        if count.constant().is_none() {
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("{what} must be a constant")));
        }
        Ok(count.constant_integer().map(|count| count.min(MAX_COUNT) as usize))
    }

    pub(super) fn limit(
        &mut self,
        rows: Rows,
        top: Option<&ast::Top>,
        clause: Option<&LimitClause>,
        fetch: Option<&ast::Fetch>,
        outer: Option<&Scope>,
    ) -> Result<Rows> {
        let (limit, offset) = match clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref())
            }
            Some(_) => return Err(Error::unsupported("this form of LIMIT")),
        };
        let options =
            top.map(|top| (top.with_ties, top.percent)).or(fetch.map(|fetch| (fetch.with_ties, fetch.percent)));
        refuse(&[
            (options.is_some_and(|(ties, _)| ties), "WITH TIES"),
            (options.is_some_and(|(_, percent)| percent), "PERCENT"),
        ])?;
        let constant = |count: u64| Typed::literal(count.min(MAX_COUNT as u64) as i64, SqlType::BigInt);
        let count = match (top.map(|top| top.quantity.as_ref()), limit, fetch.map(|fetch| fetch.quantity.as_ref())) {
            (None, None, None) => Typed::null(SqlType::BigInt),
            (Some(Some(TopQuantity::Constant(count))), None, None) => constant(*count),
            (Some(Some(TopQuantity::Expr(count))), None, None)
            | (None, Some(count), None)
            | (None, None, Some(Some(count))) => self.count(count, "LIMIT", outer)?,
            (None, None, Some(None)) => constant(1),
            _ => return Err(syntax("a query can have only one of TOP, LIMIT and FETCH")),
        };
        let skip =
            offset.map_or(Ok(Typed::null(SqlType::BigInt)), |offset| self.count(&offset.value, "OFFSET", outer))?;
        if count.constant().is_none() || skip.constant().is_none() {
            return self.computed_limit(rows, skip, count);
        }
        match [skip, count].map(|count| count.constant_integer().map(|count| Box::new(lit(count.min(MAX_COUNT))))) {
            [None, None] => Ok(rows),
            [skip, fetch] => rows.then(|input| Ok(LogicalPlan::Limit(Limit { skip, fetch, input }))),
        }
    }

    fn count(&mut self, syntax: &ast::Expr, what: &str, outer: Option<&Scope>) -> Result<Typed> {
        let value = self.plain_expr(syntax, &Scope { outer, ..Scope::default() }, what)?;
        let is_steady = value.can_become(SqlType::BigInt) && !value.expr.is_volatile();
        match is_steady.then(|| value.coerce(SqlType::BigInt)).transpose()? {
            Some(count) if count.constant_integer().is_none_or(|count| count >= 0) => Ok(count),
            _ => Err(Error::new(
                SqlState::INVALID_PARAMETER_VALUE,
                format!("{what} must be an integer that is neither negative nor random"),
            )),
        }
    }

    /// For counts that come from a subquery or from an enclosing query. A NULL is as if the clause were absent.
    fn computed_limit(&mut self, rows: Rows, skip: Typed, count: Typed) -> Result<Rows> {
        let (input, order) = match rows.plan.as_ref() {
            LogicalPlan::Sort(sort) => (sort.input.clone(), sort.expr.clone()),
            _ => (rows.plan.clone(), Vec::new()),
        };
        let (plan, number) = self.numbered(input, Vec::new(), order).sql()?;
        let checked = |count, absent: i64| {
            ROW_COUNT.apply([count, Typed::literal(absent, SqlType::BigInt)], SqlType::BigInt).expr
        };
        let place = number.clone() - checked(skip, 0);
        let kept =
            Rows { plan, ..rows }.filter(place.clone().gt(lit(0i64)).and(place.lt_eq(checked(count, i64::MAX))))?;
        let expr = vec![number.sort(true, false)];
        kept.then(|input| Ok(LogicalPlan::Sort(Sort { expr, input, fetch: None })))
    }
}
