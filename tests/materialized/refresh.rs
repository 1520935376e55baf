//! CREATE, REFRESH, ALTER and DROP, and what the system tables say.

use std::time::Duration;

use mayfly_catalog::SqlState;
use mayfly_warehouse::Timer;

use super::{plain, refresh, shop, sorted};
use crate::harness::{Db, block_on};
use crate::tuning::upkeep;

const BY_KIND: &str = "select kind, count(*) as n, sum(units * price) as takings, avg(units) as mean, max(day) as last
                       from sales join items on item = id group by kind";
const INCREMENTAL: &str = "was incrementally updated";
const RECOMPUTED: &str = "was recomputed";

fn info(db: &mut Db, columns: &str) -> Vec<String> {
    db.lines(&format!("select {columns} from svv_mv_info order by name"))
}

/// Makes each change in turn, and checks the view `v` after each. Gives how it was refreshed.
#[track_caller]
fn follow(db: &mut Db, query: &str, changes: &[&str]) -> Vec<String> {
    db.run(&format!("drop materialized view if exists v; create materialized view v as {query}"));
    let step = |change: &&str| {
        db.run(change);
        let how = refresh(db, "v");
        assert_eq!(sorted(db, "select * from v"), plain(db, query), "{change}");
        how
    };
    changes.iter().map(step).collect()
}

#[test]
fn a_view_keeps_its_rows_until_it_is_refreshed() {
    let mut db = shop();
    assert_eq!(db.run(&format!("create materialized view v as ({BY_KIND})")).summary.tag, "CREATE MATERIALIZED VIEW");
    let before = ["NULL|1|NULL|NULL|2030-02-01", "cake|1|3.25|1|2030-02-01", "tea|3|27.50|2|2030-01-02"];
    assert_eq!(sorted(&mut db, "select * from v"), before);
    assert_eq!(info(&mut db, "is_stale, state, autorewrite, autorefresh, recompute_reason"), ["f|1|t|f|NULL"]);
    let version = db.version();
    assert_eq!((refresh(&mut db, "v").as_str(), db.version()), ("is already up to date", version));

    db.run("delete from sales where item = 3 or units = 5; insert into sales values (4, '2030-03-01', 2, 0)");
    assert_eq!(
        (sorted(&mut db, "select * from v"), info(&mut db, "is_stale")),
        (before.map(String::from).into(), vec!["t".into()])
    );
    assert_eq!(refresh(&mut db, "v"), INCREMENTAL);
    assert_eq!(sorted(&mut db, "select * from v"), ["NULL|2|2.00|2|2030-03-01", "tea|2|7.50|1|2030-01-02"]);
    assert_eq!(info(&mut db, "is_stale, last_refresh_type"), ["f|incremental"]);
    assert_eq!(sorted(&mut db, &format!("select * from v version as of {version}")), before);
}

#[test]
fn what_cannot_follow_changes_is_recomputed_and_says_why() {
    let mut db = shop();
    for (query, cause) in [
        ("select id, units from items left join sales on id = item", "outer join"),
        ("select count(distinct item) as n from sales", "DISTINCT"),
        ("select median(units) as m from sales", "aggregate other than"),
        ("select item, rank() over (order by units) from sales", "window"),
        ("select units from sales order by 1 limit 2", "LIMIT"),
        ("select item, sum(units) from sales group by rollup (item)", "ROLLUP"),
        ("select id from items except select item from sales", "EXCEPT"),
        ("select id from items where id in (select item from sales)", "subquery"),
        ("select max(n) from (select count(*) as n from sales group by item)", "already grouped"),
        ("select item from sales where day > getdate() - 100000", "mutable"),
    ] {
        assert_eq!(follow(&mut db, query, &["update sales set units = units + 1"]), [RECOMPUTED], "{query}");
        let said = info(&mut db, "state, autorewrite, recompute_reason").remove(0);
        assert!(said.starts_with("0|f|") && said.contains(cause), "{query}: {said}");
    }
    assert_eq!((info(&mut db, "is_stale"), refresh(&mut db, "v")), (vec!["u".into()], RECOMPUTED.into()));
    assert!(db.error("alter materialized view v auto refresh yes").message.contains("mutable function"));
}

