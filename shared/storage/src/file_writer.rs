//! Building data files in memory. Row groups are encoded apart from their file, so several cores can share one stream.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use bytes::Bytes;
use mayfly_catalog::{
    Bounds, Bucket, Column, DataFile, Error, FileColumn, Result, Span, SqlState, SqlType, Stamp, Table, Zone,
};
use mayfly_dialect::{arrow_type, variant};
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::errors::ParquetError;
use parquet::file::writer::SerializedFileWriter;

use crate::data_file::{Chunk, Index};
use crate::distribution::hashes_of_keys;
use crate::encoding::{
    FILE_BYTES, FILE_HASH_BYTES, FILE_ROW_GROUPS, ROW_GROUP_ROWS, is_free_text, text_statistics, writer_properties,
};
use crate::gather::Target;
use crate::sketch::{self, ColumnSketcher, Sketch, Tally, write_pack};
use crate::zone::zone_of;

/// Encodes row groups for any of one table's files.
pub(crate) struct Encoder {
    table: Arc<Table>,
    stamp: Stamp,
    schema: SchemaRef,
    /// One for each column. A factory makes all its writers at once, and each sets a megabyte aside.
    factories: Vec<ArrowRowGroupWriterFactory>,
}

pub(crate) struct EncodedRowGroup {
    rows: u32,
    /// A SUPER column has two chunks, which share a range in the index. Any other has one.
    columns: Vec<(Vec<ArrowColumnChunk>, Zone, Tally)>,
}

pub(crate) struct FileWriter {
    table: Arc<Table>,
    stamp: Stamp,
    parquet: SerializedFileWriter<Vec<u8>>,
    row_groups: Vec<u32>,
    index: Index,
    sketchers: Vec<ColumnSketcher>,
}

impl Encoder {
    pub fn new(table: Arc<Table>, stamp: Stamp) -> Result<Self> {
        let schema = Arc::new(Schema::new(table.definition.columns.iter().map(field).collect::<Vec<_>>()));
        let factories = schema.fields().iter().map(|field| factory(field, true)).collect::<Result<_>>()?;
        Ok(Self { table, stamp, schema, factories })
    }

    /// The last check before rows are stored: each batch has the table's types, no NULL where none is allowed, and
    /// only keys that are in `bucket`.
    pub fn encode(&self, batches: &[RecordBatch], bucket: Option<Bucket>) -> Result<EncodedRowGroup> {
        let (mut columns, rows) = (Vec::new(), batches.iter().map(RecordBatch::num_rows).sum());
        for (at, column) in self.table.definition.columns.iter().enumerate() {
            let mut zone = Zone::default();
            let is_super = column.sql_type == SqlType::Super;
            for array in batches.iter().map(|batch| batch.column(at)) {
                if *array.data_type() != arrow_type(column.sql_type) {
                    return Err(Error::internal(format!("{} values for column {}", array.data_type(), column.name)));
                }
                if let Some(bucket) = bucket.filter(|bucket| bucket.column_id == column.id) {
                    check_bucket(array, bucket)?;
                }
                zone.include(&if is_super { zone_of_supers(array) } else { zone_of(array) });
                if zone.nulls > 0 && column.not_null {
                    let message = format!("cannot store NULL in column \"{}\", which is NOT NULL", column.name);
                    return Err(Error::new(SqlState::NOT_NULL_VIOLATION, message));
                }
            }
            let tallied = batches.iter().filter(|_| !is_super).map(|batch| batch.column(at).as_ref());
            let tally = Tally::of(&tallied.collect::<Vec<_>>(), &zone)?;
            let is_text = *self.schema.field(at).data_type() == DataType::Utf8View;
            let is_plain = is_text && is_free_text(tally.distinct(), rows);
            let plain = is_plain.then(|| factory(&self.schema.fields()[at], false)).transpose()?;
            let factory = plain.as_ref().unwrap_or(&self.factories[at]);
            let mut writers = factory.create_column_writers(0).map_err(Error::internal)?;
            for array in batches.iter().map(|batch| batch.column(at)) {
                let stored = if is_super { variant::encode(array)? } else { array.clone() };
                let leaves = compute_leaves(self.schema.field(at), &stored).map_err(Error::internal)?;
                writers
                    .iter_mut()
                    .zip(&leaves)
                    .try_for_each(|(writer, leaf)| writer.write(leaf))
                    .map_err(Error::internal)?;
            }
            let close = |writer: ArrowColumnWriter| {
                let mut chunk = writer.close()?;
                if is_text {
                    let metadata = &mut chunk.close_mut().metadata;
                    *metadata = metadata.clone().into_builder().set_statistics(text_statistics(&zone)).build()?;
                }
                Ok::<_, ParquetError>(chunk)
            };
            columns.push((
                writers.into_iter().map(close).collect::<Result<_, _>>().map_err(Error::internal)?,
                zone,
                tally,
            ));
        }
        Ok(EncodedRowGroup { rows: rows as u32, columns })
    }

    pub fn new_file(&self) -> Result<FileWriter> {
        let (parquet, _) = parquet_writer(&self.schema, true)?;
        let (table, stamp) = (self.table.clone(), self.stamp);
        let sketchers = self.schema.fields().iter().map(|_| ColumnSketcher::default()).collect();
        Ok(FileWriter { table, stamp, parquet, row_groups: Vec::new(), index: Vec::new(), sketchers })
    }
}

