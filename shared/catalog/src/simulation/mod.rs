//! Writers, readers, upkeep and restores racing over a bucket that fails in every way that S3 can.
//!
//! ```text
//! actors ──► Catalog ──► faulty bucket ──► oracle: sees each `head` as it lands, and applies its commit to a model
//! ```
//!
//! One seed fixes the dice, the clocks and the order of events. A run fails if a commit lands twice, lands after it was
//! reported as failed, is missing after it was acknowledged, or read anything but what the model held at its commit;
//! if any commit reads back differently at the last moment that it is kept; or if garbage outlasts upkeep.
//!
//! `SEEDS=FIRST..END` chooses other seeds than the usual.

mod actors;
mod audit;
mod bucket;
mod oracle;
mod steps;
pub(crate) mod world;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use actors::Actor;
use bucket::{Bucket, Faults, Objects};
use oracle::Oracle;
use world::{chance, pick};

use crate::Catalog;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);

/// What a run's actors share.
struct Shared {
    objects: Mutex<Objects>,
    oracle: Mutex<Oracle>,
}

impl Shared {
    /// As a new process would open it.
    fn open(self: &Arc<Self>, faults: Faults) -> Catalog {
        Catalog::new(Bucket::store(self.clone(), faults), true)
    }
}

/// Returns the final `head`, and counts of what happened.
fn run(seed: u64, faults: impl FnOnce() -> Faults) -> (Vec<u8>, oracle::Counts) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let _world = world::enter(seed);
        let shared = Arc::new(Shared { objects: Mutex::default(), oracle: Mutex::default() });
        let (faults, pause) = (faults(), *pick(&[Duration::from_millis(50), MINUTE, 6 * HOUR, 2 * DAY]));
        let actor = |_| {
            let skew = if chance(0.3) { *pick(&[-36, -1, 1, 36]) } else { 0 };
            let actor = Actor::new(shared.clone(), faults, pause);
            tokio::spawn(world::with_skew(chrono::Duration::hours(skew), actor.run()))
        };
        for actor in (0..4).map(actor).collect::<Vec<_>>() {
            actor.await.unwrap();
        }
        // Whatever is yet to land does so now.
        tokio::time::sleep(30 * DAY).await;
        assert_eq!(shared.oracle.lock().rejected, 0, "a write that nobody waited for broke a rule");
        audit::finish(&shared).await;
        let head = shared.objects.lock()["head"].0.to_vec();
        (head, shared.oracle.lock().counts.clone())
    })
}

fn seeds() -> Range<u64> {
    let Ok(chosen) = std::env::var("SEEDS") else { return 0..300 };
    let (first, end) = chosen.split_once("..").expect("SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn no_commit_is_lost_or_doubled_and_no_live_file_deleted() {
    let mut total = oracle::Counts::new();
    for seed in seeds() {
        let outcome = std::panic::catch_unwind(|| run(seed, Faults::random));
        let (_, counts) = outcome.unwrap_or_else(|_| panic!("replay it with SEEDS={seed}..{}", seed + 1));
        counts.into_iter().for_each(|(event, count)| *total.entry(event).or_default() += count);
    }
    println!("{total:#?}");
    if seeds().count() >= 100 {
        // A run that never came to these would prove nothing.
        let missing: Vec<_> = oracle::EVENTS.iter().filter(|event| !total.contains_key(*event)).collect();
        assert!(missing.is_empty(), "never happened: {missing:?}");
    }
}

#[test]
fn a_seed_replays_its_run() {
    (0..5).for_each(|seed| assert_eq!(run(seed, Faults::random), run(seed, Faults::random)));
}

#[test]
fn a_bucket_that_lets_a_late_write_win_is_caught() {
    let broken = || Faults { late_writes_ignore_conditions: true, ..Faults::random() };
    assert!((0..50).any(|seed| std::panic::catch_unwind(|| run(seed, broken)).is_err()));
}
