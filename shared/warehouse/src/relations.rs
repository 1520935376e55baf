//! From the names in a query to the tables and views that the binder reads.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use mayfly_catalog::{
    Column, Error, ExternalSchema, Materialization, Object, OpenShare, Policy, Principal, Result, SharedDatabase,
    SqlState, System, TEMP_SCHEMA, Table, Transaction, View, ViewSource,
};
use mayfly_dialect::{
    Directory, Environment, Functions, Guard, Lookup, MAX_VIEW_DEPTH, NameCase, Named, Query, Relation, Relations,
    TableName, ViewQuery, in_view, parse_view,
};
use mayfly_remote::Database;
use mayfly_storage::StoredTable;
use uuid::Uuid;

use crate::functions::Caller;
use crate::names::{self, Found};
use crate::statements::Context;
use crate::system::{INFORMATION_SCHEMA, PG_CATALOG, Source};
use crate::{Session, Warehouse, access, federated, streams};

const TABLES_AT_ONCE: usize = 16;
const SYSTEM_FIRST: [&str; 3] = [PG_CATALOG, INFORMATION_SCHEMA, TEMP_SCHEMA];

impl Context<'_> {
    /// The tables and views that `query` reads, as the transaction sees them.
    pub async fn relations(&mut self, query: &Query) -> Result<Relations> {
        self.prefetch(query).await;
        let mut relations = Relations::new();
        relations.functions = self.functions(query.calls()).await?;
        let who = self.who.clone();
        let mut resolver = self.resolver();
        for name in query.tables().into_iter().filter(|name| name.version.is_none()) {
            let found = resolver.find(&who, &resolver.session.schemas(), &name).await;
            let Some(found) = query.unless_path(&name, found)? else { continue };
            resolver.add(&mut relations, &who, name, found).await?;
        }
        let Resolver { source, mut lookups, mut hides_rows, .. } = resolver;
        for name in query.tables() {
            if let Some(version) = &name.version {
                let (object, mut past) = self.object_at(&name, version).await?;
                let mut resolver = Resolver::new(self.warehouse, &mut past, self.session, who.clone());
                (resolver.is_past, resolver.is_explaining) = (true, self.is_explaining);
                resolver.add(&mut relations, &who, name, Found::Stored(object)).await?;
                hides_rows |= resolver.hides_rows;
                lookups.extend(resolver.lookups);
            }
        }
        self.hides_rows |= hides_rows;
        self.reads_catalog |= source.is_some();
        lookups.extend(lookups_of(query, &relations));
        self.look_up(source, lookups).await.map(|()| relations)
    }

    /// For the table that a statement changes.
    pub async fn guard_of_target(&mut self, table: &Object) -> Result<Option<Guard>> {
        let (who, mut resolver) = (self.who.clone(), self.resolver());
        let guard = resolver.guard(&who, table, true).await?;
        let Resolver { source, lookups, hides_rows, .. } = resolver;
        self.hides_rows |= hides_rows;
        self.look_up(source, lookups).await.map(|()| guard)
    }

    pub async fn functions(&mut self, names: &[TableName]) -> Result<Functions> {
        Caller::new(self.session.schemas(), &self.who).reached_by(self.transaction, names).await
    }

    pub fn resolver(&mut self) -> Resolver<'_> {
        let resolver = Resolver::new(self.warehouse, self.transaction, self.session, self.who.clone());
        Resolver { is_explaining: self.is_explaining, ..resolver }
    }

    /// Brings the metadata of all the query's tables into the catalog's cache at once. One after another, each would
    /// cost a new process up to three round trips. Whatever fails here fails again in its turn.
    async fn prefetch(&mut self, query: &Query) {
        let names: Vec<_> = query.tables().into_iter().filter(|name| name.version.is_none()).collect();
        if names.len() < 2 || self.warehouse.store().is_local() {
            return;
        }
        let (snapshot, schemas) = (self.transaction.snapshot(), &self.session.schemas());
        let fetch = |name: TableName| async move {
            let mut apart = Transaction::begin(snapshot.clone(), String::new());
            if let Ok(Found::Stored(Object::Table(table))) = names::relation(&mut apart, schemas, &name).await {
                drop(apart.files(table.id).await);
            }
        };
        stream::iter(names).for_each_concurrent(TABLES_AT_ONCE, fetch).await;
    }

    /// Gives the statement's functions what they need to know of the catalog.
    async fn look_up(&mut self, source: Option<Arc<Source>>, lookups: BTreeSet<Lookup>) -> Result<()> {
        if lookups.is_empty() {
            return Ok(());
        }
        let source = source.unwrap_or_else(|| Source::new(self.warehouse, self.transaction, self.session, &self.who));
        self.transaction.leave_trace_partial();
        for lookup in lookups {
            let is_wasted = self.is_describing() && matches!(lookup, Lookup::Columns | Lookup::Queries | Lookup::Sizes);
            let directory = if is_wasted { Directory::new(Vec::new()) } else { source.directory(lookup).await? };
            Environment::of(&self.engine.state).provide(lookup, directory);
            // Drivers ask for the search path as they connect, which must not date the block that follows.
            if lookup != Lookup::SearchPath {
                self.transaction.keep_snapshot();
            }
        }
        Ok(())
    }
}

