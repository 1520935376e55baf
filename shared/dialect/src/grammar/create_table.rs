//! CREATE TABLE and CREATE TABLE AS, and the parts of them that ALTER TABLE shares.

use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::{Column, Error, Identity, Result, SqlState, SqlType};

use super::words::Words;
use super::{Query, Statement, tokens, type_names};
use crate::definition::invalid;
use crate::error::{excerpt, syntax};
use crate::{IntoSql, TableName};

#[rustfmt::skip]
const ENCODINGS: &[&str] = &[
    "az64", "bytedict", "delta", "delta32k", "lzo", "mostly8", "mostly16", "mostly32", "none", "raw", "runlength",
    "text255", "text32k", "zstd",
];

/// What a statement says about a new table.
#[derive(Debug, Clone, Default)]
pub struct TableLayout {
    pub elements: Vec<Element>,
    pub keys: Vec<KeyClause>,
    /// The column list of CREATE TABLE AS.
    pub(crate) names: Vec<String>,
    pub(crate) style: Option<Style>,
    pub(crate) distribution_key: Option<ColumnRef>,
    pub(crate) sort_key: Option<(SortStyle, Vec<ColumnRef>)>,
}

#[derive(Debug, Clone)]
pub enum Element {
    /// It has no id yet.
    Column(Column),
    Like {
        parent: TableName,
        defaults: bool,
    },
}

#[derive(Debug, Clone)]
pub struct KeyClause {
    pub name: Option<String>,
    pub columns: Vec<String>,
    pub role: KeyRole,
}

