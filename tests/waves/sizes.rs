//! The number of tasks follows from the size of what each stage reads.

use mayfly_warehouse::Sizing;

use super::{EAGER, facts_and_keys, run, sized};
use crate::harness::Db;

/// Each key has 16 facts.
const JOIN: &str = "select count(*), sum(v) from facts join keys using (k)";
const JOINED: &str = "8000|3992000";

fn stage_lines(db: &mut Db, sql: &str) -> Vec<String> {
    db.lines(&format!("explain {sql}")).into_iter().filter(|line| line.starts_with("Stage")).collect()
}

#[test]
fn each_scan_gets_tasks_by_its_own_size_after_pruning() {
    let mut db = facts_and_keys();
    let bytes = db.run("select sum(id + k) from facts").summary.stats.bytes_scanned;
    let db = sized(&db, Sizing { task_bytes: bytes.div_ceil(4), ..EAGER });
    assert_eq!(run(&db, "select sum(id + k) from facts").tasks(), [4]);
    assert_eq!(run(&db, "select sum(id + k) from facts where id > 5000").tasks(), [2]);

    let joined = run(&db, "select sum(id) from facts join keys using (k)");
    let in_first_wave = |stage| joined.waves[0].iter().filter(|task| task.stage == stage).count();
    assert_eq!([in_first_wave(0), in_first_wave(1)], [1, 4]);
    assert_eq!(joined.lines(), ["32004000"]);
}

#[test]
fn a_later_wave_gets_tasks_by_what_the_earlier_one_wrote() {
    let db = facts_and_keys();
    let grouped =
        |key: &str| format!("select count(*) from (select {key}, sum(id) s from facts group by 1) where s > 0");
    let eager = sized(&db, EAGER);
    let (few, many) = (run(&eager, &grouped("k % 3")), run(&eager, &grouped("id + k * 10000")));
    assert_eq!((few.lines(), few.tasks()[1]), (vec!["3".into()], 1));
    assert!(many.lines() == ["8000"] && many.tasks()[1] > 10, "{:?}", many.tasks());

    let thrifty = run(&sized(&db, Sizing { small_bytes: 1 << 10, ..EAGER }), &grouped("k % 3"));
    assert_eq!((thrifty.lines(), thrifty.waves.len()), (vec!["3".into()], 1));
}

#[test]
fn a_chosen_fanout_holds_for_every_stage_however_small() {
    let mut db = sized(&facts_and_keys(), Sizing::default());
    db.run("set fanout to 6");
    assert_eq!(run(&db, "select k, count(*) from facts group by 1").tasks(), [6, 6]);
    // The table has 8 row groups, and there are 5 groups.
    db.run("set fanout to 1000");
    let tasks = run(&db, "select k % 5, count(*) from facts group by 1").tasks();
    assert!(tasks[0] == 8 && (4..=5).contains(&tasks[1]), "{tasks:?}");
    assert_eq!(db.error("set fanout to 1001").state.to_string(), "22023");
}

#[test]
fn stages_that_can_give_no_rows_do_not_run() {
    let mut db = sized(&facts_and_keys(), EAGER);
    db.run("set fanout to 3");
    let none = run(&db, "select k, count(*) from facts where id % 7 = 8 group by 1");
    assert_eq!((none.lines().len(), none.tasks()), (0, vec![3]));
    assert_eq!(run(&db, "select count(*) from (select k from facts where id % 7 = 8 group by 1)").lines(), ["0"]);
}

#[test]
fn a_hot_key_is_spread_over_tasks_where_the_join_allows_it() {
    let mut db = sized(&facts_and_keys(), EAGER);
    db.run("set fanout to 8");
    let heaviest_share = |sql: &str, answer: &str| {
        let joined = run(&db, sql);
        assert_eq!(joined.lines(), [answer]);
        let sizes = || joined.waves.last().unwrap().iter().map(|task| task.bytes as f64);
        sizes().fold(0.0, f64::max) / sizes().sum::<f64>()
    };
    // The keys that occur are 7 and the 50 multiples of ten.
    assert!(heaviest_share("select count(*), sum(id) from facts join keys on hot = keys.k", "8000|32004000") < 0.3);
    assert!(heaviest_share("select count(*), count(id) from facts full join keys on hot = keys.k", "8449|8000") > 0.6);
}

#[test]
fn a_combining_step_comes_between_many_writers_and_many_readers() {
    let db = facts_and_keys();
    let sql = "select count(*), sum(n) from (select id * 3, count(*) n from facts group by 1)";
    let waves = |requests| {
        let mut db = sized(&db, Sizing { requests, task_bytes: 32 << 10, ..EAGER });
        db.run("set fanout to 64");
        let before = db.warehouse.store().requests().gets;
        let grouped = run(&db, sql);
        assert_eq!(grouped.lines(), ["8000|8000"]);
        (grouped.tasks(), db.warehouse.store().requests().gets - before)
    };
    let ((direct, many_gets), (combined, fewer_gets)) = (waves(1000), waves(100));
    assert_eq!(direct, [8, 64]);
    assert!(matches!(combined[..], [8, 2..8, 64]), "{combined:?}");
    assert!(fewer_gets + 250 < many_gets, "{fewer_gets} and {many_gets}");
}

#[test]
fn a_broadcast_that_is_larger_than_was_thought_is_shuffled_after_all() {
    let db = facts_and_keys();
    for (held_bytes, stages) in [(1 << 20, 2), (1 << 10, 4)] {
        let mut db = sized(&db, Sizing { broadcast_bytes: 1 << 20, inline_bytes: 0, held_bytes, ..EAGER });
        db.run("set fanout to 4");
        assert_eq!(stage_lines(&mut db, JOIN).len(), 2);
        let joined = run(&db, JOIN);
        let ran: std::collections::BTreeSet<_> = joined.waves.iter().flatten().map(|task| task.stage).collect();
        assert_eq!((joined.lines(), ran.len()), (vec![JOINED.into()], stages));
    }
}

#[test]
fn tasks_that_begin_with_the_same_rows_have_the_same_affinity() {
    let mut db = facts_and_keys();
    db.run("set fanout to 4");
    let affinities = |sql| run(&db, sql).waves[0].iter().map(|task| task.affinity.unwrap()).collect::<Vec<_>>();
    let mut first = affinities("select sum(id) from facts");
    assert_eq!(first, affinities("select max(k + hot) from facts"));
    first.dedup();
    assert_eq!(first.len(), 4);
}
