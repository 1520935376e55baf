//! The clock and the dice. The crate gets them nowhere else, so that a seed replays a simulated run.

use std::time::Duration;

use chrono::{DateTime, SubsecRound, Utc};
use uuid::Uuid;

/// In whole microseconds, as SQL prints it.
pub(crate) fn now() -> DateTime<Utc> {
    #[cfg(test)]
    if let Some(now) = crate::simulation::world::now() {
        return now;
    }
    Utc::now().trunc_subsecs(6)
}

pub(crate) fn random() -> u64 {
    #[cfg(test)]
    if let Some(number) = crate::simulation::world::random() {
        return number;
    }
    rand::random()
}

pub(crate) fn new_id() -> Uuid {
    #[cfg(test)]
    if let Some(number) = crate::simulation::world::random() {
        return Uuid::from_u64_pair(0, number);
    }
    Uuid::now_v7()
}

/// Waits a random time, longer after more attempts, so that rivals fall out of step.
pub(crate) async fn back_off(attempts: u32) {
    tokio::time::sleep(Duration::from_millis(random() % (2 << attempts.min(7)))).await;
}
