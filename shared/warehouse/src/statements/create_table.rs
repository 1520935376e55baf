//! CREATE TABLE and CREATE TABLE AS.

use std::sync::Arc;

use mayfly_catalog::{Error, Object, Result, SqlState, Table, TableDefinition};
use mayfly_dialect::{Query, TableLayout, TableName};

use super::{Action, Context};
use crate::pipeline::{Destination, Pipeline};

pub(super) async fn create(
    context: &mut Context<'_>,
    name: &TableName,
    if_not_exists: bool,
    definition: &TableDefinition,
) -> Result<Action> {
    if let Some(schema) = vacancy(context, name, if_not_exists).await? {
        for column in &definition.columns {
            // A default that cannot be stored is refused now, not at the first insert.
            mayfly_dialect::default_value(column, &context.engine.state)?;
        }
        add_table(context, schema, name, definition.clone()).await?;
    }
    Ok(Action::Commit("CREATE TABLE"))
}

pub(super) async fn create_as(
    context: &mut Context<'_>,
    name: &TableName,
    if_not_exists: bool,
    layout: &TableLayout,
    query: &Query,
) -> Result<Action> {
    let Some(schema) = vacancy(context, name, if_not_exists).await? else {
        return Ok(Action::Commit("CREATE TABLE AS"));
    };
    let (relations, state) = (context.relations(query).await?, &context.engine.state);
    let definition = layout.definition(&mayfly_dialect::plan_query(query, &relations, state)?.columns)?;
    // Planned again as an insert, so that each value is checked against the type that its column was given.
    let source = context.source(&mayfly_dialect::plan_insert(query, &[], &definition.columns, &relations, state)?)?;
    let table = add_table(context, schema, name, definition).await?;
    let destination = Destination::Table { table, stamp: context.transaction.stamp(), verb: "SELECT".into() };
    Ok(Action::Run(Pipeline { source, destination }))
}

/// The schema for the new table, or `None` if the table exists and that is no error.
async fn vacancy(context: &mut Context<'_>, name: &TableName, if_not_exists: bool) -> Result<Option<String>> {
    let (schema, schema_name) = context.schema_for_new(name).await?;
    match context.transaction.object(schema, &name.name).await? {
        None => Ok(Some(schema_name)),
        Some(_) if if_not_exists => Ok(None),
        Some(_) => Err(Error::new(SqlState::DUPLICATE_TABLE, format!("relation \"{}\" already exists", name.name))),
    }
}

async fn add_table(
    context: &mut Context<'_>,
    schema: String,
    name: &TableName,
    definition: TableDefinition,
) -> Result<Arc<Table>> {
    let table =
        Arc::new(Table { id: context.transaction.new_id(&schema), schema, name: name.name.clone(), definition });
    context.transaction.put(Object::Table(table.clone())).await?;
    Ok(table)
}
