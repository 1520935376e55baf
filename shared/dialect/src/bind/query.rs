//! What surrounds a SELECT or a set operation: WITH, ORDER BY and LIMIT.

use std::sync::Arc;

use arrow::datatypes::{Field as ArrowField, Schema};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::logical_expr::{Limit, LogicalPlan, RecursiveQuery, Sort, lit};
use datafusion::sql::sqlparser::ast::{
    self, LimitClause, OrderByKind, SetExpr, SetOperator, SetQuantifier, TopQuantity,
};
use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState, SqlType};

use super::cost::Spent;
use super::from::rename_columns;
use super::scope::{Field, Scope};
use super::select::sorts;
use super::set_operation::check_widths;
use super::{Binder, Rows, column, grouping, refuse};
use crate::arrow_type;
use crate::error::syntax;
use crate::names::fold;
use crate::rules::Typed;
use crate::types::{Family, TEXT};

pub(super) struct WithQuery {
    pub name: String,
    pub rows: Rows,
    /// What each use adds to the plan.
    pub cost: Spent,
    /// The one level of subqueries at which it can be used, if it is tied to one.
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

    /// A number of rows, or `None` for NULL.
    pub(super) fn row_count(&mut self, syntax: &ast::Expr, what: &str) -> Result<Option<usize>> {
        let value = self.expr(syntax, &Scope::default())?;
        let count = value.can_become(SqlType::BigInt).then(|| value.coerce(SqlType::BigInt)).transpose()?;
        match count.filter(|count| count.constant().is_some()).map(|count| count.constant_integer()) {
            // The bound keeps the sum of a limit and an offset in range.
            Some(count @ (None | Some(0..))) => Ok(count.map(|count| count.min(i64::MAX / 4) as usize)),
            _ => Err(Error::new(
                SqlState::INVALID_PARAMETER_VALUE,
                format!("{what} must be a constant integer, not negative"),
            )),
        }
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
                let rows = self.set_expr(body, outer)?;
                let orders = self.order_by(order_by, &rows.fields, &Scope::of(&rows, None))?;
                orders.iter().try_for_each(|order| {
                    grouping::forbid_aggregates(&order.value.expr, "the ORDER BY of a set operation")
                })?;
                (rows, sorts(orders), None)
            }
        };
        if !sort.is_empty() {
            rows = rows.then(|input| Ok(LogicalPlan::Sort(Sort { expr: sort, input, fetch: None })))?;
        }
        let rows = self.limit(rows, top, query.limit_clause.as_ref(), query.fetch.as_ref())?;
        self.project(rows.clone(), rows.fields, false)
    }

    pub(super) fn limit(
        &mut self,
        rows: Rows,
        top: Option<&ast::Top>,
        clause: Option<&LimitClause>,
        fetch: Option<&ast::Fetch>,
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
        let count = match (top.map(|top| top.quantity.as_ref()), limit, fetch.map(|fetch| fetch.quantity.as_ref())) {
            (None, None, None) => None,
            (Some(Some(TopQuantity::Constant(count))), None, None) => Some((*count).min(i64::MAX as u64 / 4) as usize),
            (Some(Some(TopQuantity::Expr(count))), None, None)
            | (None, Some(count), None)
            | (None, None, Some(Some(count))) => self.row_count(count, "LIMIT")?,
            (None, None, Some(None)) => Some(1),
            _ => return Err(syntax("a query can have only one of TOP, LIMIT and FETCH")),
        };
        let skip = offset.map(|offset| self.row_count(&offset.value, "OFFSET")).transpose()?.flatten();
        if count.is_none() && skip.is_none() {
            return Ok(rows);
        }
        let [skip, fetch] = [skip, count].map(|count| count.map(|count| Box::new(lit(count as i64))));
        rows.then(|input| Ok(LogicalPlan::Limit(Limit { skip, fetch, input })))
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
            let level = (outer.is_some() && super::correlation::is_correlated(&rows.plan)).then(|| Scope::level(outer));
            // It costs nothing until it is used.
            let cost = std::mem::replace(&mut self.cost.spent, before).since(before);
            self.with_queries.push(WithQuery { name: fold(&cte.alias.name), rows, cost, level, uses: 0 });
        }
        Ok(())
    }

    /// `None` if the query does not name itself. Its columns have the types of its first part.
    fn recursive(&mut self, cte: &ast::Cte, outer: Option<&Scope>) -> Result<Option<Rows>> {
        let (query, name) = (cte.query.as_ref(), fold(&cte.alias.name));
        let SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, left, right } = query.body.as_ref() else {
            return Ok(None);
        };
        if !names_table(right, &name) {
            return Ok(None);
        }
        let has_clauses =
            query.with.is_some() || query.order_by.is_some() || query.limit_clause.is_some() || query.fetch.is_some();
        refuse(&[
            (has_clauses, "WITH, ORDER BY or LIMIT in a recursive query"),
            (outer.is_some(), "a recursive query in a subquery expression"),
        ])?;
        let first = rename_columns(self.set_expr(left, outer)?, &cte.alias)?;
        let widened = |field: &Field| if field.value.sql_type.is_text() { TEXT } else { field.value.sql_type };
        let names = first.fields.iter().map(|field| self.fresh(&field.name)).collect_vec();
        let fields = first
            .fields
            .iter()
            .zip(&names)
            .map(|(field, name)| Field::new(&field.name, Typed::new(column(name), widened(field))));
        let fields = fields.collect_vec();
        let schema = fields
            .iter()
            .zip(&names)
            .map(|(field, name)| ArrowField::new(name, arrow_type(field.value.sql_type), true));

        let table = self.unique(&name);
        let provider = Arc::new(CteWorkTable::new(&table, Arc::new(Schema::new(schema.collect_vec()))));
        let rows = self.scan(&table, provider, fields.clone())?;
        self.with_queries.push(WithQuery { name, rows, cost: Spent::RELATION, level: Some(0), uses: 0 });
        let next = self.set_expr(right, outer);
        let uses = self.with_queries.pop().map_or(0, |own| own.uses);
        let next = next?;
        refuse(&[(uses > 1, "a recursive query that names itself more than once")])?;
        check_widths(&first, &next, "UNION")?;

        let depth = first.depth.max(next.depth);
        let [first, next] = [first, next].map(|part| {
            let values = part.fields.iter().zip(&fields).zip(&names);
            let exprs = values.map(|((own, wanted), name)| {
                Ok::<_, Error>(own.value.clone().assign(&wanted.name, wanted.value.sql_type)?.expr.alias(name))
            });
            part.clone().select(exprs.try_collect()?)
        });
        let (next, is_distinct) = (next?.plan, *set_quantifier != SetQuantifier::All);
        let rows = first?
            .then(|first| RecursiveQuery::try_new(table, first, next, is_distinct).map(LogicalPlan::RecursiveQuery))?;
        Rows { fields, depth, ..rows }.deeper().map(Some)
    }
}

fn names_table(body: &SetExpr, name: &str) -> bool {
    use std::ops::ControlFlow::{Break, Continue};
    ast::visit_relations(body, |table| if crate::names::parts(table) == [name] { Break(()) } else { Continue(()) })
        .is_break()
}
