//! What lasts from one statement to the next. It is a plain value, so any function can resume it.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use mayfly_catalog::{ADMIN, ADMIN_ID, Changes, Temporary};
use serde::{Deserialize, Serialize};

use crate::cursor::OpenCursor;
use crate::jobs::Batch;
use crate::savepoint::Savepoints;
use crate::statements::prepare::Kept;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Session {
    /// Tasks in each stage; `None` leaves it to the planner.
    pub(crate) fanout: Option<usize>,
    pub(crate) analyze_threshold_percent: f64,
    pub(crate) error_on_nondeterministic_update: bool,
    pub(crate) fused_scan: bool,
    pub(crate) result_cache: bool,
    pub(crate) seed: Option<mayfly_dialect::Seed>,
    /// The schemas in which a table's bare name is looked up.
    pub(crate) search_path: Vec<String>,
    /// The other settings that have been given a value, as SHOW gives it.
    pub(crate) settings: BTreeMap<String, String>,
    pub(crate) variables: BTreeMap<String, Option<String>>,
    /// What RESET goes back to, where the login has changed that.
    pub(crate) defaults: BTreeMap<String, String>,
    pub(crate) temporary: Temporary,
    pub(crate) user: String,
    pub(crate) user_id: u32,
    /// The name and id of the superuser who logged in, after SET SESSION AUTHORIZATION.
    pub(crate) login: Option<(String, u32)>,
    /// Who has called the SECURITY DEFINER procedure that its statements are in.
    pub(crate) invoker: Option<String>,
    /// As its last statement found them: whether the user is a superuser, and the schemas of the search path that they
    /// may not use. Every statement looks again.
    pub(crate) is_superuser: bool,
    pub(crate) unusable: Vec<String>,
    pub(crate) prepared: BTreeMap<String, Arc<Kept>>,
    pub(crate) cursors: BTreeMap<String, OpenCursor>,
    pub(crate) last_copy_count: u64,
    pub(crate) last_copy_id: Option<u32>,
    pub(crate) last_unload_count: u64,
    pub(crate) block: Option<Block>,
    /// Its statements are those of a routine.
    pub(crate) is_inner: bool,
    /// What COPY JOB RUN is to load, within its routine.
    pub(crate) batch: Option<Arc<Batch>>,
}

/// Where a session stands between BEGIN and COMMIT.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TransactionStatus {
    Open,
    /// A statement has failed, and the transaction can only be rolled back.
    Failed,
}

/// A transaction block.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Block {
    pub id: String,
    pub began: DateTime<Utc>,
    pub read_only: bool,
    pub status: TransactionStatus,
    pub has_locks: bool,
    /// `None` until a statement has used a table, which is when the snapshot is taken.
    pub changes: Option<Changes>,
    /// What SET LOCAL has hidden, and COMMIT goes back to.
    #[serde(default)]
    pub overridden: BTreeMap<String, Option<String>>,
    #[serde(default)]
    pub savepoints: Savepoints,
    /// What ROLLBACK goes back to.
    pub before: Box<Session>,
}

impl Default for Session {
    fn default() -> Self {
        Self {
            fanout: None,
            analyze_threshold_percent: 10.0,
            error_on_nondeterministic_update: false,
            fused_scan: true,
            result_cache: true,
            seed: None,
            search_path: vec!["$user".into(), "public".into()],
            settings: BTreeMap::new(),
            variables: BTreeMap::new(),
            defaults: BTreeMap::new(),
            temporary: Temporary::default(),
            user: ADMIN.into(),
            user_id: ADMIN_ID,
            login: None,
            invoker: None,
            is_superuser: true,
            unusable: Vec::new(),
            prepared: BTreeMap::new(),
            cursors: BTreeMap::new(),
            last_copy_count: 0,
            last_copy_id: None,
            last_unload_count: 0,
            block: None,
            is_inner: false,
            batch: None,
        }
    }
}

impl Session {
    pub fn transaction(&self) -> Option<TransactionStatus> {
        self.block.as_ref().map(|block| block.status)
    }

    /// Whether it has only settings, so that copies of it can go separate ways.
    pub fn has_only_settings(&self) -> bool {
        self.block.is_none() && self.temporary == Temporary::default()
    }

    /// Notes that a statement has failed or was cancelled.
    pub fn fail(&mut self) {
        if let Some(block) = &mut self.block {
            (block.status, block.changes) = (TransactionStatus::Failed, None);
        }
    }

    /// A copy that has the block's changes in this one's place. They grow with each statement, and a statement that
    /// fails has no use for them.
    pub(crate) fn take_along(&mut self) -> Self {
        let changes = self.block.as_mut().and_then(|block| block.changes.take());
        Self { block: self.block.clone().map(|block| Block { changes, ..block }), ..self.clone() }
    }

    /// Opens a block, in place of any that has just been committed.
    pub(crate) fn begin(&mut self, id: String, read_only: bool) {
        self.end_block();
        let (before, status) = (Box::new(self.clone()), TransactionStatus::Open);
        self.block = Some(Block {
            id,
            began: Utc::now(),
            read_only,
            status,
            has_locks: false,
            changes: None,
            overridden: BTreeMap::new(),
            savepoints: Savepoints::default(),
            before,
        });
    }

    /// Undoes the block's settings and temporary objects, and returns it.
    pub(crate) fn roll_back(&mut self) -> Option<Block> {
        let mut block = self.block.take()?;
        self.cursors.retain(|_, cursor| cursor.hold);
        self.return_to(std::mem::take(&mut *block.before));
        Some(block)
    }

    /// Becomes what it was, but for what no transaction undoes.
    pub(crate) fn return_to(&mut self, mut earlier: Self) {
        self.temporary.roll_back(std::mem::take(&mut earlier.temporary));
        self.cursors.retain(|name, _| earlier.cursors.contains_key(name));
        let Self { temporary, prepared, cursors, last_copy_count, last_copy_id, last_unload_count, .. } =
            std::mem::take(self);
        *self = Self { temporary, prepared, cursors, last_copy_count, last_copy_id, last_unload_count, ..earlier };
    }

    /// The search path, with the user's name for `$user` and without what they may not use.
    pub(crate) fn schemas(&self) -> Vec<String> {
        let named = self.search_path.iter().map(|schema| if schema == "$user" { &self.user } else { schema });
        named.filter(|schema| !self.unusable.contains(schema)).cloned().collect()
    }
}
