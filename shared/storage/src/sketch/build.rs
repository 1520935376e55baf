//! Making a column's sketches while its file is written.

use arrow::array::Array;
use hashbrown::HashTable;
use itertools::Itertools;
use mayfly_catalog::{Bounds, Distinct, Result, SketchKind, Zone};

use super::block::{self, BLOCK_BYTES, Block, part_of};
use super::hash::{for_each_hash, for_each_integer, integer};

/// 24 bits for each value, at which about one file in 10,000 is opened for nothing.
const VALUES_PER_BLOCK: usize = 21;
/// A filter of up to this many values is so small that it is kept if even one value between the bounds is missing.
pub(super) const FEW_VALUES: usize = 4096;
/// Counts are taken at this size, and folded if few values repeat.
const COUNT_BLOCKS: usize = 64;
const REPEATED_VALUES_PER_BLOCK: usize = 4;
/// Up to this many hashes are counted exactly, and more by a sample of about half to all of this size.
const COUNTED_HASHES: usize = 1 << 16;
/// With eight bits for each row, about one in eight of the values that occur once shares its bit.
const ROWS_PER_WORD: usize = 8;

/// The values of one column in one row group.
pub(crate) struct Tally {
    hashes: Vec<u64>,
    /// The values that occur more than once, and how often.
    repeated: Vec<(u64, u32)>,
}

/// The values of one column in one file.
#[derive(Default)]
pub(crate) struct ColumnSketcher {
    /// By row group. A filter's size depends on how many differ, which is known only at the end.
    hashes: Vec<Vec<u64>>,
    /// Empty until some value repeats. A value's count is at most the least of its counters, plus one for each row group.
    counters: Vec<[u32; BLOCK_BYTES]>,
    most_repeated_values: usize,
}

impl Tally {
    pub fn of(arrays: &[&dyn Array], zone: &Zone) -> Result<Self> {
        let rows: usize = arrays.iter().map(|array| array.len()).sum();
        // Integers in a narrow range are counted first, and each is then hashed once.
        if let Bounds::Int(least, most) = zone.bounds
            && most.abs_diff(least) < 4 * rows as u128
        {
            let mut counts = vec![0; most.abs_diff(least) as usize + 1];
            for array in arrays {
                for_each_integer(*array, |value| counts[(value - least) as usize] += 1)?;
            }
            let present = (least..).zip(counts).filter(|(_, count)| *count > 0);
            return Ok(Self::from_counts(Vec::new(), present.map(|(value, count)| (integer(value), count))));
        }
        let mut hashes = Vec::with_capacity(rows);
        for array in arrays {
            for_each_hash(*array, |hash| hashes.push(hash))?;
        }
        // A table of all the hashes would outgrow the processor's cache. Two bitmaps do not, and a hash whose bit is
        // set only once need not be counted.
        let words = rows.div_ceil(ROWS_PER_WORD).next_power_of_two();
        let place = |hash: u64| ((hash >> 32) as usize & (words - 1), 1u64 << (hash >> 26 & 63));
        let mut marks = vec![[0u64; 2]; words];
        for (word, bit) in hashes.iter().copied().map(place) {
            let [once, again] = marks[word];
            marks[word] = [once | bit, again | once & bit];
        }
        let mut counts: HashTable<(u64, u32)> = HashTable::new();
        hashes.retain(|&hash| {
            let (word, bit) = place(hash);
            let is_alone = marks[word][1] & bit == 0;
            if !is_alone {
                match counts.find_mut(hash, |each| each.0 == hash) {
                    Some((_, count)) => *count += 1,
                    None => drop(counts.insert_unique(hash, (hash, 1), |each| each.0)),
                }
            }
            is_alone
        });
        Ok(Self::from_counts(hashes, counts.into_iter()))
    }

    pub fn distinct(&self) -> usize {
        self.hashes.len()
    }

    /// `hashes` are of other values, which occur once.
    fn from_counts(mut hashes: Vec<u64>, counts: impl Iterator<Item = (u64, u32)>) -> Self {
        let mut repeated = Vec::new();
        let counts = counts.inspect(|each| repeated.extend((each.1 > 1).then_some(*each)));
        hashes.extend(counts.map(|(hash, _)| hash));
        hashes.shrink_to_fit();
        Self { hashes, repeated }
    }
}

