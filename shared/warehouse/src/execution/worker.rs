//! The work function. The Map calls it to lead a group, and a leader calls it to run one task.
//!
//! A worker calls nothing, so no chain of functions is longer than two. It never stops the run either: it may have
//! lost to a hedge, and only its leader knows whether its error counts.

use std::future::pending;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use mayfly_catalog::{Error, Requests, Result, SqlState};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::carried::Carried;
use super::executor::Executor;
use super::fault::{Fault, out_of_room};
use super::group::{Crew, Duty, Orders, Outcome, Reply, lead, out_of_time};
use super::purse::Purse;
use super::round::{Group, Report};
use super::run::{Run, RunId};
use super::watch::{Attempt, STOP_POLL_INTERVAL, Watch};
use crate::bill::{Function, Usage};
use crate::timeout::timed_out;
use crate::work::is_too_large;
use crate::{Ticket, Warehouse};

/// No task is hedged sooner, so short ones never look.
const DISMISSAL_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// The stack's work functions, in the versions that the execution began with.
#[async_trait]
pub trait Functions: Sync {
    /// Calls [`Executor::work`] in the function with this number, once.
    async fn invoke(&self, function: usize, task: Task) -> Result<Done, Fault>;
}

/// What the Map calls a leader with.
#[derive(Clone, Debug, Deserialize)]
pub struct Mission {
    pub id: RunId,
    pub group: Group,
    /// When the statement times out.
    pub until: Option<DateTime<Utc>>,
    pub retries: u64,
}

/// What a leader calls a worker with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub id: RunId,
    pub task: Ticket,
    /// Its leader waits no longer.
    pub time: Duration,
    /// The object that says that another worker has finished the task.
    pub dismissal: String,
}

/// A worker's answer. It goes to the leader, and so is in no history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Done {
    pub result: Result<Outcome>,
    pub usage: Usage,
}

impl Executor {
    pub async fn lead(mut self, mission: Mission, functions: &dyn Functions) -> Result<Report> {
        let Mission { id, group, until, retries } = mission;
        let (run, deadline) = (self.run(id), self.invocation.deadline);
        let (duties, stop) = tokio::try_join!(group.duties.open(&run.store), run.stop_reason())?;
        let crew = Stack {
            run: &run,
            warehouse: &self.warehouse,
            functions,
            size: self.settings.function,
            deadline,
            name: RunId::random(),
            roll: group.peers.map(|(roll, _)| roll),
            used: Mutex::default(),
            calls: Mutex::default(),
        };
        let spent_usd = || self.spent_usd() + self.warehouse.options.prices.bill(crew.usage()).cost_usd;
        let emptied = async || match group.purse {
            Some(purse) => purse.emptied(&run, crew.name, spent_usd).await,
            None => pending().await,
        };
        let peers = group.peers.map_or(1, |(_, peers)| peers);
        let orders = Orders { at_once: group.at_once, hedges: true, peers, deadline: Some(deadline.into()) };
        let led = match stop {
            Some(_) => Err(None),
            None => tokio::select! {
                biased;
                () = reached(until) => Err(Some(timed_out())),
                led = lead(&crew, &duties, orders) => led.map_err(Some),
                () = emptied() => Err(Some(Purse::error())),
                _ = run.stopped() => Err(None),
            },
        };
        let outcomes = match led {
            Ok(outcomes) => Some(Carried::pack(&run.store, &run.key("groups"), outcomes).await?),
            Err(Some(reason)) => run.stop(reason).await.map(|_| None)?,
            Err(None) => None,
        };
        let workers = *crew.used.lock();
        self.usage += workers;
        Ok(Report { outcomes, usage: self.take_usage(), retries })
    }

    pub async fn work(mut self, Task { id, task, time, dismissal }: Task) -> Done {
        let run = self.run(id);
        let watch = Watch { deadline: self.invocation.deadline.min(Instant::now() + time), stoppable: true };
        let dismissed = async {
            loop {
                tokio::time::sleep(DISMISSAL_POLL_INTERVAL).await;
                if let Ok(Some(_)) = run.store.get(&run.key(&dismissal)).await {
                    return Error::new(SqlState::QUERY_CANCELED, "another worker has finished the task");
                }
            }
        };
        let result = tokio::select! {
            result = attempt(&self.warehouse, &run, task, watch) => result,
            error = dismissed => Err(error),
        };
        Done { result, usage: self.take_usage() }
    }
}

