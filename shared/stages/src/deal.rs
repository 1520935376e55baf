//! Dealing a stage's input out among tasks.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use mayfly_catalog::Result;
use mayfly_dialect::IntoSql;

use crate::branches::{Branch, branches, count, leaves, replace_leaves};
use crate::combine::Combining;
use crate::exchange::ExchangeExec;
use crate::pieces::Output;
use crate::shuffle::{Load, Part, Shuffle};
use crate::task::{Lot, Rows};
use crate::{Nodes, Plan, Policy};

/// The output of each stage that a plan reads.
pub(crate) type Outputs = HashMap<usize, Arc<Output>>;

/// What one task is to read.
pub(crate) struct Share {
    pub lots: Vec<Lot>,
    pub bytes: u64,
    /// How many of its partitions fit in memory together.
    pub at_once: usize,
    pub affinity: Option<u64>,
}

/// A stage whose input has all been written.
pub(crate) struct Dealer<'a> {
    plan: &'a Plan,
    outputs: &'a Outputs,
    folder: &'a str,
    policy: &'a Policy,
    nodes: &'a dyn Nodes,
    branches: Vec<Branch>,
    /// Each branch's input, and at least 1.
    work: Vec<u64>,
    all_work: u64,
    tasks: usize,
}

/// The least that a task can be given of a branch.
enum Atom {
    Whole,
    Partition(usize),
    Part(Part),
}

/// The tasks of a stage, if they can be told before the stages that it reads have run.
pub(crate) fn foreseen_tasks(plan: &Plan, policy: &Policy, nodes: &dyn Nodes) -> Option<usize> {
    let (mut atoms, mut bytes) = (0, 0);
    for branch in branches(plan, nodes) {
        if policy.fanout.is_none() && !branch.readers().is_empty() {
            return None;
        }
        atoms += if branch.leaves.is_empty() { 1 } else { branch.partitions.len() };
        bytes += own_leaves(&branch).into_iter().map(|leaf| nodes.bytes(leaf)).sum::<u64>();
    }
    Some(policy.tasks(bytes).min(atoms))
}

/// Lots for ascending `ranges` of the partitions of a branch that has `leaves`, each with its affinity.
pub(crate) fn lots_of(
    branch: usize,
    leaves: &[Plan],
    ranges: &[Range<usize>],
    nodes: &dyn Nodes,
) -> Result<Vec<(Lot, Option<u64>)>> {
    let (Some(first), Some(last)) = (ranges.first(), ranges.last()) else { return Ok(Vec::new()) };
    let leaves = leaves.iter().map(|leaf| nodes.only(leaf.clone(), first.start..last.end)).collect_vec();
    if ranges.len() > 1 {
        // By halves, so that not every task goes through every file.
        let (front, back) = ranges.split_at(ranges.len() / 2);
        return [front, back].into_iter().map(|half| lots_of(branch, &leaves, half, nodes)).flatten_ok().collect();
    }
    let encode = |leaf: &Plan| nodes.owns(leaf).then(|| nodes.encode(leaf).map(Into::into)).transpose();
    let rows = Rows::Partitions { range: first.clone(), leaves: leaves.iter().map(encode).try_collect()? };
    let largest = leaves.iter().max_by_key(|leaf| nodes.bytes(leaf));
    Ok(vec![(Lot { branch, rows }, largest.and_then(|leaf| nodes.affinity(leaf)))])
}

impl<'a> Dealer<'a> {
    pub fn new(
        plan: &'a Plan,
        outputs: &'a Outputs,
        folder: &'a str,
        policy: &'a Policy,
        nodes: &'a dyn Nodes,
    ) -> Self {
        let branches = branches(plan, nodes);
        let work = branches.iter().map(|branch| work_of(own_leaves(branch), outputs, nodes).max(1)).collect_vec();
        let all_work = work.iter().sum();
        Self { plan, outputs, folder, policy, nodes, branches, work, all_work, tasks: policy.tasks(all_work) }
    }

