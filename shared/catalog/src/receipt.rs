//! The batches of events that a table has taken, so that one which is sent again is not taken twice.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use crate::entry::{EntryKey, Value};
use crate::{Ledger, Result, TableId, Transaction};

pub(crate) const FEATURE: &str = "event_receipts";
/// A key is remembered for at least this long.
const LIFE: TimeDelta = TimeDelta::days(1);

/// They are read and written in the transaction that adds the rows. Old ones are forgotten a ledger at a time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipts {
    pub(crate) newer: Ledger<Receipt>,
    pub(crate) older: Ledger<Receipt>,
    /// When `newer` was begun.
    since: DateTime<Utc>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// Of the batch's bytes.
    pub checksum: u64,
    pub rows: u64,
    /// Drawn by the request that brought it, so that only one of several copies is told that it is new.
    pub sender: u32,
}

impl Transaction {
    /// That of each of `keys`, which are in ascending order.
    pub async fn receipts(&mut self, table: TableId, keys: &[&str]) -> Result<Vec<Option<Receipt>>> {
        let Receipts { newer, older, .. } = self.all_receipts(table).await?;
        let (newer, older) = tokio::try_join!(newer.find(self, keys), older.find(self, keys))?;
        Ok(newer.into_iter().zip(older).map(|(newer, older)| newer.or(older)).collect())
    }

    pub async fn add_receipts(
        &mut self,
        table: TableId,
        new: BTreeMap<String, Receipt>,
        now: DateTime<Utc>,
    ) -> Result<()> {
        let mut all = self.all_receipts(table).await?;
        if now - all.since > LIFE {
            all = Receipts { older: all.newer, newer: Ledger::default(), since: now };
        }
        all.newer.update(self, new.into_iter().map(|(key, receipt)| (key, Some(receipt))).collect()).await?;
        self.changes.write(EntryKey::Receipts(table), Some(Value::Receipts(Box::new(all))));
        Ok(())
    }

    /// Gives `table` the keys that `source` had in `past`, to go with its rows of that time.
    pub async fn restore_receipts(&mut self, table: TableId, past: &mut Self, source: TableId) -> Result<()> {
        let then = past.get(EntryKey::Receipts(source)).await?;
        if self.get(EntryKey::Receipts(table)).await? != then {
            self.changes.write(EntryKey::Receipts(table), then);
        }
        Ok(())
    }

    async fn all_receipts(&mut self, table: TableId) -> Result<Receipts> {
        Ok(match self.get(EntryKey::Receipts(table)).await? {
            Some(Value::Receipts(receipts)) => *receipts,
            _ => Receipts::default(),
        })
    }
}
