//! A scan's row groups, as they are given to tasks.

use datafusion::common::Statistics;
use mayfly_catalog::checksum;

use crate::ScanExec;
use crate::scan::{Piece, Scan};

impl ScanExec {
    /// The same row groups in the same order, in at most `most` partitions of about the same number of rows.
    /// `None` for a scan under a LIMIT, whose partitions are made to stop early.
    pub fn dealt(&self, most: usize) -> Option<Self> {
        if self.scan.stops_early {
            return None;
        }
        let pieces = || self.scan.partitions.iter().flatten();
        let groups = || pieces().flat_map(|piece| piece.row_groups.clone().map(move |number| (piece, number)));
        let rows = |(piece, number): (&Piece, usize)| u64::from(piece.file.row_groups[number]);
        let (total, mut left): (u64, _) = (groups().map(rows).sum(), groups().count());
        let count = most.min(left).max(1);
        let mut partitions: Vec<Vec<Piece>> = vec![Vec::new(); count];
        let (mut at, mut dealt) = (0, 0);
        for (piece, number) in groups() {
            let full = (dealt + rows((piece, number)) / 2) * count as u64 >= total * (at as u64 + 1);
            if at + 1 < count && !partitions[at].is_empty() && (full || left < count - at) {
                at += 1;
            }
            match partitions[at].last_mut() {
                Some(last) if last.file.key == piece.file.key && last.row_groups.end == number => {
                    last.row_groups.end += 1;
                }
                _ => partitions[at].push(Piece { row_groups: number..number + 1, ..piece.clone() }),
            }
            (dealt, left) = (dealt + rows((piece, number)), left - 1);
        }
        let scan = Scan { partitions, ..Scan::clone(&self.scan) };
        let statistics = Statistics::new_unknown(&scan.schema());
        Some(Self::new(scan, statistics))
    }

    /// A hash of where it begins to read, which is the same in every statement and every build.
    pub fn affinity(&self) -> Option<u64> {
        let first = self.scan.partitions.iter().flatten().next()?;
        Some(checksum(format!("{} {}", first.file.key, first.row_groups.start).as_bytes()))
    }
}
