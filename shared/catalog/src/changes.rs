//! What a transaction has read and written, and whether that still fits the newest commit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::catalog::OBJECTS_AT_ONCE;
use crate::entry::{EntryKey, Value, Writes};
use crate::file_set::{Fate, FileChanges};
use crate::head::State;
use crate::temporary::is_temporary;
use crate::{
    DataFile, Deletes, Error, FileSet, Object, Result, Sketches, Snapshot, SqlState, Stamp, TableId, Temporary,
};

/// The version of each entry that was seen, or `None` if there was no entry.
pub(crate) type Reads = BTreeMap<EntryKey, Option<u64>>;

/// A plain value: one function can begin a transaction and another commit it.
///
/// The methods that take a table are for one that the transaction has looked up or created, and those that take a file
/// are for one that it got from that table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    /// The statement that is to commit. No commit up to the number `since` has this id.
    pub(crate) id: String,
    pub(crate) since: u64,
    pub(crate) block: Option<String>,
    /// The number of the commit that it reads.
    pub(crate) base: u64,
    /// The oldest commit whose objects it refers to.
    pub(crate) oldest: u64,
    pub(crate) reads: Reads,
    #[serde(default)]
    pub(crate) reads_unless_removed: Reads,
    pub(crate) writes: Writes,
    pub(crate) files: BTreeMap<TableId, FileChanges>,
    /// The whole warehouse goes back to this.
    pub(crate) restore: Option<State>,
    pub temporary: Temporary,
}

impl Changes {
    /// Changes nothing. Once it is committed, no other changes with this `id` and `base` can be.
    pub fn nothing(id: String, base: u64) -> Self {
        Self { id, since: base, base, oldest: base, ..Self::default() }
    }

    /// Lets the statement `id`, which no commit up to number `since` has, go on with the transaction block `block`.
    pub fn continue_block(&mut self, block: String, id: String, since: u64) {
        (self.block, self.id, self.since) = (Some(block), id, since);
    }

    /// The same changes under an id of their own, so that their statement can go on to commit others.
    pub fn apart(self) -> Self {
        Self { id: crate::ambient::new_id().simple().to_string(), ..self }
    }

    /// What it has read, without what it has written.
    pub fn only_reads(&self) -> Self {
        Self::nothing(self.id.clone(), self.base).with_reads_of(self)
    }

    /// Its own writes, for a transaction that has undone those of `later` and still knows what that has read.
    pub fn with_reads_of(self, later: &Self) -> Self {
        Self { reads: later.reads.clone(), reads_unless_removed: later.reads_unless_removed.clone(), ..self }
    }

    /// Takes in the reads and writes of entries of a transaction that began later, so that both commit as one.
    pub fn absorb(&mut self, later: Self) {
        self.reads.extend(later.reads);
        self.writes.extend(later.writes);
    }

    /// The id under which the transaction holds locks.
    pub fn holder(&self) -> &str {
        self.block.as_ref().unwrap_or(&self.id)
    }

    pub fn base(&self) -> u64 {
        self.base
    }

    pub fn stamp(&self) -> Stamp {
        Stamp(self.base)
    }

