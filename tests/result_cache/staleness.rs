//! Whatever could change a result is seen at once.

use std::fs;

use super::{PAIRS, numbers};
use crate::harness::Db;

/// Runs `query` until it is cached, then `change` in `changer`, and asserts that the query then gives `expected`.
#[track_caller]
fn assert_follows(db: &mut Db, changer: Option<&mut Db>, query: &str, change: &str, expected: &str) {
    assert!(db.hits(&format!("{query}; {query}")), "before {change}");
    match changer {
        Some(changer) => changer.run(change),
        None => db.run(change),
    };
    assert_eq!(db.lines(query).join(" "), expected, "after {change}");
}

#[test]
fn every_change_to_a_table_is_seen() {
    let mut db = Db::new().caching();
    let file = db.scratch().join("rows.csv");
    fs::write(&file, "7\n").unwrap();
    db.run("create table t (v int); create table more as select 9 as v; create table step as select 3 as v");
    let copy = format!("copy t from '{}'", file.display());
    for (change, expected) in [
        ("insert into t values (1), (2); create snapshot early", "1 2"),
        ("update t set v = 3 where v = 2", "1 3"),
        ("delete from t where v = 1", "3"),
        ("merge into t using step on t.v = step.v when matched then update set v = 4", "4"),
        (&copy, "4 7"),
        ("delete from t where v = 7", "4"),
        ("alter table t append from more", "4 9"),
        ("alter table t add column w int default 5", "4|5 9|5"),
        ("alter table t drop column w; alter table t add column w int default 6", "4|6 9|6"),
        ("vacuum t", "4|6 9|6"),
        ("truncate t", ""),
        ("restore table t to version as of 'early'", "1 2"),
        ("drop table t; create table t as select 8 as v", "8"),
        ("alter table t rename to old; alter table step rename to t", "3"),
        ("drop table t; create table t clone old", "8"),
    ] {
        let mut other = db.other();
        assert_follows(&mut db, Some(&mut other), "select * from t order by 1", change, expected);
    }
    db.other().run("alter table t rename column v to renamed");
    assert_eq!(db.run("select * from t order by 1").summary.columns[0].name, "renamed");
}

#[test]
fn a_change_to_another_table_or_a_rolled_back_one_is_no_change() {
    let mut db = numbers();
    db.run(&format!("{PAIRS}; create table u as select 1 as v; begin; delete from t; rollback"));
    assert!(db.hits(PAIRS));
}

#[test]
fn names_views_and_functions_are_looked_up_each_time() {
    let mut db = Db::new().caching();
    db.run(
        "create table t as select 1 as v; create schema s; create table s.t as select 20 as v;
         create function g(int) returns int stable as $$ select $1 $$ language sql;
         create function f(int) returns int stable as $$ select g($1) $$ language sql;
         create view inner_view as select v from t; create view outer_view as select f(v) as v from inner_view;
         create view late as select v from s.t with no schema binding",
    );
    let query = "select a.v, b.v, f(c.v) from outer_view a, late b, t c";
    for (change, expected) in [
        ("create or replace view inner_view as select v + 1 as v from t", "2|20|1"),
        ("create or replace function g(int) returns int stable as $$ select -$1 $$ language sql", "-2|20|-1"),
        ("drop table s.t; create table s.t as select 30 as v", "-2|30|-1"),
        ("set search_path to s, public", "-2|30|-30"),
        ("create function s.f(int) returns int stable as $$ select $1 * 2 $$ language sql", "-2|30|60"),
        ("create temp table t as select 400 as v", "-2|30|800"),
        ("update t set v = 500", "-2|30|1000"),
        ("drop table t", "-2|30|60"),
    ] {
        assert_follows(&mut db, None, query, change, expected);
    }
}

#[test]
fn settings_and_variables_are_part_of_the_question() {
    let mut db = Db::new().caching();
    db.run("create table t as select '2031-02-03 04:00+00'::timestamptz as at; set app.region to 'north'");
    let query = "select at::timestamp::text, current_setting('app.region') from t";
    for (change, expected) in [
        ("set timezone to 'Asia/Tokyo'", "2031-02-03 13:00:00|north"),
        ("set datestyle to 'SQL, DMY'", "03/02/2031 13:00:00|north"),
        ("set app.region to 'south'", "03/02/2031 13:00:00|south"),
    ] {
        assert_follows(&mut db, None, query, change, expected);
    }
    assert_eq!(db.run(&format!("set describe_field_name_in_uppercase to on; {query}")).summary.columns[0].name, "AT");
}

