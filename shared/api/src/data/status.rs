//! DescribeStatement, ListStatements and CancelStatement.

use std::time::Duration;

use mayfly_warehouse::execution::{Ended, RunId};
use serde::Deserialize;
use serde_json::{Value, json};

use super::fault::{Result, invalid};
use super::index::{Kind, Listing};
use super::request::Request;
use super::{Call, joined, patience, seconds};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct About {
    pub id: String,
    pub wait_time_seconds: Option<u64>,
    pub next_token: Option<String>,
}

/// How far a request has come.
pub(super) struct Progress {
    /// The statement that has failed, or else its last.
    pub outcome: Option<Ended>,
    /// Those of a batch that have ended, from its first.
    pub batch: Vec<Ended>,
}

impl Call<'_> {
    pub(super) async fn describe_statement(&mut self, about: About) -> Result<Value> {
        let (request, index) = self.find(&about.id).await?;
        let progress = self.progress(&request, patience(about.wait_time_seconds)).await?;
        let of_batch = |index: usize| {
            let own = json!({
                "Id": format!("{}:{}", request.id, index + 1),
                "CreatedAt": seconds(request.created),
                "QueryString": request.batch()[index],
            });
            joined(own, progress.of_batch(index))
        };
        let whole = joined(listed(&request), json!({"ExecutionMode": request.asked.execution_mode}));
        Ok(match index {
            Some(index) => joined(whole, of_batch(index)),
            None => {
                let batch = request.asked.sqls.as_ref().map(|batch| (0..batch.len()).map(of_batch).collect::<Vec<_>>());
                joined(joined(whole, progress.summary()), json!({"SubStatements": batch}))
            }
        })
    }

    pub(super) async fn cancel(&mut self, about: About) -> Result<Value> {
        let (request, _) = self.find(&about.id).await?;
        if self.executor.outcome(request.id, Duration::ZERO).await?.is_some() {
            return Err(invalid("the statement has ended already"));
        }
        self.executor.stop(request.id).await?;
        Ok(json!({"Status": true}))
    }

    pub(super) async fn list_statements(&mut self, listing: Listing) -> Result<Value> {
        let (statements, next) = self.list(Kind::Statement, &listing).await?;
        Ok(json!({"Statements": statements, "NextToken": next}))
    }

    pub(super) async fn listed_statement(&mut self, id: RunId, listing: &Listing) -> Result<Option<Value>> {
        let is_wanted = |request: &Request| {
            let name = request.asked.statement_name.as_deref().unwrap_or_default();
            request.asked.target.matches(&listing.target)
                && name.starts_with(listing.statement_name.as_deref().unwrap_or_default())
        };
        let Some(request) = self.request(id).await?.filter(is_wanted) else { return Ok(None) };
        let state = self.progress(&request, Duration::ZERO).await?.summary();
        let own = json!({
            "Status": state["Status"],
            "UpdatedAt": state["UpdatedAt"],
            "QueryStrings": request.asked.sqls,
            "IsBatchStatement": request.asked.sqls.is_some(),
            "StatementName": request.asked.statement_name,
        });
        let wanted = listing.status.as_deref().unwrap_or("FINISHED");
        Ok((wanted == "ALL" || state["Status"] == wanted).then(|| joined(listed(&request), own)))
    }

    pub(super) async fn progress(&mut self, request: &Request, patience: Duration) -> Result<Progress> {
        let (mut outcome, mut batch) = (self.executor.outcome(request.id, patience).await?, Vec::new());
        for &position in request.positions.iter().take(request.batch().len()) {
            let ended = match outcome.as_ref().filter(|outcome| outcome.position == position) {
                Some(outcome) => Some(outcome.clone()),
                None => self.executor.statement(request.id, position).await?,
            };
            let Some(ended) = ended else { break };
            batch.push(ended);
        }
        if let Some((ended, &last)) = outcome.as_ref().zip(request.positions.last())
            && ended.result.is_ok()
            && ended.position > last
        {
            outcome = self.executor.statement(request.id, last).await?;
        }
        Ok(Progress { outcome, batch })
    }
}

impl Progress {
    /// A batch has failed if any of its statements has.
    pub fn summary(&self) -> Value {
        let Some(outcome) = &self.outcome else { return unended("STARTED") };
        if self.batch.is_empty() {
            return ended(outcome);
        }
        let summaries = || self.batch.iter().filter_map(|it| Some(&it.result.as_ref().ok()?.0));
        let totals = json!({
            "UpdatedAt": seconds(outcome.time),
            "Duration": nanoseconds(summaries().map(|summary| summary.stats.elapsed_ms).sum()),
            "HasResultSet": summaries().any(|summary| !summary.columns.is_empty()),
            "ResultRows": -1,
            "ResultSize": -1,
        });
        joined(ended(self.batch.iter().find(|it| it.result.is_err()).unwrap_or(outcome)), totals)
    }

    fn of_batch(&self, index: usize) -> Value {
        match self.batch.get(index) {
            Some(statement) => ended(statement),
            None if self.outcome.is_some() => {
                joined(unended("ABORTED"), json!({"Error": "an earlier statement failed"}))
            }
            None => unended(if index == self.batch.len() { "STARTED" } else { "SUBMITTED" }),
        }
    }
}

fn listed(request: &Request) -> Value {
    let asked = &request.asked;
    let own = json!({
        "UpdatedAt": seconds(request.created),
        "QueryString": asked.sql,
        "QueryParameters": asked.parameters,
        "ResultFormat": asked.result_format,
    });
    joined(request.heading(), own)
}

fn ended(statement: &Ended) -> Value {
    let own = match &statement.result {
        Ok((summary, pages)) => {
            let counted = summary.tag.rsplit(' ').next().and_then(|count| count.parse().ok());
            json!({
                "Status": "FINISHED",
                "Duration": nanoseconds(summary.stats.elapsed_ms),
                "HasResultSet": !summary.columns.is_empty(),
                "ResultRows": counted.unwrap_or(pages.rows),
                "ResultSize": pages.bytes,
            })
        }
        Err(_) if statement.is_cancelled() => unended("ABORTED"),
        Err(error) => joined(unended("FAILED"), json!({"Error": format!("ERROR: {}", error.message)})),
    };
    joined(own, json!({"UpdatedAt": seconds(statement.time)}))
}

/// The model's -1 is for a number that is not known.
fn unended(status: &str) -> Value {
    json!({"Status": status, "Duration": -1, "HasResultSet": false, "ResultRows": -1, "ResultSize": -1})
}

fn nanoseconds(ms: f64) -> u64 {
    (ms * 1e6) as u64
}
