//! What a name in an expression refers to.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ExprSchema};
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::NamedWindowDefinition;
use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState};

use super::Rows;
use crate::rules::Typed;
use crate::{IntoSql, TableName};

/// A column as the query names it.
#[derive(Clone)]
pub(super) struct Field {
    pub table: Option<Arc<TableName>>,
    pub name: String,
    pub value: Typed,
    /// Set for the two columns that USING has merged, which can then be named only with their tables.
    pub merged: bool,
    /// For a column that a new view can see, where to note that the view depends on it.
    pub used: Option<Rc<Cell<bool>>>,
}

impl Field {
    pub(super) fn new(name: impl Into<String>, value: Typed) -> Self {
        Self { table: None, name: name.into(), value, merged: false, used: None }
    }

    /// The value, for a query that uses it.
    pub(super) fn read(&self) -> Typed {
        self.used.iter().for_each(|used| used.set(true));
        self.value.clone()
    }

    /// A table that was named without its schema answers to any.
    pub(super) fn is_of(&self, table: &TableName) -> bool {
        let same_schema =
            |own: &TableName| own.schema.is_none() || table.schema.is_none() || own.schema == table.schema;
        self.table.as_deref().is_some_and(|own| own.name == table.name && same_schema(own))
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Scope<'s> {
    pub rows: Option<&'s Rows>,
    /// Earlier items of the select list. A table's column of the same name comes first.
    pub aliases: &'s [Field],
    pub windows: &'s [NamedWindowDefinition],
    /// The query that this one is a subquery in.
    pub outer: Option<&'s Scope<'s>>,
    /// Whether the expression ends up in a filter, where DataFusion can turn EXISTS and IN into joins.
    pub in_filter: bool,
    /// ROLLUP and its kin put NULLs even in columns that have none.
    pub has_grouping_sets: bool,
}

impl<'s> Scope<'s> {
    pub(super) fn of(rows: &'s Rows, outer: Option<&'s Scope<'s>>) -> Self {
        Self { rows: Some(rows), outer, ..Self::default() }
    }

    /// How many subquery expressions enclose this scope.
    pub(super) fn level(outer: Option<&Scope>) -> usize {
        std::iter::successors(outer, |scope| scope.outer).count()
    }

    pub(super) fn resolve(&self, table: Option<&TableName>, name: &str) -> Result<Typed> {
        let shown = || table.map_or_else(|| name.to_string(), |table| format!("{table}.{name}"));
        for (distance, scope) in std::iter::successors(Some(self), |scope| scope.outer).enumerate() {
            let matching = scope
                .fields()
                .iter()
                .filter(|field| field.name == name && table.map_or(!field.merged, |table| field.is_of(table)));
            let aliases = scope.aliases.iter().filter(|alias| distance == 0 && table.is_none() && alias.name == name);
            let found = match matching.at_most_one() {
                Ok(None) => aliases
                    .dedup_by(|a, b| a.value.expr == b.value.expr)
                    .at_most_one()
                    .map_err(|_| ambiguous(&shown()))?,
                other => other.map_err(|_| ambiguous(&shown()))?,
            };
            match (found, distance) {
                (Some(field), 0) => return Ok(field.read()),
                (Some(field), 1) => return scope.seen_from_subquery(&field.read()),
                (Some(_), _) => {
                    return Err(Error::unsupported(format!("a reference to \"{}\" from two subqueries down", shown())));
                }
                (None, _) if table.is_some_and(|table| scope.has(table)) => return Err(undefined_column(&shown())),
                (None, _) => {}
            }
        }
        Err(table.map_or_else(|| undefined_column(name), not_in_from))
    }

    pub(super) fn fields(&self) -> &'s [Field] {
        self.rows.map_or(&[], |rows| &rows.fields)
    }

    pub(super) fn has(&self, table: &TableName) -> bool {
        self.fields().iter().any(|field| field.is_of(table))
    }

    /// An expression of this scope, as a subquery must write it.
    pub(super) fn seen_from_subquery(&self, value: &Typed) -> Result<Typed> {
        let empty = DFSchema::empty();
        let schema = self.rows.map_or(&empty, |rows| rows.plan.schema());
        let expr = value.expr.clone().transform(|node| match node {
            Expr::Column(column) => {
                Ok(Transformed::yes(Expr::OuterReferenceColumn(schema.field_from_column(&column)?.clone(), column)))
            }
            other => Ok(Transformed::no(other)),
        });
        Ok(value.with_expr(expr.sql()?.data))
    }
}

pub(super) fn ambiguous(name: &str) -> Error {
    Error::new(SqlState::AMBIGUOUS_COLUMN, format!("column reference \"{name}\" is ambiguous; name its table"))
}

pub(super) fn undefined_column(name: &str) -> Error {
    Error::new(SqlState::UNDEFINED_COLUMN, format!("column \"{name}\" does not exist"))
}

pub(super) fn not_in_from(table: &TableName) -> Error {
    Error::new(SqlState::UNDEFINED_TABLE, format!("missing FROM-clause entry for table \"{table}\""))
}
