//! What is decided by cost: the order of joins, and which side of each is kept in memory.
//!
//! ```text
//! bound plan ─► parts that are computed once ─► DataFusion's rules, on each ─► joins by cost ─► one plan again
//! ```
//!
//! The estimates come from manifests alone: row counts, ranges and sketches of distinct values.

mod effort;
mod estimate;
mod graph;
mod order;
mod selectivity;
mod shared;
mod tables;
mod tree;
mod usage;
mod walk;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

pub use crate::effort::Effort;
pub use crate::usage::{Joining, Read, Usage};

pub struct Optimized {
    /// Each join's left input is its build side, and is marked with its estimated size.
    pub plan: LogicalPlan,
    /// How many it is expected to give.
    pub rows: f64,
    pub effort: Effort,
    pub usage: Usage,
}

pub async fn optimize(plan: &LogicalPlan, state: &SessionState) -> Result<Optimized> {
    let parts = shared::Parts::optimize(plan.clone(), state)?;
    let tables = tables::Tables::describe(parts.plans(), state).await?;
    let usage = Usage::of(parts.plans(), &tables)?;
    let (plan, output, effort) = walk::Walk::new(tables).assemble(parts)?;
    Ok(Optimized { rows: output.rows, effort: effort.of_whole(&plan, &output)?, plan, usage })
}
