//! Calls of functions, with the clauses that aggregates and window functions may have.

use datafusion::sql::sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, NullTreatment,
};
use itertools::Itertools;
use mayfly_catalog::{Error, Result};

use super::row_functions::{gives_rows, last_name};
use super::scope::Scope;
use super::{Binder, grouping, refuse};
use crate::aggregates::{Call, Order};
use crate::error::{excerpt, syntax};
use crate::names::{fold, parts};
use crate::rules::Typed;
use crate::values::calendar::Part;

/// Functions whose first argument is a date part, which needs no quotes.
const TAKE_DATE_PART: &[&str] =
    &["dateadd", "date_add", "datediff", "date_diff", "date_part", "pgdate_part", "datepart", "date_trunc"];

impl Binder<'_> {
    pub(super) fn call(&mut self, function: &ast::Function, scope: &Scope) -> Result<Typed> {
        let name = parts(&function.name).join(".");
        let name = name.strip_prefix("pg_catalog.").unwrap_or(&name);
        if gives_rows(&last_name(function)) {
            return Err(Error::unsupported(format!("{name} anywhere but in FROM or a select list")));
        }
        let (written, duplicates, clauses) = match &function.args {
            FunctionArguments::Subquery(query) if name == "array" => return self.array_of_rows(query, scope),
            FunctionArguments::List(list) => (list.args.as_slice(), list.duplicate_treatment, list.clauses.as_slice()),
            FunctionArguments::None => (&[][..], None, &[][..]),
            FunctionArguments::Subquery(_) => return Err(Error::unsupported(format!("{name} of a subquery"))),
        };
        let is_aggregate = Call::is_known(name);
        let args =
            written.iter().enumerate().map(|(index, arg)| self.argument(name, index, arg, scope)).try_collect()?;
        let mut call =
            Call { name, args, distinct: duplicates == Some(DuplicateTreatment::Distinct), ..Call::default() };
        let has_clauses = function.filter.is_some() || function.over.is_some() || !function.within_group.is_empty();
        if !is_aggregate {
            // DECODE copies its first argument for each of the others.
            if let ("decode", Some(first)) = (name, call.args.first()) {
                call.args.iter().try_for_each(|_| self.cost.charge_copy(first))?;
            }
            let value = self.scalar_call(&function.name, name, call.args, scope)?;
            if has_clauses || duplicates.is_some() || function.null_treatment.is_some() || !clauses.is_empty() {
                return Err(syntax(format!(
                    "{name} is not an aggregate or window function, and takes none of their clauses"
                )));
            }
            return Ok(value);
        }
        call.ignore_nulls = function.null_treatment == Some(NullTreatment::IgnoreNulls);
        call.order = self.orders(&function.within_group, scope)?;
        for clause in clauses {
            match clause {
                FunctionArgumentClause::IgnoreOrRespectNulls(nulls) => {
                    call.ignore_nulls = *nulls == NullTreatment::IgnoreNulls
                }
                FunctionArgumentClause::OrderBy(order) if call.order.is_empty() => {
                    call.order = self.orders(order, scope)?
                }
                other => {
                    return Err(Error::unsupported(format!("{} in a call of {name}", excerpt(&other.to_string()))));
                }
            }
        }
        call.filter =
            function.filter.as_deref().map(|filter| self.expr(filter, scope)?.condition("FILTER")).transpose()?;
        call.over = function.over.as_ref().map(|window| self.window(window, scope)).transpose()?;
        check_nesting(&call)?;
        let is_grouped = call.over.is_none();
        let value = call.bind()?;
        let is_outer = is_grouped && value.expr.contains_outer() && !value.expr.any_column_refs();
        if is_outer { self.outer_aggregate(value, scope) } else { Ok(value) }
    }

    pub(super) fn orders(&mut self, list: &[ast::OrderByExpr], scope: &Scope) -> Result<Vec<Order>> {
        list.iter().map(|item| order(item, self.expr(&item.expr, scope)?)).collect()
    }

    fn argument(&mut self, function: &str, index: usize, arg: &FunctionArg, scope: &Scope) -> Result<Typed> {
        let takes_part = TAKE_DATE_PART.contains(&function);
        match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Identifier(part)))
                if takes_part
                    && index == 0
                    && (Part::parse(&fold(part)).is_some() || scope.resolve(None, &fold(part)).is_err()) =>
            {
                Ok(Typed::text(fold(part)))
            }
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.expr(expr, scope),
            FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if function == "count" => Ok(Typed::integer(1)),
            other => Err(Error::unsupported(format!("{} as an argument of {function}", excerpt(&other.to_string())))),
        }
    }
}

/// NULL sorts highest unless the item says otherwise.
pub(super) fn order(item: &ast::OrderByExpr, value: Typed) -> Result<Order> {
    refuse(&[(item.with_fill.is_some(), "WITH FILL")])?;
    let descending = item.options.asc == Some(false);
    Ok(Order { value, descending, nulls_first: item.options.nulls_first.unwrap_or(descending) })
}

fn check_nesting(call: &Call) -> Result<()> {
    let values = call.args.iter().chain(call.order.iter().map(|order| &order.value));
    let exprs = values.map(|value| &value.expr).chain(&call.filter).collect_vec();
    if let Some(over) = &call.over {
        let mut all = exprs.into_iter().chain(&over.partition).chain(over.order.iter().map(|sort| &sort.expr));
        return all.try_for_each(|expr| grouping::forbid_windows(expr, "another window function"));
    }
    exprs.iter().try_for_each(|expr| grouping::forbid_aggregates(expr, "the argument of an aggregate"))
}
