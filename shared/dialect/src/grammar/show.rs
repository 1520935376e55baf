//! SHOW DATABASES, SCHEMAS, TABLES and COLUMNS.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::Result;

use super::words::Words;
use crate::TableName;
use crate::names::check_database;

#[derive(Debug, Clone)]
pub struct ShowCatalog {
    pub listed: Listed,
    pub like: Option<String>,
    pub limit: Option<u32>,
}

#[derive(Debug, Clone)]
pub enum Listed {
    Databases,
    Schemas,
    /// Of this schema.
    Tables(String),
    Columns(TableName),
}

/// Reads what follows the word SHOW, or nothing if that is not one of these.
pub(super) fn parse(parser: &mut Parser) -> Result<Option<ShowCatalog>> {
    let listed = if parser.eat("DATABASES") {
        parser.refuse("SHOW DATABASES ", &["FROM DATA CATALOG"])?;
        Listed::Databases
    } else if parser.eat("SCHEMAS") {
        parser.require("FROM DATABASE")?;
        check_database(&parser.name()?).map(|()| Listed::Schemas)?
    } else if parser.eat("TABLES") {
        parser.require("FROM SCHEMA")?;
        Listed::Tables(parser.schema_name()?)
    } else if parser.eat("COLUMNS") {
        parser.require("FROM TABLE")?;
        Listed::Columns(parser.table_name()?)
    } else {
        return Ok(None);
    };
    let like = after(parser, "LIKE", "a pattern in quotes", |token| match token {
        Token::SingleQuotedString(pattern) => Some(pattern),
        _ => None,
    })?;
    let limit = after(parser, "LIMIT", "a number of rows", |token| match token {
        Token::Number(digits, _) => digits.parse().ok(),
        _ => None,
    })?;
    Ok(Some(ShowCatalog { listed, like, limit }))
}

/// The token that follows `word`, if that comes next.
fn after<T>(parser: &mut Parser, word: &str, wanted: &str, read: fn(Token) -> Option<T>) -> Result<Option<T>> {
    if !parser.eat(word) {
        return Ok(None);
    }
    let Some(value) = read(parser.peek_token().token) else { return parser.unexpected(wanted) };
    parser.advance_token();
    Ok(Some(value))
}
