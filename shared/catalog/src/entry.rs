//! The catalog is a map. These are its keys and values.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::external::{ExternalSchema, ExternalTable, Partition, PartitionValues};
use crate::policy::POLICIES;
use crate::share::SHARES;
use crate::temporary::is_temporary;
use crate::user::{Roster, USERS};
use crate::{
    Acl, Column, FileSet, Function, Key, KeyKind, NamedSnapshot, Policy, PolicyKind, Protection, Publication, Role,
    SchemaId, Span, Table, TableId, User, View, checksum,
};

/// What a name in a schema stands for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Object {
    Table(Arc<Table>),
    View(Arc<View>),
    External(Arc<ExternalTable>),
}

impl Object {
    pub fn id(&self) -> Uuid {
        match self {
            Self::Table(table) => table.id,
            Self::View(view) => view.id,
            Self::External(table) => table.id,
        }
    }

    pub fn schema(&self) -> &str {
        match self {
            Self::Table(table) => &table.schema,
            Self::View(view) => &view.schema,
            Self::External(table) => table.schema_name(),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Table(table) => &table.name,
            Self::View(view) => &view.name,
            Self::External(table) => &table.name,
        }
    }

    /// With its schema's, for people.
    pub fn full_name(&self) -> String {
        format!("{}.{}", self.schema(), self.name())
    }

    pub fn is_temporary(&self) -> bool {
        is_temporary(self.id())
    }

    /// A late-binding view has none until it is read.
    pub fn columns(&self) -> &[Column] {
        match self {
            Self::Table(table) => &table.definition.columns,
            Self::View(view) => view.binding.as_ref().map_or(&[], |binding| &binding.columns),
            Self::External(table) => &table.columns,
        }
    }

    /// What it depends on: a bound view's sources and functions, or the other tables that a table's keys reference.
    pub(crate) fn reads(&self) -> Vec<Uuid> {
        let referenced = |key: &Key| match key.kind {
            KeyKind::Foreign { table, .. } if table != self.id() => Some(table),
            _ => None,
        };
        match self {
            Self::Table(table) => table.definition.keys.iter().filter_map(referenced).collect(),
            Self::View(view) => {
                let functions = view.calls().iter().flat_map(|call| call.functions.iter().copied());
                let schemas = view.sources().iter().filter_map(|source| source.through);
                view.sources().iter().map(|source| source.id).chain(schemas).chain(functions).collect()
            }
            Self::External(_) => Vec::new(),
        }
    }
}

/// Three keys are markers. Whoever adds to a set writes its marker without reading it, so additions commute; whoever
/// reads the whole set reads the marker, and so notices them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum EntryKey {
    Retention,
    Snapshot(String),
    Schema(String),
    /// What makes a schema an external one.
    ExternalSchema(SchemaId),
    ExternalDatabase(String),
    Partition(TableId, PartitionValues),
    /// The marker of the names in a schema or an external database, of an external table's partitions, or of the policies.
    Members(SchemaId),
    Name(SchemaId, String),
    Object(Uuid),
    Comments(Uuid),
    /// Absent for what the first superuser owns.
    Owner(Uuid),
    /// The marker of the views and tables that depend on an object.
    Dependents(Uuid),
    /// An object, and a view that reads it or a table that references it. A materialized view's has its id as a value.
    Dependent(Uuid, Uuid),
    /// Lists a materialized view in the directory's root.
    Materialized(Uuid),
    /// The dollars that upkeep may spend on tuning in 30 days.
    TuningBudget,
    /// The marker of a table's rows. A rewrite changes the files and leaves this.
    Rows(TableId),
    Files(TableId),
    Publication(TableId),
    /// The keys of the batches of events that a table has taken.
    Receipts(TableId),
    /// The functions of one name in one schema.
    Overloads(String, String),
    Function(Uuid),
    Roster,
    User(String),
    Group(u32),
    Role(u32),
    Grants(Uuid),
    Policy(PolicyKind, String),
    Protection(Uuid),
    Workgroup(String),
    Share(Uuid),
    /// A share, and a table in it.
    Shared(Uuid, TableId),
    SharedDatabase(String),
    JobName(String),
    Job(Uuid),
    JobRecord(Uuid),
    PipelineName(String),
    Pipeline(Uuid),
    RunLog(Uuid),
    /// The marker of a pipeline's newest success.
    Ready(Uuid),
}

