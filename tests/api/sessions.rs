//! Transactions and temporary tables that last from one request to the next.

use std::time::Duration;

use mayfly_warehouse::Options;
use mayfly_warehouse::execution::Settings;
use reqwest::Method;
use serde_json::{Value, json};

use super::client::{Conversation, printed};
use super::rig::{Handover, Rig, unhurried};

/// Every statement is left to the state machine.
async fn handing_over(handover: Handover) -> Rig {
    Rig::start_with(handover, Settings { handover: Duration::ZERO, ..unhurried() }, Options::default()).await
}

/// Runs `sql` on a state machine that waits for the test.
async fn driven(rig: &Rig, session: &mut Conversation, sql: &str) -> Value {
    let started = session.post(sql).await;
    rig.machine.finish(json!({"id": started["id"]})).await;
    session.follow(started).await.answer
}

async fn send(rig: &Rig, token: &Value, sql: &str) -> (u16, Value) {
    rig.client.send(Method::POST, "/v1/statements", json!({"sql": sql, "session": token}).to_string()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_and_a_temporary_table_last_across_requests_wherever_they_run() {
    for (handover, fanout) in [(unhurried().handover, 1), (unhurried().handover, 2), (Duration::ZERO, 2)] {
        let rig = Rig::start_with(Handover::Runs, Settings { handover, ..unhurried() }, Options::default()).await;
        let mut session = rig.client.conversation();
        let made =
            session.run(&format!("set fanout to {fanout}; create temp table low as select n from t where n < 4")).await;
        assert_eq!(made.answer["transaction"], Value::Null);
        for sql in ["begin", "delete from t using low where t.n = low.n", "insert into low select n from t"] {
            assert_eq!(session.run(sql).await.answer["transaction"], "open");
        }
        let counts = "select (select count(*) from t), (select count(*) from low)";
        assert_eq!(*session.run(counts).await.rows(), json!([["9", "12"]]));
        assert_eq!(rig.count().await, "12");
        assert_eq!(session.run("commit").await.answer["transaction"], Value::Null);
        assert_eq!(rig.count().await, "9");

        session.run("begin; insert into t select n from low; delete from low").await;
        session.run("rollback").await;
        assert_eq!(*session.run(counts).await.rows(), json!([["9", "12"]]));
        assert_eq!(rig.client.conversation().fails("select * from low").await["error"]["sqlstate"], "42P01");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn steps_that_all_run_twice_write_once_in_a_transaction() {
    let mut rig = handing_over(Handover::WaitsForTheTest).await;
    rig.machine.tries = 2;
    let mut session = rig.client.conversation();
    let script = "create temp table u (n int); insert into u values (1); begin; insert into t select n from u;
        set fanout to 2; insert into u select n from t; insert into t select n from u; commit";
    for sql in script.split(';') {
        assert_eq!(driven(&rig, &mut session, sql).await["status"], "finished", "{sql}");
    }
    assert_eq!(rig.count().await, "27");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_statement_fails_the_transaction_until_it_ends() {
    let rig = Rig::start(Handover::Runs).await;
    for failing in ["selec 1", "select 1 / 0", "set fanout to 2; insert into t select 1 / (n - 5) from t"] {
        let mut session = rig.client.conversation();
        session.run("begin; insert into t values (13)").await;
        assert_eq!(session.fails(failing).await["transaction"], "failed", "{failing}");
        assert_eq!(session.fails("select 1").await["error"]["sqlstate"], "25P02");
        let ended = session.run("commit").await;
        assert_eq!((ended.tags(), &ended.answer["transaction"]), (vec!["ROLLBACK"], &Value::Null));
        assert_eq!(*session.run("select count(*) from t").await.rows(), json!([["12"]]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_fails_ends_the_transaction() {
    let rig = Rig::start(Handover::Runs).await;
    let mut session = rig.client.conversation();
    session.run("begin; insert into t select max(n) + 1 from t").await;
    rig.client.run("insert into t select max(n) + 1 from t").await;
    let answer = session.fails("commit").await;
    assert_eq!((&answer["error"]["sqlstate"], &answer["transaction"]), (&json!("40001"), &Value::Null));
    assert_eq!(*session.run("select count(*) from t").await.rows(), json!([["13"]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn cancelling_fails_the_transaction_and_a_cancelled_commit_ends_it() {
    let rig = handing_over(Handover::WaitsForTheTest).await;
    for (sql, transaction) in
        [("insert into t values (14)", Some("failed")), ("truncate t", Some("failed")), ("commit", None)]
    {
        let mut session = rig.client.conversation();
        driven(&rig, &mut session, "begin; insert into t values (13)").await;
        let started = session.post(sql).await;
        rig.client.delete(&started["id"]).await;
        rig.machine.finish(json!({"id": started["id"]})).await;
        let answer = session.follow(started.clone()).await.answer;
        assert_eq!((&answer["status"], &answer["transaction"]), (&json!("cancelled"), &json!(transaction)));

        // A late attempt, which had looked for both of these before they were written.
        rig.lose(&started["id"], "outcome.json");
        rig.lose(&started["id"], "stop.json");
        assert_eq!(rig.machine.finish(json!({"id": started["id"]})).await["next"], "fail", "{sql}");
        assert_eq!(rig.client.get(&started["id"]).await["transaction"], json!(transaction));
        assert_eq!(rig.count().await, "12");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_died_before_its_record_has_succeeded_and_closed_the_transaction() {
    // As in Redshift, TRUNCATE commits and begins anew.
    for (sql, rows, transaction) in [("commit", "13", None), ("truncate t", "0", Some("open"))] {
        let rig = handing_over(Handover::WaitsForTheTest).await;
        let mut session = rig.client.conversation();
        driven(&rig, &mut session, "begin; create temp table u (n int); insert into t values (13)").await;
        let id = driven(&rig, &mut session, sql).await["id"].clone();
        rig.lose(&id, "outcome.json");
        rig.machine.crash(json!({"id": id})).await;
        let answer = rig.client.get(&id).await;
        assert_eq!((&answer["status"], &answer["transaction"]), (&json!("finished"), &json!(transaction)));
        assert_eq!(driven(&rig, &mut session, "rollback; select * from u").await["status"], "finished");
        assert_eq!(rig.count().await, rows);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_token_of_a_transaction_or_a_temporary_table_works_once() {
    let rig = Rig::start(Handover::Runs).await;
    let cases = [
        ("begin; insert into t values (13)", "rollback", "commit"),
        ("begin; insert into t values (13)", "commit", "commit"),
        ("begin", "insert into t values (14)", "insert into t values (15)"),
        ("create temp table u (n int)", "insert into u values (1)", "select * from u"),
    ];
    for (start, first, again) in cases {
        let token = &rig.client.run(start).await.answer["session"];
        // A request that is refused has not used it.
        assert_eq!(send(&rig, token, "-- nothing").await.0, 400);
        let (_, served) = send(&rig, token, first).await;
        let (status, refusal) = send(&rig, token, again).await;
        assert_eq!((status, &refusal["error"]["sqlstate"], &refusal["id"]), (409, &json!("55006"), &served["id"]));
    }
    assert_eq!(rig.count().await, "13");

    let settings = &rig.client.run("set fanout to 1").await.answer["session"];
    for _ in 0..2 {
        assert_eq!(send(&rig, settings, "begin; insert into t values (0); commit").await.1["status"], "finished");
    }
    assert_eq!(rig.count().await, "15");
}

#[tokio::test(flavor = "multi_thread")]
async fn of_requests_that_race_with_one_token_one_is_served() {
    let rig = Rig::start(Handover::Runs).await;
    let token = &rig.client.run("begin").await.answer["session"];
    let answers =
        futures::future::join_all((0..8).map(|_| send(&rig, token, "insert into t values (13); commit"))).await;
    let mut statuses: Vec<_> = answers.iter().map(|(status, _)| *status).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 409, 409, 409, 409, 409, 409, 409]);
    assert_eq!(rig.count().await, "13");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_outlives_an_api_function_that_died_with_it() {
    let rig = Rig::start(Handover::Runs).await;
    for (sql, status, transaction) in
        [("insert into t values (14)", "failed", Some("failed")), ("commit", "finished", None)]
    {
        let token = &rig.client.run("begin; insert into t values (13)").await.answer["session"];
        let id = send(&rig, token, sql).await.1["id"].clone();
        rig.lose(&id, "outcome.json");
        assert_eq!(rig.client.get(&id).await["status"], "running");
        rig.backdate(&id, "claim.json", "/script/submitted");
        let answer = rig.client.get(&id).await;
        assert_eq!((&answer["status"], &answer["transaction"]), (&json!(status), &json!(transaction)), "{answer}");
    }
    assert_eq!(rig.count().await, "13");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_expires_before_the_objects_that_say_it_was_used() {
    let rig = Rig::start(Handover::Runs).await;
    let token = &rig.client.run("begin; insert into t values (13)").await.answer["session"];
    rig.backdate(token, "outcome.json", "/ended");
    let (status, refusal) = send(&rig, token, "commit").await;
    assert_eq!((status, &refusal["error"]["sqlstate"]), (400, &json!("08003")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_session_is_in_no_answer_state_or_record() {
    let rig = Rig::start(Handover::Runs).await;
    let columns: Vec<_> = (0..400).map(|at| format!("n as c{at}")).collect();
    let mut session = rig.client.conversation();
    session.run(&format!("begin; create table wide as select {} from t", columns.join(", "))).await;
    session.run(&"insert into wide (c0) values (1);".repeat(12)).await;
    let answer = session.run("set fanout to 2; insert into t select c0 from wide").await.answer;
    let folder = rig.path(&format!("work/{}", answer["id"].as_str().unwrap()));
    let largest = |folder| {
        let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().metadata().unwrap());
        entries.filter(|entry| entry.is_file()).map(|entry| entry.len()).max().unwrap()
    };
    assert!(largest(folder.join("sessions")) > 256 << 10 && largest(folder) < 16 << 10);
    session.run("commit").await;
    assert_eq!(rig.count().await, "36");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_execution_that_leaves_a_transaction_open_rolls_it_back_and_says_so() {
    let mut rig = Rig::start(Handover::Fails).await;
    let output = rig.machine.finish(json!({"sql": "begin; lock t; insert into t values (13)"})).await["output"].take();
    assert!(output["warning"].as_str().unwrap().contains("rolled back"), "{output}");
    let answer = rig.client.get(&output["id"]).await;
    assert_eq!((&answer["transaction"], &answer["session"]), (&Value::Null, &Value::Null));

    rig.machine.own_id = mayfly_warehouse::execution::RunId::random();
    let output =
        rig.machine.finish(json!({"sql": "begin; lock t; insert into t values (13); end"})).await["output"].take();
    assert_eq!((&output["tag"], &output["warning"]), (&json!("COMMIT"), &Value::Null));
    assert_eq!(rig.count().await, "13");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_rolls_back_what_it_leaves_open_on_a_stack() {
    let rig = Rig::start(Handover::Runs).await;
    for (end, status) in [("select 1", 0), ("select 1 / 0", 1)] {
        let output = rig.client.command("csv", &format!("begin; lock t; delete from t; {end}")).output().await.unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(status) && said.contains("WARNING: the open transaction"), "{said}");
    }
    let sql = "create temp table u as select 13 as n; begin; lock t; insert into t select n from u; commit; select 1";
    printed(rig.client.command("csv", sql).output().await.unwrap());
    assert_eq!(rig.count().await, "13");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_finds_its_session_again_after_a_lost_answer() {
    let rig = Rig::start(Handover::Runs).await;
    for (last, rows) in [("delete /* UNANSWERED */ from t", "12"), ("commit /* UNANSWERED */ work", "13")] {
        let sql = format!("begin; lock t; insert into t values (13); {last}");
        let said = String::from_utf8(rig.client.command("csv", &sql).output().await.unwrap().stderr).unwrap();
        // A third line would say that the ROLLBACK had failed.
        let [error, warning] = said.lines().collect::<Vec<_>>()[..] else { panic!("{said}") };
        assert!(error.starts_with("ERROR 40003: ") && warning.ends_with("unless the last statement committed it"));
        assert_eq!(rig.count().await, rows);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_that_outlasts_the_kept_history_fails_and_can_be_cancelled() {
    let rig = handing_over(Handover::WaitsForTheTest).await;
    let mut other = rig.client.conversation();
    driven(&rig, &mut other, "alter database dev set history retention 0 days").await;
    for cancels in [false, true] {
        let mut session = rig.client.conversation();
        driven(&rig, &mut session, "begin; insert into t values (13)").await;
        let started = session.post("commit").await;
        driven(&rig, &mut other, &"create schema s; drop schema s;".repeat(20)).await;
        rig.machine.warehouse.maintain(&Default::default(), drop).await.unwrap();
        if cancels {
            rig.client.delete(&started["id"]).await;
        }
        rig.machine.finish(json!({"id": started["id"]})).await;
        let answer = session.follow(started).await.answer;
        assert_eq!(answer["status"], if cancels { "cancelled" } else { "failed" }, "{answer}");
        assert_eq!(rig.count().await, "12");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn settings_last_across_requests_and_a_timeout_ends_a_statement_wherever_it_runs() {
    for handover in [unhurried().handover, Duration::ZERO] {
        let rig = Rig::start_with(Handover::Runs, Settings { handover, ..unhurried() }, Options::default()).await;
        let mut session = rig.client.conversation();
        session.run("set timezone to 'Asia/Tokyo'; set fanout to 2").await;
        let first = session.run("select min(to_timestamp(n - n))::date + 1, min(to_timestamp(n - n)) from t").await;
        assert_eq!(*first.rows(), json!([["1970-01-02", "1970-01-01 09:00:00+09"]]));
        session.run("set fanout to 1; set statement_timeout to 50").await;
        let failed = session.fails("select count(*) from generate_series(1, 1000000000000) s(n) where n % 7 = 1").await;
        assert_eq!(failed["error"]["sqlstate"], "57014");
    }
}
