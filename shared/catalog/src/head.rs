//! `head`, the commit point.

use std::collections::BTreeMap;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::codec::{seal, unseal};
use crate::directory::Updates;
use crate::entry::{Entry, EntryKey, Link, Value, Writes};
use crate::lock::Lock;
use crate::log::SegmentLink;
use crate::{
    Column, Error, Grant, Object, Power, Privilege, Result, Scope, SqlState, SqlType, TableId, decode, encode,
};

const FORMAT_VERSION: u32 = 1;

type NeedsFeature = fn(&EntryKey, Option<&Value>) -> bool;

/// What a release must know to read a warehouse, each with the writes that bring it in.
const READER_FEATURES: &[(&str, NeedsFeature)] = &[
    ("super", |_, value| has_column(value, |column| column.sql_type == SqlType::Super)),
    ("hllsketch", |_, value| has_column(value, |column| column.sql_type == SqlType::HllSketch)),
    ("postgres_types", |_, value| has_column(value, |column| matches!(column.sql_type, SqlType::Postgres(_)))),
    ("collations", |_, value| has_column(value, |column| column.case_insensitive)),
    ("external_tables", |key, _| matches!(key, EntryKey::ExternalSchema(_) | EntryKey::ExternalDatabase(_))),
    ("functions", |key, _| matches!(key, EntryKey::Function(_))),
    ("load_jobs", |key, _| matches!(key, EntryKey::Job(_))),
    ("pipelines", |key, _| matches!(key, EntryKey::Pipeline(_))),
    ("users", |key, _| matches!(key, EntryKey::User(_) | EntryKey::Roster | EntryKey::Owner(_))),
    ("privileges", |key, _| key.is_about_privileges()),
    ("tokens", |_, value| matches!(value, Some(Value::User(user)) if user.has_expiring_credentials())),
    (crate::workgroup::FEATURE, |key, _| matches!(key, EntryKey::Workgroup(_))),
    (crate::share::FEATURE, |key, _| key.is_about_shares()),
    (crate::materialized::FEATURE, |key, _| matches!(key, EntryKey::Materialized(_))),
    ("tuning_budget", |key, _| *key == EntryKey::TuningBudget),
    ("routines", |_, value| value.is_some_and(is_about_routines)),
    ("remote_schemas", |_, value| matches!(value, Some(Value::ExternalSchema(schema)) if schema.remote.is_some())),
    (
        "refresh_intervals",
        |_, value| matches!(value, Some(Value::Object(Object::View(view))) if view.materialized.iter().any(|it| it.every_seconds.is_some())),
    ),
    (crate::receipt::FEATURE, |key, _| matches!(key, EntryKey::Receipts(_))),
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Head {
    /// Counts the swaps, so that no two heads are alike: a write that expects an old one can never land.
    pub revision: u64,
    pub state: State,
    /// Ways into the commits before the state's tail.
    pub log: Vec<SegmentLink>,
    pub horizon: Horizon,
    pub locks: BTreeMap<TableId, Lock>,
    /// Features that a release must know to write, though it can read without them.
    pub writer_features: Vec<String>,
    /// Those that it must know to read. They are stored in the envelope, and stay for good, since history keeps their use.
    #[serde(skip)]
    pub reader_features: Vec<String>,
}

/// The catalog as of one commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    pub moment: Moment,
    /// The directory as it stood before the commits of `tail`.
    pub checkpoint: Option<Link>,
    /// Oldest first.
    pub tail: Vec<Commit>,
}

/// A commit's place in history. Numbers decide the order; a time is never earlier than the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Moment {
    pub number: u64,
    pub time: DateTime<Utc>,
}

/// What garbage collection may have deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Horizon {
    /// The oldest commit that can be read.
    pub history: Moment,
    /// A transaction that began on an earlier commit cannot commit. It is never below `history`.
    pub staging: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Commit {
    pub moment: Moment,
    /// The id of the statement that committed.
    pub id: String,
    /// The id of the transaction block that it ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block: Option<String>,
    /// What the statement answered, for a retry that finds its work done.
    pub tag: String,
    pub writes: Writes,
}

impl State {
    /// What the tail does to the checkpoint.
    pub fn updates(&self) -> Updates {
        let writes = self.tail.iter().flat_map(|commit| commit.writes.iter().map(|write| (commit.moment, write)));
        let entry = |moment: Moment, value| Entry { version: moment.number, value };
        let mut updates = Updates::new();
        updates.extend(writes.map(|(moment, (key, value))| (key.clone(), value.clone().map(|it| entry(moment, it)))));
        updates
    }
}

