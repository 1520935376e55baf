//! The connections that a server has, so that one can cancel another's statement or end it. Postgres calls them
//! backends, and knows each by a process id.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use mayfly_catalog::{Error, Result, SqlState, User};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::Warehouse;

const MAX_CONNECTIONS: usize = 500;

#[derive(Debug, Default)]
pub struct Backends(Mutex<HashMap<i32, Entry>>);

/// One connection's place among them, which it gives up when dropped.
pub struct Backend {
    warehouse: Warehouse,
    key: i32,
    cancel: Cancel,
}

/// What the system tables show of a connection.
#[derive(Clone, Debug)]
pub(crate) struct Visit {
    pub pid: i32,
    pub began: DateTime<Utc>,
    pub user_id: u32,
    pub user_name: String,
    pub timeout_seconds: Option<u32>,
}

#[derive(Debug)]
struct Entry {
    visit: Visit,
    key: i32,
    cancel: Cancel,
    ending: CancellationToken,
}

/// Holds the error with which the statement is to fail.
type Cancel = watch::Sender<Option<Error>>;

impl Warehouse {
    pub fn backends(&self) -> &Backends {
        &self.backends
    }

    /// `ending` is how the connection is told to end.
    pub fn connect(&self, user: &User, ending: CancellationToken) -> Result<Backend> {
        let mut entries = self.backends.0.lock();
        if entries.len() >= MAX_CONNECTIONS {
            let message =
                format!("the server has its limit of {MAX_CONNECTIONS} connections; close one, or try again later");
            return Err(Error::new(SqlState::TOO_MANY_CONNECTIONS, message));
        }
        let own = entries.values().filter(|entry| entry.visit.user_id == user.id).count();
        if let Some(limit) = user.connection_limit.filter(|limit| !user.superuser && own >= *limit as usize) {
            let message = format!("user \"{}\" has their limit of {limit} connections; close one", user.name);
            return Err(Error::new(SqlState::TOO_MANY_CONNECTIONS, message));
        }
        let mut pid = self.pid;
        while pid == self.pid || entries.contains_key(&pid) {
            pid = rand::random_range(1..i32::MAX);
        }
        let (key, cancel) = (rand::random(), Cancel::default());
        let visit = Visit {
            pid,
            began: Utc::now(),
            user_id: user.id,
            user_name: user.name.clone(),
            timeout_seconds: user.session_timeout,
        };
        entries.insert(pid, Entry { visit, key, cancel: cancel.clone(), ending });
        Ok(Backend { warehouse: Self { pid, ..self.clone() }, key, cancel })
    }
}

impl Backends {
    /// For a request that comes without a login.
    pub fn cancel_with_key(&self, pid: i32, key: i32) {
        if self.0.lock().get(&pid).is_some_and(|entry| entry.key == key) {
            self.cancel(pid, None);
        }
    }

    /// Whether there is such a connection.
    pub(crate) fn cancel(&self, pid: i32, message: Option<&str>) -> bool {
        let error = Error::new(SqlState::QUERY_CANCELED, message.unwrap_or("canceling statement due to user request"));
        self.0.lock().get(&pid).map(|entry| entry.cancel.send_replace(Some(error))).is_some()
    }

    pub(crate) fn terminate(&self, pid: i32) {
        self.0.lock().get(&pid).inspect(|entry| entry.ending.cancel());
    }

    pub(crate) fn visits(&self) -> Vec<Visit> {
        self.0.lock().values().map(|entry| entry.visit.clone()).collect()
    }

    pub(crate) fn pids(&self) -> Vec<i32> {
        self.0.lock().keys().copied().collect()
    }
}

impl Backend {
    /// The one on which its statements run.
    pub fn warehouse(&self) -> &Warehouse {
        &self.warehouse
    }

    pub fn pid(&self) -> i32 {
        self.warehouse.pid
    }

    /// The secret with which its client may cancel.
    pub fn key(&self) -> i32 {
        self.key
    }

    /// Waits for a request to cancel, and takes it. The future may be dropped.
    pub async fn canceled(&self) -> Error {
        let mut changes = self.cancel.subscribe();
        loop {
            if let Err(reason) = self.check_canceled() {
                return reason;
            }
            let _ = changes.changed().await;
        }
    }

    pub fn check_canceled(&self) -> Result<()> {
        let mut reason = None;
        self.cancel.send_if_modified(|request| {
            reason = request.take();
            false
        });
        reason.map_or(Ok(()), Err)
    }

    /// One that came while nothing ran must not hit the next statement.
    pub fn forget_cancel(&self) {
        let _ = self.check_canceled();
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.warehouse.backends.0.lock().remove(&self.pid());
    }
}
