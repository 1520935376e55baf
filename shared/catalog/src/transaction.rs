//! Optimistic, serializable transactions.
//!
//! A transaction reads from a snapshot and notes the version of each entry that it saw, or that it saw none. It commits
//! only if all of those still stand, so it acts as if it ran whole at the moment of its commit. One that writes nothing
//! acts at the moment of its snapshot, and cannot fail.
//!
//! ```text
//!                          reads                writes
//! INSERT, COPY             Name, Object         Rows, Files       so appends commute
//! DELETE, UPDATE, MERGE    Name, Object, Rows   Rows, Files       and the edited files must be as they were
//! VACUUM                   Name, Object         Files             likewise; it fails no reader of Rows
//! ```
//!
//! Dependents are read only to be dropped, or to make sure that they are not in the way. Had one been gone already, the
//! outcome would be the same, so those reads still stand if another transaction removes what they saw.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use crate::changes::{Reads, file_set};
use crate::entry::{EntryKey, Value};
use crate::temporary::{TEMP_SCHEMA_ID, is_temporary};
use crate::{
    Changes, DataFile, Error, FileSet, Function, Object, Publication, Result, SchemaId, Snapshot, Stamp, TEMP_SCHEMA,
    Table, TableId, Trace, View, ambient,
};

#[derive(Clone)]
pub struct Transaction {
    pub(crate) snapshot: Snapshot,
    pub(crate) changes: Changes,
    pub(crate) trace: Option<Trace>,
}

impl Transaction {
    /// `id` is the statement's, and must not be among the snapshot's commits.
    pub fn begin(snapshot: Snapshot, id: String) -> Self {
        Self { changes: Changes::nothing(id, snapshot.number()), snapshot, trace: None }
    }

    /// Goes on where `changes` left off, on the commit that they began on.
    pub async fn resume(newest: &Snapshot, changes: Changes) -> Result<Self> {
        Ok(Self { snapshot: newest.at(changes.base).await?, changes, trace: None })
    }

    pub fn changes(&mut self) -> &mut Changes {
        &mut self.changes
    }

