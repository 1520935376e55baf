//! Time travel, snapshots, clones and restores.

use mayfly_catalog::SqlState;

use crate::harness::Db;

#[test]
fn every_commit_reads_back_by_number_and_by_time() {
    let mut db = Db::new();
    db.run("create table t (v int)");
    (1..=70).for_each(|v| drop(db.run(&format!("insert into t values ({v})"))));
    let mut db = db.other();
    let history = db.run("show history for t limit all").rows;
    assert_eq!(history.len(), 71);
    for (count, row) in history.iter().rev().enumerate() {
        let (number, time) = (row[0].as_ref().unwrap(), row[1].as_ref().unwrap());
        let query = format!(
            "select (select count(*) from t version as of {number}), (select count(*) from t timestamp as of '{time}'),
                (select count(*) from t for system_time as of '{time}'::timestamp + interval '0.000001 seconds' as u)"
        );
        assert_eq!(db.lines(&query), [format!("{count}|{count}|{count}")]);
    }
    assert_eq!(db.run("show history limit 3").rows[..], history[..3]);
}

#[test]
fn the_past_has_its_own_columns_views_and_names() {
    let mut db = Db::new();
    db.run("create table t as select 1 as a, 'x' as b; create view w as select a + 1 as n from t");
    let then = db.version();
    db.run("alter table t drop column b; alter table t add column c int default 7; update t set a = 10");
    db.run("create or replace view w as select a + 2 as n from t; alter table t rename to renamed");
    for fanout in [1, 3] {
        db.run(&format!("set fanout to {fanout}"));
        assert_eq!(db.lines(&format!("select * from t version as of {then}")), ["1|x"]);
        assert_eq!(db.lines(&format!("select renamed.* from renamed version as of {then}")), ["1|x"]);
        assert_eq!(db.lines(&format!("select * from w version as of {then} old, w")), ["2|12"]);
        assert_eq!(db.lines(&format!("with t as (select 0) select * from t version as of {then}")), ["1|x"]);
    }
    db.run(&format!("update renamed set a = old.a from t version as of {then} old"));
    assert_eq!(db.lines("select * from renamed"), ["1|7"]);
}

#[test]
fn points_that_are_not_in_history_are_named() {
    let mut db = Db::new();
    db.run("create table t (v int); create temp table scratch (v int)");
    let cases = [
        ("select * from t version as of 1", "42P01", "did not exist at commit 1"),
        ("select * from t version as of 99", "22023", "no commit 99"),
        ("select * from t version as of 1.5", "42601", "1.5"),
        ("select * from t version as of 'nope'", "42704", "snapshot \"nope\""),
        ("select * from t timestamp as of '2001-01-01'", "72000", "begins with commit 1"),
        ("select * from t timestamp as of sysdate + interval '1 day'", "22023", "in the future"),
        ("select * from t timestamp as of null", "22023", "needs a time"),
        ("select * from t timestamp as of (select sysdate)", "0A000", "subquery"),
        ("select * from scratch version as of 2", "0A000", "temporary"),
        ("create table c clone scratch", "0A000", "temporary"),
        ("create temp table c clone t", "0A000", "temporary"),
        ("create view w as select * from t version as of 2", "0A000", "AS OF in a view"),
        ("restore table t", "42P07", "TO VERSION AS OF"),
        ("restore table nope", "42P01", "no dropped table"),
        ("show history for nope", "42P01", "nope"),
        ("drop snapshot nope", "42704", "nope"),
        ("create snapshot s; create snapshot s", "42710", "already exists"),
        ("alter database dev set history retention 99999 days", "22023", "3650"),
        ("begin; restore database to version as of 1", "25001", "RESTORE DATABASE"),
    ];
    for (sql, state, words) in cases {
        let error = db.error(sql);
        assert!(error.state.to_string() == state && error.message.contains(words), "{sql}: {error}");
    }
}

#[test]
fn the_words_of_version_clauses_are_still_names() {
    let mut db = Db::new();
    db.run("create table history (version int, snapshot int); insert into history values (1, 2)");
    assert_eq!(
        db.lines("select at.version, before.snapshot from history at, history before, history version"),
        ["1|2"]
    );
}

#[test]
fn a_clone_copies_no_file_and_goes_its_own_way() {
    let mut db = Db::new();
    db.run("create table t (id int identity(1, 1), v int); insert into t (v) values (1), (2), (3); delete from t where v = 2");
    let (then, files) = (db.version(), crate::garbage::objects(&db, "data/"));
    db.run("create table c clone t; create table if not exists c clone t");
    assert_eq!(crate::garbage::objects(&db, "data/"), files);
    db.run("delete from c where v = 1; insert into c (v) values (4); update t set v = 30 where v = 3; vacuum");
    db.run(&format!("create table old clone t version as of {then}"));
    db.run("begin; delete from t where v = 1; insert into t (v) values (5); create table staged clone t; drop table t; commit");
    assert_eq!(db.lines("select * from c order by 1"), ["3|3", "4|4"]);
    assert_eq!(db.lines("select * from old order by 1"), ["1|1", "3|3"]);
    assert_eq!(db.lines("select v from staged order by 1"), ["5", "30"]);
}

