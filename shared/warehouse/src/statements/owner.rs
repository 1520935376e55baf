//! Who owns schemas, tables, views and functions.

use mayfly_catalog::{Error, Grant, Grantee, Power, Result, Scope, SqlState, TEMP_SCHEMA, Transaction, User};
use mayfly_dialect::Owner;
use uuid::Uuid;

use super::Context;

impl Context<'_> {
    /// The id of a relation that the session's user is creating in this schema. `power` lets them create it in any.
    pub async fn new_id(&mut self, schema: &str, power: Power) -> Result<Uuid> {
        self.require_create(schema, power).await?;
        let id = self.transaction.new_id(schema);
        if schema != TEMP_SCHEMA {
            self.grant_defaults(id, schema, Scope::NewTables(self.who.id())).await?;
            if power == Power::CreateTable {
                self.share_new(id, schema).await?;
            }
        }
        self.give(id, &Owner::CurrentUser).await.map(|()| id)
    }

    pub(super) async fn give(&mut self, id: Uuid, owner: &Owner) -> Result<()> {
        let user_id = self.id_of(owner).await?;
        self.transaction.set_owner(id, user_id).await
    }

    pub(super) async fn id_of(&mut self, owner: &Owner) -> Result<u32> {
        Ok(match owner {
            Owner::CurrentUser => self.session.user_id,
            Owner::Named(name) => self.user(name).await?.id,
        })
    }
}

pub(super) async fn check_owns_nothing(transaction: &mut Transaction, user: &User) -> Result<()> {
    let listing = transaction.listing().await?;
    let schemas = listing.schemas.iter().map(|(name, id)| (listing.owner(*id), format!("schema \"{name}\"")));
    let objects = listing.objects.iter().map(|it| (listing.owner(it.id()), format!("\"{}\"", it.full_name())));
    let functions = listing.functions.iter().map(|it| (it.owner, it.subject()));
    let jobs = transaction.jobs().await?.into_iter().map(|it| (it.owner, format!("load job \"{}\"", it.name)));
    let pipelines =
        transaction.pipelines().await?.into_iter().map(|it| (it.owner, format!("pipeline \"{}\"", it.name)));
    let roles = transaction.roles().await?.into_values().map(|it| (it.owner, format!("role \"{}\"", it.name)));
    let shares = transaction.shares().await?.all.into_iter().map(|it| (it.owner, format!("datashare \"{}\"", it.name)));
    let databases = listing
        .external_databases
        .iter()
        .map(|(name, id)| (listing.owner(*id), format!("external database \"{name}\"")));
    schemas
        .chain(objects)
        .chain(functions)
        .chain(jobs)
        .chain(pipelines)
        .chain(roles)
        .chain(shares)
        .chain(databases)
        .find(|(owner, _)| *owner == user.id)
        .map_or(Ok(()), |(_, owned)| {
            let message = format!(
                "user \"{}\" cannot be dropped because it owns {owned}; drop that, or change its OWNER",
                user.name
            );
            Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message))
        })
}

/// A grant that outlasted its grantee could be neither seen nor revoked.
pub(super) async fn check_holds_nothing(transaction: &Transaction, grantee: Grantee, subject: &str) -> Result<()> {
    let listing = transaction.listing().await?;
    let is_named = |grant: &Grant| {
        grant.grantee == grantee
            || matches!(grant.scope, Scope::NewTables(user) | Scope::NewFunctions(user) | Scope::NewProcedures(user) if grantee == Grantee::User(user))
    };
    let advice = if listing.acls.values().flat_map(|acl| &acl.grants).any(is_named) {
        "has privileges; SHOW GRANTS FOR and svv_default_privileges list what to revoke"
    } else if listing.protections.values().flat_map(|it| &it.attachments).any(|it| it.grantee == grantee) {
        "has a policy attached; DETACH that first"
    } else {
        return Ok(());
    };
    Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, format!("{subject} cannot be dropped because it {advice}")))
}
