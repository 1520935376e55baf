//! PUBLISH TABLE, as other engines see it.

pub mod reader;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use mayfly_catalog::SqlState;
use mayfly_warehouse::Options;
use tempfile::TempDir;

use crate::harness::Db;
use reader::{assert_same, read};

#[test]
fn pyiceberg_reads_every_type_after_deletes_updates_and_changes_of_columns() {
    let mut db = Db::new();
    let (long, nines) = (format!("a{}", "é".repeat(40)), "9".repeat(28));
    db.run(&format!(
        "create table t (id int not null, a smallint, b bigint, c decimal(9,2), d decimal(18,4), e decimal(38,10), f real,
             g float8, h boolean, i char(5), j varchar(200), k date, l time, m timetz, n timestamp, o timestamptz,
             p varbyte(99), gone int, \"Odd name.\" decimal(1,0));
         insert into t values
             (1, -32768, -9223372036854775808, -9999999.99, -99999999999999.9999, -{nines}.9999999999, '-Infinity',
              -1.7976931348623157e308, false, '', '', '4713-01-01 BC', '00:00:00', '00:00:00+00', '4713-01-01 BC',
              '0001-01-01 00:00:00+00', '', 1, -9),
             (2, 32767, 9223372036854775807, 9999999.99, 99999999999999.9999, {nines}.9999999999, 'Infinity', 5e-324,
              true, 'zzzzz', '{long}', '262000-12-31', '23:59:59.999999', '23:59:59.999999+00',
              '262000-12-31 23:59:59.999999', '9999-12-31 23:59:59.999999+00', '{long}', 2, 9),
             (3, {nulls});
         insert into t values
             (4, 0, 0, 1.28, -0.0128, 0, '-0', 'NaN', true, 'a', 'pear  ', '1969-12-31', '12:00:00', '01:30:00+05',
              '1969-12-31 23:59:59.999999', '2031-05-09 00:00:00+02', 'b ', 4, 0),
             (5, 1, 1, -1.29, 0.0127, 1, 0, 2.5, true, 'b c', 'fig', '2031-05-09', '12:00:01', '12:00:00+00',
              '2031-05-09', '2031-05-09 00:00:00+00', 'b', 5, 1);
         insert into t (id, j) values (6, '{long}'), (7, '{long}😀');
         insert into t (id, a, b, j, k) select v, v % 100, v * 7, 'row ' || v, '2030-01-01'::date + v % 9
             from generate_series(100, 3000) s(v)",
        nulls = ["null"; 18].join(", "),
    ));
    let location = publish(&mut db, "t");
    assert_same(&mut db, &location, "t", &["true"]);

    db.run(
        "delete from t where id % 7 = 0; update t set j = 'changed', g = id where id % 11 = 0;
         alter table t rename column b to big; alter table t drop column gone;
         alter table t add column gone varchar(9); alter table t alter column j type varchar(300);
         insert into t (id, gone) values (8, 'back');
         create table more (like t); insert into more select * from t where id < 5; alter table t append from more",
    );
    assert_eq!(publish(&mut db, "t"), location);
    let filters = ["true", "id = 5", "big > 20000", "j = 'changed'", "gone = 'back'", "k = '2031-05-09'", "c < -1.00"];
    let planned = assert_same(&mut db, &location, "t", &filters);
    assert_eq!(planned[..2], [7, 1], "its bounds prune files");
}

#[test]
fn files_that_iceberg_cannot_describe_are_rewritten_and_no_others() {
    let mut db = Db::new();
    db.run(
        "create table t (a int, b int); insert into t values (1, 10), (2, 20), (3, 30); delete from t where a = 2;
         alter table t add column c varchar(9) default 'first'; insert into t values (4, 40, null);
         create table more (b int, extra int, c varchar(9), a int); insert into more values (50, 0, 'lent', 5);
         alter table t append from more ignoreextra",
    );
    let before = objects(&db, "data", "parquet");
    let location = publish(&mut db, "t");
    assert_eq!(objects(&db, "data", "parquet").difference(&before).count(), 1);
    assert_eq!(db.lines("select * from t order by 1"), ["1|10|first", "3|30|first", "4|40|NULL", "5|50|lent"]);
    assert_eq!(assert_same(&mut db, &location, "t", &["true", "c = 'first'"])[0], 2);

    // The file has a field with the id that the new column gets.
    db.run(
        "create table narrow (a int); create table wide (a int, b int); insert into wide values (1, 2);
         alter table narrow append from wide ignoreextra; alter table narrow add column b int",
    );
    let location = publish(&mut db, "narrow");
    assert_same(&mut db, &location, "narrow", &["true"]);
}

