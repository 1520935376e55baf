//! CALL, as a routine. docs/procedures.md describes procedures, and `mayfly_dialect::plpgsql` compiles them.
//!
//! ```text
//! operations     what each operation does
//! frame          one procedure's place and variables
//! transactions   beginning, committing exactly once, and what follows an error
//! disguise       SECURITY DEFINER and SET clauses
//! ```

mod catch;
mod disguise;
mod frame;
mod operations;
mod transactions;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use chrono::{DateTime, Utc};
use mayfly_catalog::{Error, Function, Result, SqlState, TableId, Temporary};
use mayfly_dialect::plpgsql::Datum;
use mayfly_dialect::{IntoSql, ResultColumn, Statement};
use serde::{Deserialize, Serialize};

pub(crate) use self::catch::Catch;
use self::disguise::Disguise;
use self::frame::Frame;
use crate::routine::{Next, Scene, is_passing};
use crate::statements::procedure::outputs;
use crate::{Rows, Session, Warehouse, access};

/// Redshift's limit.
const MAX_DEPTH: usize = 16;
/// After so many it lets the routine look at the clock, and for a cancellation.
const OPERATIONS_AT_ONCE: usize = 64;
/// The journal has the last ones.
const MESSAGES_KEPT: usize = 100;
const MESSAGE_BYTES: usize = 1024;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Call {
    /// The first is that of the procedure which the caller has named.
    frames: Vec<Frame>,
    /// What that gives back, once it has ended.
    results: Option<Vec<(String, Datum)>>,
    is_nonatomic: bool,
    /// The caller has a transaction block.
    has_outer_block: bool,
    /// That block has been rolled back for an exception handler.
    has_left_block: bool,
    is_in_pipeline: bool,
    awaited: Awaited,
    /// How often it has been about to commit.
    commits: u64,
    /// Where its own transaction began.
    restart: Option<Box<(Vec<Frame>, Session)>>,
    lost_races: u32,
    contested: BTreeSet<TableId>,
    /// The folders of cursors and the temporary tables that a restart may still need.
    litter: (Vec<String>, Vec<Temporary>),
    messages: Vec<Message>,
    /// This process has looked for what other attempts have committed.
    #[serde(skip)]
    is_caught_up: bool,
}

/// What the inner statement that is running is.
#[derive(Default, Serialize, Deserialize)]
enum Awaited {
    /// One of the current operation's.
    #[default]
    Statement,
    /// A TRUNCATE, which commits.
    Truncate,
    /// With the error that is raised again after it.
    Commit(Option<Thrown>),
}

#[derive(Clone, Serialize, Deserialize)]
struct Thrown {
    error: Error,
    /// The procedure and the line.
    origin: Option<String>,
}

/// What a RAISE has said.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Message {
    pub time: DateTime<Utc>,
    pub level: String,
    pub line: usize,
    pub text: String,
}

/// `None` if there is no need to turn to the routine yet.
type Turn = Result<Option<Next>, Thrown>;

impl Call {
    pub const TAG: &str = "CALL";

    pub fn new(caller: &Session) -> Self {
        Self { has_outer_block: caller.block.is_some(), is_in_pipeline: caller.is_inner, ..Self::default() }
    }

    pub async fn next(
        &mut self,
        warehouse: &Warehouse,
        scene: &mut Scene,
        mut last: Option<Result<String>>,
    ) -> Result<Next> {
        if let Some(next) = self.catch_up(warehouse, scene).await? {
            return Ok(next);
        }
        for _ in 0..OPERATIONS_AT_ONCE {
            let (has_run, turn) = match last.take() {
                Some(outcome) => (true, self.take_in(warehouse, scene, outcome).await),
                None => (false, self.go_on(warehouse, scene).await),
            };
            match turn {
                Ok(Some(next)) => return Ok(next),
                Ok(None) => {}
                Err(thrown) if is_passing(&thrown.error) => return Err(thrown.error),
                Err(thrown) => self.unwind(warehouse, scene, thrown).await?,
            }
            if has_run {
                break;
            }
        }
        tokio::task::yield_now().await;
        Ok(Next::Again)
    }

    async fn go_on(&mut self, warehouse: &Warehouse, scene: &mut Scene) -> Turn {
        let Some(frame) = self.frames.last_mut() else {
            if self.results.is_some() {
                return self.finish(warehouse, scene).await;
            }
            let statement = scene.session.parse(&scene.request.sql)?;
            return Ok(self.enter(warehouse, scene, &statement).await.map(|()| None)?);
        };
        let code = frame.code()?;
        match (frame.leave_handler(&code), code.ops.get(frame.place)) {
            (Some(thrown), _) if !self.is_nonatomic => self.commit(warehouse, scene, Some(thrown)).await,
            (Some(_), _) => Ok(None),
            (None, Some((op, _))) => self.operate(warehouse, scene, op).await,
            (None, None) => Ok(self.leave(scene).map(|()| None)?),
        }
    }

