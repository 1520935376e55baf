//! The options with which a statement reaches a bucket: REGION, IAM_ROLE, CREDENTIALS and keys.
//!
//! A string here may be a secret, so no error repeats one.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use mayfly_catalog::{Authority, Credentials, Error, Keys, Result, SqlState};

use crate::copy::string;

/// Redshift's limit on a chain.
const MAX_ROLES: usize = 10;

/// Parses the value of the option `name`, which is in capitals. False if that is none of these options.
pub(crate) fn option(parser: &mut Parser, name: &str, authority: &mut Authority) -> Result<bool> {
    let credentials = &mut authority.credentials;
    match name {
        "REGION" => authority.region = Some(string(parser, name)?),
        "IAM_ROLE" if parser.parse_keyword(Keyword::DEFAULT) => {}
        "IAM_ROLE" => set_roles(credentials, &string(parser, name)?)?,
        "ACCESS_KEY_ID" => keys(credentials)?.id = string(parser, name)?,
        "SECRET_ACCESS_KEY" => keys(credentials)?.secret = string(parser, name)?,
        "SESSION_TOKEN" => keys(credentials)?.token = Some(string(parser, name)?),
        "CREDENTIALS" => set_arguments(credentials, &string(parser, name)?)?,
        _ => return Ok(false),
    }
    Ok(true)
}

/// CREDENTIALS 'name=value;name=value'
fn set_arguments(credentials: &mut Credentials, arguments: &str) -> Result<()> {
    for argument in arguments.split(';').map(str::trim).filter(|argument| !argument.is_empty()) {
        let (name, value) = argument.split_once('=').unwrap_or_default();
        match name.to_ascii_lowercase().as_str() {
            "aws_iam_role" => set_roles(credentials, value)?,
            "aws_access_key_id" => keys(credentials)?.id = value.into(),
            "aws_secret_access_key" => keys(credentials)?.secret = value.into(),
            "token" => keys(credentials)?.token = Some(value.into()),
            "master_symmetric_key" => return Err(Error::unsupported("CREDENTIALS with master_symmetric_key")),
            _ => {
                return Err(invalid(
                    "CREDENTIALS takes aws_iam_role=, or aws_access_key_id= and aws_secret_access_key=",
                ));
            }
        }
    }
    Ok(())
}

fn set_roles(credentials: &mut Credentials, chain: &str) -> Result<()> {
    if *credentials != Credentials::Own {
        return Err(two_kinds());
    }
    if chain.eq_ignore_ascii_case("default") {
        return Ok(());
    }
    if chain.eq_ignore_ascii_case("session") {
        return Err(Error::unsupported("IAM_ROLE 'SESSION'"));
    }
    let roles: Vec<String> = chain.split(',').map(|role| role.trim().to_owned()).collect();
    if roles.len() > MAX_ROLES || !roles.iter().all(|role| role.starts_with("arn:")) {
        return Err(invalid(&format!("IAM_ROLE takes default, or up to {MAX_ROLES} ARNs with commas between them")));
    }
    *credentials = Credentials::Roles(roles);
    Ok(())
}

fn keys(credentials: &mut Credentials) -> Result<&mut Keys> {
    if *credentials == Credentials::Own {
        *credentials = Credentials::Keys(Keys::default());
    }
    if let Credentials::Keys(keys) = credentials { Ok(keys) } else { Err(two_kinds()) }
}

fn two_kinds() -> Error {
    invalid("give either one IAM_ROLE or access keys")
}

fn invalid(message: &str) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}
