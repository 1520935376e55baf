//! One pass of the state machine's Map over a wave: dealing its tasks into groups, and collecting what comes back.
//!
//! Most waves take one round. Tasks whose leader was throttled, killed or out of time go into another.

use chrono::{DateTime, Utc};
use futures::future::try_join_all;
use itertools::Itertools;
use mayfly_catalog::{Error, Requests, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::carried::Carried;
use super::fault::{Fault, throttled};
use super::group::{Duty, Outcome};
use super::machine::{EVENTS_PER_CALL, EVENTS_PER_RETRY, HISTORY_EVENTS};
use super::purse::Purse;
use super::run::{Run, RunId, Wave};
use crate::Ticket;
use crate::bill::{Function, Usage};

/// An inline Map runs this many items at once.
pub(super) const MOST_GROUPS: usize = 40;
const WORKERS_PER_GROUP: usize = 25;
/// Each takes one of the leader's 1,024 descriptors.
const MOST_WORKERS_PER_LEADER: usize = 250;
/// As the history fills up, a wave gets one group for each so many events that are left.
const EVENTS_LEFT_PER_GROUP: u64 = 250;
/// After this many rounds that lost a leader, each task is a group by itself, so that it is known which one kills.
const LOSSES_BEFORE_SINGLES: u32 = 2;
/// So many items of a round may have been retried for any reason. More suggest throttling.
const CHANCE_RETRIES: usize = 2;
/// Each lasts for about eight seconds of retries.
const MOST_IDLE_ROUNDS: u32 = 200;
/// As in the state machine's definition.
const THROTTLED_RETRIES: u64 = 4;
const CRASH_RETRIES: u64 = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Round {
    job: Ticket,
    pub groups: Vec<Group>,
    /// All of the wave's tasks, unless all are in the groups.
    slots: Option<Carried<Vec<Slot>>>,
    setbacks: Setbacks,
    started: DateTime<Utc>,
}

/// An item of the Map.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    pub duties: Carried<Vec<Duty>>,
    /// The work function that leads it.
    function: usize,
    pub at_once: usize,
    /// For a group of one task: the name of its stage's roll calls, and how many take part.
    pub(super) peers: Option<(RunId, usize)>,
    pub(super) purse: Option<Purse>,
}

/// What a statement's workgroup allows a round.
pub(super) struct Ration {
    pub workers: usize,
    pub usd: Option<f64>,
}

/// A leader's answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// There are none if the run has been stopped, by a task's error or otherwise.
    pub outcomes: Option<Carried<Vec<Option<Outcome>>>>,
    /// The leader's and all its workers'.
    pub usage: Usage,
    pub retries: u64,
}

/// A wave's state after the Map.
#[derive(Deserialize)]
pub(super) struct Returns {
    #[serde(flatten)]
    round: Round,
    reports: Vec<Return>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Return {
    Led(Report),
    Lost { caught: Value, ended: DateTime<Utc> },
}

/// A wave between rounds.
pub(super) struct Roster {
    job: Ticket,
    slots: Vec<Slot>,
    setbacks: Setbacks,
}

pub(super) enum Collected {
    Complete(Ticket, Vec<Outcome>),
    Unfinished(Roster),
    Stopped,
    GivenUp(Error),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Slot {
    Waiting(Duty),
    /// The groups have these tasks, in their order.
    Dealt,
    Ended(Outcome),
}

/// Counts of the wave's rounds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Setbacks {
    /// Those in which a leader of several tasks was killed.
    losses: u32,
    /// The latest, in which no task ended.
    idle: u32,
}

impl From<Wave> for Roster {
    fn from(Wave { job, duties }: Wave) -> Self {
        Self { job, slots: duties.into_iter().map(Slot::Waiting).collect(), setbacks: Setbacks::default() }
    }
}

impl Roster {
    pub fn waiting(&self) -> usize {
        self.slots.iter().filter(|slot| matches!(slot, Slot::Waiting(_))).count()
    }

