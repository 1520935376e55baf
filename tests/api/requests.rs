//! What a client of the API sees.

use std::process::Stdio;
use std::time::Duration;

use mayfly_warehouse::Options;
use mayfly_warehouse::bill::{Function, Prices};
use mayfly_warehouse::execution::{RunId, Settings};
use reqwest::Method;
use serde_json::{Value, json};

use super::client::{Client, PATIENCE, check_large_results, printed, slow_count};
use super::rig::{Handover, Rig, unhurried};

#[tokio::test(flavor = "multi_thread")]
async fn without_the_token_nothing_is_done_or_told() {
    let rig = Rig::start(Handover::WaitsForTheTest).await;
    let running = rig.client.post("set fanout to 2; select sum(n) from t").await;
    let path = format!("/v1/statements/{}", running["id"].as_str().unwrap());
    let objects = rig.machine.warehouse.store().list("").await.unwrap();
    let hash = mayfly_api::TokenHash::of(&rig.client.token).to_string();
    for token in ["", "wrong", &rig.client.token[1..], &hash] {
        let stranger = Client { token: token.into(), ..rig.client.clone() };
        let targets =
            [(Method::POST, "/v1/statements"), (Method::GET, &path), (Method::DELETE, &path), (Method::GET, "/x")];
        for (method, path) in targets {
            let (status, answer) = stranger.send(method, path, json!({"sql": "drop table t"}).to_string()).await;
            assert_eq!((status, &answer["error"]["sqlstate"]), (401, &json!("28000")), "{path}");
        }
    }
    assert_eq!(rig.machine.warehouse.store().list("").await.unwrap(), objects);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_malformed_request_is_refused_with_a_sqlstate() {
    let rig = Rig::start(Handover::Fails).await;
    let known = format!("/v1/statements/{}", rig.client.post("select 1").await["id"].as_str().unwrap());
    let unknown = format!("/v1/statements/{}", RunId::random());
    let post = |body: String, status, state| (Method::POST, "/v1/statements".to_owned(), body, status, state);
    let get = |path: String, status, state| (Method::GET, path, String::new(), status, state);
    let cases = [
        post("select 1".into(), 400, "22023"),
        post(json!({"sql": 1}).to_string(), 400, "22023"),
        post(json!({"sql": "select 1", "sesion": "x"}).to_string(), 400, "22023"),
        post("[".repeat(100_000), 400, "22023"),
        post(json!({"sql": "-- nothing"}).to_string(), 400, "42601"),
        post(json!({"sql": "select 1", "session": RunId::random()}).to_string(), 400, "08003"),
        post(json!({"sql": " ".repeat(4 << 20)}).to_string(), 413, "54000"),
        get("/v1/statements/..%2Fhead".into(), 400, "22023"),
        get(format!("{known}?page=first"), 400, "22023"),
        get(format!("{known}?page=0.1"), 400, "22023"),
        get(unknown.clone(), 404, "42704"),
        get("/v2".into(), 404, "08P01"),
        get("/v1/statements".into(), 405, "08P01"),
        (Method::DELETE, unknown, String::new(), 404, "42704"),
    ];
    for (method, path, body, status, state) in cases {
        let (got, answer) = rig.client.send(method, &path, body).await;
        assert_eq!((got, &answer["error"]["sqlstate"]), (status, &json!(state)), "{path}: {answer}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_statement_is_answered_at_once_and_can_be_read_again() {
    let rig = Rig::start(Handover::Fails).await;
    let answer = rig.client.post("select n, nullif(n, 1) as m from t where n < 3 order by n").await;
    assert_eq!((&answer["status"], &answer["next"]), (&json!("finished"), &Value::Null));
    let result = &answer["results"][0];
    assert_eq!(result["tag"], "SELECT 2");
    assert_eq!(result["columns"], json!([{"name": "n", "type": "integer"}, {"name": "m", "type": "integer"}]));
    assert_eq!(result["rows"], json!([["1", null], ["2", "2"]]));
    assert_eq!(rig.client.get(&answer["id"]).await["results"][0]["rows"], result["rows"]);
    assert_eq!(rig.client.delete(&answer["id"]).await["status"], "finished");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_script_gives_every_result_up_to_its_first_error() {
    let rig = Rig::start(Handover::Fails).await;
    let selects: String = (0..60).map(|n| format!("select {n};")).collect();
    let script = format!("{selects} insert into t values (13); select * from missing; insert into t values (14)");
    let results = rig.client.follow(rig.client.post(&script).await).await;
    assert_eq!((&results.answer["status"], &results.answer["error"]["sqlstate"]), (&json!("failed"), &json!("42P01")));
    assert_eq!(results.tags(), [vec!["SELECT 1"; 60], vec!["INSERT 0 1"]].concat());
    assert_eq!(results.statements[59]["rows"], json!([["59"]]));
    assert_eq!(rig.count().await, "13");
}

#[tokio::test(flavor = "multi_thread")]
async fn results_over_6_mb_arrive_whole() {
    check_large_results(&Rig::start(Handover::Fails).await.client, "large").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_that_outlasts_the_api_is_handed_over() {
    let settings = Settings { handover: Duration::from_millis(1), ..unhurried() };
    let rig = Rig::start_with(Handover::Runs, settings, Options::default()).await;
    let answer = rig.client.post(&format!("insert into t values (13); {}", slow_count("t", 4))).await;
    assert_eq!(answer["status"], "running");
    assert_eq!(*rig.client.follow(answer).await.rows(), json!([[13u32.pow(4).to_string()]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_fails_if_the_state_machine_does_not_start() {
    let rig = Rig::start(Handover::Fails).await;
    let answer = rig.client.post("set fanout to 2; insert into t select n from t").await;
    assert_eq!((&answer["status"], &answer["error"]["sqlstate"]), (&json!("failed"), &json!("58000")));
    // Only its answer may have been lost.
    assert_eq!(rig.machine.finish(json!({"id": answer["id"]})).await["sqlstate"], "58000");
    assert_eq!(rig.count().await, "12");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_statement_is_billed_for_what_it_used() {
    let prices = Prices::parse(r#"{"gb_second": 1, "transition": 0.01, "s3_put": 0.1}"#).unwrap();
    let settings = Settings { function: Function { memory_mb: 3072, disk_mb: 1536 }, ..unhurried() };
    let rig = Rig::start_with(Handover::Runs, settings, Options { prices, ..Options::default() }).await;
    rig.client.run("alter workgroup default set max_cost unlimited").await;
    let results = rig.client.run("select 1; set fanout to 2; select sum(n) from t").await;
    let used = |statement: &Value, name: &str| statement["bill"]["usage"][name].as_f64().unwrap();
    let cost = |statement: &Value| statement["bill"]["cost_usd"].as_f64().unwrap();
    for statement in &results.statements {
        let seconds = used(statement, "function_ms") / 1000.0;
        assert!(seconds > 0.0 && (used(statement, "gb_seconds") - 3.0 * seconds).abs() < 1e-9);
        let expected = seconds * (3.0 + 3.09e-8)
            + used(statement, "transitions") * 0.01
            + used(statement, "s3_puts") * 0.1
            + used(statement, "s3_gets") * 4e-7
            + used(statement, "invocations") * 2e-7
            + used(statement, "gateway_requests") * 3.5e-6;
        assert!((cost(statement) - expected).abs() < 1e-9, "{statement}");
        assert_eq!(statement["stats"]["cost_usd"], cost(statement));
    }
    let [small, _, fanned] = &results.statements[..] else { panic!() };
    let counts = |statement| ["invocations", "transitions", "gateway_requests"].map(|name| used(statement, name));
    assert_eq!((counts(small), used(small, "s3_puts")), ([1.0, 0.0, 1.0], 2.0));
    assert_eq!(used(&rig.client.run("select 1").await.statements[0], "s3_gets"), 1.0);
    assert!(counts(fanned)[0] >= 4.0 && counts(fanned)[1] > counts(fanned)[0], "{fanned}");
    assert!((cost(&results.answer) - results.statements.iter().map(cost).sum::<f64>()).abs() < 1e-6);

    for bad in [r#"{"gb_seconds": 1}"#, r#"{"s3_get": -1}"#, "[]"] {
        assert!(Prices::parse(bad).is_err(), "{bad}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_run_of_the_command_is_one_session() {
    let rig = Rig::start(Handover::Runs).await;
    let tasks = async |sql| {
        let lines = printed(rig.client.command("json", sql).output().await.unwrap());
        let last: Value = serde_json::from_str(lines.lines().last().unwrap()).unwrap();
        assert_eq!(last["rows"], json!([["78"]]));
        last["stats"]["tasks"].as_u64().unwrap()
    };
    assert!(tasks("set fanout to 3; select 1; select sum(n) from t").await >= 3);
    assert_eq!(tasks("select sum(n) from t").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_stops_at_an_error_and_names_it() {
    let rig = Rig::start(Handover::Runs).await;
    let cases = [
        (rig.client.clone(), "ERROR 22012: "),
        (Client { token: "wrong".into(), ..rig.client.clone() }, "ERROR 28000: "),
        (Client { endpoint: "ftp://127.0.0.1".into(), ..rig.client.clone() }, "ERROR 22023: "),
    ];
    for (client, expected) in cases {
        let sql = "set fanout to 2; select sum(1 / (n - 5)) from t; drop table t";
        let output = client.command("csv", sql).output().await.unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains(expected), "{message}");
    }
    assert_eq!(rig.count().await, "12");
}

#[tokio::test(flavor = "multi_thread")]
async fn ctrl_c_cancels_the_statement_on_the_stack() {
    let settings = Settings { handover: Duration::ZERO, ..unhurried() };
    let rig = Rig::start_with(Handover::Runs, settings, Options::default()).await;
    let child = rig.client.command("csv", &slow_count("t", 12)).stderr(Stdio::piped()).spawn().unwrap();
    let submitted = async {
        while std::fs::read_dir(rig.path("work")).unwrap().count() < 2 {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(PATIENCE, submitted).await.unwrap();
    std::process::Command::new("kill").args(["-INT", &child.id().unwrap().to_string()]).status().unwrap();
    let output = child.wait_with_output().await.unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "ERROR 57014: the statement was cancelled\n");
}
