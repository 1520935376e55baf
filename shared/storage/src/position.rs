//! Row positions. A scan gives them as one more column: the number of a row's file in the high 32 bits of a BIGINT, and
//! its place in that file in the low ones. The numbers hold only within one statement.

use mayfly_catalog::{Column, SqlType};

pub(crate) const COLUMN_ID: u32 = u32::MAX;
pub(crate) const ROW_BITS: u32 = 32;

/// Users' names are folded to lower case, so none can be this one's.
pub(crate) fn column() -> Column {
    Column { not_null: true, ..Column::new(COLUMN_ID, "ROW", SqlType::BigInt) }
}

pub(crate) fn of(file: u32, row: u32) -> i64 {
    i64::from(file) << ROW_BITS | i64::from(row)
}

/// The file's number and the row's.
pub(crate) fn split(position: i64) -> (u32, u32) {
    ((position >> ROW_BITS) as u32, position as u32)
}
