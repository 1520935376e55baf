//! Savepoints. A session is a value, so a savepoint is a copy of it.

use std::sync::Arc;

use mayfly_catalog::{Changes, Error, Result, SqlState};
use mayfly_dialect::SavepointVerb;
use serde::{Deserialize, Serialize};

use crate::block::in_failed_block;
use crate::session::Block;
use crate::{Session, TransactionStatus};

const MAX_SAVEPOINTS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Savepoints {
    /// Oldest first. Each session has its block, without these.
    saved: Vec<Arc<(String, Session)>>,
    /// What the block has read. Going back cannot make its client forget that, so it is still checked at the commit.
    reads: Option<Arc<Changes>>,
}

impl Savepoints {
    /// For the end of each statement of the block.
    pub fn note(&mut self, changes: Option<&Changes>) {
        self.reads = changes.filter(|_| !self.saved.is_empty()).map(|changes| Arc::new(changes.only_reads()));
    }
}

impl Session {
    /// Returns the statement's tag.
    pub(crate) fn savepoint(&mut self, verb: SavepointVerb, name: &str) -> Result<&'static str> {
        let Some(block) = &mut self.block else {
            let message = "savepoints can be used only inside a transaction block; BEGIN one";
            return Err(Error::new(SqlState::NO_ACTIVE_SQL_TRANSACTION, message));
        };
        if block.status == TransactionStatus::Failed && verb != SavepointVerb::RollBack {
            return Err(in_failed_block());
        }
        let saved = &mut block.savepoints.saved;
        let missing =
            || Error::new(SqlState::INVALID_SAVEPOINT_SPECIFICATION, format!("savepoint \"{name}\" does not exist"));
        let place = saved.iter().rposition(|savepoint| savepoint.0 == name).ok_or_else(missing);
        match verb {
            SavepointVerb::Make if saved.len() >= MAX_SAVEPOINTS => {
                let message = format!("a transaction can have at most {MAX_SAVEPOINTS} savepoints; RELEASE some");
                Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message))
            }
            SavepointVerb::Make => {
                let mut savepoints = std::mem::take(&mut block.savepoints);
                savepoints.saved.push(Arc::new((name.to_owned(), self.clone())));
                if let Some(block) = &mut self.block {
                    savepoints.note(block.changes.as_ref());
                    block.savepoints = savepoints;
                }
                Ok("SAVEPOINT")
            }
            SavepointVerb::Release => place.map(|place| saved.truncate(place)).map(|()| "RELEASE"),
            SavepointVerb::RollBack => {
                let place = place?;
                saved.truncate(place + 1);
                let mut earlier = saved[place].1.clone();
                let (savepoints, has_locks) = (std::mem::take(&mut block.savepoints), block.has_locks);
                earlier.block = earlier.block.map(|then| {
                    let changes = savepoints
                        .reads
                        .as_deref()
                        .map(|now| then.changes.unwrap_or_else(|| now.clone()).with_reads_of(now));
                    Block { changes, savepoints, has_locks, ..then }
                });
                self.return_to(earlier);
                Ok("ROLLBACK")
            }
        }
    }
}