    /// Begins the procedure that a CALL names.
    async fn enter(&mut self, warehouse: &Warehouse, scene: &mut Scene, statement: &Statement) -> Result<()> {
        let Statement::Call(call) = statement else { return Err(Error::internal("the statement is no CALL")) };
        if self.frames.len() >= MAX_DEPTH {
            let message = format!("procedures call one another more than {MAX_DEPTH} deep");
            return Err(Error::new(SqlState::STATEMENT_TOO_COMPLEX, message));
        }
        let mut aside = warehouse.aside(scene.session.clone()).await?;
        let mut context = aside.context(warehouse, &scene.request);
        let (function, values) = context.callee(call, !self.frames.is_empty()).await?;
        let procedure = function.procedure().cloned().unwrap_or_default();
        if self.frames.is_empty() {
            self.is_nonatomic = procedure.is_nonatomic;
        } else if self.is_nonatomic != procedure.is_nonatomic {
            let message = format!("{} and its caller must both be NONATOMIC, or neither", function.subject());
            return Err(Error::new(SqlState::INVALID_TRANSACTION_TERMINATION, message));
        }
        let mut frame = Frame::new(function.clone(), values)?;
        if procedure.is_definer || !procedure.settings.is_empty() {
            let owner = context.transaction.present().title_of_function(&function).await?.owner;
            if procedure.is_definer
                && owner != mayfly_catalog::ADMIN_ID
                && context.transaction.present().user_by_id(owner).await?.is_none()
            {
                let message = format!("the owner of {} has been dropped; ALTER its OWNER", function.subject());
                return Err(Error::new(SqlState::UNDEFINED_OBJECT, message));
            }
            let owner = access::principal(context.transaction, owner).await?.user.clone();
            let other = Some(owner).filter(|it| procedure.is_definer && it.id != scene.session.user_id);
            frame.disguise = Some(Disguise::put_on(&mut scene.session, other.as_deref(), &procedure.settings)?);
        }
        self.frames.push(frame);
        Ok(())
    }

    /// Ends the innermost procedure, which has got to its end.
    fn leave(&mut self, scene: &mut Scene) -> Result<()> {
        let Some(frame) = self.pop(scene) else { return Ok(()) };
        match self.frames.last_mut() {
            Some(caller) => caller.take_back(&frame, &scene.session),
            None => {
                let values = frame.outputs().map(|(_, value)| value.clone());
                self.results = Some(outputs(&frame.function).into_iter().map(|it| it.name).zip(values).collect());
                Ok(())
            }
        }
    }

    fn pop(&mut self, scene: &mut Scene) -> Option<Frame> {
        let mut frame = self.frames.pop()?;
        self.litter.1.extend(frame.disguise.take().and_then(|it| it.take_off(&mut scene.session)));
        if self.frames.is_empty() && scene.session.block.is_none() {
            scene.session.cursors.retain(|_, cursor| cursor.hold);
        }
        Some(frame)
    }

    fn say(&mut self, level: &'static str, line: usize, text: String) -> Option<Next> {
        let kept = text[..text.floor_char_boundary(MESSAGE_BYTES)].to_owned();
        self.messages.drain(..self.messages.len().saturating_sub(MESSAGES_KEPT - 1));
        self.messages.push(Message { time: Utc::now(), level: level.into(), line, text: kept });
        (!["DEBUG", "LOG"].contains(&level)).then_some(Next::Say(level, text))
    }

    /// For when it has ended, however. A stack's functions cannot delete, and leave the litter to upkeep.
    pub async fn clear_up(&mut self, warehouse: &Warehouse, session: &Session) {
        warehouse.show_messages(std::mem::take(&mut self.messages));
        if warehouse.options.local_files {
            let ((mut folders, temporaries), open) = (std::mem::take(&mut self.litter), session.cursor_folders());
            folders.retain(|folder| !open.contains(folder));
            warehouse
                .discard(folders.into_iter().chain(temporaries.iter().filter_map(Temporary::folder)).collect())
                .await;
        }
    }

    /// Whether the caller is to go on with the inner statements' session, though the call has failed.
    pub fn leaves_session(&self) -> bool {
        !self.has_outer_block && self.frames.is_empty()
    }

    /// The columns and the one row of the OUT arguments, if there are any.
    pub fn answer(&self, session: &Session) -> Result<(Vec<ResultColumn>, Option<Rows>)> {
        let results = self.results.iter().flatten();
        let columns =
            results.clone().map(|(name, value)| ResultColumn { name: name.clone(), sql_type: value.sql_type });
        let columns = session.described(columns.collect());
        let arrays = results.map(|(name, value)| Ok((name, value.array()?))).collect::<Result<Vec<_>>>()?;
        let batch = (!arrays.is_empty()).then(|| RecordBatch::try_from_iter(arrays).sql()).transpose()?;
        let rows = batch.map(|batch| Rows { columns: Arc::from(&columns[..]), batch, style: session.style() });
        Ok((columns, rows))
    }
}

impl From<Error> for Thrown {
    fn from(error: Error) -> Self {
        Self { error, origin: None }
    }
}

fn place_of(function: &Function, line: usize) -> String {
    format!("{}, line {line}", function.subject())
}
