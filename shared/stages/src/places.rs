//! A shuffled row's *place* is 32 bits of the hash of its keys. A slot is a range of places, and so is a partition.
//!
//! So the writers of a join's two sides need not agree on a number of slots, nor know how many partitions will read them.
//! A reader whose range ends within a slot computes the places again, and drops the rows that are another's.

use std::ops::Range;

use arrow::array::RecordBatch;
use datafusion::common::hash_utils::create_hashes;
use datafusion::error::Result;
use datafusion::physical_plan::repartition::REPARTITION_RANDOM_STATE;

pub(crate) const ALL: Range<u64> = 0..1 << 32;

/// It carries every bit of a hash into the top ones.
const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;

pub(crate) fn of_rows(batch: &RecordBatch, keys: &[usize]) -> Result<impl Iterator<Item = u64> + use<>> {
    let mut hashes = vec![0; batch.num_rows()];
    create_hashes(keys.iter().map(|at| batch.column(*at)), REPARTITION_RANDOM_STATE.random_state(), &mut hashes)?;
    Ok(hashes.into_iter().map(|hash| hash.wrapping_mul(GOLDEN_RATIO) >> 32))
}

/// The places of some slots, where there are `count` in all.
pub(crate) fn of(slots: Range<u32>, count: u32) -> Range<u64> {
    let first = |slot: u32| (u64::from(slot) << 32).div_ceil(count.into());
    first(slots.start)..first(slots.end)
}

pub(crate) fn slot(place: u64, count: u32) -> u32 {
    ((place * u64::from(count)) >> 32) as u32
}

/// The slots that have any of `places`, which is not empty.
pub(crate) fn slots(places: &Range<u64>, count: u32) -> Range<u32> {
    slot(places.start, count)..slot(places.end - 1, count) + 1
}

/// How many of a slot's places are among `places`, and how many it has.
pub(crate) fn share(slot: u32, count: u32, places: &Range<u64>) -> (u64, u64) {
    let own = of(slot..slot + 1, count);
    (own.end.min(places.end).saturating_sub(own.start.max(places.start)), own.end - own.start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_place_is_in_the_range_of_its_own_slot() {
        for count in [1, 3, 16, 1000, 16_383] {
            assert_eq!(of(0..count, count), ALL);
            for at in 0..count {
                assert_eq!(slots(&of(at..at + 1, count), count), at..at + 1);
            }
        }
    }
}
