//! The system tables about tables and views, and what views depend on.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use mayfly_catalog::Distribution;
use mayfly_catalog::Scope;
use mayfly_dialect::DATABASE;

use super::details::Detail;
use super::oids::{BTREE, PG_CLASS, PG_CONSTRAINT, PG_DATABASE, PG_NAMESPACE, PG_PROC, PG_REWRITE};
use super::overview::{Overview, Relation};
use super::privileges::{array, items, joined};
use super::table::{Row, SystemTable};

macro_rules! class_columns {
    ($oid:literal, $more:literal) => {
        concat!(
            $oid,
            " oid, relname name, relnamespace oid, reltype oid = 0, relowner oid, relam oid, relfilenode oid = 0,
            reltablespace oid = 0, relpages int4, reltuples float4, reltoastrelid oid = 0, reltoastidxid oid = 0,
            relhasindex bool, relisshared bool = f, relkind char, relnatts int2, relexternid oid = 0,
            relisreplicated bool = f, relispinned bool = f, reldiststyle int2, relprojbaseid oid = 0, relchecks int2 = 0,
            reltriggers int2 = 0, relukeys int2 = 0, relfkeys int2 = 0, relrefs int2 = 0, relhasoids bool = f,
            relhaspkey bool, relhasrules bool, relhassubclass bool = f, relacl text[], relhastriggers bool,
            reloftype oid = 0, relpersistence char, relispartition bool = f, relrowsecurity bool,
            reloptions text[] = NULL",
            $more
        )
    };
}

const SIZES: &[&str] = &["relpages", "reltuples"];
const LISTED: &str =
    "database_name name, schema_name name, table_name name, table_type name, table_acl text, remarks text";
const PAGE_BYTES: u64 = 8192;

pub(super) const TABLES: &[SystemTable] = &[
    SystemTable::table("pg_class", PG_CLASS, class_columns!("oid", ""), |overview| classes(overview, |_| Vec::new()))
        .needing(Detail::Files, SIZES),
    SystemTable::view(
        "pg_class_info",
        class_columns!("reloid", ", relcreationtime timestamp, releffectivediststyle int2"),
        |overview| classes(overview, |it| row![it.created(), effective_style(it)]),
    )
    .needing(Detail::Files, SIZES),
    SystemTable::view(
        "pg_tables",
        "schemaname name, tablename name, tableowner name, tablespace name = NULL, hasindexes bool, hasrules bool = f,
        hastriggers bool = f",
        |overview| each(overview, |it| (!it.is_view).then(|| row![&it.schema.name, &it.name, overview.user_name(it.owner), has_index(it)])),
    ),
    SystemTable::view("pg_views", "schemaname name, viewname name, viewowner name, definition text", |overview| {
        each(overview, |it| it.is_view.then(|| row![&it.schema.name, &it.name, overview.user_name(it.owner), overview.query(it)]))
    })
    .needing(Detail::Queries, &["definition"]),
    SystemTable::table(
        "pg_rewrite",
        PG_REWRITE,
        "oid oid, rulename name = _RETURN, ev_class oid, ev_attr int2 = -1, ev_type char = 1, ev_enabled char = O,
        is_instead bool = t",
        |overview| each(overview, |it| it.rule.map(|rule| row![rule, it.oid])),
    ),
    SystemTable::table(
        "pg_depend",
        2608,
        "classid oid, objid oid, objsubid int4 = 0, refclassid oid, refobjid oid, refobjsubid int4, deptype char",
        dependencies,
    ),
    SystemTable::table("pg_description", 2609, "objoid oid, classoid oid, objsubid int4, description text", |overview| {
        let own = comments(overview).into_iter().filter(|comment| comment.class != PG_DATABASE);
        own.map(|it| row![it.oid, it.class, it.column, it.text]).collect()
    }),
    SystemTable::table("pg_shdescription", 2396, "objoid oid, classoid oid, description text", |overview| {
        overview.database_comment.iter().map(|text| row![super::oids::DATABASE, PG_DATABASE, text]).collect()
    }),
    SystemTable::standard(
        "tables",
        "table_catalog name, table_schema name, table_name name, table_type name, self_referencing_column_name name = NULL,
        reference_generation name = NULL, user_defined_type_catalog name = NULL, user_defined_type_schema name = NULL,
        user_defined_name name = NULL",
        |overview| each(overview, |it| Some(named(it, row![if it.is_temporary() && !it.is_view { "LOCAL TEMPORARY" } else { standard_kind(it) }]))),
    ),
    SystemTable::standard(
        "views",
        "table_catalog name, table_schema name, table_name name, view_definition text, check_option name = NONE,
        is_updatable name = NO, is_insertable_into name = NO",
        |overview| each(overview, |it| it.is_view.then(|| named(it, row![overview.query(it)]))),
    )
    .needing(Detail::Queries, &["view_definition"]),
    SystemTable::standard(
        "view_table_usage",
        "view_catalog name, view_schema name, view_name name, table_catalog name, table_schema name, table_name name",
        |overview| sources(overview).map(|(view, source, _)| named(view, named(source, Vec::new()))).collect(),
    ),
    SystemTable::standard(
        "view_column_usage",
        "view_catalog name, view_schema name, view_name name, table_catalog name, table_schema name, table_name name,
        column_name name",
        |overview| {
            let rows = sources(overview).flat_map(|(view, source, used)| {
                source.pick(&used).map(|(_, column)| named(view, named(source, row![&column.name]))).collect_vec()
            });
            rows.collect()
        },
    ),
    SystemTable::view(
        "svv_tables",
        "table_catalog name, table_schema name, table_name name, table_type name, remarks text",
        |overview| overview.with_external().map(|it| named(it, row![standard_kind(it), it.comment()])).collect(),
    )
    .with_remote(),
    SystemTable::view("svv_all_tables", LISTED, |overview| overview.with_external().map(|it| listed(overview, it)).collect())
        .with_remote(),
    SystemTable::view("svv_redshift_tables", LISTED, |overview| overview.relations.iter().map(|it| listed(overview, it)).collect()),
];

