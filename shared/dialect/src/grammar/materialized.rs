//! CREATE, REFRESH, ALTER and DROP MATERIALIZED VIEW.

use datafusion::sql::sqlparser::parser::Parser;
use mayfly_catalog::{Error, Result};

use super::tokens::check_stored;
use super::words::Words;
use super::{RelationKind, Statement, alter_table, view};
use crate::error::syntax;
use crate::{CreateView, IntoSql, TableLayout, TableName};

const MAX_EVERY_DAYS: u64 = 366;

#[derive(Debug, Clone, strum::IntoStaticStr, strum::VariantNames)]
#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub enum MaterializedViews {
    Create {
        view: CreateView,
        layout: TableLayout,
        auto_refresh: AutoRefresh,
        json_schema: Option<String>,
    },
    Refresh {
        name: TableName,
        cascade: bool,
    },
    AutoRefresh(TableName, AutoRefresh),
    JsonSchema(TableName, Option<String>),
    /// Of one partition, or of all.
    Replay(TableName, Start, Option<i32>),
}

#[derive(Debug, Clone, Copy, Default)]
pub struct AutoRefresh {
    pub is_on: bool,
    pub every_seconds: Option<u64>,
}

/// A place in a partition of a topic.
#[derive(Debug, Clone)]
pub enum Start {
    Earliest,
    Latest,
    Offset(i64),
    /// A timestamp's text.
    Time(String),
}

pub(super) fn parse(parser: &mut Parser) -> Result<Option<Statement>> {
    Ok(Some(if parser.eat("CREATE MATERIALIZED VIEW") {
        Statement::MaterializedViews(create(parser)?)
    } else if parser.eat("REFRESH MATERIALIZED VIEW") {
        parser.refuse("REFRESH MATERIALIZED VIEW ", &["CONCURRENTLY"])?;
        Statement::MaterializedViews(MaterializedViews::Refresh {
            name: parser.table_name()?,
            cascade: parser.cascade(),
        })
    } else if parser.eat("ALTER MATERIALIZED VIEW") {
        let (if_exists, name) = (parser.eat("IF EXISTS"), parser.table_name()?);
        match auto_refresh(parser)? {
            Some(wish) => Statement::MaterializedViews(MaterializedViews::AutoRefresh(name, wish)),
            None if parser.eat("REPLAY FROM") => Statement::MaterializedViews(replay(parser, name)?),
            None if parser.sees("JSON SCHEMA") => {
                Statement::MaterializedViews(MaterializedViews::JsonSchema(name, json_schema(parser)?))
            }
            None => alter_table::parse_alteration(parser, RelationKind::MaterializedView, name, if_exists)?,
        }
    } else {
        return Ok(None);
    }))
}

fn create(parser: &mut Parser) -> Result<MaterializedViews> {
    parser.refuse("CREATE MATERIALIZED VIEW ", &["IF NOT EXISTS"])?;
    let (name, mut layout) = (parser.table_name()?, TableLayout::default());
    let columns = if parser.sees_bracket() { parser.bracketed(Words::name)? } else { Vec::new() };
    layout.parse_attributes(parser)?;
    let (early, auto_refresh) = (json_schema(parser)?, auto_refresh(parser)?.unwrap_or_default());
    layout.parse_attributes(parser)?;
    let json_schema = early.or(json_schema(parser)?);
    let view = view::query(parser, name, columns)?;
    if view.late_binding {
        return Err(Error::unsupported("a materialized view WITH NO SCHEMA BINDING"));
    }
    Ok(MaterializedViews::Create { view, layout, auto_refresh, json_schema })
}

fn auto_refresh(parser: &mut Parser) -> Result<Option<AutoRefresh>> {
    if !parser.eat("AUTO REFRESH") {
        return Ok(None);
    } else if !parser.eat("YES") {
        return parser.require("NO").map(|()| Some(AutoRefresh::default()));
    }
    let every_seconds = parser.eat("EVERY").then(|| parser.seconds()).transpose()?;
    if every_seconds.is_some_and(|seconds| !(1..=MAX_EVERY_DAYS * 24 * 3600).contains(&seconds)) {
        return Err(syntax(format!("EVERY takes from 1 second to {MAX_EVERY_DAYS} days")));
    }
    Ok(Some(AutoRefresh { is_on: true, every_seconds }))
}

fn json_schema(parser: &mut Parser) -> Result<Option<String>> {
    let is_given = parser.eat("JSON SCHEMA") && !parser.eat("NONE");
    is_given.then(|| check_stored(parser.string()?, "the JSON Schema")).transpose()
}

fn replay(parser: &mut Parser, name: TableName) -> Result<MaterializedViews> {
    let start = if parser.eat("EARLIEST") {
        Start::Earliest
    } else if parser.eat("LATEST") {
        Start::Latest
    } else if parser.eat("TIMESTAMP") {
        Start::Time(parser.string()?)
    } else if parser.eat("OFFSET") {
        Start::Offset(parser.parse_literal_uint().sql()?.try_into().unwrap_or(i64::MAX))
    } else {
        return parser.unexpected("EARLIEST, LATEST, TIMESTAMP or OFFSET");
    };
    let partition = parser.eat("PARTITION").then(|| parser.parse_literal_uint().sql()).transpose()?;
    Ok(MaterializedViews::Replay(name, start, partition.map(|number| number.try_into().unwrap_or(i32::MAX))))
}
