//! Automatic sort keys and distribution keys.

use mayfly_catalog::SqlState;
use mayfly_warehouse::{Bucketing, Options, Sizing};

use super::{advice, ask, events, upkeep};
use crate::harness::Db;

const BY_DAY: &str = "select * from events where day between # and # + 9 order by id limit 3";
const NOTHING: [&str; 0] = [];

fn keys(db: &mut Db) -> Vec<String> {
    db.lines(r#"select diststyle, sortkey1 from svv_table_info order by "table""#)
}

#[test]
fn the_key_that_prunes_most_is_chosen_from_all_workgroups_and_applied_once() {
    let mut db = events();
    ask(&mut db, BY_DAY, 1);
    assert_eq!(advice(&mut db), NOTHING);
    db.run("create workgroup bi; set workgroup to bi");
    ask(&mut db, BY_DAY, 2);
    ask(&mut db, "select id from events where who < 30000 + # order by id limit 1", 3);
    assert_eq!(advice(&mut db), [r#"sortkey|ALTER TABLE "public"."events" ALTER SORTKEY ("day")|t"#]);
    let before = db.run(&BY_DAY.replace('#', "500"));

    assert_eq!(upkeep(&db), ["public.events was tuned"]);
    let after = db.run(&BY_DAY.replace('#', "500"));
    assert_eq!((after.rows, after.summary.stats.rows_scanned), (before.rows, 131_072));
    assert_eq!(keys(&mut db), ["AUTO(EVEN)|AUTO(SORTKEY(day))"]);
    assert!(db.lines("show table events")[0].ends_with("DISTSTYLE AUTO;"));
    assert_eq!((upkeep(&db), advice(&mut db)), (vec![], vec![]));
    assert_eq!(db.lines("select query_text from sys_tuning_log"), [r#"TUNE TABLE "public"."events" SORTKEY ("day")"#]);

    db.run("alter table events drop column day");
    assert_eq!((keys(&mut db), upkeep(&db)), (vec!["AUTO(EVEN)|AUTO(SORTKEY)".into()], vec![]));
}

#[test]
fn the_order_in_which_rows_were_loaded_is_not_given_up_for_less() {
    let mut db = events();
    ask(&mut db, "select * from events where id between # and # + 99", 4);
    ask(&mut db, BY_DAY, 3);
    let is_for_day = |db: &mut Db| advice(db).concat().contains("day");
    assert!(!is_for_day(&mut db));
    ask(&mut db, BY_DAY, 6);
    assert!(is_for_day(&mut db));
}

#[test]
fn a_users_choice_and_the_budget_hold() {
    let mut db = events();
    db.run("alter table events alter sortkey none");
    ask(&mut db, BY_DAY, 3);
    assert_eq!(advice(&mut db), [r#"sortkey|ALTER TABLE "public"."events" ALTER SORTKEY ("day")|f"#]);
    db.run("tune table events sortkey (day)");
    assert_eq!((upkeep(&db), keys(&mut db)), (vec![], vec!["AUTO(EVEN)|NULL".into()]));

    db.run("alter table events alter sortkey auto; alter database dev set tuning budget 0.000001");
    assert_eq!((upkeep(&db), db.lines("show tuning budget")), (vec![], vec!["1e-06|0".into()]));
    db.run("alter database dev set tuning budget default");
    assert_eq!(upkeep(&db), ["public.events was tuned"]);
    assert!(db.run("show tuning budget").rows[0][1].as_ref().unwrap().parse::<f64>().unwrap() > 0.0);
    db.run("alter table events alter sortkey (day); create user ann password disable");
    assert_eq!(keys(&mut db), ["AUTO(EVEN)|day"]);
    assert_eq!(db.lines("set session authorization ann; select count(*) from sys_tuning_log"), ["0"]);
}

#[test]
fn tuning_fails_no_transaction_that_reads_the_table_or_adds_to_it() {
    let (mut db, count) = (Db::new(), "select count(*) from t");
    let mut other = db.other();
    db.run("create table t (a int, b int); insert into t values (2, 1), (1, 2); begin; insert into t select * from t");
    other.run("tune table t sortkey (a) distkey b");
    assert_eq!(db.lines(&format!("commit; {count}")), ["4"]);
    db.run("begin; insert into t select * from t");
    other.run("alter table t add column c int; tune table t sortkey (b)");
    assert_eq!(db.error("commit").state, SqlState::SERIALIZATION_FAILURE);
    assert_eq!(keys(&mut db), ["AUTO(KEY(b))|AUTO(SORTKEY(b))"]);
}

#[test]
fn the_heaviest_join_that_shuffles_gets_the_distribution_keys() {
    let sizing = Sizing { broadcast_bytes: 1000, ..Sizing::default() };
    let mut db = Db::new().reopen(Options { sizing, bucketing: Bucketing { least_rows: 2000 }, ..Options::default() });
    db.run(
        "create table facts as select n % 5000 as a, n % 4001 as b from generate_series(1, 20000) g(n);
            create table heavy as select n as a from generate_series(1, 5000) g(n);
            create table light diststyle even as select n as b from generate_series(1, 4000) g(n)",
    );
    let (heavy, light) =
        ("select count(*) from facts join heavy using (a)", "select count(*) from facts join light using (b)");
    ask(&mut db, heavy, 3);
    assert_eq!(advice(&mut db), NOTHING);
    db.run("set fanout to 3");
    ask(&mut db, heavy, 3);
    ask(&mut db, light, 2);
    assert_eq!(
        db.lines(
            "select count(*), count(distinct group_id) from svv_alter_table_recommendations where type = 'diststyle'"
        ),
        ["2|1"]
    );
    assert_eq!(upkeep(&db), ["public.facts was tuned", "public.heavy was tuned"]);
    assert_eq!(
        db.lines(r#"select diststyle from svv_table_info order by "table""#),
        ["AUTO(KEY(a))", "AUTO(KEY(a))", "EVEN"]
    );
    assert!(db.lines(&format!("explain {heavy}")).iter().any(|line| line.contains("Colocated")));
    assert_eq!((db.lines(heavy), upkeep(&db)), (vec!["19996".into()], vec![]));

    ask(&mut db, light, 4);
    let wanted = [
        r#"diststyle|ALTER TABLE "public"."facts" ALTER DISTKEY "b"|f"#,
        r#"diststyle|ALTER TABLE "public"."light" ALTER DISTKEY "b"|f"#,
    ];
    assert_eq!((advice(&mut db), upkeep(&db)), (wanted.map(String::from).into(), vec![]));
}

#[test]
fn a_consumers_shapes_count_only_if_both_sides_have_chosen_so() {
    let (mut producer, mut consumer) = (events(), Db::new());
    producer.run("create datashare s; alter datashare s add schema public; alter datashare s add table events");
    let namespace = producer.lines("select producer_namespace from svv_datashares").remove(0);
    consumer.run(&format!("create database far from datashare s of namespace '{namespace}'"));
    ask(&mut consumer, &BY_DAY.replace("events", "far.public.events"), 3);
    producer.run("alter datashare s set shapes true");
    assert_eq!((upkeep(&consumer), advice(&mut producer)), (vec![], vec![]));
    consumer.run("alter database far set shapes true");
    producer.run("alter datashare s set shapes false");
    assert_eq!((upkeep(&consumer), advice(&mut producer)), (vec![], vec![]));
    producer.run("alter datashare s set shapes true");
    std::fs::write(format!("{namespace}/shapes/other"), "no report").unwrap();
    assert_eq!(upkeep(&producer), ["public.events was tuned"]);
    assert_eq!(
        consumer.run(&BY_DAY.replace("events", "far.public.events").replace('#', "500")).summary.stats.rows_scanned,
        131_072
    );
}
