//! Distribution keys, from the graph whose edges are joins, each weighed by the bytes that it would shuffle.
//!
//! A table has one key, and a join needs no shuffle only if it is on the keys of both its tables. The best choice is hard
//! to find, so the step that gains most is taken until none pays for its rewrites. A step gives one column's table that
//! key, and the same to as many of the tables joined to it as then gain.

use std::collections::BTreeMap;

use itertools::Itertools;
use mayfly_catalog::{Distribution, TableId};

use super::workload::Workload;
use super::{Advice, Bytes, LEAST_STATEMENTS, Proposal, Subject, Subjects};

/// A shuffle's bytes are written, and then read.
const SHUFFLE_FACTOR: f64 = 2.0;
const MOST_EDGES: usize = 200;

type Key = (TableId, u32);
type Keys = BTreeMap<TableId, u32>;

struct Graph<'s> {
    subjects: &'s Subjects,
    edges: Vec<([Key; 2], f64)>,
    present: Keys,
}

pub(super) fn advise(workload: &Workload, subjects: &Subjects) -> Vec<Advice> {
    let is_usable = |(table, column): &Key| subjects.get(table).is_some_and(|it| it.key_name(*column).is_some());
    let joins = workload.statements.iter().flat_map(|(it, runs)| it.usage.joins.iter().map(move |join| (join, runs)));
    let joins = joins.filter(|(join, _)| join.keys.iter().all(is_usable)).map(|(join, runs)| {
        let [one, other] = join.keys;
        ([one.min(other), one.max(other)], runs * SHUFFLE_FACTOR * join.bytes.iter().map(|it| *it as f64).sum::<f64>())
    });
    let edges = joins.into_group_map().into_iter().filter(|(_, weights)| weights.len() >= LEAST_STATEMENTS);
    let edges = edges.map(|(keys, weights)| (keys, weights.iter().sum::<f64>()));
    let edges = edges.sorted_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0))).take(MOST_EDGES).collect();
    let present = subjects.iter().filter_map(|(id, it)| Some((*id, it.table.definition.distribution_key()?.id)));
    let graph = Graph { subjects, edges, present: present.collect() };

    let mut advice = Vec::new();
    let keys =
        graph.improve(graph.present.clone(), |it| it.table.definition.has_auto_distribution(), true, &mut advice);
    // What would gain more if users changed their own choices.
    graph.improve(keys, |it| it.table.definition.distribution != Distribution::All, false, &mut advice);
    advice
}

impl Graph<'_> {
    /// Each table changes at most once.
    fn improve(
        &self,
        mut keys: Keys,
        is_free: fn(&Subject) -> bool,
        is_automatic: bool,
        advice: &mut Vec<Advice>,
    ) -> Keys {
        loop {
            let may_change =
                |table: &TableId| is_free(&self.subjects[table]) && advice.iter().all(|it| it.table != *table);
            let centres = self.edges.iter().flat_map(|(ends, _)| *ends).unique();
            let steps = centres.filter_map(|centre| self.step(&keys, centre, &may_change));
            let best =
                steps.map(|step| (self.worth(&step) - self.worth(&keys), step)).max_by(|a, b| a.0.total_cmp(&b.0));
            let Some((_, step)) = best.filter(|(gain, _)| *gain > 0.0) else { return keys };

            let changed = step.iter().filter(|(table, key)| keys.get(table) != Some(key)).collect_vec();
            let cost: f64 = changed.iter().map(|(table, _)| self.subjects[table].rewriting().0).sum();
            let (saving, group) = (self.saving(&step) - self.saving(&keys), advice.len() as i32);
            advice.extend(changed.into_iter().filter_map(|(table, key)| {
                let subject = &self.subjects[table];
                let (proposal, share) =
                    (Proposal::DistributionKey(subject.key_name(*key)?), subject.rewriting().0 / cost);
                Some(Advice { group, ..subject.advice(proposal, Bytes(saving * share), is_automatic) })
            }));
            keys = step;
        }
    }

    fn step(&self, keys: &Keys, centre: Key, may_change: &dyn Fn(&TableId) -> bool) -> Option<Keys> {
        let with = |keys: &Keys, (table, column): Key| {
            let is_allowed = may_change(&table) || keys.get(&table) == Some(&column);
            is_allowed.then(|| keys.clone().into_iter().chain([(table, column)]).collect::<Keys>())
        };
        let mut keys = with(keys, centre)?;
        for (ends, _) in self.edges.iter().filter(|(ends, _)| ends.contains(&centre)) {
            let other = ends.iter().find(|end| end.0 != centre.0).and_then(|end| with(&keys, *end));
            if let Some(better) = other.filter(|other| self.worth(other) > self.worth(&keys)) {
                keys = better;
            }
        }
        Some(keys)
    }

    fn saving(&self, keys: &Keys) -> f64 {
        let is_on_keys = |ends: &[Key; 2]| ends.iter().all(|(table, column)| keys.get(table) == Some(column));
        self.edges.iter().filter(|(ends, _)| is_on_keys(ends)).map(|(_, weight)| weight).sum()
    }

    fn worth(&self, keys: &Keys) -> f64 {
        let changed = keys.iter().filter(|(table, key)| self.present.get(table) != Some(key));
        self.saving(keys) - changed.map(|(table, _)| self.subjects[table].rewriting().0).sum::<f64>()
    }
}
