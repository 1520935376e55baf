//! What the planner chooses.

use mayfly_catalog::Distinct;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::harness::Db;

/// 10,000 sales in ten files by day, 1,000 items of 100 kinds, and 100 days.
pub fn shop() -> Db {
    let mut db = Db::new();
    db.run(
        "set enable_result_cache_for_session to off;
         create table digits as select 0 d union all select 1 union all select 2 union all select 3 union all select 4
             union all select 5 union all select 6 union all select 7 union all select 8 union all select 9;
         create table numbers as select a.d * 100 + b.d * 10 + c.d n from digits a, digits b, digits c;
         create table items as select n id, 'kind ' || (n % 100) kind from numbers;
         create table days as select n id, n / 10 week from numbers where n < 100;
         create table sales (item bigint, day int, amount int)",
    );
    for week in 0..10 {
        db.run(&format!("insert into sales select n, {week} * 10 + n % 10, n % 7 from numbers"));
    }
    db
}

/// The tables in the order in which they are read: each join's build side comes before its probe side.
fn scanned(db: &mut Db, query: &str) -> Vec<String> {
    let lines = db.lines(&format!("explain {query}"));
    let table = |line: &String| Some(line.trim().strip_prefix("Scan: public.")?.split(',').next()?.to_owned());
    lines.iter().filter_map(table).collect()
}

#[test]
fn the_largest_table_is_probed_whatever_the_order_of_from() {
    let mut db = shop();
    for from in ["sales s, items i, days d", "days d, items i, sales s", "items i, sales s, days d"] {
        let query = format!("select count(*) from {from} where s.item = i.id and s.day = d.id and i.kind = 'kind 7'");
        assert!(scanned(&mut db, &query).join(" ").contains("items sales"), "{from}");
        assert_eq!(db.lines(&query), ["100"]);
    }
}

#[test]
fn a_filter_makes_the_larger_table_the_build_side_if_its_column_has_many_values() {
    let mut db = shop();
    db.run("create table tagged as select item, 'tag ' || day || item many, 'tag ' || (day % 2) few from sales");
    let order = |db: &mut Db, column| {
        scanned(db, &format!("select count(*) from items i join tagged t on t.item = i.id where {column} = 'tag 1'"))
    };
    assert_eq!(order(&mut db, "many"), ["tagged", "items"]);
    assert_eq!(order(&mut db, "few"), ["items", "tagged"]);
}

#[test]
fn a_sketch_counts_distinct_values_and_keeps_through_its_encoding() {
    let mut random = StdRng::seed_from_u64(1);
    for count in [0, 1, 5, 31, 40, 300, 100_000] {
        let hashes: Vec<u64> = (0..count).map(|_| random.random()).collect();
        let (first, second) = hashes.split_at(count / 3);
        let mut sketch = Distinct::of(first.iter().chain(first).copied());
        sketch.include(&Distinct::of(second.iter().copied()));
        assert!((sketch.count() - count as f64).abs() <= 0.4 * count as f64, "{} for {count}", sketch.count());
        assert_eq!(mayfly_catalog::decode::<Distinct>(&mayfly_catalog::encode(&sketch).unwrap()).unwrap(), sketch);
    }
}

#[test]
fn a_with_query_that_is_used_twice_is_computed_once() {
    let mut db = shop();
    let query = "with totals as (select day, sum(amount) total, count(*) sold from sales group by day)
                 select count(*), max(sold) from totals where total = (select max(total) from totals)";
    let most = (0..10).map(|end| (0..1000).filter(|n| n % 10 == end).map(|n| n % 7).sum::<i32>()).collect::<Vec<_>>();
    let days = 10 * most.iter().filter(|total| Some(*total) == most.iter().max()).count();
    for fanout in [1, 3] {
        let answer = db.run(&format!("set fanout to {fanout}; {query}"));
        assert_eq!((answer.lines(), answer.summary.stats.rows_scanned), (vec![format!("{days}|100")], 10_000));
    }
}

#[test]
fn a_shared_query_reads_only_the_files_and_columns_that_some_use_needs() {
    let mut db = shop();
    let query = "with daily as (select day, count(*) sold, sum(amount) total from sales group by day)
                 select a.sold + b.sold from daily a, daily b where a.day = 5 and b.day = 95";
    let answer = db.run(query);
    assert_eq!((answer.lines(), answer.summary.stats.rows_scanned), (vec!["200".to_owned()], 2000));
    assert!(!db.lines(&format!("explain {query}")).concat().contains("amount"));
}

#[test]
fn a_shared_query_does_not_fail_for_rows_that_a_use_leaves_out() {
    let mut db = shop();
    let query = "with ratios as (select amount, 60 / amount ratio from sales s join days d on s.day = d.id)
                 select (select max(ratio) from ratios where amount <> 0), (select count(*) from ratios)";
    assert_eq!(db.lines(query), ["60|10000"]);
}

#[test]
fn a_with_query_fails_for_no_column_of_a_row_that_no_use_reads() {
    let mut db = shop();
    let query = "with shares as (select amount, sum(60 / amount) parts, count(*) n from sales group by amount)
                 select (select parts from shares where amount = 6), (select n from shares where amount = 0)";
    assert_eq!(db.lines(query), ["14200|1430"]);
}

#[test]
fn a_with_query_is_copied_if_its_uses_are_cheaper_apart() {
    let mut db = shop();
    let with = "with sold as (select s.item, s.day, d.week from sales s join days d on s.day = d.id)";
    for (uses, is_shared) in [
        ("(select * from sold limit 2) union all (select * from sold limit 3)", false),
        ("select * from sold where item = 5 union all select * from sold where week = 1", false),
        ("select * from sold where day = 5 and abs(item) = 5 union all select * from sold where day = 6", false),
        ("select * from sold where day = 5 union all select * from sold where day = 6", true),
        ("select * from sold union all select * from sold where abs(item) = 5", true),
    ] {
        assert_eq!(db.lines(&format!("explain {with} {uses}")).concat().contains("Shared"), is_shared, "{uses}");
    }
}

#[test]
fn a_key_that_may_fail_is_computed_only_for_the_rows_that_earlier_joins_keep() {
    let mut db = shop();
    db.run("create table notes as select n item, case when n < 10 then n::varchar else 'none' end body from numbers");
    for key in ["n.body::int", "to_number(n.body, '9')", "9 / (1 - sign(n.item / 10)) - n.item"] {
        let query = format!(
            "select count(*) from notes n join (select item from sales where item < 10) s on s.item = n.item + 0
             join (select id from days where id < 3) d on d.id = {key}"
        );
        assert_eq!(db.lines(&query), ["30"], "{key}");
    }
}

#[test]
fn shared_queries_may_use_one_another() {
    let mut db = shop();
    let query = "with a as (select day, count(*) n from sales group by day),
                      b as (select x.day, x.n + y.n n from a x join a y on x.day = y.day + 1),
                      c as (select p.day, p.n + q.n + a.n n from b p join b q using (day) join a using (day))
                 select count(*), min(l.n), max(r.n) from c l join c r on l.day = r.day where r.day < 50";
    let answer = db.run(query);
    assert_eq!((answer.lines(), answer.summary.stats.rows_scanned), (vec!["49|500|500".to_owned()], 10_000));
}
