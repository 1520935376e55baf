//! A connection after its login: the loop over its messages, simple queries, and its transactions.
//!
//! The statements of one Query message, or those executed before one Sync, are one transaction: unless the client has
//! begun one, we do. A statement that is known to stand alone needs none, so it is run again if it loses a race.

use mayfly_catalog::{Error, Result, SqlState};
use mayfly_warehouse::{Backend, TransactionStatus, split_script};
use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus as Status};
use pgwire::messages::startup::ParameterStatus;

use super::command::Command;
use super::delivery::Flow;
use super::extended::{Portals, Statements};
use super::rows::{Driver, Shape};
use super::runner::Runner;
use super::startup::Login;
use super::wire::{Request, Wire, without_nul};
use super::{Failure, Outcome, violation};

/// The settings whose values a client is told, at first and whenever they change.
const REPORTED: [&str; 11] = [
    "application_name",
    "client_encoding",
    "DateStyle",
    "integer_datetimes",
    "IntervalStyle",
    "is_superuser",
    "server_encoding",
    "server_version",
    "session_authorization",
    "standard_conforming_strings",
    "TimeZone",
];

pub struct Connection {
    pub(super) wire: Wire,
    pub(super) runner: Runner,
    pub(super) backend: Backend,
    pub(super) driver: Driver,
    pub(super) statements: Statements,
    pub(super) portals: Portals,
    /// Whether the open transaction is one that we began.
    pub(super) is_implicit: bool,
    /// After an error in the extended protocol, messages are passed over until Sync.
    is_skipping: bool,
    /// Whether nothing has come since ReadyForQuery.
    is_idle: bool,
    reported: [Option<String>; REPORTED.len()],
}

impl Connection {
    pub fn new(wire: Wire, Login { session, backend, driver }: Login) -> Self {
        Self {
            wire,
            runner: Runner::new(backend.warehouse().clone(), session),
            backend,
            driver,
            statements: Statements::default(),
            portals: Portals::default(),
            is_implicit: false,
            is_skipping: false,
            is_idle: true,
            reported: Default::default(),
        }
    }

    /// However the connection ends, its work has stopped and its transaction is rolled back before the socket closes.
    pub async fn serve(mut self) {
        let Err(failure) = self.converse().await;
        self.runner.close().await;
        drop(self.backend);
        self.wire.end(failure).await;
    }

    async fn converse(&mut self) -> Outcome<std::convert::Infallible> {
        self.ready().await?;
        loop {
            let request = self.wire.next().await?;
            if std::mem::take(&mut self.is_idle) {
                self.backend.forget_cancel();
            }
            let ends_batch = match request {
                Request::Message(Frontend::Terminate(_)) => return Err(Failure::Gone),
                Request::Message(Frontend::Sync(_)) => true,
                _ if self.is_skipping => continue,
                Request::Message(Frontend::Query(_)) | Request::NotUtf8 { is_query: true } => true,
                _ => false,
            };
            self.is_skipping = false;
            match self.answer(request).await {
                Ok(()) => {}
                Err(Failure::Statement(error)) => {
                    self.fail().await?;
                    self.wire.report(&error)?;
                    self.is_skipping = !ends_batch;
                }
                Err(failure) => return Err(failure),
            }
            match (ends_batch, self.is_skipping) {
                (true, _) => self.ready().await?,
                (_, true) => self.wire.flush().await?,
                _ => self.wire.flush_if_full().await?,
            }
        }
    }

