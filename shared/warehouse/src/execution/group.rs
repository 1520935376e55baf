//! Seeing a group of tasks through: starting them, slowing down when throttled, retrying crashes, hedging stragglers.
//!
//! A leader takes up one of the account's functions itself. So when it is throttled it runs tasks too, and a group
//! finishes even where leaders have taken every function that there is.

use std::collections::VecDeque;
use std::future::pending;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::{AbortHandle, Abortable, BoxFuture, abortable};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, sleep_until};

use crate::{Assignment, Ticket};

/// The stack has this many functions for tasks. Each has warm sandboxes of its own, and so caches of its own.
pub const WORK_FUNCTIONS: usize = 4;

const TICK: Duration = Duration::from_millis(100);
const CRASHES_FORGIVEN: u32 = 3;
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// A task straggles when it has taken twice as long as its like, and this much longer: more than a cold start.
const LEAST_LAG: Duration = Duration::from_secs(1);
/// Bounds what hedges waste where tasks differ by nature.
const TASKS_PER_HEDGE: usize = 5;
/// Most tasks have ended by then, and pay nothing for roll calls.
const FIRST_ROLL_CALL: Duration = Duration::from_secs(2);

/// A task's output, or the memory, disk or time that it ran out of.
pub type Outcome = Result<Ticket>;

/// A task, as its leader knows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Duty {
    pub task: Ticket,
    pub stage: usize,
    /// About how much it reads.
    pub bytes: u64,
    /// The work function to try first.
    pub function: usize,
}

/// How one attempt at a task ended.
#[derive(Debug)]
pub enum Reply {
    Ended(Outcome),
    /// It did not start.
    Throttled,
    /// Another attempt may succeed.
    Crashed(Error),
    /// The statement cannot go on.
    Failed(Error),
}

/// Who runs a group's tasks. The future of an attempt is dropped when it is no longer wanted.
#[async_trait]
pub trait Crew: Sync {
    /// Has a worker of this work function run the task.
    async fn call(&self, duty: &Duty, function: usize) -> Reply;

    async fn run_here(&self, duty: &Duty) -> Reply;

    /// Tells the workers that are still running the task to give up.
    async fn dismiss(&self, _duty: &Duty) {}

