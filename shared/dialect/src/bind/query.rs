//! What surrounds a SELECT or a set operation: WITH and ORDER BY.

use datafusion::logical_expr::{LogicalPlan, Sort};
use datafusion::sql::sqlparser::ast::{self, OrderByKind, SetExpr};
use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState};

use super::cost::Spent;
use super::from::rename_columns;
use super::scope::Scope;
use super::select::sorts;
use super::{Binder, Rows, correlation, grouping, refuse};
use crate::names::fold;

pub(super) struct WithQuery {
    pub name: String,
    pub rows: Rows,
    /// What each use adds to the plan.
    pub cost: Spent,
    /// For the latest rows of a recursion, the one level of subqueries at which they can be read.
    pub level: Option<usize>,
    pub uses: usize,
}

impl Binder<'_> {
    pub(super) fn query(&mut self, query: &ast::Query, outer: Option<&Scope>) -> Result<Rows> {
        let (declared, nesting) = (self.with_queries.len(), std::mem::take(&mut self.cost.nesting));
        let rows = self.with(query.with.as_ref(), outer).and_then(|()| self.query_body(query, outer));
        self.with_queries.truncate(declared);
        self.cost.nesting = nesting;
        rows
    }

    fn query_body(&mut self, query: &ast::Query, outer: Option<&Scope>) -> Result<Rows> {
        refuse(&[
            (!query.locks.is_empty(), "FOR UPDATE or FOR SHARE"),
            (query.for_clause.is_some(), "a FOR clause"),
            (query.settings.is_some() || query.format_clause.is_some(), "SETTINGS or FORMAT"),
        ])?;
        let order_by = match &query.order_by {
            None => &[][..],
            Some(ast::OrderBy { kind: OrderByKind::Expressions(items), interpolate: None }) => items,
            Some(_) => return Err(Error::unsupported("this form of ORDER BY")),
        };
        let (mut rows, sort, top) = match query.body.as_ref() {
            SetExpr::Select(select) => {
                self.select(select, order_by, outer).map(|(rows, sort)| (rows, sort, select.top.as_ref()))?
            }
            body => {
                let mut rows = self.set_expr(body, outer)?;
                let mut orders = self.order_by(order_by, &rows.fields, &Scope::of(&rows, outer))?;
                for key in orders.iter_mut().map(|order| &mut order.value.expr) {
                    grouping::forbid_aggregates(key, "the ORDER BY of a set operation")?;
                    if correlation::is_in(key) {
                        let mut computed;
                        (rows, computed) = self.extend(rows, vec![key.clone()], "order")?;
                        *key = computed.swap_remove(0);
                    }
                }
                (rows, sorts(orders), None)
            }
        };
        if !sort.is_empty() {
            rows = rows.then(|input| Ok(LogicalPlan::Sort(Sort { expr: sort, input, fetch: None })))?;
        }
        let rows = self.limit(rows, top, query.limit_clause.as_ref(), query.fetch.as_ref(), outer)?;
        self.project(rows.clone(), rows.fields, false)
    }

    pub(super) fn with(&mut self, with: Option<&ast::With>, outer: Option<&Scope>) -> Result<()> {
        let Some(with) = with else { return Ok(()) };
        if let Some(name) = with.cte_tables.iter().map(|cte| fold(&cte.alias.name)).duplicates().next() {
            return Err(Error::new(
                SqlState::DUPLICATE_ALIAS,
                format!("WITH query name \"{name}\" is specified more than once"),
            ));
        }
        for cte in &with.cte_tables {
            let before = self.cost.spent;
            let recursive = if with.recursive { self.recursive(cte, outer)? } else { None };
            let rows = recursive.map_or_else(|| rename_columns(self.query(&cte.query, outer)?, &cte.alias), Ok)?;
            let plan = self.repeatable(rows.plan);
            let rows = Rows { plan: self.reusable(plan), ..rows };
            // It costs nothing until it is used.
            let cost = std::mem::replace(&mut self.cost.spent, before).since(before);
            self.with_queries.push(WithQuery { name: fold(&cte.alias.name), rows, cost, level: None, uses: 0 });
        }
        Ok(())
    }
}
