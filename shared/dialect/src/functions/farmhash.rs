//! FarmHash's `Fingerprint64`. The `farmhash` crate gives other values for 128 bytes, 192, 256 and so on.

use std::num::Wrapping;

type Word = Wrapping<u64>;

const K0: Word = Wrapping(0xc3a5_c85c_97cb_3127);
const K1: Word = Wrapping(0xb492_b66f_be98_f273);
const K2: Word = Wrapping(0x9ae1_6a3b_2f90_404f);
const BLOCK_BYTES: usize = 64;

pub(super) fn fingerprint64(bytes: &[u8]) -> u64 {
    let (length, size) = (bytes.len(), Wrapping(bytes.len() as u64));
    let factor = K2 + (size << 1);
    let (word, from_end) = (|at| read(bytes, at, 8), |back| read(bytes, length - back, 8));
    let ends = |first: Word| {
        let (second, last) = (word(8), from_end(8) * factor);
        let spread = turn(first + second, 43) + turn(last, 30) + from_end(16) * K2;
        (spread, mix(spread, first + turn(second + K2, 18) + last, factor))
    };
    let hash = match length {
        0 => K2,
        1..4 => {
            let [first, middle, last] = [0, length / 2, length - 1].map(|at| read(bytes, at, 1));
            fold(((first + (middle << 8)) * K2) ^ ((size + (last << 2)) * K0)) * K2
        }
        4..8 => mix(size + (read(bytes, 0, 4) << 3), read(bytes, length - 4, 4), factor),
        8..=16 => {
            let (first, last) = (word(0) + K2, from_end(8));
            mix(turn(last, 37) * factor + first, (turn(first, 25) + last) * factor, factor)
        }
        17..=32 => ends(word(0) * K1).1,
        33..=BLOCK_BYTES => {
            let first = word(0) * K2;
            let (spread, mixed) = ends(first);
            let (third, fourth) = (word(16) * factor, word(24));
            let (early, late) = ((spread + from_end(32)) * factor, (mixed + from_end(24)) * factor);
            mix(turn(third + fourth, 43) + turn(early, 30) + late, third + turn(fourth + first, 18) + early, factor)
        }
        _ => long(bytes),
    };
    hash.0
}

#[derive(Default)]
struct State {
    x: Word,
    y: Word,
    z: Word,
    v: [Word; 2],
    w: [Word; 2],
}

/// The last block overlaps the one before it, and is taken with other factors.
fn long(bytes: &[u8]) -> Word {
    const SEED: Word = Wrapping(81);
    let y = SEED * K1 + Wrapping(113);
    let z = fold(y * K2 + Wrapping(113)) * K2;
    let mut state = State { x: SEED * K2 + read(bytes, 0, 8), y, z, ..State::default() };
    let last = bytes.len() - 1;
    bytes[..last].chunks_exact(BLOCK_BYTES).for_each(|block| state.take(block, K1, Wrapping(1)));
    let factor = K1 + ((state.z & Wrapping(0xff)) << 1);
    state.w[0] += (last % BLOCK_BYTES) as u64;
    state.v[0] += state.w[0];
    state.w[0] += state.v[0];
    state.take(&bytes[bytes.len() - BLOCK_BYTES..], factor, Wrapping(9));
    let State { x, y, z, v, w } = state;
    mix(mix(v[0], w[0], factor) + fold(y) * K0 + z, mix(v[1], w[1], factor) + x, factor)
}

impl State {
    fn take(&mut self, block: &[u8], factor: Word, weight: Word) {
        let (word, Self { x, y, z, v, w }) = (|at| read(block, at, 8), &*self);
        let half = |at: usize, low: Word, high: Word| {
            let start = low + word(at);
            let sum = start + word(at + 8) + word(at + 16);
            [sum + word(at + 24), turn(high + start + word(at + 24), 21) + turn(sum, 44) + start]
        };
        let x = (turn(x + y + v[0] + word(8), 37) * factor) ^ (w[1] * weight);
        let y = turn(y + v[1] + word(48), 42) * factor + v[0] * weight + word(40);
        let z = turn(z + w[0], 33) * factor;
        *self = Self { x: z, y, z: x, v: half(0, v[1] * factor, x + w[0]), w: half(32, z + w[1], y + word(16)) };
    }
}

fn read(bytes: &[u8], at: usize, count: usize) -> Word {
    let mut word = [0; 8];
    word[..count].copy_from_slice(&bytes[at..at + count]);
    Wrapping(u64::from_le_bytes(word))
}

fn turn(word: Word, bits: u32) -> Word {
    Wrapping(word.0.rotate_right(bits))
}

fn fold(word: Word) -> Word {
    word ^ (word >> 47)
}

fn mix(a: Word, b: Word, factor: Word) -> Word {
    fold((b ^ fold((a ^ b) * factor)) * factor) * factor
}