    /// The exchanges that should go through a combining step first.
    pub fn combinings(&self) -> Vec<Combining<'_>> {
        let mut wanted = Vec::new();
        for (at, branch) in self.branches.iter().enumerate() {
            let Some(shuffle) = self.shuffle(branch) else { continue };
            let sizes = (shuffle.partitions(self.tasks_of(at), &self.policy.sizing), self.task_bytes());
            for (reader, output) in branch.readers().into_iter().zip(shuffle.outputs) {
                wanted.extend(Combining::for_partitions(reader, output, sizes, &self.policy.sizing));
            }
        }
        let tasks = if self.branches.iter().all(|branch| branch.leaves.is_empty()) { 1 } else { self.tasks };
        let dealt = self.dealt_leaves();
        for (_, leaf) in leaves(self.plan).into_iter().enumerate().filter(|(at, _)| dealt.binary_search(at).is_err()) {
            let Some(reader) = leaf.downcast_ref::<ExchangeExec>() else { continue };
            wanted.extend(Combining::for_broadcast(reader, &self.outputs[&reader.stage], tasks, self.policy));
        }
        wanted
    }

    /// The plan that the tasks share. It has all that each reads whole, and nothing in the leaves that are dealt out.
    pub fn template(&self) -> Result<Plan> {
        let dealt = self.dealt_leaves();
        let other = |at, leaf: &Plan| match (leaf.downcast_ref::<ExchangeExec>(), dealt.binary_search(&at).is_ok()) {
            (Some(reader), false) => Some(reader.bind_whole(&self.outputs[&reader.stage], self.folder)),
            (None, true) => Some(self.nodes.only(leaf.clone(), 0..0)),
            _ => None,
        };
        replace_leaves(self.plan.clone(), other).sql()
    }

    pub fn shares(&self) -> Result<Vec<Share>> {
        let leaves = (0..self.branches.len()).map(|at| self.sized_leaves(at)).collect_vec();
        let atoms = (0..self.branches.len()).map(|at| self.atoms(at, &leaves[at])).collect_vec();
        let weights = atoms.iter().flatten().map(|(_, load)| load.work.max(1)).collect_vec();
        let tasks = self.tasks.min(weights.len());
        let mut owners = pack(&weights, tasks).into_iter();

        let common =
            work_of(crate::branches::leaves(self.plan), self.outputs, self.nodes).saturating_sub(self.all_work);
        let share = |_| Share { lots: Vec::new(), bytes: common, at_once: usize::MAX, affinity: None };
        let mut shares = (0..tasks).map(share).collect_vec();
        for (at, (branch, atoms)) in self.branches.iter().zip(atoms).enumerate() {
            let (mut ranges, mut range_owners) = (Vec::new(), Vec::new());
            for (owner, atoms) in &atoms.into_iter().zip(&mut owners).chunk_by(|(_, owner)| *owner) {
                let (share, mut range, mut parts) = (&mut shares[owner], None::<Range<usize>>, Vec::new());
                for ((atom, load), _) in atoms {
                    share.bytes += load.work;
                    match atom {
                        Atom::Whole => share.lots.push(Lot { branch: at, rows: Rows::Whole }),
                        Atom::Partition(next) => range = Some(range.map_or(next, |range| range.start)..next + 1),
                        Atom::Part(part) => parts.push((part, load)),
                    }
                }
                if let Some(shuffle) = self.shuffle(branch) {
                    let units = shuffle.units(parts.into_iter(), &self.policy.sizing);
                    let held = units.iter().map(|unit| unit.load(branch).held).max().unwrap_or(0);
                    share.at_once = share.at_once.min((self.policy.sizing.held_bytes / held.max(1)).max(1) as usize);
                    share.lots.push(Lot { branch: at, rows: Rows::Units(units) });
                } else if let Some(range) = range {
                    // What tables will take in memory is not known.
                    share.at_once = if branch.leaves.iter().any(|leaf| leaf.is_held) { 1 } else { share.at_once };
                    ranges.push(range);
                    range_owners.push(owner);
                }
            }
            for ((lot, affinity), owner) in lots_of(at, &leaves[at], &ranges, self.nodes)?.into_iter().zip(range_owners)
            {
                shares[owner].lots.push(lot);
                shares[owner].affinity = shares[owner].affinity.or(affinity);
            }
        }
        Ok(shares)
    }

    /// A branch's leaves. A scan that was planned in more partitions than its own size calls for gets fewer.
    fn sized_leaves(&self, at: usize) -> Vec<Plan> {
        let (branch, wanted) = (&self.branches[at], self.work[at].div_ceil(self.policy.sizing.task_bytes) as usize);
        let has_too_many = self.policy.fanout.is_none() && branch.is_free() && wanted < branch.partitions.len();
        let sized =
            |leaf: &Plan| has_too_many.then(|| self.nodes.dealt(leaf, wanted)).flatten().unwrap_or(leaf.clone());
        branch.leaves.iter().map(|leaf| sized(&leaf.plan)).collect()
    }

    fn atoms(&self, at: usize, leaves: &[Plan]) -> Vec<(Atom, Load)> {
        if let Some(shuffle) = self.shuffle(&self.branches[at]) {
            let parts = shuffle.parts(self.tasks_of(at), self.task_bytes(), &self.policy.sizing);
            return parts.into_iter().map(|(part, load)| (Atom::Part(part), load)).collect();
        }
        let Some(partitions) = leaves.first().map(count) else {
            return vec![(Atom::Whole, Load { work: self.work[at], held: 0 })];
        };
        let load = Load { work: self.work[at] / partitions as u64, held: 0 };
        (0..partitions).map(|partition| (Atom::Partition(partition), load)).collect()
    }

    fn shuffle<'b>(&'b self, branch: &'b Branch) -> Option<Shuffle<'b>> {
        let outputs = branch.readers().iter().map(|reader| &*self.outputs[&reader.stage]).collect_vec();
        (!outputs.is_empty()).then_some(Shuffle { branch, outputs, folder: self.folder })
    }

    /// Ascending.
    fn dealt_leaves(&self) -> Vec<usize> {
        self.branches.iter().flat_map(|branch| &branch.leaves).map(|leaf| leaf.at).collect()
    }

    fn tasks_of(&self, branch: usize) -> usize {
        (self.tasks as u128 * u128::from(self.work[branch])).div_ceil(self.all_work.into()) as usize
    }

    fn task_bytes(&self) -> u64 {
        self.all_work.div_ceil(self.tasks as u64)
    }
}

