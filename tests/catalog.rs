//! The commit log: folding, races, and refusing to mistake a damaged warehouse for a new one.

use std::{fs, thread};

use mayfly_catalog::{Catalog, SqlState, Store, Transaction};
use mayfly_warehouse::{Options, Warehouse};

use crate::harness::{Db, block_on};

#[test]
fn tables_and_rows_outlast_many_folds_of_the_log() {
    let mut db = Db::new();
    db.run("create schema s; create table s.log (v int)");
    for round in 0..40 {
        db.run(&format!("create table s.t{round} as select {round} as v; insert into s.log values ({round})"));
        if round % 2 == 1 {
            db.run(&format!("drop table s.t{}", round - 1));
        }
    }
    let mut cold = db.reopen(Options::default());
    assert_eq!(cold.lines("select count(*), sum(v) from s.log"), ["40|780"]);
    assert_eq!(cold.lines("select * from s.t1 union all select * from s.t39 order by 1"), ["1", "39"]);
    assert_eq!(cold.error("select * from s.t2").state, SqlState::UNDEFINED_TABLE);
    cold.run("drop schema s cascade; create schema s");
    assert_eq!(db.error("select * from s.t1").state, SqlState::UNDEFINED_TABLE);
}

#[test]
fn a_commit_is_found_by_its_id_long_after_it_left_the_head() {
    let mut db = Db::new();
    let catalog = open(&db);
    let mut transaction = begin(&catalog, "early");
    transaction.create_schema("early");
    let changes = transaction.into_changes();
    let commit = |tag: &'static str| {
        let (catalog, changes) = (catalog.clone(), changes.clone());
        block_on(async move { catalog.commit(&changes, tag).await }).unwrap()
    };
    assert_eq!(commit("first"), "first");
    (0..50).for_each(|round| drop(db.run(&format!("create schema s{round}"))));
    db.run("drop schema early");
    assert_eq!(commit("again"), "first");
    assert_eq!(db.error("drop schema early").state, SqlState::INVALID_SCHEMA_NAME);
}

#[test]
fn racing_appends_all_land_and_racing_creates_have_one_winner() {
    let mut db = Db::new();
    db.run("create table t (writer int, v int)");
    let write = |writer| {
        let mut db = db.reopen(Options::default());
        thread::spawn(move || {
            let created = db.try_run(&format!("create table winner as select {writer} as writer"));
            (0..10).for_each(|v| drop(db.run(&format!("insert into t values ({writer}, {v})"))));
            created.map(|_| writer).map_err(|error| assert_eq!(error.state, SqlState::DUPLICATE_TABLE)).ok()
        })
    };
    let writers: Vec<_> = (0..6).map(write).collect();
    let winners: Vec<_> = writers.into_iter().filter_map(|writer| Some(writer.join().unwrap()?.to_string())).collect();
    assert_eq!(db.lines("select writer from winner"), winners);
    assert_eq!(db.lines("select count(*), count(distinct writer * 100 + v) from t"), ["60|60"]);
}

#[test]
fn a_schema_is_not_dropped_from_under_a_table_made_meanwhile() {
    let mut db = Db::new();
    db.run("create schema s");
    let catalog = open(&db);
    let mut transaction = begin(&catalog, "drop");
    let changes = block_on(async move {
        let schema = transaction.schema("s").await.unwrap().unwrap();
        assert!(transaction.members(schema).await.unwrap().is_empty());
        transaction.drop_schema("s", schema).await.unwrap();
        transaction.into_changes()
    });
    db.run("create table s.t as select 1 as v");
    let error = block_on(async move { catalog.commit(&changes, "DROP SCHEMA").await }).unwrap_err();
    assert_eq!(error.state, SqlState::SERIALIZATION_FAILURE);
    assert_eq!(db.lines("select v from s.t"), ["1"]);
}

#[test]
fn a_damaged_or_lost_head_is_never_taken_for_an_empty_warehouse() {
    let mut db = Db::new();
    db.run("create table t as select 1 as v");
    let reopening_fails = || {
        let location = db.location().display().to_string();
        let error = block_on(async move { Warehouse::open(&location, Options::default()).await.err() }).unwrap();
        assert_eq!(error.state, SqlState::DATA_CORRUPTED, "{error}");
    };
    fs::write(db.location().join("head"), "").unwrap();
    reopening_fails();
    fs::remove_file(db.location().join("head")).unwrap();
    reopening_fails();
}

fn open(db: &Db) -> Catalog {
    let location = db.location().display().to_string();
    Catalog::new(block_on(async move { Store::open(&location).await }).unwrap(), false)
}

fn begin(catalog: &Catalog, id: &str) -> Transaction {
    let catalog = catalog.clone();
    Transaction::begin(block_on(async move { catalog.snapshot().await }).unwrap(), id.to_owned())
}
