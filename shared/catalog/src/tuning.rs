//! What upkeep may spend on tuning, and how it changes a table's keys beside those who use the table.

use std::sync::Arc;

use crate::entry::{EntryKey, Value};
use crate::{Object, Result, Table, Transaction};

const DEFAULT_BUDGET_USD: f64 = 20.0;

impl Transaction {
    /// In dollars for any 30 days. It does not count as a read.
    pub async fn tuning_budget(&self) -> Result<f64> {
        Ok(if let Some(Value::Dollars(usd)) = self.peek(&EntryKey::TuningBudget).await? {
            usd
        } else {
            DEFAULT_BUDGET_USD
        })
    }

    /// `None` is the default.
    pub fn set_tuning_budget(&mut self, usd: Option<f64>) {
        self.changes.write(EntryKey::TuningBudget, usd.map(Value::Dollars));
    }

    /// Alters a table that has been looked up, in nothing but its automatic keys. Each file says by which keys it was
    /// written, so that fails no transaction which has read the table.
    pub async fn retune(&mut self, table: Table) -> Result<Arc<Table>> {
        let key = EntryKey::Object(table.id);
        let stored = self.snapshot.get(&key).await?.filter(|_| !self.changes.writes.contains_key(&key));
        let table = Arc::new(Table { retuned: stored.map(|entry| entry.version), ..table });
        self.amend(Object::Table(table.clone()));
        Ok(table)
    }
}
