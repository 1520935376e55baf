//! The one step of statemachines/maintain.asl.json.
//!
//! It is called again and again: first it surveys the tables, then it works through their chores, and last it collects
//! garbage. A chore that is too large for one function is stored as a run, which the machine gives to the query state
//! machine. What is left to do and what has been done are in an object, so a state is small however many tables there are.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use mayfly_catalog::{Collected, Error, Result, SqlState};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::executor::Executor;
use super::machine::{CLOSING_TRANSITIONS, EVENTS_PER_CALL, EVENTS_PER_RETRY, HISTORY_EVENTS, Input};
use super::run::{Ending, Record, Run, RunId, Script, shortened};
use super::saved::Saved;
use super::watch::{Attempt, Watch};
use crate::bill::Usage;
use crate::upkeep::{Chore, Errand, Outcome, Report, Unread};
use crate::{Request, Session, Step, Ticket};

const MARK: &str = "control/upkeep";
/// Each may have 40 workers, which users' statements then cannot have.
const LARGE_CHORES_AT_ONCE: usize = 2;
/// A Map's iteration that starts an execution, waits for it, and catches its failure.
const EVENTS_PER_LARGE_CHORE: u64 = 12;
/// How often a scheduled execution looks at every table and collects garbage. A daily schedule always does.
const THOROUGH_INTERVAL: Duration = Duration::from_secs(23 * 3600);
/// Longer than a step may take.
const STEP_LEASE: Duration = Duration::from_secs(20 * 60);

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "next", rename_all = "snake_case")]
pub enum MaintainState {
    /// `runs` are inputs for the query state machine.
    Maintain {
        tour: Ticket,
        runs: Vec<Value>,
    },
    Finish {
        output: Value,
    },
    Fail(Error),
}

/// An execution between two steps.
#[derive(Serialize, Deserialize)]
struct Tour {
    started: DateTime<Utc>,
    /// The commit that was surveyed.
    surveyed: u64,
    /// It looks at every table, and collects garbage.
    is_thorough: bool,
    errands: VecDeque<Errand>,
    handed_over: Vec<(Errand, RunId)>,
    reports: Vec<Report>,
    /// The length of the execution's history.
    events: u64,
    usage: Usage,
}

/// What executions know of each other. It only saves work, so it needs no compare-and-swap, and may be lost.
#[derive(Default, Serialize, Deserialize)]
struct Mark {
    /// No table needs anything for a commit up to this one.
    tended: u64,
    thorough_at: DateTime<Utc>,
    /// An execution that is at work, and until when that may be believed.
    busy: Option<(RunId, DateTime<Utc>)>,
}

impl Executor {
    pub async fn maintain(mut self, input: Input) -> Result<MaintainState> {
        let (run, pause) = (self.run(input.own_id), Instant::now() + self.settings.step);
        let stored = run.store.get(MARK).await?;
        let mut mark: Mark = stored.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        let mut tour = match input.state.get("tour") {
            Some(ticket) => Ticket::deserialize(ticket).map_err(Error::internal)?.read(&run.store).await?,
            None => {
                // One that EventBridge started skips what has not changed, and gives way to another.
                let scheduled = input.state["detail-type"] == "Scheduled Event";
                if scheduled && mark.busy.is_some_and(|(other, until)| other != run.id && Utc::now() < until) {
                    return Ok(MaintainState::Finish { output: json!({"skipped": "another execution is at work"}) });
                }
                match self.set_out(&mark, scheduled).await {
                    Err(error) if !error.is_transient() => return Ok(MaintainState::Fail(shortened(error))),
                    tour => tour?,
                }
            }
        };
        // This state, and before it the execution's start or a Choice.
        self.usage.transitions += 2 + input.retries;
        tour.events += EVENTS_PER_CALL + EVENTS_PER_RETRY * input.retries;
        self.take_back(&mut tour).await?;

        let has_time = tour.events < HISTORY_EVENTS && Utc::now() < tour.started + self.settings.run;
        if tour.errands.is_empty() || !has_time {
            return self.come_home(&run, tour, mark).await;
        }
        self.hold(&run, &mut mark, STEP_LEASE).await?;
        // The try before may have died of a chore, which must not hold up all the others.
        self.run_errands(&run, &mut tour, pause, input.retries > 0).await?;
        if !tour.handed_over.is_empty() {
            self.hold(&run, &mut mark, self.settings.run + STEP_LEASE).await?;
        }

        let runs: Vec<_> = tour.handed_over.iter().map(|(_, id)| json!({"id": id})).collect();
        // The Map is a state too.
        self.usage.transitions += 1 + runs.len() as u64;
        tour.events += EVENTS_PER_CALL + EVENTS_PER_LARGE_CHORE * runs.len() as u64;
        tour.usage += self.take_usage();
        let tour = Ticket::write(&run.store, &run.key("tours"), &tour).await?;
        Ok(MaintainState::Maintain { tour, runs })
    }

