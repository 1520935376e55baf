//! The seconds and the dollars of a trace. All of it is arithmetic on assumptions: nothing here was timed on AWS.

use std::collections::HashMap;
use std::time::Duration;

use itertools::Itertools;
use mayfly_catalog::Requests;
use mayfly_warehouse::bill::{Function, Prices, Usage};

use crate::limits::Demands;
use crate::tables::FUNCTION_MEMORY_MB;
use crate::trace::{Load, Trace, Wave};

const FUNCTION: Function = Function { memory_mb: FUNCTION_MEMORY_MB, disk_mb: 10_240 };
const CORES: f64 = FUNCTION_MEMORY_MB as f64 / 1769.0;
const NETWORK_BYTES_PER_SECOND: f64 = 625e6 / 8.0;
const GETS_PER_PREFIX_SECOND: f64 = 5500.0;
const PUTS_PER_PREFIX_SECOND: f64 = 3500.0;
/// A worker looks for the run's stop, and reads its task and its stage's plan.
const OPENING_GETS: f64 = 3.0;
/// For the run's stop and for its own dismissal.
const POLLS_PER_SECOND: f64 = 1.5;
/// A step reads and writes the run's records and the job one after another.
const STEP_REQUESTS: f64 = 6.0;
/// The events of the last wave, its Merge and the end, beside seven for each group.
const CLOSING_EVENTS: usize = 20;
const ATHENA_LEAST_BYTES: f64 = 1e7;

#[derive(Clone, Copy, Debug)]
pub struct Assumptions {
    /// Into how many prefixes S3 has split each table's folder, and the statement's.
    pub prefixes: f64,
    pub request_seconds: f64,
    pub requests_at_once: f64,
    /// Of a state transition or a call.
    pub hop_seconds: f64,
    pub cold_start_seconds: f64,
    /// Of one core, to decode and filter a value.
    pub scan_ns: f64,
    /// To put a row into a large hash table, or to sort it.
    pub keep_ns: f64,
    pub seek_ns: f64,
    /// For each byte that is written to an exchange or read from one.
    pub exchange_ns: f64,
    /// For each byte of manifests, tasks and receipts in a step.
    pub planning_ns: f64,
}

