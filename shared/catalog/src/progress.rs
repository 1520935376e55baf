//! How far a running statement has come.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Counts input bytes. Clones share their counts.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    expected: Arc<AtomicU64>,
    done: Arc<AtomicU64>,
    committing: Arc<AtomicBool>,
    cancelled: Arc<AtomicBool>,
}

impl Progress {
    /// The planner calls this with the size of the statement's input.
    pub fn expect(&self, bytes: u64) {
        self.done.store(0, Relaxed);
        self.expected.store(bytes, Relaxed);
    }

    pub fn expected(&self) -> u64 {
        self.expected.load(Relaxed)
    }

    /// Scans call this for input that they have read or skipped.
    pub fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Relaxed);
    }

    pub fn set_committing(&self, committing: bool) {
        self.committing.store(committing, Relaxed);
    }

    /// While it is, canceling the statement would leave it unknown whether its write happened.
    pub fn is_committing(&self) -> bool {
        self.committing.load(Relaxed)
    }

    /// Asks a statement that cannot be dropped, because it is committing, to stop if it still can.
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    /// From 0 to 1, or `None` while the size of the work is unknown.
    pub fn fraction(&self) -> Option<f64> {
        let expected = self.expected.load(Relaxed);
        (expected > 0).then(|| (self.done.load(Relaxed) as f64 / expected as f64).min(1.0))
    }
}
