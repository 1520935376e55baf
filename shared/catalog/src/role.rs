//! Groups, roles, and all that a user is through them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use crate::entry::{EntryKey, Value};
use crate::{ADMIN_ID, Grantee, Result, Transaction, User};

const MONITOR: u32 = 11;
const OPERATOR: u32 = 12;
const DBA: u32 = 13;
const SUPERUSER: u32 = 14;
const SECURITY_ADMIN: u32 = 15;

/// What Redshift calls a system permission. Only a role can be given one. It prints as SQL writes it, in title case.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, strum::Display, strum::EnumIter,
)]
#[strum(serialize_all = "title_case")]
pub enum Power {
    CreateUser,
    AlterUser,
    DropUser,
    CreateRole,
    DropRole,
    CreateSchema,
    DropSchema,
    AlterDefaultPrivileges,
    CreateTable,
    AlterTable,
    DropTable,
    TruncateTable,
    CreateOrReplaceView,
    DropView,
    CreateOrReplaceFunction,
    DropFunction,
    Vacuum,
    Analyze,
    Cancel,
    AccessCatalog,
    AccessSystemTable,
    IgnoreRls,
    ExplainRls,
    ExplainMasking,
    CreateDatashare,
    AlterDatashare,
    DropDatashare,
    CreateOrReplaceProcedure,
    DropProcedure,
    CreateOrReplaceExternalFunction,
    DropModel,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Role {
    /// From the same series as the ids of users.
    pub id: u32,
    pub name: String,
    pub owner: u32,
    /// Those that it has been granted.
    pub roles: BTreeSet<u32>,
    pub powers: BTreeSet<Power>,
}

/// A user, with every role that they have directly or through another.
#[derive(Clone, Debug)]
pub struct Principal {
    pub user: Arc<User>,
    pub roles: BTreeSet<u32>,
    pub(crate) powers: BTreeSet<Power>,
}

impl Role {
    /// Redshift's own, which are not stored and cannot be changed.
    pub(crate) fn of_system(id: u32) -> Option<Arc<Self>> {
        use Power::*;
        let (name, within, powers) = match id {
            MONITOR => ("sys:monitor", None, vec![AccessCatalog, AccessSystemTable]),
            OPERATOR => ("sys:operator", Some(MONITOR), vec![Analyze, Vacuum, Cancel]),
            DBA => {
                let tables = [CreateSchema, DropSchema, CreateTable, DropTable, TruncateTable];
                let others = [CreateOrReplaceView, DropView, CreateOrReplaceFunction, DropFunction];
                let routines = [CreateOrReplaceProcedure, DropProcedure, CreateOrReplaceExternalFunction, DropModel];
                ("sys:dba", Some(OPERATOR), tables.into_iter().chain(others).chain(routines).collect())
            }
            SUPERUSER => ("sys:superuser", None, Power::iter().collect()),
            SECURITY_ADMIN => {
                let people = [CreateUser, AlterUser, DropUser, CreateRole, DropRole];
                ("sys:secadmin", None, people.into_iter().chain([IgnoreRls, ExplainRls, ExplainMasking]).collect())
            }
            _ => return None,
        };
        let (roles, powers) = (within.into_iter().collect(), powers.into_iter().collect());
        Some(Arc::new(Self { id, name: name.into(), owner: ADMIN_ID, roles, powers }))
    }

    pub fn is_system(&self) -> bool {
        self.id < ADMIN_ID
    }

    /// The roles that come with `first`, and those themselves. `all` is by id.
    pub fn reached(first: impl IntoIterator<Item = u32>, all: &BTreeMap<u32, Arc<Self>>) -> BTreeSet<u32> {
        let (mut unvisited, mut reached) = (Vec::from_iter(first), BTreeSet::new());
        while let Some(id) = unvisited.pop() {
            if let Some(role) = all.get(&id).filter(|_| reached.insert(id)) {
                unvisited.extend(&role.roles);
            }
        }
        reached
    }