impl FileWriter {
    pub fn append(&mut self, group: EncodedRowGroup) -> Result<()> {
        let (chunks, zones, tallies): (Vec<_>, Vec<_>, Vec<_>) = group.columns.into_iter().collect();
        self.sketchers.iter_mut().zip(tallies).for_each(|(sketcher, tally)| sketcher.add(tally));
        let widths: Vec<usize> = chunks.iter().map(Vec::len).collect();
        let write = || {
            let mut writer = self.parquet.next_row_group()?;
            chunks.into_iter().flatten().try_for_each(|chunk| chunk.append_to_row_group(&mut writer))?;
            let metadata = writer.close()?;
            self.parquet.flush()?;
            Ok::<_, ParquetError>(metadata)
        };
        let metadata = write().map_err(Error::internal)?;
        let mut ranges = metadata.columns().iter().map(|column| column.byte_range());
        let chunks = widths.into_iter().zip(zones).map(|(width, zone)| {
            let together = ranges.by_ref().take(width).reduce(|(offset, length), (_, more)| (offset, length + more));
            let (offset, length) = together.unwrap_or_default();
            Chunk { span: Span::of(offset, &self.parquet.inner()[offset as usize..][..length as usize]), zone }
        });
        self.index.push(chunks.collect());
        self.row_groups.push(group.rows);
        if self.row_groups == [ROW_GROUP_ROWS as u32] {
            // Growing step by step would touch twice the memory. This is room for a full file of row groups like the
            // first, and for one more: later ones may be larger, the last may pass the limit, and the tail follows.
            let bytes = self.parquet.bytes_written();
            self.parquet.inner_mut().reserve((bytes * FILE_ROW_GROUPS).min(FILE_BYTES + bytes));
        }
        Ok(())
    }

    /// What it holds in memory.
    pub fn bytes(&self) -> usize {
        self.parquet.bytes_written() + self.sketchers.iter().map(ColumnSketcher::bytes).sum::<usize>()
    }

    pub fn is_full(&self) -> bool {
        self.row_groups.len() >= FILE_ROW_GROUPS
            || self.parquet.bytes_written() >= FILE_BYTES
            || self.sketchers.iter().map(ColumnSketcher::bytes).sum::<usize>() >= FILE_HASH_BYTES
    }

    /// The file's manifest entry, and the objects to store by their keys: the file, and its sketches if it has any.
    pub fn finish(mut self, Target { run, bucket }: Target) -> Result<(DataFile, Vec<(String, Bytes)>)> {
        let tail_offset = self.parquet.bytes_written();
        let index = mayfly_catalog::encode(&self.index)?;
        self.parquet.write_all(&index).map_err(Error::internal)?;
        let content = self.parquet.into_inner().map_err(Error::internal)?;
        let summarise = |(at, column): (usize, &Column)| {
            let (zone, distinct) = (Zone::default(), self.sketchers[at].distinct_values());
            let mut summary = FileColumn { column_id: column.id, field_id: column.id, stored_bytes: 0, zone, distinct };
            for chunks in &self.index {
                summary.stored_bytes += chunks[at].span.length;
                summary.zone.include(&chunks[at].zone);
            }
            summary
        };
        let definition = &self.table.definition;
        let mut entry = DataFile {
            key: self.stamp.data_key(self.table.id, "parquet"),
            tail: Span::of(tail_offset as u64, &content[tail_offset..]),
            index_bytes: index.len() as u32,
            columns: definition.columns.iter().enumerate().map(summarise).collect(),
            sorted_by: definition.sort_key.columns().to_vec(),
            row_groups: self.row_groups,
            run,
            deletes: None,
            sketches: None,
            mirrors: None,
            bucket,
        };
        let mut objects = vec![(entry.key.clone(), content.into())];
        let mut sketches = Vec::new();
        for (sketcher, &FileColumn { column_id, field_id, ref zone, .. }) in
            self.sketchers.into_iter().zip(&entry.columns)
        {
            let made = sketcher.finish(zone).into_iter();
            sketches.extend(made.map(|(kind, blocks)| Sketch { column_id, field_id, kind, blocks }));
        }
        if !sketches.is_empty() {
            let key = self.stamp.data_key(self.table.id, sketch::EXTENSION);
            let (pack, mut placed) = write_pack(&key, &[sketches]);
            entry.sketches = placed.pop();
            objects.push((key, pack));
        }
        Ok((entry, objects))
    }
}

fn check_bucket(keys: &ArrayRef, bucket: Bucket) -> Result<()> {
    let range = bucket.hashes();
    match hashes_of_keys(keys, bucket.case_insensitive)?.iter().all(|hash| range.contains(hash)) {
        true => Ok(()),
        false => Err(Error::internal("a row is on its way to another bucket's file")),
    }
}

fn factory(field: &FieldRef, has_dictionary: bool) -> Result<ArrowRowGroupWriterFactory> {
    Ok(parquet_writer(&Arc::new(Schema::new([field.clone()])), has_dictionary)?.1)
}

fn field(column: &Column) -> Field {
    let mut field = match column.sql_type {
        SqlType::Super => variant::field(&column.name, !column.not_null),
        other => Field::new(&column.name, arrow_type(other), !column.not_null),
    };
    field.metadata_mut().insert(PARQUET_FIELD_ID_META_KEY.to_owned(), column.id.to_string());
    field
}

/// Their bytes are not in the order of their values, so they have no bounds.
fn zone_of_supers(values: &ArrayRef) -> Zone {
    let bounds = if values.null_count() == values.len() { Bounds::Empty } else { Bounds::Unknown };
    Zone { nulls: values.null_count() as u64, bounds, ..Zone::default() }
}

fn parquet_writer(
    schema: &SchemaRef,
    has_dictionary: bool,
) -> Result<(SerializedFileWriter<Vec<u8>>, ArrowRowGroupWriterFactory)> {
    let options = ArrowWriterOptions::new()
        .with_properties(writer_properties(schema, has_dictionary))
        .with_skip_arrow_metadata(true);
    let writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options);
    writer.and_then(ArrowWriter::into_serialized_writer).map_err(Error::internal)
}
