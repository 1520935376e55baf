//! CREATE, ALTER and DROP GROUP and ROLE.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::Result;

use super::user::user_name;
use super::words::Words;
use crate::Owner;

#[derive(Debug, Clone, strum::IntoStaticStr, strum::VariantNames)]
pub enum Roles {
    /// With its users.
    CreateGroup(String, Vec<String>),
    AlterGroup(String, GroupChange),
    DropGroup {
        names: Vec<String>,
        if_exists: bool,
    },
    CreateRole(String),
    AlterRole {
        name: String,
        rename: Option<String>,
        owner: Option<Owner>,
    },
    DropRole {
        name: String,
        if_exists: bool,
        force: bool,
    },
}

#[derive(Debug, Clone)]
pub enum GroupChange {
    Add(Vec<String>),
    Remove(Vec<String>),
    Rename(String),
}

pub(super) fn parse(parser: &mut Parser) -> Result<Option<Roles>> {
    let statement = if parser.eat("CREATE GROUP") {
        let name = user_name(parser)?;
        parser.eat("WITH");
        Roles::CreateGroup(name, if parser.eat("USER") { parser.list(user_name)? } else { Vec::new() })
    } else if parser.eat("ALTER GROUP") {
        Roles::AlterGroup(user_name(parser)?, group_change(parser)?)
    } else if parser.eat("DROP GROUP") {
        Roles::DropGroup { if_exists: parser.eat("IF EXISTS"), names: parser.list(user_name)? }
    } else if parser.eat("CREATE ROLE") {
        Roles::CreateRole(role_name(parser)?)
    } else if parser.eat("ALTER ROLE") {
        alter_role(parser)?
    } else if parser.eat("DROP ROLE") {
        let (if_exists, name) = (parser.eat("IF EXISTS"), role_name(parser)?);
        Roles::DropRole { name, if_exists, force: !parser.eat("RESTRICT") && parser.eat("FORCE") }
    } else {
        return Ok(None);
    };
    parser.refuse("a role with ", &["EXTERNALID"]).map(|()| Some(statement))
}

/// It may have a namespace, as in `sys:dba`.
pub(super) fn role_name(parser: &mut Parser) -> Result<String> {
    let name = user_name(parser)?;
    if parser.consume_token(&Token::Colon) { Ok(format!("{name}:{}", user_name(parser)?)) } else { Ok(name) }
}

fn group_change(parser: &mut Parser) -> Result<GroupChange> {
    if parser.eat("ADD USER") {
        parser.list(user_name).map(GroupChange::Add)
    } else if parser.eat("DROP USER") {
        parser.list(user_name).map(GroupChange::Remove)
    } else if parser.eat("RENAME TO") {
        user_name(parser).map(GroupChange::Rename)
    } else {
        parser.unexpected("ADD USER, DROP USER or RENAME TO")
    }
}

fn alter_role(parser: &mut Parser) -> Result<Roles> {
    let (name, mut rename, mut owner) = (role_name(parser)?, None, None);
    parser.eat("WITH");
    parser.list(|parser| {
        parser.refuse("a role with ", &["EXTERNALID"])?;
        if parser.eat("RENAME TO") {
            role_name(parser).map(|name| rename = Some(name))
        } else {
            parser.require("OWNER TO").and_then(|()| Owner::parse(parser)).map(|user| owner = Some(user))
        }
    })?;
    Ok(Roles::AlterRole { name, rename, owner })
}
