//! GetStatementResult and GetStatementResultV2.

use base64::prelude::{BASE64_STANDARD, Engine};
use mayfly_catalog::{Error, SqlType};
use mayfly_warehouse::ResultColumn;
use mayfly_warehouse::execution::TextRows;
use serde_json::{Value, json};

use super::fault::{Result, invalid, not_found};
use super::request::Format;
use super::status::About;
use super::{Call, patience};

impl Call<'_> {
    pub(super) async fn result(&mut self, about: About, format: Format) -> Result<Value> {
        let (request, index) = self.find(&about.id).await?;
        if request.asked.result_format != format {
            return Err(invalid("GetStatementResult is for ResultFormat JSON, and GetStatementResultV2 for CSV"));
        }
        let progress = self.progress(&request, patience(about.wait_time_seconds)).await?;
        let ended = match index {
            Some(index) => progress.batch.into_iter().nth(index),
            None if request.batch().is_empty() => progress.outcome,
            None => return Err(invalid(format!("ask for one statement of the batch, such as {}:1", request.id))),
        };
        let result = ended.and_then(|ended| ended.result.ok()).filter(|(summary, _)| !summary.columns.is_empty());
        let (summary, pages) =
            result.ok_or_else(|| not_found("the statement has no result; DescribeStatement gives its status"))?;
        let page =
            about.next_token.as_deref().map_or(Ok(0), str::parse).map_err(|_| invalid("the NextToken is wrong"))?;
        let (rows, next) = self.executor.rows(request.id, &pages, page).await?;
        let columns = &summary.columns;
        let records = match format {
            Format::Json => {
                let record =
                    |row: Vec<_>| row.into_iter().zip(columns).map(|(cell, it)| field(cell, it.sql_type)).collect();
                rows.into_iter().map(|row| -> Value { record(row) }).collect()
            }
            Format::Csv => json!([{"CSVRecords": csv(columns, &rows, page == 0).map_err(Error::internal)?}]),
        };
        let mut answer = json!({
            "ColumnMetadata": columns.iter().map(metadata).collect::<Vec<_>>(),
            "TotalNumRows": pages.rows,
            "ResultFormat": (format == Format::Csv).then_some(format),
            "NextToken": next.map(|page| page.to_string()),
        });
        answer["Records"] = records;
        Ok(answer)
    }
}

/// A result does not say which tables its columns come from, so each may be NULL.
pub(super) fn metadata(column: &ResultColumn) -> Value {
    use SqlType::*;
    let (precision, scale, is_signed) = match column.sql_type {
        SmallInt => (5, 0, true),
        Integer => (10, 0, true),
        BigInt => (19, 0, true),
        Real => (8, 8, true),
        Double => (17, 17, true),
        Decimal { precision, scale } => (precision.into(), scale, true),
        Boolean => (1, 0, false),
        Char(bytes) | Varchar(bytes) | Varbyte(bytes) => (bytes, 0, false),
        Date => (13, 0, false),
        Time => (15, 6, false),
        TimeTz => (21, 6, false),
        Timestamp => (29, 6, false),
        TimestampTz => (35, 6, false),
        _ => (0, 0, false),
    };
    json!({
        "name": column.name,
        "label": column.name,
        "typeName": column.sql_type.short_name(),
        "precision": precision,
        "scale": scale,
        "length": 0,
        "nullable": 1,
        "isSigned": is_signed,
        "isCurrency": false,
        "isCaseSensitive": matches!(column.sql_type, Char(_) | Varchar(_)),
        "schemaName": "",
        "tableName": "",
    })
}

fn field(cell: Option<String>, sql_type: SqlType) -> Value {
    let Some(text) = cell else { return json!({"isNull": true}) };
    match sql_type {
        SqlType::Boolean => json!({"booleanValue": text == "t"}),
        SqlType::SmallInt | SqlType::Integer | SqlType::BigInt => json!({"longValue": text.parse::<i64>().ok()}),
        // JSON has no number for NaN and the infinities. The protocol spells them as we do.
        SqlType::Real | SqlType::Double => {
            let number = text.parse().ok().and_then(serde_json::Number::from_f64);
            json!({"doubleValue": number.map_or(Value::String(text), Value::Number)})
        }
        SqlType::Varbyte(_) => json!({"stringValue": hex::decode(text).ok().map(|it| BASE64_STANDARD.encode(it))}),
        _ => json!({"stringValue": text}),
    }
}

fn csv(columns: &[ResultColumn], rows: &TextRows, with_header: bool) -> std::io::Result<String> {
    let mut writer = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::new());
    if with_header {
        writer.write_record(columns.iter().map(|column| &column.name))?;
    }
    for row in rows {
        writer.write_record(row.iter().zip(columns).map(|(cell, column)| {
            match (cell.as_deref(), column.sql_type) {
                (Some("t"), SqlType::Boolean) => "true",
                (Some("f"), SqlType::Boolean) => "false",
                (cell, _) => cell.unwrap_or_default(),
            }
        }))?;
    }
    String::from_utf8(writer.into_inner().map_err(|fault| fault.into_error())?).map_err(std::io::Error::other)
}
