//! The keys of a build side reach the scans of earlier stages on the probe side.

use mayfly_warehouse::Sizing;

use super::{EAGER, Run, facts_and_keys, run, sized};
use crate::harness::Db;

/// The keys 0, 100, 200, 300 and 400, which 80 facts have.
const FEW: &str = "(select * from keys where v % 200 = 0) few";

/// Runs `sql` without filters and with them, and gives the bytes that the waves after the scans have read.
fn shuffled(db: &Db, sizing: Sizing, sql: &str, answer: &str) -> [u64; 2] {
    [u64::MAX, 0].map(|filtered_bytes| {
        let mut db = sized(db, Sizing { filtered_bytes, ..sizing });
        db.run("set fanout to 4");
        let ran: Run = run(&db, sql);
        assert_eq!(ran.lines(), [answer], "{sql}");
        ran.waves.iter().flatten().filter(|task| task.affinity.is_none()).map(|task| task.bytes).sum()
    })
}

#[test]
fn rows_that_cannot_match_are_not_shuffled() {
    let db = facts_and_keys();
    for (sql, answer) in [
        (format!("select count(*), sum(v) from facts join {FEW} using (k)"), "80|32000"),
        (format!("select count(*), count(id) from {FEW} left join facts on hot = few.k + 1 - 1 and id > 0"), "80|80"),
        (
            format!("select count(*) from {FEW} where not exists (select 1 from facts where id = few.k and hot > -1)"),
            "1",
        ),
        (format!("select count(*) from {FEW} join (select id::bigint as k from facts) wide using (k)"), "4"),
    ] {
        let [all, sifted] = shuffled(&db, EAGER, &sql, answer);
        assert!(sifted * 5 < all, "{sifted} bytes of {all} in {sql}");
    }
}

#[test]
fn keys_pass_through_the_aggregate_of_a_subquery_whether_they_are_shuffled_or_broadcast() {
    let db = facts_and_keys();
    let sql = format!("select count(*) from {FEW} where v < (select max(hot) + 150 from facts where id = few.k)");
    for broadcast_bytes in [0, 4 << 10] {
        // `hot` is the id here. No fact has the id 0, and 2 * id < id + 150 only for 100.
        let [all, sifted] = shuffled(&db, Sizing { broadcast_bytes, ..EAGER }, &sql, "1");
        assert!(sifted * 5 < all, "{sifted} bytes of {all}");
    }
}

#[test]
fn rows_that_count_without_a_match_are_kept() {
    let mut db = facts_and_keys();
    db.run("insert into facts values (null, null, null); insert into keys values (null, 200)");
    for (sql, answer) in [
        (format!("select count(*), count(v) from facts left join {FEW} using (k)"), "8001|80"),
        (format!("select count(*) from facts full join {FEW} using (k)"), "8002"),
        (format!("select count(*) from facts where not exists (select 1 from {FEW} where few.k = facts.k)"), "7921"),
        (format!("select count(*) from (select k from {FEW} intersect select k from facts)"), "6"),
        (format!("select count(*) from {FEW} where k not in (select id from facts where id > 150 or id is null)"), "0"),
        (format!("select count(*) from {FEW} join (select k from facts order by id limit 250) first using (k)"), "2"),
        (
            format!(
                "select sum(n) from {FEW} join (select k, count(*) over (partition by k % 2) n from facts) f using (k)"
            ),
            "320000",
        ),
    ] {
        shuffled(&db, EAGER, &sql, answer);
    }
}

#[test]
fn a_group_never_loses_the_rows_of_only_one_branch_of_a_union() {
    let sql = format!(
        "select count(share) from {FEW} join
         (select k, 100 / sum(n) share from
             (select k, count(*) n from facts group by k union all select k, 0 from generate_series(0, 499) g(k) group by k)
          group by k) shares using (k)"
    );
    shuffled(&facts_and_keys(), EAGER, &sql, "5");
}

#[test]
fn a_scan_waits_only_for_keys_that_may_leave_something_out() {
    let mut db = sized(&facts_and_keys(), Sizing { filtered_bytes: 0, ..EAGER });
    db.run("set fanout to 4");
    let mut waits = |build: &str| {
        let plan = db.lines(&format!("explain select count(*) from facts join {build} using (k)"));
        plan.contains(&"Stage 2: wave=2, tasks=4, keys from stage 1".into())
    };
    assert!(waits(FEW) && !waits("keys"));
    let none = run(&db, "select count(*) from facts join (select * from keys where v % 2 = 1) odd using (k)");
    assert_eq!((none.lines(), none.answer.unwrap().summary.stats.rows_scanned), (vec!["0".into()], 500));
}
