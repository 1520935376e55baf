//! The system tables about external schemas and tables.

use std::collections::BTreeMap;

use mayfly_catalog::{Credentials, ExternalSchema, ExternalTable, Shape, Storage, System};
use serde_json::json;

use super::columns::Attribute;
use super::details::Detail;
use super::overview::{Overview, Relation, Schema};
use super::relations::named;
use super::table::{Row, SystemTable};

pub(super) const TABLES: &[SystemTable] = &[
    SystemTable::view("pg_external_schema", "esoid oid, eskind int4, esdbname text, esoptions text", |overview| {
        schemas(overview).map(|(schema, it)| row![schema.oid, kind(it), database(it), options(it)]).collect()
    }),
    SystemTable::view(
        "svv_external_schemas",
        "esoid oid, eskind int2, schemaname name, esowner int4, databasename text, esoptions text",
        |overview| {
            schemas(overview)
                .map(|(schema, it)| row![schema.oid, kind(it), &it.name, schema.owner, database(it), options(it)])
                .collect()
        },
    ),
    SystemTable::view(
        "svv_external_databases",
        "eskind int4 = 1, esoptions text, databasename name, location text = NULL, parameters text = NULL",
        |overview| {
            let options_of = |name| schemas(overview).find(|(_, it)| it.database == name).map(|(_, it)| options(it));
            overview.external_databases.iter().map(|name| row![options_of(name.as_str()), name]).collect()
        },
    ),
    SystemTable::view(
        "svv_external_tables",
        "redshift_database_name name, schemaname name, tablename name, tabletype name = TABLE, location text,
        input_format text, output_format text, serialization_lib text, serde_parameters text, compressed int4 = 0,
        parameters text",
        |overview| {
            let own =
                tables(overview).map(|(it, table)| named(it, stored(Some(&table.storage.location), &table.storage)));
            own.chain(overview.remote_tables().map(|it| named(it, vec![None; 6]))).collect()
        },
    )
    .with_remote(),
    SystemTable::view(
        "svv_external_columns",
        "redshift_database_name name, schemaname name, tablename name, columnname name, external_type text,
        columnnum int4, part_key int4, is_nullable name = true",
        |overview| {
            let rows = tables(overview).flat_map(|(it, table)| {
                table.columns.iter().zip(1_usize..).map(move |(column, number)| {
                    let part_key = number.saturating_sub(table.data_columns().len());
                    named(it, row![&column.name, table.shape_of(column).to_string(), number, part_key])
                })
            });
            let remote = overview.remote_tables().flat_map(|it| Attribute::of(it, it.columns())).map(|it| {
                named(it.relation, row![&it.column.name, Shape::Scalar(it.column.sql_type).to_string(), it.number, 0])
            });
            rows.chain(remote).collect()
        },
    )
    .with_remote(),
    SystemTable::view(
        "svv_external_partitions",
        "schemaname name, tablename name, values text, location text, input_format text, output_format text,
        serialization_lib text, serde_parameters text, compressed int4 = 0, parameters text",
        |overview| {
            let rows = tables(overview).flat_map(|(it, table)| {
                overview.partitions(table).map(move |(values, location)| {
                    let head = row![&it.schema.name, &it.name, json!(values).to_string()];
                    [head, stored(location.as_deref(), &table.storage)].concat()
                })
            });
            rows.collect()
        },
    )
    .needing(Detail::Partitions, &[]),
];

/// As JSON.
pub(super) fn options(schema: &ExternalSchema) -> String {
    let role = match &schema.authority.credentials {
        Credentials::Roles(roles) => roles.join(","),
        _ => "default".into(),
    };
    let region = schema.authority.region.clone().map(|region| ("REGION", region));
    let remote = schema.remote.iter().flat_map(|it| {
        let authentication = (it.system == System::Kafka).then(|| it.authentication.to_string());
        let (port, schema) =
            (it.port.map(|port| port.to_string()), Some(it.schema.clone()).filter(|it| !it.is_empty()));
        [
            ("URI", Some(it.uri.clone())),
            ("PORT", port),
            ("SCHEMA", schema),
            ("SECRET_ARN", it.secret.clone()),
            ("AUTHENTICATION", authentication),
        ]
    });
    let remote = remote.filter_map(|(name, value)| Some((name, value?)));
    json!(region.into_iter().chain([("IAM_ROLE", role)]).chain(remote).collect::<BTreeMap<_, _>>()).to_string()
}

pub(super) fn database(schema: &ExternalSchema) -> &String {
    schema.remote.as_ref().map_or(&schema.database, |it| &it.database)
}

/// Redshift's number.
fn kind(schema: &ExternalSchema) -> i32 {
    schema.remote.as_ref().map_or(1, |it| match it.system {
        System::Postgres => 3,
        System::Mysql => 8,
        System::Kafka => 10,
    })
}

fn schemas(overview: &Overview) -> impl Iterator<Item = (&Schema, &ExternalSchema)> {
    overview.schemas.iter().filter_map(|schema| Some((&**schema, schema.external.as_deref()?)))
}

fn tables(overview: &Overview) -> impl Iterator<Item = (&Relation, &ExternalTable)> {
    overview.external_tables.iter().filter_map(|relation| Some((relation, &**relation.external()?)))
}

/// Redshift shows a folder without its last slash.
fn stored(location: Option<&str>, storage: &Storage) -> Row {
    let Storage { input_format, output_format, serde, serde_properties, properties, .. } = storage;
    let location = location.map(|location| location.trim_end_matches('/'));
    row![
        location,
        input_format,
        output_format,
        serde,
        json!(serde_properties).to_string(),
        json!(properties).to_string()
    ]
}
