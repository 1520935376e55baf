//! What a name in an expression refers to.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ExprSchema};
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::sql::sqlparser::ast::{self, NamedWindowDefinition};
use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState};

use super::Rows;
use super::grouping::forbid_aggregates;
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
    /// Set for a column that only its name finds: an external table's `$path` and `$size`.
    pub hidden: bool,
    /// Set for a denied column that `*` passes over. For all else it keeps its place.
    pub withheld: bool,
    /// For a column that a new view can see, where to note that the view depends on it.
    pub used: Option<Rc<Cell<bool>>>,
    /// For a column that the user may not read, where to note an attempt.
    pub denied: Option<Rc<Cell<bool>>>,
}

impl Field {
    pub(super) fn new(name: impl Into<String>, value: Typed) -> Self {
        Self {
            table: None,
            name: name.into(),
            value,
            merged: false,
            hidden: false,
            withheld: false,
            used: None,
            denied: None,
        }
    }

    /// Whether it is one of the columns of FROM.
    pub(super) fn is_listed(&self) -> bool {
        !self.merged && !self.hidden
    }

    /// The value, for a query that uses it.
    pub(super) fn read(&self) -> Typed {
        self.used.iter().chain(&self.denied).for_each(|used| used.set(true));
        self.value.clone()
    }

    /// A table that was named without its schema answers to any.
    pub(super) fn is_of(&self, table: &TableName) -> bool {
        let same_schema =
            |own: &TableName| own.schema.is_none() || table.schema.is_none() || own.schema == table.schema;
        let same_database = |own: &TableName| table.database.is_none() || own.database == table.database;
        self.table.as_deref().is_some_and(|own| own.name == table.name && same_schema(own) && same_database(own))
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
    /// The same rows with the fields that PRIOR reads.
    pub parents: Option<&'s Rows>,
    /// Expressions that have been bound already, and must be the same wherever they are written.
    pub written: &'s [(ast::Expr, Typed)],
    /// Whether `(+)` may follow a column.
    pub reads_marks: bool,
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
            let found = match matching.at_most_one().map_err(|_| ambiguous(&shown()))? {
                None if distance == 0 && table.is_none() => self.alias(name)?,
                found => found,
            };
            match found {
                Some(field) if distance == 0 => return Ok(field.read()),
                Some(field) => return scope.seen_from_subquery(&field.read()),
                None if table.is_some_and(|table| scope.has(table)) => return Err(undefined_column(&shown())),
                None => {}
            }
        }
        for scope in std::iter::successors(self.outer, |scope| scope.outer).filter(|_| table.is_none()) {
            if let Some(alias) = scope.alias(name)? {
                forbid_aggregates(&alias.value.expr, "an alias that a subquery reads")?;
                return scope.seen_from_subquery(&alias.value);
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

    /// The fields of `table.*`. The table may be one of an enclosing query.
    pub(super) fn all_of(&self, table: &TableName) -> Result<Vec<Field>> {
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer).enumerate();
        let (distance, owner) = scopes.find(|(_, scope)| scope.has(table)).ok_or_else(|| not_in_from(table))?;
        let seen = |field: &Field| match distance {
            0 => Ok(field.clone()),
            _ => Ok(Field { value: owner.seen_from_subquery(&field.value)?, ..field.clone() }),
        };
        owner.fields().iter().filter(|field| field.is_of(table) && !field.hidden && !field.withheld).map(seen).collect()
    }

    pub(super) fn schema(&self) -> &'s DFSchema {
        self.rows.map_or(DFSchema::empty_ref(), |rows| rows.plan.schema())
    }

    pub(super) fn may_be_null(&self, expr: &Expr) -> bool {
        self.has_grouping_sets || expr.nullable(self.schema()).unwrap_or(true)
    }

    /// The column of this scope that a subquery's parameter stands for, if it is one.
    pub(super) fn own_column(&self, parameter: &Expr) -> Option<Expr> {
        let Expr::OuterReferenceColumn(_, column) = parameter else { return None };
        let is_own = self
            .schema()
            .iter()
            .any(|(table, field)| table == column.relation.as_ref() && *field.name() == column.name);
        is_own.then(|| Expr::Column(column.clone()))
    }

    fn alias(&self, name: &str) -> Result<Option<&'s Field>> {
        let named = self.aliases.iter().filter(|alias| alias.name == name);
        named.dedup_by(|a, b| a.value.expr == b.value.expr).at_most_one().map_err(|_| ambiguous(name))
    }

    /// An expression of this scope, as a subquery must write it. Grouping sets and outer joins may yet make it NULL.
    fn seen_from_subquery(&self, value: &Typed) -> Result<Typed> {
        let expr = value.expr.clone().transform(|node| match node {
            Expr::Column(column) => {
                let field = self.schema().field_from_column(&column)?.as_ref().clone().with_nullable(true);
                Ok(Transformed::yes(Expr::OuterReferenceColumn(Arc::new(field), column)))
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
