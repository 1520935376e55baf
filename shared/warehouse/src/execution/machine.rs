//! The steps of statemachines/query.asl.json, and the states that pass between them.
//!
//! A step returns a statement's error as part of its result. It fails only if it could not find out or record that.

use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use mayfly_catalog::{Error, Requests, Result, SqlState};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cursor::Cursor;
use super::executor::{Executor, Reached};
use super::pages::PageWriter;
use super::run::{Ending, Handover, Record, Run, RunId, Script, Wave};
use super::saved::Saved;
use super::watch::{Attempt, Watch};
use crate::bill::Usage;
use crate::{Assignment, Ticket};

/// Step Functions allows 256 KiB. The rest is for what the machine wraps around a state, a caught error included.
const STATE_BYTES: usize = 216 << 10;
/// What a task's report takes beside its ticket, at most.
const REPORT_BYTES: usize = 40;
/// Step Functions allows 25,000. The rest is for the retries within one wave.
pub(super) const HISTORY_EVENTS: u64 = 20_000;
/// A task or a step, with the Choice after it. A Map itself makes fewer.
pub(super) const EVENTS_PER_CALL: u64 = 7;
pub(super) const EVENTS_PER_RETRY: u64 = 3;
/// The Choice after the last step, the final state, and the execution's end, which is charged like one.
pub(super) const CLOSING_TRANSITIONS: u64 = 3;

/// What a step is called with.
#[derive(Clone, Debug)]
pub struct Input {
    /// The execution's input, or the state that the last step returned.
    pub state: Value,
    /// The id that the run gets if the execution was started with SQL. The same at every try.
    pub own_id: RunId,
    pub retries: u64,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "next", rename_all = "snake_case")]
pub enum State {
    Plan { id: RunId, progress: Progress },
    Wave { id: RunId, progress: Progress, job: Ticket, tasks: Vec<Ticket> },
    Finish { output: Value },
    Fail(Error),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    position: usize,
    started: DateTime<Utc>,
    /// What the statement has used so far.
    usage: Usage,
    /// The length of the execution's history.
    events: u64,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Task {
    pub id: RunId,
    pub task: Ticket,
    pub retries: u64,
}

/// A task's output, milliseconds, GETs, PUTs and retries. It has no names, because a whole wave's share one state.
/// There is no output if the run has been stopped, by this task's error or otherwise.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report(Option<Ticket>, u64, u64, u64, u64);

impl Executor {
    /// Runs small statements until one fans out.
    pub async fn plan(self, input: Input) -> Result<State> {
        self.step(input, Action::Plan).await
    }

    pub async fn work(mut self, Task { id, task, retries }: Task) -> Result<Report> {
        let (run, warehouse) = (self.run(id), self.warehouse.clone());
        let watch = Watch { deadline: self.invocation.deadline, stoppable: true };
        let result = match watch.over(&run, Box::pin(async move { warehouse.work(&task).await })).await? {
            Attempt::Done(output) => Ok(output),
            Attempt::Failed(error) | Attempt::Interrupted(error) => Err(run.stop(error).await?),
            Attempt::OutOfTime => Err(run.stop(function_too_long()).await?),
        };
        let usage = self.take_usage();
        Ok(Report(result.ok(), usage.function_ms, usage.s3_gets, usage.s3_puts, retries))
    }

    /// Takes a wave's reports, or the error that the machine caught from a step that used up its tries.
    pub async fn merge(self, mut input: Input) -> Result<State> {
        let action = match input.state.as_object_mut().and_then(|state| state.remove("caught")) {
            Some(caught) => Action::Abandon(explain(&caught)),
            None => Action::Merge(Reports::deserialize(&input.state).map_err(Error::internal)?),
        };
        self.step(input, action).await
    }