/// What SHOW TABLES gives.
pub(super) const SHOWN: SystemTable = SystemTable::view(
    "tables",
    "database_name name, schema_name name, table_name name, table_type name, table_acl text, remarks text,
    owner name, dist_style text, table_subtype name",
    |overview| {
        let row = |it: &Relation| {
            let subtype = match it.view() {
                Some(view) if view.materialized.is_some() => "MATERIALIZED VIEW".into(),
                Some(view) if view.binding.is_none() => "LATE BINDING VIEW".into(),
                _ => format!("REGULAR {}", it.kind()),
            };
            let subtype = (!it.is_external()).then_some(subtype);
            [listed(overview, it), row![overview.user_name(it.owner), it.distribution(), subtype]].concat()
        };
        overview.with_external().map(row).collect()
    },
)
.with_remote();

pub(super) struct Comment<'o> {
    pub oid: u32,
    /// The OID of the catalog that lists its object.
    pub class: u32,
    pub column: usize,
    pub text: &'o String,
}

pub(super) fn comments(overview: &Overview) -> Vec<Comment<'_>> {
    let mut all = Vec::new();
    let mut note =
        |oid, class, column, text: Option<_>| all.extend(text.map(|text| Comment { oid, class, column, text }));
    note(super::oids::DATABASE, PG_DATABASE, 0, overview.database_comment.as_ref());
    overview.schemas.iter().for_each(|schema| note(schema.oid, PG_NAMESPACE, 0, schema.comment.as_ref()));
    for relation in &overview.relations {
        note(relation.oid, PG_CLASS, 0, relation.comment());
        for (number, column) in (1..).zip(relation.columns()) {
            note(relation.oid, PG_CLASS, number, relation.comments.get(&column.id));
        }
    }
    overview.constraints().for_each(|it| note(it.oid, PG_CONSTRAINT, 0, it.table.comments.get(&it.key.id)));
    all
}

/// A row that begins with a relation's database, schema and name.
pub(super) fn named(relation: &Relation, rest: Row) -> Row {
    row![DATABASE, &relation.schema.name, &relation.name].into_iter().chain(rest).collect()
}

pub(super) fn each(overview: &Overview, row: impl Fn(&Relation) -> Option<Row>) -> Vec<Row> {
    overview.relations.iter().filter_map(row).collect()
}

fn listed(overview: &Overview, relation: &Relation) -> Row {
    named(
        relation,
        row![relation.kind(), joined(&items(overview, &relation.title, &Scope::Itself)), relation.comment()],
    )
}

fn standard_kind(relation: &Relation) -> &'static str {
    if relation.kind() == "TABLE" { "BASE TABLE" } else { relation.kind() }
}

fn has_index(table: &Relation) -> bool {
    table.constraints().any(|it| it.index.is_some())
}

fn style(relation: &Relation) -> i16 {
    match relation.definition().map(|definition| &definition.distribution) {
        _ if relation.definition().is_some_and(|it| it.automatic.distribution) => 9,
        None | Some(Distribution::Even) => 0,
        Some(Distribution::Key(_)) => 1,
        Some(Distribution::All) => 8,
        Some(Distribution::Auto) => 9,
    }
}