    /// Whether it is `sys:superuser`, or has that.
    pub fn reaches_superuser(&self, all: &BTreeMap<u32, Arc<Self>>) -> bool {
        Self::reached([self.id], all).contains(&SUPERUSER)
    }
}

impl Principal {
    /// Leaves out the user's roles.
    pub fn alone(user: Arc<User>) -> Self {
        Self { user, roles: BTreeSet::new(), powers: BTreeSet::new() }
    }

    pub fn id(&self) -> u32 {
        self.user.id
    }

    pub fn is_superuser(&self) -> bool {
        self.user.superuser
    }

    pub fn is(&self, grantee: Grantee) -> bool {
        match grantee {
            Grantee::Public => true,
            Grantee::User(id) => id == self.user.id,
            Grantee::Group(id) => self.user.groups.contains(&id),
            Grantee::Role(id) => self.roles.contains(&id),
        }
    }

    /// All that can decide what they may do.
    pub fn standing(&self) -> impl std::hash::Hash {
        (self.id(), self.is_superuser(), &self.user.groups, &self.roles, &self.powers)
    }

    pub fn has(&self, power: Power) -> bool {
        self.is_superuser() || self.powers.contains(&power)
    }

    /// Only a superuser may change such a user.
    pub fn has_superuser_role(&self) -> bool {
        self.roles.contains(&SUPERUSER)
    }

    /// Whether they manage policies, and who has which role.
    pub fn is_security_admin(&self) -> bool {
        self.is_superuser() || self.roles.contains(&SECURITY_ADMIN)
    }

    /// Whether the system tables show them what other users have done.
    pub fn sees_all_logs(&self) -> bool {
        self.user.sees_all_logs || self.has(Power::AccessSystemTable)
    }
}

impl Transaction {
    /// By id, with the system's. The transaction then commits only if no user, group or role has changed.
    pub async fn roles(&mut self) -> Result<BTreeMap<u32, Arc<Role>>> {
        let stored = self.people().await?.into_values().filter_map(|value| match value {
            Value::Role(role) => Some(role),
            _ => None,
        });
        Ok((MONITOR..=SECURITY_ADMIN).filter_map(Role::of_system).chain(stored).map(|role| (role.id, role)).collect())
    }

    /// Their names by id. It is a read as [`Self::roles`] is.
    pub async fn groups(&mut self) -> Result<BTreeMap<u32, String>> {
        let group = |entry| match entry {
            (EntryKey::Group(id), Value::Name(name)) => Some((id, name)),
            _ => None,
        };
        Ok(self.people().await?.into_iter().filter_map(group).collect())
    }

    /// Creates a role whose id is 0, or replaces one. The caller has seen that the name is free or its own.
    pub async fn put_role(&mut self, mut role: Role) -> Result<()> {
        role.id = self.enrol(role.id).await?;
        self.changes.write(EntryKey::Role(role.id), Some(Value::Role(Arc::new(role))));
        Ok(())
    }

    /// The same for a group. Returns its id.
    pub async fn put_group(&mut self, id: u32, name: String) -> Result<u32> {
        let id = self.enrol(id).await?;
        self.changes.write(EntryKey::Group(id), Some(Value::Name(name)));
        Ok(id)
    }

    /// Drops a group or a role, and every membership in it.
    pub async fn disband(&mut self, id: u32) -> Result<()> {
        for user in self.users().await? {
            if user.groups.contains(&id) || user.roles.contains_key(&id) {
                let mut user = Arc::unwrap_or_clone(user);
                user.groups.remove(&id);
                user.roles.remove(&id);
                self.put_user(user).await?;
            }
        }
        let roles = self.roles().await?;
        for role in roles.values().filter(|role| role.roles.contains(&id)) {
            let mut role = Role::clone(role);
            role.roles.remove(&id);
            self.put_role(role).await?;
        }
        self.enrol(id).await?;
        self.changes.write(if roles.contains_key(&id) { EntryKey::Role(id) } else { EntryKey::Group(id) }, None);
        Ok(())
    }

    async fn people(&mut self) -> Result<BTreeMap<EntryKey, Value>> {
        self.get(EntryKey::Roster).await?;
        self.stored_beside(&EntryKey::Roster).await
    }
}
