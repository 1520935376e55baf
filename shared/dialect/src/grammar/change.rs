//! DELETE, UPDATE and MERGE. All three join a target to some sources, and say what becomes of the rows that match.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::keywords::{Keyword, RESERVED_FOR_TABLE_ALIAS};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::{Error, Result};

use super::Query;
use super::tokens::is_word;
use super::words::Words;
use crate::error::syntax;
use crate::{IntoSql, TableName};

/// The most WHEN clauses in one MERGE.
const MAX_CLAUSES: usize = 64;

#[derive(Clone, Debug)]
pub struct Dml {
    pub verb: Verb,
    pub table: TableName,
    /// Stands for all that the statement reads besides its target.
    pub reads: Query,
    pub(crate) tree: Arc<Tree>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
pub enum Verb {
    Delete,
    Update,
    Merge,
}

#[derive(Debug, Default)]
pub(crate) struct Tree {
    pub with: Option<ast::With>,
    pub alias: Option<String>,
    /// USING or FROM.
    pub sources: Vec<ast::TableWithJoins>,
    /// WHERE or ON.
    pub condition: Option<ast::Expr>,
    /// For each row, the first that applies. There are none in REMOVE DUPLICATES.
    pub clauses: Vec<Clause>,
}

#[derive(Debug)]
pub(crate) struct Clause {
    pub matched: bool,
    pub condition: Option<ast::Expr>,
    pub effect: Effect,
}

#[derive(Debug)]
pub(crate) enum Effect {
    Nothing,
    Delete,
    /// A new row from `values`. Its other columns are the matched row's, or else their defaults.
    Write {
        columns: Vec<String>,
        values: Vec<ast::Expr>,
    },
}

/// What a statement may do to its target's rows.
#[derive(Default)]
pub struct Effects {
    pub inserts: bool,
    pub deletes: bool,
    /// The names of columns.
    pub updates: Vec<String>,
}

impl Dml {
    pub fn effects(&self) -> Effects {
        let replaces = self.tree.clauses.is_empty();
        let mut effects = Effects { inserts: replaces, deletes: replaces, updates: Vec::new() };
        for clause in &self.tree.clauses {
            match &clause.effect {
                Effect::Nothing => {}
                Effect::Delete => effects.deletes = true,
                Effect::Write { columns, .. } if clause.matched => effects.updates.extend(columns.clone()),
                Effect::Write { .. } => effects.inserts = true,
            }
        }
        effects
    }
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Delete => "DELETE",
            Self::Update => "UPDATE",
            Self::Merge => "MERGE",
        }
    }
}

/// Whether one of the three comes next, perhaps after WITH queries.
pub(super) fn is_next(parser: &Parser) -> bool {
    let is_verb = |token: &Token| ["delete", "update", "merge"].iter().any(|verb| is_word(token, verb));
    if !parser.sees("WITH") {
        return is_verb(&parser.peek_token_ref().token);
    }
    let mut depth = 0;
    for index in parser.index().. {
        match &parser.token_at(index).token {
            Token::EOF => break,
            Token::LParen => depth += 1,
            Token::RParen => {
                depth -= 1;
                let next = &parser.token_at(index + 1).token;
                if depth == 0 && *next != Token::Comma && !is_word(next, "as") {
                    return is_verb(next);
                }
            }
            _ => {}
        }
    }
    false
}

pub(super) fn parse(parser: &mut Parser) -> Result<Dml> {
    let mut tree = Tree::default();
    if parser.eat("WITH") {
        let recursive = parser.eat("RECURSIVE");
        let cte_tables = parser.list(|parser| parser.parse_cte().sql())?;
        tree.with = Some(ast::With { with_token: AttachedToken::empty(), recursive, cte_tables });
    }
    let verb = if parser.eat("DELETE") {
        parser.eat("FROM");
        Verb::Delete
    } else if parser.eat("UPDATE") {
        Verb::Update
    } else {
        parser.require("MERGE INTO")?;
        Verb::Merge
    };
    let table = parser.table_name()?;
    tree.alias = alias(parser)?;
    match verb {
        Verb::Delete => filtered(parser, &mut tree, Effect::Delete, "USING")?,
        Verb::Update => {
            let effect = assignments(parser)?;
            filtered(parser, &mut tree, effect, "FROM")?
        }
        Verb::Merge => merge(parser, &mut tree)?,
    }
    parser.refuse(&format!("{} with ", verb.name()), &["RETURNING"])?;
    let in_clauses = tree.clauses.iter().flat_map(|clause| clause.condition.iter().chain(clause.effect.values()));
    let target = tree.alias.as_ref().unwrap_or(&table.name);
    let reads = Query::reading(target, tree.with.as_ref(), &tree.sources, tree.condition.iter().chain(in_clauses))?;
    Ok(Dml { verb, table, reads, tree: Arc::new(tree) })
}

