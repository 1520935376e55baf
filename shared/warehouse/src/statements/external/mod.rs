//! CREATE EXTERNAL SCHEMA and CREATE EXTERNAL TABLE, and what DROP SCHEMA does to an external one.

pub(super) mod alter;
pub(super) mod show;
pub(super) mod write;

use std::sync::Arc;

use mayfly_catalog::{
    Column, Error, ExternalSchema, ExternalTable, Object, Principal, Privilege, Result, Shape, SqlState, SqlType,
    Transaction,
};
use mayfly_dialect::{CreateExternalSchema, CreateExternalTable, External, Owner, RemoteOption, with_options};
use mayfly_sources::external::{self, Reading};

use uuid::Uuid;

use super::schema::check_free;
use super::{Action, Context};
use crate::access::denied;
use crate::dependents::{allow, drop_all};
use crate::names::{already_exists, no_schema, only_read};

pub(super) async fn prepare(context: &mut Context<'_>, statement: &External) -> Result<Action> {
    match statement {
        External::CreateSchema(schema) => create_schema(context, schema).await,
        External::AlterSchema(name, options) => alter_schema(context, name, options).await,
        External::CreateTable(table) => create_table(context, table).await,
        External::Show { name, with_partitions } => match context.object(name).await? {
            Object::External(table) => show::show(context, &table, *with_partitions).await,
            other => Err(not_external(&other, "SHOW EXTERNAL TABLE")),
        },
    }
}

/// Makes way for dropping the schema. Its tables stay in their database, unless that goes too.
pub(super) async fn release_schema(
    transaction: &mut Transaction,
    who: &Principal,
    schema: &ExternalSchema,
    with_database: bool,
    cascade: bool,
) -> Result<()> {
    let mut doomed: Vec<_> = transaction.dependents(schema.id).await?.into_iter().map(Object::View).collect();
    if let Some(view) = doomed.first() {
        allow(cascade, &format!("drop schema \"{}\"", schema.name), || format!("view \"{}\"", view.full_name()))?;
    }
    let database = if with_database { transaction.external_database(&schema.database).await? } else { None };
    let Some(database) = database else { return drop_all(transaction, doomed, cascade).await };
    require_database(transaction, who, database, &schema.database).await?;
    let tables = transaction.members(database).await?;
    if let Some(table) = tables.first() {
        let action = format!("drop the external database \"{}\"", schema.database);
        allow(cascade, &action, || format!("its table \"{}\"", table.name()))?;
    }
    doomed.extend(tables);
    drop_all(transaction, doomed, cascade).await?;
    transaction.drop_external_database(&schema.database, database).await
}

/// Whoever has a schema on a database can read, change and drop all its tables.
async fn require_database(transaction: &Transaction, who: &Principal, id: Uuid, name: &str) -> Result<()> {
    if who.is_superuser() || transaction.present().owner(id).await? == who.id() {
        return Ok(());
    }
    Err(denied(who, format!("external database \"{name}\""), "to own it"))
}

async fn create_schema(context: &mut Context<'_>, statement: &CreateExternalSchema) -> Result<Action> {
    let done = Action::Commit("CREATE SCHEMA");
    let CreateExternalSchema { name, database, authority, remote, .. } = statement.clone();
    match check_free(context, &name).await {
        Err(error) if statement.if_not_exists && error.state == SqlState::DUPLICATE_SCHEMA => return Ok(done),
        free => free?,
    }
    match context.transaction.external_database(&database).await? {
        _ if remote.is_some() => {}
        Some(id) => require_database(context.transaction, &context.who, id, &database).await?,
        None if statement.creates_database => {
            let id = context.transaction.create_external_database(&database);
            context.give(id, &Owner::CurrentUser).await?;
        }
        None => return Err(no_database(&database)),
    }
    context.access(&authority, Privilege::Copy).await?;
    let id = context.transaction.create_schema(&name);
    context.transaction.put_external_schema(ExternalSchema { id, name, database, authority, remote });
    context.give(id, &Owner::CurrentUser).await.map(|()| done)
}

async fn alter_schema(context: &mut Context<'_>, name: &str, options: &[RemoteOption]) -> Result<Action> {
    let id = context.transaction.schema(name).await?.ok_or_else(|| no_schema(name))?;
    let schema = context.transaction.external_schema(id).await?.map(Arc::unwrap_or_clone);
    let Some(mut schema @ ExternalSchema { remote: Some(_), .. }) = schema else {
        return Err(Error::unsupported("ALTER EXTERNAL SCHEMA of any but one from Postgres, MySQL or Kafka"));
    };
    schema.remote = schema.remote.map(|remote| with_options(remote, &mut schema.authority, options)).transpose()?;
    context.transaction.put_external_schema(schema);
    Ok(Action::Commit("ALTER SCHEMA"))
}

