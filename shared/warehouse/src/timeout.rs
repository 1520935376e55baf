//! Ending a statement that has run for too long, or has cost too much.

use std::time::Duration;

use mayfly_catalog::{Error, Progress, Result, SqlState};

const COMMIT_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The statements that get a session out of a limit that is too short have none.
pub(crate) fn limit_for(sql: &str, timeout: Option<Duration>) -> Option<Duration> {
    timeout.filter(|_| !starts_with(sql, &["set", "reset", "rollback", "abort"]))
}

pub(crate) fn starts_with(sql: &str, words: &[&str]) -> bool {
    let first = sql.trim_start().split(|next: char| !next.is_alphabetic()).next().unwrap_or_default();
    words.iter().any(|word| word.eq_ignore_ascii_case(first))
}

pub(crate) async fn after(limit: Option<Duration>) -> Error {
    match limit {
        Some(limit) => tokio::time::sleep(limit).await,
        None => std::future::pending().await,
    }
    timed_out()
}

/// Cancels `statement` when `stop` ends, but not while it commits, so that its error means that nothing was written.
pub(crate) async fn until<T>(
    stop: impl Future<Output = Error>,
    progress: &Progress,
    statement: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut reason = None;
    let expiry = async {
        let error = reason.insert(stop.await).clone();
        progress.cancel();
        while progress.is_committing() {
            tokio::time::sleep(COMMIT_POLL_INTERVAL).await;
        }
        error
    };
    let outcome = tokio::select! {
        biased;
        outcome = statement => outcome,
        error = expiry => Err(error),
    };
    outcome.map_err(|error| reason.filter(|_| error.state == SqlState::QUERY_CANCELED).unwrap_or(error))
}

pub(crate) fn timed_out() -> Error {
    Error::new(
        SqlState::QUERY_CANCELED,
        "canceling statement due to statement timeout; raise statement_timeout, or the workgroup's TIMEOUT, to let it run",
    )
}
