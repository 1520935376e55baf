//! COPY's plan node on its own: wherever a file is cut, each row is read once.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::collect_partitioned;
use datafusion::prelude::SessionConfig;
use mayfly_catalog::{Column, Error, Result, SqlState, SqlType, Store};
use mayfly_dialect::{IntoSql, Statement};
use mayfly_sources::{Access, CopyExec, Ledger, Listing, OnBad, Report, Target};
use rand::prelude::*;

use crate::command::Sandbox;

type Row = [String; 2];

async fn plan(file: &Path, options: &str, partitions: usize, local_files: bool) -> Result<CopyExec> {
    let statement = mayfly_dialect::parse(&format!("copy t from '{}' {options}", file.display()))?;
    let Statement::Copy(copy) = statement else { panic!("not a COPY") };
    let columns = [Column::new(1, "a", SqlType::Varchar(65535)), Column::new(2, "b", SqlType::Varchar(65535))];
    let access = Access::unconfined(Store::open("unused-warehouse").await?, local_files);
    let listing = Listing::find(&file.display().to_string(), &copy.authority, &access).await?;
    let on_bad = OnBad::Reject { limit: copy.max_error.unwrap_or(1) };
    Ok(CopyExec::over(listing, Target { on_bad, ..Target::new(columns.into()) }, copy.options)?
        .with_partitions(partitions))
}

/// The rows of each partition, read as a task would read them.
async fn read(exec: &CopyExec) -> Result<Vec<Vec<Row>>> {
    read_in(exec, SessionConfig::new()).await
}

/// Each partition as a task of its own. Gives the rows, the lines of the bad ones, and why the load has failed.
async fn load(exec: &CopyExec, partitions: usize) -> (Vec<Row>, Vec<u64>, Option<Error>) {
    let (mut rows, mut report) = (Vec::new(), Report::default());
    for partition in (0..partitions).rev() {
        let ledger = Arc::new(Ledger::default());
        let config = SessionConfig::new().with_extension(ledger.clone());
        rows.splice(..0, read_in(&exec.only(partition..partition + 1), config).await.unwrap().concat());
        report.include(ledger.report());
    }
    let outcome = report.outcome().unwrap();
    (rows, outcome.files[0].rejects.iter().map(|bad| bad.origin.line).collect(), outcome.failure)
}

async fn batches(exec: &CopyExec, config: SessionConfig) -> Result<Vec<Vec<RecordBatch>>> {
    let config = config.with_extension(Arc::new(Store::open("unused-warehouse").await?));
    let context = Arc::new(TaskContext::default().with_session_config(config));
    collect_partitioned(Arc::new(CopyExec::decode(&exec.encode()?)?), context).await.sql()
}

async fn read_in(exec: &CopyExec, config: SessionConfig) -> Result<Vec<Vec<Row>>> {
    let partitions = batches(exec, config).await?;
    let rows = |batch: RecordBatch| {
        (0..batch.num_rows())
            .map(move |row| [0, 1].map(|column| batch.column(column).as_string_view().value(row).to_owned()))
    };
    Ok(partitions.into_iter().map(|batches| batches.into_iter().flat_map(rows).collect()).collect())
}

/// Values that are mostly the characters which matter.
fn random_rows(random: &mut StdRng) -> Vec<Row> {
    let pieces = ["\"", "\"\"", "'", ",", "|", "\n", "\r\n", "\\", " ", "é", "plain text"];
    let count = random.random_range(2..=pieces.len());
    let pieces: Vec<_> = pieces.choose_multiple(random, count).copied().collect();
    let longest = *[3, 8, 400].choose(random).expect("a length");
    let (mut rows, mut bytes) = (Vec::new(), 0);
    while bytes < 20_000 {
        let row: Row = [0, 1].map(|_| {
            let length = random.random_range(0..longest);
            (0..length).map(|_| pieces[random.random_range(0..count)]).collect()
        });
        bytes += row[0].len() + row[1].len() + 2;
        rows.push(row);
    }
    rows
}

