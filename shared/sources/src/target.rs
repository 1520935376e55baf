//! The columns of a table that COPY's files hold.

use std::collections::HashSet;

use arrow::array::{Array, ArrayRef};
use mayfly_catalog::{Column, Error, Result, SqlState};
use mayfly_dialect::BadValue;
use mayfly_dialect::copy::Copy;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Target {
    /// One for each field of a file.
    pub columns: Vec<Column>,
    pub has_column_list: bool,
}

/// A value that cannot be loaded. `row` counts within a batch.
pub(crate) struct Rejected {
    pub row: usize,
    pub field: usize,
    pub error: Error,
}

impl Target {
    pub fn new(table: &[Column], copy: &Copy) -> Result<Self> {
        let is_generated = |column: &Column| column.identity.as_ref().is_some_and(|identity| !identity.by_default);
        let has_column_list = !copy.columns.is_empty();
        let columns: Vec<Column> = match has_column_list {
            true => find_columns(table, &copy.columns)?,
            false => table.iter().filter(|column| copy.explicit_ids || !is_generated(column)).cloned().collect(),
        };
        for column in table {
            let (name, listed) = (&column.name, columns.iter().any(|other| other.id == column.id));
            if is_generated(column) && (listed != copy.explicit_ids || columns.is_empty()) {
                let message =
                    format!("COPY loads identity column \"{name}\" only with both EXPLICIT_IDS and a field for it");
                return Err(Error::new(SqlState::GENERATED_ALWAYS, message));
            }
            if column.not_null && column.default.is_none() && column.identity.is_none() && !listed {
                let message = format!("column \"{name}\" is NOT NULL and has no default; add it to COPY's list");
                return Err(Error::new(SqlState::NOT_NULL_VIOLATION, message));
            }
        }
        for forced in [&copy.options.force_null, &copy.options.force_not_null] {
            forced.check(columns.iter().map(|column| &column.name))?;
        }
        Ok(Self { columns, has_column_list })
    }

    /// How many fields a file's row has.
    pub fn width(&self) -> usize {
        self.columns.len()
    }

    pub fn column(&self, field: usize) -> &Column {
        &self.columns[field]
    }

    /// Converts each field, and on failure reports the earliest row.
    pub fn convert(
        &self,
        mut convert: impl FnMut(usize, &Column) -> Result<ArrayRef, BadValue>,
    ) -> Result<Vec<ArrayRef>, Rejected> {
        let (mut arrays, mut earliest) = (Vec::new(), None::<Rejected>);
        for field in 0..self.width() {
            let column = self.column(field);
            match convert(field, column).and_then(|array| check_not_null(array, column)) {
                Ok(array) => arrays.push(array),
                Err(bad) if earliest.as_ref().is_some_and(|earliest| earliest.row <= bad.row) => {}
                Err(BadValue { row, error }) => earliest = Some(Rejected { row, field, error }),
            }
        }
        earliest.map_or(Ok(arrays), Err)
    }

    /// Names a value's column in an error that `place` locates.
    pub fn blame(&self, place: String, field: usize, error: Error) -> Error {
        Error::new(error.state, format!("{place}, column \"{}\": {}", self.column(field).name, error.message))
    }
}

fn find_columns(columns: &[Column], names: &[String]) -> Result<Vec<Column>> {
    let mut seen = HashSet::new();
    let find = |name: &String| {
        let column = columns.iter().find(|column| column.name == *name).ok_or_else(|| {
            Error::new(SqlState::UNDEFINED_COLUMN, format!("column \"{name}\" of COPY's list is not in the table"))
        })?;
        if !seen.insert(column.id) {
            return Err(Error::new(SqlState::DUPLICATE_COLUMN, format!("column \"{name}\" is in COPY's list twice")));
        }
        Ok(column.clone())
    };
    names.iter().map(find).collect()
}

fn check_not_null(array: ArrayRef, column: &Column) -> Result<ArrayRef, BadValue> {
    if !column.not_null || array.null_count() == 0 {
        return Ok(array);
    }
    let row = (0..array.len()).find(|&row| array.is_null(row)).unwrap_or_default();
    let message = "the value is NULL and the column is NOT NULL; give it a value";
    Err(BadValue { row, error: Error::new(SqlState::NOT_NULL_VIOLATION, message) })
}
