//! A model of TPC-H on a stack, at scales that nobody here can store.
//!
//! ```text
//! tables    made-up manifests, and a small real sample
//! trace     the real Plan and Merge steps, given receipts for tasks that nobody has run
//! estimate  how many rows a stage gives, which is all that those receipts need
//! cost      seconds and dollars of a trace, under stated assumptions
//! limits    what AWS allows
//! ```

mod cost;
mod estimate;
mod limits;
mod tables;
#[path = "../../tests/tpch_data.rs"]
pub mod tpch_data;
mod trace;

pub use cost::{Assumptions, Figures};
pub use limits::{Demands, LAMBDA_AND_STEP_FUNCTIONS};
pub use tables::Tables;
pub use trace::Trace;

pub type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
