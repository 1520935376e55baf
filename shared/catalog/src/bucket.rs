//! Which hashes of the DISTKEY a data file may hold.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::Column;

/// Every row of the file has a key whose hash starts with `prefix`. A longer prefix is a part of a shorter one, so
/// files of loads of any size fit together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Bucket {
    pub column_id: u32,
    /// The text was hashed in the form in which a case-insensitive column compares it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub case_insensitive: bool,
    /// The length of `prefix`.
    pub bits: u8,
    pub prefix: u16,
}

impl Bucket {
    /// The one that holds every value of `key`.
    pub fn whole(key: &Column) -> Self {
        Self { column_id: key.id, case_insensitive: key.case_insensitive, bits: 0, prefix: 0 }
    }

    pub fn hashes(self) -> RangeInclusive<u64> {
        let first = u64::from(self.prefix).unbounded_shl(u64::BITS.saturating_sub(self.bits.into()));
        first..=first | u64::MAX.unbounded_shr(self.bits.into())
    }

    /// The bucket of the same key with a prefix of `bits`, which holds `hash`.
    pub fn of_hash(self, hash: u64, bits: u8) -> Self {
        Self { bits, prefix: hash.unbounded_shr(u64::BITS.saturating_sub(bits.into())) as u16, ..self }
    }

    /// Itself, or the one with a prefix of `bits` of which it is a part.
    pub fn at_most(self, bits: u8) -> Self {
        self.of_hash(*self.hashes().start(), bits.min(self.bits))
    }

    /// The smallest one that holds both.
    pub fn together_with(self, other: Self) -> Self {
        let alike = (self.hashes().start() ^ other.hashes().start()).leading_zeros() as u8;
        self.at_most(alike.min(other.bits))
    }

    /// Its parts with prefixes of `bits`, which are no shorter than its own, in the order of their hashes.
    pub fn parts(self, bits: u8) -> impl Iterator<Item = Self> {
        let more = bits - self.bits;
        (0..1 << more).map(move |part| Self { bits, prefix: self.prefix << more | part, ..self })
    }
}
