//! SHOW DATABASES, SCHEMAS, TABLES and COLUMNS. Each is a query of a system table of its own.

use mayfly_catalog::{Error, Result, TEMP_SCHEMA};
use mayfly_dialect::{Listed, Named, Relations, ShowCatalog, Statement, TableName, quote_text};

use super::{LISTED_TEMP_SCHEMA, Source, SystemTable, columns, is_system, relations, schemas};
use crate::federated;
use crate::names::{self, Found, no_schema};
use crate::statements::{Action, Context};

pub(crate) async fn show(context: &mut Context<'_>, statement: &ShowCatalog) -> Result<Action> {
    let in_schema = |name: &str| {
        format!("schema_name = {}", quote_text(if name == TEMP_SCHEMA { LISTED_TEMP_SCHEMA } else { name }))
    };
    let mut unrecorded = context.transaction.clone();
    let (table, filter, named_by, order): (&'static SystemTable, _, _, _) = match &statement.listed {
        Listed::Databases => (&schemas::SHOWN_DATABASES, "true".into(), "database_name", "database_name"),
        Listed::Schemas => (&schemas::SHOWN, "true".into(), "schema_name", "schema_name"),
        Listed::Tables(schema) => {
            if !is_system(schema) && schema != LISTED_TEMP_SCHEMA && unrecorded.schema(schema).await?.is_none() {
                return Err(no_schema(schema));
            }
            (&relations::SHOWN, in_schema(schema), "table_name", "table_name")
        }
        Listed::Columns(name) => {
            crate::access::require_usage(context.transaction, &context.who, name.schema.as_deref()).await?;
            let (schema, name) = match names::relation(&mut unrecorded, &context.session.schemas(), name).await? {
                Found::System(table) => (in_schema(table.schema), name.name.clone()),
                Found::Remote(schema, name) => (in_schema(&schema.name), federated::own_name(schema, &name).await?),
                other => (in_schema(other.stored()?.schema()), name.name.clone()),
            };
            (
                &columns::SHOWN,
                format!("{schema} AND table_name = {}", quote_text(&name)),
                "column_name",
                "ordinal_position",
            )
        }
    };
    let like =
        statement.like.as_ref().map_or(String::new(), |pattern| format!("AND {named_by} LIKE {}", quote_text(pattern)));
    let limit = statement.limit.map_or(String::new(), |rows| format!("LIMIT {rows}"));
    query(context, table, &format!("SELECT * FROM shown WHERE {filter} {like} ORDER BY {order} {limit}")).await
}

/// Answers with a query of `table`, which it names `shown`.
pub(crate) async fn query(context: &mut Context<'_>, table: &'static SystemTable, sql: &str) -> Result<Action> {
    let Statement::Query(query) = mayfly_dialect::parse(sql)? else {
        return Err(Error::internal("SHOW is not a query"));
    };
    let rows = Source::new(context.warehouse, context.transaction, context.session, &context.who).relation(table)?;
    context.transaction.keep_snapshot();
    context.reads_catalog = true;
    let mut relations = Relations::new();
    relations.insert(TableName::bare("shown".into()), Named::Table(rows));
    context.answer(&query, &relations).await
}