/// Those that no task reads unless it has a share of the branch.
fn own_leaves(branch: &Branch) -> Vec<&Plan> {
    if branch.leaves.is_empty() { leaves(&branch.plan) } else { branch.leaves.iter().map(|leaf| &leaf.plan).collect() }
}

fn work_of(leaves: Vec<&Plan>, outputs: &Outputs, nodes: &dyn Nodes) -> u64 {
    let work = |leaf: &Plan| match leaf.downcast_ref::<ExchangeExec>() {
        Some(reader) => outputs[&reader.stage].volume().work(),
        None => nodes.bytes(leaf),
    };
    leaves.into_iter().map(work).sum()
}

/// Gives each weight to one of `tasks`, in order, so that each has some and about as much as the others.
fn pack(weights: &[u64], tasks: usize) -> Vec<usize> {
    let (mut left, mut task, mut taken): (u64, _, _) = (weights.iter().sum(), 0, 0);
    let owner = |(at, weight): (usize, &u64)| {
        let is_full = (taken + weight / 2) * (tasks - task) as u64 >= left;
        if task + 1 < tasks && taken > 0 && (is_full || weights.len() - at < tasks - task) {
            (left, task, taken) = (left - taken, task + 1, 0);
        }
        taken += weight;
        task
    };
    weights.iter().enumerate().map(owner).collect()
}

#[cfg(test)]
mod tests {
    use super::pack;

    #[test]
    fn packing_leaves_no_task_idle_and_a_heavy_weight_alone() {
        assert_eq!(pack(&[1, 1, 1, 1, 1, 1], 3), [0, 0, 1, 1, 2, 2]);
        assert_eq!(pack(&[100, 4, 4, 4, 4], 3), [0, 1, 1, 2, 2]);
        assert_eq!(pack(&[1, 1, 100], 3), [0, 1, 2]);
    }
}
