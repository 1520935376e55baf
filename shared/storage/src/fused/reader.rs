//! Reading a partition's row groups as narrow columns, and finding the rows of each that count.
//!
//! Each row group is a task of its own, so reads overlap and an idle core helps a busy partition. A column is decoded
//! only when a step needs it, and no step runs once no row is left:
//!
//! ```text
//! the kernels' conditions ─► sieves, finest first ─► other conditions ─► the best so far ─► the wanted columns
//! ```

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use mayfly_catalog::{Error, Result};
use mayfly_kernels::{Column, Program, Rows, select};
use parking_lot::Mutex;

use super::conditions::{Conditions, Test};
use super::derived::Tables;
use super::{FusedScans, arrays};
use crate::decode::{Decoded, Decoder};
use crate::deletes::runs;
use crate::hints::{Gate, Hints, Sifting};
use crate::keys::key_numbers;
use crate::row_group::{Origin, RowGroup};
use crate::scan::store_of;
use crate::{ScanExec, position};

/// What a scan may add, for each core, to the cache of chunks never used before. Fresh memory can cost more than decoding local
/// files again, and many scans are never repeated. A bucket is slow and charges for each read, so it has no such limit.
const LOCAL_FIRST_USE_BYTES: usize = 32 << 20;

/// If this many row groups are declined before one is taken, the others are not tried.
const MAX_FIRST_DECLINES: usize = 8;

/// A bucket's row groups are fetched in bursts, since reads that start together are merged. A partition has two bursts
/// in hand, each of about this stored size and at most so many row groups.
const BURST_BYTES: u64 = 16 << 20;
const MAX_BURST: u64 = 16;

pub struct Reader {
    pub shared: Arc<FusedScans>,
    gate: Arc<Gate>,
    /// Without them, deleted rows are left in too.
    conditions: Option<Arc<Conditions>>,
    wanted: Vec<usize>,
    /// What stands for a column that is not read.
    unread: Arc<Decoded>,
    decoders: Mutex<Vec<Decoder>>,
    tables: Mutex<Vec<Tables>>,
    first_use_bytes: AtomicUsize,
    /// The last row group had rows that count, so the next one's columns are all fetched at once.
    had_rows: AtomicBool,
    any_taken: AtomicBool,
    declines: AtomicUsize,
}

/// A row group, and `None` if it is left to DataFusion's operators.
pub type Read = (RowGroup, Option<Sifted>);

pub struct Sifted {
    /// One for each of the scan's columns. Only the wanted ones are sure to be read, and only if there are rows.
    pub chunks: Vec<Arc<Decoded>>,
    /// `None` stands for all.
    pub kept: Option<Vec<u32>>,
    all: usize,
}

impl Sifted {
    pub fn rows(&self) -> Rows<'_> {
        self.kept.as_deref().map_or(Rows::Run(0..self.all), Rows::Picked)
    }

    pub fn is_empty(&self) -> bool {
        self.rows().count() == 0
    }

    fn narrow(&mut self, kept: Option<Vec<u32>>) {
        self.kept = kept.filter(|kept| kept.len() < self.all).or(self.kept.take());
    }
}