    /// Whether there is nothing to commit. Temporary objects do not count.
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.files.is_empty() && self.restore.is_none()
    }

    /// Whether it has neither read nor written anything that is shared, so that any snapshot would do for it.
    pub fn is_unstarted(&self) -> bool {
        self.is_empty() && self.reads.is_empty()
    }

    /// The tables and views that it writes.
    pub fn tables(&self) -> BTreeSet<TableId> {
        tables_in(&self.writes).into_iter().chain(self.files.keys().copied()).collect()
    }

    /// The tables whose rows it has read.
    pub fn tables_read(&self) -> BTreeSet<TableId> {
        self.reads.keys().filter(|key| matches!(key, EntryKey::Rows(_))).filter_map(EntryKey::subject).collect()
    }

    /// The files that it adds to `table`, oldest first.
    pub fn added(&self, table: TableId) -> Vec<Arc<DataFile>> {
        self.files_of(table).map(FileChanges::added).unwrap_or_default()
    }

    /// The newest files that `table` would have if it were committed on `latest`, and whether those are all: whole
    /// manifests with `count` files, and its own.
    pub async fn newest_files_after(
        &self,
        latest: &Snapshot,
        table: TableId,
        count: usize,
    ) -> Result<(Vec<Arc<DataFile>>, bool)> {
        let own = self.files_of(table);
        let all = match own.and_then(|own| own.replacement.clone()) {
            Some(files) => files,
            None => file_set(latest.get(&EntryKey::Files(table)).await?.map(|entry| entry.value)),
        };
        let newest = all.clone().newest(count);
        let files = newest.load(latest.catalog()).await?;
        Ok((own.map(|own| own.view(files.clone())).unwrap_or(files), newest == all))
    }

    /// The relations that it drops or unpublishes, whether they were published or not.
    pub fn unpublished(&self) -> Vec<TableId> {
        let ended = self.writes.iter().filter(|write| matches!(write, (EntryKey::Publication(_), None)));
        ended.filter_map(|(key, _)| key.subject()).collect()
    }

    /// Adds rows. None of the files' keys may be in the table already.
    pub fn append(&mut self, table: TableId, files: Vec<DataFile>) {
        if !files.is_empty() {
            self.rows_mut(table).add(files.into_iter().map(Arc::new));
        }
    }

    pub fn truncate(&mut self, table: TableId) {
        *self.files_mut(table) = FileChanges::replacing(FileSet::default());
    }

    /// `deletes` takes the place of the file's bitmap, and so must include it.
    pub fn set_deletes(&mut self, table: TableId, file: &DataFile, deletes: Deletes) {
        self.rows_mut(table).decide(file, Fate::Deletes(deletes));
    }

    /// Deletes all of a file's rows.
    pub fn remove_file(&mut self, table: TableId, file: &DataFile) {
        self.rows_mut(table).decide(file, Fate::Removed);
    }

    /// Replaces files by others with the same rows. That conflicts with no reader of the table.
    pub fn rewrite(&mut self, table: TableId, old: &[Arc<DataFile>], new: Vec<DataFile>) {
        let files = self.files_mut(table);
        old.iter().for_each(|file| files.decide(file, Fate::Removed));
        files.add(new.into_iter().map(Arc::new));
    }

    /// Conflicts with nothing: if the file has gone by the time of the commit, it does nothing.
    pub fn move_sketches(&mut self, table: TableId, file_key: &str, sketches: Sketches) {
        self.files_mut(table).move_sketches(file_key, sketches);
    }

    pub(crate) fn files_of(&self, table: TableId) -> Option<&FileChanges> {
        if is_temporary(table) { &self.temporary.files } else { &self.files }.get(&table)
    }

    pub(crate) fn files_mut(&mut self, table: TableId) -> &mut FileChanges {
        if is_temporary(table) { &mut self.temporary.files } else { &mut self.files }.entry(table).or_default()
    }

    pub(crate) fn write(&mut self, key: EntryKey, value: Option<Value>) {
        match (key.is_temporary(), value) {
            (true, Some(value)) => drop(self.temporary.entries.insert(key, value)),
            (true, None) => drop(self.temporary.entries.remove(&key)),
            (false, value) => drop(self.writes.insert(key, value)),
        }
    }

    /// The entries to write on top of `latest`, or 40001 if the transaction no longer fits it.
    pub(crate) async fn resolve(&self, latest: &Snapshot) -> Result<Writes> {
        let horizon = latest.head().horizon;
        if !self.is_empty() && (self.base < horizon.staging || self.oldest < horizon.history.number) {
            return Err(lost("garbage collection has passed the commit on which this transaction began"));
        }
        let strict = self.reads.iter().map(|(key, seen)| self.check_read(latest, key, *seen, false));
        let lenient = self.reads_unless_removed.iter().map(|(key, seen)| self.check_read(latest, key, *seen, true));
        let checks: Vec<_> = strict.chain(lenient).collect();
        stream::iter(checks).buffered(OBJECTS_AT_ONCE).try_collect::<()>().await?;

        let mut writes = match &self.restore {
            Some(state) => latest.writes_to_restore(&latest.with_state(state.clone())).await?,
            None => self.writes.clone(),
        };
        for (table, changes) in &self.files {
            let key = EntryKey::Files(*table);
            let committed = file_set(latest.get(&key).await?.map(|entry| entry.value));
            let Some(files) = changes.apply(committed, latest.catalog(), Stamp(latest.number())).await? else {
                return Err(lost(&format!("another transaction rewrote {}", describe(latest, &key).await?)));
            };
            writes.insert(key, Some(Value::Files(files)));
            if changes.changes_rows {
                writes.insert(EntryKey::Rows(*table), Some(Value::Marker));
            }
        }
        Ok(writes)
    }

    async fn check_read(
        &self,
        latest: &Snapshot,
        key: &EntryKey,
        seen: Option<u64>,
        may_be_removed: bool,
    ) -> Result<()> {
        let entry = latest.get(key).await?;
        let now = entry.as_ref().map(|entry| entry.version);
        let is_as_good = match (entry.map(|entry| entry.value), seen) {
            (Some(Value::Object(Object::Table(table))), Some(_)) => table.retuned == seen,
            // To write the view's entry would put an older refresh in the place of the one that made its rows.
            (Some(Value::Object(Object::View(view))), Some(seen)) if !matches!(self.writes.get(key), Some(Some(_))) => {
                view.materialized.iter().flat_map(|it| &it.same_as).any(|versions| versions.contains(&seen))
            }
            _ => false,
        };
        if now == seen || is_as_good || may_be_removed && now.is_none() {
            return Ok(());
        }
        Err(lost(&format!("another transaction changed {}, which this one had read", describe(latest, key).await?)))
    }

    fn rows_mut(&mut self, table: TableId) -> &mut FileChanges {
        let files = self.files_mut(table);
        files.changes_rows = true;
        files
    }
}

