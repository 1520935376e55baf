//! LOCK: writers wait where they would otherwise fail, and readers never wait.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use mayfly_catalog::{Catalog, SqlState, Transaction};

use crate::harness::{Db, block_on};

#[test]
fn transactions_that_lock_first_all_commit() {
    let mut db = Db::new();
    db.run("create table counter as select 0 as n");
    let add = |_| {
        let mut db = db.other();
        let script = "begin; lock counter; create temp table seen as select n from counter;
            update counter set n = (select n + 1 from seen); drop table seen; commit";
        thread::spawn(move || (0..5).for_each(|_| drop(db.run(script))))
    };
    [0; 4].map(add).into_iter().for_each(|writer| writer.join().unwrap());
    assert_eq!(db.lines("select n from counter"), ["20"]);
}

#[test]
fn writers_come_after_the_holder_however_it_ends() {
    for (end, expected) in [("commit", "11"), ("rollback", "10"), ("select 1 / 0", "10"), ("select /", "10")] {
        let mut db = Db::new();
        db.run("create table t as select 0 as v; begin; lock table t; update t set v = v + 1");
        assert_eq!(db.other().lines("create table elsewhere as select * from t; select * from t"), ["0"]);
        let (mut other, files) = (db.other(), data_files(&db));
        let writer = thread::spawn(move || other.lines("update t set v = v + 10; select v from t"));
        // Once it has written its row, only the lock stands between it and its commit.
        while data_files(&db) == files {
            thread::yield_now();
        }
        assert_eq!(db.lines("select v from t"), ["1"]);
        assert_eq!(db.try_run(end).is_ok(), !end.contains('/'));
        assert_eq!(writer.join().unwrap(), [expected]);
    }
}

#[test]
fn a_lock_follows_its_name_to_the_table_that_has_it_after_the_wait() {
    let mut db = Db::new();
    db.run("create table t as select 0 as v");
    let rebuild = |_| {
        let mut db = db.other();
        let script = "begin; lock t; create table new as select v + 1 as v from t; drop table t;
            alter table new rename to t; commit";
        thread::spawn(move || (0..4).for_each(|_| drop(db.run(script))))
    };
    [0; 3].map(rebuild).into_iter().for_each(|writer| writer.join().unwrap());
    assert_eq!(db.lines("select v from t"), ["12"]);
}

#[test]
fn a_deadlock_fails_one_transaction_and_lets_the_other_go_on() {
    let mut db = Db::new();
    db.run("create table a (v int); create table b (v int)");
    let begin = |(first, second)| {
        let mut db = db.other();
        db.run(&format!("begin; lock {first}"));
        (db, second)
    };
    let finish = |(mut db, table): (Db, &'static str)| {
        thread::spawn(move || db.try_run(&format!("insert into {table} values (1); commit")).err().map(|it| it.state))
    };
    let outcomes = [("a", "b"), ("b", "a")].map(begin).map(finish).map(|thread| thread.join().unwrap());
    assert!(outcomes.contains(&None) && outcomes.contains(&Some(SqlState::DEADLOCK_DETECTED)), "{outcomes:?}");
    assert_eq!(db.lines("select count(*) from (select * from a union all select * from b)"), ["1"]);
}

#[test]
fn the_lock_of_a_dead_holder_runs_out() {
    let mut db = Db::new();
    db.run("create table t (v int)");
    let catalog = Catalog::new(db.warehouse.store().clone(), false);
    block_on(async move {
        let tables = Transaction::begin(catalog.snapshot().await?, String::new()).all_tables().await?;
        // As after a wave: the lease that counts is the last.
        catalog.lock("dead", &BTreeSet::from([tables[0].id]), Duration::from_secs(3600)).await?;
        catalog.renew_locks("dead", Duration::from_millis(300)).await
    })
    .unwrap();
    assert_eq!(db.lines("insert into t values (1); select * from t"), ["1"]);
}

fn data_files(db: &Db) -> usize {
    crate::garbage::objects(db, "data/").len()
}
