//! The result cache: what it answers, for whom, and what it keeps.

mod bucket;
mod staleness;
mod storing;

use async_trait::async_trait;
use mayfly_catalog::{Result, SqlState};
use mayfly_warehouse::{Options, Progress, RowSink, Rows};

use crate::harness::{Db, block_on};

/// Slow enough on any machine to be worth storing. It counts 3,000,000.
const PAIRS: &str = "select count(*) from t a join t b on a.k = b.k and a.n + b.n > 0";

/// It has the table `t`, of the numbers `n` from 1 to 3000 and their remainders `k` by 3.
fn numbers() -> Db {
    let mut db = Db::new().caching();
    db.run("create table t as select n, n % 3 as k from generate_series(1, 3000) g(n)");
    db
}

impl Db {
    /// Whether the script's last statement came from the cache.
    #[track_caller]
    fn hits(&mut self, script: &str) -> bool {
        self.run(script).summary.stats.result_cache_hit
    }
}

#[test]
fn a_repeated_query_scans_nothing_and_gives_the_same_answer() {
    for fanout in ["auto", "3"] {
        let mut db = numbers();
        db.run(&format!("insert into t select n + 3000, k from t; set fanout to {fanout}"));
        for sql in [
            "select k, count(*), sum(n) from t group by 1 order by 1 desc",
            "select n, n as n, 'a text of more than twelve bytes ' || n from t order by k, n desc",
            "select * from t where n + k < 0",
            "with recursive r(n) as (select min(n) from t union all select n + 1 from r where n < 5) select * from r",
        ] {
            let (first, second) = (db.run(sql), db.run(sql));
            assert!(!first.summary.stats.result_cache_hit && first.summary.stats.rows_scanned > 0, "{sql}");
            let stats = second.summary.stats;
            assert!(stats.result_cache_hit, "{sql}");
            assert_eq!((stats.waves, stats.tasks, stats.files_scanned, stats.rows_scanned), (1, 1, 0, 0));
            assert_eq!((first.summary.tag, first.summary.columns), (second.summary.tag, second.summary.columns));
            assert_eq!(first.rows, second.rows);
        }
    }
}

#[test]
fn every_type_comes_back_as_it_went_in() {
    let mut db = numbers();
    let values = "1::smallint; 2; 3::bigint; 4.50::decimal(38,2); 'NaN'::real; -0.1::float8; true; 'a'::char(3); \
                  'señor y señora '; '0001-01-01'::date; '01:02:03'::time; '01:02:03+02'::timetz; \
                  '2031-05-09 01:02:03.456789'::timestamp; '2031-05-09 01:02:03+05'::timestamptz; \
                  interval '1 month 2 days'; 'ab'::varbyte; json_parse('{\"a\": [1, null]}')";
    let (nulls, values) = (vec!["null"; values.split(';').count()].join(", "), values.replace(';', ","));
    let sql = format!("select ({PAIRS}), {values} union all select 0, {nulls} order by 1");
    let (first, second) = (db.run(&sql), db.other().caching().run(&sql));
    assert!(second.summary.stats.result_cache_hit);
    assert_eq!((first.rows, first.summary.columns), (second.rows, second.summary.columns));
}

#[test]
fn layout_comments_and_labels_do_not_matter_but_spelling_of_values_does() {
    let mut db = numbers();
    db.run("select 1, max(n) from t");
    assert!(db.hits("/* a dashboard */ SELECT 1,\n  max( n ) FROM t -- again"));
    assert!(db.hits("set application_name to 'bi'; set query_group to 'night'; select 1, max(n) from t"));
    for other in ["'1'", "1.0", "1e0", "1::bigint", "1 as one", "1 as \"one \"", "true", "'1 '"] {
        assert!(!db.hits(&format!("select {other}, max(n) from t")), "{other}");
    }
}

#[test]
fn the_setting_stops_both_reading_and_writing() {
    let mut db = numbers();
    assert!(!db.hits(&format!("{PAIRS}; set enable_result_cache_for_session to off; {PAIRS}; {PAIRS}")));
    assert!(!db.hits("select min(n) from t; set enable_result_cache_for_session to on; select min(n) from t"));
    assert!(db.hits(PAIRS));
}

