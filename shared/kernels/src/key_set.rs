//! The keys of a join's build side, in a form that a scan can test quickly.

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::column::Kind;
use crate::lanes::{BLOCK, Lane, with_lane};
use crate::simd::moves::{self, POSITIONS_SLACK};
use crate::simd::{map2, vectorized};
use crate::{Column, InstructionSet, Rows};

/// A bitmap of this size stays in the second-level cache, however few of its bits are set.
const SMALL_BITS: u64 = 1 << 22;
const MAX_BITS: u64 = 1 << 28;
/// A sparser bitmap than this misses the cache more often than a Bloom filter errs.
const MAX_BITS_PER_KEY: u64 = 256;
/// With two bits set for each, about one in 150 other keys passes.
const BLOOM_BITS_PER_KEY: usize = 32;
/// With fewer than this, one in 20 would.
const LEAST_BLOOM_BITS_PER_KEY: usize = 8;
const MIN_BLOOM_WORDS: usize = 1 << 12;
/// A range of more words than this is taken to hold some keys, and not all.
const MAX_SEARCHED_WORDS: usize = 1 << 12;

/// It holds all of its keys, and may hold a few others.
#[derive(Debug, Serialize, Deserialize)]
pub struct KeySet {
    min: i64,
    /// Below `min` if there are no keys.
    max: i64,
    /// The words are a Bloom filter. Otherwise they have a bit for each number from `min`, and one more that is 0.
    is_hashed: bool,
    #[serde(serialize_with = "write_words", deserialize_with = "read_words")]
    words: Vec<u32>,
}

impl KeySet {
    /// `None` if no useful set fits in `most_bytes`.
    pub fn of(set: InstructionSet, keys: &[i64], most_bytes: usize) -> Option<KeySet> {
        let (min, max) = vectorized!(set, keys.iter().fold((i64::MAX, i64::MIN), |(a, b), &v| (a.min(v), b.max(v))));
        let span = if keys.is_empty() { 0 } else { max.abs_diff(min) };
        let most_words = (most_bytes / 4).clamp(MIN_BLOOM_WORDS, MAX_BITS as usize / 32);
        let is_hashed = span >= (MAX_BITS_PER_KEY * keys.len() as u64).max(SMALL_BITS).min(32 * most_words as u64);
        let count = match is_hashed {
            true => (keys.len() * BLOOM_BITS_PER_KEY / 32)
                .max(MIN_BLOOM_WORDS)
                .next_power_of_two()
                .min(1 << most_words.ilog2()),
            false => (span as usize + 1) / 32 + 1,
        };
        (!is_hashed || 32 * count >= LEAST_BLOOM_BITS_PER_KEY * keys.len()).then_some(())?;
        let mut set = KeySet { min, max, is_hashed, words: vec![0; count] };
        for &key in keys {
            let (word, bits) = set.place(key);
            set.words[word as usize] |= bits;
        }
        Some(set)
    }

