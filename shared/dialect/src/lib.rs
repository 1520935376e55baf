//! Redshift's grammar, type rules and functions.
//!
//! ```text
//! text ──grammar──► Statement ──bind──► DataFusion's logical plan
//!                                │
//!                              rules        which type an operation has, and what its operands become
//!                                │
//!                     functions, aggregates    what runs on Arrow arrays
//!                                │
//!                              values       reading, printing and converting
//! ```
//!
//! DataFusion's own SQL planner is not used: it fixes types, names and literals by other rules before anything could
//! correct them. The plans made here have exact types throughout, and DataFusion only optimises and runs them.

mod aggregates;
mod bind;
pub mod copy;
mod error;
mod functions;
mod grammar;
mod limits;
mod names;
mod optimizer;
mod rules;
mod session;
mod types;
mod values;

pub use aggregates::Aggregate;
pub use bind::{Planned, Relation, default_value, plan_insert, plan_query};
pub use error::{IntoDataFusion, IntoSql};
pub use functions::Arithmetic;
pub use functions::keys::trimmed_operand;
pub use grammar::{Control, Query, Statement, TableLayout, is_complete, parse, split_script};
pub use names::{DATABASE, TableName};
pub use session::{configure, session_builder};
pub use types::{ResultColumn, arrow_type, size_of_rows, table_schema};
pub use values::calendar;
pub use values::convert::{BadValue, Cast, assign};
pub use values::print::to_text;