impl Reader {
    pub fn start(
        (scan, partition): (&ScanExec, usize),
        hints: &Hints,
        conditions: Option<Arc<Conditions>>,
        wanted: Vec<usize>,
        context: &TaskContext,
    ) -> Result<(Arc<Reader>, BoxStream<'static, Result<Read>>)> {
        let shared = context.session_config().get_extension::<FusedScans>();
        let shared = shared.ok_or_else(|| Error::internal("the session has no column cache"))?;
        let (store, gate) = (store_of(context)?, Arc::new(Gate::new(hints)));
        let partitions_per_core =
            scan.properties().partitioning.partition_count().div_ceil(context.session_config().target_partitions());
        let reader = Arc::new(Reader {
            unread: Arc::new(Decoded::Numbers(Column::from_integers(shared.set, &[]))),
            first_use_bytes: if store.is_local() {
                LOCAL_FIRST_USE_BYTES / partitions_per_core.max(1)
            } else {
                usize::MAX
            }
            .into(),
            had_rows: gate.best.is_none().into(),
            gate: gate.clone(),
            shared,
            conditions,
            wanted,
            decoders: Mutex::default(),
            tables: Mutex::default(),
            any_taken: false.into(),
            declines: 0.into(),
        });
        let burst =
            if store.is_local() { 1 } else { (BURST_BYTES / scan.row_group_bytes().max(1)).clamp(1, MAX_BURST) };
        let own = reader.clone();
        let start = move |group: RowGroup| {
            let reader = own.clone();
            let task = SpawnedTask::spawn(async move { reader.read(&group).await.map(|sifted| (group, sifted)) });
            async { task.await.map_err(Error::internal)? }
        };
        let bursts = scan.row_groups(partition, gate, context)?.try_ready_chunks(burst as usize).map_err(|it| it.1);
        let bursts = bursts.map_ok(move |groups| try_join_all(groups.into_iter().map(&start)));
        let reads = bursts.try_buffered(2).map_ok(|reads| stream::iter(reads).map(Ok)).try_flatten();
        Ok((reader, reads.fuse().boxed()))
    }

    /// Notes whether a row group was taken in the end, or left to DataFusion's operators.
    pub fn note(&self, is_taken: bool) {
        self.any_taken.fetch_or(is_taken, Relaxed);
        self.declines.fetch_add(usize::from(!is_taken), Relaxed);
    }

    async fn read(&self, group: &RowGroup) -> Result<Option<Sifted>> {
        if !self.any_taken.load(Relaxed) && self.declines.load(Relaxed) >= MAX_FIRST_DECLINES {
            return Ok(None);
        }
        let chunks = vec![self.unread.clone(); group.origins.len()];
        let mut sifted = Sifted { chunks, kept: None, all: group.rows() };
        let sieves = self.gate.next_sieves();
        let (early, late) = self.conditions.as_ref().map_or((&[][..], &[][..]), |it| (&it.early[..], &it.late[..]));
        let columns = |tests: &[Test]| tests.iter().flat_map(|test| test.columns.clone()).collect_vec();
        let mut first = [columns(early), sieves.iter().map(|sieve| sieve.column).collect()].concat();
        if self.had_rows.load(Relaxed) {
            first.extend(columns(late).iter().chain(&self.wanted));
        }
        self.load(group, &first, &mut sifted).await?;

        if let Some(conditions) = &self.conditions
            && self.test_early(conditions, group, &mut sifted).is_none()
        {
            return Ok(None);
        }
        for sieve in sieves {
            self.sift(sieve, &mut sifted);
        }
        for test in late {
            self.load(group, &test.columns, &mut sifted).await?;
            let Some(kept) = test.keep(&sifted.chunks, &sifted.rows()) else { return Ok(None) };
            sifted.narrow(Some(kept));
        }
        if let Some(best) = &self.gate.best {
            self.load(group, &[best.top.column], &mut sifted).await?;
            if let Decoded::Numbers(column) = &*sifted.chunks[best.top.column] {
                sifted.narrow(best.keep(column, &sifted.rows()));
            }
        }
        self.had_rows.store(!sifted.is_empty(), Relaxed);
        self.load(group, &self.wanted, &mut sifted).await?;
        Ok(sifted.chunks.iter().all(|chunk| chunk.column().is_some()).then_some(sifted))
    }