/// The outer layer of `head`. No format version may change it: it is how an older release learns to refuse.
#[derive(Serialize, Deserialize)]
struct Envelope {
    format_version: u32,
    reader_features: Vec<String>,
    body: Bytes,
}

impl Head {
    pub fn to_bytes(&self) -> Result<Bytes> {
        let reader_features = self.reader_features.clone();
        Envelope { format_version: FORMAT_VERSION, reader_features, body: encode(self)? }.to_bytes()
    }

    /// `name` is the object's, for messages.
    pub fn from_bytes(bytes: &[u8], name: &str) -> Result<Self> {
        let envelope: Envelope = decode(unseal(bytes, name)?)?;
        if envelope.format_version > FORMAT_VERSION {
            return Err(too_new(format!("has format version {}", envelope.format_version)));
        }
        let mut unknown = envelope.reader_features.clone();
        unknown.retain(|feature| READER_FEATURES.iter().all(|(known, _)| known != feature));
        if !unknown.is_empty() {
            return Err(too_new(format!("needs {} to be read", unknown.join(", "))));
        }
        Ok(Self { reader_features: envelope.reader_features, ..decode(&envelope.body)? })
    }

    /// Makes the releases that could not read these entries refuse the warehouse.
    pub fn require_features_of(&mut self, writes: &Writes) {
        for (name, needs) in READER_FEATURES {
            if !self.has_feature(name) && writes.iter().any(|(key, value)| needs(key, value.as_ref())) {
                self.reader_features.push((*name).to_owned());
            }
        }
    }

    pub fn has_feature(&self, name: &str) -> bool {
        self.reader_features.iter().any(|feature| feature == name)
    }

    pub fn check_writable(&self) -> Result<()> {
        if self.writer_features.is_empty() {
            return Ok(());
        }
        Err(too_new(format!("needs {} to be written", self.writer_features.join(", "))))
    }
}

impl Envelope {
    fn to_bytes(&self) -> Result<Bytes> {
        Ok(seal(&encode(self)?))
    }
}

fn has_column(value: Option<&Value>, test: fn(&Column) -> bool) -> bool {
    matches!(value, Some(Value::Object(object)) if object.columns().iter().any(test))
}

/// Procedures, Lambda functions and models, and the grants that only they have.
fn is_about_routines(value: &Value) -> bool {
    let is_theirs = |it: &Grant| {
        it.privilege == Privilege::ExternalFunction || matches!(it.scope, Scope::Procedures | Scope::NewProcedures(_))
    };
    match value {
        Value::Function(function) => !function.kind.is_sql(),
        Value::Grants(acl) => acl.grants.iter().any(is_theirs),
        Value::Role(role) => role.powers.last() >= Some(&Power::CreateOrReplaceProcedure),
        _ => false,
    }
}

fn too_new(reason: String) -> Error {
    let message = format!("this warehouse {reason}, which this release does not know; upgrade Mayfly");
    Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(format_version: u32, reader_features: &[&str]) -> Error {
        let reader_features = reader_features.iter().map(|name| name.to_string()).collect();
        let bytes = Envelope { format_version, reader_features, body: Bytes::new() }.to_bytes().unwrap();
        Head::from_bytes(&bytes, "head").unwrap_err()
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        assert!(refusal(2, &[]).message.contains("format version 2"));
        assert!(refusal(1, &["teleports"]).message.contains("teleports"));
    }

    #[test]
    fn a_feature_is_required_once_from_the_first_write_that_needs_it() {
        let mut head = Head::default();
        head.require_features_of(&[(EntryKey::Retention, None)].into());
        assert!(head.reader_features.is_empty());
        for _ in 0..2 {
            head.require_features_of(&[(EntryKey::Owner(TableId::nil()), Some(Value::Owner(101)))].into());
        }
        assert_eq!(Head::from_bytes(&head.to_bytes().unwrap(), "head").unwrap().reader_features, ["users"]);
    }

    #[test]
    fn an_unknown_writer_feature_allows_reading_only() {
        let bytes = Head { writer_features: vec!["teleports".into()], ..Head::default() }.to_bytes().unwrap();
        let head = Head::from_bytes(&bytes, "head").unwrap();
        assert!(head.check_writable().unwrap_err().message.contains("teleports"));
    }

    #[test]
    fn every_flipped_bit_is_noticed() {
        let bytes = Head::default().to_bytes().unwrap();
        for bit in 0..bytes.len() * 8 {
            let mut damaged = bytes.to_vec();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(Head::from_bytes(&damaged, "head").unwrap_err().state, SqlState::DATA_CORRUPTED);
        }
    }
}
