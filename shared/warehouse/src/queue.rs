//! The order in which the statements of one process get its cores and its memory.
//!
//! A statement can use every core, so running many at once gains nothing: they take each other's memory, and push each
//! other out of the processor's caches. Those that read much wait for one of a few places, in the order of their coming.
//! Small ones have a lane of their own, which always moves.
//!
//! Nobody holds up the queue for long. A statement that waits for its client does not count, and when the queue has
//! stood still for a time, the oldest statement goes on without its place.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::execution::memory_pool::MemoryPool;
use mayfly_catalog::Result;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::{RowSink, Rows};

/// So many large statements keep a few cores busy, though parts of each use only one.
const LEAST_PLACES: usize = 2;
const SMALL_INPUT_BYTES: u64 = 4 << 20;
/// Under a low limit, a statement is small only if a great many like it would fit.
const SMALL_INPUTS_IN_MEMORY: u64 = 1024;
/// After this a small statement is no longer taken to be harmless, nor one that waits for its client to be at work.
const MOMENT: Duration = Duration::from_millis(100);
/// How long the queue stands still, for each statement that already runs without a place and one more.
const PATIENCE: Duration = Duration::from_millis(500);
const PATIENCE_FACTOR_WHEN_TIGHT: u32 = 4;
/// How long the queue stands still before and after a statement that needs all the memory.
const PATIENCE_FOR_ALONE: Duration = Duration::from_secs(30);
/// Those that run are in nobody's way if they hold less than one part in so many of the memory.
const HARMLESS_PARTS: u64 = 16;
/// Memory is freed, and time passes, without notice.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
/// A want of memory halves the places. One comes back each time that this many statements have left.
const DEPARTURES_FOR_A_PLACE: u64 = 32;

pub(crate) struct Queue {
    small: Lane,
    large: Lane,
    room: Mutex<Room>,
    pool: Arc<dyn MemoryPool>,
    pool_bytes: u64,
}

/// A statement's leave to run, until it is dropped.
pub(crate) struct Turn<'a> {
    queue: &'a Queue,
    number: u64,
    departures_before: u64,
}

/// Passes rows on, and notes that the statement waits meanwhile.
pub(crate) struct Waiting<'a> {
    pub turn: &'a Turn<'a>,
    pub sink: &'a mut dyn RowSink,
}

#[derive(Default)]
struct Lane {
    /// Tokio's lock is fair, and only its holder may enter.
    door: tokio::sync::Mutex<()>,
    has_changed: Notify,
}

struct Room {
    /// In the order of their entry.
    seats: BTreeMap<u64, Seat>,
    entries: u64,
    /// Of statements that may have held much memory.
    departures: u64,
    places: usize,
    most_places: usize,
    /// A small statement waits while so many run, unless all of them are large.
    full_at: usize,
    /// When the lane of large statements last moved.
    moved: Instant,
}

struct Seat {
    class: Class,
    entered: Instant,
    waits_since: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    /// It reads no files, and never waits.
    Free,
    Small,
    Placed,
    /// It has had to give up its place.
    Overdue,
    Alone,
}

impl Queue {
    pub fn new(cores: usize, is_on_bucket: bool, pool: Arc<dyn MemoryPool>, pool_bytes: u64) -> Self {
        let places = LEAST_PLACES + cores / 4;
        // On a bucket a large statement waits for much of its time, and a small one for nearly all.
        let (places, full_at) = if is_on_bucket { (2 * (places + 1), usize::MAX) } else { (places, cores + 1) };
        let (seats, moved) = (BTreeMap::new(), Instant::now());
        let room = Mutex::new(Room { seats, entries: 0, departures: 0, places, most_places: places, full_at, moved });
        Self { small: Lane::default(), large: Lane::default(), room, pool, pool_bytes }
    }

    /// For a statement that reads `input_bytes`. Dropping the future leaves the queue.
    pub async fn enter(&self, input_bytes: u64) -> Turn<'_> {
        if input_bytes == 0 {
            return self.seat(&mut self.room.lock(), Class::Free);
        }
        let is_small = input_bytes < SMALL_INPUT_BYTES.min(self.pool_bytes / SMALL_INPUTS_IN_MEMORY);
        self.wait(if is_small { Class::Small } else { Class::Placed }).await
    }

    async fn wait(&self, class: Class) -> Turn<'_> {
        let lane = if class == Class::Small { &self.small } else { &self.large };
        let _door = lane.door.lock().await;
        loop {
            let (is_tight, is_free) = (self.holds_over(2), !self.holds_over(HARMLESS_PARTS));
            {
                let mut room = self.room.lock();
                if class == Class::Small && room.admits_small() {
                    return self.seat(&mut room, class);
                }
                if class != Class::Small && room.admits(class, is_tight, is_free) {
                    room.moved = Instant::now();
                    return self.seat(&mut room, class);
                }
            }
            let _ = tokio::time::timeout(LOOK_INTERVAL, lane.has_changed.notified()).await;
        }
    }

    fn holds_over(&self, parts: u64) -> bool {
        self.pool.reserved() as u64 > self.pool_bytes / parts
    }

    fn seat(&self, room: &mut Room, class: Class) -> Turn<'_> {
        room.entries += 1;
        room.seats.insert(room.entries, Seat { class, entered: Instant::now(), waits_since: None });
        Turn { queue: self, number: room.entries, departures_before: room.departures }
    }
}

