//! A process that writes, reads and collects garbage, and now and then crashes and is started again.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Shared;
use super::audit::tables_in;
use super::bucket::Faults;
use super::oracle::Attempt;
use super::steps::{Steps, some_point};
use super::world::{below, chance, up_to};
use crate::{Catalog, Changes, Error, Point, Result, SqlState, Transaction, ambient};

const TURNS: usize = 14;

pub(super) struct Actor {
    shared: Arc<Shared>,
    faults: Faults,
    /// The longest time between two turns.
    pause: Duration,
    catalog: Catalog,
}

impl Actor {
    pub fn new(shared: Arc<Shared>, faults: Faults, pause: Duration) -> Self {
        Self { catalog: shared.open(faults), shared, faults, pause }
    }

    pub async fn run(mut self) {
        for _ in 0..TURNS {
            sleep(up_to(if chance(0.5) { self.pause } else { Duration::from_millis(20) })).await;
            let catalog = self.catalog.clone();
            let outcome = match below(10) {
                0..7 => self.statement().await,
                7 => self.or_crash(read(&catalog, &self.shared.clone())).await.unwrap_or(Ok(())),
                _ => self.or_crash(catalog.collect_garbage()).await.transpose().map(drop),
            };
            outcome.unwrap_or_else(|error| self.expect(&error));
        }
    }

    /// As the state machine runs one: an attempt that ends unclearly is followed by another, or by a fence.
    async fn statement(&mut self) -> Result<()> {
        let (id, base) = (ambient::new_id().to_string(), self.catalog.snapshot().await?.number());
        for _ in 0..3 {
            let (catalog, shared) = (self.catalog.clone(), self.shared.clone());
            match self.or_crash(attempt(&catalog, &shared, &id, base, self.pause)).await {
                Some(Ok(())) => return Ok(()),
                Some(Err(error)) => self.expect(&error),
                None => {}
            }
            if chance(0.2) {
                let tag = self.catalog.commit(&Changes::nothing(id.clone(), base), "fence").await?;
                let mut oracle = self.shared.oracle.lock();
                oracle.count_if(tag == "fence", "fenced");
                assert_eq!(oracle.landed.get(&id), Some(&tag), "the fence was told another outcome");
                break;
            }
        }
        Ok(())
    }

    /// `None` if the process died on the way. Its next life has an empty cache.
    async fn or_crash<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        if !chance(self.faults.odds * 5.0) {
            return Some(work.await);
        }
        let outcome = timeout(up_to(Duration::from_millis(250)), work).await.ok();
        self.shared.oracle.lock().count_if(outcome.is_none(), "crash");
        self.catalog = self.shared.open(self.faults);
        outcome
    }

    /// A missing object is the lot of one who reads below the horizon. The audits see to it that no other is missing.
    fn expect(&self, error: &Error) {
        let event = match error.state {
            SqlState::SERIALIZATION_FAILURE => "conflict",
            SqlState::STATEMENT_COMPLETION_UNKNOWN => "outcome unknown",
            SqlState::LOCK_NOT_AVAILABLE => "locked",
            SqlState::IO_ERROR => "gave up on the store",
            SqlState::UNDEFINED_FILE | SqlState::SNAPSHOT_TOO_OLD => "read below the horizon",
            _ => panic!("{error}"),
        };
        self.shared.oracle.lock().count(event);
    }
}

async fn attempt(catalog: &Catalog, shared: &Shared, id: &str, base: u64, pause: Duration) -> Result<()> {
    let snapshot = catalog.snapshot().await?;
    if let Some(found) = snapshot.find_commit(id, base).await? {
        shared.oracle.lock().count("retry found its commit");
        assert_eq!(shared.oracle.lock().landed.get(id), Some(&found.tag));
        return Ok(());
    }
    let mut steps = Steps { transaction: Transaction::begin(snapshot, id.into()), effects: Vec::new() };
    steps.take_some().await?;
    let changes = steps.transaction.into_changes();
    if chance(0.1) {
        let (tables, lease) = (changes.tables(), Duration::from_secs(1));
        timeout(lease, catalog.lock(id, &tables, lease)).await.unwrap_or(Ok(()))?;
    }
    if chance(0.15) {
        // The transaction is left open.
        sleep(up_to(pause)).await;
    }
    let number = {
        let attempts = &mut shared.oracle.lock().attempts;
        attempts.push(Attempt { effects: steps.effects, landed: false, refused: false });
        attempts.len() - 1
    };
    let outcome = catalog.commit(&changes, &number.to_string()).await;
    let mut oracle = shared.oracle.lock();
    match &outcome {
        Ok(tag) => assert_eq!(oracle.landed.get(id), Some(tag), "an acknowledged commit is missing"),
        Err(error) if error.state == SqlState::STATEMENT_COMPLETION_UNKNOWN => {}
        Err(error) => {
            assert!(!oracle.attempts[number].landed, "it committed, and was told {error}");
            oracle.attempts[number].refused = true;
        }
    }
    outcome.map(drop)
}

async fn read(catalog: &Catalog, shared: &Shared) -> Result<()> {
    let newest_before = shared.oracle.lock().landed.len() as u64;
    let mut transaction = Transaction::begin(catalog.snapshot().await?, String::new());
    let newest = transaction.snapshot().number();
    assert!(newest >= newest_before, "a reader missed a commit that came before it");
    let at = if chance(0.5) { Point::Commit(newest) } else { some_point(&transaction) };
    let expected = match &at {
        Point::Commit(number) => Some(shared.oracle.lock().model(*number).tables.clone()),
        Point::Snapshot(name) => shared.oracle.lock().model(newest).snapshots.get(name).cloned(),
        Point::Time(_) => unreachable!("the audits read by time"),
    };
    if let Some(expected) = expected {
        assert_eq!(tables_in(&mut transaction.as_of(&at).await?).await?, expected, "at {at}");
        shared.oracle.lock().count("read");
    }
    Ok(())
}
