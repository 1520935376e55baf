//! The plan that writes files anew with the same rows: without those that are deleted, in the sort key's order, and in
//! as many buckets as suit them.
//!
//! Fanned out, rows are shuffled by ranges of bucket and key, which a sample sets. So the tasks' files do not overlap.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{SortColumn, concat_batches, lexsort, take_record_batch};
use datafusion::common::utils::{compare_rows, get_row_at_idx};
use datafusion::common::{SplitPoint, Statistics};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::{LexOrdering, RangePartitioning};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning, execute_stream};
use futures::TryStreamExt;
use itertools::Itertools;
use mayfly_catalog::{Bucket, Column, DataFile, Stamp, Table};

use crate::distribution::{Bucketing, RegroupExec, Route};
use crate::encoding::{FILE_BYTES, ROW_GROUP_ROWS};
use crate::gather::Target;
use crate::provider::split;
use crate::prune::Condition;
use crate::scan::{Piece, Scan, ScanExec};
use crate::string_views::unshared;
use crate::write::{ascending, key_of, key_places, new_run, sorted};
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
    /// The whole table's, which limit the buckets into which a group is split.
    pub table_rows: u64,
}

impl Rewrite {
    /// With `staged`, each of the context's partitions is to be a task.
    pub async fn plan(&self, context: Arc<TaskContext>, staged: bool) -> Result<Plan> {
        let (columns, partitions) = (&self.table.definition.columns, context.session_config().target_partitions());
        let pieces = self.groups.iter().flatten().zip(0..).map(Piece::whole).collect_vec();
        // No writer is given so few rows that it could make only a tiny file.
        let by_rows = pieces.iter().map(|piece| piece.file.live_rows()).sum::<u64>() as usize / ROW_GROUP_ROWS;
        let by_bytes = pieces.iter().map(|piece| piece.file.bytes()).sum::<u64>() as usize / (FILE_BYTES / 2);
        let writers = if staged { by_rows.max(by_bytes).clamp(1, partitions) } else { 1 };

        let bucketing = context.session_config().get_extension::<Bucketing>().unwrap_or_default();
        let (routes, targets) = self.routes(*bucketing);
        let mut key = key_places(&self.table);
        if key.is_empty() && targets.len() > self.groups.len() {
            // By position, so that each bucket's rows keep their order.
            key.push(columns.len());
        }
        if !key.is_empty() && targets.len() > 1 {
            key.insert(0, columns.len() + 1);
        }
        let mut rows =
            self.read(columns.clone(), split(&pieces, if key.is_empty() { writers } else { partitions }), &routes);
        if let Some(order) = ascending(&key, &rows.schema()) {
            if writers > 1 {
                let points = self.split_points(&key, &pieces, &routes, writers, context).await?;
                let ranges = Partitioning::Range(RangePartitioning::try_new(order.clone(), points)?);
                rows = Arc::new(RepartitionExec::try_new(rows, ranges)?);
            }
            rows = sorted(rows, order, writers == 1);
        }
        Ok(Arc::new(WriteExec::in_groups(self.table.clone(), self.stamp, targets, rows)))
    }

    /// How the rows of each of `groups` are divided among the groups that are written, and what those become.
    fn routes(&self, bucketing: Bucketing) -> (Vec<Route>, Vec<Target>) {
        let (mut routes, mut targets, mut files_end) = (Vec::new(), Vec::new(), 0);
        for (files, run) in self.groups.iter().zip(new_run()..) {
            let key = self.table.definition.distribution_key();
            let common = files.iter().filter_map(|file| Some(file.bucket_of(key?))).reduce(Bucket::together_with);
            let rows = files.iter().map(|file| file.live_rows()).sum();
            let split = common.map(|bucket| (bucket, bucketing.bits_within(bucket, rows, self.table_rows)));
            let split = split.filter(|(bucket, bits)| *bits > bucket.bits);
            files_end += files.len() as u32;
            routes.push(Route { files_end, first_group: targets.len() as i64, split });
            match split {
                Some((bucket, bits)) => {
                    targets.extend(bucket.parts(bits).map(|part| Target { run, bucket: Some(part) }))
                }
                None => targets.push(Target { run, bucket: common.filter(|bucket| bucket.bits > 0) }),
            }
        }
        (routes, targets)
    }

    /// The columns, among which is the DISTKEY; then each row's position, and its group.
    fn read(&self, mut columns: Vec<Column>, partitions: Vec<Vec<Piece>>, routes: &[Route]) -> Plan {
        let key = routes.iter().find_map(|route| route.split).and_then(|(bucket, _)| {
            Some((columns.iter().position(|column| column.id == bucket.column_id)?, bucket.case_insensitive))
        });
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
        RegroupExec::over(Arc::new(ScanExec::new(scan, statistics)), routes.to_vec(), key)
    }

    /// Keys that cut the rows into at most `ranges` parts of about the same size.
    async fn split_points(
        &self,
        key: &[usize],
        pieces: &[Piece],
        routes: &[Route],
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

        let all = &self.table.definition.columns;
        let stored = key.iter().copied().chain(key_of(&self.table).map(|(at, _)| at)).filter(|at| *at < all.len());
        let stored = stored.unique().collect_vec();
        let place =
            |at: &usize| stored.iter().position(|own| own == at).unwrap_or_else(|| stored.len() + at - all.len());
        let plan = self.read(stored.iter().map(|at| all[*at].clone()).collect(), vec![chosen], routes);
        let Some(order) = ascending(&key.iter().map(place).collect_vec(), &plan.schema()) else {
            return Ok(Vec::new());
        };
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
