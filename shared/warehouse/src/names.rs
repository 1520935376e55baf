//! Finding what a statement's names refer to.

use std::sync::Arc;

use mayfly_catalog::{
    Column, Error, ExternalSchema, ExternalTable, Object, Result, SharedDatabase, SqlState, TEMP_SCHEMA, Table,
    Transaction,
};
use mayfly_dialect::{RelationKind, TableName};

use crate::access::{require_path, require_usage};
use crate::statements::Context;
use crate::system::{self, LISTED_TEMP_SCHEMA, PG_CATALOG, SystemTable};

/// How the names of Redshift's own system tables begin.
const REDSHIFTS_PREFIXES: &[&str] = &[
    "stl_",
    "stv_",
    "svcs_",
    "svl_",
    "svv_",
    "sys_connection_",
    "sys_load_",
    "sys_mv_",
    "sys_query_",
    "sys_serverless_",
];

impl Context<'_> {
    pub async fn object(&mut self, name: &TableName) -> Result<Object> {
        self.relation(name).await?.stored()
    }

    pub async fn relation(&mut self, name: &TableName) -> Result<Found> {
        require_path(self.transaction, &self.who, name).await?;
        relation(self.transaction, &self.session.schemas(), name).await
    }

    pub async fn search(&mut self, name: &TableName) -> Result<Option<Found>> {
        require_usage(self.transaction, &self.who, name.schema.as_deref()).await?;
        search(self.transaction, &self.session.schemas(), name).await
    }

    /// `None` only with `if_exists`.
    pub async fn object_if(&mut self, if_exists: bool, name: &TableName) -> Result<Option<Object>> {
        match if_exists {
            true => self.search(name).await?.map(Found::stored).transpose(),
            false => self.object(name).await.map(Some),
        }
    }

    /// Refuses a view and an external table.
    pub async fn table(&mut self, name: &TableName) -> Result<Arc<Table>> {
        as_table(self.object(name).await?)
    }

    /// The name of the schema in which a new relation belongs, and whatever has its name there already.
    pub async fn place_for_new(&mut self, name: &TableName) -> Result<(String, Option<Object>)> {
        require_usage(self.transaction, &self.who, name.schema.as_deref()).await?;
        for schema_name in
            &name.schema.clone().map_or_else(|| self.session.schemas(), |schema| vec![stored_name(&schema).to_owned()])
        {
            let Some(schema) = self.transaction.schema(schema_name).await? else { continue };
            if let Some(external) = self.transaction.external_schema(schema).await? {
                if external.remote.is_some() {
                    return Err(only_read(&external));
                }
                let message = format!(
                    "\"{schema_name}\" is an external schema, and takes only CREATE EXTERNAL TABLE; name another schema"
                );
                return Err(Error::new(SqlState::WRONG_OBJECT_TYPE, message));
            }
            return Ok((schema_name.to_owned(), self.transaction.object(schema, &name.name).await?));
        }
        Err(match &name.schema {
            Some(schema) => no_schema(schema),
            None => {
                Error::new(SqlState::INVALID_SCHEMA_NAME, "no schema of search_path exists; name the table's schema")
            }
        })
    }
}

/// What a query may read.
#[derive(Clone)]
pub(crate) enum Found {
    Stored(Object),
    System(&'static SystemTable),
    /// The share has not yet been asked whether it has a table of the name.
    Shared(Arc<SharedDatabase>, TableName),
    /// A table or a topic. Nor has its server been asked.
    Remote(Arc<ExternalSchema>, String),
}

pub(crate) async fn relation(transaction: &mut Transaction, search_path: &[String], name: &TableName) -> Result<Found> {
    if let Some(found) = search(transaction, search_path, name).await? {
        return Ok(found);
    }
    Err(match name.schema.as_deref().map(stored_name) {
        Some(schema) if !system::is_system(schema) && transaction.schema(schema).await?.is_none() => no_schema(schema),
        None | Some(PG_CATALOG) if REDSHIFTS_PREFIXES.iter().any(|prefix| name.name.starts_with(prefix)) => {
            Error::unsupported(format!("the system table {}", name.name))
        }
        _ => Error::new(SqlState::UNDEFINED_TABLE, format!("relation \"{name}\" does not exist")),
    })
}

pub(crate) fn as_table(object: Object) -> Result<Arc<Table>> {
    match object {
        Object::Table(table) => Ok(table),
        Object::View(_) => Err(wrong_kind(&object, RelationKind::Table)),
        Object::External(table) => Err(not_for_external(&table, "this statement")),
    }
}

/// A materialized view passes for a view.
pub(crate) fn check_kind(object: &Object, kind: RelationKind) -> Result<()> {
    let fits = kind_of(object) == kind || kind == RelationKind::View && object.is_materialized();
    if fits { Ok(()) } else { Err(wrong_kind(object, kind)) }
}

pub(crate) fn kind_of(object: &Object) -> RelationKind {
    match object {
        _ if object.is_materialized() => RelationKind::MaterializedView,
        Object::View(_) => RelationKind::View,
        Object::Table(_) | Object::External(_) => RelationKind::Table,
    }
}

pub(crate) fn not_for_external(table: &ExternalTable, what: &str) -> Error {
    let name = table.full_name();
    let message = format!(
        "{what} is not supported on the external table \"{name}\", whose files are not the warehouse's; \
         CREATE TABLE AS copies its rows into a table of your own"
    );
    Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
}

pub(crate) fn column_of<'c>(columns: &'c [Column], name: &str, relation: &str) -> Result<&'c Column> {
    let missing =
        || Error::new(SqlState::UNDEFINED_COLUMN, format!("column \"{name}\" of \"{relation}\" does not exist"));
    columns.iter().find(|column| column.name == name).ok_or_else(missing)
}

