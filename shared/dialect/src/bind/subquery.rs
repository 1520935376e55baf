//! Subqueries in expressions.
//!
//! Each becomes a total over the subquery's rows, or a test of whether it has any. If it is not correlated DataFusion
//! runs it first, once. Otherwise [`correlation`](super::correlation) makes a join of it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField};
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::expr::Exists;
use datafusion::logical_expr::{Expr, ExprSchemable, Limit, LogicalPlan, Operator, Subquery, binary_expr, lit};
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlType};

use super::correlation::{self, Correlated, has_one_row, is_correlated};
use super::cost::{Spent, visit};
use super::expr::not_if;
use super::grouping::Grouping;
use super::scope::{Field, Scope};
use super::{Binder, Rows};
use crate::aggregates::{aggregate, representative};
use crate::error::syntax;
use crate::functions::ONLY_ROW;
use crate::functions::keys::FENCE;
use crate::rules::compare::{keys_of, rows_equal};
use crate::rules::conditional::{balanced, case};
use crate::rules::{Origin, Typed};
use crate::{IntoDataFusion, IntoSql};

/// Where in a condition an expression is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Position {
    /// Under nothing but AND and OR, where NULL and false both reject the row.
    Filtering,
    Value,
}

/// A subquery's rows, and what each use of them adds to the plan.
#[derive(Clone)]
pub(super) struct Inner {
    pub rows: Rows,
    cost: Spent,
}

impl Inner {
    pub(super) fn value(&self) -> Result<Typed> {
        match self.rows.fields.as_slice() {
            [only] => Ok(only.value.clone()),
            _ => Err(syntax("this subquery must return only one column")),
        }
    }

    fn filtered(&self, condition: Expr) -> Result<Self> {
        Ok(Self { rows: self.rows.clone().filter(condition)?, cost: self.cost })
    }
}

/// What a parameter stands for, if that is more than a column of its name.
pub(super) struct Argument {
    /// The level of the query that computes it.
    level: usize,
    value: Expr,
}

