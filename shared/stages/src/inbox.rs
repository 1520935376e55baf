//! Reading one partition's portion of an exchange.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use bytes::{Buf, Bytes};
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use mayfly_catalog::{Error, Store};
use mayfly_dialect::{IntoDataFusion, size_of_rows};
use mayfly_storage::unshared;

use crate::exchange::{ExchangeExec, Spread};
use crate::narrow::{batch_of, widened};
use crate::outbox::ROW_BYTES;
use crate::pieces::{Piece, Portion};
use crate::places;
use crate::ticket::key_of;

const REQUEST_BYTES: u64 = 8 << 20;
const REQUESTS_AHEAD: u64 = 32;

type Batches = BoxStream<'static, Result<RecordBatch>>;

pub(crate) fn read(reader: &ExchangeExec, portion: &Portion, store: Arc<Store>, batch_rows: usize) -> Batches {
    let requests = requests(reader, portion).into_iter().map(<[Piece]>::to_vec).collect_vec();
    let size = |pieces: &Vec<Piece>| pieces.iter().map(|piece| piece.span.length).sum::<u64>();
    let ahead = (reader.read_ahead_bytes() / requests.iter().map(size).max().unwrap_or(1)).clamp(1, REQUESTS_AHEAD);
    let folder = portion.folder.clone();
    // In tasks of their own, so that they go on while the operators above are busy.
    let fetch = move |pieces: Vec<Piece>| {
        let (store, key) = (store.clone(), key_of(&folder, pieces[0].object));
        let fetching = SpawnedTask::spawn(async move {
            let contents = store.read_all(&key, &pieces.iter().map(|piece| piece.span).collect_vec()).await?;
            Ok(stream::iter(pieces.into_iter().zip(contents)).map(Result::<_>::Ok))
        });
        async { fetching.await.map_err(Error::internal).and_then(|fetched| fetched).df() }
    };
    let decoder = Arc::new(Decoder {
        schema: reader.schema(),
        stored: reader.stored.clone(),
        spread: reader.spread.clone(),
        slots: portion.slots,
        places: portion.places.clone(),
    });
    let pieces = stream::iter(requests).map(fetch).buffered(ahead as usize).try_flatten();
    let batches = pieces.map(move |fetched| fetched.and_then(|(piece, content)| decoder.clone().open(piece, content)));
    gathered(batches.try_flatten().boxed(), batch_rows / 2)
}

pub(crate) fn requests<'a>(reader: &ExchangeExec, portion: &'a Portion) -> Vec<&'a [Piece]> {
    portion.requests(REQUEST_BYTES.min(reader.read_ahead_bytes()))
}

struct Decoder {
    schema: SchemaRef,
    stored: SchemaRef,
    spread: Spread,
    slots: u32,
    places: Range<u64>,
}

impl Decoder {
    fn open(self: Arc<Self>, piece: Piece, content: Bytes) -> Result<Batches> {
        let (own_places, all_places) = places::share(piece.slot, self.slots, &self.places);
        let mut first = 0;
        let decode = move |batch: Result<RecordBatch, _>| {
            let batch = batch?;
            let rows = batch.num_rows();
            let within = |row: u64| (row.saturating_sub(first) as usize).min(rows);
            let (start, end) = (within(piece.rows.start), within(piece.rows.end));
            first += rows as u64;
            let mut batch = widened(&batch.slice(start, end - start), &self.stored)?;
            let mut is_sparse = batch.num_rows() < rows;
            if let (Spread::Hash(keys), true) = (&self.spread, own_places < all_places) {
                let is_own = places::of_rows(&batch, keys)?.map(|place| self.places.contains(&place)).collect();
                batch = filter_record_batch(&batch, &BooleanArray::new(is_own, None))?;
                is_sparse = true;
            }
            let columns = batch.columns()[..self.schema.fields().len()].iter().cloned();
            let columns = if is_sparse { columns.map(unshared).collect() } else { columns.collect() };
            Ok(batch_of(self.schema.clone(), columns, batch.num_rows())?)
        };
        Ok(stream::iter(StreamReader::try_new(content.reader(), None)?).map(decode).boxed())
    }
}

/// The same rows in the same order, with small batches joined until they have `least_rows`.
fn gathered(batches: Batches, least_rows: usize) -> Batches {
    let most_bytes = least_rows * ROW_BYTES;
    let next = move |(mut batches, mut large): (stream::Fuse<Batches>, Option<RecordBatch>)| async move {
        let (mut small, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while large.is_none() && rows < least_rows && bytes < most_bytes {
            match batches.try_next().await? {
                None => break,
                Some(batch) if batch.num_rows() == 0 => {}
                Some(batch) if batch.num_rows() >= least_rows / 2 || size_of_rows(&batch) > most_bytes / 2 => {
                    large = Some(batch)
                }
                Some(batch) => {
                    (rows, bytes) = (rows + batch.num_rows(), bytes + size_of_rows(&batch));
                    small.push(batch);
                }
            }
        }
        let batch = match small.first() {
            Some(first) => Some(concat_batches(&first.schema(), &small)?),
            None => large.take(),
        };
        Ok(batch.map(|batch| (batch, (batches, large))))
    };
    stream::try_unfold((batches.fuse(), None), next).boxed()
}
