//! Workgroups: the limits under which statements run. They are no part of the data: RESTORE leaves them alone.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::entry::{EntryKey, Value};
use crate::{Result, Snapshot, Transaction};

/// Every warehouse has it. It has no entry until it is altered.
pub const DEFAULT_WORKGROUP: &str = "default";
pub(crate) const DEFAULT_WORKGROUP_ID: Uuid = Uuid::from_u128(5);
pub(crate) const FEATURE: &str = "workgroups";

/// `None` is no limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workgroup {
    pub id: Uuid,
    pub name: String,
    /// Tasks at once, over all its statements.
    pub max_workers: Option<u32>,
    pub max_concurrency: Option<u32>,
    pub timeout_seconds: Option<u64>,
    /// For one statement.
    pub max_cost_usd: Option<f64>,
    pub budget: Option<Budget>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub usd: f64,
    pub period: Period,
}

/// Of the calendar, in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Period {
    Daily,
    Monthly,
}

/// Its limits only stop a statement that has run away.
impl Default for Workgroup {
    fn default() -> Self {
        Self {
            id: DEFAULT_WORKGROUP_ID,
            name: DEFAULT_WORKGROUP.into(),
            max_workers: None,
            max_concurrency: None,
            timeout_seconds: Some(4 * 3600),
            max_cost_usd: Some(50.0),
            budget: None,
        }
    }
}

impl Snapshot {
    /// It reads nothing in a warehouse that has never had one.
    pub async fn workgroup(&self, name: &str) -> Result<Option<Arc<Workgroup>>> {
        let key = EntryKey::Workgroup(name.to_owned());
        let stored = if self.head().has_feature(FEATURE) { self.get(&key).await? } else { None };
        Ok(named(name, stored.map(|entry| entry.value)))
    }
}

impl Transaction {
    pub async fn workgroup(&mut self, name: &str) -> Result<Option<Arc<Workgroup>>> {
        Ok(named(name, self.get(EntryKey::Workgroup(name.to_owned())).await?))
    }

    /// In the order of their names. It does not count as a read.
    pub async fn workgroups(&self) -> Result<Vec<Arc<Workgroup>>> {
        let mut values = self.stored_beside(&EntryKey::Retention).await?;
        values.entry(EntryKey::Workgroup(DEFAULT_WORKGROUP.into())).or_insert(Value::Workgroup(Arc::default()));
        Ok(values.into_values().filter_map(|value| named("", Some(value))).collect())
    }

    /// The caller has looked its name up.
    pub fn put_workgroup(&mut self, workgroup: Workgroup) {
        self.changes.write(EntryKey::Workgroup(workgroup.name.clone()), Some(Value::Workgroup(Arc::new(workgroup))));
    }

    pub async fn drop_workgroup(&mut self, workgroup: &Workgroup) -> Result<()> {
        self.changes.write(EntryKey::Workgroup(workgroup.name.clone()), None);
        self.disown(workgroup.id).await
    }
}

fn named(name: &str, value: Option<Value>) -> Option<Arc<Workgroup>> {
    if let Some(Value::Workgroup(workgroup)) = value {
        Some(workgroup)
    } else {
        (name == DEFAULT_WORKGROUP).then(Arc::default)
    }
}
