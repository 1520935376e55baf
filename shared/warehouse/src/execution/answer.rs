//! Reading a run: its status, and its results a page at a time.

use std::fmt;
use std::time::Duration;

use mayfly_catalog::{Error, Result, SqlState};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::executor::Executor;
use super::pages::{Fragment, PAGE_BYTES};
use super::run::{Ending, Record, Run, RunId};
use super::submit::cancelled;
use crate::bill::{Bill, Usage};
use crate::{ResultColumn, Stats, Summary, TransactionStatus};

/// Each costs a request, and they must all be read before the gateway gives up.
const STATEMENTS_PER_ANSWER: usize = 50;
const OVERHEAD_AGE: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub id: RunId,
    pub status: Status,
    pub results: Vec<Part>,
    /// What to ask for next. There is none once the run is over and everything has been read.
    pub next: Option<PageId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
    /// For the whole run, once it is over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bill: Option<Bill>,
    /// What to send with the next request, to stay in this session. One that nothing has changed yet has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<RunId>,
    /// The transaction that the run has left in the session, once it is over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transaction: Option<TransactionStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Running,
    Finished,
    Failed,
    Cancelled,
}

/// One page of one statement's result.
#[derive(Debug, Serialize, Deserialize)]
pub struct Part {
    pub statement: usize,
    pub tag: String,
    pub columns: Vec<ResultColumn>,
    pub rows: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fragment: Option<Fragment>,
    /// Whether the statement has further pages.
    pub more: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
    pub stats: Stats,
    pub bill: Bill,
}

/// Written `STATEMENT.PAGE`; both count from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct PageId {
    statement: usize,
    page: usize,
}

impl Executor {
    /// The run's status, and its results from `page` on.
    pub async fn read(mut self, id: RunId, page: PageId) -> Result<Answer> {
        let run = self.run(id);
        let outcome = self.wait(&run, Duration::ZERO).await?;
        let answer = self.answer(&run, outcome, page).await?;
        if let Some(payer) = self.payer.clone() {
            let usage = Usage { gateway_requests: 1, ..self.take_usage() };
            self.note_overhead(payer, usage);
            // A PUT costs more than a look at a run does.
            self.flush(if answer.next.is_none() { Duration::ZERO } else { OVERHEAD_AGE }).await;
        }
        Ok(answer)
    }

    pub(super) async fn answer(&self, run: &Run, mut outcome: Option<Record>, mut next: PageId) -> Result<Answer> {
        let mut answer = Answer::running(run.id);
        // How many statements have results, if that is known yet.
        let mut finished = usize::MAX;
        if let Some(Record { position, ending, warning, after, .. }) = &outcome {
            (answer.status, answer.error, finished) = match ending {
                Ending::Finished { .. } => (Status::Finished, None, position + 1),
                Ending::Failed(error) if *error == cancelled() => (Status::Cancelled, Some(error.clone()), *position),
                Ending::Failed(error) => (Status::Failed, Some(error.clone()), *position),
            };
            answer.bill = Some(self.warehouse.options.prices.bill(after.spent));
            answer.session = (!after.session.is_new()).then_some(run.id);
            (answer.transaction, answer.warning) = (after.session.transaction, warning.clone());
        }

        let mut bytes = 0;
        while next.statement < finished && answer.results.len() < STATEMENTS_PER_ANSWER {
            let record = match outcome.take_if(|outcome| outcome.position == next.statement) {
                Some(outcome) => Some(outcome),
                None if finished == usize::MAX => run.get(&Run::statement(next.statement)).await?,
                None => Some(run.read(&Run::statement(next.statement)).await?),
            };
            let Some(Record { ending: Ending::Finished { summary, pages }, bill, .. }) = record else { break };
            if next.page >= pages.count {
                return Err(no_such_page(next));
            }
            let (page, more) = (pages.read(run, next.page).await?, next.page + 1 < pages.count);
            let Summary { tag, columns, stats, notices } = summary;
            let (statement, rows, fragment) = (next.statement, page.rows, page.fragment);
            let part = Part { statement, tag, columns, rows, fragment, more, notices, stats, bill };
            bytes += serde_json::to_vec(&part).map_err(Error::internal)?.len();
            if bytes > PAGE_BYTES && !answer.results.is_empty() {
                break;
            }
            answer.results.push(part);
            if more {
                next.page += 1;
                break;
            }
            next = PageId { statement: statement + 1, page: 0 };
        }
        answer.next = (next.statement < finished).then_some(next);
        Ok(answer)
    }
}

impl Answer {
    pub(super) fn running(id: RunId) -> Self {
        let (status, next) = (Status::Running, Some(PageId::default()));
        let (results, error, bill, session, transaction, warning) = Default::default();
        Self { id, status, results, next, error, bill, session, transaction, warning }
    }
}

impl fmt::Display for PageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.statement, self.page)
    }
}

impl From<PageId> for String {
    fn from(page: PageId) -> Self {
        page.to_string()
    }
}

impl TryFrom<String> for PageId {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let parse = |(statement, page): (&str, &str)| {
            Some(Self { statement: statement.parse().ok()?, page: page.parse().ok()? })
        };
        text.split_once('.').and_then(parse).ok_or_else(|| no_such_page(format_args!("{text:.40}")))
    }
}

fn no_such_page(page: impl fmt::Display) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("there is no page \"{page}\"; use the \"next\" of an answer"))
}