impl<'a> Turn<'a> {
    /// Whether others may have held memory which they will give back by themselves. Its own must be back already.
    pub fn was_crowded(&self) -> bool {
        let room = self.queue.room.lock();
        let is_alone = room.seats.get(&self.number).is_some_and(|seat| seat.class == Class::Alone);
        let mut others = room.seats.iter().filter(|(number, _)| **number != self.number).map(|(_, seat)| seat);
        room.departures != self.departures_before
            || self.queue.holds_over(HARMLESS_PARTS)
                && others.any(|seat| seat.is_at_work() && (seat.is_heavy() || !is_alone))
    }

    /// Goes to the end of the queue, to run when no other does.
    pub async fn again_alone(self) -> Turn<'a> {
        let queue = self.queue;
        drop(self);
        {
            let mut room = queue.room.lock();
            room.departures += 1;
            room.places = room.places.div_ceil(2);
        }
        queue.wait(Class::Alone).await
    }

    fn set_waiting(&self, since: Option<Instant>) {
        self.queue.room.lock().seats.entry(self.number).and_modify(|seat| seat.waits_since = since);
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut room = self.queue.room.lock();
        if room.seats.remove(&self.number).is_some_and(|seat| seat.is_heavy()) {
            room.departures += 1;
            if room.departures.is_multiple_of(DEPARTURES_FOR_A_PLACE) {
                room.places = room.most_places.min(room.places + 1);
            }
            self.queue.large.has_changed.notify_one();
        }
        self.queue.small.has_changed.notify_one();
    }
}

#[async_trait]
impl RowSink for Waiting<'_> {
    async fn rows(&mut self, rows: Rows) -> Result<()> {
        self.turn.set_waiting(Some(Instant::now()));
        let outcome = self.sink.rows(rows).await;
        self.turn.set_waiting(None);
        outcome
    }

    fn is_satisfied(&self) -> bool {
        self.sink.is_satisfied()
    }
}

impl Room {
    fn admits_small(&self) -> bool {
        let small = self.seats.values().filter(|seat| seat.class == Class::Small && !seat.is_heavy()).count();
        let placed = self.seats.values().filter(|seat| seat.class == Class::Placed && seat.is_at_work()).count();
        small == 0 || small + placed < self.full_at
    }

    /// Whether the first of the large statements may enter. For that the oldest may have to give up its place.
    fn admits(&mut self, class: Class, is_tight: bool, is_free: bool) -> bool {
        let at_work = || self.seats.values().filter(|seat| seat.is_at_work());
        let [placed, overdue, alone] =
            [Class::Placed, Class::Overdue, Class::Alone].map(|it| at_work().filter(|seat| seat.class == it).count());
        let has_room = match class {
            Class::Alone => !at_work().any(Seat::is_heavy),
            _ => alone == 0 && (placed == 0 || placed < self.places && !is_tight),
        };
        if has_room {
            return true;
        }
        let factor = if is_tight || self.places < self.most_places { PATIENCE_FACTOR_WHEN_TIGHT } else { 1 };
        let patience = match class == Class::Alone || alone > 0 {
            true if is_free => PATIENCE * PATIENCE_FACTOR_WHEN_TIGHT,
            true => PATIENCE_FOR_ALONE,
            false => PATIENCE * factor * (overdue as u32 + 1),
        };
        if self.moved.elapsed() < patience {
            return false;
        }
        let holds = |seat: &&mut Seat| seat.is_at_work() && matches!(seat.class, Class::Placed | Class::Alone);
        if let Some(oldest) = self.seats.values_mut().find(holds) {
            oldest.class = Class::Overdue;
        }
        true
    }
}

impl Seat {
    fn is_at_work(&self) -> bool {
        self.waits_since.is_none_or(|since| since.elapsed() < MOMENT)
    }

