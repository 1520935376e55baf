//! ALTER TABLE and ALTER VIEW.

use datafusion::sql::sqlparser::parser::Parser;
use mayfly_catalog::{Column, Error, Result, SqlType};

use super::create_table::{ColumnRef, Style, column_type, default, encoding, sort_key, table_key};
use super::words::Words;
use super::{RelationKind, Statement};
use crate::error::syntax;
use crate::{ExternalChange, KeyClause, Owner, TableLayout, TableName};

const REFUSED: &[&str] = &["SET SCHEMA", "RENAME CONSTRAINT"];

#[derive(Debug, Clone)]
pub struct Alter {
    pub name: TableName,
    pub if_exists: bool,
    /// ALTER TABLE applies to views too.
    pub kind: RelationKind,
    pub alteration: Alteration,
}

#[derive(Debug, Clone, strum::IntoStaticStr, strum::VariantNames)]
pub enum Alteration {
    Rename(String),
    Owner(Owner),
    RenameColumn { from: String, to: String },
    Append { source: TableName, ignore_extra: bool, fill_target: bool },
    Changes(Vec<Change>),
    External(ExternalChange),
}

/// One of a list of changes to a table's definition.
#[derive(Debug, Clone)]
pub enum Change {
    AddColumn {
        column: Column,
        if_not_exists: bool,
    },
    DropColumn {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    Column(String, ColumnChange),
    AddKey(KeyClause),
    DropKey {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    /// A distribution, a sort key or neither, for [`TableLayout::arrange`].
    Layout(TableLayout),
}

#[derive(Debug, Clone)]
pub enum ColumnChange {
    Type { sql_type: SqlType, cascade: bool },
    Encoding(String),
    Default(Option<String>),
    NotNull(bool),
}

/// Reads what follows the words ALTER TABLE or ALTER VIEW.
pub(super) fn parse(parser: &mut Parser, kind: RelationKind) -> Result<Statement> {
    let (if_exists, name) = (parser.eat("IF EXISTS"), parser.table_name()?);
    parse_alteration(parser, kind, name, if_exists)
}

pub(super) fn parse_alteration(
    parser: &mut Parser,
    kind: RelationKind,
    name: TableName,
    if_exists: bool,
) -> Result<Statement> {
    parser.refuse(&format!("ALTER {kind} "), REFUSED)?;
    if parser.eat("ROW LEVEL SECURITY") {
        return super::policy::switch(parser, name, if_exists).map(Statement::Policies);
    }
    let alteration = if parser.eat("RENAME TO") {
        match parser.table_name()? {
            TableName { schema: None, name, .. } => Alteration::Rename(name),
            _ => return Err(syntax("RENAME TO takes a name with no schema: a relation stays in its schema")),
        }
    } else if parser.eat("RENAME") {
        parser.eat("COLUMN");
        let from = parser.name()?;
        parser.require("TO")?;
        Alteration::RenameColumn { from, to: parser.name()? }
    } else if parser.eat("OWNER TO") {
        Alteration::Owner(Owner::parse(parser)?)
    } else if kind == RelationKind::View {
        return Err(Error::unsupported("ALTER VIEW with anything but RENAME or OWNER TO"));
    } else if let Some(change) = super::external::change(parser)? {
        Alteration::External(change)
    } else if parser.eat("APPEND FROM") {
        let source = parser.table_name()?;
        let ignore_extra = parser.eat("IGNOREEXTRA");
        Alteration::Append { source, ignore_extra, fill_target: !ignore_extra && parser.eat("FILLTARGET") }
    } else {
        Alteration::Changes(parser.list(change)?)
    };
    Ok(Statement::Alter(Alter { name, if_exists, kind, alteration }))
}

fn change(parser: &mut Parser) -> Result<Change> {
    parser.refuse("ALTER TABLE ", REFUSED)?;
    if parser.eat("ADD") {
        table_key(parser)?.map_or_else(|| add_column(parser), |key| Ok(Change::AddKey(key)))
    } else if parser.eat("DROP CONSTRAINT") {
        Ok(Change::DropKey { if_exists: parser.eat("IF EXISTS"), name: parser.name()?, cascade: parser.cascade() })
    } else if parser.eat("DROP") {
        parser.eat("COLUMN");
        Ok(Change::DropColumn { if_exists: parser.eat("IF EXISTS"), name: parser.name()?, cascade: parser.cascade() })
    } else if parser.eat("ALTER") {
        layout(parser)?.map_or_else(|| alter_column(parser), |layout| Ok(Change::Layout(layout)))
    } else {
        parser.unexpected("ADD, ALTER, APPEND FROM, DROP or RENAME")
    }
}

fn add_column(parser: &mut Parser) -> Result<Change> {
    parser.eat("COLUMN");
    let if_not_exists = parser.eat("IF NOT EXISTS");
    let mut layout = TableLayout::default();
    let column = layout.parse_column(parser)?;
    crate::bind::refuse(&[
        (column.identity.is_some(), "ADD COLUMN with IDENTITY"),
        (layout.distribution_key.is_some(), "ADD COLUMN with DISTKEY"),
        (layout.sort_key.is_some(), "ADD COLUMN with SORTKEY"),
        (!layout.keys.is_empty(), "ADD COLUMN with UNIQUE, PRIMARY KEY or REFERENCES"),
    ])?;
    Ok(Change::AddColumn { column, if_not_exists })
}

fn layout(parser: &mut Parser) -> Result<Option<TableLayout>> {
    let mut layout = TableLayout { sort_key: sort_key(parser)?, ..TableLayout::default() };
    if layout.sort_key.is_some() || parser.eat("ENCODE AUTO") {
        return Ok(Some(layout));
    }
    layout.style = parser.eat("DISTSTYLE").then(|| Style::parse(parser)).transpose()?;
    if parser.eat("DISTKEY") {
        let columns =
            if parser.sees_bracket() { parser.bracketed(ColumnRef::parse)? } else { vec![ColumnRef::parse(parser)?] };
        let [column] = columns.try_into().map_err(|_| syntax("DISTKEY takes one column"))?;
        layout.distribution_key = Some(column);
    }
    Ok((layout.style.is_some() || layout.distribution_key.is_some()).then_some(layout))
}

fn alter_column(parser: &mut Parser) -> Result<Change> {
    parser.eat("COLUMN");
    let name = parser.name()?;
    let change = if parser.eat("TYPE") || parser.eat("SET DATA TYPE") {
        let sql_type = column_type(parser)?;
        parser.refuse("ALTER COLUMN TYPE with ", &["USING", "COLLATE"])?;
        ColumnChange::Type { sql_type, cascade: parser.cascade() }
    } else if parser.eat("ENCODE") {
        ColumnChange::Encoding(encoding(parser)?)
    } else if parser.eat("SET DEFAULT") {
        ColumnChange::Default(Some(default(parser)?))
    } else if parser.eat("DROP DEFAULT") {
        ColumnChange::Default(None)
    } else if parser.eat("SET NOT NULL") {
        ColumnChange::NotNull(true)
    } else if parser.eat("DROP NOT NULL") {
        ColumnChange::NotNull(false)
    } else {
        return parser.unexpected("TYPE, ENCODE, or SET or DROP and then DEFAULT or NOT NULL");
    };
    Ok(Change::Column(name, change))
}
