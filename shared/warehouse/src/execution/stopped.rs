//! An execution that is stopped from outside, times out or breaks down has no step left to stop its workers.
//! EventBridge tells us of it.

use chrono::{DateTime, Utc};
use mayfly_catalog::{Error, Result, SqlState};
use serde::Deserialize;
use serde_json::Value;

use super::cursor::Cursor;
use super::executor::Executor;
use super::machine::Given;
use super::run::{Run, RunId, Script};
use super::submit::cancelled;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Execution {
    execution_arn: String,
    start_date: Time,
    status: String,
    /// JSON text. A long one is left out, and only SQL is that long.
    #[serde(default)]
    input: Value,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Time {
    Aws(#[serde(with = "chrono::serde::ts_milliseconds")] DateTime<Utc>),
    LocalStack(DateTime<Utc>),
}

impl Executor {
    /// Takes the detail of the event. May be repeated.
    pub(super) async fn end_stopped(mut self, detail: &Value) -> Result<()> {
        let Execution { execution_arn, start_date: Time::Aws(started) | Time::LocalStack(started), status, input } =
            Execution::deserialize(detail).map_err(Error::internal)?;
        let run = self.run(match serde_json::from_str(input.as_str().unwrap_or_default()) {
            Ok(Given::Stored { id, .. }) => id,
            _ => RunId::of_execution(&execution_arn, started),
        });
        // Most executions that fail have recorded why.
        if run.store.get(&run.key(Run::OUTCOME)).await?.is_some() {
            return Ok(());
        }
        let reason = match status.as_str() {
            "ABORTED" => cancelled(),
            "TIMED_OUT" => self.run_too_long(),
            _ => Error::new(SqlState::SYSTEM_ERROR, "the execution ended before its statement; see its history"),
        };
        // Its first step may not have stored the script yet.
        let reason = run.stop(reason).await?;
        let Some(script) = run.get::<Script>(Run::SCRIPT).await? else { return Ok(()) };
        let Ok(mut cursor) = Cursor::new(run, &script) else { return Ok(()) };
        if self.resume(&mut cursor, 0).await?.is_none() {
            self.recover_usage(&mut cursor).await?;
            self.abandon(&mut cursor, reason).await?;
        }
        Ok(())
    }
}
