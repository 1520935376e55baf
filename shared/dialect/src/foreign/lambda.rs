//! Redshift's protocol for functions in Lambda: a batch of rows goes as one JSON request, and as many values come back.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arrow::array::{ArrayRef, StringViewArray};
use chrono::{DateTime, Utc};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use mayfly_catalog::{Error, Function, Lambda, Result, SqlState, SqlType, aws};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};

use crate::types::Family;
use crate::{DATABASE, Environment, assign, to_text};

/// For each batch of rows that a partition has.
const CALLS_AT_ONCE: usize = 8;
/// Lambda takes 6 MB.
const MAX_ROW_BYTES: usize = 6_000_000;
/// No function runs for longer.
const CALL_TIMEOUT: Duration = Duration::from_secs(15 * 60 + 10);
const FIRST_PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Caller {
    lambda: Lambda,
    function: String,
    types: Vec<SqlType>,
    user: String,
    started: DateTime<Utc>,
    /// The statement's own, so that its thread is not held for longer.
    timeout: Option<Duration>,
}

#[derive(Deserialize)]
struct Answer<'a> {
    success: Option<bool>,
    error_msg: Option<serde_json::Value>,
    num_records: Option<usize>,
    #[serde(borrow)]
    results: Option<Vec<&'a RawValue>>,
}

impl Caller {
    pub fn new(function: &Function, lambda: &Lambda, types: Vec<SqlType>, environment: &Environment) -> Self {
        let timeout = environment.setting("statement_timeout").and_then(|it| it.parse().ok()).filter(|it| *it > 0);
        Self {
            lambda: lambda.clone(),
            function: format!("{}.{}", function.schema, function.name),
            types,
            user: environment.user.clone(),
            started: environment.statement_start,
            timeout: timeout.map(Duration::from_millis),
        }
    }

    pub fn call(&self, args: &[ArrayRef], count: usize, returns: SqlType) -> Result<ArrayRef> {
        let rows = self.rows(args, count)?;
        let calls = self.batches(&rows)?.into_iter().map(|batch| self.send(batch, returns));
        let values: Vec<_> = wait(stream::iter(calls).buffered(CALLS_AT_ONCE).try_concat())??;
        let texts: ArrayRef = Arc::new(StringViewArray::from_iter(values));
        assign(&texts, returns)
            .map_err(|bad| self.failed(format!("returned a value that does not fit: {}", bad.error.message)))
    }

    /// Each as a JSON array.
    fn rows(&self, args: &[ArrayRef], count: usize) -> Result<Vec<String>> {
        let mut rows = vec![Vec::new(); count];
        for (values, sql_type) in args.iter().zip(&self.types) {
            for (row, text) in rows.iter_mut().zip(to_text(values, *sql_type)?) {
                row.push(match text {
                    None => "null".into(),
                    Some(text) if *sql_type == SqlType::Boolean => (text == "t").to_string(),
                    Some(text) if *sql_type == SqlType::Super => text,
                    // NaN and the infinities are no numbers to JSON.
                    Some(text) if sql_type.is_number() && text.ends_with(|last: char| last.is_ascii_digit()) => text,
                    Some(text) => json!(text).to_string(),
                });
            }
        }
        Ok(rows.into_iter().map(|row| format!("[{}]", row.join(","))).collect())
    }

