//! The session within a procedure that has SET clauses, or runs as another user.
//!
//! The caller's temporary tables and prepared statements are out of that user's sight, since they could stand in for
//! anything that the procedure names. Those that it makes are out of the caller's, and end with it.

use std::mem::take;

use mayfly_catalog::{Result, Temporary, User};
use serde::{Deserialize, Serialize};

use crate::Session;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Disguise {
    /// The caller's session, and what a rollback makes of that. Neither has a block.
    now: Session,
    before: Session,
    is_other_user: bool,
}

impl Disguise {
    pub fn put_on(session: &mut Session, user: Option<&User>, settings: &[(String, String)]) -> Result<Self> {
        let dressed = |session: &Session| {
            let mut own = session.clone();
            if let Some(user) = user {
                let invoker = own.invoker.take().or(Some(own.user));
                let (user, user_id) = (user.name.clone(), user.id);
                let (temporary, prepared) = (own.temporary.hiding(), Default::default());
                own = Session { user, user_id, invoker, temporary, prepared, unusable: Vec::new(), ..own };
            }
            settings.iter().try_for_each(|(name, value)| own.set(name, value)).map(|()| own)
        };
        let now = Session { block: None, ..session.clone() };
        let before = session.block.as_ref().map_or_else(|| now.clone(), |block| (*block.before).clone());
        let (own, own_before, mut block) = (dressed(&now)?, dressed(&before)?, session.block.take());
        block.iter_mut().for_each(|block| *block.before = own_before.clone());
        *session = Session { block, ..own };
        Ok(Self { now, before, is_other_user: user.is_some() })
    }

    /// For the end of a transaction.
    pub fn settle(&mut self, is_committed: bool) {
        if is_committed {
            self.before = self.now.clone();
        } else {
            self.now.return_to(self.before.clone());
        }
    }

    /// Returns the other user's temporary objects.
    pub fn take_off(self, session: &mut Session) -> Option<Temporary> {
        let restore = |own: &mut Session, mut saved: Session| {
            if !self.is_other_user {
                (saved.temporary, saved.prepared) = (take(&mut own.temporary), take(&mut own.prepared));
            }
            let Session {
                block, cursors, last_copy_count, last_copy_id, last_unload_count, is_inner, temporary, ..
            } = take(own);
            *own = Session { block, cursors, last_copy_count, last_copy_id, last_unload_count, is_inner, ..saved };
            temporary
        };
        if let Some(block) = &mut session.block {
            restore(&mut block.before, self.before);
        }
        Some(restore(session, self.now)).filter(|_| self.is_other_user)
    }
}
