//! What a process has learnt of a bucket: how soon it answers, and how much more it can be asked.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

const KEPT_LATENCIES: usize = 128;
/// Before any answer. It leaves time to connect.
const FIRST_PATIENCE: Duration = Duration::from_millis(100);
/// However fast the bucket is, a busy machine loses this much time by itself.
const LEAST_PATIENCE: Duration = Duration::from_millis(40);

/// Each request earns one credit, and a hedge costs this many. So a bucket that is slow for all gets a tenth more.
const HEDGE_CREDITS: u64 = 10;
const MOST_CREDITS: u64 = 20 * HEDGE_CREDITS;
/// Kept for requests that are long overdue, so that a burst of slightly late ones leaves a stalled one its hedge.
const RESERVED_CREDITS: u64 = MOST_CREDITS / 2;

/// A read takes a slot for each so many bytes. A function's two cores so have 16 reads of 8 MB under way, or 64 small.
const SLOT_BYTES: u64 = 2 << 20;
const SLOTS_PER_CORE: usize = 32;
const MOST_SLOTS_PER_READ: u64 = 4;
/// For this long after a SlowDown nothing is hedged, and a read takes four times its slots.
const SLOWED_FOR: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Pace {
    state: Mutex<State>,
    slots: Semaphore,
}

/// Requests that take about equally long.
#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Read,
    Write,
    /// Listings and deletions.
    Keys,
}

/// Connects as usual, and tells the pace of each SlowDown. The client retries those by itself, so from outside they
/// would look like stalls.
#[derive(Debug)]
pub(super) struct Watching(pub Arc<Pace>);

#[derive(Debug)]
struct State {
    latencies: [VecDeque<Duration>; 3],
    credits: u64,
    slowed_until: Option<Instant>,
}

impl Pace {
    pub fn new(cores: usize) -> Self {
        let state = State { latencies: Default::default(), credits: MOST_CREDITS, slowed_until: None };
        Self { state: Mutex::new(state), slots: Semaphore::new(SLOTS_PER_CORE * cores.clamp(2, 16)) }
    }

    /// How long a request may stay unanswered before it counts as slow.
    pub fn patience(&self, kind: Kind) -> Duration {
        let state = self.state.lock();
        let of_reads = state.patience(Kind::Read);
        match kind {
            Kind::Read => of_reads.unwrap_or(FIRST_PATIENCE),
            _ => state.patience(kind).or(of_reads.map(|it| it * 3 / 2)).unwrap_or(2 * FIRST_PATIENCE),
        }
    }

    pub fn note_answer(&self, kind: Kind, latency: Duration) {
        let mut state = self.state.lock();
        state.credits = MOST_CREDITS.min(state.credits + 1);
        let latencies = &mut state.latencies[kind as usize];
        latencies.truncate(KEPT_LATENCIES - 1);
        latencies.push_front(latency);
    }

    pub fn note_slow_down(&self) {
        self.state.lock().slowed_until = Some(Instant::now() + SLOWED_FOR);
    }

    /// Whether a hedge that weighs as much as so many small requests may be sent. If so, it is paid for.
    pub fn allows_hedge(&self, weight: u64, is_long_overdue: bool) -> bool {
        let mut state = self.state.lock();
        let (cost, kept) = (weight * HEDGE_CREDITS, if is_long_overdue { 0 } else { RESERVED_CREDITS });
        let allows = !state.is_slowed() && state.credits >= cost + kept;
        state.credits -= if allows { cost } else { 0 };
        allows
    }

    /// Waits until there is room for a read of `bytes`.
    pub async fn room_for(&self, bytes: u64) -> Option<SemaphorePermit<'_>> {
        let slots = bytes.div_ceil(SLOT_BYTES).clamp(1, MOST_SLOTS_PER_READ) as u32;
        let factor = if self.state.lock().is_slowed() { 4 } else { 1 };
        self.slots.acquire_many(slots * factor).await.ok()
    }
}

impl State {
    fn patience(&self, kind: Kind) -> Option<Duration> {
        let mut latencies = Vec::from(self.latencies[kind as usize].clone());
        latencies.sort_unstable();
        let (median, ninth_decile) = (*latencies.get(latencies.len() / 2)?, latencies[(latencies.len() - 1) * 9 / 10]);
        Some(LEAST_PATIENCE.max(median * 2).max(ninth_decile * 5 / 4))
    }

    fn is_slowed(&self) -> bool {
        self.slowed_until.is_some_and(|end| Instant::now() < end)
    }
}

impl HttpConnector for Watching {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Watched { client: ReqwestConnector::default().connect(options)?, pace: self.0.clone() }))
    }
}

#[derive(Debug)]
pub(super) struct Watched {
    pub client: HttpClient,
    pub pace: Arc<Pace>,
}

#[async_trait::async_trait]
impl HttpService for Watched {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = self.client.execute(request).await?;
        // S3 says 503, and some of its look-alikes 429.
        if matches!(response.status().as_u16(), 429 | 503) {
            self.pace.note_slow_down();
        }
        Ok(response)
    }
}
