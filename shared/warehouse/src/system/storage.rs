//! The system tables about what tables hold. They read every table's manifests.

use itertools::Itertools;
use mayfly_catalog::{SortKey, SqlType, Synced, TableDefinition};
use mayfly_dialect::DATABASE;

use super::columns::Attribute;
use super::details::Detail;
use super::oids;
use super::overview::{Overview, Relation};
use super::relations::each;
use super::table::{Row, SystemTable};

const BLOCK_BYTES: u64 = 1 << 20;
const GB: f64 = (1u64 << 30) as f64;

pub(super) const TABLES: &[SystemTable] = &[
    SystemTable::view(
        "svv_table_info",
        "database name, schema name, table_id oid, table name, encoded name, diststyle text, sortkey1 text,
        max_varchar int4, sortkey1_enc name, sortkey_num int4, size int8, pct_used ratio = 0, empty int8 = NULL,
        unsorted ratio, stats_off ratio = 0, tbl_rows count, skew_sortkey1 ratio, skew_rows ratio = NULL,
        estimated_visible_rows count, risk_event text = NULL, vacuum_sort_benefit ratio = NULL, create_time timestamp",
        |overview| each(overview, |it| table_info(overview, it, it.definition()?)),
    )
    .needing(Detail::Files, &[]),
    SystemTable::view(
        "stv_tbl_perm",
        "slice int4 = 0, id oid, name name, rows int8, sorted_rows int8, temp int4, db_id oid, backup int4 = 1,
        block_count int8",
        |overview| {
            each(overview, |it| {
                let (sorted, temporary) = (sorted_rows(overview, it, it.definition()?), i32::from(it.is_temporary()));
                Some(row![
                    it.oid,
                    &it.name,
                    stored_rows(overview, it),
                    sorted,
                    temporary,
                    oids::DATABASE,
                    blocks(overview, it)
                ])
            })
        },
    )
    .needing(Detail::Files, &["rows", "sorted_rows", "block_count"]),
    SystemTable::view(
        "sys_table_storage",
        "schema_name name, table_name name, owner_name name, rows int8, files int8, bytes int8, monthly_cost_usd float8",
        |overview| {
            each(overview, |it| {
                let bytes = it.definition().filter(|_| overview.shows_size(it)).map(|_| overview.bytes(it))?;
                let (owner, usd) = (overview.user_name(it.owner), bytes as f64 / GB * overview.prices.storage_gb_month);
                Some(row![&it.schema.name, &it.name, owner, overview.live_rows(it), overview.files(it).len(), bytes, usd])
            })
        },
    )
    .needing(Detail::Files, &[]),
    SystemTable::view(
        "svv_delta_syncs",
        "schema_name name, table_name name, location text, version int8",
        |overview| {
            each(overview, |it| {
                let Synced { location, version } = it.table()?.synced.as_ref()?;
                Some(row![&it.schema.name, &it.name, location, *version])
            })
        },
    ),
];

/// As in Redshift, an empty table has no row. dbt needs one for each materialized view.
fn table_info(overview: &Overview, table: &Relation, definition: &TableDefinition) -> Option<Row> {
    let rows = Some(stored_rows(overview, table)).filter(|rows| *rows > 0 || table.is_view)?;
    let columns = || Attribute::of(table, table.columns());
    let key = definition.sort_key.columns();
    let first = columns().find(|it| key.first() == Some(&it.column.id));
    let first_name = match definition.sort_key {
        SortKey::Auto => Some("AUTO(SORTKEY)".into()),
        _ if definition.automatic.sort_key => first.map(|it| format!("AUTO(SORTKEY({}))", it.column.name)),
        SortKey::Interleaved(_) => Some("INTERLEAVED".into()),
        _ => first.map(|it| it.column.name.clone()),
    };
    let widest =
        columns().filter_map(|it| if let SqlType::Varchar(bytes) = it.column.sql_type { Some(bytes) } else { None });
    let encoded = if columns().any(|it| it.encoding() != "none") { "Y" } else { "N" };
    let unsorted = first.map(|_| 100.0 * (rows - sorted_rows(overview, table, definition)) as f64 / rows.max(1) as f64);

    let stored = overview.files(table).iter().flat_map(|file| &file.columns);
    let bytes = stored.map(|column| (column.column_id, column.stored_bytes)).into_grouping_map().sum();
    let largest = columns().filter(|it| !key.contains(&it.column.id)).filter_map(|it| bytes.get(&it.column.id)).max();
    let skew = largest
        .zip(first.and_then(|it| bytes.get(&it.column.id)))
        .map(|(other, first)| *other as f64 / *first.max(&1) as f64);

    let names = row![DATABASE, &table.schema.name, table.oid, &table.name, encoded, table.distribution()];
    let layout = row![first_name, widest.max().unwrap_or(0), first.map(Attribute::encoding), key.len()];
    let contents = row![blocks(overview, table), unsorted, rows, skew, overview.live_rows(table), table.created()];
    Some([names, layout, contents].concat())
}

/// Deleted rows count until VACUUM.
fn stored_rows(overview: &Overview, table: &Relation) -> u64 {
    overview.files(table).iter().map(|file| file.rows()).sum()
}

/// In each bucket, the rows of the largest run that is sorted by the sort key.
fn sorted_rows(overview: &Overview, table: &Relation, definition: &TableDefinition) -> u64 {
    let key = definition.sort_key.columns();
    let sorted = overview.files(table).iter().filter(|file| !key.is_empty() && file.sorted_by.starts_with(key));
    let runs = sorted.map(|file| ((file.bucket, file.run), file.rows())).into_grouping_map().sum();
    runs.into_iter().map(|((bucket, _), rows)| (bucket, rows)).into_grouping_map().max().into_values().sum()
}

fn blocks(overview: &Overview, table: &Relation) -> u64 {
    overview.bytes(table).div_ceil(BLOCK_BYTES)
}
