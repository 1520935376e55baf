//! The plan that writes files anew with the same rows: without those that are deleted, and in the sort key's order.
//!
//! Fanned out, rows are shuffled by ranges of the key, which a sample sets. So the tasks' files do not overlap.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{SortColumn, concat_batches, lexsort, take_record_batch};
use datafusion::common::utils::{compare_rows, get_row_at_idx};
use datafusion::common::{SplitPoint, Statistics};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column as Input, lit};
use datafusion::physical_expr::{LexOrdering, PhysicalExpr, RangePartitioning};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning, execute_stream};
use futures::TryStreamExt;
use itertools::Itertools;
use mayfly_catalog::{Column, DataFile, Stamp, Table};

use crate::encoding::{FILE_BYTES, ROW_GROUP_ROWS};
use crate::provider::split;
use crate::prune::Condition;
use crate::scan::{Piece, Scan, ScanExec};
use crate::string_views::unshared;
use crate::write::{ascending, key_places, sorted};
use crate::{WriteExec, position};

/// The sample reads the key in this many row groups for each range, and keeps this many rows for each.
const SAMPLED_ROW_GROUPS: usize = 8;
const SAMPLED_ROWS: usize = 128;

type Plan = Arc<dyn ExecutionPlan>;

pub struct Rewrite {
    pub table: Arc<Table>,
    pub stamp: Stamp,
    /// Each becomes one sorted run, in files of its own.
    pub groups: Vec<Vec<Arc<DataFile>>>,
}

impl Rewrite {
    /// With `staged`, each of the context's partitions is to be a task.
    pub async fn plan(&self, context: Arc<TaskContext>, staged: bool) -> Result<Plan> {
        let (columns, partitions) = (&self.table.definition.columns, context.session_config().target_partitions());
        let numbered =
            self.groups.iter().zip(0..).flat_map(|(files, group)| files.iter().map(move |file| (file, group)));
        let pieces = numbered.map(Piece::whole).collect_vec();
        // No writer is given so few rows that it could make only a tiny file.
        let by_rows = pieces.iter().map(|piece| piece.file.live_rows()).sum::<u64>() as usize / ROW_GROUP_ROWS;
        let by_bytes = pieces.iter().map(|piece| piece.file.bytes()).sum::<u64>() as usize / (FILE_BYTES / 2);
        let writers = if staged { by_rows.max(by_bytes).clamp(1, partitions) } else { 1 };

        let mut key = key_places(&self.table);
        if !key.is_empty() && self.groups.len() > 1 {
            key.insert(0, columns.len());
        }
        let mut rows = self.read(columns.clone(), split(&pieces, if key.is_empty() { writers } else { partitions }))?;
        if let Some(order) = ascending(&key, &rows.schema()) {
            if writers > 1 {
                let points = self.split_points(&key, &pieces, writers, context).await?;
                let ranges = Partitioning::Range(RangePartitioning::try_new(order.clone(), points)?);
                rows = Arc::new(RepartitionExec::try_new(rows, ranges)?);
            }
            rows = sorted(rows, order, writers == 1);
        }
        Ok(Arc::new(WriteExec::in_groups(self.table.clone(), self.stamp, rows)))
    }

    /// The columns, and then each row's group.
    fn read(&self, mut columns: Vec<Column>, partitions: Vec<Vec<Piece>>) -> Result<Plan> {
        let inputs = columns.iter().enumerate().map(|(at, column)| (Input::new(&column.name, at), column.name.clone()));
        let mut outputs = inputs.map(|(input, name)| (Arc::new(input) as Arc<dyn PhysicalExpr>, name)).collect_vec();
        let positions = Arc::new(Input::new(&position::column().name, columns.len()));
        let group = BinaryExpr::new(positions, Operator::Divide, lit(position::of(1, 0)));
        outputs.push((Arc::new(group), "GROUP".into()));
        columns.push(position::column());
        let scan = Scan {
            table: self.table.full_name(),
            distribution: self.table.definition.distribution.clone(),
            condition: Condition::of(&[], &columns),
            files_scanned: self.groups.iter().map(|files| files.len() as u64).sum(),
            files_pruned: 0,
            columns,
            partitions,
            stops_early: false,
            likely_bytes: None,
        };
        let statistics = Statistics::new_unknown(&scan.schema());
        Ok(Arc::new(ProjectionExec::try_new(outputs, Arc::new(ScanExec::new(scan, statistics)))?))
    }

    /// Keys that cut the rows into at most `ranges` parts of about the same size.
    async fn split_points(
        &self,
        key: &[usize],
        pieces: &[Piece],
        ranges: usize,
        context: Arc<TaskContext>,
    ) -> Result<Vec<SplitPoint>> {
        let row_groups = pieces.iter().flat_map(|whole| whole.row_groups.clone().map(move |number| (whole, number)));
        // Not at even steps, which could meet the same part of every file.
        let share = (SAMPLED_ROW_GROUPS * ranges) as f64 / row_groups.clone().count() as f64;
        let chosen = row_groups.zip(0..).filter(|(_, at)| (f64::from(*at) * std::f64::consts::SQRT_2).fract() < share);
        let chosen = chosen.map(|((whole, number), _)| Piece { row_groups: number..number + 1, ..whole.clone() });
        let chosen = chosen.collect_vec();
        let rows: usize = chosen.iter().map(|piece| piece.file.row_groups[piece.row_groups.start] as usize).sum();
        let step = (rows / (SAMPLED_ROWS * ranges)).max(1);

        let columns = key.iter().filter_map(|at| self.table.definition.columns.get(*at)).cloned().collect_vec();
        let places = (columns.len() < key.len()).then_some(columns.len()).into_iter().chain(0..columns.len());
        let plan = self.read(columns, vec![chosen])?;
        let Some(order) = ascending(&places.collect_vec(), &plan.schema()) else { return Ok(Vec::new()) };
        let (mut batches, mut sample, mut next) = (execute_stream(plan.clone(), context)?, Vec::new(), 0);
        while let Some(batch) = batches.try_next().await? {
            let taken = UInt32Array::from_iter_values((next..batch.num_rows()).step_by(step).map(|row| row as u32));
            next = next + taken.len() * step - batch.num_rows();
            sample.push(without_shared_buffers(&take_record_batch(&batch, &taken)?)?);
        }
        quantiles(&concat_batches(&plan.schema(), &sample)?, &order, ranges)
    }
}

/// A few views would otherwise keep all the pages that they were taken from.
fn without_shared_buffers(batch: &RecordBatch) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(batch.schema(), batch.columns().iter().cloned().map(unshared).collect())?)
}

fn quantiles(sample: &RecordBatch, order: &LexOrdering, ranges: usize) -> Result<Vec<SplitPoint>> {
    let keys: Vec<SortColumn> = order.iter().map(|term| term.evaluate_to_sort_column(sample)).try_collect()?;
    let (keys, options) = (lexsort(&keys, None)?, order.iter().map(|term| term.options).collect_vec());
    let mut points: Vec<SplitPoint> = Vec::new();
    for row in (1..ranges).map(|range| range * sample.num_rows() / ranges).filter(|row| *row > 0) {
        let point = get_row_at_idx(&keys, row)?;
        let after_last = points.last().map(|last| compare_rows(&point, last.values(), &options)).transpose()?;
        if after_last.is_none_or(|order| order == Ordering::Greater) {
            points.push(SplitPoint::new(point));
        }
    }
    Ok(points)
}
