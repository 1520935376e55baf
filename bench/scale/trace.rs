//! Takes a query through the real Plan and Merge steps, playing the state machine and its workers.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;
use mayfly_catalog::SqlState;
use mayfly_stages::Volume;
use mayfly_storage::ScanExec;
use mayfly_warehouse::bill::Usage;
use mayfly_warehouse::execution::{Carried, Duty, Executor, Input, Invocation, Report, RunId, Settings, State};
use mayfly_warehouse::{Ticket, Warehouse};
use serde_json::{Value, json};

use crate::estimate::{Effort, Estimator, Rows};
use crate::tables::ROWS_PER_GROUP;
use crate::{Outcome, Tables, tpch_data};

/// What LZ4 is assumed to leave of an exchange's narrowed rows.
const COMPRESSION: f64 = 0.7;
/// Ranges that are nearer than this are read with one request.
const GAP_BYTES: f64 = (1 << 20) as f64;
/// Decoding every task's plan would take most of the time, and the tasks of a stage are alike.
const TASKS_PER_OPENING: usize = 100;

/// What a query does, with no time in it yet.
#[derive(Default)]
pub struct Trace {
    pub(crate) waves: Vec<Wave>,
    /// What the steps and the state machine have used, but for the last Merge.
    pub(crate) steps: Usage,
    pub(crate) history_events: u64,
    pub(crate) manifest_bytes: u64,
}

pub(crate) struct Wave {
    pub groups: Vec<Group>,
    /// The state that Merge gets.
    pub state_bytes: usize,
    /// What the step before it stored, and the receipts that the step after it reads.
    pub planned_bytes: u64,
    pub receipt_bytes: u64,
}

pub(crate) struct Group {
    pub at_once: usize,
    pub tasks: Vec<Load>,
}

/// What one task does.
#[derive(Clone, Default)]
pub(crate) struct Load {
    /// By the table whose folder they go to, or `None` for the statement's.
    pub gets: HashMap<Option<usize>, f64>,
    pub puts: f64,
    pub fetched_bytes: f64,
    pub written_bytes: f64,
    /// The stored size of the columns that it uses.
    pub scanned_bytes: f64,
    pub scanned_values: f64,
    /// Read and written, at their size in memory.
    pub exchanged_bytes: f64,
    pub kept_rows: f64,
    pub sought_rows: f64,
    pub held_bytes: f64,
    pub spillable_bytes: f64,
}

struct Tracer<'a> {
    tables: &'a Tables,
    query: usize,
    stages: HashMap<usize, Rows>,
}

impl Trace {
    pub async fn of(tables: &Tables, query: usize) -> Outcome<Self> {
        let (warehouse, settings, own_id) = (&tables.warehouse, Settings::default(), RunId::random());
        let (store, folder) = (warehouse.store(), format!("work/{own_id}"));
        let executor = || Executor::new(warehouse, &settings, Invocation::lasting(settings.run));
        let input = |state| Input { state, own_id, retries: 0 };
        let stored =
            async || Outcome::Ok(store.list(&format!("{folder}/")).await?.iter().map(|it| it.size).sum::<u64>());
        let (mut trace, mut tracer) = (Self::default(), Tracer { tables, query, stages: HashMap::new() });

        let mut state = executor().plan(input(json!({"sql": tpch_data::query(query)}))).await?;
        let mut bytes_before = 0;
        while let State::Wave { round, .. } = &state {
            let (planned, mut shares) = (stored().await?, Vec::new());
            for group in &round.groups {
                shares.push(group.duties.open(store).await?);
            }
            let mut ended = tracer.wave(&shares.concat()).await?.into_iter();
            let (mut groups, mut reports) = (Vec::new(), Vec::new());
            for (group, share) in round.groups.iter().zip(&shares) {
                let (outputs, tasks): (Vec<_>, _) = ended.by_ref().take(share.len()).unzip();
                let outcomes = outputs.into_iter().map(|output| Some(Ok(output))).collect();
                let outcomes = Some(Carried::pack(store, &folder, outcomes).await?);
                reports.push(Report { outcomes, usage: Usage::default(), retries: 0 });
                groups.push(Group { at_once: group.at_once, tasks });
            }
            let mut next: Value = json!(state);
            next["reports"] = json!(reports);
            trace.steps = serde_json::from_value(next["progress"]["usage"].clone())?;
            let (state_bytes, all) = (next.to_string().len(), stored().await?);
            let (planned_bytes, receipt_bytes) = (planned - std::mem::replace(&mut bytes_before, all), all - planned);
            trace.history_events = next["progress"]["events"].as_u64().ok_or("a state does not count its events")?;
            trace.waves.push(Wave { groups, state_bytes, planned_bytes, receipt_bytes });
            state = executor().merge(input(next)).await?;
        }
        store.delete_folder(&folder).await?;
        match state {
            // The last Merge has gone to read rows that were never written.
            State::Fail(error) if error.state == SqlState::UNDEFINED_FILE && error.message.contains(&folder) => {}
            other => return Err(format!("Q{query} has ended with {other:?}").into()),
        }
        let scanned = trace.loads().flat_map(|load| load.gets.keys().flatten()).unique();
        trace.manifest_bytes = scanned.map(|table| tables.tables[*table].manifest_bytes).sum();
        Ok(trace)
    }

    pub(crate) fn loads(&self) -> impl Iterator<Item = &Load> {
        self.waves.iter().flat_map(Wave::loads)
    }
}

impl Wave {
    pub fn loads(&self) -> impl Iterator<Item = &Load> {
        self.groups.iter().flat_map(|group| &group.tasks)
    }
}

