//! Writing a task's output: objects of Arrow IPC streams, from which each reader takes only its own ranges.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{Schema, SchemaRef, UInt64Type};
use arrow::error::ArrowError;
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use datafusion::common::runtime::SpawnedTask;
use mayfly_catalog::{Error, Result, Store};
use mayfly_dialect::{IntoSql, size_of_rows};
use mayfly_storage::unshared;
use serde::{Deserialize, Serialize};

use crate::exchange::Spread;
use crate::keys::{Gatherer, Wanted};
use crate::narrow::{Narrower, batch_of};
use crate::pieces::{Output, Piece};
use crate::ticket::new_object;
use crate::{Parcel, Receipt, Ticket, places};

const BATCH_ROWS: usize = 8192;
/// A batch of wider rows has fewer. An operator counts all of a batch against its memory, and cannot spill a part of one.
pub(crate) const ROW_BYTES: usize = 128;
/// Rows wait until each slot would get a batch of this many, or until they reach one of the bounds below.
const WAITING_ROWS_PER_SLOT: usize = BATCH_ROWS / 4 * 3;
const WAITING_BYTES: usize = 16 << 20;
/// A few views can keep a whole page of text alive.
const WAITING_BATCHES: usize = 128;

/// How the tasks of a stage write.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Writing {
    pub folder: String,
    pub spread: Spread,
    /// For sorted runs, each task has as many as it has partitions.
    pub slots: u32,
    /// About the most that a reader must hold to decode any rows.
    pub piece_bytes: usize,
    pub object_bytes: usize,
    pub wanted: Wanted,
}

pub(crate) struct Outbox {
    store: Store,
    writing: Writing,
    waiting: Waiting,
    batch_bytes: usize,
    narrower: Narrower,
    keys: Gatherer,
    /// The pieces of the next object, by their slots. The last of each may still grow.
    drafts: BTreeMap<u32, Vec<Draft>>,
    draft_bytes: usize,
    /// One object is stored while the next is made.
    storing: Option<SpawnedTask<Result<()>>>,
    output: Output,
}

#[derive(Default)]
struct Waiting {
    batches: Vec<RecordBatch>,
    /// Each row's.
    slots: Vec<u32>,
    bytes: usize,
}

struct Draft {
    writer: StreamWriter<Vec<u8>>,
    schema: SchemaRef,
    rows: u64,
    bytes: u64,
}

impl Outbox {
    /// `batch_rows` is less under a small memory limit.
    pub fn new(store: Store, writing: Writing, schema: &Schema, batch_rows: usize) -> Self {
        let batch_bytes = batch_rows * ROW_BYTES;
        let keys = writing.wanted.gatherer(schema);
        let (waiting, narrower, drafts) = Default::default();
        let output = Output { slots: writing.slots, ..Output::default() };
        Self { store, writing, waiting, batch_bytes, narrower, keys, drafts, draft_bytes: 0, storing: None, output }
    }

    /// `run` numbers the task's partitions from 0.
    pub async fn push(&mut self, run: usize, batch: RecordBatch) -> Result<()> {
        let (Writing { spread, slots: count, .. }, Waiting { batches, slots, bytes }) =
            (&self.writing, &mut self.waiting);
        let rows = batch.num_rows();
        match spread {
            _ if rows == 0 => return Ok(()),
            Spread::Hash(keys) => {
                slots.extend(places::of_rows(&batch, keys).sql()?.map(|place| places::slot(place, *count)));
            }
            Spread::Range { column, .. } => {
                slots.extend(batch.column(*column).as_primitive::<UInt64Type>().values().iter().map(|at| *at as u32));
            }
            Spread::Runs => slots.resize(slots.len() + rows, run as u32),
            Spread::Heap => slots.resize(slots.len() + rows, 0),
        }
        self.keys.add(&batch);
        *bytes += size_of_rows(&batch);
        batches.push(batch);
        let filling = if *spread == Spread::Runs { 1 } else { *count as usize };
        if slots.len() >= filling * WAITING_ROWS_PER_SLOT
            || *bytes >= WAITING_BYTES.min(self.writing.object_bytes)
            || batches.len() >= WAITING_BATCHES
        {
            self.scatter().sql()?;
        }
        if self.draft_bytes >= self.writing.object_bytes {
            let (object, store) = (self.seal().await?, self.store.clone());
            self.storing = Some(SpawnedTask::spawn(async move { object.send(&store).await }));
        }
        Ok(())
    }

    /// Writes the rest, with the receipt at its end, and returns the receipt's ticket.
    pub async fn finish<N: Serialize>(mut self, note: N) -> Result<Ticket> {
        self.scatter().sql()?;
        let mut object = self.seal().await?;
        let keys = self.keys.store(&mut object)?;
        let receipt = object.add(&Receipt { output: self.output, keys, note })?;
        object.send(&self.store).await.map(|()| receipt)
    }

