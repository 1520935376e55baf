//! Which files VACUUM rewrites, and how the new ones lie.

use std::sync::Arc;

use itertools::Itertools;
use mayfly_catalog::{Bounds, Column, DataFile, Deletes, FileColumn, SortKey, Span, SqlType, Table, Zone};
use mayfly_dialect::VacuumMode;
use mayfly_storage::Arrangement;
use rand::prelude::*;

use super::{files, sizes};
use crate::harness::Db;

/// Large enough not to be merged for its size.
const LARGE: u32 = 1_000_000;

#[test]
fn small_files_become_one_without_their_deleted_rows() {
    for key in ["", "sortkey (k)"] {
        let mut db = Db::new();
        db.run(&format!("create table t (k int, gone int) {key}; set fanout to 3"));
        (0..5).for_each(|first| _ = db.run(&format!("insert into t values ({first}, 0), ({first} + 5, 0)")));
        db.run("delete from t where k = 7; alter table t drop column gone; alter table t add column n int default 1");
        assert_eq!(db.run("vacuum").summary.tag, "VACUUM");
        assert_eq!(sizes(&db, "t"), [(9, 0)]);
        assert_eq!(db.lines("select sum(k), sum(n) from t"), ["38|9"]);
        let before = files(&db, "t");
        db.run("vacuum t to 100 percent");
        assert_eq!(files(&db, "t"), before);
    }
}

#[test]
fn tasks_write_ranges_that_do_not_overlap_even_where_zones_cannot_show_it() {
    let mut db = Db::new();
    db.run("create table t (k int, s varchar(60), n int) sortkey (s, k)");
    for start in 0..2 {
        let rows = format!("generate_series({start}, 279999, 2) g(i)");
        db.run(&format!("insert into t select nullif(i, 5), '{}', i from {rows}", "x".repeat(50)));
    }
    let stats = db.run("set fanout to 4; vacuum t").summary.stats;
    assert!(stats.tasks >= 6, "{stats:?}");
    let after = files(&db, "t");
    let [(0, end), (start, 279_999)] = after.iter().map(bounds).sorted().collect_vec()[..] else { panic!("{after:?}") };
    assert!(start == end + 1 && (120_000..160_000).contains(&start), "{end}, {start}");
    assert_eq!(db.lines("select count(*), count(k), sum(n) from t"), ["280000|279999|39199860000"]);
    db.run("vacuum t to 100 percent");
    assert_eq!(files(&db, "t"), after);
}

#[test]
fn files_on_both_sides_of_one_that_stays_are_not_merged() {
    for fanout in ["auto", "2"] {
        let mut db = Db::new();
        db.run("create table t (k int) sortkey (k); insert into t values (-3), (-1); insert into t values (-2)");
        db.run("insert into t select i from generate_series(1, 530000) g(i)");
        db.run("insert into t values (600000); insert into t values (600001), (null), (600002)");
        let large = files(&db, "t")[2].clone();
        db.run(&format!("set fanout to {fanout}; vacuum t"));
        assert_eq!(sizes(&db, "t"), [(3, 0), (4, 0), (530_000, 0)]);
        assert!(files(&db, "t").contains(&large));
    }
}

#[test]
fn it_fails_no_transaction_that_reads_or_appends_and_brings_back_no_deleted_row() {
    let mut db = Db::new();
    db.run("create table t (k int); insert into t values (1), (2); insert into t values (3)");
    let (mut appender, mut deleter) = (db.other(), db.other());
    appender.run("begin; insert into t select k + 10 from t");
    deleter.run("begin; delete from t where k = 1");
    db.run("vacuum t");
    assert_eq!(sizes(&db, "t"), [(3, 0)]);
    assert_eq!(deleter.error("commit").state.to_string(), "40001");
    assert_eq!(appender.lines("select count(*) from t"), ["6"]);
    appender.run("commit");
    assert_eq!(db.lines("select count(*), sum(k) from t"), ["6|42"]);
}

#[test]
fn sorting_waits_for_the_threshold_and_takes_only_files_that_overlap() {
    let sorted = [file("a", 0, 9, LARGE, 0), file("b", 9, 19, LARGE, 0), file("c", 20, 29, LARGE, 0)];
    let with = |more: &[Arc<DataFile>]| arrangement(&[&sorted, more].concat());
    let few = with(&[file("x", 12, 22, 1000, 0)]);
    assert!(!few.is_due() && chosen(&few, VacuumMode::Full, None).is_empty());
    assert_eq!(chosen(&few, VacuumMode::Full, Some(100)), ["bcx"]);

    let many = with(&[file("x", 1, 2, 100_000, 0), file("y", 21, 22, 100_000, 0)]);
    assert!(many.is_due());
    assert_eq!(chosen(&many, VacuumMode::Full, None), ["ax", "cy"]);
    assert_eq!(chosen(&many, VacuumMode::SortOnly, None), ["ax", "cy"]);
    assert_eq!(chosen(&many, VacuumMode::Recluster, None), ["xy"]);
    assert_eq!(chosen(&many, VacuumMode::Full, Some(90)), ["xy"]);
    assert!(chosen(&many, VacuumMode::SortOnly, Some(90)).is_empty());
    assert!(chosen(&many, VacuumMode::Full, Some(0)).is_empty());
}

