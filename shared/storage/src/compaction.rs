//! Choosing the files that VACUUM rewrites, from their manifest entries alone.
//!
//! ```text
//! sort key ──►   [ a ][ b ][ c ]  [ d ] [e][f]     a, b, c and x overlap, and so form a cluster
//!                   [   x   ]                      x is a stray: the others are the sorted region
//! ```
//!
//! Files are rewritten in groups. Each group becomes one sorted run, which spans no sorted file that stays.
//! Each DISTKEY bucket is arranged by itself, and one that has outgrown its prefix is rewritten whole, into its parts.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;
use mayfly_catalog::{Bucket, DataFile, Result, Table};
use mayfly_dialect::VacuumMode;

use crate::distribution::Bucketing;
use crate::encoding::{FILE_BYTES, FILE_ROW_GROUPS, ROW_GROUP_ROWS};
use crate::initial::Zones;
use crate::key_range::KeyRange;

/// Redshift's share of rows that must be sorted, and not deleted.
const DEFAULT_PERCENT: u8 = 95;
/// A file is small below a quarter of both full sizes.
pub(crate) const SMALL_ROWS: u64 = (FILE_ROW_GROUPS * ROW_GROUP_ROWS / 4) as u64;
pub(crate) const SMALL_BYTES: u64 = FILE_BYTES as u64 / 4;
/// This many small files that could be merged make a table due.
const MANY_SMALL_FILES: usize = 10;

/// How a table's files lie along its sort key.
pub struct Arrangement {
    lanes: Vec<Lane>,
    has_key: bool,
}

pub type Group = Vec<Arc<DataFile>>;

/// The files of one bucket, or all of a table that has no DISTKEY.
struct Lane {
    /// In the key's order. Without a key, each file is a cluster.
    clusters: Vec<Vec<Placed>>,
    /// If it can be split: how many more rows a join reads, with a task for each of the buckets that suit the table.
    reread_rows: u64,
}

struct Placed {
    file: Arc<DataFile>,
    range: KeyRange,
    /// Its own rows are in the key's order.
    is_sorted: bool,
    is_stray: bool,
}

/// Files that are rewritten together or not at all.
struct Unit<'a> {
    files: Vec<&'a Placed>,
    must: bool,
}

impl Arrangement {
    pub fn of(table: &Table, files: &[Arc<DataFile>], bucketing: Bucketing) -> Result<Self> {
        let (key, zones) = (table.definition.sort_key.columns(), Zones::new(&table.definition.columns)?);
        let place = |file: &Arc<DataFile>| Placed {
            file: file.clone(),
            range: KeyRange::of(key.iter().map(|id| zones.of_file(file, *id))),
            is_sorted: file.sorted_by.starts_with(key),
            is_stray: false,
        };
        let table_rows = files.iter().map(|file| file.live_rows()).sum();
        let bits = bucketing.bits_for(table_rows);
        // A table that has shrunk a little keeps its buckets.
        let bucket_of = |file: &DataFile| Some(file.bucket_of(table.definition.distribution_key()?).at_most(bits + 1));
        let lane = |(bucket, files): (Option<Bucket>, Vec<Placed>)| {
            let rows = live_rows(files.iter());
            let splits = bucket.filter(|bucket| bucketing.bits_within(*bucket, rows, table_rows) > bucket.bits);
            let reread_rows = splits.map_or(0, |bucket| (rows << (bits - bucket.bits)) - rows);
            Lane { clusters: clusters(files), reread_rows }
        };
        let lanes = files.iter().map(place).into_group_map_by(|placed| bucket_of(&placed.file));
        let lanes = lanes.into_iter().sorted_by_key(|(bucket, _)| *bucket).map(lane).collect();
        Ok(Self { lanes, has_key: !key.is_empty() })
    }

    /// Whether some rows should be in more buckets, and are enough to fill them.
    pub fn can_split(&self) -> bool {
        self.lanes.iter().any(|lane| lane.reread_rows > 0)
    }

    /// Whether `mode` sorts, and fewer of the rows are in the sorted region than `percent` asks.
    pub fn must_sort(&self, mode: VacuumMode, percent: Option<u8>) -> bool {
        let strays = self.files().filter(|placed| placed.is_stray);
        matches!(mode, VacuumMode::Full | VacuumMode::SortOnly)
            && exceeds(live_rows(strays), live_rows(self.files()), percent)
    }

