//! Transaction blocks: BEGIN, COMMIT, ROLLBACK, and the statements between them.

use datafusion::common::runtime::SpawnedTask;
use mayfly_catalog::{Changes, Error, Result, Snapshot, SqlState, Transaction};
use mayfly_dialect::Control;

use crate::commit::BLOCK_LEASE;
use crate::{Request, Session, TransactionStatus, Warehouse};

/// Renews a transaction's locks until it is dropped.
#[derive(Default)]
pub struct LockKeeper {
    _task: Option<SpawnedTask<()>>,
}

impl Warehouse {
    /// Ends a session: rolls back its transaction, frees its locks and deletes its cursors' and temporary tables' files.
    pub async fn close(&self, session: &mut Session) -> Result<()> {
        let cursors = session.cursor_folders();
        session.cursors.clear();
        self.discard(cursors).await;
        self.roll_back(session).await;
        session.temporary.discard(self.store()).await
    }

    /// Notes an error that no statement has reported, such as a cancellation: the block can only be rolled back.
    pub async fn fail(&self, session: &mut Session) {
        session.fail();
        if let Some(block) = session.block.as_ref().filter(|block| block.has_locks) {
            self.unlock(&block.id).await;
        }
    }

    /// For a session that is between statements, and whose client is known to be there.
    pub fn keep_locks(&self, session: &Session) -> LockKeeper {
        let block = session.block.as_ref().filter(|block| block.has_locks && block.status == TransactionStatus::Open);
        let renew = |(warehouse, holder): (Self, String)| async move {
            loop {
                tokio::time::sleep(BLOCK_LEASE / 8).await;
                warehouse.renew(&holder, BLOCK_LEASE).await;
            }
        };
        LockKeeper { _task: block.map(|block| SpawnedTask::spawn(renew((self.clone(), block.id.clone())))) }
    }

    /// Returns the statement's tag. As in Postgres, BEGIN inside a block does nothing, nor do the others outside one.
    pub(crate) async fn control(&self, session: &mut Session, request: &Request, control: Control) -> Result<String> {
        match (&control, session.transaction()) {
            (Control::Savepoint(verb, name), _) => {
                session.savepoint(*verb, name).map(Into::into).inspect_err(|_| session.fail())
            }
            (Control::Begin { .. } | Control::Set { .. }, Some(TransactionStatus::Failed)) => Err(in_failed_block()),
            (&Control::Begin { read_only }, None) => {
                session.begin(request.id.clone(), read_only.unwrap_or(session.check_writable().is_err()));
                Ok("BEGIN".into())
            }
            (&Control::Begin { read_only } | &Control::Set { read_only }, _) => {
                if let (Some(block), Some(read_only)) = (&mut session.block, read_only) {
                    if read_only && block.changes.as_ref().is_some_and(|changes| !changes.is_empty()) {
                        session.fail();
                        let message = "the transaction has written already; say READ ONLY before its first write";
                        return Err(Error::new(SqlState::ACTIVE_SQL_TRANSACTION, message));
                    }
                    block.read_only = read_only;
                }
                Ok(if matches!(control, Control::Set { .. }) { "SET" } else { "BEGIN" }.into())
            }
            (Control::Commit, Some(TransactionStatus::Open) | None) => self.commit_block(session, request).await,
            (Control::Commit | Control::Rollback, _) => {
                self.roll_back(session).await;
                Ok("ROLLBACK".into())
            }
        }
    }

    /// Whatever happens, the block is over: cancelled or failed, it is rolled back.
    async fn commit_block(&self, session: &mut Session, request: &Request) -> Result<String> {
        let mut committed = session.clone();
        committed.end_block();
        committed.cursors.retain(|_, cursor| cursor.hold);
        let mut tag = "COMMIT".to_owned();
        if let Some(block) = session.roll_back() {
            let mut outcome = Ok(tag);
            if let Some(mut changes) = block.changes.filter(|changes| !changes.is_empty()) {
                let since = match request.base {
                    Some(base) => base,
                    None => self.commit_number().await?,
                };
                changes.continue_block(block.id.clone(), request.id.clone(), since);
                let commit = async {
                    self.admit(session, self.catalog.snapshot()).await?;
                    self.commit(changes, "COMMIT".into()).await
                };
                outcome = commit.await;
            }
            if block.has_locks {
                self.unlock(&block.id).await;
            }
            tag = outcome?;
        }
        *session = committed;
        Ok(tag)
    }

    async fn roll_back(&self, session: &mut Session) {
        if let Some(block) = session.roll_back().filter(|block| block.has_locks) {
            self.unlock(&block.id).await;
        }
    }
}

impl Session {
    /// The transaction in which the statement `id` runs, which no commit of `newest` has. Until [`Self::keep`] it holds
    /// the session's temporary objects and the block's changes.
    pub(crate) async fn take_transaction(&mut self, newest: &Snapshot, id: &str) -> Result<Transaction> {
        let mut transaction = match self.block.as_mut().and_then(|block| block.changes.take()) {
            Some(changes) if changes.base() < newest.oldest_kept() => {
                let message =
                    "this transaction has been open for longer than history is kept; roll it back and run it again";
                return Err(Error::new(SqlState::SERIALIZATION_FAILURE, message));
            }
            Some(changes) => Transaction::resume(newest, changes).await?,
            None => Transaction::begin(newest.clone(), id.to_owned()),
        };
        if let Some(block) = &self.block {
            transaction.changes().continue_block(block.id.clone(), id.to_owned(), newest.number());
        }
        transaction.changes().temporary = std::mem::take(&mut self.temporary);
        Ok(transaction)
    }

    /// Takes back what [`Self::take_transaction`] gave. Returns the changes unless a block keeps them.
    pub(crate) fn keep(&mut self, mut changes: Changes) -> Result<Option<Changes>> {
        self.temporary = std::mem::take(&mut changes.temporary);
        if !changes.is_empty() {
            self.check_writable()?;
        }
        let Some(block) = &mut self.block else { return Ok(Some(changes)) };
        block.changes = (!changes.is_unstarted()).then_some(changes);
        block.savepoints.note(block.changes.as_ref());
        Ok(None)
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.block.as_ref().map_or_else(|| self.is_on("default_transaction_read_only"), |block| block.read_only) {
            let message = "the transaction is read-only; begin one with READ WRITE";
            return Err(Error::new(SqlState::READ_ONLY_SQL_TRANSACTION, message));
        }
        Ok(())
    }
}

pub(crate) fn in_failed_block() -> Error {
    let message = "current transaction is aborted, commands ignored until end of transaction block";
    Error::new(SqlState::IN_FAILED_SQL_TRANSACTION, message)
}
