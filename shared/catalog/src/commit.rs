//! Committing exactly once, over a store that may lose any answer.

use crate::catalog::HEAD;
use crate::head::{Commit, Head, Moment};
use crate::store::{Tries, Version};
use crate::{Catalog, Changes, Error, Result, Snapshot, SqlState, Stamp, ambient};

impl Catalog {
    /// Commits `changes` and frees their locks. If their statement is already in the log, returns the tag that was
    /// recorded with it. After any error but 40003, this call has committed nothing and never will.
    pub async fn commit(&self, changes: &Changes, tag: &str) -> Result<String> {
        let mut attempts = Attempts { catalog: self, changes, tag, searched: None, in_doubt: None };
        attempts.run().await.map_err(|error| attempts.in_doubt.map_or(error, |(_, cause)| outcome_unknown(&cause)))
    }
}

struct Attempts<'a> {
    catalog: &'a Catalog,
    changes: &'a Changes,
    tag: &'a str,
    /// The changes are in no commit up to this number.
    searched: Option<u64>,
    /// A write whose answer was lost can still land for as long as `head` keeps the version that it expects.
    in_doubt: Option<(Version, Error)>,
}

impl Attempts<'_> {
    async fn run(&mut self) -> Result<String> {
        let mut tries = Tries::start();
        let mut give_up = None;
        loop {
            let (version, latest) = self.catalog.read_head().await?;
            if let Some(tag) = self.search(&latest).await? {
                return Ok(tag);
            }
            self.in_doubt.take_if(|(expected, _)| *expected != version);
            if let Some(error) = give_up {
                return Err(error);
            }
            let written = match self.successor(&latest).await {
                Ok(head) => self.catalog.swap_head(&version, head).await.inspect_err(|error| {
                    if error.is_transient() {
                        self.in_doubt = Some((version, error.clone()));
                    }
                }),
                // Another head has come, and garbage collection after it.
                Err(error) if error.state == SqlState::UNDEFINED_FILE && latest.is_collected().await => Ok(false),
                Err(error) if error.is_transient() => Err(error),
                Err(error) => return Err(error),
            };
            match tries.settle(written, &self.catalog.store().locate(HEAD)).await {
                Ok(true) => return Ok(self.tag.to_owned()),
                Ok(false) => {}
                // One more look may settle the doubt.
                Err(error) if self.in_doubt.is_some() => give_up = Some(error),
                Err(error) => return Err(error),
            }
        }
    }

    async fn search(&mut self, latest: &Snapshot) -> Result<Option<String>> {
        let Changes { id, block, base, since, .. } = self.changes;
        // A block that is too old to commit need not be sought in a log that may be gone.
        let first = if block.is_some() && *base >= latest.head().horizon.staging { *base } else { *since };
        let is_ours = |commit: &Commit| commit.id == *id || block.is_some() && commit.block == *block;
        match latest.search(self.searched.unwrap_or(first), is_ours).await? {
            Some(commit) if commit.id == *id => Ok(Some(commit.tag)),
            Some(_) => {
                self.in_doubt = None;
                let message = "another request has already committed this transaction, so this one changed nothing";
                Err(Error::new(SqlState::NO_ACTIVE_SQL_TRANSACTION, message))
            }
            None => {
                self.searched = Some(latest.number());
                Ok(None)
            }
        }
    }

    /// The `head` that follows `latest` by one commit.
    async fn successor(&self, latest: &Snapshot) -> Result<Head> {
        let (mut head, now) = (latest.head().clone(), ambient::now());
        head.check_writable()?;
        head.check_locks(self.changes, self.changes.tables(), now)?;
        let writes = self.changes.resolve(latest).await?;
        // Only now is it known which tables a restore changes.
        head.check_locks(self.changes, crate::changes::tables_in(&writes), now)?;
        head.free_locks(self.changes.holder(), now);
        head.require_features_of(&writes);

        let previous = head.state.moment;
        let time = now.max(previous.time + chrono::Duration::microseconds(1));
        let moment = Moment { number: previous.number + 1, time };
        let (id, block) = (self.changes.id.clone(), self.changes.block.clone());
        head.state.tail.push(Commit { moment, id, block, tag: self.tag.to_owned(), writes });
        head.state.moment = moment;
        head.fold_if_full(self.catalog, Stamp(previous.number)).await?;
        Ok(head)
    }
}

pub(crate) fn outcome_unknown(cause: &Error) -> Error {
    if cause.state == SqlState::STATEMENT_COMPLETION_UNKNOWN {
        return cause.clone();
    }
    let message = format!("it is unknown whether the statement committed; look at the table first ({})", cause.message);
    Error::new(SqlState::STATEMENT_COMPLETION_UNKNOWN, message)
}
