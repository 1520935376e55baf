//! Who may do what. docs/privileges.md has the rules.
//!
//! ```text
//! admit     who the session's user is by now, with all their roles
//! rules     what each kind of statement takes, before it is prepared
//! guard     what a query may see of each relation that it reads; the binder puts that into the plan
//! outside   the places in buckets that a statement may reach
//! ```
//!
//! Everything is looked up at the newest commit, whatever the transaction reads: a revocation binds at once, and holds
//! for the past too.

pub(crate) mod guard;
pub(crate) mod outside;
mod rules;

use std::sync::Arc;

use mayfly_catalog::{
    ADMIN_ID, DATABASE_ID, Error, Object, Power, Principal, Privilege, Result, SqlState, TEMP_SCHEMA, Title,
    Transaction, User,
};
use mayfly_dialect::TableName;

use crate::Session;
use crate::login::dropped;
use crate::statements::Context;

const DENIED: &str = "permission denied";

/// Ends the use of a session whose user could not log in any more. For `admin` it reads nothing.
pub(crate) async fn admit(session: &mut Session, transaction: &Transaction) -> Result<Arc<Principal>> {
    if let Some((name, id)) = &session.login
        && !present_user(transaction, name, *id).await?.superuser
    {
        let message = format!("user \"{name}\" is no superuser any more, and cannot act as another; log in again");
        return Err(Error::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message));
    }
    let present = transaction.present();
    let who = present.principal(present_user(transaction, &session.user, session.user_id).await?).await?;
    session.is_superuser = who.is_superuser();
    session.unusable.clear();
    for schema in if who.is_superuser() { Vec::new() } else { session.schemas() } {
        if !may_use_schema(transaction, &who, &schema).await? {
            session.unusable.push(schema);
        }
    }
    Ok(Arc::new(who))
}

/// The owner of something. One who has been dropped has no privileges.
pub(crate) async fn principal(transaction: &Transaction, id: u32) -> Result<Arc<Principal>> {
    if id == ADMIN_ID {
        return Ok(Arc::new(Principal::alone(User::admin())));
    }
    let present = transaction.present();
    let nobody = || Arc::new(User { id, name: format!("unknown (UID={id})"), ..User::default() });
    present.principal(present.user_by_id(id).await?.unwrap_or_else(nobody)).await.map(Arc::new)
}

/// What has been dropped is its last owner's alone.
pub(crate) async fn title_of(transaction: &Transaction, who: &Principal, object: &Object) -> Result<Title> {
    let present = transaction.present();
    if object.is_temporary() {
        Ok(Title::of_owner(who.id()))
    } else if let Object::External(_) = object {
        present.title_of(object).await
    } else if let Some(now) = present.object(object.id()).await? {
        present.title_of(&now).await
    } else {
        transaction.glance().owner(object.id()).await.map(Title::of_owner)
    }
}

/// The same owner, for fewer look-ups.
pub(crate) async fn owner_of(transaction: &Transaction, who: &Principal, object: &Object) -> Result<u32> {
    let (id, present) = (object.id(), transaction.present());
    match object.is_temporary() {
        true => Ok(who.id()),
        false if present.object(id).await?.is_some() => present.owner(id).await,
        false => transaction.glance().owner(id).await,
    }
}

/// `None` if there is no such stored schema.
pub(crate) async fn title_of_schema(transaction: &Transaction, name: &str) -> Result<Option<Title>> {
    let present = transaction.present();
    match present.schema(name).await? {
        Some(id) => present.title_of_schema(id, name).await.map(Some),
        None => Ok(None),
    }
}

pub(crate) async fn may_use_schema(transaction: &Transaction, who: &Principal, name: &str) -> Result<bool> {
    Ok(who.is_superuser()
        || title_of_schema(transaction, name).await?.is_none_or(|title| title.allows(who, Privilege::Usage)))
}

/// For a name that gives its schema. Those of the search path that may not be used are passed over instead.
pub(crate) async fn require_usage(transaction: &Transaction, who: &Principal, schema: Option<&str>) -> Result<()> {
    match schema {
        Some(name) if !may_use_schema(transaction, who, name).await? => {
            Err(denied(who, format!("schema \"{name}\""), Privilege::Usage))
        }
        _ => Ok(()),
    }
}

