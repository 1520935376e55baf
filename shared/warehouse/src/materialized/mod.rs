//! Materialized views and the catalog: what a view means now, and what has changed since its refresh.
//! docs/materialized-views.md describes them, and `mayfly_views` makes their plans.

mod rewrite;

use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use mayfly_catalog::{Error, Object, Refresh, Result, SqlState, TableId, Transaction, View};
use mayfly_dialect::{IntoSql, ViewQuery, in_quotes, is_random, plan_view, view_columns, with_fleeting};
use mayfly_storage::Feed;
use mayfly_views::{Definition, Feeds, fingerprint};
use uuid::Uuid;

pub(crate) use self::rewrite::Used;
use crate::relations::Resolver;
use crate::statements::Context;
use crate::{Session, access};

/// Where upkeep keeps the views that it makes.
pub(crate) const AUTOMATIC_SCHEMA: &str = "pg_automv";

/// A view's query over its tables as they are now.
pub(crate) struct Bound {
    pub plan: LogicalPlan,
    /// Or why it has none.
    pub definition: Result<Definition, String>,
    pub fingerprint: u64,
    pub is_fleeting: bool,
    pub reads_database: bool,
    pub tables: Vec<TableId>,
    pub views: Vec<(Uuid, u64)>,
}

impl Context<'_> {
    /// With its owner's privileges. Nothing counts as a read.
    pub async fn bind_materialized(&self, view: &Arc<View>) -> Result<Bound> {
        let mut apart = self.transaction.untraced();
        let owner = access::owner_of(&apart, &self.who, &Object::View(view.clone())).await?;
        let owner = if owner == self.who.id() { self.who.clone() } else { access::principal(&apart, owner).await? };
        let mut resolver = Resolver::new(self.warehouse, &mut apart, self.session, owner.clone());
        resolver.is_explaining = self.is_explaining;
        let (query, ids, reads_database) = resolver.query_to_materialize(view).await?;
        let is_stream = view.materialized.as_ref().is_some_and(|it| it.stream.is_some());
        let (mut tables, mut views, mut is_outside) = (Vec::new(), Vec::new(), reads_database || is_stream);
        if reads_database {
            check_types(&query)?;
        }
        check_readable(view)?;
        for id in ids {
            let Some(object) = apart.object_by_id(id).await? else { continue };
            check_unprotected(&apart, &object).await?;
            match object {
                Object::View(inner) if inner.materialized.is_none() => {
                    check_readable(&inner)?;
                    views.push((id, inner.digest()?));
                }
                Object::External(_) => is_outside = true,
                _ => tables.push(id),
            }
        }
        Bound::of(&query, (&owner.user.name, owner.id()), tables, views, is_outside)
            .map(|it| Bound { reads_database, ..it })
    }
}

impl Bound {
    /// Only the settings that the view has kept have a part in it, so it means the same whoever refreshes it.
    fn of(
        query: &ViewQuery,
        (user, user_id): (&str, u32),
        tables: Vec<TableId>,
        views: Vec<(Uuid, u64)>,
        is_outside: bool,
    ) -> Result<Self> {
        let session =
            Session { settings: query.view.settings.clone(), user: user.into(), user_id, ..Session::default() };
        let (plan, mut is_fleeting) = with_fleeting(|| plan_view(query, Arc::new(session.environment())));
        let plan = plan?;
        plan.apply_with_subqueries(|node| {
            is_fleeting |= is_random(node);
            Ok(TreeNodeRecursion::Continue)
        })
        .sql()?;
        let definition = match (is_outside, is_fleeting) {
            (true, _) => Err("it reads an external table".into()),
            (_, true) => Err("it has a mutable function, such as GETDATE or RANDOM".into()),
            _ => Definition::of(&plan).sql()?,
        };
        let texts: Vec<u64> = views.iter().map(|(_, digest)| *digest).collect();
        let fingerprint = if definition.is_ok() { fingerprint(&plan, &texts).sql()? } else { 0 };
        Ok(Self {
            plan,
            definition,
            fingerprint,
            is_fleeting: is_fleeting || is_outside,
            reads_database: false,
            tables,
            views,
        })
    }

    /// Its definition, if that is the one by which the stored rows were made.
    pub fn continuing(&self, last: &Refresh) -> Option<&Definition> {
        self.definition.as_ref().ok().filter(|_| last.obstacle.is_none() && last.fingerprint == self.fingerprint)
    }

    /// The changes since the `last` refresh, unless they are more work than all the rows.
    pub async fn feeds(&self, last: &Refresh, transaction: &Transaction) -> Result<Option<Feeds>> {
        let mut feeds = Feeds::default();
        for base in &last.bases {
            if !transaction.is_as_pinned(base).await? {
                let Some(feed) = Feed::since(base, transaction).await? else { return Ok(None) };
                feeds.0.insert(base.table, feed);
            }
        }
        Ok(feeds.are_worth_following(&self.plan).then_some(feeds))
    }
}

/// `None` if nobody can tell.
pub(crate) async fn is_stale(transaction: &Transaction, view: &View) -> Result<Option<bool>> {
    let Some(refresh) = view.materialized.as_ref().map(|it| &it.refresh) else { return Ok(None) };
    let has_changed = !transaction.is_as_refreshed(refresh).await?;
    Ok((has_changed || !refresh.is_fleeting).then_some(has_changed))
}

/// Whether a refresh would change its rows, or let go of files that a VACUUM has replaced.
pub(crate) async fn is_due(transaction: &Transaction, view: &View) -> Result<bool> {
    let Some(refresh) = view.materialized.as_ref().map(|it| &it.refresh) else { return Ok(false) };
    Ok(!transaction.is_as_refreshed(refresh).await? || transaction.keeps_old_files(refresh).await?)
}

pub(crate) fn refresh_statement(view: &View) -> String {
    format!("REFRESH MATERIALIZED VIEW {}.{}", in_quotes(&view.schema), in_quotes(&view.name))
}

/// Its rows would be kept as one user saw them, for others to read.
pub(crate) async fn check_unprotected(transaction: &Transaction, object: &Object) -> Result<()> {
    if transaction.present().protection(object.id()).await?.is_none_or(|it| !it.is_in_force()) {
        return Ok(());
    }
    let name = object.full_name();
    let message = format!("a materialized view cannot read \"{name}\", which has row or masking policies");
    Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message))
}

/// Nothing keeps a database's tables from changing beneath a view.
fn check_types(query: &ViewQuery) -> Result<()> {
    let mut pairs = view_columns(query)?.into_iter().zip(query.view.binding.iter().flat_map(|it| &it.columns));
    let Some((now, stored)) = pairs.find(|(now, stored)| now.sql_type != stored.sql_type) else { return Ok(()) };
    let message = format!(
        "column \"{}\" of materialized view \"{}\" is {}, and its source now gives {}; create the view again",
        stored.name, query.view.name, stored.sql_type, now.sql_type
    );
    Err(Error::new(SqlState::DATATYPE_MISMATCH, message))
}

/// No change of these could be followed.
fn check_readable(view: &View) -> Result<()> {
    if view.binding.is_none() {
        Err(Error::unsupported(format!("a materialized view of the late-binding view \"{}\"", view.name)))
    } else if let Some(call) = view.calls().first() {
        Err(Error::unsupported(format!("a materialized view that calls the user's function {}", call.name)))
    } else {
        Ok(())
    }
}
