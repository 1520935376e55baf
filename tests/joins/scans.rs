//! What a scan leaves out for the joins and sorts above it.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::plans::shop;
use crate::harness::Db;

/// The rows, and how many were scanned. The same must come with the fused scan off.
fn checked(db: &mut Db, query: &str) -> (Vec<String>, u64) {
    let expected = db.lines(&format!("set enable_fused_scan to off; {query}"));
    let answer = db.run(&format!("set enable_fused_scan to on; {query}"));
    assert_eq!(answer.lines(), expected, "{query}");
    (expected, answer.summary.stats.rows_scanned)
}

#[test]
fn a_joins_keys_prune_the_other_sides_files() {
    let mut db = shop();
    let query = "select count(*) from sales s join days d on s.day = d.id where d.week in (2, 7)";
    assert_eq!(checked(&mut db, query), (vec!["2000".to_owned()], 100 + 2000));
    let none = "select count(*) from sales s join days d on s.day = d.id where d.week % 5 = 6";
    assert_eq!(checked(&mut db, none), (vec!["0".to_owned()], 100));
}

#[test]
fn keys_reach_a_correlated_subquerys_scan() {
    let mut db = shop();
    let query = "select min((select count(*) from sales s where s.day = d.id)) from days d where d.week = 3";
    assert_eq!(checked(&mut db, query), (vec!["100".to_owned()], 100 + 1000));
}

#[test]
fn an_expression_never_sees_a_group_or_a_row_that_a_sieve_has_cut_down() {
    let mut db = shop();
    // Its scan takes no sieve, so a day that is of no use keeps this row and loses its sales.
    db.run("create table zeros as select id as day, 0 amount, json_parse('1') extra from days");
    for inner in [
        "select day, 1000 / sum(amount) share from
             (select day, amount from sales union all select day, amount from zeros where extra = 1) group by day",
        "select day, 1000 / (select count(*) from sales s where s.day = z.day) share from zeros z where extra = 1",
    ] {
        let query = format!("select count(share) from ({inner}) s join days d on s.day = d.id where d.week = 2");
        assert_eq!(checked(&mut db, &query).0, ["10"]);
    }
}

#[test]
fn keys_do_not_pass_a_limit_a_window_or_a_subtotal() {
    let mut db = shop();
    for (inner, expected) in [
        ("select day, 1 n from sales order by day limit 2500", "500"),
        ("select day, count(*) over () / 10000 n from sales", "1000"),
        ("select coalesce(day, 25) as day, count(*) n from sales group by rollup (day)", "11000"),
    ] {
        let query = format!("select sum(n) from ({inner}) s join days d on s.day = d.id where d.week = 2");
        assert_eq!(checked(&mut db, &query).0, [expected]);
    }
}

#[test]
fn the_first_rows_by_a_column_are_found_without_reading_the_other_files() {
    let mut db = shop();
    db.run("delete from sales where day = 99 and item > 20; insert into sales values (1, null, 1)");
    for (order, expected) in [
        ("day desc nulls last, item", ["99|9", "99|19", "98|8"]),
        ("day desc, item desc", ["NULL|1", "99|19", "99|9"]),
        ("day, item desc", ["0|990", "0|980", "0|970"]),
    ] {
        let (rows, scanned) = checked(&mut db, &format!("select day, item from sales order by {order} limit 3"));
        assert_eq!(rows, expected);
        assert!(scanned < 5000, "{scanned} rows for {order}");
    }
    checked(&mut db, "select * from sales where amount = 3 order by amount, day, item limit 7 offset 1200");
}

#[test]
fn like_finds_what_arrows_like_does() {
    let mut random = StdRng::seed_from_u64(3);
    let mut text = |pieces: &[&str], most: usize| -> String {
        (0..random.random_range(0..=most)).map(|_| *pieces.choose(&mut random).unwrap()).collect()
    };
    let values: Vec<_> =
        (0..600).map(|id| format!("({id}, '{}')", text(&["ab", "b", "c", "é", "xxxxxxx"], 12))).collect();
    let mut db = Db::new();
    db.run("set enable_result_cache_for_session to off; create table t (id int, s varchar(100))");
    db.run(&format!("insert into t values {}, (600, null)", values.join(", ")));
    for _ in 0..40 {
        let pattern =
            format!("{}%{}%{}", text(&["ab", "c"], 1), text(&["ab", "b", "é", "xx", "%"], 5), text(&["b"], 1));
        for not in ["", "not"] {
            checked(&mut db, &format!("select id from t where s {not} like '{pattern}' and id % 9 <> 4 order by id"));
            checked(&mut db, &format!("select sum(id) from t where s {not} like '{pattern}'"));
        }
    }
}
