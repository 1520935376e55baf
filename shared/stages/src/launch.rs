//! Making tasks: for a stage whose input is complete, and in place of those that were too large.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mayfly_catalog::Result;
use mayfly_dialect::IntoSql;

use crate::branches::branches;
use crate::broadcast::shuffle_instead;
use crate::combine;
use crate::cut::cut_from;
use crate::deal::{Dealer, Share};
use crate::empty::gives_nothing;
use crate::exchange::Spread;
use crate::filters::Filter;
use crate::job::{MOST_TASKS_PER_WAVE, Stage, State, out_of_turn};
use crate::keys::{Wanted, set_of};
use crate::outbox::Writing;
use crate::pieces::Output;
use crate::split::{WAYS, split};
use crate::task::Brief;
use crate::{Assignment, Job, MAX_TASKS_PER_STAGE, Parcel, Plan, Site, Task, codec};

const PIECE_BYTES: usize = 4 << 20;
/// Whoever merges sorted runs holds a piece of each.
const MERGED_BYTES: usize = 128 << 20;
const TASKS_READ_AT_ONCE: usize = 32;

impl Job {
    /// Makes the tasks of a stage that is ready, or of what must be done first. Says whether it has instead changed
    /// which stages there are, or which are done.
    pub(crate) async fn launch(&mut self, stage: usize, site: &Site<'_>, parcel: &mut Parcel) -> Result<bool> {
        let (plan, policy) = (self.plan_of(stage, site).await?, self.policy);
        let is_empty = |other: usize| self.stages[other].volume.rows == 0;
        let matches_nothing = self.stages[stage].filters.iter().any(|filter| is_empty(filter.source));
        if stage != self.root && (matches_nothing || gives_nothing(&plan, &is_empty, site.nodes)) {
            self.stages[stage].finish(Output::default());
            return Ok(true);
        }
        if let Some(plan) =
            shuffle_instead(&plan, &|read| self.stages[read].volume.held(), &policy, site.nodes).sql()?
        {
            return self.cut_again(stage, plan, site).map(|()| true);
        }
        if stage == self.root {
            return Ok(false);
        }
        let outputs = self.inputs_of(stage, site.store).await?;
        let dealer = Dealer::new(&plan, &outputs, site.folder, &policy, site.nodes);
        let mut must_wait = false;
        for combining in dealer.combinings() {
            let source = combining.reader.stage;
            if !std::mem::replace(&mut self.stages[source].is_combined, true) {
                let shares = combining.shares(site.folder, &policy);
                let mut brief = self.brief(source, combining.plan(), combining.slots, shares.len(), site)?;
                brief.writing.object_bytes = combine::object_bytes(policy.sizing) as usize;
                self.start(source, &brief, shares, site, parcel)?;
                must_wait = true;
            }
        }
        if !must_wait {
            let shares = dealer.shares()?;
            let slots = match self.stages[stage].spread {
                Spread::Hash(_) => policy.slots(shares.len(), shares.iter().map(|share| share.bytes).sum()),
                Spread::Range { slots, .. } => slots,
                Spread::Runs | Spread::Heap => 1,
            };
            let mut brief = self.brief(stage, dealer.template()?, slots, shares.len(), site)?;
            brief.writing.wanted = Wanted::new(self.stages[stage].keyed.clone(), shares.len());
            for &Filter { column, source, keys } in &self.stages[stage].filters {
                let Stage { keys: tickets, volume, .. } = &self.stages[source];
                let set = set_of(tickets, (keys, volume.rows), shares[0].bytes, site.store).await?;
                brief.given.extend(set.map(|set| (column, set)));
            }
            self.start(stage, &brief, shares, site, parcel)?;
        }
        Ok(false)
    }

    pub(crate) async fn split_failed(&mut self, site: &Site<'_>, parcel: &mut Parcel) -> Result<()> {
        let failed = std::mem::take(&mut self.failed);
        let reads = failed.iter().map(|(assignment, _)| assignment.task.read::<Task>(site.store)).collect_vec();
        let tasks: Vec<_> = stream::iter(reads).buffered(TASKS_READ_AT_ONCE).try_collect().await?;
        let most_ways = WAYS.min(MOST_TASKS_PER_WAVE / failed.len().max(1)).max(1);
        let mut shapes = HashMap::new();
        for ((Assignment { stage, bytes, .. }, error), task) in failed.iter().zip(tasks) {
            if !shapes.contains_key(stage) {
                let brief: Brief = task.brief.read(site.store).await?;
                let template = codec::decode(&brief.template, site.nodes, site.context)?;
                shapes.insert(*stage, (branches(&template, site.nodes), site.nodes.is_numbered(&template)));
            }
            let State::Running { unfinished, numbered, .. } = &mut self.stages[*stage as usize].state else {
                return Err(out_of_turn(*stage as usize));
            };
            let (branches, is_numbered) = &shapes[stage];
            let ways = if *is_numbered { most_ways.min(1 + MAX_TASKS_PER_STAGE - *numbered) } else { most_ways };
            let mut smaller = split(&task, error, branches, ways, site)?;
            for task in &mut smaller[1..] {
                (task.number, *numbered, *unfinished) = (*numbered, *numbered + 1, *unfinished + 1);
            }
            for task in &smaller {
                let bytes = bytes / smaller.len() as u64;
                self.waiting
                    .push((Assignment { task: parcel.add(task)?, stage: *stage, bytes, affinity: None }, false));
            }
        }
        Ok(())
    }

    /// Gives a stage a new plan, whose repartitions become further stages.
    fn cut_again(&mut self, stage: usize, plan: Plan, site: &Site<'_>) -> Result<()> {
        let cut = cut_from(self.stages.len(), plan, self.policy, site.nodes).sql()?;
        self.stages.extend(Stage::all_of(&cut, site.nodes, site.context)?);
        let Stage { state, reads, .. } = self.stages.pop().ok_or_else(|| out_of_turn(stage))?;
        (self.stages[stage].state, self.stages[stage].reads) = (state, reads);
        Ok(())
    }

    fn brief(&self, stage: usize, template: Plan, slots: u32, tasks: usize, site: &Site<'_>) -> Result<Brief> {
        let spread = self.stages[stage].spread.clone();
        let writing = Writing {
            folder: site.folder.to_owned(),
            piece_bytes: if spread == Spread::Runs { PIECE_BYTES.min(MERGED_BYTES / tasks) } else { PIECE_BYTES },
            object_bytes: self.policy.sizing.object_bytes as usize,
            wanted: Wanted::default(),
            spread,
            slots,
        };
        Ok(Brief {
            template: codec::encode(template, site.nodes)?,
            writing,
            given: Vec::new(),
            fuses: self.policy.fuses,
        })
    }

    fn start(
        &mut self,
        stage: usize,
        brief: &Brief,
        shares: Vec<Share>,
        site: &Site<'_>,
        parcel: &mut Parcel,
    ) -> Result<()> {
        let (brief, tasks) = (parcel.add(brief)?, shares.len());
        self.stages[stage].state = State::Running { unfinished: tasks, numbered: tasks, output: Output::default() };
        for (number, Share { lots, bytes, at_once, affinity }) in shares.into_iter().enumerate() {
            let (outcomes, brief) = (site.outcomes.map(str::to_owned), brief.clone());
            let task = parcel.add(&Task { outcomes, brief, lots, number, at_once, splits: 0, spills: false })?;
            let is_small = self.policy.fanout.is_none() && tasks == 1 && bytes < self.policy.sizing.small_bytes;
            self.waiting.push((Assignment { task, stage: stage as u32, bytes, affinity }, is_small));
        }
        Ok(())
    }
}
