//! GRANT, REVOKE, ALTER DEFAULT PRIVILEGES and SHOW GRANTS.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::{Error, Language, PolicyKind, Power, Privilege, Result};
use strum::IntoEnumIterator;

use super::function::signature;
use super::role::role_name;
use super::user::user_name;
use super::words::Words;
use crate::names::check_database;
use crate::{IntoSql, Signature, TableName};

/// Anybody may name it, so its grant adds nothing.
const DEFAULT_ROLE: &str = "default";

/// Redshift's system permissions for what Mayfly does not have.
const REFUSED_POWERS: &[&str] = &["CREATE LIBRARY", "DROP LIBRARY"];
const REFUSED_OBJECTS: &[&str] = &["EXTERNAL TABLE", "COPY JOB", "TEMPLATE"];

#[derive(Debug, Clone, strum::IntoStaticStr, strum::VariantNames)]
pub enum Grants {
    Grant(Granting),
    Revoke(Granting),
    Show { on: Option<Securable>, of: Option<Recipient>, limit: Option<u64> },
}

#[derive(Debug, Clone)]
pub struct Granting {
    pub gift: Gift,
    pub recipients: Vec<Recipient>,
    /// WITH GRANT OPTION or WITH ADMIN OPTION. In a REVOKE, only the option goes.
    pub option: bool,
    pub cascade: bool,
}

#[derive(Debug, Clone)]
pub enum Gift {
    Privileges(Vec<Wanted>, Securable),
    Roles(Vec<String>),
    Powers(Vec<Power>),
}

#[derive(Debug, Clone)]
pub struct Wanted {
    /// `None` is ALL.
    pub privilege: Option<Privilege>,
    pub columns: Vec<String>,
}