impl Binder<'_> {
    pub(super) fn scalar_subquery(&mut self, query: &ast::Query, scope: &Scope) -> Result<Typed> {
        let inner = self.inner(query, scope)?;
        self.only_value(inner, scope)
    }

    /// The same for a subquery that stands for a row of several values.
    pub(super) fn row_subquery(&mut self, query: &ast::Query, scope: &Scope) -> Result<Vec<Typed>> {
        let mut inner = self.inner(query, scope)?;
        inner.rows.plan = self.repeatable(inner.rows.plan);
        let value = |field: &Field| {
            let rows = self.project(inner.rows.clone(), vec![field.clone()], true)?;
            self.only_value(Inner { rows, cost: inner.cost }, scope)
        };
        inner.rows.fields.iter().map(value).collect()
    }

    fn only_value(&mut self, mut inner: Inner, scope: &Scope) -> Result<Typed> {
        let value = inner.value()?;
        let result = if !is_correlated(&inner.rows.plan) {
            // DataFusion forgets that a column without NULLs gives one when there is no row.
            if !value.expr.nullable(inner.rows.plan.schema()).sql()? {
                let nullable = Field::new("value", FENCE.apply([value.clone()], value.sql_type));
                inner.rows = self.project(inner.rows, vec![nullable], true)?;
            }
            self.value_of(&inner, &value, scope)?
        } else if has_one_row(&inner.rows.plan) {
            self.value_of(&inner, &value, scope)?
        } else {
            // DataFusion's MIN does not always give back an infinity or a NaN.
            let any = match value.sql_type {
                SqlType::Real | SqlType::Double => value.with_expr(first_value_udaf().call(vec![value.expr.clone()])),
                _ => representative(&value),
            };
            let only = ONLY_ROW.apply([any, aggregate("count", Typed::integer(1))?], value.sql_type);
            self.summary(&inner, value.with_expr(only.expr), scope)?
        };
        if result.origin == Origin::Quoted { result.into_text() } else { Ok(result) }
    }

    pub(super) fn exists(&mut self, query: &ast::Query, negated: bool, scope: &Scope) -> Result<Expr> {
        let mut inner = self.inner(query, scope)?;
        inner.rows.plan = without_outputs(&inner.rows.plan);
        Ok(not_if(negated, self.has_rows(&inner, scope)?))
    }

    /// `value op ANY (query)`, or its negation. IN is `= ANY`.
    pub(super) fn any_row(
        &mut self,
        value: &ast::Expr,
        op: Operator,
        query: &ast::Query,
        negated: bool,
        scope: &Scope,
        position: Position,
    ) -> Result<Expr> {
        let mut inner = self.inner(query, scope)?;
        inner.rows.plan = self.repeatable(inner.rows.plan);
        let tells_null_from_false = position == Position::Value || negated;
        let (hit, doubts) = match (value, op) {
            (ast::Expr::Tuple(row), Operator::Eq) => self.any_equal_row(row, &inner, scope, tells_null_from_false)?,
            _ => self.any_value(value, op, inner, scope, tells_null_from_false)?,
        };
        // Without a hit, the answer is NULL if any comparison was. Neither test is ever NULL itself.
        match doubts.into_iter().reduce(Expr::or) {
            Some(unknown) if position == Position::Value => {
                let branches = vec![(hit, Typed::boolean(lit(!negated))), (unknown, Typed::null(SqlType::Boolean))];
                Ok(case(branches, Typed::boolean(lit(negated)), "IN")?.expr)
            }
            Some(unknown) => Ok((!hit).and(!unknown)),
            None => Ok(not_if(negated, hit)),
        }
    }

    /// An aggregate that reads only the columns of an enclosing query belongs to that query.
    pub(super) fn outer_aggregate(&mut self, call: Typed, scope: &Scope) -> Result<Typed> {
        let is_read = |owner: &&Scope| call.expr.exists(|node| Ok(owner.own_column(node).is_some())).unwrap_or(false);
        let owner = std::iter::successors(scope.outer, |scope| scope.outer).find(is_read);
        let owner = owner.ok_or_else(|| Error::unsupported("an aggregate of an enclosing query's aggregate"))?;
        let value = call
            .expr
            .clone()
            .transform(|node| Ok(owner.own_column(&node).map_or(Transformed::no(node), Transformed::yes)));
        self.parameter(call.with_expr(value.sql()?.data), owner)
    }

    /// Computes the operands of the nodes that `is_call` picks before those nodes, if they hold correlated subqueries.
    pub(super) fn hoist_subqueries(
        &mut self,
        rows: Rows,
        exprs: &mut [&mut Expr],
        is_call: &dyn Fn(&Expr) -> bool,
    ) -> Result<Rows> {
        let mut rows = rows;
        for expr in exprs.iter_mut().filter(|expr| correlation::is_in(expr)) {
            let mut hoist = |operand: Expr| {
                if !correlation::is_in(&operand) {
                    return Ok(Transformed::no(operand));
                }
                let mut column;
                (rows, column) = self.extend(rows.clone(), vec![operand], "subquery").df()?;
                Ok(Transformed::yes(column.swap_remove(0)))
            };
            let hoisted = std::mem::take(*expr).transform_down(|node| {
                if is_call(&node) { node.map_children(&mut hoist) } else { Ok(Transformed::no(node)) }
            });
            **expr = hoisted.sql()?.data;
        }
        Ok(rows)
    }

    /// Binds a subquery. Its own subqueries are joined by now.
    pub(super) fn inner(&mut self, query: &ast::Query, scope: &Scope) -> Result<Inner> {
        let before = self.cost.spent;
        let rows = self.query(query, Some(scope))?;
        let rows = self.join_subqueries(rows)?;
        Ok(Inner { rows, cost: std::mem::replace(&mut self.cost.spent, before).since(before) })
    }

    /// A formula of aggregates over all the rows, as a scalar subquery.
    pub(super) fn summary(&mut self, inner: &Inner, mut value: Typed, scope: &Scope) -> Result<Typed> {
        let rows = self.aggregate(inner.rows.clone(), Grouping::by([]), &mut [&mut value.expr])?;
        let rows = rows.select(vec![value.expr.clone().alias(self.fresh("summary"))])?;
        self.value_of(&Inner { rows, cost: inner.cost }, &value, scope)
    }

    /// A plan with the arguments that `scope` gives it. What comes from further out is passed on as it is.
    pub(super) fn correlated(&self, plan: Arc<LogicalPlan>, scope: &Scope) -> Correlated {
        let parameters = correlation::parameters(&plan);
        let argument = |parameter: &Expr| {
            let Expr::OuterReferenceColumn(_, name) = parameter else { return None };
            let computed = self.arguments.get(name).filter(|argument| argument.level == Scope::level(scope.outer));
            computed.map(|argument| argument.value.clone()).or_else(|| scope.own_column(parameter))
        };
        let arguments = parameters.iter().map(|each| argument(each).unwrap_or_else(|| each.clone())).collect();
        Correlated { plan, parameters, arguments }
    }

    /// Whether some row makes the comparison true, and, if `doubting`, the ways in which one can make it NULL.
    fn any_value(
        &mut self,
        value: &ast::Expr,
        op: Operator,
        inner: Inner,
        scope: &Scope,
        doubting: bool,
    ) -> Result<(Expr, Vec<Expr>)> {
        let (sought, key) = keys_of(self.expr(value, scope)?, op, inner.value()?)?;
        let key = match key.get_type(inner.rows.plan.schema()).sql()? {
            DataType::Float32 => Typed::new(key, SqlType::Real),
            DataType::Float64 => Typed::new(key, SqlType::Double),
            // A key needs no further conversion, so any other plain type describes it.
            _ => Typed::new(key, SqlType::BigInt),
        };
        let inner = Inner { rows: self.project(inner.rows.clone(), vec![Field::new("value", key)], false)?, ..inner };
        let key = inner.value()?;
        let mut against = |name| {
            let extreme = self.summary(&inner, aggregate(name, key.clone())?, scope)?;
            Ok::<_, Error>(binary_expr(sought.clone(), op, extreme.expr))
        };
        let hit = match op {
            Operator::Gt | Operator::GtEq => against("min")?.is_true(),
            Operator::Lt | Operator::LtEq => against("max")?.is_true(),
            Operator::NotEq => against("min")?.or(against("max")?).is_true(),
            Operator::Eq => {
                let sought = self.parameter(key.with_expr(sought.clone()), scope)?;
                self.has_rows(&inner.filtered(key.expr.clone().eq(sought.expr))?, scope)?
            }
            _ => return Err(syntax("ANY and ALL take a comparison")),
        };
        let mut doubts = Vec::new();
        if doubting && key.expr.nullable(inner.rows.plan.schema()).sql()? {
            doubts.push(self.has_rows(&inner.filtered(key.expr.is_null())?, scope)?);
        }
        if doubting && scope.may_be_null(&sought) {
            doubts.push(sought.is_null().and(self.has_rows(&inner, scope)?));
        }
        Ok((hit, doubts))
    }

    /// The same for `(a, b) IN (query)`.
    fn any_equal_row(
        &mut self,
        row: &[ast::Expr],
        inner: &Inner,
        scope: &Scope,
        doubting: bool,
    ) -> Result<(Expr, Vec<Expr>)> {
        let row = self.exprs(row, scope)?;
        let row: Vec<Typed> = row.into_iter().map(|value| self.parameter(value, scope)).try_collect()?;
        let own = inner.rows.fields.iter().map(|field| field.value.clone()).collect_vec();
        let equal = rows_equal(own.clone(), row.clone())?;
        let hit = self.has_rows(&inner.filtered(equal.clone())?, scope)?;
        let mut doubts = Vec::new();
        // Every pair is compared, so each side's few rows with a NULL are taken by themselves.
        for side in [own, row].into_iter().filter(|_| doubting) {
            let has_null = balanced(side.into_iter().map(|value| value.key().is_null()).collect(), Operator::Or);
            let unknown = inner.filtered(has_null.and(equal.clone().is_null()))?;
            doubts.push(self.summary(&unknown, aggregate("count", Typed::integer(1))?, scope)?.expr.gt(lit(0i64)));
        }
        Ok((hit, doubts))
    }

    /// A value of the query that `owner` is in, as a subquery can read it.
    fn parameter(&mut self, value: Typed, owner: &Scope) -> Result<Typed> {
        if value.constant().is_some() {
            return Ok(value);
        }
        let name = self.fresh("parameter");
        let field = ArrowField::new(&name, value.expr.get_type(owner.schema()).sql()?, true);
        let name = Column::new_unqualified(name);
        self.arguments.insert(name.clone(), Argument { level: Scope::level(owner.outer), value: value.expr.clone() });
        Ok(value.with_expr(Expr::OuterReferenceColumn(Arc::new(field), name)))
    }

    /// The one column of a subquery, which is `like` this value. If it is correlated it must have exactly one row.
    fn value_of(&mut self, inner: &Inner, like: &Typed, scope: &Scope) -> Result<Typed> {
        self.cost.charge(inner.cost)?;
        let subquery = self.correlated(inner.rows.plan.clone(), scope);
        if !subquery.parameters.is_empty() {
            let returns = subquery.plan.schema().field(0).data_type().clone();
            return Ok(like.with_expr(subquery.value(returns)));
        }
        // The optimiser goes through such a subquery twice for each one that encloses it.
        self.cost.charge(inner.cost)?;
        let subquery = Subquery { subquery: subquery.plan, outer_ref_columns: Vec::new(), spans: Default::default() };
        Ok(like.with_expr(Expr::ScalarSubquery(subquery)))
    }

    fn has_rows(&mut self, inner: &Inner, scope: &Scope) -> Result<Expr> {
        if is_correlated(&inner.rows.plan) {
            self.cost.charge(inner.cost)?;
            return Ok(self.correlated(inner.rows.plan.clone(), scope).exists());
        }
        let fetch = Some(Box::new(lit(1i64)));
        let rows = inner.rows.clone().then(|input| Ok(LogicalPlan::Limit(Limit { skip: None, fetch, input })))?;
        let count = self.summary(&Inner { rows, cost: inner.cost }, aggregate("count", Typed::integer(1))?, scope)?;
        Ok(count.expr.gt(lit(0i64)))
    }
}

/// The subquery that a node holds.
pub(super) fn of(node: &Expr) -> Option<&Subquery> {
    match node {
        Expr::ScalarSubquery(subquery) | Expr::Exists(Exists { subquery, .. }) => Some(subquery),
        _ => None,
    }
}

/// Whether an expression has a subquery anywhere in it.
pub(super) fn is_in(expr: &Expr) -> bool {
    let mut found = false;
    visit(expr, &mut |node| found |= of(node).is_some());
    found
}

/// Drops the nodes at the top that have no bearing on whether there is a row.
fn without_outputs(plan: &Arc<LogicalPlan>) -> Arc<LogicalPlan> {
    match plan.as_ref() {
        LogicalPlan::Projection(projection) => without_outputs(&projection.input),
        LogicalPlan::Sort(sort) => without_outputs(&sort.input),
        LogicalPlan::Limit(Limit { skip: None, fetch: Some(count), input }) if **count != lit(0i64) => {
            without_outputs(input)
        }
        _ => plan.clone(),
    }
}
