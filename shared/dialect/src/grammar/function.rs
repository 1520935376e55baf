//! CREATE, ALTER and DROP FUNCTION, the body that a function keeps, and what procedures have in common with it.

use std::collections::BTreeSet;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::{Argument, DeclaredType, Error, Function, FunctionKind, Result, SqlState, SqlType, Volatility};

use super::type_names::cast_type;
use super::words::Words;
use super::{Query, lambda, parse_all, procedure};
use crate::limits::{MAX_FUNCTION_PARAMETERS, MAX_STORED_SQL_BYTES};
use crate::types::{Family, MAX_VARCHAR, NAME};
use crate::{IntoSql, Lookup, NameCase, Owner, TableName};

/// A cursor is known by its name.
const CURSOR: DeclaredType = DeclaredType { sql_type: NAME, has_size: true };

#[derive(Debug, Clone, strum::IntoStaticStr, strum::VariantNames)]
pub enum FunctionStatement {
    Create(CreateFunction),
    Rename(Signature, String),
    Owner(Signature, Owner),
    Drop { functions: Vec<Signature>, if_exists: bool, cascade: bool },
    ShowProcedure(Signature),
}

#[derive(Debug, Clone)]
pub struct CreateFunction {
    pub name: TableName,
    pub or_replace: bool,
    pub parameters: Vec<(Option<String>, DeclaredType)>,
    pub returns: Option<DeclaredType>,
    pub volatility: Volatility,
    pub body: String,
    pub kind: FunctionKind,
}

/// Without types it means the only function of that name.
#[derive(Debug, Clone)]
pub struct Signature {
    pub name: TableName,
    pub types: Option<Vec<SqlType>>,
    pub is_procedure: bool,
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
    if let Some(expr) = query.lone_expression() {
        return Ok(Body { expr: expr.clone(), calls: query.calls().to_vec(), lookups: query.lookups().clone() });
    }
    Err(invalid(
        "a function's body must be SELECT and one expression, with no FROM, WHERE, GROUP BY, ORDER BY or LIMIT",
    ))
}

