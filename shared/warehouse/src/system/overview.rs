//! Every schema and relation, with its OID and whatever else several system tables say about it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use itertools::Itertools;
use mayfly_catalog::{
    Column, DATABASE_ID, Distribution, ExternalSchema, ExternalTable, Function, Key, KeyKind, Language, Listing,
    OUTSIDE_ID, Object, Policy, Power, Principal, Protection, Result, Role, SharedDatabase, Shares, TEMP_SCHEMA, Table,
    TableDefinition, Title, Transaction, User, View, Workgroup,
};
use mayfly_dialect::quote_name;
use strum::IntoEnumIterator;
use uuid::Uuid;

use super::details::Details;
use super::oids::{self, Oids, Part};
use super::visibility::{Unseen, shows_work_of};
use super::{INFORMATION_SCHEMA, LISTED_TEMP_SCHEMA, PG_CATALOG, SystemTable};
use crate::backends::Visit;
use crate::bill::Prices;
use crate::{Session, Warehouse, names};

/// Owns the system's own objects. It is no user.
pub(super) const SYSTEM_OWNER: (u32, &str) = (1, "mayfly");

pub(super) struct Overview {
    pub session: Session,
    pub who: Arc<Principal>,
    pub users: Vec<Arc<User>>,
    pub groups: BTreeMap<u32, String>,
    pub roles: BTreeMap<u32, Arc<Role>>,
    pub policies: Vec<Arc<Policy>>,
    pub database: Title,
    pub languages: Vec<(Language, String, Title)>,
    pub outside: Title,
    pub workgroups: Vec<(Arc<Workgroup>, Title)>,
    pub shares: Shares,
    pub shared_databases: Vec<(Arc<SharedDatabase>, Title)>,
    pub location: String,
    pub prices: Prices,
    pub unseen: Unseen,
    pub visits: Vec<Visit>,
    pub database_comment: Option<String>,
    pub schemas: Vec<Arc<Schema>>,
    /// The system's own come first, then the users' by age.
    pub relations: Vec<Relation>,
    /// Each once for every schema that shows it. As in Redshift, Postgres's own catalogs leave them out.
    pub external_tables: Vec<Relation>,
    pub external_databases: Vec<String>,
    pub routines: Vec<Routine>,
    pub details: Details,
    user_names: HashMap<u32, String>,
    places: HashMap<Uuid, usize>,
}

pub(super) struct Schema {
    pub oid: u32,
    /// `None` for the system's own, and for the temporary one.
    pub id: Option<Uuid>,
    pub title: Title,
    pub name: String,
    pub owner: u32,
    pub comment: Option<String>,
    /// Its place among the schemas that are searched for a bare name.
    pub rank: Option<usize>,
    pub external: Option<Arc<ExternalSchema>>,
}

/// A table or a view.
pub(super) struct Relation {
    pub oid: u32,
    pub schema: Arc<Schema>,
    pub name: String,
    pub owner: u32,
    pub title: Title,
    pub protection: Option<Arc<Protection>>,
    pub is_view: bool,
    /// Whether its bare name finds it.
    pub is_visible: bool,
    /// Its own under 0, and its columns' and keys' under their ids.
    pub comments: BTreeMap<u32, String>,
    /// `None` for the system's own, and for another server's.
    pub object: Option<Object>,
    /// That of a table or a materialized view.
    storage: Option<Arc<Table>>,
    /// The OID of the rule that stands for a user's view.
    pub rule: Option<u32>,
    /// The OIDs of its keys, and of the indexes that stand for those that are not foreign.
    key_oids: Vec<(u32, Option<u32>)>,
    /// By the ids of the columns that have a default or an identity.
    pub default_oids: HashMap<u32, u32>,
    /// Those of one that is no object.
    bare_columns: Vec<Column>,
}

/// A user's function.
pub(super) struct Routine {
    pub oid: u32,
    pub schema: Arc<Schema>,
    pub function: Arc<Function>,
    pub title: Title,
}

/// One of a table's keys.
#[derive(Clone, Copy)]
pub(super) struct Constraint<'o> {
    pub oid: u32,
    pub index: Option<u32>,
    pub table: &'o Relation,
    pub key: &'o Key,
}

