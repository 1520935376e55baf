//! A session and its running statement. The statement has a task of its own and the session with it, so the connection
//! can watch its socket meanwhile, and can leave the statement waiting with its rows half read.

use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use mayfly_catalog::{Error, Progress, Result, SqlState, SqlType};
use mayfly_dialect::copy::Format;
use mayfly_warehouse::{Description, LockKeeper, RowSink, Rows, Session, Stdin, Summary, TransactionStatus, Warehouse};
use tempfile::TempPath;
use tokio::sync::{OnceCell, mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::interrupt;

pub struct Runner {
    warehouse: Warehouse,
    /// `None` while a statement has it.
    session: Option<Session>,
    run: Option<Run>,
    /// As the last statement to end left it.
    transaction: Option<TransactionStatus>,
    locks: LockKeeper,
}

pub enum Event {
    Rows(Rows),
    /// What a procedure says, and at which level.
    Message(&'static str, String),
    /// COPY FROM STDIN waits for its file.
    Upload(Upload),
    Done(Result<Summary>),
}

pub struct Upload {
    pub fields: Vec<SqlType>,
    pub format: Format,
    pub reply: oneshot::Sender<TempPath>,
}

struct Run {
    task: JoinHandle<(Session, Result<Summary>)>,
    events: mpsc::Receiver<(Event, Option<More>)>,
    /// The statement waits for this after its last rows.
    more: Option<More>,
    stop: Option<oneshot::Sender<Error>>,
}

/// Used, it asks for more rows; dropped, it says that no more are wanted.
type More = oneshot::Sender<()>;

/// The statement's view of the client.
struct Client {
    events: mpsc::Sender<(Event, Option<More>)>,
    is_satisfied: bool,
    upload: OnceCell<TempPath>,
}

impl Runner {
    pub fn new(warehouse: Warehouse, session: Session) -> Self {
        Self { warehouse, session: Some(session), run: None, transaction: None, locks: LockKeeper::default() }
    }

    pub fn session(&self) -> Result<&Session> {
        self.session.as_ref().ok_or_else(no_session)
    }

    pub fn transaction(&self) -> Option<TransactionStatus> {
        self.transaction
    }

    pub async fn describe(&self, sql: &str, types: &[Option<SqlType>]) -> Result<Description> {
        let describing = AssertUnwindSafe(self.warehouse.describe(self.session()?, sql, types));
        describing.catch_unwind().await.unwrap_or_else(|_| Err(Error::internal("the statement crashed")))
    }

    pub fn start(&mut self, sql: &str) -> Result<()> {
        let (mut session, sql) = (self.session.take().ok_or_else(no_session)?, sql.to_owned());
        self.locks = LockKeeper::default();
        let ((sender, events), (stop, stopped)) = (mpsc::channel(1), oneshot::channel());
        let client = || Client { events: sender.clone(), is_satisfied: false, upload: OnceCell::new() };
        let (mut sink, warehouse) = (client(), self.warehouse.with_stdin(Arc::new(client())));
        let task = tokio::spawn(async move {
            let progress = Progress::default();
            let statement = warehouse.execute(&mut session, &sql, &mut sink, &progress);
            let stopped = async { stopped.await.unwrap_or_else(|_| abandoned()) };
            let outcome = interrupt::until(stopped, statement, &progress).await;
            (session, outcome)
        });
        self.run = Some(Run { task, events, more: None, stop: Some(stop) });
        Ok(())
    }

    /// Lets the statement go on to its next event. The future may be dropped.
    pub async fn next(&mut self) -> Event {
        let Some(run) = &mut self.run else { return Event::Done(Err(no_session())) };
        if let Some(more) = run.more.take() {
            let _ = more.send(());
        }
        let ended = tokio::select! {
            Some((event, more)) = run.events.recv() => {
                run.more = more;
                return event;
            }
            ended = &mut run.task => ended,
        };
        self.run = None;
        Event::Done(ended.map_err(Error::internal).and_then(|(session, outcome)| {
            (self.transaction, self.locks) = (session.transaction(), self.warehouse.keep_locks(&session));
            self.session = Some(session);
            outcome
        }))
    }

    /// Makes the statement fail, unless it is committing.
    pub fn cancel(&mut self, reason: Error) {
        if let Some(stop) = self.run.as_mut().and_then(|run| run.stop.take()) {
            let _ = stop.send(reason);
        }
    }

    /// Ends the statement, if there is one, without the rest of its rows. That does not make it fail.
    pub async fn finish(&mut self) -> Result<()> {
        while let Some(run) = &mut self.run {
            run.more = None;
            if let Event::Done(outcome) = self.next().await {
                outcome?;
            }
        }
        Ok(())
    }

    /// Runs a statement of our own, which waits for nobody.
    pub async fn run(&mut self, sql: &str) -> Result<()> {
        self.start(sql)?;
        self.finish().await
    }

    /// Stops the statement, if there is one. A transaction block can then only be rolled back.
    pub async fn fail(&mut self) {
        self.cancel(abandoned());
        let _ = self.finish().await;
        self.locks = LockKeeper::default();
        if let Some(session) = &mut self.session {
            self.warehouse.fail(session).await;
            self.transaction = session.transaction();
        }
    }

    /// What it cannot delete is left to upkeep.
    pub async fn close(mut self) {
        self.fail().await;
        if let Some(session) = &mut self.session {
            let _ = self.warehouse.close(session).await;
        }
    }
}

#[async_trait]
impl RowSink for Client {
    async fn rows(&mut self, rows: Rows) -> Result<()> {
        let (more, asked) = oneshot::channel();
        self.events.send((Event::Rows(rows), Some(more))).await.map_err(|_| abandoned())?;
        self.is_satisfied = asked.await.is_err();
        Ok(())
    }

    async fn message(&mut self, level: &'static str, text: &str) -> Result<bool> {
        // Unless it waits, the statement's end could pass it.
        let (more, taken) = oneshot::channel();
        self.events.send((Event::Message(level, text.into()), Some(more))).await.map_err(|_| abandoned())?;
        _ = taken.await;
        Ok(true)
    }

    fn is_satisfied(&self) -> bool {
        self.is_satisfied
    }
}

impl Stdin for Client {
    fn receive(&self, fields: Vec<SqlType>, format: Format) -> BoxFuture<'_, Result<PathBuf>> {
        let ask = move || async move {
            let (reply, file) = oneshot::channel();
            self.events.send((Event::Upload(Upload { fields, format, reply }), None)).await.map_err(|_| abandoned())?;
            file.await.map_err(|_| abandoned())
        };
        Box::pin(async move { self.upload.get_or_try_init(ask).await.map(|file| file.to_path_buf()) })
    }
}

fn abandoned() -> Error {
    Error::new(SqlState::QUERY_CANCELED, "the statement's client has stopped waiting for it")
}

fn no_session() -> Error {
    Error::internal("the session is out of reach; connect again")
}
