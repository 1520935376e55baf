//! Calls of users' functions. That of one in SQL is replaced by its expression, so a plan holds no trace of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast;
use mayfly_catalog::{Error, Function, Result, SqlState, ViewCall};
use uuid::Uuid;

use super::cost::Spent;
use super::drawn_once::marked;
use super::scope::{Field, Scope};
use super::values::evaluate;
use super::{Binder, Relations, grouping, refuse, subquery};
use crate::foreign::{self, calls_lambda};
use crate::functions::no_such_function;
use crate::grammar::function::invalid;
use crate::limits::{MAX_FUNCTION_DEPTH, too_complex};
use crate::rules::Typed;
use crate::rules::conditional::case;
use crate::rules::overloads::choose;
use crate::{Body, TableName};

/// What a call costs besides its terms, so that calls which multiply are soon refused.
const CALL_COST: Spent = Spent { relations: 0, nodes: 40 };

/// The users' functions that a query may reach.
#[derive(Clone, Default)]
pub struct Functions {
    pub called: Calls,
    /// For each of those, and for all that they may call in turn.
    pub bodies: HashMap<Uuid, Arc<(Body, Calls)>>,
    /// The same for those of models: their predictors.
    pub learnt: HashMap<Uuid, Bytes>,
}

/// What the names in calls stand for. A name that no user's function has is left out.
pub type Calls = HashMap<TableName, Overloads>;

#[derive(Clone, Default)]
pub struct Overloads {
    /// In the order of the search path. There are none if only procedures have the name.
    pub functions: Vec<Arc<Function>>,
    /// They come before a built-in function of their name.
    pub hide_built_in: bool,
    /// Those that the caller may not execute.
    pub denied: BTreeSet<Uuid>,
}

#[derive(Default)]
pub(super) struct Inlining {
    /// The functions whose bodies are being bound, outermost first.
    stack: Vec<Uuid>,
    /// Those that the statement's own text has called.
    used: BTreeMap<TableName, BTreeSet<Uuid>>,
    /// Random arguments so far.
    pub marks: i32,
}

/// Checks the body of a new function, which `relations` must have.
pub fn check_function(function: &Function, relations: &Relations) -> Result<()> {
    let args = function.parameter_types().into_iter().map(Typed::null).collect();
    Binder::new(relations, None).inline(function, args, &Scope::default()).map(drop)
}

