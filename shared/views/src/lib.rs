//! Materialized views, as plans. Nothing here reads the catalog or a file.
//!
//! ```text
//! a view's bound plan ─► Definition ─┬─► all its rows            CREATE, or a recomputation
//!                                    ├─► its changes, from Feeds  REFRESH
//!                                    └─► a query's rows           rewriting
//! ```
//!
//! Filters, projections, inner joins and UNION ALL are *linear*: the rows that they gain follow from the rows that their
//! tables gain, and likewise those that they lose. A view is incremental if it is linear, or groups what is, or is a
//! UNION ALL of such. A group is stored with the states of its aggregates, which can be merged with others.

mod block;
mod cover;
mod definition;
mod delta;
mod fingerprint;
mod groups;
mod implication;
mod plans;
mod refresh;
mod rewrite;
mod stream;

pub use definition::Definition;
pub use delta::Feeds;
pub use fingerprint::fingerprint;
pub use plans::stored_tables;
pub use rewrite::{Contents, covering, rewrite};
pub use stream::{delete_since, with_origins};
