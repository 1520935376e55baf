//! The objects that make up a run.

use std::fmt;

use chrono::{DateTime, Utc};
use mayfly_catalog::{Error, Result, SqlState, Store};
use ring::digest::{SHA256, digest};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::carried::Carried;
use super::group::Duty;
use super::pages::Pages;
use super::saved::Saved;
use super::watch::STOP_POLL_INTERVAL;
use crate::bill::{Bill, Usage};
use crate::{Summary, Ticket};

/// An error may quote a value of any length, and must fit in a state.
const MESSAGE_BYTES: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunId(Uuid);

impl RunId {
    pub fn random() -> Self {
        Self(Uuid::new_v4())
    }

    /// The same for the same text.
    pub fn derived(text: &str) -> Self {
        let hash = digest(&SHA256, text.as_bytes());
        Self(Uuid::from_bytes(std::array::from_fn(|index| hash.as_ref()[index])))
    }

    /// For an execution that was started with SQL. Its name alone can be used again, after a `destroy` for one.
    pub fn of_execution(arn: &str, started: DateTime<Utc>) -> Self {
        Self::derived(&format!("{arn} {}", started.timestamp_millis()))
    }

    /// The id of the one run that may continue this run's transaction or temporary tables.
    pub fn successor(self) -> Self {
        Self(Uuid::from_u128(self.0.as_u128().wrapping_add(1)))
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Script {
    pub sql: String,
    pub submitted: DateTime<Utc>,
    pub before: Context,
    /// The execution was started with the SQL.
    pub is_direct: bool,
    #[serde(default)]
    pub manner: Manner,
    /// A server runs it, and says so now and then.
    #[serde(default)]
    pub is_attended: bool,
    /// What the API's function left to the state machine.
    pub handover: Option<Handover>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Manner {
    /// The session ends with the run.
    pub closes_session: bool,
    /// A failed statement does not end the run.
    pub passes_failures: bool,
    /// The run began its own transaction, so a failure rolls that back.
    pub is_atomic: bool,
    /// So many bytes before its one statement are ours, and are left out of the history.
    #[serde(default)]
    pub own_bytes: usize,
}

/// The right to continue a session. It has the script, so that the run can be ended if the API's function dies.
#[derive(Serialize, Deserialize)]
pub(super) struct Claim {
    /// Tells rivals apart, whose scripts may be the same.
    pub claimant: Uuid,
    pub script: Script,
}

/// What a statement starts from.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Context {
    pub session: Saved,
    /// No attempt at the statement has committed at or before this number.
    pub base: u64,
    /// What the statements before it used.
    pub spent: Usage,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Handover {
    pub position: usize,
    pub started: DateTime<Utc>,
    pub usage: Usage,
    #[serde(default)]
    pub marks: crate::tab::Marks,
    pub planned: Option<Carried<Wave>>,
    /// The build that planned the wave.
    pub revision: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Wave {
    pub job: Ticket,
    pub duties: Vec<Duty>,
}

/// How a statement ended.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub position: usize,
    pub ending: Ending,
    pub ended: DateTime<Utc>,
    pub warning: Option<String>,
    pub bill: Bill,
    pub after: Context,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub(super) enum Ending {
    Finished { summary: Summary, pages: Pages },
    Failed(Error),
}

impl Script {
    /// One that arrives now, when the newest commit is `base`.
    pub fn new(sql: String, session: Saved, base: u64) -> Self {
        let before = Context { session, base, spent: Usage::default() };
        Self {
            sql,
            submitted: Utc::now(),
            before,
            is_direct: false,
            manner: Manner::default(),
            is_attended: false,
            handover: None,
        }
    }
}

#[derive(Clone)]
pub(super) struct Run {
    pub id: RunId,
    pub store: Store,
}

impl Run {
    pub const SCRIPT: &str = "script.json";
    pub const CLAIM: &str = "claim.json";
    pub const OUTCOME: &str = "outcome.json";
    pub const ALIVE: &str = "alive.json";
    const STOP: &str = "stop.json";

    /// The name of the record of a statement that is not the last.
    pub fn statement(position: usize) -> String {
        format!("statement-{position}.json")
    }

    pub fn key(&self, name: &str) -> String {
        format!("work/{}/{name}", self.id)
    }

    pub async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let key = self.key(name);
        let damaged =
            |cause| Error::new(SqlState::DATA_CORRUPTED, format!("{} is damaged: {cause}", self.store.locate(&key)));
        self.store.get(&key).await?.map(|bytes| serde_json::from_slice(&bytes).map_err(damaged)).transpose()
    }

    /// Reads an object that must have been written.
    pub async fn read<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.get(name).await?.ok_or_else(|| self.unknown())
    }

    pub fn unknown(&self) -> Error {
        Error::new(SqlState::UNDEFINED_OBJECT, format!("there is no statement {}; results are kept for a day", self.id))
    }

    /// The script of a run that has not ended, and whether the state machine has been given it.
    pub async fn script(&self) -> Result<(Script, bool)> {
        match self.get(Self::SCRIPT).await? {
            Some(script) => Ok((script, true)),
            None => Ok((self.read::<Claim>(Self::CLAIM).await?.script, false)),
        }
    }

    /// Stores `value` unless another was stored first, and returns the one that counts.
    pub async fn create<T: Serialize + DeserializeOwned>(&self, name: &str, value: T) -> Result<T> {
        let key = self.key(name);
        if self.store.create(&key, serde_json::to_vec(&value).map_err(Error::internal)?.into()).await? {
            return Ok(value);
        }
        // S3 also refuses a write while a rival is under way, and that one may fail.
        let message = format!("{} is being written by another attempt", self.store.locate(&key));
        self.get(name).await?.ok_or_else(|| Error::new(SqlState::IO_ERROR, message))
    }

    /// Tells every step to stop. Returns the reason that counts, which is the first.
    pub async fn stop(&self, reason: Error) -> Result<Error> {
        self.create(Self::STOP, shortened(reason)).await
    }

    pub async fn stop_reason(&self) -> Result<Option<Error>> {
        self.get(Self::STOP).await
    }

    /// Waits until the run is told to stop.
    pub async fn stopped(&self) -> Error {
        loop {
            tokio::time::sleep(STOP_POLL_INTERVAL).await;
            if let Ok(Some(reason)) = self.stop_reason().await {
                return reason;
            }
        }
    }
}

pub(crate) fn shortened(mut error: Error) -> Error {
    if error.message.len() > MESSAGE_BYTES {
        error.message.truncate(error.message.floor_char_boundary(MESSAGE_BYTES));
        error.message.push_str("...");
    }
    error
}
