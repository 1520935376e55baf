//! COPY JOB, and the COPY that creates a job.

use datafusion::sql::sqlparser::parser::Parser;
use mayfly_catalog::Result;
use serde::{Deserialize, Serialize};

use super::tokens::{check_stored, is_word, to_sql};
use super::words::Words;
use super::{Statement, client_copy};
use crate::copy::Copy;

#[derive(Clone, Debug, strum::IntoStaticStr, strum::VariantNames)]
pub enum CopyJob {
    /// `sql` is the COPY without its JOB clause.
    Create {
        name: String,
        is_auto: bool,
        copy: Box<Copy>,
        sql: String,
    },
    Alter {
        name: String,
        is_auto: Option<bool>,
    },
    Drop(String),
    /// Without a name, all of them.
    Show(Option<String>),
    Run(String, Selection),
}

/// The files that a run takes, besides the new ones.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    /// Those that were set aside.
    pub retry: bool,
    /// Those that were there before the job.
    pub existing: bool,
    /// It looks at no others, and so lists nothing.
    pub only: Option<Vec<String>>,
}

/// Parses what follows the word COPY.
pub(super) fn parse(parser: &mut Parser) -> Result<Statement> {
    let job = if parser.eat("JOB LIST") {
        CopyJob::Show(None)
    } else if parser.eat("JOB SHOW") {
        CopyJob::Show(Some(parser.name()?))
    } else if parser.eat("JOB DROP") {
        CopyJob::Drop(parser.name()?)
    } else if parser.eat("JOB ALTER") {
        let name = parser.name()?;
        let switches = [("AUTO ON", true), ("AUTO OFF", false)];
        CopyJob::Alter { name, is_auto: switches.into_iter().find_map(|(words, on)| parser.eat(words).then_some(on)) }
    } else if parser.eat("JOB RUN") {
        CopyJob::Run(parser.name()?, selection(parser)?)
    } else {
        return copy(parser);
    };
    Ok(Statement::CopyJob(job))
}

fn selection(parser: &mut Parser) -> Result<Selection> {
    let mut selection = Selection::default();
    loop {
        if parser.eat("RETRY") {
            selection.retry = true;
        } else if parser.eat("EXISTING") {
            selection.existing = true;
        } else if parser.eat("FILES") {
            selection.only.get_or_insert_default().extend(parser.bracketed(Words::string)?);
        } else {
            return Ok(selection);
        }
    }
}

fn copy(parser: &mut Parser) -> Result<Statement> {
    let start = parser.index() - 1;
    let mut copy = match client_copy::parse(parser)? {
        Statement::Copy(copy) => copy,
        other => return Ok(other),
    };
    let Some(job) = copy.job.take() else { return Ok(Statement::Copy(copy)) };
    let mut tokens: Vec<_> = (start..parser.index()).map(|index| parser.token_at(index)).collect();
    let is = |at: usize, word| tokens.get(at).is_some_and(|next| is_word(&next.token, word));
    if let Some(at) = (0..tokens.len()).rfind(|at| is(*at, "job") && is(at + 1, "create")) {
        let end = tokens.len().min(at + if is(at + 3, "auto") { 5 } else { 3 });
        tokens.drain(at..end);
    }
    let sql = check_stored(to_sql(tokens.into_iter()), "a job's COPY")?;
    Ok(Statement::CopyJob(CopyJob::Create { name: job.name, is_auto: job.auto, copy: Box::new(copy), sql }))
}