impl Tracer<'_> {
    /// Each task's made-up receipt, and its load.
    async fn wave(&mut self, duties: &[Duty]) -> Outcome<Vec<(Ticket, Load)>> {
        let mut ended = Vec::new();
        for stage in duties.chunk_by(|a, b| a.stage == b.stage) {
            ended.extend(self.stage(stage).await?);
        }
        Ok(ended)
    }

    async fn stage(&mut self, duties: &[Duty]) -> Outcome<Vec<(Ticket, Load)>> {
        let (warehouse, number): (&Warehouse, _) = (&self.tables.warehouse, duties[0].stage);
        let mut opened = warehouse.open_task(&duties[0].task).await?;
        let is_combining = mayfly_stages::reading(opened.plan()).is_some_and(|reading| reading.stage == number);
        if self.stages.contains_key(&number) && !is_combining {
            return Err("a stage that spans two waves is not modelled".into());
        }
        let (tables, tasks) = (self.tables, duties.len() as f64);
        let mut estimator =
            Estimator { tables, query: self.query, stages: &self.stages, tasks, effort: Effort::default() };
        let (rows, effort) = (estimator.rows(opened.plan())?, estimator.effort);
        let weight = |duty: &Duty| duty.bytes.max(1) as f64;
        let (all, mut seen, mut ended) = (duties.iter().map(weight).sum::<f64>(), &duties[0], Vec::new());
        let mut inputs = self.inputs(opened.plan())?;
        for (at, duty) in duties.iter().enumerate() {
            // Each task of a combining step writes other slots.
            if is_combining || at % TASKS_PER_OPENING == TASKS_PER_OPENING - 1 {
                (opened, seen) = (warehouse.open_task(&duty.task).await?, duty);
                inputs = self.inputs(opened.plan())?;
            }
            let share = weight(duty) / all;
            let count = (rows.count * share).ceil();
            let (bytes, written_bytes) = (count * rows.bytes(), count * rows.narrow_bytes() * COMPRESSION);
            let volume = Volume { rows: count as u64, bytes: bytes as u64, stored_bytes: written_bytes as u64 };
            let (receipt, puts) = warehouse.pretend(&opened, volume).await?;
            let inputs = inputs.times(weight(duty) / weight(seen));
            let load = Load {
                puts: puts as f64,
                written_bytes,
                exchanged_bytes: inputs.exchanged_bytes + bytes,
                kept_rows: effort.kept_rows * share,
                sought_rows: effort.sought_rows * share,
                held_bytes: effort.shared_bytes + effort.spread_bytes * share * opened.running_share(),
                spillable_bytes: effort.spillable_bytes * share * opened.running_share(),
                ..inputs
            };
            ended.push((receipt, load));
        }
        self.stages.insert(number, rows);
        Ok(ended)
    }

    /// What a task's leaves read.
    fn inputs(&self, plan: &Arc<dyn ExecutionPlan>) -> Outcome<Load> {
        let (mut load, mut nodes) = (Load::default(), vec![plan]);
        while let Some(node) = nodes.pop() {
            nodes.extend(node.children());
            if let Some(reading) = mayfly_stages::reading(node) {
                *load.gets.entry(None).or_default() += reading.requests as f64;
                load.fetched_bytes += reading.stored_bytes as f64;
                load.exchanged_bytes += reading.bytes as f64;
            } else if let Some(scan) = node.downcast_ref::<ScanExec>() {
                self.scan(scan, &mut load)?;
            }
        }
        Ok(load)
    }

    /// A request for each file's tail, and one for each run of near columns in each row group.
    fn scan(&self, scan: &ScanExec, load: &mut Load) -> Outcome<()> {
        let used: Option<Vec<_>> = scan.schema().fields().iter().map(|field| self.tables.find(field.name())).collect();
        let used = used.filter(|used| !used.is_empty()).ok_or("a scan has no known columns")?;
        let (table, places) = (&self.tables.tables[used[0].0], used.iter().map(|(_, at)| *at).sorted().collect_vec());
        let width =
            |places: std::ops::Range<usize>| table.columns[places].iter().map(|it| it.stored_bytes).sum::<f64>();
        let rows = scan.bytes() as f64 / places.iter().map(|&at| width(at..at + 1)).sum::<f64>();
        let gaps = places.iter().tuple_windows().map(|(before, after)| width(before + 1..*after));
        let (read, skipped): (Vec<_>, Vec<_>) = gaps.partition(|gap| gap * ROWS_PER_GROUP <= GAP_BYTES);
        let ranges = (rows / ROWS_PER_GROUP).ceil() * (skipped.len() + 1) as f64;
        *load.gets.entry(Some(used[0].0)).or_default() += (rows / table.rows_per_file).ceil() + ranges;
        load.fetched_bytes += scan.bytes() as f64 + rows * read.iter().sum::<f64>();
        load.scanned_bytes += scan.bytes() as f64;
        load.scanned_values += rows * places.len() as f64;
        Ok(())
    }
}

impl Load {
    /// The same reads, for a task that is `factor` times as large.
    fn times(&self, factor: f64) -> Self {
        Self {
            gets: self.gets.iter().map(|(folder, gets)| (*folder, gets * factor)).collect(),
            fetched_bytes: self.fetched_bytes * factor,
            scanned_bytes: self.scanned_bytes * factor,
            scanned_values: self.scanned_values * factor,
            exchanged_bytes: self.exchanged_bytes * factor,
            ..Self::default()
        }
    }
}