impl Overview {
    pub async fn load(
        transaction: &Transaction,
        session: &Session,
        who: Arc<Principal>,
        warehouse: &Warehouse,
    ) -> Result<Self> {
        let (mut listing, users) = (transaction.listing().await?, transaction.users().await?);
        let mut oids = Oids::default();
        let schemas = schemas(&listing, session, &mut oids);
        let schema = |name: &str| schemas.get(name).cloned();
        let mut relations = Vec::new();
        for table in super::all() {
            relations.extend(schema(table.schema).map(|schema| Relation::of_system(table, schema)).transpose()?);
        }
        let objects = std::mem::take(&mut listing.objects).into_iter();
        for object in objects.sorted_by_key(|object| object.schema() == TEMP_SCHEMA) {
            let (id, Some(schema)) = (object.id(), schema(object.schema())) else { continue };
            relations.push(Relation {
                owner: listing.owner(id),
                title: if object.is_temporary() { Title::of_owner(who.id()) } else { listing.title_of(&object) },
                protection: listing.protections.get(&id).cloned(),
                is_view: matches!(object, Object::View(_)),
                comments: listing.comments.remove(&id).unwrap_or_default(),
                object: Some(object.clone()),
                storage: object.storage(),
                ..Relation::new(oids.take(id, Part::Itself), schema, object.name())
            });
        }
        let mut external_tables = Vec::new();
        for (schema, external) in schemas.values().filter_map(|schema| Some((schema, schema.external.as_ref()?))) {
            let tables = listing.external_tables.iter().filter(|table| table.database == external.database);
            external_tables.extend(tables.map(|table| Relation {
                owner: schema.owner,
                title: listing.title_of(&Object::External(table.through(external))),
                comments: listing.comments.get(&table.id).cloned().unwrap_or_default(),
                object: Some(Object::External(table.through(external))),
                ..Relation::new(0, schema.clone(), &table.name)
            }));
        }
        let routine = |function: Arc<Function>| {
            let (oid, title) = (oids.take(function.id, Part::Itself), listing.title_of_function(&function));
            Some(Routine { oid, schema: schema(&function.schema)?, function, title })
        };
        let routines = listing.functions.iter().cloned().filter_map(routine).collect();
        let mut first_ranks: HashMap<String, usize> = HashMap::new();
        for (relation, rank) in relations.iter().filter_map(|relation| Some((relation, relation.schema.rank?))) {
            first_ranks.entry(relation.name.clone()).and_modify(|first| *first = rank.min(*first)).or_insert(rank);
        }
        for relation in &mut relations {
            relation.is_visible =
                relation.schema.rank.is_some_and(|rank| first_ranks.get(&relation.name) == Some(&rank));
            relation.number_parts(&mut oids);
        }
        let names = users.iter().map(|user| (user.id, user.name.clone()));
        let (mut unrecorded, mut visits) = (transaction.clone(), warehouse.backends.visits());
        let (workgroups, databases) = (transaction.workgroups().await?, transaction.shared_databases().await?);
        visits.retain(|visit| shows_work_of(&who, visit.user_id) || who.has(Power::Cancel));
        let mut overview = Self {
            session: session.clone(),
            who,
            groups: unrecorded.groups().await?,
            roles: unrecorded.roles().await?,
            policies: unrecorded.policies().await?,
            database: listing.title(DATABASE_ID),
            languages: Language::iter().map(|it| (it, it.to_string(), listing.title(it.id()))).collect(),
            outside: listing.title(OUTSIDE_ID),
            workgroups: workgroups.iter().map(|it| (it.clone(), listing.title(it.id))).collect(),
            shares: transaction.shares().await?,
            shared_databases: databases.iter().map(|it| (it.clone(), listing.title(it.id))).collect(),
            location: warehouse.store().location().into(),
            prices: warehouse.options.prices,
            unseen: Unseen::default(),
            user_names: names.chain([(SYSTEM_OWNER.0, SYSTEM_OWNER.1.to_owned())]).collect(),
            users,
            visits,
            database_comment: own_comment(&listing, Uuid::nil()),
            schemas: schemas.into_values().collect(),
            places: HashMap::new(),
            relations,
            external_tables,
            external_databases: listing.external_databases.into_iter().map(|(name, _)| name).collect(),
            routines,
            details: Details::default(),
        };
        overview.hide();
        let places = overview.relations.iter().zip(0..).filter_map(|(it, at)| Some((it.object.as_ref()?.id(), at)));
        overview.places = places.collect();
        Ok(overview)
    }

