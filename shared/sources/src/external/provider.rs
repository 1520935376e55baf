//! An external table as DataFusion's planner sees it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use mayfly_catalog::{Column, ExternalTable, Partition, PartitionValues, Result};
use mayfly_dialect::copy::Format;
use mayfly_dialect::{Environment, IntoDataFusion, Relation, table_schema};
use mayfly_storage::Condition;

use super::finder::{Finder, Found};
use super::scan::{ExternalExec, Scan};
use super::sieve::Sieve;
use crate::access::Access;
use crate::files::File;
use crate::listing::Listing;
use crate::target::{Handling, OnBad, Target};
use crate::{CopyExec, stream};

/// Rough figures for estimating rows from bytes.
const TEXT_VALUE_BYTES: u64 = 8;
const COMPRESSION_RATIO: u64 = 3;
/// Under a LIMIT of up to this many rows, more cores would only open more files.
const SHORT_SCAN_ROWS: usize = 100_000;
/// Less than this is read by one core.
const SPLIT_BYTES: u64 = 1 << 20;
/// Opening a file takes about as long as reading this much.
const OPENING_BYTES: u64 = 64 << 10;

/// Lists nothing yet.
pub fn relation(
    table: Arc<ExternalTable>,
    registered: BTreeMap<PartitionValues, Partition>,
    environment: &Environment,
    access: Access,
) -> Result<Relation> {
    let has_pseudo = environment.setting("spectrum_enable_pseudo_columns") != Some("off");
    let pseudo = ExternalTable::pseudo_columns().into_iter().filter(|_| has_pseudo);
    let (columns, shapes): (Vec<_>, _) = (table.columns.iter().cloned().chain(pseudo).collect(), table.shapes.clone());
    let max_errors = environment.setting("spectrum_query_maxerror").and_then(|limit| limit.parse().ok());
    let provider =
        Provider { schema: table_schema(&columns), finder: Finder::new(table, registered)?, access, max_errors };
    Ok(Relation { trailing_blanks: vec![true; columns.len()], columns, provider: Arc::new(provider), shapes })
}

struct Provider {
    finder: Finder,
    access: Access,
    schema: SchemaRef,
    max_errors: Option<u64>,
}

impl Provider {
    async fn plan(
        &self,
        session: &dyn Session,
        read: &[usize],
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Scan> {
        let Finder { table, reading, .. } = &self.finder;
        let sieve = Sieve { filters, session: Some(session) };
        let Found { mut files, pruned: unlisted } = self.finder.find(sieve, &self.access).await?;

        let constants = [table.partition_columns(), &ExternalTable::pseudo_columns()].concat();
        for file in &mut files {
            file.constants.extend([Some(file.location.clone()), Some(file.size.to_string())]);
        }
        let [mut files, pruned] = sieve.part(files, &constants, |file| &file.constants);
        let rows = match (reading.rows, self.plain_bytes(&files), self.plain_bytes(&pruned)) {
            (Some(rows), kept, others) if unlisted == 0 => {
                (rows as f64 * kept as f64 / (kept + others).max(1) as f64) as u64
            }
            (_, kept, _) => kept / (TEXT_VALUE_BYTES * reading.fields.len() as u64),
        };

        let width = reading.fields.len();
        let (wanted, fixed): (Vec<usize>, Vec<usize>) = read.iter().partition(|at| **at < width);
        for file in &mut files {
            file.constants = fixed.iter().map(|at| file.constants[at - width].take()).collect();
        }
        let emitted = [&wanted[..], &fixed].concat();
        let condition = Condition::of(filters, table.data_columns());
        let is_columnar = matches!(reading.options.format, Format::Parquet | Format::Orc | Format::Delta);
        let share = if is_columnar { wanted.len() as f64 / width as f64 } else { 1.0 };
        let bytes = (files.iter().map(|file| self.work_bytes(file)).sum::<u64>() as f64 * share) as u64;
        let bytes = bytes + OPENING_BYTES * files.len() as u64;
        let target = Target {
            wanted,
            by_name: reading.by_name,
            constant_columns: fixed.iter().map(|at| constants[at - width].clone()).collect(),
            on_bad: OnBad::Handle(Handling { limit: self.max_errors, ..reading.handling }),
            delta: self.finder.version.get().map(|version| version.layout.clone()),
            condition: (!condition.says_nothing()).then_some(condition),
            ..Target::new(reading.fields.clone())
        };
        let all: Vec<&Column> = table.data_columns().iter().chain(&constants).collect();
        let short = limit.filter(|rows| *rows <= SHORT_SCAN_ROWS);
        // A plan that is to be cut into stages splits whatever it can.
        let is_staged = session.config_options().optimizer.repartition_file_min_size == 0;
        let is_split = !files.is_empty() && (is_staged || bytes > SPLIT_BYTES);
        let partitions = if is_split && short.is_none() { session.config().target_partitions() } else { 1 };
        Ok(Scan {
            table: table.full_name(),
            columns: read.iter().map(|at| all[*at].clone()).collect(),
            order: read.iter().filter_map(|at| emitted.iter().position(|other| other == at)).collect(),
            files_pruned: (unlisted + pruned.len()) as u64,
            prunes_row_groups: target.condition.is_some()
                && matches!(reading.options.format, Format::Parquet | Format::Delta),
            stops_early: short.is_some(),
            rows: rows.min(short.map_or(u64::MAX, |rows| rows as u64)),
            bytes: short.map_or(bytes, |short| (bytes as f64 * (short as f64 / rows.max(1) as f64).min(1.0)) as u64),
            runs: self.runs(files, &target, short.is_some(), partitions)?,
        })
    }

    /// Nothing is read ahead from one run into the next. Under a LIMIT the runs start at one file, and double.
    fn runs(
        &self,
        mut files: Vec<File>,
        target: &Target,
        stops_early: bool,
        partitions: usize,
    ) -> Result<Vec<CopyExec>> {
        let (Finder { table, reading, .. }, mut runs) = (&self.finder, Vec::new());
        while runs.is_empty() || !files.is_empty() {
            let length = if stops_early { files.len().min(1 << runs.len().saturating_sub(1)) } else { files.len() };
            let listing = Listing { files: files.drain(..length).collect(), authority: table.schema.authority.clone() };
            runs.push(CopyExec::over(listing, target.clone(), reading.options.clone())?.with_partitions(partitions));
        }
        Ok(runs)
    }

    /// About the size that the files would have as plain text.
    fn plain_bytes(&self, files: &[File]) -> u64 {
        let is_packed = matches!(self.finder.reading.options.format, Format::Parquet | Format::Orc | Format::Delta);
        files.iter().map(|file| self.work_bytes(file) * if is_packed { COMPRESSION_RATIO } else { 1 }).sum()
    }

    fn work_bytes(&self, file: &File) -> u64 {
        file.size * if stream::is_needed(&self.finder.reading.options, file) { COMPRESSION_RATIO } else { 1 }
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.finder.table.full_name())
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        Ok(filters.iter().map(|_| TableProviderFilterPushDown::Inexact).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let read = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        Ok(Arc::new(ExternalExec::from(self.plan(session, &read, filters, limit).await.df()?)))
    }
}
