//! The rows that INSERT and ALTER TABLE write, and columns' defaults.
//!
//! NULL in an identity column asks the writer for the next value, so a NULL that a user gives is refused here.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, SetExpr};
use itertools::Itertools;
use mayfly_catalog::{Column, Error, Result, SqlState, SqlType};

use super::from::one_row;
use super::scope::Scope;
use super::values::evaluate;
use super::{Binder, Relation, Relations, Rows, subquery};
use crate::error::syntax;
use crate::functions::REQUIRED;
use crate::grammar::parse_expression;
use crate::names::fold;
use crate::rules::Typed;
use crate::rules::ambient::Ambient;
use crate::{IntoSql, Query, Style, quote_text, to_text};

/// What a column holds in the rows that are given no value for it.
#[derive(Debug, PartialEq)]
pub enum Filling {
    /// In the form of [`Column::initial`].
    Constant(Option<String>),
    /// An identity, or a default such as `random()`.
    Varying,
}

/// A plan that gives all of the target's columns in order, converted and with their defaults. NOT NULL is left for the
/// writer to check. With no `columns`, the source fills the target's first ones.
pub fn plan_insert(
    source: &Query,
    columns: &[String],
    target: &[Column],
    relations: &Relations,
    state: &SessionState,
) -> Result<LogicalPlan> {
    let filled = filled_columns(columns, target)?;
    let mut binder = Binder::new(relations, Some(state));
    let source = source.tree.as_deref().map(|query| (query, bare_values(query)));
    let rows = match source {
        None => one_row(),
        Some((_, Some(values))) => {
            values.rows.first().map_or(Ok(()), |row| check_width(row.content.len(), columns, &filled))?;
            binder.inserted_values(values, &filled)?
        }
        Some((query, None)) => binder.query(query, None)?,
    };
    check_width(rows.fields.len(), columns, &filled)?;
    let exprs = target.iter().map(|column| {
        let value = match filled.iter().zip(&rows.fields).find(|(filled, _)| filled.id == column.id) {
            Some((_, field)) if matches!(source, Some((_, Some(_)))) => field.value.clone(),
            Some((_, field)) => binder.stored(field.value.clone(), column)?,
            None => binder.default_of(column)?,
        };
        Ok::<_, Error>(value.expr.alias(&column.name))
    });
    let exprs = exprs.try_collect()?;
    binder.finish(rows.select(exprs)?)
}

/// A plan that gives the rows of `source` with the columns of `target`. Each takes the source's column whose position
/// `origin` gives, or else its default.
pub fn plan_rewrite(
    source: &Relation,
    target: &[Column],
    origin: impl Fn(&Column) -> Option<usize>,
    state: &SessionState,
) -> Result<LogicalPlan> {
    let relations = Relations::new();
    let mut binder = Binder::new(&relations, Some(state));
    let rows = binder.stored_table(source, "source")?;
    let exprs = target.iter().map(|column| {
        let value = match origin(column) {
            Some(at) => rows.fields[at].value.clone().assign(&column.name, column.sql_type)?,
            None => binder.default_of(column)?,
        };
        Ok::<_, Error>(value.expr.alias(&column.name))
    });
    let exprs = exprs.try_collect()?;
    Ok(Arc::unwrap_or_clone(rows.select(exprs)?.plan))
}

/// A column's DEFAULT, or NULL, as an expression of its type that reads no column.
pub fn default_expression(column: &Column, state: &SessionState) -> Result<Expr> {
    Ok(Binder::new(&Relations::new(), Some(state)).default_of(column)?.expr)
}

pub fn filling(column: &Column, state: &SessionState) -> Result<Filling> {
    let default = default_expression(column, state)?;
    if column.identity.is_some() || default.is_volatile() {
        return Ok(Filling::Varying);
    }
    let unpadded = if let SqlType::Char(bytes) = column.sql_type { SqlType::Varchar(bytes) } else { column.sql_type };
    Ok(Filling::Constant(to_text(&evaluate(default)?.to_array().sql()?, unpadded)?.pop().flatten()))
}

