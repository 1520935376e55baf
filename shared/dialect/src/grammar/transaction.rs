//! BEGIN, COMMIT, ROLLBACK, savepoints, SET TRANSACTION and LOCK.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::Result;

use super::Statement;
use super::words::Words;

/// `read_only` is `None` if the statement does not say.
#[derive(Debug, Clone, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
pub enum Control {
    Begin { read_only: Option<bool> },
    Set { read_only: Option<bool> },
    Commit,
    Rollback,
    Savepoint(SavepointVerb, String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SavepointVerb {
    Make,
    Release,
    RollBack,
}

/// `None` if another kind of statement comes next.
pub(super) fn parse(parser: &mut Parser) -> Result<Option<Statement>> {
    let mut opens = |words: &[&str]| {
        let seen = words.iter().any(|word| parser.eat(word));
        _ = seen && (parser.eat("WORK") || parser.eat("TRANSACTION"));
        seen
    };
    let control = if opens(&["BEGIN", "START TRANSACTION"]) {
        Control::Begin { read_only: modes(parser)? }
    } else if opens(&["COMMIT", "END"]) {
        parser.refuse("COMMIT ", &["AND CHAIN", "PREPARED"])?;
        Control::Commit
    } else if opens(&["ROLLBACK", "ABORT"]) {
        parser.refuse("ROLLBACK ", &["AND CHAIN", "PREPARED"])?;
        if parser.eat("TO") { savepoint(parser, SavepointVerb::RollBack)? } else { Control::Rollback }
    } else if parser.eat("SAVEPOINT") {
        Control::Savepoint(SavepointVerb::Make, parser.name()?)
    } else if parser.eat("RELEASE") {
        savepoint(parser, SavepointVerb::Release)?
    } else if ["SET TRANSACTION", "SET LOCAL TRANSACTION", "SET SESSION TRANSACTION"]
        .iter()
        .any(|words| parser.eat(words))
    {
        Control::Set { read_only: modes(parser)? }
    } else if parser.eat("LOCK") {
        return lock(parser).map(Some);
    } else {
        return Ok(None);
    };
    Ok(Some(Statement::Control(control)))
}

fn savepoint(parser: &mut Parser, verb: SavepointVerb) -> Result<Control> {
    parser.eat("SAVEPOINT");
    Ok(Control::Savepoint(verb, parser.name()?))
}

pub(super) fn modes(parser: &mut Parser) -> Result<Option<bool>> {
    let mut read_only = None;
    loop {
        if parser.eat("ISOLATION LEVEL") {
            // As in Redshift, each is served as the strictest.
            let levels = ["SERIALIZABLE", "REPEATABLE READ", "READ COMMITTED", "READ UNCOMMITTED"];
            if !levels.iter().any(|level| parser.eat(level)) {
                return parser.unexpected("an isolation level");
            }
        } else if parser.eat("READ ONLY") {
            read_only = Some(true);
        } else if parser.eat("READ WRITE") {
            read_only = Some(false);
        } else {
            return Ok(read_only);
        }
        _ = parser.consume_token(&Token::Comma);
    }
}

fn lock(parser: &mut Parser) -> Result<Statement> {
    parser.eat("TABLE");
    let names = parser.list(Words::table_name)?;
    _ = parser.eat("IN ACCESS EXCLUSIVE MODE") || parser.eat("IN EXCLUSIVE MODE");
    parser.refuse("LOCK with ", &["IN", "NOWAIT"])?;
    Ok(Statement::Lock(names))
}
