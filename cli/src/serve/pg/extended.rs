//! The extended protocol: prepared statements, and the portals that run them.
//!
//! Values are written into a statement's text, and it is planned when it is executed. To plan it only then, we look at
//! what the client has sent next, and describe nothing beforehand unless it waits for that.

use std::collections::HashMap;
use std::sync::Arc;

use mayfly_catalog::{Error, Result, SqlState};
use mayfly_dialect::in_quotes;
use mayfly_warehouse::{Description, ResultColumn, split_script, with_parameters};
use parking_lot::Mutex;
use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::data::ParameterDescription;
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete, PortalSuspended,
};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};

use super::command::Command;
use super::connection::Connection;
use super::delivery::Flow;
use super::rows::{Driver, Formats, Shape};
use super::wire::{HEADER_BYTES, Request};
use super::{Failure, Outcome, parameters, violation};

const MAX_STATEMENTS: usize = 10_000;
const MAX_PORTALS: usize = 1000;
/// Of each, for one connection.
const MAX_TEXT_BYTES: usize = 256 << 20;

pub type Statements = Named<Arc<Prepared>>;
pub type Portals = Named<Portal>;

/// The unnamed one has the empty name. Each comes with the size of its text.
pub struct Named<T> {
    items: HashMap<String, (T, usize)>,
    bytes: usize,
}

pub struct Prepared {
    sql: String,
    /// The types' OIDs, as the client gave them.
    declared: Vec<u32>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    description: Option<Description>,
    /// Whether the client has had `description`, after which its types must hold.
    is_described: bool,
    /// What the client was last told of a portal's rows. It may rely on that for later ones.
    columns: Option<Arc<[ResultColumn]>>,
}

pub struct Portal {
    statement: Arc<Prepared>,
    /// With the parameters' values.
    sql: Arc<str>,
    command: Command,
    formats: Formats,
    state: State,
}

enum State {
    Unstarted,
    Suspended(Box<Flow>),
    Done { had_rows: bool },
}

impl Connection {
    pub(super) async fn parse(&mut self, parse: Parse) -> Outcome<()> {
        let name = parse.name.unwrap_or_default();
        if name.is_empty() {
            self.statements.remove("");
        } else if self.statements.items.contains_key(&name) {
            let message = format!("prepared statement \"{name}\" already exists");
            return Err(Error::new(SqlState::DUPLICATE_PREPARED_STATEMENT, message).into());
        }
        let sql = match split_script(&parse.query)?[..] {
            [] => String::new(),
            [sql] => sql.to_owned(),
            _ => {
                let message = "cannot insert multiple commands into a prepared statement";
                return Err(Error::new(SqlState::SYNTAX_ERROR, message).into());
            }
        };
        let bytes = sql.len() + 4 * parse.type_oids.len();
        let statement = Arc::new(Prepared { sql, declared: parse.type_oids, known: Mutex::default() });
        // A client that is told of an error here counts on there being no such statement.
        if self.wire.peek(b"").await?.is_none_or(|next| next[0] != b'B') {
            self.description(&statement).await?;
        }
        self.statements.insert(name, statement, bytes, MAX_STATEMENTS, "prepared statements")?;
        Ok(self.wire.send(ParseComplete::new())?)
    }

