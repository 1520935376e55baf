//! What each kind of write does to buckets.

use itertools::Itertools;
use mayfly_warehouse::Options;

use super::{buckets, db, files, numbers, shuffles};
use crate::harness::Db;

#[test]
fn a_load_gets_more_buckets_the_larger_it_is() {
    let mut db = db();
    for (rows, expected) in [(49, "1x0"), (50, "2x1"), (399, "4x2"), (400, "8x3"), (20_000, "16x4")] {
        db.run(&format!("create table t{rows} distkey (n) sortkey (n) as select n from {}", numbers(1, rows)));
        assert_eq!(buckets(&db, &format!("t{rows}")), expected);
    }
    db.run("create table even diststyle even as select * from t400; create table few distkey (n) as select * from t20000 where n % 1000 = 0");
    assert!([files(&db, "even"), files(&db, "few")].concat().iter().all(|file| file.bucket.is_none()));

    let path = db.scratch().join("rows.csv");
    std::fs::write(&path, (0..200).map(|n| format!("{n}\n")).join("")).unwrap();
    db.run(&format!("create table copied (n int distkey); copy copied from '{}'", path.display()));
    assert_eq!(buckets(&db, "copied"), "4x2");
}

#[test]
fn with_the_usual_sizes_a_million_rows_make_two_sorted_buckets() {
    let mut db = Db::new();
    let load = |rows| format!("select n::int as k, (n / 1000)::int as day from {}", numbers(1, rows));
    db.run(&format!("create table t distkey (k) sortkey (day) as {}", load(1_100_000)));
    db.run(&format!("insert into t {}", load(1000)));
    assert_eq!(buckets(&db, "t"), "1x0 2x1");
    let answer = db.run("select count(*) from t where day = 400");
    assert_eq!((answer.lines(), answer.summary.stats.rows_scanned), (vec!["1000".into()], 2 * 131_072));
    assert_eq!(db.lines("select unsorted from svv_table_info"), ["0.00"]);
}

#[test]
fn a_load_with_little_memory_fills_fewer_buckets_at_once() {
    let db = db();
    let bucketing = mayfly_warehouse::Bucketing { least_rows: 25 };
    // An eighth of it has room for two files of 24 MB.
    let mut db = db.reopen(Options { bucketing, memory_bytes: Some(512 << 20), ..Options::default() });
    db.run(&format!("create table t distkey (n) sortkey (n) as select n from {}", numbers(1, 2000)));
    assert_eq!(buckets(&db, "t"), "2x1");
    db.run("vacuum t");
    assert_eq!(buckets(&db, "t"), "16x4");
}

#[test]
fn the_buckets_of_values_never_change() {
    use twox_hash::XxHash3_64;
    let mut db = db();
    let cases: [(&str, &str, Option<&[u8]>); 5] = [
        ("int", "7", Some(&7i128.to_le_bytes())),
        ("decimal(9, 3)", "70.5", Some(&705i128.to_le_bytes())),
        ("varchar(9)", "'Éa  '", Some("Éa".as_bytes())),
        ("varchar(9) collate case_insensitive", "'ÉA '", Some("éa".as_bytes())),
        ("date", "null", None),
    ];
    for (number, (declared, value, bytes)) in cases.into_iter().enumerate() {
        db.run(&format!(
            "create table t{number} (k {declared} distkey); insert into t{number} select {value} from {}",
            numbers(1, 1600)
        ));
        let hash = bytes.map_or(0, |bytes| XxHash3_64::oneshot_with_seed(0x4d61_7966_6c79, bytes));
        let found =
            files(&db, &format!("t{number}")).iter().map(|it| it.bucket.map(|it| (it.bits, it.prefix))).collect_vec();
        assert_eq!(found, [Some((4, (hash >> 60) as u16))], "{declared}");
    }
}

#[test]
fn vacuum_buckets_small_loads_once_they_are_enough() {
    for (layout, fanout) in [("", 1), ("sortkey (v)", 1), ("", 3), ("sortkey (v)", 3)] {
        let mut db = with_witness();
        db.run(&format!("create table t (k int distkey, v int) {layout}"));
        for load in 0..12 {
            db.run(&format!("insert into t select n, n % 7 from {}", numbers(40 * load, 40 * load + 39)));
        }
        assert_eq!(buckets(&db, "t"), "12x0");
        db.run(&format!("set fanout to {fanout}; vacuum t"));
        assert_eq!(buckets(&db, "t"), "8x3");
        assert_joins(&mut db, "t", 480);

        let before = files(&db, "t");
        db.run("insert into t values (480, 1); insert into t values (481, 1); vacuum t");
        assert_eq!((buckets(&db, "t"), &files(&db, "t")[..8]), ("1x0 8x3".into(), &before[..]));
        db.run("delete t where k >= 40; vacuum t");
        assert!(files(&db, "t").len() <= 3, "{}", buckets(&db, "t"));
        assert_joins(&mut db, "t", 40);
    }
}

