//! CREATE TABLE, CREATE TABLE AS and SELECT INTO.

use std::sync::Arc;

use itertools::Itertools;
use mayfly_catalog::{Object, Power, Privilege, Result, Table, TableDefinition};
use mayfly_dialect::{Element, KeyRole, Query, TableLayout, TableName};

use super::{Action, Context, keys};
use crate::names::{Found, already_exists};
use crate::pipeline::{Destination, Pipeline};

pub(super) async fn create(
    context: &mut Context<'_>,
    name: &TableName,
    if_not_exists: bool,
    layout: &TableLayout,
) -> Result<Action> {
    if let Some(schema) = vacancy(context, name, if_not_exists).await? {
        let (mut layout, mut parents) = (layout.clone(), Vec::new());
        for element in &mut layout.elements {
            match element {
                Element::Like { parent, .. } => parents.push(definition_of(context, parent).await?),
                Element::Column(column) => mayfly_dialect::settle_default(column, &context.engine.state)?,
            }
        }
        // A foreign key may reference this very table, and its primary key.
        let mut table = Arc::unwrap_or_clone(add_table(context, schema, name, layout.definition(&parents)?).await?);
        for key in layout.keys.iter().sorted_by_key(|key| matches!(key.role, KeyRole::Foreign(..))) {
            keys::add(context, &mut table, key).await?;
        }
        context.transaction.put(Object::Table(Arc::new(table))).await?;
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
    let definition = layout.definition_for(&mayfly_dialect::plan_query(query, &relations, state)?)?;
    // Planned again as an insert, so that each value is checked against the type that its column was given.
    let source =
        context.source(&mayfly_dialect::plan_insert(query, &[], &definition.columns, &relations, state)?).await?;
    let table = add_table(context, schema, name, definition).await?;
    let destination =
        Destination::Table { table, stamp: context.transaction.stamp(), verb: "SELECT".into(), counted: true };
    Ok(Action::Run(Pipeline { source, destination }))
}

/// The schema for the new table, or `None` if its name is taken and that is no error.
async fn vacancy(context: &mut Context<'_>, name: &TableName, if_not_exists: bool) -> Result<Option<String>> {
    match context.place_for_new(name).await? {
        (schema, None) => Ok(Some(schema)),
        _ if if_not_exists => Ok(None),
        (_, Some(object)) => Err(already_exists(&object)),
    }
}

async fn definition_of(context: &mut Context<'_>, name: &TableName) -> Result<TableDefinition> {
    let found = context.relation(name).await?;
    if let Found::Stored(object) = &found {
        context.require(object, Privilege::Select).await?;
    }
    if let Found::Stored(Object::Table(table)) = &found {
        return Ok(table.definition.clone());
    }
    let columns = match found {
        Found::Stored(Object::External(table)) => table.columns.clone(),
        _ => context.resolver().without_rows(None).columns(found).await?,
    };
    Ok(TableDefinition { columns, ..TableDefinition::default() })
}

async fn add_table(
    context: &mut Context<'_>,
    schema: String,
    name: &TableName,
    mut definition: TableDefinition,
) -> Result<Arc<Table>> {
    let id = context.new_id(&schema, Power::CreateTable).await?;
    for identity in definition.columns.iter_mut().filter_map(|column| column.identity.as_mut()) {
        identity.sequence = context.transaction.stamp().sequence_key(id);
        mayfly_catalog::start_sequence(context.warehouse.store(), &identity.sequence).await?;
    }
    let table = Arc::new(Table { id, schema, name: name.name.clone(), definition, ..Table::default() });
    context.transaction.put(Object::Table(table.clone())).await?;
    Ok(table)
}
