//! The fused scan against DataFusion's operators, at each instruction set that this machine has.

mod queries;
mod tables;

use mayfly_kernels::InstructionSet;
use mayfly_warehouse::Options;
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::harness::{Answer, Db};

const TABLES: u64 = 6;
const QUERIES_PER_TABLE: usize = 30;

#[test]
fn random_queries_give_the_rows_and_errors_of_datafusions_operators() {
    // MAYFLY_TEST_SEED=N tries other tables and queries.
    let first = std::env::var("MAYFLY_TEST_SEED").map_or(0, |seed| seed.parse().unwrap()) * TABLES;
    let (mut all, mut by_kernels_alone, mut with_declines, mut failing) = (0, 0, 0, 0);
    for seed in first..first + TABLES {
        let mut random = StdRng::seed_from_u64(seed);
        let mut plain = Db::new();
        tables::load_random(&mut plain, &mut random);
        if seed % 2 == 1 {
            plain.run("delete from t where a % 3 = 0 or flag and b % 2 = 0");
        }
        if seed % 3 == 2 {
            for column in ["word varchar(40) default 'MAIL '", "y float8 default 1.5", "closed date", "code char(30)"] {
                let name = column.split(' ').next().unwrap();
                plain.run(&format!("alter table t drop column {name}; alter table t add column {column}"));
            }
        }
        let mut fused = at_each_instruction_set(&plain);
        plain.run("set enable_fused_scan to off");
        for _ in 0..QUERIES_PER_TABLE {
            let sql = queries::random(&mut random);
            let expected = plain.try_run(&sql);
            for (set, db) in &mut fused {
                let before = db.warehouse.fused_counts();
                let context = format!("seed {seed}, {set}: {sql}");
                match (db.try_run(&sql), &expected) {
                    (Ok(actual), Ok(expected)) => assert_same_rows(&actual, expected, &context),
                    // Which of several faults is met first is not fixed.
                    (Err(actual), Err(expected)) => {
                        assert!(
                            [&actual, expected].iter().all(|e| e.to_string().starts_with("ERROR 22")),
                            "{actual}\n{context}"
                        );
                        failing += 1;
                    }
                    (actual, _) => panic!("fused: {:?}\nplain: {:?}\n{context}", actual.err(), expected.as_ref().err()),
                }
                let after = db.warehouse.fused_counts();
                all += 1;
                by_kernels_alone += usize::from(after.fused > before.fused && after.declined == before.declined);
                with_declines += usize::from(after.fused > before.fused && after.declined > before.declined);
            }
        }
        assert_eq!(plain.warehouse.fused_counts().fused, 0);
    }
    println!("{all} runs: {by_kernels_alone} by the kernels alone, {with_declines} in part, {failing} errors");
    assert!(2 * by_kernels_alone > all, "the kernels alone ran only {by_kernels_alone} of {all}");
    assert!(with_declines > 0 && failing > 0, "no query mixed both paths, or none failed");
}

#[test]
fn random_filters_keep_the_rows_that_datafusions_operators_do() {
    for seed in 0..3 {
        let (mut random, mut plain) = (StdRng::seed_from_u64(seed), Db::new());
        tables::load_random(&mut plain, &mut random);
        if seed > 0 {
            plain.run("delete from t where a % 3 = 0; alter table t drop column word");
            plain.run("alter table t add column word varchar(40) default 'MAIL '");
        }
        let mut fused = plain.reopen(Options::default());
        plain.run("set enable_result_cache_for_session to off; set enable_fused_scan to off");
        for _ in 0..QUERIES_PER_TABLE {
            let sql = queries::random_rows(&mut random);
            // A filter may be spared a row for which it would fail.
            if let Ok(expected) = plain.try_run(&sql) {
                assert_eq!(fused.lines(&sql), expected.lines(), "seed {seed}: {sql}");
            }
        }
    }
}

#[test]
fn a_fault_counts_only_in_a_row_that_needs_the_result() {
    let mut db = Db::new();
    db.run("create table t (n int, d int); insert into t values (2000000000, 0), (6, 2), (null, 0), (9, 3)");
    assert_eq!(fused_lines(&mut db, "select sum(n / d) from t where d <> 0"), ["6"]);
    assert_eq!(fused_lines(&mut db, "select sum(case when d = 0 then 1 else n / d end) from t"), ["8"]);
    assert_eq!(fused_lines(&mut db, "select sum(n / nullif(d, 0)) from t"), ["6"]);
    assert_eq!(fused_lines(&mut db, "select max(n + n) from t where d > 0"), ["18"]);
    assert!(db.error("select sum(n / d) from t").to_string().starts_with("ERROR 22012"));
    assert!(db.error("select max(n + n) from t").to_string().starts_with("ERROR 22003"));
}

