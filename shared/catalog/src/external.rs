//! External schemas and tables. The catalog holds their definitions, and none of their files.
//!
//! ```text
//! schema ──┐
//!          ├── by name ──► external database ──► tables ──► partitions that were registered or dropped
//! schema ──┘
//! ```
//!
//! A table belongs to a database, and is reached through any schema that names it, with that schema's credentials.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::entry::{EntryKey, Value};
use crate::temporary::is_temporary;
use crate::{Authority, Column, Object, Result, SchemaId, SqlType, TableId, Transaction, ambient};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ExternalSchema {
    pub id: SchemaId,
    pub name: String,
    /// Empty if it is remote.
    pub database: String,
    pub authority: Authority,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote: Option<Remote>,
}

/// A server whose tables or topics a schema shows. The catalog knows none of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Remote {
    pub system: System,
    /// A host or, for Kafka, brokers with commas between.
    pub uri: String,
    pub port: Option<u16>,
    pub database: String,
    /// Of Postgres.
    pub schema: String,
    /// The ARN of a secret, or `env:` and the name of a variable.
    pub secret: Option<String>,
    pub authentication: Authentication,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
pub enum System {
    Postgres,
    #[strum(serialize = "MySQL")]
    Mysql,
    Kafka,
}

/// How Kafka's brokers learn who calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Authentication {
    None,
    Sasl,
    Mtls,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ExternalTable {
    pub id: TableId,
    pub database: String,
    pub name: String,
    /// Those of the files, and then those of the partitions.
    pub columns: Vec<Column>,
    pub partition_count: usize,
    /// The greatest id that a column has had.
    pub last_id: u32,
    /// By their ids, what the SUPER columns that were declared as a struct, an array or a map hold.
    pub shapes: BTreeMap<u32, Arc<Shape>>,
    pub storage: Storage,
    /// The one through which it was found, if it was found by name.
    #[serde(skip)]
    pub schema: Arc<ExternalSchema>,
}

/// Where a table's files are and how they are read, in Hive's terms.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Storage {
    pub location: String,
    pub input_format: String,
    pub output_format: String,
    pub serde: String,
    pub serde_properties: BTreeMap<String, String>,
    pub properties: BTreeMap<String, String>,
}

/// A type as an external table declares it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    Scalar(SqlType),
    Array(Arc<Shape>),
    Map(SqlType, Arc<Shape>),
    Struct(Vec<(String, Arc<Shape>)>),
}

/// One for each partition column, as text.
pub type PartitionValues = Vec<Option<String>>;

/// What ALTER TABLE has said of a partition. Others are found by their folders' names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    /// Where it is or was, if it was registered.
    pub location: Option<String>,
    /// It is remembered so that its folder is not found again.
    pub is_dropped: bool,
}

impl ExternalTable {
    const PATH_ID: u32 = u32::MAX - 2;
    const SIZE_ID: u32 = u32::MAX - 1;

    /// Each row's file, and its size. `*` leaves them out.
    pub fn pseudo_columns() -> [Column; 2] {
        [
            Column::new(Self::PATH_ID, "$path", SqlType::Varchar(u16::MAX.into())),
            Column::new(Self::SIZE_ID, "$size", SqlType::BigInt),
        ]
    }

    pub fn is_pseudo(column: &Column) -> bool {
        [Self::PATH_ID, Self::SIZE_ID].contains(&column.id)
    }

    pub fn data_columns(&self) -> &[Column] {
        &self.columns[..self.columns.len() - self.partition_count]
    }

    pub fn partition_columns(&self) -> &[Column] {
        &self.columns[self.columns.len() - self.partition_count..]
    }

    pub fn shape_of(&self, column: &Column) -> Arc<Shape> {
        self.shapes.get(&column.id).cloned().unwrap_or_else(|| Arc::new(Shape::Scalar(column.sql_type)))
    }

    /// The same table as `schema` shows it.
    pub fn through(&self, schema: &Arc<ExternalSchema>) -> Arc<Self> {
        Arc::new(Self { schema: schema.clone(), ..self.clone() })
    }

    /// Its database's name stands in where it was not found through a schema.
    pub fn schema_name(&self) -> &str {
        if self.schema.name.is_empty() { &self.database } else { &self.schema.name }
    }

    /// With its schema's, for people.
    pub fn full_name(&self) -> String {
        format!("{}.{}", self.schema_name(), self.name)
    }
}

impl Shape {
    pub fn sql_type(&self) -> SqlType {
        if let Self::Scalar(sql_type) = self { *sql_type } else { SqlType::Super }
    }
}

