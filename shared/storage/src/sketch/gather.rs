//! Merging packs, so that a look-up has few to ask.
//!
//! A pack is merged with all lighter ones once they together weigh as much as it does. So a table's packs double in
//! weight from one to the next, and a sketch is copied at most once for each doubling.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mayfly_catalog::{Changes, DataFile, Result, Sketches, Slot, Store, TableId};

use super::block::BLOCK_BYTES;
use super::pack::{EXTENSION, Pack, Sketch, extent, is_lost, unstripe, write_pack};
use super::probe::SMALL_PACK_BYTES;

/// Moving a file's sketches means writing its manifest entry again, which counts as this many bytes.
const ENTRY_WEIGHT: u64 = 4 << 10;
/// A table of up to this many files keeps one pack, while that is small.
const SMALL_TABLE_FILES: usize = 32;
/// Elsewhere fewer packs than this are left alone, so that most commits merge nothing.
const FEWEST_PACKS: usize = 4;
const READS_AT_ONCE: u64 = 32;

/// Limits on merging.
#[derive(Clone, Copy, Debug)]
pub struct Gathering {
    /// The size of a merged pack. Merging takes twice as much memory.
    pack_bytes: u64,
    pack_files: usize,
    merged_packs: usize,
}

/// Whether VACUUM would leave a table of these files with fewer or smaller packs.
pub fn sketches_are_scattered(files: &[Arc<DataFile>]) -> bool {
    !Gathering::UPKEEP.choose(files, true).is_empty()
}

impl Gathering {
    /// What a commit does besides its own work.
    pub const COMMIT: Self = Self { pack_bytes: 128 << 20, pack_files: 1024, merged_packs: 4 };
    pub const UPKEEP: Self = Self { pack_bytes: 256 << 20, pack_files: 8192, merged_packs: 16 };

    /// A commit looks at this many of the table's newest files, and at more until it has seen enough.
    pub const FIRST_LOOK_FILES: usize = SMALL_TABLE_FILES;
    pub const LAST_LOOK_FILES: usize = 2 * Self::COMMIT.pack_files;

    /// Whether no pack is likely to be due among the files that are older than these.
    pub fn has_seen_enough(seen: &[Arc<DataFile>]) -> bool {
        let packs = packs_of(seen);
        let total: u64 = packs.iter().map(Held::weight).sum();
        // Packs get heavier with age. None behind the oldest in sight is due, unless that one is.
        matches!(&packs[..], [oldest, _, ..] if 2 * oldest.weight() > total || Self::COMMIT.is_full(oldest))
    }

    /// Merges the packs that are due, and notes the moves in `changes`. `files` are the table's newest, oldest first,
    /// and `whole` if they are all.
    pub async fn gather(
        &self,
        store: &Store,
        table: TableId,
        files: &[Arc<DataFile>],
        whole: bool,
        changes: &mut Changes,
    ) -> Result<()> {
        for packs in self.choose(files, whole) {
            let reads: Vec<_> = packs.iter().map(|pack| pack.read(store)).collect();
            let largest = packs.iter().map(|pack| pack.stored_bytes).max().unwrap_or(1);
            let at_once = (self.pack_bytes / largest).clamp(1, READS_AT_ONCE);
            let read: Vec<_> = stream::iter(reads).buffered(at_once as usize).try_collect().await?;
            // With all but one lost, there is nothing to gain.
            if packs.len() > 1 && read.iter().filter(|members| !members.is_empty()).count() < 2 {
                continue;
            }
            let (keys, sketches): (Vec<_>, Vec<_>) = read.into_iter().flatten().unzip();
            if !keys.is_empty() {
                let key = changes.stamp().data_key(table, EXTENSION);
                let (content, placed) = write_pack(&key, &sketches);
                store.add(&key, content).await?;
                keys.iter().zip(placed).for_each(|(file, sketches)| changes.move_sketches(table, file, sketches));
            }
        }
        Ok(())
    }

