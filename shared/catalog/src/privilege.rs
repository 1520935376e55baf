//! Grants: who may do what to the database, a schema, a relation, a function or a place outside.
//!
//! They are no part of the data: RESTORE and snapshots leave them alone.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::entry::{EntryKey, Value};
use crate::{Error, Principal, Result, SqlState, Transaction};

/// The ids under which grants are kept on what is no object of the catalog.
pub const DATABASE_ID: Uuid = Uuid::nil();
pub const OUTSIDE_ID: Uuid = Uuid::from_u128(3);
/// Every check reads all of an object's grants.
const MAX_GRANTS: usize = 20_000;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, strum::EnumIter,
)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Privilege {
    Select,
    Insert,
    Update,
    Delete,
    References,
    Truncate,
    Execute,
    Usage,
    Create,
    Temp,
    Alter,
    Drop,
    /// Of a prefix in a bucket.
    Read,
    Write,
    /// Of an IAM role: what it may be assumed for.
    Copy,
    Unload,
    #[strum(serialize = "EXTERNAL FUNCTION")]
    ExternalFunction,
}

/// USAGE on one lets a user create its functions. The last two are Redshift's names for Lambda's and for models.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumIter, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Language {
    Sql = 2,
    Plpgsql = 7,
    Exfunc = 8,
    Mlfunc = 9,
}

impl Language {
    pub fn id(self) -> Uuid {
        Uuid::from_u128(self as u128)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Grantee {
    Public,
    User(u32),
    Group(u32),
    Role(u32),
}

/// What a grant covers, seen from the object with which it is kept.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    Itself,
    Column(u32),
    /// All that it holds, now or later.
    Schemas,
    Tables,
    Functions,
    Procedures,
    /// Default privileges: copied to what this user creates in it.
    NewTables(u32),
    NewFunctions(u32),
    NewProcedures(u32),
    /// `s3://BUCKET/PREFIX/`
    Prefix(String),
    /// A chain of ARNs with commas between. `None` is any.
    IamRole(Option<String>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    pub scope: Scope,
    pub grantee: Grantee,
    pub privilege: Privilege,
    /// The user who passed it on. `None` if it is the owner's or a superuser's, whoever those are by now.
    pub grantor: Option<u32>,
    pub with_option: bool,
}

/// All the grants that are kept with one object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Acl {
    pub grants: BTreeSet<Grant>,
    /// What has been revoked from the owner, who has everything else.
    pub withheld: BTreeSet<Privilege>,
}

impl Grantee {
    /// Users, groups and roles share one series of ids, in which PUBLIC has 0.
    pub fn id(self) -> u32 {
        match self {
            Self::Public => 0,
            Self::User(id) | Self::Group(id) | Self::Role(id) => id,
        }
    }
}

impl Grant {
    pub fn new(scope: Scope, grantee: Grantee, privilege: Privilege) -> Self {
        Self { scope, grantee, privilege, grantor: None, with_option: false }
    }
}

impl Acl {
    /// What holds where nothing is stored. `schema` is the name of the object, if it is a schema.
    pub fn first(id: Uuid, schema: Option<&str>) -> Self {
        let everybody: &[Privilege] = match (id, schema) {
            (DATABASE_ID, _) => &[Privilege::Temp],
            (crate::workgroup::DEFAULT_WORKGROUP_ID, _) => &[Privilege::Usage],
            _ if [Language::Sql.id(), Language::Plpgsql.id()].contains(&id) => &[Privilege::Usage],
            (_, Some("public")) => &[Privilege::Usage, Privilege::Create],
            _ => &[],
        };
        let grants = everybody.iter().map(|privilege| Grant::new(Scope::Itself, Grantee::Public, *privilege));
        Self { grants: grants.collect(), ..Self::default() }
    }

    /// What these give on all that their objects hold of one class.
    pub(crate) fn inherited(above: &[Arc<Self>], class: &Scope) -> Vec<(Grantee, Privilege)> {
        let grants = above.iter().flat_map(|acl| &acl.grants).filter(|grant| grant.scope == *class);
        grants.map(|grant| (grant.grantee, grant.privilege)).collect()
    }

    /// A second grant never takes the option away.
    pub fn add(&mut self, grant: Grant) {
        let had_option = self.grants.remove(&Grant { with_option: true, ..grant.clone() });
        self.grants.remove(&Grant { with_option: false, ..grant.clone() });
        self.grants.insert(Grant { with_option: grant.with_option || had_option, ..grant });
    }

    pub fn may_pass_on(&self, user: u32, scope: &Scope, privilege: Privilege) -> bool {
        self.grants.iter().any(|grant| {
            grant.with_option
                && (&grant.scope, grant.grantee, grant.privilege) == (scope, Grantee::User(user), privilege)
        })
    }