    /// Encodes the waiting rows, slot by slot, each slot's in their order.
    fn scatter(&mut self) -> Result<(), ArrowError> {
        let Waiting { batches, slots, bytes } = std::mem::take(&mut self.waiting);
        let Some(&first) = slots.first() else { return Ok(()) };
        let all = self.narrower.concat(&batches)?;
        let widths = batches[0].columns().iter().zip(all.columns()).map(|(wide, narrow)| {
            wide.data_type().primitive_width().unwrap_or(0) - narrow.data_type().primitive_width().unwrap_or(0)
        });
        let saved: usize = widths.sum();
        drop(batches);
        let most_rows = (self.batch_bytes / bytes.div_ceil(slots.len()).max(1)).clamp(1, BATCH_ROWS);
        if slots.iter().all(|slot| *slot == first) {
            return in_batches(0..slots.len(), most_rows)
                .try_for_each(|(at, rows)| self.write(first, &all.slice(at, rows), saved));
        }
        let (order, ends) = by_slot(&slots, self.writing.slots);
        let mut start = 0;
        for (slot, end) in (0..).zip(ends) {
            for (at, rows) in in_batches(start..end, most_rows) {
                let columns = take_arrays(all.columns(), &order.slice(at, rows), None)?;
                self.write(slot, &batch_of(all.schema(), columns, rows)?, saved)?;
            }
            start = end;
        }
        Ok(())
    }

    /// Each row is `saved` bytes narrower than it will be when it is read.
    fn write(&mut self, slot: u32, batch: &RecordBatch, saved: usize) -> Result<(), ArrowError> {
        let (schema, rows) = (batch.schema(), batch.num_rows());
        let drafts = self.drafts.entry(slot).or_default();
        let has_room = |last: &mut Draft| last.schema == schema && last.size() < self.writing.piece_bytes;
        let mut draft = match drafts.pop_if(has_room) {
            Some(last) => {
                self.draft_bytes -= last.size();
                last
            }
            None => Draft::new(schema.clone(), &self.store)?,
        };
        draft.writer.write(&batch_of(schema, batch.columns().iter().cloned().map(unshared).collect(), rows)?)?;
        (draft.rows, draft.bytes) =
            (draft.rows + rows as u64, draft.bytes + (size_of_rows(batch) + saved * rows) as u64);
        self.draft_bytes += draft.size();
        drafts.push(draft);
        Ok(())
    }

    /// Makes an object of the drafts, once the one before has been stored.
    async fn seal(&mut self) -> Result<Parcel> {
        if let Some(storing) = self.storing.take() {
            storing.await.map_err(Error::internal)??;
        }
        let (object, bytes) = (new_object(), std::mem::take(&mut self.draft_bytes));
        // The rest is for the streams' ends and the receipt.
        let mut parcel = Parcel::named(&self.writing.folder, object, bytes + bytes / 16);
        self.output.objects += u64::from(bytes > 0);
        for (slot, drafts) in std::mem::take(&mut self.drafts) {
            for Draft { writer, rows, bytes, .. } in drafts {
                let span = parcel.append(&writer.into_inner().sql()?);
                self.output.pieces.push(Piece { slot, object, span, rows: 0..rows, bytes });
            }
        }
        Ok(parcel)
    }
}

impl Draft {
    fn new(schema: SchemaRef, store: &Store) -> Result<Self, ArrowError> {
        // The network is a function's narrowest part; a local disk is not.
        let compression = (!store.is_local()).then_some(CompressionType::LZ4_FRAME);
        let options = IpcWriteOptions::default().try_with_compression(compression)?;
        Ok(Self {
            writer: StreamWriter::try_new_with_options(Vec::new(), &schema, options)?,
            schema,
            rows: 0,
            bytes: 0,
        })
    }

    fn size(&self) -> usize {
        self.writer.get_ref().len()
    }
}

/// The rows' numbers in the order of their slots, and where each slot's rows end.
fn by_slot(slots: &[u32], count: u32) -> (UInt32Array, Vec<usize>) {
    let mut next = vec![0; count as usize];
    slots.iter().for_each(|slot| next[*slot as usize] += 1);
    let mut start = 0;
    next.iter_mut().for_each(|rows| (*rows, start) = (start, start + *rows));
    let mut order = vec![0; slots.len()];
    for (row, slot) in (0..).zip(slots) {
        order[next[*slot as usize]] = row;
        next[*slot as usize] += 1;
    }
    (order.into(), next)
}

/// The starts and lengths of batches of equal size.
fn in_batches(all: Range<usize>, most_rows: usize) -> impl Iterator<Item = (usize, usize)> {
    let (rows, end) = (all.len().div_ceil(all.len().div_ceil(most_rows).max(1)).max(1), all.end);
    all.step_by(rows).map(move |at| (at, rows.min(end - at)))
}
