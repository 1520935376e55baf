//! The whole catalog at once, for the system tables; and who owns what.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use uuid::Uuid;

use crate::entry::{Entries, EntryKey, Value};
use crate::temporary::TEMP_SCHEMA_ID;
use crate::{
    ADMIN_ID, Acl, DATABASE_ID, ExternalSchema, ExternalTable, Function, Object, Protection, Result, SchemaId, Scope,
    TEMP_SCHEMA, Title, Transaction,
};

/// What a transaction sees, with its own changes and its session's temporary objects.
#[derive(Default)]
pub struct Listing {
    pub schemas: BTreeMap<String, SchemaId>,
    /// In the order of their ids, which for permanent ones is that of their creation.
    pub objects: Vec<Object>,
    pub functions: Vec<Arc<Function>>,
    pub external_schemas: HashMap<SchemaId, Arc<ExternalSchema>>,
    pub external_databases: Vec<(String, Uuid)>,
    /// They are in databases, and so are not among the `objects`.
    pub external_tables: Vec<Arc<ExternalTable>>,
    pub comments: HashMap<Uuid, BTreeMap<u32, String>>,
    /// Where they are not the [first](Acl::first).
    pub acls: BTreeMap<Uuid, Arc<Acl>>,
    pub protections: BTreeMap<Uuid, Arc<Protection>>,
    owners: HashMap<Uuid, u32>,
}

impl Listing {
    /// Of a database, a workgroup, the language or the places outside.
    pub fn title(&self, id: Uuid) -> Title {
        Title { acl: self.acl(id, None), ..Title::of_owner(ADMIN_ID) }
    }

    pub fn title_of_schema(&self, id: SchemaId, name: &str) -> Title {
        Title { owner: self.owner(id), acl: self.acl(id, Some(name)), inherited: self.inherited(None, Scope::Schemas) }
    }

    pub fn title_of(&self, object: &Object) -> Title {
        if let Object::External(table) = object {
            return self.title_of_schema(table.schema.id, &table.schema.name).of_external_table();
        }
        let inherited = self.inherited(Some(object.schema()), Scope::Tables);
        Title { owner: self.owner(object.id()), acl: self.acl(object.id(), None), inherited }
    }

    pub fn title_of_function(&self, function: &Function) -> Title {
        let inherited = self.inherited(Some(&function.schema), function.class());
        Title { owner: function.owner, acl: self.acl(function.id, None), inherited }
    }

    fn acl(&self, id: Uuid, schema: Option<&str>) -> Arc<Acl> {
        self.acls.get(&id).cloned().unwrap_or_else(|| Arc::new(Acl::first(id, schema)))
    }

    fn inherited(&self, schema: Option<&str>, class: Scope) -> Vec<(crate::Grantee, crate::Privilege)> {
        let above = schema.and_then(|name| self.schemas.get(name)).into_iter().chain([&DATABASE_ID]);
        Acl::inherited(&Vec::from_iter(above.filter_map(|id| self.acls.get(id).cloned())), &class)
    }

    /// The id of the user who owns a schema, a table or a view.
    pub fn owner(&self, id: Uuid) -> u32 {
        self.owners.get(&id).copied().unwrap_or(ADMIN_ID)
    }
}

impl Transaction {
    /// It does not count as a read.
    pub async fn listing(&self) -> Result<Listing> {
        self.leave_trace_partial();
        Ok(self.list(self.snapshot.entries().await?))
    }

    /// [`Listing::schemas`], without reading the rest.
    pub async fn schemas(&self) -> Result<BTreeMap<String, SchemaId>> {
        self.leave_trace_partial();
        Ok(self.list(self.snapshot.neighbours(&EntryKey::Retention).await?).schemas)
    }

    /// Makes a block keep its snapshot, as after a read, though no commit can conflict with that.
    pub fn keep_snapshot(&mut self) {
        self.changes.reads.insert(EntryKey::Object(Uuid::nil()), None);
    }

    /// The caller has read the object, or is creating it.
    pub async fn set_owner(&mut self, id: Uuid, user_id: u32) -> Result<()> {
        if user_id != ADMIN_ID {
            self.changes.write(EntryKey::Owner(id), Some(Value::Owner(user_id)));
        } else if self.get(EntryKey::Owner(id)).await?.is_some() {
            self.changes.write(EntryKey::Owner(id), None);
        }
        Ok(())
    }

    /// Removes the owner and the grants of what is dropped. It writes nothing for what has no entry, or every drop would
    /// need the entries' reader feature.
    pub(crate) async fn disown(&mut self, id: Uuid) -> Result<()> {
        for key in [EntryKey::Owner(id), EntryKey::Grants(id)] {
            if self.get_unless_removed(key.clone()).await?.is_some() {
                self.changes.write(key, None);
            }
        }
        Ok(())
    }

    fn list(&self, committed: Entries) -> Listing {
        let mut values: BTreeMap<_, _> = committed.into_iter().map(|(key, entry)| (key, Some(entry.value))).collect();
        values.extend(self.changes.writes.clone());
        values.extend(self.changes.temporary.entries.iter().map(|(key, value)| (key.clone(), Some(value.clone()))));
        let mut listing = Listing::default();
        for entry in values {
            match entry {
                (EntryKey::Schema(name), Some(Value::Id(id))) => _ = listing.schemas.insert(name, id),
                (EntryKey::Name(TEMP_SCHEMA_ID, _), _) => {
                    _ = listing.schemas.insert(TEMP_SCHEMA.into(), TEMP_SCHEMA_ID)
                }
                (EntryKey::Comments(id), Some(Value::Comments(texts))) => _ = listing.comments.insert(id, texts),
                (EntryKey::Owner(id), Some(Value::Owner(user))) => _ = listing.owners.insert(id, user),
                (EntryKey::Grants(id), Some(Value::Grants(acl))) => _ = listing.acls.insert(id, acl),
                (EntryKey::Protection(id), Some(Value::Protection(it))) => _ = listing.protections.insert(id, it),
                (EntryKey::ExternalDatabase(name), Some(Value::Id(id))) => listing.external_databases.push((name, id)),
                (_, Some(Value::ExternalSchema(schema))) => _ = listing.external_schemas.insert(schema.id, schema),
                (_, Some(Value::Object(Object::External(table)))) => listing.external_tables.push(table),
                (_, Some(Value::Object(object))) => listing.objects.push(object),
                (_, Some(Value::Function(function))) => listing.functions.push(function),
                _ => {}
            }
        }
        listing
    }
}