#[test]
fn deletes_are_applied_to_the_worst_files_until_the_threshold_is_met() {
    let table =
        |worst| arrangement(&[file("a", 0, 1, LARGE, 10), file("b", 2, 3, LARGE, 0), file("c", 4, 5, LARGE, worst)]);
    assert!(!table(140_000).is_due() && table(160_000).is_due());
    assert!(chosen(&table(140_000), VacuumMode::Full, None).is_empty());
    assert_eq!(chosen(&table(160_000), VacuumMode::DeleteOnly, None), ["c"]);
    assert_eq!(chosen(&table(160_000), VacuumMode::DeleteOnly, Some(100)), ["a", "c"]);
    assert!(chosen(&table(160_000), VacuumMode::SortOnly, Some(100)).is_empty());
}

#[test]
fn many_small_files_make_a_table_due() {
    let small = (0..10).map(|at| file(&at.to_string(), at, at, 5, 0)).collect_vec();
    assert!(!arrangement(&small[..9]).is_due() && arrangement(&small).is_due());
}

#[test]
fn any_arrangement_settles_within_a_few_rounds() {
    use VacuumMode::*;
    let mut random = StdRng::seed_from_u64(0);
    for case in 0..2000 {
        let mut random_file = |at: i32| {
            let (least, width) = (random.random_range(0..60), [0, 3, 8, 40][random.random_range(0..4)]);
            let rows = [10, 300_000, LARGE][random.random_range(0..3)];
            let deleted = u64::from(rows) * [0, 0, 1, 6][random.random_range(0..4)] / 10;
            file(&at.to_string(), least, least + width, rows, deleted)
        };
        let mut files = (0..case % 14).map(&mut random_file).collect_vec();
        let mode = [Full, Full, SortOnly, DeleteOnly, Recluster][random.random_range(0..5)];
        let percent = [None, Some(100), Some(70)][random.random_range(0..3)].filter(|_| mode != Recluster);
        let mut sorts = false;
        for round in 0.. {
            let arrangement = arrangement(&files);
            sorts |= arrangement.must_sort(mode, percent);
            let groups = arrangement.groups(mode, percent, sorts, u64::MAX);
            if groups.is_empty() {
                assert!(mode != Full || percent == Some(70) || !arrangement.is_due(), "case {case}");
                break;
            }
            assert!(round < 3, "case {case}");
            for (group, at) in groups.iter().zip(0..) {
                files.retain(|file| !group.contains(file));
                let (least, most) = group.iter().map(bounds).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap();
                let rows = group.iter().map(|file| file.live_rows() as u32).sum();
                files.push(file(&format!("{round}.{at}"), least, most, rows, 0));
            }
        }
        if sorts {
            assert!(files.iter().map(bounds).sorted().tuple_windows().all(|(a, b)| a.1 <= b.0), "case {case}");
        }
        if percent == Some(100) && mode != SortOnly {
            assert!(files.iter().all(|file| file.deletes.is_none()), "case {case}");
        }
    }
}

/// Of the first column.
fn bounds(file: &Arc<DataFile>) -> (i128, i128) {
    let Bounds::Int(least, most) = file.columns[0].zone.bounds else { panic!("{file:?} has no bounds") };
    (least, most)
}

/// The entry of a file that is a run of its own.
fn file(name: &str, least: i128, most: i128, rows: u32, deleted: u64) -> Arc<DataFile> {
    let (zone, span) = (Zone { bounds: Bounds::Int(least, most), ..Zone::default() }, Span::of(0, b"tail"));
    Arc::new(DataFile {
        key: name.into(),
        row_groups: vec![rows],
        tail: span,
        index_bytes: 0,
        columns: vec![FileColumn { column_id: 1, field_id: 1, stored_bytes: 0, zone, distinct: None }],
        sorted_by: vec![1],
        run: mayfly_catalog::checksum(name.as_bytes()),
        deletes: (deleted > 0).then(|| Deletes { key: String::new(), span, rows: deleted, held: None }),
        sketches: None,
        mirrors: None,
        bucket: None,
    })
}

fn arrangement(files: &[Arc<DataFile>]) -> Arrangement {
    let mut table = Table {
        id: Default::default(),
        schema: "s".into(),
        name: "t".into(),
        definition: Default::default(),
        synced: None,
        retuned: None,
    };
    table.definition.columns = vec![Column::new(1, "k", SqlType::Integer)];
    table.definition.sort_key = SortKey::Compound(vec![1]);
    Arrangement::of(&table, files, Default::default()).unwrap()
}

/// The names in each group.
fn chosen(arrangement: &Arrangement, mode: VacuumMode, percent: Option<u8>) -> Vec<String> {
    let groups = arrangement.groups(mode, percent, arrangement.must_sort(mode, percent), u64::MAX);
    groups.iter().map(|group| group.iter().map(|file| &file.key).sorted().join("")).collect()
}
