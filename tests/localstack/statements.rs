//! Single statements on the stack: tokens, large results, bills, errors, crashes and cancelling.

use std::time::Duration;

use reqwest::Method;
use serde_json::json;

use super::emulator::{Emulator, unique};
use crate::api::client::{Client, check_large_results, numbers, slow_count};

/// Returns the name of a new `numbers` table.
async fn new_table(emulator: &Emulator) -> String {
    let table = unique("t");
    emulator.client.run(&numbers(&table)).await;
    table
}

#[tokio::test(flavor = "multi_thread")]
async fn without_the_token_nothing_is_done() {
    let emulator = Emulator::take().await;
    let table = new_table(&emulator).await;
    for token in ["", "mayfly_0000"] {
        let stranger = Client { token: token.into(), ..emulator.client.clone() };
        let body = json!({"sql": format!("drop table {table}")}).to_string();
        let (status, answer) = stranger.send(Method::POST, "/v1/statements", body).await;
        assert_eq!((status, &answer["error"]["sqlstate"]), (401, &json!("28000")));
    }
    assert_eq!(*emulator.client.run(&format!("select sum(n) from {table}")).await.rows(), json!([["78"]]));
    assert!(!emulator.function("mayfly-api").await.unwrap().to_string().contains(&emulator.client.token));
}

#[tokio::test(flavor = "multi_thread")]
async fn results_over_6_mb_arrive_whole() {
    check_large_results(&Emulator::take().await.client, &unique("t")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_reads_neither_the_functions_files_nor_the_warehouses_objects() {
    let emulator = Emulator::take().await;
    let (table, folder) = (new_table(&emulator).await, tempfile::tempdir().unwrap());
    let file = folder.path().join("numbers.csv");
    std::fs::write(&file, "1\n").unwrap();
    let location = emulator.execute("select 1").await.output()["location"].as_str().unwrap().to_owned();
    for source in [file.display().to_string(), location] {
        let answer = emulator.client.post(&format!("copy {table} from '{source}' iam_role default csv")).await;
        assert_eq!(emulator.client.follow(answer).await.answer["error"]["sqlstate"], "42501", "{source}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_bill_counts_what_the_executions_history_shows() {
    let emulator = Emulator::take().await;
    let query = format!("select n % 3, count(*) from {} group by 1", new_table(&emulator).await);
    let seen = emulator.worker_processes().len();
    let execution = emulator.execute(&format!("set fanout to 3; {query}; {query} order by 1; {query}")).await;
    let usage = &execution.output()["bill"]["usage"];
    assert_eq!(usage["result_cache_hits"], 1);
    // The execution's start and end are charged too.
    assert_eq!(usage["transitions"], execution.count("StateEntered") + 2);
    // A leader calls a hedge by itself, so only the emulator's log shows all workers.
    let workers = emulator.worker_processes().len() - seen;
    assert_eq!(usage["invocations"], execution.count("LambdaFunctionSucceeded") + workers);
    assert_eq!(usage["gateway_requests"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statements_error_fails_the_execution_and_is_not_retried() {
    let emulator = Emulator::take().await;
    let table = new_table(&emulator).await;
    let execution =
        emulator.execute(&format!("set fanout to 3; insert into {table} select 1 / (n - 5) from {table}")).await;
    assert_eq!(
        (&execution.description["status"], &execution.description["error"]),
        (&json!("FAILED"), &json!("22012"))
    );
    assert!(execution.description["cause"].as_str().unwrap().contains("zero"), "{}", execution.description);
    assert_eq!(execution.count("LambdaFunctionFailed") + execution.count("TaskFailed"), 0);
    assert_eq!(*emulator.client.run(&format!("select count(*) from {table}")).await.rows(), json!([["12"]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_killed_in_mid_task_is_retried_and_the_rows_are_the_same() {
    let emulator = Emulator::take().await;
    let table = new_table(&emulator).await;
    let script = format!("set enable_result_cache_for_session to off; set fanout to 2; {}", slow_count(&table, 6));
    // A quick machine may end the task before the signal comes, so the signal comes sooner each time.
    for wait in [200, 50, 0, 0, 0] {
        let seen = emulator.worker_processes().len();
        let answer = emulator.client.post(&script).await;
        let worker = emulator.next_worker(seen).await;
        tokio::time::sleep(Duration::from_millis(wait)).await;
        emulator.kill(&worker);

        let results = emulator.client.follow(answer).await;
        assert_eq!(*results.rows(), json!([[12u64.pow(6).to_string()]]), "{}", results.answer);
        if emulator.ended("mayfly", results.answer["id"].as_str().unwrap()).await.count("TaskFailed") == 1 {
            return;
        }
    }
    panic!("no task was under way when its worker was killed");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_that_dies_at_every_try_fails_its_statement_with_one_error() {
    let emulator = Emulator::take().await;
    let (table, mut seen) = (new_table(&emulator).await, emulator.worker_processes().len());
    let answer =
        emulator.client.post(&format!("set fanout to 2; insert into {table} {}", slow_count(&table, 12))).await;
    let killing = async {
        loop {
            emulator.kill(&emulator.next_worker(seen).await);
            seen += 1;
        }
    };
    let answer =
        tokio::select! { results = emulator.client.follow(answer) => results.answer, _ = killing => unreachable!() };
    assert_eq!((&answer["status"], &answer["error"]["sqlstate"]), (&json!("failed"), &json!("58000")));
    assert_eq!(emulator.ended("mayfly", answer["id"].as_str().unwrap()).await.description["error"], "58000");
    assert_eq!(*emulator.client.run(&format!("select count(*) from {table}")).await.rows(), json!([["12"]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn cancelling_stops_the_workers() {
    let emulator = Emulator::take().await;
    let (table, seen) = (new_table(&emulator).await, emulator.worker_processes().len());
    let answer = emulator.client.post(&format!("set fanout to 2; {}", slow_count(&table, 12))).await;
    emulator.next_worker(seen).await;
    emulator.client.delete(&answer["id"]).await;
    assert_eq!(emulator.client.follow(answer).await.answer["status"], "cancelled");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_outlasts_the_gateways_29_seconds() {
    let emulator = Emulator::take().await;
    let gateway_gives_up = tokio::time::Instant::now() + Duration::from_secs(31);
    let answer = emulator.client.post(&slow_count(&new_table(&emulator).await, 12)).await;
    tokio::time::sleep_until(gateway_gives_up).await;
    assert_eq!(emulator.client.get(&answer["id"]).await["status"], "running");
    emulator.client.delete(&answer["id"]).await;
    let answer = emulator.client.follow(answer).await.answer;
    assert_eq!(answer["status"], "cancelled");
    // The API's share of the time, which was spent in vain, is on the bill too.
    assert!(answer["bill"]["usage"]["function_ms"].as_u64().unwrap() > 10_000, "{answer}");
}
