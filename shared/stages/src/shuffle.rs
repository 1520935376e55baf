//! Making partitions of the exchanges that a branch reads, now that their sizes are known.

use std::ops::Range;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::branches::{Branch, Leaf};
use crate::exchange::Spread;
use crate::pieces::{Output, Piece, Portion, Volume};
use crate::{Sizing, places};

/// With more, pieces would be too small to be worth their requests. Partitions that are then too large are divided.
const MOST_CELLS: u64 = 16_000;
/// Each part reads all of a slot again, and one key is never parted, so many parts would do more harm than good.
const MOST_PARTS_BY_HASH: u64 = 4;

/// The rows of one partition: a portion for each of the branch's leaves.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Unit(pub Vec<Portion>);

/// What a partition or a task has too little of.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lack {
    Memory,
    Time,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub work: u64,
    pub held: u64,
}

pub(crate) enum Part {
    /// All rows with these places. It may be joined with the next one.
    Cell(Range<u64>),
    Unit(Unit),
}

/// A branch whose leaves read `outputs`.
pub(crate) struct Shuffle<'a> {
    pub branch: &'a Branch,
    pub outputs: Vec<&'a Output>,
    pub folder: &'a str,
}

impl Shuffle<'_> {
    /// How many partitions it takes to keep `tasks` busy, and each partition within its memory.
    pub fn partitions(&self, tasks: usize, sizing: &Sizing) -> u64 {
        let Load { held, .. } = load(self.branch, self.outputs.iter().map(|output| output.volume()));
        held.div_ceil(sizing.held_bytes).clamp(1, MOST_CELLS).next_multiple_of(tasks as u64)
    }

    /// At least one part. None is much more work than `task_bytes`, unless it cannot be divided.
    pub fn parts(&self, tasks: usize, task_bytes: u64, sizing: &Sizing) -> Vec<(Part, Load)> {
        let of_unit = |unit: Unit| (unit.load(self.branch), unit);
        let units = |units: Vec<Unit>| units.into_iter().map(of_unit).map(|(load, unit)| (Part::Unit(unit), load));
        let largest = self.outputs.iter().max_by_key(|output| output.volume().bytes);
        let slots = largest.map_or(1, |output| output.slots.max(1));
        let cells = match self.branch.readers()[0].spread {
            Spread::Hash(_) => self.partitions(tasks, sizing).next_multiple_of(slots.into()) as u32,
            Spread::Range { .. } => slots,
            Spread::Runs | Spread::Heap => {
                return units(self.unit(places::ALL).divide(self.branch, tasks, Lack::Time, false)).collect();
            }
        };
        let volumes = self.outputs.iter().map(|output| by_cell(output, cells)).collect_vec();
        let mut parts = Vec::new();
        for cell in 0..cells {
            let places = places::of(cell..cell + 1, cells);
            let load = load(self.branch, volumes.iter().map(|volumes| volumes[cell as usize]));
            let (for_memory, for_time) = (load.held.div_ceil(sizing.held_bytes), load.work.div_ceil(task_bytes));
            // Chance alone makes some cells somewhat larger than others, and small ones much larger.
            if load.held > sizing.held_bytes + sizing.held_bytes / 2 {
                let ways = for_memory.max(for_time) as usize;
                parts.extend(units(self.unit(places).divide(self.branch, ways, Lack::Memory, false)));
            } else if for_time > 2
                && load.work > sizing.task_bytes / 32
                && let Some(spread) =
                    self.unit(places.clone()).by_rows(self.branch, for_time as usize, Lack::Time, false)
            {
                parts.extend(units(spread));
            } else if load.work > 0 {
                parts.push((Part::Cell(places), load));
            }
        }
        if parts.is_empty() {
            parts.push((Part::Cell(places::ALL), Load::default()));
        }
        parts
    }

    /// The partitions of a task that has `parts`. Neighbouring cells are put together as far as memory allows.
    pub fn units(&self, parts: impl Iterator<Item = (Part, Load)>, sizing: &Sizing) -> Vec<Unit> {
        let joined = parts.coalesce(|first, second| match (&first, &second) {
            ((Part::Cell(a), a_load), (Part::Cell(b), b_load)) if a_load.held + b_load.held <= sizing.held_bytes => {
                let load = Load { work: a_load.work + b_load.work, held: a_load.held + b_load.held };
                Ok((Part::Cell(a.start..b.end), load))
            }
            _ => Err((first, second)),
        });
        let unit = |(part, _)| match part {
            Part::Cell(places) => self.unit(places),
            Part::Unit(unit) => unit,
        };
        joined.map(unit).collect()
    }

    fn unit(&self, places: Range<u64>) -> Unit {
        Unit(self.outputs.iter().map(|output| output.portion(self.folder, places.clone())).collect())
    }
}