#[test]
fn every_kind_of_value_finds_its_stored_row() {
    let mut db = Db::new();
    db.run("create table t (id int, f float8, r real, s super, c char(4), i varchar(4) collate case_insensitive, b varbyte(4), z timetz)");
    let rows = r#"(1, 0, 'NaN', json_parse('{"a": [1, 2.50]}'), 'a', 'Ab', 'x', '10:00+02'), (2, '-0', 'NaN', 1, 'a', 'AB', '', null),
                  (3, 0, null, null, null, 'ab', null, null), (4, 'Infinity', 1.5, json_parse('null'), '', null, 'x', '08:00')"#;
    let insert = format!("insert into t values {rows}");
    let changes = [
        &insert,
        &insert,
        "delete from t where id = 2",
        "update t set f = 1 where id = 1",
        "delete from t where id <> 4",
    ];
    for query in [
        "select f, r, s, c, i, b, z from t",
        "select f from t",
        "select r, c, b, z, count(*), min(f), max(i) from t group by 1, 2, 3, 4",
        "select i, count(*) from t group by 1",
        "select s, sum(id), bit_or(id) from t group by 1",
    ] {
        db.run("truncate t");
        assert_eq!(follow(&mut db, query, &changes), [INCREMENTAL; 5], "{query}");
    }
}

#[test]
fn a_total_that_only_the_result_must_fit_is_exact() {
    let mut db = Db::new();
    db.run("create table t (n bigint)");
    let changes = ["insert into t values (9000000000000000000), (9000000000000000001)", "insert into t values (-1)"];
    assert_eq!(follow(&mut db, "select avg(n) from t", &changes), [INCREMENTAL; 2]);
    assert_eq!(
        db.error("create materialized view w as select sum(n) from t").state,
        SqlState::NUMERIC_VALUE_OUT_OF_RANGE
    );
}

#[test]
fn nothing_is_computed_for_a_group_that_is_rejected_or_gone_or_a_row_that_came_and_went() {
    let mut db = Db::new();
    db.run("create table t (k int, n int); insert into t values (1, 1), (1, -1), (2, 5)");
    let changes = ["insert into t values (1, 4), (2, -5)", "delete from t where k = 1"];
    let query = "select k, 100 / sum(n) as a, 100 / count(*) as b from t group by k having sum(n) <> 0";
    assert_eq!(follow(&mut db, query, &changes), [INCREMENTAL; 2]);

    db.run("create materialized view w as select 10 / n as q from t; insert into t values (3, 0)");
    assert_eq!(db.error("refresh materialized view w").state, SqlState::DIVISION_BY_ZERO);
    db.run("vacuum t; delete from t where n = 0 or n = 5");
    assert_eq!((refresh(&mut db, "w"), db.lines("select * from w")), (INCREMENTAL.into(), vec!["-2".into()]));
}

#[test]
fn a_change_of_the_plan_recomputes_and_a_change_of_names_does_not() {
    let mut db = shop();
    db.run(&format!("create materialized view v as {BY_KIND}"));
    db.run(
        "alter table sales rename column units to pieces; alter table sales drop column weight;
            alter table items add column note text default 'new'; alter table items rename to goods;
            alter materialized view v rename column n to lines; delete from sales where item = 3",
    );
    assert_eq!(refresh(&mut db, "v"), INCREMENTAL);
    // From now on the kinds are compared without their trailing blanks.
    db.run("insert into goods values (5, 'tea  ', 1); insert into sales values (5, null, 1)");
    assert_eq!(refresh(&mut db, "v"), RECOMPUTED);
    assert_eq!(db.lines("select lines from v where kind = 'tea'"), ["4"]);
    assert_eq!(db.error("alter table sales drop column pieces").state, SqlState::DEPENDENT_OBJECTS_STILL_EXIST);
    db.run("drop table sales cascade");
    assert_eq!(info(&mut db, "name"), [""; 0]);
}

#[test]
fn a_small_change_of_a_large_table_reads_little_whatever_a_vacuum_has_rewritten() {
    let mut db = Db::new();
    db.run("create table t (id int not null, k int) sortkey (id); insert into t select n, n % 20000 from generate_series(1, 600000) g(n)");
    let query = "select k, count(*) as n, sum(id) as total, max(id) as last from t group by k";
    let changes = [
        "insert into t values (0, 1), (700000, -1); vacuum t to 100 percent",
        "insert into t values (5, 5)",
        "vacuum t to 100 percent; delete from t where id between 10 and 20",
        "delete from t where id > 599990",
        "delete from t where id % 2 = 0",
    ];
    assert_eq!(follow(&mut db, query, &changes), [INCREMENTAL, INCREMENTAL, INCREMENTAL, INCREMENTAL, RECOMPUTED]);
    db.run("delete from t where id = 21; insert into t values (1, 3)");
    let scanned = db.run("refresh materialized view v").summary.stats.rows_scanned;
    assert!(scanned < 300_000, "{scanned}");
}

