//! Columns at their narrowest width.

use std::ops::{Range, Rem};

use crate::lanes::{BLOCK, Buffer, Lane, Vector, Width, with_lane};
use crate::simd::{moves, vectorized};
use crate::{InstructionSet, Rows};

/// The values of one column in one row group.
///
/// Integers, decimals, dates, timestamps, booleans and dictionary codes are all held as `base + step × lane`, in the
/// narrowest unsigned lane that spans them. The lane of a NULL is zero, so every lane is within the column's range.
#[derive(Clone, Debug)]
pub struct Column {
    lanes: Buffer,
    valid: Option<Buffer>,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    /// Lanes run from 0 to `top`.
    Integer { base: i128, step: u64, top: u64 },
    /// No value is larger in magnitude than `bound`, which is infinite if any value is infinite or NaN.
    Float { bound: f64 },
}

/// A function given by its results: entry `i` is the result for `first + i × step`. If the argument can be NULL, one
/// more entry at the end is the result for NULL.
#[derive(Clone, Debug)]
pub struct Table {
    pub first: i128,
    pub step: u64,
    pub entries: Column,
}

impl Column {
    pub fn from_integers(set: InstructionSet, values: &[i64]) -> Column {
        let (min, max) = vectorized!(set, values.iter().fold((i64::MAX, i64::MIN), |(a, b), &v| (a.min(v), b.max(v))));
        let (min, top) = if values.is_empty() { (0, 0) } else { (min, max.abs_diff(min)) };
        let mut lanes = Buffer::zeroed(Width::of(top), values.len());
        with_lane!(Width::of(top), T => {
            moves::affine::<u64, T>(set, bytemuck::cast_slice(values), 1, min.wrapping_neg() as u64, lanes.lanes_mut())
        });
        Column { lanes, valid: None, kind: Kind::Integer { base: min.into(), step: 1, top } }
    }

    /// Also divides out the greatest common step, which is worth its cost for a few values, such as a dictionary's.
    /// `None` if the values are too far apart for 64-bit lanes.
    pub fn from_wide_integers(values: &[i128]) -> Option<Column> {
        let base = values.iter().copied().min().unwrap_or(0);
        u64::try_from(values.iter().copied().max().unwrap_or(0).abs_diff(base)).ok()?;
        let offsets = || values.iter().map(|value| value.abs_diff(base) as u64);
        let step = offsets().fold(0, |step, offset| if step == 1 { 1 } else { gcd(offset, step) }).max(1);
        let top = offsets().max().unwrap_or(0) / step;
        let mut lanes = Buffer::zeroed(Width::of(top), values.len());
        with_lane!(Width::of(top), T => {
            for (lane, offset) in lanes.lanes_mut::<T>().iter_mut().zip(offsets()) {
                *lane = T::of(if step == 1 { offset } else { offset / step });
            }
        });
        Some(Column { lanes, valid: None, kind: Kind::Integer { base, step, top } })
    }

    pub fn from_doubles(set: InstructionSet, values: &[f64]) -> Column {
        let magnitude = vectorized!(set, values.iter().fold(0, |max, value| value.abs().to_bits().max(max)));
        let mut lanes = Buffer::zeroed(Width::U64, values.len());
        lanes.lanes_mut().copy_from_slice(values);
        Column { lanes, valid: None, kind: Kind::Float { bound: f64::from_bits(magnitude.min(INFINITY_BITS)) } }
    }

    pub fn from_singles(set: InstructionSet, values: &[f32]) -> Column {
        let magnitude = vectorized!(set, values.iter().fold(0, |max, value| value.abs().to_bits().max(max)));
        let mut lanes = Buffer::zeroed(Width::U32, values.len());
        lanes.lanes_mut().copy_from_slice(values);
        let bound = f32::from_bits(magnitude.min(f32::INFINITY.to_bits())).into();
        Column { lanes, valid: None, kind: Kind::Float { bound } }
    }

    /// Codes into a dictionary of `entries` entries. `None` if one is out of range.
    pub fn from_codes(set: InstructionSet, codes: &[u32], entries: usize) -> Option<Column> {
        let top = u64::from(highest_code(set, codes, entries)?);
        let mut lanes = Buffer::zeroed(Width::of(top), codes.len());
        with_lane!(Width::of(top), T => moves::affine::<u32, T>(set, codes, 1, 0, lanes.lanes_mut()));
        Some(Column { lanes, valid: None, kind: Kind::Integer { base: 0, step: 1, top } })
    }

    /// Flags that are 1 in the rows `kept`, or with `None` in all, but for those `cleared`.
    pub fn flags(rows: usize, kept: Option<&[u32]>, cleared: impl Iterator<Item = Range<usize>>) -> Column {
        let mut lanes = Buffer::zeroed(Width::U8, rows);
        let flags = lanes.lanes_mut::<u8>();
        match kept {
            Some(kept) => kept.iter().for_each(|&row| flags[row as usize] = 1),
            None => flags.fill(1),
        }
        cleared.for_each(|run| flags[run].fill(0));
        Column { lanes, valid: None, kind: Kind::Integer { base: 0, step: 1, top: 1 } }
    }

