//! Functions that give a row for each member of a Postgres array, in a select list or in FROM; and any other function
//! in FROM, which gives one row.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{NullHandling, UnnestOptions};
use datafusion::logical_expr::{Expr, LogicalPlan, Unnest};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};
use itertools::Itertools;
use mayfly_catalog::SqlType::{self, Integer, Postgres};
use mayfly_catalog::{PgType, Result};

use super::from::one_row;
use super::grouping::forbid_aggregates;
use super::scope::{Field, Scope};
use super::{Binder, Rows, refuse};
use crate::TableName;
use crate::error::syntax;
use crate::functions::no_such_function;
use crate::functions::postgres_arrays::{FIELD, SPREAD};
use crate::grammar::search::own_nodes;
use crate::names::{fold, parts};
use crate::rules::Typed;
use crate::types::{NAME, TEXT};

const PLAIN_ARGUMENTS: &str = "a function that gives rows takes plain arguments";
const UNNEST: &str = "unnest";
const SUBSCRIPTS: &str = "generate_subscripts";
const NUMBERED: &str = "_pg_expandarray";
/// Each gives an array of records with these fields.
const OF_COLUMNS: [&str; 2] = ["pg_get_cols", "pg_get_late_binding_view_cols"];
const COLUMN_FIELDS: [(&str, SqlType); 5] =
    [("view_schema", NAME), ("view_name", NAME), ("col_name", NAME), ("col_type", NAME), ("col_num", Integer)];

impl Binder<'_> {
    /// Repeats each row for the members that the select list's calls give, side by side. Adds the calls to `written`.
    pub(super) fn spread_select_list(
        &mut self,
        select: &ast::Select,
        rows: Rows,
        written: &mut Vec<(ast::Expr, Typed)>,
        outer: Option<&Scope>,
    ) -> Result<Rows> {
        let is_call = |node: &ast::Expr| matches!(node, ast::Expr::Function(call) if gives_rows(&last_name(call)));
        let calls = own_nodes(&select.projection, is_call).into_iter().unique().collect_vec();
        if calls.is_empty() {
            return Ok(rows);
        }
        refuse(&[(!written.is_empty(), "generate_series beside another function that gives rows")])?;
        let mut lists = Vec::new();
        for call in &calls {
            let ast::Expr::Function(call @ ast::Function { args: FunctionArguments::List(list), .. }) = call else {
                return Err(syntax(PLAIN_ARGUMENTS));
            };
            let args = self.plain_arguments(&list.args, &Scope::of(&rows, outer))?;
            lists.push(self.list_of(&last_name(call), args)?);
        }
        let (rows, values) = self.spread(rows, lists)?;
        written.extend(calls.into_iter().zip(values));
        Ok(rows)
    }

    /// A call in FROM. Applies the types in its alias, and returns what is left of that.
    pub(super) fn function_rows(
        &mut self,
        called: &TableName,
        written: &[FunctionArg],
        alias: Option<&ast::TableAlias>,
        outer: Option<&Scope>,
    ) -> Result<(Rows, Option<ast::TableAlias>)> {
        let (name, mut alias) = (called.name.as_str(), alias.cloned());
        let args = self.plain_arguments(written, &Scope { outer, ..Scope::default() })?;
        let (rows, value) = if gives_rows(name) {
            let list = self.list_of(name, args)?;
            self.spread(one_row(), vec![list]).map(|(rows, mut values)| (rows, values.remove(0)))?
        } else {
            (one_row(), self.function(called.to_string().trim_start_matches("pg_catalog."), args)?)
        };
        let record = match value.sql_type {
            _ if OF_COLUMNS.contains(&name) => COLUMN_FIELDS.to_vec(),
            Postgres(PgType::Numbered(member)) => vec![("x", member.sql_type()), ("n", Integer)],
            _ => Vec::new(),
        };
        let field = |((name, sql_type), at): ((&str, SqlType), i32)| {
            Ok(Field::new(name, FIELD.apply([value.clone(), Typed::integer(at)], TEXT).coerce(sql_type)?))
        };
        let mut fields: Vec<Field> = record.into_iter().zip(0..).map(field).collect::<Result<_>>()?;
        if fields.is_empty() {
            fields.push(Field::new(alias.as_ref().map_or(name.to_owned(), |alias| fold(&alias.name)), value));
        }
        for (field, column) in fields.iter_mut().zip(alias.iter_mut().flat_map(|alias| &mut alias.columns)) {
            if let Some(data_type) = &column.data_type.take() {
                field.value = self.cast(field.value.clone(), data_type, false)?;
            }
        }
        Ok((self.project(rows, fields, true)?, alias))
    }

    fn plain_arguments(&mut self, written: &[FunctionArg], scope: &Scope) -> Result<Vec<Typed>> {
        let arg = |arg: &FunctionArg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)) => self.expr(arg, scope),
            _ => Err(syntax(PLAIN_ARGUMENTS)),
        };
        let args: Vec<Typed> = written.iter().map(arg).try_collect()?;
        args.iter().try_for_each(|arg| forbid_aggregates(&arg.expr, "a function that gives rows")).map(|()| args)
    }

    /// A list of text, and the type that its items have.
    fn list_of(&self, name: &str, mut args: Vec<Typed>) -> Result<(Expr, SqlType)> {
        if OF_COLUMNS.contains(&name) {
            args = vec![self.function(name, args)?];
        }
        let (what, sql_type) = match (name, args.first().and_then(Typed::member), args.get(1..).unwrap_or_default()) {
            (SUBSCRIPTS, Some(_), [dimension]) if dimension.constant_integer() == Some(1) => ("subscripts", Integer),
            (NUMBERED, Some(member), []) => ("numbered", Postgres(PgType::Numbered(member))),
            (_, Some(member), []) if name != SUBSCRIPTS => ("members", member.sql_type()),
            _ => return Err(no_such_function(name, &args)),
        };
        let args = [args[0].clone(), Typed::text(what), args[0].first_subscript()].map(|arg| arg.expr);
        Ok((SPREAD.udf(Some(DataType::new_list(DataType::Utf8View, true))).call(args.into()), sql_type))
    }

    fn spread(&mut self, rows: Rows, lists: Vec<(Expr, SqlType)>) -> Result<(Rows, Vec<Typed>)> {
        let (lists, types): (Vec<_>, Vec<_>) = lists.into_iter().unzip();
        let (rows, items) = self.extend(rows, lists, "member")?;
        let columns = items.iter().filter_map(Expr::try_as_col).cloned().collect();
        let options = UnnestOptions::new().with_null_handling(NullHandling::Drop);
        let rows =
            rows.then(|input: Arc<LogicalPlan>| Unnest::try_new(input, columns, options).map(LogicalPlan::Unnest))?;
        let value = |(item, sql_type)| match sql_type {
            Postgres(_) => Ok(Typed::new(item, sql_type)),
            _ => Typed::new(item, TEXT).coerce(sql_type),
        };
        Ok((rows.deeper()?, items.into_iter().zip(types).map(value).try_collect()?))
    }
}

pub(super) fn gives_rows(name: &str) -> bool {
    [UNNEST, SUBSCRIPTS, NUMBERED].contains(&name) || OF_COLUMNS.contains(&name)
}

pub(super) fn last_name(call: &ast::Function) -> String {
    parts(&call.name).pop().unwrap_or_default()
}
