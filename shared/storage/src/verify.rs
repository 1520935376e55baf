//! Reading every byte of a data file or an exported object, for `mayfly check`. Nothing here goes through a cache.

use std::iter::once;

use mayfly_catalog::{DataFile, Error, Exported, Result, Span, SqlState, Store};

use crate::data_file::{Index, undecodable};

const MAGIC: &[u8] = b"PAR1";
/// About this much is in memory at a time.
pub(crate) const READ_BYTES: u64 = 16 << 20;

pub async fn verify_data_file(store: &Store, entry: &DataFile) -> Result<()> {
    verify_size(store, &entry.key, entry.tail).await?;
    let tail = store.read(&entry.key, entry.tail).await?;
    let index =
        tail.get(..entry.index_bytes as usize).ok_or_else(|| undecodable(store, &entry.key, "it has no index"))?;
    let index: Index = mayfly_catalog::decode(index)?;
    if index.len() != entry.row_groups.len() || index.iter().any(|chunks| chunks.len() != entry.columns.len()) {
        return Err(undecodable(store, &entry.key, "its index does not match its manifest"));
    }

    let spans: Vec<Span> = once(Span::of(0, MAGIC)).chain(index.iter().flatten().map(|chunk| chunk.span)).collect();
    let next_offsets = spans.iter().skip(1).chain([&entry.tail]).map(|span| span.offset);
    if !spans.iter().map(|span| span.range().end).eq(next_offsets) {
        return Err(undecodable(store, &entry.key, "it has bytes that no checksum covers"));
    }
    for spans in spans.chunk_by(|a, b| a.offset / READ_BYTES == b.offset / READ_BYTES) {
        store.read_all(&entry.key, spans).await?;
    }
    Ok(())
}

pub async fn verify_exported(store: &Store, Exported { key, span, .. }: &Exported) -> Result<()> {
    verify_size(store, key, *span).await?;
    store.read(key, *span).await.map(drop)
}

/// Other engines find a file's footer from its end, so even added bytes are damage.
pub(crate) async fn verify_size(store: &Store, key: &str, last: Span) -> Result<()> {
    let (size, expected) = (store.size(key).await?, last.range().end);
    if size == expected {
        return Ok(());
    }
    let message =
        format!("{} is damaged: it has {size} bytes, not {expected}; restore it from a backup", store.locate(key));
    Err(Error::new(SqlState::DATA_CORRUPTED, message))
}
