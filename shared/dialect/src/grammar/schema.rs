//! CREATE SCHEMA and ALTER SCHEMA.

use datafusion::sql::sqlparser::parser::Parser;
use mayfly_catalog::Result;

use super::Statement;
use super::user::user_name;
use super::words::Words;

/// Whom something is given to.
#[derive(Debug, Clone)]
pub enum Owner {
    CurrentUser,
    Named(String),
}

#[derive(Debug, Clone)]
pub enum SchemaChange {
    Rename(String),
    Owner(Owner),
    /// QUOTA UNLIMITED, which every schema has.
    Nothing,
}

impl Owner {
    pub(super) fn parse(parser: &mut Parser) -> Result<Self> {
        if parser.eat("CURRENT_USER") || parser.eat("SESSION_USER") {
            return Ok(Self::CurrentUser);
        }
        user_name(parser).map(Self::Named)
    }
}

/// Reads what follows the words CREATE SCHEMA.
pub(super) fn create(parser: &mut Parser) -> Result<Statement> {
    let if_not_exists = parser.eat("IF NOT EXISTS");
    let name = (!parser.sees("AUTHORIZATION")).then(|| parser.schema_name()).transpose()?;
    let owner = if parser.eat("AUTHORIZATION") { Owner::parse(parser)? } else { Owner::CurrentUser };
    parser.eat("QUOTA UNLIMITED");
    parser.refuse("CREATE SCHEMA with ", &["QUOTA", "CREATE", "GRANT"])?;
    Ok(Statement::CreateSchema { name, if_not_exists, owner })
}

/// Reads what follows the words ALTER SCHEMA.
pub(super) fn alter(parser: &mut Parser) -> Result<Statement> {
    let name = parser.schema_name()?;
    let change = if parser.eat("RENAME TO") {
        SchemaChange::Rename(parser.name()?)
    } else if parser.eat("OWNER TO") {
        SchemaChange::Owner(Owner::parse(parser)?)
    } else if parser.eat("QUOTA UNLIMITED") {
        SchemaChange::Nothing
    } else {
        parser.refuse("ALTER SCHEMA ", &["QUOTA"])?;
        return parser.unexpected("RENAME TO or OWNER TO");
    };
    Ok(Statement::AlterSchema { name, change })
}