#[derive(Debug, Clone)]
pub enum Securable {
    Databases(Vec<String>),
    Workgroups(Vec<String>),
    Languages(Vec<Language>),
    Models(Vec<TableName>),
    Schemas(Vec<String>),
    Relations(Vec<TableName>),
    Functions(Vec<Signature>),
    /// Those that the schemas hold now.
    AllIn(Class, Vec<String>),
    /// Those that a schema, or else the database, holds now or later.
    Scoped(Class, Option<String>),
    /// Those that the users will create. Without users it is the session's, and without schemas any.
    Defaults {
        class: Class,
        users: Vec<String>,
        schemas: Vec<String>,
    },
    Locations(Vec<String>),
    /// `None` is ALL.
    IamRoles(Vec<Option<String>>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Class {
    Schemas,
    Tables,
    Functions,
    Procedures,
}

#[derive(Debug, Clone)]
pub enum Recipient {
    Public,
    User(String),
    Group(String),
    Role(String),
    Policy(PolicyKind, String),
}

/// The users and the schemas of ALTER DEFAULT PRIVILEGES.
type Creators = (Vec<String>, Vec<String>);

pub(super) fn parse(parser: &mut Parser) -> Result<Option<Grants>> {
    if parser.eat("SHOW GRANTS") {
        let on = parser.eat("ON").then(|| securable(parser)).transpose()?;
        let of = if parser.eat("FOR") || on.is_none() { Some(recipient(parser)?) } else { None };
        if parser.eat("FROM DATABASE") {
            check_database(&parser.name()?)?;
        }
        let limit = parser.eat("LIMIT").then(|| parser.parse_literal_uint().sql()).transpose()?;
        return Ok(Some(Grants::Show { on, of, limit }));
    }
    let creators = parser.eat("ALTER DEFAULT PRIVILEGES").then(|| creators(parser)).transpose()?;
    if parser.eat("GRANT") {
        granting(parser, creators, "TO").map(|it| Some(Grants::Grant(it)))
    } else if parser.eat("REVOKE") {
        granting(parser, creators, "FROM").map(|it| Some(Grants::Revoke(it)))
    } else if creators.is_some() {
        parser.unexpected("GRANT or REVOKE")
    } else {
        Ok(None)
    }
}

pub(super) fn recipient(parser: &mut Parser) -> Result<Recipient> {
    parser.refuse("a grant to ", &["IAM_ROLE", "NAMESPACE", "ACCOUNT"])?;
    let has_second_word = matches!(parser.peek_nth_token_ref(1).token, Token::Word(_));
    if parser.eat("PUBLIC") {
        Ok(Recipient::Public)
    } else if parser.eat("RLS POLICY") {
        parser.name().map(|name| Recipient::Policy(PolicyKind::Rows, name))
    } else if parser.eat("MASKING POLICY") {
        parser.name().map(|name| Recipient::Policy(PolicyKind::Masking, name))
    } else if has_second_word && parser.eat("GROUP") {
        user_name(parser).map(Recipient::Group)
    } else if has_second_word && parser.eat("ROLE") {
        role_name(parser).map(Recipient::Role)
    } else {
        user_name(parser).map(Recipient::User)
    }
}

fn creators(parser: &mut Parser) -> Result<Creators> {
    let (mut users, mut schemas) = (Vec::new(), Vec::new());
    loop {
        if parser.eat("FOR USER") {
            users.extend(parser.list(user_name)?);
        } else if parser.eat("IN SCHEMA") {
            schemas.extend(parser.list(Words::schema_name)?);
        } else {
            return Ok((users, schemas));
        }
    }
}

fn granting(parser: &mut Parser, creators: Option<Creators>, preposition: &str) -> Result<Granting> {
    let is_revoke = preposition == "FROM";
    let mut option = is_revoke && (parser.eat("GRANT OPTION FOR") || parser.eat("ADMIN OPTION FOR"));
    let mut gift = gift(parser, creators)?;
    parser.require(preposition)?;
    let recipients = parser.list(|parser| {
        let recipient = recipient(parser)?;
        option |= !is_revoke && (parser.eat("WITH GRANT OPTION") || parser.eat("WITH ADMIN OPTION"));
        Ok(recipient)
    })?;
    if let Gift::Privileges(uses, Securable::IamRoles(chains)) = &mut gift {
        if is_revoke && chains.iter().flatten().any(|chain| chain == DEFAULT_ROLE) {
            return Err(Error::unsupported("REVOKE ASSUMEROLE ON default, where grants on locations decide,"));
        }
        parser.require("FOR")?;
        parser.refuse("ASSUMEROLE FOR ", &["CREATE MODEL"])?;
        *uses = parser.list(wanted)?;
    }
    Ok(Granting { gift, recipients, option, cascade: is_revoke && parser.cascade() })
}

fn gift(parser: &mut Parser, creators: Option<Creators>) -> Result<Gift> {
    if creators.is_none() {
        parser.refuse("the system permission ", REFUSED_POWERS)?;
        if parser.sees("ROLE") {
            return parser.list(|parser| parser.require("ROLE").and_then(|()| role_name(parser))).map(Gift::Roles);
        } else if parser.eat("ASSUMEROLE ON") {
            return Ok(Gift::Privileges(Vec::new(), Securable::IamRoles(parser.list(iam_role)?)));
        } else if parser.eat("CREATE MODEL") {
            let usage = Wanted { privilege: Some(Privilege::Usage), columns: Vec::new() };
            return Ok(Gift::Privileges(vec![usage], Securable::Languages(vec![Language::Mlfunc])));
        } else if Power::iter().any(|power| parser.sees(&power.to_string())) {
            return parser.list(power).map(Gift::Powers);
        }
    }
    // Redshift takes these two for Postgres's sake, and they allow nothing.
    let listed =
        parser.list(|parser| (!parser.eat("RULE") && !parser.eat("TRIGGER")).then(|| wanted(parser)).transpose())?;
    let wanted: Vec<_> = listed.into_iter().flatten().collect();
    let on = if let Some((users, schemas)) = creators {
        parser.require("ON")?;
        Securable::Defaults { class: class(parser, false)?, users, schemas }
    } else if parser.eat("FOR") {
        scoped(parser)?
    } else if parser.eat("ON") {
        securable(parser)?
    } else if matches!(wanted[..], [Wanted { privilege: None, .. }]) {
        return Ok(Gift::Powers(Power::iter().collect()));
    } else {
        return parser.unexpected("ON");
    };
    Ok(Gift::Privileges(wanted, on))
}

fn power(parser: &mut Parser) -> Result<Power> {
    parser.refuse("the system permission ", REFUSED_POWERS)?;
    let power = Power::iter().find(|power| parser.eat(&power.to_string()));
    power.map_or_else(|| parser.unexpected("a system permission, such as CREATE USER"), Ok)
}

fn wanted(parser: &mut Parser) -> Result<Wanted> {
    let privilege = if parser.eat("ALL PRIVILEGES") || parser.eat("ALL") {
        None
    } else if parser.eat("TEMPORARY") {
        Some(Privilege::Temp)
    } else {
        let named = Privilege::iter().find(|privilege| parser.eat(&privilege.to_string()));
        Some(named.map_or_else(|| parser.unexpected("a privilege, such as SELECT"), Ok)?)
    };
    Ok(Wanted { privilege, columns: if parser.sees_bracket() { parser.bracketed(Words::name)? } else { Vec::new() } })
}

fn class(parser: &mut Parser, has_schemas: bool) -> Result<Class> {
    parser.refuse("a grant on ", &["LANGUAGES", "COPY JOBS", "TEMPLATES"])?;
    let classes = [
        ("TABLES", Class::Tables),
        ("FUNCTIONS", Class::Functions),
        ("PROCEDURES", Class::Procedures),
        ("SCHEMAS", Class::Schemas),
    ];
    let found = classes[..3 + usize::from(has_schemas)].iter().find(|(word, _)| parser.eat(word));
    found.map_or_else(|| parser.unexpected("TABLES, FUNCTIONS or PROCEDURES"), |(_, class)| Ok(*class))
}

fn scoped(parser: &mut Parser) -> Result<Securable> {
    let class = class(parser, true)?;
    parser.require("IN")?;
    let schema = (class != Class::Schemas && parser.eat("SCHEMA")).then(|| parser.schema_name()).transpose()?;
    if schema.is_none() || parser.sees("DATABASE") {
        parser.require("DATABASE")?;
        check_database(&parser.name()?)?;
    }
    Ok(Securable::Scoped(class, schema))
}

fn securable(parser: &mut Parser) -> Result<Securable> {
    // A table may have one of these words for its name.
    let ends_name =
        ["to", "from", "for"].iter().any(|word| super::tokens::is_word(&parser.peek_nth_token_ref(1).token, word))
            || !matches!(parser.peek_nth_token_ref(1).token, Token::Word(_) | Token::SingleQuotedString(_));
    if ends_name || parser.eat("TABLE") {
        return parser.list(Words::table_name).map(Securable::Relations);
    }
    parser.refuse("a grant on ", REFUSED_OBJECTS)?;
    if parser.eat("DATABASE") {
        parser.list(Words::name).map(Securable::Databases)
    } else if parser.eat("WORKGROUP") {
        parser.list(Words::name).map(Securable::Workgroups)
    } else if parser.eat("DATASHARE") {
        let message = "a grant on a datashare is not supported; give the consumer what SHOW DATASHARE POLICY prints";
        Err(Error::new(mayfly_catalog::SqlState::FEATURE_NOT_SUPPORTED, message))
    } else if parser.eat("LANGUAGE") {
        let language = |name: String| name.parse().map_err(|_| Error::unsupported(format!("LANGUAGE {name}")));
        parser.list(|parser| language(parser.name()?)).map(Securable::Languages)
    } else if parser.eat("SCHEMA") || parser.eat("EXTERNAL SCHEMA") {
        parser.list(Words::schema_name).map(Securable::Schemas)
    } else if parser.eat("FUNCTION") {
        parser.list(|parser| signature(parser, false)).map(Securable::Functions)
    } else if parser.eat("PROCEDURE") {
        parser.list(|parser| signature(parser, true)).map(Securable::Functions)
    } else if parser.eat("MODEL") {
        parser.list(Words::table_name).map(Securable::Models)
    } else if parser.eat("LOCATION") {
        parser.list(Words::string).map(Securable::Locations)
    } else if parser.eat("ALL") {
        let class = class(parser, false)?;
        parser.require("IN SCHEMA")?;
        Ok(Securable::AllIn(class, parser.list(Words::schema_name)?))
    } else {
        parser.list(Words::table_name).map(Securable::Relations)
    }
}

fn iam_role(parser: &mut Parser) -> Result<Option<String>> {
    if parser.eat("DEFAULT") {
        return Ok(Some(DEFAULT_ROLE.into()));
    }
    if parser.eat("ALL") { Ok(None) } else { parser.string().map(|chain| Some(chain.replace(' ', ""))) }
}
