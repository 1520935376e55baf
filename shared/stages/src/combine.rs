//! A step between the writers of an exchange and its readers, so that not every reader need ask every writer.
//!
//! ```text
//!   1,000 writers ──► 32 groups of slots × 32 sets of writers ──► 1,000 readers
//!                 32,000 requests                        32,000 requests, in place of 1,000,000
//! ```
//!
//! Each of its tasks reads one group of slots from some of the writers, and writes those rows in finer slots. What they
//! have written then stands for the stage's output.

use std::sync::Arc;

use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::Partitioning;

use crate::deal::Share;
use crate::exchange::{ExchangeExec, Spread};
use crate::pieces::{Output, Portion};
use crate::shuffle::Unit;
use crate::task::{Lot, Rows};
use crate::{MAX_TASKS_PER_STAGE, Plan, Policy, Sizing, places};

/// A request of this size costs little beside the time that its bytes take.
const WORTHWHILE_REQUEST_BYTES: u64 = 1 << 20;

pub(crate) struct Combining<'a> {
    pub reader: &'a ExchangeExec,
    output: &'a Output,
    /// The slots to write.
    pub slots: u32,
}

impl<'a> Combining<'a> {
    /// If that is better than reading `output` in so many `partitions`, in tasks of `task_bytes`.
    pub fn for_partitions(
        reader: &'a ExchangeExec,
        output: &'a Output,
        (partitions, task_bytes): (u64, u64),
        sizing: &Sizing,
    ) -> Option<Self> {
        let (volume, slots) = (output.volume(), u64::from(output.slots.max(1)));
        let requests = (output.objects * partitions).min(output.pieces.len() as u64 * partitions.div_ceil(slots));
        let is_costly = requests > sizing.requests && volume.stored_bytes / requests < WORTHWHILE_REQUEST_BYTES;
        let is_coarse = partitions > 2 * slots && volume.work() / slots > task_bytes / 2;
        let is_hashed = matches!(reader.spread, Spread::Hash(_));
        (is_hashed && partitions > 1 && (is_costly || is_coarse)).then_some(Self {
            reader,
            output,
            slots: partitions as u32,
        })
    }

    /// If that is better than having so many `tasks` each read all of `output`.
    pub fn for_broadcast(reader: &'a ExchangeExec, output: &'a Output, tasks: usize, policy: &Policy) -> Option<Self> {
        let is_scattered = output.objects > 2 * objects_after(output, policy);
        let is_costly = tasks > 1 && output.objects * tasks as u64 > policy.sizing.requests;
        let may_mix = matches!(reader.spread, Spread::Hash(_) | Spread::Heap);
        (may_mix && is_scattered && is_costly).then_some(Self { reader, output, slots: 1 })
    }

    /// What the tasks run: they only read.
    pub fn plan(&self) -> Plan {
        let ExchangeExec { stage, stored, .. } = self.reader;
        let (nothing, several) = (EquivalenceProperties::new(stored.clone()), Partitioning::UnknownPartitioning(2));
        Arc::new(ExchangeExec::new(*stage, Spread::Heap, stored.clone(), nothing, several))
    }

    pub fn shares(&self, folder: &str, policy: &Policy) -> Vec<Share> {
        let (output, work) = (self.output, self.output.volume().work());
        let tasks = policy.tasks_by_size(work) as u64;
        // It makes the two steps' requests equal, and so their sum least.
        let balanced = (u64::from(self.slots) * objects_after(output, policy) / output.objects).isqrt();
        let groups = balanced.clamp(1, tasks.min(output.slots.into()).min(MAX_TASKS_PER_STAGE as u64 / 2));
        // Each group may round up.
        let tasks = tasks.min(MAX_TASKS_PER_STAGE as u64 - groups);
        let edge = |group: u64| (u64::from(output.slots) * group / groups) as u32;
        let portions = (0..groups).map(|at| output.portion(folder, places::of(edge(at)..edge(at + 1), output.slots)));
        let parts = portions.filter(|portion| !portion.pieces.is_empty()).flat_map(|portion| {
            portion.in_parts((u128::from(portion.volume().work()) * u128::from(tasks)).div_ceil(work.into()) as usize)
        });
        let share = |part: Portion| Share {
            bytes: part.volume().work(),
            lots: vec![Lot { branch: 0, rows: Rows::Units(vec![Unit(vec![part])]) }],
            at_once: 1,
            affinity: None,
        };
        parts.map(share).collect()
    }
}

/// Its tasks hold no hash tables, so they have room for larger objects, which take fewer requests to read.
pub(crate) fn object_bytes(Sizing { object_bytes, held_bytes, .. }: Sizing) -> u64 {
    held_bytes.clamp(object_bytes, object_bytes.saturating_mul(4))
}

/// About how many objects the step would write.
fn objects_after(output: &Output, policy: &Policy) -> u64 {
    let volume = output.volume();
    volume.stored_bytes.div_ceil(object_bytes(policy.sizing)).max(policy.tasks_by_size(volume.work()) as u64)
}