#[derive(Debug, Clone)]
pub enum KeyRole {
    Primary,
    Unique,
    /// With no columns, it references the table's primary key.
    Foreign(TableName, Vec<String>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Style {
    Auto,
    Even,
    All,
    Key,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum SortStyle {
    Auto,
    None,
    Compound,
    Interleaved,
}

/// A column's name or its position.
#[derive(Debug, Clone)]
pub(crate) enum ColumnRef {
    Name(String),
    Position(String),
}

/// Reads what follows the words CREATE [TEMPORARY] TABLE.
pub(super) fn parse(parser: &mut Parser, temporary: bool) -> Result<Statement> {
    let if_not_exists = parser.eat("IF NOT EXISTS");
    let name = parser.table_name()?.of_new(temporary)?;
    if let Some(clone) = super::history::clone(parser, &name, if_not_exists)? {
        return Ok(clone);
    }
    let mut layout = TableLayout::default();
    if parser.sees_bracket() {
        if !matches!(parser.peek_nth_token_ref(2).token, Token::Comma | Token::RParen) {
            parser.bracketed(|parser| layout.parse_element(parser))?;
            layout.parse_attributes(parser)?;
            return Ok(Statement::CreateTable { name, if_not_exists, layout });
        }
        layout.names = parser.bracketed(Words::name)?;
    }
    layout.parse_attributes(parser)?;
    if !parser.eat("AS") {
        return parser.unexpected("columns with types or LIKE in brackets, or AS and a query");
    }
    Ok(Statement::CreateTableAs { name, if_not_exists, layout, query: Query::parse(parser)? })
}

impl TableLayout {
    /// Reads the clauses that follow the column list, in any order.
    pub(super) fn parse_attributes(&mut self, parser: &mut Parser) -> Result<()> {
        loop {
            if parser.eat("DISTSTYLE") {
                set_once(&mut self.style, Style::parse(parser)?, "DISTSTYLE")?;
            } else if parser.eat("DISTKEY") {
                for column in parser.bracketed(ColumnRef::parse)? {
                    set_once(&mut self.distribution_key, column, "DISTKEY column")?;
                }
            } else if let Some(key) = sort_key(parser)? {
                set_once(&mut self.sort_key, key, "SORTKEY")?;
            } else if !["BACKUP YES", "BACKUP NO", "ENCODE AUTO"].iter().any(|phrase| parser.eat(phrase)) {
                // Those three change nothing: every table is in the bucket, and the writer chooses its encodings.
                return Ok(());
            }
        }
    }

    fn parse_element(&mut self, parser: &mut Parser) -> Result<()> {
        if let Some(key) = table_key(parser)? {
            self.keys.push(key);
        } else if parser.eat("LIKE") {
            let parent = parser.table_name()?;
            let defaults = !parser.eat("EXCLUDING DEFAULTS") && parser.eat("INCLUDING DEFAULTS");
            if parser.sees("INCLUDING") || parser.sees("EXCLUDING") {
                return Err(Error::unsupported("LIKE INCLUDING or EXCLUDING anything but DEFAULTS"));
            }
            self.elements.push(Element::Like { parent, defaults });
        } else {
            let column = self.parse_column(parser)?;
            self.elements.push(Element::Column(column));
        }
        Ok(())
    }

    /// Reads a column, and notes the keys that it declares.
    pub(super) fn parse_column(&mut self, parser: &mut Parser) -> Result<Column> {
        let mut column = Column::new(0, parser.name()?, column_type(parser)?);
        let this = ColumnRef::Name(column.name.clone());
        let mut not_null = Vec::new();
        loop {
            let name = parser.eat("CONSTRAINT").then(|| parser.name()).transpose()?;
            let key = |role| KeyClause { name, columns: vec![column.name.clone()], role };
            parser.refuse("a column with ", &["CHECK", "GENERATED ALWAYS"])?;
            if parser.sees("NOT NULL") || parser.sees("NULL") {
                not_null.push(parser.eat("NOT"));
                parser.advance_token();
            } else if parser.eat("DEFAULT") {
                set_once(&mut column.default, default(parser)?, "DEFAULT for a column")?;
            } else if let Some(identity) = identity(parser)? {
                set_once(&mut column.identity, identity, "IDENTITY for a column")?;
                not_null.push(true);
            } else if parser.eat("ENCODE") {
                set_once(&mut column.encoding, encoding(parser)?, "ENCODE for a column")?;
            } else if parser.eat("DISTKEY") {
                set_once(&mut self.distribution_key, this.clone(), "DISTKEY column")?;
            } else if parser.eat("SORTKEY") {
                set_once(&mut self.sort_key, (SortStyle::Compound, vec![this.clone()]), "SORTKEY")?;
            } else if parser.eat("PRIMARY KEY") {
                self.keys.push(key(KeyRole::Primary));
            } else if parser.eat("UNIQUE") {
                self.keys.push(key(KeyRole::Unique));
            } else if parser.eat("REFERENCES") {
                self.keys.push(key(references(parser)?));
            } else if parser.eat("COLLATE CASE_INSENSITIVE") || parser.eat("COLLATE CI") {
                column.case_insensitive = true;
            } else if !parser.eat("COLLATE CASE_SENSITIVE") && !parser.eat("COLLATE CS") {
                break;
            }
        }
        column.not_null = not_null.contains(&true);
        if column.not_null && not_null.contains(&false) {
            return Err(syntax(format!("column \"{}\" is declared both NULL and NOT NULL", column.name)));
        }
        Ok(column)
    }
}

impl Style {
    pub(super) fn parse(parser: &mut Parser) -> Result<Self> {
        let styles = [("AUTO", Self::Auto), ("EVEN", Self::Even), ("ALL", Self::All), ("KEY", Self::Key)];
        match styles.into_iter().find(|(word, _)| parser.eat(word)) {
            Some((_, style)) => Ok(style),
            None => parser.unexpected("AUTO, EVEN, KEY or ALL"),
        }
    }
}

impl ColumnRef {
    pub(super) fn parse(parser: &mut Parser) -> Result<Self> {
        let Token::Number(digits, _) = parser.peek_token().token else { return parser.name().map(Self::Name) };
        parser.advance_token();
        Ok(Self::Position(digits))
    }
}

/// Reads a table's constraint, if one comes next.
pub(super) fn table_key(parser: &mut Parser) -> Result<Option<KeyClause>> {
    let name = parser.eat("CONSTRAINT").then(|| parser.name()).transpose()?;
    parser.refuse("a table with ", &["CHECK"])?;
    let (columns, role) = if parser.eat("PRIMARY KEY") {
        (parser.bracketed(Words::name)?, KeyRole::Primary)
    } else if parser.eat("UNIQUE") {
        (parser.bracketed(Words::name)?, KeyRole::Unique)
    } else if parser.eat("FOREIGN KEY") {
        let columns = parser.bracketed(Words::name)?;
        parser.require("REFERENCES")?;
        (columns, references(parser)?)
    } else if name.is_some() {
        return parser.unexpected("PRIMARY KEY, UNIQUE or FOREIGN KEY");
    } else {
        return Ok(None);
    };
    Ok(Some(KeyClause { name, columns, role }))
}

/// Reads a table's SORTKEY clause, if one comes next.
pub(super) fn sort_key(parser: &mut Parser) -> Result<Option<(SortStyle, Vec<ColumnRef>)>> {
    Ok(Some(if parser.eat("SORTKEY AUTO") {
        (SortStyle::Auto, Vec::new())
    } else if parser.eat("SORTKEY NONE") {
        (SortStyle::None, Vec::new())
    } else if parser.eat("SORTKEY") || parser.eat("COMPOUND SORTKEY") {
        (SortStyle::Compound, parser.bracketed(ColumnRef::parse)?)
    } else if parser.eat("INTERLEAVED SORTKEY") {
        (SortStyle::Interleaved, parser.bracketed(ColumnRef::parse)?)
    } else {
        return Ok(None);
    }))
}

pub(super) fn column_type(parser: &mut Parser) -> Result<SqlType> {
    type_names::column_type(&parser.parse_data_type().sql()?)
}

/// The expression after DEFAULT, as SQL.
pub(super) fn default(parser: &mut Parser) -> Result<String> {
    let start = parser.index();
    // Stopping above IS leaves a following NOT NULL alone.
    parser.parse_subexpr(PostgreSqlDialect {}.prec_value(Precedence::Is)).sql()?;
    tokens::stored_since(parser, start, "a DEFAULT")
}

pub(super) fn encoding(parser: &mut Parser) -> Result<String> {
    match ENCODINGS.iter().find(|encoding| parser.eat(encoding)) {
        Some(encoding) => Ok(encoding.to_string()),
        None => parser.unexpected(&format!("an encoding ({})", ENCODINGS.join(", "))),
    }
}

/// Its sequence is named once the table has an id.
fn identity(parser: &mut Parser) -> Result<Option<Identity>> {
    let by_default = parser.eat("GENERATED BY DEFAULT AS IDENTITY");
    if !by_default && !parser.eat("IDENTITY") {
        return Ok(None);
    }
    match *if parser.sees_bracket() { parser.bracketed(integer)? } else { vec![1, 1] } {
        [_, 0] => Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "the step of an IDENTITY cannot be 0")),
        [seed, step] => Ok(Some(Identity { sequence: String::new(), seed, step, by_default })),
        _ => Err(syntax("IDENTITY takes a seed and a step, as in IDENTITY(1, 1)")),
    }
}

fn integer(parser: &mut Parser) -> Result<i64> {
    let sign = if parser.consume_token(&Token::Minus) { "-" } else { "" };
    let Token::Number(digits, _) = parser.peek_token().token else { return parser.unexpected("an integer") };
    parser.advance_token();
    let written = format!("{sign}{digits}");
    written.parse().map_err(|_| {
        let message = format!("IDENTITY takes whole numbers that fit a bigint, not {}", excerpt(&written));
        Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
    })
}

fn references(parser: &mut Parser) -> Result<KeyRole> {
    let table = parser.table_name()?;
    let columns = if parser.sees_bracket() { parser.bracketed(Words::name)? } else { Vec::new() };
    parser.refuse("REFERENCES with ", &["ON DELETE", "ON UPDATE", "MATCH"])?;
    Ok(KeyRole::Foreign(table, columns))
}

fn set_once<T>(slot: &mut Option<T>, value: T, what: &str) -> Result<()> {
    slot.replace(value).map_or(Ok(()), |_| Err(invalid(format!("only one {what} can be given"))))
}
