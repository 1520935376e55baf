//! The step of the maintain state machine.

use std::time::Duration;

use mayfly_warehouse::execution::RunId;
use serde_json::{Value, json};

use super::rig::{Handover, Machine, Rig};

fn scheduled() -> Value {
    json!({"source": "aws.events", "detail-type": "Scheduled Event", "detail": {}})
}

fn another(rig: &Rig) -> Machine {
    let mut machine = rig.machine.clone();
    machine.own_id = RunId::random();
    machine
}

/// Returns every state of an execution. With `retries`, each step acts as if its first try had died.
async fn execute(machine: &Machine, mut state: Value, retries: u64) -> Vec<Value> {
    let mut states = Vec::new();
    while !matches!(state["next"].as_str(), Some("finish" | "fail")) {
        state = machine.maintain(&state, retries).await;
        states.push(state.clone());
    }
    states
}

async fn output(rig: &Rig, input: Value) -> Value {
    let mut last = execute(&another(rig), input, 0).await.pop().unwrap();
    assert_eq!(last["next"], "finish", "{last}");
    last["output"].take()
}

/// Makes tables that are each due for a vacuum and then for publishing.
async fn make_due(rig: &Rig, tables: &[&str]) {
    for table in tables {
        let sql =
            format!("create table {table} as select n from t; publish table {table}; delete from {table} where n > 6");
        rig.client.run(&sql).await;
    }
}

async fn started() -> Rig {
    let rig = Rig::start(Handover::Fails).await;
    rig.client.run("vacuum t").await;
    rig
}

#[tokio::test(flavor = "multi_thread")]
async fn chores_are_done_whether_in_one_step_in_many_or_by_the_query_machine() {
    for (step, retries, steps, runs) in [(600, 0, 2, 0), (0, 0, 7, 0), (600, 1, 5, 6)] {
        let mut rig = started().await;
        make_due(&rig, &["a", "b", r#""c""; drop table t; --""#]).await;
        rig.machine.settings.step = Duration::from_secs(step);
        let states = execute(&another(&rig), json!({}), retries).await;
        let handed_over = states.iter().filter_map(|state| state["runs"].as_array()).flatten();
        assert_eq!((states.len(), handed_over.count()), (steps, runs));
        let done = &states[steps - 1]["output"];
        assert_eq!([&done["vacuumed"], &done["published"], &done["postponed"]], [3, 3, 0], "{states:?}");
        assert!(std::fs::read_to_string(done["location"].as_str().unwrap()).unwrap().contains("public.b"));

        let again = output(&rig, json!({})).await;
        assert_eq!([&again["vacuumed"], &again["published"]], [0, 0]);
        assert_eq!(
            *rig.client.run("select sum(n) from a join b using (n) join t using (n)").await.rows(),
            json!([["21"]])
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_table_fails_the_execution_once_the_others_are_done() {
    for retries in [0, 1] {
        let rig = started().await;
        make_due(&rig, &["a"]).await;
        for file in rig.machine.warehouse.store().list("data/").await.unwrap() {
            std::fs::write(rig.path(file.location.as_ref()), "damaged").unwrap();
        }
        rig.client.run("create table b (n int); insert into b values (1), (2); delete from b where n = 1").await;
        let last = execute(&another(&rig), json!({}), retries).await.pop().unwrap();
        let message = last["message"].as_str().unwrap();
        assert!(last["sqlstate"] == "XX001" && message.starts_with("public.a was not vacuumed"), "{last}");
        assert_eq!(rig.client.run("select * from b").await.statements[0]["stats"]["rows_scanned"], 1);
        // It is not forgotten, though nothing has changed.
        assert_eq!(execute(&another(&rig), scheduled(), 0).await.pop().unwrap()["next"], "fail");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scheduled_execution_looks_only_at_what_has_changed() {
    let rig = started().await;
    assert!(output(&rig, scheduled()).await["garbage"].is_object());
    output(&rig, scheduled()).await;
    let idle = output(&rig, scheduled()).await;
    let usage = &idle["bill"]["usage"];
    assert_eq!([&usage["invocations"], &usage["s3_gets"], &usage["s3_puts"]], [1, 3, 1], "{idle}");

    make_due(&rig, &["a"]).await;
    let busy = output(&rig, scheduled()).await;
    assert_eq!((&busy["vacuumed"], &busy["published"], &busy["garbage"]), (&json!(1), &json!(1), &Value::Null));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scheduled_execution_gives_way_to_one_that_is_at_work() {
    let rig = started().await;
    make_due(&rig, &["a"]).await;
    let first = another(&rig);
    let state = first.maintain(&scheduled(), 0).await;
    assert!(output(&rig, scheduled()).await["skipped"].is_string());
    execute(&first, state, 0).await;
    assert_eq!(output(&rig, scheduled()).await["vacuumed"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_an_execution_has_no_time_for_is_left_to_the_next() {
    let rig = started().await;
    make_due(&rig, &["a"]).await;
    let mut hurried = another(&rig);
    hurried.settings.run = Duration::ZERO;
    assert_eq!(execute(&hurried, json!({}), 0).await[0]["output"]["postponed"], 2);
    assert_eq!(output(&rig, scheduled()).await["vacuumed"], 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn chores_that_fan_out_bear_steps_that_all_run_twice() {
    let mut rig = Rig::start(Handover::Fails).await;
    rig.client.run("delete from t where n % 2 = 0; alter table t add column m int default 7").await;
    rig.machine.tries = 2;
    let sql = "set fanout to 2; vacuum t; alter table t add column k int default 1; publish table t";
    let done = rig.machine.finish(json!({"sql": sql})).await["output"].take();
    assert!(done["tag"] == "PUBLISH TABLE" && done["rows"][0][0].as_str().unwrap().ends_with(".json"), "{done}");
    let sums = rig.client.run("select sum(n), sum(m), sum(k) from t").await;
    assert_eq!((sums.rows(), &sums.statements[0]["stats"]["rows_scanned"]), (&json!([["36", "42", "6"]]), &json!(6)));
}
