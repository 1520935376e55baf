//! Asking files' sketches about the values that a query looks for.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mayfly_catalog::{DataFile, Result, SketchKind, Slot, Store};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::block::{self, Block};
use super::pack::{Pack, block_for, is_lost, stripe_for};

/// A request takes about as long as reading this much more.
const REQUEST_BYTES: u64 = 256 << 10;
/// A pack of up to this size is always read with one request, and a small table has one such pack.
pub(super) const SMALL_PACK_BYTES: u64 = 1 << 20;
/// Neighbouring stripes are read together up to this size.
const LONGEST_READ_BYTES: u64 = 8 << 20;
/// One scan reads no more of its sketches than this, however long its IN lists are.
const MOST_READ_BYTES: u64 = 128 << 20;
const READS_AT_ONCE: usize = 32;

/// Verified stripes. Scans find it among the session's extensions.
#[derive(Debug)]
pub struct SketchCache(Cache<(String, u64), Stripe, StripeSize>);

/// The stripes that were read for one scan, by pack and offset.
#[derive(Default)]
pub(crate) struct Probes<'a>(HashMap<&'a str, HashMap<u64, Stripe>>);

type Stripe = Arc<[Block]>;

impl SketchCache {
    pub fn new(bytes: u64) -> Self {
        Self(Cache::with_weighter(256, bytes, StripeSize))
    }

    /// Reads what the `kinds` of sketches of `files` say about `sought`, which has hashes by column id. A pack is passed
    /// over if its files are as cheap to read; `scan_bytes` gives the bytes that the scan would read of one.
    pub(crate) async fn probe<'a>(
        &self,
        store: &Store,
        files: &[&'a DataFile],
        sought: &BTreeMap<u32, Vec<u64>>,
        kinds: &[SketchKind],
        scan_bytes: impl Fn(&DataFile) -> u64,
    ) -> Result<Probes<'a>> {
        let mut probes = Probes::default();
        // A file that zone maps have singled out probably matches.
        if matches!(files, [file] if scan_bytes(file) <= SMALL_PACK_BYTES) {
            return Ok(probes);
        }
        let packs = files.iter().filter_map(|file| Some((file.sketches.as_ref()?.key.as_str(), *file)));
        let (mut reads, mut bytes_left) = (Vec::new(), MOST_READ_BYTES);
        for (key, members) in packs.into_group_map() {
            let known = probes.0.entry(key).or_default();
            let mut missing = stripes_for(&members, sought, kinds);
            missing.retain(|range| {
                let cached = self.0.get(&(key.to_owned(), range.start));
                cached.map(|stripe| known.insert(range.start, stripe)).is_none()
            });
            let runs = runs_of(missing);
            let bytes: u64 = runs.iter().map(|(range, _)| range.end - range.start).sum();
            // Opening a file takes a request for its tail and at least one for its rows.
            let opening: u64 = members.iter().map(|file| 2 * REQUEST_BYTES + scan_bytes(file)).sum();
            if bytes + runs.len() as u64 * REQUEST_BYTES < opening && bytes <= bytes_left {
                bytes_left -= bytes;
                reads.extend(runs.into_iter().map(|(range, stripes)| read(store, key, range, stripes)));
            }
        }
        let mut answers = stream::iter(reads).buffer_unordered(READS_AT_ONCE);
        while let Some((key, stripes)) = answers.try_next().await? {
            for (offset, stripe) in stripes {
                self.0.insert((key.to_owned(), offset), stripe.clone());
                probes.0.entry(key).or_default().insert(offset, stripe);
            }
        }
        Ok(probes)
    }
}

impl Probes<'_> {
    /// What was read about one file.
    pub fn about<'a>(&'a self, file: &'a DataFile) -> FileProbes<'a> {
        FileProbes { file, stripes: file.sketches.as_ref().and_then(|sketches| self.0.get(sketches.key.as_str())) }
    }
}

pub(crate) struct FileProbes<'a> {
    pub(super) file: &'a DataFile,
    stripes: Option<&'a HashMap<u64, Stripe>>,
}

impl FileProbes<'_> {
    /// `false` is certain.
    pub(super) fn may_contain(&self, column_id: u32, hash: u64) -> bool {
        self.block(column_id, SketchKind::Bloom, hash).is_none_or(|block| block::may_contain(block, hash))
    }

    /// An estimate of the rows that have the value, if the column has counts and they were read.
    pub(super) fn count(&self, column_id: u32, hash: u64) -> Option<f64> {
        self.block(column_id, SketchKind::Counts, hash).map(|block| block::count(block, hash))
    }

    pub(super) fn slot(&self, column_id: u32, kind: SketchKind) -> Option<&Slot> {
        slot_of(self.file, column_id, kind)
    }

    pub(super) fn block(&self, column_id: u32, kind: SketchKind, hash: u64) -> Option<&Block> {
        let (stripes, slot) = (self.stripes?, self.slot(column_id, kind)?);
        Some(block_for(slot, hash, stripes.get(&stripe_for(slot, hash).start)?))
    }
}

fn slot_of(file: &DataFile, column_id: u32, kind: SketchKind) -> Option<&Slot> {
    let field_id = file.columns[file.position_of(column_id)?].field_id;
    file.sketches.as_ref()?.slots.iter().find(|slot| slot.field_id == field_id && slot.kind == kind)
}

/// The stripes of one pack that answer for `sought`, in order.
fn stripes_for(members: &[&DataFile], sought: &BTreeMap<u32, Vec<u64>>, kinds: &[SketchKind]) -> Vec<Range<u64>> {
    let mut stripes = Vec::new();
    for ((column_id, hashes), kind) in sought.iter().cartesian_product(kinds) {
        let slots = members.iter().filter_map(|file| slot_of(file, *column_id, *kind));
        for slot in slots.sorted_by_key(|slot| slot.section).dedup_by(|a, b| a.section == b.section) {
            stripes.extend(hashes.iter().map(|hash| stripe_for(slot, *hash)));
        }
    }
    stripes.into_iter().sorted_by_key(|range| range.start).dedup().collect()
}

/// Groups stripes into ranges that are each worth one request.
fn runs_of(stripes: Vec<Range<u64>>) -> Vec<(Range<u64>, Vec<Range<u64>>)> {
    let mut runs: Vec<(Range<u64>, Vec<Range<u64>>)> = Vec::new();
    for stripe in stripes {
        match runs.last_mut() {
            Some((run, members))
                if stripe.end <= SMALL_PACK_BYTES
                    || stripe.start - run.end <= REQUEST_BYTES && stripe.end - run.start <= LONGEST_READ_BYTES =>
            {
                run.end = stripe.end;
                members.push(stripe);
            }
            _ => runs.push((stripe.clone(), vec![stripe])),
        }
    }
    runs
}

async fn read<'a>(
    store: &Store,
    key: &'a str,
    range: Range<u64>,
    stripes: Vec<Range<u64>>,
) -> Result<(&'a str, Vec<(u64, Stripe)>)> {
    let verified = Pack::read(store, key, range)
        .await
        .and_then(|pack| stripes.into_iter().map(|stripe| Ok((stripe.start, pack.stripe(stripe)?.into()))).collect());
    match verified {
        Err(error) if is_lost(&error) => Ok((key, Vec::new())),
        other => Ok((key, other?)),
    }
}

#[derive(Clone)]
struct StripeSize;

impl Weighter<(String, u64), Stripe> for StripeSize {
    fn weight(&self, (key, _): &(String, u64), stripe: &Stripe) -> u64 {
        (key.len() + size_of_val(&**stripe)) as u64
    }
}
