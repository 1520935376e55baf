//! Our delete bitmaps as one of Iceberg's position-delete files.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use mayfly_catalog::{DataFile, Error, Result, Store};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;

use super::metadata::uri;
use crate::deletes::deleted_rows;

pub(super) const PATH_FIELD_ID: u32 = 2_147_483_546;
const POSITION_FIELD_ID: u32 = 2_147_483_545;
const BATCH_ROWS: usize = 8192;
const READS_AT_ONCE: usize = 16;

/// `files` must be sorted by key, as Iceberg wants its rows.
pub(super) async fn positions_file(store: &Store, files: &[&DataFile]) -> Result<Bytes> {
    let field = |id: u32, name, data_type| {
        let metadata = HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())]);
        Field::new(name, data_type, false).with_metadata(metadata)
    };
    let fields =
        vec![field(PATH_FIELD_ID, "file_path", DataType::Utf8), field(POSITION_FIELD_ID, "pos", DataType::Int64)];
    let schema = Arc::new(Schema::new(fields));
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_column_dictionary_enabled("pos".into(), false)
        .set_statistics_truncate_length(None);
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options).map_err(Error::internal)?;

    let reads: Vec<_> = files.iter().map(|file| deleted_rows(store, file)).collect();
    let mut bitmaps = stream::iter(reads).buffered(READS_AT_ONCE);
    for file in files {
        let (path, bitmap) =
            (uri(store.location(), &file.key), bitmaps.try_next().await?.flatten().unwrap_or_default());
        let mut left = bitmap.iter().map(i64::from).peekable();
        while left.peek().is_some() {
            let positions = Int64Array::from_iter_values(left.by_ref().take(BATCH_ROWS));
            let paths = StringArray::new_repeated(&path, positions.len());
            let columns: Vec<ArrayRef> = vec![Arc::new(paths), Arc::new(positions)];
            let batch = RecordBatch::try_new(schema.clone(), columns).map_err(Error::internal)?;
            writer.write(&batch).map_err(Error::internal)?;
        }
    }
    writer.into_inner().map(Bytes::from).map_err(Error::internal)
}
