//! What is decided by cost: the order of joins, and which side of each is kept in memory.
//!
//! ```text
//! bound plan ─► parts that are computed once ─► DataFusion's rules, on each ─► joins by cost ─► one plan again
//! ```
//!
//! The estimates come from manifests alone: row counts, ranges and sketches of distinct values.

mod estimate;
mod graph;
mod order;
mod selectivity;
mod shared;
mod tables;
mod tree;
mod walk;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

/// In the result each join's left input is its build side, and is marked with its estimated size.
pub async fn optimize(plan: &LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let parts = shared::Parts::optimize(plan.clone(), state)?;
    let tables = tables::Tables::describe(parts.plans(), state).await?;
    walk::Walk::new(tables).assemble(parts)
}