#[test]
fn bucketing_keeps_the_order_in_which_rows_were_loaded() {
    let mut db = db();
    db.run("create table t (k int distkey, v int)");
    for load in 0..5 {
        db.run(&format!("insert into t select n % 20, n from {}", numbers(40 * load, 40 * load + 39)));
    }
    db.run("vacuum t");
    assert_eq!(db.lines("select v from t where k = 3"), (0..10).map(|at| (3 + 20 * at).to_string()).collect_vec());
}

#[test]
fn every_write_keeps_or_drops_a_files_bucket() {
    let mut db = with_witness();
    db.run(&format!("create table t distkey (k) as select n::int as k, (999 - n)::int as v from {}", numbers(0, 999)));
    let mut after = |sql: &str, table: &str, rows: usize| {
        db.run(sql);
        assert_joins(&mut db, table, rows);
        buckets(&db, table)
    };
    // How many buckets the new rows get depends on the cores that share them.
    let updated = after("update t set k = 999 - k where k < 100 or k >= 900", "t", 1000);
    assert!(updated.ends_with(" 8x3"), "{updated}");
    assert_eq!(after("alter table t alter column k type bigint", "t", 1000), "8x3");
    assert_eq!(after("alter table t alter distkey v", "t", 1000), "8x3");
    assert_eq!(files(&db, "t")[0].bucket.unwrap().column_id, 2);

    // The same name with another id, and the same id with another name.
    db.run("create table u (v int distkey, k bigint); create table w (v int, k bigint distkey)");
    db.run("alter table u append from t");
    assert!(files(&db, "u").iter().all(|file| file.bucket.unwrap().column_id == 1));
    assert_eq!(shuffles(&mut db, "select k from u join witness on v = n", 4), 0);
    db.run("alter table w append from u");
    assert_joins(&mut db, "w", 1000);
    db.run("vacuum w");
    assert!(files(&db, "w").iter().all(|file| file.bucket.unwrap().column_id == 2));

    db.run(&format!("create table more distkey (k) as select n as k, 0 as v from {}", numbers(900, 1099)));
    db.run("set fanout to 3; merge into w using more on w.k = more.k when matched then update set v = -1 when not matched then insert values (more.v, more.k)");
    assert_joins(&mut db, "w", 1100);
    db.run("alter table w alter diststyle even; delete w where k = 5; vacuum w to 100 percent; alter table w alter distkey k");
    assert_joins(&mut db, "w", 1099);
}

#[test]
fn files_that_were_hashed_for_another_collation_count_as_unbucketed() {
    let mut db = db();
    let rows = format!("select 'K' || n from {}", numbers(1, 400));
    db.run("create table exact (k varchar(9) distkey); create table a (k varchar(9) collate case_insensitive distkey)");
    db.run(&format!(
        "insert into exact {rows}; alter table a append from exact; create table b (like a); insert into b {rows}"
    ));
    assert_eq!(shuffles(&mut db, "select count(*) from a join b on a.k = b.k", 4), 0);
    assert_eq!(
        db.lines("select k from a where collate(k, 'cs') = 'K7' union all select k from b where k = 'k7'"),
        ["K7"; 2]
    );
}

#[test]
fn a_look_up_opens_only_its_bucket() {
    let mut db = db();
    db.run(&format!("create table t distkey (k) as select (n / 4.0)::decimal(9, 2) as k from {}", numbers(0, 399)));
    for key in ["0", "2.5", "10", "77.25"] {
        let answer = db.run(&format!("select count(*) from t where k = {key}"));
        assert_eq!((answer.lines(), answer.summary.stats.files_scanned), (vec!["1".into()], 1));
    }
    assert_eq!(db.lines("select count(*) from t where k in (1, 2, 3.5) or k > 99"), ["6"]);
}

fn with_witness() -> Db {
    let mut db = db();
    db.run(&format!("create table witness distkey (n) as select n from {}", numbers(0, 1999)));
    db
}

/// A file under a wrong bucket would lose rows in a join with no shuffle.
#[track_caller]
fn assert_joins(db: &mut Db, table: &str, rows: usize) {
    let sql = format!("select count(*) from {table} join witness on k = n");
    shuffles(db, &sql, 16);
    assert_eq!(db.lines(&sql), [rows.to_string()]);
}