/// As Hive spells it, which is how clients expect it in `svv_external_columns`.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(SqlType::Integer) => f.write_str("int"),
            Self::Scalar(SqlType::Real) => f.write_str("float"),
            Self::Scalar(SqlType::Double) => f.write_str("double"),
            Self::Scalar(SqlType::Decimal { precision, scale }) => write!(f, "decimal({precision},{scale})"),
            Self::Scalar(SqlType::Char(bytes)) => write!(f, "char({bytes})"),
            Self::Scalar(SqlType::Varchar(bytes)) => write!(f, "varchar({bytes})"),
            Self::Scalar(SqlType::Varbyte(_)) => f.write_str("binary"),
            Self::Scalar(plain @ (SqlType::SmallInt | SqlType::BigInt | SqlType::Boolean)) => plain.fmt(f),
            Self::Scalar(other) => f.write_str(other.short_name()),
            Self::Array(element) => write!(f, "array<{element}>"),
            Self::Map(key, value) => write!(f, "map<{},{value}>", Self::Scalar(*key)),
            Self::Struct(fields) => {
                let fields: Vec<_> = fields.iter().map(|(name, shape)| format!("{name}:{shape}")).collect();
                write!(f, "struct<{}>", fields.join(","))
            }
        }
    }
}

impl Transaction {
    /// `None` for an ordinary schema.
    pub async fn external_schema(&mut self, id: SchemaId) -> Result<Option<Arc<ExternalSchema>>> {
        if is_temporary(id) {
            return Ok(None);
        }
        Ok(match self.get(EntryKey::ExternalSchema(id)).await? {
            Some(Value::ExternalSchema(schema)) => Some(schema),
            _ => None,
        })
    }

    /// For a schema that the caller has just created or looked up.
    pub fn put_external_schema(&mut self, schema: ExternalSchema) {
        self.changes.write(EntryKey::ExternalSchema(schema.id), Some(Value::ExternalSchema(Arc::new(schema))));
    }

    /// Its tables are the [`Self::members`] of this id.
    pub async fn external_database(&mut self, name: &str) -> Result<Option<Uuid>> {
        self.id_at(EntryKey::ExternalDatabase(name.to_owned())).await
    }

    /// The caller has seen that the name is free.
    pub fn create_external_database(&mut self, name: &str) -> Uuid {
        let id = ambient::new_id();
        self.changes.write(EntryKey::ExternalDatabase(name.to_owned()), Some(Value::Id(id)));
        id
    }

    /// The caller has seen that it is empty.
    pub async fn drop_external_database(&mut self, name: &str, id: Uuid) -> Result<()> {
        self.changes.write(EntryKey::ExternalDatabase(name.to_owned()), None);
        self.changes.write(EntryKey::Members(id), None);
        self.disown(id).await
    }

    /// All that ALTER TABLE has said of the table's partitions. Like a listing of its files, it does not count as a read.
    pub async fn partitions(&self, table: TableId) -> Result<BTreeMap<PartitionValues, Partition>> {
        let committed = self.snapshot.neighbours(&EntryKey::Members(table)).await?;
        let committed = committed.into_iter().map(|(key, entry)| (key, Some(entry.value)));
        let mut partitions = BTreeMap::new();
        for entry in committed.chain(self.changes.writes.clone()) {
            match entry {
                (EntryKey::Partition(id, values), Some(Value::Partition(partition))) if id == table => {
                    partitions.insert(values, partition);
                }
                (EntryKey::Partition(id, values), None) if id == table => drop(partitions.remove(&values)),
                _ => {}
            }
        }
        Ok(partitions)
    }

    pub async fn partition(&mut self, table: TableId, values: &PartitionValues) -> Result<Option<Partition>> {
        Ok(match self.get(EntryKey::Partition(table, values.clone())).await? {
            Some(Value::Partition(partition)) => Some(partition),
            _ => None,
        })
    }

    pub fn set_partition(&mut self, table: TableId, values: PartitionValues, partition: Partition) {
        self.changes.write(EntryKey::Members(table), Some(Value::Marker));
        self.changes.write(EntryKey::Partition(table, values), Some(Value::Partition(partition)));
    }

    /// The table of this name in the database that `schema` names, if it is an external schema.
    pub(crate) async fn external_table(&mut self, schema: SchemaId, name: &str) -> Result<Option<Object>> {
        let Some(schema) = self.external_schema(schema).await? else { return Ok(None) };
        let Some(database) = self.external_database(&schema.database).await? else { return Ok(None) };
        let Some(id) = self.id_at(EntryKey::Name(database, name.to_owned())).await? else { return Ok(None) };
        Ok(match self.object_by_id(id).await? {
            Some(Object::External(table)) => Some(Object::External(table.through(&schema))),
            _ => None,
        })
    }

    pub(crate) async fn remove_partitions(&mut self, table: TableId) -> Result<()> {
        self.get(EntryKey::Members(table)).await?;
        for values in self.partitions(table).await?.into_keys() {
            self.changes.write(EntryKey::Partition(table, values), None);
        }
        self.changes.write(EntryKey::Members(table), None);
        Ok(())
    }
}
