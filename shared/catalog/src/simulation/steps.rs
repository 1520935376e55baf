//! What transactions do. A data file here is a list of numbers, and its bitmap a list of those that are deleted.

use std::sync::Arc;
use std::time::Duration;

use super::oracle::{Effect, Rows};
use super::world::{below, chance, pick};
use super::{DAY, HOUR};
use crate::{
    DataFile, Deletes, Object, Point, Result, Span, SqlState, Store, Table, TableId, Transaction, ambient, decode,
    encode,
};

pub(super) const TABLES: [&str; 4] = ["a", "b", "c", "d"];
const SNAPSHOTS: [&str; 2] = ["x", "y"];

pub(super) struct Steps {
    pub transaction: Transaction,
    pub effects: Vec<Effect>,
}

impl Steps {
    pub async fn take_some(&mut self) -> Result<()> {
        if chance(0.04) {
            let at = self.some_point();
            if let Some(past) = self.past(&at).await? {
                self.transaction.restore_all(&past);
                self.effects.push(Effect::Restore(at));
            }
            return Ok(());
        }
        for _ in 0..*pick(&[1, 1, 1, 2, 3]) {
            self.take_one().await?;
        }
        Ok(())
    }

    async fn take_one(&mut self) -> Result<()> {
        let name = pick(&TABLES[..2 + below(3)]).to_string();
        let table = match self.table(&name).await? {
            Some(table) => table,
            None => self.create(&name).await?,
        };
        match below(24) {
            0..8 => self.insert(&table).await?,
            8..12 => self.delete(&table).await?,
            12..15 => self.vacuum(table.id).await?,
            15 => drop(self.read(&table).await?),
            16 if chance(0.5) => {
                self.transaction.changes().truncate(table.id);
                self.effects.push(Effect::Truncate(name));
            }
            16 => {
                self.transaction.remove(&Object::Table(table)).await?;
                self.effects.push(Effect::Drop(name));
            }
            17 => self.rename(&table).await?,
            18..20 => self.clone_into(&table).await?,
            20..22 => self.toggle_snapshot().await?,
            _ => self.transaction.set_retention(*pick(&[
                Some(Duration::ZERO),
                Some(Duration::ZERO),
                Some(HOUR),
                Some(2 * DAY),
                None,
            ])),
        }
        Ok(())
    }

    async fn table(&mut self, name: &str) -> Result<Option<Arc<Table>>> {
        let table = find(&mut self.transaction, name).await?;
        self.effects.push(Effect::Exists(name.into(), table.is_some()));
        Ok(table)
    }

    async fn create(&mut self, name: &str) -> Result<Arc<Table>> {
        let id = self.transaction.new_id("public");
        let table = Arc::new(Table {
            id,
            schema: "public".into(),
            name: name.into(),
            definition: Default::default(),
            synced: None,
            retuned: None,
        });
        self.transaction.put(Object::Table(table.clone())).await?;
        self.effects.push(Effect::Create(name.into()));
        Ok(table)
    }

    async fn rename(&mut self, table: &Table) -> Result<()> {
        let name = pick(&TABLES).to_string();
        if self.table(&name).await?.is_none() {
            self.transaction.put(Object::Table(Arc::new(Table { name: name.clone(), ..table.clone() }))).await?;
            self.effects.push(Effect::Rename(table.name.clone(), name));
        }
        Ok(())
    }

    async fn insert(&mut self, table: &Table) -> Result<()> {
        let rows: Rows = (0..3).map(|_| ambient::random()).collect();
        let file = self.write_file(table.id, &rows).await?;
        self.transaction.changes().append(table.id, vec![file]);
        self.effects.push(Effect::Insert(table.name.clone(), rows));
        Ok(())
    }

    async fn read(&mut self, table: &Table) -> Result<Vec<Arc<DataFile>>> {
        let files = self.transaction.files(table.id).await?;
        self.effects.push(Effect::Saw(table.name.clone(), rows_of(&self.store(), &files).await?));
        Ok(files)
    }

    async fn delete(&mut self, table: &Table) -> Result<()> {
        let mut files = self.read(table).await?;
        files.retain(|_| chance(0.5));
        for file in &files {
            let live = rows_of(&self.store(), std::slice::from_ref(file)).await?;
            let doomed: Rows = live.iter().copied().filter(|_| chance(0.4)).collect();
            if doomed == live {
                self.transaction.changes().remove_file(table.id, file);
            } else {
                let deleted = &deleted_in(&self.store(), file).await? | &doomed;
                let (key, span) = self.write(table.id, &deleted).await?;
                self.transaction.changes().set_deletes(
                    table.id,
                    file,
                    Deletes { key, span, rows: deleted.len() as u64, held: None },
                );
            }
            self.effects.push(Effect::Delete(table.name.clone(), doomed));
        }
        Ok(())
    }

