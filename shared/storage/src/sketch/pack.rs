//! Packs: laying sketches out in stripes, and reading them back.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::Bytes;
use mayfly_catalog::{Error, Result, Section, SketchKind, Sketches, Slot, SqlState, Store, checksum};
use twox_hash::XxHash3_64;

use super::block::{BLOCK_BYTES, Block, part_of};
use crate::verify::READ_BYTES;

pub(crate) const EXTENSION: &str = "sketches";
const CHECKSUM_BYTES: usize = 8;
/// A smaller read is no faster.
const STRIPE_BLOCKS: u64 = 256;
/// A sketch repeats up to two blocks in each stripe, so a stripe has at least this many for each.
const STRIPE_BLOCKS_PER_SKETCH: u64 = 12;

/// One sketch of one column, in memory.
pub(crate) struct Sketch {
    /// Sketches of one column share a section.
    pub column_id: u32,
    pub field_id: u32,
    pub kind: SketchKind,
    pub blocks: Vec<Block>,
}

/// Reads every stripe of the pack `key` that holds a part of `slots`, and fails if one is damaged.
pub async fn verify_sketches(store: &Store, key: &str, slots: &[Slot]) -> Result<()> {
    for section in slots.iter().map(|slot| slot.section).collect::<BTreeSet<_>>() {
        let stripes: Vec<_> = (0..section.stripes).map(|number| section.stripe(number)).collect();
        for stripes in stripes.chunks(READ_BYTES.div_ceil(section.stripe_bytes.into()) as usize) {
            let pack = Pack::read(store, key, stripes[0].start..stripes[stripes.len() - 1].end).await?;
            stripes.iter().try_for_each(|stripe| pack.stripe(stripe.clone()).map(drop))?;
        }
    }
    Ok(())
}

/// The content of the pack `key`, and where each file's sketches are in it.
pub(crate) fn write_pack(key: &str, files: &[Vec<Sketch>]) -> (Bytes, Vec<Sketches>) {
    let mut sections: BTreeMap<_, Vec<(usize, &Sketch)>> = BTreeMap::new();
    for (file, sketches) in files.iter().enumerate() {
        sketches.iter().for_each(|each| sections.entry((each.kind, each.column_id)).or_default().push((file, each)));
    }
    let mut placed = vec![Sketches { key: key.to_owned(), slots: Vec::new() }; files.len()];
    let (mut layout, mut length) = (Vec::new(), 0);
    for members in sections.values() {
        let blocks: u64 = members.iter().map(|(_, sketch)| sketch.blocks.len() as u64).sum();
        let stripes = (blocks / STRIPE_BLOCKS.max(STRIPE_BLOCKS_PER_SKETCH * members.len() as u64)).max(1) as u32;
        let widths = members.iter().map(|(_, sketch)| width(sketch.blocks.len() as u32, stripes));
        let stripe_bytes = widths.clone().sum::<u32>() * BLOCK_BYTES as u32 + CHECKSUM_BYTES as u32;
        let (section, mut start) = (Section { offset: length, stripes, stripe_bytes }, 0);
        for (&(file, &Sketch { field_id, kind, ref blocks, .. }), width) in members.iter().zip(widths) {
            placed[file].slots.push(Slot { field_id, kind, blocks: blocks.len() as u32, section, start });
            start += width;
        }
        length = section.range().end;
        layout.push((stripes, members));
    }
    let mut content = Vec::with_capacity(length as usize);
    for (stripes, members) in layout {
        for stripe in 0..stripes {
            let offset = content.len();
            for (_, Sketch { blocks, .. }) in members {
                content.extend_from_slice(blocks[share(blocks.len() as u32, stripes, stripe)].as_flattened());
            }
            content.extend_from_slice(&seal(key, offset as u64, &content[offset..]));
        }
    }
    (content.into(), placed)
}

/// A range of a pack, not yet verified.
pub(super) struct Pack<'a> {
    store: &'a Store,
    key: &'a str,
    offset: u64,
    bytes: Bytes,
}

impl<'a> Pack<'a> {
    pub async fn read(store: &'a Store, key: &'a str, range: Range<u64>) -> Result<Self> {
        Ok(Self { store, key, offset: range.start, bytes: store.get_range(key, range).await? })
    }

