//! PREPARE, EXECUTE and DEALLOCATE.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::{Error, Result, SqlType};

use super::create_table::column_type;
use super::tokens::stored_since;
use super::words::Words;
use super::{Statement, statement};
use crate::IntoSql;

#[derive(Debug, Clone, strum::IntoStaticStr, strum::VariantNames)]
pub enum Prepared {
    Prepare {
        name: String,
        types: Vec<SqlType>,
        sql: String,
    },
    /// With each argument's SQL.
    Execute {
        name: String,
        arguments: Vec<String>,
    },
    /// No name is ALL.
    Deallocate(Option<String>),
}

pub(super) fn parse(parser: &mut Parser) -> Result<Option<Prepared>> {
    Ok(Some(if parser.eat("PREPARE") {
        let name = parser.name()?;
        let types = if_bracketed(parser, column_type)?;
        parser.require("AS")?;
        parser.refuse("PREPARE of ", &["PREPARE", "EXPLAIN", "DECLARE"])?;
        let start = parser.index();
        if !matches!(statement(parser)?, Statement::Query(_) | Statement::Insert { .. } | Statement::Change(_)) {
            return Err(Error::unsupported("PREPARE of anything but SELECT, INSERT, UPDATE, DELETE and MERGE"));
        }
        Prepared::Prepare { name, types, sql: stored_since(parser, start, "a prepared statement")? }
    } else if parser.eat("EXECUTE") {
        let argument = |parser: &mut Parser| {
            let start = parser.index();
            parser.parse_expr().sql().and_then(|_| stored_since(parser, start, "an argument"))
        };
        Prepared::Execute { name: parser.name()?, arguments: if_bracketed(parser, argument)? }
    } else if parser.eat("DEALLOCATE") {
        parser.eat("PREPARE");
        Prepared::Deallocate(if parser.eat("ALL") { None } else { Some(parser.name()?) })
    } else {
        return Ok(None);
    }))
}

fn if_bracketed<'a, T>(parser: &mut Parser<'a>, item: impl FnMut(&mut Parser<'a>) -> Result<T>) -> Result<Vec<T>> {
    if !parser.sees_bracket() || parser.consume_tokens(&[Token::LParen, Token::RParen]) {
        return Ok(Vec::new());
    }
    parser.bracketed(item)
}
