//! Workgroups' limits, among processes that share a folder.

use std::thread::JoinHandle;

use async_trait::async_trait;
use mayfly_catalog::{Result, SqlState};
use mayfly_warehouse::{Clock, Options, Progress, RowSink, Rows};
use tokio::sync::oneshot;

use crate::api::client::{numbers, slow_count};
use crate::harness::{Collected, Db, block_on};
use crate::serve::eventually;
use crate::users::log_in;

/// A query of the workgroup `etl`, in another process. It is cancelled when this is dropped.
struct Running {
    thread: JoinHandle<()>,
    _stop: oneshot::Sender<()>,
}

/// A client that never takes its rows.
struct Asleep;

#[async_trait]
impl RowSink for Asleep {
    async fn rows(&mut self, _: Rows) -> Result<()> {
        std::future::pending().await
    }
}

fn start(db: &Db, sql: String, mut sink: impl RowSink + 'static) -> Running {
    let (mut other, (_stop, stopped)) = (db.other(), oneshot::channel());
    other.run("set workgroup to etl");
    let query = async move {
        let progress = Progress::default();
        tokio::select! {
            outcome = other.warehouse.execute(&mut other.session, &sql, &mut sink, &progress) => drop(outcome.unwrap()),
            _ = stopped => {}
        }
    };
    Running { thread: std::thread::spawn(|| block_on(query)), _stop }
}

fn endless(db: &Db, beside: &str) -> Running {
    start(db, format!("select ({}), {beside}", slow_count("t", 12)), Asleep)
}

fn with_numbers(script: &str) -> Db {
    let mut db = Db::new();
    db.run(&format!("{} {script}", numbers("t")));
    db
}

fn wait_for_seats(db: &mut Db, running_and_queued: &str) {
    eventually(|| {
        db.lines("select running, queued from svv_workgroups where workgroup = 'etl'") == [running_and_queued]
    });
}

#[test]
fn limits_are_set_shown_and_lifted_and_the_default_has_some() {
    let mut db = Db::new();
    db.run(
        "create workgroup etl with max_workers 8 max_concurrency 2 timeout 2 minutes max_cost 0.5 budget 30 monthly",
    );
    let default = "default|NULL|NULL|14400|50|NULL|NULL|NULL|NULL|NULL|NULL";
    assert_eq!(db.lines("show workgroups"), [default, "etl|8|2|120|0.5|30|monthly|0|0|0|0"]);
    db.run("alter workgroup etl set max_workers unlimited budget 2 daily");
    assert_eq!(db.lines("show workgroups")[1], "etl|NULL|2|120|0.5|2|daily|0|0|0|0");
    db.run("create user ann password disable; alter user ann set workgroup to etl");
    for (sql, state) in [
        ("create workgroup etl", "42710"),
        ("alter workgroup none set max_cost 1", "42704"),
        ("alter workgroup etl set max_concurrency 0", "22023"),
        ("set workgroup to none", "42704"),
        ("alter user ann set workgroup to none", "42704"),
        ("drop workgroup etl", "2BP01"),
        ("drop workgroup default", "2BP01"),
    ] {
        assert_eq!(db.error(sql).state.to_string(), state, "{sql}");
    }
    assert_eq!(db.lines("drop user ann; drop workgroup etl; show workgroups"), [default]);
}

#[test]
fn a_full_workgroup_queues_its_own_statements_short_ones_first() {
    let mut db = with_numbers("create workgroup etl max_concurrency 1; create workgroup bi max_concurrency 1");
    db.run("create table big as select md5(a.n || '.' || b.n || '.' || c.n || '.' || d.n) h from t a, t b, t c, t d");
    let first = endless(&db, "1");
    wait_for_seats(&mut db, "1|0");
    let long = endless(&db, "(select max(h || '.') from big)");
    wait_for_seats(&mut db, "1|1");
    let short = start(&db, "select n from t".into(), Collected::default());
    wait_for_seats(&mut db, "1|2");
    assert_eq!(db.lines("set workgroup to bi; select sum(n) from t"), ["78"]);

    drop(first);
    eventually(|| short.thread.is_finished());
    short.thread.join().unwrap();
    wait_for_seats(&mut db, "1|0");
    drop(long);
    wait_for_seats(&mut db, "0|0");
}

