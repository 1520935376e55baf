//! A cut plan between waves.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::execution::TaskContext;
use itertools::Itertools;
use mayfly_catalog::{Error, Result, Store};
use mayfly_dialect::IntoSql;
use serde::{Deserialize, Serialize};

use crate::branches::branches;
use crate::deal::{Dealer, Outputs};
use crate::exchange::{Spread, readers};
use crate::filters::Filter;
use crate::joins::with_spilling_joins;
use crate::pieces::{Output, Volume};
use crate::ticket::Kept;
use crate::{Assignment, Cut, Nodes, Parcel, Plan, Policy, Receipt, Ticket, codec};

pub(crate) const MOST_TASKS_PER_WAVE: usize = 4000;
/// A larger plan or list of pieces is stored once, and not with the job of every wave.
const CARRIED_BYTES: usize = 64 << 10;
const CARRIED_PIECES: usize = 2000;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub(crate) policy: Policy,
    pub(crate) stages: Vec<Stage>,
    /// The stage that is left for `merge`.
    pub(crate) root: usize,
    /// Tasks for a later wave, each with whether it is small enough to need no worker.
    pub(crate) waiting: Vec<(Assignment, bool)>,
    running: Vec<Assignment>,
    /// Those of the wave that has just ended that were too large.
    #[serde(skip)]
    pub(crate) failed: Vec<(Assignment, Error)>,
}

/// Where a job is being worked on.
pub struct Site<'a> {
    pub store: &'a Store,
    /// For all that the job and its tasks write.
    pub folder: &'a str,
    pub nodes: &'static dyn Nodes,
    pub context: &'a TaskContext,
    /// Given to every task: where its worker is to store how it ended, if errors too are to reach `merge`.
    pub outcomes: Option<&'a str>,
}

