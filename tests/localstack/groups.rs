//! More tasks than the Map has items, throttling, and executions that are stopped or go on in another.

use std::time::{Duration, Instant};

use mayfly_warehouse::execution::RunId;
use serde_json::{Value, json};

use super::emulator::{Emulator, STATES, unique};
use crate::api::client::{PATIENCE, numbers, scattered};

async fn reserve(emulator: &Emulator, concurrency: Option<usize>) {
    for function in ["mayfly-work", "mayfly-work2", "mayfly-work3", "mayfly-work4"] {
        emulator.reserve(function, concurrency).await;
    }
}

/// The limit also keeps the number of processes small.
#[tokio::test(flavor = "multi_thread")]
async fn fifty_tasks_finish_in_two_groups_on_eight_functions_and_are_all_billed() {
    let (emulator, table) = (Emulator::take().await, unique("t"));
    emulator.client.run(&scattered(&table, 50)).await;
    reserve(&emulator, Some(2)).await;
    let seen = emulator.worker_processes().len();
    let execution = emulator.execute(&format!("set fanout to 50; select count(*), sum(n) from {table}")).await;
    reserve(&emulator, None).await;

    let (output, functions) = (execution.output(), emulator.worker_processes().len() - seen);
    assert_eq!((&output["rows"], &output["stats"]["tasks"]), (&json!([["50", "1275"]]), &json!(50)));
    assert_eq!(execution.count("MapIterationStarted"), 2);
    assert!(functions > 2, "the leaders called no workers");
    assert_eq!(output["bill"]["usage"]["invocations"], execution.count("LambdaFunctionSucceeded") + functions);
}

#[tokio::test(flavor = "multi_thread")]
async fn items_that_are_throttled_at_every_try_run_in_a_later_round() {
    let (emulator, table) = (Emulator::take().await, unique("t"));
    emulator.client.run(&numbers(&table)).await;
    reserve(&emulator, Some(0)).await;
    let sql = format!("set fanout to 2; select sum(n) from {table}");
    let (merges, started) = (emulator.processes("merge").len(), Instant::now());
    let name = emulator.start_machine("mayfly-query", json!({"sql": sql})).await;
    while emulator.processes("merge").len() == merges && started.elapsed() < PATIENCE {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    reserve(&emulator, None).await;

    let execution = emulator.ended("mayfly", &name).await;
    let output = execution.output();
    assert_eq!((&output["rows"], execution.count("PassStateEntered")), (&json!([["78"]]), 2));
    assert_eq!(
        output["bill"]["usage"]["transitions"],
        execution.count("TaskFailed") - 2 + execution.count("StateEntered") + 2
    );
}

/// LocalStack ends a stopped execution only when its functions have ended, so here none starts. It calls one that is
/// stopped in a Map failed, where AWS says aborted.
#[tokio::test(flavor = "multi_thread")]
async fn stopping_an_execution_ends_its_statement() {
    let (emulator, table) = (Emulator::take().await, unique("t"));
    emulator.client.run(&numbers(&table)).await;
    reserve(&emulator, Some(0)).await;
    let sql = format!("set fanout to 2; select sum(n) from {table}");
    let (name, started) = (emulator.start_machine("mayfly-query", json!({"sql": sql})).await, Instant::now());
    let arn = json!({"executionArn": format!("{STATES}:execution:mayfly-query:{name}")});
    while !emulator.states("GetExecutionHistory", arn.clone()).await.to_string().contains("TaskScheduled") {
        assert!(started.elapsed() < PATIENCE, "no task was scheduled");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    emulator.states("StopExecution", arn).await;
    let execution = emulator.ended("mayfly", &name).await;
    reserve(&emulator, None).await;

    let event = execution.events.iter().find(|event| event["type"] == "TaskScheduled").unwrap();
    let parameters: Value =
        serde_json::from_str(event["taskScheduledEventDetails"]["parameters"].as_str().unwrap()).unwrap();
    let answer = emulator.client.get(&parameters["Payload"]["mission"]["id"]).await;
    let answer = emulator.client.follow(answer).await.answer;
    assert!(answer["status"] == "cancelled" || answer["error"].to_string().contains("execution ended"), "{answer}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_script_whose_history_is_long_goes_on_in_a_new_execution() {
    let (emulator, table) = (Emulator::take().await, unique("t"));
    emulator.client.run(&numbers(&table)).await;
    let double = format!("insert into {table} select n from {table}");
    for (last, status) in [(format!("select sum(n) from {table}"), "finished"), ("select 1 / 0".into(), "failed")] {
        // A stored run that nobody has started, so that its execution can claim a long history.
        let (id, now) = (RunId::random(), chrono::Utc::now());
        let usage = json!(mayfly_warehouse::bill::Usage::default());
        let session = json!({"is_exclusive": false, "content": "new"});
        let script = json!({
            "sql": format!("set fanout to 2; {double}; {last}"), "submitted": now, "is_direct": false,
            "before": {"session": session, "base": 0, "spent": usage},
        });
        let key = format!("{}/work/{id}/script.json", emulator.warehouse().await.trim_start_matches("s3://"));
        emulator.put(&key, script.to_string().into()).await;
        let progress = json!({"position": 0, "started": now, "usage": usage, "events": 10_000, "width": 40});
        let execution = emulator.run_machine("mayfly-query", json!({"id": id, "progress": progress})).await;

        assert_eq!(execution.count("TaskSubmitted"), 1);
        let results = emulator.client.follow(emulator.client.get(&json!(id)).await).await;
        assert_eq!(results.answer["status"], status);
        match status {
            "finished" => assert_eq!((results.rows(), &execution.output()["id"]), (&json!([["156"]]), &json!(id))),
            _ => assert_eq!(execution.description["error"], "22012"),
        }
    }
}
