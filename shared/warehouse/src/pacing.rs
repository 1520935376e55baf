//! A join with a condition may compare one batch with millions of rows, find no match, and not pause for minutes.
//! Nothing could cancel it meanwhile. So it gets its input in slices, as large as it can pass quickly.

use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{TryStreamExt, stream};

const LEAST_ROWS: usize = 8;
const QUICK: Duration = Duration::from_millis(25);
const SLOW: Duration = Duration::from_millis(100);

struct Pacer {
    input: SendableRecordBatchStream,
    rest: Option<RecordBatch>,
    rows: usize,
    given: Instant,
    paused: Instant,
}

pub(crate) fn paced(input: SendableRecordBatchStream) -> SendableRecordBatchStream {
    let (schema, now) = (input.schema(), Instant::now());
    let pacer = Pacer { input, rest: None, rows: LEAST_ROWS, given: now, paused: now };
    Box::pin(RecordBatchStreamAdapter::new(schema, stream::try_unfold(pacer, Pacer::next)))
}

impl Pacer {
    async fn next(mut self) -> datafusion::error::Result<Option<(RecordBatch, Self)>> {
        let took = self.given.elapsed();
        if took > SLOW {
            self.rows = LEAST_ROWS.max(self.rows / 2);
        } else if took < QUICK && self.rest.is_some() {
            self.rows *= 2;
        }
        if self.paused.elapsed() > QUICK {
            tokio::task::yield_now().await;
            self.paused = Instant::now();
        }
        let batch = match self.rest.take() {
            Some(rest) => Some(rest),
            None => self.input.try_next().await?,
        };
        let Some(batch) = batch else { return Ok(None) };
        let rows = self.rows.min(batch.num_rows());
        self.rest = (rows < batch.num_rows()).then(|| batch.slice(rows, batch.num_rows() - rows));
        self.given = Instant::now();
        Ok(Some((batch.slice(0, rows), self)))
    }
}
