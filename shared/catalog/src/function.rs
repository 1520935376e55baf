//! Functions and procedures that users define. They share one set of names.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::entry::{EntryKey, Value};
use crate::{Authority, Error, Ledger, Result, Scope, SqlType, Transaction};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub id: Uuid,
    pub schema: String,
    pub name: String,
    /// A user's id.
    pub owner: u32,
    /// What a call gives it. Each may have a name.
    pub parameters: Vec<(Option<String>, DeclaredType)>,
    /// `None` for a procedure.
    pub returns: Option<DeclaredType>,
    pub volatility: Volatility,
    /// A SELECT of one expression, or a procedure's block, as it was written.
    pub body: String,
    /// As a [view's](crate::View::settings).
    pub settings: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "FunctionKind::is_sql")]
    pub kind: FunctionKind,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum FunctionKind {
    #[default]
    Sql,
    Lambda(Lambda),
    Model(Model),
    Procedure(Procedure),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lambda {
    /// A name or an ARN.
    pub name: String,
    pub authority: Authority,
    /// How long it waits in all for a function that is throttled.
    pub retry_ms: u64,
    pub batch_rows: u64,
    pub batch_bytes: u64,
}

/// A model is its functions: one that predicts and, for a classifier, one that gives probabilities.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    pub name: String,
    pub created: DateTime<Utc>,
    pub gives_probabilities: bool,
    /// What SHOW MODEL says of its training.
    pub facts: Vec<(String, String)>,
    /// What it has learnt, under the empty key. That is too large for an entry.
    pub learnt: Ledger<Bytes>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Procedure {
    /// With those that it gives back.
    pub arguments: Vec<Argument>,
    pub is_definer: bool,
    pub is_nonatomic: bool,
    /// Its SET clauses.
    pub settings: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Argument {
    pub name: Option<String>,
    pub declared: DeclaredType,
    /// It is a REFCURSOR, whose value is a cursor's name.
    pub is_cursor: bool,
    pub is_input: bool,
    pub is_output: bool,
}

impl FunctionKind {
    pub fn is_sql(&self) -> bool {
        *self == Self::Sql
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeclaredType {
    pub sql_type: SqlType,
    /// Without a size, text and decimals keep their own.
    pub has_size: bool,
}

/// What its author promised. The body decides how it is treated.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Volatility {
    Immutable,
    Stable,
    Volatile,
}

impl Function {
    pub fn procedure(&self) -> Option<&Procedure> {
        if let FunctionKind::Procedure(procedure) = &self.kind { Some(procedure) } else { None }
    }

    pub fn model(&self) -> Option<&Model> {
        if let FunctionKind::Model(model) = &self.kind { Some(model) } else { None }
    }

    /// What a message calls it, with its name.
    pub fn subject(&self) -> String {
        format!("{} {}", if self.procedure().is_some() { "procedure" } else { "function" }, self.full_name())
    }

    /// The grants on its schema and the database that cover it.
    pub(crate) fn class(&self) -> Scope {
        if self.procedure().is_some() { Scope::Procedures } else { Scope::Functions }
    }

    pub fn parameter_types(&self) -> Vec<SqlType> {
        self.parameters.iter().map(|(_, declared)| declared.sql_type).collect()
    }

    /// Whether these are its parameters' types, whatever their sizes.
    pub fn takes(&self, types: &[SqlType]) -> bool {
        self.parameter_types().into_iter().map(|own| own.oid()).eq(types.iter().map(|other| other.oid()))
    }

    /// With its schema and its parameters, for people.
    pub fn full_name(&self) -> String {
        let types: Vec<_> = self.parameter_types().into_iter().map(|sql_type| sql_type.short_name()).collect();
        format!("{}.{}({})", self.schema, self.name, types.join(", "))
    }

    fn name_key(&self) -> EntryKey {
        EntryKey::Overloads(self.schema.clone(), self.name.clone())
    }
}

impl Transaction {
    /// The functions of one name. Every call of a built-in function asks, so finding none does not count as a read.
    pub async fn overloads(&mut self, schema: &str, name: &str) -> Result<Vec<Arc<Function>>> {
        let key = EntryKey::Overloads(schema.to_owned(), name.to_owned());
        let mut functions = Vec::new();
        if self.changes.writes.contains_key(&key) || self.snapshot.get(&key).await?.is_some() {
            for id in self.overload_ids(key).await? {
                functions.extend(self.function(id).await?);
            }
        }
        Ok(functions)
    }

    pub async fn function(&mut self, id: Uuid) -> Result<Option<Arc<Function>>> {
        Ok(match self.get(EntryKey::Function(id)).await? {
            Some(Value::Function(function)) => Some(function),
            _ => None,
        })
    }

    /// Those of one schema or of all, in the order of their names. New ones are noticed by [`Self::members`].
    pub async fn functions(&mut self, of_schema: Option<&str>) -> Result<Vec<Arc<Function>>> {
        let committed = self.snapshot.neighbours(&EntryKey::Retention).await?;
        let mut functions = Vec::new();
        for key in self.with_own_keys(committed.into_keys()) {
            if let EntryKey::Overloads(schema, name) = key
                && of_schema.is_none_or(|wanted| wanted == schema)
            {
                functions.extend(self.overloads(&schema, &name).await?);
            }
        }
        Ok(functions)
    }

    /// Creates the function, or replaces or renames the one with its id. The caller has seen that no other has its
    /// name and its parameters.
    pub async fn put_function(&mut self, function: Function) -> Result<()> {
        if let Some(old) = self.function(function.id).await? {
            self.list_function(&old, false).await?;
        }
        self.list_function(&function, true).await?;
        self.changes.write(EntryKey::Function(function.id), Some(Value::Function(Arc::new(function))));
        Ok(())
    }

    /// The caller drops its dependents.
    pub async fn remove_function(&mut self, function: &Function) -> Result<()> {
        self.changes.write(EntryKey::Function(function.id), None);
        self.changes.write(EntryKey::Dependents(function.id), None);
        self.disown(function.id).await?;
        self.list_function(function, false).await
    }

    /// Enters the function under its name, or takes it out.
    async fn list_function(&mut self, function: &Function, is_listed: bool) -> Result<()> {
        let schema = self.schema(&function.schema).await?;
        let schema = schema.ok_or_else(|| Error::internal(format!("{} has no schema", function.full_name())))?;
        let mut ids = self.overload_ids(function.name_key()).await?;
        ids.retain(|id| *id != function.id);
        ids.extend(is_listed.then_some(function.id));
        self.changes.write(function.name_key(), (!ids.is_empty()).then_some(Value::Ids(ids)));
        self.changes.write(EntryKey::Members(schema), Some(Value::Marker));
        Ok(())
    }

    async fn overload_ids(&mut self, key: EntryKey) -> Result<Vec<Uuid>> {
        Ok(match self.get(key).await? {
            Some(Value::Ids(ids)) => ids,
            _ => Vec::new(),
        })
    }
}
