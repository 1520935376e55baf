//! Running one partition of a fused scan.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use mayfly_catalog::Error;
use mayfly_dialect::IntoDataFusion;
use mayfly_kernels::{Aggregator, Column, Drain};

use super::derived::Tables;
use super::translate::Translation;
use super::vocabulary::Vocabulary;
use super::{FusedScanExec, FusedScans, Plan, arrays, states};
use crate::decode::{Decoded, Decoder};
use crate::row_group::{Origin, RowGroup};
use crate::scan::{read_batches, reads_ahead, store_of};
use crate::{ScanExec, position};

/// A larger table of groups would save the final aggregate little: few keys come back that much later.
const MAX_TABLE_BYTES: usize = 128 << 20;

/// What a partition may add to the cache of chunks never used before. Fresh memory can cost more than decoding local
/// files again, and many scans are never repeated. A bucket is slow and charges for each read, so it has no such limit.
const LOCAL_FIRST_USE_BYTES: usize = 32 << 20;

/// If the kernels decline this many row groups before they take one, they are not offered the others.
const MAX_FIRST_DECLINES: usize = 8;

pub fn execute(node: &FusedScanExec, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
    let shared = context.session_config().get_extension::<FusedScans>();
    let shared = shared.ok_or_else(|| Error::internal("the session has no column cache")).df()?;
    let table_bytes = match context.memory_pool().memory_limit() {
        MemoryLimit::Finite(bytes) => {
            MAX_TABLE_BYTES.min(bytes / (8 * node.properties().partitioning.partition_count()))
        }
        _ => MAX_TABLE_BYTES,
    };
    let translation = node.translation.clone();
    let state = Partition {
        row_groups: node.scan.row_groups(partition, &context).df()?.fuse().boxed(),
        fetching: VecDeque::new(),
        reads_ahead: reads_ahead(&store_of(&context).df()?),
        decoder: Decoder::new(shared.set),
        tables: Tables::new(shared.set, translation.clone())?,
        aggregator: Aggregator::new(translation.program.clone(), shared.set, node.scan.rows(partition), table_bytes),
        memory: MemoryConsumer::new(format!("FusedScan[{partition}]")).register(context.memory_pool()),
        drained: VecDeque::new(),
        first_use_bytes: if store_of(&context).df()?.is_local() { LOCAL_FIRST_USE_BYTES } else { usize::MAX },
        any_fused: false,
        declined: Vec::new(),
        translation,
        shared,
    };
    let input = node.input.clone();
    // The state ends as `None`, after one last stream for the declined row groups.
    let streams = stream::try_unfold(Some(state), move |state| {
        let (input, context) = (input.clone(), context.clone());
        async move {
            let Some(mut state) = state else { return Result::<_>::Ok(None) };
            Ok(Some(match state.next().await? {
                Some(batch) => (stream::iter([Ok(batch)]).boxed(), Some(state)),
                None => (run_declined(input, state.declined, context)?, None),
            }))
        }
    });
    Ok(Box::pin(RecordBatchStreamAdapter::new(node.schema(), streams.try_flatten())))
}

struct Partition {
    shared: Arc<FusedScans>,
    translation: Arc<Translation>,
    row_groups: BoxStream<'static, mayfly_catalog::Result<RowGroup>>,
    fetching: VecDeque<Fetch>,
    reads_ahead: usize,
    decoder: Decoder,
    tables: Tables,
    aggregator: Aggregator,
    memory: MemoryReservation,
    /// Groups to emit, with the words that their numbers stand for.
    drained: VecDeque<(Drain, Vec<ArrayRef>)>,
    first_use_bytes: usize,
    any_fused: bool,
    declined: Vec<RowGroup>,
}

/// A row group's stored chunks: those in the cache, and the reading of the others.
struct Fetch {
    group: RowGroup,
    cached: Vec<Option<Arc<Decoded>>>,
    read: Option<SpawnedTask<mayfly_catalog::Result<Vec<Bytes>>>>,
}

