//! What a user is shown of the catalog, and what functions know of privileges.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use mayfly_catalog::{Grantee, Power, Principal, Privilege, Result, Role, Title, Transaction};
use mayfly_dialect::name_key;
use strum::IntoEnumIterator;

use super::constraints::indexes;
use super::overview::{Overview, Relation, Routine, Schema};
use super::{is_system, oids};
use crate::access::guard::hides_rows;

/// What the user has no privilege on. No system table lists it, but its name can be asked about.
#[derive(Default)]
pub(super) struct Unseen {
    pub schemas: Vec<Arc<Schema>>,
    pub relations: Vec<Relation>,
    pub routines: Vec<Routine>,
}

impl Overview {
    /// Moves what the user may not see to `unseen`.
    pub(super) fn hide(&mut self) {
        let who = &self.who;
        if who.has(Power::AccessCatalog) {
            return;
        }
        let is_seen = |schema: &Schema, title: &Title| {
            title.is_owned_by(who)
                || schema.id.is_none()
                || schema.title.is_owned_by(who)
                || title.concerns(who) && schema.title.allows(who, Privilege::Usage)
        };
        self.unseen.relations.extend(self.relations.extract_if(.., |it| !is_seen(&it.schema, &it.title)));
        self.unseen.routines.extend(self.routines.extract_if(.., |it| !is_seen(&it.schema, &it.title)));
        self.external_tables.retain(|it| is_seen(&it.schema, &it.title));
        let inhabited: BTreeSet<_> =
            self.relations.iter().map(|it| it.schema.oid).chain(self.routines.iter().map(|it| it.schema.oid)).collect();
        let is_hidden =
            |it: &mut Arc<Schema>| it.id.is_some() && !it.title.concerns(who) && !inhabited.contains(&it.oid);
        self.unseen.schemas.extend(self.schemas.extract_if(.., is_hidden));
        let schemas = &self.schemas;
        self.external_databases
            .retain(|name| schemas.iter().flat_map(|it| &it.external).any(|it| it.database == *name));
    }

    /// Whether the user may know how much a table holds, as they could by counting.
    pub(super) fn shows_size(&self, table: &Relation) -> bool {
        let who = &self.who;
        let is_hidden = table.protection.as_ref().is_some_and(|it| it.is_sealed || hides_rows(it, who));
        who.is_superuser()
            || !is_hidden && (who.has(Power::AccessSystemTable) || table.title.allows(who, Privilege::Select))
    }

    /// A name, and `user`, `group`, `role` or `public`.
    pub(super) fn identity(&self, grantee: Grantee) -> (String, &'static str) {
        match grantee {
            Grantee::Public => ("public".into(), "public"),
            Grantee::User(id) => (self.user_name(id), "user"),
            Grantee::Group(id) => (self.groups.get(&id).cloned().unwrap_or_default(), "group"),
            Grantee::Role(id) => (self.roles.get(&id).map(|role| role.name.clone()).unwrap_or_default(), "role"),
        }
    }

    /// The entries of [`mayfly_dialect::Lookup::Privileges`].
    pub(super) fn privileges(&self) -> Vec<(String, String)> {
        let mut entries = Vec::new();
        for user in &self.users {
            let roles = Role::reached(user.roles.keys().copied(), &self.roles);
            let ids = [0, user.id].iter().chain(&user.groups).chain(&roles).join(" ");
            entries.push((format!("0 {}", user.id), if user.superuser { "*".into() } else { ids }));
        }
        let mut note = |oid: u32, title: &Title, everybody: &[&str]| {
            entries.push((format!("{oid} 0"), String::new()));
            entries.extend(everybody.iter().map(|privilege| (format!("{oid} {privilege}"), "0".into())));
            for privilege in Privilege::iter() {
                let (name, ids) =
                    (privilege.to_string().to_lowercase(), title.holders(privilege).map(Grantee::id).join(" "));
                let others: &[&str] = match privilege {
                    Privilege::Temp => &["temporary"],
                    Privilege::Alter => &["rule", "trigger"],
                    _ => &[],
                };
                entries.extend(others.iter().chain([&&*name]).map(|name| (format!("{oid} {name}"), ids.clone())));
            }
        };
        note(oids::DATABASE, &self.database, &["connect"]);
        self.routines.iter().chain(&self.unseen.routines).for_each(|it| note(it.oid, &it.title, &[]));
        for it in self.schemas.iter().chain(&self.unseen.schemas) {
            note(it.oid, &it.title, if is_system(&it.name) { &["usage"] } else { &[] });
        }
        for it in self.relations.iter().chain(&self.unseen.relations) {
            note(it.oid, &it.title, if it.object.is_none() { &["select"] } else { &[] });
        }
        indexes(self).for_each(|it| it.index.into_iter().for_each(|oid| note(oid, &it.table.title, &[])));
        entries
    }
}

/// The entries of [`mayfly_dialect::Lookup::Members`]. Policies depend on them, so they are those of the present.
pub(super) async fn members(transaction: &Transaction) -> Result<Vec<(String, String)>> {
    let mut present = transaction.at_present();
    let (users, groups, roles) = (present.users().await?, present.groups().await?, present.roles().await?);
    let reached = |first: Vec<u32>| Role::reached(first, &roles).into_iter().map(|id| &roles[&id].name);
    let mut keys = Vec::new();
    for user in &users {
        let names =
            user.groups.iter().filter_map(|id| groups.get(id)).chain(reached(user.roles.keys().copied().collect()));
        keys.extend(names.map(|name| name_key(&["user", &user.name, name])));
    }
    for role in roles.values() {
        keys.extend(reached(role.roles.iter().copied().collect()).map(|name| name_key(&["role", &role.name, name])));
    }
    Ok(keys.into_iter().map(|key| (key, String::new())).collect())
}

/// Whether a row about what a user has done or owns is shown.
pub(super) fn shows_work_of(who: &Principal, user: u32) -> bool {
    who.id() == user || who.sees_all_logs()
}
