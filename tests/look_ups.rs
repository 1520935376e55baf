//! Bloom filters and count-min sketches: how little a look-up reads, and that they never change a result.

use std::fs;
use std::path::PathBuf;

use itertools::Itertools;
use mayfly_warehouse::{Options, Request, Session, Stats, Step, Warehouse};
use rand::prelude::*;

use crate::harness::{Answer, Collected, Db, block_on, uncached};

#[test]
fn a_cold_look_up_among_a_thousand_inserts_reads_little_and_no_commit_reads_much() {
    let mut db = Db::new();
    db.run("create table t (n int, id bigint, name varchar(40))");
    let mut requests = Vec::new();
    for file in 0..1000 {
        // Files of very different sizes share packs.
        requests.push(
            counted(
                db.warehouse.metered(),
                Session::default(),
                &insert_ids(file * 1000, if file % 97 == 0 { 900 } else { 30 }),
            )
            .2,
        );
    }
    let (early, late) = (requests[..100].iter().sum::<u64>(), requests[900..].iter().sum::<u64>());
    assert!(late <= early && requests.iter().all(|count| *count <= 30), "{requests:?}");
    assert_looks_up_cheaply(&db, 1000, [5, 97_899, 511_029, 999_000]);

    let both = format!("select n from t where id = {} and name = md5('7001')", id_of(7001));
    assert_eq!(cold(&db, &both).0, ["7001"]);
    let neither = cold(&db, &format!("select n from t where id = {} and name = md5('8001')", id_of(7001)));
    assert_eq!((neither.0.len(), neither.1.files_scanned), (0, 0));
    let list = (0..50).map(|file| id_of(file * 20_000)).join(", ");
    let (rows, stats, _) =
        cold(&db, &format!("select count(*) from t where id in ({list}, null) or name = md5('1001')"));
    assert!(rows == ["51"] && stats.files_scanned <= 61, "{rows:?} {stats:?}");

    for sql in ["update t set name = 'found' where", "delete from t where"] {
        let answer = db.run(&format!("{sql} id = {}", id_of(300_007)));
        assert!(answer.summary.tag.ends_with(" 1") && answer.summary.stats.files_scanned <= 3, "{:?}", answer.summary);
    }
}

#[test]
fn a_cold_look_up_among_a_few_large_loads_reads_little() {
    let mut db = Db::new();
    load_a_thousand_files(&mut db);
    assert_looks_up_cheaply(&db, 1000, [0, 31_415, 99_999]);
}

#[test]
fn a_small_table_has_one_pack_to_ask() {
    let mut db = Db::new();
    db.run("create table t (n int, id bigint, name varchar(40))");
    for file in 0..23 {
        db.run(&insert_ids(file * 1000, 200));
    }
    let (_, _, without) = cold(&db, "select n from t where n < 0");
    let (_, stats, with) = cold(&db, "select n from t where id = 1000000000 and name = md5('none') limit 1");
    assert_eq!((stats.files_scanned, stats.files_pruned, with - without), (0, 23, 1));
}

#[test]
fn vacuum_gathers_the_packs_that_no_commit_has() {
    let mut db = Db::new();
    db.run("create temp table t (n int, id bigint, name varchar(40))");
    for file in 0..9 {
        db.run(&insert_ids(file * 1000, 50));
    }
    let requests = |db: &Db| {
        let warehouse = open(db.warehouse.store().location().to_owned()).metered();
        let (_, stats, requests) = counted(warehouse, db.session.clone(), "select n from t where id = 1000000000");
        assert_eq!(stats.files_pruned, 9);
        requests
    };
    let before = requests(&db);
    db.run("vacuum sort only t");
    assert_eq!(before - requests(&db), 8);
}