impl Partition {
    /// The next batch of partial states.
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            while let Some((drain, words)) = self.drained.front_mut() {
                match drain.next() {
                    Some(groups) => return states::to_batch(&self.translation, groups, words).map(Some),
                    None => self.drained.pop_front(),
                };
            }
            // A run of cached row groups never waits, and would otherwise keep its thread from all else.
            tokio::task::coop::consume_budget().await;
            let Some(fetch) = self.next_fetch().await? else {
                self.drain()?;
                if self.drained.is_empty() {
                    return Ok(None);
                }
                continue;
            };
            let group = fetch.group.clone();
            let fused = !self.has_given_up() && {
                let chunks = self.decode(fetch).await.df()?;
                self.add(&chunks, &group)?
            };
            if fused {
                self.any_fused = true;
                self.shared.fused.fetch_add(1, Relaxed);
            } else {
                self.declined.push(group);
                self.shared.declined.fetch_add(1, Relaxed);
            }
        }
    }

    fn has_given_up(&self) -> bool {
        !self.any_fused && self.declined.len() >= MAX_FIRST_DECLINES
    }

    async fn next_fetch(&mut self) -> Result<Option<Fetch>> {
        while self.fetching.len() < self.reads_ahead
            && let Some(group) = self.row_groups.try_next().await.df()?
        {
            let cached: Vec<_> = group.stored().map(|column| self.shared.cache.get(&group, column)).collect();
            let missing = group.stored().zip(&cached).filter(|(_, chunk)| chunk.is_none());
            let missing: Vec<_> = missing.map(|(column, _)| column).collect();
            let read = (!missing.is_empty() && !self.has_given_up()).then(|| {
                let group = group.clone();
                SpawnedTask::spawn(async move { group.read_chunks(&missing).await })
            });
            self.fetching.push_back(Fetch { group, cached, read });
        }
        Ok(self.fetching.pop_front())
    }

    async fn decode(&mut self, Fetch { group, mut cached, read }: Fetch) -> mayfly_catalog::Result<Vec<Arc<Decoded>>> {
        if let Some(read) = read {
            let missing = group.stored().zip(&mut cached).filter(|(_, chunk)| chunk.is_none());
            for ((column, chunk), bytes) in missing.zip(read.await.map_err(Error::internal)??) {
                let decoded = Arc::new(self.decoder.decode(&group, column, bytes)?);
                self.shared.cache.insert(&group, column, chunk.insert(decoded).clone(), &mut self.first_use_bytes);
            }
        }
        let mut stored = cached.into_iter().flatten();
        let chunks = group.origins.iter().map(|origin| match origin {
            Origin::Stored(_) => stored.next(),
            Origin::Initial(value) => arrays::repeated(self.shared.set, value, group.rows()).map(Arc::new),
            Origin::Position(file) => {
                let positions: Vec<_> = group.range.clone().map(|row| position::of(*file, row)).collect();
                Some(Arc::new(Decoded::Numbers(Column::from_integers(self.shared.set, &positions))))
            }
        });
        chunks.collect::<Option<_>>().ok_or_else(|| Error::internal("a column has no form that the kernels read"))
    }

    /// Offers a row group to the kernels, and returns whether they took it.
    fn add(&mut self, chunks: &[Arc<Decoded>], group: &RowGroup) -> Result<bool> {
        let rows = group.rows();
        let live = group.deleted.as_ref().map(|deleted| {
            Column::flags_except(rows, deleted.range(group.range.clone()).map(|row| (row - group.range.start) as usize))
        });
        let Some(mut columns) = chunks.iter().map(|chunk| chunk.column()).collect::<Option<Vec<_>>>() else {
            return Ok(false);
        };
        let mut prepared = self.tables.prepare(chunks, rows).is_some();
        if prepared && self.tables.vocabularies().iter().any(Vocabulary::is_out_of_order) {
            self.drain()?;
            self.tables.renumber(Vocabulary::sort)?;
            prepared = self.tables.prepare(chunks, rows).is_some();
        }
        columns.extend(&live);
        let mask = live.is_some().then_some(chunks.len());
        let input = mayfly_kernels::RowGroup { rows, mask, columns: &columns, tables: &self.tables.current() };
        let added = prepared.then(|| self.aggregator.add(&input).ok()).flatten();
        let fused = added.is_some();
        self.queue(added.flatten())?;

        let vocabularies = self.tables.vocabularies();
        let bytes = self.aggregator.bytes() + vocabularies.iter().map(Vocabulary::bytes).sum::<usize>();
        if vocabularies.iter().any(Vocabulary::is_full) || self.memory.try_resize(bytes).is_err() {
            self.drain()?;
            self.tables.renumber(|vocabulary| {
                vocabulary.clear();
                Ok(())
            })?;
            self.memory.free();
        }
        Ok(fused)
    }

    fn drain(&mut self) -> Result<()> {
        let drain = self.aggregator.drain();
        self.queue(drain)
    }

    fn queue(&mut self, drain: Option<Drain>) -> Result<()> {
        if let Some(drain) = drain {
            let words = self.tables.vocabularies().iter().map(Vocabulary::words).collect::<Result<_, _>>()?;
            self.drained.push_back((drain, words));
        }
        Ok(())
    }
}

/// Runs the plan that the fused scan stands for, over `groups` only.
fn run_declined(
    plan: Plan,
    groups: Vec<RowGroup>,
    context: Arc<TaskContext>,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    if groups.is_empty() {
        return Ok(stream::empty().boxed());
    }
    let replace_scan = |node: Plan| {
        if !node.is::<ScanExec>() {
            return Ok(Transformed::no(node));
        }
        let source = Arc::new(Declined {
            schema: node.schema(),
            groups: groups.clone(),
            reads_ahead: reads_ahead(&groups[0].store),
        });
        Ok(Transformed::yes(
            Arc::new(StreamingTableExec::try_new(node.schema(), vec![source], None, [], false, None)?) as Plan
        ))
    };
    Ok(plan.transform_up(replace_scan).data()?.execute(0, context)?.boxed())
}

struct Declined {
    schema: SchemaRef,
    groups: Vec<RowGroup>,
    reads_ahead: usize,
}

impl fmt::Debug for Declined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} declined row groups", self.groups.len())
    }
}

impl PartitionStream for Declined {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let groups = stream::iter(self.groups.clone()).map(Ok).boxed();
        read_batches(groups, self.schema.clone(), context.session_config().batch_size(), self.reads_ahead)
    }
}
