//! The statement that a run has come to.

use std::time::Duration;

use chrono::{DateTime, Utc};
use mayfly_catalog::{Error, Result, SqlState};

use super::run::{Context, Ending, Manner, Record, Run, Script};
use crate::{Request, Session, split_script, timeout};

pub(super) struct Cursor<'a> {
    pub run: Run,
    pub position: usize,
    pub started: DateTime<Utc>,
    pub context: Context,
    /// What the state machine will yet be charged if the run ends here.
    pub closing_transitions: u64,
    pub manner: Manner,
    /// That of the statement's workgroup.
    pub timeout: Option<Duration>,
    statements: Vec<&'a str>,
}

impl<'a> Cursor<'a> {
    pub fn new(run: Run, script: &'a Script) -> Result<Self> {
        let statements = split_script(&script.sql)?;
        if statements.is_empty() {
            return Err(Error::new(SqlState::SYNTAX_ERROR, "\"sql\" holds no statement"));
        }
        let (started, context) = (script.submitted, script.before.clone());
        let manner = Manner { closes_session: script.is_direct || script.manner.closes_session, ..script.manner };
        Ok(Self { run, position: 0, started, context, closing_transitions: 0, manner, timeout: None, statements })
    }

    fn is_last(&self) -> bool {
        self.position + 1 >= self.statements.len()
    }

    pub fn goes_on_after(&self, ending: &Ending) -> bool {
        !self.is_last() && (self.manner.passes_failures || matches!(ending, Ending::Finished { .. }))
    }

    pub fn id(&self) -> String {
        format!("{}/{}", self.run.id, self.position)
    }

    pub fn request(&self) -> Request {
        Request { id: self.id(), base: Some(self.context.base), sql: self.statements[self.position].to_owned() }
    }

    pub fn shown_sql(&self) -> &str {
        self.statements[self.position].get(self.manner.own_bytes..).unwrap_or_default()
    }

    /// What `statement_timeout` and the workgroup leave to the statement.
    pub fn time_left(&self) -> Option<Duration> {
        let least = self.timeout.into_iter().chain(self.context.session.statement_timeout).min();
        let limit = timeout::limit_for(self.statements[self.position], least)?;
        Some(limit.saturating_sub((Utc::now() - self.started).to_std().unwrap_or_default()))
    }

    pub async fn session(&self) -> Result<Session> {
        self.context.session.load(&self.run).await
    }

    pub async fn save(&mut self, session: &Session) -> Result<()> {
        self.context.session.replace(&self.run, session).await
    }

    pub fn record_name(&self) -> String {
        if self.is_last() { Run::OUTCOME.into() } else { Run::statement(self.position) }
    }

    /// Moves past the current statement, given its record. Returns the outcome if the run is over.
    pub async fn pass(&mut self, record: Record) -> Result<Option<Record>> {
        if self.is_last() {
            return Ok(Some(record));
        }
        if !self.goes_on_after(&record.ending) {
            return self.run.create(Run::OUTCOME, record).await.map(Some);
        }
        (self.position, self.started, self.context) = (self.position + 1, Utc::now(), record.after);
        Ok(None)
    }
}
