//! The unit of both kinds of sketch. The top half of a value's hash picks a block, and the rest places in it.

pub(super) const BLOCK_BYTES: usize = 64;
pub(super) type Block = [u8; BLOCK_BYTES];

/// A counter's code rises by this much when its count doubles.
const CODES_PER_DOUBLING: f64 = 8.0;

/// Which of `parts` equal parts of the range of hashes holds `hash`.
#[inline]
pub(super) fn part_of(hash: u64, parts: u32) -> u32 {
    (((hash >> 32) * u64::from(parts)) >> 32) as u32
}

#[inline]
pub(super) fn insert(block: &mut Block, hash: u64) {
    for (word, bit) in block.as_chunks_mut::<8>().0.iter_mut().zip(bits(hash)) {
        *word = (u64::from_le_bytes(*word) | bit).to_le_bytes();
    }
}

pub(super) fn may_contain(block: &Block, hash: u64) -> bool {
    block.as_chunks::<8>().0.iter().zip(bits(hash)).all(|(word, bit)| u64::from_le_bytes(*word) & bit != 0)
}

/// A block of counts is four rows of 16 counters. A value has one counter in each row.
#[inline]
pub(super) fn counters(hash: u64) -> [usize; 4] {
    std::array::from_fn(|row| 16 * row + (hash >> (4 * row)) as usize % 16)
}

/// A count in one byte, rounded up.
pub(super) fn code_of(count: u32) -> u8 {
    if count == 0 { 0 } else { (f64::from(count).log2() * CODES_PER_DOUBLING).ceil() as u8 + 1 }
}

/// About how often the value occurs; more, if it shares all its counters with commoner values.
pub(super) fn count(block: &Block, hash: u64) -> f64 {
    match counters(hash).into_iter().map(|at| block[at]).min() {
        None | Some(0) => 0.0,
        Some(code) => (f64::from(code - 1) / CODES_PER_DOUBLING).exp2().floor(),
    }
}

/// A block of a Bloom filter is eight words. A value has one bit in each.
#[inline]
fn bits(hash: u64) -> [u64; 8] {
    // Values in one block agree in the top of their hashes; the product's top depends on all of it.
    let mixed = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    std::array::from_fn(|word| 1 << ((mixed >> (58 - 6 * word)) % 64))
}
