//! DECLARE, FETCH, MOVE and CLOSE.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::{Error, Result};

use super::words::Words;
use super::{Statement, statement};
use crate::IntoSql;

#[derive(Debug, Clone, strum::IntoStaticStr, strum::VariantNames)]
pub enum Cursor {
    /// `rows` is a query or an EXECUTE.
    Declare { name: String, hold: bool, rows: Box<Statement> },
    /// MOVE `discards` the rows.
    Fetch { name: String, count: u64, discards: bool },
    /// No name is ALL.
    Close(Option<String>),
}

pub(super) fn parse(parser: &mut Parser) -> Result<Option<Cursor>> {
    let discards = parser.eat("MOVE");
    Ok(Some(if discards || parser.eat("FETCH") {
        fetch(parser, discards)?
    } else if parser.eat("DECLARE") {
        declare(parser)?
    } else if parser.eat("CLOSE") {
        Cursor::Close(if parser.eat("ALL") { None } else { Some(parser.name()?) })
    } else {
        return Ok(None);
    }))
}

fn declare(parser: &mut Parser) -> Result<Cursor> {
    let name = parser.name()?;
    while parser.eat("INSENSITIVE") || parser.eat("NO SCROLL") {}
    parser.refuse("a cursor with ", &["BINARY", "SCROLL"])?;
    parser.require("CURSOR")?;
    let hold = !parser.eat("WITHOUT HOLD") && parser.eat("WITH HOLD");
    parser.require("FOR")?;
    if !parser.sees_query() && !parser.sees("EXECUTE") {
        return parser.unexpected("a query");
    }
    Ok(Cursor::Declare { name, hold, rows: Box::new(statement(parser)?) })
}

fn fetch(parser: &mut Parser, discards: bool) -> Result<Cursor> {
    parser.refuse("FETCH or MOVE with ", &["PRIOR", "FIRST", "LAST", "ABSOLUTE", "RELATIVE", "BACKWARD"])?;
    let _ = parser.eat("NEXT") || parser.eat("FORWARD");
    let count = match parser.peek_token().token {
        Token::Minus => return Err(Error::unsupported("FETCH or MOVE backwards")),
        Token::Number(..) => parser.parse_literal_uint().sql()?,
        _ if parser.eat("ALL") => u64::MAX,
        _ => 1,
    };
    let _ = parser.eat("FROM") || parser.eat("IN");
    Ok(Cursor::Fetch { name: parser.name()?, count, discards })
}