    /// `None` if the user may not see it, or another session has dropped what a temporary relation refers to.
    pub fn relation(&self, id: Uuid) -> Option<&Relation> {
        self.places.get(&id).map(|at| &self.relations[*at])
    }

    pub fn with_external(&self) -> impl Iterator<Item = &Relation> {
        self.relations.iter().chain(&self.external_tables).chain(self.remote_tables())
    }

    pub fn constraints(&self) -> impl Iterator<Item = Constraint<'_>> {
        let stands = |it: &Constraint| it.index.is_some() || self.referenced(*it).is_some();
        self.relations.iter().flat_map(Relation::constraints).filter(stands)
    }

    /// The table and the columns that a foreign key references.
    pub fn referenced<'o>(&'o self, constraint: Constraint<'o>) -> Option<(&'o Relation, &'o [u32])> {
        let KeyKind::Foreign { table, columns } = &constraint.key.kind else { return None };
        self.relation(*table).map(|parent| (parent, columns.as_slice()))
    }

    /// The primary or unique key that a foreign key references, if there is one.
    pub fn referenced_key<'o>(&'o self, constraint: Constraint<'o>) -> Option<Constraint<'o>> {
        let (parent, columns) = self.referenced(constraint)?;
        let is_same = |other: &Constraint| other.key.columns.iter().sorted().eq(columns.iter().sorted());
        parent.constraints().find(|other| other.index.is_some() && is_same(other))
    }

    /// A user may have been dropped since the time that RESTORE has gone back to.
    pub fn user_name(&self, id: u32) -> String {
        self.user_names.get(&id).cloned().unwrap_or_else(|| format!("unknown (UID={id})"))
    }
}

impl Relation {
    pub fn columns(&self) -> &[Column] {
        self.object.as_ref().map_or(&self.bare_columns, Object::columns)
    }

    /// The columns that have these ids, with their numbers.
    pub fn pick<'r>(&'r self, ids: &'r [u32]) -> impl Iterator<Item = (usize, &'r Column)> {
        ids.iter().filter_map(|id| (1..).zip(self.columns()).find(|(_, column)| column.id == *id))
    }

    pub fn table(&self) -> Option<&Table> {
        if let Some(Object::Table(table)) = &self.object { Some(table) } else { None }
    }

    pub fn definition(&self) -> Option<&TableDefinition> {
        self.storage.as_ref().map(|table| &table.definition)
    }

    pub fn view(&self) -> Option<&Arc<View>> {
        if let Some(Object::View(view)) = &self.object { Some(view) } else { None }
    }

    pub fn external(&self) -> Option<&Arc<ExternalTable>> {
        if let Some(Object::External(table)) = &self.object { Some(table) } else { None }
    }

    /// A table of a lake, or of another server.
    pub fn is_external(&self) -> bool {
        self.external().is_some() || self.object.is_none() && self.schema.external.is_some()
    }

    pub fn is_late_binding(&self) -> bool {
        self.view().is_some_and(|view| view.binding.is_none())
    }

    pub fn is_temporary(&self) -> bool {
        self.schema.name == LISTED_TEMP_SCHEMA
    }

    pub fn comment(&self) -> Option<&String> {
        self.comments.get(&0)
    }

    pub fn constraints(&self) -> impl Iterator<Item = Constraint<'_>> {
        let keys = self.definition().into_iter().flat_map(|definition| &definition.keys);
        keys.zip(&self.key_oids).map(|(key, (oid, index))| Constraint { oid: *oid, index: *index, table: self, key })
    }

    /// As SQL would name it in this session.
    pub fn sql_name(&self) -> String {
        self.schema.sql_name_of(&self.name, self.is_visible)
    }

    pub fn kind(&self) -> &'static str {
        match self.is_external() {
            true => "EXTERNAL TABLE",
            false if self.is_view => "VIEW",
            false => "TABLE",
        }
    }

    /// A permanent object's id holds the time at which it was made.
    pub fn created(&self) -> Option<DateTime<Utc>> {
        let (seconds, nanoseconds) = self.object.as_ref()?.id().get_timestamp()?.to_unix();
        DateTime::from_timestamp(seconds as i64, nanoseconds)
    }

    /// As Redshift's views write it. Files are not distributed, which is nearest to EVEN.
    pub fn distribution(&self) -> Option<String> {
        let definition = self.definition()?;
        Some(match definition.distribution {
            Distribution::Auto => "AUTO(EVEN)".into(),
            Distribution::Even => "EVEN".into(),
            Distribution::All => "ALL".into(),
            Distribution::Key(id) if definition.automatic.distribution => {
                format!("AUTO(KEY({}))", definition.column_by_id(id)?.name)
            }
            Distribution::Key(id) => format!("KEY({})", definition.column_by_id(id)?.name),
        })
    }

    fn new(oid: u32, schema: Arc<Schema>, name: &str) -> Self {
        let (comments, object, rule, key_oids, default_oids, bare_columns) = Default::default();
        let (name, owner, is_view, is_visible) = (name.to_owned(), SYSTEM_OWNER.0, false, false);
        Self {
            oid,
            schema,
            name,
            owner,
            title: Title::of_owner(owner),
            protection: None,
            is_view,
            is_visible,
            comments,
            object,
            storage: None,
            rule,
            key_oids,
            default_oids,
            bare_columns,
        }
    }

    fn of_system(table: &SystemTable, schema: Arc<Schema>) -> Result<Self> {
        let is_view = table.fixed_oid.is_none();
        Ok(Self { is_view, bare_columns: table.columns()?, ..Self::new(table.oid(), schema, table.name) })
    }

    pub fn of_remote(schema: Arc<Schema>, name: &str, columns: Vec<Column>) -> Self {
        Self { owner: schema.owner, bare_columns: columns, ..Self::new(0, schema, name) }
    }

    fn number_parts(&mut self, oids: &mut Oids) {
        match &self.object {
            Some(Object::View(view)) => self.rule = Some(oids.take(view.id, Part::Rule)),
            Some(Object::Table(table)) => {
                let mut take = |part| oids.take(table.id, part);
                for key in &table.definition.keys {
                    let has_index = !matches!(key.kind, KeyKind::Foreign { .. });
                    self.key_oids.push((take(Part::Key(key.id)), has_index.then(|| take(Part::Index(key.id)))));
                }
                let filled = table.definition.columns.iter().filter(|it| it.default.is_some() || it.identity.is_some());
                self.default_oids = filled.map(|column| (column.id, take(Part::Default(column.id)))).collect();
            }
            Some(Object::External(_)) | None => {}
        }
    }
}