#[test]
fn a_statement_that_times_out_in_the_queue_leaves_it_and_changes_nothing() {
    let mut db = with_numbers("create workgroup etl max_concurrency 1");
    let first = endless(&db, "1");
    wait_for_seats(&mut db, "1|0");
    let error = db.error("set workgroup to etl; set statement_timeout to 1500; delete from t where n > 1");
    assert_eq!(error.state, SqlState::QUERY_CANCELED);
    db.run("reset statement_timeout");
    wait_for_seats(&mut db, "1|0");
    drop(first);
    assert_eq!(db.lines("select count(*) from t"), ["12"]);
}

#[test]
fn a_statement_that_waits_for_its_client_gives_up_its_seat() {
    let mut db = with_numbers("create workgroup etl max_concurrency 1");
    let waiting = start(&db, "select n from t".into(), Asleep);
    eventually(|| db.location().join("control/workgroups").exists());
    assert_eq!(db.lines("set workgroup to etl; select sum(n) from t"), ["78"]);
    assert!(!waiting.thread.is_finished());
}

#[test]
fn a_runaway_is_stopped_by_time_or_cost_whatever_its_session_sets() {
    let mut db = with_numbers("create workgroup brief timeout 1 second; create workgroup cheap max_cost 0.0002");
    let runaway = format!("set statement_timeout to 0; create table x as {}", slow_count("t", 12));
    assert_eq!(db.error(&format!("set workgroup to brief; {runaway}")).state, SqlState::QUERY_CANCELED);
    let error = db.error(&format!("set workgroup to cheap; {runaway}"));
    assert!(error.state == SqlState::CONFIGURATION_LIMIT_EXCEEDED && error.message.contains("MAX_COST"), "{error}");
    assert_eq!(db.error("select * from x").state, SqlState::UNDEFINED_TABLE);
    let billed = "select count(*) from sys_query_history where workgroup = 'cheap' and cost_usd > 0.0002";
    assert_eq!(db.lines(&format!("reset workgroup; {billed}")), ["1"]);
}

#[test]
fn a_budget_stops_work_until_its_period_ends_and_the_bill_can_still_be_read() {
    for (period, next_day_runs) in [("daily", true), ("monthly", false)] {
        let clock = Clock::default();
        let at = |day: &str| clock.set(format!("2031-{day}T23:00:00Z").parse().unwrap());
        let mut db = with_numbers(&format!("create workgroup etl budget 0.0002 {period}"))
            .reopen(Options { clock: clock.clone(), ..Options::default() });
        at("05-30");
        let error = db.error(&format!("set workgroup to etl; {}", slow_count("t", 12)));
        assert!(error.message.contains("what was left of the BUDGET"), "{error}");
        for sql in
            ["select sum(n) from t", "insert into t values (1)", "create table x as select nspname from pg_namespace"]
        {
            assert!(db.error(sql).message.contains(&format!("has spent its {period} BUDGET")), "{sql}");
        }
        assert_eq!(db.lines("select spent_usd >= budget_usd from svv_workgroups where workgroup = 'etl'"), ["t"]);
        at("05-31");
        assert_eq!(db.try_run("select sum(n) from t").is_ok(), next_day_runs);
        at("06-01");
        assert_eq!(db.lines("select sum(n) from t"), ["78"]);
    }
}

#[test]
fn a_user_runs_only_in_the_workgroups_granted_to_them() {
    let mut admin = with_numbers("create user ann password 'Password1'; grant select on t to ann");
    admin.run("create workgroup etl; create workgroup bi; grant usage on workgroup bi to ann");
    admin.run("alter user ann set workgroup to bi; revoke usage on workgroup default from public");
    let mut ann = log_in(&admin, "ann").unwrap();
    assert_eq!(ann.lines("select current_setting('workgroup'), sum(n) from t"), ["bi|78"]);
    assert_eq!(ann.lines("select workgroup from svv_workgroups"), ["bi"]);
    for way in ["set workgroup to etl", "set workgroup to 'default'", "select set_config('workgroup', 'etl', false)"] {
        let error = log_in(&admin, "ann").unwrap().error(&format!("{way}; select sum(n) from t"));
        assert_eq!(error.state, SqlState::INSUFFICIENT_PRIVILEGE, "{way}");
    }
    let sneak = "set session authorization ann; select set_config('workgroup', 'bi', false), (select sum(n) from t)";
    assert_eq!(admin.other().error(sneak).state, SqlState::INSUFFICIENT_PRIVILEGE);
    admin.run("revoke usage on workgroup bi from ann");
    assert_eq!(ann.error("select sum(n) from t").state, SqlState::INSUFFICIENT_PRIVILEGE);
}