    /// Answers roll call `number`, and counts who answered the one before it.
    async fn roll_call(&self, _number: u32) -> Option<usize> {
        None
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Orders {
    /// The most workers at once.
    pub at_once: usize,
    pub hedges: bool,
    /// For a task that is a group by itself: how many such its stage has. They compare their pace by roll calls.
    pub peers: usize,
    /// Tasks start only in the first third of the time, so one that is cut off has had two thirds of it.
    pub deadline: Option<Instant>,
}

impl Duty {
    pub(crate) fn all(tasks: Vec<Assignment>) -> Vec<Self> {
        let duty = |(place, Assignment { task, affinity, stage, bytes })| {
            let function = (affinity.unwrap_or(place) % WORK_FUNCTIONS as u64) as usize;
            Self { task, stage: stage as usize, bytes, function }
        };
        (0..).zip(tasks).map(duty).collect()
    }
}

/// Gives the tasks' outcomes in their order, with `None` for those that there was no time to start.
pub async fn lead(crew: &dyn Crew, duties: &[Duty], orders: Orders) -> Result<Vec<Option<Outcome>>> {
    let mut now = Instant::now();
    let last_start = orders.deadline.map(|deadline| now + deadline.saturating_duration_since(now) / 3);
    let mut leader = Leader::new(crew, duties, orders);
    let mut lagging = Box::pin(lags_behind(crew, orders.peers)).fuse();
    let mut dismissals = FuturesUnordered::new();
    loop {
        if last_start.is_none_or(|last| now <= last) {
            leader.start_what_may(now);
        }
        if leader.running.is_empty() {
            break;
        }
        tokio::select! {
            biased;
            Some(reply) = leader.replies.next() => {
                if let Ok((number, reply)) = reply {
                    dismissals.extend(leader.take(number, reply)?.map(|duty| crew.dismiss(duty)));
                }
            }
            Some(()) = dismissals.next() => {}
            () = &mut lagging => leader.hedge(0),
            () = sleep(TICK) => {}
        }
        now = Instant::now();
        if orders.deadline.is_some_and(|deadline| now >= deadline) {
            for attempt in leader.running.drain(..) {
                leader.tasks[attempt.place].outcome = Some(Err(out_of_time()));
            }
        }
    }
    // A loser that is not told costs only money, so the wave does not wait long for the telling.
    let _ = tokio::time::timeout(LEAST_LAG, dismissals.count()).await;
    Ok(leader.tasks.into_iter().map(|task| task.outcome).collect())
}

pub(super) fn out_of_time() -> Error {
    Error::new(SqlState::QUERY_CANCELED, "a part of the statement took longer than a function may; SET fanout higher")
}

struct Leader<'a> {
    crew: &'a dyn Crew,
    duties: &'a [Duty],
    orders: Orders,
    tasks: Vec<Standing>,
    /// The places of the tasks that are to be started.
    queue: VecDeque<usize>,
    running: Vec<Attempt>,
    replies: FuturesUnordered<Abortable<BoxFuture<'a, (usize, Reply)>>>,
    attempts_made: usize,
    window: Window,
}

#[derive(Clone, Default)]
struct Standing {
    outcome: Option<Outcome>,
    /// The time of the attempt that gave an output.
    took: Option<Duration>,
    calls: usize,
    crashes: u32,
    is_hedged: bool,
}

struct Attempt {
    number: usize,
    place: usize,
    started: Instant,
    is_here: bool,
    abort: AbortHandle,
}

/// How many workers the account seems to have room for.
struct Window {
    size: usize,
    pause: Duration,
    /// When to try for more, if it has been throttled since it last did.
    probe: Option<Instant>,
    widened: Instant,
}

impl<'a> Leader<'a> {
    fn new(crew: &'a dyn Crew, duties: &'a [Duty], orders: Orders) -> Self {
        Self {
            crew,
            duties,
            orders,
            tasks: vec![Standing::default(); duties.len()],
            queue: (0..duties.len()).collect(),
            running: Vec::new(),
            replies: FuturesUnordered::new(),
            attempts_made: 0,
            window: Window { size: orders.at_once, pause: SHORTEST_PAUSE, probe: None, widened: Instant::now() },
        }
    }

    fn workers(&self) -> usize {
        self.running.iter().filter(|attempt| !attempt.is_here).count()
    }

    fn start_what_may(&mut self, now: Instant) {
        if self.queue.is_empty()
            && self.orders.hedges
            && let Some(place) = self.straggler(now)
        {
            self.hedge(place);
        }
        // A leader that is killed for a task's memory loses its whole group, so it works only if it must.
        let must_work = self.duties.len() == 1 || self.window.size < self.orders.at_once;
        if must_work
            && self.running.iter().all(|attempt| !attempt.is_here)
            && let Some(place) = self.queue.pop_front()
        {
            self.start(place, true, now);
        }
        if !self.queue.is_empty() {
            self.window.widen(self.orders.at_once, now);
        }
        while self.workers() < self.window.size
            && let Some(place) = self.queue.pop_front()
        {
            self.start(place, false, now);
        }
    }

    fn start(&mut self, place: usize, is_here: bool, now: Instant) {
        let (crew, duty, task, number) = (self.crew, &self.duties[place], &mut self.tasks[place], self.attempts_made);
        // Whatever went wrong with the last attempt, another function's sandboxes have no part in it.
        let function = (duty.function + task.calls) % WORK_FUNCTIONS;
        let started = now + Duration::from_secs(task.crashes.saturating_sub(1).pow(2).into());
        let attempt = async move {
            if started > now {
                sleep_until(started).await;
            }
            (number, if is_here { crew.run_here(duty).await } else { crew.call(duty, function).await })
        };
        let (attempt, abort) = abortable(attempt.boxed());
        task.calls += 1;
        self.attempts_made += 1;
        self.replies.push(attempt);
        self.running.push(Attempt { number, place, started, is_here, abort });
    }