/// An outcome may go into a state, so its error has none of the task's own words.
async fn attempt(warehouse: &Warehouse, run: &Run, task: Ticket, watch: Watch) -> Result<Outcome> {
    let warehouse = warehouse.clone();
    match watch.over(run, Box::pin(async move { warehouse.work(&task).await })).await? {
        Attempt::Done(output) => Ok(Ok(output)),
        Attempt::Failed(error) if is_too_large(&error) => Ok(Err(out_of_room(error.state))),
        Attempt::Failed(error) | Attempt::Interrupted(error) => Err(error),
        Attempt::OutOfTime => Ok(Err(out_of_time())),
    }
}

async fn reached(time: Option<DateTime<Utc>>) {
    match time.map(|time| (time - Utc::now()).to_std()) {
        Some(Ok(left)) => tokio::time::sleep(left).await,
        Some(Err(_)) => {}
        None => pending().await,
    }
}

struct Stack<'a> {
    run: &'a Run,
    warehouse: &'a Warehouse,
    functions: &'a dyn Functions,
    /// All of a stack's functions have the same.
    size: Function,
    deadline: Instant,
    /// Of this one attempt at leading, whose dismissals must not reach the workers of the next.
    name: RunId,
    roll: Option<RunId>,
    /// By the calls that have ended.
    used: Mutex<Usage>,
    /// When the others began.
    calls: Mutex<Vec<Instant>>,
}

impl Stack<'_> {
    /// What its workers have used so far.
    fn usage(&self) -> Usage {
        let mut usage =
            Usage::of_work(self.size, self.calls.lock().iter().map(Instant::elapsed).sum(), Requests::default());
        usage += *self.used.lock();
        usage
    }

    fn dismissal(&self, duty: &Duty) -> String {
        format!("dismissed/{}", RunId::derived(&format!("{} {}", self.name, duty.task)))
    }
}

#[async_trait]
impl Crew for Stack<'_> {
    async fn call(&self, duty: &Duty, function: usize) -> Reply {
        let (started, dismissal) = (Instant::now(), self.dismissal(duty));
        let time = self.deadline.saturating_duration_since(started);
        self.calls.lock().push(started);
        let mut call = Call { stack: self, started, usage: None };
        match self.functions.invoke(function, Task { id: self.run.id, task: duty.task.clone(), time, dismissal }).await
        {
            Ok(Done { result, usage }) => {
                call.usage = Some(usage);
                reply(result)
            }
            Err(fault) if fault.is_throttling() => {
                call.usage = Some(Usage::default());
                Reply::Throttled
            }
            Err(fault) => {
                call.usage = Some(Usage::of_invocation(self.size, started.elapsed(), Requests::default()));
                fault.overrun().map_or_else(|| Reply::Crashed(fault.explain()), |overrun| Reply::Ended(Err(overrun)))
            }
        }
    }

    async fn run_here(&self, duty: &Duty) -> Reply {
        let watch = Watch { deadline: self.deadline, stoppable: false };
        reply(attempt(self.warehouse, self.run, duty.task.clone(), watch).await)
    }

    async fn dismiss(&self, duty: &Duty) {
        if let Err(error) = self.run.store.add_scratch(&self.run.key(&self.dismissal(duty)), "".into()).await {
            tracing::warn!(%error, "a worker is left to finish a task that has ended");
        }
    }

    async fn roll_call(&self, number: u32) -> Option<usize> {
        let (roll, store) = (self.roll?, &self.run.store);
        let list = |number| self.run.key(&format!("rolls/{roll}/{number}/"));
        store.add_scratch(&format!("{}{}", list(number), self.name), "".into()).await.ok()?;
        Some(store.list(&list(number.checked_sub(1)?)).await.ok()?.len())
    }
}

fn reply(result: Result<Outcome>) -> Reply {
    match result {
        Ok(outcome) => Reply::Ended(outcome),
        Err(error) if error.is_transient() => Reply::Crashed(error),
        Err(error) => Reply::Failed(error),
    }
}

/// Puts a call on the bill however it ends. A worker that is not waited for is billed until it can have noticed.
struct Call<'a> {
    stack: &'a Stack<'a>,
    started: Instant,
    usage: Option<Usage>,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.stack.calls.lock().extract_if(.., |started| *started == self.started).next();
        let time = self.started.elapsed() + STOP_POLL_INTERVAL;
        let estimate = || Usage::of_invocation(self.stack.size, time, Requests::default());
        *self.stack.used.lock() += self.usage.unwrap_or_else(estimate);
    }
}
