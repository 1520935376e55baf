//! What tests/sql cannot show about the system tables: other sessions, loads, and what a query costs.

use mayfly_catalog::SqlState;

use crate::harness::Db;

#[test]
fn every_system_table_can_be_read_and_has_the_columns_that_it_lists() {
    let mut db = Db::new();
    db.run(
        "create table parent (id int primary key); create table t (id int identity, up int references parent) sortkey (id);
        insert into t (up) values (1); create view v as select id from t; comment on database dev is 'all';
        create view late as select id from public.t with no schema binding; prepare p as select 1;
        create function f_one () returns int stable as $$ select 1 $$ language sql; begin; declare c cursor for select 1",
    );
    let tables = db.lines("select oid::regclass from pg_class where relowner = 1");
    assert!(tables.len() > 70, "{tables:?}");
    for table in tables {
        let columns = db.run(&format!("select * from {table}")).summary.columns;
        let columns: Vec<_> = columns.iter().map(|column| format!("{}|{}", column.name, column.sql_type)).collect();
        let listed = format!("select col_name, col_type from pg_get_cols('{table}') order by col_num");
        assert_eq!(db.lines(&listed), columns);
    }
}

#[test]
fn oids_are_the_same_in_every_session_and_temporary_tables_are_private() {
    const OIDS: &str = "select relname, oid from pg_class where relowner > 1 and relpersistence = 'p' order by 1";
    let mut a = Db::new();
    a.run("create table t (id int primary key); create table gone (id int); create temp table mine (id int)");
    let before = a.lines(OIDS);
    let mut b = a.other();
    assert_eq!(b.lines("select count(*) from pg_class where relname = 'mine'"), ["0"]);
    assert_eq!(b.lines(&format!("drop table gone; {OIDS}")), before[1..]);
}

#[test]
fn manifests_are_read_only_for_the_columns_that_need_them() {
    let mut db = Db::new();
    db.run("create table t (id int); insert into t values (1)");
    std::fs::remove_dir_all(db.location().join("meta/manifest")).unwrap();
    let mut db = db.other();
    assert_eq!(db.lines("select relkind from pg_class where relname = 't'"), ["r"]);
    assert_eq!(db.error("select reltuples from pg_class").state, SqlState::UNDEFINED_FILE);
}

#[test]
fn the_count_of_the_last_copy_outlasts_a_rollback_but_not_a_failed_copy() {
    let mut db = Db::new();
    let file = db.scratch().join("rows.csv");
    std::fs::write(&file, "1\n2\n300\n").unwrap();
    let copy = |table| format!("copy {table} from '{}' csv", file.display());
    db.run(&format!("create table t (v int); create table small (v char(1)); begin; {}; rollback", copy("t")));
    assert_eq!(db.lines("insert into t values (1); select pg_last_copy_count()"), ["3"]);
    db.error(&copy("small"));
    assert_eq!(db.lines("select pg_last_copy_count()"), ["0"]);
}
