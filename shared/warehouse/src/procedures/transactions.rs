//! A procedure's transactions.
//!
//! A step that is repeated must not repeat what has been committed. So before each commit the whole call is stored, as
//! `work/ID/checkpoints/N`, unless another attempt has stored that one. Every attempt goes on from the last that there
//! is, and so makes the same commit under the same id.

use std::mem::take;

use mayfly_catalog::{Error, Result, SqlState, decode, encode};
use mayfly_dialect::Control;
use mayfly_dialect::plpgsql::Op;

use super::{Awaited, Call, Catch, Thrown, Turn, place_of};
use crate::block::in_failed_block;
use crate::commit::BLOCK_LEASE;
use crate::merge::scratch_folder;
use crate::routine::{Next, Scene};
use crate::{Request, Session, TransactionStatus, Warehouse};

const COMMIT: &str = "COMMIT";
/// How often its own transaction begins again because another changed what it had read. It locks those tables first.
const LOST_RACES: u32 = 6;

impl Call {
    /// Opens a block, if the next statement is to run in one.
    pub(super) async fn begin(&mut self, warehouse: &Warehouse, scene: &mut Scene, is_asked: bool) -> Result<()> {
        let session = &mut scene.session;
        if session.block.is_some() || self.is_nonatomic && !self.has_outer_block && !is_asked {
            return Ok(());
        }
        self.restart = (!self.is_nonatomic).then(|| Box::new((self.frames.clone(), session.clone())));
        // The same at every attempt, which so has the locks of the one before.
        let id = format!("{}/transaction-{}", scene.request.id, self.commits);
        session.begin(id.clone(), session.check_writable().is_err());
        if let Some(block) = session.block.as_mut().filter(|_| self.lost_races > 0 && !self.contested.is_empty()) {
            warehouse.catalog.lock(&id, &self.contested, BLOCK_LEASE).await?;
            block.has_locks = true;
        }
        Ok(())
    }

    /// The procedure's own BEGIN, COMMIT or ROLLBACK.
    pub(super) async fn control(&mut self, warehouse: &Warehouse, scene: &mut Scene, op: &Op) -> Turn {
        let refused = |message: &str| Err(Error::new(SqlState::INVALID_TRANSACTION_TERMINATION, message).into());
        match op {
            Op::Begin if self.is_nonatomic => self.begin(warehouse, scene, true).await?,
            Op::Begin => return refused("only a NONATOMIC procedure can START TRANSACTION"),
            // A pipeline's SQL is one transaction, whatever is in it.
            Op::Commit if self.is_in_pipeline && !self.has_left_block => {}
            _ if self.is_in_pipeline && !self.has_left_block => {
                return refused("a procedure cannot ROLLBACK in a pipeline");
            }
            _ if !self.owns_transaction() => {
                return refused(
                    "the procedure cannot COMMIT or ROLLBACK inside its caller's transaction block; CALL it outside one, with autocommit on",
                );
            }
            Op::Commit if scene.session.transaction() == Some(TransactionStatus::Open) => {
                return self.commit(warehouse, scene, None).await;
            }
            _ => self.roll_back(warehouse, scene).await?,
        }
        self.frame()?.step_on();
        Ok(None)
    }

    fn owns_transaction(&self) -> bool {
        !self.has_outer_block || self.has_left_block || self.is_nonatomic && !self.is_in_pipeline
    }

    pub(super) async fn commit(&mut self, warehouse: &Warehouse, scene: &mut Scene, then: Option<Thrown>) -> Turn {
        self.awaited = Awaited::Commit(then);
        let changes = scene.session.block.as_ref().and_then(|block| block.changes.as_ref());
        let Some(changes) = changes.filter(|changes| !changes.is_empty()) else { return Ok(Some(scene.run(COMMIT))) };
        self.contested.extend(changes.tables().into_iter().chain(changes.tables_read()));
        Ok(Some(self.durably(warehouse, scene, COMMIT.into()).await?))
    }

    async fn roll_back(&mut self, warehouse: &Warehouse, scene: &mut Scene) -> Result<()> {
        if scene.session.block.is_some() {
            warehouse.control(&mut scene.session, &scene.request, Control::Rollback).await?;
            self.end_transaction(false);
        }
        Ok(())
    }

    fn end_transaction(&mut self, is_committed: bool) {
        self.restart = None;
        self.frames.iter_mut().flat_map(|frame| &mut frame.disguise).for_each(|it| it.settle(is_committed));
    }

    /// The outermost procedure has ended.
    pub(super) async fn finish(&mut self, warehouse: &Warehouse, scene: &mut Scene) -> Turn {
        match scene.session.transaction() {
            Some(TransactionStatus::Failed) => return Err(in_failed_block().into()),
            Some(_) if !self.has_outer_block => return self.commit(warehouse, scene, None).await,
            None if self.has_outer_block => self.begin(warehouse, scene, true).await?,
            _ => {}
        }
        Ok(Some(Next::Done(Vec::new())))
    }

