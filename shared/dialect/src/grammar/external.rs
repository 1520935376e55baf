//! CREATE EXTERNAL SCHEMA and TABLE, SHOW EXTERNAL TABLE, and the forms of ALTER TABLE that only such a table takes.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::{Authority, Error, Remote, Result, Shape, SqlState, Storage};

use super::words::Words;
use super::{Query, external_types, remote, tokens};
use crate::error::syntax;
use crate::hive::{self, FileFormat};
use crate::{IntoSql, MAX_NAME_BYTES, RemoteOption, TableName, authority};

#[derive(Debug, Clone, strum::IntoStaticStr, strum::VariantNames)]
pub enum External {
    CreateSchema(CreateExternalSchema),
    AlterSchema(String, Vec<RemoteOption>),
    CreateTable(Box<CreateExternalTable>),
    Show { name: TableName, with_partitions: bool },
}

#[derive(Debug, Clone, Default)]
pub struct CreateExternalSchema {
    pub name: String,
    pub if_not_exists: bool,
    pub database: String,
    pub creates_database: bool,
    pub authority: Authority,
    pub remote: Option<Remote>,
}

#[derive(Debug, Clone)]
pub struct CreateExternalTable {
    pub name: TableName,
    pub if_not_exists: bool,
    /// Those of the files, and then those of the partitions. A query gives its own.
    pub columns: Vec<(String, Arc<Shape>)>,
    pub partitioned_by: Vec<String>,
    pub storage: Storage,
    pub query: Option<Query>,
}

#[derive(Debug, Clone)]
pub enum ExternalChange {
    /// With a type that only an external table can have.
    AddColumn(String, Arc<Shape>),
    Location(String),
    Format(FileFormat),
    Properties(BTreeMap<String, String>),
    AddPartitions {
        partitions: Vec<(PartitionSpec, Option<String>)>,
        if_not_exists: bool,
    },
    DropPartitions {
        partitions: Vec<PartitionSpec>,
        if_exists: bool,
    },
    MovePartition(PartitionSpec, String),
}

/// Columns and their values.
pub type PartitionSpec = Vec<(String, Option<String>)>;

