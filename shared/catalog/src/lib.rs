//! What a warehouse stores and how it changes: the object store, the commit log, snapshots, transactions and garbage
//! collection.
//!
//! A commit writes whatever immutable objects it needs and then swaps `head`, on the condition that nobody else has.
//! docs/format.md describes the objects.

mod ambient;
mod authority;
pub mod aws;
mod bucket;
mod catalog;
mod changes;
mod check;
mod codec;
mod collect;
mod commit;
mod directory;
mod distinct;
mod entry;
mod error;
mod external;
mod file_set;
mod function;
mod glance;
mod head;
mod history;
mod ledger;
mod listing;
mod load_job;
mod lock;
mod log;
mod manifest;
mod materialized;
mod pipeline;
mod policy;
mod postgres_types;
mod privilege;
mod progress;
mod publication;
mod reach;
mod receipt;
mod role;
mod sequence;
mod share;
mod share_head;
#[cfg(test)]
mod simulation;
mod sketches;
mod snapshot;
mod span;
mod stamp;
mod store;
mod table;
mod temporary;
mod trace;
mod transaction;
mod tuning;
mod type_ids;
mod types;
mod user;
mod view;
mod workgroup;

pub use authority::{Authority, Credentials, Keys};
pub use bucket::Bucket;
pub use catalog::Catalog;
pub use changes::Changes;
pub use check::Inventory;
pub use codec::{decode, encode, seal, unseal};
pub use collect::{Collected, HISTORY_LIFE, RESULT_LIFE};
pub use distinct::Distinct;
pub use entry::Object;
pub use error::{Error, Result, SqlState, root_cause};
pub use external::{
    Authentication, ExternalSchema, ExternalTable, Partition, PartitionValues, Remote, Shape, Storage, System,
};
pub use file_set::FileSet;
pub use function::{Argument, DeclaredType, Function, FunctionKind, Lambda, Model, Procedure, Volatility};
pub use glance::Glance;
pub use history::{Event, NamedSnapshot, Point};
pub use ledger::Ledger;
pub use listing::Listing;
pub use load_job::{FileFate, JobFile, JobRecord, LoadJob};
pub use manifest::{Bounds, DataFile, Deletes, FileColumn, Mirrored, Zone};
pub use materialized::{Base, Materialization, Refresh, Stream};
pub use pipeline::{Pipeline, PipelineEvent, PipelineRun, Requirement, RunLog, RunStatus};
pub use policy::{Attachment, Policy, PolicyKind, Protection};
pub use postgres_types::{Member, PgType, Referent};
pub use privilege::{Acl, DATABASE_ID, Grant, Grantee, Language, OUTSIDE_ID, Privilege, Scope, Title};
pub use progress::Progress;
pub use publication::{Exported, Publication, PublishedPart};
pub use receipt::{Receipt, Receipts};
pub use role::{Power, Principal, Role};
pub use sequence::{reserve, start_sequence};
pub use share::{Share, SharedDatabase, Shares};
pub use share_head::OpenShare;
pub use sketches::{Section, SketchKind, Sketches, Slot};
pub use snapshot::{Committed, Snapshot};
pub use span::{Span, checksum};
pub use stamp::Stamp;
pub use store::{Requests, Store, Upload};
pub use table::{
    Automatic, Column, Distribution, Identity, Key, KeyKind, SchemaId, SortKey, Synced, Table, TableDefinition, TableId,
};
pub use temporary::{TEMP_SCHEMA, Temporary};
pub use trace::{Seen, Trace};
pub use transaction::Transaction;
pub use types::SqlType;
pub use user::{ADMIN, ADMIN_ID, AccessKey, Token, User, Verifier};
pub use view::{Binding, SeenColumn, View, ViewCall, ViewSource};
pub use workgroup::{Budget, DEFAULT_WORKGROUP, Period, Workgroup};