#[test]
fn a_limit_reads_the_files_with_most_matches_first_and_then_stops() {
    let mut db = Db::new();
    db.run("create table t (file int, n int, kind varchar(9), code int)");
    for file in 0..40 {
        let hits = if file == 29 { 150 } else { 1 };
        db.run(&format!(
            "insert into t select {file}, v, case when v <= {hits} then 'rare' else 'k' || v % 9 end,
                 case when v <= {hits} then 3 else v % 3 end from generate_series(1, 400) s(v)"
        ));
    }
    for filter in ["kind = 'rare'", "code = 3", "kind in ('rare', 'none')", "kind = 'rare' and n + 1 > 5"] {
        let answer = db.run(&format!("select file from t where {filter} limit 100"));
        assert_eq!((answer.lines(), answer.summary.stats.files_scanned), (vec!["29".to_owned(); 100], 1), "{filter}");
    }
    assert_eq!(db.run("select * from t limit 500").summary.stats.files_scanned, 2);
    let plan = db.lines("explain select * from t where code = 3 limit 5").join("\n");
    assert!(plan.contains("files_scanned<=40, files_pruned=0"), "{plan}");

    assert_eq!(db.lines("select v from generate_series(1, 99) s(v) where v > 50 limit 2"), ["51", "52"]);

    // Now the estimate is wrong.
    db.run("delete from t where file = 29 and n between 2 and 150");
    for fanout in [1, 3] {
        db.run(&format!("set fanout to {fanout}"));
        let answer = db.run("select count(*) from (select file from t where kind = 'rare' limit 100)");
        assert_eq!((answer.lines(), answer.summary.stats.files_scanned), (vec!["40".to_owned()], 40));
        assert_eq!(db.run("select file from t where code = 3 limit 7 offset 30").rows.len(), 7);
    }
}

#[test]
fn sketches_never_drop_a_row_that_matches() {
    let long = "m".repeat(60);
    let (long_a, long_b) = (format!("'{long}a'"), format!("'{long}b '"));
    // The first and the last value are in every file, so that zone maps rule out nothing.
    let kinds: [(&str, &[&str], &[&str]); 14] = [
        (
            "smallint",
            &["-32768", "-1", "0", "5", "7", "32767"],
            &["5::bigint", "5.0", "5.5", "'7'", "7::float8", "true"],
        ),
        (
            "int",
            &["-2147483648", "-1", "0", "1", "5", "2147483647"],
            &["5::smallint", "5000000000", "1e0", "'5'::text"],
        ),
        ("bigint", &["-9223372036854775808", "-1", "0", "5", "9223372036854775807"], &["5::smallint", "-1.00"]),
        ("decimal(9,2)", &["-9999999.99", "0", "0.01", "1.25", "5", "9999999.99"], &["5", "1.250", "1.25::float8"]),
        ("decimal(38,2)", &["-1e30", "0", "1.25", "184467440737095516.16", "1e30"], &["0", "1.250", "'1.25'"]),
        ("float8", &["'-Infinity'", "'-0'", "0", "0.5", "3", "'NaN'", "'Infinity'"], &["3", "0.5::real", "0", "-0.0"]),
        ("real", &["'-Infinity'", "'-0'", "0.1", "0.5", "3", "'Infinity'"], &["0", "0.1", "0.5::float8", "3::bigint"]),
        ("date", &["'0001-01-01'", "'1969-12-31'", "'2031-05-09'", "'9999-12-31'"], &["'2031-05-09'::timestamp"]),
        ("time", &["'00:00'", "'08:30'", "'12:00:00.000001'", "'23:59:59'"], &["'08:30:00'", "'09:30+01'::timetz"]),
        ("timestamp", &["'0001-01-01'", "'1970-01-01'", "'2031-05-09'", "'9999-12-31'"], &["'2031-05-09'::date"]),
        ("timestamptz", &["'0001-01-01'", "'2031-05-09 02:00+02'", "'1970-01-01'", "'9999-12-31'"], &["'2031-05-09'"]),
        (
            "varchar(99)",
            &["''", "'5'", "'a'", "'a  '", "'a\t'", &long_a, &long_b, "'é'"],
            &["5", "'a'::char(4)", "' '"],
        ),
        ("char(4)", &["''", "'a'", "'ab '", "'b'", "'zz'"], &["'a   '", "'ab'::varchar", "'b     '::text"]),
        ("varbyte(9)", &["''", "'a'", "'a '", "'ab'", "'zz'"], &["'a '", "'a'::varbyte"]),
    ];
    let (mut db, mut random, mut pruned) = (Db::new(), StdRng::seed_from_u64(11), 0);
    for (sql_type, values, others) in kinds {
        let values = values.iter().map(|value| format!("cast({value} as {sql_type})")).collect_vec();
        db.run(&format!("drop table if exists t; create table t (id int, v {sql_type}, w int)"));
        for file in 0..7 {
            let some = [&values[0], values.choose(&mut random).unwrap(), &values[values.len() - 1], "null"];
            let row = |(at, value)| format!("({file}{at}, {value}, {})", random.random_range(0..9) * 2);
            db.run(&format!("insert into t values {}", some.iter().enumerate().map(row).join(", ")));
        }
        let sought = values.iter().map(String::as_str).chain(others.iter().copied()).collect_vec();
        let mut filters = sought.iter().map(|value| format!("v = {value}")).collect_vec();
        let mut any = || sought[1..].choose(&mut random).unwrap();
        filters.extend([
            format!("v in ({}, {}, {}, {}, null)", any(), any(), any(), any()),
            format!("{} = v or w = 8", any()),
            format!("v = {} and w in (4, 6, 8)", any()),
            format!("not (v = {}) and v not in ({})", any(), any()),
            format!("v is not distinct from {}", any()),
        ]);
        // A filter that is only projected prunes nothing.
        let flags = db.run(&format!("select id, {} from t order by 1", filters.join(", "))).rows;
        for (at, filter) in filters.iter().enumerate() {
            let passing = flags.iter().filter(|row| row[at + 1].as_deref() == Some("t"));
            let limit = if at % 2 == 0 { "limit 99" } else { "" };
            let answer = db.run(&format!("select id from t where {filter} {limit}"));
            let found = answer.lines().into_iter().sorted_by_key(|id| id.parse::<u32>().unwrap()).collect_vec();
            assert_eq!(found, passing.map(|row| row[0].clone().unwrap()).collect_vec(), "{sql_type}: {filter}");
            pruned += answer.summary.stats.files_pruned;
        }
    }
    assert!(pruned > 300, "only {pruned} files were pruned");
}

