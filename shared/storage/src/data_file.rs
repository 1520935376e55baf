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

/// Only what the file itself says. Its columns' ids and its deletes differ between tables and over time.
#[derive(Debug)]
pub(crate) struct OpenFile {
    pub key: String,
    tail_bytes: u64,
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
        // A key holds a UUID and its file never changes, so one cache serves every warehouse in the process.
        static OPEN: LazyLock<Cache<String, Arc<OpenFile>, TailSize>> =
            LazyLock::new(|| Cache::with_weighter(64, CACHE_BYTES, TailSize));
        OPEN.get_or_insert_async(&entry.key, async { Self::read(store, entry).await.map(Arc::new) }).await
    }

    /// Where the file's column `column` starts among Parquet's leaves, of which a Variant before it takes two.
    pub fn first_leaf(&self, column: usize) -> usize {
        let schema = self.parquet.parquet_schema();
        (column..schema.num_columns()).find(|leaf| schema.get_column_root_idx(*leaf) == column).unwrap_or(column)
    }

    async fn read(store: &Store, entry: &Arc<DataFile>) -> Result<Self> {
        let mut footer = store.read(&entry.key, entry.tail).await?;
        let index = mayfly_catalog::decode(&footer.split_to(entry.index_bytes as usize))?;
        let parse = || {
            let metadata = ParquetMetaDataReader::new().parse_and_finish(&footer)?;
            let schema = parquet_to_arrow_schema(metadata.file_metadata().schema_descr(), None)?;
            let options = ArrowReaderOptions::new().with_schema(Arc::new(transform_schema_to_view(&schema)));
            ArrowReaderMetadata::try_new(Arc::new(metadata), options)
        };
        let parquet = parse().map_err(|cause| undecodable(store, &entry.key, cause))?;
        Ok(Self { key: entry.key.clone(), tail_bytes: entry.tail.length, index, parquet })
    }
}

pub(crate) fn undecodable(store: &Store, key: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(SqlState::DATA_CORRUPTED, format!("{} cannot be decoded: {cause}", store.locate(key)))
}

#[derive(Clone)]
struct TailSize;

impl Weighter<String, Arc<OpenFile>> for TailSize {
    fn weight(&self, _: &String, file: &Arc<OpenFile>) -> u64 {
        file.tail_bytes
    }
}
