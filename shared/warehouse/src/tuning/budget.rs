//! What upkeep has spent on tuning. A statement is charged its estimated cost before it starts, so one that keeps
//! failing is not tried for ever.

use bytes::Bytes;
use chrono::{DateTime, Utc};
use mayfly_catalog::{Result, Transaction, decode, encode, seal, unseal};
use serde::{Deserialize, Serialize};

use super::workload::HORIZON;
use crate::Warehouse;

const KEY: &str = "control/tuning";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Spent {
    pub time: DateTime<Utc>,
    pub sql: String,
    pub usd: f64,
}

impl Warehouse {
    /// Of the last 30 days, oldest first.
    pub(crate) async fn tuning_log(&self) -> Result<Vec<Spent>> {
        self.read_tuning_log(self.store().get(KEY).await?)
    }

    pub(crate) async fn tuning_spent(&self) -> Result<f64> {
        self.tuning_log().await.map(|log| total(&log))
    }

    pub(super) async fn tuning_left(&self, transaction: &Transaction) -> Result<f64> {
        Ok(transaction.tuning_budget().await? - self.tuning_spent().await?)
    }

    /// Says whether the budget had room for it. One statement's charges of one day are kept as one.
    pub(crate) async fn charge_tuning(&self, sql: &str, cost: super::Bytes, transaction: &Transaction) -> Result<bool> {
        let (budget, usd, time) = (transaction.tuning_budget().await?, cost.usd(&self.options.prices), self.now());
        let mut has_room = false;
        let charge = |stored| {
            let mut log = self.read_tuning_log(stored)?;
            has_room = usd == 0.0 || total(&log) + usd <= budget;
            match log.iter_mut().find(|it| it.sql == sql && it.time.date_naive() == time.date_naive()) {
                Some(earlier) => earlier.usd += usd,
                None => log.push(Spent { time, sql: sql.into(), usd }),
            }
            has_room.then(|| encode(&log).map(|bytes| seal(&bytes))).transpose()
        };
        self.store().update(KEY, charge).await?;
        Ok(has_room)
    }

    fn read_tuning_log(&self, stored: Option<Bytes>) -> Result<Vec<Spent>> {
        let log: Option<Vec<Spent>> =
            stored.map(|bytes| decode(unseal(&bytes, &self.store().locate(KEY))?)).transpose()?;
        Ok(log.into_iter().flatten().filter(|it| it.time + HORIZON > self.now()).collect())
    }
}

fn total(log: &[Spent]) -> f64 {
    log.iter().fold(0.0, |sum, it| sum + it.usd)
}