    fn test_early(&self, conditions: &Conditions, group: &RowGroup, sifted: &mut Sifted) -> Option<()> {
        let (set, rows, chunks) = (self.shared.set, group.rows(), sifted.chunks.clone());
        let live = live_flags(group, None);
        let mut columns = chunks.iter().map(|chunk| chunk.column()).collect::<Option<Vec<_>>>()?;
        columns.extend(&live);
        let input = |tables| mayfly_kernels::RowGroup {
            rows,
            mask: live.as_ref().map(|_| chunks.len()),
            columns: &columns,
            tables,
        };

        let spare = self.tables.lock().pop();
        let mut tables = spare.or_else(|| Tables::new(set, conditions.translation.clone()).ok())?;
        let current = tables.prepare(&chunks, rows).map(|()| tables.current());
        let kept =
            current.as_ref().and_then(|tables| select(set, &conditions.translation.program, &input(tables)).ok());
        if let Some(kept) = kept {
            sifted.narrow(kept);
        } else {
            sifted.narrow(select(set, &Program::default(), &input(&[])).ok()?);
            for test in &conditions.early {
                sifted.narrow(Some(test.keep(&chunks, &sifted.rows())?));
            }
        }
        self.tables.lock().push(tables);
        Some(())
    }

    fn sift(&self, sieve: &Sifting, sifted: &mut Sifted) {
        let rows = sifted.rows();
        let tried = rows.count();
        let kept = match &*sifted.chunks[sieve.column] {
            _ if tried == 0 => return,
            Decoded::Numbers(column) => sieve.keys.sift(self.shared.set, column, &rows),
            Decoded::Strings { codes, entries } if entries.len() < tried => key_numbers(entries).and_then(|hashes| {
                let passes = hashes.into_iter().map(|hash| sieve.keys.contains(hash)).collect_vec();
                let passes = codes.integers(&rows, |code| passes.get(code as usize) == Some(&true))?;
                Some(rows.those(|at| passes[at]))
            }),
            chunk @ Decoded::Strings { entries, .. } => {
                let hashes = arrays::gather(chunk, &rows, entries.data_type()).and_then(|values| key_numbers(&values));
                hashes.map(|hashes| rows.those(|at| sieve.keys.contains(hashes[at])))
            }
            Decoded::TooWide => None,
        };
        sifted.narrow(kept);
        sieve.note(tried, sifted.rows().count());
    }

    /// Reads those of the scan's `columns` that are not yet read, unless no row is left.
    async fn load(&self, group: &RowGroup, columns: &[usize], sifted: &mut Sifted) -> Result<()> {
        let (set, cache) = (self.shared.set, &self.shared.cache);
        let mut missing = Vec::new();
        for &column in columns.iter().unique().filter(|_| sifted.kept.as_ref().is_none_or(|kept| !kept.is_empty())) {
            if !Arc::ptr_eq(&sifted.chunks[column], &self.unread) {
                continue;
            }
            sifted.chunks[column] = match group.origins[column] {
                Origin::Stored(at) => {
                    let Some(chunk) = cache.get(group, at) else {
                        missing.push((column, at));
                        continue;
                    };
                    chunk
                }
                Origin::Initial(ref value) => {
                    let chunk = arrays::repeated(set, value, group.rows());
                    Arc::new(chunk.ok_or_else(|| Error::internal("a column has no form that the kernels read"))?)
                }
                Origin::Position(file) => {
                    let positions: Vec<_> = group.range.clone().map(|row| position::of(file, row)).collect();
                    Arc::new(Decoded::Numbers(Column::from_integers(set, &positions)))
                }
            };
        }
        if missing.is_empty() {
            return Ok(());
        }
        let stored = group.read_chunks(&missing.iter().map(|(_, at)| *at).collect_vec()).await?;
        let spare = self.decoders.lock().pop();
        let mut decoder = spare.unwrap_or_else(|| Decoder::new(set));
        for ((column, at), bytes) in missing.into_iter().zip(stored) {
            sifted.chunks[column] = Arc::new(decoder.decode(group, at, bytes)?);
            cache.insert(group, at, sifted.chunks[column].clone(), &self.first_use_bytes);
        }
        self.decoders.lock().push(decoder);
        Ok(())
    }
}

/// Flags for the rows that are `kept` and not deleted. `None` stands for all, in both.
pub fn live_flags(group: &RowGroup, kept: Option<&[u32]>) -> Option<Column> {
    let deleted = group.deleted.iter().flat_map(|deleted| runs(deleted, group.range.clone()));
    (kept.is_some() || group.deleted.is_some()).then(|| Column::flags(group.rows(), kept, deleted))
}