#[test]
fn publishing_again_writes_only_what_changed() {
    let mut db = Db::new();
    db.run("create table t (a int)");
    let location = publish(&mut db, "t");
    assert_same(&mut db, &location, "t", &["true"]);
    for file in 0..20 {
        db.run(&format!("insert into t values ({file}), ({file} + 100)"));
    }
    let mut written_after = |change: &str| {
        db.run(change);
        let before = objects(&db, "iceberg", "");
        publish(&mut db, "t");
        objects(&db, "iceberg", "").difference(&before).count()
    };
    assert_eq!(written_after("delete from t where a = 3"), 4, "a list, two manifests and the positions");
    assert_eq!(written_after("select 1"), 0);
    assert_eq!(written_after("insert into t values (50), (51)"), 2, "a list and the new file's manifest");
    assert_eq!(written_after("delete from t where a = 50"), 3);
    assert_eq!(written_after("alter table t rename column a to b"), 1);
    assert_eq!(
        written_after("delete from t where b = 103"),
        2,
        "a file is gone, and with it all of its part's deletes"
    );
    assert_same(&mut db, &location, "t", &["true"]);
}

#[test]
fn what_is_published_outlives_vacuum_and_garbage_collection_until_it_is_withdrawn() {
    let mut db = Db::new();
    db.run(
        "alter database dev set history retention 0 days;
         create table t (a int); insert into t values (1), (2); insert into t values (3), (4); delete from t where a = 1;
         create table published as select * from t",
    );
    let location = publish(&mut db, "t");
    db.run("delete from t where a = 3; vacuum t; truncate t");
    collect_garbage(&db);
    assert_same(&mut db, &location, "published", &["true"]);

    let is_readable = |location: &str| read(location, &TempDir::new().unwrap(), &["true"]).status.success();
    db.run("begin; unpublish table t; rollback");
    assert!(is_readable(&location));
    db.run("unpublish table t");
    assert!(!is_readable(&location));
    assert_eq!(publish(&mut db, "t"), location);
    assert!(is_readable(&location));
    db.run("drop table t");
    assert!(!is_readable(&location));
    collect_garbage(&db);
    assert_eq!(objects(&db, "iceberg", ""), BTreeSet::new());
}

#[test]
fn a_metadata_file_that_fell_behind_or_was_lost_is_mended() {
    let mut db = Db::new();
    db.run("create table t as select 1 as a");
    let location = publish(&mut db, "t");
    let old = fs::read(&location).unwrap();
    db.run("insert into t values (2); publish table t");
    fs::write(&location, old).unwrap();
    publish(&mut db, "t");
    assert_same(&mut db, &location, "t", &["true"]);
    fs::remove_file(&location).unwrap();
    publish(&mut db, "t");
    assert_same(&mut db, &location, "t", &["true"]);
}

#[test]
fn racing_publishers_leave_the_newest_rows_published() {
    let mut db = Db::new();
    db.run("create table t (a int)");
    let location = publish(&mut db, "t");
    std::thread::scope(|scope| {
        for writer in 0..3 {
            let mut db = db.reopen(Options::default());
            let script = (0..4).map(move |row| format!("insert into t values ({writer}{row}); publish table t"));
            scope.spawn(move || script.for_each(|sql| drop(db.run(&sql))));
        }
    });
    assert_eq!(assert_same(&mut db, &location, "t", &["true"]), [12]);
}

#[test]
fn only_lasting_tables_are_published() {
    let mut db = Db::new();
    db.run("create table t (a int); create view v as select * from t; create temp table scratch (a int)");
    for (sql, state) in [
        ("publish table scratch", SqlState::FEATURE_NOT_SUPPORTED),
        ("publish table v", SqlState::WRONG_OBJECT_TYPE),
        ("publish table missing", SqlState::UNDEFINED_TABLE),
        ("publish t", SqlState::SYNTAX_ERROR),
        ("unpublish table t", SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE),
        ("begin; publish table t", SqlState::ACTIVE_SQL_TRANSACTION),
    ] {
        assert_eq!(db.error(sql).state, state, "{sql}");
    }
}

fn publish(db: &mut Db, table: &str) -> String {
    let [location] = db.lines(&format!("publish table {table}")).try_into().unwrap();
    location
}

/// Twice, since the first run only marks the time for objects that no commit names.
fn collect_garbage(db: &Db) {
    let store = db.warehouse.store().clone();
    crate::harness::block_on(async move {
        let catalog = mayfly_catalog::Catalog::new(store, false);
        for _ in 0..2 {
            catalog.collect_garbage().await.unwrap();
        }
    });
}

/// The files in the tables' folders under `top` whose names end in `ending`.
fn objects(db: &Db, top: &str, ending: &str) -> BTreeSet<PathBuf> {
    let entries = |folder: &Path| folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
    let all = entries(&db.location().join(top)).into_iter().flat_map(|folder| entries(&folder));
    all.filter(|path| path.to_str().unwrap().ends_with(ending)).collect()
}