    /// Whether over 5% of the rows are unsorted or deleted, many small files could be merged, or a join on the DISTKEY
    /// would read over twice the rows.
    pub fn is_due(&self) -> bool {
        let small = || {
            self.groups(VacuumMode::Full, None, false, u64::MAX).iter().flatten().filter(|file| is_small(file)).count()
        };
        self.must_sort(VacuumMode::Full, None)
            || !self.most_deleted(None, |_| false).is_empty()
            || small() >= MANY_SMALL_FILES
            || self.lanes.iter().map(|lane| lane.reread_rows).sum::<u64>() > live_rows(self.files())
    }

    /// What to rewrite. `sorts` says that strays are to be merged into the sorted region. A group that need
    /// not be sorted together ends at about `group_bytes`.
    pub fn groups(&self, mode: VacuumMode, percent: Option<u8>, sorts: bool, group_bytes: u64) -> Vec<Group> {
        let compacts = matches!(mode, VacuumMode::Full | VacuumMode::DeleteOnly) && percent != Some(0);
        let may_merge = |placed: &Placed| compacts && is_small(&placed.file);
        let splits = mode == VacuumMode::Full && percent != Some(0);
        let mut lanes = self.lanes.iter().map(|lane| lane.units(mode, sorts, splits, may_merge)).collect_vec();
        if compacts {
            let musts = lanes.iter().flat_map(|(units, _)| units).filter(|unit| unit.must);
            let taken: HashSet<&str> = musts.flat_map(Unit::keys).collect();
            let worst = self.most_deleted(percent, |file| taken.contains(file.key.as_str()));
            // A small file costs so little to rewrite that only a threshold which the user gave spares it.
            let is_cheap = |file: &DataFile| percent.is_none() && file.deletes.is_some() && is_small(file);
            for unit in lanes.iter_mut().flat_map(|(units, strays)| units.iter_mut().chain(strays)) {
                unit.must |=
                    unit.files.iter().any(|each| worst.contains(each.file.key.as_str()) || is_cheap(&each.file));
            }
        }
        let takes_part = |unit: &Unit| unit.must || unit.files.iter().all(|placed| may_merge(placed));
        let mut groups = Vec::new();
        for (mut units, mut strays) in lanes {
            strays.retain(|unit| takes_part(unit) || mode == VacuumMode::Recluster);
            if !self.has_key {
                units.retain(takes_part);
            }
            let stretches = units.split(|unit| !takes_part(unit)).flat_map(|stretch| {
                let mut bytes = 0;
                stretch.chunk_by(move |unit, _| {
                    bytes += unit.files.iter().map(|placed| placed.file.bytes()).sum::<u64>();
                    if bytes >= group_bytes {
                        bytes = 0;
                    }
                    bytes > 0
                })
            });
            groups.extend(stretches.chain([&strays[..]]).filter_map(worthwhile));
        }
        groups
    }

    fn files(&self) -> impl Iterator<Item = &Placed> {
        self.lanes.iter().flat_map(|lane| &lane.clusters).flatten()
    }

    /// The keys of the files that must lose their deleted rows for the table to reach `percent`, worst first.
    fn most_deleted(&self, percent: Option<u8>, is_taken: impl Fn(&DataFile) -> bool) -> HashSet<&str> {
        let gone = |file: &DataFile| file.rows() - file.live_rows();
        let left = self.files().map(|placed| &*placed.file).filter(|file| !is_taken(file));
        let left = left.sorted_by(|a, b| (gone(b) * a.rows()).cmp(&(gone(a) * b.rows()))).collect_vec();
        let (live, mut deleted) = (live_rows(self.files()), left.iter().map(|file| gone(file)).sum::<u64>());
        let needed = left.into_iter().take_while(|file| {
            let too_many = exceeds(deleted, live + deleted, percent);
            deleted -= gone(file);
            too_many
        });
        needed.map(|file| file.key.as_str()).collect()
    }
}

