//! Holding a round to what its statement may still cost, though no leader knows what the others spend.
//!
//! The allowance is cut into coins. A leader leaves an empty object for each coin that it has spent, and then counts
//! everybody's. So no round is stopped before it has spent all, and a cheap one makes no request.

use std::time::Duration;

use mayfly_catalog::{Error, SqlState};
use serde::{Deserialize, Serialize};

use super::run::{Run, RunId};

/// Each leader may have spent nearly a coin more than is known, so a round overspends by an eighth at most.
const COINS_PER_GROUP: usize = 8;
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Purse {
    round: u32,
    coins: usize,
    coin_usd: f64,
}

impl Purse {
    pub fn new(usd: f64, groups: usize) -> Self {
        let coins = COINS_PER_GROUP * groups.max(1);
        Self { round: rand::random(), coins, coin_usd: usd / coins as f64 }
    }

    /// With which a leader stops the run. The next step says which limit it was.
    pub fn error() -> Error {
        Error::new(
            SqlState::CONFIGURATION_LIMIT_EXCEEDED,
            "canceling statement, which has cost more than its workgroup allows",
        )
    }

    /// Ends when the round has spent it. `own_usd` is what this attempt at leading has spent so far.
    pub async fn emptied(self, run: &Run, leader: RunId, own_usd: impl Fn() -> f64) {
        let (folder, mut told) = (run.key(&format!("coins/{}/", self.round)), 0);
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            let own = (own_usd() / self.coin_usd) as usize;
            if own >= self.coins {
                return;
            } else if told == own {
                continue;
            }
            while told < own && run.store.add_scratch(&format!("{folder}{leader}-{told}"), "".into()).await.is_ok() {
                told += 1;
            }
            if run.store.list(&folder).await.is_ok_and(|spent| spent.len() >= self.coins) {
                return;
            }
        }
    }
}
