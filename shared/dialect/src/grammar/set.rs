//! SET, and the names of settings.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::Result;

use super::words::Words;
use super::{Statement, transaction};
use crate::Assignment;

/// Reads what follows the word SET.
pub(super) fn set(parser: &mut Parser) -> Result<Statement> {
    if parser.eat("SESSION CHARACTERISTICS AS TRANSACTION") {
        let assign = |read_only: bool| Assignment {
            name: "default_transaction_read_only".into(),
            value: Some(read_only.to_string()),
            local: false,
        };
        return Ok(Statement::Set(transaction::modes(parser)?.map(assign).into_iter().collect()));
    }
    let is_variable = parser.peek_nth_token_ref(1).token == Token::Period;
    let local = !is_variable && parser.eat("LOCAL");
    if !is_variable {
        parser.refuse("SET ", &["ROLE"])?;
        parser.refuse("SET LOCAL ", &["SESSION AUTHORIZATION"])?;
        parser.eat("SESSION");
    }
    let (name, value) = assignment(parser)?;
    Ok(Statement::Set(vec![Assignment { name, value, local }]))
}

/// Reads `name TO value`, or one of the forms without TO. No value stands for the default.
fn assignment(parser: &mut Parser) -> Result<(String, Option<String>)> {
    let written = setting_name(parser)?;
    let has_to = parser.eat("TO") || parser.consume_token(&Token::Eq);
    let name = match written.as_str() {
        "names" if !has_to => "client_encoding".into(),
        "schema" if !has_to => "search_path".into(),
        _ if has_to || written == "timezone" => written,
        _ => return parser.unexpected("TO or ="),
    };
    let value = if parser.eat("DEFAULT") || name == "timezone" && parser.eat("LOCAL") {
        None
    } else if name == "timezone" && parser.eat("INTERVAL") {
        Some(offset(parser)?)
    } else {
        Some(parser.list(value)?.join(", "))
    };
    Ok((name, value))
}

pub(super) fn setting_name(parser: &mut Parser) -> Result<String> {
    const PHRASES: &[(&str, &str)] = &[
        ("TIME ZONE", "timezone"),
        ("TRANSACTION ISOLATION LEVEL", "transaction_isolation"),
        ("SESSION AUTHORIZATION", "session_authorization"),
    ];
    match PHRASES.iter().find(|(phrase, _)| parser.eat(phrase)) {
        Some((_, name)) => Ok((*name).into()),
        None => Ok(parser.dotted_names()?.join(".").to_ascii_lowercase()),
    }
}

/// The text of an interval, with its unit if it is a bare number.
fn offset(parser: &mut Parser) -> Result<String> {
    let text = value(parser)?;
    let unit = ["HOUR TO MINUTE", "HOUR", "MINUTE"].into_iter().find(|unit| parser.eat(unit)).unwrap_or("SECOND");
    let unit = unit.rsplit(' ').next().unwrap_or(unit);
    Ok(if text.trim().parse::<f64>().is_ok() { format!("{text} {unit}") } else { text })
}

fn value(parser: &mut Parser) -> Result<String> {
    let sign = if !parser.consume_token(&Token::Plus) && parser.consume_token(&Token::Minus) { "-" } else { "" };
    let value = match &parser.peek_token_ref().token {
        Token::Number(digits, _) => format!("{sign}{digits}"),
        Token::SingleQuotedString(text) | Token::Placeholder(text) if sign.is_empty() => text.clone(),
        Token::Word(word) if sign.is_empty() && word.quote_style.is_some() => word.value.clone(),
        Token::Word(_) if sign.is_empty() => return parser.name(),
        _ => return parser.unexpected("a value"),
    };
    parser.advance_token();
    Ok(value)
}
