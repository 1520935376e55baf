//! The account of a statement that runs in a lasting process. Its bill is an estimate, in which waiting costs nothing.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use mayfly_catalog::{Error, Result};
use parking_lot::Mutex;

use crate::bill::{Bill, Usage};
use crate::execution::cancelled;
use crate::tab::Tab;
use crate::{RowSink, Rows, Summary, Warehouse};

/// A client that takes longer over some rows may take hours, so its statement gives up its seat.
const CLIENT_PATIENCE: Duration = Duration::from_secs(1);

/// Closes the statement's tab, even if the statement is dropped.
pub(crate) struct Account<'a> {
    warehouse: &'a Warehouse,
    tab: &'a Tab,
    sql: &'a str,
    started: Instant,
    began: DateTime<Utc>,
    /// How long the client has kept it waiting, and since when it does so now.
    idle: Mutex<(Duration, Option<Instant>)>,
    is_open: bool,
}

/// Passes rows on to the client.
pub(crate) struct Delivery<'a> {
    pub account: &'a Account<'a>,
    pub sink: &'a mut dyn RowSink,
}

impl<'a> Account<'a> {
    pub fn open(warehouse: &'a Warehouse, tab: &'a Tab, sql: &'a str, started: Instant) -> Self {
        Self {
            warehouse,
            tab,
            sql,
            started,
            began: Utc::now() - started.elapsed(),
            idle: Mutex::default(),
            is_open: true,
        }
    }

    pub fn bill(&self) -> Bill {
        let (Self { warehouse, .. }, (idle, since)) = (self, *self.idle.lock());
        let waited = self.tab.marks().queue_time() + idle + since.map_or(Duration::ZERO, |since| since.elapsed());
        let (time, requests) = (self.started.elapsed().saturating_sub(waited), warehouse.store().requests());
        warehouse.options.prices.bill(Usage::of_invocation(warehouse.equivalent_function(), time, requests))
    }

    /// Returns what its workgroup is to be charged.
    pub fn close(&mut self, outcome: Result<&Summary, &Error>, bill: Bill) -> f64 {
        self.is_open = false;
        if self.tab.marks().is_handed_over {
            return 0.0;
        }
        self.warehouse.note(self.tab.entry(self.sql, self.began, outcome, bill));
        bill.cost_usd
    }
}

impl Drop for Account<'_> {
    fn drop(&mut self) {
        if self.is_open {
            let (warehouse, cost_usd) = (self.warehouse.clone(), self.close(Err(&cancelled()), self.bill()));
            if let Ok(runtime) = tokio::runtime::Handle::try_current() {
                runtime.spawn(async move { warehouse.settle(cost_usd).await });
            }
        }
    }
}

#[async_trait]
impl RowSink for Delivery<'_> {
    async fn rows(&mut self, rows: Rows) -> Result<()> {
        let (Account { warehouse, idle, .. }, mut sending) = (self.account, self.sink.rows(rows));
        if let Ok(sent) = tokio::time::timeout(CLIENT_PATIENCE, &mut sending).await {
            return sent;
        }
        let since = *idle.lock().1.insert(Instant::now());
        let (sent, ()) = tokio::join!(sending, warehouse.vacate());
        let mut idle = idle.lock();
        *idle = (idle.0 + since.elapsed(), None);
        sent
    }

    async fn message(&mut self, level: &'static str, text: &str) -> Result<bool> {
        self.sink.message(level, text).await
    }

    fn is_satisfied(&self) -> bool {
        self.sink.is_satisfied()
    }
}
