//! Delete bitmaps: how they are written, and how both scans read them.

use std::fs;

use mayfly_catalog::SqlState;
use mayfly_warehouse::Options;
use roaring::RoaringBitmap;

use super::{files, sizes};
use crate::harness::Db;

fn three_files() -> Db {
    let mut db = Db::new();
    db.run("create table t (k int, v int)");
    for first in [0, 10, 20] {
        db.run(&format!("insert into t select i, i from generate_series({first}, {first} + 9) g(i)"));
    }
    db
}

#[test]
fn a_delete_opens_only_the_files_that_may_match_and_writes_a_roaring_bitmap() {
    let mut db = three_files();
    let stats = db.run("delete from t where k in (12, 13)").summary.stats;
    assert_eq!((stats.files_scanned, stats.files_pruned), (1, 2));
    db.run("delete from t where k = 17");
    let deletes = files(&db, "t")[1].deletes.clone().unwrap();
    let stored = RoaringBitmap::deserialize_from(fs::File::open(db.location().join(deletes.key)).unwrap()).unwrap();
    assert_eq!(stored.iter().collect::<Vec<_>>(), [2, 3, 7]);
}

#[test]
fn a_file_leaves_the_table_with_its_last_row() {
    let mut db = three_files();
    db.run("delete from t where k < 5");
    assert_eq!(db.run("update t set v = 0 where k < 12").summary.tag, "UPDATE 7");
    assert_eq!(sizes(&db, "t"), [(7, 0), (10, 0), (10, 2)]);
}

#[test]
fn a_write_commits_once_however_many_tasks_it_has_and_not_at_all_if_it_changes_nothing() {
    let mut db = three_files();
    let before = db.version();
    db.run("set fanout to 3; delete from t where v < 0; update t set v = 1 where k + v < 0");
    db.run("explain delete from t; explain update t set v = 1");
    assert_eq!(db.version(), before);
    for (sql, count) in [
        "update t set v = v + 1 where k % 2 = 0",
        "merge into t using t s on t.k = s.k + 1 when matched then update set v = s.v",
        "delete from t where k % 3 = 0",
    ]
    .into_iter()
    .zip(1..)
    {
        let plan = db.lines(&format!("explain {sql}")).join("\n");
        assert!(plan.contains("tasks=3") && plan.contains("Delete"), "{plan}");
        assert!(db.run(sql).summary.stats.tasks >= 3);
        assert_eq!(db.version(), before + count);
    }
}

#[test]
fn positions_hold_across_row_groups_and_tasks_and_the_scan_stays_fused() {
    let mut db = Db::new();
    db.run("create table t sortkey (k) as select i as k, i % 7 as v from generate_series(0, 399999) g(i)");
    assert_eq!(files(&db, "t")[0].row_groups.len(), 4);
    let mut rows: Vec<(i64, i64)> = (0..400_000).map(|k| (k, k % 7)).collect();
    let check = |db: &mut Db, rows: &[(i64, i64)]| {
        let (count, sum) = (rows.len(), rows.iter().map(|(k, v)| k * (v + 1)).sum::<i64>());
        let expected = format!("{count}|{sum}|{}", rows.iter().map(|row| row.0).max().unwrap());
        for fused in [true, false] {
            let before = db.warehouse.fused_counts();
            let sql = format!("set enable_fused_scan to {fused}; select count(*), sum(k * (v + 1)), max(k) from t");
            assert_eq!(db.lines(&sql), [expected.as_str()]);
            let after = db.warehouse.fused_counts();
            assert_eq!((after.fused > before.fused, after.declined), (fused, 0));
        }
    };
    // This also fills the column cache.
    check(&mut db, &rows);
    db.run("set fanout to 3; delete from t where k between 131070 and 262145 or k % 1000 = 999");
    rows.retain(|(k, _)| !(131_070..=262_145).contains(k) && k % 1000 != 999);
    check(&mut db, &rows);
    assert_eq!(db.run("select sum(v) from t").summary.stats.rows_scanned, 400_000 - 131_072);

    db.run("set fanout to auto; update t set v = 9 where k > 393000 and k % 2 = 0");
    rows.iter_mut().filter(|(k, _)| *k > 393_000 && k % 2 == 0).for_each(|row| row.1 = 9);
    check(&mut db, &rows);

    db.run("begin; delete from t where k > 5");
    check(&mut db, &rows[..6]);
    db.run("rollback");
    check(&mut db, &rows);
}

#[test]
fn an_added_column_prunes_by_its_initial_value_and_stays_fused() {
    let mut db = three_files();
    db.run("alter table t add column n int default 5; alter table t add column s varchar(4) default 'a '");
    db.run("alter table t add column z date; insert into t values (0, 0, 6, 'b', '2020-01-01')");
    for (condition, count, scanned) in
        [("n = 5", 30, 3), ("n > 5", 1, 1), ("s = 'a'", 30, 3), ("z is null", 30, 3), ("z is not null", 1, 1)]
    {
        let answer = db.run(&format!("select count(*) from t where {condition}"));
        assert_eq!((answer.lines(), answer.summary.stats.files_scanned), (vec![count.to_string()], scanned));
    }
    assert_eq!(db.lines("select n, count(z), sum(n) from t group by n, z order by n"), ["5|0|150", "6|1|6"]);
    let counts = db.warehouse.fused_counts();
    assert!(counts.fused > 0 && counts.declined == 0, "{counts:?}");
}

#[test]
fn a_damaged_or_missing_bitmap_is_an_error_and_brings_no_row_back() {
    let mut db = three_files();
    db.run("delete from t where k = 1");
    let key = files(&db, "t")[0].deletes.clone().unwrap().key;
    let path = db.location().join(&key);
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&path, bytes).unwrap();
    let mut db = db.reopen(Options::default());
    for sql in ["select count(*) from t", "select * from t", "delete from t where k = 2", "vacuum t"] {
        let error = db.error(sql);
        assert!(error.state == SqlState::DATA_CORRUPTED && error.message.contains(&key), "{error}");
    }
    fs::remove_file(path).unwrap();
    assert!(db.error("select count(*) from t").message.contains(&key));
}

#[test]
fn the_past_of_the_target_is_a_source_like_any_other() {
    let mut db = three_files();
    let past = format!("t version as of {} old", db.version());
    db.run("delete from t where k < 5; update t set v = -1");
    assert_eq!(db.run(&format!("update t set v = 0 from {past} where old.k = 0")).summary.tag, "UPDATE 25");
    assert_eq!(db.run(&format!("merge into t using {past} on t.k = old.k remove duplicates")).summary.tag, "MERGE 30");
    assert_eq!(db.lines("select count(*), sum(v) from t"), ["30|435"]);
}
