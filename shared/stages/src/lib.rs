//! Running one DataFusion plan as waves of tasks that share nothing but objects.
//!
//! [`cut`] ends a stage wherever rows must move between partitions, and leaves an exchange reader in its place:
//!
//! ```text
//!   Final aggregate                 root, run by merge:  Coalesce ← Exchange(2)
//!     Repartition(hash)     ──►     stage 2:             Final aggregate ← Exchange(1)
//!       Partial aggregate           stage 1, hashed:     Partial aggregate ← Scan
//!         Scan
//! ```
//!
//! A [`Job`] holds the stages between waves. It deals out a stage's input only when all that the stage reads has been
//! written, and so knows its size. A [`Task`] puts its share into the leaves of the stage's plan, which then has as many
//! partitions as that share needs. `docs/fan-out.md` has the rules.

mod branches;
mod broadcast;
mod chain;
mod codec;
mod combine;
mod cut;
mod deal;
mod empty;
mod exchange;
mod filters;
mod inbox;
mod job;
mod joins;
mod keys;
mod launch;
mod model;
mod narrow;
mod outbox;
mod pieces;
mod places;
mod shuffle;
mod sizing;
mod split;
mod task;
mod ticket;
mod trace;

pub use codec::Nodes;
pub use cut::{Cut, cut};
pub use job::{Job, Site, Wave};
pub use joins::{RepartitionUnsharedJoins, goes_by_rows_of};
pub use mayfly_dialect::MAX_TASKS_PER_STAGE;
pub use model::{Reading, reading};
pub use pieces::Volume;
pub use sizing::{Policy, Sizing};
pub use task::{Assignment, Opened, Receipt, Task};
pub use ticket::{Parcel, Ticket};

type Plan = std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>;