    /// The groups of packs that should each become one.
    fn choose<'a>(&self, files: &'a [Arc<DataFile>], whole: bool) -> Vec<Vec<Held<'a>>> {
        let mut packs = packs_of(files);
        if whole && files.len() <= SMALL_TABLE_FILES && packs.len() > 1 {
            let bytes: u64 = packs.iter().map(|pack| pack.live_bytes).sum();
            if bytes <= SMALL_PACK_BYTES / 4 * 3 && !packs.iter().any(|pack| self.is_full(pack)) {
                return vec![packs];
            }
        }
        // The oldest may have more members than are in sight.
        packs.drain(..usize::from(!whole).min(packs.len()));
        packs.retain(|pack| !self.is_full(pack));
        packs.sort_by_key(Held::weight);
        let lighter = packs.iter().scan(0, |sum, pack| Some(std::mem::replace(sum, *sum + pack.weight())));
        let due = lighter.zip(&packs).positions(|(lighter, pack)| pack.weight() <= lighter).last();
        let mut rest = packs.split_off(due.map(|last| last + 1).filter(|count| *count >= FEWEST_PACKS).unwrap_or(0));

        let mut groups: Vec<Vec<Held>> = Vec::new();
        let (mut bytes, mut members) = (0, 0);
        for pack in packs {
            (bytes, members) = (bytes + pack.live_bytes, members + pack.files.len());
            match groups.last_mut() {
                Some(group) if bytes <= self.pack_bytes && members <= self.pack_files => group.push(pack),
                _ => {
                    (bytes, members) = (pack.live_bytes, pack.files.len());
                    groups.push(vec![pack]);
                }
            }
        }
        groups.retain(|group| group.len() > 1);
        // A pack that mostly serves files which are gone is copied, so that garbage collection can take it.
        rest.retain(|pack| whole && pack.stored_bytes > SMALL_PACK_BYTES.max(3 * pack.live_bytes));
        groups.into_iter().chain(rest.into_iter().map(|pack| vec![pack])).take(self.merged_packs).collect()
    }

    fn is_full(&self, pack: &Held) -> bool {
        2 * pack.live_bytes > self.pack_bytes
            || 2 * pack.files.len() > self.pack_files
            || pack.stored_bytes > 2 * self.pack_bytes
    }
}

/// A pack, as far as some of a table's files use it.
struct Held<'a> {
    key: &'a str,
    files: Vec<(&'a DataFile, &'a [Slot])>,
    live_bytes: u64,
    stored_bytes: u64,
}

impl Held<'_> {
    fn weight(&self) -> u64 {
        self.live_bytes + ENTRY_WEIGHT * self.files.len() as u64
    }

    /// Each file's key and sketches. A lost pack gives none: it stays where it is, for `mayfly check` to report.
    async fn read(&self, store: &Store) -> Result<Vec<(String, Vec<Sketch>)>> {
        let range = extent(self.files.iter().flat_map(|(_, slots)| *slots));
        match Pack::read(store, self.key, range).await.and_then(|pack| self.unpack(&pack)) {
            Err(error) if is_lost(&error) => Ok(Vec::new()),
            outcome => outcome,
        }
    }

    fn unpack(&self, pack: &Pack) -> Result<Vec<(String, Vec<Sketch>)>> {
        let (mut sections, mut members) = (BTreeMap::new(), Vec::new());
        for (file, slots) in &self.files {
            let column_ids: BTreeMap<_, _> = file.columns.iter().map(|each| (each.field_id, each.column_id)).collect();
            let mut sketches = Vec::new();
            for slot @ &Slot { field_id, kind, section, .. } in *slots {
                let stripes = match sections.entry(section) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => entry.insert(pack.stripes(section)?),
                };
                let column_id = column_ids.get(&field_id).copied().unwrap_or_default();
                sketches.push(Sketch { column_id, field_id, kind, blocks: unstripe(slot, stripes) });
            }
            members.push((file.key.clone(), sketches));
        }
        Ok(members)
    }
}

/// In the order of their oldest files.
fn packs_of(files: &[Arc<DataFile>]) -> Vec<Held<'_>> {
    let (mut packs, mut places) = (Vec::new(), BTreeMap::new());
    for file in files {
        let Some(Sketches { key, slots }) = &file.sketches else { continue };
        let place = *places.entry(key).or_insert_with(|| {
            packs.push(Held { key, files: Vec::new(), live_bytes: 0, stored_bytes: 0 });
            packs.len() - 1
        });
        let pack = &mut packs[place];
        pack.files.push((file, slots));
        pack.live_bytes += slots.iter().map(|slot| u64::from(slot.blocks) * BLOCK_BYTES as u64).sum::<u64>();
        pack.stored_bytes = pack.stored_bytes.max(extent(slots.iter()).end);
    }
    packs
}
