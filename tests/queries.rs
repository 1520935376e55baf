//! What the SQL files cannot show of queries: the names of their columns, their plans and their memory.

use mayfly_catalog::SqlState;
use mayfly_warehouse::Options;

use crate::harness::Db;

fn names(db: &mut Db, sql: &str) -> String {
    db.run(sql).summary.columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(" ")
}

#[test]
fn columns_without_an_alias_are_named_as_redshift_names_them() {
    let mut db = Db::new();
    db.run("create table t (k int, v varchar(9))");
    let expected = [
        ("select -k, k is null, k in (1), exists (select 1), 'a', null from t", "?column? ".repeat(6)),
        ("select true, 1::int8, 'a'::text, 1.5::float, date '2020-01-01'", "bool int8 text float8 date".into()),
        ("select nullif(k, 0), nullif(1, k), decode(k, 1, 2), decode(k, 1, 'a', v) from t", "k case case v".into()),
        ("select log(10), current_time, trim(leading 'a' from v), (k) from t", "dlog10 timetz ltrim k".into()),
        ("select k as a, v from t union select 1 as b, 'c' as c", "a v".into()),
        ("select * from t pivot (max(v) for k in (1, -2, null, 1 + 2, 4 as Four))", "1 -2 null ?column? four".into()),
        ("select * from t pivot (count(*) as n for v in ('Big Cat', 'b' b))", "k big cat_n b_n".into()),
        ("select * from t unpivot (amount for kind in (k))", "v kind amount".into()),
        ("select *, level from t connect by prior k = k", "k v level".into()),
    ];
    for (sql, columns) in expected {
        assert_eq!(names(&mut db, sql), columns.trim_end(), "{sql}");
    }
}

#[test]
fn a_table_that_would_multiply_the_rows_is_joined_after_those_that_complete_its_key() {
    let mut db = Db::new();
    db.run(
        "create table sale as select n % 10 item, n % 20 day_id from generate_series(1, 40) n;
         create table stock as select n % 10 item, n / 10 day_no from generate_series(0, 199) n;
         create table calendar as select n day_id, n day_no from generate_series(0, 19) n",
    );
    let sql = "select count(*) from sale s join stock k on s.item = k.item
               join calendar c on c.day_id = s.day_id and c.day_no = k.day_no and k.day_no + s.day_id > 0";
    assert_eq!(db.lines(sql), ["38"]);
    let plan = db.lines(&format!("explain {sql}"));
    let last_join = plan.iter().find(|line| line.contains("HashJoinExec")).unwrap();
    assert!(last_join.contains("(item@") && last_join.contains("(day_no@"), "{plan:#?}");
}

#[test]
fn a_with_query_is_shared_only_if_it_is_used_twice_and_could_differ() {
    let mut db = Db::new();
    db.run("create table t as select n from generate_series(1, 9) n");
    let cases = [("n", "w, w again", false), ("random()", "w", false), ("random()", "w, w again", true)];
    for (value, sources, is_shared) in cases {
        let plan = db.lines(&format!("explain with w as (select {value} from t) select * from {sources}"));
        assert_eq!(plan.iter().any(|line| line.contains("Shared")), is_shared, "{plan:#?}");
    }
}

#[test]
fn shared_rows_need_not_fit_in_memory() {
    let mut db = Db::new().reopen(Options { memory_bytes: Some(16 << 20), ..Options::default() });
    let sql = "with w as (select n, repeat('x', 500) || random() s from generate_series(1, 40000) n)
               select sum(n), sum(strtol(left(md5(s), 6), 16)) from w";
    let lines = db.lines(&format!("{sql} union all select sum(n), sum(strtol(left(md5(s), 6), 16)) from w"));
    assert!(lines[0].starts_with("800020000|") && lines[0] == lines[1], "{lines:?}");
}

#[test]
fn many_correlated_subqueries_are_answered_and_those_that_would_multiply_are_refused() {
    let mut db = Db::new();
    db.run("create table t as select n from generate_series(1, 3) n");
    let counts: Vec<_> = (0..12).map(|more| format!("(select count(*) from t o where o.n < t.n + {more})")).collect();
    assert_eq!(db.lines(&format!("select {} from t where n = 1", counts.join(" + "))), ["30"]);
    let nested = |levels: usize, test: &str| {
        let inside = |inner: String, level: usize| {
            format!("exists (select 1 from t t{level} where t{level}.n = t{}.n and {inner}{test})", level - 1)
        };
        format!("select count(*) from t t0 where {}", (1..=levels).rev().fold("true".to_owned(), inside))
    };
    assert_eq!(db.lines(&nested(20, "")), ["3"]);
    let doubling = nested(60, " and 0 < (select count(*) from t where n <= t0.n)");
    assert_eq!(db.error(&doubling).state, SqlState::STATEMENT_TOO_COMPLEX);
}
