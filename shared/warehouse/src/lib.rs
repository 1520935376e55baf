//! Sessions and statements. Every way in calls the same three functions:
//!
//! ```text
//! plan(session, sql) ──► done
//!      │
//!      └─► wave of tasks ─► work(task) × N ─► merge(outputs) ──► done
//!                 ▲                                │
//!                 └────────── next wave ───────────┘
//! ```
//!
//! On AWS a state machine calls them as functions. Embedded, [`Warehouse::execute`] does.

mod access;
mod account;
mod agenda;
mod attempt;
mod backends;
pub mod bill;
mod block;
mod check;
mod clock;
mod colocate;
mod commit;
mod credentials;
mod cursor;
mod dependents;
mod describe;
mod embedded;
mod engine;
mod estimates;
mod events;
pub mod execution;
mod federated;
mod filters_first;
mod forecast;
mod functions;
mod handoff;
mod jobs;
pub mod journal;
mod loads;
mod login;
mod materialized;
mod memory;
mod merge;
mod meter;
mod model;
mod names;
mod nodes;
mod pacing;
mod passthrough;
mod past;
mod pipeline;
mod pipelines;
mod plan;
mod procedures;
mod queue;
mod relations;
mod result;
mod result_cache;
mod routine;
mod savepoint;
mod session;
mod settings;
mod sign_in;
mod sketches;
mod spills;
mod statements;
mod streams;
mod study;
mod system;
mod tab;
mod threads;
mod timeline;
mod timeout;
mod timer;
mod training;
mod tuning;
pub mod upkeep;
mod waiting;
mod warehouse;
mod work;
mod workgroups;
mod writing;

pub use backends::{Backend, Backends};
pub use block::LockKeeper;
pub use check::{Checked, Problem};
pub use clock::Clock;
pub use describe::Description;
pub use events::Posted;
pub use mayfly_catalog::Progress;
pub use mayfly_dialect::{Parameter, ResultColumn, Style, is_complete, split_script, with_parameters};
pub use mayfly_sources::Stdin;
pub use mayfly_stages::{Assignment, Sizing, Ticket};
pub use mayfly_storage::Bucketing;
pub use plan::{Request, Step};
pub use result::{RowSink, Rows, Stats, Summary};
pub use session::{Session, TransactionStatus};
pub use sign_in::{SignedIn, network_of};
pub use threads::{runtime, shared_runtime};
pub use timer::{News, Timer};
pub use waiting::WaitingRows;
pub use warehouse::{Options, Warehouse};
