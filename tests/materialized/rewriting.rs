//! Which queries a view answers.

use super::{plain, shop, sorted, views_for};
use crate::harness::Db;

const DAILY: &str = "create materialized view daily as
    select kind, day, count(*) as n, sum(units) as units, min(price) as least
    from sales, items where item = id and day >= '2030-01-02' group by kind, day";

/// Checks each query's answer too.
#[track_caller]
fn assert_answered(db: &mut Db, view: Option<&str>, queries: &[&str]) {
    for query in queries {
        assert_eq!(views_for(db, query), Vec::from_iter(view.map(|view| format!("public.{view}"))), "{query}");
        assert_eq!(sorted(db, query), plain(db, query), "{query}");
    }
}

#[test]
fn a_view_answers_further_filters_coarser_groups_and_tables_in_another_order() {
    let mut db = shop();
    db.run(DAILY);
    assert_answered(&mut db, Some("daily"), &[
        "select kind, day, count(*) from sales, items where item = id and day >= '2030-01-02' group by 1, 2",
        "select kind, avg(units), min(price) from items i join sales s on i.id = s.item where day > '2030-01-15' group by 1",
        "select date_trunc('month', day), sum(units) from sales join items on id = item
         where day between '2030-01-02' and '2030-03-01' and kind in ('tea', 'cake') group by 1 having count(*) > 0 order by 2",
        "select count(*), sum(units), max(day) from sales, items where id = item and day = '2031-01-01'",
        "select distinct kind from (select * from sales where day in ('2030-02-01', '2030-01-02')) s join items on item = id",
        "with t as (select kind, sum(units) as u from sales, items where item = id and day >= '2030-01-02' group by 1)
         select kind from t where u = (select max(u) from t)",
    ]);
    assert_answered(
        &mut db,
        None,
        &[
            "select kind, count(*) from sales, items where item = id group by 1",
            "select kind, count(*) from sales, items where item = id and day > '2029-12-31' group by 1",
            "select kind, count(*) from sales, items where day >= '2030-01-02' group by 1",
            "select kind, count(*) from sales left join items on item = id where day >= '2030-01-02' group by 1",
            "select kind, count(*) from sales, items where item = id and day >= '2030-01-02' and units > 1 group by 1",
            "select item, count(*) from sales, items where item = id and day >= '2030-01-02' group by 1",
            "select kind, max(price) from sales, items where item = id and day >= '2030-01-02' group by 1",
            "select kind, count(distinct units) from sales, items where item = id and day >= '2030-01-02' group by 1",
            "select kind, day from sales, items where item = id and day >= '2030-01-02'",
        ],
    );
}

#[test]
fn a_stale_view_is_used_with_its_changes_or_not_at_all() {
    let mut db = shop().caching();
    db.run(DAILY);
    let from = "from sales, items where item = id and day >= '2030-01-02' group by 1";
    let (sums, least) = (format!("select kind, sum(units) {from}"), format!("select kind, min(price) {from}"));
    assert_eq!(sorted(&mut db, &sums), ["NULL|NULL", "cake|1", "tea|6"]);
    db.run("insert into items values (5, 'jam', 0.10); insert into sales values (5, '2030-05-05', 3, 0), (1, '2030-05-05', 1, 0)");
    assert_answered(&mut db, Some("daily"), &[&sums, &least]);
    db.run("begin; delete from sales where item = 3; update items set kind = 'jam' where id = 2");
    assert_answered(&mut db, Some("daily"), &[&sums]);
    assert_answered(&mut db, None, &[&least]);
    assert_eq!(sorted(&mut db, &sums), ["NULL|NULL", "jam|8", "tea|2"]);
    assert!(db.lines(&format!("explain {sums}")).contains(&"Materialized view: public.daily, changed_rows=6".into()));
    db.run("rollback; set mv_enable_aqmv_for_session to false");
    assert_eq!(views_for(&mut db, &sums), [""; 0]);
}

#[test]
fn a_view_of_rows_answers_any_grouping_and_the_smaller_view_is_chosen() {
    let mut db = shop();
    db.run(
        "create materialized view pairs as select a.day, a.units, b.units as later from sales a, sales b
            where a.item = b.item and a.day < b.day and a.weight > 0.25",
    );
    assert_answered(
        &mut db,
        Some("pairs"),
        &[
            "select y.units + x.units from sales x, sales y where x.day > y.day and x.item = y.item and y.weight > 0.25",
            "select median(a.units), count(*) from sales a, sales b where a.item = b.item and a.day < b.day and a.weight > 0.25",
        ],
    );
    db.run(
        "create materialized view fine as select item, day, count(*) from sales group by 1, 2;
            create materialized view coarse as select day, count(*) from sales group by 1",
    );
    assert_answered(&mut db, Some("coarse"), &["select count(*) from sales"]);
    db.run("create table days as select day, count(*) as n from sales group by 1; insert into days select null, count(*) from sales");
    assert_eq!(db.lines("select sum(n) from days"), ["12"]);
}

#[test]
fn the_past_and_another_time_zone_are_not_answered_from_it() {
    let mut db = Db::new();
    db.run("create table t (at timestamptz); insert into t values ('2030-01-01 23:00+00')");
    let (version, query) = (db.version(), "select at::date, count(*) from t group by 1");
    db.run(&format!("insert into t select * from t; create materialized view v as {query}"));
    assert_answered(&mut db, Some("v"), &[query]);
    assert_answered(&mut db, None, &[&format!("select at::date, count(*) from t version as of {version} group by 1")]);
    db.run("set timezone to 'Asia/Tokyo'; insert into t select * from t; refresh materialized view v");
    assert_answered(&mut db, None, &[query]);
    assert_eq!(db.lines("select * from v"), ["2030-01-01|4"]);
}

#[test]
fn a_rewritten_query_conflicts_with_the_writers_of_its_tables() {
    let mut db = shop();
    db.run("create materialized view v as select sum(units) from sales; begin; insert into items (id) select sum(units) from sales");
    db.other().run("delete from sales");
    assert_eq!(db.error("commit").state, mayfly_catalog::SqlState::SERIALIZATION_FAILURE);
}

#[test]
fn a_deleted_row_fails_no_query() {
    let mut db = Db::new();
    db.run(
        "create table t (s varchar(9), n int, d date);
        insert into t values ('abc', 1, '2030-01-01'), ('abc', -2147483648, '2030-01-01');
        create materialized view v as select s, n, d from t; delete from t where n < 0",
    );
    for condition in
        ["substring(s, 1, n) = 'a'", "split_part(s, ',', n) = 'abc'", "dateadd(day, n, d) > d", "abs(n) = 1"]
    {
        assert_eq!(db.lines(&format!("select count(*) from t where {condition}")), ["1"], "{condition}");
    }
    assert_answered(
        &mut db,
        Some("v"),
        &["select upper(s), count(*) from t where extract(year from d) = 2030 group by 1"],
    );
}

#[test]
fn zeros_that_a_view_has_grouped_are_not_told_apart_from_it() {
    let mut db = Db::new();
    db.run(
        "create table t (f float8); insert into t values (0), ('-0'), (1);
        create materialized view v as select f, count(*) from t group by 1",
    );
    assert_answered(&mut db, Some("v"), &["select f, count(*) from t where f > 0.5 group by 1"]);
    assert_answered(
        &mut db,
        None,
        &["select count(*) from t where f::varchar = '-0'", "select f::varchar, count(*) from t group by 1"],
    );
}
