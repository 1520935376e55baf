//! Our own operators in place of DataFusion's, where most of a query's time goes.
//!
//! Plans are made, cut and encoded with DataFusion's operators. [`prepare`] is the last step before one runs:
//!
//! ```text
//!   HashJoinExec                       our join ─────────────────┐ its keys
//!     Filter ← Scan: part       ──►      FusedRows: part         │
//!     Filter ← Scan: sales               FusedRows: sales  ◄─────┘ sieve
//! ```

mod group;
mod integers;
mod join;
mod prepare;
mod sifted;

pub use mayfly_kernels::KeySet;
pub use prepare::{prepare, reaches_scan, repeated};

type Plan = std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>;
type Expression = std::sync::Arc<dyn datafusion::physical_expr::PhysicalExpr>;
