//! From a key to the rows of a join's build side that have it.
//!
//! ```text
//! key ──► slot ──► rows
//! ```
//!
//! Slots number the different keys. Keys that lie close together are bits of a bitmap, and a key's slot is the count
//! of the bits before its own. Other keys are hashed.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use crate::InstructionSet;
use crate::simd::{mix, prefetch, vectorized};

/// The key of a row that matches nothing.
pub const NO_KEY: u64 = u64::MAX;
/// In place of a slot or of a row.
pub const NO_ROW: u32 = u32::MAX;

/// At this range for each row, a bitmap is as large as a hash table.
const MAX_RANGE_PER_ROW: u64 = 128;
const SMALL_RANGE: u64 = 1 << 16;
/// So many places are asked for before the first of them is read.
const PREFETCHED: usize = 64;

pub struct JoinIndex {
    set: InstructionSet,
    keys: Keys,
    slots: usize,
    /// Where each slot's rows start in `rows`, and where the last one's end. Empty if each has one row.
    starts: Vec<u32>,
    /// Empty if each slot is the number of its only row.
    rows: Vec<u32>,
}

enum Keys {
    /// A word for 32 keys, and then one that is empty.
    Ranked(Vec<Word>),
    /// At most half full. The seed differs between tables, so that no data collides in all of them.
    Hashed { entries: Vec<Entry>, seed: u64 },
}

#[derive(Clone, Copy, Default)]
struct Word {
    bits: u32,
    before: u32,
}

/// A free entry has [`NO_KEY`] and [`NO_ROW`].
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Entry {
    key: u64,
    slot: u32,
}

impl JoinIndex {
    /// `keys` has one for each row, and fewer than [`NO_ROW`]. None but [`NO_KEY`] is above `top`.
    pub fn new(set: InstructionSet, keys: &[u64], top: u64) -> JoinIndex {
        let mut slots = vec![NO_ROW; keys.len()];
        let (table, count) = if is_ranked(keys.len(), top) {
            let (words, count) = rank(set, keys, top);
            find_ranked(set, &words, keys, &mut slots);
            (Keys::Ranked(words), count)
        } else {
            hash(keys, &mut slots)
        };
        let (starts, rows) = group(&slots, count);
        JoinIndex { set, keys: table, slots: count, starts, rows }
    }

    /// The most memory that an index takes while it is made.
    pub fn bytes_for(rows: usize, top: u64) -> usize {
        let table = if is_ranked(rows, top) { top as usize / 4 } else { capacity_for(rows) * size_of::<Entry>() };
        table + 3 * size_of::<u32>() * rows
    }

    /// How many different keys there are.
    pub fn slots(&self) -> usize {
        self.slots
    }

    pub fn is_unique(&self) -> bool {
        self.starts.is_empty()
    }

    /// The slot of each key, or [`NO_ROW`].
    pub fn find(&self, keys: &[u64]) -> Vec<u32> {
        let mut slots = vec![NO_ROW; keys.len()];
        match &self.keys {
            Keys::Ranked(words) => find_ranked(self.set, words, keys, &mut slots),
            Keys::Hashed { entries, seed } => {
                for (keys, slots) in keys.chunks(PREFETCHED).zip(slots.chunks_mut(PREFETCHED)) {
                    for ((slot, &key), home) in slots.iter_mut().zip(keys).zip(homes(entries, *seed, keys)) {
                        *slot = entries[search(entries, home, key)].slot;
                    }
                }
            }
        }
        slots
    }

    /// Each slot's first row. [`NO_ROW`] stays as it is.
    pub fn first_rows(&self, mut slots: Vec<u32>) -> Vec<u32> {
        if !self.is_unique() {
            slots.iter_mut().for_each(|at| *at = self.starts.get(*at as usize).copied().unwrap_or(NO_ROW));
        }
        self.rows_at(slots)
    }

    /// Where each slot's rows are, for [`Self::rows_at`]. [`NO_ROW`] has none.
    pub fn places(&self, slots: &[u32]) -> Vec<Range<u32>> {
        let place = |&slot: &u32| match self.starts.get(slot as usize..slot as usize + 2) {
            Some(ends) => ends[0]..ends[1],
            None if slot == NO_ROW => 0..0,
            None => slot..slot + 1,
        };
        slots.iter().map(place).collect()
    }

