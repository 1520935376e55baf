//! The system tables about the database and its schemas.

use mayfly_catalog::{ADMIN_ID, Scope, Title};
use mayfly_dialect::DATABASE;

use super::oids::{self, PG_DATABASE, PG_NAMESPACE};
use super::overview::{Overview, SYSTEM_OWNER, Schema};
use super::privileges::{array, items, joined};
use super::table::{Row, SystemTable};

macro_rules! database_columns {
    ($oid:literal) => {
        concat!(
            $oid,
            " oid, datname name, datdba oid, encoding int4 = 6, datistemplate bool = f, datallowconn bool = t,
            dattablespace oid = 1663, datconfig text[] = NULL, datacl text[], datconnlimit int4 = -1,
            datcollate name = C, datctype name = C"
        )
    };
}

pub(super) const TABLES: &[SystemTable] = &[
    SystemTable::table("pg_database", PG_DATABASE, database_columns!("oid"), database),
    SystemTable::view("pg_database_info", database_columns!("datid"), database),
    SystemTable::table(
        "pg_tablespace",
        1213,
        "oid oid = 1663, spcname name = pg_default, spcowner oid, spcacl text[] = NULL, spcoptions text[] = NULL",
        |_| vec![row![SYSTEM_OWNER.0]],
    ),
    SystemTable::table(
        "pg_namespace",
        PG_NAMESPACE,
        "oid oid, nspname name, nspowner oid, nspacl text[]",
        |overview| {
            overview
                .schemas
                .iter()
                .map(|it| row![it.oid, &it.name, it.owner, array(&acl(overview, &it.title))])
                .collect()
        },
    ),
    SystemTable::standard("information_schema_catalog_name", "catalog_name name", |_| vec![row![DATABASE]]),
    SystemTable::standard(
        "schemata",
        "catalog_name name, schema_name name, schema_owner name, default_character_set_catalog name = NULL,
        default_character_set_schema name = NULL, default_character_set_name name = NULL, sql_path text = NULL",
        |overview| overview.schemas.iter().map(|it| row![DATABASE, &it.name, overview.user_name(it.owner)]).collect(),
    ),
    SystemTable::view(
        "svv_redshift_databases",
        "database_name name, database_owner int4, database_type name, database_acl text,
        database_options text = NULL, database_isolation_level name = Serializable",
        databases,
    ),
    SystemTable::view(
        "svv_redshift_schemas",
        "database_name name, schema_name name, schema_owner int4, schema_type name = local, schema_acl text,
        schema_option text = NULL",
        |overview| {
            overview
                .schemas
                .iter()
                .filter(|it| it.external.is_none())
                .map(|it| row![DATABASE, &it.name, it.owner, joined(&acl(overview, &it.title))])
                .collect()
        },
    ),
    SHOWN,
];

/// Also what SHOW SCHEMAS gives.
pub(super) const SHOWN: SystemTable = SystemTable::view(
    "svv_all_schemas",
    "database_name name, schema_name name, schema_owner int4, schema_type name, schema_acl text,
    source_database name, schema_option text",
    listed,
);

pub(super) const SHOWN_DATABASES: SystemTable = SystemTable::view(
    "databases",
    "database_name name, database_owner int4, database_type name, database_acl text,
    parameters text = NULL, database_isolation_level name = Serializable",
    databases,
);

fn database(overview: &Overview) -> Vec<Row> {
    vec![row![oids::DATABASE, DATABASE, ADMIN_ID, array(&acl(overview, &overview.database))]]
}

fn databases(overview: &Overview) -> Vec<Row> {
    let shared = overview.usable_databases().map(|(it, title)| (it.name.as_str(), "shared", title));
    let all = [(DATABASE, "local", &overview.database)].into_iter().chain(shared);
    all.map(|(name, kind, title)| row![name, ADMIN_ID, kind, joined(&acl(overview, title))]).collect()
}

fn acl(overview: &Overview, title: &Title) -> Vec<String> {
    items(overview, title, &Scope::Itself)
}

fn listed(overview: &Overview) -> Vec<Row> {
    let row = |it: &Schema| {
        let external = it.external.as_deref();
        let kind = if external.is_some() { "external" } else { "local" };
        row![
            DATABASE,
            &it.name,
            it.owner,
            kind,
            joined(&acl(overview, &it.title)),
            external.map(super::external::database),
            external.map(super::external::options)
        ]
    };
    overview.schemas.iter().map(|it| row(it)).collect()
}