impl Unit {
    pub fn load(&self, branch: &Branch) -> Load {
        load(branch, self.0.iter().map(Portion::volume))
    }

    /// Up to `ways` partitions that together give the same rows, and at least one. With `insists`, dividing by key has
    /// been tried and was no help.
    pub fn divide(self, branch: &Branch, ways: usize, lack: Lack, insists: bool) -> Vec<Self> {
        self.by_rows(branch, ways, lack, insists).unwrap_or_else(|| self.by_keys(branch, ways))
    }

    /// If one leaf has most of what there is too much of, as it has with a hot key, each part gets some of its rows and
    /// all of the other leaves'.
    fn by_rows(&self, branch: &Branch, ways: usize, lack: Lack, insists: bool) -> Option<Vec<Self>> {
        let weigh = |(portion, leaf): (&Portion, &Leaf)| match lack {
            Lack::Memory if branch.leaves.iter().any(|leaf| leaf.is_held) => {
                u64::from(leaf.is_held) * portion.volume().held()
            }
            _ => portion.volume().work(),
        };
        let weights = self.0.iter().zip(&branch.leaves).map(weigh).collect_vec();
        // A shuffle that feeds no join is there for the sake of something else that needs equal keys together.
        let may_part_keys = branch.readers()[0].spread == Spread::Heap || branch.leaves.len() > 1;
        let divisible = (0..weights.len()).filter(|at| may_part_keys && branch.leaves[*at].is_divisible);
        let heavy = divisible.max_by_key(|at| weights[*at]).filter(|at| weights[*at] > 0)?;
        let with = |part: Portion| {
            let mut portions = self.0[..heavy].to_vec();
            portions.push(part);
            portions.extend_from_slice(&self.0[heavy + 1..]);
            Self(portions)
        };
        (insists || 4 * weights[heavy] >= 3 * weights.iter().sum::<u64>())
            .then(|| self.0[heavy].in_parts(ways).into_iter().map(with).collect())
    }

    fn by_keys(self, branch: &Branch, ways: usize) -> Vec<Self> {
        let Range { start, end } = self.0[0].places;
        let ways = (ways as u64).min(MOST_PARTS_BY_HASH).min(end - start);
        let edge = |at: u64| start + (end - start) * at / ways;
        let part = |at| Self(self.0.iter().map(|portion| portion.within(edge(at)..edge(at + 1))).collect());
        let has_rows = |unit: &Self| unit.0.iter().any(|portion| !portion.pieces.is_empty());
        match matches!(branch.readers()[0].spread, Spread::Hash(_)) && has_rows(&self) {
            true => (0..ways).map(part).filter(has_rows).collect(),
            false => vec![self],
        }
    }
}

/// `volumes` has one for each of the branch's leaves.
fn load(branch: &Branch, volumes: impl Iterator<Item = Volume>) -> Load {
    volumes.zip(&branch.leaves).fold(Load::default(), |sum, (volume, leaf)| Load {
        work: sum.work + volume.work(),
        held: sum.held + if leaf.is_held { volume.held() } else { 0 },
    })
}

fn by_cell(output: &Output, cells: u32) -> Vec<Volume> {
    let mut volumes = vec![Volume::default(); cells as usize];
    for pieces in output.pieces.chunk_by(|a, b| a.slot == b.slot) {
        let (slot, volume): (_, Volume) = (pieces[0].slot, pieces.iter().map(Piece::volume).sum());
        for cell in places::slots(&places::of(slot..slot + 1, output.slots), cells) {
            let share = volume.times(places::share(slot, output.slots, &places::of(cell..cell + 1, cells)));
            volumes[cell as usize] = [volumes[cell as usize], share].into_iter().sum();
        }
    }
    volumes
}
