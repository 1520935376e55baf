//! One statement's account. Whoever drives the statement opens it, the statement's steps write to it, and at the end it
//! becomes an entry of the journal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use mayfly_catalog::{DEFAULT_WORKGROUP, Error, Result, Snapshot, Workgroup, checksum};
use mayfly_dialect::without_secrets;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::bill::Bill;
use crate::journal::{Class, Deed, Entry, Payer, Query};
use crate::procedures::Message;
use crate::timeline::Timeline;
use crate::tuning::Observed;
use crate::workgroups::LEASE;
use crate::{Summary, Warehouse};

/// Redshift's widths of `query_text` and `error_message`.
const TEXT_BYTES: usize = 4000;
const MESSAGE_BYTES: usize = 512;
const COST_INTERVAL: Duration = Duration::from_millis(100);
/// The bits of a query's id that tell it from others of its millisecond.
const ID_BITS: u32 = 20;
/// A pipeline may run many.
const OBSERVED_PLANS: usize = 100;

pub(crate) struct Tab {
    pub id: String,
    pub key: u64,
    pub payer: Payer,
    pub workgroup: Arc<Workgroup>,
    /// The process outlasts the statement, and its waiting costs nothing.
    pub is_lasting: bool,
    marks: Mutex<Marks>,
    timeline: Mutex<Timeline>,
    /// The predicted time of the plans that it has run, and what they have asked of their tables.
    lessons: Mutex<(Option<Duration>, Vec<Observed>)>,
    messages: Mutex<Vec<Message>>,
    /// Folders that are of no use once it has ended.
    pub litter: Mutex<Vec<String>>,
}

/// What one step of a statement passes to the next. It travels in states, so it says nothing of who runs what.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Marks {
    pub class: Class,
    /// It may be on its workgroup's board.
    pub has_entered: bool,
    /// A stack has run it, and keeps its account.
    pub is_handed_over: bool,
    pub allowance_usd: Option<f64>,
    pub queued: Duration,
    pub waiting_since: Option<DateTime<Utc>>,
    /// The number of its load.
    pub load: Option<u32>,
}

impl Marks {
    pub fn queue_time(&self) -> Duration {
        self.queued + self.waiting_since.and_then(|since| (Utc::now() - since).to_std().ok()).unwrap_or_default()
    }
}

impl Tab {
    /// A workgroup that does not exist has the default one's limits, and its statements are refused when they would run.
    pub async fn open(id: String, payer: Payer, newest: Option<&Snapshot>, is_lasting: bool) -> Result<Arc<Self>> {
        let mut workgroup = None;
        for name in [payer.workgroup.as_str(), DEFAULT_WORKGROUP] {
            if let (None, Some(newest)) = (&workgroup, newest) {
                workgroup = newest.workgroup(name).await?;
            }
        }
        let (key, workgroup, (marks, timeline, lessons, messages, litter)) =
            (checksum(id.as_bytes()), workgroup.unwrap_or_default(), Default::default());
        Ok(Arc::new(Self { id, key, payer, workgroup, is_lasting, marks, timeline, lessons, messages, litter }))
    }

    pub fn marks(&self) -> Marks {
        *self.marks.lock()
    }

    pub fn mark(&self, change: impl FnOnce(&mut Marks)) {
        change(&mut self.marks.lock());
    }

    /// The shorter of the workgroup's and the session's.
    pub fn timeout(&self, of_session: Option<Duration>) -> Option<Duration> {
        self.workgroup.timeout_seconds.map(Duration::from_secs).into_iter().chain(of_session).min()
    }

    pub fn entry(&self, sql: &str, started: DateTime<Utc>, outcome: Result<&Summary, &Error>, bill: Bill) -> Entry {
        let Marks { class, load, .. } = self.marks();
        let cut = |text: &str, bytes| {
            let text = without_secrets(text.trim());
            text[..text.floor_char_boundary(bytes)].to_owned()
        };
        let (tag, stats) = outcome.map_or(("", Default::default()), |summary| (summary.tag.as_str(), summary.stats));
        let rows = tag.strip_prefix("SELECT ").or(tag.strip_prefix("FETCH ")).and_then(|count| count.parse().ok());
        let own_id = (started.timestamp_millis() as u64) << ID_BITS | self.key >> (u64::BITS - ID_BITS);
        let (predicted, observed) = std::mem::take(&mut *self.lessons.lock());
        let query = Query {
            predicted,
            observed,
            messages: std::mem::take(&mut self.messages.lock()),
            id: load.map_or(own_id, u64::from),
            statement: self.id.clone(),
            text: cut(sql, TEXT_BYTES),
            class,
            started,
            queued: self.marks().queue_time(),
            error: outcome.err().map(|error| Error::new(error.state, cut(&error.message, MESSAGE_BYTES))),
            rows,
            stats,
            timeline: std::mem::take(&mut self.timeline.lock()),
        };
        Entry {
            key: self.key,
            time: Utc::now(),
            payer: self.payer.clone(),
            bill,
            deed: Deed::Statement(Box::new(query)),
        }
    }
}

impl Warehouse {
    pub(crate) fn mark(&self, change: impl FnOnce(&mut Marks)) {
        if let Some(tab) = &self.tab {
            tab.mark(change);
        }
    }

    /// Adds the stages of an attempt that has moved its rows, or has failed to.
    pub(crate) fn show_stages(&self, timeline: Timeline) {
        if let Some(tab) = &self.tab {
            tab.timeline.lock().append(timeline);
        }
    }

    pub(crate) fn show_messages(&self, messages: Vec<Message>) {
        self.tab.iter().for_each(|tab| tab.messages.lock().extend(messages.iter().cloned()));
    }

    pub(crate) fn leave_litter(&self, folder: Option<String>) {
        self.tab.iter().for_each(|tab| tab.litter.lock().extend(folder.clone()));
    }

    pub(crate) fn show_lesson(&self, predicted: Duration, observed: Option<Observed>) {
        if let Some(mut lessons) = self.tab.as_ref().map(|tab| tab.lessons.lock()) {
            let has_room = lessons.1.len() < OBSERVED_PLANS;
            *lessons.0.get_or_insert_default() += predicted;
            lessons.1.extend(observed.filter(|_| has_room));
        }
    }

    /// Keeps the statement's seat, and ends when `spent_usd` passes what it may cost.
    pub(crate) async fn guard_cost(&self, spent_usd: impl Fn() -> f64) -> Error {
        let Some(tab) = &self.tab else { return std::future::pending().await };
        let mut renewed = Instant::now();
        loop {
            tokio::time::sleep(COST_INTERVAL).await;
            if let Err(error) = tab.check_cost(spent_usd()) {
                return error;
            }
            if tab.is_lasting && renewed.elapsed() > LEASE / 4 {
                self.renew_seat().await;
                renewed = Instant::now();
            }
        }
    }
}
