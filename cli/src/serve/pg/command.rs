//! The statements that concern the connection, and not only the session.

use mayfly_catalog::Result;
use mayfly_dialect::{Control, CopyOut, NameCase, Prepared, Statement};

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Empty,
    Begin,
    Commit,
    Rollback,
    CopyOut(Box<CopyOut>),
    /// Without a name, of all.
    Deallocate(Option<String>),
    Other,
}

const FIRST_WORDS: [&str; 8] = ["abort", "begin", "commit", "copy", "deallocate", "end", "rollback", "start"];

impl Command {
    /// `sql` starts with its first word, which spares most statements a parse.
    pub fn of(sql: &str) -> Result<Self> {
        let first = sql.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
        if !FIRST_WORDS.iter().any(|word| word.eq_ignore_ascii_case(first)) {
            return Ok(if sql.is_empty() { Self::Empty } else { Self::Other });
        }
        // The session folds the names of a COPY TO as it runs the query, if its settings say so.
        Ok(match mayfly_dialect::parse_as(sql, NameCase::Kept)? {
            Statement::Control(Control::Begin { .. }) => Self::Begin,
            Statement::Control(Control::Commit) => Self::Commit,
            Statement::Control(Control::Rollback) => Self::Rollback,
            Statement::CopyOut(copy) => Self::CopyOut(Box::new(copy)),
            Statement::Prepared(Prepared::Deallocate(name)) => Self::Deallocate(name),
            _ => Self::Other,
        })
    }
}
