//! Row-level security and masking policies.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::{Error, PolicyKind, Result, SqlType};

use super::create_table::column_type;
use super::grant::{Recipient, recipient};
use super::tokens;
use super::words::Words;
use crate::error::syntax;
use crate::{IntoSql, TableName};

#[derive(Debug, Clone, strum::IntoStaticStr, strum::VariantNames)]
pub enum Policies {
    Create(NewPolicy),
    /// `sql` is as for a new one.
    Alter {
        kind: PolicyKind,
        name: String,
        sql: String,
    },
    Drop {
        kind: PolicyKind,
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    Attach(Attaching),
    Detach(Attaching),
    /// ALTER TABLE ... ROW LEVEL SECURITY
    Switch {
        table: TableName,
        if_exists: bool,
        is_on: bool,
        takes_any: bool,
    },
}

#[derive(Debug, Clone)]
pub struct NewPolicy {
    pub kind: PolicyKind,
    pub name: String,
    pub if_not_exists: bool,
    pub inputs: Vec<(String, SqlType)>,
    pub alias: Option<String>,
    /// SELECT, and its expressions.
    pub sql: String,
}

#[derive(Debug, Clone)]
pub struct Attaching {
    pub kind: PolicyKind,
    pub name: String,
    pub tables: Vec<TableName>,
    /// The columns that are masked, and those that the policy is given if they are others.
    pub outputs: Vec<String>,
    pub inputs: Option<Vec<String>>,
    pub recipients: Vec<Recipient>,
    pub priority: i32,
}

pub(super) fn parse(parser: &mut Parser) -> Result<Option<Policies>> {
    let mut opens = |verb: &str| {
        [PolicyKind::Rows, PolicyKind::Masking].into_iter().find(|kind| parser.eat(&format!("{verb} {kind} POLICY")))
    };
    let verbs = ["CREATE", "ALTER", "DROP", "ATTACH", "DETACH"];
    let Some((verb, kind)) = verbs.into_iter().find_map(|verb| Some((verb, opens(verb)?))) else { return Ok(None) };
    Ok(Some(match verb {
        "CREATE" => Policies::Create(create(parser, kind)?),
        "ALTER" => Policies::Alter { kind, name: parser.schema_name()?, sql: expressions(parser, kind)? },
        "DROP" => {
            let (if_exists, name) = (parser.eat("IF EXISTS"), parser.schema_name()?);
            Policies::Drop { kind, name, if_exists, cascade: parser.cascade() }
        }
        "ATTACH" => Policies::Attach(attaching(parser, kind, "TO")?),
        _ => Policies::Detach(attaching(parser, kind, "FROM")?),
    }))
}

/// Reads what follows the words ROW LEVEL SECURITY.
pub(super) fn switch(parser: &mut Parser, table: TableName, if_exists: bool) -> Result<Policies> {
    let is_on = parser.eat("ON");
    if !is_on && !parser.eat("OFF") {
        return parser.unexpected("ON or OFF");
    }
    let takes_any = !parser.eat("CONJUNCTION TYPE AND") && parser.eat("CONJUNCTION TYPE OR");
    parser.refuse("ROW LEVEL SECURITY ", &["FOR DATASHARES"])?;
    Ok(Policies::Switch { table, if_exists, is_on, takes_any })
}

fn create(parser: &mut Parser, kind: PolicyKind) -> Result<NewPolicy> {
    let (if_not_exists, name) = (parser.eat("IF NOT EXISTS"), parser.schema_name()?);
    let if_not_exists = parser.eat("IF NOT EXISTS") || if_not_exists;
    let (mut inputs, mut alias) = (Vec::new(), None);
    if parser.eat("WITH") {
        inputs = parser.bracketed(|parser| Ok((parser.name()?, column_type(parser)?)))?;
        alias = (parser.eat("AS") || !parser.sees("USING")).then(|| parser.name()).transpose()?;
    } else if kind == PolicyKind::Masking {
        return parser.unexpected("WITH and the policy's input columns");
    }
    Ok(NewPolicy { kind, name, if_not_exists, inputs, alias, sql: expressions(parser, kind)? })
}

fn expressions(parser: &mut Parser, kind: PolicyKind) -> Result<String> {
    parser.require("USING")?;
    parser.expect_token(&Token::LParen).sql()?;
    let start = parser.index();
    if parser.list(|parser| parser.parse_expr().sql())?.len() > 1 && kind == PolicyKind::Rows {
        return Err(syntax("an RLS policy has one condition; join them with AND or OR"));
    }
    let sql = tokens::stored_since(parser, start, "a policy")?;
    parser.expect_token(&Token::RParen).sql()?;
    Ok(format!("SELECT {sql}"))
}

fn attaching(parser: &mut Parser, kind: PolicyKind, preposition: &str) -> Result<Attaching> {
    let name = parser.schema_name()?;
    parser.require("ON")?;
    parser.eat("TABLE");
    let (tables, mut outputs, mut inputs) = (parser.list(Words::table_name)?, Vec::new(), None);
    if kind == PolicyKind::Masking {
        outputs = parser.bracketed(column)?;
        inputs = (preposition == "TO" && parser.eat("USING")).then(|| parser.bracketed(column)).transpose()?;
    }
    parser.require(preposition)?;
    let recipients = parser.list(recipient)?;
    let priority = match kind == PolicyKind::Masking && parser.eat("PRIORITY") {
        true => i32::try_from(parser.parse_literal_uint().sql()?).map_err(|_| syntax("the priority is too large"))?,
        false => 0,
    };
    Ok(Attaching { kind, name, tables, outputs, inputs, recipients, priority })
}

fn column(parser: &mut Parser) -> Result<String> {
    let name = parser.name()?;
    match parser.peek_token_ref().token {
        Token::Period | Token::LBracket => Err(Error::unsupported("a masking policy on a path within a SUPER value")),
        _ => Ok(name),
    }
}
