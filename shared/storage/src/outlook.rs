//! What can be told of reading a table without reading any of its rows.

use std::sync::Arc;

use futures::future::try_join_all;
use itertools::Itertools;
use mayfly_catalog::{Bounds, DataFile, Result, Store, Zone};

use crate::data_file::OpenFile;
use crate::{FusedScans, ScanExec};

const SAMPLED_ROW_GROUPS: usize = 256;
const SAMPLED_FILES: usize = 16;

/// What a scan will read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outlook {
    pub rows: f64,
    pub bytes: f64,
    /// Those of them that are not in the column cache.
    pub cold_bytes: f64,
}

impl ScanExec {
    /// From a sample of its row groups. Their zone maps count only in the files that this process has open.
    pub fn outlook(&self, shared: &FusedScans) -> Outlook {
        let (scan, mut outlook) = (&self.scan, Outlook::default());
        let pieces = scan.partitions.iter().flatten();
        let step =
            pieces.clone().map(|piece| piece.row_groups.len()).sum::<usize>().div_ceil(SAMPLED_ROW_GROUPS).max(1);
        let groups = pieces.clone().flat_map(|piece| piece.row_groups.clone().map(move |number| (&piece.file, number)));
        // Under a LIMIT it may not need all its files.
        let weight = step as f64 * self.bytes() as f64 / pieces.map(|it| scan.bytes_of(it)).sum::<u64>().max(1) as f64;
        for (file, number) in groups.step_by(step) {
            let open = OpenFile::if_open(file);
            let zone = |id| Some(&open.as_ref()?.index[number][file.position_of(id)?].zone);
            if !scan.condition.may_match(&zone) {
                continue;
            }
            outlook.rows += weight * f64::from(file.row_groups[number]);
            for at in scan.columns.iter().filter_map(|column| file.position_of(column.id)) {
                let bytes = weight * file.columns[at].stored_bytes as f64 / file.row_groups.len() as f64;
                outlook.bytes += bytes;
                outlook.cold_bytes += if shared.cache.holds(&file.key, number, at) { 0.0 } else { bytes };
            }
        }
        outlook
    }
}

/// The chance that two row groups' ranges of a column overlap: about 0 if the table is in its order, and 1 if it is in
/// none. A condition that keeps a share of the rows makes a scan read about that share and this one.
pub async fn disorder(store: &Store, files: &[Arc<DataFile>], column: u32) -> Result<f64> {
    let sample = files.iter().step_by(files.len().div_ceil(SAMPLED_FILES).max(1)).collect_vec();
    let open = try_join_all(sample.iter().map(|file| OpenFile::open(store, file))).await?;
    let stored = sample.iter().zip(&open).filter_map(|(file, open)| Some((file.position_of(column)?, open)));
    let zones = stored.flat_map(|(at, open)| open.index.iter().map(move |group| &group[at].zone));
    let (mut pairs, mut overlaps) = (0u32, 0u32);
    for [one, other] in zones.take(SAMPLED_ROW_GROUPS).collect_vec().into_iter().array_combinations() {
        (pairs, overlaps) = (pairs + 1, overlaps + u32::from(overlap(one, other)));
    }
    Ok(f64::from(overlaps) / f64::from(pairs.max(1)))
}

/// Sorted row groups may share the value at which they meet, or hold just one value.
fn overlap(one: &Zone, other: &Zone) -> bool {
    match (&one.bounds, &other.bounds) {
        (Bounds::Int(a, b), Bounds::Int(c, d)) => a < d && c < b,
        (Bounds::Float(a, b), Bounds::Float(c, d)) => a < d && c < b,
        (Bounds::Bytes(a, b), Bounds::Bytes(c, d)) => a < d && c < b,
        (one, other) => *one != Bounds::Empty && *other != Bounds::Empty,
    }
}
