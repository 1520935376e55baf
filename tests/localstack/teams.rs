//! Metering, budgets and queues on the real functions, and the console through the gateway.

use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::{Value, json};

use super::emulator::{Emulator, unique};
use crate::api::client::{Client, PATIENCE, http, numbers, slow_count};

/// What LocalStack has timed of the functions that run statements, in milliseconds.
fn hosted_ms(emulator: &Emulator) -> f64 {
    let log = std::fs::read_to_string(emulator.folder.join("log")).unwrap();
    let time = |line: &str| {
        let (name, time) = line.strip_suffix(" ms")?.split_once(" took ")?;
        let is_ours = ["api", "plan", "work", "merge"].iter().any(|it| name.contains(&format!(" mayfly-{it}")));
        is_ours.then(|| time.parse::<f64>().unwrap())
    };
    log.lines().filter_map(time).sum()
}

async fn wait_for(client: &Client, sql: &str, rows: Value) {
    let started = Instant::now();
    while *client.run(sql).await.rows() != rows {
        assert!(started.elapsed() < PATIENCE, "{sql} never gave {rows}");
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_metered_time_of_a_workload_is_within_five_percent_of_the_hosts() {
    let (emulator, table, label) = (Emulator::take().await, unique("t"), unique("q"));
    let mut session = emulator.client.conversation();
    session
        .run(&format!("{} set query_group to {label}; set enable_result_cache_for_session to off", numbers(&table)))
        .await;
    let before_ms = hosted_ms(&emulator);
    session
        .run(&format!("{}; insert into {table} values (0); delete from {table} where n = 0", slow_count(&table, 7)))
        .await;
    session.run(&format!("set fanout to 2; {}", slow_count(&table, 7))).await;
    session.fails(&format!("select sum(1 / (n - n)) from {table}")).await;
    let (seen, answer) = (emulator.worker_processes().len(), session.post(&slow_count(&table, 12)).await);
    emulator.next_worker(seen + 1).await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(session.follow(emulator.client.delete(&answer["id"]).await).await.answer["status"], "cancelled");
    emulator.ended("mayfly", answer["id"].as_str().unwrap()).await;
    let hosted_ms = hosted_ms(&emulator) - before_ms;

    let since = format!(
        "(select max(end_time) from sys_query_history where query_label = '{label}' and query_text like 'set enable%')"
    );
    let statements =
        format!("select count(*) from sys_query_history where query_label = '{label}' and start_time > {since}");
    assert_eq!(*emulator.client.run(&statements).await.rows(), json!([["7"]]));
    let sql = format!("select 1000 * sum(compute_seconds) from sys_serverless_usage where query_group = '{label}'");
    let metered_ms: f64 = emulator.client.run(&sql).await.rows()[0][0].as_str().unwrap().parse().unwrap();
    println!("metered {metered_ms:.0} ms, hosted {hosted_ms:.0} ms");
    assert!((metered_ms / hosted_ms - 1.0).abs() < 0.05, "metered {metered_ms} ms, but the host measured {hosted_ms}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_budget_stops_a_running_statement_and_later_ones_and_the_log_has_their_metrics() {
    let (emulator, table, group) = (Emulator::take().await, unique("t"), unique("w"));
    let mut session = emulator.client.conversation();
    session
        .run(&format!("{} create workgroup {group} budget 0.001 monthly; set workgroup to {group}", numbers(&table)))
        .await;
    let stopped = session.fails(&format!("set fanout to 2; {}", slow_count(&table, 12))).await;
    let refused = session.fails(&format!("delete from {table} where n > 1")).await;
    for answer in [stopped, refused] {
        assert!(answer["error"]["sqlstate"] == "53400" && answer.to_string().contains("BUDGET"), "{answer}");
    }
    assert_eq!(*emulator.client.run(&format!("select count(*) from {table}")).await.rows(), json!([["12"]]));

    // LocalStack gives each function a log group of its own.
    let (filter, started) = (json!({"logGroupName": "/aws/lambda/mayfly-api", "filterPattern": group}), Instant::now());
    let line = loop {
        let events = emulator.logs(filter.clone()).await;
        let mut lines = events.iter().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        if let Some(line) = lines.find(|line| line["Workgroup"] == *group && line["query_type"] == "DELETE") {
            break line;
        }
        assert!(started.elapsed() < PATIENCE, "the log has no line of the statement");
        tokio::time::sleep(Duration::from_millis(500)).await;
    };
    assert_eq!((&line["Stack"], &line["FailedStatements"]), (&json!("mayfly"), &json!(1.0)));
    let metrics = line["_aws"]["CloudWatchMetrics"][0]["Metrics"].as_array().unwrap();
    assert!(metrics.iter().all(|metric| line[metric["Name"].as_str().unwrap()].is_number()), "{line}");
    assert!(!line.to_string().contains(&table));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_workgroup_at_its_limit_does_not_make_another_queue() {
    let (emulator, table, etl, bi) = (Emulator::take().await, unique("t"), unique("etl"), unique("bi"));
    let (client, limits) = (&emulator.client, "max_concurrency 1 max_workers 1");
    client.run(&format!("{} create workgroup {etl} {limits}; create workgroup {bi} {limits}", numbers(&table))).await;
    let within = |group: &str, sql: &str| format!("set workgroup to {group}; set fanout to 2; {sql}");
    let seats = format!("select running, queued from svv_workgroups where workgroup = '{etl}'");
    let endless = client.post(&within(&etl, &slow_count(&table, 12))).await;
    let waiting = client.post(&within(&etl, &format!("select min(n) from {table}"))).await;
    wait_for(client, &seats, json!([["1", "1"]])).await;

    assert_eq!(*client.run(&within(&bi, &format!("select max(n) from {table}"))).await.rows(), json!([["12"]]));
    assert_eq!(*client.run(&seats).await.rows(), json!([["1", "1"]]));
    client.follow(client.delete(&endless["id"]).await).await;
    let name = waiting["id"].as_str().unwrap().to_owned();
    assert_eq!(*client.follow(waiting).await.rows(), json!([["1"]]));
    assert!(emulator.ended("mayfly", &name).await.count("WaitStateEntered") > 0);
    let queued =
        format!("select workgroup, queue_time > 0 from sys_query_history where query_text like 'select m%{table}'");
    assert_eq!(*client.run(&format!("{queued} order by 1")).await.rows(), json!([[bi, "f"], [etl, "t"]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_gateway_serves_the_console_and_signs_users_in() {
    let (emulator, user) = (Emulator::take().await, unique("u"));
    let endpoint = &emulator.client.endpoint;
    let text = async |path: &str| http().get(format!("{endpoint}/{path}")).send().await.unwrap().text().await.unwrap();
    let page = text("console").await;
    let files: Vec<_> = page.split('"').filter(|part| part.starts_with("console/")).collect();
    assert!(files.len() > 5, "{page}");
    for file in files {
        let stored = std::fs::read_to_string(format!("{}/../{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert!(text(file).await == stored, "{file}");
    }

    emulator.client.run(&format!("create user {user} password 'Password1'")).await;
    let stranger = Client { token: String::new(), ..emulator.client.clone() };
    let sign_in =
        |password| stranger.send(Method::POST, "/v1/sign-in", json!({"user": user, "password": password}).to_string());
    assert_eq!(sign_in("Password2").await.0, 401);
    let own = Client { token: sign_in("Password1").await.1["token"].as_str().unwrap().into(), ..stranger.clone() };
    let logins = own.run("select event, remote_host from sys_connection_log order by record_time").await;
    assert_eq!(*logins.rows(), json!([["authentication failure", "127.0.0.1"], ["authenticated", "127.0.0.1"]]));
    assert_eq!(own.conversation().fails("create workgroup mine").await["error"]["sqlstate"], "42501");
}