pub(super) fn parse(parser: &mut Parser) -> Result<Option<FunctionStatement>> {
    for (verb, or_replace) in [("CREATE", false), ("CREATE OR REPLACE", true)] {
        type Read = fn(&mut Parser, bool) -> Result<CreateFunction>;
        let kinds: [(_, Read); 3] =
            [("FUNCTION", create), ("EXTERNAL FUNCTION", create_external), ("PROCEDURE", procedure::create)];
        if let Some((_, read)) = kinds.into_iter().find(|(noun, _)| parser.eat(&format!("{verb} {noun}"))) {
            return read(parser, or_replace).map(|it| Some(FunctionStatement::Create(it)));
        }
    }
    let is_procedure = super::tokens::is_word(&parser.peek_nth_token_ref(1).token, "procedure");
    let (noun, signature) =
        (if is_procedure { "PROCEDURE" } else { "FUNCTION" }, |it: &mut Parser| signature(it, is_procedure));
    Ok(Some(if parser.eat(&format!("ALTER {noun}")) {
        let function = signature(parser)?;
        parser.refuse(&format!("ALTER {noun} "), &["SET SCHEMA"])?;
        if parser.eat("OWNER TO") {
            FunctionStatement::Owner(function, Owner::parse(parser)?)
        } else {
            parser.require("RENAME TO")?;
            FunctionStatement::Rename(function, parser.name()?)
        }
    } else if parser.eat(&format!("DROP {noun}")) {
        let if_exists = parser.eat("IF EXISTS");
        FunctionStatement::Drop { functions: parser.list(signature)?, if_exists, cascade: parser.cascade() }
    } else if parser.eat("SHOW PROCEDURE") {
        FunctionStatement::ShowProcedure(signature(parser)?)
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
    let (mut function, mut text) = (head(parser, or_replace)?, None);
    loop {
        parser.refuse("a function with ", &["STRICT", "RETURNS NULL ON NULL INPUT", "SECURITY DEFINER", "SET"])?;
        if let Some(promise) = promise(parser) {
            function.volatility = promise;
        } else if parser.eat("LANGUAGE") {
            parser.advance_token();
        } else if text.is_none() && parser.eat("AS") {
            text = Some(body(parser)?);
        } else if !parser.eat("CALLED ON NULL INPUT") && !parser.eat("SECURITY INVOKER") {
            return text.map_or_else(
                || parser.unexpected("AS and a body in $$"),
                |body| Ok(CreateFunction { body, ..function }),
            );
        }
    }
}

fn create_external(parser: &mut Parser, or_replace: bool) -> Result<CreateFunction> {
    let (function, volatility) = (head(parser, or_replace)?, promise(parser).unwrap_or(Volatility::Volatile));
    Ok(CreateFunction { volatility, kind: FunctionKind::Lambda(lambda::clauses(parser)?), ..function })
}

/// Up to the type that it returns.
fn head(parser: &mut Parser, or_replace: bool) -> Result<CreateFunction> {
    let name = parser.table_name()?;
    let parameters = arguments(parser, false)?.into_iter().map(|it| (it.name, it.declared)).collect();
    parser.require("RETURNS")?;
    parser.refuse("RETURNS ", &["SETOF", "TABLE"])?;
    let (returns, volatility, (body, kind)) = (Some(declared_type(parser)?), Volatility::Volatile, Default::default());
    Ok(CreateFunction { name, or_replace, parameters, returns, volatility, body, kind })
}

fn promise(parser: &mut Parser) -> Option<Volatility> {
    let all =
        [("IMMUTABLE", Volatility::Immutable), ("STABLE", Volatility::Stable), ("VOLATILE", Volatility::Volatile)];
    all.into_iter().find_map(|(word, promise)| parser.eat(word).then_some(promise))
}

pub(super) fn body(parser: &mut Parser) -> Result<String> {
    let body = parser.string().or_else(|_| parser.unexpected("a body in $$"))?;
    if body.len() > MAX_STORED_SQL_BYTES {
        let message = format!("a body can have at most {MAX_STORED_SQL_BYTES} bytes; split it");
        return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
    }
    Ok(body)
}

pub(super) fn signature(parser: &mut Parser, is_procedure: bool) -> Result<Signature> {
    let (name, all) =
        (parser.table_name()?, parser.sees_bracket().then(|| arguments(parser, is_procedure)).transpose()?);
    let types = all.map(|all| all.into_iter().filter(|it| it.is_input).map(|it| it.declared.sql_type).collect());
    Ok(Signature { name, types, is_procedure })
}

pub(super) fn arguments(parser: &mut Parser, is_procedure: bool) -> Result<Vec<Argument>> {
    if parser.consume_tokens(&[Token::LParen, Token::RParen]) {
        return Ok(Vec::new());
    }
    let mode = |parser: &mut Parser| {
        parser.refuse("a parameter with ", if is_procedure { &["VARIADIC"] } else { &["OUT", "INOUT", "VARIADIC"] })?;
        let modes = [("INOUT", true, true), ("IN OUT", true, true), ("IN", true, false), ("OUT", false, true)];
        Ok::<_, Error>(modes.into_iter().find(|(word, ..)| parser.eat(word)))
    };
    let arguments = parser.bracketed(|parser| {
        let (early, start) = (mode(parser)?, parser.index());
        let is_type =
            parser.parse_data_type().is_ok() && matches!(parser.peek_token_ref().token, Token::Comma | Token::RParen);
        while parser.index() > start {
            parser.prev_token();
        }
        let name = (!is_type).then(|| parser.name()).transpose()?;
        let (_, is_input, is_output) = early.or(mode(parser)?).unwrap_or(("", true, false));
        let is_cursor = is_procedure && parser.eat("REFCURSOR");
        let declared = if is_cursor { CURSOR } else { declared_type(parser)? };
        parser.refuse("a parameter with ", &["DEFAULT"]).map(|()| Argument {
            name,
            declared,
            is_cursor,
            is_input,
            is_output,
        })
    })?;
    let (inputs, outputs) = (arguments.iter().filter(|it| it.is_input), arguments.iter().filter(|it| it.is_output));
    if inputs.count().max(outputs.count()) > MAX_FUNCTION_PARAMETERS {
        let message = format!("a function or a procedure can have at most {MAX_FUNCTION_PARAMETERS} parameters");
        return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
    }
    Ok(arguments)
}

/// That of a procedure's variable.
pub(crate) fn parse_declared_type(sql: &str) -> Result<DeclaredType> {
    parse_all(sql, NameCase::Folded, |parser| if parser.eat("REFCURSOR") { Ok(CURSOR) } else { declared_type(parser) })
}

fn declared_type(parser: &mut Parser) -> Result<DeclaredType> {
    let name = parser.parse_data_type().sql()?;
    let (sql_type, has_size) = (cast_type(&name, MAX_VARCHAR)?, name.to_string().contains('('));
    Ok(DeclaredType {
        sql_type,
        has_size: has_size || !(sql_type.is_text() || matches!(sql_type, SqlType::Decimal { .. })),
    })
}