impl Default for Assumptions {
    fn default() -> Self {
        Self {
            prefixes: 1.0,
            request_seconds: 0.03,
            requests_at_once: 16.0,
            hop_seconds: 0.05,
            cold_start_seconds: 0.5,
            scan_ns: 3.0,
            keep_ns: 60.0,
            seek_ns: 25.0,
            exchange_ns: 2.0,
            planning_ns: 20.0,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Figures {
    /// A line about each.
    pub waves: Vec<String>,
    pub tasks: usize,
    pub seconds: f64,
    pub usage: Usage,
    pub scanned_bytes: f64,
    pub demands: Demands,
}

/// The tasks of a wave.
struct Crowd {
    /// For each folder, the requests of each task that reads it.
    readers: HashMap<Option<usize>, Vec<f64>>,
    /// The share of the wave's tasks that run at any one time.
    running: f64,
    writers: f64,
}

impl Figures {
    pub fn of(trace: &Trace, assumed: &Assumptions) -> Self {
        let mut figures = Self::default();
        let Usage { transitions, s3_gets, s3_puts, .. } = trace.steps;
        let last_groups = trace.waves.last().map_or(0, |wave| wave.groups.len());
        // The steps' own counts end before the last wave: its Map, items and Merge, and the closing.
        let transitions = transitions + last_groups as u64 + 6;
        figures.usage = Usage { transitions, s3_gets, s3_puts, ..Usage::default() };
        figures.demands.history_events = (trace.history_events as usize + 7 * last_groups + CLOSING_EVENTS) as f64;

        let (mut warm, mut read) = (0, (trace.manifest_bytes as f64, 0.0));
        for (number, wave) in trace.waves.iter().enumerate() {
            // Plan and the first Merge are cold.
            figures.step(read.0 + wave.planned_bytes as f64, read.1, number < 2, assumed);
            figures.wave(wave, &mut warm, assumed);
            read = (wave.receipt_bytes as f64, wave.loads().count() as f64);
        }
        let rows: f64 = trace.waves.last().into_iter().flat_map(Wave::loads).map(|load| load.written_bytes).sum();
        figures.step(read.0 + rows, 2.0 * read.1, trace.waves.len() < 2, assumed);
        figures.usage.s3_gets += 2 * read.1 as u64;
        figures
    }

    pub fn dollars(&self, prices: &Prices) -> f64 {
        prices.bill(self.usage).cost_usd
    }

    /// For scanning the same columns of the same files.
    pub fn athena_dollars(&self, prices: &Prices) -> f64 {
        self.scanned_bytes.max(ATHENA_LEAST_BYTES) / 1e12 * prices.athena_tb
    }

    /// How much of Redshift Serverless the same money buys.
    pub fn rpu_seconds(&self, prices: &Prices) -> f64 {
        self.dollars(prices) / prices.redshift_rpu_hour * 3600.0
    }

    /// Plan or Merge, which moves `bytes` with `requests` beside its usual ones.
    fn step(&mut self, bytes: f64, requests: f64, is_cold: bool, assumed: &Assumptions) {
        let waiting = (STEP_REQUESTS + requests / assumed.requests_at_once) * assumed.request_seconds;
        let working = bytes / NETWORK_BYTES_PER_SECOND + bytes * assumed.planning_ns / 1e9;
        let seconds = waiting + working + if is_cold { assumed.cold_start_seconds } else { 0.0 };
        self.seconds += 2.0 * assumed.hop_seconds + seconds;
        self.call(seconds, 0.0, 0.0);
    }

    /// `warm` is the most functions that have run at once so far.
    fn wave(&mut self, wave: &Wave, warm: &mut usize, assumed: &Assumptions) {
        let workers: usize = wave.groups.iter().map(|group| group.at_once.min(group.tasks.len())).sum();
        let tasks = wave.loads().count();
        let readers = wave.loads().flat_map(|load| load.gets.clone()).into_group_map();
        let crowd = Crowd { readers, running: workers as f64 / tasks as f64, writers: workers as f64 };
        let start = if workers > *warm { assumed.cold_start_seconds } else { 0.0 };
        *warm = workers.max(*warm);

        let mut longest: f64 = 0.0;
        for group in &wave.groups {
            let mut free_at = vec![start; group.at_once.min(group.tasks.len())];
            for (place, load) in group.tasks.iter().enumerate() {
                let seconds = load.seconds(&crowd, assumed);
                let billed = seconds + if place < free_at.len() { start } else { 0.0 };
                self.call(
                    billed,
                    load.gets.values().sum::<f64>() + OPENING_GETS + POLLS_PER_SECOND * seconds,
                    load.puts,
                );
                self.scanned_bytes += load.scanned_bytes;
                self.demands.task_seconds = self.demands.task_seconds.max(seconds);
                self.demands.held_bytes = self.demands.held_bytes.max(load.held_bytes);
                self.demands.spilled_bytes = self.demands.spilled_bytes.max(load.spillable_bytes);
                free_at.sort_by(f64::total_cmp);
                free_at[0] += assumed.hop_seconds + seconds;
            }
            let mut seconds = free_at.into_iter().fold(0.0, f64::max);
            if group.tasks.len() > 1 {
                seconds += start + 2.0 * assumed.request_seconds;
                self.call(seconds, 2.0 + seconds, 1.0);
            }
            longest = longest.max(seconds);
            self.demands.connections = self.demands.connections.max(group.at_once.min(group.tasks.len()) as f64);
        }
        self.seconds += 2.0 * assumed.hop_seconds + longest;
        self.tasks += tasks;
        let sum = |part: fn(&Load) -> f64| wave.loads().map(part).sum::<f64>();
        self.waves.push(format!(
            "{tasks} tasks, {longest:.1} s; {:.0} GETs for {:.1} GB, of which {:.1} GB scanned; {:.1} GB written",
            sum(|load| load.gets.values().sum()),
            sum(|load| load.fetched_bytes) / 1e9,
            sum(|load| load.scanned_bytes) / 1e9,
            sum(|load| load.written_bytes) / 1e9,
        ));
        let demands = &mut self.demands;
        demands.workers = demands.workers.max(workers as f64);
        demands.map_items = demands.map_items.max(wave.groups.len() as f64);
        demands.state_bytes = demands.state_bytes.max(wave.state_bytes as f64);
        demands.step_bytes = demands.step_bytes.max(wave.planned_bytes.max(wave.receipt_bytes) as f64);
    }

    fn call(&mut self, seconds: f64, gets: f64, puts: f64) {
        let requests = Requests { gets: gets.ceil() as u64, puts: puts as u64 };
        self.usage += Usage::of_invocation(FUNCTION, Duration::from_secs_f64(seconds), requests);
        self.demands.function_seconds = self.demands.function_seconds.max(seconds);
    }
}

impl Load {
    /// Computing is not taken to overlap the network. Tasks share a prefix's rate equally until they are done, and are billed
    /// while they wait.
    fn seconds(&self, crowd: &Crowd, assumed: &Assumptions) -> f64 {
        let meanwhile = |(folder, own): (_, &f64)| crowd.readers[folder].iter().map(|gets| gets.min(*own)).sum::<f64>();
        let paced = self.gets.iter().map(meanwhile).fold(0.0, f64::max) * crowd.running / GETS_PER_PREFIX_SECOND;
        let paced = paced.max(self.puts * crowd.writers / PUTS_PER_PREFIX_SECOND) / assumed.prefixes;
        let waiting = (self.gets.values().sum::<f64>() / assumed.requests_at_once).ceil() * assumed.request_seconds;
        let moving = (self.fetched_bytes + self.written_bytes) / NETWORK_BYTES_PER_SECOND;
        let computing_ns = self.scanned_values * assumed.scan_ns
            + self.kept_rows * assumed.keep_ns
            + self.sought_rows * assumed.seek_ns
            + self.exchanged_bytes * assumed.exchange_ns;
        let alone = (OPENING_GETS + 1.0) * assumed.request_seconds + waiting.max(moving) + computing_ns / 1e9 / CORES;
        alone.max(paced)
    }
}
