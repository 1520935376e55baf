//! One pass over a topic's partitions.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use mayfly_catalog::{Error, Result};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Message, Offset};
use tokio::sync::{mpsc, oneshot};

use super::events::Events;
use super::{Client, Offsets, Topic, offsets_in};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// With nothing from the brokers for this long, it fails.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Reading {
    /// With the [`event_columns`](super::event_columns), but for headers as JSON text. To drop it ends the pass.
    pub batches: mpsc::Receiver<RecordBatch>,
    /// Once it is set, the pass ends with the events that it has taken.
    pub is_enough: Arc<AtomicBool>,
    /// After the last batch: the offset that follows those batches in each partition, and whether all were read.
    pub reached: oneshot::Receiver<Result<(Offsets, bool)>>,
}

impl Topic {
    /// It may go past the ends. `now` is the events' `refresh_time`, in microseconds.
    pub fn read(self, wanted: BTreeMap<i32, Range<i64>>, now: i64) -> Result<Reading> {
        let ((sender, batches), (reply, reached)) = (mpsc::channel(2), oneshot::channel());
        let (is_enough, client) = (Arc::new(AtomicBool::new(false)), Client::new(self.client.config.clone())?);
        let stop = is_enough.clone();
        let pass = move || {
            let outcome = self.pass(&client, wanted, Events::new(now), &sender, &stop);
            _ = reply.send(outcome.map_err(|error| self.failed(&client, &error)));
        };
        std::thread::Builder::new().spawn(pass).map_err(Error::internal)?;
        Ok(Reading { batches, is_enough, reached })
    }

    fn pass(
        &self,
        client: &Client,
        mut open: BTreeMap<i32, Range<i64>>,
        mut events: Events,
        batches: &mpsc::Sender<RecordBatch>,
        is_enough: &AtomicBool,
    ) -> KafkaResult<(Offsets, bool)> {
        use RDKafkaErrorCode::*;
        let mut reached: Offsets = open.iter().map(|(partition, range)| (*partition, range.start)).collect();
        client.assign(&self.list(reached.iter().map(|(partition, start)| (*partition, Offset::Offset(*start))))?)?;
        let (mut heard, send) =
            (Instant::now(), |batch| batches.blocking_send(batch).map_err(|_| KafkaError::Canceled));
        while !open.is_empty() && !is_enough.load(Relaxed) && !batches.is_closed() {
            match client.poll(POLL_INTERVAL) {
                Some(Ok(message)) => {
                    let (partition, next) = (message.partition(), message.offset() + 1);
                    // The library goes back if a new leader has lost the end of the log.
                    if reached.insert(partition, next) >= Some(next) {
                        return Err(KafkaError::MessageConsumption(LogTruncation));
                    } else if open.get(&partition).is_some_and(|range| next >= range.end) {
                        open.remove(&partition);
                    }
                    events.push(&message).map_or(Ok(()), send)?;
                }
                // Markers of transactions, and events that were aborted, have offsets too.
                Some(Err(KafkaError::PartitionEOF(partition))) => _ = open.remove(&partition),
                Some(Err(error))
                    if !matches!(
                        error.rdkafka_error_code(),
                        Some(BrokerTransportFailure | AllBrokersDown | Resolve)
                    ) =>
                {
                    return Err(error);
                }
                _ if heard.elapsed() > PATIENCE => return Err(KafkaError::MessageConsumption(OperationTimedOut)),
                _ => continue,
            }
            heard = Instant::now();
        }
        events.take().map_or(Ok(()), send)?;
        for (partition, position) in offsets_in(&client.position()?) {
            reached.entry(partition).and_modify(|next| *next = position.max(*next));
        }
        Ok((reached, open.is_empty()))
    }
}
