//! What the catalog knows about a data file without opening it.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Bucket, Column, Distinct, Sketches, Span};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    pub key: String,
    /// The rows in each row group.
    pub row_groups: Vec<u32>,
    /// The end of the file: the index of its column chunks, then Parquet's footer.
    pub tail: Span,
    /// How much of the tail is the index.
    pub index_bytes: u32,
    /// In the order of the file's Parquet columns.
    pub columns: Vec<FileColumn>,
    /// The ids of the columns by which its rows are sorted.
    pub sorted_by: Vec<u32>,
    /// Files that share this number were written as one sorted run, and so those of one bucket are in order.
    pub run: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletes: Option<Deletes>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sketches: Option<Sketches>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mirrors: Option<Mirrored>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bucket: Option<Bucket>,
}

/// The file of a Delta table from which all of a data file's rows came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mirrored {
    /// A hash of all that decides the rows: the file, its deletes, both tables' columns and COPY's options.
    pub source: Uuid,
    /// How many rows it gave, in this data file and others.
    pub rows: u64,
}

/// A bitmap of the positions of a file's deleted rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deletes {
    pub key: String,
    pub span: Span,
    /// How many there are.
    pub rows: u64,
    /// The bitmap itself, where a statement has made one for its own scans. No manifest has such a one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<Bytes>,
}

impl DataFile {
    /// The keys of the objects that it keeps from garbage collection.
    pub fn objects(&self) -> impl Iterator<Item = &str> {
        let sidecars = self.deletes.iter().map(|it| &it.key).chain(self.sketches.iter().map(|it| &it.key));
        std::iter::once(&self.key).chain(sidecars).map(String::as_str)
    }

    /// Deleted rows count too.
    pub fn rows(&self) -> u64 {
        self.row_groups.iter().copied().map(u64::from).sum()
    }

    pub fn live_rows(&self) -> u64 {
        self.rows().saturating_sub(self.deletes.as_ref().map_or(0, |deletes| deletes.rows))
    }

    /// Its size.
    pub fn bytes(&self) -> u64 {
        self.tail.range().end
    }

    /// The bucket of `key` that its rows are in: the whole, unless it was written for that very key.
    pub fn bucket_of(&self, key: &Column) -> Bucket {
        let whole = Bucket::whole(key);
        self.bucket.filter(|own| own.at_most(0) == whole).unwrap_or(whole)
    }

    /// Where the table's column `column_id` stands among the file's columns.
    pub fn position_of(&self, column_id: u32) -> Option<usize> {
        self.columns.iter().position(|column| column.column_id == column_id)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileColumn {
    pub column_id: u32,
    /// The id in the Parquet schema. It differs from `column_id` only in a file written for another table.
    pub field_id: u32,
    pub stored_bytes: u64,
    pub zone: Zone,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub distinct: Option<Distinct>,
}

/// A summary of one column's values in a file or a row group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Zone {
    pub nulls: u64,
    pub bounds: Bounds,
    /// Some value is NaN, which the bounds leave out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub nan: bool,
    /// Some value ends in a blank, which the bounds trim off.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub trailing_blanks: bool,
}

impl Zone {
    /// Widens this zone to cover `other` too.
    pub fn include(&mut self, other: &Zone) {
        self.nulls += other.nulls;
        self.nan |= other.nan;
        self.trailing_blanks |= other.trailing_blanks;
        self.bounds = match (std::mem::take(&mut self.bounds), other.bounds.clone()) {
            (Bounds::Int(a, b), Bounds::Int(c, d)) => Bounds::Int(a.min(c), b.max(d)),
            (Bounds::Float(a, b), Bounds::Float(c, d)) => Bounds::Float(a.min(c), b.max(d)),
            (Bounds::Bytes(a, b), Bounds::Bytes(c, d)) => Bounds::Bytes(a.min(c), b.max(d)),
            (Bounds::Empty, bounds) | (bounds, Bounds::Empty) => bounds,
            _ => Bounds::Unknown,
        };
    }
}

/// The least and the greatest value, in the form in which values compare.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Bounds {
    /// There is no value but NULL and NaN.
    #[default]
    Empty,
    /// Integers, unscaled decimals, booleans, days and microseconds. Exact.
    Int(i128, i128),
    /// Exact, with -0 as 0.
    Float(f64, f64),
    /// Text and binary. Long values are cut short, so these enclose the values but need not be among them.
    Bytes(Bytes, Bytes),
    Unknown,
}

/// The content of a manifest object.
pub(crate) type Manifest = Vec<Arc<DataFile>>;
