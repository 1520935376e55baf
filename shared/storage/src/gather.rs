//! Gathering a write's batches into row groups, and saying which files they are for.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::execution::SendableRecordBatchStream;
use futures::{Stream, TryStreamExt, stream};
use mayfly_catalog::{Bucket, Result};
use mayfly_dialect::{IntoSql, size_of_rows};
use serde::{Deserialize, Serialize};

use crate::encoding::{ROW_GROUP_BYTES, ROW_GROUP_ROWS};

/// What all row groups of a file have in common.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Target {
    pub run: u64,
    pub bucket: Option<Bucket>,
}

/// The rows of one row group.
pub(crate) type Gathered = (Target, Vec<RecordBatch>);

/// It adds each row group to `full` when that is complete.
pub(crate) trait Gatherer: Send {
    fn push(&mut self, batch: RecordBatch, full: &mut Vec<Gathered>) -> Result<()>;

    fn finish(&mut self, full: &mut Vec<Gathered>) -> Result<()>;
}

/// For rows that all have one target.
pub(crate) struct Filling {
    target: Target,
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

/// For rows whose last column has the number of their group, and that come group by group.
pub(crate) struct Groups<F> {
    target_of: F,
    current: Option<Filling>,
}

pub(crate) fn row_groups(
    rows: SendableRecordBatchStream,
    gatherer: Box<dyn Gatherer>,
) -> impl Stream<Item = Result<Gathered>> + Send {
    let steps = stream::try_unfold(Some((rows, gatherer)), |state| async move {
        let Some((mut rows, mut gatherer)) = state else { return Result::<_>::Ok(None) };
        let mut full = Vec::new();
        let Some(batch) = rows.try_next().await.sql()? else {
            return gatherer.finish(&mut full).map(|()| Some((full, None)));
        };
        if batch.num_rows() > 0 {
            gatherer.push(batch, &mut full)?;
        }
        Ok(Some((full, Some((rows, gatherer)))))
    });
    steps.map_ok(|full| stream::iter(full.into_iter().map(Ok))).try_flatten()
}

impl Filling {
    pub fn new(target: Target) -> Self {
        Self { target, batches: Vec::new(), rows: 0, bytes: 0 }
    }
}

impl Gatherer for Filling {
    fn push(&mut self, mut batch: RecordBatch, full: &mut Vec<Gathered>) -> Result<()> {
        while batch.num_rows() > 0 {
            let (rows, size) = (batch.num_rows(), size_of_rows(&batch));
            let fitting = (ROW_GROUP_BYTES - self.bytes).div_ceil(size.div_ceil(rows).max(1));
            let taken = rows.min(ROW_GROUP_ROWS - self.rows).min(fitting);
            (self.rows, self.bytes) = (self.rows + taken, self.bytes + size * taken / rows);
            self.batches.push(batch.slice(0, taken));
            batch = batch.slice(taken, rows - taken);
            if self.rows >= ROW_GROUP_ROWS || self.bytes >= ROW_GROUP_BYTES {
                self.finish(full)?;
            }
        }
        Ok(())
    }

    fn finish(&mut self, full: &mut Vec<Gathered>) -> Result<()> {
        let Self { target, batches, rows, .. } = std::mem::replace(self, Self::new(self.target));
        full.extend((rows > 0).then_some((target, batches)));
        Ok(())
    }
}

impl<F> Groups<F> {
    pub fn new(target_of: F) -> Self {
        Self { target_of, current: None }
    }
}

impl<F: Fn(usize) -> Target + Send> Gatherer for Groups<F> {
    fn push(&mut self, batch: RecordBatch, full: &mut Vec<Gathered>) -> Result<()> {
        let mut first = 0;
        for alike in batch.column(batch.num_columns() - 1).as_primitive::<Int64Type>().values().chunk_by(i64::eq) {
            let target = (self.target_of)(alike[0] as usize);
            if let Some(mut ended) = self.current.take_if(|filling| filling.target != target) {
                ended.finish(full)?;
            }
            self.current.get_or_insert_with(|| Filling::new(target)).push(batch.slice(first, alike.len()), full)?;
            first += alike.len();
        }
        Ok(())
    }

    fn finish(&mut self, full: &mut Vec<Gathered>) -> Result<()> {
        self.current.take().map_or(Ok(()), |mut last| last.finish(full))
    }
}
