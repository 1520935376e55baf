//! Collecting a join's build side.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use arrow::array::{Array, ArrayRef, new_empty_array};
use arrow::compute::concat;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{internal_datafusion_err, resources_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use futures::TryStreamExt;
use futures::future::{try_join, try_join_all};
use mayfly_dialect::size_of_values;
use mayfly_kernels::NO_ROW;
use mayfly_storage::{FusedScans, Keys, Sieve, compacted};

use super::coding::KeyTable;
use super::shape::{Shape, Singles};
use crate::Plan;

pub struct Built {
    /// One for each of [`Shape::kept`].
    pub columns: Vec<ArrayRef>,
    pub table: KeyTable,
    /// Which have been matched, if the output depends on it: rows in a join with a condition, and otherwise slots.
    visited: Vec<AtomicBool>,
    probes_left: AtomicUsize,
    _memory: Arc<MemoryReservation>,
}

impl Built {
    /// Reads these partitions of `input`, for so many partitions of the probe side.
    pub async fn collect(
        shape: Arc<Shape>,
        input: Plan,
        partitions: Range<usize>,
        probes: usize,
        context: Arc<TaskContext>,
    ) -> Result<Built> {
        let shared = context.session_config().get_extension::<FusedScans>();
        let set = shared.ok_or_else(|| internal_datafusion_err!("the session has no kernels"))?.instruction_set();
        let memory = Arc::new(MemoryConsumer::new("HashJoinInput").register(context.memory_pool()));
        let read =
            |partition| Ok(spawn(read(shape.clone(), input.execute(partition, context.clone())?, memory.clone())));
        let mut parts = try_join_all(partitions.map(read).collect::<Result<Vec<_>>>()?).await?;

        let mut columns = Vec::new();
        for (at, kept) in shape.kept.iter().enumerate() {
            let mut arrays: Vec<ArrayRef> = parts.iter_mut().flat_map(|part| std::mem::take(&mut part[at])).collect();
            if arrays.is_empty() {
                arrays.push(new_empty_array(&kept.data_type(&input.schema())?));
            }
            columns.push(spawn(async move { Ok(concat(&arrays.iter().map(|array| &**array).collect::<Vec<_>>())?) }));
        }
        let columns = try_join_all(columns).await?;
        let rows = columns[0].len();
        if rows >= NO_ROW as usize {
            return resources_err!("a join would keep {rows} rows in memory");
        }

        let keys: Vec<ArrayRef> = shape.keys.iter().map(|key| columns[key.build].clone()).collect();
        let wanted = shape.keys.iter().zip(&keys).filter(|(key, _)| key.sieve.is_wanted());
        let sieves = wanted.map(|(key, values)| {
            let (sieve, values, nulls_are_equal) = (key.sieve.clone(), values.clone(), shape.nulls_are_equal);
            spawn(fill(sieve, values, nulls_are_equal, memory.clone()))
        });
        let sieves = try_join_all(sieves);
        let (nulls_are_equal, reserved) = (shape.nulls_are_equal, memory.clone());
        let (table, _) =
            try_join(spawn(async move { KeyTable::new(set, &keys, nulls_are_equal, &reserved) }), sieves).await?;

        let visited = match (shape.build_rows, &shape.condition) {
            (Singles::None, _) => 0,
            (_, Some(_)) => rows,
            (_, None) => table.index.slots(),
        };
        let visited = std::iter::repeat_with(AtomicBool::default).take(visited).collect();
        Ok(Built { columns, table, visited, probes_left: probes.into(), _memory: memory })
    }

    /// Notes matches, if the output depends on them.
    pub fn visit(&self, matched: &[u32]) {
        for flag in matched.iter().filter_map(|&at| self.visited.get(at as usize)) {
            // A line of the cache that is only read stays with all cores.
            if !flag.load(Ordering::Relaxed) {
                flag.store(true, Ordering::Relaxed);
            }
        }
    }

    /// Called as each partition of the probe side ends. The last is told which build rows have been matched.
    pub fn leave(&self, shape: &Shape) -> Option<Vec<bool>> {
        (self.probes_left.fetch_sub(1, Ordering::AcqRel) == 1 && shape.build_rows != Singles::None).then_some(())?;
        let visited = self.visited.iter().map(|flag| flag.load(Ordering::Relaxed));
        if shape.condition.is_some() {
            return Some(visited.collect());
        }
        let slots: Vec<u32> = (0..).zip(visited).filter_map(|(slot, is_visited)| is_visited.then_some(slot)).collect();
        let (index, mut matched) = (&self.table.index, vec![false; self.columns[0].len()]);
        let rows = index.rows_at(index.places(&slots).into_iter().flatten().collect());
        rows.into_iter().for_each(|row| matched[row as usize] = true);
        Some(matched)
    }
}

/// The arrays of each kept column.
async fn read(
    shape: Arc<Shape>,
    mut batches: SendableRecordBatchStream,
    memory: Arc<MemoryReservation>,
) -> Result<Vec<Vec<ArrayRef>>> {
    let mut columns = vec![Vec::new(); shape.kept.len()];
    while let Some(batch) = batches.try_next().await? {
        for (arrays, kept) in columns.iter_mut().zip(&shape.kept) {
            let array = compacted(kept.evaluate(&batch)?.into_array(batch.num_rows())?);
            memory.try_grow(size_of_values(&array))?;
            arrays.push(array);
        }
    }
    Ok(columns)
}

async fn fill(sieve: Sieve, values: ArrayRef, nulls_are_equal: bool, memory: Arc<MemoryReservation>) -> Result<()> {
    let keys = Keys::new(values.data_type()).filter(|_| !nulls_are_equal || values.null_count() == 0);
    let set = keys.and_then(|mut keys| {
        keys.add(&values);
        keys.into_set(usize::MAX)
    });
    sieve.fill(set.filter(|set| memory.try_grow(set.bytes()).is_ok()).map(Arc::new));
    Ok(())
}

/// Starts `work` on any core. It ends if the future is dropped.
pub fn spawn<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = SpawnedTask::spawn(work);
    async { task.join_unwind().await.map_err(|cause| DataFusionError::ExecutionJoin(Box::new(cause)))? }
}
