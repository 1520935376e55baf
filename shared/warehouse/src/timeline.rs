//! When a statement's stages and tasks ran, and what they did.

use std::collections::BTreeMap;

use chrono::Utc;
use mayfly_stages::Volume;
use serde::{Deserialize, Serialize};

use crate::Stats;
use crate::nodes::{Plan, scan_of};
use crate::passthrough::{PassthroughExec, Purpose};

/// Further tasks count only in their stages' totals.
const TASKS_KEPT: usize = 2000;
const STAGES_KEPT: usize = 500;
const STEPS_KEPT: usize = 12;
/// A part of an operator's name, and what people call it.
#[rustfmt::skip]
const STEPS: &[(&str, &str)] = &[
    ("Join", "join"), ("Window", "window"), ("Aggregate", "aggregate"), ("FusedScan", "aggregate"), ("Group", "aggregate"),
    ("SortPreserving", "merge"), ("Sort", "sort"), ("Filter", "filter"), ("FusedRows", "filter"), ("Limit", "limit"),
    ("Union", "union"), ("Unnest", "unnest"), ("Recursive", "recurse"), ("External", "scan files"), ("Copy", "read files"),
    ("Delete", "delete"), ("Write", "write"), ("Unload", "unload"),
];

/// By their numbers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Timeline(pub BTreeMap<usize, Stage>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Stage {
    /// In the order in which rows pass them.
    pub steps: Vec<String>,
    pub reads: Vec<usize>,
    pub task_count: u64,
    pub total: Work,
    pub tasks: Vec<Work>,
}

/// A task, or all of a stage's. There are many, so it is stored without names.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Work {
    /// The start and the end, in microseconds since 1970.
    pub span: (i64, i64),
    /// The rows and the bytes of stored tables.
    pub scanned: Option<(u64, u64)>,
    /// The rows and the bytes that other stages read.
    pub output: Option<(u64, u64)>,
}

/// What a task says of itself.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Lap {
    steps: Vec<String>,
    span: (i64, i64),
}

impl Lap {
    pub fn start() -> Self {
        Self { steps: Vec::new(), span: (Utc::now().timestamp_micros(), 0) }
    }

    pub fn of(mut self, plan: &Plan) -> Self {
        note_steps(plan, &mut self.steps);
        self
    }

    pub fn end(self) -> Self {
        Self { span: (self.span.0, Utc::now().timestamp_micros()), ..self }
    }
}

impl Timeline {
    pub fn add(&mut self, (stage, reads): (usize, &[usize]), lap: Lap, stats: Stats, output: Option<Volume>) {
        let has_room = self.0.values().map(|stage| stage.tasks.len()).sum::<usize>() < TASKS_KEPT;
        let (scanned, output) = (Some((stats.rows_scanned, stats.bytes_scanned)), output.map(|it| (it.rows, it.bytes)));
        let task = Work { span: lap.span, scanned, output };
        let first =
            || Stage { steps: lap.steps, total: Work { span: task.span, ..Work::default() }, ..Stage::default() };
        let stage = self.0.entry(stage).or_insert_with(first);
        let sum = |all: Option<(u64, u64)>, one: Option<(u64, u64)>| {
            one.map(|one| (all.unwrap_or_default().0 + one.0, all.unwrap_or_default().1 + one.1))
        };
        let Work { span, scanned, output } = stage.total;
        let span = (span.0.min(task.span.0), span.1.max(task.span.1));
        stage.total = Work { span, scanned: sum(scanned, task.scanned), output: sum(output, task.output) };
        (stage.reads, stage.task_count) = (reads.to_vec(), stage.task_count + 1);
        stage.tasks.extend(has_room.then_some(task));
    }

    /// From its first task's start to its last one's end, and of all its tasks together.
    pub fn seconds(&self) -> (f64, f64) {
        let seconds = |(start, end): (i64, i64)| (end - start).max(1) as f64 / 1e6;
        let whole = self.0.values().map(|stage| stage.total.span).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let work = self.0.values().map(|stage| match stage.tasks.len() {
            0 => seconds(stage.total.span) * stage.task_count as f64,
            kept => {
                stage.tasks.iter().map(|task| seconds(task.span)).sum::<f64>() * stage.task_count as f64 / kept as f64
            }
        });
        (whole.map_or(0.0, seconds), work.sum())
    }

    /// For a statement that must not say how many rows a policy has hidden.
    pub fn hide_counts(&mut self) {
        let all = self.0.values_mut().flat_map(|stage| stage.tasks.iter_mut().chain([&mut stage.total]));
        all.for_each(|work| (work.scanned, work.output) = (None, None));
    }

    /// Numbers the stages of a later attempt, round or inner statement after its own.
    pub fn append(&mut self, later: Self) {
        let first = self.0.last_key_value().map_or(0, |(last, _)| last + 1);
        let mut room = TASKS_KEPT.saturating_sub(self.0.values().map(|stage| stage.tasks.len()).sum());
        for (number, mut stage) in later.0.into_iter().take(STAGES_KEPT.saturating_sub(self.0.len())) {
            stage.reads.iter_mut().for_each(|read| *read += first);
            stage.tasks.truncate(room);
            room -= stage.tasks.len();
            self.0.insert(first + number, stage);
        }
    }
}

/// It names no expression, and nothing beneath a policy.
fn note_steps(node: &Plan, steps: &mut Vec<String>) {
    let own = node.downcast_ref::<PassthroughExec>();
    let step = if own.is_some_and(|it| it.purpose == Purpose::Secured) {
        Some("scan under a policy".to_owned())
    } else {
        node.children().into_iter().for_each(|child| note_steps(child, steps));
        let known = STEPS.iter().find(|(part, _)| own.is_none() && node.name().contains(part));
        scan_of(node).map(|scan| format!("scan {}", scan.table())).or(known.map(|(_, step)| (*step).to_owned()))
    };
    if steps.len() < STEPS_KEPT && steps.last() != step.as_ref() {
        steps.extend(step);
    }
}