impl<'a> Binder<'a> {
    /// A call of a scalar function, a user's or a built-in one. `name` is that of the latter.
    pub(super) fn scalar_call(
        &mut self,
        written: &ast::ObjectName,
        name: &str,
        args: Vec<Typed>,
        scope: &Scope,
    ) -> Result<Typed> {
        let written = TableName::parse(written)?;
        let Some(overloads) = self.calls().get(&written) else { return self.function(name, args) };
        if !overloads.hide_built_in {
            match self.function(name, args.clone()) {
                Err(error) if error.state == SqlState::UNDEFINED_FUNCTION => {}
                built_in => return built_in,
            }
        }
        let Some(function) = choose(&overloads.functions, &args)? else {
            let error = match overloads.functions.is_empty() {
                true => Error::new(SqlState::WRONG_OBJECT_TYPE, format!("{written} is a procedure; use CALL")),
                false => no_such_function(name, &args),
            };
            return self.function(name, args).map_err(|_| error);
        };
        if overloads.denied.contains(&function.id) {
            let message = format!("permission denied for function {}; it takes EXECUTE", function.full_name());
            return Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message));
        }
        if self.within.is_none() && self.inlining.stack.is_empty() {
            self.inlining.used.entry(written).or_default().insert(function.id);
        }
        self.inline(function, args, scope)
    }

    /// `$1` and its like, if a function's body is being bound.
    pub(super) fn function_argument(&self, name: &str, scope: &Scope) -> Option<Result<Typed>> {
        let missing = |_| Error::new(SqlState::UNDEFINED_PARAMETER, format!("there is no parameter {name:.20}"));
        (!self.inlining.stack.is_empty()).then(|| scope.resolve(None, name).map_err(missing))
    }

    /// What a new view depends on.
    pub(super) fn functions_used(&self) -> Vec<ViewCall> {
        let call = |(written, used): (&TableName, &BTreeSet<Uuid>)| {
            let Overloads { functions, hide_built_in, .. } = self.calls().get(written)?;
            let functions = functions.iter().map(|function| function.id).filter(|id| used.contains(id)).collect();
            let TableName { schema, name, .. } = written.clone();
            Some(ViewCall { schema, name, functions, hide_built_in: *hide_built_in })
        };
        self.inlining.used.iter().filter_map(call).collect()
    }

    fn calls(&self) -> &'a Calls {
        let functions = &self.relations.functions;
        self.inlining.stack.last().and_then(|id| functions.bodies.get(id)).map_or(&functions.called, |body| &body.1)
    }

    fn inline(&mut self, function: &Function, args: Vec<Typed>, scope: &Scope) -> Result<Typed> {
        if self.inlining.stack.contains(&function.id) {
            return Err(invalid(format!(
                "function {} calls itself, which a SQL function cannot",
                function.full_name()
            )));
        }
        if self.inlining.stack.len() >= MAX_FUNCTION_DEPTH {
            return Err(too_complex(format!("functions call one another more than {MAX_FUNCTION_DEPTH} deep")));
        }
        self.cost.charge(CALL_COST)?;
        if !function.kind.is_sql() {
            let converted =
                args.into_iter().zip(&function.parameters).map(|(arg, (_, it))| arg.declared("an argument", *it));
            let learnt = self.relations.functions.learnt.get(&function.id);
            return foreign::call(function, converted.collect::<Result<_>>()?, learnt, &self.environment);
        }
        let (mut values, mut fields) = (Vec::new(), Vec::new());
        for ((arg, (name, declared)), number) in args.into_iter().zip(&function.parameters).zip(1..) {
            let value = self.pinned(arg.declared(&format!("${number}"), *declared)?, scope)?;
            fields
                .extend(name.iter().cloned().chain([format!("${number}")]).map(|name| Field::new(name, value.clone())));
            values.push(value);
        }
        self.inlining.stack.push(function.id);
        let result = self.body(function, &fields);
        self.inlining.stack.pop();
        let mut result = result.map_err(|error| in_function(function, error))?;
        // An aggregate makes its query a grouping, even if the function ignores it.
        if let Some(total) = values.into_iter().find(|value| grouping::has_aggregate(&value.expr))
            && !grouping::has_aggregate(&result.expr)
        {
            result = case(vec![(total.expr.is_null(), result.clone())], result, "CASE")?;
        }
        Ok(result)
    }

    fn body(&mut self, function: &Function, arguments: &[Field]) -> Result<Typed> {
        let relations = self.relations;
        let body = relations.functions.bodies.get(&function.id).ok_or_else(|| Error::internal("no body was loaded"))?;
        let value = self.expr(&body.0.expr, &Scope { aliases: arguments, ..Scope::default() })?;
        self.cost.charge_copy(&value)?;
        // With constants for arguments, whatever else there is comes from the body. That is so when it is created.
        if arguments.iter().all(|argument| argument.value.constant().is_some()) {
            refuse(&[(subquery::is_in(&value.expr), "a subquery in a function")])?;
            grouping::forbid_aggregates(&value.expr, "a function")?;
        }
        let returns = function.returns.ok_or_else(|| Error::internal("a procedure has no value"))?;
        if !value.can_become(returns.sql_type) {
            let (declared, own) = (returns.sql_type, value.sql_type);
            return Err(invalid(format!(
                "it is declared to return {declared}, but its expression is of type {own}; cast it"
            )));
        }
        value.declared("the result", returns)
    }

    /// A random argument must have one value however often the body names it. Where there is only one row it is drawn
    /// now, since VALUES has no plan to compute it in.
    fn pinned(&mut self, value: Typed, scope: &Scope) -> Result<Typed> {
        if !value.expr.is_volatile() {
            return Ok(value);
        }
        let has_one_row = scope.fields().is_empty() && scope.outer.is_none() && self.inlining.stack.is_empty();
        let reads_rows = |expr: &Expr| subquery::is_in(expr) || grouping::forbid_aggregates(expr, "").is_err();
        if has_one_row && !reads_rows(&value.expr) && !calls_lambda(&value.expr) {
            return Ok(value.with_expr(lit(evaluate(value.expr.clone())?)));
        }
        self.inlining.marks += 1;
        Ok(marked(value, self.inlining.marks))
    }
}

/// Says in which function an error arose, unless it already names one further in.
fn in_function(function: &Function, error: Error) -> Error {
    const OPENING: &str = "in function ";
    match error.message.starts_with(OPENING) {
        true => error,
        false => Error::new(error.state, format!("{OPENING}{}: {}", function.full_name(), error.message)),
    }
}
