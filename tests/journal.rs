//! The history, the audit log and the bills.

use std::time::Duration;

use chrono::{TimeDelta, Utc};
use mayfly_warehouse::{Clock, Options, Progress};

use crate::api::client::numbers;
use crate::command::Sandbox;
use crate::harness::{Db, block_on};
use crate::users::log_in;

/// `admin` and `ann`, each in a process of their own. She may read `t`.
fn two() -> (Db, Db) {
    let mut admin = Db::new();
    admin.run(&format!("{} create user ann password 'Password1'; grant select on t to ann", numbers("t")));
    let ann = log_in(&admin, "ann").unwrap();
    (admin, ann)
}

fn flush(db: &Db) {
    let warehouse = db.warehouse.clone();
    block_on(async move { warehouse.flush_journal(Duration::ZERO).await });
}

#[test]
fn every_statement_is_listed_once_however_it_ends_and_users_see_their_own() {
    let (mut admin, mut ann) = two();
    ann.run("set query_group to report; select n from t; begin; create table mine (n int); rollback");
    ann.error("select 1 / (n - n) from t");
    flush(&ann);
    let listed = "select query_type, status, sqlstate, returned_rows, query_text from sys_query_history \
                  where query_label = 'report' and query_type <> 'UTILITY' order by start_time";
    let expected = [
        "SELECT|success|NULL|12|select n from t",
        "DDL|success|NULL|NULL|create table mine (n int)",
        "SELECT|failed|22012|NULL|select 1 / (n - n) from t",
    ];
    assert_eq!(admin.lines(listed), expected);
    flush(&admin);
    for (table, user) in [("sys_query_history", "username"), ("sys_serverless_usage", "user_name")] {
        assert_eq!(ann.lines(&format!("select distinct {user} from {table}")), ["ann"]);
        assert_eq!(admin.lines(&format!("select distinct {user} from {table} order by 1")), ["admin", "ann"]);
    }
    assert_eq!(ann.lines("select count(*) from sys_query_detail where user_id <> current_user_id"), ["0"]);
}

#[test]
fn the_bill_is_the_sum_of_the_statements_by_user_workgroup_and_query_group() {
    let (mut admin, mut ann) = two();
    admin.run("create workgroup bi; grant usage on workgroup bi to ann");
    ann.run("set workgroup to bi; set query_group to tiles");
    let cost_usd: f64 = (0..3).map(|_| ann.run("select sum(n) from t").summary.stats.cost_usd).sum();
    flush(&ann);
    let sums = "select user_name, workgroup, sum(statements), sum(compute_seconds) > 0, sum(cost_usd) \
                from sys_serverless_usage where query_group = 'tiles' group by 1, 2";
    let [row] = &admin.lines(sums)[..] else { panic!("not one row") };
    let (counts, billed) = row.rsplit_once('|').unwrap();
    assert_eq!(counts, "ann|bi|3|t");
    assert!((billed.parse::<f64>().unwrap() / cost_usd - 1.0).abs() < 1e-9, "{billed} is not {cost_usd}");
    let storage = "select table_name, owner_name, rows, files, monthly_cost_usd > 0 from sys_table_storage";
    assert_eq!(admin.lines(storage), ["t|admin|12|4|t"]);
}

#[test]
fn grants_and_denials_are_audited_and_no_secret_is_kept() {
    let (mut admin, mut ann) = two();
    ann.error("delete from t");
    admin.error("alter user ann password 'Secret99' nonsense");
    admin.error("copy t from 's3://b/k' access_key_id 'AKIA' secret_access_key 'Secret99' nonsense");
    let token = admin.run("create token").rows[0][1].clone().unwrap();
    admin.error(&format!("drop token '{token}'"));
    flush(&ann);
    let events = admin.lines("select event, user_name, left(query_text, 24) from sys_audit_log order by record_time");
    let expected = [
        "change|admin|create user ann password",
        "change|admin|grant select on t to ann",
        "denial|ann|delete from t",
        "change|admin|create token",
    ];
    assert_eq!(events, expected);
    flush(&admin);
    assert_eq!(ann.lines("select event from sys_audit_log"), ["denial"]);
    let all =
        [admin.lines("select * from sys_query_history"), admin.lines("select * from sys_audit_log")].concat().concat();
    assert!(["Password1", "Secret99", &token].iter().all(|secret| !all.contains(secret)), "{all}");
}

#[test]
fn stages_and_tasks_are_listed_but_not_the_counts_that_a_policy_hides() {
    let (mut admin, mut ann) = two();
    let query = "select n % 2, count(*) from t group by 1";
    let detail = |level: &str, columns: &str| {
        format!(
            "select {columns} from sys_query_detail where metrics_level = '{level}' and query_id = \
             (select max(query_id) from sys_query_history where query_text = '{query}')"
        )
    };
    let tasks = ann.run(&format!("set fanout to 2; {query}")).summary.stats.tasks;
    assert_eq!(ann.lines(&detail("segment", "sum(input_rows), max(source_segments) > ''")), ["12|t"]);
    assert_eq!(ann.lines(&(detail("segment", "tasks") + " and step_name like 'scan%'")), ["2"]);
    assert!(ann.lines(&detail("task", "task_id")).len() as u64 >= tasks);

    admin.run("create rls policy few with (n int) using (n < 3); attach rls policy few on t to ann");
    admin.run("alter table t row level security on");
    ann.run(query);
    assert_eq!(ann.lines(&detail("segment", "count(*) > 0, count(input_rows), count(output_rows)")), ["t|0|0"]);
}

#[test]
fn upkeep_keeps_a_week_of_statements_and_a_year_of_bills_and_audit() {
    let (admin, mut ann) = two();
    ann.run("set query_group to tiles");
    for _ in 0..5 {
        ann.run("select sum(n) from t");
        flush(&ann);
    }
    flush(&admin);
    let clock = Clock::default();
    let mut later = admin.reopen(Options { clock: clock.clone(), ..Options::default() });
    let counts = "select (select count(*) from sys_query_history where query_label = 'tiles'), \
                  (select coalesce(sum(statements), 0) from sys_serverless_usage where query_group = 'tiles'), \
                  (select count(*) from sys_audit_log)";
    let objects = || std::fs::read_dir(admin.location().join("history/journal")).unwrap().count();
    assert!(objects() >= 6);
    for (days, kept) in [(0, "5|5|2"), (2, "5|5|2"), (9, "0|5|2"), (399, "0|5|2"), (402, "0|0|0")] {
        clock.set(Utc::now() + TimeDelta::days(days));
        let warehouse = later.warehouse.clone();
        block_on(async move { warehouse.maintain(&Progress::default(), |_| {}).await }).unwrap();
        later = later.reopen(Options { clock: clock.clone(), ..Options::default() });
        assert_eq!(later.lines(counts), [kept], "after {days} days");
        assert!(days > 0 || objects() <= 2, "they were not packed");
    }
}

#[test]
fn the_command_leaves_its_history() {
    let sandbox = Sandbox::new();
    sandbox.rows("select 41");
    sandbox.fails("select 1 / 0", "22012", &[]);
    assert_eq!(sandbox.rows("select status from sys_query_history order by start_time"), ["success", "failed"]);
}