    async fn step(mut self, input: Input, action: Action) -> Result<State> {
        let (run, script, progress) = match self.open(&input).await {
            Err(error) if !error.is_transient() => return Ok(State::Fail(error)),
            opened => opened?,
        };
        let mut cursor = match Cursor::new(run, &script) {
            Ok(cursor) => cursor,
            Err(error) => return Ok(State::Fail(error)),
        };
        let handover = script.handover.as_ref().filter(|_| progress.is_none());
        let planned = handover.filter(|it| it.revision == self.settings.revision).and_then(|it| it.wave.clone());
        let progress = progress.unwrap_or_else(|| Progress::at_start(&script));
        (cursor.started, cursor.closing_transitions) = (progress.started, CLOSING_TRANSITIONS);
        self.usage += progress.usage;
        let events = progress.events + self.charge(input.retries, &action);

        let deadline = self.invocation.deadline.min(Instant::now() + self.remaining(&script));
        let watch = Watch { deadline, stoppable: true };
        let reached = match (self.resume(&mut cursor, progress.position).await?, action, planned) {
            (Some(outcome), ..) => Reached::End(outcome),
            (_, Action::Abandon(reason), _) => Reached::End(self.abandon(&mut cursor, reason).await?),
            (_, Action::Merge(_), _) if cursor.position > progress.position => Reached::Statement,
            (_, Action::Merge(reports), _) => self.merge_reports(&mut cursor, reports, watch).await?,
            (_, Action::Plan, Some(wave)) if cursor.position == progress.position => Reached::Wave(wave),
            (_, Action::Plan, _) => self.advance(&mut cursor, Instant::now() + self.settings.step, watch).await?,
        };
        let going_on = match reached {
            Reached::End(outcome) => return Ok(self.ending(&cursor.run, &script, outcome)),
            Reached::Deadline if self.remaining(&script).is_zero() => Err(self.run_too_long()),
            Reached::Deadline => Err(function_too_long()),
            Reached::Statement => check_limits(events, &[]).map(|()| None),
            Reached::Wave(wave) => check_limits(events, &tickets(&wave.tasks)).map(|()| Some(wave)),
        };
        match going_on {
            Ok(wave) => Ok(self.next_state(&cursor, events, wave)),
            Err(reason) => {
                let outcome = self.abandon(&mut cursor, reason).await?;
                Ok(self.ending(&cursor.run, &script, outcome))
            }
        }
    }

    /// Adds what the machine has done since the last step to the usage. Returns the events that this made.
    fn charge(&mut self, retries: u64, action: &Action) -> u64 {
        // This state, and before it the execution's start or a Choice.
        self.usage.transitions += 2 + retries;
        let mut events = EVENTS_PER_CALL + EVENTS_PER_RETRY * retries;
        if let Action::Merge(Reports { tasks, .. }) = action {
            // The Map is a state too.
            self.usage.transitions += 1;
            events += EVENTS_PER_CALL;
            for &Report(_, ms, gets, puts, retries) in tasks {
                // All of a stack's functions have the same size.
                self.usage +=
                    Usage::of_invocation(self.settings.function, Duration::from_millis(ms), Requests { gets, puts });
                self.usage.transitions += 1 + retries;
                events += EVENTS_PER_CALL + EVENTS_PER_RETRY * retries;
            }
        }
        events
    }

    fn next_state(&mut self, cursor: &Cursor<'_>, events: u64, wave: Option<Wave>) -> State {
        let id = cursor.run.id;
        let progress =
            Progress { position: cursor.position, started: cursor.started, usage: self.take_usage(), events };
        match wave {
            Some(Wave { job, tasks }) => State::Wave { id, progress, job, tasks: tickets(&tasks) },
            None => State::Plan { id, progress },
        }
    }

    /// Finds the run that a state belongs to. If the state is SQL, stores it as a run first.
    async fn open(&self, input: &Input) -> Result<(Run, Script, Option<Progress>)> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Given {
            Sql { sql: String },
            Stored { id: RunId, progress: Option<Progress> },
        }
        let message = r#"the input must be {"sql": "SELECT ..."}"#;
        match Given::deserialize(&input.state).map_err(|_| Error::new(SqlState::INVALID_PARAMETER_VALUE, message))? {
            Given::Stored { id, progress } => Ok((self.run(id), self.run(id).read(Run::SCRIPT).await?, progress)),
            Given::Sql { sql } => {
                let (run, base) = (self.run(input.own_id), self.warehouse.commit_number().await?);
                let script = Script { is_direct: true, ..Script::new(sql, Saved::default(), base) };
                let script = run.create(Run::SCRIPT, script).await?;
                Ok((run, script, None))
            }
        }
    }

    async fn merge_reports(&mut self, cursor: &mut Cursor<'_>, reports: Reports, watch: Watch) -> Result<Reached> {
        let outputs: Option<Vec<_>> = reports.tasks.into_iter().map(|Report(output, ..)| output.map(Ok)).collect();
        let Some(outputs) = outputs else {
            let reason = cursor.run.stop_reason().await?.unwrap_or_else(|| Error::internal("a task has no output"));
            return self.conclude(cursor, Attempt::Failed(reason)).await;
        };
        let (warehouse, mut session) = (self.warehouse.clone(), cursor.session().await?);
        let mut pages = PageWriter::new(cursor.run.clone(), cursor.position);
        let merging = async move {
            let step = warehouse.merge(&mut session, &reports.job, &outputs, &mut pages).await?;
            Ok((step, pages.finish().await?, session))
        };
        let attempt = watch.over_statement(cursor, Box::pin(merging)).await?;
        self.conclude(cursor, attempt).await
    }

