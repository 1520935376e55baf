//! The seeded dice and the simulated clocks, which `ambient` uses in place of the real ones.

use std::cell::RefCell;
use std::time::Duration;

use chrono::{DateTime, Utc};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::time::Instant;

thread_local!(static WORLD: RefCell<Option<(SmallRng, Instant)>> = const { RefCell::new(None) });
tokio::task_local!(static SKEW: chrono::Duration);

pub(super) struct Entered;

impl Drop for Entered {
    fn drop(&mut self) {
        WORLD.set(None);
    }
}

pub(super) fn enter(seed: u64) -> Entered {
    WORLD.set(Some((SmallRng::seed_from_u64(seed), Instant::now())));
    Entered
}

/// Runs `actor` on a machine whose clock is wrong.
pub(super) async fn with_skew<T>(skew: chrono::Duration, actor: impl Future<Output = T>) -> T {
    SKEW.scope(skew, actor).await
}

/// `None` outside a simulation.
pub(crate) fn now() -> Option<DateTime<Utc>> {
    let elapsed = WORLD.with_borrow(|world| world.as_ref().map(|(_, began)| began.elapsed()))?;
    Some(DateTime::UNIX_EPOCH + super::DAY * 20_000 + elapsed + SKEW.try_with(|skew| *skew).unwrap_or_default())
}

/// `None` outside a simulation.
pub(crate) fn random() -> Option<u64> {
    WORLD.with_borrow_mut(|world| world.as_mut().map(|(dice, _)| dice.random()))
}

pub(super) fn below(end: usize) -> usize {
    (random().unwrap() % end as u64) as usize
}

pub(super) fn chance(odds: f64) -> bool {
    (random().unwrap() as f64) < odds * u64::MAX as f64
}

pub(super) fn pick<T>(choices: &[T]) -> &T {
    &choices[below(choices.len())]
}

pub(super) fn up_to(longest: Duration) -> Duration {
    Duration::from_millis(below(longest.as_millis() as usize + 1) as u64)
}
