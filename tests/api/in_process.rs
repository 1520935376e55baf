//! `/v1` as `serve` has it: with the warehouse's own keys, and no state machine.

use std::sync::Arc;
use std::time::Duration;

use mayfly_api::{Access, Api};
use mayfly_warehouse::Session;
use mayfly_warehouse::execution::{Executor, InProcess, Invocation, Manner, RunId};
use serde_json::{Value, json};

use super::client::http;
use super::rig::{Handover, Machine};
use crate::harness::{Db, block_on};

struct Server {
    db: Db,
    url: String,
    token: String,
}

impl Server {
    fn start(stack: Option<Handover>) -> Self {
        let mut db = Db::new();
        db.run("create table t (n int); insert into t values (1); insert into t values (2)");
        let token = db.run("create access key").rows[0][1].clone().unwrap();
        let mut warehouse = db.other().warehouse;
        if let Some(handover) = stack {
            warehouse = warehouse.with_stack(Arc::new(Machine::on(db.other().warehouse, handover)));
        }
        let url = block_on(async move {
            let mut scheduler = InProcess::new(warehouse.clone());
            scheduler.settings.patience = super::client::PATIENCE;
            let settings = scheduler.settings.clone();
            let api = Api { warehouse, settings, access: Access::Keys, scheduler: Arc::new(scheduler) };
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}/v1/statements", listener.local_addr().unwrap());
            tokio::spawn(axum::serve(listener, api.router()).into_future());
            url
        });
        Self { db, url, token }
    }

    fn post(&self, token: &str, body: Value) -> (u16, Value) {
        send(http().post(&self.url).bearer_auth(token).json(&body))
    }
}

fn send(request: reqwest::RequestBuilder) -> (u16, Value) {
    block_on(async move {
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    })
}

const SCRIPT: &str = "set fanout to 2; insert into t select n + 2 from t; select sum(n) from t";

#[test]
fn a_script_that_fans_out_is_answered_at_once_with_or_without_a_stack() {
    for stack in [None, Some(Handover::Runs)] {
        let server = Server::start(stack);
        let (_, answer) = server.post(&server.token, json!({"sql": SCRIPT}));
        assert_eq!((&answer["status"], &answer["results"][2]["rows"]), (&json!("finished"), &json!([["10"]])));
        assert_eq!(answer["bill"]["usage"]["transitions"] != 0, stack.is_some(), "{answer}");
    }
}

#[test]
fn a_session_knows_its_last_copy_even_if_that_has_failed() {
    for (stack, fanout) in [(None, 1), (Some(Handover::Runs), 2)] {
        let server = Server::start(stack);
        let file = server.db.scratch().join("rows");
        std::fs::write(&file, "7\n".repeat(20_000) + "x\n").unwrap();
        let copy = format!("set fanout to {fanout}; copy t from '{}'", file.display());
        let (_, answer) = server.post(&server.token, json!({"sql": format!("{copy} maxerror 2; {copy}")}));
        assert!(answer["results"][1]["notices"][0].as_str().unwrap().starts_with("1 row could not"), "{answer}");
        let sql =
            "select query, line_number, pg_last_copy_count() from stl_load_errors where query = pg_last_copy_id()";
        let (_, answer) = server.post(&server.token, json!({"sql": sql, "session": answer["session"]}));
        assert_eq!(answer["results"][0]["rows"], json!([["2", "20001", "0"]]), "{answer}");
    }
}

#[test]
fn a_stack_that_does_not_start_fails_the_request() {
    let mut server = Server::start(Some(Handover::Fails));
    assert_eq!(server.post(&server.token, json!({"sql": SCRIPT})).1["status"], "failed");
    assert_eq!(server.db.lines("select count(*) from t"), ["2"]);
}

#[test]
fn a_token_is_a_users_key_and_lasts_as_long() {
    let mut server = Server::start(None);
    server.db.run("create user ann password disable createuser; create user bob password disable");
    let mut key_for = |name| server.db.run(&format!("create access key for {name}")).rows.remove(0);
    let (ann, bob) = (key_for("ann"), key_for("bob"));
    let (id, token) = (ann[0].as_deref().unwrap(), ann[1].as_deref().unwrap());
    let select = json!({"sql": "select 1"});
    for wrong in ["", id, &format!("{id}_"), &format!("{token}x")] {
        assert_eq!(server.post(wrong, select.clone()).0, 401, "{wrong}");
    }
    let denied = server.post(bob[1].as_deref().unwrap(), json!({"sql": "select * from t"}));
    assert_eq!(denied.1["error"]["sqlstate"], "42501");
    let session = server.post(token, json!({"sql": "set fanout to 2"})).1["session"].clone();
    let url = format!("{}/{}", server.url, session.as_str().unwrap());
    for (request, status) in [
        (http().get(&url).bearer_auth(token), 200),
        (http().get(&url).bearer_auth(&server.token), 404),
        (http().delete(&url).bearer_auth(&server.token), 404),
    ] {
        assert_eq!(send(request).0, status);
    }
    assert_eq!(server.post(&server.token, json!({"sql": "select 1", "session": session})).0, 400);
    assert_eq!(server.post(token, json!({"sql": "select 1", "session": session})).0, 200);
    server.db.run(&format!("drop access key '{id}'"));
    assert_eq!(server.post(token, select).0, 401);
}

#[test]
fn shutting_down_ends_the_requests_under_way() {
    let db = Db::new();
    let warehouse = db.warehouse.clone();
    let error = block_on(async move {
        let (scheduler, id) = (InProcess::new(warehouse.clone()), RunId::random());
        let mut executor = Executor::new(&warehouse, &scheduler.settings, Invocation::lasting(super::client::PATIENCE));
        let endless = "select sum(n) from generate_series(1, 1000000000000000) g (n)".into();
        executor.start(id, endless, &Session::default(), Manner::default(), &scheduler).await.unwrap();
        scheduler.shut_down().await;
        executor.outcome(id, Duration::ZERO).await.unwrap().unwrap().result.err().unwrap()
    });
    assert_eq!(error.message, "the server was shut down");
}

#[test]
fn a_request_whose_server_has_died_ends_as_failed() {
    let server = Server::start(None);
    let id = server.post(&server.token, json!({"sql": "select 1"})).1["id"].as_str().unwrap().to_owned();
    let folder = server.db.location().join("work").join(&id);
    std::fs::remove_file(folder.join("outcome.json")).unwrap();
    let read = || send(http().get(format!("{}/{id}", server.url)).bearer_auth(&server.token)).1;
    assert_eq!(read()["status"], "running");
    std::fs::write(folder.join("alive.json"), r#""2001-01-01T00:00:00Z""#).unwrap();
    assert_eq!(read()["error"]["message"], "the server that ran it died");
}
