//! About how many different values a column has, for the planner.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// So few keep a manifest small. The standard error is 13%, which is close enough to order joins.
const REGISTERS: usize = 64;

/// A HyperLogLog sketch. A hash's low bits choose a register, which keeps the greatest rank: one more than the hash's
/// leading zeros.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Bytes", into = "Bytes")]
pub struct Distinct([u8; REGISTERS]);

impl Distinct {
    pub fn of(hashes: impl IntoIterator<Item = u64>) -> Self {
        let mut ranks = [0; REGISTERS];
        for hash in hashes {
            let (register, rank) = (&mut ranks[hash as usize % REGISTERS], hash.leading_zeros() as u8 + 1);
            if rank > *register {
                *register = rank;
            }
        }
        Self(ranks)
    }

    pub fn include(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own = other.max(*own));
    }

    pub fn count(&self) -> f64 {
        const BIAS: f64 = 0.709;
        let (registers, empty) = (REGISTERS as f64, self.0.iter().filter(|rank| **rank == 0).count() as f64);
        let raw = BIAS * registers * registers / self.0.iter().map(|&rank| 0.5f64.powi(rank.into())).sum::<f64>();
        // Few values are better counted by the registers that they have missed.
        if raw <= 2.5 * registers && empty > 0.0 { registers * (registers / empty).ln() } else { raw }
    }
}

/// The ranks or, if that is shorter, each register that is in use and its rank.
impl From<Distinct> for Bytes {
    fn from(Distinct(ranks): Distinct) -> Self {
        let pairs: Vec<u8> = (0..).zip(ranks).filter(|(_, rank)| *rank > 0).flat_map(<[u8; 2]>::from).collect();
        if pairs.len() < REGISTERS { pairs.into() } else { Bytes::copy_from_slice(&ranks) }
    }
}

impl From<Bytes> for Distinct {
    fn from(bytes: Bytes) -> Self {
        Self(bytes[..].try_into().unwrap_or_else(|_| {
            let mut ranks = [0; REGISTERS];
            bytes.as_chunks().0.iter().for_each(|&[register, rank]| ranks[usize::from(register) % REGISTERS] = rank);
            ranks
        }))
    }
}