#[test]
fn explain_shows_the_fused_scan_unless_it_is_off() {
    let mut db = Db::new();
    db.run("create table t (n int); insert into t values (1), (2); insert into t values (8), (9)");
    let explain = |db: &mut Db| db.lines("explain select sum(n) from t where n > 8").join("\n");
    assert!(
        explain(&mut db).contains("FusedScan: public.t, columns=[n], files_scanned=1, files_pruned=1"),
        "{}",
        explain(&mut db)
    );
    let stats = db.run("select sum(n) from t where n > 8").summary.stats;
    assert_eq!((stats.files_scanned, stats.files_pruned, stats.rows_scanned), (1, 1, 2));
    db.run("set enable_fused_scan to off");
    assert!(!explain(&mut db).contains("FusedScan"));
    assert_eq!(db.run("select sum(n) from t where n > 8").summary.stats.bytes_scanned, stats.bytes_scanned);
}

/// Chunks this large outgrow their dictionaries, and their groups outgrow a small memory limit.
#[test]
fn large_row_groups_with_many_groups_stay_right_in_little_memory() {
    let mut plain = Db::new();
    tables::load_large(&mut plain);
    let mut fused = plain.reopen(Options { memory_bytes: Some(SMALL_MEMORY_BYTES), ..Options::default() });
    plain.run("set enable_fused_scan to off");
    let grouped = |keys: &str| {
        let groups = format!("select count(*) c, sum(n) s, min(wide) w, max(tag) t from large group by {keys}");
        format!("select count(*), sum(c * c), sum(s % 1000), sum(w % 1000), min(t) from ({groups})")
    };
    let totals = "select sum(n), sum(wide / 7), max(money), min(f), count(word) from large where word not like '%77%'";
    for sql in [totals.to_owned(), grouped("n"), grouped("wide"), grouped("upper(word)"), grouped("f, wide % 3, tag")] {
        assert_eq!(fused_lines(&mut fused, &sql), plain.lines(&sql), "{sql}");
        assert!((1..=SMALL_MEMORY_BYTES / 4).contains(&fused.warehouse.fused_counts().cached_bytes));
    }
    assert!(!fused.lines(&format!("explain {}", grouped("word"))).concat().contains("FusedScan"));
    assert_eq!(fused.lines(&grouped("word")), plain.lines(&grouped("word")));
    fused.run("set fanout to 3");
    assert_eq!(fused_lines(&mut fused, &grouped("n % 5000")), plain.lines(&grouped("n % 5000")));
}

const SMALL_MEMORY_BYTES: u64 = 128 << 20;

fn at_each_instruction_set(db: &Db) -> Vec<(InstructionSet, Db)> {
    let open = |set| (set, db.reopen(Options { instruction_set: set, ..Options::default() }));
    InstructionSet::available().into_iter().map(open).collect()
}

/// The answer to a query that the kernels must run alone.
#[track_caller]
fn fused_lines(db: &mut Db, sql: &str) -> Vec<String> {
    let before = db.warehouse.fused_counts();
    let lines = db.lines(sql);
    let after = db.warehouse.fused_counts();
    assert!(after.fused > before.fused && after.declined == before.declined, "{before:?}, then {after:?}: {sql}");
    lines
}

/// Cells must be equal as text, but for the sign of a zero, and for the last digits of the columns named `inexact`.
fn assert_same_rows(actual: &Answer, expected: &Answer, context: &str) {
    assert_eq!(actual.rows.len(), expected.rows.len(), "{context}");
    for (actual_row, expected_row) in actual.rows.iter().zip(&expected.rows) {
        for ((a, b), column) in actual_row.iter().zip(expected_row).zip(&expected.summary.columns) {
            let numbers = [a, b].map(|cell| cell.as_ref().and_then(|text| text.parse::<f64>().ok()));
            let close = match numbers {
                [Some(a), Some(b)] if column.name == "inexact" => (a - b).abs() <= 1e-9 * b.abs(),
                _ => numbers == [Some(0.0); 2],
            };
            assert!(a == b || close, "fused {actual_row:?}\nplain {expected_row:?}\n{context}");
        }
    }
}
