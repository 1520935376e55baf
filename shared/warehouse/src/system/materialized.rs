//! The system tables about materialized views, and about what upkeep would tune.

use std::collections::HashMap;

use mayfly_catalog::{Materialization, Power, Result, Transaction};
use mayfly_dialect::DATABASE;
use tokio::sync::OnceCell;

use super::details::Detail;
use super::overview::{Overview, Relation};
use super::relations::each;
use super::table::{Row, SystemTable};
use crate::Warehouse;
use crate::materialized::is_stale;
use crate::tuning::{Advice, Spent};

pub(super) const TABLES: &[SystemTable] = &[
    SystemTable::view(
        "svv_mv_info",
        "database_name name, schema_name name, user_name name, name name, is_stale char, state int4, autorewrite char,
        autorefresh char, recompute_reason text, last_refresh_time timestamp, last_refresh_type name",
        |overview| {
            views(overview, |it, own| {
                let how = if own.refresh.was_incremental { "incremental" } else { "recompute" };
                let head = row![DATABASE, &it.schema.name, overview.user_name(it.owner), &it.name, overview.staleness(it)];
                [head, abilities(own), row![own.refresh.obstacle.as_ref(), own.refresh.time, how]].concat()
            })
        },
    )
    .needing(Detail::Staleness, &["is_stale"]),
    SystemTable::view(
        "stv_mv_info",
        "db_name name, schema name, name name, updated_upto_xid int8, is_stale char, owner_user_name name, state int4,
        autorewrite char, autorefresh char",
        |overview| {
            views(overview, |it, own| {
                let head = row![DATABASE, &it.schema.name, &it.name, own.refresh.commit, overview.staleness(it)];
                [head, row![overview.user_name(it.owner)], abilities(own)].concat()
            })
        },
    )
    .needing(Detail::Staleness, &["is_stale"]),
    SystemTable::view(
        "svv_mv_dependency",
        "database_name name, schema_name name, name name, dependent_database_name name, dependent_schema_name name,
        dependent_name name",
        dependencies,
    ),
    SystemTable::view(
        "stv_mv_deps",
        "db_name name, schema name, name name, ref_database_name name, ref_schema name, ref_name name",
        dependencies,
    ),
    SystemTable::view(
        "svv_alter_table_recommendations",
        "type name, database name, table_id oid, group_id int4, ddl text, auto_eligible char, monthly_saving_bytes int8,
        monthly_saving_usd float8, cost_usd float8",
        |overview| {
            let row = |it: &Advice| {
                let (table, prices) = (overview.relation(it.table).map(|it| it.oid), &overview.prices);
                let figures = row![it.saving.0 as u64, it.saving.usd(prices), it.cost.usd(prices)];
                [row![it.kind(), DATABASE, table, it.group, it.ddl(), flag(it.is_automatic)], figures].concat()
            };
            overview.details.tuning.advice.get().into_iter().flatten().map(row).collect()
        },
    )
    .needing(Detail::Advice, &[]),
    SystemTable::view("sys_tuning_log", "start_time timestamp, query_text text, cost_usd float8", |overview| {
        overview.details.tuning.log.get().into_iter().flatten().map(|it| row![it.time, &it.sql, it.usd]).collect()
    })
    .needing(Detail::TuningLog, &[]),
];

#[derive(Default)]
pub(super) struct Tuning {
    /// By the view's OID.
    staleness: OnceCell<HashMap<u32, Option<bool>>>,
    advice: OnceCell<Vec<Advice>>,
    log: OnceCell<Vec<Spent>>,
}

impl Overview {
    pub(super) async fn load_staleness(&self, transaction: &Transaction) -> Result<()> {
        let load = || async {
            let mut all = HashMap::new();
            for (oid, view) in self.relations.iter().filter_map(|it| Some((it.oid, it.view()?))) {
                all.insert(oid, is_stale(transaction, view).await?);
            }
            Ok(all)
        };
        self.details.tuning.staleness.get_or_try_init(load).await.map(drop)
    }

    /// Both tell of everybody's queries.
    pub(super) async fn load_tuning(&self, detail: Detail, warehouse: &Warehouse) -> Result<()> {
        let Tuning { advice, log, .. } = &self.details.tuning;
        match detail {
            _ if !self.who.has(Power::AccessSystemTable) => Ok(()),
            Detail::Advice => advice.get_or_try_init(|| warehouse.advice()).await.map(drop),
            _ => log.get_or_try_init(|| warehouse.tuning_log()).await.map(drop),
        }
    }

    fn staleness(&self, view: &Relation) -> &'static str {
        self.details.tuning.staleness.get().and_then(|all| *all.get(&view.oid)?).map_or("u", flag)
    }
}

fn views(overview: &Overview, row: impl Fn(&Relation, &Materialization) -> Row) -> Vec<Row> {
    each(overview, |it| Some(row(it, it.view()?.materialized.as_ref()?)))
}

/// `state`, `autorewrite` and `autorefresh`.
fn abilities(own: &Materialization) -> Row {
    let is_incremental = own.refresh.obstacle.is_none();
    row![i32::from(is_incremental), flag(is_incremental && own.refresh.views.is_empty()), flag(own.auto_refresh)]
}

/// Each materialized view with each that it reads.
fn dependencies(overview: &Overview) -> Vec<Row> {
    let mut rows = Vec::new();
    for (it, own) in overview.relations.iter().filter_map(|it| Some((it, it.view()?.materialized.as_ref()?))) {
        let read = own.refresh.bases.iter().filter_map(|base| overview.relation(base.table)).filter(|it| it.is_view);
        rows.extend(
            read.map(|read| row![DATABASE, &it.schema.name, &it.name, DATABASE, &read.schema.name, &read.name]),
        );
    }
    rows
}

fn flag(holds: bool) -> &'static str {
    if holds { "t" } else { "f" }
}