impl EntryKey {
    /// Chooses the directory's leaf, which so holds all that there is about one table. `None` is for its root.
    pub fn hash(&self) -> Option<u64> {
        match self {
            Self::Name(_, name) => Some(checksum(name.as_bytes())),
            _ => self.subject().map(|id| checksum(id.as_bytes())),
        }
    }

    /// The id of what the entry is about.
    pub fn subject(&self) -> Option<Uuid> {
        match self {
            Self::Retention | Self::Snapshot(_) | Self::Schema(_) | Self::Overloads(..) => None,
            Self::ExternalSchema(_) | Self::ExternalDatabase(_) | Self::Materialized(_) | Self::TuningBudget => None,
            Self::JobName(_) | Self::PipelineName(_) | Self::Workgroup(_) | Self::SharedDatabase(_) => None,
            Self::Share(_) | Self::Shared(..) => Some(SHARES),
            Self::Job(id) | Self::JobRecord(id) | Self::Pipeline(id) | Self::RunLog(id) | Self::Ready(id) => Some(*id),
            Self::Roster | Self::User(_) | Self::Group(_) | Self::Role(_) => Some(USERS),
            Self::Policy(..) => Some(POLICIES),
            Self::Members(id)
            | Self::Name(id, _)
            | Self::Partition(id, _)
            | Self::Object(id)
            | Self::Function(id)
            | Self::Comments(id)
            | Self::Owner(id)
            | Self::Grants(id)
            | Self::Protection(id)
            | Self::Dependents(id)
            | Self::Dependent(id, _)
            | Self::Rows(id)
            | Self::Files(id)
            | Self::Receipts(id)
            | Self::Publication(id) => Some(*id),
        }
    }

    pub fn is_temporary(&self) -> bool {
        self.subject().is_some_and(is_temporary) || matches!(self, Self::Dependent(_, view) if is_temporary(*view))
    }

    /// Whether it belongs to the data that a snapshot keeps and RESTORE brings back.
    pub fn is_restored(&self) -> bool {
        !matches!(self, Self::Retention | Self::Snapshot(_) | Self::Publication(_) | Self::Roster | Self::User(_))
            && !matches!(self, Self::Workgroup(_) | Self::TuningBudget)
            && !self.is_about_privileges()
            && !self.is_about_shares()
    }

    pub fn is_about_shares(&self) -> bool {
        self.subject() == Some(SHARES) || matches!(self, Self::SharedDatabase(_))
    }

    pub fn is_about_privileges(&self) -> bool {
        use EntryKey::*;
        matches!(self, Group(_) | Role(_) | Grants(_) | Policy(..) | Protection(_) | Members(POLICIES))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Value {
    Marker,
    Seconds(u64),
    Dollars(f64),
    Snapshot(NamedSnapshot),
    Id(Uuid),
    Ids(Vec<Uuid>),
    Function(Arc<Function>),
    Object(Object),
    ExternalSchema(Arc<ExternalSchema>),
    Partition(Partition),
    Comments(BTreeMap<u32, String>),
    Owner(u32),
    Files(FileSet),
    Publication(Arc<Publication>),
    Receipts(Box<crate::Receipts>),
    Roster(Roster),
    User(Arc<User>),
    Name(String),
    Role(Arc<Role>),
    Grants(Arc<Acl>),
    Policy(Arc<Policy>),
    Protection(Arc<Protection>),
    Workgroup(Arc<crate::Workgroup>),
    Share(Arc<crate::Share>),
    SharedDatabase(Arc<crate::SharedDatabase>),
    Job(Arc<crate::LoadJob>),
    JobRecord(Box<crate::JobRecord>),
    Pipeline(Arc<crate::Pipeline>),
    RunLog(Box<crate::RunLog>),
    /// A marker that RESTORE has brought back, with the number of the commit that first wrote it.
    Restored(u64),
}

/// `None` removes the key.
pub(crate) type Writes = BTreeMap<EntryKey, Option<Value>>;
pub(crate) type Entries = BTreeMap<EntryKey, Entry>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// The number of the commit that wrote the value.
    pub version: u64,
    pub value: Value,
}

impl Entry {
    /// The number of the commit whose change a marker stands for.
    pub fn marked_commit(&self) -> u64 {
        if let Value::Restored(number) = self.value { number } else { self.version }
    }
}

/// A whole, immutable metadata object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Link {
    pub key: String,
    pub span: Span,
}
