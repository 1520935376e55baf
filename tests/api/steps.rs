//! The state machine's steps, when they are repeated, crash, come late or are cancelled.

use std::time::Duration;

use mayfly_warehouse::execution::Settings;
use mayfly_warehouse::{Options, Warehouse};
use serde_json::{Value, json};

use super::client::slow_count;
use super::rig::{Handover, Machine, Rig, unhurried};

const DOUBLE: &str = "set fanout to 2; insert into t select n from t";

/// Runs DOUBLE to its end, and returns what its last Merge was given.
async fn last_merge(machine: &Machine) -> Value {
    let mut state = machine.step(json!({"sql": DOUBLE})).await;
    loop {
        let reports = machine.wave(state).await;
        state = machine.merge(reports.clone()).await;
        if state["next"] == "finish" {
            return reports;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_execution_started_with_sql_gives_first_rows_a_location_and_a_bill() {
    let rig = Rig::start(Handover::Fails).await;
    let sql = "set fanout to 3; select a.n, b.n, c.n, d.n from t a, t b, t c, t d order by 1, 2, 3, 4";
    let output = &rig.machine.finish(json!({"sql": sql})).await["output"];
    assert_eq!((&output["tag"], &output["more"]), (&json!("SELECT 20736"), &json!(true)));
    assert!(output["bill"]["cost_usd"].as_f64().unwrap() > 0.0);
    assert!(std::path::Path::new(output["location"].as_str().unwrap()).is_file());
    let all = rig.client.follow(rig.client.get(&output["id"]).await).await;
    let (first, all) = (output["rows"].as_array().unwrap(), all.rows().as_array().unwrap());
    assert!(first.len() > 1000 && all.len() == 20736 && all.starts_with(first));
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_input_fails_the_execution_clearly() {
    let rig = Rig::start(Handover::Fails).await;
    let cases = [
        (json!({}), "22023"),
        (json!("select 1"), "22023"),
        (json!({"id": "../x"}), "22023"),
        (json!({"sql": ";"}), "42601"),
    ];
    for (input, state) in cases {
        assert_eq!(rig.machine.finish(input).await["sqlstate"], state);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_history_of_a_run_from_the_api_shows_none_of_its_data() {
    let rig = Rig::start(Handover::WaitsForTheTest).await;
    for (sql, end) in
        [("select 'secret', sum(n) from t", "finish"), ("select sum(('secret' || n)::int) from t", "fail")]
    {
        let id = rig.client.post(&format!("set fanout to 2; {sql}")).await["id"].clone();
        let mut state = json!({"id": id});
        while state["next"] != end {
            state = match (state.get("groups"), state.get("reports")) {
                (None, _) => rig.machine.step(state).await,
                (_, None) => rig.machine.wave(state).await,
                _ => rig.machine.merge(state).await,
            };
            assert!(!state.to_string().contains("secret"), "{state}");
        }
        assert!(rig.client.get(&id).await.to_string().contains("secret"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn steps_that_all_run_twice_commit_once() {
    for step in [Duration::ZERO, unhurried().step] {
        let mut rig = Rig::start_with(Handover::Fails, Settings { step, ..unhurried() }, Options::default()).await;
        rig.machine.tries = 2;
        let sql = format!("insert into t values (13); create table u (n int); drop table u; {DOUBLE}; {DOUBLE}");
        assert_eq!(rig.machine.finish(json!({"sql": sql})).await["output"]["tag"], "INSERT 0 26");
        assert_eq!(rig.count().await, "52");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn steps_that_race_commit_once() {
    let rig = Rig::start(Handover::Fails).await;
    let input = json!({"sql": format!("insert into t values (13); create table u (n int); {DOUBLE}")});
    let (first, second) = tokio::join!(rig.machine.finish(input.clone()), rig.machine.finish(input));
    assert_eq!((&first["output"]["tag"], &second["output"]["tag"]), (&json!("INSERT 0 13"), &json!("INSERT 0 13")));
    assert_eq!(rig.count().await, "26");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_that_died_between_commit_and_record_does_not_commit_again() {
    let rig = Rig::start(Handover::Fails).await;
    let input = json!({"sql": "create table u (n int); insert into t values (13)"});
    rig.machine.finish(input.clone()).await;
    rig.lose(rig.machine.own_id, "outcome.json");
    assert_eq!(rig.machine.finish(input).await["output"]["tag"], "INSERT 0 1");
    assert_eq!(rig.count().await, "13");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_merge_that_died_after_its_commit_has_succeeded() {
    let rig = Rig::start(Handover::Fails).await;
    let reports = last_merge(&rig.machine).await;
    rig.lose(rig.machine.own_id, "outcome.json");
    assert_eq!(rig.machine.merge(reports.clone()).await["output"]["tag"], "INSERT 0 12");
    rig.lose(rig.machine.own_id, "outcome.json");
    assert_eq!(rig.machine.crash(reports).await["output"]["tag"], "INSERT 0 12");
    assert_eq!(rig.count().await, "24");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_that_was_reported_failed_can_never_commit() {
    let rig = Rig::start(Handover::Fails).await;
    let reports = rig.machine.wave(rig.machine.step(json!({"sql": DOUBLE})).await).await;
    let failed = rig.machine.crash(reports.clone()).await;
    assert_eq!(failed["sqlstate"], "58000");
    assert!(failed["message"].as_str().unwrap().contains("signal: killed"), "{failed}");

    // A late Merge, which had looked for both of these before they were written.
    rig.lose(rig.machine.own_id, "outcome.json");
    rig.lose(rig.machine.own_id, "stop.json");
    assert_eq!(rig.machine.finish(rig.machine.merge(reports).await).await["next"], "fail");
    assert_eq!(rig.count().await, "12");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tasks_error_is_the_statements_and_commits_nothing() {
    let rig = Rig::start(Handover::Runs).await;
    let commits = rig.machine.warehouse.commit_number().await.unwrap();
    let answer = rig.client.post("set fanout to 4; insert into t select 1 / (n - 5) from t; drop table t").await;
    let answer = rig.client.follow(answer).await.answer;
    assert_eq!((&answer["status"], &answer["error"]["sqlstate"]), (&json!("failed"), &json!("22012")));
    assert!(answer["bill"]["usage"]["invocations"].as_u64().unwrap() > 4, "{answer}");
    assert_eq!(rig.machine.warehouse.commit_number().await.unwrap(), commits);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_can_be_cancelled_before_any_step() {
    for steps in 0..3 {
        let rig = Rig::start(Handover::WaitsForTheTest).await;
        let id = rig.client.post(&format!("{DOUBLE}; drop table t")).await["id"].clone();
        let mut state = json!({"id": id});
        if steps > 0 {
            state = rig.machine.step(state).await;
        }
        if steps > 1 {
            state = rig.machine.wave(state).await;
        }
        assert_eq!(rig.client.delete(&id).await["status"], "running");
        if steps > 1 {
            state = rig.machine.merge(state).await;
        }
        assert_eq!(rig.machine.finish(state).await["sqlstate"], "57014");
        assert_eq!(rig.client.get(&id).await["status"], "cancelled");
        assert_eq!(rig.count().await, "12");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_is_cancelled_while_it_runs() {
    let settings = Settings { handover: Duration::ZERO, ..unhurried() };
    let rig = Rig::start_with(Handover::Runs, settings, Options::default()).await;
    rig.client.run("create table same as select a.n * 0 as k from t a, t b, t c").await;
    let on_one_key = "select count(*) from same a join same b using (k) join same c using (k) join same d using (k)";
    for endless in [&slow_count("t", 12), on_one_key] {
        let answer = rig.client.post(endless).await;
        tokio::time::sleep(Duration::from_millis(500)).await;
        rig.client.delete(&answer["id"]).await;
        assert_eq!(rig.client.follow(answer).await.answer["status"], "cancelled");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_step_says_so_when_its_function_runs_out_of_time() {
    let rig = Rig::start(Handover::Fails).await;
    let input = rig.machine.input(&json!({"sql": slow_count("t", 12)}), 0);
    let state = json!(rig.machine.executor(Duration::from_millis(300)).plan(input).await.unwrap());
    assert!(state["sqlstate"] == "57014" && state["message"].as_str().unwrap().contains("fanout"), "{state}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_past_its_time_limit_has_failed_even_if_no_step_is_left_to_say_so() {
    for handover in [Handover::Runs, Handover::WaitsForTheTest] {
        let settings = Settings { handover: Duration::ZERO, run: Duration::from_millis(300), ..unhurried() };
        let rig = Rig::start_with(handover, settings, Options::default()).await;
        let answer = rig.client.follow(rig.client.post(&slow_count("t", 12)).await).await.answer;
        assert_eq!((&answer["status"], &answer["error"]["sqlstate"]), (&json!("failed"), &json!("57014")));
    }
    let machine: Value = serde_json::from_str(include_str!("../../statemachines/query.asl.json")).unwrap();
    assert!(machine["TimeoutSeconds"].as_u64().unwrap() > Settings::default().run.as_secs() + 900);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_is_refused_before_its_history_is_full() {
    let mut rig = Rig::start(Handover::Fails).await;
    rig.machine.settings.step = Duration::ZERO;
    // This step runs only the SET.
    let mut state = rig.machine.step(json!({"sql": DOUBLE})).await;
    state["progress"]["events"] = json!(19_990);
    assert_eq!(rig.machine.finish(state).await["sqlstate"], "54000");
    assert_eq!(rig.count().await, "12");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wave_that_another_build_planned_is_planned_again() {
    let mut rig = Rig::start(Handover::WaitsForTheTest).await;
    let input = json!({"id": rig.client.post(DOUBLE).await["id"]});
    let stored = rig.machine.step(input.clone()).await["job"].clone();
    assert_eq!(rig.machine.step(input.clone()).await["job"], stored);
    rig.machine.settings.revision = "newer".into();
    let state = rig.machine.step(input).await;
    assert_ne!(state["job"], stored);
    rig.machine.finish(state).await;
    assert_eq!(rig.count().await, "24");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_result_that_merge_has_cached_starts_no_wave_in_another_function() {
    let rig = Rig::start(Handover::Fails).await;
    let sql = "set fanout to 2; select n % 2, count(*) from t group by 1 order by 1";
    let mut repeating = rig.machine.clone();
    repeating.tries = 2;
    let first = repeating.finish(json!({"sql": sql})).await;
    assert!(first["output"]["stats"]["tasks"].as_u64() > Some(1), "{first}");
    assert_eq!(first["output"]["bill"]["usage"]["result_cache_hits"], 0);

    let warehouse = Warehouse::open(rig.machine.warehouse.store().location(), Options::default()).await.unwrap();
    let second = Machine::on(warehouse, Handover::Fails).step(json!({"sql": sql})).await;
    assert_eq!((&second["next"], &second["output"]["rows"]), (&json!("finish"), &json!([["0", "6"], ["1", "6"]])));
    assert_eq!(second["output"]["bill"]["usage"]["result_cache_hits"], 1);

    let over_http = rig.client.run(sql).await;
    assert_eq!(over_http.statements[1]["stats"]["result_cache_hit"], true);
}
