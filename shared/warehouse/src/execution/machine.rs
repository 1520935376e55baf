//! The steps of statemachines/query.asl.json, and the states that pass between them.
//!
//! A step returns a statement's error as part of its result. It fails only if it could not find out or record that.

use std::time::Instant;

use chrono::{DateTime, Utc};
use mayfly_catalog::{Error, Result, SqlState};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cursor::Cursor;
use super::executor::{Executor, Reached};
use super::fault::Fault;
use super::group::out_of_time;
use super::pages::PageWriter;
use super::purse::Purse;
use super::round::{Collected, MOST_GROUPS, Ration, Returns, Roster, Round};
use super::run::{Ending, Handover, Record, Run, RunId, Script};
use super::saved::Saved;
use super::watch::{Attempt, Watch};
use crate::bill::Usage;
use crate::tab::Marks;
use crate::timeout::timed_out;

/// Step Functions allows 256 KiB. The rest is for what the machine wraps around a state, a caught error included.
const STATE_BYTES: usize = 216 << 10;
/// Step Functions allows 25,000. The rest is for the retries within one wave.
pub(super) const HISTORY_EVENTS: u64 = 20_000;
/// Past this, the rest of a script goes to a new execution, with a history of its own.
const CONTINUATION_EVENTS: u64 = 10_000;
/// Of the execution that waits for it: the Choice, the start of the new one, and its own last step and closing.
const CONTINUATION_TRANSITIONS: u64 = 3 + CLOSING_TRANSITIONS;
/// A group or a step, with the Choice after it. A Map itself makes fewer.
pub(super) const EVENTS_PER_CALL: u64 = 7;
pub(super) const EVENTS_PER_RETRY: u64 = 3;
/// With one group: the Map, the group, and Merge.
const EVENTS_PER_ROUND: u64 = 3 * EVENTS_PER_CALL;
/// The Choice after the last step, the final state, and the execution's end, which is charged like one.
pub(super) const CLOSING_TRANSITIONS: u64 = 3;
/// The longer a statement has waited, the less often it asks for its turn.
const QUEUE_PAUSE_SECONDS: (u64, u64) = (1, 15);
const EVENTS_PER_WAIT: u64 = 2;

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
    Plan {
        id: RunId,
        progress: Progress,
    },
    /// Wait so long, and plan again.
    Queue {
        id: RunId,
        progress: Progress,
        seconds: u64,
    },
    Wave {
        id: RunId,
        progress: Progress,
        /// When the statement times out.
        until: Option<DateTime<Utc>>,
        #[serde(flatten)]
        round: Round,
    },
    /// Start the execution `name` on the same run, and wait for it.
    Continue {
        id: RunId,
        progress: Progress,
        name: RunId,
    },
    Finish {
        output: Value,
    },
    Fail(Error),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    position: usize,
    started: DateTime<Utc>,
    /// What the statement has used so far.
    usage: Usage,
    #[serde(default)]
    marks: Marks,
    /// The length of the execution's history.
    events: u64,
    /// How many groups the account seems to have room for.
    width: usize,
}

/// An execution's input, or a state.
#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Given {
    Sql { sql: String },
    Stored { id: RunId, progress: Option<Progress> },
}

impl Executor {
    /// Runs small statements until one fans out.
    pub async fn plan(self, input: Input) -> Result<State> {
        self.step(input, Action::Plan).await
    }

