//! External tables: files that are queried where they lie.
//!
//! ```text
//! definition ──► Reading ───────────────────────────┐
//!     └──► Finder ──► Folders, or a Delta log       ├──► ExternalExec ──► CopyExec
//! filters ──► Sieve ──► the files that may match ───┘
//! ```

mod delta;
mod finder;
mod folders;
mod provider;
mod reading;
pub(crate) mod row_groups;
mod scan;
mod sieve;

pub(crate) use finder::partition_text;
pub use finder::{Finder, NULL_PARTITION, Partitions, partition_value};
pub use folders::{as_folder, settle_location};
pub use provider::relation;
pub use reading::Reading;
pub use scan::{ExternalExec, without_advice};