    fn batches<'r>(&self, mut rows: &'r [String]) -> Result<Vec<&'r [String]>> {
        let mut batches = Vec::new();
        while let Some(first) = rows.first() {
            if first.len() > MAX_ROW_BYTES {
                let message = format!(
                    "a row has {} bytes of arguments for {}, which Lambda cannot take",
                    first.len(),
                    self.function
                );
                return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
            }
            let mut bytes = self.request(&[]).len() + 20;
            let fits = |row: &&String| {
                bytes += row.len() + 1;
                bytes as u64 <= self.lambda.batch_bytes
            };
            let (batch, rest) =
                rows.split_at(rows.iter().take(self.lambda.batch_rows as usize).take_while(fits).count().max(1));
            batches.push(batch);
            rows = rest;
        }
        Ok(batches)
    }

    fn request(&self, rows: &[String]) -> String {
        let head = json!({
            "request_id": uuid::Uuid::new_v4(),
            "cluster": "mayfly",
            "user": self.user,
            "database": DATABASE,
            "external_function": self.function,
            "query_id": self.started.timestamp_micros(),
            "num_records": rows.len(),
        });
        format!("{},\"arguments\":[{}]}}", head.to_string().trim_end_matches('}'), rows.join(","))
    }

    fn send<'a>(&'a self, rows: &'a [String], returns: SqlType) -> BoxFuture<'a, Result<Vec<Option<String>>>> {
        Box::pin(async move {
            let reply = self.invoke(self.request(rows)).await?;
            let is_too_large = || String::from_utf8_lossy(&reply.body).contains("ResponseSizeTooLarge");
            match reply.status {
                200 if !reply.is_function_error => self.values(&reply.body, rows.len(), returns),
                200 if rows.len() > 1 && is_too_large() => {
                    let (first, second) = rows.split_at(rows.len() / 2);
                    Ok([self.send(first, returns).await?, self.send(second, returns).await?].concat())
                }
                200 => Err(self.failed(format!("failed: {}", reply.complaint()))),
                403 => Err(self.failed(format!(
                    "may not be called ({}); on a stack, name it in `mayfly deploy --lambdas`",
                    reply.complaint()
                ))),
                _ => Err(self.failed(format!("was not run: {}", reply.complaint()))),
            }
        })
    }

    /// Tries again while Lambda has no room.
    async fn invoke(&self, request: String) -> Result<aws::Reply> {
        let (mut pause, mut waited) = (FIRST_PAUSE, Duration::ZERO);
        loop {
            let left = self.timeout.map(|limit| (self.started + limit - Utc::now()).to_std().unwrap_or_default());
            let call = aws::invoke(&self.lambda.name, &self.lambda.authority, request.clone().into_bytes());
            let reply = match tokio::time::timeout(left.unwrap_or(CALL_TIMEOUT).min(CALL_TIMEOUT), call).await {
                Ok(reply) => reply.map_err(|error| self.failed(format!("was not reached: {}", error.message)))?,
                Err(_) => {
                    let message =
                        format!("canceling statement due to statement timeout; {} has not answered", self.function);
                    return Err(Error::new(SqlState::QUERY_CANCELED, message));
                }
            };
            waited += pause;
            if reply.status != 429 && reply.status < 500 || waited > Duration::from_millis(self.lambda.retry_ms) {
                return Ok(reply);
            }
            tokio::time::sleep(pause).await;
            pause = (2 * pause).min(40 * FIRST_PAUSE);
        }
    }

    fn values(&self, body: &[u8], count: usize, returns: SqlType) -> Result<Vec<Option<String>>> {
        // Most functions return their JSON as a string.
        let inner: Option<String> = serde_json::from_slice(body).ok();
        let answer: Answer = serde_json::from_slice(inner.as_ref().map_or(body, String::as_bytes))
            .map_err(|cause| self.failed(format!("did not return an object with \"results\": {cause}")))?;
        if answer.success == Some(false) {
            let said = answer.error_msg.map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned));
            return Err(self.failed(format!("failed: {}", said.as_deref().unwrap_or("it gave no error_msg"))));
        }
        let results = answer.results.ok_or_else(|| self.failed("returned no \"results\"".into()))?;
        if let Some(other) = [Some(results.len()), answer.num_records].into_iter().flatten().find(|it| *it != count) {
            return Err(self.failed(format!("returned {other} results for {count} rows")));
        }
        let value = |json: &RawValue| match json.get() {
            "null" => None,
            json if returns == SqlType::Super => Some(json.to_owned()),
            json => Some(serde_json::from_str(json).unwrap_or_else(|_| json.to_owned())),
        };
        Ok(results.into_iter().map(value).collect())
    }

    fn failed(&self, how: String) -> Error {
        let message = format!("the Lambda function \"{}\" of {} {how:.1000}", self.lambda.name, self.function);
        Error::new(SqlState::EXTERNAL_ROUTINE_EXCEPTION, message)
    }
}

/// An expression cannot await. Its calls have a runtime of their own, since all of the caller's threads may be waiting.
fn wait<T>(calls: impl Future<Output = T>) -> Result<T> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());
    let runtime = RUNTIME.as_ref().map_err(Error::internal)?;
    match Handle::try_current().map(|current| current.runtime_flavor()) {
        Ok(RuntimeFlavor::CurrentThread) => {
            Err(Error::internal("Lambda cannot be called on a runtime with one thread"))
        }
        _ => Ok(tokio::task::block_in_place(|| runtime.block_on(calls))),
    }
}