    async fn vacuum(&mut self, table: TableId) -> Result<()> {
        let mut files = self.transaction.files_to_rewrite(table).await?;
        files.retain(|_| chance(0.8));
        if !files.is_empty() {
            let merged = self.write_file(table, &rows_of(&self.store(), &files).await?).await?;
            self.transaction.changes().rewrite(table, &files, vec![merged]);
            self.effects.push(Effect::Vacuum);
        }
        Ok(())
    }

    /// A clone if the source is another table, and otherwise the restore of one.
    async fn clone_into(&mut self, table: &Table) -> Result<()> {
        let (source, at) = (pick(&TABLES).to_string(), chance(0.8).then(|| self.some_point()));
        let (found, past) = match &at {
            None => (self.table(&source).await?, None),
            Some(at) => match self.past(at).await? {
                Some(mut past) => (find(&mut past, &source).await?, Some(past)),
                None => return Ok(()),
            },
        };
        if let Some(found) = found {
            self.transaction.borrow_rows(table.id, found.id, past.as_ref()).await?;
            self.effects.push(Effect::Clone { table: table.name.clone(), source, at });
        }
        Ok(())
    }

    async fn toggle_snapshot(&mut self) -> Result<()> {
        let (name, at) = (pick(&SNAPSHOTS).to_string(), self.some_point());
        if self.transaction.named_snapshot(&name).await?.is_some() {
            self.transaction.drop_snapshot(&name);
            self.effects.push(Effect::Forget(name));
        } else if let Some(past) = self.past(&at).await? {
            self.transaction.create_snapshot(&name, &past).await?;
            self.effects.push(Effect::Keep(name, at));
        }
        Ok(())
    }

    fn some_point(&self) -> Point {
        some_point(&self.transaction)
    }

    async fn past(&mut self, at: &Point) -> Result<Option<Transaction>> {
        match self.transaction.as_of(at).await {
            Err(error) if error.state == SqlState::UNDEFINED_OBJECT => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    async fn write_file(&self, table: TableId, rows: &Rows) -> Result<DataFile> {
        let (key, tail) = self.write(table, rows).await?;
        Ok(DataFile { key, tail, row_groups: vec![rows.len() as u32], ..DataFile::default() })
    }

    async fn write(&self, table: TableId, rows: &Rows) -> Result<(String, Span)> {
        let (key, bytes) = (self.transaction.stamp().data_key(table, "rows"), encode(rows)?);
        self.store().add(&key, bytes.clone()).await?;
        Ok((key, Span::of(0, &bytes)))
    }

    fn store(&self) -> Store {
        self.transaction.snapshot().catalog().store().clone()
    }
}

/// A named snapshot, which may not exist, or a commit that was kept when the transaction began.
pub(super) fn some_point(transaction: &Transaction) -> Point {
    let (oldest, newest) = (transaction.snapshot().oldest_kept(), transaction.snapshot().number());
    if chance(0.3) {
        return Point::Snapshot(pick(&SNAPSHOTS).to_string());
    }
    Point::Commit(oldest + below((newest - oldest + 1) as usize) as u64)
}

pub(super) async fn find(transaction: &mut Transaction, name: &str) -> Result<Option<Arc<Table>>> {
    let public = transaction.schema("public").await?.unwrap();
    Ok(match transaction.object(public, name).await? {
        Some(Object::Table(table)) => Some(table),
        _ => None,
    })
}

pub(super) async fn rows_of(store: &Store, files: &[Arc<DataFile>]) -> Result<Rows> {
    let mut rows = Rows::new();
    for file in files {
        let stored: Rows = decode(&store.read(&file.key, file.tail).await?)?;
        for row in &stored - &deleted_in(store, file).await? {
            assert!(rows.insert(row), "row {row} is in its table twice");
        }
    }
    Ok(rows)
}

async fn deleted_in(store: &Store, file: &DataFile) -> Result<Rows> {
    match &file.deletes {
        Some(deletes) => decode(&store.read(&deletes.key, deletes.span).await?),
        None => Ok(Rows::new()),
    }
}
