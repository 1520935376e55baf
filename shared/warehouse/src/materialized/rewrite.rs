//! Finding the views that may answer a query. Its own tables have been looked up as for any query, with their
//! privileges and policies, and its transaction has read them. Which view then serves makes no difference to any of that.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;
use mayfly_catalog::{ADMIN, ADMIN_ID, DataFile, Object, Result, Table, TableId, Transaction, View};
use mayfly_dialect::{IntoSql, Named, Relations, ViewQuery, parse_view};
use mayfly_storage::StoredTable;
use mayfly_views::{Contents, covering, rewrite, stored_tables};
use uuid::Uuid;

use super::Bound;
use crate::statements::Context;

/// Each is bound for every query of its tables. The newest are tried.
const MAX_CANDIDATES: usize = 64;

type Tables = BTreeMap<TableId, (Arc<Table>, Vec<Arc<DataFile>>)>;

/// A view that answers a part of a statement.
pub(crate) struct Used {
    pub id: Uuid,
    pub name: String,
    /// How many rows its tables have gained and lost since its refresh.
    pub changed_rows: u64,
}

impl Context<'_> {
    /// `None` if no view serves.
    pub async fn rewritten(&self, plan: &LogicalPlan) -> Result<Option<(LogicalPlan, Vec<Used>)>> {
        let is_wanted = self.engine.environment.is_on("mv_enable_aqmv_for_session") && !self.hides_rows;
        if !is_wanted || !self.transaction.may_have_materialized_views() {
            return Ok(None);
        }
        let transaction = self.transaction.untraced();
        let candidates = candidates(plan, &transaction).await?;
        let candidates = candidates.iter().filter_map(|(view, bound)| {
            let last = &view.materialized.as_ref()?.refresh;
            Some((view, bound, last, bound.continuing(last)?))
        });
        let (candidates, mut views) = (candidates.collect_vec(), Vec::new());
        for place in covering(plan, &candidates.iter().map(|it| it.3).collect_vec()).sql()? {
            let (view, bound, last, definition) = candidates[place];
            if let Some((feeds, storage)) = bound.feeds(last, &transaction).await?.zip(view.storage()) {
                let files = transaction.files_to_rewrite(view.id).await?;
                views.push(Contents { definition, storage: Arc::new(storage), files, feeds });
            }
        }
        if views.is_empty() {
            return Ok(None);
        }
        let (plan, places) = rewrite(plan, &views).sql()?;
        let used = places.into_iter().map(|place| &views[place]).map(|Contents { storage, feeds, .. }| Used {
            id: storage.id,
            name: storage.full_name(),
            changed_rows: feeds.0.values().map(|feed| feed.changed_rows()).sum(),
        });
        Ok(Some((plan, used.collect_vec())).filter(|(_, used)| !used.is_empty()))
    }
}

/// The incremental views that read nothing but some of the plan's tables.
async fn candidates(plan: &LogicalPlan, transaction: &Transaction) -> Result<Vec<(Arc<View>, Bound)>> {
    let scans = stored_tables(plan, |it| (it.table().id, (it.table().clone(), it.files().to_vec())));
    let (mut tables, mut views) = (Tables::new(), BTreeMap::new());
    for (id, scans) in scans.into_iter().into_group_map() {
        let own = transaction.materialized_views_of(id).await?;
        if own.is_empty() {
            continue;
        }
        let table = match transaction.glance().object(id).await? {
            Some(Object::Table(table)) => table,
            Some(Object::View(view)) if let Some(table) = view.readable() => Arc::new(table),
            _ => continue,
        };
        // A scan of the past is another's, and so is that of a table which the statement changes.
        let present = (table, transaction.files_to_rewrite(id).await?);
        if scans.iter().all(|scan| *scan == present) {
            tables.insert(id, present);
            views.extend(own.into_iter().map(|view| (view.id, view)));
        }
    }
    let is_candidate = |view: &Arc<View>| {
        view.materialized.as_ref().is_some_and(|it| it.refresh.obstacle.is_none())
            && view.sources().iter().all(|source| tables.contains_key(&source.id))
    };
    let views = views.into_values().rev().filter(is_candidate).take(MAX_CANDIDATES);
    // One that can no longer be bound must not fail the queries of its tables.
    Ok(views.filter_map(|view| bind(&view, &tables).ok().map(|bound| (view, bound))).collect())
}

fn bind(view: &Arc<View>, tables: &Tables) -> Result<Bound> {
    let (query, mut relations) = (parse_view(view)?, Relations::new());
    for name in query.tables() {
        if let Some((table, files)) = view.source(name.schema.as_deref(), &name.name).and_then(|it| tables.get(&it.id))
        {
            relations.insert(name, Named::Table(StoredTable::relation(table.clone(), files.clone())));
        }
    }
    // If its owner's name is in it, its fingerprint will differ.
    Bound::of(&ViewQuery { view: view.clone(), query, relations }, (ADMIN, ADMIN_ID), Vec::new(), Vec::new(), false)
}