    fn is_heavy(&self) -> bool {
        !matches!(self.class, Class::Free | Class::Small) || self.entered.elapsed() > MOMENT
    }
}

/// Time is simulated: it passes only while everything waits.
#[cfg(test)]
mod tests {
    use datafusion::execution::memory_pool::{MemoryConsumer, UnboundedMemoryPool};
    use futures::FutureExt;

    use super::*;

    const LARGE: u64 = 1 << 30;

    fn queue(places: usize) -> Queue {
        let mut queue = Queue::new(2, false, Arc::new(UnboundedMemoryPool::default()), 1 << 30);
        let room = queue.room.get_mut();
        (room.places, room.most_places) = (places, places);
        queue
    }

    /// With the time that it took, in whole tenths of a second.
    async fn timed<T>(entry: impl Future<Output = T>) -> (T, u128) {
        let start = Instant::now();
        (entry.await, start.elapsed().as_millis() / 100)
    }

    #[tokio::test(start_paused = true)]
    async fn large_statements_enter_in_order_and_small_ones_at_once() {
        let queue = queue(1);
        let first = queue.enter(LARGE).await;
        let [mut canceled, mut second, mut third] = [(); 3].map(|()| queue.enter(LARGE).boxed());
        assert!([&mut canceled, &mut second, &mut third].into_iter().all(|it| it.now_or_never().is_none()));
        assert!(queue.enter(1000).now_or_never().is_some());
        drop((first, canceled));
        assert!((&mut third).now_or_never().is_none());
        let (second, tenths) = timed(second).await;
        assert_eq!(tenths, 0);
        assert!((&mut third).now_or_never().is_none());
        drop(second);
        assert_eq!(timed(third).await.1, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn small_statements_wait_for_each_other_but_only_for_a_moment() {
        let (queue, mut endless, mut waits) = (queue(2), Vec::new(), Vec::new());
        endless.push(queue.enter(LARGE).await);
        for bytes in [1000, 1000, 0, 1000, 1000, 1000] {
            let (turn, tenths) = timed(queue.enter(bytes)).await;
            endless.push(turn);
            waits.push(tenths);
        }
        assert_eq!(waits, [0, 0, 0, 1, 0, 1]);
    }

    #[tokio::test(start_paused = true)]
    async fn long_statements_lose_their_places_ever_more_slowly() {
        let (queue, mut endless, mut waits) = (queue(2), Vec::new(), Vec::new());
        for _ in 0..5 {
            let (turn, tenths) = timed(queue.enter(LARGE)).await;
            endless.push(turn);
            waits.push(tenths);
        }
        assert_eq!(waits, [0, 0, 5, 10, 15]);
        endless.pop();
        assert_eq!(timed(queue.enter(LARGE)).await.1, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_statement_that_waits_for_its_client_does_not_count() {
        let (queue, mut stalled) = (queue(1), Vec::new());
        for _ in 0..5 {
            let (turn, tenths) = timed(queue.enter(LARGE)).await;
            assert!(tenths <= 1 && !turn.was_crowded());
            turn.set_waiting(Some(Instant::now()));
            stalled.push(turn);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn while_memory_is_short_one_statement_has_a_place() {
        let queue = queue(4);
        let memory = MemoryConsumer::new("a join").register(&queue.pool);
        memory.grow(600 << 20);
        let (_first, tenths) = timed(queue.enter(LARGE)).await;
        assert_eq!(tenths, 0);
        assert_eq!(timed(queue.enter(LARGE)).await.1, 20);
    }

    #[tokio::test(start_paused = true)]
    async fn a_crowded_statement_runs_again_alone() {
        let queue = queue(4);
        let (first, second) = (queue.enter(LARGE).await, queue.enter(LARGE).await);
        assert!(!second.was_crowded());
        let memory = MemoryConsumer::new("a join").register(&queue.pool);
        memory.grow(100 << 20);
        assert!(second.was_crowded());
        let mut again = second.again_alone().boxed();
        assert!(tokio::time::timeout(Duration::from_secs(10), &mut again).await.is_err());
        drop(first);
        let alone = again.await;
        let _small = queue.enter(0).await;
        assert!(!alone.was_crowded());
        assert_eq!(timed(queue.enter(LARGE)).await.1, 300);
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_statement_that_holds_little_memory_keeps_none_from_running_alone() {
        let queue = queue(4);
        let (_long, second) = (queue.enter(LARGE).await, queue.enter(LARGE).await);
        let (alone, tenths) = timed(second.again_alone()).await;
        assert_eq!((tenths, alone.was_crowded()), (20, false));
    }
}
