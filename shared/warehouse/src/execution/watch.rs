//! One attempt at a piece of work, which may be cut short.

use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use mayfly_catalog::{Error, Result, SqlState};
use tokio::task::JoinSet;

use super::cursor::Cursor;
use super::run::Run;
use crate::timeout::timed_out;

/// A look costs about a hundredth of what a function does in this time.
pub(super) const STOP_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) enum Attempt<T> {
    Done(T),
    /// It committed nothing, and would fail again.
    Failed(Error),
    /// It must not be tried again, but may have committed.
    Interrupted(Error),
    OutOfTime,
}

/// What may cut an attempt short.
#[derive(Clone, Copy)]
pub(super) struct Watch {
    pub deadline: Instant,
    /// Nobody can stop a run before its id has been given out.
    pub stoppable: bool,
}

impl Watch {
    /// For work on the cursor's statement.
    pub async fn over_statement<T: Send + 'static>(
        self,
        cursor: &Cursor<'_>,
        work: BoxFuture<'static, Result<T>>,
    ) -> Result<Attempt<T>> {
        match cursor.time_left() {
            None => self.over(&cursor.run, work).await,
            Some(Duration::ZERO) => Ok(Attempt::Interrupted(timed_out())),
            Some(left) => {
                let attempt = tokio::time::timeout(left, self.over(&cursor.run, work)).await;
                attempt.unwrap_or_else(|_| Ok(Attempt::Interrupted(timed_out())))
            }
        }
    }

    /// An error means that another try may succeed.
    pub async fn over<T: Send + 'static>(self, run: &Run, work: BoxFuture<'static, Result<T>>) -> Result<Attempt<T>> {
        if self.stoppable
            && let Some(reason) = run.stop_reason().await?
        {
            return Ok(Attempt::Interrupted(reason));
        }
        if Instant::now() >= self.deadline {
            return Ok(Attempt::OutOfTime);
        }
        // A task of its own has a big stack, cannot starve the timers here, and is aborted when the set is dropped.
        let mut task = JoinSet::new();
        task.spawn(work);
        let result = tokio::select! {
            Some(joined) = task.join_next() => joined.unwrap_or_else(|panic| Err(Error::internal(panic))),
            reason = run.stopped(), if self.stoppable => return Ok(Attempt::Interrupted(reason)),
            () = tokio::time::sleep_until(self.deadline.into()) => return Ok(Attempt::OutOfTime),
        };
        match result {
            Ok(value) => Ok(Attempt::Done(value)),
            Err(error) if error.is_transient() => Err(error),
            Err(error) if error.state == SqlState::STATEMENT_COMPLETION_UNKNOWN => {
                Err(Error::new(SqlState::IO_ERROR, "the write of the commit went unanswered"))
            }
            Err(error) if error.state == SqlState::INTERNAL_ERROR => Ok(Attempt::Interrupted(error)),
            Err(error) => Ok(Attempt::Failed(error)),
        }
    }
}