/// A stored DEFAULT is read in UTC with the month first. This respells a new one that means something else so read.
pub fn settle_default(column: &mut Column, state: &SessionState) -> Result<()> {
    let Some(sql) = &column.default else { return Ok(()) };
    let relations = Relations::new();
    let mut binder = Binder::new(&relations, Some(state));
    // Any fault is left for the checks of the column.
    let Ok(meant) = binder.default_as_written(column) else { return Ok(()) };
    if binder.default_of(column).is_ok_and(|stored| stored.expr == meant.expr) {
        return Ok(());
    }
    let mut syntax = &parse_expression(sql)?;
    while let ast::Expr::Cast { expr, .. } | ast::Expr::Nested(expr) = syntax {
        syntax = expr;
    }
    if !matches!(syntax, ast::Expr::Value(_) | ast::Expr::TypedString(_)) {
        let message = format!(
            "the DEFAULT of column \"{}\" depends on timezone or datestyle; write its dates year first, with an offset",
            column.name
        );
        return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message));
    }
    let text = to_text(&evaluate(meant.expr)?.to_array().sql()?, column.sql_type)?.pop().flatten();
    column.default = text.as_deref().map(quote_text);
    Ok(())
}

/// Checks that a DEFAULT reads nothing and gives a value that fits.
pub(crate) fn check_default(column: &Column) -> Result<()> {
    let relations = Relations::new();
    let mut binder = Binder::new(&relations, None);
    // A write loads no look-ups for a default, so one that needs any is refused now.
    binder.environment = crate::Environment { directories: Some(Default::default()), ..Default::default() }.into();
    evaluate(binder.default_of(column)?.expr).map(drop)
}

impl Binder<'_> {
    pub(super) fn default_of(&mut self, column: &Column) -> Result<Typed> {
        let _plain = Ambient::reading_literals(Style::PLAIN);
        self.default_as_written(column)
    }

    fn default_as_written(&mut self, column: &Column) -> Result<Typed> {
        let Some(sql) = &column.default else { return Ok(Typed::null(column.sql_type)) };
        let value = self.plain_expr(&parse_expression(sql)?, &Scope::default(), "DEFAULT")?;
        super::refuse(&[(subquery::is_in(&value.expr), "a subquery in a DEFAULT")])?;
        self.stored(value, column)
    }

    /// Each value goes straight to its column's type, and not to one that it shares with the other rows.
    fn inserted_values(&mut self, values: &ast::Values, filled: &[&Column]) -> Result<Rows> {
        let mut defaults = HashMap::new();
        let columns = self.cells(values, |binder, index, cell| match cell {
            _ if is_default(cell) => match defaults.get(&index) {
                Some(default) => Ok(Typed::clone(default)),
                None => Ok(defaults.entry(index).or_insert(binder.default_of(filled[index])?).clone()),
            },
            _ => {
                let value = binder.plain_expr(cell, &Scope::default(), "VALUES")?;
                binder.stored(value, filled[index])
            }
        })?;
        self.table_of(columns)
    }

    /// A value that the user gives for a column.
    pub(super) fn stored(&self, value: Typed, column: &Column) -> Result<Typed> {
        let Column { name, sql_type, .. } = column;
        if column.identity.as_ref().is_some_and(|identity| !identity.by_default) {
            let message = format!("cannot set identity column \"{name}\" to a value; leave it out, or give it DEFAULT");
            return Err(Error::new(SqlState::GENERATED_ALWAYS, message));
        }
        let value = value.assign(name, *sql_type)?;
        Ok(if column.identity.is_some() { REQUIRED.apply([value, Typed::text(name)], *sql_type) } else { value })
    }
}

pub(super) fn is_default(value: &ast::Expr) -> bool {
    matches!(value, ast::Expr::Identifier(word) if word.quote_style.is_none() && fold(word) == "default")
}

pub(super) fn check_width(width: usize, names: &[String], filled: &[&Column]) -> Result<()> {
    match width {
        _ if width > filled.len() => Err(syntax(format!("INSERT has {width} values for {} columns", filled.len()))),
        _ if width < names.len() => Err(syntax(format!("INSERT names {} columns but has {width} values", names.len()))),
        _ => Ok(()),
    }
}

pub(super) fn filled_columns<'t>(names: &[String], target: &'t [Column]) -> Result<Vec<&'t Column>> {
    if let Some(name) = names.iter().duplicates().next() {
        return Err(Error::new(SqlState::DUPLICATE_COLUMN, format!("column \"{name}\" is specified more than once")));
    }
    let find = |name: &String| {
        target.iter().find(|column| column.name == *name).ok_or_else(|| super::scope::undefined_column(name))
    };
    if names.is_empty() { Ok(target.iter().collect()) } else { names.iter().map(find).collect() }
}

fn bare_values(query: &ast::Query) -> Option<&ast::Values> {
    let has_clauses =
        query.with.is_some() || query.order_by.is_some() || query.limit_clause.is_some() || query.fetch.is_some();
    match query.body.as_ref() {
        _ if has_clauses || !query.locks.is_empty() || query.for_clause.is_some() => None,
        SetExpr::Values(values) => Some(values),
        SetExpr::Query(inner) => bare_values(inner),
        _ => None,
    }
}
