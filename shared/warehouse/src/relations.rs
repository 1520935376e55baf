//! From the names in a query to the tables and views that the binder reads.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use mayfly_catalog::{Error, Object, Result, SqlState, Transaction, View};
use mayfly_dialect::{MAX_VIEW_DEPTH, Named, Query, Relations, TableName, ViewQuery, in_view, parse_view};
use mayfly_storage::StoredTable;
use uuid::Uuid;

use crate::statements::Context;
use crate::{functions, names};

impl Context<'_> {
    /// The tables and views that `query` reads, as the transaction sees them.
    pub async fn relations(&mut self, query: &Query) -> Result<Relations> {
        let mut relations = Relations::new();
        relations.functions = functions::reached_by(self.transaction, &self.session.search_path, query.calls()).await?;
        let mut resolver = Resolver::new(self.transaction).searching(&self.session.search_path);
        for name in query.tables().into_iter().filter(|name| name.version.is_none()) {
            let found = names::object(resolver.transaction, &self.session.search_path, &name).await;
            let Some(object) = query.unless_path(&name, found)? else { continue };
            relations.insert(name, resolver.resolve(object).await?);
        }
        for name in query.tables() {
            if let Some(version) = &name.version {
                let (object, mut past) = self.object_at(&name, version).await?;
                relations
                    .insert(name, Resolver::new(&mut past).searching(&self.session.search_path).resolve(object).await?);
            }
        }
        Ok(relations)
    }
}

/// Loads each table and view once, however often it is named.
pub(crate) struct Resolver<'a> {
    pub transaction: &'a mut Transaction,
    with_rows: bool,
    /// Where the functions are that late-binding views and other functions call without a schema.
    search_path: Vec<String>,
    /// The views that enclose the one being loaded, outermost first.
    path: Vec<Uuid>,
    /// Each with the number of views stacked in it.
    loaded: HashMap<Uuid, (Named, usize)>,
}

impl<'a> Resolver<'a> {
    pub fn new(transaction: &'a mut Transaction) -> Self {
        Self {
            transaction,
            with_rows: true,
            search_path: vec!["public".into()],
            path: Vec::new(),
            loaded: HashMap::new(),
        }
    }

    /// For learning what columns a query has, perhaps as the view `within`. Its tables are empty, so that it does not
    /// conflict with their writers.
    pub fn without_rows(transaction: &'a mut Transaction, within: Option<Uuid>) -> Self {
        Self { with_rows: false, path: Vec::from_iter(within), ..Self::new(transaction) }
    }

    pub fn searching(self, search_path: &[String]) -> Self {
        Self { search_path: search_path.to_vec(), ..self }
    }

    pub async fn resolve(&mut self, object: Object) -> Result<Named> {
        Ok(self.load(object).await?.0)
    }

    fn load(&mut self, object: Object) -> BoxFuture<'_, Result<(Named, usize)>> {
        Box::pin(async move {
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
            };
            self.loaded.insert(id, loaded.clone());
            Ok(loaded)
        })
    }

    async fn load_view(&mut self, view: &Arc<View>) -> Result<(Named, usize)> {
        let query = parse_view(view)?;
        let (mut relations, mut depth) = (Relations::new(), 0);
        relations.functions = match view.binding {
            Some(_) => functions::reached_by_view(self.transaction, &self.search_path, view).await?,
            None => functions::reached_by(self.transaction, &self.search_path, query.calls()).await?,
        };
        self.path.push(view.id);
        for name in query.tables() {
            let Some(object) = source_of(self.transaction, view, &query, &name).await? else { continue };
            let (named, below) = self.load(object).await?;
            relations.insert(name, named);
            depth = depth.max(below);
        }
        self.path.pop();
        Ok((Named::View(Arc::new(ViewQuery { view: view.clone(), query, relations })), depth + 1))
    }
}

/// What a name in a view's query stands for now. `None` is for a path into a SUPER value.
pub(crate) async fn source_of(
    transaction: &mut Transaction,
    view: &View,
    query: &Query,
    name: &TableName,
) -> Result<Option<Object>> {
    let Some(source) = view.source(name.schema.as_deref(), &name.name) else {
        if query.may_be_path(name) && (view.binding.is_some() || name.schema.is_none()) {
            return Ok(None);
        }
        // A late-binding view gives each name its schema.
        return query.unless_path(name, names::object(transaction, &[], name).await);
    };
    // Other sessions cannot see a temporary view, and so it does not stop them from dropping its tables.
    transaction.object_by_id(source.id).await?.map(Some).ok_or_else(|| {
        Error::new(SqlState::UNDEFINED_TABLE, format!("relation \"{name}\" has been dropped; replace the view"))
    })
}
