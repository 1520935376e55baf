//! Every bound on the size of a statement. `docs/sql.md` lists them for users.

use mayfly_catalog::{Error, SqlState};

/// Redshift's own limit.
pub const MAX_STATEMENT_BYTES: usize = 16 * 1024 * 1024;
/// Bounds the memory that the syntax tree takes.
pub const MAX_TOKENS: usize = 6_000_000;
pub const MAX_BRACKETS: usize = 500;
/// Operators along one path from the top of a statement to a leaf.
pub const MAX_CHAIN: usize = 20_000;
/// Levels of an expression, once chains of one operator have been flattened.
pub const MAX_EXPRESSION_DEPTH: usize = 200;
/// Nodes of an expression, once aliases and shorthands such as BETWEEN have been written out.
pub const MAX_EXPRESSION_NODES: usize = 2_000_000;
/// Query blocks and tables in a statement, counting a WITH query each time that it is used.
pub const MAX_RELATIONS: usize = 20_000;
/// Query blocks and joins stacked on one another.
pub const MAX_PLAN_DEPTH: usize = 500;
/// Views stacked on one another.
pub const MAX_VIEW_DEPTH: usize = 100;
/// Users' functions that call one another.
pub const MAX_FUNCTION_DEPTH: usize = 32;
/// Blocks, loops and conditions inside one another, in a procedure.
pub const MAX_BLOCK_DEPTH: usize = 200;
pub const MAX_FUNCTION_PARAMETERS: usize = 32;
/// A view's query, a function's body or a column's default, which the catalog keeps.
pub const MAX_STORED_SQL_BYTES: usize = 1024 * 1024;
pub const MAX_COMMENT_BYTES: usize = 65_535;
pub const MAX_TABLE_KEYS: usize = 1600;
pub const MAX_TABLE_COLUMNS: usize = 1600;
pub const MAX_RESULT_COLUMNS: usize = 1664;
/// The greatest `fanout`, and as many functions as Lambda runs at once by default.
pub const MAX_TASKS_PER_STAGE: usize = 1000;
pub const MAX_SORT_KEY_COLUMNS: usize = 400;
pub const MAX_INTERLEAVED_COLUMNS: usize = 8;
pub const MAX_GROUPING_SETS: usize = 4096;
/// The default of the setting `max_recursion_rows`.
pub const DEFAULT_RECURSION_ROWS: u64 = 10_000_000;
/// One SUPER value, as it is held in memory.
pub const MAX_SUPER_BYTES: usize = 16 * 1024 * 1024;
/// Arrays and objects inside one another. It bounds the stack of whatever walks a value.
pub const MAX_SUPER_DEPTH: usize = 1000;

pub fn too_complex(what: impl std::fmt::Display) -> Error {
    Error::new(SqlState::STATEMENT_TOO_COMPLEX, format!("the statement is too complex: {what}; split it into steps"))
}