const OTHER_SOURCES: &[&str] = &["HIVE METASTORE", "KINESIS", "REDSHIFT"];
const AUTHORITY: [&str; 6] =
    ["REGION", "IAM_ROLE", "CREDENTIALS", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"];
/// The clauses of ROW FORMAT DELIMITED, and the SerDe's properties that they set.
const DELIMITED: [(&str, &str); 6] = [
    ("FIELDS TERMINATED BY", "field.delim"),
    ("ESCAPED BY", "escape.delim"),
    ("COLLECTION ITEMS TERMINATED BY", "collection.delim"),
    ("MAP KEYS TERMINATED BY", "mapkey.delim"),
    ("LINES TERMINATED BY", "line.delim"),
    ("NULL DEFINED AS", hive::NULL_FORMAT),
];

pub(super) fn parse(parser: &mut Parser) -> Result<Option<External>> {
    Ok(Some(if parser.eat("CREATE EXTERNAL SCHEMA") {
        External::CreateSchema(schema(parser)?)
    } else if parser.eat("ALTER EXTERNAL SCHEMA") {
        External::AlterSchema(parser.schema_name()?, remote::options(parser)?)
    } else if parser.eat("CREATE EXTERNAL TABLE") {
        let start = parser.index();
        let table = table(parser)?;
        if table.query.is_none() {
            tokens::stored_since(parser, start, "the table's definition")?;
        }
        External::CreateTable(Box::new(table))
    } else if parser.eat("SHOW EXTERNAL TABLE") {
        External::Show { name: parser.table_name()?, with_partitions: parser.eat("PARTITION") }
    } else {
        return Ok(None);
    }))
}

/// Reads what follows the table's name in ALTER TABLE, or nothing if any table could take that.
pub(super) fn change(parser: &mut Parser) -> Result<Option<ExternalChange>> {
    let name_at = if parser.sees("ADD COLUMN") { 2 } else { 1 };
    Ok(Some(if parser.eat("SET LOCATION") {
        ExternalChange::Location(string(parser)?)
    } else if parser.eat("SET FILE FORMAT") {
        ExternalChange::Format(FileFormat::named(&parser.name()?)?)
    } else if parser.eat("SET TABLE PROPERTIES") {
        ExternalChange::Properties(properties(parser)?)
    } else if parser.sees("PARTITION") {
        let partition = partition(parser)?;
        parser.require("SET LOCATION")?;
        ExternalChange::MovePartition(partition, string(parser)?)
    } else if parser.sees("ADD PARTITION") || parser.sees("ADD IF NOT EXISTS PARTITION") {
        let if_not_exists = parser.eat("ADD") && parser.eat("IF NOT EXISTS");
        let located =
            |parser: &mut Parser| Ok((partition(parser)?, parser.eat("LOCATION").then(|| string(parser)).transpose()?));
        ExternalChange::AddPartitions { partitions: partitions(parser, located)?, if_not_exists }
    } else if parser.sees("DROP PARTITION") || parser.sees("DROP IF EXISTS PARTITION") {
        let if_exists = parser.eat("DROP") && parser.eat("IF EXISTS");
        ExternalChange::DropPartitions { partitions: partitions(parser, partition)?, if_exists }
    } else if parser.sees("ADD") && !parser.sees("ADD CONSTRAINT") && external_types::is_hives(parser, name_at + 1) {
        (0..name_at).for_each(|_| parser.advance_token());
        ExternalChange::AddColumn(parser.name()?, external_types::parse(parser)?)
    } else {
        return Ok(None);
    }))
}

fn schema(parser: &mut Parser) -> Result<CreateExternalSchema> {
    let (if_not_exists, name) = (parser.eat("IF NOT EXISTS"), parser.schema_name()?);
    let mut schema = CreateExternalSchema { name, if_not_exists, ..Default::default() };
    parser.require("FROM")?;
    parser.refuse("CREATE EXTERNAL SCHEMA FROM ", OTHER_SOURCES)?;
    if let Some((remote, authority)) = remote::server(parser)? {
        return Ok(CreateExternalSchema { remote: Some(remote), authority, ..schema });
    }
    parser.eat("DATA CATALOG");
    loop {
        parser.refuse("CREATE EXTERNAL SCHEMA with ", &["CATALOG_ID", "SECRET_ARN", "URI"])?;
        if parser.eat("DATABASE") {
            schema.database = string(parser)?.to_lowercase();
        } else if parser.eat("CREATE EXTERNAL DATABASE IF NOT EXISTS") {
            schema.creates_database = true;
        } else if parser.eat("CATALOG_ROLE") {
            // The catalog is the warehouse's own, and takes no role.
            if !parser.eat("DEFAULT") {
                string(parser)?;
            }
        } else if let Some(option) = AUTHORITY.into_iter().find(|option| parser.eat(option)) {
            authority::option(parser, option, &mut schema.authority)?;
        } else {
            break;
        }
    }
    if !(1..=MAX_NAME_BYTES).contains(&schema.database.len()) {
        return Err(syntax(format!(
            "CREATE EXTERNAL SCHEMA needs DATABASE and a name of up to {MAX_NAME_BYTES} bytes"
        )));
    }
    schema.authority.check_storable("an external schema").map(|()| schema)
}

fn table(parser: &mut Parser) -> Result<CreateExternalTable> {
    let (if_not_exists, name) = (parser.eat("IF NOT EXISTS"), parser.table_name()?);
    let column = |parser: &mut Parser| Ok((parser.name()?, external_types::parse(parser)?));
    let is_typed = parser.sees_bracket();
    let mut columns = if is_typed { parser.bracketed(column)? } else { Vec::new() };
    let mut partitioned_by = Vec::new();
    if parser.eat("PARTITIONED BY") {
        partitioned_by = parser.bracketed(|parser| match is_typed {
            true => column(parser).inspect(|it| columns.push(it.clone())).map(|(name, _)| name),
            false => parser.name(),
        })?;
    }
    parser.refuse("CREATE EXTERNAL TABLE with ", &["CLUSTERED BY", "STORED BY"])?;
    let storage = storage(parser)?;
    let query = (!is_typed).then(|| parser.require("AS").and_then(|()| Query::parse(parser))).transpose()?;
    Ok(CreateExternalTable { name, if_not_exists, columns, partitioned_by, storage, query })
}

fn storage(parser: &mut Parser) -> Result<Storage> {
    let mut storage = Storage::default();
    if parser.eat("ROW FORMAT DELIMITED") {
        while let Some((_, property)) = DELIMITED.into_iter().find(|(clause, _)| parser.eat(clause)) {
            storage.serde_properties.insert(property.into(), string(parser)?);
        }
    } else if parser.eat("ROW FORMAT SERDE") {
        storage.serde = string(parser)?;
    }
    if parser.eat("WITH SERDEPROPERTIES") {
        storage.serde_properties.extend(properties(parser)?);
    }
    if parser.eat("STORED AS INPUTFORMAT") {
        storage.input_format = string(parser)?;
        parser.require("OUTPUTFORMAT")?;
        storage.output_format = string(parser)?;
    } else if parser.eat("STORED AS") {
        (storage.input_format, storage.output_format) = FileFormat::named(&parser.name()?)?.classes();
    }
    hive::complete(&mut storage);
    parser.require("LOCATION")?;
    storage.location = string(parser)?;
    if parser.eat("TABLE PROPERTIES") || parser.eat("TBLPROPERTIES") {
        storage.properties = properties(parser)?;
    }
    Ok(storage)
}

fn properties(parser: &mut Parser) -> Result<BTreeMap<String, String>> {
    let start = parser.index();
    let pairs = parser.bracketed(|parser| {
        let name = string(parser)?;
        parser.expect_token(&Token::Eq).sql()?;
        Ok((name, string(parser)?))
    })?;
    tokens::stored_since(parser, start, "the list of properties").map(|_| pairs.into_iter().collect())
}

/// With commas between them, or without.
fn partitions<T>(parser: &mut Parser, item: impl Fn(&mut Parser) -> Result<T>) -> Result<Vec<T>> {
    let mut items = vec![item(parser)?];
    while parser.consume_token(&Token::Comma) || parser.sees("PARTITION") {
        items.push(item(parser)?);
    }
    Ok(items)
}

fn partition(parser: &mut Parser) -> Result<PartitionSpec> {
    parser.require("PARTITION")?;
    parser.bracketed(|parser| {
        let name = parser.name()?;
        parser.expect_token(&Token::Eq).sql()?;
        if let Some(word) = ["true", "false", "null"].into_iter().find(|word| parser.eat(word)) {
            return Ok((name, (word != "null").then(|| word.to_owned())));
        }
        let sign = if parser.consume_token(&Token::Minus) { "-" } else { "" };
        match parser.next_token().token {
            Token::Number(digits, _) => Ok((name, Some(format!("{sign}{digits}")))),
            Token::SingleQuotedString(text) if sign.is_empty() => Ok((name, Some(text))),
            _ => Err(Error::new(SqlState::SYNTAX_ERROR, format!("partition column \"{name}\" needs a constant"))),
        }
    })
}

fn string(parser: &mut Parser) -> Result<String> {
    let Token::SingleQuotedString(text) = parser.peek_token().token else {
        return parser.unexpected("a string in single quotes");
    };
    parser.advance_token();
    Ok(text)
}
