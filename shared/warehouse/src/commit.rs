//! Committing a statement's changes, and holding locks meanwhile.

use std::time::Duration;

use mayfly_catalog::{Changes, Result, SqlState};

use crate::Warehouse;

/// How long LOCK's locks outlast the transaction's last sign of life.
pub(crate) const BLOCK_LEASE: Duration = Duration::from_secs(30);
/// The same for locks that Mayfly takes by itself, and which a killed process should not hold for long.
pub(crate) const STATEMENT_LEASE: Duration = Duration::from_secs(3);
/// Nobody renews locks while workers run a wave.
pub(crate) const WAVE_LEASE: Duration = Duration::from_secs(300);

impl Warehouse {
    /// Waits for other transactions' locks. Returns the statement's tag, which is an earlier attempt's if that
    /// committed first.
    pub(crate) async fn commit(&self, mut changes: Changes, tag: String) -> Result<String> {
        if changes.is_empty() {
            return Ok(tag);
        }
        self.gather_new_sketches(&mut changes).await;
        let mut waited = false;
        loop {
            self.progress.set_committing(true);
            let error = match self.catalog.commit(&changes, &tag).await {
                Ok(tag) => {
                    self.withdraw_publications(&changes).await;
                    if let Err(error) = self.catalog.refresh_shares(Some(&changes)).await {
                        tracing::warn!(%error, "a datashare is left for upkeep to bring up to date");
                    }
                    return Ok(tag);
                }
                Err(error) => error,
            };
            self.progress.set_committing(error.state == SqlState::STATEMENT_COMPLETION_UNKNOWN);
            if error.state != SqlState::LOCK_NOT_AVAILABLE {
                if waited {
                    self.unlock(changes.holder()).await;
                }
                return Err(error);
            }
            // A restore of the whole warehouse does not know its tables beforehand, and so can only poll.
            if std::mem::replace(&mut waited, true) {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            self.catalog.lock(changes.holder(), &changes.tables(), STATEMENT_LEASE).await?;
        }
    }

    /// Runs `work`, and renews the locks of `holder`, if there is one, for as long as it takes.
    pub(crate) async fn holding<T>(&self, holder: Option<(&str, Duration)>, work: impl Future<Output = T>) -> T {
        let Some((holder, lease)) = holder else { return work.await };
        let renew = async {
            loop {
                self.renew(holder, lease).await;
                tokio::time::sleep(lease / 4).await;
            }
        };
        tokio::select! {
            outcome = work => outcome,
            never = renew => never,
        }
    }

    /// A failure here or in `unlock` can only make somebody wait or run again, so it fails no statement.
    pub(crate) async fn renew(&self, holder: &str, lease: Duration) {
        if let Err(error) = self.catalog.renew_locks(holder, lease).await {
            tracing::warn!(%error, "locks were not renewed");
        }
    }

    pub(crate) async fn unlock(&self, holder: &str) {
        if let Err(error) = self.catalog.unlock(holder).await {
            tracing::warn!(%error, "locks are left to run out");
        }
    }
}
