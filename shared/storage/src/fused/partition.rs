//! Running one partition of a fused scan.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use mayfly_dialect::IntoDataFusion;
use mayfly_kernels::{Aggregator, Drain};

use super::declined::run_declined;
use super::derived::Tables;
use super::reader::{Read, Reader, Sifted, live_flags};
use super::translate::Translation;
use super::vocabulary::Vocabulary;
use super::{FusedScanExec, states};
use crate::row_group::RowGroup;

/// A larger table of groups would save the final aggregate little: few keys come back that much later.
const MAX_TABLE_BYTES: usize = 128 << 20;

pub fn execute(node: &FusedScanExec, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
    let all = (0..node.translation.input.fields().len()).collect();
    let (reader, reads) = Reader::start((&node.scan, partition), &node.hints, None, all, &context).df()?;
    let table_bytes = match context.memory_pool().memory_limit() {
        MemoryLimit::Finite(bytes) => {
            MAX_TABLE_BYTES.min(bytes / (8 * node.properties().partitioning.partition_count()))
        }
        _ => MAX_TABLE_BYTES,
    };
    let (translation, set) = (node.translation.clone(), reader.shared.set);
    let state = Partition {
        tables: Tables::new(set, translation.clone())?,
        aggregator: Aggregator::new(translation.program.clone(), set, node.scan.rows(partition), table_bytes),
        memory: MemoryConsumer::new(format!("FusedScan[{partition}]")).register(context.memory_pool()),
        drained: VecDeque::new(),
        declined: Vec::new(),
        translation,
        reader,
        reads,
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
    reader: Arc<Reader>,
    reads: BoxStream<'static, mayfly_catalog::Result<Read>>,
    translation: Arc<Translation>,
    tables: Tables,
    aggregator: Aggregator,
    memory: MemoryReservation,
    /// Groups to emit, with the words that their numbers stand for.
    drained: VecDeque<(Drain, Vec<ArrayRef>)>,
    declined: Vec<RowGroup>,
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
            let Some((group, sifted)) = self.reads.try_next().await.df()? else {
                self.drain()?;
                if self.drained.is_empty() {
                    return Ok(None);
                }
                continue;
            };
            let fused =
                sifted.map_or(Ok(false), |sifted| Result::<_>::Ok(sifted.is_empty() || self.add(&sifted, &group)?))?;
            self.reader.note(fused);
            if fused {
                self.reader.shared.fused.fetch_add(1, Relaxed);
            } else {
                self.declined.push(group);
                self.reader.shared.declined.fetch_add(1, Relaxed);
            }
        }
    }

    /// Offers a row group to the kernels, and returns whether they took it.
    fn add(&mut self, Sifted { chunks, kept, .. }: &Sifted, group: &RowGroup) -> Result<bool> {
        let (rows, live) = (group.rows(), live_flags(group, kept.as_deref()));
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
