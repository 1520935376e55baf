//! Datashares, as the producer's catalog and the consumer's hold them. RESTORE leaves both alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::entry::{EntryKey, Value};
use crate::{Authority, Result, SchemaId, TableId, Transaction};

/// Puts all shares and their members in one leaf of the directory.
pub(crate) const SHARES: Uuid = Uuid::from_u128(6);
pub(crate) const FEATURE: &str = "datashares";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub id: Uuid,
    pub name: String,
    pub owner: u32,
    pub created: DateTime<Utc>,
    /// Each with whether its new tables join the share.
    pub schemas: BTreeMap<SchemaId, bool>,
    /// Its consumers may report the shapes of their statements.
    #[serde(default)]
    pub takes_shapes: bool,
}

/// All of a warehouse's shares.
#[derive(Default)]
pub struct Shares {
    pub all: Vec<Arc<Share>>,
    /// A share's id, and a table's.
    pub members: BTreeSet<(Uuid, TableId)>,
}

/// Another warehouse's share, under the name by which this one's queries know it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedDatabase {
    pub id: Uuid,
    pub name: String,
    pub share: String,
    /// `PRODUCER/share/ID`
    pub namespace: String,
    pub authority: Authority,
    pub created: DateTime<Utc>,
    #[serde(default)]
    pub reports_shapes: bool,
}

impl Share {
    /// Where its head is, within the producer's warehouse.
    pub fn folder(id: Uuid) -> String {
        format!("share/{}", id.simple())
    }
}

impl Shares {
    pub fn named(&self, name: &str) -> Option<&Arc<Share>> {
        self.all.iter().find(|share| share.name == name)
    }

    pub fn tables(&self, share: Uuid) -> impl Iterator<Item = TableId> {
        self.members.range((share, Uuid::nil())..=(share, Uuid::max())).map(|(_, table)| *table)
    }

    pub fn having(&self, table: TableId) -> impl Iterator<Item = &Arc<Share>> {
        self.all.iter().filter(move |share| self.members.contains(&(share.id, table)))
    }
}

impl Transaction {
    /// It does not count as a read, and reads nothing in a warehouse that has never had one.
    pub async fn shares(&self) -> Result<Shares> {
        let (marker, mut shares) = (EntryKey::Members(SHARES), Shares::default());
        if self.snapshot.head().has_feature(FEATURE) || self.changes.writes.contains_key(&marker) {
            for entry in self.stored_beside(&marker).await? {
                match entry {
                    (_, Value::Share(share)) => shares.all.push(share),
                    (EntryKey::Shared(share, table), _) => _ = shares.members.insert((share, table)),
                    _ => {}
                }
            }
        }
        Ok(shares)
    }

    /// The same, and the transaction then commits only if no share has been made, changed or given a table.
    pub async fn hold_shares(&mut self) -> Result<Shares> {
        self.get(EntryKey::Members(SHARES)).await?;
        self.shares().await
    }

    /// `None` drops it. The caller holds the shares.
    pub fn set_share(&mut self, id: Uuid, share: Option<Share>) {
        self.changes.write(EntryKey::Members(SHARES), Some(Value::Marker));
        self.changes.write(EntryKey::Share(id), share.map(Arc::new).map(Value::Share));
    }

    /// Tables join and leave a share without conflicting with each other.
    pub async fn set_shared(&mut self, share: Uuid, table: TableId, is_shared: bool) -> Result<()> {
        if is_shared {
            self.get(EntryKey::Share(share)).await?;
            self.changes.write(EntryKey::Members(SHARES), Some(Value::Marker));
        }
        self.changes.write(EntryKey::Shared(share, table), is_shared.then_some(Value::Marker));
        Ok(())
    }

    /// For a table that is being dropped.
    pub(crate) async fn unshare(&mut self, table: TableId) -> Result<()> {
        let shares = self.shares().await?;
        shares.having(table).for_each(|share| self.changes.write(EntryKey::Shared(share.id, table), None));
        Ok(())
    }

    pub async fn shared_database(&mut self, name: &str) -> Result<Option<Arc<SharedDatabase>>> {
        Ok(self.get(EntryKey::SharedDatabase(name.to_owned())).await?.and_then(as_database))
    }

    /// In the order of their names. It does not count as a read.
    pub async fn shared_databases(&self) -> Result<Vec<Arc<SharedDatabase>>> {
        Ok(self.stored_beside(&EntryKey::Retention).await?.into_values().filter_map(as_database).collect())
    }

    /// The caller has seen that the name is free.
    pub fn put_shared_database(&mut self, database: SharedDatabase) {
        let key = EntryKey::SharedDatabase(database.name.clone());
        self.changes.write(key, Some(Value::SharedDatabase(Arc::new(database))));
    }

    pub async fn drop_shared_database(&mut self, database: &SharedDatabase) -> Result<()> {
        self.changes.write(EntryKey::SharedDatabase(database.name.clone()), None);
        self.disown(database.id).await
    }
}

fn as_database(value: Value) -> Option<Arc<SharedDatabase>> {
    if let Value::SharedDatabase(database) = value { Some(database) } else { None }
}
