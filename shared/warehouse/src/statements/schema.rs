//! CREATE SCHEMA and DROP SCHEMA.

use itertools::Itertools;
use mayfly_catalog::{Error, Object, Result, SqlState, TEMP_SCHEMA};

use super::function::drop_functions;
use super::{Action, Context};
use crate::dependents::drop_all;
use crate::names::no_schema;

pub(super) async fn create(context: &mut Context<'_>, name: &str, if_not_exists: bool) -> Result<Action> {
    if name.starts_with("pg_") || name == "information_schema" {
        let message = format!("the schema name \"{name}\" is reserved for the system; choose another");
        return Err(Error::new(SqlState::RESERVED_NAME, message));
    }
    match context.transaction.schema(name).await? {
        None => context.transaction.create_schema(name),
        Some(_) if if_not_exists => {}
        Some(_) => return Err(Error::new(SqlState::DUPLICATE_SCHEMA, format!("schema \"{name}\" already exists"))),
    }
    Ok(Action::Commit("CREATE SCHEMA"))
}

pub(super) async fn drop(
    context: &mut Context<'_>,
    names: &[String],
    if_exists: bool,
    cascade: bool,
) -> Result<Action> {
    let transaction = &mut *context.transaction;
    for name in names.iter().unique() {
        if name == TEMP_SCHEMA {
            return Err(Error::new(SqlState::RESERVED_NAME, format!("schema \"{name}\" lasts as long as the session")));
        }
        let schema = match transaction.schema(name).await? {
            Some(schema) => schema,
            None if if_exists => continue,
            None => return Err(no_schema(name)),
        };
        let members = transaction.members(schema).await?;
        let functions = transaction.functions(Some(name)).await?;
        let first = members.first().map(Object::name).or(functions.first().map(|function| function.name.as_str()));
        if let Some(member) = first.filter(|_| !cascade) {
            let message = format!(
                "cannot drop schema \"{name}\", which holds \"{member}\"; add CASCADE to drop all that it holds"
            );
            return Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message));
        }
        drop_all(transaction, members, cascade).await?;
        drop_functions(transaction, &functions, cascade).await?;
        transaction.drop_schema(name, schema);
    }
    Ok(Action::Commit("DROP SCHEMA"))
}