    async fn set_out(&self, mark: &Mark, scheduled: bool) -> Result<Tour> {
        let (started, snapshot) = (Utc::now(), self.warehouse.catalog.snapshot().await?);
        let (surveyed, is_thorough) = (snapshot.number(), !scheduled || started > mark.thorough_at + THOROUGH_INTERVAL);
        let errands = self.warehouse.survey(&snapshot, if is_thorough { 0 } else { mark.tended }).await?.into();
        let (handed_over, reports, events, usage) = Default::default();
        Ok(Tour { started, surveyed, is_thorough, errands, handed_over, reports, events, usage })
    }

    /// Learns how the large chores went.
    async fn take_back(&self, tour: &mut Tour) -> Result<()> {
        for (errand, id) in std::mem::take(&mut tour.handed_over) {
            let outcome: Option<Record> = self.run(id).get(Run::OUTCOME).await?;
            outcome.iter().for_each(|record| tour.usage += record.after.spent);
            tour.reports.push(errand.report(match outcome.map(|record| record.ending) {
                Some(Ending::Finished { .. }) => Ok(()),
                Some(Ending::Failed(error)) => Err(error),
                None => {
                    Err(Error::new(SqlState::SYSTEM_ERROR, format!("the execution {id} did not start or was stopped")))
                }
            }));
        }
        Ok(())
    }

    /// Takes errands off the tour until `pause`, or until the next must wait for those that it has handed over.
    async fn run_errands(&self, run: &Run, tour: &mut Tour, pause: Instant, hand_over_all: bool) -> Result<()> {
        while let Some(errand) =
            tour.errands.pop_front_if(|next| !tour.handed_over.iter().any(|(other, _)| next.is_for_table_of(other)))
        {
            match self.warehouse.due(&errand).await {
                Ok(None) => {}
                Err(error) => tour.reports.push(errand.report(Err(shortened(error)))),
                Ok(Some(sql)) => match if hand_over_all { None } else { self.try_here(run, &sql).await } {
                    Some(done) => tour.reports.push(errand.report(done)),
                    None => {
                        let (id, base) = (RunId::random(), self.warehouse.commit_number().await?);
                        self.run(id).create(Run::SCRIPT, Script::new(sql, Saved::default(), base)).await?;
                        tour.handed_over.push((errand, id));
                    }
                },
            }
            if Instant::now() >= pause || tour.handed_over.len() == LARGE_CHORES_AT_ONCE {
                break;
            }
        }
        Ok(())
    }

    /// `None` if the query state machine may do better. The rounds that were done here stay done.
    async fn try_here(&self, run: &Run, sql: &str) -> Option<Result<()>> {
        let (warehouse, request) =
            (self.warehouse.clone(), Request { id: Uuid::new_v4().to_string(), base: None, sql: sql.to_owned() });
        let chore =
            async move { warehouse.plan(&mut Session::default().with_exact_names(), &request, &mut Unread).await };
        match (Watch { deadline: self.invocation.deadline, stoppable: false }).over(run, Box::pin(chore)).await {
            Ok(Attempt::Done(Step::Done(_))) => Some(Ok(())),
            Ok(Attempt::Failed(error) | Attempt::Interrupted(error)) => Some(Err(shortened(error))),
            Ok(Attempt::Done(Step::Wave { .. }) | Attempt::OutOfTime) | Err(_) => None,
        }
    }

