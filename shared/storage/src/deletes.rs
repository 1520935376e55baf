//! Delete bitmaps. A data file never changes: its manifest entry links to a Roaring bitmap of the rows that are gone,
//! counted from 0 through all row groups. Each deletion writes the whole bitmap anew.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use mayfly_catalog::{DataFile, Deletes, Error, Result, Span, Stamp, Store, TableId};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use roaring::RoaringBitmap;

use crate::data_file::undecodable;
use crate::verify::verify_size;

const CACHE_BYTES: u64 = 32 << 20;
/// What an entry costs apart from its bitmap.
const ENTRY_BYTES: usize = 256;

/// Reads every byte of the file's bitmap, if it has one, past all caches.
pub async fn verify_deletes(store: &Store, file: &DataFile) -> Result<()> {
    let Some(deletes) = &file.deletes else { return Ok(()) };
    verify_size(store, &deletes.key, deletes.span).await?;
    read(store, file, deletes).await.map(drop)
}

/// The file's deleted rows, if it has any.
pub(crate) async fn deleted_rows(store: &Store, file: &DataFile) -> Result<Option<Arc<RoaringBitmap>>> {
    // A bitmap's own key is never used twice, so an entry is never stale.
    static READ: LazyLock<Cache<String, Arc<RoaringBitmap>, Size>> =
        LazyLock::new(|| Cache::with_weighter(256, CACHE_BYTES, Size));
    let Some(deletes) = &file.deletes else { return Ok(None) };
    if let Some(bytes) = &deletes.held {
        return RoaringBitmap::deserialize_from(&bytes[..]).map(Arc::new).map(Some).map_err(Error::internal);
    }
    READ.get_or_insert_async(&deletes.key, async { read(store, file, deletes).await.map(Arc::new) }).await.map(Some)
}

/// The runs of `deleted` within `rows`, counted from the first of those. A change feed's bitmaps are nearly full.
pub(crate) fn runs(deleted: &RoaringBitmap, rows: Range<u32>) -> impl Iterator<Item = Range<usize>> {
    let (first, mut within) = (rows.start, deleted.range(rows));
    std::iter::from_fn(move || within.next_range())
        .map(move |run| (run.start() - first) as usize..(run.end() - first) as usize + 1)
}

pub(crate) async fn store_deletes(
    store: &Store,
    stamp: Stamp,
    table: TableId,
    mut rows: RoaringBitmap,
) -> Result<Deletes> {
    let bytes = to_bytes(&mut rows)?;
    let deletes =
        Deletes { key: stamp.data_key(table, "deletes"), span: Span::of(0, &bytes), rows: rows.len(), held: None };
    store.add(&deletes.key, bytes).await?;
    Ok(deletes)
}

/// Roaring's portable form.
pub(crate) fn to_bytes(rows: &mut RoaringBitmap) -> Result<Bytes> {
    rows.optimize();
    let mut bytes = Vec::with_capacity(rows.serialized_size());
    rows.serialize_into(&mut bytes).map_err(Error::internal)?;
    Ok(bytes.into())
}

async fn read(store: &Store, file: &DataFile, deletes: &Deletes) -> Result<RoaringBitmap> {
    let bytes = store.read(&deletes.key, deletes.span).await?;
    let rows = RoaringBitmap::deserialize_from(&bytes[..]).map_err(|cause| undecodable(store, &deletes.key, cause))?;
    if rows.len() != deletes.rows || rows.max().is_some_and(|last| u64::from(last) >= file.rows()) {
        return Err(undecodable(store, &deletes.key, "its rows are not those that the manifest counts"));
    }
    Ok(rows)
}

#[derive(Clone)]
struct Size;

impl Weighter<String, Arc<RoaringBitmap>> for Size {
    fn weight(&self, _: &String, rows: &Arc<RoaringBitmap>) -> u64 {
        (ENTRY_BYTES + rows.serialized_size()) as u64
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn runs_hold_just_the_deleted_rows_of_a_range_in_bitmaps_of_any_density() {
        let edges = [0, 1, 63, 64, 1000, 8192, 65_535, 65_536, 65_537, 131_072, 140_001, 200_000];
        for (step, is_sparse) in [3, 997, 150_000].into_iter().cartesian_product([true, false]) {
            let mut deleted: RoaringBitmap = (0..200_000).filter(|row| (row % step < 2) == is_sparse).collect();
            deleted.optimize();
            for [first, end] in edges.into_iter().array_combinations() {
                let rows = runs(&deleted, first..end).flatten().map(|row| first + row as u32);
                assert!(rows.eq(deleted.range(first..end)), "{step} {is_sparse} {first} {end}");
            }
        }
    }
}
