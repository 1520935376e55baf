//! Dotted names and subscripts: which of the names are a column's, and the steps from there into a SUPER value.

use datafusion::sql::sqlparser::ast::{self, AccessExpr, Ident, Subscript};
use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState, SqlType};

use super::Binder;
use super::scope::Scope;
use crate::TableName;
use crate::error::excerpt;
use crate::limits::MAX_EXPRESSION_DEPTH;
use crate::names::{KEEPS_CASE, fold};
use crate::rules::Typed;

/// A database, a schema, a table and a column.
const MOST_NAMES_OF_COLUMN: usize = 4;
const CASE_SENSITIVE: &str = "enable_case_sensitive_super_attribute";

impl Binder<'_> {
    /// A column, or an attribute in one. The longest run of names that means a column does.
    pub(super) fn dotted<'n>(&self, names: impl IntoIterator<Item = &'n Ident>, scope: &Scope) -> Result<Typed> {
        let written = names.into_iter().collect_vec();
        let names = written.iter().copied().map(fold).collect_vec();
        let (column, length) = column_at_head(&names, scope)?;
        check_length(written.len() - length)?;
        written[length..].iter().try_fold(column, |value, name| self.attribute(value, name))
    }

    /// `root.name[index]...`, where the root is any expression.
    pub(super) fn navigate(&mut self, root: &ast::Expr, mut steps: &[AccessExpr], scope: &Scope) -> Result<Typed> {
        let mut value = match root {
            ast::Expr::Identifier(first) => {
                let names = steps.iter().map_while(attribute_name).collect_vec();
                steps = &steps[names.len()..];
                self.dotted([first].into_iter().chain(names), scope)?
            }
            _ => self.expr(root, scope)?,
        };
        check_length(steps.len())?;
        for step in steps {
            value = match (attribute_name(step), step) {
                _ if matches!(value.sql_type, SqlType::Postgres(_)) => self.postgres_step(value, step, scope)?,
                (Some(name), _) => self.attribute(value, name)?,
                (_, AccessExpr::Subscript(Subscript::Index { index })) => {
                    let index = self.expr(index, scope)?;
                    self.shaped_subscript(navigable(value, step)?, index)?
                }
                _ => return Err(Error::unsupported(format!("{} in a path", excerpt(&step.to_string())))),
            };
        }
        Ok(value)
    }

    fn attribute(&self, value: Typed, name: &Ident) -> Result<Typed> {
        // A bound view keeps the setting that it was made with.
        let is_sensitive = match self.within.filter(|view| view.binding.is_some()) {
            Some(view) => view.settings.get(CASE_SENSITIVE).is_some_and(|setting| setting == "on"),
            None => self.environment.is_on(CASE_SENSITIVE),
        };
        let keeps_case = is_sensitive || name.quote_style == Some(KEEPS_CASE);
        let text = if keeps_case { name.value.clone() } else { name.value.to_ascii_lowercase() };
        self.shaped_attribute(navigable(value, format!(".{text}"))?, text)
    }
}

/// The table of the one field that an alias of unnesting names. No query can write it.
pub(super) fn table_of_variable(name: &str) -> TableName {
    TableName::bare(format!("\0{name}"))
}

/// Whether the nearest thing of this name is an alias of unnesting. That comes before a column of its own query.
pub(super) fn is_variable(name: &str, is_qualifier: bool, scope: &Scope) -> bool {
    let (variable, table) = (table_of_variable(name), TableName::bare(name.to_owned()));
    let nearest = std::iter::successors(Some(scope), |scope| scope.outer)
        .find(|scope| scope.fields().iter().any(|field| field.name == name) || is_qualifier && scope.has(&table));
    nearest.is_some_and(|scope| scope.has(&variable))
}

/// The column that the first names mean, and how many they are.
fn column_at_head(names: &[String], scope: &Scope) -> Result<(Typed, usize)> {
    let column = |length: usize| match &names[..length] {
        [name] => scope.resolve(None, name),
        _ => scope.resolve(Some(&TableName::in_any_database(&names[..length - 1])?), &names[length - 1]),
    };
    if is_variable(&names[0], names.len() > 1, scope) {
        return Ok((scope.resolve(Some(&table_of_variable(&names[0])), &names[0])?, 1));
    }
    let mut failures = Vec::new();
    for length in (1..=names.len().min(MOST_NAMES_OF_COLUMN)).rev() {
        match column(length) {
            Ok(value) if length > 1 || names.len() == 1 || value.sql_type == SqlType::Super => {
                return Ok((value, length));
            }
            // More likely a table's name that is missing or mistyped.
            Ok(_) => {}
            Err(error) => failures.push((length, error)),
        }
    }
    // The most telling failure is that of a table which was found, and then that of `table.column`.
    let telling = |(length, error): &(usize, Error)| {
        let is_of_column = *length > 1 && error.state == SqlState::UNDEFINED_COLUMN;
        (error.state == SqlState::AMBIGUOUS_COLUMN || is_of_column, *length == 2)
    };
    Err(failures.into_iter().max_by_key(telling).map_or_else(|| Error::internal("a name is empty"), |(_, error)| error))
}

fn attribute_name(step: &AccessExpr) -> Option<&Ident> {
    if let AccessExpr::Dot(ast::Expr::Identifier(name)) = step { Some(name) } else { None }
}

fn navigable(value: Typed, step: impl std::fmt::Display) -> Result<Typed> {
    if value.sql_type == SqlType::Super {
        return Ok(value);
    }
    let (step, sql_type) = (excerpt(&step.to_string()), value.type_name());
    let message = format!("{step} needs a value of type super, not {sql_type}; use JSON_PARSE on JSON text");
    Err(Error::new(SqlState::DATATYPE_MISMATCH, message))
}

fn check_length(steps: usize) -> Result<()> {
    if steps > MAX_EXPRESSION_DEPTH { Err(super::cost::too_deep()) } else { Ok(()) }
}
