//! HyperLogLog sketches, which are held, stored and printed as JSON.
//!
//! A value becomes a coupon: 26 bits of its hash as an index, and the number of leading zeros in 64 other bits, plus
//! one. A small sketch lists its coupons. A large one has 2^15 registers, and keeps the greatest count in each.
//!
//! For INTEGER and BIGINT the coupons are the ones that Redshift makes, so its sparse sketches combine with ours. For
//! other types they are not known to be. Such a sketch says `"hash":"mayfly"`, and combines only with its like.

use std::collections::BTreeSet;

use base64::alphabet::STANDARD;
use mayfly_catalog::{Error, Result, SqlState};
use serde::{Deserialize, Serialize};

use super::Fault;

const REGISTER_BITS: u8 = 15;
const REGISTERS: usize = 1 << REGISTER_BITS;
const INDEX_BITS: u32 = 26;
const COUNT_BITS: u32 = 6;
const MAX_COUNT: u8 = (1 << COUNT_BITS) - 1;
const MAX_COUPONS: usize = 3072;
const SEED: u32 = 9001;

#[derive(Debug, Default)]
pub(crate) struct Sketch {
    coupons: BTreeSet<u32>,
    /// Empty until there are too many coupons.
    registers: Vec<u8>,
    hash: Option<Hash>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Hash {
    Mayfly,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    version: Option<u8>,
    logm: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    hash: Option<Hash>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sparse: Option<Sparse>,
    /// One Base64 digit for each register.
    #[serde(skip_serializing_if = "Option::is_none")]
    dense: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Sparse {
    indices: Vec<u32>,
    values: Vec<u8>,
}

/// The coupon for a value's bytes. The bit above its 32 says that Redshift's may be another.
pub(crate) fn coupon(bytes: &[u8], is_as_in_redshift: bool) -> i64 {
    let hash = murmur3::murmur3_x64_128_of_slice(bytes, SEED);
    let count = (((hash >> 64) as u64).leading_zeros() + 1).min(MAX_COUNT.into());
    i64::from(!is_as_in_redshift) << 32 | i64::from((hash as u32) << COUNT_BITS | count)
}

impl Sketch {
    pub(crate) fn parse(text: &str) -> Result<Self, Fault> {
        if text.len() >= REGISTERS && !text.trim_start().starts_with('{') {
            return Err(Fault::DenseSketch);
        }
        let written: Written = serde_json::from_str(text).map_err(|_| Fault::Malformed)?;
        let mut sketch = Self { hash: written.hash, ..Self::default() };
        match (written.version, written.logm, written.sparse, written.dense) {
            (None | Some(1), REGISTER_BITS, Some(Sparse { indices, values }), None)
                if indices.len() == values.len() =>
            {
                for (index, count) in indices.into_iter().zip(values) {
                    if index >> INDEX_BITS != 0 || !(1..=MAX_COUNT).contains(&count) {
                        return Err(Fault::Malformed);
                    }
                    sketch.insert(index << COUNT_BITS | u32::from(count));
                }
            }
            (None | Some(1), REGISTER_BITS, None, Some(digits)) if digits.len() == REGISTERS => {
                let mut counts = [None; 256];
                STANDARD.as_str().bytes().zip(0..).for_each(|(digit, count)| counts[usize::from(digit)] = Some(count));
                let count = |digit: u8| counts[usize::from(digit)];
                sketch.registers = digits.bytes().map(count).collect::<Option<_>>().ok_or(Fault::Malformed)?;
            }
            _ => return Err(Fault::Malformed),
        }
        Ok(sketch)
    }

    pub(crate) fn text(&self) -> String {
        let split = |coupon: &u32| (coupon >> COUNT_BITS, *coupon as u8 & MAX_COUNT);
        let (indices, values) = self.coupons.iter().map(split).unzip();
        let digit = |count: &u8| char::from(STANDARD.as_str().as_bytes()[usize::from(*count)]);
        let dense = (!self.registers.is_empty()).then(|| self.registers.iter().map(digit).collect());
        let sparse = dense.is_none().then_some(Sparse { indices, values });
        let written = Written { version: Some(1), logm: REGISTER_BITS, hash: self.hash, sparse, dense };
        serde_json::to_string(&written).unwrap_or_default()
    }

    /// Takes a value's [`coupon`].
    pub(crate) fn add(&mut self, coupon: i64) {
        self.hash = (coupon >> 32 != 0).then_some(Hash::Mayfly);
        self.insert(coupon as u32);
    }

    pub(crate) fn merge(&mut self, other: Self) -> Result<()> {
        if self.is_empty() {
            *self = other;
            return Ok(());
        }
        if self.hash != other.hash && !other.is_empty() {
            let message = "a sketch of INTEGER or BIGINT values, or one from Redshift, cannot be combined with \
                           a sketch that Mayfly made of another type; make both again from the rows";
            return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message));
        }
        if !other.registers.is_empty() {
            self.make_dense();
            self.registers.iter_mut().zip(other.registers).for_each(|(own, count)| *own = count.max(*own));
        }
        other.coupons.into_iter().for_each(|coupon| self.insert(coupon));
        Ok(())
    }

    /// A list is simply counted. For registers this is the improved raw estimator of Otmar Ertl, which needs no tables.
    pub(crate) fn cardinality(&self) -> i64 {
        if self.registers.is_empty() {
            return self.coupons.len() as i64;
        }
        let mut tally = [0.0; MAX_COUNT as usize + 1];
        self.registers.iter().for_each(|count| tally[usize::from(*count)] += 1.0);
        let (size, filled) = (REGISTERS as f64, tally[1..].iter().rev().fold(0.0, |sum, count| (sum + count) / 2.0));
        // The series ends within the range of a double long before this many terms.
        let share = tally[0] / size;
        let powers =
            std::iter::successors(Some((share * share, 1.0)), |(power, weight)| Some((power * power, weight * 2.0)));
        let empty = share + powers.take(64).map(|(power, weight)| power * weight).sum::<f64>();
        (size * size / (2.0 * std::f64::consts::LN_2 * (filled + size * empty))).round() as i64
    }

    pub(crate) fn bytes(&self) -> usize {
        self.registers.capacity() + 2 * size_of::<u32>() * self.coupons.len()
    }

    fn is_empty(&self) -> bool {
        self.coupons.is_empty() && self.registers.is_empty()
    }

    fn insert(&mut self, coupon: u32) {
        match self.registers.get_mut((coupon >> COUNT_BITS) as usize % REGISTERS) {
            Some(register) => *register = (coupon as u8 & MAX_COUNT).max(*register),
            None if self.coupons.insert(coupon) && self.coupons.len() > MAX_COUPONS => self.make_dense(),
            None => {}
        }
    }

    fn make_dense(&mut self) {
        self.registers.resize(REGISTERS, 0);
        std::mem::take(&mut self.coupons).into_iter().for_each(|coupon| self.insert(coupon));
    }
}
