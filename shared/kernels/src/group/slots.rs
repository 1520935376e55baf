//! The table of groups.

use std::hash::{BuildHasher, RandomState};

use super::layout::{Addressing, Layout, Limits, Needs};
use crate::lanes::BLOCK;
use crate::simd::{mix, prefetch};

pub struct Slots {
    pub layout: Layout,
    pub words: Vec<u64>,
    /// For each measure, a bound on the magnitude of its words.
    loads: Vec<u64>,
    /// Slots in use, if hashed.
    groups: usize,
    /// Differs between tables, so that no data collides in all of them.
    seed: u64,
}

impl Slots {
    pub fn new(layout: Layout) -> Slots {
        let slots = match layout.addressing {
            Addressing::Direct { slots, copies } => (slots + 1) * copies,
            Addressing::Hashed { .. } => 4 * BLOCK,
        };
        let (words, loads) = (vec![0; slots * layout.slot_words()], vec![0; layout.needs.measures.len()]);
        Slots { layout, words, loads, groups: 0, seed: RandomState::new().hash_one(0) }
    }

    /// Whether a row group can be added with no word overflowing and the table staying within `limits`.
    pub fn has_room(&self, needs: &Needs, rows: usize, limits: Limits) -> bool {
        let grown = grown_words(&self.layout, self.groups + rows);
        self.layout.covers(needs) && grown <= limits.words && self.loads.iter().all(|&load| load < 1 << 62)
    }

    pub fn charge(&mut self, needs: &Needs, rows: usize) {
        for ((load, need), have) in self.loads.iter_mut().zip(&needs.measures).zip(&self.layout.needs.measures) {
            *load += if have.split { (rows as u64) << 32 } else { need.load };
        }
    }

    /// The distance between the copies of a slot; zero if there is only one.
    pub fn copy_words(&self) -> usize {
        match self.layout.addressing {
            Addressing::Direct { slots, copies } if copies > 1 => (slots + 1) * self.layout.slot_words(),
            _ => 0,
        }
    }

    /// Finds or claims the slot of each row's key words, and writes where its totals start.
    pub fn find(&mut self, keys: &[&[u64]], offsets: &mut [u32]) {
        match *keys {
            [a] => self.find_all([a], offsets),
            [a, b] => self.find_all([a, b], offsets),
            [a, b, c] => self.find_all([a, b, c], offsets),
            [a, b, c, d] => self.find_all([a, b, c, d], offsets),
            _ => unreachable!("a layout has one to MAX_KEY_WORDS key words"),
        }
    }

    fn find_all<const K: usize>(&mut self, keys: [&[u64]; K], offsets: &mut [u32]) {
        let size = self.layout.slot_words();
        if capacity_for(self.groups + offsets.len()) * size > self.words.len() {
            self.grow::<K>();
        }
        let capacity = self.words.len() / size;
        for (row, offset) in offsets.iter_mut().enumerate() {
            let start = self.home(keys.map(|words| words[row]), capacity) * size;
            prefetch(&self.words[start]);
            *offset = (start + K) as u32;
        }
        // No branch depends on what this pass loads.
        let (mut missed, mut misses) = ([0u16; BLOCK], 0);
        for (row, &offset) in offsets.iter().enumerate() {
            missed[misses] = row as u16;
            misses += usize::from(self.words[offset as usize - K..offset as usize] != keys.map(|words| words[row]));
        }
        for row in missed[..misses].iter().map(|&row| usize::from(row)) {
            let start = self.claim(keys.map(|words| words[row]), offsets[row] as usize - K, size);
            offsets[row] = (start + K) as u32;
        }
    }

    #[inline(always)]
    fn home<const K: usize>(&self, key: [u64; K], capacity: usize) -> usize {
        mix(key.into_iter().fold(self.seed, mix), 0) as usize & (capacity - 1)
    }

    /// Probes from the slot at `start`.
    #[inline(always)]
    fn claim<const K: usize>(&mut self, key: [u64; K], mut start: usize, size: usize) -> usize {
        while self.words[start..start + K] != key {
            if self.words[start] == 0 {
                self.words[start..start + K].copy_from_slice(&key);
                self.groups += 1;
                break;
            }
            start = if start + size == self.words.len() { 0 } else { start + size };
        }
        start
    }

    fn grow<const K: usize>(&mut self) {
        let size = self.layout.slot_words();
        let doubled = vec![0; 2 * self.words.len()];
        let capacity = doubled.len() / size;
        let old = std::mem::replace(&mut self.words, doubled);
        self.groups = 0;
        for slot in old.chunks_exact(size).filter(|slot| slot[0] != 0) {
            let key: [u64; K] = std::array::from_fn(|word| slot[word]);
            let start = self.claim(key, self.home(key, capacity) * size, size);
            self.words[start..start + size].copy_from_slice(slot);
        }
    }
}

/// The words that a table grows to for so many groups. A direct one does not grow.
pub fn grown_words(layout: &Layout, groups: usize) -> usize {
    match layout.addressing {
        Addressing::Direct { .. } => 0,
        Addressing::Hashed { .. } => capacity_for(groups) * layout.slot_words(),
    }
}

/// A hashed table is at most half full.
fn capacity_for(groups: usize) -> usize {
    (2 * groups).next_power_of_two()
}
