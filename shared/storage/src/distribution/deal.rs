//! A scan's files, dealt to partitions by their buckets.

use std::ops::RangeInclusive;

use datafusion::common::Statistics;
use mayfly_catalog::{Bucket, Column, Distribution};

use crate::ScanExec;
use crate::choose::stored_bytes;
use crate::scan::{Piece, Scan};

/// What opening a file costs, as bytes read.
const OPENING_BYTES: u64 = 64 << 10;

impl ScanExec {
    /// Whether its table has DISTSTYLE ALL.
    pub fn is_replicated(&self) -> bool {
        self.scan.distribution == Distribution::All
    }

    /// The DISTKEY and its place among the columns, if the scan can be dealt by it.
    pub fn distribution_key(&self) -> Option<(usize, &Column)> {
        let is_key = |(_, column): &(usize, &Column)| self.scan.distribution == Distribution::Key(column.id);
        self.scan.columns.iter().enumerate().find(is_key).filter(|_| !self.scan.stops_early)
    }

    /// The scan in `count` partitions. Each has all the rows whose values of `key` hash to it, and may have others.
    pub fn by_bucket(&self, key: &Column, count: usize) -> Self {
        let mut partitions = vec![Vec::new(); count];
        for whole in self.whole_files() {
            partitions[overlapped(whole.file.bucket_of(key), count)].iter_mut().for_each(|it| it.push(whole.clone()));
        }
        Self::new(Scan { partitions, ..Scan::clone(&self.scan) }, Statistics::clone(&self.statistics))
    }

    /// Whether [`Self::by_bucket`] would give some file to more than one partition.
    pub fn straddles(&self, key: &Column, count: usize) -> bool {
        self.whole_files().any(|whole| overlapped(whole.file.bucket_of(key), count).nth(1).is_some())
    }

    /// Adds to `bytes` what each of that many partitions would read after [`Self::by_bucket`].
    pub fn add_bytes_by_bucket(&self, key: &Column, bytes: &mut [u64]) {
        for Piece { file, .. } in self.whole_files() {
            let (readers, size) =
                (overlapped(file.bucket_of(key), bytes.len()), stored_bytes(&file, &self.scan.columns));
            bytes[readers].iter_mut().for_each(|total| *total += size + OPENING_BYTES);
        }
    }

    /// Each file once. As planned, a scan has each of its files' row groups in one partition.
    fn whole_files(&self) -> impl Iterator<Item = Piece> {
        let firsts = self.scan.partitions.iter().flatten().filter(|piece| piece.row_groups.start == 0);
        firsts.map(|piece| Piece::whole((&piece.file, piece.number)))
    }
}

pub(super) fn partition_of(hash: u64, count: usize) -> usize {
    ((u128::from(hash) * count as u128) >> u64::BITS) as usize
}

fn overlapped(bucket: Bucket, count: usize) -> RangeInclusive<usize> {
    partition_of(*bucket.hashes().start(), count)..=partition_of(*bucket.hashes().end(), count)
}
