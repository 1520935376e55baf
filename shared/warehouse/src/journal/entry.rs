//! What the journal holds. Entries are stored, so a field that is added needs a default.

use std::net::SocketAddr;
use std::time::Duration;

use chrono::{DateTime, Utc};
use mayfly_catalog::{ADMIN, ADMIN_ID, DEFAULT_WORKGROUP, Error, SqlState, checksum};
use mayfly_dialect::{
    Alter, Alteration, Datashares, FunctionStatement, Grants, MAX_NAME_BYTES, MaterializedViews, SchemaChange,
    Statement, Users, Verb, Workgroups,
};
use serde::{Deserialize, Serialize};

use crate::bill::Bill;
use crate::procedures::Message;
use crate::timeline::Timeline;
use crate::tuning::Observed;
use crate::{Session, Stats, access};

/// Redshift's width of `query_label`.
const LABEL_BYTES: usize = 320;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// A step that is repeated writes its entry again. Of those with one key, the last counts.
    pub(crate) key: u64,
    pub(crate) time: DateTime<Utc>,
    pub(crate) payer: Payer,
    pub(crate) bill: Bill,
    pub(crate) deed: Deed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Deed {
    Statement(Box<Query>),
    Connection(Connection),
    /// A function's time that is on no statement's bill, such as that of giving out results.
    Overhead,
}

/// To whom something is put down.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Payer {
    /// 0 for a name that no user has.
    pub user_id: u32,
    pub user: String,
    /// The superuser who acts as that user.
    pub login: Option<String>,
    pub workgroup: String,
    pub query_group: String,
    pub pid: i32,
    pub transaction: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Query {
    pub id: u64,
    /// Over HTTP, the request's id and the statement's place in it.
    pub statement: String,
    pub text: String,
    pub class: Class,
    pub started: DateTime<Utc>,
    pub queued: Duration,
    pub error: Option<Error>,
    pub rows: Option<u64>,
    pub stats: Stats,
    pub timeline: Timeline,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub predicted: Option<Duration>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub observed: Vec<Observed>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<Message>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Class {
    pub kind: Kind,
    /// It changes who may do what.
    pub is_audited: bool,
}

/// Redshift's `query_type`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum Kind {
    Select,
    Insert,
    Update,
    Delete,
    Copy,
    Unload,
    Ctas,
    Ddl,
    Utility,
    #[default]
    Other,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Connection {
    pub event: Event,
    pub peer: Option<SocketAddr>,
    pub method: String,
    pub application: String,
    /// How long the session has lasted.
    pub duration: Duration,
}

/// As Redshift names them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
pub enum Event {
    #[strum(serialize = "authentication failure")]
    Refused,
    #[strum(serialize = "authenticated")]
    Authenticated,
    #[strum(serialize = "initiating session")]
    Began,
    #[strum(serialize = "disconnecting session")]
    Ended,
}

impl Entry {
    pub(crate) fn new(payer: Payer, bill: Bill, deed: Deed) -> Self {
        Self { key: rand::random(), time: Utc::now(), payer, bill, deed }
    }

    pub(crate) fn query(&self) -> Option<&Query> {
        if let Deed::Statement(query) = &self.deed { Some(query) } else { None }
    }

    /// What kind of event it is to an auditor, if it is one.
    pub(crate) fn audited_as(&self) -> Option<&'static str> {
        match &self.deed {
            Deed::Statement(query) if query.error.as_ref().is_some_and(access::is_denial) => Some("denial"),
            Deed::Statement(query) if query.class.is_audited && query.error.is_none() => Some("change"),
            Deed::Connection(Connection { event: Event::Refused, .. }) => Some("failed login"),
            Deed::Connection(Connection { event: Event::Authenticated, .. }) => Some("login"),
            _ => None,
        }
    }
}

impl Query {
    pub fn status(&self) -> &'static str {
        match &self.error {
            None => "success",
            Some(error) if error.state == SqlState::QUERY_CANCELED => "canceled",
            Some(_) => "failed",
        }
    }
}

impl Connection {
    pub fn new(event: Event, peer: Option<SocketAddr>, method: &str) -> Self {
        Self { event, peer, method: method.into(), application: String::new(), duration: Duration::ZERO }
    }
}

impl Payer {
    pub fn of(session: &Session, pid: i32) -> Self {
        let label = session.settings.get("query_group").map_or("default", String::as_str);
        Self {
            user_id: session.user_id,
            user: session.user.clone(),
            login: session.login.as_ref().map(|(name, _)| name.clone()),
            workgroup: cut(&session.workgroup(), MAX_NAME_BYTES),
            query_group: cut(label, LABEL_BYTES),
            pid,
            transaction: session.block.as_ref().map(|block| checksum(block.id.as_bytes()) >> 1),
        }
    }
}

/// That of a new session.
impl Default for Payer {
    fn default() -> Self {
        let (user, workgroup, query_group) = (ADMIN.into(), DEFAULT_WORKGROUP.into(), "default".into());
        Self { user_id: ADMIN_ID, user, login: None, workgroup, query_group, pid: 0, transaction: None }
    }
}

impl Class {
    pub fn of(statement: &Statement) -> Self {
        use Statement as S;
        let is_audited = match statement {
            S::Users(Users::ShowKeys | Users::ShowTokens) | S::Grants(Grants::Show { .. }) => false,
            S::Datashares(Datashares::Show(_) | Datashares::Describe(_) | Datashares::ShowPolicy(_)) => false,
            S::Workgroups(Workgroups::Show) => false,
            S::Users(_) | S::Roles(_) | S::Grants(_) | S::Policies(_) | S::Datashares(_) | S::Workgroups(_) => true,
            S::Alter(Alter { alteration: Alteration::Owner(_), .. }) | S::Function(FunctionStatement::Owner(..)) => {
                true
            }
            S::AlterSchema { change: SchemaChange::Owner(_), .. } | S::Publish(_) => true,
            _ => false,
        };
        let kind = match statement {
            S::Query(_) | S::Cursor(mayfly_dialect::Cursor::Declare { .. }) => Kind::Select,
            S::Prepared(mayfly_dialect::Prepared::Execute { .. }) => Kind::Other,
            S::Insert { .. } => Kind::Insert,
            S::Change(change) if change.verb == Verb::Delete => Kind::Delete,
            S::Change(_) => Kind::Update,
            S::Copy(_) | S::CopyJob(mayfly_dialect::CopyJob::Run(..)) => Kind::Copy,
            S::Unload(_) => Kind::Unload,
            S::CreateTableAs { .. } => Kind::Ctas,
            S::MaterializedViews(MaterializedViews::Create { .. } | MaterializedViews::AutoRefresh(..)) => Kind::Ddl,
            S::Function(FunctionStatement::ShowProcedure(_)) | S::Models(mayfly_dialect::Models::Show(_)) => {
                Kind::Utility
            }
            S::Models(_) => Kind::Ddl,
            S::CreateSchema { .. } | S::AlterSchema { .. } | S::DropSchema { .. } | S::Function(_) => Kind::Ddl,
            S::CreateTable { .. } | S::CreateView(_) | S::Alter(_) | S::Drop { .. } => Kind::Ddl,
            _ => Kind::Utility,
        };
        Self { kind, is_audited }
    }
}

pub(super) fn cut(text: &str, bytes: usize) -> String {
    text[..text.floor_char_boundary(bytes)].to_owned()
}