    /// Acts on how an inner statement has ended.
    pub(super) async fn take_in(&mut self, warehouse: &Warehouse, scene: &mut Scene, outcome: Result<String>) -> Turn {
        match (take(&mut self.awaited), outcome) {
            (Awaited::Commit(_), Err(error)) => {
                let restart = self.restart.take();
                self.end_transaction(false);
                self.restart = restart;
                Err(error.into())
            }
            (_, Err(error)) => Err(error.into()),
            // Whoever gives a statement up commits nothing under its id.
            (Awaited::Commit(_), Ok(tag)) if tag != COMMIT => Err(crate::execution::cancelled().into()),
            (Awaited::Commit(then), Ok(_)) => {
                self.end_transaction(true);
                (self.lost_races, self.contested) = Default::default();
                then.map_or(Ok(()), Err)?;
                self.frames.last_mut().into_iter().for_each(|frame| frame.step_on());
                Ok(None)
            }
            (Awaited::Truncate, Ok(_)) if self.owns_transaction() && scene.session.block.is_some() => {
                self.commit(warehouse, scene, None).await
            }
            (_, Ok(tag)) => Ok(self.use_outcome(scene, &tag).map(|()| None)?),
        }
    }

    /// Goes back to the start of the transaction, or on to a handler. Fails if there is none.
    pub(super) async fn unwind(&mut self, warehouse: &Warehouse, scene: &mut Scene, mut thrown: Thrown) -> Result<()> {
        let is_lost = [SqlState::SERIALIZATION_FAILURE, SqlState::DEADLOCK_DETECTED].contains(&thrown.error.state);
        if let Some(restart) = self.restart.take().filter(|_| is_lost && self.lost_races < LOST_RACES) {
            warehouse.fail(&mut scene.session).await;
            ((self.frames, scene.session), self.results, self.lost_races) = (*restart, None, self.lost_races + 1);
            return Ok(());
        }
        scene.session.fail();
        while let Some(frame) = self.frames.last_mut() {
            let code = frame.code()?;
            let line = code.ops.get(frame.place).map_or(1, |(_, line)| *line);
            thrown.origin.get_or_insert_with(|| place_of(&frame.function, line));
            if frame.enter_handler(&code, &thrown) {
                self.has_left_block |= !self.is_nonatomic;
                return if self.is_nonatomic { Ok(()) } else { self.roll_back(warehouse, scene).await };
            }
            self.pop(scene);
        }
        self.roll_back(warehouse, scene).await?;
        let Thrown { mut error, origin } = thrown;
        error.message.extend(
            origin.filter(|_| error.state != SqlState::RAISE_EXCEPTION).map(|origin| format!(" (in {origin})")),
        );
        Err(error)
    }

    /// For a statement that may commit.
    pub(super) async fn durably(&mut self, warehouse: &Warehouse, scene: &mut Scene, sql: String) -> Result<Next> {
        self.commits += 1;
        // The last has the CALL's own id, so that it cannot be made once the CALL has been given up.
        let id = if self.results.is_some() {
            scene.request.id.clone()
        } else {
            format!("{}/commit-{}", scene.request.id, self.commits)
        };
        if !self.is_resumable(scene) {
            return Ok(scene.run(sql));
        }
        let request = Request { id, base: Some(warehouse.commit_number().await?), sql };
        let stored = encode(&(&*self, &scene.session, &scene.catch, &request))?;
        if warehouse.store().create(&checkpoint(scene, self.commits), stored).await? {
            return Ok(Next::Run(request));
        }
        (self.commits, self.is_caught_up) = (self.commits - 1, false);
        self.catch_up(warehouse, scene).await?.ok_or_else(|| Error::internal("a procedure's checkpoint has gone"))
    }

    /// Becomes the last checkpoint, if there is one that it has not made itself.
    pub(super) async fn catch_up(&mut self, warehouse: &Warehouse, scene: &mut Scene) -> Result<Option<Next>> {
        let mut next = None;
        while !self.is_caught_up
            && self.is_resumable(scene)
            && let Some(stored) = warehouse.store().get(&checkpoint(scene, self.commits + 1)).await?
        {
            let request;
            (*self, scene.session, scene.catch, request) = decode::<(Self, Session, Catch, Request)>(&stored)?;
            next = Some(Next::Run(request));
        }
        self.is_caught_up = true;
        Ok(next)
    }

    /// A pipeline's run that is taken up again begins its transaction anew.
    fn is_resumable(&self, scene: &Scene) -> bool {
        scene.request.base.is_some() && !self.is_in_pipeline
    }
}

fn checkpoint(scene: &Scene, number: u64) -> String {
    format!("{}/checkpoints/{number}", scratch_folder(&scene.request))
}