#[test]
fn a_restored_table_keeps_its_views_and_can_be_restored_forward() {
    let mut db = Db::new();
    db.run("create table t as select 1 as a; create view w as select a from t; comment on table t is 'first'");
    let then = db.version();
    db.run("alter table t add column b int default 2; update t set a = 5; comment on table t is 'second'");
    db.run("create view newer as select b from t");
    let (later, restore) = (db.version(), format!("restore table t to version as of {then}"));
    assert_eq!(db.error(&restore).state, SqlState::DEPENDENT_OBJECTS_STILL_EXIST);
    db.run(&format!("drop view newer; begin; {restore}; rollback"));
    assert_eq!(db.lines("select * from t"), ["5|2"]);
    assert_eq!(db.lines(&format!("{restore}; select * from t, w")), ["1|1"]);
    assert!(db.lines("show table t").concat().contains("first"));
    assert_eq!(db.lines("alter table t add column b int; select * from t"), ["1|NULL"]);
    assert_eq!(db.lines(&format!("restore table t to version as of {later}; select * from t, w")), ["5|2|5"]);
}

#[test]
fn a_view_never_reads_another_column_after_a_restore() {
    let mut db = Db::new();
    db.run("create table t as select 1 as a, 2 as b");
    let then = db.version();
    db.run("drop table t; create table t as select 20 as b, 10 as a; create view w as select a from t");
    let restore = format!("restore table t to version as of {then}");
    assert_eq!(db.error(&restore).state, SqlState::DEPENDENT_OBJECTS_STILL_EXIST);
    assert_eq!(db.lines(&format!("drop view w; {restore}; select a, b from t")), ["1|2"]);
}

#[test]
fn a_dropped_table_comes_back_with_its_schema() {
    let mut db = Db::new();
    db.run("create schema s; create table s.t as select 1 as v; drop table s.t; create table s.t as select 2 as v");
    db.run("insert into s.t values (3); drop schema s cascade");
    (0..40).for_each(|_| drop(db.run("create table t (v int); drop table t")));
    let statements: Vec<_> =
        db.run("show history for s.t").rows.into_iter().map(|row| row[2].clone().unwrap()).collect();
    assert_eq!(statements, ["DROP SCHEMA", "INSERT 0 1", "SELECT 1", "DROP TABLE", "SELECT 1"]);
    assert_eq!(db.lines("restore table s.t; select v from s.t order by 1"), ["2", "3"]);
    assert!(db.lines("show history limit 1")[0].ends_with("|RESTORE TABLE|s.t"));
}

#[test]
fn a_table_dropped_in_the_same_block_comes_back_as_it_last_was() {
    let mut db = Db::new();
    db.run("create table t as select 1 as a; alter table t add column b int; insert into t values (2, 2)");
    assert_eq!(db.lines("begin; drop table t; restore table t; commit; select * from t order by 1"), ["1|NULL", "2|2"]);
}

#[test]
fn nothing_is_dropped_from_under_what_a_restore_has_brought_back() {
    for (undone, racing) in [("drop table s.x", "drop schema s"), ("drop view w", "drop table t")] {
        let mut db = Db::new();
        db.run("create schema s; create table s.x (v int); create table t (v int); create view w as select v from t");
        let then = db.version();
        db.run(&format!("{undone}; begin; {racing}"));
        db.other().run(&format!("restore database to version as of {then}"));
        assert_eq!(db.error("commit").state, SqlState::SERIALIZATION_FAILURE);
    }
}

#[test]
fn the_whole_warehouse_is_restored_but_for_its_snapshots_and_retention() {
    let mut db = Db::new();
    db.run("create schema s; create table s.t as select 1 as v; create view w as select v from s.t");
    db.run("create table same (v int); create table changed as select 1 as v; create snapshot Before");
    db.run("drop schema s cascade; create schema added; create table added.t (v int); update changed set v = 2");
    db.run("create snapshot after; alter database dev set history retention 36 hours");
    let (mut reader, mut bystander) = (db.other(), db.other());
    reader.run("begin; insert into same select * from changed");
    bystander.run("begin; insert into same values (9)");

    db.run("restore database to version as of 'before'");
    assert_eq!(db.lines("select * from w, changed"), ["1|1"]);
    assert_eq!(db.error("select * from added.t").state, SqlState::INVALID_SCHEMA_NAME);
    assert_eq!(db.error("drop table s.t").state, SqlState::DEPENDENT_OBJECTS_STILL_EXIST);
    assert_eq!(db.lines("show history retention"), ["36 hours"]);
    assert_eq!(reader.error("commit").state, SqlState::SERIALIZATION_FAILURE);
    assert_eq!(bystander.lines("commit; select * from same"), ["9"]);

    db.run("restore database dev to version as of 'after'");
    assert_eq!(
        db.lines("select v, (select count(*) from added.t), (select count(*) from same) from changed"),
        ["2|0|0"]
    );
    let names: Vec<_> = db.run("show snapshots").rows.into_iter().map(|row| row[0].clone().unwrap()).collect();
    assert_eq!(names, ["after", "before"]);
}