    /// `width` is how many groups the account seems to have room for, and `events` the length of the history.
    pub async fn deal(mut self, run: &Run, width: usize, events: u64, ration: Ration) -> Result<Round> {
        let most = width
            .min((HISTORY_EVENTS.saturating_sub(events) / EVENTS_LEFT_PER_GROUP) as usize)
            .min(ration.workers)
            .max(1);
        let limit = if self.setbacks.losses >= LOSSES_BEFORE_SINGLES { most } else { usize::MAX };
        let waiting = self.slots.iter_mut().filter(|slot| matches!(slot, Slot::Waiting(_))).take(limit);
        let dealt = waiting.filter_map(|slot| match std::mem::replace(slot, Slot::Dealt) {
            Slot::Waiting(duty) => Some(duty),
            _ => None,
        });
        let duties = dealt.collect_vec();
        let tasks = duties.len();
        let count = if tasks <= most { tasks } else { tasks.min(ration.workers).div_ceil(WORKERS_PER_GROUP).min(most) };
        let shares = (0..count).map(|at| duties[at * tasks / count..(at + 1) * tasks / count].to_vec()).collect_vec();

        let (folder, name) = (run.key("groups"), RunId::random());
        // A leader that is not throttled runs no task, and so is not killed.
        let workers = WORKERS_PER_GROUP * if self.setbacks.losses > 0 { count } else { MOST_GROUPS };
        let at_once = (workers.min(ration.workers) / count.max(1)).min(MOST_WORKERS_PER_LEADER);
        // Each task that is a group by itself may be hedged.
        let (has_roll_calls, purse) =
            (count == tasks && tasks <= ration.workers / 2, ration.usd.map(|usd| Purse::new(usd, count)));
        let packed = Carried::pack_all(&run.store, &folder, shares.clone()).await?;
        let group = |(share, carried): (&Vec<Duty>, _)| {
            let Duty { stage, function, .. } = share[0];
            let peers = duties.iter().filter(|duty| duty.stage == stage).count();
            let peers = has_roll_calls.then(|| (RunId::derived(&format!("{name} {stage}")), peers));
            Group { duties: carried, function, at_once, peers, purse }
        };
        let groups = shares.iter().zip(packed).map(group).collect();
        let slots = match tasks == self.slots.len() {
            true => None,
            false => Some(Carried::pack(&run.store, &folder, self.slots).await?),
        };
        Ok(Round { job: self.job, groups, slots, setbacks: self.setbacks, started: Utc::now() })
    }
}

impl Returns {
    /// What the Map's items have used, and the events that they made.
    pub fn spent(&self, function: Function) -> (Usage, u64) {
        let (mut usage, mut events) = (Usage::default(), 0);
        for each in &self.reports {
            let (retries, other_states) = match each {
                Return::Led(report) => {
                    usage += report.usage;
                    (report.retries, 0)
                }
                Return::Lost { caught, ended } => {
                    let fault = Fault::caught(caught);
                    if !fault.is_throttling() {
                        let time = (*ended - self.round.started).to_std().unwrap_or_default();
                        usage += Usage::of_invocation(function, time, Requests::default());
                    }
                    match fault.name.as_str() {
                        Fault::THROTTLED => (THROTTLED_RETRIES, 1),
                        Fault::OUT_OF_MEMORY | Fault::TIMED_OUT => (0, 1),
                        _ => (CRASH_RETRIES, 2),
                    }
                }
            };
            usage.transitions += 1 + retries + other_states;
            events += EVENTS_PER_CALL + EVENTS_PER_RETRY * retries + 2 * other_states;
        }
        (usage, events)
    }

    /// Also sets `width` by how the groups fared. Half of the functions that could be had are left for workers.
    pub async fn collect(self, run: &Run, width: &mut usize) -> Result<Collected> {
        let Self { round: Round { job, groups, slots, mut setbacks, .. }, reports } = self;
        if groups.len() != reports.len() {
            return Err(Error::internal("a wave's reports do not match its groups"));
        }
        let shares = try_join_all(groups.iter().zip(&reports).map(|(group, it)| it.slots(group, run))).await?;
        let Some(shares) = shares.into_iter().collect::<Option<Vec<_>>>() else { return Ok(Collected::Stopped) };

        let is_killed =
            |it: &Return| matches!(it, Return::Lost { caught, .. } if !Fault::caught(caught).is_throttling());
        let has_lost_leader = reports.iter().zip(&shares).any(|(it, share)| share.len() > 1 && is_killed(it));
        let prompt = reports.iter().filter(|it| is_killed(it) || matches!(it, Return::Led(Report { retries: 0, .. })));
        let prompt = prompt.count();
        let held_up = reports.len() - prompt;
        let is_crowded = has_lost_leader || held_up > CHANCE_RETRIES.max(reports.len() / 4);
        *width = if is_crowded { (prompt / 2).max(1) } else { (2 * *width).min(MOST_GROUPS) };
        setbacks.losses += u32::from(has_lost_leader);
        let has_moved = shares.iter().flatten().any(|slot| matches!(slot, Slot::Ended(_)));
        setbacks.idle = if has_moved { 0 } else { setbacks.idle + 1 };

        let mut returned = shares.into_iter().flatten();
        let slots = match slots {
            None => returned.collect(),
            Some(slots) => {
                let fill = |slot| if matches!(slot, Slot::Dealt) { returned.next() } else { Some(slot) };
                let slots: Option<Vec<_>> = slots.open(&run.store).await?.into_iter().map(fill).collect();
                slots.ok_or_else(|| Error::internal("a wave's reports do not match its tasks"))?
            }
        };
        let outcome = |slot: &Slot| if let Slot::Ended(outcome) = slot { Some(outcome.clone()) } else { None };
        Ok(match slots.iter().map(outcome).collect() {
            Some(outcomes) => Collected::Complete(job, outcomes),
            None if setbacks.idle >= MOST_IDLE_ROUNDS => Collected::GivenUp(throttled()),
            None => Collected::Unfinished(Roster { job, slots, setbacks }),
        })
    }
}

impl Return {
    /// What has become of the group's tasks, unless the run has been stopped.
    async fn slots(&self, group: &Group, run: &Run) -> Result<Option<Vec<Slot>>> {
        let (outcomes, overrun) = match self {
            Self::Led(Report { outcomes: None, .. }) => return Ok(None),
            Self::Led(Report { outcomes: Some(outcomes), .. }) => (outcomes.open(&run.store).await?, None),
            Self::Lost { caught, .. } => (Vec::new(), Fault::caught(caught).overrun()),
        };
        if !outcomes.is_empty() && outcomes.iter().all(Option::is_some) {
            return Ok(Some(outcomes.into_iter().flatten().map(Slot::Ended).collect()));
        }
        let (duties, mut outcomes) = (group.duties.open(&run.store).await?, outcomes.into_iter());
        if let (Some(overrun), 1) = (overrun, duties.len()) {
            return Ok(Some(vec![Slot::Ended(Err(overrun))]));
        }
        let slot = |duty| outcomes.next().flatten().map_or(Slot::Waiting(duty), Slot::Ended);
        Ok(Some(duties.into_iter().map(slot).collect()))
    }
}
