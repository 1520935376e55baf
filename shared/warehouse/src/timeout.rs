//! The setting `statement_timeout`.

use std::time::Duration;

use mayfly_catalog::{Error, Progress, Result, SqlState};

const COMMIT_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Cancels `statement` after `limit`, but not while it commits, so that a timeout always means that nothing was written.
pub(crate) async fn within<T>(
    limit: Option<Duration>,
    progress: &Progress,
    statement: impl Future<Output = Result<T>>,
) -> Result<T> {
    let Some(limit) = limit else { return statement.await };
    let expired = async {
        tokio::time::sleep(limit).await;
        while progress.is_committing() {
            tokio::time::sleep(COMMIT_POLL_INTERVAL).await;
        }
    };
    tokio::select! {
        biased;
        outcome = statement => outcome,
        () = expired => Err(timed_out()),
    }
}

pub(crate) fn timed_out() -> Error {
    Error::new(
        SqlState::QUERY_CANCELED,
        "canceling statement due to statement timeout; raise statement_timeout to let it run",
    )
}