    pub(super) async fn bind(&mut self, bind: Bind) -> Outcome<()> {
        let (name, statement) = (bind.portal_name.unwrap_or_default(), self.statement(bind.statement_name)?);
        if name.is_empty() {
            self.close_portal("").await?;
        } else if self.portals.items.contains_key(&name) {
            return Err(Error::new(SqlState::DUPLICATE_CURSOR, format!("portal \"{name}\" already exists")).into());
        }
        let formats = Formats::new(bind.parameter_format_codes)?;
        formats.check(bind.parameters.len(), "parameters")?;
        let lacks_type = |(index, value): (usize, &Option<_>)| {
            value.is_some() && formats.is_binary(index) && statement.declared_type(index).is_none()
        };
        let is_described = statement.known.lock().is_described;
        let (oids, least) = if is_described || bind.parameters.iter().enumerate().any(lacks_type) {
            let oids = statement.parameter_oids(&self.description(&statement).await?);
            (oids.clone(), oids.len())
        } else {
            (Vec::new(), statement.declared.len())
        };
        if bind.parameters.len() < least {
            let message = format!("Bind has {} parameters, and the statement needs {least}", bind.parameters.len());
            return Err(violation(message).into());
        }
        let read = |(index, value): (usize, &Option<bytes::Bytes>)| {
            let types = (statement.declared_type(index), oids.get(index).copied());
            parameters::read(value.as_deref(), formats.is_binary(index), types)
                .map_err(|error| Error::new(error.state, format!("parameter ${}: {}", index + 1, error.message)))
        };
        let values = bind.parameters.iter().enumerate().map(read).collect::<Result<Vec<_>>>()?;
        let sql: Arc<str> = with_parameters(&statement.sql, &values)?.into();
        let (command, formats, bytes) = (Command::of(&sql)?, Formats::new(bind.result_column_format_codes)?, sql.len());
        let portal = Portal { statement, sql, command, formats, state: State::Unstarted };
        self.portals.insert(name, portal, bytes, MAX_PORTALS, "portals")?;
        Ok(self.wire.send(BindComplete::new())?)
    }

    pub(super) async fn describe(&mut self, describe: Describe) -> Outcome<()> {
        match describe.target_type {
            b'S' => self.describe_statement(describe.name).await,
            b'P' => self.describe_portal(&describe.name.unwrap_or_default()).await,
            _ => Err(Failure::Fatal(violation("Describe is for a statement or a portal"))),
        }
    }

