//! CREATE VIEW, and the text that a view keeps.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use mayfly_catalog::{Error, Result, View};

use super::query::{Mention, mentions};
use super::words::Words;
use super::{Query, Statement, parse_all, tokens};
use crate::{IntoSql, NameCase, TableName};

#[derive(Debug, Clone)]
pub struct CreateView {
    pub name: TableName,
    pub or_replace: bool,
    pub columns: Vec<String>,
    pub query: Query,
    /// The query, for [`parse_view`].
    pub sql: String,
    pub late_binding: bool,
}

/// Parses a view's stored query.
pub fn parse_view(view: &View) -> Result<Query> {
    parse_all(&view.sql, NameCase::of(&view.settings), Query::parse)
}

/// A view's query with other text in place of its tables' names. `replacement` is also told whether the query could
/// mean a column of a given name.
pub fn replace_tables(
    view: &View,
    mut replacement: impl FnMut(&Mention, &dyn Fn(&str) -> bool) -> Option<String>,
) -> Result<String> {
    let (sql, case) = (&view.sql, NameCase::of(&view.settings));
    let mut mentions = parse_all(sql, case, |parser| mentions(&*parser.parse_query().sql()?))?;
    mentions.sort_by_key(|mention| mention.span.start);
    let written = tokens::tokenize(sql, case)?;
    let could_mean = |name: &str| {
        written.iter().any(|next| match &next.token {
            Token::Word(word) => word.keyword == Keyword::NATURAL || word.value.eq_ignore_ascii_case(name),
            _ => false,
        })
    };
    let (mut rest, mut result) = (written.iter().cloned().peekable(), Vec::new());
    for mention in mentions {
        let Some(text) = replacement(&mention, &could_mean) else { continue };
        result.extend(std::iter::from_fn(|| rest.next_if(|next| next.span.start < mention.span.start)));
        while rest.next_if(|next| next.span.end <= mention.span.end).is_some() {}
        // A placeholder prints as it is.
        result.push(TokenWithSpan::new(Token::Placeholder(text), mention.span));
    }
    result.extend(rest);
    Ok(tokens::to_sql(result.iter()))
}

/// Reads what follows the words CREATE [OR REPLACE] [TEMPORARY] VIEW.
pub(super) fn parse(parser: &mut Parser, or_replace: bool, temporary: bool) -> Result<Statement> {
    parser.refuse("CREATE VIEW ", &["IF NOT EXISTS"])?;
    let name = parser.table_name()?.of_new(temporary)?;
    let columns = if parser.sees_bracket() { parser.bracketed(Words::name)? } else { Vec::new() };
    Ok(Statement::CreateView(CreateView { or_replace, ..query(parser, name, columns)? }))
}

/// Reads AS and what follows.
pub(super) fn query(parser: &mut Parser, name: TableName, columns: Vec<String>) -> Result<CreateView> {
    parser.require("AS")?;
    let start = parser.index();
    let query = Query::parse(parser)?;
    let sql = tokens::stored_since(parser, start, "a view's query")?;
    let late_binding = parser.consume_token(&Token::Placeholder(tokens::NO_SCHEMA_BINDING.into()));
    if ["WITH CHECK", "WITH LOCAL", "WITH CASCADED"].iter().any(|phrase| parser.sees(phrase)) {
        return Err(Error::unsupported("CREATE VIEW WITH CHECK OPTION"));
    }
    Ok(CreateView { name, or_replace: false, columns, query, sql, late_binding })
}