fn effective_style(relation: &Relation) -> i16 {
    match (style(relation), relation.definition().and_then(|definition| definition.distribution_key())) {
        (9, None) => 11,
        (9, Some(_)) => 12,
        (style, _) => style,
    }
}

/// Relations, and the indexes that stand for their keys. `more` gives the cells that follow those of `pg_class`.
fn classes(overview: &Overview, more: fn(&Relation) -> Row) -> Vec<Row> {
    // Postgres enforces foreign keys with triggers, and psql looks for the keys only where it is told of those.
    let linked = overview.constraints().filter_map(|it| Some([it.table.oid, overview.referenced(it)?.0.oid]));
    let linked: HashSet<u32> = linked.flatten().collect();
    let mut rows = Vec::new();
    for it in &overview.relations {
        let (schema, persistence) = (it.schema.oid, if it.is_temporary() { "t" } else { "p" });
        let pages = overview.bytes(it).div_ceil(PAGE_BYTES).min(i32::MAX as u64);
        let has_primary_key = it.constraints().any(|it| it.key.kind == mayfly_catalog::KeyKind::Primary);
        let (kind, width) = (if it.is_view { "v" } else { "r" }, it.columns().len());
        let head =
            row![it.oid, &it.name, schema, it.owner, 0, pages, overview.live_rows(it), has_index(it), kind, width];
        let (acl, has_rls) = (
            array(&items(overview, &it.title, &Scope::Itself)),
            it.protection.as_ref().is_some_and(|it| it.hides_rows),
        );
        let tail =
            row![style(it), has_primary_key, it.rule.is_some(), acl, linked.contains(&it.oid), persistence, has_rls];
        rows.push([head, tail, more(it)].concat());
        for (index, key) in it.constraints().filter_map(|it| Some((it.index?, it.key))) {
            let head = row![index, &key.name, schema, it.owner, BTREE, 0, 0, false, "i", key.columns.len()];
            rows.push([head, row![0, false, false, None::<String>, false, persistence, false], more(it)].concat());
        }
    }
    rows
}

/// Each bound view with each relation that it reads, and the ids of the columns that it uses.
fn sources(overview: &Overview) -> impl Iterator<Item = (&Relation, &Relation, Vec<u32>)> {
    let views = overview.relations.iter().filter_map(|relation| Some((relation, relation.view()?)));
    views.flat_map(move |(relation, view)| {
        let ids = view.sources().iter().map(|source| source.id).unique();
        ids.filter_map(move |id| Some((relation, overview.relation(id)?, view.uses(id).unique().collect())))
    })
}

fn dependencies(overview: &Overview) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut on_columns = |class: u32, oid: Option<u32>, relation: &Relation, ids: &[u32], kind: &str| {
        let numbers = relation.pick(ids).map(|(number, _)| number).pad_using(1, |_| 0);
        rows.extend(numbers.map(|number| row![class, oid, PG_CLASS, relation.oid, number, kind]));
    };
    for view in overview.relations.iter().filter(|relation| relation.rule.is_some()) {
        on_columns(PG_REWRITE, view.rule, view, &[], "i");
    }
    sources(overview).for_each(|(view, source, used)| on_columns(PG_REWRITE, view.rule, source, &used, "n"));
    for it in overview.constraints() {
        on_columns(PG_CONSTRAINT, Some(it.oid), it.table, &it.key.columns, "a");
        overview
            .referenced(it)
            .into_iter()
            .for_each(|(parent, ids)| on_columns(PG_CONSTRAINT, Some(it.oid), parent, ids, "n"));
    }
    for it in overview.constraints() {
        rows.extend(it.index.map(|index| row![PG_CLASS, index, PG_CONSTRAINT, it.oid, 0, "i"]));
        rows.extend(overview.referenced_key(it).map(|key| row![PG_CONSTRAINT, it.oid, PG_CLASS, key.index, 0, "n"]));
    }
    let routines: HashMap<_, _> = overview.routines.iter().map(|it| (it.function.id, it.oid)).collect();
    for relation in &overview.relations {
        let called =
            relation.view().into_iter().flat_map(|view| view.calls()).flat_map(|call| &call.functions).unique();
        rows.extend(
            called.filter_map(|id| routines.get(id)).map(|oid| row![PG_REWRITE, relation.rule, PG_PROC, *oid, 0, "n"]),
        );
    }
    rows.extend(each(overview, |it| {
        it.object.as_ref().map(|_| row![PG_CLASS, it.oid, PG_NAMESPACE, it.schema.oid, 0, "n"])
    }));
    rows
}