#[test]
fn every_value_of_large_files_is_found_after_their_packs_are_merged() {
    let mut db = Db::new();
    db.run("create table t (n int, id bigint)");
    let mut first = 0;
    for rows in [140_000, 3, 60_000, 40_000, 700, 50_000, 60_000] {
        let last = first + rows - 1;
        db.run(&format!("set fanout to 1; insert into t select v, {ID} from generate_series({first}, {last}) s(v)"));
        first += rows;
    }
    let mut random = StdRng::seed_from_u64(3);
    for n in (0..150).map(|_| random.random_range(0..first)).chain([140_001]) {
        let plan = db.lines(&format!("explain select n from t where id = {}", id_of(n))).join("\n");
        assert!(plan.contains("files_scanned=1,"), "{n}: {plan}");
    }
}

#[test]
fn borrowed_files_bring_their_sketches() {
    let mut db = Db::new();
    db.run("create table t (n int, id bigint, name varchar(40)); create table u (id bigint, name varchar(40), n int)");
    for file in 0..6 {
        db.run(&insert_ids(file * 1000, 50));
    }
    db.run("delete from t where n < 1000; alter table u append from t");
    db.run(&format!("insert into u select {ID}, md5(v::text), v from generate_series(9000, 9050) s(v)"));
    db.run("alter table u rename column id to key; alter table u add column id bigint default 77");
    db.run("create table c clone u; drop table u");
    for n in [1007, 5049, 9001] {
        let answer = db.run(&format!("select n from c where key = {} and id = 77", id_of(n)));
        assert_eq!((answer.lines(), answer.summary.stats.files_scanned), (vec![n.to_string()], 1));
    }
}

