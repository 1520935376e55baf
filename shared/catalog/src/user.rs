//! Users and their credentials. They are no part of the data: RESTORE and snapshots leave them alone.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::entry::{EntryKey, Value};
use crate::{Result, Transaction, ambient};

/// The superuser that every warehouse has. Whoever can open the folder or the bucket acts under this name.
pub const ADMIN: &str = "admin";
pub const ADMIN_ID: u32 = 100;
/// Puts all users in one leaf of the directory, which a query does not read.
pub(crate) const USERS: Uuid = Uuid::from_u128(1);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    /// Never given out again.
    pub id: u32,
    pub name: String,
    pub superuser: bool,
    pub create_db: bool,
    /// SYSLOG ACCESS UNRESTRICTED.
    pub sees_all_logs: bool,
    pub password: Option<Verifier>,
    /// It has no password because somebody said so.
    pub password_disabled: bool,
    /// The password's end.
    pub valid_until: Option<DateTime<Utc>>,
    pub connection_limit: Option<u32>,
    /// Idle seconds.
    pub session_timeout: Option<u32>,
    /// What the user's sessions start with.
    pub settings: BTreeMap<String, String>,
    pub keys: Vec<AccessKey>,
    pub tokens: Vec<Token>,
    pub groups: BTreeSet<u32>,
    /// Each with whether it came WITH ADMIN OPTION.
    pub roles: BTreeMap<u32, bool>,
}

impl User {
    /// The stand-in for `admin` where nothing matters but that it is a superuser.
    pub fn admin() -> Arc<Self> {
        first_admin()
    }

    pub(crate) fn has_expiring_credentials(&self) -> bool {
        !self.tokens.is_empty() || self.keys.iter().any(|key| key.expires.is_some())
    }
}

/// For the HTTP API. Only its hash is kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub id: String,
    pub name: Option<String>,
    pub sha256: [u8; 32],
    pub created: DateTime<Utc>,
    pub expires: DateTime<Utc>,
}

/// What SCRAM-SHA-256 keeps of a password. It can check a login, and cannot make one.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Verifier {
    pub iterations: u32,
    pub salt: Vec<u8>,
    pub stored_key: [u8; 32],
    pub server_key: [u8; 32],
}

/// The secret is kept as it is, because only its holder can check a SigV4 signature.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct AccessKey {
    pub id: String,
    pub secret: String,
    pub created: DateTime<Utc>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<DateTime<Utc>>,
}

/// Every change of users, groups and roles reads and writes this, so such changes happen one after another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Roster {
    last_id: u32,
    seed: u64,
}

impl Transaction {
    /// In the order of their names. It does not count as a read.
    pub async fn users(&self) -> Result<Vec<Arc<User>>> {
        let mut values = self.stored_beside(&EntryKey::Roster).await?;
        values.entry(EntryKey::User(ADMIN.into())).or_insert_with(|| Value::User(first_admin()));
        Ok(values.into_values().map(Some).filter_map(as_user).collect())
    }

    pub async fn user(&mut self, name: &str) -> Result<Option<Arc<User>>> {
        Ok(as_user(self.get(EntryKey::User(name.to_owned())).await?).or_else(|| (name == ADMIN).then(first_admin)))
    }

    /// Creates a user whose id is 0, or replaces one. The caller has seen that the name is free or its own.
    pub async fn put_user(&mut self, mut user: User) -> Result<()> {
        user.id = self.enrol(user.id).await?;
        self.changes.write(EntryKey::User(user.name.clone()), Some(Value::User(Arc::new(user))));
        Ok(())
    }

    pub fn remove_user(&mut self, name: &str) {
        self.changes.write(EntryKey::User(name.to_owned()), None);
    }

    /// A number that only those who can read the warehouse know.
    pub async fn secret_seed(&mut self) -> Result<u64> {
        Ok(self.roster().await?.map_or(0, |roster| roster.seed))
    }

    /// Notes a change of the user, group or role with this id. For 0 it gives a new one.
    pub(crate) async fn enrol(&mut self, id: u32) -> Result<u32> {
        let mut roster = self.roster().await?.unwrap_or(Roster { last_id: ADMIN_ID, seed: ambient::random() });
        roster.last_id += u32::from(id == 0);
        let id = if id == 0 { roster.last_id } else { id };
        self.changes.write(EntryKey::Roster, Some(Value::Roster(roster)));
        Ok(id)
    }

    async fn roster(&mut self) -> Result<Option<Roster>> {
        Ok(match self.get(EntryKey::Roster).await? {
            Some(Value::Roster(roster)) => Some(roster),
            _ => None,
        })
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier").finish_non_exhaustive()
    }
}

impl fmt::Debug for AccessKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AccessKey").field("id", &self.id).finish_non_exhaustive()
    }
}

/// It has no entry until it is altered.
pub(crate) fn first_admin() -> Arc<User> {
    Arc::new(User { id: ADMIN_ID, name: ADMIN.into(), superuser: true, create_db: true, ..User::default() })
}

fn as_user(value: Option<Value>) -> Option<Arc<User>> {
    if let Some(Value::User(user)) = value { Some(user) } else { None }
}
