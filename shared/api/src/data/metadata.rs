//! ListDatabases, ListSchemas, ListTables and DescribeTable, as queries of the system views.

use async_trait::async_trait;
use itertools::Itertools;
use mayfly_dialect::{DATABASE, check_database, in_quotes, quote_text};
use mayfly_warehouse::execution::TextRows;
use mayfly_warehouse::{Progress, RowSink, Rows};
use serde::Deserialize;
use serde_json::{Value, json};

use super::fault::{Result, invalid};
use super::results::metadata;
use super::{Call, Target, joined, page_size};

const MOST_RESULTS: usize = 1000;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Search {
    connected_database: Option<String>,
    schema_pattern: Option<String>,
    table_pattern: Option<String>,
    schema: Option<String>,
    table: Option<String>,
    max_results: Option<usize>,
    next_token: Option<String>,
    #[serde(flatten)]
    target: Target,
}

impl Call<'_> {
    pub(super) async fn list_databases(&self, search: Search) -> Result<Value> {
        self.session(&search.target).await.map(|_| json!({"Databases": [DATABASE]}))
    }

    pub(super) async fn list_schemas(&self, search: Search) -> Result<Value> {
        let schemas = test("schema_name LIKE", &search.schema_pattern);
        let sql = format!("SELECT schema_name FROM pg_catalog.svv_all_schemas WHERE {schemas} ORDER BY 1");
        let (rows, next) = self.page(&search, &sql).await?;
        Ok(json!({"Schemas": rows.concat(), "NextToken": next}))
    }

    pub(super) async fn list_tables(&self, search: Search) -> Result<Value> {
        let sql = format!(
            "SELECT table_schema, table_name, CASE
                 WHEN table_schema IN ('pg_catalog', 'information_schema') THEN 'SYSTEM TABLE'
                 WHEN table_type = 'BASE TABLE' THEN 'TABLE' ELSE table_type END
             FROM pg_catalog.svv_tables WHERE {} AND {} ORDER BY 1, 2",
            test("table_schema LIKE", &search.schema_pattern),
            test("table_name LIKE", &search.table_pattern),
        );
        let (rows, next) = self.page(&search, &sql).await?;
        let tables = rows.iter().map(|row| json!({"schema": row[0], "name": row[1], "type": row[2]}));
        Ok(json!({"Tables": tables.collect_vec(), "NextToken": next}))
    }

    pub(super) async fn describe_table(&self, search: Search) -> Result<Value> {
        let sql = format!(
            "SELECT table_schema, table_name, column_name, is_nullable, column_default
             FROM pg_catalog.svv_columns WHERE {} AND {} ORDER BY 1, 2, ordinal_position",
            test("table_schema =", &search.schema),
            test("table_name =", &search.table),
        );
        let ((rows, next), session) =
            (self.page(&search, &sql).await?, self.session(&search.target).await?.with_exact_names());
        let mut list = Vec::new();
        for rows in rows.chunk_by(|a, b| a[..2] == b[..2]) {
            let name = rows[0][..2].iter().flatten().map(|part| in_quotes(part)).join(".");
            let columns = self.api.warehouse.describe(&session, &format!("SELECT * FROM {name}"), &[]).await?.columns;
            list.extend(rows.iter().filter_map(|row| {
                let column = columns.iter().find(|column| row[2].as_ref() == Some(&column.name))?;
                let mut entry = metadata(column);
                let nullable = u8::from(row[3].as_deref() != Some("NO"));
                entry["length"] = entry["precision"].clone();
                let own =
                    json!({"schemaName": row[0], "tableName": row[1], "nullable": nullable, "columnDefault": row[4]});
                Some(joined(entry, own))
            }));
        }
        Ok(json!({"TableName": search.table, "ColumnList": list, "NextToken": next}))
    }

    /// The rows of an ordered query that the search asks for, and the token of the next ones.
    async fn page(&self, search: &Search, sql: &str) -> Result<(TextRows, Option<String>)> {
        search.connected_database.as_deref().map(check_database).transpose()?;
        let offset = search.next_token.as_deref().map_or(Ok(0), str::parse::<u32>);
        let offset = offset.map_err(|_| invalid("the NextToken is wrong"))? as usize;
        let (size, mut rows) = (page_size(search.max_results, MOST_RESULTS), Collected(Vec::new()));
        let (mut session, sql) =
            (self.session(&search.target).await?, format!("{sql} LIMIT {} OFFSET {offset}", size + 1));
        self.api.warehouse.execute(&mut session, &sql, &mut rows, &Progress::default()).await?;
        let next = (rows.0.len() > size).then(|| (offset + size).to_string());
        rows.0.truncate(size);
        Ok((rows.0, next))
    }
}

/// Ends a comparison with the value. Without one it always holds.
fn test(comparison: &str, value: &Option<String>) -> String {
    value.as_ref().map_or("TRUE".into(), |value| format!("{comparison} {}", quote_text(value)))
}

struct Collected(TextRows);

#[async_trait]
impl RowSink for Collected {
    async fn rows(&mut self, rows: Rows) -> mayfly_catalog::Result<()> {
        rows.text().map(|text| self.0.extend(text))
    }
}
