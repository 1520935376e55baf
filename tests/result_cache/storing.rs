//! Results in a folder, which processes share.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use super::{PAIRS, numbers};
use crate::command::Sandbox;
use crate::garbage::{collect, objects};

/// 160 KB of rows. A statement that fans out is always worth storing.
const LARGE: &str = "set fanout to 2; select a.n::bigint * 10 + b.n from t a, t b where a.n <= 2000 and b.n <= 10";

#[test]
fn another_process_finds_small_and_large_results() {
    let mut db = numbers();
    db.run("insert into t values (5000, 5)");
    for (sql, slots) in [(PAIRS, 1), (LARGE, 3)] {
        let (first, second) = (db.run(sql), db.other().caching().run(sql));
        assert!(second.summary.stats.result_cache_hit);
        assert_eq!((first.rows, objects(&db, "cache/").len()), (second.rows, slots));
    }
}

#[test]
fn a_new_result_takes_the_place_of_the_old() {
    let mut db = numbers();
    db.run(&format!("{PAIRS}; delete from t where k = 0; {PAIRS}"));
    let answer = db.other().caching().run(PAIRS);
    assert_eq!((answer.lines(), answer.summary.stats.result_cache_hit), (vec!["2000000".into()], true));
    assert_eq!(objects(&db, "cache/").len(), 1);
}

#[test]
fn temporary_and_uncommitted_rows_are_not_stored() {
    let mut db = numbers();
    assert!(db.hits(&format!("begin; delete from t where n = 1; {PAIRS}; {PAIRS}")));
    assert!(db.hits(&format!("rollback; create temp table t as select * from public.t; {PAIRS}; {PAIRS}")));
    assert_eq!(objects(&db, "cache/"), [""; 0]);
}

#[test]
fn a_damaged_object_is_a_miss_and_is_written_again() {
    let mut db = numbers();
    db.run(PAIRS);
    let path = db.location().join(&objects(&db, "cache/")[0]);
    let whole = fs::read(&path).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() - 60] ^= 1;
    for damaged in [&whole[..whole.len() / 2], &flipped, b""] {
        fs::write(&path, damaged).unwrap();
        let answer = db.other().caching().run(PAIRS);
        assert_eq!((answer.lines(), answer.summary.stats.result_cache_hit), (vec!["3000000".into()], false));
        assert!(db.other().caching().hits(PAIRS));
    }
}

#[test]
fn a_store_that_refuses_results_fails_no_query() {
    let mut db = numbers();
    fs::write(db.location().join("cache"), "someone's file").unwrap();
    assert_eq!(db.lines(PAIRS), ["3000000"]);
    assert_eq!([db.hits(PAIRS), db.other().caching().hits(PAIRS)], [true, false]);
}

#[test]
fn results_are_collected_after_a_day_or_with_history() {
    let mut db = numbers();
    db.run(PAIRS);
    let (old, foreign) = (objects(&db, "cache/").remove(0), "cache/small/notes.txt");
    for key in [&old, "cache/small/.staged1234", foreign] {
        let file = File::options().create(true).append(true).open(db.location().join(key)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(25 * 3600)).unwrap();
    }
    db.run(&format!("{PAIRS} and a.n > 1"));
    assert_eq!((collect(&db).objects, db.location().join(old).exists()), (2, false));
    db.run("drop table t; alter database dev set history retention 0 days");
    collect(&db);
    assert_eq!(objects(&db, "cache/"), [foreign]);
}

#[test]
fn the_command_has_it_on_and_shows_a_hit() {
    let sandbox = Sandbox::new();
    let first =
        sandbox.json(&format!("create table t as select n, 1 as k from generate_series(1, 2000) g(n); {PAIRS}"));
    let second = &sandbox.json(PAIRS)[0];
    assert_eq!((&first[1]["rows"], first[1]["stats"].get("result_cache_hit")), (&second["rows"], None));
    assert_eq!(second["stats"]["result_cache_hit"], true);
    assert!(sandbox.run(&["sql", "-c", PAIRS]).succeeded().contains(", from the result cache)"));
}
