//! Time travel, snapshots, CLONE and RESTORE.

use std::sync::Arc;
use std::time::Duration;

use datafusion::sql::sqlparser::ast::{self, Ident, TableVersion};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use mayfly_catalog::{Error, Result, SqlState};

use super::Statement;
use super::tokens::is_word;
use super::words::Words;
use crate::error::syntax;
use crate::names::{check_database, fold};
use crate::{IntoSql, TableName};

const MAX_RETENTION_DAYS: u64 = 3650;
/// How many commits SHOW HISTORY gives without a LIMIT.
const USUAL_LIMIT: u64 = 100;
/// Begins a placeholder that stands for a snapshot's name. No real one begins so.
const SNAPSHOT_MARK: char = '\'';

/// A point in history, as a statement gave it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Version {
    Commit(u64),
    Snapshot(String),
    Time(Arc<ast::Expr>),
}

#[derive(Debug, Clone, strum::IntoStaticStr, strum::VariantNames)]
pub enum History {
    /// The source may have a version.
    Clone {
        name: TableName,
        if_not_exists: bool,
        source: TableName,
    },
    /// Without a version, it is a dropped table as it last was.
    RestoreTable(TableName),
    RestoreDatabase(Version),
    CreateSnapshot {
        name: String,
        if_not_exists: bool,
        version: Option<Version>,
    },
    DropSnapshot {
        name: String,
        if_exists: bool,
    },
    ShowSnapshots,
    Show {
        table: Option<TableName>,
        limit: u64,
    },
    /// `None` is the default.
    SetRetention(Option<Duration>),
    ShowRetention,
}

impl Version {
    pub(crate) fn of(written: &TableVersion) -> Result<Self> {
        let value = match written {
            TableVersion::ForSystemTimeAsOf(time) | TableVersion::TimestampAsOf(time) => {
                return Ok(Self::Time(Arc::new(time.clone())));
            }
            TableVersion::VersionAsOf(ast::Expr::Value(value)) => value.to_string(),
            _ => return Err(Error::unsupported("AT, BEFORE or CHANGES after a table's name")),
        };
        match value.strip_prefix(SNAPSHOT_MARK) {
            Some(name) => Ok(Self::Snapshot(fold(&Ident::new(name)))),
            None => value.parse().map(Self::Commit).map_err(|_| syntax(format!("{value} is not a commit's number"))),
        }
    }
}

/// Whether the tokens have a version clause. sqlparser reads those only if told to, because it then takes the aliases
/// `at`, `before` and `changes` for clauses too. It wants a number after VERSION AS OF, so names become placeholders.
pub(super) fn mark_versions(tokens: &mut [TokenWithSpan]) -> bool {
    let mut found = false;
    for at in 3..tokens.len() {
        let follows = |first: &str| {
            [first, "as", "of"].iter().zip(&tokens[at - 3..]).all(|(word, next)| is_word(&next.token, word))
        };
        let (is_version, is_time) = (follows("version"), follows("timestamp") || follows("system_time"));
        found |= is_version || is_time;
        match &tokens[at].token {
            Token::SingleQuotedString(name) if is_version => {
                tokens[at].token = Token::Placeholder(format!("{SNAPSHOT_MARK}{name}"));
            }
            _ => {}
        }
    }
    found
}

/// `None` if another kind of statement comes next.
pub(super) fn parse(parser: &mut Parser) -> Result<Option<Statement>> {
    let history = if parser.eat("RESTORE") {
        restore(parser)?
    } else if parser.eat("CREATE SNAPSHOT") {
        let if_not_exists = parser.eat("IF NOT EXISTS");
        History::CreateSnapshot { if_not_exists, name: parser.name()?, version: version(parser)? }
    } else if parser.eat("DROP SNAPSHOT") {
        History::DropSnapshot { if_exists: parser.eat("IF EXISTS"), name: parser.name()? }
    } else if parser.eat("SHOW SNAPSHOTS") {
        History::ShowSnapshots
    } else if parser.eat("SHOW HISTORY RETENTION") {
        History::ShowRetention
    } else if parser.eat("SHOW HISTORY") {
        let table = parser.eat("FOR").then(|| parser.table_name()).transpose()?;
        let limit = match parser.eat("LIMIT") {
            true if parser.eat("ALL") => u64::MAX,
            true => parser.parse_literal_uint().sql()?,
            false => USUAL_LIMIT,
        };
        History::Show { table, limit }
    } else if parser.sees("ALTER DATABASE") && is_word(&parser.peek_nth_token_ref(4).token, "history") {
        parser.require("ALTER DATABASE")?;
        check_database(&parser.name()?)?;
        parser.require("SET HISTORY RETENTION")?;
        History::SetRetention(retention(parser)?)
    } else {
        return Ok(None);
    };
    Ok(Some(Statement::History(history)))
}

/// Reads what follows the name in CREATE TABLE, if that is CLONE.
pub(super) fn clone(parser: &mut Parser, name: &TableName, if_not_exists: bool) -> Result<Option<Statement>> {
    if !parser.eat("CLONE") && !parser.eat("SHALLOW CLONE") {
        return Ok(None);
    }
    let table = parser.table_name()?;
    let source = TableName { version: version(parser)?, ..table };
    Ok(Some(Statement::History(History::Clone { name: name.clone(), if_not_exists, source })))
}

fn restore(parser: &mut Parser) -> Result<History> {
    let target = |parser: &mut Parser| match version(parser)? {
        Some(version) => Ok(version),
        None => {
            parser.unexpected("VERSION AS OF and a commit's number or a snapshot's quoted name, or TIMESTAMP AS OF")
        }
    };
    if parser.eat("TABLE") {
        let table = parser.table_name()?;
        let version = if parser.eat("TO") { Some(target(parser)?) } else { version(parser)? };
        return Ok(History::RestoreTable(TableName { version, ..table }));
    }
    if !parser.eat("DATABASE") {
        return parser.unexpected("TABLE or DATABASE");
    }
    if !parser.sees("TO") {
        check_database(&parser.name()?)?;
    }
    parser.require("TO")?;
    target(parser).map(History::RestoreDatabase)
}

fn version(parser: &mut Parser) -> Result<Option<Version>> {
    parser.maybe_parse_table_version().sql()?.as_ref().map(Version::of).transpose()
}

fn retention(parser: &mut Parser) -> Result<Option<Duration>> {
    const DAY: u64 = 24 * 3600;
    if parser.eat("DEFAULT") {
        return Ok(None);
    }
    match parser.seconds()? {
        seconds if seconds <= MAX_RETENTION_DAYS * DAY => Ok(Some(Duration::from_secs(seconds))),
        _ => {
            let message = format!("history is kept for at most {MAX_RETENTION_DAYS} days; a snapshot lasts for ever");
            Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message))
        }
    }
}
