//! CREATE, ALTER and DROP USER, access keys, tokens and SET SESSION AUTHORIZATION. No error here repeats a password.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::{Error, Result};

use super::words::Words;
use super::{Statement, statement};
use crate::error::syntax;
use crate::{IntoSql, MAX_NAME_BYTES};

#[derive(Debug, Clone, strum::IntoStaticStr, strum::VariantNames)]
pub enum Users {
    Create(String, Vec<UserOption>),
    Alter(String, Vec<UserOption>),
    Drop {
        names: Vec<String>,
        if_exists: bool,
    },
    CreateKey(NewCredential),
    DropKey(String),
    ShowKeys,
    CreateToken(NewCredential),
    DropToken(String),
    ShowTokens,
    /// SET SESSION AUTHORIZATION. `None` goes back to whoever logged in.
    Become(Option<String>),
}

#[derive(Debug, Clone)]
pub struct NewCredential {
    /// Only a token has one.
    pub name: Option<String>,
    /// `None` is the session's.
    pub user: Option<String>,
    pub valid_until: Option<String>,
}

#[derive(Debug, Clone)]
pub enum UserOption {
    /// `None` is DISABLE.
    Password(Option<String>),
    ValidUntil(String),
    Superuser(bool),
    CreateDb(bool),
    SeesAllLogs(bool),
    ConnectionLimit(Option<u32>),
    SessionTimeout(Option<u32>),
    Rename(String),
    InGroups(Vec<String>),
    /// As in [`Statement::Set`].
    Set(String, Option<String>),
}

pub(super) fn parse(parser: &mut Parser) -> Result<Option<Users>> {
    Ok(Some(if parser.eat("CREATE USER") {
        Users::Create(user_name(parser)?, options(parser, false)?)
    } else if parser.eat("ALTER USER") {
        Users::Alter(user_name(parser)?, options(parser, true)?)
    } else if parser.eat("DROP USER") {
        Users::Drop { if_exists: parser.eat("IF EXISTS"), names: parser.list(user_name)? }
    } else if parser.eat("CREATE ACCESS KEY") {
        Users::CreateKey(credential(parser, None)?)
    } else if parser.eat("DROP ACCESS KEY") {
        Users::DropKey(text(parser, "DROP ACCESS KEY")?)
    } else if parser.eat("SHOW ACCESS KEYS") {
        Users::ShowKeys
    } else if parser.eat("CREATE TOKEN") {
        let has_name = matches!(parser.peek_token_ref().token, Token::Word(_));
        let name = (has_name && !parser.sees("FOR") && !parser.sees("VALID UNTIL")).then(|| parser.name());
        Users::CreateToken(credential(parser, name.transpose()?)?)
    } else if parser.eat("DROP TOKEN") {
        Users::DropToken(text(parser, "DROP TOKEN")?)
    } else if parser.eat("SHOW TOKENS") {
        Users::ShowTokens
    } else if parser.eat("RESET SESSION AUTHORIZATION") {
        Users::Become(None)
    } else if parser.eat("SET SESSION AUTHORIZATION") || parser.eat("SET SESSION SESSION AUTHORIZATION") {
        Users::Become(if parser.eat("DEFAULT") { None } else { Some(parser.string().or_else(|_| user_name(parser))?) })
    } else {
        return Ok(None);
    }))
}

/// Unlike other names, it keeps its letter case in quotes.
pub(super) fn user_name(parser: &mut Parser) -> Result<String> {
    let quoted = match &parser.peek_token_ref().token {
        Token::Word(word) if word.quote_style.is_some() => word.value.clone(),
        _ => return parser.name(),
    };
    parser.advance_token();
    Ok(quoted[..quoted.floor_char_boundary(MAX_NAME_BYTES)].to_owned())
}

fn credential(parser: &mut Parser, name: Option<String>) -> Result<NewCredential> {
    let user = parser.eat("FOR").then(|| user_name(parser)).transpose()?;
    let valid_until = parser.eat("VALID UNTIL").then(|| text(parser, "VALID UNTIL")).transpose()?;
    Ok(NewCredential { name, user, valid_until })
}

fn options(parser: &mut Parser, altering: bool) -> Result<Vec<UserOption>> {
    parser.eat("WITH");
    let mut options = vec![option(parser, altering)?];
    while !matches!(parser.peek_token_ref().token, Token::EOF | Token::SemiColon) {
        let _ = parser.consume_token(&Token::Comma);
        options.push(option(parser, altering)?);
    }
    Ok(options)
}

fn option(parser: &mut Parser, altering: bool) -> Result<UserOption> {
    use UserOption::*;
    parser.refuse("a user with ", &["EXTERNALID"])?;
    let fixed = [
        ("PASSWORD DISABLE", Password(None)),
        ("CREATEUSER", Superuser(true)),
        ("NOCREATEUSER", Superuser(false)),
        ("CREATEDB", CreateDb(true)),
        ("NOCREATEDB", CreateDb(false)),
        ("SYSLOG ACCESS UNRESTRICTED", SeesAllLogs(true)),
        ("SYSLOG ACCESS RESTRICTED", SeesAllLogs(false)),
        ("CONNECTION LIMIT UNLIMITED", ConnectionLimit(None)),
        ("RESET SESSION TIMEOUT", SessionTimeout(None)),
    ];
    Ok(if let Some((_, option)) = fixed.into_iter().find(|(phrase, _)| parser.eat(phrase)) {
        option
    } else if parser.eat("PASSWORD") {
        Password(Some(text(parser, "PASSWORD")?))
    } else if parser.eat("VALID UNTIL") {
        ValidUntil(text(parser, "VALID UNTIL")?)
    } else if parser.eat("CONNECTION LIMIT") {
        ConnectionLimit(Some(number(parser)?))
    } else if parser.eat("SESSION TIMEOUT") {
        SessionTimeout(Some(number(parser)?))
    } else if !altering && parser.eat("IN GROUP") {
        InGroups(parser.list(user_name)?)
    } else if altering && parser.eat("RENAME TO") {
        Rename(user_name(parser)?)
    } else if altering && (parser.sees("SET") || parser.sees("RESET")) {
        match statement(parser)? {
            Statement::Set(all) if all.len() == 1 && !all[0].local => Set(all[0].name.clone(), all[0].value.clone()),
            _ => return Err(Error::unsupported("this form of SET in ALTER USER")),
        }
    } else {
        return Err(syntax("expected an option of the user, such as PASSWORD '...' or CREATEUSER"));
    })
}

fn text(parser: &mut Parser, after: &str) -> Result<String> {
    match parser.next_token().token {
        Token::SingleQuotedString(text) => Ok(text),
        _ => Err(syntax(format!("expected text in single quotes after {after}"))),
    }
}

fn number(parser: &mut Parser) -> Result<u32> {
    Ok(u32::try_from(parser.parse_literal_uint().sql()?).unwrap_or(u32::MAX))
}