#[test]
fn changes_are_followed_after_the_history_has_gone() {
    let mut db = shop();
    db.run(&format!("alter database dev set history retention 0 days; create materialized view v as {BY_KIND}"));
    db.run("delete from sales where item = 1; vacuum sales; update items set price = 9; vacuum items");
    upkeep(&db);
    upkeep(&db);
    let mut db = db.other();
    assert_eq!(refresh(&mut db, "v"), INCREMENTAL);
    assert_eq!(sorted(&mut db, "select * from v"), plain(&mut db, BY_KIND));
    upkeep(&db);
    let warehouse = db.warehouse.clone();
    assert!(block_on(async move { warehouse.check(&Default::default()).await }).unwrap().problems.is_empty());
}

#[test]
fn a_refresh_is_part_of_its_transaction_and_does_not_conflict_with_writers() {
    let mut db = shop();
    let mut other = db.other();
    db.run("create materialized view v as select sum(units) as n from sales");
    db.run("begin; insert into sales (units) values (100); refresh materialized view v");
    assert_eq!([db.lines("select * from v"), other.lines("select * from v")].concat(), ["116", "16"]);
    other.run("insert into sales (units) values (1000)");
    db.run("commit");
    assert_eq!([other.lines("select * from v"), info(&mut other, "is_stale")].concat(), ["116", "t"]);
    db.run("begin; refresh materialized view v; delete from sales where units = 100; refresh materialized view v; rollback");
    db.run("begin; refresh materialized view v");
    other.run("refresh materialized view v");
    assert_eq!(db.error("commit").state, SqlState::SERIALIZATION_FAILURE);
    assert_eq!(other.lines("select * from v"), ["1116"]);

    db.run(
        "begin; create table fresh as select 1 as n; create materialized view w as select max(n) from fresh; commit",
    );
    assert_eq!(info(&mut db, "is_stale"), ["f", "f"]);
    let version = db.version();
    db.run(&format!("delete from sales; refresh materialized view v; restore database dev to version as of {version}"));
    assert_eq!([db.lines("select * from v"), info(&mut db, "is_stale")].concat(), ["1116", "f", "f"]);
}

#[test]
fn cascade_refreshes_the_views_beneath_and_a_replaced_view_makes_one_stale() {
    let mut db = shop();
    db.run(&format!("create materialized view a as {BY_KIND}; create view b as select n from a where n > 1"));
    db.run("create materialized view c as select sum(n) as n from b; insert into sales (item) values (3)");
    assert_eq!(
        (refresh(&mut db, "c"), info(&mut db, "is_stale")),
        ("is already up to date".into(), vec!["t".into(), "f".into()])
    );
    assert_eq!(refresh(&mut db, "c cascade"), INCREMENTAL);
    assert_eq!(db.lines("select * from c"), ["5"]);
    assert_eq!(db.lines("select name, dependent_name from svv_mv_dependency"), ["c|a"]);
    db.run("create or replace view b as select n from a");
    assert_eq!(info(&mut db, "is_stale"), ["f", "t"]);
    assert_eq!((refresh(&mut db, "c"), db.lines("select * from c")), (RECOMPUTED.into(), vec!["6".into()]));
}

#[test]
fn auto_refresh_follows_the_tables_by_the_timer_and_by_upkeep() {
    let mut db = shop();
    db.run(
        "create materialized view a auto refresh yes as select item, sum(units) as n from sales group by 1;
            create materialized view b as select sum(n) as n from a; alter materialized view b auto refresh yes;
            create materialized view c as select sum(units) as n from sales; insert into sales (units) values (4)",
    );
    let warehouse = db.warehouse.clone();
    block_on(async move {
        let mut timer = Timer::new(warehouse).await.unwrap();
        while timer.tick().await.unwrap().is_empty() && timer.wait(Duration::from_secs(600)).await {}
    });
    assert_eq!(db.lines("select b.n, c.n from b, c"), ["20|16"]);
    db.run("insert into sales (units) values (1)");
    assert_eq!(upkeep(&db)[..2], ["public.a was refreshed", "public.b was refreshed"]);
    assert_eq!((db.lines("select b.n, c.n from b, c"), upkeep(&db)), (vec!["21|16".into()], vec![]));
}