pub struct Wave {
    /// There are none after the last wave.
    pub tasks: Vec<Assignment>,
    /// The caller would have done them before workers had begun.
    pub is_small: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Stage {
    pub state: State,
    pub spread: Spread,
    /// The stages whose output it reads.
    pub reads: Vec<usize>,
    pub filters: Vec<Filter>,
    pub keyed: Vec<usize>,
    /// What each of its tasks has gathered of the `keyed` columns.
    pub keys: Vec<Vec<Ticket>>,
    /// Of its output, once it is done.
    pub volume: Volume,
    /// Its output has gone through a combining step, or is going.
    pub is_combined: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum State {
    Planned(Kept<Bytes>),
    /// `unfinished` tasks have yet to add to `output`. The next new task gets the number `numbered`.
    Running {
        unfinished: usize,
        numbered: usize,
        output: Output,
    },
    Done(Kept<Arc<Output>>),
    /// Done, and all who read it have been given their portions.
    Spent,
}

impl Job {
    /// Fails if some part of the plan, such as a recursive query, cannot travel.
    pub fn new(cut: &Cut, nodes: &'static dyn Nodes, context: &TaskContext) -> Result<Self> {
        let (stages, root) = (Stage::all_of(cut, nodes, context)?, cut.stages.len());
        Ok(Self { policy: cut.policy, stages, root, waiting: Vec::new(), running: Vec::new(), failed: Vec::new() })
    }

    /// Begins the next wave. Its tasks, and parts of the job, go into `parcel`, unless there are no tasks.
    pub async fn next_wave(&mut self, site: &Site<'_>, parcel: &mut Parcel) -> Result<Wave> {
        self.split_failed(site, parcel).await?;
        let mut at = 0;
        while at < self.stages.len() {
            // A stage that turns out to need no tasks, or to need further stages, may make others ready.
            let is_changed = self.is_ready(at) && self.launch(at, site, parcel).await?;
            at = if is_changed { 0 } else { at + 1 };
        }
        // Small stages go first, since larger ones may then join the same wave as those that are waiting.
        let small = || self.waiting.iter().filter(|(_, is_small)| *is_small).map(|(task, _)| task.bytes);
        let is_small = small().next().is_some() && small().sum::<u64>() <= self.policy.sizing.small_bytes;
        // A stage's tasks are adjacent, and stay in one wave.
        let later = self.waiting.get(MOST_TASKS_PER_WAVE).map(|(task, _)| task.stage);
        let room = self.waiting.iter().position(|(task, _)| Some(task.stage) == later).unwrap_or(self.waiting.len());
        let taken = self.waiting.extract_if(.., |(_, small)| *small || !is_small).take(room);
        self.running = taken.map(|(task, _)| task).collect();
        if !self.running.is_empty() {
            self.lighten(parcel)?;
        }
        Ok(Wave { tasks: self.running.clone(), is_small })
    }

    /// Ends the wave with what came of each task, in their order: its receipt, or the error with which it ran out of
    /// memory or time. All later readers see these attempts and no others. Returns the receipts' notes,
    /// each with its stage and what its task put out.
    pub fn end_wave<N>(&mut self, outcomes: Vec<Result<Receipt<N>>>) -> Result<Vec<(usize, Volume, N)>> {
        let mismatched = || Error::internal("a wave's outputs do not match its tasks");
        if outcomes.len() != self.running.len() {
            return Err(mismatched());
        }
        let mut notes = Vec::new();
        for (task, outcome) in std::mem::take(&mut self.running).into_iter().zip(outcomes) {
            let stage = &mut self.stages[task.stage as usize];
            let State::Running { unfinished, output, .. } = &mut stage.state else { return Err(mismatched()) };
            match outcome {
                Err(error) => self.failed.push((task, error)),
                Ok(receipt) => {
                    notes.push((task.stage as usize, receipt.output.volume(), receipt.note));
                    output.include(receipt.output, stage.spread == Spread::Runs);
                    stage.keys.extend((!stage.keyed.is_empty() && !stage.is_combined).then_some(receipt.keys));
                    *unfinished -= 1;
                    if *unfinished == 0 {
                        let output = std::mem::take(output);
                        stage.finish(output);
                    }
                }
            }
        }
        Ok(notes)
    }

    /// The stages whose output a stage reads.
    pub fn reads_of(&self, stage: usize) -> &[usize] {
        &self.stages[stage].reads
    }

    /// The number of the stage that [`Self::root`] gives.
    pub fn last_stage(&self) -> usize {
        self.root
    }

    /// What is left to run after the last wave. If it `spills`, its joins are sort-merge joins.
    pub async fn root(&self, site: &Site<'_>, spills: bool) -> Result<Plan> {
        let (plan, outputs) = (self.plan_of(self.root, site).await?, self.inputs_of(self.root, site.store).await?);
        let plan = Dealer::new(&plan, &outputs, site.folder, &self.policy, site.nodes).template()?;
        if spills { with_spilling_joins(plan).sql() } else { Ok(plan) }
    }

    pub(crate) async fn plan_of(&self, stage: usize, site: &Site<'_>) -> Result<Plan> {
        let State::Planned(plan) = &self.stages[stage].state else { return Err(out_of_turn(stage)) };
        codec::decode(&plan.load(site.store).await?, site.nodes, site.context)
    }

    pub(crate) async fn inputs_of(&self, stage: usize, store: &Store) -> Result<Outputs> {
        let mut outputs = Outputs::new();
        for &read in &self.stages[stage].reads {
            let State::Done(output) = &self.stages[read].state else { return Err(out_of_turn(stage)) };
            outputs.insert(read, output.load(store).await?);
        }
        Ok(outputs)
    }

    fn is_ready(&self, stage: usize) -> bool {
        let is_done = |other: usize| matches!(self.stages[other].state, State::Done(_) | State::Spent);
        matches!(self.stages[stage].state, State::Planned(_)) && self.stages[stage].waits_for().all(is_done)
    }

    /// Drops what no later wave needs, and stores apart what is large.
    fn lighten(&mut self, parcel: &mut Parcel) -> Result<()> {
        let planned = self.stages.iter().filter(|stage| matches!(stage.state, State::Planned(_)));
        let needed: HashSet<usize> = planned.flat_map(|stage| stage.waits_for()).collect();
        for (at, stage) in self.stages.iter_mut().enumerate() {
            match &mut stage.state {
                State::Planned(plan) => plan.stow_if(parcel, |plan| plan.len() > CARRIED_BYTES)?,
                State::Done(_) if !needed.contains(&at) => (stage.state, stage.keys) = (State::Spent, Vec::new()),
                State::Done(output) => output.stow_if(parcel, |output| output.pieces.len() > CARRIED_PIECES)?,
                State::Running { .. } | State::Spent => {}
            }
        }
        Ok(())
    }
}

impl Stage {
    /// The cut's stages, and then its root.
    pub fn all_of(cut: &Cut, nodes: &'static dyn Nodes, context: &TaskContext) -> Result<Vec<Self>> {
        let planned = |plan: &Plan, spread: &Spread, filters: &[Filter], keyed: &[usize]| {
            if branches(plan, nodes).iter().any(|branch| branch.is_mixed()) {
                return Err(Error::internal("a table's partitions would have to match those of a shuffle"));
            }
            Ok(Self {
                state: State::Planned(Kept::Here(codec::encode_checked(plan, nodes, context)?)),
                spread: spread.clone(),
                reads: readers(plan).iter().map(|reader| reader.stage).unique().collect(),
                filters: filters.to_vec(),
                keyed: keyed.to_vec(),
                keys: Vec::new(),
                volume: Volume::default(),
                is_combined: false,
            })
        };
        let stages = cut.stages.iter().map(|stage| planned(&stage.plan, &stage.spread, &stage.filters, &stage.keyed));
        stages.chain([planned(&cut.root, &Spread::Heap, &[], &[])]).collect()
    }

    fn waits_for(&self) -> impl Iterator<Item = usize> {
        self.reads.iter().copied().chain(self.filters.iter().map(|filter| filter.source))
    }

    pub fn finish(&mut self, mut output: Output) {
        output.pieces.sort_by_key(|piece| piece.slot);
        (self.volume, self.state) = (output.volume(), State::Done(Kept::Here(Arc::new(output))));
    }
}

pub(crate) fn out_of_turn(stage: usize) -> Error {
    Error::internal(format!("stage {} is run out of turn", stage + 1))
}
