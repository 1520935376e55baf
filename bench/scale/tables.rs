//! A warehouse whose manifests describe TPC-H at some scale, and whose data files do not exist.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::scalar::ScalarValue;
use itertools::Itertools;
use mayfly_catalog::{Bounds, Catalog, DataFile, Distinct, Object, Span, Transaction, checksum, encode};
use mayfly_stages::Sizing;
use mayfly_warehouse::{Options, Progress, RowSink, Rows, Session, Warehouse};
use tpchgen::generators::*;

use crate::Outcome;
use crate::tpch_data::{TABLES, load_script};

pub(crate) const ROWS_PER_GROUP: f64 = 131_072.0;
pub(crate) const FUNCTION_MEMORY_MB: u64 = 2048;
const FILE_BYTES: f64 = (96 << 20) as f64;
const SAMPLE_ROWS: usize = 20_000;
const MEASURED_SCALE: f64 = 10.0;

/// In the order of `TABLES`: the rows at scale 1 (or at any, for the first two), the column that sorts them, and each
/// column's stored bytes per row, as measured in Mayfly's files at scale 10.
const SHAPES: [(f64, usize, &[f64]); 8] = [
    (5.0, 0, &[15.2, 17.8, 64.6]),
    (25.0, 0, &[10.2, 12.24, 3.4, 48.64]),
    (1e4, 0, &[0.81, 5.18, 29.06, 0.63, 13.16, 3.31, 26.73]),
    (1.5e5, 0, &[0.65, 5.25, 29.14, 0.63, 13.22, 3.18, 0.38, 30.22]),
    (2e5, 0, &[0.65, 16.57, 0.38, 0.63, 1.02, 0.75, 0.76, 1.77, 9.24]),
    (8e5, 0, &[1.02, 2.62, 2.06, 2.78, 48.06]),
    (1.5e6, 4, &[3.46, 3.27, 0.01, 3.74, 0.01, 0.38, 2.1, 0.01, 21.7]),
    (6e6, 10, &[3.35, 3.27, 2.78, 0.38, 0.76, 3.52, 0.5, 0.5, 0.07, 0.01, 0.01, 1.01, 0.75, 0.25, 0.38, 13.84]),
];
/// The keys that grow with the scale: how many there are at scale 1, and the greatest.
const KEYS: [(&str, f64, f64); 4] =
    [("suppkey", 1e4, 1e4), ("custkey", 1.5e5, 1.5e5), ("partkey", 2e5, 2e5), ("orderkey", 1.5e6, 6e6)];
/// How many days these lie from the ship date.
const NEAR_SHIP_DATE: [(&str, i128, i128); 2] = [("l_commitdate", -91, 89), ("l_receiptdate", 1, 30)];

pub struct Tables {
    pub(crate) warehouse: Warehouse,
    pub(crate) tables: Vec<Table>,
}

pub(crate) struct Table {
    pub rows: f64,
    pub rows_per_file: f64,
    pub columns: Vec<Column>,
    pub sample: RecordBatch,
    pub manifest_bytes: u64,
}

pub(crate) struct Column {
    pub name: String,
    pub distinct: f64,
    /// For each row.
    pub stored_bytes: f64,
    /// For a key that grows with the scale.
    greatest: Option<f64>,
}

