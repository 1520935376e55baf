//! What the operators above a scan learn, as they run, of the rows that they will have no use for.
//!
//! A scan may leave such rows out, and need not: the operators still test every row that they get.

use std::collections::BinaryHeap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use arrow::array::{Array, BooleanArray};
use arrow::buffer::BooleanBuffer;
use mayfly_catalog::{Bounds, Zone};
use mayfly_kernels::{Column, KeySet, Rows};
use parking_lot::Mutex;

use crate::keys::key_numbers;

/// A sieve that passes more thousandths than this costs more than it saves, and rests for some row groups.
const MAX_USEFUL_SHARE: u32 = 800;
const REST_ROW_GROUPS: u32 = 7;

#[derive(Clone, Debug, Default)]
pub struct Hints {
    /// A row is of no use if this column's value is NULL, or is not in the sieve.
    pub sieves: Vec<(usize, Sieve)>,
    pub top: Option<Top>,
}

/// The place for a join's keys. It must be filled before the scan starts, or it passes every row.
#[derive(Clone, Debug, Default)]
pub struct Sieve {
    keys: Arc<Mutex<Option<Arc<KeySet>>>>,
    is_wanted: Arc<AtomicBool>,
}

/// Of each partition only the first `rows` by this column are of use, and any that tie with the last of them.
#[derive(Clone, Copy, Debug)]
pub struct Top {
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
    pub rows: usize,
}

impl Hints {
    /// The same for an operator's input. `source` gives the input's column that an output column repeats.
    pub fn through(&self, source: impl Fn(usize) -> Option<usize>) -> Hints {
        let sieves = self.sieves.iter().filter_map(|(column, sieve)| Some((source(*column)?, sieve.clone())));
        Hints {
            sieves: sieves.collect(),
            top: self.top.and_then(|top| Some(Top { column: source(top.column)?, ..top })),
        }
    }

    /// For the scan that they have reached.
    pub(crate) fn taken(self) -> Hints {
        self.sieves.iter().for_each(|(_, sieve)| sieve.is_wanted.store(true, Relaxed));
        self
    }

    /// For an operator that drops rows or moves them between partitions.
    pub fn without_top(self) -> Hints {
        Hints { top: None, ..self }
    }
}

impl Sieve {
    pub fn fill(&self, keys: Option<Arc<KeySet>>) {
        *self.keys.lock() = keys;
    }

    /// Whether some scan has taken it.
    pub fn is_wanted(&self) -> bool {
        self.is_wanted.load(Relaxed)
    }

    /// No scan leaves out a value for which this is true.
    pub fn holds(&self, values: &dyn Array) -> BooleanArray {
        let keys = self.keys.lock().clone();
        let Some((keys, numbers)) = keys.and_then(|keys| Some((keys, key_numbers(values)?))) else {
            return BooleanBuffer::new_set(values.len()).into();
        };
        let flags = BooleanBuffer::collect_bool(values.len(), |row| keys.contains(numbers[row]));
        BooleanArray::new(flags, values.nulls().cloned())
    }
}

impl PartialEq for Sieve {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.keys, &other.keys)
    }
}

impl Eq for Sieve {}

/// The hints as one partition of a scan finds them, and what it has learnt since.
#[derive(Default)]
pub(crate) struct Gate {
    pub sieves: Vec<Sifting>,
    pub best: Option<Best>,
}

pub(crate) struct Sifting {
    pub column: usize,
    pub keys: Arc<KeySet>,
    /// The thousandths that passed when it was last tried.
    share: AtomicU32,
    rest: AtomicU32,
}

/// The ranks of the best rows so far. The lower a rank, the better.
pub(crate) struct Best {
    pub top: Top,
    ranks: Mutex<BinaryHeap<i128>>,
}