    pub fn into_changes(self) -> Changes {
        self.changes
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn stamp(&self) -> Stamp {
        self.changes.stamp()
    }

    pub async fn schema(&mut self, name: &str) -> Result<Option<SchemaId>> {
        if name == TEMP_SCHEMA {
            return Ok(Some(TEMP_SCHEMA_ID));
        }
        self.id_at(EntryKey::Schema(name.to_owned())).await
    }

    /// The caller has seen that the name is free.
    pub fn create_schema(&mut self, name: &str) -> SchemaId {
        let id = ambient::new_id();
        self.changes.write(EntryKey::Schema(name.to_owned()), Some(Value::Id(id)));
        id
    }

    /// The caller has seen that the new name is free.
    pub async fn rename_schema(&mut self, id: SchemaId, old: &str, new: &str) -> Result<()> {
        for mut member in self.members(id).await? {
            match &mut member {
                Object::Table(table) => new.clone_into(&mut Arc::make_mut(table).schema),
                Object::View(view) => new.clone_into(&mut Arc::make_mut(view).schema),
                Object::External(_) => {}
            }
            self.changes.write(EntryKey::Object(member.id()), Some(Value::Object(member)));
        }
        if let Some(external) = self.external_schema(id).await? {
            self.put_external_schema(crate::ExternalSchema { name: new.to_owned(), ..Arc::unwrap_or_clone(external) });
        }
        self.changes.write(EntryKey::Schema(new.to_owned()), Some(Value::Id(id)));
        for function in self.functions(Some(old)).await? {
            self.put_function(Function { schema: new.to_owned(), ..Arc::unwrap_or_clone(function) }).await?;
        }
        self.changes.write(EntryKey::Schema(old.to_owned()), None);
        Ok(())
    }

    /// The caller has seen that the schema is empty.
    pub async fn drop_schema(&mut self, name: &str, id: SchemaId) -> Result<()> {
        for key in [EntryKey::Schema(name.to_owned()), EntryKey::Members(id), EntryKey::Comments(id)] {
            self.changes.write(key, None);
        }
        if self.external_schema(id).await?.is_some() {
            self.changes.write(EntryKey::ExternalSchema(id), None);
            self.changes.write(EntryKey::Dependents(id), None);
        }
        self.disown(id).await
    }

    pub async fn object(&mut self, schema: SchemaId, name: &str) -> Result<Option<Object>> {
        match self.id_at(EntryKey::Name(schema, name.to_owned())).await? {
            Some(id) => self.object_by_id(id).await,
            None => self.external_table(schema, name).await,
        }
    }

    pub async fn object_by_id(&mut self, id: Uuid) -> Result<Option<Object>> {
        Ok(match self.get(EntryKey::Object(id)).await? {
            Some(Value::Object(object)) => Some(object),
            _ => None,
        })
    }

    /// The schema's tables and views, in the order of their names.
    pub async fn members(&mut self, schema: SchemaId) -> Result<Vec<Object>> {
        self.get(EntryKey::Members(schema)).await?;
        let committed = if is_temporary(schema) { Default::default() } else { self.snapshot.entries().await? };
        let mut members = Vec::new();
        for key in self.with_own_keys(committed.into_keys()) {
            if let EntryKey::Name(owner, name) = key
                && owner == schema
            {
                members.extend(self.object(schema, &name).await?);
            }
        }
        Ok(members)
    }

    /// The views that read the object `id` themselves, this session's temporary ones included.
    pub async fn dependents(&mut self, id: Uuid) -> Result<Vec<Arc<View>>> {
        let view = |object| if let Object::View(view) = object { Some(view) } else { None };
        Ok(self.users_of(id).await?.into_iter().filter_map(view).collect())
    }

    /// The other tables whose foreign keys reference the table `id`.
    pub async fn referrers(&mut self, id: TableId) -> Result<Vec<Arc<Table>>> {
        let table = |object| if let Object::Table(table) = object { Some(table) } else { None };
        Ok(self.users_of(id).await?.into_iter().filter_map(table).collect())
    }

    /// Every committed table and the storage of every materialized view, by name. It does not count as a read.
    pub async fn all_tables(&self) -> Result<Vec<Arc<Table>>> {
        let table = |value| match value {
            Value::Object(object) => object.storage(),
            _ => None,
        };
        self.leave_trace_partial();
        let mut tables: Vec<_> =
            self.snapshot.entries().await?.into_values().filter_map(|it| table(it.value)).collect();
        tables.sort_by(|a, b| (&a.schema, &a.name).cmp(&(&b.schema, &b.name)));
        Ok(tables)
    }

    /// An id for a new table or view in the schema of this name.
    pub fn new_id(&mut self, schema: &str) -> Uuid {
        if schema == TEMP_SCHEMA { self.changes.temporary.new_id() } else { ambient::new_id() }
    }

    /// Creates the object, or alters or renames the one with its id. The caller has seen that the name is free or its own.
    pub async fn put(&mut self, mut object: Object) -> Result<()> {
        let id = object.id();
        match &mut object {
            Object::Table(table) if table.retuned.is_some() => Arc::make_mut(table).retuned = None,
            Object::View(view) => Arc::make_mut(view).materialized.iter_mut().for_each(|it| it.same_as = None),
            _ => {}
        }
        if let Some(old) = self.object_by_id(id).await? {
            self.unlink(&old).await?;
        }
        let schema = self.schema_of(&object).await?;
        self.changes.write(EntryKey::Members(schema), Some(Value::Marker));
        self.changes.write(EntryKey::Name(schema, object.name().to_owned()), Some(Value::Id(id)));
        if object.is_materialized() {
            self.changes.write(EntryKey::Materialized(id), Some(Value::Id(id)));
        }
        for used in object.reads() {
            let value = if object.is_materialized() { Value::Id(id) } else { Value::Marker };
            self.changes.write(EntryKey::Dependent(used, id), Some(value));
            if !is_temporary(id) {
                self.changes.write(EntryKey::Dependents(used), Some(Value::Marker));
            }
        }
        self.changes.write(EntryKey::Object(id), Some(Value::Object(object)));
        Ok(())
    }

    /// Alters an object that has been looked up, and that keeps its name and reads what it did.
    pub(crate) fn amend(&mut self, object: Object) {
        self.changes.write(EntryKey::Object(object.id()), Some(Value::Object(object)));
    }

    /// Drops the object with its rows, comments and publication. The caller drops its dependents, and its schema later.
    pub async fn remove(&mut self, object: &Object) -> Result<()> {
        use EntryKey::*;
        if let crate::Object::External(table) = object {
            self.remove_partitions(table.id).await?;
        }
        // If a dependent goes meanwhile, its name must not have passed to another.
        let name = Name(self.schema_of(object).await?, object.name().to_owned());
        self.get_unless_removed(name).await?;
        self.unlink(object).await?;
        let id = object.id();
        for key in [Object(id), Comments(id), Dependents(id), Rows(id), Files(id), Publication(id)] {
            self.changes.write(key, None);
        }
        if object.is_materialized() {
            self.changes.write(Materialized(id), None);
        }
        if self.snapshot.head().has_feature(crate::receipt::FEATURE) {
            self.changes.write(Receipts(id), None);
        }
        self.changes.files.remove(&id);
        self.changes.temporary.files.remove(&id);
        self.seal(id).await?;
        self.unshare(id).await?;
        self.disown(id).await
    }

    /// Those of a table, a view or a schema: its own under 0, and its columns' and keys' under their ids.
    pub async fn comments(&mut self, id: Uuid) -> Result<BTreeMap<u32, String>> {
        Ok(match self.get(EntryKey::Comments(id)).await? {
            Some(Value::Comments(comments)) => comments,
            _ => BTreeMap::new(),
        })
    }

    pub fn set_comments(&mut self, id: Uuid, comments: BTreeMap<u32, String>) {
        self.changes.write(EntryKey::Comments(id), (!comments.is_empty()).then_some(Value::Comments(comments)));
    }

    /// The table's files, oldest first. The transaction then commits only if nobody has changed the table's rows.
    pub async fn files(&mut self, table: TableId) -> Result<Vec<Arc<DataFile>>> {
        self.depend_on_rows(table).await?;
        self.files_to_rewrite(table).await
    }

    /// The same files, for a use that holds whatever rows others add or delete meanwhile.
    pub async fn files_to_rewrite(&self, table: TableId) -> Result<Vec<Arc<DataFile>>> {
        self.newest_files(table, usize::MAX).await
    }

    /// The end of [`Self::files_to_rewrite`]: whole manifests with `count` committed files, and the transaction's own.
    pub async fn newest_files(&self, table: TableId, count: usize) -> Result<Vec<Arc<DataFile>>> {
        let files = self.file_set(table).await?.newest(count).load(self.snapshot.catalog()).await?;
        Ok(match self.changes.files_of(table) {
            Some(changes) => changes.view(files),
            None => files,
        })
    }

    /// The table's files before this transaction's own edits and additions. It does not count as a read.
    pub async fn file_set(&self, table: TableId) -> Result<FileSet> {
        let (key, own) = (EntryKey::Files(table), self.changes.files_of(table));
        let files = match own.and_then(|changes| changes.replacement.clone()) {
            Some(files) => files,
            None if is_temporary(table) => FileSet::default(),
            None => file_set(self.snapshot.get(&key).await?.map(|entry| entry.value)),
        };
        self.note(&key, &(&files, own), own.is_some());
        Ok(files)
    }

    pub async fn publication(&mut self, table: TableId) -> Result<Option<Arc<Publication>>> {
        Ok(match self.get(EntryKey::Publication(table)).await? {
            Some(Value::Publication(publication)) => Some(publication),
            _ => None,
        })
    }

    pub fn set_publication(&mut self, table: TableId, publication: Option<Publication>) {
        self.changes.write(EntryKey::Publication(table), publication.map(Arc::new).map(Value::Publication));
    }

    /// The number of the last commit that changed the table's rows, or 0. It does not count as a read.
    pub async fn rows_commit(&self, table: TableId) -> Result<u64> {
        self.marked_commit(&EntryKey::Rows(table)).await
    }

    pub(crate) async fn marked_commit(&self, key: &EntryKey) -> Result<u64> {
        let commit = self.snapshot.get(key).await?.map_or(0, |entry| entry.marked_commit());
        self.note(key, &commit, false);
        Ok(commit)
    }

    /// A permanent entry's value. It does not count as a read.
    pub(crate) async fn peek(&self, key: &EntryKey) -> Result<Option<Value>> {
        self.peek_at(&self.snapshot, key).await
    }

    /// The same, as if the transaction had begun on `snapshot`.
    pub(crate) async fn peek_at(&self, snapshot: &Snapshot, key: &EntryKey) -> Result<Option<Value>> {
        let value = match self.changes.writes.get(key) {
            Some(written) => written.clone(),
            None => snapshot.get(key).await?.map(|entry| entry.value),
        };
        self.note(key, &value, self.changes.writes.contains_key(key));
        Ok(value)
    }

    /// The entries that have the same subject as `key`. It does not count as a read.
    pub(crate) async fn stored_beside(&self, key: &EntryKey) -> Result<BTreeMap<EntryKey, Value>> {
        self.leave_trace_partial();
        let is_beside = |other: &EntryKey| other.subject() == key.subject();
        let committed = self.snapshot.neighbours(key).await?.into_iter().filter(|(other, _)| is_beside(other));
        let mut values: BTreeMap<_, _> = committed.map(|(key, entry)| (key, Some(entry.value))).collect();
        values.extend(self.changes.writes.iter().filter(|it| is_beside(it.0)).map(|it| (it.0.clone(), it.1.clone())));
        Ok(values.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
    }

    /// The ids under the `wanted` names of the directory's root. It does not count as a read.
    pub(crate) async fn named_in_root(&self, wanted: fn(&EntryKey) -> bool) -> Result<Vec<Uuid>> {
        let (committed, mut ids) = (self.snapshot.neighbours(&EntryKey::Retention).await?, Vec::new());
        for key in self.with_own_keys(committed.into_keys()).into_iter().filter(wanted) {
            if let Some(Value::Id(id)) = self.peek(&key).await? {
                ids.push(id);
            }
        }
        Ok(ids)
    }

    pub(crate) async fn depend_on_rows(&mut self, table: TableId) -> Result<()> {
        if self.changes.files_of(table).is_none_or(|changes| changes.replacement.is_none()) {
            self.get(EntryKey::Rows(table)).await?;
        }
        Ok(())
    }

    pub(crate) async fn get(&mut self, key: EntryKey) -> Result<Option<Value>> {
        self.read(key, |changes| &mut changes.reads).await
    }

    pub(crate) async fn get_unless_removed(&mut self, key: EntryKey) -> Result<Option<Value>> {
        self.read(key, |changes| &mut changes.reads_unless_removed).await
    }

    async fn read(&mut self, key: EntryKey, reads: fn(&mut Changes) -> &mut Reads) -> Result<Option<Value>> {
        if key.is_temporary() {
            let value = self.changes.temporary.entries.get(&key).cloned();
            self.note(&key, &value, value.is_some());
            return Ok(value);
        }
        let entry = self.snapshot.get(&key).await?;
        let written = self.changes.writes.get(&key).cloned();
        let (version, is_own) = (entry.as_ref().map(|entry| entry.version), written.is_some());
        let value = written.unwrap_or(entry.map(|entry| entry.value));
        self.note(&key, &value, is_own);
        reads(&mut self.changes).insert(key, version);
        Ok(value)
    }

    pub(crate) fn with_own_keys(&self, committed: impl Iterator<Item = EntryKey>) -> BTreeSet<EntryKey> {
        self.leave_trace_partial();
        committed.chain(self.changes.writes.keys().chain(self.changes.temporary.entries.keys()).cloned()).collect()
    }

    async fn users_of(&mut self, id: Uuid) -> Result<Vec<Object>> {
        let marker = EntryKey::Dependents(id);
        let committed = if is_temporary(id) { Default::default() } else { self.snapshot.neighbours(&marker).await? };
        self.get_unless_removed(marker).await?;
        let range = EntryKey::Dependent(id, Uuid::nil())..=EntryKey::Dependent(id, Uuid::max());
        let keys: BTreeSet<EntryKey> = (committed.range(range.clone()).map(|(key, _)| key))
            .chain(self.changes.writes.range(range.clone()).map(|(key, _)| key))
            .chain(self.changes.temporary.entries.range(range).map(|(key, _)| key))
            .cloned()
            .collect();
        let mut users = Vec::new();
        for key in keys {
            if let EntryKey::Dependent(_, user) = key
                && self.get_unless_removed(key).await?.is_some()
                && let Some(Value::Object(object)) = self.get_unless_removed(EntryKey::Object(user)).await?
            {
                users.push(object);
            }
        }
        Ok(users)
    }

    pub(crate) async fn id_at(&mut self, key: EntryKey) -> Result<Option<Uuid>> {
        Ok(match self.get(key).await? {
            Some(Value::Id(id)) => Some(id),
            _ => None,
        })
    }

    async fn schema_of(&mut self, object: &Object) -> Result<SchemaId> {
        let schema = match object {
            Object::External(table) => self.external_database(&table.database).await?,
            _ => self.schema(object.schema()).await?.filter(|id| is_temporary(*id) == is_temporary(object.id())),
        };
        schema.ok_or_else(|| Error::internal(format!("{} cannot be in its schema", object.full_name())))
    }

    /// Takes away the object's name, and its claims on what it reads.
    async fn unlink(&mut self, object: &Object) -> Result<()> {
        let schema = self.schema_of(object).await?;
        self.changes.write(EntryKey::Name(schema, object.name().to_owned()), None);
        object.reads().into_iter().for_each(|used| self.changes.write(EntryKey::Dependent(used, object.id()), None));
        Ok(())
    }
}
