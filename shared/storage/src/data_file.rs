//! An open data file. Its layout is:
//!
//! ```text
//! PAR1 | row group | row group | ... | index | Parquet footer | PAR1
//!                                    '---------- tail -----------'
//! ```
//!
//! Parquet readers find everything through the footer, and so pass over the index. The manifest holds the tail's
//! checksum, and the index holds each column chunk's: no byte is used unverified.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use datafusion::datasource::file_format::parquet::transform_schema_to_view;
use mayfly_catalog::{DataFile, Error, Result, Span, SqlState, Store, Zone};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::file::metadata::ParquetMetaDataReader;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

/// Counted in stored bytes; the decoded form is about three times that.
const CACHE_BYTES: u64 = 32 << 20;
/// From a bucket, a file of up to this size comes whole with its tail, which saves a round trip.
const SMALL_FILE_BYTES: u64 = 256 << 10;

/// A key holds a UUID and its file never changes, so one cache serves every warehouse in the process.
static OPEN: LazyLock<Cache<String, Arc<OpenFile>, TailSize>> =
    LazyLock::new(|| Cache::with_weighter(64, CACHE_BYTES, TailSize));

/// Only what the file itself says. Its columns' ids and its deletes differ between tables and over time.
#[derive(Debug)]
pub(crate) struct OpenFile {
    pub key: String,
    tail_bytes: u64,
    /// All of a small file, not yet verified.
    content: Option<Bytes>,
    pub index: Index,
    pub parquet: ArrowReaderMetadata,
}

/// By row group, then by the file's column.
pub(crate) type Index = Vec<Vec<Chunk>>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub span: Span,
    pub zone: Zone,
}

impl OpenFile {
    pub async fn open(store: &Store, entry: &Arc<DataFile>) -> Result<Arc<Self>> {
        OPEN.get_or_insert_async(&entry.key, async { Self::read_tail(store, entry).await.map(Arc::new) }).await
    }

    pub fn if_open(entry: &DataFile) -> Option<Arc<Self>> {
        OPEN.peek(&entry.key)
    }

    /// The verified bytes of some of its chunks.
    pub async fn read(&self, store: &Store, spans: &[Span]) -> Result<Vec<Bytes>> {
        let held = |content| spans.iter().map(|span| store.verified(&self.key, span, 0, content).ok()).collect();
        // Damage is not remembered: the file may have been restored since.
        match self.content.as_ref().and_then(held) {
            Some(chunks) => Ok(chunks),
            None => store.read_all(&self.key, spans).await,
        }
    }

    /// Where the file's column `column` starts among Parquet's leaves, of which a Variant before it takes two.
    pub fn first_leaf(&self, column: usize) -> usize {
        let schema = self.parquet.parquet_schema();
        (column..schema.num_columns()).find(|leaf| schema.get_column_root_idx(*leaf) == column).unwrap_or(column)
    }

    async fn read_tail(store: &Store, entry: &Arc<DataFile>) -> Result<Self> {
        let (mut footer, content) = if store.is_local() || entry.bytes() > SMALL_FILE_BYTES {
            (store.read(&entry.key, entry.tail).await?, None)
        } else {
            let content = store.get_range(&entry.key, 0..entry.bytes()).await?;
            (store.verified(&entry.key, &entry.tail, 0, &content)?, Some(content))
        };
        let index = mayfly_catalog::decode(&footer.split_to(entry.index_bytes as usize))?;
        let parse = || {
            let metadata = ParquetMetaDataReader::new().parse_and_finish(&footer)?;
            let schema = parquet_to_arrow_schema(metadata.file_metadata().schema_descr(), None)?;
            let options = ArrowReaderOptions::new().with_schema(Arc::new(transform_schema_to_view(&schema)));
            ArrowReaderMetadata::try_new(Arc::new(metadata), options)
        };
        let parquet = parse().map_err(|cause| undecodable(store, &entry.key, cause))?;
        Ok(Self { key: entry.key.clone(), tail_bytes: entry.tail.length, content, index, parquet })
    }
}

pub(crate) fn undecodable(store: &Store, key: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(SqlState::DATA_CORRUPTED, format!("{} cannot be decoded: {cause}", store.locate(key)))
}

#[derive(Clone)]
struct TailSize;

impl Weighter<String, Arc<OpenFile>> for TailSize {
    fn weight(&self, _: &String, file: &Arc<OpenFile>) -> u64 {
        file.tail_bytes + file.content.as_ref().map_or(0, |content| content.len() as u64)
    }
}
