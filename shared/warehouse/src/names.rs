//! Finding what a statement's names refer to.

use std::collections::HashMap;
use std::sync::Arc;

use mayfly_catalog::{Error, Object, Result, SchemaId, SqlState, Table};
use mayfly_dialect::{Query, Relation, TableName};
use mayfly_storage::StoredTable;

use crate::statements::Context;

pub(crate) struct Found {
    /// With its schema's, for people.
    pub full_name: String,
    pub table: Arc<Table>,
}

impl Context<'_> {
    pub async fn find_table(&mut self, name: &TableName) -> Result<Option<Found>> {
        for schema_name in self.schemas_for(name) {
            if let Some(schema) = self.transaction.schema(&schema_name).await?
                && let Some(Object::Table(table)) = self.transaction.object(schema, &name.name).await?
            {
                return Ok(Some(Found { full_name: format!("{schema_name}.{}", name.name), table }));
            }
        }
        Ok(None)
    }

    pub async fn table(&mut self, name: &TableName) -> Result<Found> {
        if let Some(found) = self.find_table(name).await? {
            return Ok(found);
        }
        let written = match &name.schema {
            Some(schema) if self.transaction.schema(schema).await?.is_none() => return Err(no_schema(schema)),
            Some(schema) => format!("{schema}.{}", name.name),
            None => name.name.clone(),
        };
        Err(Error::new(SqlState::UNDEFINED_TABLE, format!("relation \"{written}\" does not exist")))
    }

    /// The schema in which a new table of this name belongs, and that schema's name.
    pub async fn schema_for_new(&mut self, name: &TableName) -> Result<(SchemaId, String)> {
        for schema_name in self.schemas_for(name) {
            if let Some(schema) = self.transaction.schema(&schema_name).await? {
                return Ok((schema, schema_name));
            }
        }
        Err(match &name.schema {
            Some(schema) => no_schema(schema),
            None => {
                Error::new(SqlState::INVALID_SCHEMA_NAME, "no schema of search_path exists; name the table's schema")
            }
        })
    }

    /// The tables that `query` reads, as of the transaction's snapshot.
    pub async fn relations(&mut self, query: &Query) -> Result<HashMap<TableName, Relation>> {
        let mut relations = HashMap::new();
        for name in query.tables() {
            let Found { full_name, table, .. } = self.table(&name).await?;
            let files = self.transaction.files(table.id).await?;
            relations.insert(name, StoredTable::relation(full_name, table, files));
        }
        Ok(relations)
    }

    fn schemas_for(&self, name: &TableName) -> Vec<String> {
        match &name.schema {
            Some(schema) => vec![schema.clone()],
            // There are no users to have schemas named after them.
            None => self.session.search_path.iter().filter(|schema| *schema != "$user").cloned().collect(),
        }
    }
}

pub(crate) fn no_schema(name: &str) -> Error {
    Error::new(SqlState::INVALID_SCHEMA_NAME, format!("schema \"{name}\" does not exist"))
}
