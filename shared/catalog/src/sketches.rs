//! Where a data file's sketches are. Their content is in a pack, which may hold those of many files.

use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sketches {
    /// The pack.
    pub key: String,
    pub slots: Vec<Slot>,
}

/// One sketch of one column.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Slot {
    /// Not the column's id, which changes when another table borrows the file.
    pub field_id: u32,
    pub kind: SketchKind,
    /// The sketch's size.
    pub blocks: u32,
    pub section: Section,
    /// The block of each stripe at which this sketch's share starts.
    pub start: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SketchKind {
    /// A Bloom filter.
    Bloom,
    /// A count-min sketch.
    Counts,
}

/// The part of a pack that holds one kind of sketch of one column, for all of the pack's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Section {
    pub offset: u64,
    pub stripes: u32,
    /// With its checksum.
    pub stripe_bytes: u32,
}

impl Section {
    pub fn stripe(&self, number: u32) -> Range<u64> {
        let start = self.offset + u64::from(number) * u64::from(self.stripe_bytes);
        start..start + u64::from(self.stripe_bytes)
    }

    pub fn range(&self) -> Range<u64> {
        self.offset..self.stripe(self.stripes).start
    }
}

/// A manifest has thousands of slots, and field names would be most of each.
type Stored = (u32, SketchKind, u32, u64, u32, u32, u32);

impl From<Stored> for Slot {
    fn from((field_id, kind, blocks, offset, stripes, stripe_bytes, start): Stored) -> Self {
        Self { field_id, kind, blocks, section: Section { offset, stripes, stripe_bytes }, start }
    }
}

impl From<Slot> for Stored {
    fn from(Slot { field_id, kind, blocks, section, start }: Slot) -> Self {
        (field_id, kind, blocks, section.offset, section.stripes, section.stripe_bytes, start)
    }
}
