//! Hedging: a request that has been silent for too long is sent again, and the first answer counts.
//!
//! The loser is dropped, but may still reach the bucket at any later time. So only these are hedged:
//!
//! | Request | Why a second one is harmless |
//! |---|---|
//! | A read or a listing | Each try starts after the call, and the whole answer comes from one of them |
//! | A write under a new name | Nobody writes other bytes there. If it lands after a deletion, it is garbage again. |
//! | The deletion of a scratch folder's objects | Nothing is written under those names again |

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, FuturesUnordered};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{Error, GetOptions, GetRange, GetResult, GetResultPayload, ObjectStoreExt, Result};
use tokio::time::{Instant, sleep};

use super::Meter;
use super::bucket::Bucket;
use super::pace::{Kind, Pace};

/// A hedge can stall too.
const MOST_HEDGES: usize = 3;
/// How many times the patience each further wait lasts. After the first two, the request is long overdue.
const WAITS: [u32; 6] = [1, 1, 2, 4, 8, 16];
/// A wait is this many sleeps. A busy process oversleeps, which so does not count against the bucket; and between two
/// sleeps it gets to look at what has arrived.
const SLEEPS_PER_WAIT: u32 = 4;
/// Sending this much takes about as long as an answer does.
const BYTES_PER_LATENCY: u64 = 2 << 20;
/// A larger write takes about as long as a stall, and a second one would halve the speed of the first.
const LARGEST_HEDGED_WRITE_BYTES: u64 = 16 << 20;

impl Bucket {
    /// The result's body has already arrived.
    pub async fn get(&self, path: &Path, options: GetOptions, meter: &Meter) -> Result<GetResult> {
        let pace = &*self.clients.pace;
        // `head` and the other whole objects are small, and must not wait behind scans.
        let _room = match &options.range {
            Some(GetRange::Bounded(range)) => pace.room_for(range.end.saturating_sub(range.start)).await,
            _ => None,
        };
        let request = || {
            meter.gets.fetch_add(1, Relaxed);
            self.clients.retrying.get_opts(path, options.clone())
        };
        let object = self.hedged(Kind::Read, request).await?;
        if options.head {
            return Ok(object);
        }
        // A body that trickles in is not hedged: then the line is full.
        let race = Race::new(pace, pace.patience(Kind::Read), object.range.end - object.range.start);
        let (mut first, chunks) = (Some(object), &race.signs_of_life);
        let body = || {
            let first = first.take();
            async move {
                match first {
                    Some(object) => received(object, chunks).await,
                    None => received(request().await?, chunks).await,
                }
            }
        };
        race.run(body).await.0
    }

    /// Writes an object whose key is never written again.
    pub async fn add(&self, path: &Path, bytes: Bytes, meter: &Meter) -> Result<()> {
        let (pace, size) = (&*self.clients.pace, bytes.len() as u64);
        let sending = Sending::start(&self.clients.sending_bytes, size);
        let request = || {
            meter.puts.fetch_add(1, Relaxed);
            self.clients.retrying.put(path, bytes.clone().into())
        };
        if size > LARGEST_HEDGED_WRITE_BYTES {
            return request().await.map(drop);
        }
        // A write shows no progress, so its time is foreseen from all that shares the line with it.
        let latencies = 1.0 + sending.with_others as f64 / BYTES_PER_LATENCY as f64;
        let (outcome, time) = Race::new(pace, pace.patience(Kind::Write).mul_f64(latencies), size).run(request).await;
        pace.note_answer(Kind::Write, time.div_f64(latencies));
        outcome.map(drop)
    }

    /// Runs a small request that may be repeated.
    pub async fn hedged<T, F: Future<Output = Result<T>>>(&self, kind: Kind, request: impl FnMut() -> F) -> Result<T> {
        let pace = &*self.clients.pace;
        let (outcome, time) = Race::new(pace, pace.patience(kind), 0).run(request).await;
        pace.note_answer(kind, time);
        outcome
    }
}

struct Race<'a> {
    pace: &'a Pace,
    patience: Duration,
    /// How many small requests a hedge counts as.
    weight: u64,
    /// Tries raise it whenever they get further.
    signs_of_life: AtomicU64,
}

impl<'a> Race<'a> {
    fn new(pace: &'a Pace, patience: Duration, bytes: u64) -> Self {
        let weight = 1 + bytes.min(LARGEST_HEDGED_WRITE_BYTES) / BYTES_PER_LATENCY;
        Self { pace, patience, weight, signs_of_life: AtomicU64::new(0) }
    }

    /// The first answer, and how long its own try took.
    async fn run<T, F: Future<Output = Result<T>>>(&self, mut start: impl FnMut() -> F) -> (Result<T>, Duration) {
        let mut timed = || {
            let (began, request) = (Instant::now(), start());
            async move { (request.await, began.elapsed()) }
        };
        let (mut tries, mut waited) = (FuturesUnordered::from_iter([timed()]), 0);
        loop {
            tokio::select! {
                biased;
                Some((outcome, time)) = tries.next() => {
                    // "Not found" and the like are answers. After a mere failure another try may still succeed.
                    if tries.is_empty() || !matches!(outcome, Err(Error::Generic { .. })) {
                        return (outcome, time);
                    }
                }
                () = self.silence(waited) => {
                    if tries.len() <= MOST_HEDGES && self.pace.allows_hedge(self.weight, waited >= 2) {
                        tries.push(timed());
                    }
                    waited += 1;
                }
            }
        }
    }

    /// Ends when there has been no sign of life for the wait with this number.
    async fn silence(&self, wait: usize) {
        let Some(times) = WAITS.get(wait) else { return std::future::pending().await };
        let mut sleeps = 0;
        while sleeps < SLEEPS_PER_WAIT {
            let before = self.signs_of_life.load(Relaxed);
            sleep(self.patience * *times / SLEEPS_PER_WAIT).await;
            sleeps = if self.signs_of_life.load(Relaxed) == before { sleeps + 1 } else { 0 };
        }
    }
}

/// Counts a write's bytes among those on their way, until it is dropped.
struct Sending<'a> {
    total: &'a AtomicU64,
    own: u64,
    with_others: u64,
}

impl<'a> Sending<'a> {
    fn start(total: &'a AtomicU64, own: u64) -> Self {
        Self { total, own, with_others: total.fetch_add(own, Relaxed) + own }
    }
}

impl Drop for Sending<'_> {
    fn drop(&mut self) {
        self.total.fetch_sub(self.own, Relaxed);
    }
}

async fn received(object: GetResult, chunks: &AtomicU64) -> Result<GetResult> {
    let (meta, range, attributes) = (object.meta.clone(), object.range.clone(), object.attributes.clone());
    let body = object.into_stream().inspect_ok(|_| _ = chunks.fetch_add(1, Relaxed));
    let bytes = object_store::collect_bytes(body, Some(range.end - range.start)).await?;
    Ok(GetResult { payload: GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed()), meta, range, attributes })
}
