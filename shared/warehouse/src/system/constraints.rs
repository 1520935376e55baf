//! The system tables about keys. As in Redshift, a primary or unique key is also listed as an index, which holds nothing.

use itertools::Itertools;
use mayfly_catalog::KeyKind;
use mayfly_dialect::{DATABASE, array_text, quote_name};

use super::oids::PG_CONSTRAINT;
use super::overview::{Constraint, Overview, Relation};
use super::relations::named;
use super::table::{Row, SystemTable};

pub(super) const TABLES: &[SystemTable] = &[
    SystemTable::table(
        "pg_constraint",
        PG_CONSTRAINT,
        "oid oid, conname name, connamespace oid, contype char, condeferrable bool = f, condeferred bool = f,
        conrelid oid, contypid oid = 0, confrelid oid, confupdtype char, confdeltype char, confmatchtype char,
        conkey smallint[], confkey smallint[], conbin text = NULL, consrc text = NULL, conindid oid,
        convalidated bool = t, conparentid oid = 0, conislocal bool = t, coninhcount int4 = 0, connoinherit bool = t",
        |overview| overview.constraints().map(|it| constraint(overview, it)).collect(),
    ),
    SystemTable::table(
        "pg_index",
        2610,
        "indexrelid oid, indrelid oid, indkey int2vector, indclass oidvector, indnatts int2, indisunique bool = t,
        indisprimary bool, indisclustered bool = f, indexprs text = NULL, indpred text = NULL, indisvalid bool = t,
        indimmediate bool = t, indisexclusion bool = f, indoption int2vector",
        |overview| {
            let row = |it: Constraint| {
                let (numbers, zeros) = (numbers(it.table, &it.key.columns), it.key.columns.iter().map(|_| 0).join(" "));
                row![
                    it.index,
                    it.table.oid,
                    numbers.join(" "),
                    &zeros,
                    numbers.len(),
                    it.key.kind == KeyKind::Primary,
                    &zeros
                ]
            };
            indexes(overview).map(row).collect()
        },
    ),
    SystemTable::view(
        "pg_indexes",
        "schemaname name, tablename name, indexname name, tablespace name = NULL, indexdef text",
        |overview| {
            indexes(overview)
                .map(|it| row![&it.table.schema.name, &it.table.name, &it.key.name, index_sql(it)])
                .collect()
        },
    ),
    SystemTable::table("pg_am", 2601, "oid oid, amname name = btree, amtype char = i", |_| {
        vec![row![super::oids::BTREE]]
    }),
    SystemTable::standard(
        "table_constraints",
        "constraint_catalog name, constraint_schema name, constraint_name name, table_catalog name, table_schema name,
        table_name name, constraint_type name, is_deferrable name = NO, initially_deferred name = NO",
        |overview| overview.constraints().map(|it| titled(it, named(it.table, row![kind(it)]))).collect(),
    ),
    SystemTable::standard(
        "key_column_usage",
        "constraint_catalog name, constraint_schema name, constraint_name name, table_catalog name, table_schema name,
        table_name name, column_name name, ordinal_position int4, position_in_unique_constraint int4",
        |overview| overview.constraints().flat_map(|it| key_columns(overview, it)).collect(),
    ),
    SystemTable::standard(
        "constraint_column_usage",
        "table_catalog name, table_schema name, table_name name, column_name name, constraint_catalog name,
        constraint_schema name, constraint_name name",
        |overview| {
            let rows = overview.constraints().flat_map(|it| {
                let (table, ids) = overview.referenced(it).unwrap_or((it.table, &it.key.columns));
                table
                    .pick(ids)
                    .map(move |(_, column)| named(table, [row![&column.name], titled(it, Vec::new())].concat()))
            });
            rows.collect()
        },
    ),
    SystemTable::standard(
        "referential_constraints",
        "constraint_catalog name, constraint_schema name, constraint_name name, unique_constraint_catalog name,
        unique_constraint_schema name, unique_constraint_name name, match_option name = NONE,
        update_rule name = NO ACTION, delete_rule name = NO ACTION",
        |overview| {
            let row = |it| titled(it, overview.referenced_key(it).map_or(vec![None; 3], |key| titled(key, Vec::new())));
            overview.constraints().filter(|it| it.index.is_none()).map(row).collect()
        },
    ),
];

pub(super) fn indexes(overview: &Overview) -> impl Iterator<Item = Constraint<'_>> {
    overview.constraints().filter(|it| it.index.is_some())
}

pub(super) fn constraint_sql(overview: &Overview, it: Constraint) -> String {
    let reference =
        overview.referenced(it).map(|(table, ids)| format!(" REFERENCES {}({})", table.sql_name(), names(table, ids)));
    format!("{} ({}){}", kind(it), names(it.table, &it.key.columns), reference.unwrap_or_default())
}

pub(super) fn index_sql(it: Constraint) -> String {
    let (name, table, columns) = (quote_name(&it.key.name), it.table.sql_name(), names(it.table, &it.key.columns));
    format!("CREATE UNIQUE INDEX {name} ON {table} USING btree ({columns})")
}

fn constraint(overview: &Overview, it: Constraint) -> Row {
    let parent = overview.referenced(it);
    let array = |(table, ids)| array_text(numbers(table, ids).into_iter().map(Some));
    let (action, matching) = if parent.is_some() { ("a", "u") } else { (" ", " ") };
    let index = overview.referenced_key(it).unwrap_or(it).index.unwrap_or(0);
    let head = row![it.oid, &it.key.name, it.table.schema.oid, kind(it)[..1].to_lowercase(), it.table.oid];
    let reference = row![parent.map_or(0, |(table, _)| table.oid), action, action, matching];
    [head, reference, row![array((it.table, &it.key.columns)), parent.map(array), index]].concat()
}

fn key_columns(overview: &Overview, it: Constraint) -> Vec<Row> {
    let in_parent = |at: usize| {
        let id = overview.referenced(it)?.1.get(at)?;
        Some(overview.referenced_key(it)?.key.columns.iter().position(|other| other == id)? + 1)
    };
    let columns = it.table.pick(&it.key.columns).enumerate();
    columns.map(|(at, (_, column))| titled(it, named(it.table, row![&column.name, at + 1, in_parent(at)]))).collect()
}

/// A row that begins with a constraint's database, schema and name.
fn titled(it: Constraint, rest: Row) -> Row {
    [row![DATABASE, &it.table.schema.name, &it.key.name], rest].concat()
}

fn kind(it: Constraint) -> &'static str {
    match it.key.kind {
        KeyKind::Primary => "PRIMARY KEY",
        KeyKind::Unique => "UNIQUE",
        KeyKind::Foreign { .. } => "FOREIGN KEY",
    }
}

fn numbers(table: &Relation, ids: &[u32]) -> Vec<String> {
    table.pick(ids).map(|(number, _)| number.to_string()).collect()
}

fn names(table: &Relation, ids: &[u32]) -> String {
    table.pick(ids).map(|(_, column)| quote_name(&column.name)).join(", ")
}