/// Loads each table and view once, however often it is named.
pub(crate) struct Resolver<'a> {
    pub transaction: &'a mut Transaction,
    pub who: Arc<Principal>,
    pub is_explaining: bool,
    /// It loads what a policy reads, which nothing guards.
    pub is_in_policy: bool,
    /// A row policy applies to something that it has loaded.
    pub hides_rows: bool,
    warehouse: &'a Warehouse,
    session: &'a Session,
    with_rows: bool,
    is_past: bool,
    /// Of the system tables, once one is named.
    source: Option<Arc<Source>>,
    /// What the functions in views need to know of the catalog.
    lookups: BTreeSet<Lookup>,
    /// The views that enclose the one being loaded, outermost first.
    path: Vec<Uuid>,
    /// Each with the number of views stacked in it.
    loaded: HashMap<Uuid, (Named, usize)>,
    /// A statement sees all tables of a shared database as of one commit.
    shares: HashMap<Uuid, OpenShare>,
    /// And all tables of a schema from Postgres or MySQL as of one moment.
    databases: HashMap<Uuid, Arc<Database>>,
    is_materializing: bool,
}

impl<'a> Resolver<'a> {
    pub fn new(
        warehouse: &'a Warehouse,
        transaction: &'a mut Transaction,
        session: &'a Session,
        who: Arc<Principal>,
    ) -> Self {
        let (is_explaining, is_in_policy, hides_rows, is_past, source, lookups, path, loaded) = Default::default();
        Self {
            transaction,
            who,
            is_explaining,
            is_in_policy,
            hides_rows,
            warehouse,
            session,
            with_rows: true,
            is_past,
            source,
            lookups,
            path,
            loaded,
            shares: HashMap::new(),
            databases: HashMap::new(),
            is_materializing: false,
        }
    }

    /// For learning what columns a query has, perhaps as the view `within`. Its tables are empty, so that it does not
    /// conflict with their writers.
    pub fn without_rows(self, within: Option<Uuid>) -> Self {
        Self { with_rows: false, path: Vec::from_iter(within), ..self }
    }

    /// Enters what `reader` may see of a relation under `name`. Returns the number of views stacked in it.
    pub async fn add(
        &mut self,
        relations: &mut Relations,
        reader: &Principal,
        name: TableName,
        found: Found,
    ) -> Result<usize> {
        if let Found::Stored(object) = &found {
            relations.guards.extend(self.guard(reader, object, false).await?.map(|guard| (name.clone(), guard)));
        }
        if let Found::Remote(schema, _) = &found
            && !self.is_in_policy
        {
            access::require_usage(self.transaction, reader, Some(&schema.name)).await?;
        }
        let (named, depth) = self.load(found).await?;
        relations.insert(name, named);
        Ok(depth)
    }

    /// A policy reads its tables as they are now, even for a query of the past.
    pub fn policy_query<'s>(&'s mut self, policy: &'s Policy) -> BoxFuture<'s, Result<Arc<ViewQuery>>> {
        Box::pin(async move {
            let mut present = self.is_past.then(|| self.transaction.at_present());
            let transaction = present.as_mut().unwrap_or(self.transaction);
            let resolver = Resolver::new(self.warehouse, transaction, self.session, self.who.clone());
            let mut resolver = Resolver { is_in_policy: true, with_rows: self.with_rows, ..resolver };
            let loaded = resolver.load_view(&policy.view).await.map_err(|error| in_view(&policy.view, error))?;
            self.lookups.extend(resolver.lookups);
            Ok(loaded.0)
        })
    }

    /// A materialized view's query, and the ids of all that it reads, through other views too. Says whether it reads a
    /// database.
    pub async fn query_to_materialize(mut self, view: &Arc<View>) -> Result<(Arc<ViewQuery>, BTreeSet<Uuid>, bool)> {
        self.is_materializing = true;
        let (query, _) = self.load_view(view).await?;
        if self.source.is_some() || !self.lookups.is_empty() {
            return Err(Error::unsupported("a materialized view of system tables or catalog functions"));
        }
        Ok((query, self.loaded.into_keys().collect(), !self.databases.is_empty()))
    }