    /// With `describes`, the rows' description comes first.
    pub(super) async fn execute(&mut self, execute: Execute, describes: bool) -> Outcome<()> {
        let name = execute.name.unwrap_or_default();
        let limit = u64::try_from(execute.max_rows).ok().filter(|rows| *rows > 0).unwrap_or(u64::MAX);
        let portal = self.portals.get(&name).ok_or_else(|| no_portal(&name))?;
        let (statement, sql, command) = (portal.statement.clone(), portal.sql.clone(), portal.command.clone());
        let shape = statement.shape(portal.formats.clone(), describes, self.driver);
        let (flow, tag) = match std::mem::replace(&mut portal.state, State::Done { had_rows: false }) {
            _ if command == Command::Empty => {
                Flow::new(&command, shape).begin(&[], &mut self.wire.output)?;
                return Ok(self.wire.send(EmptyQueryResponse::new())?);
            }
            State::Unstarted => self.start_portal(&sql, &command, shape, limit).await?,
            State::Suspended(mut flow) => {
                let tag = self.deliver(&mut flow, limit).await?;
                (*flow, tag)
            }
            State::Done { had_rows: true } => {
                portal.state = State::Done { had_rows: true };
                return Ok(self.wire.send(CommandComplete::new("SELECT 0".into()))?);
            }
            State::Done { .. } => {
                let message = format!("portal \"{name}\" has run; bind it again");
                return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message).into());
            }
        };
        if describes {
            statement.known.lock().columns = flow.shape.columns();
        }
        let Some(tag) = tag else {
            self.portals.suspend(&name, flow);
            return Ok(self.wire.send(PortalSuspended::new())?);
        };
        if let Some(portal) = self.portals.get(&name) {
            portal.state = State::Done { had_rows: flow.shape.has_rows() };
        }
        Ok(self.wire.send(CommandComplete::new(tag))?)
    }

    pub(super) async fn close(&mut self, close: Close) -> Outcome<()> {
        let name = close.name.unwrap_or_default();
        match close.target_type {
            b'S' => _ = self.statements.remove(&name),
            b'P' => self.close_portal(&name).await?,
            _ => return Err(Failure::Fatal(violation("Close is for a statement or a portal"))),
        }
        Ok(self.wire.send(CloseComplete::new())?)
    }

    pub(super) async fn close_portal(&mut self, name: &str) -> Result<()> {
        let is_waiting = self.portals.get(name).is_some_and(|portal| portal.is_waiting());
        self.portals.remove(name);
        if is_waiting { self.runner.finish().await } else { Ok(()) }
    }

    pub(super) async fn close_portals(&mut self) -> Result<()> {
        self.portals = Portals::default();
        self.runner.finish().await
    }

    async fn start_portal(
        &mut self,
        sql: &str,
        command: &Command,
        shape: Shape,
        limit: u64,
    ) -> Outcome<(Flow, Option<String>)> {
        let is_first = self.runner.transaction().is_none();
        let is_last = is_first && self.wire.peek(b"CH").await?.is_some_and(|next| next[0] == b'S');
        let mut flow = Flow::new(command, shape);
        let tag = match self.run(sql, command, is_last, &mut flow, limit).await {
            // One that cannot run in a transaction, such as VACUUM, may still come first in a batch.
            Err(Failure::Statement(error))
                if error.state == SqlState::ACTIVE_SQL_TRANSACTION && is_first && !is_last =>
            {
                self.runner.run("ROLLBACK").await?;
                self.is_implicit = false;
                self.run(sql, command, true, &mut flow, limit).await
            }
            outcome => outcome,
        };
        Ok((flow, tag?))
    }

    async fn describe_statement(&mut self, name: Option<String>) -> Outcome<()> {
        let statement = self.statement(name)?;
        let description = self.description(&statement).await?;
        statement.known.lock().is_described = true;
        self.wire.send(ParameterDescription::new(statement.parameter_oids(&description)))?;
        Ok(Shape::described(Formats::default(), self.driver).begin(&description.columns, &mut self.wire.output)?)
    }

    async fn describe_portal(&mut self, name: &str) -> Outcome<()> {
        let Some(portal) = self.portals.get(name) else {
            // A cursor that DECLARE has made is a portal too.
            if name.is_empty() {
                return Err(no_portal(name).into());
            }
            let columns = self.columns_of(&format!("FETCH FROM {}", in_quotes(name))).await?;
            return Ok(Shape::described(Formats::default(), self.driver).begin(&columns, &mut self.wire.output)?);
        };
        let (statement, sql) = (portal.statement.clone(), portal.sql.clone());
        let mut shape = statement.shape(portal.formats.clone(), true, self.driver);
        let columns = match &portal.state {
            State::Suspended(flow) => flow.shape.columns().unwrap_or_default().to_vec(),
            State::Unstarted if executes(self.wire.peek(b"").await?, name) => {
                let Request::Message(Frontend::Execute(execute)) = self.wire.next().await? else {
                    return Err(Error::internal("an Execute has turned into another message").into());
                };
                return self.execute(execute, true).await;
            }
            _ => self.columns_of(&sql).await?,
        };
        shape.begin(&columns, &mut self.wire.output)?;
        statement.known.lock().columns = shape.columns();
        Ok(())
    }

    async fn columns_of(&mut self, sql: &str) -> Outcome<Vec<ResultColumn>> {
        let statement = Prepared { sql: sql.to_owned(), declared: Vec::new(), known: Mutex::default() };
        Ok(self.description(&statement).await?.columns)
    }

    async fn description(&mut self, statement: &Prepared) -> Outcome<Description> {
        if let Some(description) = statement.known.lock().description.clone() {
            return Ok(description);
        }
        let description = match Command::of(&statement.sql) {
            // COMMIT must not wait for a suspended portal's rows to be parked.
            Ok(Command::Empty | Command::Commit | Command::Rollback) => {
                Description { parameters: Vec::new(), columns: Vec::new() }
            }
            _ => {
                self.park().await?;
                let types: Vec<_> = statement.declared.iter().map(|oid| parameters::sql_type(*oid)).collect();
                self.runner.describe(&statement.sql, &types).await?
            }
        };
        Ok(statement.known.lock().description.insert(description).clone())
    }

    fn statement(&mut self, name: Option<String>) -> Result<Arc<Prepared>> {
        let name = name.unwrap_or_default();
        self.statements.get(&name).cloned().ok_or_else(|| {
            Error::new(SqlState::INVALID_SQL_STATEMENT_NAME, format!("prepared statement \"{name}\" does not exist"))
        })
    }
}

