//! What a statement gives back.

use std::ops::AddAssign;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringViewArray};
use async_trait::async_trait;
use mayfly_catalog::{Result, SqlType};
use mayfly_dialect::{IntoSql, ResultColumn, Style};
use serde::{Deserialize, Serialize};

/// Takes a statement's rows as they are made. The statement may still fail after some have arrived.
#[async_trait]
pub trait RowSink: Send {
    async fn rows(&mut self, rows: Rows) -> Result<()>;

    /// Takes what a procedure says as it runs. If it does not, that comes with the summary.
    async fn message(&mut self, _level: &'static str, _text: &str) -> Result<bool> {
        Ok(false)
    }

    /// Once it is, the statement may end without making its other rows.
    fn is_satisfied(&self) -> bool {
        false
    }
}

/// Some of a result's rows; never none.
#[derive(Clone, Debug)]
pub struct Rows {
    pub(crate) columns: Arc<[ResultColumn]>,
    pub(crate) batch: RecordBatch,
    pub(crate) style: Style,
}

/// Notes whether any rows have gone out, after which a statement cannot be run again.
pub(crate) struct Watched<'a> {
    pub sink: &'a mut dyn RowSink,
    pub used: bool,
}

#[async_trait]
impl RowSink for Watched<'_> {
    async fn rows(&mut self, rows: Rows) -> Result<()> {
        self.used = true;
        self.sink.rows(rows).await
    }

    fn is_satisfied(&self) -> bool {
        self.sink.is_satisfied()
    }
}

impl Rows {
    /// Text is taken as it is, and other cells are read as their columns' types.
    pub(crate) fn from_text(columns: &[ResultColumn], rows: &[Vec<Option<String>>], style: Style) -> Result<Self> {
        let array = |at: usize| {
            let column = &columns[at];
            let text: ArrayRef = Arc::new(rows.iter().map(|row| row[at].as_deref()).collect::<StringViewArray>());
            let values = match column.sql_type {
                SqlType::Varchar(_) => text,
                other => mayfly_dialect::assign(&text, other).map_err(|bad| bad.error)?,
            };
            Ok((&column.name, values))
        };
        let arrays: Vec<(_, ArrayRef)> = (0..columns.len()).map(array).collect::<Result<_>>()?;
        Ok(Self { columns: columns.into(), batch: RecordBatch::try_from_iter(arrays).sql()?, style })
    }

    pub fn columns(&self) -> &[ResultColumn] {
        &self.columns
    }

    /// One for each column, of its [`mayfly_dialect::arrow_type`].
    pub fn arrays(&self) -> &[ArrayRef] {
        self.batch.columns()
    }

    /// The first `count` rows, and the others if there are any. It copies nothing.
    pub fn split(self, count: usize) -> (Self, Option<Self>) {
        let Some(left @ 1..) = self.len().checked_sub(count) else { return (self, None) };
        let (first, rest) = (self.batch.slice(0, count), self.batch.slice(count, left));
        (Self { batch: first, ..self.clone() }, Some(Self { batch: rest, ..self }))
    }

    pub fn len(&self) -> usize {
        self.batch.num_rows()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Column by column, each cell as Postgres prints it with the session's settings.
    pub fn printed(&self) -> Result<Vec<StringViewArray>> {
        let columns = self.arrays().iter().zip(self.columns.iter());
        columns.map(|(array, column)| self.style.print_column(array, column.sql_type)).collect()
    }

    /// The same, row by row.
    pub fn for_each(&self, mut take: impl FnMut(&[Option<&str>]) -> Result<()>) -> Result<()> {
        let (columns, mut cells) = (self.printed()?, Vec::new());
        (0..self.len()).try_for_each(|row| {
            cells.clear();
            cells.extend(columns.iter().map(|column| column.is_valid(row).then(|| column.value(row))));
            take(&cells)
        })
    }

    /// The same, to keep.
    pub fn text(&self) -> Result<Vec<Vec<Option<String>>>> {
        let mut rows = Vec::with_capacity(self.len());
        self.for_each(|cells| {
            rows.push(cells.iter().map(|cell| cell.map(str::to_owned)).collect());
            Ok(())
        })?;
        Ok(rows)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    /// Postgres's command tag, such as `SELECT 3`.
    pub tag: String,
    /// Empty unless the statement returns rows.
    pub columns: Vec<ResultColumn>,
    pub stats: Stats,
    /// What the client should be told as well, such as that rows were rejected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    /// From parsing to the last row.
    pub elapsed_ms: f64,
    /// A statement that is not cut counts as one wave of one task.
    pub waves: u64,
    pub tasks: u64,
    pub files_scanned: u64,
    pub files_pruned: u64,
    /// Rows of stored tables, after pruning.
    pub rows_scanned: u64,
    pub bytes_scanned: u64,
    pub cost_usd: f64,
    /// The rows came from the result cache.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub result_cache_hit: bool,
}

impl Stats {
    pub(crate) fn one_task() -> Self {
        Self { waves: 1, tasks: 1, ..Self::default() }
    }
}

impl AddAssign for Stats {
    fn add_assign(&mut self, other: Self) {
        self.elapsed_ms += other.elapsed_ms;
        self.waves += other.waves;
        self.tasks += other.tasks;
        self.files_scanned += other.files_scanned;
        self.files_pruned += other.files_pruned;
        self.rows_scanned += other.rows_scanned;
        self.bytes_scanned += other.bytes_scanned;
        self.cost_usd += other.cost_usd;
        self.result_cache_hit |= other.result_cache_hit;
    }
}
