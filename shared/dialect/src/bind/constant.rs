//! Values that take no plan: a procedure's arguments, and most of its expressions.

use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use mayfly_catalog::{DeclaredType, Error, Function, Result, SqlState};

use super::scope::Scope;
use super::values::evaluate;
use super::{Binder, Relations, refuse, subquery};
use crate::grammar::parse_expression;
use crate::plpgsql::Datum;
use crate::rules::Typed;
use crate::rules::overloads::choose;
use crate::{Call, Environment, IntoSql, Query};

/// The value of a SELECT of one expression that needs nothing of the catalog. `None` if the query must be run.
pub fn constant(query: &Query, environment: Arc<Environment>) -> Option<Datum> {
    let (expr, relations) = (query.lone_expression().filter(|_| query.lookups().is_empty())?, Relations::new());
    let value = Binder::within(&relations, environment.clone()).rowless(expr, "").ok()?;
    let has_effects = !environment.take_assignments().is_empty() || !environment.signals.lock().ok()?.is_empty();
    if has_effects { None } else { datum(value).ok() }
}

/// The procedure that a call means, and a value for each of its parameters.
pub fn bind_call(
    call: &Call,
    candidates: &[Arc<Function>],
    relations: &Relations,
    state: &SessionState,
) -> Result<(Arc<Function>, Vec<Datum>)> {
    let mut binder = Binder::new(relations, Some(state));
    let args: Vec<_> = call.arguments.iter().map(|arg| binder.rowless(arg, "an argument of CALL")).try_collect()?;
    let procedure = choose(candidates, &args)?.ok_or_else(|| {
        let types = args.iter().map(Typed::type_name).join(", ");
        let mut message = format!("procedure {}({types}) does not exist", call.name);
        let taken = candidates.iter().map(|it| format!("({})", it.parameter_types().iter().join(", "))).join(" or ");
        message.extend((!taken.is_empty()).then(|| format!("; the procedure of that name takes {taken}")));
        Error::new(SqlState::UNDEFINED_FUNCTION, message)
    })?;
    let value = |(arg, (name, declared)): (Typed, &(Option<String>, _))| {
        let value = arg.declared(name.as_deref().unwrap_or("an argument"), *declared)?;
        if binder.unbound.is_some() { Ok(Datum::null(value.sql_type)) } else { datum(value) }
    };
    Ok((procedure.clone(), args.into_iter().zip(&procedure.parameters).map(value).try_collect()?))
}

/// The first of two spellings of a value that can have the type.
pub(crate) fn converted(
    [own, other]: [String; 2],
    what: &str,
    wanted: DeclaredType,
    environment: Arc<Environment>,
) -> Result<Datum> {
    let relations = Relations::new();
    let mut binder = Binder::within(&relations, environment);
    let mut value = binder.rowless(&parse_expression(&own)?, what)?;
    if !value.can_become(wanted.sql_type) {
        value = binder.rowless(&parse_expression(&other)?, what)?;
    }
    datum(value.declared(what, wanted)?)
}

pub(crate) fn array_of(literal: &str) -> Result<ArrayRef> {
    evaluate(Binder::new(&Relations::new(), None).rowless(&parse_expression(literal)?, "")?.expr)?.to_array().sql()
}

impl Binder<'_> {
    fn rowless(&mut self, expr: &ast::Expr, place: &str) -> Result<Typed> {
        let value = self.plain_expr(expr, &Scope::default(), place)?;
        refuse(&[(subquery::is_in(&value.expr), &format!("a subquery in {place}"))]).map(|()| value)
    }
}

fn datum(value: Typed) -> Result<Datum> {
    Datum::first(&evaluate(value.expr)?.to_array().sql()?, value.sql_type)
}
