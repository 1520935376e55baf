//! Reading the columns of one row group.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, Int64Array, RecordBatch, RecordBatchOptions,
};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use bytes::{Buf, Bytes};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;
use mayfly_catalog::{Error, Result, Store, Zone};
use mayfly_dialect::{IntoSql, variant};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use roaring::RoaringBitmap;

use crate::data_file::{Chunk, OpenFile, undecodable};
use crate::deletes::runs;
use crate::position;

/// A row group that has survived pruning. None of its data has been read yet.
#[derive(Clone)]
pub(crate) struct RowGroup {
    pub store: Store,
    pub file: Arc<OpenFile>,
    pub number: usize,
    /// Its rows among the file's.
    pub range: Range<u32>,
    /// The file's deleted rows, if some are in this row group.
    pub deleted: Option<Arc<RoaringBitmap>>,
    /// One for each of the scan's columns.
    pub origins: Arc<[Origin]>,
}

/// Where the values of one of a scan's columns come from, in one file.
pub(crate) enum Origin {
    /// The file's column at this place.
    Stored(usize),
    Initial(ScalarValue),
    /// Row positions, with this number for the file.
    Position(u32),
}

impl RowGroup {
    /// Deleted rows count.
    pub fn rows(&self) -> usize {
        self.range.len()
    }

    /// The places in the file of the columns that are read from it, in the scan's order.
    pub fn stored(&self) -> impl Iterator<Item = usize> {
        self.origins.iter().filter_map(|origin| match origin {
            Origin::Stored(column) => Some(*column),
            Origin::Initial(_) | Origin::Position(_) => None,
        })
    }

    /// The zone and the range of the file's column `column`.
    pub fn chunk(&self, column: usize) -> &Chunk {
        &self.file.index[self.number][column]
    }

    /// The zone of the scan's column `column`, if the file stores it.
    pub fn zone(&self, column: usize) -> Option<&Zone> {
        let Origin::Stored(at) = self.origins[column] else { return None };
        Some(&self.chunk(at).zone)
    }

    /// The verified bytes of some of the file's columns.
    pub async fn read_chunks(&self, columns: &[usize]) -> Result<Vec<Bytes>> {
        let spans: Vec<_> = columns.iter().map(|column| self.chunk(*column).span).collect();
        self.file.read(&self.store, &spans).await
    }

    /// Reads all of the scan's columns, and returns an iterator that decodes the rows that are not deleted to `schema`.
    pub async fn read_batches(
        self,
        schema: SchemaRef,
        batch_rows: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        // The reader gives columns in the file's order.
        let wanted: Vec<usize> = self.stored().sorted().dedup().collect();
        let offsets = wanted.iter().map(|column| self.chunk(*column).span.offset);
        let chunks = Chunks(offsets.zip(self.read_chunks(&wanted).await?).collect());
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(chunks, self.file.parquet.clone())
            .with_projection(ProjectionMask::roots(self.file.parquet.parquet_schema(), wanted.clone()))
            .with_row_groups(vec![self.number])
            .with_batch_size(batch_rows)
            .build()
            .map_err(|cause| undecodable(&self.store, &self.file.key, cause))?;
        let mut rows = self.range.start..self.range.start;
        let batches = reader.map(move |stored| {
            let stored = stored.map_err(|cause| undecodable(&self.store, &self.file.key, cause))?;
            rows = rows.end..rows.end + stored.num_rows() as u32;
            let arrays = self.origins.iter().map(|origin| match origin {
                Origin::Stored(column) => self.values(stored.column(wanted.partition_point(|at| at < column))),
                Origin::Initial(value) => value.to_array_of_size(rows.len()).sql(),
                Origin::Position(file) => {
                    let positions = rows.clone().map(|row| position::of(*file, row));
                    Ok(Arc::new(Int64Array::from_iter_values(positions)) as ArrayRef)
                }
            });
            let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
            let batch = RecordBatch::try_new_with_options(schema.clone(), arrays.try_collect()?, &options);
            self.without_deleted(batch.map_err(Error::internal)?, rows.clone())
        });
        Ok(batches.filter_ok(|batch| batch.num_rows() > 0))
    }

    /// The only groups in our files are Variants.
    fn values(&self, stored: &ArrayRef) -> Result<ArrayRef> {
        let Some(variants) = stored.as_struct_opt() else { return Ok(stored.clone()) };
        variant::decode(variants).ok_or_else(|| undecodable(&self.store, &self.file.key, "a Variant is malformed"))
    }

    fn without_deleted(&self, batch: RecordBatch, rows: Range<u32>) -> Result<RecordBatch> {
        let Some(deleted) = &self.deleted else { return Ok(batch) };
        let mut live = BooleanBufferBuilder::new(rows.len());
        for run in runs(deleted, rows.clone()) {
            live.append_n(run.start - live.len(), true);
            live.append_n(run.len(), false);
        }
        live.append_n(rows.len() - live.len(), true);
        filter_record_batch(&batch, &BooleanArray::new(live.finish(), None)).map_err(Error::internal)
    }
}

/// Column chunks in memory, sorted by their offsets in the file.
pub(crate) struct Chunks(pub Vec<(u64, Bytes)>);

impl Chunks {
    /// From `start` to the end of its chunk.
    fn rest(&self, start: u64) -> parquet::errors::Result<Bytes> {
        let before = &self.0[..self.0.partition_point(|(offset, _)| *offset <= start)];
        let rest =
            before.last().and_then(|(offset, bytes)| Some(bytes.slice_ref(bytes.get((start - offset) as usize..)?)));
        rest.ok_or_else(|| ParquetError::General(format!("offset {start} is in no column chunk")))
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(offset, bytes)| offset + bytes.len() as u64)
    }
}

impl ChunkReader for Chunks {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(self.rest(start)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        self.rest(start)?.get_bytes(0, length)
    }
}