pub(crate) fn tables_in(writes: &Writes) -> BTreeSet<TableId> {
    let is_content = |key: &&EntryKey| matches!(key, EntryKey::Object(_) | EntryKey::Files(_));
    writes.keys().filter(is_content).filter_map(EntryKey::subject).collect()
}

pub(crate) fn file_set(value: Option<Value>) -> FileSet {
    match value {
        Some(Value::Files(files)) => files,
        _ => FileSet::default(),
    }
}

async fn describe(latest: &Snapshot, key: &EntryKey) -> Result<String> {
    Ok(match (key, key.subject()) {
        (EntryKey::Schema(name), _) => format!("the schema \"{name}\""),
        (EntryKey::Snapshot(name), _) => format!("the snapshot \"{name}\""),
        (EntryKey::Name(_, name), _) => format!("\"{name}\""),
        (EntryKey::Overloads(_, name), _) => format!("the function \"{name}\""),
        (EntryKey::ExternalDatabase(name), _) => format!("the external database \"{name}\""),
        (EntryKey::Function(_), _) => "a function".into(),
        (EntryKey::JobName(_) | EntryKey::Job(_) | EntryKey::JobRecord(_), _) => "a load job".into(),
        (EntryKey::PipelineName(_) | EntryKey::Pipeline(_) | EntryKey::RunLog(_), _) => "a pipeline".into(),
        (EntryKey::Roster | EntryKey::User(_), _) => "a user, a group or a role".into(),
        (key, _) if key.is_about_privileges() => "a grant or a policy".into(),
        (key, _) if key.is_about_shares() => "a datashare".into(),
        (EntryKey::Workgroup(name), _) => format!("the workgroup \"{name}\""),
        (EntryKey::Members(_), _) => "a schema's list of tables".into(),
        (_, None) => "a setting".into(),
        (_, Some(id)) => match latest.get(&EntryKey::Object(id)).await?.map(|entry| entry.value) {
            Some(Value::Object(object)) => format!("\"{}\"", object.full_name()),
            _ => "a relation that is now dropped".into(),
        },
    })
}

fn lost(cause: &str) -> Error {
    let message = format!("serializable isolation violation: {cause}; nothing was committed, so run it again");
    Error::new(SqlState::SERIALIZATION_FAILURE, message)
}
