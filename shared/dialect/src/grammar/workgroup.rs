//! CREATE, ALTER and DROP WORKGROUP, and SHOW WORKGROUPS.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::{Budget, Error, Period, Result, SqlState};

use super::words::Words;
use crate::IntoSql;

const MOST_AT_ONCE: u64 = 100_000;
const LONGEST_TIMEOUT_SECONDS: u64 = 30 * 24 * 3600;

#[derive(Debug, Clone, strum::IntoStaticStr, strum::VariantNames)]
pub enum Workgroups {
    Create { name: String, if_not_exists: bool, limits: Vec<Limit> },
    Alter(String, Vec<Limit>),
    Drop { name: String, if_exists: bool },
    Show,
}

/// `None` is UNLIMITED.
#[derive(Debug, Clone, Copy)]
pub enum Limit {
    Workers(Option<u32>),
    Concurrency(Option<u32>),
    TimeoutSeconds(Option<u64>),
    CostUsd(Option<f64>),
    Budget(Option<Budget>),
}

pub(super) fn parse(parser: &mut Parser) -> Result<Option<Workgroups>> {
    Ok(Some(if parser.eat("CREATE WORKGROUP") {
        Workgroups::Create { if_not_exists: parser.eat("IF NOT EXISTS"), name: parser.name()?, limits: limits(parser)? }
    } else if parser.eat("ALTER WORKGROUP") {
        Workgroups::Alter(parser.name()?, limits(parser)?)
    } else if parser.eat("DROP WORKGROUP") {
        Workgroups::Drop { if_exists: parser.eat("IF EXISTS"), name: parser.name()? }
    } else if parser.eat("SHOW WORKGROUPS") {
        Workgroups::Show
    } else {
        return Ok(None);
    }))
}

fn limits(parser: &mut Parser) -> Result<Vec<Limit>> {
    let _ = parser.eat("WITH") || parser.eat("SET");
    let mut limits = Vec::new();
    while !matches!(parser.peek_token_ref().token, Token::EOF | Token::SemiColon) {
        limits.push(limit(parser)?);
        let _ = parser.consume_token(&Token::Comma);
    }
    Ok(limits)
}

fn limit(parser: &mut Parser) -> Result<Limit> {
    if parser.eat("MAX_WORKERS") {
        value(parser, count).map(Limit::Workers)
    } else if parser.eat("MAX_CONCURRENCY") {
        value(parser, count).map(Limit::Concurrency)
    } else if parser.eat("TIMEOUT") {
        value(parser, timeout).map(Limit::TimeoutSeconds)
    } else if parser.eat("MAX_COST") {
        value(parser, dollars).map(Limit::CostUsd)
    } else if parser.eat("BUDGET") {
        value(parser, budget).map(Limit::Budget)
    } else {
        parser.unexpected("MAX_WORKERS, MAX_CONCURRENCY, TIMEOUT, MAX_COST or BUDGET")
    }
}

fn value<T>(parser: &mut Parser, read: fn(&mut Parser) -> Result<T>) -> Result<Option<T>> {
    let _ = parser.consume_token(&Token::Eq);
    (!parser.eat("UNLIMITED")).then(|| read(parser)).transpose()
}

fn count(parser: &mut Parser) -> Result<u32> {
    match parser.parse_literal_uint().sql()? {
        count @ 1..=MOST_AT_ONCE => Ok(count as u32),
        _ => Err(invalid(format!("MAX_WORKERS and MAX_CONCURRENCY take 1 to {MOST_AT_ONCE}"))),
    }
}

fn timeout(parser: &mut Parser) -> Result<u64> {
    match parser.seconds()? {
        seconds @ 1..=LONGEST_TIMEOUT_SECONDS => Ok(seconds),
        _ => Err(invalid("TIMEOUT takes 1 SECOND to 30 DAYS".into())),
    }
}

pub(super) fn dollars(parser: &mut Parser) -> Result<f64> {
    let Token::Number(digits, _) = parser.peek_token().token else { return parser.unexpected("a number of dollars") };
    parser.advance_token();
    digits.parse().ok().filter(|usd: &f64| usd.is_finite()).ok_or_else(|| invalid("give a number of dollars".into()))
}

fn budget(parser: &mut Parser) -> Result<Budget> {
    let usd = dollars(parser)?;
    let period = [Period::Daily, Period::Monthly].into_iter().find(|period| parser.eat(&period.to_string()));
    period.map_or_else(|| parser.unexpected("DAILY or MONTHLY"), |period| Ok(Budget { usd, period }))
}

fn invalid(message: String) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("{message}, or UNLIMITED"))
}
