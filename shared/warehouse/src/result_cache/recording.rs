//! Copying a query's rows as they go by, and keeping them if they all have.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::writer::StreamWriter;
use chrono::Utc;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, stream};
use mayfly_dialect::size_of_rows;
use parking_lot::Mutex;

use super::{Claim, Kept};
use crate::Warehouse;

pub(crate) struct Recording<'a> {
    claim: &'a Claim,
    tape: Arc<Mutex<Tape>>,
}

struct Tape {
    schema: SchemaRef,
    /// `None` once the rows are too many, or the query has failed.
    writer: Option<StreamWriter<Vec<u8>>>,
    most_bytes: usize,
    has_ended: bool,
    /// The time that the client took, which a hit would not save.
    waited: Duration,
    handed_on: Option<Instant>,
}

impl<'a> Recording<'a> {
    /// Gives the same rows back.
    pub fn start(
        warehouse: &Warehouse,
        claim: Option<&'a Claim>,
        mut batches: SendableRecordBatchStream,
    ) -> (Option<Self>, SendableRecordBatchStream) {
        let Some(claim) = claim else { return (None, batches) };
        let given = batches.schema();
        let nullable: Vec<_> = given.fields().iter().map(|it| it.as_ref().clone().with_nullable(true)).collect();
        let tape = Arc::new(Mutex::new(Tape {
            writer: StreamWriter::try_new(Vec::new(), &Schema::new(nullable.clone())).ok(),
            schema: Arc::new(Schema::new(nullable)),
            most_bytes: warehouse.machine.results.most_bytes,
            has_ended: false,
            waited: Duration::ZERO,
            handed_on: None,
        }));
        let recording = Self { claim, tape: tape.clone() };
        let copied = stream::poll_fn(move |context| {
            tape.lock().resume();
            batches.poll_next_unpin(context).map(|next| {
                let mut tape = tape.lock();
                match &next {
                    Some(Ok(batch)) => tape.add(batch),
                    Some(Err(_)) => tape.writer = None,
                    None => tape.has_ended = true,
                }
                next
            })
        });
        (Some(recording), Box::pin(RecordBatchStreamAdapter::new(given, copied)))
    }

    /// Does nothing if the reader has stopped before the last row.
    pub async fn keep(self, warehouse: &Warehouse) {
        let (writer, waited) = {
            let mut tape = self.tape.lock();
            (tape.writer.take().filter(|_| tape.has_ended), tape.waited)
        };
        if let Some(Ok(mut rows)) = writer.map(StreamWriter::into_inner) {
            rows.shrink_to_fit();
            let took = (Utc::now() - self.claim.began).to_std().unwrap_or_default().saturating_sub(waited);
            self.claim.settle(warehouse, Kept { columns: self.claim.columns.clone(), rows: rows.into() }, took).await;
        }
    }
}

impl Tape {
    fn resume(&mut self) {
        self.waited += self.handed_on.take().map_or(Duration::ZERO, |then| then.elapsed());
    }

    fn add(&mut self, batch: &RecordBatch) {
        self.writer = self.writer.take().and_then(|mut writer| {
            if writer.get_ref().len() + size_of_rows(batch) > self.most_bytes {
                return None;
            }
            let columns = batch.columns().iter().cloned().map(mayfly_storage::unshared).collect();
            writer.write(&RecordBatch::try_new(self.schema.clone(), columns).ok()?).ok()?;
            (writer.get_ref().len() <= self.most_bytes).then_some(writer)
        });
        self.handed_on = Some(Instant::now());
    }
}
