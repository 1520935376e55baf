//! MySQL and MariaDB: their connection, their catalog and their types.

use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::BoxStream;
use mayfly_catalog::{Remote, SqlType, root_cause};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, SslOpts, Value};

use super::{BYTES, Field, Link, Outcome, Row, TEXT};
use crate::secret::Secret;

pub(super) async fn connect(remote: &Remote, secret: &Secret, timeout: Duration) -> Outcome<Box<dyn Link>> {
    let roots = secret.ca.iter().map(|pem| pem.clone().into_bytes().into()).collect();
    let tls = SslOpts::default().with_root_certs(roots).with_disable_built_in_roots(secret.ca.is_some());
    let options = OptsBuilder::default()
        .ip_or_hostname(remote.uri.trim_matches(['[', ']']))
        .tcp_port(remote.port.unwrap_or(3306))
        .db_name(Some(&remote.database))
        .user(Some(&secret.username))
        .pass(Some(&secret.password))
        .prefer_socket(false)
        .ssl_opts(secret.wants_tls([&*remote.uri].into_iter()).then_some(tls));
    let mut link = Conn::new(options).await.map_err(cause)?;
    // Each server reads only its own comment.
    let (seconds, milliseconds) = (timeout.as_secs_f64(), timeout.as_millis().min(u32::MAX.into()));
    let settings = format!(
        "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = '', sql_select_limit = {}
        /*M! , max_statement_time = {seconds} */ /*!50708 , max_execution_time = {milliseconds} */",
        u64::MAX
    );
    let begin =
        ["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT"];
    for sql in [&*settings].into_iter().chain(begin) {
        link.query_drop(sql).await.map_err(cause)?;
    }
    Ok(Box::new(link))
}

#[async_trait]
impl Link for Conn {
    async fn rows<'a>(&'a mut self, sql: &'a str) -> Outcome<BoxStream<'a, Outcome<Row>>> {
        let cell = |value| match value {
            Value::Bytes(bytes) => String::from_utf8(bytes).map(Some).map_err(|error| error.to_string()),
            _ => Ok(None),
        };
        let rows = self.query_stream::<mysql_async::Row, _>(sql).await.map_err(cause)?;
        Ok(rows.map(move |row| row.map_err(cause)?.unwrap().into_iter().map(cell).collect()).fuse().boxed())
    }
}

/// For each column that may be read: its table, its name, its type, that in full, and its length, precision and scale.
pub(super) fn columns(like: Option<String>) -> String {
    let named = like
        .map_or("true".into(), |name| format!("HEX(LOWER(table_name)) = HEX(LOWER(CONVERT(X'{name}' USING utf8mb4)))"));
    format!(
        "SELECT table_name, column_name, data_type, column_type, character_maximum_length, numeric_precision, numeric_scale
        FROM information_schema.columns WHERE table_schema = DATABASE() AND {named} AND privileges LIKE '%select%'
        ORDER BY ordinal_position"
    )
}

pub(super) fn field(cells: &[&str]) -> Field {
    let (name, column, [length, precision, scale]) =
        (cells[0], quoted(cells[0]), [3, 4, 5].map(|at| cells[at].parse().ok()));
    // A date of zeros is NULL.
    let moment = |sql_type| Field {
        read: format!("IF({column} + 0 = 0, NULL, {column})"),
        guard: Some(format!("{column} + 0 <> 0")),
        ..Field::plain(name, sql_type, column.clone())
    };
    match (cells[1], cells[2].contains("unsigned")) {
        ("tinyint", _) | ("smallint", false) => Field::plain(name, SqlType::SmallInt, column),
        ("smallint" | "mediumint", _) | ("int", false) => Field::plain(name, SqlType::Integer, column),
        ("int", true) | ("bigint", false) => Field::plain(name, SqlType::BigInt, column),
        ("bigint", true) => Field::decimal(name, Some((20, 0)), column),
        ("decimal", _) => Field::decimal(name, precision.zip(scale), column),
        ("date", _) => moment(SqlType::Date),
        ("datetime" | "timestamp", _) => moment(SqlType::Timestamp),
        ("char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" | "enum" | "set", _) => {
            let bytes = format!("CAST(RTRIM(CONVERT({column} USING utf8mb4)) AS BINARY)");
            Field::text(name, length, column, bytes)
        }
        // By itself a FLOAT prints only six digits.
        ("float", _) => Field::new(name, SqlType::Real, format!("{column} + 0E0")),
        ("double", _) => Field::new(name, SqlType::Double, column),
        ("year", _) => Field::new(name, SqlType::SmallInt, column),
        ("time", _) => Field::new(name, SqlType::Time, column),
        ("bit", _) => {
            Field::new(name, SqlType::Decimal { precision: 20, scale: 0 }, format!("CAST({column} AS UNSIGNED)"))
        }
        ("json" | "uuid" | "inet4" | "inet6", _) => Field::new(name, TEXT, column),
        _ => Field::new(name, BYTES, format!("HEX({column})")),
    }
}

pub(super) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn cause(error: mysql_async::Error) -> String {
    root_cause(&error)
}