#[tokio::test]
async fn any_cuts_of_any_text_give_the_rows_that_were_written() {
    fn escaped(value: &str, special: &str) -> String {
        value.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
    }
    type Spell = fn(&str) -> String;
    let formats: [(&str, Spell); 4] = [
        ("csv delimiter '|'", |value| format!("\"{}\"", value.replace('"', "\"\""))),
        ("csv delimiter '|'", |value| match value.contains(['"', '|', '\n']) {
            true => format!("\"{}\"", value.replace('"', "\"\"")),
            false => value.to_owned(),
        }),
        ("escape", |value| escaped(value, "|\r\n\\")),
        ("removequotes escape", |value| format!("\"{}\"", escaped(value, "\"\\"))),
    ];
    let (sandbox, mut random) = (Sandbox::new(), StdRng::seed_from_u64(1));
    for case in 0..60 {
        let (rows, (options, spell)) = (random_rows(&mut random), formats[case % formats.len()]);
        let line_end = if random.random() { "\n" } else { "\r\n" };
        sandbox
            .write("a", rows.iter().map(|[a, b]| format!("{}|{}{line_end}", spell(a), spell(b))).collect::<String>());
        let header = *[0, 1, rows.len() / 2].choose(&mut random).unwrap();
        let options = format!("{options} ignoreheader {header}");
        let exec = plan(&sandbox.path("a"), &options, random.random_range(2..24), true).await.unwrap();
        assert!(read(&exec).await.unwrap().concat() == rows[header..], "case {case}: {options}");
    }
}

#[tokio::test]
async fn a_csv_file_is_shared_out_whether_or_not_it_has_quotes() {
    let sandbox = Sandbox::new();
    let long = "x".repeat(1000);
    // Without quotes, only the limit on a row's size shows that a cut is outside them.
    for (row, count) in [("a,\"b\nc\"\n".to_owned(), 4000), (format!("a,{long}\n"), 8000)] {
        sandbox.write("a", row.repeat(count));
        let exec = plan(&sandbox.path("a"), "csv", 4, true).await.unwrap();
        let sizes: Vec<_> = read(&exec).await.unwrap().iter().map(Vec::len).collect();
        assert!(sizes.iter().all(|size| size.abs_diff(count / 4) <= 2), "{sizes:?}");
        let only: Vec<_> = read(&exec.only(1..3)).await.unwrap().iter().map(Vec::len).collect();
        assert_eq!(only, [0, sizes[1], sizes[2], 0]);
    }
}

#[tokio::test]
async fn a_file_that_reads_well_both_ways_is_not_cut() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "\"\n\",\"\n\"\n".repeat(3000));
    let exec = plan(&sandbox.path("a"), "csv", 7, true).await.unwrap();
    assert!(read(&exec).await.unwrap().concat() == vec![["\n", "\n"]; 3000]);
}

#[tokio::test]
async fn a_stray_quote_is_reported_at_its_line_however_the_file_is_cut() {
    let sandbox = Sandbox::new();
    for bad in [1, 700, 1499, 2999] {
        let row = |line| if line == bad { "a,\"b\n" } else { "a,\"b\nc,d\"\n" };
        sandbox.write("a", (0..3000).map(row).collect::<String>());
        for partitions in [1, 2, 9] {
            let exec = plan(&sandbox.path("a"), "csv", partitions, true).await.unwrap();
            let error = load(&exec, partitions).await.2.unwrap();
            assert!(error.message.contains(&format!("line {}:", 2 * bad + 1)), "{bad}, {partitions}: {error}");
        }
    }
}

#[tokio::test]
async fn any_cuts_of_malformed_text_give_the_same_rows_and_the_same_bad_lines() {
    let formats = ["csv", "delimiter ',' removequotes", "delimiter ',' removequotes escape", "fixedwidth 'a:2,b:3'"];
    let pieces: [&[u8]; 9] = [b"\"", b"\",\"", b"\"\n\"", b"a,b\n", b"\n", b"\r\n", b"'", b"\\", b"\xe9"];
    let (sandbox, mut random) = (Sandbox::new(), StdRng::seed_from_u64(2));
    for case in 0..24 {
        let pieces: Vec<_> = pieces.choose_multiple(&mut random, 6).chain(&pieces[3..4]).collect();
        let noise =
            (0..5000).flat_map(|_| [b"c", &pieces.choose(&mut random).unwrap()[..]].concat().split_off(case % 2));
        sandbox.write(
            "a",
            b"a,b\n".repeat(1500).into_iter().chain(noise).chain(b"a,b\n".repeat(1500)).collect::<Vec<_>>(),
        );
        let options = format!("{} maxerror 100000", formats[case / 2 % formats.len()]);
        let partitions = random.random_range(5..16);
        let exec = plan(&sandbox.path("a"), &options, 1, true).await.unwrap();
        let (whole, cut) = (load(&exec, 1).await, load(&exec.with_partitions(partitions), partitions).await);
        assert!(whole == cut && !whole.1.is_empty() && whole.2.is_none(), "case {case}: {options}");
    }
}

