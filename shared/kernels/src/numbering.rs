//! Numbers for keys of integers, counted from 0 in the order in which they first come.

use std::hash::{BuildHasher, RandomState};

use crate::simd::{mix, prefetch};

/// Keys of one word are places in an array while they span no more than this for each.
const MAX_SPAN_PER_KEY: u64 = 8;
const SMALL_SPAN: u64 = 1 << 14;
/// So many places are asked for before the first of them is read.
const PREFETCHED: usize = 128;
const NUMBER_BITS: u64 = u32::MAX as u64;

/// It holds fewer than 2^31 keys.
pub struct Numbering {
    /// The words of a key.
    width: usize,
    /// By their numbers, end to end.
    keys: Vec<i64>,
    table: Table,
    /// Differs between tables, so that no data collides in all of them.
    seed: u64,
}

/// Each holds one more than a number, and 0 for none.
enum Table {
    Direct {
        min: i64,
        numbers: Vec<u32>,
    },
    /// The upper half of an entry is that of its key's hash. A power of two of them, at most half in use.
    Hashed(Vec<u64>),
}

impl Numbering {
    pub fn new(width: usize) -> Numbering {
        Numbering { width, keys: Vec::new(), table: Table::Hashed(Vec::new()), seed: RandomState::new().hash_one(0) }
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn count(&self) -> usize {
        self.keys.len() / self.width
    }

    /// Memory held.
    pub fn bytes(&self) -> usize {
        let table = match &self.table {
            Table::Direct { numbers, .. } => size_of_val(&numbers[..]),
            Table::Hashed(entries) => size_of_val(&entries[..]),
        };
        table + self.keys.capacity() * size_of::<i64>()
    }

    /// By their numbers, end to end.
    pub fn into_keys(self) -> Vec<i64> {
        self.keys
    }

    /// Gives every key one more word, which is 0.
    pub fn widen(&mut self) {
        self.keys = self.keys.chunks(self.width).flat_map(|key| key.iter().copied().chain([0])).collect();
        (self.width, self.table) = (self.width + 1, Table::Hashed(Vec::new()));
    }

    /// The number of each of `keys`, which lie end to end.
    pub fn number(&mut self, keys: &[i64]) -> Vec<usize> {
        self.make_room(keys);
        let (width, seed, known) = (self.width, self.seed, &mut self.keys);
        match &mut self.table {
            Table::Direct { min, numbers } => {
                let number = |&key: &i64| {
                    let number = &mut numbers[key.abs_diff(*min) as usize];
                    if *number == 0 {
                        known.push(key);
                        *number = known.len() as u32;
                    }
                    *number as usize - 1
                };
                keys.iter().map(number).collect()
            }
            // Constant widths unroll the loops over a key's words.
            Table::Hashed(entries) => match width {
                1 => look_up(entries, known, keys, 1, seed),
                2 => look_up(entries, known, keys, 2, seed),
                3 => look_up(entries, known, keys, 3, seed),
                _ => look_up(entries, known, keys, width, seed),
            },
        }
    }

    fn make_room(&mut self, more: &[i64]) {
        let most = self.count() + more.len() / self.width;
        let has_room = match &self.table {
            Table::Direct { min, numbers } => {
                more.iter().all(|key| key >= min && key.abs_diff(*min) < numbers.len() as u64)
            }
            Table::Hashed(entries) => 2 * most <= entries.len(),
        };
        if !has_room {
            self.table = Table::Hashed(Vec::new());
            self.table = self.direct(more, most).unwrap_or_else(|| self.hashed(most));
        }
    }

    fn direct(&self, more: &[i64], most: usize) -> Option<Table> {
        (self.width == 1).then_some(())?;
        let all = || self.keys.iter().chain(more).copied();
        let (least, greatest) = all().min().zip(all().max())?;
        let span = greatest.abs_diff(least);
        (span <= SMALL_SPAN.max(MAX_SPAN_PER_KEY * most as u64)).then_some(())?;
        // There is room on both sides, so that keys which rise or fall make a new table ever more seldom.
        let (min, max) = (least.saturating_sub_unsigned(span / 4), greatest.saturating_add_unsigned(span / 4));
        let mut numbers = vec![0; max.abs_diff(min) as usize + 1];
        self.keys.iter().zip(1..).for_each(|(key, number)| numbers[key.abs_diff(min) as usize] = number);
        Some(Table::Direct { min, numbers })
    }

    fn hashed(&self, most: usize) -> Table {
        let (mut entries, mut number) = (vec![0; (2 * most).next_power_of_two()], 0);
        let mask = entries.len() - 1;
        for keys in self.keys.chunks(PREFETCHED * self.width) {
            for hash in &hashes(&entries, keys, self.width, self.seed)[..keys.len() / self.width] {
                let mut at = *hash as usize & mask;
                while entries[at] != 0 {
                    at = (at + 1) & mask;
                }
                number += 1;
                entries[at] = hash & !NUMBER_BITS | number;
            }
        }
        Table::Hashed(entries)
    }
}

#[inline(always)]
fn hashes(entries: &[u64], keys: &[i64], width: usize, seed: u64) -> [u64; PREFETCHED] {
    let mut hashes = [0; PREFETCHED];
    for (hash, key) in hashes.iter_mut().zip(keys.chunks_exact(width)) {
        *hash = mix(key.iter().fold(seed, |hash, word| mix(hash, *word as u64)), 0);
        prefetch(&entries[*hash as usize & (entries.len() - 1)]);
    }
    hashes
}

#[inline(always)]
fn look_up(entries: &mut [u64], known: &mut Vec<i64>, keys: &[i64], width: usize, seed: u64) -> Vec<usize> {
    let (mask, mut numbers) = (entries.len().wrapping_sub(1), Vec::with_capacity(keys.len() / width));
    let number_in = |entry: u64| ((entry & NUMBER_BITS) as usize).wrapping_sub(1);
    for keys in keys.chunks(PREFETCHED * width) {
        let hashes = &hashes(entries, keys, width, seed)[..keys.len() / width];
        for hash in hashes {
            let entry = entries[*hash as usize & mask];
            let place = if (entry ^ hash) <= NUMBER_BITS { number_in(entry).wrapping_mul(width) } else { 0 };
            known.get(place).into_iter().for_each(prefetch);
        }
        for (key, hash) in keys.chunks_exact(width).zip(hashes) {
            let mut at = *hash as usize & mask;
            numbers.push(loop {
                let entry = entries[at];
                if entry == 0 {
                    known.extend_from_slice(key);
                    entries[at] = hash & !NUMBER_BITS | (known.len() / width) as u64;
                    break number_in(entries[at]);
                }
                if (entry ^ hash) <= NUMBER_BITS && known[number_in(entry) * width..][..width].iter().eq(key) {
                    break number_in(entry);
                }
                at = (at + 1) & mask;
            });
        }
    }
    numbers
}