impl Gate {
    pub fn new(hints: &Hints) -> Self {
        let sifting = |(column, sieve): &(usize, Sieve)| {
            Some(Sifting { column: *column, keys: sieve.keys.lock().clone()?, share: 0.into(), rest: 0.into() })
        };
        let best = hints.top.map(|top| Best { top, ranks: Mutex::default() });
        Self { sieves: hints.sieves.iter().filter_map(sifting).collect(), best }
    }

    /// Whether a file or a row group may have a row of use. `zone` gives the zone of one of the scan's columns.
    pub fn admits<'a>(&self, zone: impl Fn(usize) -> Option<&'a Zone>) -> bool {
        let overlaps = |sieve: &Sifting| match zone(sieve.column).map(|zone| &zone.bounds) {
            Some(&Bounds::Int(min, max)) if let (Ok(min), Ok(max)) = (min.try_into(), max.try_into()) => {
                sieve.keys.overlaps(min, max)
            }
            bounds => bounds != Some(&Bounds::Empty),
        };
        self.sieves.iter().all(overlaps) && self.best.as_ref().is_none_or(|best| self.promise(&zone) <= best.worst())
    }

    /// The best rank that a row within these zones can have. Those that promise more are read first.
    pub fn promise<'a>(&self, zone: impl Fn(usize) -> Option<&'a Zone>) -> i128 {
        let Some((best, zone)) = self.best.as_ref().and_then(|best| Some((best, zone(best.top.column)?))) else {
            return i128::MIN;
        };
        let of_values = match zone.bounds {
            Bounds::Int(min, max) => best.rank(min).min(best.rank(max)),
            Bounds::Empty => i128::MAX,
            _ => i128::MIN,
        };
        if zone.nulls > 0 { of_values.min(best.rank_of_null()) } else { of_values }
    }

    /// The sieves to try on the next row group, the finest first.
    pub fn next_sieves(&self) -> Vec<&Sifting> {
        let is_awake =
            |sieve: &&Sifting| sieve.rest.fetch_update(Relaxed, Relaxed, |rest| rest.checked_sub(1)).is_err();
        let mut sieves: Vec<_> = self.sieves.iter().filter(is_awake).collect();
        sieves.sort_by_cached_key(|sieve| sieve.share.load(Relaxed));
        sieves
    }
}

impl Sifting {
    pub fn note(&self, tried: usize, passed: usize) {
        let share = (1000 * passed / tried.max(1)) as u32;
        self.share.store(share, Relaxed);
        self.rest.store(if share > MAX_USEFUL_SHARE { REST_ROW_GROUPS } else { 0 }, Relaxed);
    }
}

impl Best {
    /// Counts `rows` in, which must all be passed on if they are kept, and keeps those that are among the best so far.
    pub fn keep(&self, column: &Column, rows: &Rows) -> Option<Vec<u32>> {
        let mut ranks = column.integers(rows, |value| self.rank(value))?;
        for (rank, _) in ranks.iter_mut().zip(column.present(rows).unwrap_or_default()).filter(|(_, is)| !is) {
            *rank = self.rank_of_null();
        }
        let worst = self.worst();
        let mut better: Vec<i128> = ranks.iter().copied().filter(|rank| *rank <= worst).collect();
        if better.len() > self.top.rows {
            better.select_nth_unstable(self.top.rows);
            better.truncate(self.top.rows);
        }
        let mut heap = self.ranks.lock();
        heap.extend(better);
        while heap.len() > self.top.rows {
            heap.pop();
        }
        drop(heap);
        let worst = self.worst();
        Some(rows.those(|at| ranks[at] <= worst))
    }

    fn worst(&self) -> i128 {
        let ranks = self.ranks.lock();
        ranks.peek().copied().filter(|_| ranks.len() == self.top.rows).unwrap_or(i128::MAX)
    }

    fn rank(&self, value: i128) -> i128 {
        if self.top.descending { -value } else { value }
    }

    fn rank_of_null(&self) -> i128 {
        if self.top.nulls_first { i128::MIN } else { i128::MAX }
    }
}
