//! Sessions and their transactions, where more than one session or attempt has a part.

use std::thread;

use mayfly_catalog::{Result, SqlState, decode, encode};
use mayfly_warehouse::{Request, Session, Step, TransactionStatus};

use crate::harness::{Collected, Db, block_on, uncached};

#[test]
fn single_statements_that_race_all_succeed() {
    let mut db = Db::new();
    db.run("create table counter as select 0 as n");
    let add = |fanout| {
        let mut db = db.other();
        db.run(&format!("set fanout to {fanout}"));
        thread::spawn(move || (0..8).for_each(|_| drop(db.run("update counter set n = n + 1"))))
    };
    [1, 1, 1, 1, 2, 2].map(add).into_iter().for_each(|writer| writer.join().unwrap());
    assert_eq!(db.lines("select n from counter"), ["48"]);
}

#[test]
fn the_snapshot_is_taken_when_a_table_is_first_used() {
    let mut db = Db::new();
    db.run("create table t (v int); begin; select 1; set fanout to 1");
    db.other().run("insert into t values (1)");
    assert_eq!(db.lines("select count(*) from t"), ["1"]);
    db.other().run("insert into t values (2)");
    assert_eq!(db.lines("select count(*) from t"), ["1"]);
}

#[test]
fn a_block_is_one_commit_and_a_reading_block_is_none() {
    let mut db = Db::new();
    let before = db.version();
    db.run("begin; create table t (v int); insert into t values (1), (2); delete from t where v = 1; commit");
    db.run("begin; create temp table copied as select * from t; update copied set v = 3; commit");
    assert_eq!(db.version(), before + 1);
    assert_eq!(db.lines("select * from t, copied"), ["2|3"]);
}

#[test]
fn temporary_work_never_conflicts() {
    let mut db = Db::new();
    db.run("create table t as select 1 as v; begin; create temp table copied as select * from t");
    db.other().run("insert into t values (2)");
    assert_eq!(db.lines("commit; select * from copied"), ["1"]);
}

#[test]
fn a_stored_session_goes_on_in_another_process() {
    let mut db = Db::new();
    db.run("create table t as select 1 as v; create temp table scratch as select 2 as v");
    db.run("begin; insert into t select * from scratch; delete from t where v = 1; insert into scratch values (3)");
    let mut resumed = db.other();
    resumed.session = decode(&encode(&db.session).unwrap()).unwrap();
    assert_eq!(resumed.session.transaction(), Some(TransactionStatus::Open));
    assert_eq!(resumed.lines("commit; select * from t union all select * from scratch order by 1"), ["2", "2", "3"]);

    // The copy that stayed behind cannot commit the same transaction again.
    assert_eq!(db.error("insert into t values (9); commit").state, SqlState::NO_ACTIVE_SQL_TRANSACTION);
    assert_eq!(db.lines("select * from t"), ["2"]);
}

#[test]
fn a_repeated_statement_commits_once_and_leaves_the_same_session() {
    let scripts = [
        ("begin; insert into t values (2); insert into scratch values (2)", "commit", "2|2"),
        ("begin; insert into t values (2)", "truncate scratch", "2|0"),
        ("begin; insert into scratch values (2)", "truncate t", "0|2"),
        ("select 1", "insert into t select * from scratch", "2|1"),
        ("create table scratch (v int); create table gone (v int)", "drop table gone, scratch", "1|0"),
    ];
    for (before, repeated, counts) in scripts {
        let mut db = Db::new();
        db.run(&format!("create table t as select 1 as v; create temp table scratch as select 1 as v; {before}"));
        let request = Request { id: "repeated".into(), base: Some(db.version()), sql: repeated.into() };
        let (first, second) = (plan(&db, &request).unwrap(), plan(&db, &request).unwrap());
        assert_eq!((&first.0, first.1.transaction()), (&second.0, second.1.transaction()));
        assert_eq!(Some(db.version() - 1), request.base);
        for (_, session) in [first, second] {
            db.session = session;
            assert_eq!(db.lines("select (select count(*) from t), (select count(*) from scratch)"), [counts]);
        }
    }
}

#[test]
fn sysdate_is_the_start_of_the_transaction() {
    let mut db = Db::new();
    let began = db.lines("begin; select sysdate");
    assert_eq!(db.lines("select sysdate"), began);
    assert_ne!(db.lines("commit; select sysdate"), began);
}

#[test]
fn closing_a_session_rolls_back_and_deletes_its_temporary_files() {
    let (mut db, files) = (Db::new(), |db: &Db| db.location().join("temp").read_dir().unwrap().count());
    let mut other = db.other();
    other.run("create temp table scratch as select 5 as v");
    db.run("create table t (v int); begin; create temp table undone as select 1 as v; rollback");
    db.run("create temp table scratch as select 1 as v; begin; insert into t values (1)");
    assert_eq!(files(&db), 2);
    let (warehouse, mut session) = (db.warehouse.clone(), db.session.clone());
    db.session = block_on(async move { warehouse.close(&mut session).await.map(|()| session) }).unwrap();
    assert_eq!((files(&db), &db.session), (1, &uncached()));
    assert_eq!(other.lines("select v, (select count(*) from t) from scratch"), ["5|0"]);
}

/// One attempt with a copy of the session. Returns the tag and the session after it.
fn plan(db: &Db, request: &Request) -> Result<(String, Session)> {
    let (warehouse, mut session, request) = (db.warehouse.clone(), db.session.clone(), request.clone());
    block_on(async move {
        match warehouse.plan(&mut session, &request, &mut Collected::default()).await? {
            Step::Done(summary) => Ok((summary.tag, session)),
            Step::Wave { .. } => panic!("it fanned out"),
        }
    })
}
