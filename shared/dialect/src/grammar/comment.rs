//! COMMENT.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::{Error, Result, SqlState};

use super::words::Words;
use super::{OBJECTS, RelationKind, Statement};
use crate::TableName;
use crate::error::syntax;
use crate::limits::MAX_COMMENT_BYTES;
use crate::names::check_database;

/// What a comment is about.
#[derive(Debug, Clone)]
pub enum Subject {
    Database,
    Schema(String),
    Relation(RelationKind, TableName),
    Column(TableName, String),
    Constraint(TableName, String),
}

/// Reads what follows the word COMMENT.
pub(super) fn parse(parser: &mut Parser) -> Result<Statement> {
    parser.require("ON")?;
    let subject = subject(parser)?;
    parser.require("IS")?;
    let text = match parser.peek_token().token {
        _ if parser.sees("NULL") => None,
        Token::SingleQuotedString(text) if text.len() > MAX_COMMENT_BYTES => {
            let message = format!("the comment has {} bytes, and the limit is {MAX_COMMENT_BYTES}", text.len());
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        Token::SingleQuotedString(text) => Some(text).filter(|text| !text.is_empty()),
        _ => return parser.unexpected("a string or NULL"),
    };
    parser.advance_token();
    Ok(Statement::Comment { subject, text })
}

fn subject(parser: &mut Parser) -> Result<Subject> {
    if let Some(kind) = RelationKind::parse(parser) {
        Ok(Subject::Relation(kind, parser.table_name()?))
    } else if parser.eat("COLUMN") {
        match parser.dotted_names()?.split_last() {
            Some((column, table @ [_, ..])) => Ok(Subject::Column(TableName::from_parts(table)?, column.clone())),
            _ => Err(syntax("COMMENT ON COLUMN needs the column's table too, as in sales.price")),
        }
    } else if parser.eat("CONSTRAINT") {
        let name = parser.name()?;
        parser.require("ON")?;
        Ok(Subject::Constraint(parser.table_name()?, name))
    } else if parser.eat("SCHEMA") {
        parser.name().map(Subject::Schema)
    } else if parser.eat("DATABASE") {
        check_database(&parser.name()?).map(|()| Subject::Database)
    } else {
        parser.refuse("COMMENT ON ", OBJECTS)?;
        parser.unexpected("TABLE, VIEW, COLUMN, CONSTRAINT, SCHEMA or DATABASE")
    }
}
