//! For a simulation, which gives a job receipts for rows that nobody has computed.

use mayfly_catalog::{Result, Span, Store};
use serde::Serialize;

use crate::exchange::{ExchangeExec, Spread};
use crate::pieces::{Output, Piece, Volume};
use crate::ticket::new_object;
use crate::{Opened, Plan, Receipt, Ticket, inbox, places};

/// What a task reads of an earlier stage's output through one operator.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub stage: usize,
    pub requests: u64,
    /// What it fetches.
    pub stored_bytes: u64,
    /// What it keeps of that, in memory.
    pub bytes: u64,
    pub rows: u64,
}

/// `None` unless the node reads an exchange.
pub fn reading(node: &Plan) -> Option<Reading> {
    let reader = node.downcast_ref::<ExchangeExec>()?;
    let portions = || reader.portions.iter();
    let Volume { rows, bytes, .. } = portions().map(|portion| portion.volume()).sum();
    let requests = portions().map(|portion| inbox::requests(reader, portion).len() as u64).sum();
    let stored_bytes = portions().flat_map(|portion| &portion.pieces).map(|piece| piece.span.length).sum();
    Some(Reading { stage: reader.stage, requests, stored_bytes, bytes, rows })
}

impl Opened {
    /// The share of its partitions that are in memory together.
    pub fn running_share(&self) -> f64 {
        (self.at_once as f64 / self.partitions.len() as f64).min(1.0)
    }

    /// Stores only a receipt, as if the task had written `volume` with evenly spread keys. Also returns how many
    /// objects that would have been.
    pub async fn pretend(&self, store: &Store, volume: Volume, note: impl Serialize) -> Result<(Ticket, u64)> {
        let writing = &self.writing;
        // A combining step writes only the places that it has read.
        let read = self.plan.downcast_ref::<ExchangeExec>().and_then(|reader| reader.portions.first());
        let read = read.filter(|_| matches!(writing.spread, Spread::Hash(_)));
        let slots = places::slots(&read.map_or(places::ALL, |portion| portion.places.clone()), writing.slots);
        let objects = volume.stored_bytes.div_ceil(writing.object_bytes as u64).max(1).min(volume.rows);
        let filled = (volume.rows / objects.max(1)).min(slots.len() as u64);
        let mut output = Output { slots: writing.slots, objects, pieces: Vec::new() };
        for _ in 0..objects {
            let (object, each) = (new_object(), volume.times((1, objects * filled)));
            let rows = (volume.rows + objects * filled / 2) / (objects * filled);
            output.pieces.extend((0..filled).map(|at| Piece {
                slot: slots.start + (at * slots.len() as u64 / filled) as u32,
                object,
                span: Span { offset: at * each.stored_bytes, length: each.stored_bytes, checksum: object },
                rows: 0..rows,
                bytes: each.bytes,
            }));
        }
        Ok((Ticket::write(store, &writing.folder, &Receipt { output, keys: Vec::new(), note }).await?, objects.max(1)))
    }
}
