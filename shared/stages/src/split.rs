//! Smaller tasks in place of one that ran out of memory or time.

use std::ops::Range;

use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState};

use crate::branches::{Branch, count};
use crate::deal::lots_of;
use crate::shuffle::Lack;
use crate::task::{Lot, Rows};
use crate::{Site, Task};

pub(crate) const WAYS: usize = 4;
const MOST_SPLITS_FOR_MEMORY: u32 = 3;
/// Fewer, because a statement that can never end is billed for the whole time of each of its tasks.
const MOST_SPLITS_FOR_TIME: u32 = 2;

/// Up to `ways` tasks that together do the work of `task`, which failed with `error`. They all have its number.
pub(crate) fn split(
    task: &Task,
    error: &Error,
    branches: &[Branch],
    ways: usize,
    site: &Site<'_>,
) -> Result<Vec<Task>> {
    let (lack, most_splits) = match error.state {
        SqlState::QUERY_CANCELED => (Lack::Time, MOST_SPLITS_FOR_TIME),
        _ => (Lack::Memory, MOST_SPLITS_FOR_MEMORY),
    };
    let fail = |why: String| Err(Error::new(error.state, format!("{} ({why})", error.message)));
    if task.splits >= most_splits {
        return fail(format!("in a task that had already been split {} times", task.splits));
    }
    let (mut shares, mut next, mut is_finer) = (vec![Vec::new(); ways], 0, false);
    for lot in &task.lots {
        let parts = parts(lot, &branches[lot.branch], lack, (ways, task.splits > 0), site)?;
        is_finer |= parts.iter().map(partitions).sum::<usize>() > partitions(lot);
        for part in parts {
            shares[next % ways].push(part);
            next += 1;
        }
    }
    shares.retain(|lots| !lots.is_empty());
    // Sorting is slow, so it waits until smaller partitions have been tried.
    let spills = task.spills || lack == Lack::Memory && (task.splits > 0 || !is_finer);
    if shares.len() == 1 && spills == task.spills && !(is_finer && lack == Lack::Memory) {
        return fail("in a task that cannot be split".into());
    }
    let at_once = if lack == Lack::Memory { 1 } else { task.at_once };
    let Task { outcomes, brief, number, splits, .. } = task;
    let smaller = |lots| Task {
        outcomes: outcomes.clone(),
        brief: brief.clone(),
        lots,
        number: *number,
        at_once,
        splits: splits + 1,
        spills,
    };
    Ok(shares.into_iter().map(smaller).collect())
}

/// At most `ways` lots. Partitions are divided if they lacked memory, or are too few. `is_again` says that the lot comes
/// from an earlier split.
fn parts(lot: &Lot, branch: &Branch, lack: Lack, (ways, is_again): (usize, bool), site: &Site<'_>) -> Result<Vec<Lot>> {
    let divides = lack == Lack::Memory || partitions(lot) < ways;
    match &lot.rows {
        Rows::Whole => Ok(vec![lot.clone()]),
        Rows::Partitions { range, .. } => {
            let (mut leaves, mut range) = (lot.rows.leaves(branch, site.nodes, site.context)?, range.clone());
            if divides
                && branch.is_free()
                && let Some(finer) = site.nodes.dealt(&leaves[0], range.len() * WAYS)
            {
                (range, leaves) = (0..count(&finer), vec![finer]);
            }
            let lots = lots_of(lot.branch, &leaves, &in_ranges(range, ways), site.nodes)?;
            Ok(lots.into_iter().map(|(lot, _)| lot).collect())
        }
        Rows::Units(units) => {
            let insists = is_again && lack == Lack::Time;
            let divided = units.iter().cloned().flat_map(|unit| match divides {
                true => unit.divide(branch, WAYS, lack, insists),
                false => vec![unit],
            });
            let units = divided.collect_vec();
            let lot = |range: Range<usize>| Lot { branch: lot.branch, rows: Rows::Units(units[range].to_vec()) };
            Ok(in_ranges(0..units.len(), ways).into_iter().map(lot).collect())
        }
    }
}

fn partitions(lot: &Lot) -> usize {
    match &lot.rows {
        Rows::Whole => 1,
        Rows::Partitions { range, .. } => range.len(),
        Rows::Units(units) => units.len(),
    }
}

fn in_ranges(all: Range<usize>, ways: usize) -> Vec<Range<usize>> {
    let ways = ways.min(all.len());
    let edge = |at: usize| all.start + all.len() * at / ways;
    (0..ways).map(|at| edge(at)..edge(at + 1)).collect()
}