    /// [`NO_ROW`] stays as it is.
    pub fn rows_at(&self, mut places: Vec<u32>) -> Vec<u32> {
        if !self.rows.is_empty() {
            places.iter_mut().for_each(|at| *at = self.rows.get(*at as usize).copied().unwrap_or(NO_ROW));
        }
        places
    }
}

fn is_ranked(rows: usize, top: u64) -> bool {
    top < SMALL_RANGE.max(MAX_RANGE_PER_ROW * rows as u64)
}

fn rank(set: InstructionSet, keys: &[u64], top: u64) -> (Vec<Word>, usize) {
    let (mut words, mut count) = (vec![Word::default(); top as usize / 32 + 2], 0);
    for &key in keys.iter().filter(|key| **key != NO_KEY) {
        words[key as usize / 32].bits |= 1 << (key % 32);
    }
    vectorized!(
        set,
        for word in &mut words {
            word.before = count;
            count += word.bits.count_ones();
        }
    );
    (words, count as usize)
}

fn find_ranked(set: InstructionSet, words: &[Word], keys: &[u64], slots: &mut [u32]) {
    let last = words.len() - 1;
    vectorized!(
        set,
        for (slot, &key) in slots.iter_mut().zip(keys) {
            let (Word { bits, before }, bit) = (words[(key as usize / 32).min(last)], key % 32);
            let absent = (bits >> bit & 1).wrapping_sub(1);
            *slot = (before + (bits & ((1 << bit) - 1)).count_ones()) | absent;
        }
    )
}

fn hash(keys: &[u64], slots: &mut [u32]) -> (Keys, usize) {
    let mut entries = vec![Entry { key: NO_KEY, slot: NO_ROW }; capacity_for(keys.len())];
    let (seed, mut count) = (RandomState::new().hash_one(0), 0);
    for (keys, slots) in keys.chunks(PREFETCHED).zip(slots.chunks_mut(PREFETCHED)) {
        for ((slot, &key), home) in slots.iter_mut().zip(keys).zip(homes(&entries, seed, keys)) {
            let at = search(&entries, home, key);
            if entries[at].slot == NO_ROW && key != NO_KEY {
                entries[at] = Entry { key, slot: count };
                count += 1;
            }
            *slot = entries[at].slot;
        }
    }
    (Keys::Hashed { entries, seed }, count as usize)
}

fn capacity_for(rows: usize) -> usize {
    2 * rows + 1
}

#[inline(always)]
fn homes(entries: &[Entry], seed: u64, keys: &[u64]) -> [usize; PREFETCHED] {
    let mut homes = [0; PREFETCHED];
    for (home, key) in homes.iter_mut().zip(keys) {
        let hash = mix(seed, *key).wrapping_mul(0xD6E8_FEB8_6659_FD93);
        *home = ((u128::from(hash) * entries.len() as u128) >> 64) as usize;
        prefetch(&entries[*home]);
    }
    homes
}

/// The entry that has `key`, or else the free one that it would take.
#[inline(always)]
fn search(entries: &[Entry], mut at: usize, key: u64) -> usize {
    while entries[at].key != key && entries[at].key != NO_KEY {
        at = if at + 1 == entries.len() { 0 } else { at + 1 };
    }
    at
}

/// Sorts the rows by their slots, and gives [`JoinIndex::starts`] and [`JoinIndex::rows`].
fn group(slots: &[u32], count: usize) -> (Vec<u32>, Vec<u32>) {
    if slots.iter().zip(0..).all(|(&slot, row)| slot == row) {
        return (Vec::new(), Vec::new());
    }
    let present = || (0..slots.len() as u32).zip(slots).filter(|(_, slot)| **slot != NO_ROW);
    let mut rows = vec![0; present().count()];
    if rows.len() == count {
        present().for_each(|(row, &slot)| rows[slot as usize] = row);
        return (Vec::new(), rows);
    }
    let mut starts = vec![0; count + 1];
    present().for_each(|(_, &slot)| starts[slot as usize] += 1);
    let mut end = 0;
    for start in &mut starts {
        end += *start;
        *start = end;
    }
    for (row, &slot) in present().rev() {
        starts[slot as usize] -= 1;
        rows[starts[slot as usize] as usize] = row;
    }
    (starts, rows)
}
