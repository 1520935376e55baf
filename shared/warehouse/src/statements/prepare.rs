//! PREPARE, EXECUTE and DEALLOCATE. What is kept is the text: each EXECUTE is planned with its own values.

use std::sync::Arc;

use datafusion::physical_plan::collect;
use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState, SqlType};
use mayfly_dialect::{IntoSql, Parameter, Prepared, Statement, plan_query, with_parameters};
use serde::{Deserialize, Serialize};

use super::{Action, Context, prepare};

const MAX_PREPARED: usize = 1000;
const MAX_PREPARED_BYTES: usize = 16 << 20;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Kept {
    pub sql: String,
    types: Vec<SqlType>,
}

pub(super) async fn prepared(context: &mut Context<'_>, statement: &Prepared) -> Result<Action> {
    match statement {
        Prepared::Prepare { name, types, sql } => keep(context, name, types, sql).await,
        Prepared::Execute { name, arguments } => execute(context, name, arguments).await,
        Prepared::Deallocate(Some(name)) => {
            context.session.prepared.remove(name).ok_or_else(|| unknown(name))?;
            Ok(Action::Commit("DEALLOCATE"))
        }
        Prepared::Deallocate(None) => {
            context.session.prepared.clear();
            Ok(Action::Commit("DEALLOCATE ALL"))
        }
    }
}

async fn keep(context: &mut Context<'_>, name: &str, types: &[SqlType], sql: &str) -> Result<Action> {
    let kept = &context.session.prepared;
    if kept.contains_key(name) {
        let message = format!("prepared statement \"{name}\" already exists; DEALLOCATE it first");
        return Err(Error::new(SqlState::DUPLICATE_PREPARED_STATEMENT, message));
    }
    if kept.len() >= MAX_PREPARED || kept.values().map(|it| it.sql.len()).sum::<usize>() > MAX_PREPARED_BYTES {
        let limit = format!("{MAX_PREPARED} prepared statements or {} MB of them", MAX_PREPARED_BYTES >> 20);
        return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, format!("the session has {limit}; DEALLOCATE some")));
    }
    let declared = types.iter().copied().map(Some).collect_vec();
    let (session, transaction) = (context.session.clone(), context.transaction.clone());
    let types = context.warehouse.describe_in(session, transaction, sql, &declared).await?.parameters;
    context.session.prepared.insert(name.to_owned(), Arc::new(Kept { sql: sql.to_owned(), types }));
    Ok(Action::Commit("PREPARE"))
}

async fn execute(context: &mut Context<'_>, name: &str, arguments: &[String]) -> Result<Action> {
    let kept = context.session.prepared.get(name).cloned().ok_or_else(|| unknown(name))?;
    if arguments.len() != kept.types.len() {
        let (wanted, given) = (kept.types.len(), arguments.len());
        let message = format!("prepared statement \"{name}\" takes {wanted} parameters, and was given {given}");
        return Err(Error::new(SqlState::SYNTAX_ERROR, message));
    }
    let values = if arguments.is_empty() { Vec::new() } else { evaluate(context, arguments, &kept.types).await? };
    let statement = context.session.parse(&with_parameters(&kept.sql, &values)?)?;
    Box::pin(prepare(&statement, context)).await
}

/// Computes each argument once, where it cannot see the statement's columns.
async fn evaluate(context: &mut Context<'_>, arguments: &[String], types: &[SqlType]) -> Result<Vec<Parameter>> {
    let converted = arguments.iter().zip(types).map(|(argument, sql_type)| match sql_type {
        SqlType::Char(_) | SqlType::Varchar(_) | SqlType::Decimal { .. } => format!("({argument})"),
        SqlType::Varbyte(_) => format!("CAST({argument} AS {})", SqlType::Varbyte(1_024_000)),
        _ => format!("CAST({argument} AS {sql_type})"),
    });
    let Statement::Query(query) = context.session.parse(&format!("SELECT {}", converted.collect_vec().join(", ")))?
    else {
        return Err(Error::internal("the arguments are no query"));
    };
    let state = &context.engine.state;
    let planned = plan_query(&query, &context.relations(&query).await?, state)?;
    let batches = collect(state.create_physical_plan(&planned.plan).await.sql()?, state.task_ctx()).await.sql()?;
    let row = batches.iter().find(|batch| batch.num_rows() == 1).ok_or_else(|| Error::internal("no arguments"))?;
    let parameter = |at: usize| {
        let text = mayfly_dialect::to_text(row.column(at), planned.columns[at].sql_type)?.pop().flatten();
        Ok(Parameter { sql_type: Some(types[at]), text })
    };
    (0..types.len()).map(parameter).collect()
}

fn unknown(name: &str) -> Error {
    Error::new(SqlState::INVALID_SQL_STATEMENT_NAME, format!("prepared statement \"{name}\" does not exist"))
}