impl Tables {
    pub async fn make(folder: &Path, scale: f64) -> Outcome<Self> {
        // Merge must run no stage itself, since there are no rows.
        let sizing = Sizing { small_bytes: 0, ..Sizing::default() };
        let memory_bytes = Some(FUNCTION_MEMORY_MB << 20);
        let options = Options { memory_bytes, auto_fanout: true, sizing, ..Options::default() };
        let warehouse = Warehouse::open(&folder.join("warehouse").display().to_string(), options).await?;
        write_samples(folder)?;
        for statement in mayfly_warehouse::split_script(&load_script(&folder.display().to_string()))? {
            run(&warehouse, statement).await?;
        }

        let catalog = Catalog::new(warehouse.store().clone(), false);
        let mut transaction = Transaction::begin(catalog.snapshot().await?, "made-up".into());
        let schema = transaction.schema("public").await?.ok_or("there is no schema")?;
        let mut tables = Vec::new();
        for (at, (name, _)) in TABLES.into_iter().enumerate() {
            let Some(Object::Table(stored)) = transaction.object(schema, name).await? else {
                return Err(format!("{name} was not made").into());
            };
            let sample = run(&warehouse, &format!("select * from {name}")).await?;
            let sample = concat_batches(&sample[0].schema(), &sample)?;
            let mut table = Table::at_scale(SHAPES[at], if at < 2 { 1.0 } else { scale }, sample)?;
            let files = table.files(&transaction.files(stored.id).await?, SHAPES[at].1);
            table.manifest_bytes = encode(&files)?.len() as u64;
            transaction.changes().truncate(stored.id);
            transaction.changes().append(stored.id, files);
            tables.push(table);
        }
        catalog.commit(&transaction.into_changes(), "COPY").await?;
        Ok(Self { warehouse, tables })
    }

    pub fn stored_bytes(&self) -> f64 {
        self.tables.iter().map(|table| table.rows * table.columns.iter().map(|it| it.stored_bytes).sum::<f64>()).sum()
    }

    /// The table and the place in it of the column with this name.
    pub(crate) fn find(&self, name: &str) -> Option<(usize, usize)> {
        let place = |table: &Table| table.columns.iter().position(|column| column.name == name);
        self.tables.iter().enumerate().find_map(|(at, table)| Some((at, place(table)?)))
    }
}

impl Table {
    fn at_scale((rows, sorted_by, bytes): (f64, usize, &[f64]), scale: f64, sample: RecordBatch) -> Outcome<Self> {
        let (rows, mut columns) = (rows * scale, Vec::new());
        for (at, field) in sample.schema().fields().iter().enumerate() {
            let key = KEYS.iter().find(|(ending, ..)| field.name().ends_with(ending));
            // Keys that lie in no order need more bits as they grow.
            let growth = key.filter(|_| at != sorted_by).map_or(0.0, |_| (scale / MEASURED_SCALE).log2() / 8.0);
            columns.push(Column {
                name: field.name().clone(),
                distinct: key.map_or(distinct_in(sample.column(at), rows)?, |(_, count, _)| count * scale),
                stored_bytes: bytes[at] + growth,
                greatest: key.map(|(.., greatest)| greatest * scale),
            });
        }
        let row_bytes: f64 = columns.iter().map(|column| column.stored_bytes).sum();
        let rows_per_file = (FILE_BYTES / row_bytes / ROWS_PER_GROUP).ceil() * ROWS_PER_GROUP;
        Ok(Self { rows, rows_per_file, columns, sample, manifest_bytes: 0 })
    }

