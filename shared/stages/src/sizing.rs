//! The sizes by which a statement is spread over tasks.

use mayfly_dialect::MAX_TASKS_PER_STAGE;
use serde::{Deserialize, Serialize};

/// Where there are more partitions than tasks, a task runs several, and can be split between them.
const MOST_PARTITIONS: u64 = 4 * MAX_TASKS_PER_STAGE as u64;
const LEAST_BROADCAST_BYTES: u64 = 2 << 20;
/// Rows may grow in a join, so a shuffle has some slots to spare.
const LEAST_SLOTS: u64 = 16;

/// The defaults are for functions of 2 GB.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sizing {
    /// Up to this much input, one function is done before a state machine would be.
    pub fanout_bytes: u64,
    /// A task's input. A function reads this much in a little over a second.
    pub task_bytes: u64,
    /// What one partition may keep in hash tables, and what a stage's shared build sides may really come to.
    pub held_bytes: u64,
    /// The largest estimate for which a build side is given to every task, and not shuffled.
    pub broadcast_bytes: u64,
    /// Up to this size every task scans a build side for itself, which saves a stage.
    pub inline_bytes: u64,
    /// Stages that read no more than this together run in `plan` or `merge`, which saves a wave.
    pub small_bytes: u64,
    /// A scan of this size may wait a wave for the keys of a join's build side.
    pub filtered_bytes: u64,
    /// If an exchange would take more requests than this to read, and they are small, a combining step comes between.
    pub requests: u64,
    /// A task's output goes on in another object after this much, which bounds its memory.
    pub object_bytes: u64,
}

/// How one statement is spread.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Policy {
    pub(crate) sizing: Sizing,
    /// The tasks of every stage, if the user has chosen them.
    pub(crate) fanout: Option<usize>,
    /// What to plan the statement for.
    pub partitions: usize,
    /// The estimate below which a build side is broadcast.
    pub broadcast_bytes: u64,
    /// Tasks put our own operators in place of DataFusion's.
    pub(crate) fuses: bool,
}

impl Default for Sizing {
    fn default() -> Self {
        Self {
            fanout_bytes: 256 << 20,
            task_bytes: 96 << 20,
            held_bytes: 256 << 20,
            broadcast_bytes: 64 << 20,
            inline_bytes: 1 << 20,
            small_bytes: 32 << 20,
            filtered_bytes: 8 << 20,
            requests: 50_000,
            object_bytes: 64 << 20,
        }
    }
}

impl Policy {
    /// For a statement that reads `bytes`, on workers with `memory_bytes`.
    pub fn new(mut sizing: Sizing, fanout: Option<usize>, bytes: u64, memory_bytes: u64) -> Self {
        sizing.held_bytes = sizing.held_bytes.min(memory_bytes / 8).max(1);
        sizing.task_bytes = sizing.task_bytes.max(1);
        sizing.object_bytes = sizing.object_bytes.max(1);
        let partitions = fanout.unwrap_or(bytes.div_ceil(sizing.task_bytes).clamp(2, MOST_PARTITIONS) as usize);
        // Every task builds the same hash table, so that must cost little beside its own input.
        let worthwhile = (bytes / partitions.min(MAX_TASKS_PER_STAGE) as u64 / 4).max(LEAST_BROADCAST_BYTES);
        Self { sizing, fanout, partitions, broadcast_bytes: worthwhile.min(sizing.broadcast_bytes), fuses: true }
    }

    /// The same with only DataFusion's operators, which take no filters.
    pub fn unfused(self) -> Self {
        Self { sizing: Sizing { filtered_bytes: u64::MAX, ..self.sizing }, fuses: false, ..self }
    }

    /// For a stage whose input is `bytes`, and can be split without end.
    pub(crate) fn tasks(&self, bytes: u64) -> usize {
        self.fanout.unwrap_or(self.tasks_by_size(bytes))
    }

    pub(crate) fn tasks_by_size(&self, bytes: u64) -> usize {
        bytes.div_ceil(self.sizing.task_bytes).clamp(1, MAX_TASKS_PER_STAGE as u64) as usize
    }

    /// The slots of a shuffle whose `tasks` read `bytes`: enough for any later stage, unless the pieces would then be so
    /// many that a stage of that size would need a combining step anyway.
    pub(crate) fn slots(&self, tasks: usize, bytes: u64) -> u32 {
        let most_tasks = self.partitions.min(MAX_TASKS_PER_STAGE) as u64;
        let wanted = self.fanout.map_or((2 * most_tasks).next_power_of_two().max(LEAST_SLOTS), |tasks| tasks as u64);
        let affordable = self.sizing.requests / (bytes / self.sizing.object_bytes).max(tasks as u64);
        let coarse = (2 * most_tasks.isqrt()).next_power_of_two().max(1 << affordable.max(1).ilog2());
        (if wanted <= affordable { wanted } else { coarse.min(wanted) }) as u32
    }
}
