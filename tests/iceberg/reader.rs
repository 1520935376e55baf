//! Comparing a table with what the real pyiceberg reads of it.

use std::process::Output;

use tempfile::TempDir;

use crate::harness::Db;
use crate::serve::python_with_arrow;

/// Runs read.py.
pub fn read(location: &str, folder: &TempDir, filters: &[&str]) -> Output {
    const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    let mut command = python_with_arrow();
    command.arg(format!("{ROOT}/tests/iceberg/read.py")).arg(location).arg(folder.path()).args(filters);
    command.env("AWS_EC2_METADATA_DISABLED", "true").output().unwrap()
}

/// Asserts that under each filter, which both must understand, pyiceberg finds at `location` the rows that we find in
/// `table`. Returns how many files it planned to read for each.
#[track_caller]
pub fn assert_same(db: &mut Db, location: &str, table: &str, filters: &[&str]) -> Vec<usize> {
    let folder = TempDir::new().unwrap();
    let planned = succeeded(read(location, &folder, filters));
    for (number, filter) in filters.iter().enumerate() {
        let ours = db.run(&format!("select * from {table} where {filter}"));
        let path = folder.path().join(format!("{number}.parquet"));
        let schema = parquet::arrow::arrow_reader::ArrowReaderBuilder::try_new(std::fs::File::open(&path).unwrap());
        let names: Vec<_> = schema.unwrap().schema().fields().iter().map(|field| field.name().clone()).collect();
        assert_eq!(names, ours.summary.columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>());
        // Loading its rows has them printed as ours are.
        let mut theirs = db.lines(&format!(
            "drop table if exists theirs; create table theirs (like {table});
             copy theirs from '{}' format parquet; select * from theirs",
            path.display()
        ));
        let mut ours = ours.lines();
        ours.sort();
        theirs.sort();
        assert_eq!(theirs, ours, "{filter}");
    }
    planned.lines().map(|line| line.parse().unwrap()).collect()
}

#[track_caller]
fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
