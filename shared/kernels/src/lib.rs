//! SIMD filters and aggregates over columns, and the tables of joins and groupings. No I/O, no DataFusion.
//!
//! A [`Program`] says what to compute: a filter, grouping keys and measures, over exact integers and floats. An
//! [`Aggregator`] compiles it anew for each row group, because the ranges of that row group's [`Column`]s decide
//! how wide each vector must be, which comparisons are already settled, and which operations cannot fail.
//!
//! ```text
//! Program + Columns ─compile─► steps ─run, 1,024 rows at a time─► vectors ─group─► table ─drain─► Groups
//! ```
//!
//! The kernels never raise an error. Where a row would, they decline its whole row group, and the caller decides.

mod column;
mod compile;
mod filter;
mod group;
mod join;
mod key_set;
mod lanes;
mod machine;
mod numbering;
mod program;
mod simd;

pub use column::{Column, Table};
pub use filter::{Declined, RowGroup, select};
pub use group::{Aggregator, Drain, Groups, Measured};
pub use join::{JoinIndex, NO_KEY, NO_ROW};
pub use key_set::KeySet;
pub use machine::Rows;
pub use numbering::Numbering;
pub use program::{Arithmetic, Comparison, Expr, Id, Measure, Program, Rounding, float_of_rank, rank_of_float};
pub use simd::unpack::{unpack, unpack_deltas};
pub use simd::{InstructionSet, mix};
