//! Looking up who may do what.
//!
//! A revocation must bind a transaction that is already open, and a grant must not make one fail. So these look-ups can
//! be made on the newest commit, with the transaction's own changes on top, and never count as reads.

use std::sync::Arc;

use uuid::Uuid;

use crate::entry::{EntryKey, Value};
use crate::user::first_admin;
use crate::{
    ADMIN, ADMIN_ID, Acl, DATABASE_ID, Error, Function, Grantee, Object, Policy, PolicyKind, Principal, Privilege,
    Protection, Result, Role, SchemaId, Scope, Snapshot, SqlState, Title, Transaction, User,
};

pub struct Glance<'t> {
    transaction: &'t Transaction,
    snapshot: Snapshot,
}

impl Transaction {
    /// At the commit that was the newest when its statement began.
    pub fn present(&self) -> Glance<'_> {
        Glance { transaction: self, snapshot: self.snapshot.latest() }
    }

    /// A copy that reads that commit. It is not for committing.
    pub fn at_present(&self) -> Self {
        Self { snapshot: self.snapshot.latest(), ..self.clone() }
    }

    /// At the commit that it reads.
    pub fn glance(&self) -> Glance<'_> {
        Glance { transaction: self, snapshot: self.snapshot.clone() }
    }
}

impl Glance<'_> {
    pub async fn user(&self, name: &str) -> Result<Option<Arc<User>>> {
        Ok(match self.get(EntryKey::User(name.to_owned())).await? {
            Some(Value::User(user)) => Some(user),
            _ => (name == ADMIN).then(first_admin),
        })
    }

    pub async fn user_by_id(&self, id: u32) -> Result<Option<Arc<User>>> {
        if id == ADMIN_ID {
            return self.user(ADMIN).await;
        }
        let committed = self.snapshot.neighbours(&EntryKey::Roster).await?;
        let own = self.transaction.changes.writes.values().flatten();
        let name = own.chain(committed.values().map(|entry| &entry.value)).find_map(|value| match value {
            Value::User(user) if user.id == id => Some(user.name.clone()),
            _ => None,
        });
        let Some(name) = name else { return Ok(None) };
        Ok(self.user(&name).await?.filter(|user| user.id == id))
    }

    pub async fn principal(&self, user: Arc<User>) -> Result<Principal> {
        let mut unvisited = Vec::from_iter(user.roles.keys().copied());
        let mut principal = Principal::alone(user);
        while let Some(id) = unvisited.pop() {
            if !principal.roles.contains(&id)
                && let Some(role) = self.role(id).await?
            {
                principal.roles.insert(id);
                principal.powers.extend(&role.powers);
                unvisited.extend(&role.roles);
            }
        }
        Ok(principal)
    }

    pub async fn workgroup(&self, name: &str) -> Result<Option<Arc<crate::Workgroup>>> {
        self.snapshot.workgroup(name).await
    }

    pub async fn object(&self, id: Uuid) -> Result<Option<Object>> {
        Ok(if let Some(Value::Object(object)) = self.get(EntryKey::Object(id)).await? { Some(object) } else { None })
    }

    pub async fn schema(&self, name: &str) -> Result<Option<SchemaId>> {
        Ok(if let Some(Value::Id(id)) = self.get(EntryKey::Schema(name.to_owned())).await? { Some(id) } else { None })
    }

    pub async fn owner(&self, id: Uuid) -> Result<u32> {
        Ok(if let Some(Value::Owner(user)) = self.get(EntryKey::Owner(id)).await? { user } else { ADMIN_ID })
    }

    pub async fn protection(&self, id: Uuid) -> Result<Option<Arc<Protection>>> {
        Ok(if let Some(Value::Protection(it)) = self.get(EntryKey::Protection(id)).await? { Some(it) } else { None })
    }

    pub async fn policy(&self, kind: PolicyKind, name: &str) -> Result<Option<Arc<Policy>>> {
        let value = self.get(EntryKey::Policy(kind, name.to_owned())).await?;
        Ok(if let Some(Value::Policy(policy)) = value { Some(policy) } else { None })
    }

    /// `schema` is as for [`Acl::first`].
    pub async fn acl(&self, id: Uuid, schema: Option<&str>) -> Result<Arc<Acl>> {
        Ok(match self.get(EntryKey::Grants(id)).await? {
            Some(Value::Grants(acl)) => acl,
            _ => Arc::new(Acl::first(id, schema)),
        })
    }

    /// Of a database, a workgroup, a language or the places outside.
    pub async fn title(&self, id: Uuid) -> Result<Title> {
        Ok(Title { acl: self.acl(id, None).await?, ..Title::of_owner(ADMIN_ID) })
    }

    pub async fn title_of_schema(&self, id: SchemaId, name: &str) -> Result<Title> {
        let inherited = self.inherited(None, Scope::Schemas).await?;
        Ok(Title { owner: self.owner(id).await?, acl: self.acl(id, Some(name)).await?, inherited })
    }

    pub async fn title_of(&self, object: &Object) -> Result<Title> {
        if let Object::External(table) = object {
            return Ok(self.title_of_schema(table.schema.id, &table.schema.name).await?.of_external_table());
        }
        let (id, inherited) = (object.id(), self.inherited(Some(object.schema()), Scope::Tables).await?);
        Ok(Title { owner: self.owner(id).await?, acl: self.acl(id, None).await?, inherited })
    }

    pub async fn title_of_function(&self, function: &Function) -> Result<Title> {
        let owner = match self.get(EntryKey::Function(function.id)).await? {
            Some(Value::Function(now)) => now.owner,
            _ => function.owner,
        };
        let inherited = self.inherited(Some(&function.schema), function.class()).await?;
        Ok(Title { owner, acl: self.acl(function.id, None).await?, inherited })
    }

    /// The grants of the database, and of the schema if there is one.
    pub async fn acls_above(&self, schema: Option<&str>) -> Result<Vec<Arc<Acl>>> {
        let mut acls = vec![self.acl(DATABASE_ID, None).await?];
        if let Some(name) = schema
            && let Some(id) = self.schema(name).await?
        {
            acls.push(self.acl(id, schema).await?);
        }
        Ok(acls)
    }

    async fn inherited(&self, schema: Option<&str>, scope: Scope) -> Result<Vec<(Grantee, Privilege)>> {
        Ok(Acl::inherited(&self.acls_above(schema).await?, &scope))
    }

    async fn role(&self, id: u32) -> Result<Option<Arc<Role>>> {
        Ok(if let Some(Value::Role(role)) = self.get(EntryKey::Role(id)).await? {
            Some(role)
        } else {
            Role::of_system(id)
        })
    }

    async fn get(&self, key: EntryKey) -> Result<Option<Value>> {
        let began = &self.transaction.snapshot;
        // Its own copy of an entry must not hide what has been revoked since. It could not commit anyway.
        if began.number() != self.snapshot.number() && self.transaction.changes.writes.contains_key(&key) {
            let (then, now) = tokio::try_join!(began.get(&key), self.snapshot.get(&key))?;
            if then.map(|entry| entry.version) != now.map(|entry| entry.version) {
                let message = "another transaction has changed an object, user or grant that this one has too";
                return Err(Error::new(SqlState::SERIALIZATION_FAILURE, message));
            }
        }
        self.transaction.peek_at(&self.snapshot, &key).await
    }
}