    /// Those that it has now.
    pub async fn columns(&mut self, found: Found) -> Result<Vec<Column>> {
        let depth = self.path.len();
        // After a failure the path still has the views that led to it.
        match self.load(found).await.inspect_err(|_| self.path.truncate(depth))?.0 {
            Named::View(view) => mayfly_dialect::view_columns(&view),
            Named::Table(relation) => {
                Ok(relation.columns.into_iter().filter(|it| it.id != Materialization::SHOWN_ID).collect())
            }
        }
    }

    async fn find(&mut self, reader: &Principal, path: &[String], name: &TableName) -> Result<Found> {
        if !self.is_in_policy {
            access::require_path(self.transaction, reader, name).await?;
        }
        names::relation(self.transaction, path, name).await
    }

    fn load(&mut self, found: Found) -> BoxFuture<'_, Result<(Named, usize)>> {
        Box::pin(async move {
            if !matches!(found, Found::Stored(Object::Table(_) | Object::View(_))) {
                self.transaction.leave_trace_partial();
            }
            let object = match found {
                Found::Stored(object) => object,
                Found::Shared(database, name) => return Ok((self.load_shared(&database, &name).await?, 0)),
                Found::Remote(schema, name) => return Ok((Named::Table(self.load_remote(schema, &name).await?), 0)),
                Found::System(table) => {
                    self.transaction.keep_snapshot();
                    let source = self
                        .source
                        .get_or_insert_with(|| Source::new(self.warehouse, self.transaction, self.session, &self.who));
                    return Ok((Named::Table(source.relation(table)?), 0));
                }
            };
            let id = object.id();
            if self.path.contains(&id) {
                let message = format!("view \"{}\" reads itself; replace a view of the cycle", object.full_name());
                return Err(Error::new(SqlState::INVALID_OBJECT_DEFINITION, message));
            }
            let known = self.loaded.get(&id).cloned();
            let depth = known.as_ref().map_or(usize::from(matches!(object, Object::View(_))), |(_, depth)| *depth);
            if self.path.len() + depth > MAX_VIEW_DEPTH {
                let message = format!("views are nested more than {MAX_VIEW_DEPTH} deep; make one of them a table");
                return Err(Error::new(SqlState::STATEMENT_TOO_COMPLEX, message));
            }
            let loaded = match (known, object) {
                (Some(known), _) => return Ok(known),
                (None, Object::View(view)) if let Some(table) = view.readable() => {
                    // It has what anybody's queries have grouped, and may be dropped at any time.
                    if view.is_automatic() && (!self.who.is_superuser() || !self.path.is_empty()) {
                        return Err(access::denied(
                            &self.who,
                            "an automatic view",
                            "to be a superuser, outside any view",
                        ));
                    }
                    (self.stored(Arc::new(table)).await?, 0)
                }
                (None, Object::View(view)) => {
                    let (query, depth) = self.load_view(&view).await.map_err(|error| in_view(&view, error))?;
                    (Named::View(query), depth)
                }
                (None, Object::Table(table)) => (self.stored(table).await?, 0),
                (None, Object::External(table)) if self.is_past => {
                    return Err(names::not_for_external(&table, "AS OF"));
                }
                (None, Object::External(table)) => {
                    let partitions = self.transaction.partitions(id).await?;
                    let access = self.warehouse.access_through(self.transaction, &table.schema).await?;
                    let environment = self.session.environment();
                    (Named::Table(mayfly_sources::external::relation(table, partitions, &environment, access)?), 0)
                }
            };
            self.loaded.insert(id, loaded.clone());
            Ok(loaded)
        })
    }

    async fn stored(&mut self, table: Arc<Table>) -> Result<Named> {
        let files = if self.with_rows { self.transaction.files(table.id).await? } else { Vec::new() };
        Ok(Named::Table(StoredTable::relation(table, files)))
    }

    async fn load_shared(&mut self, database: &Arc<SharedDatabase>, name: &TableName) -> Result<Named> {
        if self.is_past {
            return Err(Error::unsupported(format!("the history of the shared table \"{name}\"")));
        }
        if !self.shares.contains_key(&database.id) {
            self.shares.insert(database.id, self.warehouse.open_share(database).await?);
        }
        let share = &self.shares[&database.id];
        let is_named = |table: &Arc<Table>| (Some(&table.schema), &table.name) == (name.schema.as_ref(), &name.name);
        let table = share.tables().await?.into_iter().find(is_named).ok_or_else(|| {
            Error::new(SqlState::UNDEFINED_TABLE, format!("relation \"{name}\" does not exist, or is not shared"))
        })?;
        let files = if self.with_rows { share.files(&table).await? } else { Vec::new() };
        let table = Table { schema: format!("{}.{}", database.name, table.schema), ..Arc::unwrap_or_clone(table) };
        Ok(Named::Table(StoredTable::relation(Arc::new(table), files)))
    }

    async fn load_remote(&mut self, schema: Arc<ExternalSchema>, name: &str) -> Result<Relation> {
        let remote = schema.remote.clone().filter(|_| !self.is_past).ok_or_else(|| names::only_read(&schema))?;
        let (id, full_name) = (schema.id, format!("{}.{name}", schema.name));
        if remote.system == System::Kafka {
            let is_for_view = self.is_materializing || !self.with_rows && !self.path.is_empty();
            return if is_for_view && self.path.len() == 1 {
                streams::relation()
            } else {
                Err(streams::only_in_view(&full_name))
            };
        }
        if !self.databases.contains_key(&id) {
            self.databases.insert(id, Database::open(schema, remote, self.session.statement_timeout()).await?);
        }
        let (reader, case) = ((!self.is_explaining).then_some(self.warehouse), NameCase::of(&self.session.settings));
        federated::relation(reader, self.databases[&id].clone(), (name, &full_name), case).await
    }

    /// Whether it has been replaced since. Its owner and its grants answer only for the text that it has now.
    async fn is_outdated(&self, view: &View) -> Result<bool> {
        let Some(Object::View(now)) = self.transaction.present().object(view.id).await? else { return Ok(false) };
        let sources = |view: &View| view.sources().iter().map(|source| source.id).collect::<Vec<_>>();
        Ok(now.sql != view.sql || now.column_names != view.column_names || sources(&now) != sources(view))
    }

    /// A view reads with its owner's privileges.
    async fn load_view(&mut self, view: &Arc<View>) -> Result<(Arc<ViewQuery>, usize)> {
        let query = parse_view(view)?;
        let (mut relations, mut depth) = (Relations::new(), 0);
        let owner = match access::owner_of(self.transaction, &self.who, &Object::View(view.clone())).await? {
            id if id == self.who.id() || self.is_outdated(view).await? => self.who.clone(),
            id => access::principal(self.transaction, id).await?,
        };
        let is_foreign = !self.who.is_superuser() && (self.is_in_policy || owner.id() != self.who.id());
        let path = match is_foreign {
            true if self.is_in_policy => vec!["public".into()],
            true => vec![view.schema.clone(), "public".into()],
            false => self.session.schemas(),
        };
        let caller = Caller { path, who: (!self.is_in_policy).then_some(&*owner), is_foreign };
        relations.functions = match view.binding {
            Some(_) => caller.reached_by_view(self.transaction, view).await?,
            None => caller.reached_by(self.transaction, query.calls()).await?,
        };
        self.lookups.extend(lookups_of(&query, &relations));
        self.path.push(view.id);
        for name in query.tables() {
            let found = match view.source(name.schema.as_deref(), &name.name).filter(|_| name.database.is_none()) {
                Some(source) => source_of(self.transaction, source, &name).await?,
                // A late-binding view gives each name its schema. A bound one has a source for all but a system table
                // and a path into a SUPER value.
                None => {
                    match query.unless_path(&name, self.find(&owner, &SYSTEM_FIRST.map(String::from), &name).await)? {
                        Some(found @ Found::System(_)) => found,
                        Some(found) if view.binding.is_none() && name.schema.is_some() => found,
                        _ => continue,
                    }
                }
            };
            depth = depth.max(self.add(&mut relations, &owner, name, found).await?);
        }
        self.path.pop();
        Ok((Arc::new(ViewQuery { view: view.clone(), query, relations }), depth + 1))
    }
}

/// What a name in a bound view's query stands for now.
pub(crate) async fn source_of(transaction: &mut Transaction, source: &ViewSource, name: &TableName) -> Result<Found> {
    if source.through == Some(source.id)
        && let Some(schema) = transaction.external_schema(source.id).await?
    {
        return Ok(Found::Remote(schema, source.name.clone()));
    }
    // Other sessions cannot see a temporary view, and so it does not stop them from dropping its tables.
    let object = match (transaction.object_by_id(source.id).await?, source.through) {
        (Some(Object::External(table)), Some(schema)) => {
            transaction.external_schema(schema).await?.map(|schema| Object::External(table.through(&schema)))
        }
        (object, _) => object,
    };
    object.map(Found::Stored).ok_or_else(|| {
        Error::new(SqlState::UNDEFINED_TABLE, format!("relation \"{name}\" has been dropped; replace the view"))
    })
}

/// What a query and the users' functions that it reaches need to know of the catalog.
fn lookups_of<'q>(query: &'q Query, relations: &'q Relations) -> impl Iterator<Item = &'q Lookup> {
    query.lookups().iter().chain(relations.functions.bodies.values().flat_map(|body| &body.0.lookups))
}
