//! A stored table as DataFusion's planner sees it.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::datasource::DefaultTableSource;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use mayfly_catalog::{Column, DataFile, Table};
use mayfly_dialect::{IntoDataFusion, Relation};

use crate::choose::{Choice, Search};
use crate::initial::Zones;
use crate::position;
use crate::prune::Condition;
use crate::scan::{Piece, Scan, ScanExec};
use crate::statistics::estimate;

/// If files of this size are enough for a LIMIT, more cores would only open more of them.
const SHORT_SCAN_BYTES: u64 = 128 << 20;

#[derive(Debug)]
pub struct StoredTable {
    table: Arc<Table>,
    files: Vec<Arc<DataFile>>,
    schema: SchemaRef,
}

impl StoredTable {
    pub fn relation(table: Arc<Table>, files: Vec<Arc<DataFile>>) -> Relation {
        let columns = table.definition.columns.clone();
        let has_blanks = |file: &DataFile, column: &Column| match file.position_of(column.id) {
            Some(at) => file.columns[at].zone.trailing_blanks,
            None => column.initial.as_ref().is_some_and(|text| text.ends_with(' ')),
        };
        let trailing_blanks = columns.iter().map(|column| files.iter().any(|file| has_blanks(file, column))).collect();
        let provider = Arc::new(Self { schema: mayfly_dialect::table_schema(&columns), table, files });
        Relation { columns, trailing_blanks, provider, shapes: Default::default() }
    }

    /// The one that a scan reads, if it reads one.
    pub fn of(scan: &TableScan) -> Option<&Self> {
        scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
    }

    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    pub fn files(&self) -> &[Arc<DataFile>] {
        &self.files
    }

    /// The rows of the files whose zone maps do not rule out `filters`.
    pub fn rows_within(&self, filters: &[Expr]) -> mayfly_catalog::Result<u64> {
        let columns = &self.table.definition.columns;
        let (condition, zones) = (Condition::of(filters, columns), Zones::new(columns)?);
        let left = self.files.iter().filter(|file| condition.may_match(&|id| zones.of_file(file, id)));
        Ok(left.map(|file| file.live_rows()).sum())
    }

    /// For the columns at these places. Past `most_files` only the count of rows is of all files.
    pub fn statistics_of(&self, columns: &[usize], most_files: usize) -> mayfly_catalog::Result<Statistics> {
        let columns: Vec<Column> = columns.iter().map(|&at| self.table.definition.columns[at].clone()).collect();
        let step = self.files.len().div_ceil(most_files).max(1);
        let sample = self.files.iter().step_by(step).chain(self.files.last().filter(|_| step > 1));
        let mut statistics =
            estimate(&sample.map(|file| &**file).collect::<Vec<_>>(), &columns, &Zones::new(&columns)?);
        for column in &mut statistics.column_statistics {
            (column.byte_size, column.null_count) =
                (column.byte_size.map(|it| it * step), column.null_count.map(|it| it * step));
        }
        Ok(Statistics { num_rows: Precision::Inexact(crate::live_rows(&self.files) as usize), ..statistics })
    }

    /// The same with one more column, of row positions. They number the files by their places in `files`.
    pub fn relation_with_positions(table: &Table, files: Vec<Arc<DataFile>>) -> Relation {
        let mut table = table.clone();
        table.definition.columns.push(position::column());
        Self::relation(Arc::new(table), files)
    }
}

#[async_trait]
impl TableProvider for StoredTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let all = &self.table.definition.columns;
        let projection = projection.cloned().unwrap_or_else(|| (0..all.len()).collect());
        let columns: Vec<Column> = projection.iter().map(|at| all[*at].clone()).collect();

        let condition = Condition::of(filters, all);
        let zones = Zones::new(&columns).df()?;
        let is_filtered = !filters.is_empty();
        let distribution_key = self.table.definition.distribution_key();
        let search =
            Search { distribution_key, columns: &columns, zones: &zones, condition: &condition, is_filtered, limit };
        let Choice { files, enough } = search.choose(&self.files, state.config()).await.df()?;

        let mut statistics = estimate(&files.iter().map(|whole| &*whole.file).collect::<Vec<_>>(), &columns, &zones);
        let size = statistics.total_byte_size.get_value().copied().unwrap_or_default();
        let least_to_split = state.config_options().optimizer.repartition_file_min_size;
        let likely_bytes: Option<u64> = enough.map(|count| files[..count].iter().map(|whole| whole.file.bytes()).sum());
        let ends_soon = likely_bytes.is_some_and(|bytes| bytes <= SHORT_SCAN_BYTES);
        // A plan that is to be cut into stages splits whatever it can.
        let worth_splitting = least_to_split == 0 || size >= least_to_split && !ends_soon;
        let most = if worth_splitting { state.config().target_partitions() } else { 1 };
        let stops_early = limit.is_some() && files.len() >= most;
        let partitions = if stops_early { deal(&files, most) } else { split(&files, most) };
        if let (Some(limit), 1) = (limit, most) {
            // Dealing batches out among the cores would read on past the limit.
            statistics.num_rows = statistics.num_rows.min(&Precision::Inexact(limit));
        }
        let scan = Scan {
            table: self.table.full_name(),
            distribution: self.table.definition.distribution.clone(),
            files_scanned: files.len() as u64,
            files_pruned: (self.files.len() - files.len()) as u64,
            columns,
            condition,
            partitions,
            stops_early,
            likely_bytes,
        };
        Ok(Arc::new(ScanExec::new(scan, statistics)))
    }
}

/// Deals the files' row groups into at most `most` runs of about the same number of rows. No run is empty, unless all are.
pub(crate) fn split(files: &[Piece], most: usize) -> Vec<Vec<Piece>> {
    let mut groups_left: usize = files.iter().map(|whole| whole.row_groups.len()).sum();
    let total: u64 = files.iter().map(|whole| whole.file.rows()).sum();
    let count = most.min(groups_left).max(1);
    let mut partitions: Vec<Vec<Piece>> = vec![Vec::new(); count];
    let (mut at, mut dealt) = (0, 0);
    for whole in files {
        for (number, rows) in whole.file.row_groups.iter().enumerate() {
            let full = (dealt + u64::from(*rows) / 2) * count as u64 >= total * (at as u64 + 1);
            if at + 1 < count && !partitions[at].is_empty() && (full || groups_left < count - at) {
                at += 1;
            }
            match partitions[at].last_mut() {
                Some(piece) if number > 0 => piece.row_groups.end += 1,
                _ => partitions[at].push(Piece { row_groups: number..number + 1, ..whole.clone() }),
            }
            (dealt, groups_left) = (dealt + u64::from(*rows), groups_left - 1);
        }
    }
    partitions
}

/// Deals out whole files in turn, so that each partition starts with some of the first.
fn deal(files: &[Piece], partitions: usize) -> Vec<Vec<Piece>> {
    (0..partitions).map(|first| files[first..].iter().step_by(partitions).cloned().collect()).collect()
}
