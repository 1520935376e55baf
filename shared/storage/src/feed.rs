//! A table's change feed: the rows that came and went between two of its lists of files.
//!
//! ```text
//! then    [ a ][ b ..x.. ][ c ]           kept       a, and b without x and y
//! now     [ a ][ b ..x.y ]      [ d ]     deleted    y and c          inserted    d
//! ```
//!
//! Each is a list of files again, so it is scanned, pruned and fanned out as any table is.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use mayfly_catalog::{Base, DataFile, Deletes, Result, Span, Store, Transaction};
use roaring::RoaringBitmap;

use crate::deletes::{deleted_rows, to_bytes};

const BITMAPS_AT_ONCE: usize = 32;

type Files = Vec<Arc<DataFile>>;

#[derive(Clone, Debug, Default)]
pub struct Feed {
    pub then: Files,
    pub now: Files,
    pub kept: Files,
    pub inserted: Files,
    pub deleted: Files,
}

impl Feed {
    /// `None` if the base has no pinned files.
    pub async fn since(base: &Base, transaction: &Transaction) -> Result<Option<Self>> {
        let Some(then) = transaction.pinned_files(base).await? else { return Ok(None) };
        let (store, now) = (transaction.snapshot().catalog().store(), transaction.files_to_rewrite(base.table).await?);
        let direct = Self::between(store, then, now).await?;
        // Only a file that has gone whole can have been rewritten.
        if direct.then.len() == direct.kept.len() {
            return Ok(Some(direct));
        }
        let (then, now) = transaction.nearest_files(base).await?;
        let (then, now) = (then.unwrap_or_else(|| direct.then.clone()), now.unwrap_or_else(|| direct.now.clone()));
        let near = Self::between(store, then, now).await?;
        Ok(Some(if near.changed_rows() < direct.changed_rows() { near } else { direct }))
    }

    pub fn changed_rows(&self) -> u64 {
        live_rows(&self.inserted) + live_rows(&self.deleted)
    }

    async fn between(store: &Store, then: Files, now: Files) -> Result<Self> {
        let (mut feed, mut edited) = (Self::default(), Vec::new());
        let mut before: HashMap<&str, &Arc<DataFile>> = then.iter().map(|file| (file.key.as_str(), file)).collect();
        let ids = |file: &DataFile| file.columns.iter().map(|column| column.column_id).collect::<Vec<_>>();
        for file in &now {
            // A file that has been appended to another table and back may give other columns.
            let Some(old) = before.get(file.key.as_str()).copied().filter(|old| ids(old) == ids(file)) else {
                feed.inserted.push(file.clone());
                continue;
            };
            before.remove(file.key.as_str());
            if old.deletes == file.deletes {
                feed.kept.push(file.clone());
            } else {
                edited.push(compare(store, old.clone(), file.clone()));
            }
        }
        feed.deleted.extend(then.iter().filter(|file| before.contains_key(file.key.as_str())).cloned());
        let edited: Vec<_> = stream::iter(edited).buffered(BITMAPS_AT_ONCE).try_collect().await?;
        for [kept, inserted, deleted] in edited {
            feed.kept.extend(kept);
            feed.inserted.extend(inserted);
            feed.deleted.extend(deleted);
        }
        Ok(Self { then, now, ..feed })
    }
}

pub fn live_rows(files: &[Arc<DataFile>]) -> u64 {
    files.iter().map(|file| file.live_rows()).sum()
}

/// What is kept, inserted and deleted of one file. RESTORE can bring rows back.
async fn compare(store: &Store, then: Arc<DataFile>, now: Arc<DataFile>) -> Result<[Option<Arc<DataFile>>; 3]> {
    let (before, after) = futures::try_join!(deleted_rows(store, &then), deleted_rows(store, &now))?;
    let (before, after, mut all) = (before.unwrap_or_default(), after.unwrap_or_default(), RoaringBitmap::new());
    all.insert_range(0..now.rows() as u32);
    let (back, gone) = (&*before - &*after, &*after - &*before);
    let only = |rows: RoaringBitmap| if rows.is_empty() { Ok(None) } else { without(&now, &all - rows) };
    let kept = if back.is_empty() { Some(now.clone()) } else { without(&now, &*before | &*after)? };
    Ok([kept, only(back)?, only(gone)?])
}

fn without(file: &DataFile, mut rows: RoaringBitmap) -> Result<Option<Arc<DataFile>>> {
    if rows.len() == file.rows() {
        return Ok(None);
    }
    let held = Some(to_bytes(&mut rows)?);
    let deletes = Deletes { key: String::new(), span: Span::default(), rows: rows.len(), held };
    Ok(Some(Arc::new(DataFile { deletes: Some(deletes), ..file.clone() })))
}
