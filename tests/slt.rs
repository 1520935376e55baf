//! Runs each file of `tests/sql` on a new warehouse. `SLT=name` in the environment picks files by name.
//!
//! Cells are separated by spaces. A null is `NULL` and an empty string `(empty)`. `statement error (22003)` expects a
//! SQLSTATE; a pattern without parentheses is matched against `ERROR 22003: message`.
//!
//! A statement must also return the columns with which it is described.

use std::path::Path;

use mayfly_catalog::Error;
use mayfly_warehouse::split_script;
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};

use crate::harness::Db;

#[test]
fn sql_files_pass_in_one_task() {
    run_files("auto");
}

#[test]
fn sql_files_pass_fanned_out() {
    run_files("3");
}

fn run_files(fanout: &str) {
    let wanted = std::env::var("SLT").unwrap_or_default();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/sql");
    let mut files: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| {
        file.extension().is_some_and(|end| end == "slt")
            && file.file_name().unwrap().to_string_lossy().contains(&wanted)
    });
    assert!(!files.is_empty(), "no file in tests/sql matches {wanted:?}");
    let mut failures = Vec::new();
    for file in files {
        let mut runner = Runner::new(|| {
            let mut db = Db::new().caching();
            db.run(&format!("set fanout to {fanout}"));
            std::future::ready(Ok(db))
        });
        for record in sqllogictest::parse_file(&file).unwrap() {
            failures.extend(runner.run(record).err().map(|failure| failure.display(false).to_string()));
        }
    }
    assert!(failures.is_empty(), "{} records failed:\n{}", failures.len(), failures.join("\n"));
}

impl DB for Db {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let described = self.describe(sql, &[]);
        let answer = self.try_run(sql)?;
        if split_script(sql)?.len() == 1 {
            assert_eq!(described.map(|it| it.columns), Ok(answer.summary.columns.clone()), "described: {sql}");
        }
        if answer.summary.columns.is_empty() {
            let count = answer.summary.tag.rsplit(' ').next().and_then(|count| count.parse().ok());
            return Ok(DBOutput::StatementComplete(count.unwrap_or(0)));
        }
        let cell = |cell: Option<String>| match cell {
            None => "NULL".to_owned(),
            Some(text) if text.is_empty() => "(empty)".to_owned(),
            Some(text) => text,
        };
        let types = vec![DefaultColumnType::Any; answer.summary.columns.len()];
        Ok(DBOutput::Rows {
            types,
            rows: answer.rows.into_iter().map(|row| row.into_iter().map(cell).collect()).collect(),
        })
    }

    fn error_sql_state(error: &Error) -> Option<String> {
        Some(error.state.to_string())
    }
}
