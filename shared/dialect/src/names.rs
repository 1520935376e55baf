//! Identifiers, folded as Redshift folds them.

use std::fmt;

use datafusion::sql::sqlparser::ast::{Ident, ObjectName, TableVersion};
use mayfly_catalog::{Error, Result, SqlState, TEMP_SCHEMA};
use serde::{Deserialize, Serialize};

use crate::Version;
use crate::definition::invalid;
use crate::error::syntax;

/// The name of the one database.
pub const DATABASE: &str = "dev";
pub const MAX_NAME_BYTES: usize = 127;

/// A table's name as the statement gave it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName {
    pub schema: Option<String>,
    pub name: String,
    /// Only in a place that reads the past.
    #[serde(skip)]
    pub version: Option<Version>,
}

impl TableName {
    pub fn within(schema: &str, name: &str) -> Self {
        Self { schema: Some(schema.to_owned()), name: name.to_owned(), version: None }
    }

    pub const fn bare(name: String) -> Self {
        Self { schema: None, name, version: None }
    }

    /// As FROM has it.
    pub(crate) fn versioned(name: &ObjectName, version: Option<&TableVersion>) -> Result<Self> {
        Ok(Self { version: version.map(Version::of).transpose()?, ..Self::parse(name)? })
    }

    /// Whether it could be the name of a WITH query.
    pub(crate) fn is_bare(&self) -> bool {
        self.schema.is_none() && self.version.is_none()
    }

    pub(crate) fn parse(name: &ObjectName) -> Result<Self> {
        Self::from_parts(&parts(name))
    }

    pub(crate) fn from_parts(parts: &[String]) -> Result<Self> {
        match parts {
            [name] => Ok(Self::bare(name.clone())),
            [schema, name] => Ok(Self::within(schema, name)),
            [database, _, _] => check_database(database).and_then(|()| Self::from_parts(&parts[1..])),
            _ => Err(syntax(format!("too many dotted names: {}", parts.join(".")))),
        }
    }

    /// The name of a relation to be created, which is `temporary` if the statement or a leading `#` says so.
    pub fn of_new(self, temporary: bool) -> Result<Self> {
        match &self.schema {
            _ if !temporary && !self.name.starts_with('#') => Ok(self),
            Some(schema) if schema != TEMP_SCHEMA => Err(invalid(format!(
                "\"{}\" is or reads a temporary relation, so it cannot be in schema \"{schema}\"; leave the schema out",
                self.name
            ))),
            _ => Ok(Self { schema: Some(TEMP_SCHEMA.into()), ..self }),
        }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

pub(crate) fn check_database(name: &str) -> Result<()> {
    if name == DATABASE {
        return Ok(());
    }
    let message = format!("database \"{name}\" does not exist; the database is \"{DATABASE}\"");
    Err(Error::new(SqlState::INVALID_CATALOG_NAME, message))
}

/// ASCII letters go to lower case, quoted or not, and long names are cut.
pub(crate) fn fold(ident: &Ident) -> String {
    ident.value[..ident.value.floor_char_boundary(MAX_NAME_BYTES)].to_ascii_lowercase()
}

pub(crate) fn parts(name: &ObjectName) -> Vec<String> {
    name.0.iter().filter_map(|part| part.as_ident()).map(fold).collect()
}
