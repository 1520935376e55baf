//! Finding what a statement's names refer to.

use std::sync::Arc;

use mayfly_catalog::{Column, Error, Object, Result, SqlState, TEMP_SCHEMA, Table, Transaction};
use mayfly_dialect::{RelationKind, TableName};

use crate::statements::Context;

impl Context<'_> {
    pub async fn object(&mut self, name: &TableName) -> Result<Object> {
        object(self.transaction, &self.session.search_path, name).await
    }

    /// `None` only with `if_exists`.
    pub async fn object_if(&mut self, if_exists: bool, name: &TableName) -> Result<Option<Object>> {
        match if_exists {
            true => find(self.transaction, &self.session.search_path, name).await,
            false => self.object(name).await.map(Some),
        }
    }

    /// Refuses a view.
    pub async fn table(&mut self, name: &TableName) -> Result<Arc<Table>> {
        as_table(self.object(name).await?)
    }

    /// The name of the schema in which a new relation belongs, and whatever has its name there already.
    pub async fn place_for_new(&mut self, name: &TableName) -> Result<(String, Option<Object>)> {
        for schema_name in schemas_for(&self.session.search_path, name) {
            if let Some(schema) = self.transaction.schema(schema_name).await? {
                return Ok((schema_name.to_owned(), self.transaction.object(schema, &name.name).await?));
            }
        }
        Err(match &name.schema {
            Some(schema) => no_schema(schema),
            None => {
                Error::new(SqlState::INVALID_SCHEMA_NAME, "no schema of search_path exists; name the table's schema")
            }
        })
    }
}

pub(crate) async fn object(transaction: &mut Transaction, search_path: &[String], name: &TableName) -> Result<Object> {
    match (find(transaction, search_path, name).await?, &name.schema) {
        (Some(object), _) => Ok(object),
        (None, Some(schema)) if transaction.schema(schema).await?.is_none() => Err(no_schema(schema)),
        (None, _) => Err(Error::new(SqlState::UNDEFINED_TABLE, format!("relation \"{name}\" does not exist"))),
    }
}

pub(crate) fn as_table(object: Object) -> Result<Arc<Table>> {
    match object {
        Object::Table(table) => Ok(table),
        Object::View(_) => Err(wrong_kind(&object)),
    }
}

pub(crate) fn check_kind(object: &Object, kind: RelationKind) -> Result<()> {
    if matches!(object, Object::Table(_)) == (kind == RelationKind::Table) { Ok(()) } else { Err(wrong_kind(object)) }
}

pub(crate) fn column_of<'c>(columns: &'c [Column], name: &str, relation: &str) -> Result<&'c Column> {
    let missing =
        || Error::new(SqlState::UNDEFINED_COLUMN, format!("column \"{name}\" of \"{relation}\" does not exist"));
    columns.iter().find(|column| column.name == name).ok_or_else(missing)
}

pub(crate) fn already_exists(object: &Object) -> Error {
    Error::new(SqlState::DUPLICATE_TABLE, format!("relation \"{}\" already exists", object.name()))
}

pub(crate) fn no_schema(name: &str) -> Error {
    Error::new(SqlState::INVALID_SCHEMA_NAME, format!("schema \"{name}\" does not exist"))
}

/// Temporary relations come first, unless the search path gives them a place.
pub(crate) async fn find(
    transaction: &mut Transaction,
    search_path: &[String],
    name: &TableName,
) -> Result<Option<Object>> {
    let mut schemas = schemas_for(search_path, name);
    if name.schema.is_none() && !schemas.contains(&TEMP_SCHEMA) {
        schemas.insert(0, TEMP_SCHEMA);
    }
    for schema_name in schemas {
        if let Some(schema) = transaction.schema(schema_name).await?
            && let Some(object) = transaction.object(schema, &name.name).await?
        {
            return Ok(Some(object));
        }
    }
    Ok(None)
}

fn schemas_for<'a>(search_path: &'a [String], name: &'a TableName) -> Vec<&'a str> {
    match &name.schema {
        Some(schema) => vec![schema],
        // There are no users to have schemas named after them.
        None => search_path.iter().map(String::as_str).filter(|schema| *schema != "$user").collect(),
    }
}

fn wrong_kind(object: &Object) -> Error {
    let (is, wanted) = if matches!(object, Object::Table(_)) { ("table", "view") } else { ("view", "table") };
    let message = format!("\"{}\" is a {is}, and this statement takes a {wanted}", object.full_name());
    Error::new(SqlState::WRONG_OBJECT_TYPE, message)
}
