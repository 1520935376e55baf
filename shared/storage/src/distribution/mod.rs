//! DISTKEY. A file holds one bucket: the rows whose keys' hashes start with some bits. The more rows are written
//! together, the more bits their files get.
//!
//! ```text
//! hash          0 ................................................ 2^64
//! a large load  |     00     |     01     |     10     |     11     |
//! a smaller     |            0            |            1            |
//! a small one   |                                                   |
//! 3 partitions  |       0        |        1        |        2       |
//! ```
//!
//! A partition is a range of hashes too. It reads each file whose bucket overlaps that, and drops the others' rows.

mod colocated;
mod deal;
mod hash;
mod regroup;
mod spread;

use mayfly_catalog::Bucket;

pub use colocated::ColocatedExec;
pub(crate) use hash::{hash_of_key, hashes_of_keys};
pub use regroup::RegroupExec;
pub(crate) use regroup::Route;
pub(crate) use spread::Spreader;

use crate::compaction::SMALL_ROWS;

/// About as many buckets as a stage can have tasks.
const MOST_BITS: u32 = 10;

/// How finely rows are put into buckets. Writers find it among the session's extensions.
#[derive(Clone, Copy, Debug)]
pub struct Bucketing {
    /// Rows that are written together are not split into buckets of fewer than this, on average.
    pub least_rows: u64,
}

impl Default for Bucketing {
    fn default() -> Self {
        Self { least_rows: SMALL_ROWS }
    }
}

impl Bucketing {
    /// The length of prefix that suits a table.
    ///
    /// With twice the buckets, each row group covers twice as much of the sort key. So they grow only with the square
    /// root of the rows, until one is as much as a task should read.
    pub(crate) fn bits_for(self, table_rows: u64) -> u8 {
        let most = self.doublings(table_rows);
        (most / 2 + 1).max(most.saturating_sub(4)).min(most).min(MOST_BITS) as u8
    }

    /// The length of prefix for `rows` of `bucket` that are written together. It is no shorter than the bucket's own.
    pub(crate) fn bits_within(self, bucket: Bucket, rows: u64, table_rows: u64) -> u8 {
        (bucket.bits + self.doublings(rows) as u8).min(self.bits_for(table_rows)).max(bucket.bits)
    }

    fn doublings(self, rows: u64) -> u32 {
        (rows / self.least_rows.max(1)).max(1).ilog2()
    }
}