    /// `sampled` are the sample's real files, whose zones hold for whatever does not grow with the scale.
    fn files(&self, sampled: &[Arc<DataFile>], sorted_by: usize) -> Vec<DataFile> {
        let mut pattern = sampled[0].columns.clone();
        for (at, (stored, column)) in pattern.iter_mut().zip(&self.columns).enumerate() {
            sampled.iter().for_each(|file| stored.zone.include(&file.columns[at].zone));
            stored.distinct = Some(sketch_of(column.distinct));
            if let Some(greatest) = column.greatest {
                stored.zone.bounds = Bounds::Int(1, greatest as i128);
            }
        }
        let file = |number: u64| {
            let first = number as f64 * self.rows_per_file;
            let (rows, mut columns) = (self.rows_per_file.min(self.rows - first), pattern.clone());
            if let Bounds::Int(least, most) = pattern[sorted_by].zone.bounds {
                let at = |row: f64| least + ((most - least + 1) as f64 * row / self.rows) as i128;
                let (from, to) = (at(first), at(first + rows).min(most));
                columns[sorted_by].zone.bounds = Bounds::Int(from, to);
                for (stored, column) in columns.iter_mut().zip(&self.columns) {
                    if let Some((_, before, after)) = NEAR_SHIP_DATE.iter().find(|(name, ..)| *name == column.name) {
                        stored.zone.bounds = Bounds::Int(from + before, to + after);
                    }
                }
            }
            for (stored, column) in columns.iter_mut().zip(&self.columns) {
                stored.stored_bytes = (column.stored_bytes * rows) as u64;
            }
            let group = |at: u32| ROWS_PER_GROUP.min(rows - f64::from(at) * ROWS_PER_GROUP) as u32;
            DataFile {
                key: sampled[0].key.replace(".parquet", &format!("{number:x}.parquet")),
                row_groups: (0..(rows / ROWS_PER_GROUP).ceil() as u32).map(group).collect(),
                tail: Span { offset: columns.iter().map(|column| column.stored_bytes).sum(), ..sampled[0].tail },
                columns,
                sketches: None,
                ..DataFile::clone(&sampled[0])
            }
        };
        (0..(self.rows / self.rows_per_file).ceil() as u64).map(file).collect()
    }
}

/// How many values a column of a table with `rows` has. If a sample seldom repeats them, they are taken to be unique.
pub(crate) fn distinct_in(sample: &ArrayRef, rows: f64) -> Outcome<f64> {
    let values = (0..sample.len()).map(|at| ScalarValue::try_from_array(sample, at));
    let seen = values.process_results(|values| values.unique().count())?;
    Ok(if 2 * seen > sample.len() { rows } else { seen as f64 })
}

/// A hash with one more leading zero counts for twice as many values.
fn sketch_of(count: f64) -> Distinct {
    let doublings = (count / 4096.0).log2().ceil().max(0.0) as u32;
    Distinct::of((0..count as u64 >> doublings).map(|number| checksum(&number.to_le_bytes()) >> doublings))
}

fn write_samples(folder: &Path) -> std::io::Result<()> {
    fn text(rows: impl Iterator<Item = impl Display>) -> String {
        rows.take(SAMPLE_ROWS).map(|row| format!("{row}\n")).collect()
    }
    let texts = [
        text(RegionGenerator::default().iter()),
        text(NationGenerator::default().iter()),
        text(SupplierGenerator::new(MEASURED_SCALE, 1, 1).iter()),
        text(CustomerGenerator::new(MEASURED_SCALE, 1, 1).iter()),
        text(PartGenerator::new(MEASURED_SCALE, 1, 1).iter()),
        text(PartSuppGenerator::new(MEASURED_SCALE, 1, 1).iter()),
        text(OrderGenerator::new(MEASURED_SCALE, 1, 1).iter()),
        text(LineItemGenerator::new(MEASURED_SCALE, 1, 1).iter()),
    ];
    for ((name, _), text) in TABLES.into_iter().zip(texts) {
        std::fs::create_dir(folder.join(name))?;
        std::fs::write(folder.join(name).join("sample.tbl"), text)?;
    }
    Ok(())
}

async fn run(warehouse: &Warehouse, sql: &str) -> Outcome<Vec<RecordBatch>> {
    let mut batches = Batches(Vec::new());
    warehouse.execute(&mut Session::default(), sql, &mut batches, &Progress::default()).await?;
    Ok(batches.0)
}

struct Batches(Vec<RecordBatch>);

#[async_trait]
impl RowSink for Batches {
    async fn rows(&mut self, rows: Rows) -> mayfly_catalog::Result<()> {
        let columns =
            rows.columns().iter().zip(rows.arrays()).map(|(column, array)| (&column.name, array.clone(), true));
        self.0.push(RecordBatch::try_from_iter_with_nullable(columns).map_err(mayfly_catalog::Error::internal)?);
        Ok(())
    }
}
