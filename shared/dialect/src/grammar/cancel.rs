//! CANCEL.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::Result;

use super::Statement;
use super::words::Words;

pub(super) fn parse(parser: &mut Parser) -> Result<Statement> {
    let Ok(pid) = parser.peek_token_ref().token.to_string().parse() else { return parser.unexpected("a process id") };
    parser.advance_token();
    let Token::SingleQuotedString(message) = parser.peek_token().token else {
        return Ok(Statement::Cancel { pid, message: None });
    };
    parser.advance_token();
    Ok(Statement::Cancel { pid, message: Some(message) })
}
