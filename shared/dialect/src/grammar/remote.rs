//! The clauses of an external schema FROM POSTGRES, MYSQL or KAFKA.

use datafusion::sql::sqlparser::parser::Parser;
use mayfly_catalog::{Authentication, Authority, Error, Remote, Result, SqlState, System};

use super::words::Words;
use crate::{IntoSql, authority};

const MAX_URI_BYTES: usize = 4096;

#[derive(Debug, Clone)]
pub enum RemoteOption {
    Database(String),
    Schema(String),
    Uri(String),
    Port(u16),
    Secret(String),
    Authentication(Authentication),
    Authority(Authority),
}

/// Reads what follows FROM, or nothing if that is no such server.
pub(super) fn server(parser: &mut Parser) -> Result<Option<(Remote, Authority)>> {
    let systems =
        [("POSTGRES", System::Postgres), ("MYSQL", System::Mysql), ("KAFKA", System::Kafka), ("MSK", System::Kafka)];
    let Some((_, system)) = systems.into_iter().find(|(word, _)| parser.eat(word)) else { return Ok(None) };
    let (uri, port, database, secret) = Default::default();
    let schema = if system == System::Postgres { "public" } else { "" }.into();
    let remote = Remote { system, uri, port, database, schema, secret, authentication: Authentication::None };
    let mut authority = Authority::default();
    Ok(Some((with_options(remote, &mut authority, &options(parser)?)?, authority)))
}

pub(super) fn options(parser: &mut Parser) -> Result<Vec<RemoteOption>> {
    let mut options = Vec::new();
    loop {
        parser.refuse("an external schema with ", &["AUTHENTICATION IAM", "AUTHENTICATION_ARN", "CLUSTER_ARN"])?;
        options.push(if parser.eat("DATABASE") {
            RemoteOption::Database(parser.string()?)
        } else if parser.eat("SCHEMA") {
            RemoteOption::Schema(parser.string()?)
        } else if parser.eat("URI") {
            RemoteOption::Uri(parser.string()?)
        } else if parser.eat("PORT") {
            RemoteOption::Port(
                parser.parse_literal_uint().sql()?.try_into().map_err(|_| invalid("PORT is at most 65535"))?,
            )
        } else if parser.eat("SECRET_ARN") {
            RemoteOption::Secret(parser.string()?)
        } else if parser.eat("AUTHENTICATION") {
            let all = [Authentication::None, Authentication::Sasl, Authentication::Mtls];
            let named = all.into_iter().find(|it| parser.eat(&it.to_string()));
            RemoteOption::Authentication(named.map_or_else(|| parser.unexpected("none, sasl or mtls"), Ok)?)
        } else if parser.eat("IAM_ROLE") {
            let mut named = Authority::default();
            authority::option(parser, "IAM_ROLE", &mut named)?;
            RemoteOption::Authority(named)
        } else {
            return Ok(options);
        });
    }
}

/// A string here may be a misplaced password, so no error repeats one.
pub fn with_options(mut remote: Remote, authority: &mut Authority, options: &[RemoteOption]) -> Result<Remote> {
    let (system, is_kafka) = (remote.system, remote.system == System::Kafka);
    for option in options.iter().cloned() {
        match option {
            RemoteOption::Uri(uri) => remote.uri = uri.replace(' ', ""),
            RemoteOption::Secret(secret) => remote.secret = Some(secret),
            RemoteOption::Authority(named) => *authority = named,
            RemoteOption::Database(name) if !is_kafka => remote.database = name,
            RemoteOption::Port(port) if !is_kafka => remote.port = Some(port),
            RemoteOption::Schema(name) if system == System::Postgres => remote.schema = name,
            RemoteOption::Authentication(kind) if is_kafka => remote.authentication = kind,
            _ => return Err(invalid(format!("a schema from {system} does not take one of these clauses"))),
        }
    }
    let is_address = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:[]".contains(&byte) || is_kafka && byte == b',';
    let has_port = !is_kafka && remote.uri.matches(':').count() == 1;
    if !(1..=MAX_URI_BYTES).contains(&remote.uri.len()) || !remote.uri.bytes().all(is_address) || has_port {
        let form = if is_kafka { "'HOST:PORT,HOST:PORT'" } else { "'HOST', with any port after PORT" };
        return Err(invalid(format!("a schema from {system} needs URI {form}")));
    } else if !is_kafka && remote.database.is_empty() {
        return Err(invalid(format!("a schema from {system} needs DATABASE and its name")));
    }
    let is_reference = |secret: &String| secret.starts_with("arn:") || secret.starts_with("env:");
    if remote.secret.as_ref().map_or(!is_kafka || remote.authentication != Authentication::None, |it| !is_reference(it))
    {
        return Err(invalid("SECRET_ARN must be the ARN of a secret, or 'env:NAME' for an environment variable"));
    }
    Ok(remote)
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}
