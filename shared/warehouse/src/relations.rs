//! From the names in a query to the tables and views that the binder reads.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use mayfly_catalog::{Column, Error, Object, Result, SqlState, TEMP_SCHEMA, Transaction, View, ViewSource};
use mayfly_dialect::{
    Directory, Environment, Lookup, MAX_VIEW_DEPTH, Named, Query, Relations, TableName, ViewQuery, in_view, parse_view,
};
use mayfly_storage::StoredTable;
use uuid::Uuid;

use crate::names::{self, Found};
use crate::statements::Context;
use crate::system::{INFORMATION_SCHEMA, PG_CATALOG, Source};
use crate::{Backends, Session, functions};

const TABLES_AT_ONCE: usize = 16;
const SYSTEM_FIRST: [&str; 3] = [PG_CATALOG, INFORMATION_SCHEMA, TEMP_SCHEMA];

impl Context<'_> {
    /// The tables and views that `query` reads, as the transaction sees them.
    pub async fn relations(&mut self, query: &Query) -> Result<Relations> {
        self.prefetch(query).await;
        let mut relations = Relations::new();
        relations.functions = functions::reached_by(self.transaction, &self.session.schemas(), query.calls()).await?;
        let backends = self.warehouse.backends.clone();
        let mut resolver = Resolver { backends: backends.clone(), ..Resolver::new(self.transaction, self.session) };
        for name in query.tables().into_iter().filter(|name| name.version.is_none()) {
            let found = names::relation(resolver.transaction, &self.session.schemas(), &name).await;
            let Some(found) = query.unless_path(&name, found)? else { continue };
            relations.insert(name, resolver.resolve(found).await?);
        }
        let (source, mut lookups) = (resolver.source, resolver.lookups);
        for name in query.tables() {
            if let Some(version) = &name.version {
                let (object, mut past) = self.object_at(&name, version).await?;
                let mut resolver = Resolver { is_past: true, ..Resolver::new(&mut past, self.session) };
                relations.insert(name, resolver.resolve(Found::Stored(object)).await?);
                lookups.extend(resolver.lookups);
            }
        }
        lookups.extend(lookups_of(query, &relations));
        if !lookups.is_empty() {
            let source = source.unwrap_or_else(|| Source::new(self.transaction, self.session, &backends));
            self.look_up(&source, lookups).await?;
        }
        Ok(relations)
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
    async fn look_up(&mut self, source: &Source, lookups: BTreeSet<Lookup>) -> Result<()> {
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
    session: &'a Session,
    with_rows: bool,
    is_past: bool,
    backends: Arc<Backends>,
    /// Of the system tables, once one is named.
    source: Option<Arc<Source>>,
    /// What the functions in views need to know of the catalog.
    lookups: BTreeSet<Lookup>,
    /// The views that enclose the one being loaded, outermost first.
    path: Vec<Uuid>,
    /// Each with the number of views stacked in it.
    loaded: HashMap<Uuid, (Named, usize)>,
}

impl<'a> Resolver<'a> {
    pub fn new(transaction: &'a mut Transaction, session: &'a Session) -> Self {
        let (backends, source, lookups, path, loaded) = Default::default();
        Self { transaction, session, with_rows: true, is_past: false, backends, source, lookups, path, loaded }
    }

    /// For learning what columns a query has, perhaps as the view `within`. Its tables are empty, so that it does not
    /// conflict with their writers.
    pub fn without_rows(transaction: &'a mut Transaction, session: &'a Session, within: Option<Uuid>) -> Self {
        Self { with_rows: false, path: Vec::from_iter(within), ..Self::new(transaction, session) }
    }

    pub async fn resolve(&mut self, found: Found) -> Result<Named> {
        Ok(self.load(found).await?.0)
    }

    /// Those that it has now.
    pub async fn columns(&mut self, found: Found) -> Result<Vec<Column>> {
        let depth = self.path.len();
        // After a failure the path still has the views that led to it.
        match self.resolve(found).await.inspect_err(|_| self.path.truncate(depth))? {
            Named::View(view) => mayfly_dialect::view_columns(&view),
            Named::Table(relation) => Ok(relation.columns),
        }
    }

    fn load(&mut self, found: Found) -> BoxFuture<'_, Result<(Named, usize)>> {
        Box::pin(async move {
            if !matches!(found, Found::Stored(Object::Table(_) | Object::View(_))) {
                self.transaction.leave_trace_partial();
            }
            let object = match found {
                Found::Stored(object) => object,
                Found::System(table) => {
                    self.transaction.keep_snapshot();
                    let source =
                        self.source.get_or_insert_with(|| Source::new(self.transaction, self.session, &self.backends));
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
                (None, Object::View(view)) => self.load_view(&view).await.map_err(|error| in_view(&view, error))?,
                (None, Object::Table(table)) => {
                    let files = if self.with_rows { self.transaction.files(id).await? } else { Vec::new() };
                    (Named::Table(StoredTable::relation(table, files)), 0)
                }
                (None, Object::External(table)) if self.is_past => {
                    return Err(names::not_for_external(&table, "AS OF"));
                }
                (None, Object::External(table)) => {
                    let partitions = self.transaction.partitions(id).await?;
                    (
                        Named::Table(mayfly_sources::external::relation(
                            table,
                            partitions,
                            &self.session.environment(),
                        )?),
                        0,
                    )
                }
            };
            self.loaded.insert(id, loaded.clone());
            Ok(loaded)
        })
    }

    async fn load_view(&mut self, view: &Arc<View>) -> Result<(Named, usize)> {
        let query = parse_view(view)?;
        let (mut relations, mut depth) = (Relations::new(), 0);
        relations.functions = match view.binding {
            Some(_) => functions::reached_by_view(self.transaction, &self.session.schemas(), view).await?,
            None => functions::reached_by(self.transaction, &self.session.schemas(), query.calls()).await?,
        };
        self.lookups.extend(lookups_of(&query, &relations));
        self.path.push(view.id);
        for name in query.tables() {
            let found = match view.source(name.schema.as_deref(), &name.name) {
                Some(source) => Found::Stored(source_of(self.transaction, source, &name).await?),
                // A late-binding view gives each name its schema. A bound one has a source for all but a system table
                // and a path into a SUPER value.
                None => match query.unless_path(
                    &name,
                    names::relation(self.transaction, &SYSTEM_FIRST.map(String::from), &name).await,
                )? {
                    Some(found @ Found::System(_)) => found,
                    Some(found) if view.binding.is_none() && name.schema.is_some() => found,
                    _ => continue,
                },
            };
            let (named, below) = self.load(found).await?;
            relations.insert(name, named);
            depth = depth.max(below);
        }
        self.path.pop();
        Ok((Named::View(Arc::new(ViewQuery { view: view.clone(), query, relations })), depth + 1))
    }
}

/// What a name in a bound view's query stands for now.
pub(crate) async fn source_of(transaction: &mut Transaction, source: &ViewSource, name: &TableName) -> Result<Object> {
    // Other sessions cannot see a temporary view, and so it does not stop them from dropping its tables.
    let object = match (transaction.object_by_id(source.id).await?, source.through) {
        (Some(Object::External(table)), Some(schema)) => {
            transaction.external_schema(schema).await?.map(|schema| Object::External(table.through(&schema)))
        }
        (object, _) => object,
    };
    object.ok_or_else(|| {
        Error::new(SqlState::UNDEFINED_TABLE, format!("relation \"{name}\" has been dropped; replace the view"))
    })
}

/// What a query and the users' functions that it reaches need to know of the catalog.
fn lookups_of<'q>(query: &'q Query, relations: &'q Relations) -> impl Iterator<Item = &'q Lookup> {
    query.lookups().iter().chain(relations.functions.bodies.values().flat_map(|body| &body.0.lookups))
}
