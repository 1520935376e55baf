//! Automatic views: one for each expensive grouping that keeps coming, for as long as it is used.

use datafusion::common::tree_node::TreeNode;
use itertools::Itertools;
use mayfly_catalog::{Error, Object, Result, Transaction, View, checksum};
use mayfly_dialect::{IntoSql, Statement, in_quotes, may_fail, with_fleeting};
use mayfly_storage::{Feed, live_rows};
use mayfly_views::{Definition, stored_tables};

use super::workload::{WINDOW, Workload};
use super::{Advice, Bytes, Order, Proposal, REWRITE_FACTOR};
use crate::engine::{Engine, Layout};
use crate::materialized::{AUTOMATIC_SCHEMA, check_unprotected};
use crate::statements::Context;
use crate::{Request, Session, Warehouse, access};

const LEAST_RUNS: usize = 3;
const MOST_VIEWS: usize = 50;
/// A view may have at most this share of the rows of its largest table.
const MOST_ROWS_SHARE: f64 = 0.1;
/// Making a view and keeping it fresh is taken to cost as much as running its query so many times.
const UPKEEP_FACTOR: f64 = 5.0;

impl Warehouse {
    pub(super) async fn advise_views(&self, workload: &Workload, transaction: &Transaction) -> Result<Vec<Advice>> {
        let wishes = workload
            .statements
            .iter()
            .filter_map(|(it, runs)| Some((it.wanted.as_ref()?, runs * it.bytes_scanned as f64)));
        let wishes = wishes.into_group_map().into_iter().filter(|(_, runs)| runs.len() >= LEAST_RUNS);
        let wishes = wishes.map(|(sql, runs)| (sql, runs.iter().sum::<f64>()));
        let wishes = wishes.sorted_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(b.0))).take(2 * MOST_VIEWS).collect_vec();
        if wishes.is_empty() {
            return Ok(Vec::new());
        }
        let made = transaction.materialized_views().await?.into_iter().filter(|view| view.is_automatic()).collect_vec();
        let (log, mut advice) = (self.tuning_log().await?, Vec::new());
        for (sql, bytes) in wishes {
            let name = format!("auto_mv_{:016x}", checksum(sql.as_bytes()));
            // One that was dropped for want of use would fare no better now.
            let was_dropped = log.iter().any(|it| it.sql == dropping(&name));
            if was_dropped || made.iter().any(|view| view.name == name) || made.len() + advice.len() >= MOST_VIEWS {
                continue;
            }
            match self.weigh_view(sql, &name, bytes, transaction.clone()).await {
                Err(error) if error.is_transient() => return Err(error),
                // Its tables have been changed, or it is no view that can be refreshed from their changes.
                Err(_) => {}
                Ok(weighed) => advice.extend(weighed),
            }
        }
        Ok(advice)
    }

    /// Those that no statement has used for a week, those whose tables have since been given policies, and those that
    /// the budget cannot refresh, which would keep their tables' deleted rows.
    pub(super) async fn unused_views(&self, workload: &Workload, transaction: &Transaction) -> Result<Vec<Order>> {
        let mut orders = Vec::new();
        for view in
            if transaction.may_have_materialized_views() { transaction.materialized_views().await? } else { Vec::new() }
        {
            let Some(made) = view.materialized.as_ref().and_then(|it| it.automatic) else { continue };
            let is_used = workload.statements.iter().any(|(it, _)| it.views.contains(&view.id));
            let usd = refresh_cost(&view, transaction).await?.usd(&self.options.prices);
            let is_too_dear = usd > 0.0 && usd > self.tuning_left(transaction).await?;
            if !is_used && made + WINDOW < self.now() || is_too_dear || is_barred(&view, transaction).await? {
                let name = format!("{}.{}", view.schema, view.name);
                orders.push(Order { table: view.id, name, sql: dropping(&view.name), cost: Bytes(0.0) });
            }
        }
        Ok(orders)
    }

    /// `bytes` is what its queries will read within the horizon if there is no view.
    async fn weigh_view(
        &self,
        sql: &str,
        name: &str,
        bytes: f64,
        mut transaction: Transaction,
    ) -> Result<Option<Advice>> {
        let mut session = Session::default().with_exact_names();
        let Statement::Query(query) = session.parse(sql)? else { return Err(Error::internal("a view has no query")) };
        let who = access::admit(&mut session, &transaction).await?;
        let (engine, request) =
            (Engine::new(self, &session, Layout::Local), Request { id: String::new(), base: None, sql: sql.into() });
        let mut context = Context::new(self, &request, (&mut session, who), &engine, &mut transaction);
        let relations = context.relations(&query).await?;
        let (planned, is_fleeting) = with_fleeting(|| mayfly_dialect::plan_query(&query, &relations, &engine.state));
        let plan = planned?.plan;
        let tables = stored_tables(&plan, |it| (live_rows(it.files()), it.table().clone()));
        for (_, table) in &tables {
            check_unprotected(&transaction, &Object::Table(table.clone())).await?;
        }
        let Some((rows, largest)) = tables.iter().max_by_key(|(rows, _)| rows) else { return Ok(None) };
        // The view has rows that the query's conditions would have kept from a division or a cast.
        let is_fragile = plan.exists(|node| Ok(node.expressions().iter().any(may_fail))).sql()?;
        if is_fleeting || is_fragile || !relations.functions.bodies.is_empty() || Definition::of(&plan).sql()?.is_err()
        {
            return Ok(None);
        }
        let estimate = mayfly_planner::optimize(&plan, &engine.state).await.sql()?;
        let (share, read) =
            (estimate.rows / *rows as f64, estimate.usage.reads.iter().map(|it| it.bytes as f64).sum::<f64>());
        // A join that multiplies its rows costs far more than it reads.
        let read = read * (estimate.effort.most_rows / *rows as f64).max(1.0);
        let (saving, cost) = (Bytes(bytes * (1.0 - share)), Bytes(read * (UPKEEP_FACTOR + REWRITE_FACTOR * share)));
        let (name, proposal) = (format!("{AUTOMATIC_SCHEMA}.{name}"), Proposal::View(sql.into()));
        let advice = Advice { table: largest.id, name, proposal, group: -1, saving, cost, is_automatic: true };
        Ok((share <= MOST_ROWS_SHARE && saving > cost).then_some(advice))
    }
}

/// The changes of its tables are read twice: for themselves, and for what they are joined to.
pub(crate) async fn refresh_cost(view: &View, transaction: &Transaction) -> Result<Bytes> {
    let mut bytes = 0.0;
    for base in view.materialized.iter().flat_map(|it| &it.refresh.bases) {
        let Some(feed) = Feed::since(base, transaction).await? else { continue };
        let changed = feed.inserted.iter().chain(&feed.deleted);
        bytes +=
            changed.map(|file| 2.0 * file.bytes() as f64 * file.live_rows() as f64 / file.rows() as f64).sum::<f64>();
    }
    Ok(Bytes(bytes))
}

async fn is_barred(view: &View, transaction: &Transaction) -> Result<bool> {
    for source in view.sources() {
        if transaction.present().protection(source.id).await?.is_some_and(|it| it.is_in_force()) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn dropping(name: &str) -> String {
    format!("DROP MATERIALIZED VIEW IF EXISTS {AUTOMATIC_SCHEMA}.{}", in_quotes(name))
}
