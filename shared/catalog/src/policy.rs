//! Row-level security and masking: the policies, and what is attached to a relation.
//!
//! Like grants, they are no part of the data. A relation that is dropped with any leaves a seal under its id, so that
//! its past, and the relation itself if RESTORE brings it back, stay closed.

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::entry::{EntryKey, Value};
use crate::{Grantee, Result, SqlType, Transaction, View};

/// Puts all policies in one leaf of the directory.
pub(crate) const POLICIES: Uuid = Uuid::from_u128(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
pub enum PolicyKind {
    #[strum(serialize = "RLS")]
    Rows,
    #[strum(serialize = "MASKING")]
    Masking,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub kind: PolicyKind,
    /// The names by which its expressions know a relation's columns.
    pub inputs: Vec<(String, SqlType)>,
    /// The same for the relation.
    pub alias: Option<String>,
    /// `SELECT` and its expressions, with the policy's name. It holds on to tables and functions as a bound view does.
    pub view: Arc<View>,
    pub modified_by: u32,
    pub modified: DateTime<Utc>,
}

/// What guards one relation. Columns are given by id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Protection {
    /// ROW LEVEL SECURITY ON: a user sees no row unless a policy is attached for them.
    pub hides_rows: bool,
    /// CONJUNCTION TYPE OR: a row need pass only one of the user's policies.
    pub takes_any: bool,
    /// Its policies went when it was dropped, and nobody has said since who may see what.
    pub is_sealed: bool,
    pub attachments: BTreeSet<Attachment>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Attachment {
    pub kind: PolicyKind,
    pub policy: String,
    pub grantee: Grantee,
    pub inputs: Vec<u32>,
    /// The columns that it masks.
    pub outputs: Vec<u32>,
    pub priority: i32,
    pub grantor: u32,
}

impl Policy {
    pub fn name(&self) -> &str {
        &self.view.name
    }
}

impl Protection {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it may keep anything from anybody.
    pub fn is_in_force(&self) -> bool {
        self.hides_rows || self.is_sealed || self.attachments.iter().any(|it| it.kind == PolicyKind::Masking)
    }
}

impl Attachment {
    pub fn columns(&self) -> impl Iterator<Item = u32> {
        self.inputs.iter().chain(&self.outputs).copied()
    }
}

impl Transaction {
    /// All of them. The transaction then commits only if none has been changed, attached or created.
    pub async fn policies(&mut self) -> Result<Vec<Arc<Policy>>> {
        self.get(EntryKey::Members(POLICIES)).await?;
        let all = self.stored_beside(&EntryKey::Members(POLICIES)).await?.into_values();
        Ok(all.filter_map(|value| if let Value::Policy(policy) = value { Some(policy) } else { None }).collect())
    }

    /// `None` drops it. The caller has read [`Self::policies`].
    pub fn set_policy(&mut self, kind: PolicyKind, name: &str, policy: Option<Policy>) {
        self.changes.write(EntryKey::Members(POLICIES), Some(Value::Marker));
        self.changes.write(EntryKey::Policy(kind, name.to_owned()), policy.map(Arc::new).map(Value::Policy));
    }

    pub async fn protection(&mut self, id: Uuid) -> Result<Protection> {
        Ok(match self.get(EntryKey::Protection(id)).await? {
            Some(Value::Protection(protection)) => Arc::unwrap_or_clone(protection),
            _ => Protection::default(),
        })
    }

    pub fn set_protection(&mut self, id: Uuid, protection: Protection) {
        if !protection.attachments.is_empty() {
            self.changes.write(EntryKey::Members(POLICIES), Some(Value::Marker));
        }
        let value = (!protection.is_empty()).then(|| Value::Protection(Arc::new(protection)));
        self.changes.write(EntryKey::Protection(id), value);
    }

    /// For a relation that is being dropped.
    pub(crate) async fn seal(&mut self, id: Uuid) -> Result<()> {
        let protection = self.protection(id).await?;
        if !protection.is_empty() {
            self.set_protection(id, Protection { is_sealed: protection.is_in_force(), ..Protection::default() });
        }
        Ok(())
    }
}
