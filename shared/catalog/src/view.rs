//! What CREATE VIEW says about a view.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Column, Materialization};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub id: Uuid,
    pub schema: String,
    pub name: String,
    /// Its query, with the names that were written.
    pub sql: String,
    /// Names for its first columns, in place of the query's.
    pub column_names: Vec<String>,
    /// `None` for a late-binding view, whose names are looked up whenever it is read.
    pub binding: Option<Binding>,
    /// The settings that decided how its text was read, where they did not have their defaults.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub materialized: Option<Materialization>,
}

/// What a bound view's query meant when the view was made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    /// The view's own. Their ids count from 1.
    pub columns: Vec<Column>,
    pub sources: Vec<ViewSource>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ViewCall>,
}

/// The users' functions that a bound view calls by one name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ViewCall {
    /// As the query names them.
    pub schema: Option<String>,
    pub name: String,
    pub functions: Vec<Uuid>,
    /// They came before a built-in function of that name.
    pub hide_built_in: bool,
}

/// A table or a view that a bound view reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ViewSource {
    /// As the query names it.
    pub schema: Option<String>,
    pub name: String,
    pub id: Uuid,
    /// Of an external table: the id of the schema through which it is read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub through: Option<Uuid>,
    /// All that it had, in order.
    pub columns: Vec<SeenColumn>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeenColumn {
    pub id: u32,
    pub name: String,
    pub used: bool,
}

impl View {
    /// What the view depends on.
    pub fn sources(&self) -> &[ViewSource] {
        self.binding.as_ref().map_or(&[], |binding| &binding.sources)
    }

    pub fn calls(&self) -> &[ViewCall] {
        self.binding.as_ref().map_or(&[], |binding| &binding.calls)
    }

    /// The source that the query knows by this name.
    pub fn source(&self, schema: Option<&str>, name: &str) -> Option<&ViewSource> {
        self.sources().iter().find(|source| source.name == name && source.schema.as_deref() == schema)
    }

    /// The ids of the columns that it uses of the table or view `id`.
    pub fn uses(&self, id: Uuid) -> impl Iterator<Item = u32> {
        let columns = self.sources().iter().filter(move |source| source.id == id).flat_map(|source| &source.columns);
        columns.filter(|column| column.used).map(|column| column.id)
    }
}