    /// Returns the task, if it has ended while a worker is still running it.
    fn take(&mut self, number: usize, reply: Reply) -> Result<Option<&'a Duty>> {
        let Some(attempt) = self.running.extract_if(.., |attempt| attempt.number == number).next() else {
            return Ok(None);
        };
        let (place, workers) = (attempt.place, self.workers());
        let task = &mut self.tasks[place];
        match reply {
            Reply::Failed(error) => return Err(error),
            Reply::Crashed(_) if self.running.iter().any(|other| other.place == place) => return Ok(None),
            Reply::Crashed(error) if task.crashes == CRASHES_FORGIVEN => return Err(error),
            Reply::Crashed(_) => task.crashes += 1,
            Reply::Throttled => self.window.narrow(workers),
            Reply::Ended(outcome) => {
                task.took = outcome.is_ok().then(|| attempt.started.elapsed());
                task.outcome = Some(outcome);
                self.queue.retain(|queued| *queued != place);
                let losers = self.running.extract_if(.., |other| other.place == place).collect_vec();
                losers.iter().for_each(|loser| loser.abort.abort());
                return Ok(losers.iter().any(|loser| !loser.is_here).then(|| &self.duties[place]));
            }
        }
        self.queue.push_front(place);
        Ok(None)
    }

    fn hedge(&mut self, place: usize) {
        self.tasks[place].is_hedged = true;
        self.queue.push_back(place);
    }

    /// A task that lags far behind the others of its stage, of which at least half have ended.
    fn straggler(&self, now: Instant) -> Option<usize> {
        if self.tasks.iter().filter(|task| task.is_hedged).count() >= self.tasks.len().div_ceil(TASKS_PER_HEDGE) {
            return None;
        }
        let lags = |attempt: &&Attempt| {
            let own = &self.duties[attempt.place];
            let like = || self.duties.iter().zip(&self.tasks).filter(|(duty, _)| duty.stage == own.stage);
            let scaled = |(duty, task): (&Duty, &Standing)| {
                Some(task.took?.mul_f64((own.bytes as f64 / duty.bytes.max(1) as f64).clamp(1.0, 1000.0)))
            };
            let times = like().filter_map(scaled).sorted().collect_vec();
            let usual = times.get(times.len() / 2).filter(|_| 2 * times.len() >= like().count());
            usual.is_some_and(|&usual| now > attempt.started + usual + usual.max(LEAST_LAG))
        };
        let is_due = |attempt: &&Attempt| !self.tasks[attempt.place].is_hedged && now > attempt.started + LEAST_LAG;
        self.running.iter().filter(is_due).find(lags).map(|attempt| attempt.place)
    }
}

impl Window {
    fn narrow(&mut self, workers: usize) {
        self.size = self.size.min(workers);
        if self.probe.is_none() {
            self.probe = Some(Instant::now() + self.pause.mul_f64(rand::random_range(0.5..1.5)));
            self.pause = (2 * self.pause).min(LONGEST_PAUSE);
        }
    }

    /// Lambda says only when it refuses a call. So more are tried after a pause, and then for as long as none is refused.
    fn widen(&mut self, most: usize, now: Instant) {
        if self.size == most || now < self.probe.unwrap_or(self.widened + SHORTEST_PAUSE) {
            return;
        }
        let more = match self.probe.take() {
            Some(_) => 1,
            None => {
                self.pause = SHORTEST_PAUSE;
                self.size.max(1)
            }
        };
        (self.size, self.widened) = ((self.size + more).min(most), now);
    }
}

/// Ends when three quarters of a task's peers have turned out to need less than half of its time.
async fn lags_behind(crew: &dyn Crew, peers: usize) {
    if peers < 2 {
        return pending().await;
    }
    let started = Instant::now();
    for number in 0.. {
        sleep_until(started + FIRST_ROLL_CALL * (1 << number)).await;
        if crew.roll_call(number).await.is_some_and(|present| present <= (peers / 4).max(1)) {
            return;
        }
    }
}
