//! Where a stage's rows are, and which of them a partition reads.

use std::iter::Sum;
use std::ops::Range;

use mayfly_catalog::Span;
use serde::{Deserialize, Serialize};

use crate::places;

/// What a hash table adds to each row.
const ENTRY_BYTES: u64 = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    pub rows: u64,
    /// In memory.
    pub bytes: u64,
    pub stored_bytes: u64,
}

/// An Arrow IPC stream with rows of one slot. There may be a million, so it is stored without names.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "[u64; 8]", into = "[u64; 8]")]
pub(crate) struct Piece {
    pub slot: u32,
    pub object: u64,
    pub span: Span,
    /// Those that are to be read.
    pub rows: Range<u64>,
    /// Their size in memory.
    pub bytes: u64,
}

/// What a task has written, or all tasks of a stage. Once the stage is done the pieces are in the order of their slots.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Output {
    pub slots: u32,
    pub objects: u64,
    pub pieces: Vec<Piece>,
}

/// The rows of `pieces` that are in `places`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Portion {
    pub folder: String,
    pub slots: u32,
    pub places: Range<u64>,
    pub pieces: Vec<Piece>,
}

impl Volume {
    /// The size of a table's files that would give as much work.
    pub(crate) fn work(self) -> u64 {
        self.bytes.max(self.rows).div_ceil(2)
    }

    /// The memory that a hash table of the rows takes.
    pub(crate) fn held(self) -> u64 {
        self.bytes + ENTRY_BYTES * self.rows
    }

    /// Some rows never round to none.
    pub(crate) fn times(self, (part, whole): (u64, u64)) -> Self {
        let scale = |value: u64| (u128::from(value) * u128::from(part)).div_ceil(whole.into()) as u64;
        Self { rows: scale(self.rows), bytes: scale(self.bytes), stored_bytes: scale(self.stored_bytes) }
    }
}

impl Sum for Volume {
    fn sum<I: Iterator<Item = Self>>(volumes: I) -> Self {
        volumes.fold(Self::default(), |sum, each| Self {
            rows: sum.rows + each.rows,
            bytes: sum.bytes + each.bytes,
            stored_bytes: sum.stored_bytes + each.stored_bytes,
        })
    }
}

impl Piece {
    pub fn volume(&self) -> Volume {
        Volume { rows: self.rows.end - self.rows.start, bytes: self.bytes, stored_bytes: self.span.length }
    }
}

impl From<Piece> for [u64; 8] {
    fn from(Piece { slot, object, span, rows, bytes }: Piece) -> Self {
        [slot.into(), object, span.offset, span.length, span.checksum, rows.start, rows.end, bytes]
    }
}

impl From<[u64; 8]> for Piece {
    fn from([slot, object, offset, length, checksum, first, end, bytes]: [u64; 8]) -> Self {
        Self { slot: slot as u32, object, span: Span { offset, length, checksum }, rows: first..end, bytes }
    }
}

impl Output {
    pub fn volume(&self) -> Volume {
        self.pieces.iter().map(Piece::volume).sum()
    }

    /// Adds a task's output. Its slots are the stage's or, if they are `runs`, further ones.
    pub fn include(&mut self, task: Self, runs: bool) {
        let first = if runs { self.slots } else { 0 };
        self.pieces.extend(task.pieces.into_iter().map(|piece| Piece { slot: first + piece.slot, ..piece }));
        (self.slots, self.objects) = (first + task.slots, self.objects + task.objects);
    }

    pub fn portion(&self, folder: &str, places: Range<u64>) -> Portion {
        let slots = places::slots(&places, self.slots);
        let first_of = |slot| self.pieces.partition_point(|piece| piece.slot < slot);
        let mut pieces = self.pieces[first_of(slots.start)..first_of(slots.end)].to_vec();
        if slots.len() > 1 {
            // An object has its slots in order, so one request fetches them all.
            pieces.sort_unstable_by_key(|piece| (piece.object, piece.span.offset));
        }
        Portion { folder: folder.to_owned(), slots: self.slots, places, pieces }
    }
}

impl Portion {
    /// It supposes that a slot's rows are spread evenly over its places.
    pub fn volume(&self) -> Volume {
        self.pieces.iter().map(|piece| piece.volume().times(places::share(piece.slot, self.slots, &self.places))).sum()
    }

    /// The rows that are also in `places`.
    pub fn within(&self, places: Range<u64>) -> Self {
        let slots = places::slots(&places, self.slots);
        let pieces = self.pieces.iter().filter(|piece| slots.contains(&piece.slot)).cloned().collect();
        Self { folder: self.folder.clone(), slots: self.slots, places, pieces }
    }

    /// Its rows in `ways` parts of equal size. There are fewer if it has fewer rows, but at least one.
    pub fn in_parts(&self, ways: usize) -> Vec<Self> {
        let rows: u64 = self.pieces.iter().map(|piece| piece.volume().rows).sum();
        let ways = rows.min(ways as u64).max(1);
        let mut parts = vec![Self { pieces: Vec::new(), ..self.clone() }; ways as usize];
        let (mut part, mut dealt) = (0, 0);
        for piece in &self.pieces {
            let mut next = piece.rows.start;
            while next < piece.rows.end {
                let room = rows * (part + 1) / ways - dealt;
                let taken = room.min(piece.rows.end - next);
                let bytes = piece.volume().times((taken, piece.volume().rows)).bytes;
                parts[part as usize].pieces.push(Piece { rows: next..next + taken, bytes, ..piece.clone() });
                (next, dealt, part) = (next + taken, dealt + taken, part + u64::from(taken == room));
            }
        }
        parts
    }

    /// The pieces, with neighbours in an object together up to `most_bytes`.
    pub fn requests(&self, most_bytes: u64) -> Vec<&[Piece]> {
        let (mut requests, mut rest) = (Vec::new(), &self.pieces[..]);
        while let Some(first) = rest.first() {
            let follows = |pair: &&[Piece]| {
                pair[1].object == first.object
                    && pair[1].span.offset == pair[0].span.range().end
                    && pair[1].span.range().end - first.span.offset <= most_bytes
            };
            let request;
            (request, rest) = rest.split_at(1 + rest.windows(2).take_while(follows).count());
            requests.push(request);
        }
        requests
    }
}
