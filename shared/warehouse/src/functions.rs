//! From the names in calls to the users' functions that the binder reads.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use mayfly_catalog::{Error, Function, Result, SqlState, Transaction, View};
use mayfly_dialect::{Calls, Functions, Overloads, TableName, parse_body};

use crate::system::PG_CATALOG;

/// What a query that calls these names may reach. `path` has the schemas that are searched.
pub(crate) async fn reached_by(
    transaction: &mut Transaction,
    path: &[String],
    names: &[TableName],
) -> Result<Functions> {
    let called = look_up(transaction, path, names).await?;
    with_bodies(transaction, path, called).await
}

/// The same for a bound view, which knows its own functions by id.
pub(crate) async fn reached_by_view(transaction: &mut Transaction, path: &[String], view: &View) -> Result<Functions> {
    let mut called = Calls::new();
    for call in view.calls() {
        let name = TableName { schema: call.schema.clone(), ..TableName::bare(call.name.clone()) };
        let mut functions = Vec::new();
        for id in &call.functions {
            // Other sessions cannot see a temporary view, and so it does not stop them from dropping its functions.
            let dropped = || {
                Error::new(SqlState::UNDEFINED_FUNCTION, format!("function {name} has been dropped; replace the view"))
            };
            functions.push(transaction.function(*id).await?.ok_or_else(dropped)?);
        }
        called.insert(name, Overloads { functions, hide_built_in: call.hide_built_in });
    }
    with_bodies(transaction, path, called).await
}

/// The functions that a name may mean, in the order of the path.
pub(crate) async fn named(
    transaction: &mut Transaction,
    path: &[String],
    name: &TableName,
) -> Result<Vec<Arc<Function>>> {
    let mut functions = Vec::new();
    for schema in if name.schema.is_some() { name.schema.as_slice() } else { path } {
        functions.extend(transaction.overloads(schema, &name.name).await?);
    }
    Ok(functions)
}

async fn look_up(transaction: &mut Transaction, path: &[String], names: &[TableName]) -> Result<Calls> {
    let place = |schema: &str| path.iter().position(|other| other == schema);
    let mut calls = Calls::new();
    for name in names {
        let functions = named(transaction, path, name).await?;
        if let Some(first) = functions.first() {
            let hide_built_in = name.schema.is_some() || place(PG_CATALOG) > place(&first.schema);
            calls.insert(name.clone(), Overloads { functions, hide_built_in });
        }
    }
    Ok(calls)
}

/// A body's names are looked up when it is called: along the caller's path, and then in the function's own schema.
async fn with_bodies(transaction: &mut Transaction, path: &[String], called: Calls) -> Result<Functions> {
    let all_in = |calls: &Calls| calls.values().flat_map(|overloads| overloads.functions.clone()).collect::<Vec<_>>();
    let (mut unread, mut reached) = (all_in(&called), Functions { called, ..Functions::default() });
    while let Some(function) = unread.pop() {
        if let Entry::Vacant(place) = reached.bodies.entry(function.id) {
            let body = parse_body(&function)?;
            let calls =
                look_up(transaction, &[path, std::slice::from_ref(&function.schema)].concat(), &body.calls).await?;
            unread.extend(all_in(&calls));
            place.insert(Arc::new((body, calls)));
        }
    }
    Ok(reached)
}