#[tokio::test]
async fn without_a_ledger_the_first_bad_row_is_an_error_with_its_line() {
    let sandbox = Sandbox::new();
    sandbox.write("a", format!("title\n{}a\n", "a,\"b\nc\"\n".repeat(4000)));
    let exec = plan(&sandbox.path("a"), "csv ignoreheader 1 maxerror 9", 5, true).await.unwrap();
    assert!(read(&exec).await.unwrap_err().message.contains("line 8002:"));
}

#[tokio::test]
async fn rows_between_bad_ones_take_no_more_memory_than_others() {
    let (sandbox, good) = (Sandbox::new(), "some text that is not short");
    for bad in [&b"a"[..], b"a|\xff"] {
        sandbox.write("a", [format!("{good}|{good}\n").as_bytes(), bad, b"\n"].concat().repeat(2000));
        let exec = plan(&sandbox.path("a"), "ignoreallerrors", 1, true).await.unwrap();
        let config = SessionConfig::new().with_extension(Arc::new(Ledger::default()));
        let batches = batches(&exec, config).await.unwrap().concat();
        assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 2000);
        let bytes: usize = batches.iter().map(RecordBatch::get_array_memory_size).sum();
        assert!(bytes < 2 << 20, "{bytes}");
    }
}

#[tokio::test]
async fn a_file_that_changes_after_planning_is_an_error() {
    let sandbox = Sandbox::new();
    let exec = plan(&sandbox.write("a", "1|2\n").path("a"), "", 1, true).await.unwrap();
    std::fs::rename(sandbox.write("b", "3|4\n").path("b"), sandbox.path("a")).unwrap();
    assert_eq!(read(&exec).await.unwrap_err().state, SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE);
    std::fs::remove_file(sandbox.path("a")).unwrap();
    assert_eq!(read(&exec).await.unwrap_err().state, SqlState::UNDEFINED_FILE);
}

#[tokio::test]
async fn a_stack_reads_no_local_file() {
    let sandbox = Sandbox::new();
    let error = plan(&sandbox.write("a", "1|2\n").path("a"), "", 1, false).await.unwrap_err();
    assert_eq!(error.state, SqlState::INSUFFICIENT_PRIVILEGE);
}

#[tokio::test]
async fn any_cuts_of_json_give_the_records_that_were_written() {
    let (sandbox, mut random) = (Sandbox::new(), StdRng::seed_from_u64(11));
    let pieces = ["}{", "]", "[", "}", "{", "\"", "\\", "\n", " ", ":", ",", "k", "é"];
    for (is_pretty, between, is_shared) in
        [(false, "\n", true), (false, "", true), (true, "\r\n", true), (true, " ", true), (false, ",\n", false)]
    {
        let mut text = || (0..random.random_range(0..6)).map(|_| *pieces.choose(&mut random).unwrap()).collect();
        let rows: Vec<Row> = (0..600).map(|_| [text(), text()]).collect();
        let record = |[a, b]: &Row| {
            let record = serde_json::json!({"a": a, "more": [{"a": b}, [a], {a: b}], "b": b});
            if is_pretty { format!("{record:#}") } else { record.to_string() }
        };
        let records = rows.iter().map(record).collect::<Vec<_>>().join(between);
        sandbox.write("a.json", if is_shared { records } else { format!("[\n{records}\n]") });
        for partitions in [2, 37, 1500] {
            let exec = plan(&sandbox.path("a.json"), "json 'auto'", partitions, true).await.unwrap();
            let shares = read(&exec).await.unwrap();
            assert_eq!(shares.concat(), rows, "{between:?} in {partitions}");
            assert_eq!(shares[0].len() < rows.len(), is_shared, "{between:?} in {partitions}");
        }
    }
}
