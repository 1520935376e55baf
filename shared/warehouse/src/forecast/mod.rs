//! Predicting a statement's time, memory and cost. docs/prediction.md describes it.
//!
//! ```text
//! the planner's rows ────┐                                        ┌─► EXPLAIN, and the order of the queue
//! what the scans read, ──┼─► Model ─► × how far past runs of the ─┼─► one function, or how many tasks
//! and how much is cached ┘            same shape were from theirs └─► compared with the run, and remembered
//! ```
//!
//! The model follows constants, growth and the cache. Past runs correct all that it gets wrong about a shape or a machine.

mod runs;
mod shape;

use std::time::Duration;

use mayfly_stages::{Nodes, Sizing};
use serde::{Deserialize, Serialize};

use self::runs::Run;
pub(crate) use self::runs::Runs;
pub(crate) use self::shape::shape_of;
use crate::Warehouse;
use crate::bill::Usage;
use crate::nodes::{OwnNodes, Plan, input_bytes, scan_of};
use crate::pipeline::{Destination, Pipeline, Source};

/// What a function of 2 GB reads from a bucket.
pub(crate) const FUNCTION_BYTES_PER_SECOND: f64 = 90e6;
/// Seconds of one core.
const PER_SCANNED_ROW: f64 = 0.5e-9;
const PER_UNIT_OF_WORK: f64 = 3e-9;
const PER_DECODED_BYTE: f64 = 3e-9;
const PER_PARSED_BYTE: f64 = 10e-9;
const PER_WRITTEN_BYTE: f64 = 12e-9;
/// Seconds that any plan takes.
const START_ON_FOLDER: f64 = 0.001;
const START_ON_BUCKET: f64 = 0.06;
const PER_WAVE: f64 = 0.5;
const LEAST_MEMORY_BYTES: f64 = 1e6;
/// A smaller input is spread by its size alone, however long it takes.
const SPREAD_BYTES: u64 = 16 << 20;
/// How much faster and slower than a plain scan a statement is taken to be, at most, when it is spread.
const PACES: (f64, f64) = (0.25, 16.0);

/// For one function, from the plan alone.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Model {
    seconds: f64,
    /// The part of them that goes to what is not cached.
    cold_share: f64,
    memory_bytes: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Forecast {
    /// `None` if its runs are not remembered.
    shape: Option<u64>,
    model: Model,
    past: Vec<Run>,
    pub input_bytes: u64,
    /// Of all the functions that run it, together.
    pub work_seconds: f64,
    pub memory_bytes: u64,
    /// Its tasks in each stage and its waves, if it is spread.
    pub spread: Option<(usize, usize)>,
}

impl Warehouse {
    /// `plan` is the pipeline's, for one process.
    pub(crate) async fn forecast(&self, pipeline: &Pipeline, plan: &Plan) -> Forecast {
        let (model, input_bytes) = (self.model(pipeline, plan), input_bytes(plan));
        let writes = !matches!(pipeline.destination, Destination::Client(..) | Destination::Cursor(..));
        let shape = pipeline.source.study().map(|it| it.shape ^ (self.machine.cores as u64 * 2 + u64::from(writes)));
        let past = match shape {
            Some(shape) => self.past_runs(shape, input_bytes).await,
            None => Vec::new(),
        };
        let work_seconds =
            model.seconds * runs::typical(&past, &model, |run| Some(run.work_seconds / run.model.seconds));
        let memory =
            model.memory_bytes * runs::typical(&past, &model, |run| Some(run.memory_bytes? / run.model.memory_bytes));
        Forecast { shape, model, past, input_bytes, work_seconds, memory_bytes: memory as u64, spread: None }
    }

