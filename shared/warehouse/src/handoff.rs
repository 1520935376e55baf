//! Giving one statement to a stack. It gets the SQL and the session, through the bucket that both use.

use std::sync::Arc;
use std::time::Duration;

use mayfly_catalog::Result;
use mayfly_dialect::copy::Source;
use mayfly_dialect::{Statement, in_quotes};

use crate::execution::{Executor, Invocation, Manner, RunId, Scheduler, Settings};
use crate::{RowSink, Session, Summary, Warehouse};

/// How soon a cancellation is passed on. Looking for one costs no request.
const CANCEL_INTERVAL: Duration = Duration::from_millis(50);
/// How often it checks that the run is not lost.
const LOOK_INTERVAL: Duration = Duration::from_secs(3);

impl Warehouse {
    /// Statements that fan out will run on this stack, whose warehouse this must be.
    pub fn with_stack(self, stack: Arc<dyn Scheduler>) -> Self {
        let options = crate::Options { auto_fanout: true, ..(*self.options).clone() };
        Self { stack: Some(stack), options: Arc::new(options), ..self }
    }

    /// The stack, unless the statement reads or writes this machine's files.
    pub(crate) fn stack_for(&self, sql: &str) -> Option<Arc<dyn Scheduler>> {
        let is_here = |path: &String| !path.starts_with("s3://");
        let is_local = || match mayfly_dialect::parse(sql) {
            Ok(Statement::Copy(copy)) => match &copy.source {
                Source::Files(prefix) => is_here(prefix),
                Source::Named(files) => files.iter().any(is_here),
                Source::Stdin => true,
            },
            Ok(Statement::Unload(unload)) => is_here(&unload.to),
            _ => false,
        };
        self.stack.clone().filter(|_| !is_local())
    }

    /// `before` is the session as the statement found it. A query's rows come back in a cursor, and so as they are.
    pub(crate) async fn hand_over(
        &self,
        stack: &dyn Scheduler,
        before: &Session,
        after: &mut Session,
        sql: &str,
        sink: &mut dyn RowSink,
    ) -> Result<Summary> {
        let (id, columns) = (RunId::random(), self.describe(before, sql, &[]).await?.columns);
        let (cursor, is_query) = (id.to_string(), !columns.is_empty());
        let declare =
            if is_query { format!("DECLARE {} CURSOR WITH HOLD FOR ", in_quotes(&cursor)) } else { "".into() };
        let settings = Settings { is_lasting: true, ..Settings::default() };
        let executor = || Executor::new(self, &settings, Invocation::lasting(settings.run));
        let (mut stopper, canceller, mut executor) = (Stopper(Some(executor()), id), executor(), executor());

        // The stack may commit at any moment, so only it can say that the statement was cancelled.
        self.progress.set_committing(!is_query && before.block.is_none());
        let manner = Manner { own_bytes: declare.len(), ..Manner::default() };
        executor.start(id, declare + sql, before, manner, stack).await?;
        let waiting = async {
            loop {
                match executor.outcome(id, LOOK_INTERVAL).await {
                    Ok(Some(ended)) => return Ok(ended),
                    Err(error) if !error.is_transient() => return Err(error),
                    _ => {}
                }
            }
        };
        let cancelling = async {
            while !self.progress.is_cancelled() || canceller.stop(id).await.is_err() {
                tokio::time::sleep(CANCEL_INTERVAL).await;
            }
            std::future::pending().await
        };
        let ended = tokio::select! { ended = waiting => ended?, never = cancelling => never };
        stopper.0 = None;

        let mut session = executor.session_after_statement(id, &ended).await?;
        after.last_copy_id = session.last_copy_id;
        let (mut summary, _) = ended.result?;
        if is_query {
            let fetched = session.fetch(self, &cursor, u64::MAX, Some(sink)).await;
            self.discard(session.cursors.remove(&cursor).into_iter().map(|cursor| cursor.folder).collect()).await;
            (summary.tag, summary.columns) = (format!("SELECT {}", fetched?), columns);
        }
        *after = session;
        Ok(summary)
    }
}

/// Stops a run that nobody waits for any more.
struct Stopper(Option<Executor>, RunId);

impl Drop for Stopper {
    fn drop(&mut self) {
        if let (Some(executor), id, Ok(runtime)) = (self.0.take(), self.1, tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { executor.stop(id).await });
        }
    }
}