impl ColumnSketcher {
    pub fn add(&mut self, Tally { hashes, repeated }: Tally) {
        self.hashes.push(hashes);
        if repeated.is_empty() {
            return;
        }
        self.most_repeated_values = self.most_repeated_values.max(repeated.len());
        // Within a row group the counts are exact, so a counter need only reach the greatest of its values'.
        let mut greatest = vec![[0; BLOCK_BYTES]; COUNT_BLOCKS];
        for (hash, count) in repeated {
            let block = &mut greatest[part_of(hash, COUNT_BLOCKS as u32) as usize];
            block::counters(hash).into_iter().for_each(|at| block[at] = block[at].max(count - 1));
        }
        self.counters.resize(COUNT_BLOCKS, [0; BLOCK_BYTES]);
        self.counters.as_flattened_mut().iter_mut().zip(greatest.as_flattened()).for_each(|(sum, more)| *sum += more);
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.hashes.iter().map(|hashes| size_of_val(hashes.as_slice())).sum()
    }

    /// `None` if no value was hashed.
    pub fn distinct_values(&self) -> Option<Distinct> {
        (self.bytes() > 0).then(|| Distinct::of(self.hashes.iter().flatten().copied()))
    }

    /// The sketches that say more than the file's `zone` does.
    pub fn finish(self, zone: &Zone) -> Vec<(SketchKind, Vec<Block>)> {
        // A column that has values and no hashes is one of SUPER values, which are not sought by their bytes.
        if is_constant(zone) || self.bytes() == 0 {
            return Vec::new();
        }
        let distinct = self.distinct();
        let bloom = (!is_dense(zone, distinct)).then(|| (SketchKind::Bloom, self.bloom(distinct)));
        let counts = (!self.counters.is_empty()).then(|| (SketchKind::Counts, self.counts()));
        bloom.into_iter().chain(counts).collect()
    }

    fn distinct(&self) -> usize {
        if let [hashes] = &self.hashes[..] {
            return hashes.len();
        }
        let all: usize = self.hashes.iter().map(Vec::len).sum();
        let one_in = all.div_ceil(COUNTED_HASHES).next_power_of_two();
        let sample = self.hashes.iter().flatten().filter(|hash| **hash as usize & (one_in - 1) == 0);
        (sample.sorted_unstable().dedup().count() * one_in).min(all)
    }

    fn bloom(&self, distinct: usize) -> Vec<Block> {
        let blocks = distinct.div_ceil(VALUES_PER_BLOCK).max(1);
        let mut filter = vec![[0; BLOCK_BYTES]; blocks];
        for &hash in self.hashes.iter().flatten() {
            block::insert(&mut filter[part_of(hash, blocks as u32) as usize], hash);
        }
        filter
    }

    fn counts(&self) -> Vec<Block> {
        let blocks = self.most_repeated_values.div_ceil(REPEATED_VALUES_PER_BLOCK).next_power_of_two();
        let fold = |neighbours: &[[u32; BLOCK_BYTES]]| {
            let greatest = |at: usize| neighbours.iter().map(|block| block[at]).max().unwrap_or(0);
            std::array::from_fn(|at| block::code_of(greatest(at) + self.hashes.len() as u32))
        };
        self.counters.chunks(COUNT_BLOCKS / blocks.min(COUNT_BLOCKS)).map(fold).collect()
    }
}

/// Whether the zone names the column's only value, or says that it has none.
pub(super) fn is_constant(zone: &Zone) -> bool {
    match &zone.bounds {
        Bounds::Empty => !zone.nan,
        Bounds::Int(least, most) => least == most,
        Bounds::Float(least, most) => least == most && !zone.nan,
        Bounds::Bytes(least, most) => least == most,
        Bounds::Unknown => false,
    }
}

/// Whether so few values are missing between the bounds that a filter would rule out little more than they do.
fn is_dense(zone: &Zone, distinct: usize) -> bool {
    let Bounds::Int(least, most) = zone.bounds else { return false };
    most.abs_diff(least) < (distinct + distinct.saturating_sub(FEW_VALUES) / 8) as u128
}