    /// The grants that no chain of options leads to from the owner.
    pub fn abandoned(&self) -> BTreeSet<Grant> {
        let (mut unfounded, mut options) = (self.grants.clone(), BTreeSet::new());
        loop {
            let before = unfounded.len();
            unfounded.retain(|Grant { scope, grantee, privilege, grantor, with_option }| {
                let stands = grantor.is_none_or(|id| options.contains(&(scope.clone(), Grantee::User(id), *privilege)));
                if stands && *with_option {
                    options.insert((scope.clone(), *grantee, *privilege));
                }
                !stands
            });
            if unfounded.len() == before {
                return unfounded;
            }
        }
    }
}

/// All that decides who may use one object.
#[derive(Clone, Debug)]
pub struct Title {
    pub owner: u32,
    pub acl: Arc<Acl>,
    /// What its schema and the database give on all that they hold.
    pub(crate) inherited: Vec<(Grantee, Privilege)>,
}

impl Title {
    pub fn of_owner(owner: u32) -> Self {
        Self { owner, acl: Arc::default(), inherited: Vec::new() }
    }

    /// From its schema's. An external table has no grants: it is its schema's owner's, and whoever may use the schema
    /// may read it.
    pub(crate) fn of_external_table(&self) -> Self {
        let inherited = self.holders(Privilege::Usage).map(|grantee| (grantee, Privilege::Select)).collect();
        Self { inherited, ..Self::of_owner(self.owner) }
    }

    /// Those who have the privilege on all of it, superusers aside.
    pub fn holders(&self, privilege: Privilege) -> impl Iterator<Item = Grantee> {
        let own = self.acl.grants.iter().filter(|grant| grant.scope == Scope::Itself);
        let granted = own.map(|grant| (grant.grantee, grant.privilege)).chain(self.inherited.iter().copied());
        let owner = (!self.acl.withheld.contains(&privilege)).then_some(Grantee::User(self.owner));
        granted.filter(move |(_, held)| *held == privilege).map(|(grantee, _)| grantee).chain(owner)
    }

    pub fn allows(&self, who: &Principal, privilege: Privilege) -> bool {
        who.is_superuser() || self.holders(privilege).any(|grantee| who.is(grantee))
    }

    /// The ids of the columns on which the privilege is granted one by one.
    pub fn columns(&self, who: &Principal, privilege: Privilege) -> BTreeSet<u32> {
        let held = self.acl.grants.iter().filter(|grant| grant.privilege == privilege && who.is(grant.grantee));
        held.filter_map(|grant| if let Scope::Column(id) = grant.scope { Some(id) } else { None }).collect()
    }

    /// Superusers count as owners.
    pub fn is_owned_by(&self, who: &Principal) -> bool {
        who.is_superuser() || who.id() == self.owner
    }

    /// Whether they have any privilege on it, and so may know its definition.
    pub fn concerns(&self, who: &Principal) -> bool {
        let own = self.acl.grants.iter().filter(|grant| matches!(grant.scope, Scope::Itself | Scope::Column(_)));
        let mut grantees = own.map(|grant| grant.grantee).chain(self.inherited.iter().map(|(grantee, _)| *grantee));
        self.is_owned_by(who) || grantees.any(|grantee| who.is(grantee))
    }
}

impl Transaction {
    /// An object's grants, to change them. `schema` is as for [`Acl::first`].
    pub async fn acl(&mut self, id: Uuid, schema: Option<&str>) -> Result<Acl> {
        Ok(match self.get(EntryKey::Grants(id)).await? {
            Some(Value::Grants(acl)) => Arc::unwrap_or_clone(acl),
            _ => Acl::first(id, schema),
        })
    }

    pub fn set_acl(&mut self, id: Uuid, acl: Acl) -> Result<()> {
        if acl.grants.len() > MAX_GRANTS {
            let message = format!("an object can have {MAX_GRANTS} grants; grant to a role or a group instead");
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        self.changes.write(EntryKey::Grants(id), Some(Value::Grants(Arc::new(acl))));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed(from: Option<u32>, to: u32) -> Grant {
        Grant { grantor: from, with_option: true, ..Grant::new(Scope::Itself, Grantee::User(to), Privilege::Select) }
    }

    #[test]
    fn a_ring_of_grants_does_not_hold_itself_up() {
        let ring = [passed(Some(3), 1), passed(Some(1), 2), passed(Some(2), 3)];
        let mut acl = Acl { grants: ring.clone().into(), ..Acl::default() };
        assert_eq!(acl.abandoned(), ring.into());
        acl.add(passed(None, 2));
        assert_eq!(acl.abandoned(), BTreeSet::new());
    }
}
