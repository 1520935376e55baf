//! CREATE PROCEDURE and CALL. The body has a language of its own, which [`crate::plpgsql`] reads.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::{Error, FunctionKind, Procedure, Result, Volatility};

use super::function::{arguments, body, invalid};
use super::words::Words;
use super::{Query, Statement, set};
use crate::{Assignment, CreateFunction, IntoSql, TableName};

#[derive(Debug, Clone)]
pub struct Call {
    pub name: TableName,
    pub(crate) arguments: Vec<ast::Expr>,
    /// What the arguments name.
    pub reads: Query,
}

pub(super) fn call(parser: &mut Parser) -> Result<Call> {
    let name = parser.table_name()?;
    let is_empty = parser.consume_tokens(&[Token::LParen, Token::RParen]);
    let arguments = if is_empty { Vec::new() } else { parser.bracketed(|parser| parser.parse_expr().sql())? };
    Ok(Call { name, reads: Query::reading("", None, &[], arguments.iter())?, arguments })
}

pub(super) fn create(parser: &mut Parser, or_replace: bool) -> Result<CreateFunction> {
    let name = parser.table_name()?;
    let mut procedure = Procedure { arguments: arguments(parser, true)?, ..Procedure::default() };
    let (mut text, mut has_language) = (None, false);
    loop {
        if parser.eat("NONATOMIC") {
            procedure.is_nonatomic = true;
        } else if parser.eat("SECURITY DEFINER") {
            procedure.is_definer = true;
        } else if parser.eat("LANGUAGE") {
            let language = parser.next_token().token.to_string().trim_matches(['\'', '"']).to_ascii_lowercase();
            if language != "plpgsql" {
                return Err(Error::unsupported(format!("a procedure in LANGUAGE {language:.40}")));
            }
            has_language = true;
        } else if parser.eat("SET") {
            let Statement::Set(assignments) = set::set(parser)? else { return parser.unexpected("a setting") };
            procedure
                .settings
                .extend(assignments.into_iter().filter_map(|Assignment { name, value, .. }| Some((name, value?))));
        } else if text.is_none() && parser.eat("AS") {
            text = Some(body(parser)?);
        } else if !parser.eat("SECURITY INVOKER") {
            break;
        }
    }
    let Some(body) = text else { return parser.unexpected("AS and a body in $$") };
    if !has_language {
        return Err(invalid("the procedure has no language; add LANGUAGE plpgsql"));
    }
    let inputs = procedure.arguments.iter().filter(|it| it.is_input);
    let (parameters, volatility) = (inputs.map(|it| (it.name.clone(), it.declared)).collect(), Volatility::Volatile);
    Ok(CreateFunction {
        name,
        or_replace,
        parameters,
        returns: None,
        volatility,
        body,
        kind: FunctionKind::Procedure(procedure),
    })
}
