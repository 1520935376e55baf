//! CREATE, ALTER and DROP FUNCTION, and the body that a function keeps.

use std::collections::BTreeSet;

use datafusion::sql::sqlparser::ast::{self, SelectItem, SetExpr};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::{DeclaredType, Error, Function, Result, SqlState, SqlType, Volatility};

use super::type_names::cast_type;
use super::words::Words;
use super::{Query, parse_all};
use crate::limits::{MAX_FUNCTION_PARAMETERS, MAX_STORED_SQL_BYTES};
use crate::types::{Family, MAX_VARCHAR};
use crate::{IntoSql, Lookup, NameCase, Owner, TableName};

#[derive(Debug, Clone, strum::IntoStaticStr, strum::VariantNames)]
pub enum FunctionStatement {
    Create(CreateFunction),
    Rename(Signature, String),
    Owner(Signature, Owner),
    Drop { functions: Vec<Signature>, if_exists: bool, cascade: bool },
}

#[derive(Debug, Clone)]
pub struct CreateFunction {
    pub name: TableName,
    pub or_replace: bool,
    pub parameters: Vec<(Option<String>, DeclaredType)>,
    pub returns: DeclaredType,
    pub volatility: Volatility,
    pub body: String,
}

/// Without types it means the only function of that name.
#[derive(Debug, Clone)]
pub struct Signature {
    pub name: TableName,
    pub types: Option<Vec<SqlType>>,
}

/// A function's SELECT, which has one expression and no clauses.
pub struct Body {
    pub(crate) expr: ast::Expr,
    /// The names of the functions that it calls.
    pub calls: Vec<TableName>,
    pub lookups: BTreeSet<Lookup>,
}

pub fn parse_body(function: &Function) -> Result<Body> {
    let query = parse_all(&function.body, NameCase::of(&function.settings), Query::parse)?;
    if let SetExpr::Select(select) = query.tree()?.body.as_ref()
        && let [item @ (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. })] = &select.projection[..]
        // Any clause would print too.
        && query.tree()?.to_string() == format!("SELECT {item}")
    {
        return Ok(Body { expr: expr.clone(), calls: query.calls().to_vec(), lookups: query.lookups().clone() });
    }
    Err(invalid(
        "a function's body must be SELECT and one expression, with no FROM, WHERE, GROUP BY, ORDER BY or LIMIT",
    ))
}

pub(super) fn parse(parser: &mut Parser) -> Result<Option<FunctionStatement>> {
    let or_replace = parser.eat("CREATE OR REPLACE FUNCTION");
    Ok(Some(if or_replace || parser.eat("CREATE FUNCTION") {
        FunctionStatement::Create(create(parser, or_replace)?)
    } else if parser.eat("ALTER FUNCTION") {
        let function = signature(parser)?;
        parser.refuse("ALTER FUNCTION ", &["SET SCHEMA"])?;
        if parser.eat("OWNER TO") {
            FunctionStatement::Owner(function, Owner::parse(parser)?)
        } else {
            parser.require("RENAME TO")?;
            FunctionStatement::Rename(function, parser.name()?)
        }
    } else if parser.eat("DROP FUNCTION") {
        let if_exists = parser.eat("IF EXISTS");
        FunctionStatement::Drop { functions: parser.list(signature)?, if_exists, cascade: parser.cascade() }
    } else {
        return Ok(None);
    }))
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_FUNCTION_DEFINITION, message)
}

fn create(parser: &mut Parser, or_replace: bool) -> Result<CreateFunction> {
    // Looked for first, since other languages have types of their own.
    let language = (parser.index()..).map(|at| [at, at + 1].map(|at| &parser.token_at(at).token));
    let language = language
        .take_while(|[first, _]| **first != Token::EOF)
        .filter(|[first, _]| super::tokens::is_word(first, "language"));
    match language.last().map(|[_, name]| name.to_string().trim_matches(['\'', '"']).to_ascii_lowercase()).as_deref() {
        Some("sql") => {}
        Some(other) if other.starts_with("plpython") => {
            return Err(Error::unsupported("a Python function (LANGUAGE plpythonu)"));
        }
        Some(other) => return Err(Error::unsupported(format!("a function in LANGUAGE {other:.40}"))),
        None => return Err(invalid("the function has no language; add LANGUAGE sql")),
    }
    let (name, parameters) = (parser.table_name()?, parameters(parser)?);
    parser.require("RETURNS")?;
    parser.refuse("RETURNS ", &["SETOF", "TABLE"])?;
    let (returns, mut volatility, mut body) = (declared_type(parser)?, Volatility::Volatile, None);
    loop {
        parser.refuse("a function with ", &["STRICT", "RETURNS NULL ON NULL INPUT", "SECURITY DEFINER", "SET"])?;
        let promises =
            [("IMMUTABLE", Volatility::Immutable), ("STABLE", Volatility::Stable), ("VOLATILE", Volatility::Volatile)];
        if let Some((_, promise)) = promises.into_iter().find(|(word, _)| parser.eat(word)) {
            volatility = promise;
        } else if parser.eat("LANGUAGE") {
            parser.advance_token();
        } else if body.is_none() && parser.eat("AS") {
            let Token::SingleQuotedString(text) = parser.peek_token().token else {
                return parser.unexpected("a body in $$");
            };
            parser.advance_token();
            body = Some(text);
        } else if !parser.eat("CALLED ON NULL INPUT") && !parser.eat("SECURITY INVOKER") {
            break;
        }
    }
    match body {
        None => parser.unexpected("AS and a body in $$"),
        Some(body) if body.len() > MAX_STORED_SQL_BYTES => {
            let message = format!("a function's body can have at most {MAX_STORED_SQL_BYTES} bytes; split it");
            Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message))
        }
        Some(body) => Ok(CreateFunction { name, or_replace, parameters, returns, volatility, body }),
    }
}

pub(super) fn signature(parser: &mut Parser) -> Result<Signature> {
    let name = parser.table_name()?;
    let parameters = parser.sees_bracket().then(|| parameters(parser)).transpose()?;
    Ok(Signature {
        name,
        types: parameters.map(|all| all.into_iter().map(|(_, declared)| declared.sql_type).collect()),
    })
}

fn parameters(parser: &mut Parser) -> Result<Vec<(Option<String>, DeclaredType)>> {
    if parser.consume_tokens(&[Token::LParen, Token::RParen]) {
        return Ok(Vec::new());
    }
    let parameters = parser.bracketed(|parser| {
        parser.refuse("a parameter with ", &["OUT", "INOUT", "VARIADIC"])?;
        parser.eat("IN");
        let start = parser.index();
        let is_type =
            parser.parse_data_type().is_ok() && matches!(parser.peek_token_ref().token, Token::Comma | Token::RParen);
        while parser.index() > start {
            parser.prev_token();
        }
        let parameter = (if is_type { None } else { Some(parser.name()?) }, declared_type(parser)?);
        parser.refuse("a parameter with ", &["DEFAULT"])?;
        Ok(parameter)
    })?;
    if parameters.len() > MAX_FUNCTION_PARAMETERS {
        let message = format!("a function can have at most {MAX_FUNCTION_PARAMETERS} parameters");
        return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
    }
    Ok(parameters)
}

fn declared_type(parser: &mut Parser) -> Result<DeclaredType> {
    let name = parser.parse_data_type().sql()?;
    let (sql_type, has_size) = (cast_type(&name, MAX_VARCHAR)?, name.to_string().contains('('));
    Ok(DeclaredType {
        sql_type,
        has_size: has_size || !(sql_type.is_text() || matches!(sql_type, SqlType::Decimal { .. })),
    })
}
