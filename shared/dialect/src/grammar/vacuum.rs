//! VACUUM and TRUNCATE, which deal in whole files.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::{Error, Result, SqlState};

use super::Statement;
use super::words::Words;
use crate::TableName;
use crate::error::syntax;

#[derive(Clone, Debug)]
pub struct Vacuum {
    /// `None` stands for all tables.
    pub table: Option<TableName>,
    pub mode: VacuumMode,
    /// From 0 to 100.
    pub percent: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VacuumMode {
    Full,
    SortOnly,
    DeleteOnly,
    Recluster,
}

pub(super) fn vacuum(parser: &mut Parser) -> Result<Statement> {
    const MODES: &[(&str, VacuumMode)] = &[
        ("FULL", VacuumMode::Full),
        ("SORT ONLY", VacuumMode::SortOnly),
        ("DELETE ONLY", VacuumMode::DeleteOnly),
        ("REINDEX", VacuumMode::Full),
        ("RECLUSTER", VacuumMode::Recluster),
    ];
    let (word, mode) = *MODES.iter().find(|(word, _)| parser.eat(word)).unwrap_or(&MODES[0]);
    parser.refuse("VACUUM ", &["ANALYZE", "FREEZE", "VERBOSE"])?;
    let is_named = matches!(parser.peek_token_ref().token, Token::Word(_) | Token::Sharp) && !parser.sees("TO");
    let table = is_named.then(|| parser.table_name()).transpose()?;
    let percent = parser.eat("TO").then(|| percent(parser)).transpose()?;
    // A vacuum always takes all the cores or tasks that it can use.
    parser.eat("BOOST");
    if percent.is_some() && matches!(word, "REINDEX" | "RECLUSTER") {
        return Err(syntax(format!("VACUUM {word} takes no TO ... PERCENT")));
    }
    // An interleaved key has no index to analyse, so all that REINDEX asks for is the whole order.
    Ok(Statement::Vacuum(Vacuum { table, mode, percent: if word == "REINDEX" { Some(100) } else { percent } }))
}

pub(super) fn truncate(parser: &mut Parser) -> Result<Statement> {
    parser.eat("TABLE");
    let tables = parser.list(Words::table_name)?;
    parser.eat("CONTINUE IDENTITY");
    parser.eat("RESTRICT");
    parser.refuse("TRUNCATE with ", &["RESTART IDENTITY", "CASCADE"])?;
    Ok(Statement::Truncate(tables))
}

fn percent(parser: &mut Parser) -> Result<u8> {
    let Token::Number(digits, _) = &parser.peek_token_ref().token else { return parser.unexpected("a percentage") };
    let percent = digits.parse().ok().filter(|percent| *percent <= 100).ok_or_else(|| {
        Error::new(SqlState::INVALID_PARAMETER_VALUE, "the threshold of VACUUM must be an integer from 0 to 100")
    })?;
    parser.advance_token();
    parser.require("PERCENT").map(|()| percent)
}