impl Schema {
    /// One of its objects, as SQL would name it.
    pub fn sql_name_of(&self, name: &str, is_visible: bool) -> String {
        if is_visible { quote_name(name) } else { format!("{}.{}", quote_name(&self.name), quote_name(name)) }
    }
}

/// By the names under which they are stored.
fn schemas(listing: &Listing, session: &Session, oids: &mut Oids) -> BTreeMap<String, Arc<Schema>> {
    let path = session.schemas();
    let order = names::search_order(&path);
    let schema = |name: &str, oid, owner, comment| {
        let rank = order.iter().position(|searched| *searched == name);
        let listed = if name == TEMP_SCHEMA { LISTED_TEMP_SCHEMA } else { name };
        let external = listing.schemas.get(name).and_then(|id| listing.external_schemas.get(id)).cloned();
        let id = listing.schemas.get(name).copied().filter(|_| name != TEMP_SCHEMA);
        let title = id.map_or_else(|| Title::of_owner(owner), |id| listing.title_of_schema(id, name));
        (name.to_owned(), Arc::new(Schema { oid, id, title, name: listed.to_owned(), owner, comment, rank, external }))
    };
    let own = [(PG_CATALOG, oids::PG_CATALOG), (INFORMATION_SCHEMA, oids::INFORMATION_SCHEMA)];
    let stored = listing.schemas.iter().sorted_by_key(|(_, id)| *id).map(|(name, id)| {
        let oid = if name == "public" { oids::PUBLIC } else { oids.take(*id, Part::Itself) };
        let owner = if name == TEMP_SCHEMA { session.user_id } else { listing.owner(*id) };
        schema(name, oid, owner, own_comment(listing, *id))
    });
    stored.chain(own.map(|(name, oid)| schema(name, oid, SYSTEM_OWNER.0, None))).collect()
}

fn own_comment(listing: &Listing, id: Uuid) -> Option<String> {
    listing.comments.get(&id)?.get(&0).cloned()
}
