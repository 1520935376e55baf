//! ANALYZE.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::Result;

use super::Statement;
use super::words::Words;

/// Reads what follows the word ANALYZE.
pub(super) fn parse(parser: &mut Parser) -> Result<Statement> {
    parser.refuse("ANALYZE ", &["COMPRESSION"])?;
    parser.eat("VERBOSE");
    let which_columns = |parser: &mut Parser| parser.eat("PREDICATE COLUMNS") || parser.eat("ALL COLUMNS");
    if which_columns(parser) || matches!(parser.peek_token_ref().token, Token::EOF | Token::SemiColon) {
        return Ok(Statement::Analyze { table: None, columns: Vec::new() });
    }
    let table = Some(parser.table_name()?);
    let columns = if parser.sees_bracket() { parser.bracketed(Words::name)? } else { Vec::new() };
    which_columns(parser);
    Ok(Statement::Analyze { table, columns })
}
