//! What a query asks of AWS at its worst moment, and what AWS allows.

use crate::tables::FUNCTION_MEMORY_MB;

const MB: f64 = (1 << 20) as f64;
const MEMORY_BYTES: f64 = FUNCTION_MEMORY_MB as f64 * MB;

#[derive(Clone, Copy, Debug, Default)]
pub struct Demands {
    pub state_bytes: f64,
    pub history_events: f64,
    pub map_items: f64,
    pub workers: f64,
    pub connections: f64,
    pub function_seconds: f64,
    pub task_seconds: f64,
    pub held_bytes: f64,
    pub spilled_bytes: f64,
    pub step_bytes: f64,
}

/// A function's payload is a state or a part of one, and so is far below Lambda's 6 MB.
pub const LAMBDA_AND_STEP_FUNCTIONS: Demands = Demands {
    state_bytes: 256.0 * 1024.0,
    history_events: 25_000.0,
    map_items: 40.0,
    workers: 1000.0,
    connections: 1024.0,
    function_seconds: 900.0,
    // What a task can count on, of its leader's time.
    task_seconds: 600.0,
    // The operators' share of the memory.
    held_bytes: MEMORY_BYTES / 2.0,
    spilled_bytes: 10_240.0 * MB,
    step_bytes: MEMORY_BYTES / 4.0,
};

impl Demands {
    pub fn named(&self) -> [(&'static str, f64); 10] {
        [
            ("KiB in a state or a payload", self.state_bytes / 1024.0),
            ("Events in the history", self.history_events),
            ("Items of a Map", self.map_items),
            ("Workers at once", self.workers),
            ("Connections of a leader", self.connections),
            ("Seconds of a leader or a step", self.function_seconds),
            ("Seconds of a task", self.task_seconds),
            ("MB of a task's hash joins", self.held_bytes / MB),
            ("MB that a task may spill", self.spilled_bytes / MB),
            ("MB of tasks or receipts in a step", self.step_bytes / MB),
        ]
    }

    /// A line for each limit that is broken.
    pub fn beyond(&self, limits: &Self) -> Vec<String> {
        let broken = self.named().into_iter().zip(limits.named()).filter(|((_, asked), (_, allowed))| asked > allowed);
        broken.map(|((name, asked), (_, allowed))| format!("{name}: {asked:.0}, of {allowed:.0} allowed")).collect()
    }
}