impl Prepared {
    fn declared_type(&self, index: usize) -> Option<u32> {
        self.declared.get(index).copied().filter(|oid| !parameters::is_unknown(*oid))
    }

    fn parameter_oids(&self, description: &Description) -> Vec<u32> {
        let types = description.parameters.iter().enumerate();
        types.map(|(index, inferred)| self.declared_type(index).unwrap_or(inferred.oid())).collect()
    }

    /// How a portal's rows must look, given what the client has been told.
    fn shape(&self, formats: Formats, describes: bool, driver: Driver) -> Shape {
        let known = self.known.lock();
        let promised = match &known.description {
            Some(description) if known.is_described => Some(description.columns.as_slice().into()),
            _ => known.columns.clone().filter(|_| !describes),
        };
        Shape::promised(promised, self.sql.contains('$'), describes, formats, driver)
    }
}

impl Portal {
    /// Whether its statement has the session.
    fn is_waiting(&self) -> bool {
        matches!(&self.state, State::Suspended(flow) if !flow.is_parked())
    }
}

impl Portals {
    pub fn take_waiting(&mut self) -> Option<(String, Flow)> {
        let (name, (portal, _)) = self.items.iter_mut().find(|(_, (portal, _))| portal.is_waiting())?;
        match std::mem::replace(&mut portal.state, State::Done { had_rows: true }) {
            State::Suspended(flow) => Some((name.clone(), *flow)),
            _ => None,
        }
    }

    pub fn suspend(&mut self, name: &str, flow: Flow) {
        if let Some(portal) = self.get(name) {
            portal.state = State::Suspended(Box::new(flow));
        }
    }
}

impl<T> Named<T> {
    /// Whether there was one.
    pub fn remove(&mut self, name: &str) -> bool {
        self.items.remove(name).map(|(_, bytes)| self.bytes -= bytes).is_some()
    }

    pub fn remove_named(&mut self) {
        self.items.retain(|name, _| name.is_empty());
        self.bytes = self.items.values().map(|(_, bytes)| bytes).sum();
    }

    fn get(&mut self, name: &str) -> Option<&mut T> {
        self.items.get_mut(name).map(|(item, _)| item)
    }

    /// The unnamed one always fits, so that the others can be deallocated.
    fn insert(&mut self, name: String, item: T, bytes: usize, limit: usize, what: &str) -> Result<()> {
        let (bytes, named) = (bytes + name.len(), self.items.len() - usize::from(self.items.contains_key("")));
        if !name.is_empty() && (named >= limit || self.bytes + bytes > MAX_TEXT_BYTES) {
            let message = format!("a connection can have {limit} {what}, of {} MB; close some", MAX_TEXT_BYTES >> 20);
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        self.bytes += bytes;
        self.items.insert(name, (item, bytes));
        Ok(())
    }
}

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self { items: HashMap::new(), bytes: 0 }
    }
}

/// Whether `message` is an Execute of the portal.
fn executes(message: Option<&[u8]>, portal: &str) -> bool {
    let body = message.filter(|message| message[0] == b'E').map(|message| &message[HEADER_BYTES..]);
    body.and_then(|body| body.strip_prefix(portal.as_bytes())).is_some_and(|rest| rest.starts_with(b"\0"))
}

fn no_portal(name: &str) -> Error {
    Error::new(
        SqlState::INVALID_CURSOR_NAME,
        format!("portal \"{name}\" does not exist; one ends with its transaction"),
    )
}
