//! Postgres: its connection, its catalog and its types.

use std::time::Duration;

use async_trait::async_trait;
use datafusion::common::runtime::SpawnedTask;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use mayfly_catalog::{Remote, SqlType, root_cause};
use mayfly_dialect::in_quotes;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::{BYTES, Field, Link, Outcome, Row, TEXT};
use crate::secret::Secret;

/// Of a type's modifier.
const HEADER_BYTES: i64 = 4;

struct Postgres {
    client: Client,
    _connection: SpawnedTask<Result<(), tokio_postgres::Error>>,
}

pub(super) async fn connect(remote: &Remote, secret: &Secret, timeout: Duration) -> Outcome<Box<dyn Link>> {
    let mut config = Config::new();
    config.host(remote.uri.trim_matches(['[', ']'])).port(remote.port.unwrap_or(5432)).dbname(&remote.database);
    config.user(&secret.username).password(&secret.password).application_name("mayfly");
    config.ssl_mode(if secret.wants_tls([&*remote.uri].into_iter()) { SslMode::Require } else { SslMode::Disable });
    let (client, connection) = config.connect(tls(secret)).await.map_err(cause)?;
    let link = Postgres { client, _connection: SpawnedTask::spawn(connection) };
    // They are local, so that they hold through a pool of connections too.
    let begin = format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL datestyle = 'ISO, MDY'; SET LOCAL timezone = 'UTC';
        SET LOCAL intervalstyle = postgres; SET LOCAL extra_float_digits = 3; SET LOCAL statement_timeout = {}",
        timeout.as_millis().min(i32::MAX as u128)
    );
    link.client.batch_execute(&begin).await.map_err(cause)?;
    Ok(Box::new(link))
}

#[async_trait]
impl Link for Postgres {
    async fn rows<'a>(&'a mut self, sql: &'a str) -> Outcome<BoxStream<'a, Outcome<Row>>> {
        let row = async |message| {
            let SimpleQueryMessage::Row(row) = message else { return Ok(None) };
            (0..row.len()).map(|at| Ok(row.try_get(at)?.map(str::to_owned))).collect::<Result<_, _>>().map(Some)
        };
        Ok(self.client.simple_query_raw(sql).await.map_err(cause)?.try_filter_map(row).map_err(cause).fuse().boxed())
    }
}

/// For each column that may be read: its table, its name, its type's OID and its type's modifier. A domain
/// counts as the type that it is made from.
pub(super) fn columns(remote: &Remote, like: Option<String>) -> String {
    let text = |digits: &str| format!("convert_from(decode('{digits}', 'hex'), 'UTF8') COLLATE \"C\"");
    let named =
        like.map_or("true".into(), |name| format!("lower(c.relname::text COLLATE \"C\") = lower({})", text(&name)));
    format!(
        "WITH RECURSIVE t (relation, name, place, base, size) AS (
            SELECT c.relname, a.attname, a.attnum, a.atttypid, a.atttypmod
            FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
            JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid
            WHERE n.nspname::text = {} AND {named} AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND a.attnum > 0
            AND NOT a.attisdropped AND has_column_privilege(c.oid, a.attnum, 'SELECT')
            UNION ALL SELECT t.relation, t.name, t.place, d.typbasetype, greatest(t.size, d.typtypmod)
            FROM t JOIN pg_catalog.pg_type d ON d.oid = t.base AND d.typbasetype <> 0
        )
        SELECT t.relation, t.name, t.base, t.size
        FROM t JOIN pg_catalog.pg_type d ON d.oid = t.base AND d.typbasetype = 0 ORDER BY t.place",
        text(&hex::encode(&remote.schema))
    )
}

pub(super) fn table(remote: &Remote, name: &str) -> String {
    format!("{}.{}", in_quotes(&remote.schema), in_quotes(name))
}

pub(super) fn field(cells: &[&str]) -> Field {
    let (name, column, own) = (cells[0], in_quotes(cells[0]), cells[1].parse().ok().and_then(Type::from_oid));
    let size = cells[2].parse::<i64>().ok().filter(|it| *it >= HEADER_BYTES).map(|it| it - HEADER_BYTES);
    let bytes = format!("convert_to(rtrim({column}::text, ' '), 'UTF8')");
    match own.as_ref().map_or("", Type::name) {
        "bool" => Field::plain(name, SqlType::Boolean, column),
        "int2" => Field::plain(name, SqlType::SmallInt, column),
        "int4" => Field::plain(name, SqlType::Integer, column),
        "int8" => Field::plain(name, SqlType::BigInt, column),
        "date" => Field::plain(name, SqlType::Date, column),
        "timestamp" => Field::plain(name, SqlType::Timestamp, column),
        "timestamptz" => Field::plain(name, SqlType::TimestampTz, column),
        // The scale has 11 bits, with a sign.
        "numeric" => Field::decimal(name, size.map(|it| (it >> 16, ((it & 0x7ff) ^ 0x400) - 0x400)), column),
        "varchar" | "text" => Field::text(name, size, column, bytes),
        // The cast takes off its padding.
        "bpchar" => Field::text(name, size, format!("{column}::text"), bytes),
        "uuid" => Field { sql_type: SqlType::Varchar(36), ..Field::text(name, None, column, bytes) },
        "oid" => Field::new(name, SqlType::BigInt, column),
        "float4" => Field::new(name, SqlType::Real, column),
        "float8" => Field::new(name, SqlType::Double, column),
        "time" => Field::new(name, SqlType::Time, column),
        "timetz" => Field::new(name, SqlType::TimeTz, column),
        "money" => Field::decimal(name, None, format!("{column}::numeric")),
        "bytea" => Field::new(name, BYTES, format!("encode({column}, 'hex')")),
        _ => Field::new(name, TEXT, column),
    }
}

fn tls(secret: &Secret) -> MakeRustlsConnect {
    let Some(pem) = &secret.ca else { return MakeRustlsConnect::with_webpki_roots() };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
    #[expect(deprecated, reason = "`ring` has no post-quantum exchange, and is the workspace's one provider")]
    let config = ClientConfig::builder();
    MakeRustlsConnect::new(config.with_root_certificates(roots).with_no_client_auth())
}

fn cause(error: tokio_postgres::Error) -> String {
    error.as_db_error().map_or_else(|| root_cause(&error), |it| it.message().to_owned())
}