    /// Collects garbage and reports. The execution fails if any part of it has, so that an alarm can be set on that.
    async fn come_home(&mut self, run: &Run, mut tour: Tour, mut mark: Mark) -> Result<MaintainState> {
        let garbage = if tour.is_thorough { Some(self.collect().await?) } else { None };
        let tending = async {
            self.warehouse.tend_journal().await?;
            self.warehouse.catalog.refresh_shares(None).await
        };
        let tended = tending.await;
        let is_tended = tour.errands.is_empty() && tour.reports.iter().all(|it| it.outcome == Outcome::Done);
        let before = (mark.tended, mark.thorough_at, mark.busy);
        match (is_tended, tour.is_thorough) {
            (true, _) => mark.tended = tour.surveyed,
            (false, true) => mark.tended = 0,
            (false, false) => {}
        }
        if let Some(Ok(_)) = garbage {
            mark.thorough_at = tour.started;
        }
        mark.busy.take_if(|(holder, _)| *holder == run.id);
        if before != (mark.tended, mark.thorough_at, mark.busy) {
            put_json(run, MARK, &mark).await?;
        }

        let mut location = None;
        if !tour.reports.is_empty() {
            let key = run.key("report.json");
            put_json(run, &key, &tour.reports).await?;
            location = Some(run.store.locate(&key));
        }
        let mut errors: Vec<_> = tour.reports.iter().filter_map(Report::error).collect();
        errors.extend(garbage.clone().and_then(Result::err));
        errors.extend(tended.map_err(shortened).err());
        if let Some(Error { state, message }) = errors.first() {
            let report = location.map(|location| format!("; every chore is in {location}")).unwrap_or_default();
            return Ok(MaintainState::Fail(Error::new(
                *state,
                format!("{message} (1 of {} failures{report})", errors.len()),
            )));
        }
        let done = |chore| tour.reports.iter().filter(|it| it.chore == chore && it.outcome == Outcome::Done).count();
        let postponed = tour.reports.iter().filter(|it| it.outcome == Outcome::Postponed).count() + tour.errands.len();
        self.usage.transitions += CLOSING_TRANSITIONS;
        tour.usage += self.take_usage();
        let output = json!({
            "refreshed": done(Chore::Refresh),
            "tuned": done(Chore::Tune) + done(Chore::Create) + done(Chore::Drop),
            "vacuumed": done(Chore::Vacuum),
            "published": done(Chore::Publish),
            "postponed": postponed,
            "garbage": garbage.and_then(Result::ok),
            "location": location,
            "bill": self.warehouse.options.prices.bill(tour.usage),
        });
        Ok(MaintainState::Finish { output })
    }

    /// The outer error is worth another try.
    async fn collect(&self) -> Result<Result<Collected>> {
        let collecting = self.warehouse.catalog.collect_garbage();
        let cause = match tokio::time::timeout_at(self.invocation.deadline.into(), collecting).await {
            Ok(Ok(collected)) => return Ok(Ok(collected)),
            Ok(Err(error)) if error.is_transient() => return Err(error),
            Ok(Err(error)) => shortened(error),
            Err(_) => Error::new(SqlState::QUERY_CANCELED, "it took longer than a function may; run `mayfly maintain`"),
        };
        Ok(Err(Error::new(cause.state, format!("garbage was not collected: {}", cause.message))))
    }

    async fn hold(&self, run: &Run, mark: &mut Mark, lease: Duration) -> Result<()> {
        mark.busy = Some((run.id, Utc::now() + lease));
        put_json(run, MARK, mark).await
    }
}

async fn put_json(run: &Run, key: &str, value: &impl Serialize) -> Result<()> {
    run.store.put_scratch(key, serde_json::to_vec(value).map_err(Error::internal)?.into()).await
}