    /// The verified blocks of the stripe that stands at `range`.
    pub fn stripe(&self, range: Range<u64>) -> Result<&[Block]> {
        let stripe = self.bytes.get((range.start - self.offset) as usize..(range.end - self.offset) as usize);
        match stripe.and_then(<[u8]>::split_last_chunk) {
            Some((blocks, stored)) if seal(self.key, range.start, blocks) == *stored => Ok(blocks.as_chunks().0),
            _ => {
                let (object, Range { start, end }) = (self.store.locate(self.key), range);
                let message = format!("{object} is damaged: bytes {start} to {end} fail their checksum");
                Err(Error::new(SqlState::DATA_CORRUPTED, format!("{message}; restore it from a backup")))
            }
        }
    }

    pub fn stripes(&self, section: Section) -> Result<Vec<&[Block]>> {
        (0..section.stripes).map(|number| self.stripe(section.stripe(number))).collect()
    }
}

/// Whether a failed read says that the pack is lost. Its files' rows are not, so statements go on without it.
pub(super) fn is_lost(error: &Error) -> bool {
    [SqlState::DATA_CORRUPTED, SqlState::UNDEFINED_FILE].contains(&error.state)
}

/// The least range of a pack that holds all sections of `slots`.
pub(super) fn extent<'a>(slots: impl Iterator<Item = &'a Slot>) -> Range<u64> {
    let ranges = slots.map(|slot| slot.section.range());
    ranges.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end)).unwrap_or_default()
}

/// The range of the stripe that answers for `hash`.
pub(super) fn stripe_for(slot: &Slot, hash: u64) -> Range<u64> {
    slot.section.stripe(part_of(hash, slot.section.stripes))
}

/// The sketch's block for `hash`, out of that stripe.
pub(super) fn block_for<'a>(slot: &Slot, hash: u64, stripe: &'a [Block]) -> &'a Block {
    let first = share(slot.blocks, slot.section.stripes, part_of(hash, slot.section.stripes)).start;
    &stripe[slot.start as usize + part_of(hash, slot.blocks) as usize - first]
}

/// A whole sketch, out of its section's stripes.
pub(super) fn unstripe(slot: &Slot, stripes: &[&[Block]]) -> Vec<Block> {
    let mut blocks = vec![[0; BLOCK_BYTES]; slot.blocks as usize];
    for (number, stripe) in (0..).zip(stripes) {
        let share = &mut blocks[share(slot.blocks, slot.section.stripes, number)];
        share.copy_from_slice(&stripe[slot.start as usize..][..share.len()]);
    }
    blocks
}

/// The blocks of a sketch that one stripe holds: all that its hashes can pick, and the same number in every stripe.
fn share(blocks: u32, stripes: u32, stripe: u32) -> Range<usize> {
    let width = width(blocks, stripes);
    let first = ((u64::from(stripe) * u64::from(blocks) / u64::from(stripes)) as u32).min(blocks - width);
    first as usize..(first + width) as usize
}

fn width(blocks: u32, stripes: u32) -> u32 {
    (blocks.div_ceil(stripes) + 1).min(blocks)
}

/// The seed ties a stripe to its place, so that a stripe of another pack does not pass for it.
fn seal(key: &str, offset: u64, blocks: &[u8]) -> [u8; CHECKSUM_BYTES] {
    XxHash3_64::oneshot_with_seed(checksum(key.as_bytes()) ^ offset, blocks).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stripe_holds_the_block_of_its_first_and_last_hash() {
        for (blocks, stripes) in itertools::iproduct!((1..70).chain([99_865]), (1..70).chain([390, 8_191])) {
            let first_hash = |stripe: u32| (u128::from(stripe) << 32).div_ceil(stripes.into()) << 32;
            for stripe in 0..stripes {
                for hash in [first_hash(stripe), first_hash(stripe + 1) - 1].map(|hash| hash as u64) {
                    assert_eq!(part_of(hash, stripes), stripe);
                    assert!(share(blocks, stripes, stripe).contains(&(part_of(hash, blocks) as usize)));
                }
            }
        }
    }
}
