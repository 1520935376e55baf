//! The result cache. docs/result-cache.md describes it.
//!
//! ```text
//! look up names ─► key ─► memory? ─► folder? ─► bind, optimise, prune ─► bucket? ─► run ─► keep
//! ```
//!
//! Nothing is ever invalidated: whatever could change a result changes its [`Key`]. Names are looked up for a hit as for
//! any query, so it fails where the query would, and its transaction has read the same.

mod key;
mod recording;
mod slots;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::ipc::reader::StreamReader;
use bytes::{Buf, Bytes};
use chrono::{DateTime, Utc};
use datafusion::datasource::memory::MemorySourceConfig;
use mayfly_catalog::{RESULT_LIFE, Result, Store};
use mayfly_dialect::ResultColumn;
use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};
use serde::{Deserialize, Serialize};

use self::key::Digest;
pub(crate) use self::key::Key;
pub(crate) use self::recording::Recording;
use crate::engine::Engine;
use crate::nodes::{Plan, input_bytes};
use crate::pipeline::{Destination, Pipeline, Placed, Placement, Source};
use crate::{Session, Stats, Warehouse};

const MEMORY_BYTES: u64 = 256 << 20;
const RESULT_BYTES: u64 = 8 << 20;
/// What an entry takes in memory besides its rows and columns.
const ENTRY_BYTES: u64 = 256;
/// A query that reads less is done about as soon as a bucket could answer.
const BUCKET_INPUT_BYTES: u64 = 4 << 20;
const FOLDER: Toll = Toll { request: Duration::from_millis(2), bytes_per_ms: 50_000 };
/// A PUT costs as much as 150 ms of a 2 GB function.
const BUCKET: Toll = Toll { request: Duration::from_millis(200), bytes_per_ms: 8_000 };

/// The results that this process has made or read.
pub(crate) struct ResultCache {
    entries: Cache<Digest, (Arc<Kept>, Instant), Size>,
    most_bytes: usize,
}

/// A query's right to leave its result in the cache. It travels with the query's destination, from wave to wave.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Claim {
    key: Key,
    columns: Vec<ResultColumn>,
    began: DateTime<Utc>,
    sharing: Sharing,
}

/// When a result is written to the store.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Sharing {
    Never,
    IfSlow,
    Always,
}

#[derive(Clone, Serialize, Deserialize)]
struct Kept {
    columns: Vec<ResultColumn>,
    /// An Arrow IPC stream.
    rows: Bytes,
}

/// How long a query must have taken for the writing of its result to be a small part of that.
struct Toll {
    request: Duration,
    bytes_per_ms: u64,
}

#[derive(Clone)]
struct Size;

impl ResultCache {
    pub fn new(memory_bytes: u64) -> Result<Self> {
        let capacity = (memory_bytes / 32).min(MEMORY_BYTES);
        // Several shards would each be too small for a large result.
        let options = OptionsBuilder::new().shards(1).estimated_items_capacity(1024).weight_capacity(capacity).build();
        let options = options.map_err(mayfly_catalog::Error::internal)?;
        let entries = Cache::with_options(options, Size, Default::default(), Default::default());
        Ok(Self { entries, most_bytes: (capacity / 4).min(RESULT_BYTES) as usize })
    }

    pub fn forget_old(&self) {
        self.entries.retain(|_, (_, since)| since.elapsed() < RESULT_LIFE);
    }

    fn insert(&self, key: &Key, kept: Arc<Kept>) {
        self.entries.insert(key.digest, (kept, Instant::now()));
    }
}

impl Warehouse {
    /// What answers the query, if that is in memory or in a folder.
    pub(crate) async fn recall(&self, key: &Key) -> Option<Pipeline> {
        let (rows, columns) = match self.machine.results.entries.get(&key.digest) {
            Some((kept, _)) => kept.open()?,
            None if key.is_shareable && self.store().is_local() => self.recall_stored(key).await?,
            None => return None,
        };
        Some(Pipeline { source: Source::Cached(rows), destination: Destination::Client(columns, None) })
    }

