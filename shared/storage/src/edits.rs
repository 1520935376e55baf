//! What a DELETE, UPDATE or MERGE has done to a table, gathered from its partitions and then recorded.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Array, RecordBatch};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use mayfly_catalog::{Changes, DataFile, Error, Result, SqlState, Store};
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use crate::deletes::{deleted_rows, store_deletes, to_bytes};
use crate::{Change, position};

const BITMAPS_AT_ONCE: usize = 32;

/// It takes at most about one bit for each row of the files that it touches.
#[derive(Debug)]
pub struct Edits {
    is_strict: bool,
    /// By the number of the file.
    deleted: BTreeMap<u32, RoaringBitmap>,
    files: Vec<DataFile>,
    /// Rows written that replace none.
    inserted: u64,
}

#[derive(Serialize, Deserialize)]
struct Encoded {
    deleted: Vec<(u32, Bytes)>,
    files: Vec<DataFile>,
    inserted: u64,
}

impl Edits {
    /// With `is_strict`, it is an error to delete a row twice.
    pub fn new(is_strict: bool) -> Self {
        Self { is_strict, deleted: BTreeMap::new(), files: Vec::new(), inserted: 0 }
    }

    /// Takes in a batch of a [`ChangeExec`](crate::ChangeExec)'s output.
    pub fn include(&mut self, batch: &RecordBatch) -> Result<()> {
        for cell in batch.column(0).as_binary::<i32>().iter().flatten() {
            let Encoded { deleted, files, inserted } = mayfly_catalog::decode(cell)?;
            self.files.extend(files);
            self.inserted += inserted;
            for (file, bytes) in deleted {
                let rows = RoaringBitmap::deserialize_from(&bytes[..]).map_err(Error::internal)?;
                let known = self.deleted.entry(file).or_default();
                if self.is_strict && !known.is_disjoint(&rows) {
                    return Err(matched_twice());
                }
                *known |= rows;
            }
        }
        Ok(())
    }

    /// Writes the new bitmaps and records all in `changes`, which a failure leaves as it was. `files` are those that
    /// the positions number. Returns how many rows were deleted, replaced or inserted.
    pub async fn record(
        self,
        store: &Store,
        change: &Change,
        files: &[Arc<DataFile>],
        changes: &mut Changes,
    ) -> Result<u64> {
        let (table, stamp) = (change.table.id, change.stamp);
        let count = self.inserted + self.deleted.values().map(RoaringBitmap::len).sum::<u64>();
        let write = |(number, mut rows): (u32, RoaringBitmap)| async move {
            let file = files.get(number as usize).ok_or_else(|| Error::internal("a position names no file"))?;
            if let Some(before) = deleted_rows(store, file).await? {
                rows |= &*before;
            }
            let any_left = rows.len() < file.rows();
            Ok::<_, Error>((file, if any_left { Some(store_deletes(store, stamp, table, rows).await?) } else { None }))
        };
        let writes: Vec<_> = self.deleted.into_iter().map(write).collect();
        for (file, deletes) in stream::iter(writes).buffered(BITMAPS_AT_ONCE).try_collect::<Vec<_>>().await? {
            match deletes {
                Some(deletes) => changes.set_deletes(table, file, deletes),
                None => changes.remove_file(table, file),
            }
        }
        changes.append(table, self.files);
        Ok(count)
    }

    pub(crate) fn delete(&mut self, positions: &Int64Array) -> Result<()> {
        let present: Vec<i64>;
        let positions = if positions.null_count() == 0 {
            &positions.values()[..]
        } else {
            present = positions.iter().flatten().collect();
            &present
        };
        for neighbours in positions.chunk_by(|a, b| a + 1 == *b) {
            let (file, first) = position::split(neighbours[0]);
            let rows = self.deleted.entry(file).or_default();
            let added = match neighbours.len() as u32 {
                1 => rows.insert(first).into(),
                count => rows.insert_range(first..first + count),
            };
            if self.is_strict && added < neighbours.len() as u64 {
                return Err(matched_twice());
            }
        }
        Ok(())
    }

    pub(crate) fn count_inserted(&mut self, rows: usize) {
        self.inserted += rows as u64;
    }

    /// For [`Self::include`], together with the files that were written.
    pub(crate) fn encode(&mut self, files: Vec<DataFile>) -> Result<Bytes> {
        let deleted = self.deleted.iter_mut().map(|(file, rows)| Ok((*file, to_bytes(rows)?)));
        mayfly_catalog::encode(&Encoded { deleted: deleted.collect::<Result<_>>()?, files, inserted: self.inserted })
    }
}

fn matched_twice() -> Error {
    let message = "Found multiple matches to update the same tuple; let each row of the target match one source row";
    Error::new(SqlState::CARDINALITY_VIOLATION, message)
}