    async fn answer(&mut self, request: Request) -> Outcome<()> {
        let Request::Message(message) = request else {
            let message = "the statement is not valid UTF-8, which is the only client encoding";
            return Err(Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message).into());
        };
        match message {
            Frontend::Query(query) => self.query(&query.query).await,
            Frontend::Parse(parse) => self.parse(parse).await,
            Frontend::Bind(bind) => self.bind(bind).await,
            Frontend::Describe(describe) => self.describe(describe).await,
            Frontend::Execute(execute) => self.execute(execute, false).await,
            Frontend::Close(close) => self.close(close).await,
            Frontend::Flush(_) => self.wire.flush().await,
            Frontend::Sync(_) => self.end_batch().await,
            // The rest of a COPY that has failed.
            Frontend::CopyData(_) | Frontend::CopyDone(_) | Frontend::CopyFail(_) => Ok(()),
            _ => Err(Failure::Fatal(violation("a message of the login has come after it"))),
        }
    }

    async fn query(&mut self, text: &str) -> Outcome<()> {
        self.statements.remove("");
        self.close_portal("").await?;
        let statements = split_script(text)?;
        if statements.len() > 1 {
            self.check_syntax(&statements).await?;
        }
        for (index, sql) in statements.iter().enumerate() {
            let (command, is_last) = (Command::of(sql)?, index + 1 == statements.len());
            let mut flow = Flow::new(&command, Shape::text(self.driver));
            let tag = self.run(sql, &command, is_last, &mut flow, u64::MAX).await?;
            // The last statement's tag says that all are committed.
            if is_last {
                self.end_batch().await?;
            }
            self.wire.send(CommandComplete::new(tag.unwrap_or_default()))?;
            self.wire.flush_if_full().await?;
        }
        if statements.is_empty() {
            self.wire.send(EmptyQueryResponse::new())?;
            self.end_batch().await?;
        }
        Ok(())
    }

    /// A slip anywhere in a message must stop all of it, even what comes before a COMMIT.
    async fn check_syntax(&mut self, statements: &[&str]) -> Outcome<()> {
        for sql in statements {
            self.backend.check_canceled()?;
            self.wire.check_ending()?;
            if let Some(error) = mayfly_dialect::parse(sql).err().filter(|it| it.state == SqlState::SYNTAX_ERROR) {
                return Err(error.into());
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Starts a statement, and sends up to `limit` of its rows. Returns its tag if it has ended.
    pub(super) async fn run(
        &mut self,
        sql: &str,
        command: &Command,
        is_last: bool,
        flow: &mut Flow,
        limit: u64,
    ) -> Outcome<Option<String>> {
        let ends = matches!(command, Command::Commit | Command::Rollback);
        if ends {
            // From here on an error rolls the transaction back, so that it ends whatever happens.
            self.is_implicit = self.runner.transaction().is_some();
            self.close_portals()
                .await
                .or_else(|error| if *command == Command::Commit { Err(error) } else { Ok(()) })?;
        }
        self.park().await?;
        match (command, self.runner.transaction()) {
            (Command::Begin, Some(TransactionStatus::Open)) if !self.is_implicit => {
                let message = "there is already a transaction in progress";
                self.wire.warn(&Error::new(SqlState::ACTIVE_SQL_TRANSACTION, message))?;
            }
            (Command::Begin, _) => self.is_implicit = false,
            (_, None) if ends => {
                let message = "there is no transaction in progress";
                self.wire.warn(&Error::new(SqlState::NO_ACTIVE_SQL_TRANSACTION, message))?;
            }
            (Command::Deallocate(Some(name)), _) if self.statements.remove(name) => {
                flow.begin(&[], &mut self.wire.output)?;
                return Ok(Some("DEALLOCATE".into()));
            }
            (_, None) if !is_last => {
                self.runner.run("BEGIN").await?;
                self.is_implicit = true;
            }
            _ => {}
        }
        self.runner.start(if let Command::CopyOut(copy) = command { &copy.query } else { sql })?;
        let tag = self.deliver(flow, limit).await?;
        match command {
            _ if ends => self.is_implicit = false,
            Command::Deallocate(None) => self.statements.remove_named(),
            _ => {}
        }
        Ok(tag)
    }

    /// Outside a transaction of the client's, commits what has been done.
    async fn end_batch(&mut self) -> Outcome<()> {
        if self.is_implicit {
            let mut flow = Flow::new(&Command::Commit, Shape::text(self.driver));
            self.run("COMMIT", &Command::Commit, true, &mut flow, u64::MAX).await?;
        } else if self.runner.transaction().is_none() {
            self.close_portals().await?;
        }
        Ok(())
    }

    pub(super) async fn fail(&mut self) -> Result<()> {
        self.portals = Portals::default();
        self.runner.fail().await;
        if std::mem::take(&mut self.is_implicit) { self.runner.run("ROLLBACK").await } else { Ok(()) }
    }

    async fn ready(&mut self) -> Outcome<()> {
        // A statement that is suspended has the session, and changes no setting.
        if let Ok(session) = self.runner.session() {
            for (name, reported) in REPORTED.iter().zip(&mut self.reported) {
                let value = session.setting(name)?;
                if reported.as_ref() != Some(&value) {
                    self.wire.send(ParameterStatus::new((*name).into(), without_nul(reported.insert(value))))?;
                }
            }
        }
        self.wire.send(ReadyForQuery::new(match self.runner.transaction() {
            None => Status::Idle,
            Some(TransactionStatus::Open) => Status::Transaction,
            Some(TransactionStatus::Failed) => Status::Error,
        }))?;
        self.is_idle = true;
        self.wire.flush().await
    }
}