#[test]
fn a_damaged_or_missing_pack_costs_time_and_no_rows() {
    let mut db = Db::new();
    db.run("create table t (n int, id bigint, name varchar(40))");
    for file in 0..3 {
        db.run(&insert_ids(file * 1000, 50));
    }
    let entries = |folder: PathBuf| folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let packs = entries(db.location().join("data")).flat_map(entries);
    let packs = packs.filter(|path| path.extension().is_some_and(|extension| extension == "sketches"));
    let pack = packs.max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    let sql = format!("select n from t where id = {}", id_of(1007));
    let opened = |db: &Db| {
        let (rows, stats, _) = cold(db, &sql);
        assert_eq!(rows, ["1007"]);
        stats.files_scanned
    };
    assert_eq!(opened(&db), 1);
    let length = pack.metadata().unwrap().len() as usize;
    for damaged in [vec![0; length], vec![0; 9]] {
        fs::write(&pack, damaged).unwrap();
        assert_eq!(opened(&db), 3);
    }
    fs::remove_file(&pack).unwrap();
    db.run(&format!("{}; {}", insert_ids(3000, 50), insert_ids(4000, 50)));
    assert_eq!(opened(&db), 3);
}

/// Makes the table `t` of 100,000 rows.
pub fn load_a_thousand_files(db: &mut Db) {
    db.run("create table t (n int, id bigint, name varchar(40))");
    for load in 0..4 {
        let path = db.scratch().join(format!("load{load}.csv"));
        let rows = (load * 25_000..(load + 1) * 25_000).map(|n| format!("{n},{},{n:032}\n", id_of(n)));
        fs::write(&path, rows.collect::<String>()).unwrap();
        db.run(&format!("set fanout to 250; copy t from '{}' csv", path.display()));
    }
}

/// Spreads `v` over 31 bits, with no value twice.
const ID: &str = "(v + 1)::bigint * (v + 1) % 2147483647 * 950706376 % 2147483647";

fn id_of(n: u64) -> u64 {
    (n + 1) * (n + 1) % 2_147_483_647 * 950_706_376 % 2_147_483_647
}

fn insert_ids(first: u64, rows: u64) -> String {
    format!("insert into t select v, {ID}, md5(v::text) from generate_series({first}, {}) s(v)", first + rows - 1)
}

#[track_caller]
pub fn assert_looks_up_cheaply<const N: usize>(db: &Db, files: u64, rows: [u64; N]) {
    for n in rows {
        let (found, stats, requests) = cold(db, &format!("select n, name from t where id = {}", id_of(n)));
        assert!(found.len() == 1 && found[0].starts_with(&format!("{n}|")), "{n}: {found:?}");
        assert_eq!(stats.files_scanned + stats.files_pruned, files);
        assert!(stats.files_scanned * 100 <= files && requests <= 40, "{n}: {requests} requests, {stats:?}");
    }
}

/// The rows, the counts and the requests of a process that opens the warehouse for this one query.
fn cold(db: &Db, sql: &str) -> (Vec<String>, Stats, u64) {
    counted(open(db.warehouse.store().location().to_owned()), uncached(), sql)
}

pub fn open(location: String) -> Warehouse {
    block_on(async move { Warehouse::open(&location, Options::default()).await.unwrap() })
}

fn counted(warehouse: Warehouse, mut session: Session, sql: &str) -> (Vec<String>, Stats, u64) {
    let request = Request { id: format!("{:032x}", rand::random::<u128>()), base: None, sql: sql.to_owned() };
    block_on(async move {
        let mut rows = Collected::default();
        let step = warehouse.plan(&mut session, &request, &mut rows).await.unwrap();
        let Step::Done(summary) = step else { panic!("it fanned out") };
        let (stats, requests) = (summary.stats, warehouse.store().requests());
        (Answer { summary, rows: rows.0 }.lines(), stats, requests.gets + requests.puts)
    })
}