    fn model(&self, pipeline: &Pipeline, plan: &Plan) -> Model {
        let (mut rows, mut cold_bytes, mut outside_bytes, mut unvisited) = (0.0, 0.0, 0.0, vec![plan]);
        while let Some(node) = unvisited.pop() {
            match scan_of(node).map(|scan| scan.outlook(&self.machine.fused_scans)) {
                Some(outlook) => (rows, cold_bytes) = (rows + outlook.rows, cold_bytes + outlook.cold_bytes),
                None => outside_bytes += OwnNodes.bytes(node) as f64,
            }
            unvisited.extend(node.children());
        }
        let effort = pipeline.source.study().map(|it| it.effort).unwrap_or_default();
        let written = match (&pipeline.destination, &pipeline.source) {
            (Destination::Client(..) | Destination::Cursor(..), _) => 0.0,
            (_, Source::Query(..)) => effort.output_bytes,
            _ => 2.0 * input_bytes(plan) as f64,
        };
        let cores = self.machine.cores as f64;
        let mut cold = (cold_bytes * PER_DECODED_BYTE + outside_bytes * PER_PARSED_BYTE) / cores;
        let mut start = START_ON_FOLDER;
        if !self.store().is_local() && cold > 0.0 {
            (start, cold) = (START_ON_BUCKET, cold.max((cold_bytes + outside_bytes) / FUNCTION_BYTES_PER_SECOND));
        }
        let seconds = start
            + cold
            + (rows * PER_SCANNED_ROW + effort.work * PER_UNIT_OF_WORK + written * PER_WRITTEN_BYTE) / cores;
        Model { seconds, cold_share: cold / seconds, memory_bytes: LEAST_MEMORY_BYTES + effort.held_bytes }
    }
}

impl Forecast {
    pub fn spread_over(self, spread: Option<(usize, usize)>) -> Self {
        Self { spread, ..self }
    }

    pub fn past_runs(&self) -> usize {
        self.past.len()
    }

    /// The input of a plain scan that would take as long.
    pub fn weight(&self) -> u64 {
        (self.work_seconds * FUNCTION_BYTES_PER_SECOND) as u64
    }

    /// Whether one function with `memory_bytes` would take longer than a state machine, or would have to spill.
    pub fn outgrows_function(&self, sizing: &Sizing, memory_bytes: u64) -> bool {
        let pace = if self.past.is_empty() { self.pace().max(1.0) } else { self.pace() };
        self.input_bytes as f64 * pace > sizing.fanout_bytes as f64
            || self.input_bytes >= SPREAD_BYTES && self.memory_bytes > memory_bytes / 2
    }

    /// Once it has been run, its tasks get the input that takes as long as a plain scan's, and that they can hold.
    pub fn sized(&self, sizing: Sizing) -> Sizing {
        if self.past.is_empty() || self.input_bytes < SPREAD_BYTES {
            return sizing;
        }
        let held = self.memory_bytes as f64 * sizing.task_bytes as f64 / self.input_bytes as f64;
        let pace = self.pace().max(held / sizing.held_bytes as f64).clamp(1.0, PACES.1);
        Sizing { task_bytes: (sizing.task_bytes as f64 / pace) as u64, ..sizing }
    }

    /// From the start of its plan to its last row.
    pub fn duration(&self) -> Duration {
        let is_alike = |run: &&Run| run.is_spread == self.spread.is_some();
        let alike: Vec<Run> = self.past.iter().filter(is_alike).copied().collect();
        let seconds = match self.spread {
            _ if !alike.is_empty() => {
                // More input makes more tasks, and not only longer ones.
                let power = if self.spread.is_some() { 0.5 } else { 1.0 };
                runs::typical(&alike, &self.model, |run| {
                    Some(run.seconds * (self.model.seconds / run.model.seconds).powf(power))
                })
            }
            Some((tasks, waves)) => self.work_seconds / tasks as f64 + PER_WAVE * waves as f64,
            None => self.work_seconds,
        };
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX).min(Duration::from_secs(u32::MAX.into()))
    }

    pub fn cost_usd(&self, warehouse: &Warehouse) -> f64 {
        let work = Duration::try_from_secs_f64(self.work_seconds.min(u32::MAX.into())).unwrap_or_default();
        let mut usage = Usage::of_invocation(warehouse.equivalent_function(), work, Default::default());
        let tasks = self.spread.map_or(0, |(tasks, waves)| (tasks * waves) as u64);
        usage += Usage { invocations: tasks, transitions: tasks, s3_puts: tasks, ..Usage::default() };
        warehouse.options.prices.bill(usage).cost_usd
    }

    fn pace(&self) -> f64 {
        match self.input_bytes {
            ..SPREAD_BYTES => 1.0,
            bytes => (self.weight() as f64 / bytes as f64).clamp(PACES.0, PACES.1),
        }
    }
}
