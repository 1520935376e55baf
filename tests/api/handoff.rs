//! A server that has a stack. The stand-in for the state machine plays it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use mayfly_catalog::{Result, SqlState};
use mayfly_warehouse::Progress;
use mayfly_warehouse::execution::{RunId, Scheduler};

use super::rig::{Handover, Machine};
use crate::harness::{Collected, Db, block_on};

struct Stack {
    machine: Machine,
    started: AtomicUsize,
    /// Cancelled when a run starts, which then waits to be told.
    cancels: Option<Progress>,
}

#[async_trait]
impl Scheduler for Stack {
    async fn start(&self, id: RunId) -> Result<()> {
        self.started.fetch_add(1, Relaxed);
        let Some(progress) = &self.cancels else { return self.machine.start(id).await };
        progress.cancel();
        let machine = self.machine.clone();
        tokio::spawn(async move {
            while machine.warehouse.store().get(&format!("work/{id}/stop.json")).await.unwrap().is_none() {
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
            machine.start(id).await
        });
        Ok(())
    }
}

fn with_stack(handover: Handover, cancels: Option<Progress>) -> (Db, Arc<Stack>) {
    let mut db = Db::new();
    db.run("create table t (n int, x float8)");
    db.run("insert into t values (1, 0.1); insert into t values (2, 0.2); insert into t values (3, null)");
    let stack = Arc::new(Stack { machine: Machine::on(db.other().warehouse, handover), started: 0.into(), cancels });
    db.warehouse = db.warehouse.with_stack(stack.clone());
    (db, stack)
}

#[test]
fn only_statements_that_fan_out_go_to_the_stack_and_they_keep_their_session() {
    let (mut db, stack) = with_stack(Handover::Runs, None);
    assert_eq!(db.lines("select count(*) from t"), ["3"]);
    assert_eq!(stack.started.load(Relaxed), 0);

    db.run("set fanout to 3; begin; insert into t values (4, 0)");
    assert_eq!(db.run("create temp table copied as select * from t").summary.tag, "SELECT 4");
    assert_eq!(db.run("delete from t where n in (select n from copied where n > 2)").summary.tag, "DELETE 2");
    db.run("prepare total (int) as select sum(x) from t where n > $1");
    let answer = db.run("execute total (0) -- the end");
    assert_eq!((answer.lines(), answer.summary.tag), (vec!["0.30000000000000004".into()], "SELECT 1".into()));
    assert_eq!(db.lines("declare c cursor for select n from t order by n desc; fetch 1 from c"), ["2"]);
    assert!(stack.started.load(Relaxed) >= 4);

    assert_eq!(db.other().lines("select count(*) from t"), ["3"]);
    db.run("commit");
    assert_eq!(db.other().lines("select count(*) from t"), ["2"]);
}

#[test]
fn a_failure_on_the_stack_fails_the_transaction() {
    let (mut db, _) = with_stack(Handover::Runs, None);
    assert_eq!(db.error("set fanout to 3; begin; select sum(1 / (n - 2)) from t").state, SqlState::DIVISION_BY_ZERO);
    assert_eq!(db.error("select 1").state, SqlState::IN_FAILED_SQL_TRANSACTION);

    let (mut db, _) = with_stack(Handover::Fails, None);
    assert!(db.error("set fanout to 3; insert into t select * from t").message.contains("did not start"));
}

#[test]
fn files_of_this_machine_are_loaded_here() {
    let (mut db, stack) = with_stack(Handover::Fails, None);
    for name in ["a", "b", "c"] {
        std::fs::write(db.scratch().join(format!("rows_{name}")), "7|1\n").unwrap();
    }
    let copy = format!("set fanout to 3; copy t from '{}/rows_'", db.scratch().display());
    assert_eq!((db.run(&copy).summary.tag.as_str(), stack.started.load(Relaxed)), ("COPY 3", 0));
}

#[test]
fn a_cancelled_write_is_stopped_on_the_stack() {
    let progress = Progress::default();
    let (mut db, _) = with_stack(Handover::Runs, Some(progress.clone()));
    db.run("set fanout to 3");
    let (warehouse, mut session) = (db.warehouse.clone(), db.session.clone());
    let outcome = block_on(async move {
        warehouse.execute(&mut session, "insert into t select * from t", &mut Collected::default(), &progress).await
    });
    assert_eq!(outcome.unwrap_err().state, SqlState::QUERY_CANCELED);
    assert_eq!(db.other().lines("select count(*) from t"), ["3"]);
}
