//! What a file holds for a column that was added after it was written: the column's initial value, in every row.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use datafusion::scalar::ScalarValue;
use mayfly_catalog::{Column, DataFile, Error, Result, SqlType, Zone};
use mayfly_dialect::IntoSql;

use crate::position;
use crate::zone::zone_of;

pub(crate) fn initial_value(column: &Column) -> Result<ScalarValue> {
    if let (SqlType::Varbyte(_), Some(digits)) = (column.sql_type, &column.initial) {
        return Ok(ScalarValue::BinaryView(Some(hex::decode(digits).map_err(Error::internal)?)));
    }
    let text: ArrayRef = Arc::new(StringViewArray::from(vec![column.initial.as_deref()]));
    let value = mayfly_dialect::assign(&text, column.sql_type).map_err(|bad| bad.error)?;
    ScalarValue::try_from_array(&value, 0).sql()
}

/// Finds the zones of some of a table's columns in its files, whether they have those columns or not. A zone covers
/// deleted rows too, so it encloses the values that are left and says nothing exact about them.
pub(crate) struct Zones {
    /// By column id, as if for one row.
    initial: HashMap<u32, Zone>,
}

impl Zones {
    pub fn new(columns: &[Column]) -> Result<Self> {
        let stored = columns.iter().filter(|column| column.id != position::COLUMN_ID);
        let initial = stored.map(|column| Ok((column.id, zone_of(&initial_value(column)?.to_array().sql()?))));
        Ok(Self { initial: initial.collect::<Result<_>>()? })
    }

    pub fn of_file<'a>(&'a self, file: &'a DataFile, column_id: u32) -> Option<&'a Zone> {
        file.position_of(column_id).map(|at| &file.columns[at].zone).or_else(|| self.of_initial(column_id))
    }

    pub fn of_initial(&self, column_id: u32) -> Option<&Zone> {
        self.initial.get(&column_id)
    }
}
