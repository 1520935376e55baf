//! The truth: which commits have landed, and what the warehouse must hold after each.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::bucket::Objects;
use crate::head::{Commit, Head};
use crate::log::Segment;
use crate::{Point, decode};

/// Each row is a number that no other insert uses.
pub(super) type Rows = BTreeSet<u64>;
pub(super) type Tables = BTreeMap<String, Rows>;
pub(super) type Counts = BTreeMap<&'static str, u64>;

#[rustfmt::skip]
pub(super) const EVENTS: &[&str] = &[
    "fault: fails before the write", "fault: fails after the write", "fault: lands late", "fault: 409", "fault: frozen",
    "fault: read fails", "crash", "commit", "conflict", "outcome unknown", "retry found its commit", "fenced", "locked",
    "horizon moved", "object deleted", "read", "delete", "vacuum", "clone", "restore", "snapshot",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Model {
    pub tables: Tables,
    pub snapshots: BTreeMap<String, Tables>,
}

/// One thing that a transaction saw or did.
#[derive(Clone, Debug)]
pub(super) enum Effect {
    Exists(String, bool),
    Saw(String, Rows),
    Create(String),
    Drop(String),
    Rename(String, String),
    Insert(String, Rows),
    Delete(String, Rows),
    Truncate(String),
    Vacuum,
    Clone { table: String, source: String, at: Option<Point> },
    Restore(Point),
    Keep(String, Point),
    Forget(String),
}

/// One attempt at a statement. Its place among them is the tag of its commit.
pub(super) struct Attempt {
    pub effects: Vec<Effect>,
    pub landed: bool,
    /// It was told that it had committed nothing.
    pub refused: bool,
}

#[derive(Default)]
pub(super) struct Oracle {
    /// After commit 1, 2 and so on.
    models: Vec<Model>,
    pub attempts: Vec<Attempt>,
    /// The tag of each statement that has landed.
    pub landed: BTreeMap<String, String>,
    /// The bucket just before the horizon passed some commits, and those commits.
    pub audits: Vec<(Objects, Range<u64>)>,
    pub counts: Counts,
    /// Heads that failed an assertion. Nobody awaits a late write, so its panic alone would go unnoticed.
    pub rejected: u32,
    head: Head,
}

impl Oracle {
    pub fn model(&self, number: u64) -> &Model {
        &self.models[number as usize - 1]
    }

    pub fn count(&mut self, event: &'static str) {
        *self.counts.entry(event).or_default() += 1;
    }

    pub fn count_if(&mut self, happened: bool, event: &'static str) {
        if happened {
            self.count(event);
        }
    }

    /// `head` is about to replace the one in `objects`.
    pub fn see(&mut self, head: &[u8], objects: &Objects) {
        self.rejected += 1;
        let head = Head::from_bytes(head, "head").unwrap();
        let (old, new) = (self.head.horizon.history.number, head.horizon.history.number);
        if old > 0 && new > old {
            self.count("horizon moved");
            self.audits.push((objects.clone(), old..new));
        }
        let known = self.models.len() as u64;
        if head.state.moment.number == known {
            assert_eq!(head.state, self.head.state, "commit {known} was replaced");
        } else {
            assert_eq!(head.state.moment.number, known + 1, "commits were lost");
            let folded = || decode::<Segment>(&objects[&head.log.last().unwrap().link.key].0).unwrap().state.tail.pop();
            self.apply(head.state.tail.last().cloned().or_else(folded).unwrap());
        }
        self.head = head;
        self.rejected -= 1;
    }

    fn apply(&mut self, commit: Commit) {
        self.count("commit");
        let earlier = self.landed.insert(commit.id.clone(), commit.tag.clone());
        assert_eq!(earlier, None, "statement {} was committed twice", commit.id);
        let mut model = self.models.last().cloned().unwrap_or_default();
        if let Ok(attempt) = commit.tag.parse::<usize>() {
            assert!(!self.attempts[attempt].refused, "attempt {attempt} landed after it was reported as failed");
            self.attempts[attempt].landed = true;
            self.attempts[attempt].effects.clone().into_iter().for_each(|effect| self.act(&mut model, effect));
        }
        self.models.push(model);
    }

    /// As if the transaction ran whole at its commit, so what it saw must still be so.
    fn act(&mut self, model: &mut Model, effect: Effect) {
        let tables_at = |oracle: &Self, model: &Model, at: Option<Point>| match at {
            None => model.tables.clone(),
            Some(Point::Commit(number)) => oracle.model(number).tables.clone(),
            Some(Point::Snapshot(name)) => model.snapshots[&name].clone(),
            Some(Point::Time(_)) => unreachable!("writers name commits by number"),
        };
        match effect {
            Effect::Exists(table, exists) => assert_eq!(model.tables.contains_key(&table), exists, "not serializable"),
            Effect::Saw(table, rows) => assert_eq!(model.tables[&table], rows, "not serializable"),
            Effect::Create(table) => drop(model.tables.insert(table, Rows::new())),
            Effect::Drop(table) => drop(model.tables.remove(&table)),
            Effect::Rename(from, to) => {
                let rows = model.tables.remove(&from).unwrap();
                model.tables.insert(to, rows);
            }
            Effect::Insert(table, rows) => model.tables.get_mut(&table).unwrap().extend(rows),
            Effect::Delete(table, rows) => {
                self.count("delete");
                model.tables.get_mut(&table).unwrap().retain(|row| !rows.contains(row));
            }
            Effect::Truncate(table) => model.tables.get_mut(&table).unwrap().clear(),
            Effect::Vacuum => self.count("vacuum"),
            Effect::Clone { table, source, at } => {
                self.count("clone");
                let rows = tables_at(self, model, at)[&source].clone();
                model.tables.insert(table, rows);
            }
            Effect::Restore(at) => {
                self.count("restore");
                model.tables = tables_at(self, model, Some(at));
            }
            Effect::Keep(name, at) => {
                self.count("snapshot");
                let tables = tables_at(self, model, Some(at));
                model.snapshots.insert(name, tables);
            }
            Effect::Forget(name) => drop(model.snapshots.remove(&name)),
        }
    }
}
