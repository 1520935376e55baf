//! CREATE, ALTER, DROP, SHOW, EXECUTE and CANCEL PIPELINE, which Redshift lacks.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::{Error, Result, SqlState};
use serde::{Deserialize, Serialize};

use super::tokens::{check_stored, stored_since};
use super::words::Words;
use crate::error::syntax;
use crate::{IntoSql, TableName};

const MAX_LATENESS_DAYS: u64 = 366;

#[derive(Clone, Debug, strum::IntoStaticStr, strum::VariantNames)]
pub enum PipelineStatement {
    Create(CreatePipeline),
    Alter {
        name: String,
        is_paused: bool,
    },
    Drop {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    /// Without a name, a list of all.
    Show(Option<String>),
    Execute(String, Execution),
    Cancel(String),
}

#[derive(Clone, Debug, Default)]
pub struct CreatePipeline {
    pub name: String,
    pub or_replace: bool,
    pub schedule: Option<String>,
    pub zone: Option<String>,
    pub after: Vec<String>,
    pub loads: String,
    /// Each with the condition that some row must meet.
    pub requires: Vec<(TableName, Option<String>)>,
    pub late_after_seconds: Option<u64>,
    pub sql: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Execution {
    /// The run's, as it was written.
    pub time: Option<String>,
    pub wish: Wish,
    pub force: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Wish {
    #[default]
    Run,
    Resume,
    Repeat,
    /// Only what the timer would do now.
    IfDue,
}

/// `None` if another kind of statement comes next.
pub(super) fn parse(parser: &mut Parser) -> Result<Option<PipelineStatement>> {
    // A prepared statement may be named "pipeline".
    let has_name = matches!(parser.peek_nth_token_ref(2).token, Token::Word(_));
    let or_replace = parser.eat("CREATE OR REPLACE PIPELINE");
    Ok(Some(if or_replace || parser.eat("CREATE PIPELINE") {
        PipelineStatement::Create(create(parser, or_replace)?)
    } else if parser.eat("ALTER PIPELINE") {
        let (name, is_paused) = (parser.name()?, parser.eat("PAUSE"));
        if !is_paused && !parser.eat("RESUME") {
            return parser.unexpected("PAUSE or RESUME (CREATE OR REPLACE PIPELINE changes the rest)");
        }
        PipelineStatement::Alter { name, is_paused }
    } else if parser.eat("DROP PIPELINE") {
        PipelineStatement::Drop { if_exists: parser.eat("IF EXISTS"), name: parser.name()?, cascade: parser.cascade() }
    } else if parser.eat("SHOW PIPELINES") {
        PipelineStatement::Show(None)
    } else if parser.eat("SHOW PIPELINE") {
        PipelineStatement::Show(Some(parser.name()?))
    } else if parser.eat("CANCEL PIPELINE") {
        PipelineStatement::Cancel(parser.name()?)
    } else if has_name && parser.eat("EXECUTE PIPELINE") {
        PipelineStatement::Execute(parser.name()?, execution(parser)?)
    } else {
        return Ok(None);
    }))
}

fn execution(parser: &mut Parser) -> Result<Execution> {
    if parser.eat("IF DUE") {
        return Ok(Execution { wish: Wish::IfDue, ..Execution::default() });
    }
    let time = (parser.eat("FOR TIMESTAMP") || parser.eat("FOR")).then(|| parser.string()).transpose()?;
    let wishes = [("RESUME", Wish::Resume), ("REPEAT", Wish::Repeat)];
    let wish = wishes.into_iter().find_map(|(word, wish)| parser.eat(word).then_some(wish)).unwrap_or_default();
    Ok(Execution { time, wish, force: parser.eat("FORCE") })
}

fn create(parser: &mut Parser, or_replace: bool) -> Result<CreatePipeline> {
    const CLAUSES: [&str; 7] = ["SCHEDULE", "TIMEZONE", "AFTER", "LOAD", "REQUIRE", "LATE AFTER", "AS"];
    let mut pipeline = CreatePipeline { name: parser.name()?, or_replace, ..CreatePipeline::default() };
    let mut given = Vec::new();
    while !matches!(parser.peek_token_ref().token, Token::EOF | Token::SemiColon) {
        let Some(clause) = CLAUSES.into_iter().find(|clause| parser.eat(clause)) else {
            return parser.unexpected("SCHEDULE, TIMEZONE, AFTER, LOAD, REQUIRE, LATE AFTER or AS");
        };
        if given.contains(&clause) {
            return Err(syntax(format!("CREATE PIPELINE has {clause} twice")));
        }
        given.push(clause);
        match clause {
            "SCHEDULE" => pipeline.schedule = Some(parser.string()?),
            "TIMEZONE" => pipeline.zone = Some(parser.string()?),
            "AFTER" => pipeline.after = parser.list(Words::name)?,
            "LOAD" => pipeline.loads = check_stored(parser.string()?, "a pipeline's LOAD")?,
            "REQUIRE" => pipeline.requires = parser.list(requirement)?,
            "LATE AFTER" => pipeline.late_after_seconds = Some(seconds(parser)?),
            _ => pipeline.sql = check_stored(parser.string()?, "a pipeline's SQL")?,
        }
    }
    if pipeline.schedule.is_some() && !pipeline.after.is_empty() {
        return Err(syntax("a pipeline cannot have both SCHEDULE and AFTER; REQUIRE the other pipelines' tables"));
    }
    Ok(pipeline)
}

fn requirement(parser: &mut Parser) -> Result<(TableName, Option<String>)> {
    let table = parser.table_name()?;
    if !parser.eat("WHERE") {
        return Ok((table, None));
    }
    let start = parser.index();
    parser.parse_expr().sql()?;
    Ok((table, Some(stored_since(parser, start, "a condition")?)))
}

fn seconds(parser: &mut Parser) -> Result<u64> {
    match parser.seconds()? {
        seconds if (1..=MAX_LATENESS_DAYS * 24 * 3600).contains(&seconds) => Ok(seconds),
        _ => {
            let message = format!("LATE AFTER takes from 1 second to {MAX_LATENESS_DAYS} days");
            Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message))
        }
    }
}
