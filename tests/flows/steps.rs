//! A pipeline's run with its job, step by step as the query state machine takes it, with every step repeated or cut off.

use mayfly_catalog::{Catalog, Result};
use mayfly_warehouse::{Request, Session, Step, Warehouse};

use super::Flow;
use crate::harness::{Collected, block_on};

const REQUEST: &str = "0d6a3c0e5b7f4e1c9a2b8c7d6e5f4a3b/0";

/// Three good files and a bad one wait for a pipeline that is due, and whose statements fan out.
fn due() -> Flow {
    let flow = Flow::new(
        "create table staged (n int); create table history (n int); copy staged from '@' csv job create j auto off;
        set fanout to 2;
        create pipeline p schedule 'rate(1 day)' load 'copy job run j' as $$
            create temp table fresh as select n from staged group by n;
            insert into history select * from fresh; delete from staged $$",
    );
    [("a", "1\n"), ("b", "x\n"), ("c", "2\n"), ("d", "4\n")].iter().for_each(|(name, rows)| flow.land(name, rows));
    flow.at("10T00:00");
    flow.other()
}

#[track_caller]
fn assert_ran_once(flow: &mut Flow, events: &str) {
    let outcome = "select (select count(*) || ' ' || sum(n) from history), (select count(*) from staged),
        (select listagg(status) from sys_pipeline_run), (select files_held from sys_copy_job),
        (select listagg(detail_type, ', ') within group (order by detail_type) from sys_pipeline_event)";
    assert_eq!(flow.run(outcome), [format!("3 7|0|succeeded|1|{events}")]);
}

/// `plan`, or else the tasks of `wave` and `merge`.
fn step(flow: &Flow, sql: &str, wave: Option<&Step>) -> Result<Step> {
    let (warehouse, wave) = (flow.warehouse.clone(), wave.cloned());
    let request = Request { id: REQUEST.into(), base: Some(1), sql: sql.into() };
    block_on(async move {
        let (session, sink) = (&mut Session::default(), &mut Collected::default());
        let Some(Step::Wave { job, tasks }) = wave else { return warehouse.plan(session, &request, sink).await };
        let outputs = futures::future::join_all(tasks.iter().map(|each| warehouse.work(&each.task))).await;
        warehouse.merge(session, &job, &outputs, sink).await
    })
}

/// Takes at most `count` steps, and returns what each gave.
fn steps(flow: &Flow, sql: &str, mut from: Option<Step>, count: usize) -> Vec<Step> {
    let mut taken = Vec::new();
    while taken.len() < count && !matches!(from, Some(Step::Done(_))) {
        from = Some(step(flow, sql, from.as_ref()).unwrap());
        taken.extend(from.clone());
    }
    taken
}

/// What the end of their leases would do to the locks of the statement, and of those within it.
fn expire_locks(warehouse: &Warehouse) {
    let catalog = Catalog::new(warehouse.store().clone(), false);
    block_on(async move { catalog.unlock(REQUEST).await }).unwrap();
}

#[test]
fn every_step_may_run_twice_and_the_whole_statement_again() {
    let (mut flow, sql, mut last, mut waves) = (due(), "execute pipeline p", None, 0);
    while !matches!(last, Some(Step::Done(_))) {
        step(&flow, sql, last.as_ref()).unwrap();
        last = Some(step(&flow, sql, last.as_ref()).unwrap());
        waves += usize::from(matches!(&last, Some(Step::Wave { tasks, .. }) if !tasks.is_empty()));
    }
    assert!(waves >= 3, "the load and the statements fan out");
    flow.at("10T00:05");
    steps(&flow, sql, None, usize::MAX);
    assert_ran_once(&mut flow, "ETL ready");
}

#[test]
fn a_run_that_is_cut_off_at_any_step_is_finished_by_the_timer_and_cannot_commit_if_it_wakes() {
    let sql = "execute pipeline p if due";
    let total = steps(&due(), sql, None, usize::MAX).len();
    assert!(total > 10);
    for count in 1..total {
        let mut flow = due();
        let cut = steps(&flow, sql, None, count).pop();
        if flow.run("select status from sys_pipeline") == ["running"] {
            assert!(flow.settle().is_empty(), "its lock keeps others out");
        }
        expire_locks(&flow.warehouse);
        flow.settle();
        assert_ran_once(&mut flow, "ETL ready");
        steps(&flow, sql, cut, usize::MAX);
        assert_ran_once(&mut flow, "ETL ready");
    }
}

#[test]
fn a_run_begins_its_transaction_again_if_its_rows_change_and_bears_being_marked_late() {
    let sql = "execute pipeline p if due";
    let total = steps(&due(), sql, None, usize::MAX).len();
    let mut flow = due();
    let before_the_commit = steps(&flow, sql, None, total - 2).pop();
    assert_eq!(flow.run("select count(*) from history"), ["0"]);
    flow.at("10T02:00");
    assert_eq!(flow.settle(), ["ETL late p 10T00:00"]);
    flow.run("insert into staged values (4)");
    steps(&flow, sql, before_the_commit, usize::MAX);
    assert_ran_once(&mut flow, "ETL late, ETL ready");
}

#[test]
fn a_run_that_is_cancelled_or_keeps_dying_commits_nothing() {
    let (mut flow, sql) = (due(), "execute pipeline p if due");
    for (number, status) in ["interrupted", "interrupted", "interrupted", "failed"].into_iter().enumerate() {
        let (warehouse, request) =
            (flow.warehouse.clone(), Request { id: format!("{REQUEST}/{number}"), base: None, sql: sql.into() });
        block_on(async move { warehouse.plan(&mut Session::default(), &request, &mut Collected::default()).await })
            .unwrap();
        expire_locks(&flow.warehouse);
        assert_eq!(flow.run("select status from sys_pipeline_run"), [status]);
    }
    assert_eq!(flow.run("select reason from sys_pipeline_run"), ["the run was cut off 3 times: its process died"]);

    let mut flow = due();
    let mut last = steps(&flow, sql, None, 8).pop();
    flow.run("cancel pipeline p");
    let error = loop {
        match step(&flow, sql, last.as_ref()) {
            Ok(Step::Done(summary)) => panic!("{summary:?}"),
            Ok(wave) => last = Some(wave),
            Err(error) => break error,
        }
    };
    assert!(error.message.ends_with("was cancelled"), "{error}");
    assert_eq!(flow.run("select count(*) from history"), ["0"]);
}
