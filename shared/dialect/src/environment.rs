//! What a statement knows of its session. The binder puts all of it that matters into the plan as constants, so tasks
//! need none of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};
use datafusion::execution::SessionState;
use mayfly_catalog::{ADMIN, ADMIN_ID, Error, Result, SqlState};

use crate::error::excerpt;
use crate::{Directory, Lookup, Seed, Style};

/// An extension of DataFusion's session. The default is for learning the types of a view or a DEFAULT, which must not
/// depend on who asks.
pub struct Environment {
    pub transaction_start: DateTime<Utc>,
    pub statement_start: DateTime<Utc>,
    /// The time zone, and how dates and floats are written.
    pub style: Style,
    /// Where RANDOM takes its numbers from, after `SET seed`.
    pub seed: Option<Seed>,
    /// Each setting as SHOW gives it, and each variable. A variable that was reset is NULL.
    pub settings: BTreeMap<String, Option<String>>,
    /// What SHOW would give after SET of this name to this value.
    pub try_setting: fn(&str, &str) -> Result<String>,
    /// What the statement's calls of SET_CONFIG ask for.
    pub assignments: Mutex<Vec<Assignment>>,
    /// The id of this connection, and those of all that the server has.
    pub pid: i32,
    pub backends: Vec<i32>,
    /// What the statement's calls of PG_CANCEL_BACKEND and PG_TERMINATE_BACKEND ask for.
    pub signals: Mutex<Vec<Signal>>,
    pub user: String,
    pub user_id: u32,
    /// Who has called the SECURITY DEFINER procedure that the statement is in.
    pub invoker: Option<String>,
    pub last_copy_count: u64,
    pub last_copy_id: Option<u32>,
    pub last_unload_count: u64,
    /// What the statement's functions know of the catalog. With `None`, every look-up is empty.
    pub directories: Option<Mutex<BTreeMap<Lookup, Directory>>>,
}

#[derive(Debug, Clone)]
pub struct Assignment {
    pub name: String,
    /// `None` stands for the default.
    pub value: Option<String>,
    /// It lasts until the transaction ends.
    pub local: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Signal {
    pub pid: i32,
    /// Whether it ends the connection, and not only its statement.
    pub terminates: bool,
}

impl Default for Environment {
    fn default() -> Self {
        let now = Utc::now();
        Self {
            transaction_start: now,
            statement_start: now,
            style: Style::PLAIN,
            seed: None,
            settings: BTreeMap::new(),
            try_setting: |_, _| Err(Error::unsupported("SET_CONFIG in a view or a DEFAULT")),
            assignments: Mutex::default(),
            pid: 0,
            backends: Vec::new(),
            signals: Mutex::default(),
            user: ADMIN.into(),
            user_id: ADMIN_ID,
            invoker: None,
            last_copy_count: 0,
            last_copy_id: None,
            last_unload_count: 0,
            directories: None,
        }
    }
}

impl Environment {
    pub fn of(state: &SessionState) -> Arc<Self> {
        state.config().get_extension().unwrap_or_default()
    }

    pub fn setting(&self, name: &str) -> Option<&str> {
        self.settings.get(name)?.as_deref()
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.setting(name) == Some("on")
    }

    pub fn take_assignments(&self) -> Vec<Assignment> {
        self.assignments.lock().map(|mut all| std::mem::take(&mut *all)).unwrap_or_default()
    }
}

pub fn no_such_setting(name: &str) -> Error {
    let advice = match name.contains('.') {
        true => "SET it first",
        false => "SHOW ALL lists the settings, and a variable of your own needs a name like app.name",
    };
    Error::new(
        SqlState::UNDEFINED_OBJECT,
        format!("unrecognized configuration parameter \"{}\"; {advice}", excerpt(name)),
    )
}
