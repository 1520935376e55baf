//! Iceberg's manifests and manifest list. The numbers are the field ids of its specification.

use apache_avro::types::Value;
use bytes::Bytes;
use mayfly_catalog::{Column, DataFile, Exported, Result};

use super::avro::{self, field, long, map, map_field, null, optional_field, record, record_type};
use super::metadata::uri;
use super::positions::PATH_FIELD_ID;
use super::types::bounds;

const ADDED: i32 = 1;

#[derive(Clone, Copy)]
pub(super) enum Content {
    Data = 0,
    Deletes = 1,
}

/// What a manifest says about one file.
pub(super) struct Entry {
    path: String,
    rows: u64,
    bytes: u64,
    columns: Vec<Metrics>,
}

/// What the list says about one manifest.
pub(super) struct Listed<'a> {
    pub manifest: &'a Exported,
    pub content: Content,
    pub files: usize,
    pub rows: u64,
}

struct Metrics {
    id: u32,
    stored_bytes: Option<u64>,
    nulls: u64,
    /// Known only if there are none.
    nans: Option<u64>,
    bounds: [Option<Vec<u8>>; 2],
}

impl Entry {
    pub fn of_data(location: &str, file: &DataFile, columns: &[Column]) -> Self {
        let metrics = |column: &Column| {
            let stored = &file.columns[file.position_of(column.id)?];
            let is_float = mayfly_dialect::arrow_type(column.sql_type).is_floating();
            Some(Metrics {
                id: column.id,
                stored_bytes: Some(stored.stored_bytes),
                nulls: stored.zone.nulls,
                nans: (is_float && !stored.zone.nan).then_some(0),
                bounds: bounds(&stored.zone, column.sql_type),
            })
        };
        let columns = columns.iter().filter_map(metrics).collect();
        Self { path: uri(location, &file.key), rows: file.rows(), bytes: file.tail.range().end, columns }
    }

    /// `paths` are the first and the last of the data files that it names. Readers match it to files by them.
    pub fn of_positions(location: &str, file: &Exported, rows: u64, paths: [String; 2]) -> Self {
        let bounds = paths.map(|path| Some(path.into_bytes()));
        let columns = vec![Metrics { id: PATH_FIELD_ID, stored_bytes: None, nulls: 0, nans: None, bounds }];
        Self { path: uri(location, &file.key), rows, bytes: file.span.length, columns }
    }

    /// Its snapshot and sequence numbers are inherited from the list.
    fn into_record(self, content: Content) -> Value {
        let each = |value: &dyn Fn(&Metrics) -> Option<Value>| {
            map(self.columns.iter().filter_map(|column| Some((column.id, value(column)?))))
        };
        let file = record([
            ("content", Value::Int(content as i32)),
            ("file_path", self.path.as_str().into()),
            ("file_format", "PARQUET".into()),
            ("partition", record([])),
            ("record_count", long(self.rows)),
            ("file_size_in_bytes", long(self.bytes)),
            ("column_sizes", each(&|column| column.stored_bytes.map(long))),
            ("value_counts", each(&|_| Some(long(self.rows)))),
            ("null_value_counts", each(&|column| Some(long(column.nulls)))),
            ("nan_value_counts", each(&|column| column.nans.map(long))),
            ("lower_bounds", each(&|column| column.bounds[0].clone().map(Value::Bytes))),
            ("upper_bounds", each(&|column| column.bounds[1].clone().map(Value::Bytes))),
        ]);
        record([
            ("status", Value::Int(ADDED)),
            ("snapshot_id", null()),
            ("sequence_number", null()),
            ("file_sequence_number", null()),
            ("data_file", file),
        ])
    }
}

/// `schema` is the table's, as Iceberg writes it.
pub(super) fn manifest(
    schema: &serde_json::Value,
    content: Content,
    entries: impl IntoIterator<Item = Entry>,
) -> Result<Bytes> {
    let file = [
        field(134, "content", "int"),
        field(100, "file_path", "string"),
        field(101, "file_format", "string"),
        field(102, "partition", record_type("r102", &[])),
        field(103, "record_count", "long"),
        field(104, "file_size_in_bytes", "long"),
        map_field(108, "column_sizes", 117, "long"),
        map_field(109, "value_counts", 119, "long"),
        map_field(110, "null_value_counts", 121, "long"),
        map_field(137, "nan_value_counts", 138, "long"),
        map_field(125, "lower_bounds", 126, "bytes"),
        map_field(128, "upper_bounds", 129, "bytes"),
    ];
    let fields = [
        field(0, "status", "int"),
        optional_field(1, "snapshot_id", "long"),
        optional_field(3, "sequence_number", "long"),
        optional_field(4, "file_sequence_number", "long"),
        field(2, "data_file", record_type("r2", &file)),
    ];
    let metadata = [
        ("schema", schema.to_string()),
        ("schema-id", schema["schema-id"].to_string()),
        ("partition-spec", "[]".into()),
        ("partition-spec-id", "0".into()),
        ("format-version", "2".into()),
        ("content", ["data", "deletes"][content as usize].into()),
    ];
    let records = entries.into_iter().map(|entry| entry.into_record(content));
    avro::write(record_type("manifest_entry", &fields), &metadata, records)
}

pub(super) fn manifest_list(location: &str, sequence: u64, manifests: &[Listed]) -> Result<Bytes> {
    let fields = [
        field(500, "manifest_path", "string"),
        field(501, "manifest_length", "long"),
        field(502, "partition_spec_id", "int"),
        field(517, "content", "int"),
        field(515, "sequence_number", "long"),
        field(516, "min_sequence_number", "long"),
        field(503, "added_snapshot_id", "long"),
        field(504, "added_files_count", "int"),
        field(505, "existing_files_count", "int"),
        field(506, "deleted_files_count", "int"),
        field(512, "added_rows_count", "long"),
        field(513, "existing_rows_count", "long"),
        field(514, "deleted_rows_count", "long"),
    ];
    let records = manifests.iter().map(|&Listed { manifest, content, files, rows }| {
        record([
            ("manifest_path", uri(location, &manifest.key).into()),
            ("manifest_length", long(manifest.span.length)),
            ("partition_spec_id", Value::Int(0)),
            ("content", Value::Int(content as i32)),
            ("sequence_number", long(manifest.sequence)),
            ("min_sequence_number", long(manifest.sequence)),
            ("added_snapshot_id", long(manifest.sequence)),
            ("added_files_count", Value::Int(files as i32)),
            ("existing_files_count", Value::Int(0)),
            ("deleted_files_count", Value::Int(0)),
            ("added_rows_count", long(rows)),
            ("existing_rows_count", long(0)),
            ("deleted_rows_count", long(0)),
        ])
    });
    let number = sequence.to_string();
    let metadata = [("snapshot-id", number.clone()), ("sequence-number", number), ("format-version", "2".into())];
    avro::write(record_type("manifest_file", &fields), &metadata, records)
}
