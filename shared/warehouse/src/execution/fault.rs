//! Why a call of a function gave no answer, as Lambda and Step Functions say it.

use mayfly_catalog::{Error, SqlState};
use serde_json::Value;

use super::group::out_of_time;

#[derive(Clone, Debug)]
pub struct Fault {
    /// A function that returns an error gives its SQLSTATE. Lambda's own refusals start with `Lambda.`.
    pub name: String,
    pub detail: String,
}

impl Fault {
    pub const THROTTLED: &str = "Lambda.TooManyRequestsException";
    pub const OUT_OF_MEMORY: &str = "Runtime.OutOfMemory";
    pub const TIMED_OUT: &str = "Sandbox.Timedout";

    /// What a state's Catch caught.
    pub(super) fn caught(caught: &Value) -> Self {
        let cause = caught["Cause"].as_str().unwrap_or_default();
        let thrown = serde_json::from_str::<Value>(cause).unwrap_or_default();
        let detail = thrown["errorMessage"].as_str().unwrap_or(cause).to_owned();
        Self { name: caught["Error"].as_str().unwrap_or_default().to_owned(), detail }
    }

    pub(super) fn is_throttling(&self) -> bool {
        self.name == Self::THROTTLED
    }

    /// The memory or time for which Lambda killed the function, if it did. It does not always name the error.
    pub(super) fn overrun(&self) -> Option<Error> {
        if self.name == Self::OUT_OF_MEMORY || self.detail.contains("signal: killed") {
            Some(out_of_room(SqlState::OUT_OF_MEMORY))
        } else {
            (self.name == Self::TIMED_OUT || self.detail.contains("Task timed out after")).then(out_of_time)
        }
    }

    /// The user's error, when there are no more tries.
    pub(super) fn explain(&self) -> Error {
        let Self { name, detail } = self;
        if let Some(state) = SqlState::try_from(name.clone()).ok().filter(|_| name.contains(char::is_numeric)) {
            Error::new(state, format!("{detail} (at every try)"))
        } else if self.is_throttling() {
            throttled()
        } else if name == Self::OUT_OF_MEMORY {
            out_of_room(SqlState::OUT_OF_MEMORY)
        } else {
            let message = format!("a function failed at every try ({name}: {detail}); see its log");
            Error::new(SqlState::SYSTEM_ERROR, message)
        }
    }
}

pub(super) fn throttled() -> Error {
    let message = "Lambda kept throttling the statement; raise the concurrency of the account or of the functions";
    Error::new(SqlState::INSUFFICIENT_RESOURCES, message)
}

pub(super) fn out_of_room(state: SqlState) -> Error {
    let room = if state == SqlState::DISK_FULL { "disk" } else { "memory" };
    Error::new(state, format!("a function ran out of {room}; SET fanout higher, or deploy with more memory"))
}
