//! The keys of a join's build side, in a form that a scan can test quickly.

use serde::{Deserialize, Serialize};

use crate::column::Kind;
use crate::lanes::{BLOCK, Lane, with_lane};
use crate::simd::vectorized;
use crate::{Column, InstructionSet, Rows};

/// A bitmap of this size stays in the second-level cache, however few of its bits are set.
const SMALL_BITS: u64 = 1 << 22;
const MAX_BITS: u64 = 1 << 28;
/// A sparser bitmap than this misses the cache more often than a Bloom filter errs.
const MAX_BITS_PER_KEY: u64 = 256;
/// With two bits set for each, about one in 200 other keys passes.
const BLOOM_BITS_PER_KEY: usize = 32;
const MIN_BLOOM_WORDS: usize = 1 << 11;
/// A range of more words than this is taken to hold some keys, and not all.
const MAX_SEARCHED_WORDS: usize = 1 << 10;

/// It holds all of its keys, and may hold a few others.
#[derive(Debug, Serialize, Deserialize)]
pub struct KeySet {
    min: i64,
    /// Below `min` if there are no keys.
    max: i64,
    /// The words are a Bloom filter. Otherwise they have a bit for each number from `min`, and one more that is 0.
    is_hashed: bool,
    words: Vec<u64>,
}

impl KeySet {
    pub fn of(set: InstructionSet, keys: &[i64]) -> KeySet {
        let (min, max) = vectorized!(set, keys.iter().fold((i64::MAX, i64::MIN), |(a, b), &v| (a.min(v), b.max(v))));
        let span = if keys.is_empty() { 0 } else { max.abs_diff(min) };
        let is_hashed = span >= (MAX_BITS_PER_KEY * keys.len() as u64).clamp(SMALL_BITS, MAX_BITS);
        let mut words;
        if is_hashed {
            let count = (keys.len() * BLOOM_BITS_PER_KEY / 64).clamp(MIN_BLOOM_WORDS, MAX_BITS as usize / 64);
            words = vec![0; count.next_power_of_two()];
            for &key in keys {
                let (word, bits) = bloom_place(key as u64, words.len());
                words[word] |= bits;
            }
        } else {
            words = vec![0; (span as usize + 1) / 64 + 1];
            for offset in keys.iter().map(|key| key.abs_diff(min) as usize) {
                words[offset / 64] |= 1 << (offset % 64);
            }
        }
        KeySet { min, max, is_hashed, words }
    }

    /// Memory held.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.words[..])
    }

    pub fn contains(&self, key: i64) -> bool {
        (self.min..=self.max).contains(&key)
            && if self.is_hashed { self.bloom_test()(key as u64) } else { self.bitmap_test()(key as u64) }
    }

    /// Whether it may hold some number from `min` to `max`.
    pub fn overlaps(&self, min: i64, max: i64) -> bool {
        let (min, max) = (min.max(self.min), max.min(self.max));
        min <= max && self.count_between(min, max) != Some(0)
    }

    /// Those of `rows` whose values it holds, in order. `None` means that it has left out none.
    pub fn sift(&self, set: InstructionSet, column: &Column, rows: &Rows) -> Option<Vec<u32>> {
        let (Kind::Integer { step, .. }, (min, max, _)) = (column.kind, column.range()?) else { return None };
        let (min, max) = (i64::try_from(min).ok()?, i64::try_from(max).ok()?);
        if !self.overlaps(min, max) {
            return Some(Vec::new());
        }
        let is_within = self.min <= min && max <= self.max;
        if is_within && !column.has_nulls() && self.count_between(min, max).is_some_and(|n| n > max.abs_diff(min)) {
            return None;
        }
        let (base, bloom, bitmap) = (min as u64, self.bloom_test(), self.bitmap_test());
        let mut kept = with_lane!(column.vector().width, T => {
            let lanes = column.vector().lanes::<T>();
            match (self.is_hashed, step) {
                (true, _) => keep(set, lanes, rows, |lane| bloom(base.wrapping_add(step * lane))),
                (false, 1) => keep(set, lanes, rows, |lane| bitmap(base.wrapping_add(lane))),
                (false, _) => keep(set, lanes, rows, |lane| bitmap(base.wrapping_add(step * lane))),
            }
        });
        if let Some(valid) = column.validity() {
            kept = keep(set, valid.lanes::<u8>(), &Rows::Picked(&kept), |flag| flag == 1);
        }
        Some(kept)
    }

    #[inline(always)]
    fn bloom_test(&self) -> impl Fn(u64) -> bool + Copy {
        let words = &self.words[..];
        move |key| {
            let (word, bits) = bloom_place(key, words.len());
            words[word] & bits == bits
        }
    }

    #[inline(always)]
    fn bitmap_test(&self) -> impl Fn(u64) -> bool + Copy {
        let (words, min, beyond) = (&self.words[..], self.min as u64, self.max.abs_diff(self.min).wrapping_add(1));
        move |key| {
            let offset = key.wrapping_sub(min).min(beyond) as usize;
            words[offset / 64] >> (offset % 64) & 1 == 1
        }
    }

    /// How many keys lie in a part of the set's range, if that is quickly told.
    fn count_between(&self, min: i64, max: i64) -> Option<u64> {
        let (first, last) = (min.abs_diff(self.min) as usize, max.abs_diff(self.min) as usize);
        (!self.is_hashed && (last - first) / 64 < MAX_SEARCHED_WORDS).then(|| {
            let words = &self.words[first / 64..=last / 64];
            let (before, after) = (words[0] & ((1 << (first % 64)) - 1), words[words.len() - 1] >> (last % 64) >> 1);
            u64::from(
                words.iter().map(|word| word.count_ones()).sum::<u32>() - before.count_ones() - after.count_ones(),
            )
        })
    }
}

/// A word among a power of two, and two bits of it.
#[inline(always)]
fn bloom_place(key: u64, words: usize) -> (usize, u64) {
    let hash = key.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((hash >> (64 - words.trailing_zeros())) as usize, 1 << (hash >> 30 & 63) | 1 << (hash >> 36 & 63))
}

/// No branch depends on a test, so the loads of many rows overlap.
#[inline(always)]
fn keep<T: Lane>(set: InstructionSet, lanes: &[T], rows: &Rows, test: impl Fn(u64) -> bool) -> Vec<u32> {
    let (mut kept, mut block) = (Vec::with_capacity(rows.count()), [0; BLOCK]);
    vectorized!(
        set,
        match rows {
            Rows::Run(run) => {
                for (lanes, first) in lanes[run.clone()].chunks(BLOCK).zip((run.start as u32..).step_by(BLOCK)) {
                    let mut count = 0;
                    for (at, lane) in lanes.iter().enumerate() {
                        block[count % BLOCK] = first + at as u32;
                        count += usize::from(test(lane.wide()));
                    }
                    kept.extend_from_slice(&block[..count]);
                }
            }
            Rows::Picked(picked) => {
                for picked in picked.chunks(BLOCK) {
                    let mut count = 0;
                    for &row in picked {
                        block[count % BLOCK] = row;
                        count += usize::from(test(lanes[row as usize].wide()));
                    }
                    kept.extend_from_slice(&block[..count]);
                }
            }
        }
    );
    kept
}