    /// The values at `codes`, of a column without NULLs. `None` if a code is out of range.
    pub fn take(&self, set: InstructionSet, codes: &[u32]) -> Option<Column> {
        highest_code(set, codes, self.len())?;
        let entries = self.vector();
        let mut lanes = Buffer::zeroed(entries.width, codes.len());
        if entries.width == Width::U8 && entries.len() <= moves::SHUFFLE_ENTRIES {
            let mut narrow = [0; BLOCK];
            for (codes, out) in codes.chunks(BLOCK).zip(lanes.lanes_mut().chunks_mut(BLOCK)) {
                moves::affine::<u32, u8>(set, codes, 1, 0, &mut narrow);
                moves::gather_bytes(set, entries.lanes(), &narrow[..codes.len()], out);
            }
        } else {
            with_lane!(entries.width, T => moves::gather::<u32, T>(entries.lanes(), codes, lanes.lanes_mut()));
        }
        Some(Column { lanes, valid: None, kind: self.kind })
    }

    /// Spreads the values over the rows that are `valid`, of which there must be as many; the others become NULL.
    pub fn with_nulls(self, valid: &[bool]) -> Column {
        if valid.len() == self.len() {
            return self;
        }
        let dense = self.vector();
        let mut lanes = Buffer::zeroed(dense.width, valid.len());
        with_lane!(dense.width, T => moves::spread::<T>(dense.lanes(), valid, lanes.lanes_mut()));
        let mut flags = Buffer::zeroed(Width::U8, valid.len());
        flags.lanes_mut::<u8>().copy_from_slice(bytemuck::cast_slice(valid));
        Column { lanes, valid: Some(flags), kind: self.kind }
    }

    /// The values of some rows, or `None` for a column of floats. That of a NULL is the column's least.
    #[inline]
    pub fn integers<T>(&self, rows: &Rows, convert: impl Fn(i128) -> T) -> Option<Vec<T>> {
        let Kind::Integer { base, step, .. } = self.kind else { return None };
        Some(match step {
            1 => read(self.vector(), rows, |lane| convert(base + i128::from(lane))),
            _ => read(self.vector(), rows, |lane| convert(base + i128::from(step * lane))),
        })
    }

    /// The values of some rows, or `None` for a column of integers.
    #[inline]
    pub fn floats<T>(&self, rows: &Rows, convert: impl Fn(f64) -> T) -> Option<Vec<T>> {
        let Kind::Float { .. } = self.kind else { return None };
        Some(match self.vector().width {
            Width::U64 => read(self.vector(), rows, |bits| convert(f64::from_bits(bits))),
            _ => read(self.vector(), rows, |bits| convert(f32::from_bits(bits as u32).into())),
        })
    }

    /// Which of some rows are not NULL, if the column has any NULL.
    pub fn present(&self, rows: &Rows) -> Option<Vec<bool>> {
        Some(read(self.validity()?, rows, |flag| flag == 1))
    }

    pub fn len(&self) -> usize {
        self.vector().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn has_nulls(&self) -> bool {
        self.valid.is_some()
    }

    /// Memory held.
    pub fn bytes(&self) -> usize {
        size_of::<Column>() + self.lanes.bytes() + self.valid.as_ref().map_or(0, Buffer::bytes)
    }

    /// The least and the greatest value of an integer column, and a step that leads from the least to every value.
    pub fn range(&self) -> Option<(i128, i128, u64)> {
        match self.kind {
            Kind::Integer { base, step, top } => Some((base, base + i128::from(step * top), step)),
            Kind::Float { .. } => None,
        }
    }

    pub(crate) fn vector(&self) -> Vector<'_> {
        self.lanes.vector()
    }

    pub(crate) fn validity(&self) -> Option<Vector<'_>> {
        self.valid.as_ref().map(Buffer::vector)
    }
}

const INFINITY_BITS: u64 = f64::INFINITY.to_bits();

#[inline]
fn read<T>(vector: Vector, rows: &Rows, convert: impl Fn(u64) -> T) -> Vec<T> {
    with_lane!(vector.width, L => {
        let lanes = vector.lanes::<L>();
        match rows {
            Rows::Run(run) => lanes[run.clone()].iter().map(|lane| convert(lane.wide())).collect(),
            Rows::Picked(picked) => picked.iter().map(|&row| convert(lanes[row as usize].wide())).collect(),
        }
    })
}

fn highest_code(set: InstructionSet, codes: &[u32], entries: usize) -> Option<u32> {
    let highest = vectorized!(set, codes.iter().fold(0, |max, &code| code.max(max)));
    (codes.is_empty() || (highest as usize) < entries).then_some(highest)
}

pub(crate) fn gcd<T: Copy + Default + PartialEq + Rem<Output = T>>(mut a: T, mut b: T) -> T {
    while b != T::default() {
        (a, b) = (b, a % b);
    }
    a
}
