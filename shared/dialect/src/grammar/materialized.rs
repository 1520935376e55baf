//! CREATE, REFRESH, ALTER and DROP MATERIALIZED VIEW.

use datafusion::sql::sqlparser::parser::Parser;
use mayfly_catalog::{Error, Result};

use super::words::Words;
use super::{RelationKind, Statement, alter_table, view};
use crate::{CreateView, TableLayout, TableName};

#[derive(Debug, Clone, strum::IntoStaticStr, strum::VariantNames)]
#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub enum MaterializedViews {
    Create { view: CreateView, layout: TableLayout, auto_refresh: bool },
    Refresh { name: TableName, cascade: bool },
    AutoRefresh(TableName, bool),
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
            Some(is_on) => Statement::MaterializedViews(MaterializedViews::AutoRefresh(name, is_on)),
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
    let auto_refresh = auto_refresh(parser)?.unwrap_or(false);
    layout.parse_attributes(parser)?;
    let view = view::query(parser, name, columns)?;
    if view.late_binding {
        return Err(Error::unsupported("a materialized view WITH NO SCHEMA BINDING"));
    }
    Ok(MaterializedViews::Create { view, layout, auto_refresh })
}

fn auto_refresh(parser: &mut Parser) -> Result<Option<bool>> {
    if !parser.eat("AUTO REFRESH") {
        return Ok(None);
    }
    if parser.eat("YES") { Ok(Some(true)) } else { parser.require("NO").map(|()| Some(false)) }
}
