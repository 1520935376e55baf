//! An invocation's part in its statements' accounts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use mayfly_catalog::{Error, Requests, Result, Snapshot};

use super::cursor::Cursor;
use super::executor::Executor;
use super::run::Ending;
use crate::bill::{Bill, Usage};
use crate::journal::{Deed, Entry, Payer};
use crate::tab::{Marks, Tab};
use crate::workgroups::has_board;

/// What a run's last step knew that the statement at some position had used.
const SPENT: &str = "spent.json";
/// A statement that has cost less does not pay for a PUT after each wave.
const NOTEWORTHY_USD: f64 = 0.001;

impl Executor {
    /// Bills the tries of this state that crashed. They took the time since it was `entered`, less the pauses between
    /// them, which start at a second and double. Tries that were throttled took none, and have pauses no longer.
    pub fn after_tries(mut self, retries: u64, entered: DateTime<Utc>) -> Self {
        let waited =
            (Utc::now() - entered).to_std().unwrap_or_default().saturating_sub(self.invocation.started.elapsed());
        let lost = waited.saturating_sub(Duration::from_secs((1 << retries.min(20)) - 1));
        if retries > 0 && !lost.is_zero() {
            self.usage +=
                Usage { invocations: retries, ..Usage::of_work(self.settings.function, lost, Requests::default()) };
        }
        self
    }

    /// That of the cursor's statement. `newest` saves a request.
    pub(super) async fn tab(&mut self, cursor: &mut Cursor<'_>, newest: Option<&Snapshot>) -> Result<Arc<Tab>> {
        if let Some(tab) = &self.warehouse.tab {
            return Ok(tab.clone());
        }
        let (payer, is_lasting) = (cursor.context.session.payer.clone(), self.settings.is_lasting);
        let open = async {
            let newest = if let Some(newest) = newest { newest } else { &self.warehouse.catalog.snapshot().await? };
            Tab::open(cursor.id(), payer.clone(), Some(newest), is_lasting).await
        };
        let tab = match open.await {
            // The statement will fail in the same way, which must be recorded.
            Err(error) if !error.is_transient() => Tab::open(cursor.id(), payer.clone(), None, is_lasting).await?,
            tab => tab?,
        };
        tab.mark(|marks| *marks = std::mem::take(&mut self.marks));
        (cursor.timeout, self.payer) = (tab.timeout(None), Some(payer));
        Ok(self.warehouse.tab.insert(tab).clone())
    }

    /// For the statement's next step.
    pub(super) fn marks(&self) -> Marks {
        self.warehouse.tab.as_ref().map_or(self.marks, |tab| tab.marks())
    }

    /// What the current statement has cost so far.
    pub(super) fn spent_usd(&self) -> f64 {
        let mut usage = self.unmeasured(Instant::now(), self.warehouse.store().requests());
        usage += self.usage;
        self.warehouse.options.prices.bill(usage).cost_usd
    }

    /// The time and the requests since they were last taken. A server's waiting in a queue costs nothing.
    pub(super) fn unmeasured(&self, now: Instant, requests: Requests) -> Usage {
        let (then, earlier) = self.measured;
        let free = if self.settings.is_lasting { self.marks().queue_time() } else { Duration::ZERO };
        let requests = Requests { gets: requests.gets - earlier.gets, puts: requests.puts - earlier.puts };
        Usage::of_work(self.settings.function, (now - then).saturating_sub(free), requests)
    }

    /// The requests of [`Self::close_tab`].
    pub(super) fn closing_usage(&self, tab: &Tab) -> Usage {
        let board = u64::from(has_board(&tab.workgroup) && tab.marks().has_entered);
        Usage { s3_gets: board, s3_puts: board + u64::from(!self.settings.is_lasting), ..Usage::default() }
    }

    /// It may be repeated, and must not come after the statement's record, which stops all repetition.
    pub(super) async fn close_tab(&self, tab: &Tab, cursor: &Cursor<'_>, ending: &Ending, bill: Bill) {
        let outcome = match ending {
            Ending::Finished { summary, .. } => Ok(summary),
            Ending::Failed(error) => Err(error),
        };
        self.warehouse.note(tab.entry(cursor.shown_sql(), cursor.started, outcome, bill));
        tokio::join!(self.warehouse.settle(bill.cost_usd), self.flush(Duration::ZERO));
    }

    /// A function may be frozen or ended at any time after its answer. A server stores its journal by itself.
    pub(super) async fn flush(&self, age: Duration) {
        if !self.settings.is_lasting {
            self.warehouse.flush_journal(age).await;
        }
    }

    /// Leaves `usage` for whoever ends the run if its execution is stopped from outside.
    pub(super) async fn leave_usage(&mut self, cursor: &Cursor<'_>, usage: &mut Usage) -> Result<()> {
        if self.warehouse.options.prices.bill(*usage).cost_usd < NOTEWORTHY_USD {
            return Ok(());
        }
        usage.s3_puts += 1;
        let left =
            serde_json::to_vec(&(cursor.position, cursor.started, usage, self.marks())).map_err(Error::internal)?;
        cursor.run.store.put_scratch(&cursor.run.key(SPENT), left.into()).await?;
        self.measured.1.puts += 1;
        Ok(())
    }

    /// Takes up what [`Self::leave_usage`] has left of the cursor's statement.
    pub(super) async fn recover_usage(&mut self, cursor: &mut Cursor<'_>) -> Result<()> {
        let left: Option<(usize, DateTime<Utc>, Usage, Marks)> = cursor.run.get(SPENT).await?;
        if let Some((_, started, usage, marks)) = left.filter(|left| left.0 == cursor.position) {
            (cursor.started, self.marks) = (started, marks);
            self.usage += usage;
        }
        // It may have a seat, whatever is known of it.
        self.marks.has_entered = true;
        Ok(())
    }

    /// Puts down to the last statement's payer what is on no bill, such as the giving out of results.
    pub(super) fn note_overhead(&self, payer: Payer, usage: Usage) {
        if !self.settings.is_lasting && usage != Usage::default() {
            self.warehouse.note(Entry::new(payer, self.warehouse.options.prices.bill(usage), Deed::Overhead));
        }
    }
}

/// The end of an invocation, or all of a step that failed, is stored with whatever its process stores next.
impl Drop for Executor {
    fn drop(&mut self) {
        if let Some(payer) = self.payer.take() {
            self.note_overhead(payer, self.unmeasured(Instant::now(), self.warehouse.store().requests()));
        }
    }
}
