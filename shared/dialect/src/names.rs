//! Identifiers, folded as Redshift folds them.

use std::collections::BTreeMap;
use std::fmt;

use datafusion::sql::sqlparser::ast::{Ident, ObjectName, TableVersion};
use mayfly_catalog::{Error, Result, SqlState, TEMP_SCHEMA};
use serde::{Deserialize, Serialize};

use crate::Version;
use crate::definition::invalid;
use crate::error::syntax;

/// The name of the warehouse's own database.
pub const DATABASE: &str = "dev";
pub const MAX_NAME_BYTES: usize = 127;

/// The quote that the tokenizer gives to a name whose capitals are to be kept. Users cannot write it.
pub(crate) const KEEPS_CASE: char = '`';

/// What becomes of capitals in a quoted name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum NameCase {
    Folded,
    Kept,
}

impl NameCase {
    /// As a session's or a view's settings say. Those that have their defaults may be missing.
    pub fn of(settings: &BTreeMap<String, String>) -> Self {
        let is = |name, value| settings.get(name).is_some_and(|set| set == value);
        if is("enable_case_sensitive_identifier", "on") || is("downcase_delimited_identifier", "off") {
            Self::Kept
        } else {
            Self::Folded
        }
    }
}

/// A table's name as the statement gave it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName {
    /// Only in a place that may read a shared database. Never the warehouse's own.
    #[serde(skip)]
    pub database: Option<String>,
    pub schema: Option<String>,
    pub name: String,
    /// Only in a place that reads the past.
    #[serde(skip)]
    pub version: Option<Version>,
}

impl TableName {
    pub fn within(schema: &str, name: &str) -> Self {
        Self { database: None, schema: Some(schema.to_owned()), name: name.to_owned(), version: None }
    }

    pub const fn bare(name: String) -> Self {
        Self { database: None, schema: None, name, version: None }
    }

    /// As FROM has it.
    pub(crate) fn versioned(name: &ObjectName, version: Option<&TableVersion>) -> Result<Self> {
        Ok(Self { version: version.map(Version::of).transpose()?, ..Self::in_any_database(&parts(name))? })
    }

    pub(crate) fn in_any_database(parts: &[String]) -> Result<Self> {
        match parts {
            [database, schema, name] if database != DATABASE => {
                Ok(Self { database: Some(database.clone()), ..Self::within(schema, name) })
            }
            _ => Self::from_parts(parts),
        }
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
        self.database.iter().try_for_each(|database| write!(f, "{database}."))?;
        match &self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

pub fn check_database(name: &str) -> Result<()> {
    if name == DATABASE {
        return Ok(());
    }
    let message = format!(
        "database \"{name}\" does not exist, or is shared and can only be queried; the database is \"{DATABASE}\""
    );
    Err(Error::new(SqlState::INVALID_CATALOG_NAME, message))
}

/// ASCII letters go to lower case, unless the tokenizer has marked the name, and long names are cut.
pub(crate) fn fold(ident: &Ident) -> String {
    let name = &ident.value[..ident.value.floor_char_boundary(MAX_NAME_BYTES)];
    if ident.quote_style == Some(KEEPS_CASE) { name.to_owned() } else { name.to_ascii_lowercase() }
}

pub(crate) fn parts(name: &ObjectName) -> Vec<String> {
    name.0.iter().filter_map(|part| part.as_ident()).map(fold).collect()
}
