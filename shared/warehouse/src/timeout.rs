//! The setting `statement_timeout`.

use std::time::Duration;

use mayfly_catalog::{Error, Progress, Result, SqlState};

const COMMIT_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The statements that get a session out of a limit that is too short have none.
pub(crate) fn limit_for(sql: &str, timeout: Option<Duration>) -> Option<Duration> {
    let first = sql.trim_start().split(|next: char| !next.is_alphabetic()).next().unwrap_or_default();
    timeout.filter(|_| !["set", "reset", "rollback", "abort"].iter().any(|word| word.eq_ignore_ascii_case(first)))
}

/// Cancels `statement` after `limit`, but not while it commits, so that a timeout always means that nothing was written.
pub(crate) async fn within<T>(
    limit: Option<Duration>,
    progress: &Progress,
    statement: impl Future<Output = Result<T>>,
) -> Result<T> {
    let Some(limit) = limit else { return statement.await };
    let mut has_expired = false;
    let expiry = async {
        tokio::time::sleep(limit).await;
        has_expired = true;
        progress.cancel();
        while progress.is_committing() {
            tokio::time::sleep(COMMIT_POLL_INTERVAL).await;
        }
    };
    let outcome = tokio::select! {
        biased;
        outcome = statement => outcome,
        () = expiry => Err(timed_out()),
    };
    outcome.map_err(|error| if has_expired && error.state == SqlState::QUERY_CANCELED { timed_out() } else { error })
}

pub(crate) fn timed_out() -> Error {
    Error::new(
        SqlState::QUERY_CANCELED,
        "canceling statement due to statement timeout; raise statement_timeout to let it run",
    )
}