impl Effect {
    fn values(&self) -> &[ast::Expr] {
        match self {
            Self::Write { values, .. } => values,
            Self::Nothing | Self::Delete => &[],
        }
    }
}

fn alias(parser: &mut Parser) -> Result<Option<String>> {
    let is_name = matches!(&parser.peek_token_ref().token, Token::Word(word)
        if word.keyword != Keyword::FROM && !RESERVED_FOR_TABLE_ALIAS.contains(&word.keyword));
    (parser.eat("AS") || is_name).then(|| parser.name()).transpose()
}

/// The end of a DELETE or an UPDATE, whose other tables follow `keyword`.
fn filtered(parser: &mut Parser, tree: &mut Tree, effect: Effect, keyword: &str) -> Result<()> {
    tree.clauses.push(Clause { matched: true, condition: None, effect });
    if parser.eat(keyword) {
        tree.sources = parser.list(|parser| parser.parse_table_and_joins().sql())?;
    }
    parser.refuse("", &["WHERE CURRENT OF"])?;
    tree.condition = parser.eat("WHERE").then(|| expression(parser)).transpose()?;
    Ok(())
}

fn merge(parser: &mut Parser, tree: &mut Tree) -> Result<()> {
    parser.require("USING")?;
    tree.sources = vec![parser.parse_table_and_joins().sql()?];
    parser.require("ON")?;
    tree.condition = Some(expression(parser)?);
    if parser.eat("REMOVE DUPLICATES") {
        return Ok(());
    }
    while parser.eat("WHEN") {
        let clause = when(parser)?;
        if tree.clauses.iter().any(|earlier| earlier.matched == clause.matched && earlier.condition.is_none()) {
            return Err(syntax("a WHEN clause can never apply after one of its kind that has no condition"));
        }
        if tree.clauses.len() == MAX_CLAUSES {
            return Err(crate::limits::too_complex(format!("it has more than {MAX_CLAUSES} WHEN clauses")));
        }
        tree.clauses.push(clause);
    }
    if tree.clauses.is_empty() { parser.unexpected("WHEN or REMOVE DUPLICATES") } else { Ok(()) }
}

fn when(parser: &mut Parser) -> Result<Clause> {
    parser.refuse("WHEN ", &["NOT MATCHED BY SOURCE"])?;
    let matched = !parser.eat("NOT MATCHED BY TARGET") && !parser.eat("NOT MATCHED");
    if matched {
        parser.require("MATCHED")?;
    }
    let condition = parser.eat("AND").then(|| expression(parser)).transpose()?;
    parser.require("THEN")?;
    let effect = match matched {
        _ if parser.eat("DO NOTHING") => Effect::Nothing,
        true if parser.eat("DELETE") => Effect::Delete,
        true if parser.eat("UPDATE") => assignments(parser)?,
        true => return parser.unexpected("UPDATE, DELETE or DO NOTHING"),
        false if parser.eat("INSERT DEFAULT VALUES") => Effect::Write { columns: Vec::new(), values: Vec::new() },
        false if parser.eat("INSERT") => {
            let columns = if parser.sees_bracket() { parser.bracketed(Words::name)? } else { Vec::new() };
            parser.require("VALUES")?;
            Effect::Write { columns, values: parser.bracketed(expression)? }
        }
        false => return parser.unexpected("INSERT or DO NOTHING"),
    };
    Ok(Clause { matched, condition, effect })
}

fn assignments(parser: &mut Parser) -> Result<Effect> {
    parser.require("SET")?;
    let (mut columns, mut values) = (Vec::new(), Vec::new());
    parser.list(|parser| {
        let is_row = parser.sees_bracket();
        columns.extend(if is_row { parser.bracketed(assigned_column)? } else { vec![assigned_column(parser)?] });
        parser.expect_token(&Token::Eq).sql()?;
        if is_row && parser.sees_query() {
            return Err(Error::unsupported("setting a list of columns from a subquery"));
        }
        values.extend(if is_row { parser.bracketed(expression)? } else { vec![expression(parser)?] });
        (columns.len() == values.len()).then_some(()).ok_or_else(|| syntax("SET needs one value for each column"))
    })?;
    Ok(Effect::Write { columns, values })
}

fn assigned_column(parser: &mut Parser) -> Result<String> {
    let name = parser.name()?;
    if parser.peek_token_ref().token == Token::Period {
        return Err(syntax(format!("SET takes a column's bare name; leave out \"{name}.\"")));
    }
    Ok(name)
}

fn expression(parser: &mut Parser) -> Result<ast::Expr> {
    parser.parse_expr().sql()
}
