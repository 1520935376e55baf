//! A range of an object together with its checksum. Whatever is read on its own is named by a span.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The format's checksum: 64-bit XXH3 with seed 0.
pub fn checksum(bytes: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(bytes)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Span {
    pub offset: u64,
    pub length: u64,
    pub checksum: u64,
}

impl Span {
    /// The span of `bytes`, which stand at `offset` in their object.
    pub fn of(offset: u64, bytes: &[u8]) -> Self {
        Self { offset, length: bytes.len() as u64, checksum: checksum(bytes) }
    }

    /// Adds `bytes` to an object that is being built, and returns where they went.
    pub fn append(object: &mut Vec<u8>, bytes: &[u8]) -> Self {
        let span = Self::of(object.len() as u64, bytes);
        object.extend_from_slice(bytes);
        span
    }

    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.length)
    }
}