    /// The final state. Whoever can read an execution's history sees it, so a run of the API's leaves out its data.
    fn ending(&self, run: &Run, script: &Script, outcome: Record) -> State {
        let from_api = !script.is_direct;
        let (summary, pages) = match outcome.ending {
            Ending::Finished { summary, pages } => (summary, pages),
            Ending::Failed(Error { state, .. }) if from_api => {
                return State::Fail(Error::new(state, format!("see GET /v1/statements/{}", run.id)));
            }
            Ending::Failed(mut error) => {
                error.message.extend(outcome.warning.map(|warning| format!(" ({warning})")));
                return State::Fail(error);
            }
        };
        let (id, location) = (run.id, run.store.locate(&run.key(Run::OUTCOME)));
        let bill = self.warehouse.options.prices.bill(outcome.after.spent);
        if from_api {
            return State::Finish { output: json!({"id": id, "location": location, "bill": bill}) };
        }
        let mut output = json!({
            "id": id,
            "tag": summary.tag,
            "columns": summary.columns,
            "rows": pages.first.rows,
            "more": pages.count > 1,
            "location": location,
            "stats": summary.stats,
            "bill": bill,
        });
        if !summary.notices.is_empty() {
            output["notices"] = summary.notices.into();
        }
        if let Some(warning) = outcome.warning {
            output["warning"] = warning.into();
        }
        if output.to_string().len() > STATE_BYTES {
            (output["columns"], output["rows"], output["more"]) = (json!([]), json!([]), json!(true));
        }
        State::Finish { output }
    }
}

impl Progress {
    fn at_start(script: &Script) -> Self {
        match script.handover {
            Some(Handover { position, started, usage, .. }) => Self { position, started, usage, events: 0 },
            None => Self { position: 0, started: script.submitted, usage: Usage::default(), events: 0 },
        }
    }
}

enum Action {
    Plan,
    Merge(Reports),
    Abandon(Error),
}

/// A wave's state after the Map has replaced its tasks.
#[derive(Deserialize)]
struct Reports {
    job: Ticket,
    tasks: Vec<Report>,
}

fn tickets(tasks: &[Assignment]) -> Vec<Ticket> {
    tasks.iter().map(|each| each.task.clone()).collect()
}

/// Refuses to go on with `tasks` if Step Functions would end the execution for it, with no word to the user.
fn check_limits(events: u64, tasks: &[Ticket]) -> Result<()> {
    let message =
        if serde_json::to_vec(tasks).map_err(Error::internal)?.len() + tasks.len() * REPORT_BYTES > STATE_BYTES {
            format!("a wave of {} tasks is more than the state machine can hold; SET fanout lower", tasks.len())
        } else if events + EVENTS_PER_CALL * tasks.len() as u64 > HISTORY_EVENTS {
            let tasks = HISTORY_EVENTS / EVENTS_PER_CALL;
            format!("one request can run about {tasks} tasks; send fewer statements at a time, or SET fanout lower")
        } else {
            return Ok(());
        };
    Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message))
}

/// The user's error for what Catch caught. A step that returns an error gives its SQLSTATE as the error's name.
fn explain(caught: &Value) -> Error {
    let (name, cause) = (caught["Error"].as_str().unwrap_or_default(), caught["Cause"].as_str().unwrap_or_default());
    let thrown = serde_json::from_str::<Value>(cause).unwrap_or_default();
    let detail = thrown["errorMessage"].as_str().unwrap_or(cause);
    if let Some(state) = SqlState::try_from(name.to_owned()).ok().filter(|_| name.contains(char::is_numeric)) {
        Error::new(state, format!("{detail} (at every try)"))
    } else if name == "Lambda.TooManyRequestsException" {
        let message = "Lambda kept throttling the statement; SET fanout lower, or raise the account's concurrency";
        Error::new(SqlState::INSUFFICIENT_RESOURCES, message)
    } else if name == "Runtime.OutOfMemory" {
        Error::new(SqlState::OUT_OF_MEMORY, "a function ran out of memory; SET fanout higher, or deploy with more")
    } else {
        Error::new(SqlState::SYSTEM_ERROR, format!("a function failed at every try ({name}: {detail}); see its log"))
    }
}

fn function_too_long() -> Error {
    Error::new(SqlState::QUERY_CANCELED, "a part of the statement took longer than a function may; SET fanout higher")
}
