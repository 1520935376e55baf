//! What is predicted, and from what. How near it comes is measured by bench/tuning.py.

use std::time::Duration;

use mayfly_warehouse::{Options, Sizing};

use super::{ask, events};
use crate::harness::Db;

const QUERY: &str =
    "select who, sum(amount) from events where day > # and kind in (1, #) group by 1 order by 2 limit 1";

/// Milliseconds, megabytes, dollars and past runs.
fn estimate(db: &mut Db, query: &str) -> [f64; 4] {
    let line = db.lines(&format!("explain {query}")).pop().unwrap();
    let figures = line.strip_prefix("Estimate: ").unwrap().split(", ");
    let number =
        |figure: &str| figure.split_once('=').unwrap().1.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap();
    figures.map(number).collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn runs_of_a_shape_count_for_other_constants_and_other_processes_and_for_no_other_shape() {
    let mut db = events();
    let [time, memory, cost, runs] = estimate(&mut db, &QUERY.replace('#', "5"));
    assert!(time > 0.0 && memory > 1.0 && cost > 0.0 && runs == 0.0);
    ask(&mut db, QUERY, 2);
    let longer_list = QUERY.replace("1, #", "1, 2, 3").replace('#', "5");
    assert_eq!([estimate(&mut db, &longer_list)[3], estimate(&mut db.other(), &longer_list)[3]], [2.0; 2]);
    assert_eq!(estimate(&mut db, &longer_list.replace("day", "id"))[3], 0.0);
    assert_eq!(
        db.lines("select count(predicted_time) from sys_query_history where query_text like 'select who%'"),
        ["2"]
    );
}

#[test]
fn a_plan_with_more_rows_is_predicted_to_take_more() {
    let mut db = events();
    let [small, large] =
        ["kind", "amount"].map(|key| estimate(&mut db, &format!("select {key}, max(id) from events group by 1")));
    let joined = estimate(&mut db, "select count(*) from events a join events b using (kind)");
    assert!(large[1] > 5.0 * small[1] && large[2] > small[2], "{small:?} {large:?}");
    assert!(joined[0] > Duration::from_secs(10).as_millis() as f64, "{joined:?}");
}

#[test]
fn a_join_that_will_take_long_fans_out_though_its_input_is_small() {
    let sizing = Sizing { fanout_bytes: 64 << 20, ..Sizing::default() };
    let mut db = Db::new().reopen(Options { auto_fanout: true, sizing, ..Options::default() });
    db.run("create table t as select n % 4 as k, random() as a, random() as b from generate_series(1, 1200000) g(n)");
    let is_spread = |db: &mut Db, query: &str| db.lines(&format!("explain {query}")).contains(&"Merge".into());
    assert!(!is_spread(&mut db, "select sum(a + b) from t"));
    assert!(is_spread(&mut db, "select sum(x.a + y.b) from t x join t y using (k)"));
}
