//! All that a statement has seen of the catalog, as bytes that are equal only if it has seen the same.
//!
//! A transaction's reads hold commit numbers, which mean nothing in another warehouse or before a commit. A trace holds
//! the values themselves, with the transaction's own changes. Data files never change and their names are never used
//! again, so the list of a table's manifests stands for its rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;

use crate::entry::EntryKey;
use crate::{Transaction, encode};

/// Clones of a transaction, and its views of the past, add to the same one.
#[derive(Clone, Default)]
pub struct Trace {
    seen: Arc<Mutex<Seen>>,
    /// The commit that is read, if it is not the transaction's own.
    past: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Seen {
    /// Each is one entry with its value, or the lack of one.
    pub facts: BTreeSet<Bytes>,
    /// The statement has also used something that the catalog does not hold.
    pub is_partial: bool,
    /// Some of it is temporary or not committed, so no other session can see it.
    pub is_private: bool,
    pub has_rows: bool,
}

impl Trace {
    pub fn seen(&self) -> Seen {
        self.seen.lock().clone()
    }

    pub fn is_partial(&self) -> bool {
        self.seen.lock().is_partial
    }

    /// For the transaction that reads `commit`, which is what `point` stands for.
    pub(crate) fn of_past(&self, point: &str, commit: u64) -> Self {
        let past = Self { past: Some(commit), ..self.clone() };
        past.add(&point);
        past
    }

    fn add(&self, fact: &impl Serialize) {
        let mut seen = self.seen.lock();
        match encode(&(self.past, fact)) {
            Ok(fact) => _ = seen.facts.insert(fact),
            Err(_) => seen.is_partial = true,
        }
    }
}

impl Transaction {
    /// Traces what is read from now on.
    pub fn trace(&mut self) -> Trace {
        self.trace.insert(Trace::default()).clone()
    }

    /// A copy for look-ups that cannot change the statement's result.
    pub fn untraced(&self) -> Self {
        Self { trace: None, ..self.clone() }
    }

    /// Notes that the statement uses something which no trace can hold, such as the time or outside files.
    pub fn leave_trace_partial(&self) {
        self.trace.iter().for_each(|trace| trace.seen.lock().is_partial = true);
    }

    pub(crate) fn note(&self, key: &EntryKey, value: &impl Serialize, is_private: bool) {
        if let Some(trace) = &self.trace {
            trace.add(&(key, value));
            let mut seen = trace.seen.lock();
            seen.is_private |= is_private;
            seen.has_rows |= matches!(key, EntryKey::Files(_));
        }
    }
}
