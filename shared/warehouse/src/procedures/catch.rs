//! What a routine keeps of an inner statement's rows.

use async_trait::async_trait;
use mayfly_catalog::Result;
use mayfly_dialect::ResultColumn;
use mayfly_dialect::plpgsql::Datum;
use serde::{Deserialize, Serialize};

use crate::{RowSink, Rows};

/// The default keeps nothing.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Catch {
    is_wanted: bool,
    pub columns: Vec<ResultColumn>,
    first: Vec<Datum>,
    /// It stops counting after two.
    pub count: usize,
}

impl Catch {
    pub fn new(is_wanted: bool) -> Self {
        Self { is_wanted, ..Self::default() }
    }

    /// The first row, or NULLs.
    pub fn row(&self) -> Vec<(String, Datum)> {
        let value = |at: usize| self.first.get(at).cloned().unwrap_or(Datum::null(self.columns[at].sql_type));
        self.columns.iter().zip(0..).map(|(column, at)| (column.name.clone(), value(at))).collect()
    }
}

#[async_trait]
impl RowSink for Catch {
    async fn rows(&mut self, rows: Rows) -> Result<()> {
        if self.is_wanted && self.count == 0 {
            let values = rows.arrays().iter().zip(rows.columns());
            self.first = values.map(|(values, column)| Datum::first(values, column.sql_type)).collect::<Result<_>>()?;
        }
        self.count += rows.len();
        Ok(())
    }

    fn is_satisfied(&self) -> bool {
        self.is_wanted && self.count > 1
    }
}
