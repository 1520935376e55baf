//! Running one DataFusion plan as waves of tasks that share nothing but objects.
//!
//! A task is a range of DataFusion's own partitions. [`cut`] ends a stage wherever rows must move between partitions,
//! and leaves an exchange reader in its place:
//!
//! ```text
//!   Final aggregate                 root, run by merge:  Coalesce ← Exchange(2)
//!     Repartition(hash)     ──►     stage 2, n tasks:    Final aggregate ← Exchange(1)
//!       Partial aggregate           stage 1, n tasks:    hash ← Partial aggregate ← Scan
//!         Scan
//! ```
//!
//! A [`Job`] holds the stages between waves and makes each wave's [`Task`]s.

mod codec;
mod cut;
mod exchange;
mod job;
mod joins;
mod outbox;
mod partitions;
mod task;
mod ticket;

pub use codec::Nodes;
pub use cut::{Cut, cut};
pub use job::Job;
pub use joins::RepartitionUnsharedJoins;
pub use mayfly_dialect::MAX_TASKS_PER_STAGE;
pub use task::{Assignment, Receipt, Task};
pub use ticket::Ticket;

type Plan = std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>;