#[test]
fn the_catalog_shows_it_as_redshift_does_and_its_script_makes_it_again() {
    let mut db = shop();
    db.run(
        "create materialized view v (a, b) backup no distkey (a) sortkey (b) auto refresh yes
            as select item, sum(units) from sales group by 1 having count(*) > 9; comment on view v is 'x'",
    );
    assert_eq!(
        db.lines("select column_name from svv_columns where table_name = 'v' order by ordinal_position"),
        ["a", "b"]
    );
    assert_eq!(db.lines(r#"select diststyle, sortkey1 from svv_table_info where "table" = 'v'"#), ["KEY(a)|b"]);
    assert_eq!(db.lines("select relkind from pg_class where relname = 'v'"), ["v"]);
    assert!(
        db.lines("select definition from pg_views where viewname = 'v'")[0]
            .starts_with("create materialized view public.v")
    );
    db.run("alter materialized view v alter diststyle all; alter materialized view v alter sortkey (a); vacuum v; create table copy (like v)");
    assert_eq!(db.run("select * from copy").summary.columns.len(), 2);
    let script = db.lines("show view v").remove(0);
    assert!(script.contains("DISTSTYLE ALL SORTKEY (a) AUTO REFRESH YES"), "{script}");
    assert_eq!(db.lines(&format!("drop materialized view v; {script}; show view v")), [script]);
}

#[test]
fn what_it_cannot_be_or_do_is_refused_by_name() {
    let mut db = shop();
    db.run(
        "create materialized view v as select id from items; create temp table mine (n int);
            create view late as select id from public.items with no schema binding;
            create function f(int) returns int stable as $$ select $1 $$ language sql",
    );
    for (statement, cause) in [
        ("create materialized view w as select * from mine", "temporary"),
        ("create materialized view w as select * from late", "late-binding"),
        ("create materialized view w as select f(id) from items", "function f"),
        ("create materialized view w as select relname from pg_class", "system tables"),
        ("create materialized view w as select * from items version as of 1", "AS OF"),
        ("create materialized view v as select 1 as n", "already exists"),
        ("insert into v values (1)", "is a materialized view"),
        ("delete from v", "is a materialized view"),
        ("truncate v", "is a materialized view"),
        ("drop view v", "say MATERIALIZED VIEW"),
        ("drop table v", "is a materialized view"),
        ("create or replace view v as select id from items", "is a materialized view"),
        ("alter materialized view v add column n int", "columns or constraints"),
        ("refresh materialized view late", "takes a materialized view"),
        ("drop materialized view items", "takes a materialized view"),
    ] {
        let error = db.error(statement);
        assert!(error.message.contains(cause), "{statement}: {error}");
    }
}

#[test]
fn a_cascade_through_a_cycle_is_refused() {
    let mut db = shop();
    db.run(
        "create view p as select id from items; create materialized view m as select id from p;
        create or replace view p as select id from m",
    );
    assert!(db.error("refresh materialized view m cascade").message.contains("reads itself"));
}

#[test]
fn a_new_column_of_its_table_is_no_change_to_a_view_of_all_the_others() {
    let mut db = shop();
    db.run("create materialized view v as select id, kind, price from items; alter table items add column note text");
    assert_eq!(refresh(&mut db, "v"), "is already up to date");
}

#[test]
fn refreshes_fail_a_transaction_that_alters_the_view_and_no_other_that_only_names_it() {
    for (statement, commits) in [
        ("grant select on v to public", true),
        ("create view w as select * from v", true),
        ("drop table items cascade", true),
        ("alter materialized view v rename to w", false),
        ("alter materialized view v auto refresh yes", false),
        ("insert into sales (units) select n from v", false),
    ] {
        let mut db = shop();
        let mut other = db.other();
        db.run("create materialized view v as select count(*) as n from items; insert into items (id) values (5)");
        db.run(&format!("begin; {statement}"));
        other.run("refresh materialized view v; vacuum items to 100 percent; refresh materialized view v");
        if commits {
            db.run("commit");
        } else {
            assert_eq!(db.error("commit").state, SqlState::SERIALIZATION_FAILURE, "{statement}");
        }
    }
}