pub(crate) fn already_exists(object: &Object) -> Error {
    Error::new(SqlState::DUPLICATE_TABLE, format!("relation \"{}\" already exists", object.name()))
}

pub(crate) fn no_database(name: &str) -> Error {
    Error::new(SqlState::INVALID_CATALOG_NAME, format!("database \"{name}\" does not exist; SHOW DATABASES lists them"))
}

/// For a name that no stored schema has.
pub(crate) fn no_schema(name: &str) -> Error {
    if system::is_system(name) {
        return read_only(&format!("schema \"{name}\""));
    }
    Error::new(SqlState::INVALID_SCHEMA_NAME, format!("schema \"{name}\" does not exist"))
}

/// Refuses a system table.
pub(crate) async fn find(
    transaction: &mut Transaction,
    search_path: &[String],
    name: &TableName,
) -> Result<Option<Object>> {
    search(transaction, search_path, name).await?.map(Found::stored).transpose()
}

/// Temporary relations come first and then the system's, unless the search path gives them a place.
pub(crate) fn search_order(search_path: &[String]) -> Vec<&str> {
    let named = search_path.iter().map(|schema| stored_name(schema));
    let implied = [TEMP_SCHEMA, PG_CATALOG].into_iter().filter(|schema| !named.clone().any(|other| other == *schema));
    implied.chain(named.clone()).collect()
}

impl Found {
    pub fn stored(self) -> Result<Object> {
        match self {
            Self::Stored(object) => Ok(object),
            Self::System(table) => Err(read_only(&format!("\"{}.{}\"", table.schema, table.name))),
            Self::Remote(schema, _) => Err(only_read(&schema)),
            Self::Shared(_, name) => {
                Err(Error::unsupported(format!("anything but a query of the present of the shared table \"{name}\"")))
            }
        }
    }
}

async fn search(transaction: &mut Transaction, search_path: &[String], name: &TableName) -> Result<Option<Found>> {
    if let Some(database) = &name.database {
        let database = transaction.shared_database(database).await?.ok_or_else(|| no_database(database))?;
        return Ok(Some(Found::Shared(database, name.clone())));
    }
    for schema_name in name.schema.as_deref().map_or_else(|| search_order(search_path), |it| vec![stored_name(it)]) {
        if system::is_system(schema_name) {
            if let Some(table) = system::find(schema_name, &name.name) {
                return Ok(Some(Found::System(table)));
            }
        } else if let Some(schema) = transaction.schema(schema_name).await? {
            if let Some(object) = transaction.object(schema, &name.name).await? {
                if name.schema.is_none()
                    && !object.is_temporary()
                    && transaction.changes().temporary.hidden.contains(&name.name)
                {
                    let message = format!(
                        "\"{name}\" could mean \"{}\" or the caller's temporary table, which a SECURITY DEFINER \
                         procedure cannot use; name the schema, or rename one of them",
                        object.full_name()
                    );
                    return Err(Error::new(SqlState::DUPLICATE_TABLE, message));
                }
                return Ok(Some(Found::Stored(object)));
            } else if name.schema.is_some()
                && let Some(schema) = transaction.external_schema(schema).await?.filter(|it| it.remote.is_some())
            {
                return Ok(Some(Found::Remote(schema, name.name.clone())));
            }
        }
    }
    Ok(None)
}

pub(crate) fn only_read(schema: &ExternalSchema) -> Error {
    let message = format!(
        "schema \"{}\" is on another server, and is read-only: it can only be queried as it is now",
        schema.name
    );
    Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
}

fn stored_name(schema: &str) -> &str {
    if schema == LISTED_TEMP_SCHEMA { TEMP_SCHEMA } else { schema }
}

fn read_only(subject: &str) -> Error {
    let message = format!("permission denied: {subject} belongs to the system, and can only be queried as it is now");
    Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
}

pub(crate) fn wrong_kind(object: &Object, wanted: RelationKind) -> Error {
    let [is, wanted] = [kind_of(object), wanted].map(|kind| kind.to_string().to_lowercase());
    let message = format!("\"{}\" is a {is}, and this statement takes a {wanted}", object.full_name());
    let advice =
        if (&*is, &*wanted) == ("materialized view", "view") { "; those for it say MATERIALIZED VIEW" } else { "" };
    Error::new(SqlState::WRONG_OBJECT_TYPE, message + advice)
}