/// The same for a name of any kind. One in a shared database takes USAGE on that.
pub(crate) async fn require_path(transaction: &mut Transaction, who: &Principal, name: &TableName) -> Result<()> {
    let Some(name) = &name.database else { return require_usage(transaction, who, name.schema.as_deref()).await };
    match transaction.shared_database(name).await? {
        Some(it) if !transaction.present().title(it.id).await?.allows(who, Privilege::Usage) => {
            Err(denied(who, format!("database \"{name}\""), Privilege::Usage))
        }
        _ => Ok(()),
    }
}

pub(crate) async fn require(
    transaction: &Transaction,
    who: &Principal,
    object: &Object,
    wanted: Privilege,
) -> Result<()> {
    if who.is_superuser() || title_of(transaction, who, object).await?.allows(who, wanted) {
        return Ok(());
    }
    Err(denied(who, relation(object), wanted))
}

/// `needed` is a privilege, or ends the sentence "needs ...".
pub(crate) fn denied(who: &Principal, subject: impl std::fmt::Display, needed: impl std::fmt::Display) -> Error {
    let message = format!("{DENIED} for {subject}; user \"{}\" needs {needed}", who.user.name);
    Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
}

/// Tells a want of privileges from a store's refusal, which has the same SQLSTATE.
pub(crate) fn is_denial(error: &Error) -> bool {
    error.state == SqlState::INSUFFICIENT_PRIVILEGE && error.message.contains(DENIED)
}

pub(crate) fn relation(object: &Object) -> String {
    format!("relation \"{}\"", object.full_name())
}

impl Context<'_> {
    pub async fn title_of(&self, object: &Object) -> Result<Title> {
        title_of(self.transaction, &self.who, object).await
    }

    pub async fn require(&self, object: &Object, wanted: Privilege) -> Result<()> {
        require(self.transaction, &self.who, object, wanted).await
    }

    /// Fails unless `is_allowed`, or the user is a superuser.
    pub fn allow(
        &self,
        is_allowed: bool,
        subject: impl std::fmt::Display,
        needed: impl std::fmt::Display,
    ) -> Result<()> {
        if is_allowed || self.who.is_superuser() { Ok(()) } else { Err(denied(&self.who, subject, needed)) }
    }

    pub fn require_superuser(&self, subject: &str) -> Result<()> {
        self.allow(false, subject, "to be a superuser")
    }

    pub fn require_power(&self, power: Power, subject: &str) -> Result<()> {
        self.allow(self.who.has(power), subject, format!("a role with {}", power.to_string().to_uppercase()))
    }

    pub fn require_owner(&self, owner: u32, subject: impl std::fmt::Display) -> Result<()> {
        self.allow(owner == self.who.id(), subject, "to own it")
    }

    pub async fn require_on_database(&self, wanted: Privilege) -> Result<()> {
        if self.who.is_superuser() {
            return Ok(());
        }
        let title = self.transaction.present().title(DATABASE_ID).await?;
        self.allow(title.allows(&self.who, wanted), format!("database \"{}\"", mayfly_dialect::DATABASE), wanted)
    }

    /// For making something in a schema. `power` allows it in any.
    pub async fn require_create(&self, schema: &str, power: Power) -> Result<()> {
        if schema == TEMP_SCHEMA {
            return self.require_on_database(Privilege::Temp).await;
        }
        let is_allowed = self.who.has(power)
            || title_of_schema(self.transaction, schema)
                .await?
                .is_some_and(|it| it.allows(&self.who, Privilege::Create));
        self.allow(is_allowed, format!("schema \"{schema}\""), Privilege::Create)
    }
}

async fn present_user(transaction: &Transaction, name: &str, id: u32) -> Result<Arc<User>> {
    if id == ADMIN_ID {
        return Ok(User::admin());
    }
    transaction.present().user(name).await?.filter(|user| user.id == id).ok_or_else(|| dropped(name))
}