    /// Memory held.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.words[..])
    }

    pub fn contains(&self, key: i64) -> bool {
        (self.min..=self.max).contains(&key) && {
            let (word, bits) = self.place(key);
            self.words[word as usize] & bits == bits
        }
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
        let (words, base, first) = (&self.words[..], min as u64, self.min as u64);
        let (count, beyond) = (words.len(), self.max.abs_diff(self.min).wrapping_add(1));
        let is_narrow = step == 1 && max.max(self.max).abs_diff(min.min(self.min)) < u32::MAX.into();
        let kept = with_lane!(column.vector().width, T => {
            let (input, key) = ((column.vector().lanes::<T>(), rows), move |lane: T| base.wrapping_add(step * lane.wide()));
            if self.is_hashed {
                keep(set, words, input, move |lane| bloom_place(key(lane), count))
            } else if is_narrow {
                let (shift, beyond) = (base.wrapping_sub(first) as u32, beyond as u32);
                keep(set, words, input, move |lane| bitmap_place((lane.wide() as u32).wrapping_add(shift).min(beyond)))
            } else {
                keep(set, words, input, move |lane| bitmap_place(key(lane).wrapping_sub(first).min(beyond) as u32))
            }
        });
        let Some(present) = column.present(&Rows::Picked(&kept)) else { return Some(kept) };
        Some(Rows::Picked(&kept).those(|at| present[at]))
    }

    /// The word and the bits of a key within the set's range.
    #[inline(always)]
    fn place(&self, key: i64) -> (u32, u32) {
        if self.is_hashed {
            bloom_place(key as u64, self.words.len())
        } else {
            bitmap_place(key.abs_diff(self.min) as u32)
        }
    }

    /// How many keys lie in a part of the set's range, if that is quickly told.
    fn count_between(&self, min: i64, max: i64) -> Option<u64> {
        let (first, last) = (min.abs_diff(self.min) as usize, max.abs_diff(self.min) as usize);
        (!self.is_hashed && (last - first) / 32 < MAX_SEARCHED_WORDS).then(|| {
            let words = &self.words[first / 32..=last / 32];
            let (before, after) = (words[0] & ((1 << (first % 32)) - 1), words[words.len() - 1] >> (last % 32) >> 1);
            u64::from(
                words.iter().map(|word| word.count_ones()).sum::<u32>() - before.count_ones() - after.count_ones(),
            )
        })
    }
}

fn write_words<S: Serializer>(words: &[u32], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytemuck::cast_slice(words))
}

fn read_words<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u32>, D::Error> {
    Ok(Bytes::deserialize(deserializer)?.as_chunks().0.iter().map(|word| u32::from_ne_bytes(*word)).collect())
}

/// A word among a power of two, and two bits of it.
#[inline(always)]
fn bloom_place(key: u64, words: usize) -> (u32, u32) {
    let hash = key.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let low = (hash >> 31) as u32;
    ((hash >> (64 - words.trailing_zeros())) as u32, 1 << (low & 31) | 1 << (low >> 5 & 31))
}

#[inline(always)]
fn bitmap_place(offset: u32) -> (u32, u32) {
    (offset / 32, 1 << (offset % 32))
}

/// The rows for which the word at `place` has its bits. Each step is a short loop over a block, so that the loads of many
/// rows overlap and the rest is vectorised.
#[inline(always)]
fn keep<T: Lane>(
    set: InstructionSet,
    words: &[u32],
    (lanes, rows): (&[T], &Rows),
    place: impl Fn(T) -> (u32, u32) + Copy,
) -> Vec<u32> {
    let mut kept = Vec::with_capacity(rows.count());
    let (mut gathered, mut at, mut bits, mut found) = ([T::of(0); BLOCK], [0; BLOCK], [0; BLOCK], [0; BLOCK]);
    let (mut flags, mut picked) = ([0; BLOCK], [0; BLOCK + POSITIONS_SLACK]);
    for part in rows.parts(BLOCK) {
        let len = part.count();
        let values = match &part {
            Rows::Run(run) => &lanes[run.clone()],
            Rows::Picked(rows) => {
                moves::gather(lanes, rows, &mut gathered[..len]);
                &gathered[..len]
            }
        };
        vectorized!(set, find_places(values, &mut at, &mut bits, place));
        moves::gather(words, &at[..len], &mut found[..len]);
        vectorized!(set, map2(&found[..len], &bits, &mut flags, |word, bits| u8::from(word & bits == bits)));
        let count = moves::positions(set, &flags[..len], 0, &mut picked);
        match part {
            Rows::Run(run) => kept.extend(picked[..count].iter().map(|at| run.start as u32 + at)),
            Rows::Picked(rows) => kept.extend(picked[..count].iter().map(|&at| rows[at as usize])),
        }
    }
    kept
}

#[inline(always)]
fn find_places<T: Copy>(values: &[T], words: &mut [u32], bits: &mut [u32], place: impl Fn(T) -> (u32, u32)) {
    for ((word, bits), &value) in words.iter_mut().zip(bits).zip(values) {
        (*word, *bits) = place(value);
    }
}