#[test]
fn users_do_not_share_results() {
    let mut db = numbers();
    let sql = "select current_user, current_user_id, count(*) from t";
    db.run(&format!("create user ann createuser password disable; {PAIRS}; {sql}"));
    let admin = db.session.clone();
    let warehouse = db.warehouse.clone();
    db.session = block_on(async move { warehouse.log_in("ann").await }).unwrap().0;
    assert_eq!([db.hits(PAIRS), db.hits(PAIRS)], [false, true]);
    assert_eq!(db.lines(sql), [format!("ann|{}|3000", admin.user_id() + 1)]);
    db.other().run("drop user ann");
    assert_eq!(db.error(PAIRS).state, SqlState::INVALID_AUTHORIZATION_SPECIFICATION);
}

#[test]
fn prepared_statements_and_cursors_use_it_and_explain_does_not() {
    let mut db = numbers();
    db.run("prepare p(int) as select count(*) from t where n <= $1");
    assert_eq!([db.hits("execute p(5)"), db.hits("execute p(2 + 3)"), db.hits("execute p(6)")], [false, true, false]);
    assert_eq!(db.lines("execute p(5)"), ["5"]);

    let sql = "select n from t order by n desc";
    assert!(!db.hits(&format!("begin; declare first cursor for {sql}")));
    assert!(db.hits(&format!("declare second cursor for {sql}")));
    assert_eq!(db.lines("move 10 from second; fetch 2 from second"), ["2990", "2989"]);
    assert!(db.hits(sql));
    assert!(db.lines(&format!("explain {sql}")).iter().any(|line| line.contains("Scan: ")));
    assert!(db.hits(sql));
}

#[test]
fn a_hit_counts_as_a_read_of_its_tables() {
    let mut db = numbers();
    db.run(&format!("create table log (v int); begin; {PAIRS}; commit"));
    assert!(db.hits(&format!("begin; {PAIRS}")));
    db.other().run("delete from t where n = 1");
    assert_eq!(db.error("insert into log values (1); commit").state, SqlState::SERIALIZATION_FAILURE);
}

#[test]
fn a_result_that_was_not_read_to_its_end_is_not_kept() {
    struct Hasty(bool);

    #[async_trait]
    impl RowSink for Hasty {
        async fn rows(&mut self, _: Rows) -> Result<()> {
            self.0 = true;
            Ok(())
        }

        fn is_satisfied(&self) -> bool {
            self.0
        }
    }

    let mut db = numbers();
    let sql = "select a.n from t a, t b where b.n <= 10";
    let (warehouse, mut session) = (db.warehouse.clone(), db.session.clone());
    let stopped = async move { warehouse.execute(&mut session, sql, &mut Hasty(false), &Progress::default()).await };
    assert_ne!(block_on(stopped).unwrap().tag, "SELECT 30000");
    assert_eq!(db.run(sql).rows.len(), 30_000);

    let failing = "select 1 / (n - 20000) from generate_series(1, 20000) g(n)";
    assert_eq!([db.error(failing).state, db.error(failing).state], [SqlState::DIVISION_BY_ZERO; 2]);
}

#[test]
fn memory_holds_no_large_result_and_only_so_many_others() {
    // It has 512 KB for results of up to 128 KB.
    let mut db = Db::new().reopen(Options { memory_bytes: Some(16 << 20), ..Options::default() }).caching();
    let series = |rows: usize| format!("select n::bigint from generate_series(1, {rows}) g(n)");
    assert!(!db.hits(&format!("{0}; {0}", series(17_000))));
    assert!(db.hits(&format!("{0}; {0}", series(10_000))));
    let queries: Vec<_> = (10_001..=10_012).map(series).collect();
    db.run(&queries.join(";"));
    let hits = queries.iter().rev().filter(|sql| db.hits(sql)).count();
    assert!((1..=6).contains(&hits), "{hits}");
}
