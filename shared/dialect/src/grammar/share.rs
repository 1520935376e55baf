//! CREATE, ALTER, DROP, SHOW and DESC DATASHARE; CREATE DATABASE FROM DATASHARE, and DROP DATABASE.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::{Authority, Error, Result};

use super::words::Words;
use crate::{TableName, authority};

#[derive(Debug, Clone, strum::IntoStaticStr, strum::VariantNames)]
pub enum Datashares {
    Create(String),
    Alter(String, ShareChange),
    Drop(String),
    /// With the pattern of LIKE.
    Show(Option<String>),
    Describe(String),
    ShowPolicy(String),
    CreateDatabase {
        name: String,
        share: String,
        namespace: String,
        authority: Authority,
    },
    DropDatabase {
        name: String,
        if_exists: bool,
    },
}

/// The flag is set for ADD and for TRUE.
#[derive(Debug, Clone)]
pub enum ShareChange {
    Schemas(Vec<String>, bool),
    Tables(Vec<TableName>, bool),
    AllTables(Vec<String>, bool),
    IncludeNew(String, bool),
    /// Whether consumers may report the shapes of their statements.
    Shapes(bool),
    /// PUBLICACCESSIBLE. Storage permissions alone decide who reads a share.
    Nothing,
}

pub(super) fn parse(parser: &mut Parser) -> Result<Option<Datashares>> {
    Ok(Some(if parser.eat("CREATE DATASHARE") {
        let name = parser.name()?;
        if parser.eat("SET PUBLICACCESSIBLE") || parser.eat("PUBLICACCESSIBLE") {
            flag(parser)?;
        }
        parser.refuse("a datashare with ", &["MANAGEDBY", "SET MANAGEDBY"])?;
        Datashares::Create(name)
    } else if parser.eat("ALTER DATASHARE") {
        Datashares::Alter(parser.name()?, change(parser)?)
    } else if parser.eat("DROP DATASHARE") {
        Datashares::Drop(parser.name()?)
    } else if parser.eat("SHOW DATASHARES") {
        Datashares::Show(parser.eat("LIKE").then(|| parser.string()).transpose()?)
    } else if parser.eat("SHOW DATASHARE POLICY") {
        Datashares::ShowPolicy(parser.name()?)
    } else if parser.eat("DESC DATASHARE") || parser.eat("DESCRIBE DATASHARE") {
        Datashares::Describe(parser.name()?)
    } else if parser.eat("CREATE DATABASE") {
        database(parser)?
    } else if parser.eat("DROP DATABASE") {
        Datashares::DropDatabase { if_exists: parser.eat("IF EXISTS"), name: parser.name()? }
    } else {
        return Ok(None);
    }))
}

fn change(parser: &mut Parser) -> Result<ShareChange> {
    if parser.eat("SET PUBLICACCESSIBLE") {
        return flag(parser).map(|_| ShareChange::Nothing);
    } else if parser.eat("SET SHAPES") {
        return flag(parser).map(ShareChange::Shapes);
    } else if parser.eat("SET INCLUDENEW") {
        let includes = flag(parser)?;
        parser.require("FOR SCHEMA")?;
        return Ok(ShareChange::IncludeNew(parser.schema_name()?, includes));
    }
    let adds = parser.eat("ADD");
    if !adds && !parser.eat("REMOVE") {
        return parser.unexpected("ADD, REMOVE, SET INCLUDENEW or SET SHAPES");
    }
    parser.refuse("a datashare with ", &["FUNCTION", "ALL FUNCTIONS"])?;
    if parser.eat("SCHEMA") {
        Ok(ShareChange::Schemas(parser.list(Words::schema_name)?, adds))
    } else if parser.eat("ALL TABLES IN SCHEMA") {
        Ok(ShareChange::AllTables(parser.list(Words::schema_name)?, adds))
    } else {
        parser.require("TABLE")?;
        Ok(ShareChange::Tables(parser.list(Words::table_name)?, adds))
    }
}

fn database(parser: &mut Parser) -> Result<Datashares> {
    let name = parser.name()?;
    parser.refuse("CREATE DATABASE ", &["WITH PERMISSIONS"])?;
    if !parser.eat("FROM DATASHARE") {
        return Err(Error::unsupported("CREATE DATABASE without FROM DATASHARE"));
    }
    let share = parser.name()?;
    parser.require("OF")?;
    parser.refuse("a datashare OF ", &["ACCOUNT"])?;
    parser.require("NAMESPACE")?;
    let (namespace, mut authority) = (parser.string()?, Authority::default());
    while let Some(option) = ["REGION", "IAM_ROLE"].into_iter().find(|option| parser.eat(option)) {
        authority::option(parser, option, &mut authority)?;
    }
    Ok(Datashares::CreateDatabase { name, share, namespace, authority })
}

pub(super) fn flag(parser: &mut Parser) -> Result<bool> {
    let _ = parser.consume_token(&Token::Eq);
    if parser.eat("TRUE") { Ok(true) } else { parser.require("FALSE").map(|()| false) }
}