#[test]
fn a_transaction_sees_its_own_rows_and_its_own_snapshot() {
    let mut db = numbers();
    let mut other = db.other().caching();
    // Both have the same memory.
    other.warehouse = db.warehouse.clone();
    let count = "select count(*) from t";
    assert_follows(&mut db, None, count, "begin; insert into t values (0, 0)", "3001");
    assert_eq!(other.lines(count), ["3000"]);
    assert_follows(&mut db, None, count, "savepoint s; delete from t where n between 0 and 10", "2990");
    assert_follows(&mut db, None, count, "delete from t where n = 11", "2989");
    assert_follows(&mut db, None, count, "rollback to savepoint s", "3001");
    assert_follows(&mut db, None, count, "rollback; begin; select 1 from t", "3000");
    assert_follows(&mut db, Some(&mut other), count, &format!("truncate t; {count}"), "3000");
    assert_follows(&mut db, None, count, "commit", "0");
}

#[test]
fn a_snapshot_s_name_may_come_to_mean_another_time() {
    let mut db = Db::new().caching();
    db.run("create table t as select 1 as v; create snapshot a; update t set v = 2; create snapshot b");
    let query = "select x.v, y.v, z.v from t version as of 'a' x, t version as of 'b' y, t z";
    assert_follows(&mut db, None, query, "update t set v = 3", "1|2|3");
    assert_follows(&mut db, None, query, "drop snapshot a; create snapshot a", "3|2|3");
    db.run("drop snapshot b");
    assert!(db.error(query).message.contains("snapshot \"b\" does not exist"));
}

#[test]
fn a_new_warehouse_in_the_old_one_s_place_has_none_of_its_results() {
    let mut db = numbers();
    assert_eq!(db.lines(PAIRS), ["3000000"]);
    // The stored results stay, and the new table gets the same name in the same commit.
    fs::remove_file(db.location().join("head")).unwrap();
    ["data", "meta"].iter().for_each(|folder| fs::remove_dir_all(db.location().join(folder)).unwrap());
    let mut new = db.other().caching();
    new.run("create table t as select n, n % 3 as k from generate_series(1, 30) g(n)");
    assert_eq!([db.lines(PAIRS), new.lines(PAIRS)], [["300"]; 2]);
}

#[test]
fn the_clock_chance_and_the_connection_keep_a_query_out() {
    let mut db = numbers();
    db.run("create table one as select 1 as v; create function f(int) returns int volatile as $$ select $1 $$ language sql");
    assert!(db.hits("select f(v) from one; select f(v) from one"));
    let values = "getdate(); sysdate; now(); current_timestamp(0); statement_timestamp(); current_date; current_time; \
                  localtime; localtimestamp; timeofday(); 'now'::timestamp; date 'today'; '2001-01-01'::date < 'tomorrow'; \
                  random(); f((random() * 0)::int); (select max(v) from one where random() < 2); pg_backend_pid(); \
                  pg_last_copy_count(); pg_last_copy_id(); pg_last_unload_count(); current_setting('query_group'); \
                  (select count(*) from pg_timezone_names()); (select count(*) from pg_class); 't'::regclass; \
                  (select count(*) from stv_sessions); has_table_privilege('t', 'select'); current_schema()";
    for value in values.split("; ") {
        let direct = format!("select ({value})::text as it from one");
        db.run(&format!(
            "create or replace view v as select it from ({}) x with no schema binding",
            qualified(&direct)
        ));
        for sql in [direct.as_str(), "select * from v"] {
            assert!(!db.hits(&format!("begin; {sql}; {sql}")), "{value} in {sql}");
            db.run("commit");
        }
    }
    db.run("create function g() returns date immutable as $$ select current_date $$ language sql");
    for sql in [
        "select g() from one",
        "select set_config('app.v', 'x', false)",
        "select pg_cancel_backend(1)",
        "select count(*) from one timestamp as of sysdate",
    ] {
        assert!(!db.hits(&format!("begin; {sql}; {sql}; {sql}")), "{sql}");
        db.run("commit");
    }
    db.run("set timezone to 'Europe/Rome'; create view noon as select '12:00'::timetz as at; reset timezone");
    assert!(!db.hits("select * from noon; select * from noon"));
}

/// For a late-binding view.
fn qualified(sql: &str) -> String {
    let system = ["pg_class", "stv_sessions"];
    let sql = system.iter().fold(sql.to_owned(), |sql, name| sql.replace(name, &format!("pg_catalog.{name}")));
    sql.replace("from one", "from public.one")
}

#[test]
fn outside_files_are_read_each_time() {
    let mut db = Db::new().caching();
    let folder = db.scratch().join("lake");
    fs::create_dir(&folder).unwrap();
    db.run(&format!(
        "create external schema lake from data catalog database 'lake' iam_role default
         create external database if not exists;
         create external table lake.t (v int) stored as textfile location '{}/';
         create view v as select * from lake.t with no schema binding",
        folder.display()
    ));
    for value in ["1", "2"] {
        fs::write(folder.join("rows"), value).unwrap();
        assert_eq!([db.lines("select * from lake.t"), db.lines("select * from v")], [[value]; 2]);
    }
}