    async fn recall_stored(&self, key: &Key) -> Option<(Plan, Vec<ResultColumn>)> {
        let kept = slots::read(&self.cache_store(), key).await?;
        let opened = kept.open()?;
        self.machine.results.insert(key, Arc::new(kept));
        Some(opened)
    }

    /// A folder is asked for much that a bucket would not be, so its requests are left out of the estimate of cost.
    pub(crate) fn cache_store(&self) -> Store {
        if self.store().is_local() { self.store().metered() } else { self.store().clone() }
    }
}

impl Pipeline {
    /// As [`Self::place`], but the rows may come from the cache. A bucket is asked only now that the work is known.
    pub async fn place_or_recall(
        &mut self,
        warehouse: &Warehouse,
        session: &Session,
        engine: &Engine,
    ) -> Result<Placed> {
        let stats = Stats { result_cache_hit: true, ..Stats::default() };
        let hit = |rows| Ok(Placed { placement: Placement::Here(rows, None), stats, lesson: Default::default() });
        if let Source::Cached(rows) = &self.source {
            return hit(rows.clone());
        }
        let placed = self.place(warehouse, session, engine).await?;
        let (Destination::Client(_, right) | Destination::Cursor(_, right)) = &mut self.destination else {
            return Ok(placed);
        };
        let Some(claim) = right.as_mut().filter(|claim| claim.key.is_shareable) else { return Ok(placed) };
        let is_folder = warehouse.store().is_local();
        claim.sharing = match &placed.placement {
            Placement::Workers(..) => Sharing::Always,
            Placement::Here(plan, _) if is_folder || input_bytes(plan) >= BUCKET_INPUT_BYTES => Sharing::IfSlow,
            Placement::Here(..) => Sharing::Never,
        };
        if !is_folder
            && claim.sharing != Sharing::Never
            && let Some((rows, _)) = warehouse.recall_stored(&claim.key).await
        {
            (*right, self.source) = (None, Source::Cached(rows.clone()));
            return hit(rows);
        }
        Ok(placed)
    }
}

impl Claim {
    /// `began` is when the work began that a hit would save.
    pub fn new(key: Key, columns: Vec<ResultColumn>, began: DateTime<Utc>) -> Self {
        Self { key, columns, began, sharing: Sharing::Never }
    }

    async fn settle(&self, warehouse: &Warehouse, kept: Kept, took: Duration) {
        let kept = Arc::new(kept);
        warehouse.machine.results.insert(&self.key, kept.clone());
        let toll = if warehouse.store().is_local() { FOLDER } else { BUCKET };
        if self.sharing == Sharing::Always || self.sharing == Sharing::IfSlow && took >= toll.of(&kept) {
            slots::write(&warehouse.cache_store(), &self.key, &kept).await;
        }
    }
}

impl Kept {
    fn bytes(&self) -> usize {
        self.rows.len() + self.columns.iter().map(|it| size_of::<ResultColumn>() + it.name.len()).sum::<usize>()
    }

    /// A plan that gives the rows in their order, and their columns.
    fn open(&self) -> Option<(Plan, Vec<ResultColumn>)> {
        let reader = StreamReader::try_new(self.rows.clone().reader(), None).ok()?;
        let schema = reader.schema();
        let batches = reader.collect::<Result<Vec<_>, _>>().ok()?;
        Some((MemorySourceConfig::try_new_exec(&[batches], schema, None).ok()?, self.columns.clone()))
    }
}

impl Toll {
    fn of(&self, kept: &Kept) -> Duration {
        self.request * slots::requests_to_write(kept) + Duration::from_millis(kept.bytes() as u64 / self.bytes_per_ms)
    }
}

impl Weighter<Digest, (Arc<Kept>, Instant)> for Size {
    fn weight(&self, _: &Digest, (kept, _): &(Arc<Kept>, Instant)) -> u64 {
        ENTRY_BYTES + kept.bytes() as u64
    }
}