    /// Takes a wave's reports, or the error that the machine caught from a step that used up its tries.
    pub async fn merge(self, mut input: Input) -> Result<State> {
        let action = match input.state.as_object_mut().and_then(|state| state.remove("caught")) {
            Some(caught) => Action::Abandon(Fault::caught(&caught).explain()),
            None => Action::Merge(Box::<Returns>::deserialize(&input.state).map_err(Error::internal)?),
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
        let planned = handover.filter(|it| it.revision == self.settings.revision).and_then(|it| it.planned.clone());
        let mut progress = progress.unwrap_or_else(|| Progress::at_start(&script));
        (cursor.started, cursor.closing_transitions) = (progress.started, CLOSING_TRANSITIONS);
        self.usage += progress.usage;
        self.marks = progress.marks;
        progress.events += self.charge(input.retries, &action);

        let deadline = self.invocation.deadline.min(Instant::now() + self.remaining(&script));
        let watch = Watch { deadline, stoppable: true };
        let next = match (self.resume(&mut cursor, progress.position).await?, action, planned) {
            (Some(outcome), ..) => Reached::End(outcome).into(),
            (_, Action::Abandon(reason), _) => Next::Abandon(reason),
            (_, Action::Merge(_), _) if cursor.position > progress.position => Next::Statement,
            (_, Action::Merge(returns), _) => self.end_round(&mut cursor, *returns, &mut progress, watch).await?,
            (_, Action::Plan, Some(wave)) if cursor.position == progress.position => {
                Next::Round(wave.open(&cursor.run.store).await?.into())
            }
            (_, Action::Plan, _) => self.advance(&mut cursor, Instant::now() + self.settings.step, watch).await?.into(),
        };
        let reason = match next {
            Next::End(outcome) => return Ok(self.ending(&cursor.run, &script, *outcome)),
            _ if self.remaining(&script).is_zero() => self.run_too_long(),
            Next::Abandon(reason) => reason,
            Next::Statement => return Ok(self.next_statement(&cursor, progress)),
            Next::Queue if progress.events < CONTINUATION_EVENTS => {
                let seconds =
                    (self.marks().queue_time().as_secs() / 8).clamp(QUEUE_PAUSE_SECONDS.0, QUEUE_PAUSE_SECONDS.1);
                (self.usage.transitions, progress.events) =
                    (self.usage.transitions + 1, progress.events + EVENTS_PER_WAIT);
                return Ok(State::Queue { id: cursor.run.id, progress: self.progress_at(&cursor, progress), seconds });
            }
            Next::Queue => return Ok(self.next_statement(&cursor, progress)),
            Next::Round(_) if progress.events + EVENTS_PER_ROUND > HISTORY_EVENTS => history_is_full(),
            Next::Round(roster) => match self.begin_round(&mut cursor, roster, progress).await {
                Err(error) if error.state == SqlState::CONFIGURATION_LIMIT_EXCEEDED => error,
                state => return state,
            },
        };
        let outcome = self.abandon(&mut cursor, reason).await?;
        Ok(self.ending(&cursor.run, &script, outcome))
    }

    /// Fails if the statement may cost no more.
    async fn begin_round(&mut self, cursor: &mut Cursor<'_>, roster: Roster, progress: Progress) -> Result<State> {
        let (tab, workers) = (self.tab(cursor, None).await?, self.warehouse.hire(roster.waiting()).await?);
        tab.check_cost(self.spent_usd())?;
        let ration = Ration { workers, usd: tab.marks().allowance_usd.map(|usd| usd - self.spent_usd()) };
        let round = roster.deal(&cursor.run, progress.width, progress.events, ration).await?;
        let (id, until) = (cursor.run.id, cursor.time_left().map(|left| Utc::now() + left));
        let mut progress = self.progress_at(cursor, progress);
        self.leave_usage(cursor, &mut progress.usage).await?;
        Ok(State::Wave { id, progress, until, round })
    }

    /// Adds what the machine has done since the last step to the usage. Returns the events that this made.
    fn charge(&mut self, retries: u64, action: &Action) -> u64 {
        // This state, and before it the execution's start or a Choice.
        self.usage.transitions += 2 + retries;
        let mut events = EVENTS_PER_CALL + EVENTS_PER_RETRY * retries;
        if let Action::Merge(returns) = action {
            let (usage, of_groups) = returns.spent(self.settings.function);
            self.usage += usage;
            // The Map is a state too.
            self.usage.transitions += 1;
            events += EVENTS_PER_CALL + of_groups;
        }
        events
    }

    /// Only between statements can a run change executions, since the new one may have newer functions.
    fn next_statement(&mut self, cursor: &Cursor<'_>, progress: Progress) -> State {
        let id = cursor.run.id;
        if progress.events < CONTINUATION_EVENTS {
            return State::Plan { id, progress: self.progress_at(cursor, progress) };
        }
        self.usage.transitions += CONTINUATION_TRANSITIONS;
        let progress = Progress { events: 0, ..self.progress_at(cursor, progress) };
        State::Continue { id, progress, name: RunId::derived(&format!("{id} {}", cursor.position)) }
    }

    fn progress_at(&mut self, cursor: &Cursor<'_>, progress: Progress) -> Progress {
        Progress {
            position: cursor.position,
            started: cursor.started,
            usage: self.take_usage(),
            marks: self.marks(),
            ..progress
        }
    }

    /// Finds the run that a state belongs to. If the state is SQL, stores it as a run first.
    async fn open(&self, input: &Input) -> Result<(Run, Script, Option<Progress>)> {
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

    async fn end_round(
        &mut self,
        cursor: &mut Cursor<'_>,
        returns: Returns,
        progress: &mut Progress,
        watch: Watch,
    ) -> Result<Next> {
        let tab = self.tab(cursor, None).await?;
        let (job, outcomes) = match returns.collect(&cursor.run, &mut progress.width).await? {
            Collected::Complete(job, outcomes) => (job, outcomes),
            Collected::GivenUp(reason) => return Ok(Next::Abandon(reason)),
            Collected::Stopped => {
                let reason = cursor.run.stop_reason().await?.unwrap_or_else(|| Error::internal("a task has no output"));
                let reason = if reason == Purse::error() { tab.overspent() } else { reason };
                return Ok(self.conclude(cursor, Attempt::Failed(reason)).await?.into());
            }
            Collected::Unfinished(roster) => {
                let timeout = cursor.time_left().filter(|left| left.is_zero()).map(|_| timed_out());
                return Ok(cursor.run.stop_reason().await?.or(timeout).map_or(Next::Round(roster), Next::Abandon));
            }
        };
        let (warehouse, mut session) = (self.warehouse.clone(), cursor.session().await?);
        let mut pages = PageWriter::new(cursor.run.clone(), cursor.position);
        let merging = async move {
            let step = warehouse.merge(&mut session, &job, &outcomes, &mut pages).await?;
            Ok((step, pages.finish().await?, session))
        };
        let attempt = self.attempt(cursor, watch, Box::pin(merging)).await?;
        Ok(self.conclude(cursor, attempt).await?.into())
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
        let (position, started, usage, marks) = match script.handover {
            Some(Handover { position, started, usage, marks, .. }) => (position, started, usage, marks),
            None => (0, script.submitted, Usage::default(), Marks::default()),
        };
        Self { position, started, usage, marks, events: 0, width: MOST_GROUPS }
    }
}

enum Action {
    Plan,
    Merge(Box<Returns>),
    Abandon(Error),
}

/// What follows a step's work.
enum Next {
    Statement,
    Queue,
    Round(Roster),
    Abandon(Error),
    End(Box<Record>),
}

impl From<Reached> for Next {
    fn from(reached: Reached) -> Self {
        match reached {
            Reached::Statement => Self::Statement,
            Reached::Queue => Self::Queue,
            Reached::Wave(wave) => Self::Round(wave.into()),
            Reached::Deadline => Self::Abandon(out_of_time()),
            Reached::End(outcome) => Self::End(Box::new(outcome)),
        }
    }
}

/// Step Functions would end the execution with no word to the user.
fn history_is_full() -> Error {
    let message = "the statement has had more waves than the state machine can record; make several statements of it";
    Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
}