async fn create_table(context: &mut Context<'_>, statement: &CreateExternalTable) -> Result<Action> {
    let done = Action::Commit("CREATE EXTERNAL TABLE");
    let (schema, name) = (schema_for(context, statement).await?, statement.name.name.clone());
    match context.transaction.object(schema.id, &name).await? {
        Some(_) if statement.if_not_exists => return Ok(done),
        Some(object) => return Err(already_exists(&object)),
        None => {}
    }
    let (id, database) = (context.transaction.new_id(&schema.name), schema.database.clone());
    let mut table =
        ExternalTable { id, database, name, schema, storage: statement.storage.clone(), ..Default::default() };
    let access = context.access(&table.schema.authority, Privilege::Copy).await?;
    table.storage.location = external::settle_location(&table.storage.location, &access)?;
    if let Some(query) = &statement.query {
        return write::create_as(context, table, &statement.partitioned_by, query).await;
    }
    define(&mut table, &statement.columns, statement.partitioned_by.len())?;
    store(context.transaction, table).await.map(|()| done)
}

async fn schema_for(context: &mut Context<'_>, statement: &CreateExternalTable) -> Result<Arc<ExternalSchema>> {
    let (name, transaction) = (&statement.name, &mut *context.transaction);
    let schema = match &name.schema {
        Some(schema) => {
            let id = transaction.schema(schema).await?.ok_or_else(|| no_schema(schema))?;
            transaction.external_schema(id).await?
        }
        None => None,
    };
    let schema = schema.ok_or_else(|| {
        let message = format!("\"{name}\" is not in an external schema; name one that CREATE EXTERNAL SCHEMA has made");
        Error::new(SqlState::INVALID_SCHEMA_NAME, message)
    })?;
    if schema.remote.is_some() {
        return Err(only_read(&schema));
    }
    transaction.external_database(&schema.database).await?.ok_or_else(|| no_database(&schema.database))?;
    Ok(schema)
}

/// Gives a new table its columns, of which the last are those of its partitions.
fn define(table: &mut ExternalTable, columns: &[(String, Arc<Shape>)], partition_count: usize) -> Result<()> {
    columns.iter().try_for_each(|(name, shape)| add_column(table, name, shape))?;
    table.partition_count = partition_count;
    let is_unfit = |column: &&Column| matches!(column.sql_type, SqlType::Super | SqlType::Varbyte(_));
    table.partition_columns().iter().find(is_unfit).map_or(Ok(()), |Column { name, sql_type, .. }| {
        Err(Error::unsupported(format!("partition column \"{name}\" of type {sql_type}")))
    })
}

/// Puts it after the other columns of the files.
fn add_column(table: &mut ExternalTable, name: &str, shape: &Arc<Shape>) -> Result<()> {
    let twin = table.columns.iter().map(|column| &column.name).find(|other| *other == name);
    mayfly_dialect::check_names(table.columns.len() + 1, twin)?;
    table.last_id += 1;
    if !matches!(**shape, Shape::Scalar(_)) {
        table.shapes.insert(table.last_id, shape.clone());
    }
    table.columns.insert(table.data_columns().len(), Column::new(table.last_id, name, shape.sql_type()));
    Ok(())
}

/// Refuses a table that could not be read as it is defined.
async fn store(transaction: &mut Transaction, table: ExternalTable) -> Result<()> {
    if table.data_columns().is_empty() {
        let message = "an external table needs at least one column that is not a partition column";
        return Err(Error::new(SqlState::INVALID_TABLE_DEFINITION, message));
    }
    table.columns.iter().try_for_each(|column| check_name(&column.name))?;
    Reading::of(&table)?;
    transaction.put(Object::External(Arc::new(table))).await
}

fn check_name(name: &str) -> Result<()> {
    if ExternalTable::pseudo_columns().iter().all(|pseudo| pseudo.name != name) {
        return Ok(());
    }
    let message = format!("every external table has a column \"{name}\" already; choose another name");
    Err(Error::new(SqlState::DUPLICATE_COLUMN, message))
}

fn no_database(name: &str) -> Error {
    let message = format!(
        "this warehouse holds no external database \"{name}\", and Mayfly does not read the AWS Glue Data Catalog; \
         make it with CREATE EXTERNAL SCHEMA ... CREATE EXTERNAL DATABASE IF NOT EXISTS, and define its tables with \
         CREATE EXTERNAL TABLE"
    );
    Error::new(SqlState::INVALID_CATALOG_NAME, message)
}

fn not_external(object: &Object, what: &str) -> Error {
    let message = format!("\"{}\" is not an external table, and {what} takes only those", object.full_name());
    Error::new(SqlState::WRONG_OBJECT_TYPE, message)
}