impl Lane {
    /// Those along the sorted region, and the strays that are not to be merged into it.
    fn units(
        &self,
        mode: VacuumMode,
        sorts: bool,
        splits: bool,
        may_merge: impl Fn(&Placed) -> bool + Copy,
    ) -> (Vec<Unit<'_>>, Vec<Unit<'_>>) {
        let (mut units, mut strays) = (Vec::new(), Vec::new());
        if splits && self.reread_rows > 0 {
            return (vec![Unit { files: self.clusters.iter().flatten().collect(), must: true }], strays);
        }
        for cluster in &self.clusters {
            let has_strays = cluster.iter().any(|placed| placed.is_stray);
            if has_strays && (sorts || cluster.iter().all(may_merge)) {
                units.push(Unit { files: cluster.iter().collect(), must: sorts || mode == VacuumMode::Full });
                continue;
            }
            for placed in cluster {
                let must = placed.is_stray && !placed.is_sorted && mode == VacuumMode::Recluster;
                if placed.is_stray { &mut strays } else { &mut units }.push(Unit { files: vec![placed], must });
            }
        }
        (units, strays)
    }
}

impl<'a> Unit<'a> {
    fn keys(&self) -> impl Iterator<Item = &'a str> {
        self.files.iter().map(|placed| placed.file.key.as_str())
    }
}

fn clusters(files: Vec<Placed>) -> Vec<Vec<Placed>> {
    let mut clusters: Vec<Vec<Placed>> = Vec::new();
    let mut reach: Option<KeyRange> = None;
    for placed in files.into_iter().sorted_by(|a, b| a.range.by_start(&b.range)) {
        let joins = reach.as_ref().is_some_and(|reach| !reach.precedes(&placed.range));
        if reach.as_ref().is_none_or(|reach| reach.by_end(&placed.range) == Ordering::Less) {
            reach = Some(placed.range.clone());
        }
        match clusters.last_mut() {
            Some(cluster) if joins => cluster.push(placed),
            _ => clusters.push(vec![placed]),
        }
    }
    clusters.iter_mut().for_each(|cluster| mark_strays(cluster));
    clusters
}

/// Neighbours are merged unless that could only give the same run again.
fn worthwhile(units: &[Unit]) -> Option<Group> {
    let files = || units.iter().flat_map(|unit| &unit.files).map(|placed| &placed.file);
    let gains = units.iter().any(|unit| unit.must) || !files().map(|file| (file.run, file.bucket)).all_equal();
    gains.then(|| files().cloned().collect())
}

/// The sorted region is the most rows in files that are known to be in order: by their ranges, or by being one run,
/// which also holds where zones are too coarse to show it.
fn mark_strays(cluster: &mut [Placed]) {
    let sorted = (0..cluster.len()).filter(|at| cluster[*at].is_sorted);
    let by_end = sorted.sorted_by(|a, b| cluster[*a].range.by_end(&cluster[*b].range)).collect_vec();
    let before =
        |at: usize| by_end[..at].partition_point(|other| cluster[*other].range.precedes(&cluster[by_end[at]].range));
    // The most rows in order among the first so many files.
    let mut most = vec![0];
    for (at, place) in by_end.iter().enumerate() {
        most.push(most[at].max(most[before(at)] + cluster[*place].file.live_rows()));
    }
    let (mut chain, mut rest) = (Vec::new(), by_end.len());
    while let Some(at) = rest.checked_sub(1) {
        let is_used = most[rest] > most[at];
        chain.extend(is_used.then_some(by_end[at]));
        rest = if is_used { before(at) } else { at };
    }
    let runs = by_end.iter().copied().into_group_map_by(|at| cluster[*at].file.run);
    let runs = runs.into_iter().sorted().map(|(_, files)| files);
    let region = [chain].into_iter().chain(runs).max_by_key(|files| live_rows(files.iter().map(|at| &cluster[*at])));
    cluster.iter_mut().for_each(|placed| placed.is_stray = true);
    region.into_iter().flatten().for_each(|at| cluster[at].is_stray = false);
}

fn is_small(file: &DataFile) -> bool {
    file.rows() < SMALL_ROWS && file.bytes() < SMALL_BYTES
}

fn live_rows<'a>(files: impl Iterator<Item = &'a Placed>) -> u64 {
    files.map(|placed| placed.file.live_rows()).sum()
}

/// Whether `part` is more of `whole` than `percent` leaves.
fn exceeds(part: u64, whole: u64, percent: Option<u8>) -> bool {
    100 * part > u64::from(100 - percent.unwrap_or(DEFAULT_PERCENT)) * whole
}
