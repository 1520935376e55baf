//! A row's keys as one number, and finding the build rows that have it.

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::take;
use datafusion::common::exec_err;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use itertools::Itertools;
use mayfly_kernels::{InstructionSet, JoinIndex, NO_KEY, NO_ROW, mix};
use mayfly_storage::low_words;

use crate::integers::{is_narrow_integer, no_integer};

/// Two keys of a billion share a 64-bit hash once in 40 times.
const MAX_SEEDS: usize = 8;

/// The build side's keys.
pub struct KeyTable {
    pub index: JoinIndex,
    coding: Coding,
}

enum Coding {
    /// Integers, as the digits of one number.
    Packed(Vec<Digit>),
    /// Any others. No two of the build side's keys share a hash, but a probe row's key must still be compared.
    Hashed { seed: u64, keys: Vec<ArrayRef>, nulls_are_equal: bool },
}

#[derive(Clone, Copy)]
struct Digit {
    min: i64,
    span: u64,
    factor: u64,
}

impl KeyTable {
    pub fn new(
        set: InstructionSet,
        keys: &[ArrayRef],
        nulls_are_equal: bool,
        memory: &MemoryReservation,
    ) -> Result<Self> {
        let rows = keys[0].len();
        let nulls_are_equal = nulls_are_equal && keys.iter().any(|key| key.null_count() > 0);
        let packed = digits(keys).filter(|_| !nulls_are_equal);
        let top = packed.as_ref().map_or(NO_KEY - 1, |(_, top)| *top);
        memory.try_grow(JoinIndex::bytes_for(rows, top) + rows * size_of::<u64>())?;
        if let Some((digits, _)) = packed {
            let coding = Coding::Packed(digits);
            return Ok(Self { index: JoinIndex::new(set, &coding.encode(keys)?, top), coding });
        }
        for _ in 0..MAX_SEEDS {
            let coding = Coding::Hashed { seed: rand::random(), keys: keys.to_vec(), nulls_are_equal };
            let codes = coding.encode(keys)?;
            let table = Self { index: JoinIndex::new(set, &codes, top), coding };
            let coded = codes.iter().filter(|code| **code != NO_KEY).count();
            if table.index.is_unique() || table.find(keys)?.iter().filter(|slot| **slot != NO_ROW).count() == coded {
                return Ok(table);
            }
        }
        exec_err!("a join's keys could not be told apart by their hashes")
    }

    /// The slot of each row's keys, or [`NO_ROW`].
    pub fn find(&self, keys: &[ArrayRef]) -> Result<Vec<u32>> {
        let mut slots = self.index.find(&self.coding.encode(keys)?);
        if let Coding::Hashed { keys: own, .. } = &self.coding {
            let rows = indices(self.index.first_rows(slots.clone()));
            for (own, key) in own.iter().zip(keys) {
                distinct(&take(own, &rows, None)?, key)?.values().set_indices().for_each(|row| slots[row] = NO_ROW);
            }
        }
        Ok(slots)
    }
}

impl Coding {
    fn encode(&self, keys: &[ArrayRef]) -> Result<Vec<u64>> {
        let mut codes = Vec::new();
        match self {
            Coding::Packed(digits) => {
                for (at, (key, &Digit { min, span, factor })) in keys.iter().zip(digits).enumerate() {
                    let values = low_words(key).ok_or_else(no_integer)?;
                    let digits = values.into_iter().map(|value| {
                        let offset = value.wrapping_sub(min) as u64;
                        if offset > span { NO_KEY } else { offset * factor }
                    });
                    match at {
                        0 => codes = digits.collect(),
                        _ => codes.iter_mut().zip(digits).for_each(|(code, digit)| *code = code.saturating_add(digit)),
                    }
                }
            }
            Coding::Hashed { seed, .. } => {
                codes = vec![*seed; keys[0].len()];
                for key in keys {
                    let mut hashes = vec![0; key.len()];
                    create_hashes([key], &RandomState::with_seed(*seed), &mut hashes)?;
                    for (code, hash) in codes.iter_mut().zip(hashes) {
                        *code = mix(*code, hash).min(NO_KEY - 1);
                    }
                }
            }
        }
        if !matches!(self, Coding::Hashed { nulls_are_equal: true, .. }) {
            for nulls in keys.iter().filter_map(|key| key.nulls()) {
                (!nulls.inner()).set_indices().for_each(|row| codes[row] = NO_KEY);
            }
        }
        Ok(codes)
    }
}

/// Also gives the greatest number. `None` if some key is no integer, or if they are too far apart for 64 bits.
fn digits(keys: &[ArrayRef]) -> Option<(Vec<Digit>, u64)> {
    let (mut digits, mut factor) = (Vec::new(), 1u64);
    // The first key is the highest digit, so that rows which are sorted by their keys are sorted by their numbers.
    for key in keys.iter().rev() {
        let values = low_words(key).filter(|_| is_narrow_integer(key.data_type()))?;
        let bounds = match key.nulls() {
            Some(nulls) => nulls.valid_indices().map(|row| values[row]).minmax().into_option(),
            None => values.iter().copied().min().zip(values.iter().copied().max()),
        };
        let (min, max) = bounds.unwrap_or_default();
        digits.insert(0, Digit { min, span: max.abs_diff(min), factor });
        factor = factor.checked_mul(max.abs_diff(min).checked_add(1)?)?;
    }
    Some((digits, factor - 1))
}

/// For `take`, with NULL for [`NO_ROW`].
pub fn indices(rows: Vec<u32>) -> UInt32Array {
    let is_padded = rows.contains(&NO_ROW);
    let nulls = is_padded.then(|| NullBuffer::new(BooleanBuffer::collect_bool(rows.len(), |at| rows[at] != NO_ROW)));
    UInt32Array::new(rows.into(), nulls)
}
