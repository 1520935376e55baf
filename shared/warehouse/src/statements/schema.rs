//! CREATE SCHEMA, ALTER SCHEMA and DROP SCHEMA.

use itertools::Itertools;
use mayfly_catalog::{Error, Object, Result, SqlState, TEMP_SCHEMA};
use mayfly_dialect::{Owner, SchemaChange};

use super::function::drop_functions;
use super::{Action, Context};
use crate::dependents::drop_all;
use crate::names::no_schema;
use crate::system::INFORMATION_SCHEMA;

pub(super) async fn create(
    context: &mut Context<'_>,
    name: Option<&str>,
    if_not_exists: bool,
    owner: &Owner,
) -> Result<Action> {
    let name = match (name, owner) {
        (Some(name), _) => name.to_owned(),
        (None, Owner::Named(user)) => user.clone(),
        (None, Owner::CurrentUser) => context.session.user.clone(),
    };
    match check_free(context, &name).await {
        Err(error) if if_not_exists && error.state == SqlState::DUPLICATE_SCHEMA => {}
        free => {
            let id = free.map(|()| context.transaction.create_schema(&name))?;
            context.give(id, owner).await?;
        }
    }
    Ok(Action::Commit("CREATE SCHEMA"))
}

pub(super) async fn alter(context: &mut Context<'_>, name: &str, change: &SchemaChange) -> Result<Action> {
    check_permanent(name)?;
    let id = context.transaction.schema(name).await?.ok_or_else(|| no_schema(name))?;
    match change {
        SchemaChange::Rename(new) => {
            check_free(context, new).await?;
            context.transaction.rename_schema(id, name, new).await?;
        }
        SchemaChange::Owner(owner) => context.give(id, owner).await?,
        SchemaChange::Nothing => {}
    }
    Ok(Action::Commit("ALTER SCHEMA"))
}

pub(super) async fn drop(
    context: &mut Context<'_>,
    names: &[String],
    if_exists: bool,
    with_database: bool,
    cascade: bool,
) -> Result<Action> {
    let transaction = &mut *context.transaction;
    for name in names.iter().unique() {
        check_permanent(name)?;
        let schema = match transaction.schema(name).await? {
            Some(schema) => schema,
            None if if_exists => continue,
            None => return Err(no_schema(name)),
        };
        if let Some(external) = transaction.external_schema(schema).await? {
            super::external::release_schema(transaction, &context.who, &external, with_database, cascade).await?;
        }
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
        transaction.drop_schema(name, schema).await?;
    }
    Ok(Action::Commit("DROP SCHEMA"))
}

pub(super) async fn check_free(context: &mut Context<'_>, name: &str) -> Result<()> {
    if name.starts_with("pg_") || name == INFORMATION_SCHEMA {
        let message = format!("the schema name \"{name}\" is reserved for the system; choose another");
        return Err(Error::new(SqlState::RESERVED_NAME, message));
    }
    match context.transaction.schema(name).await? {
        None => Ok(()),
        Some(_) => Err(Error::new(SqlState::DUPLICATE_SCHEMA, format!("schema \"{name}\" already exists"))),
    }
}

fn check_permanent(name: &str) -> Result<()> {
    if name == TEMP_SCHEMA {
        return Err(Error::new(SqlState::RESERVED_NAME, format!("schema \"{name}\" lasts as long as the session")));
    }
    Ok(())
}
