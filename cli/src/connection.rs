//! One session, and the running of one statement in it.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use mayfly_catalog::{Progress, Result};
use mayfly_warehouse::{RowSink, Rows, Session, Summary, TransactionStatus, Warehouse};

use crate::destination::Destination;
use crate::interrupt;
use crate::output::{self, Spool, Stop, Style};
use crate::progress_bar::ProgressBar;
use crate::remote::Remote;

/// A script of small statements must not write its history after each.
const JOURNAL_AGE: Duration = Duration::from_secs(10);

#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub enum Connection {
    Embedded { warehouse: Warehouse, session: Session },
    Stack(Remote),
}

impl Connection {
    pub async fn open(destination: Destination) -> Result<Self> {
        interrupt::listen()?;
        match destination {
            Destination::Embedded(embedded) => {
                let is_new_folder = !embedded.location.contains("://") && !Path::new(&embedded.location).exists();
                let connection = Self::Embedded { warehouse: embedded.open(true).await?, session: Session::default() };
                if is_new_folder {
                    connection.reach().await?;
                }
                Ok(connection)
            }
            Destination::Stack { endpoint, token } => Remote::new(&endpoint, &token).map(Self::Stack),
        }
    }

    /// Runs a statement and prints its result. One that fails prints nothing.
    pub async fn print(&mut self, sql: &str, style: Style) -> Result<Summary, Stop> {
        let _running = interrupt::Running::start();
        let mut spool = Spool::new(style);
        let summary = self.execute(sql, &mut spool).await?;
        spool.print(&summary)?;
        Ok(summary)
    }

    /// Runs a statement for its effect.
    pub async fn run(&mut self, sql: &str) -> Result<Summary> {
        let _running = interrupt::Running::start();
        self.execute(sql, &mut Spool::new(Style::default())).await
    }

    /// Finds or makes an embedded warehouse now, and not at the first statement that needs it.
    pub async fn reach(&self) -> Result<()> {
        match self {
            Self::Embedded { warehouse, .. } => warehouse.commit_number().await.map(drop),
            Self::Stack(_) => Ok(()),
        }
    }

    pub fn transaction(&self) -> Option<TransactionStatus> {
        match self {
            Self::Embedded { session, .. } => session.transaction(),
            Self::Stack(remote) => remote.transaction(),
        }
    }

    /// Ends the session. It cannot fail: a transaction that nobody commits has changed nothing.
    pub async fn close(mut self) {
        interrupt::clear();
        if self.transaction().is_some() {
            output::say(match &self {
                Self::Stack(remote) if remote.is_in_doubt() => {
                    "WARNING: the open transaction was rolled back, unless the last statement committed it"
                }
                _ => "WARNING: the open transaction was rolled back; only COMMIT keeps a transaction's changes",
            });
        }
        let closed = match &mut self {
            Self::Embedded { warehouse, session } => {
                tokio::join!(warehouse.close(session), warehouse.flush_journal(Duration::ZERO)).0
            }
            Self::Stack(remote) => remote.close().await,
        };
        if let Err(error) = closed {
            output::say(&format!(
                "WARNING: the session's locks and temporary files are left to expire: {}",
                error.message
            ));
        }
    }

    async fn execute(&mut self, sql: &str, spool: &mut Spool) -> Result<Summary> {
        let progress = Progress::default();
        let _bar = ProgressBar::start(&progress);
        match self {
            Self::Embedded { warehouse, session } => {
                let outcome = interrupt::cancelable(warehouse.execute(session, sql, spool, &progress), &progress).await;
                warehouse.flush_journal(JOURNAL_AGE).await;
                outcome
            }
            Self::Stack(remote) => remote.execute(sql, spool).await,
        }
    }
}

#[async_trait]
impl RowSink for Spool {
    async fn rows(&mut self, rows: Rows) -> Result<()> {
        interrupt::check()?;
        rows.for_each(|row| self.add(rows.columns(), row))
    }

    async fn message(&mut self, level: &'static str, text: &str) -> Result<bool> {
        output::say(&format!("{level}: {text}"));
        Ok(true)
    }
}
