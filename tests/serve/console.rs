//! Signing in over HTTP, the log of logins, and the console in a browser.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Server, eventually, pytest, tool};
use crate::api::client::Client;
use crate::harness::block_on;

fn send(server: &Server, token: &str, path: &'static str, body: Value) -> (u16, Value) {
    let client = Client { endpoint: format!("http://127.0.0.1:{}", server.http_port), token: token.into() };
    block_on(async move { client.send(Method::POST, path, body.to_string()).await })
}

fn sign_in(server: &Server, user: &str, password: &str) -> (u16, Value) {
    send(server, "", "/v1/sign-in", json!({"user": user, "password": password}))
}

#[test]
fn chromium_signs_in_runs_a_query_sees_its_stages_draws_a_chart_and_reads_the_bill() {
    let (server, browser) = (Server::start(), tool("chromium_program"));
    let command = |python: &str| {
        let mut command = server.command(python);
        command
            .env("CHROMIUM", &browser)
            .envs(std::env::var("MAYFLY_SCREENSHOTS").map(|it| ("MAYFLY_SCREENSHOTS", it)));
        command
    };
    pytest(command, "test_console.py");
}

#[test]
fn a_password_gives_a_token_and_every_login_is_logged() {
    let server = Server::start();
    let rows = |sql| server.psql(&["-Atc", sql]).succeeded();
    rows("create user ann password 'Password1'; create user off password disable");
    let (status, signed_in) = sign_in(&server, "ann", "Password1");
    assert_eq!(status, 200, "{signed_in}");
    let whose = |token: &str| send(&server, token, "/v1/statements", json!({"sql": "select current_user"}));
    assert_eq!(whose(signed_in["token"].as_str().unwrap()).1["results"][0]["rows"], json!([["ann"]]));
    for (user, password) in [("ann", "Password2"), ("nobody", "Password1"), ("off", "")] {
        let (status, refusal) = sign_in(&server, user, password);
        assert_eq!((status, &refusal["error"]["sqlstate"]), (401, &json!("28P01")));
    }
    assert_eq!(send(&server, "", "/v1/sign-in", json!({"user": "ann", "password": 5})).0, 400);
    assert_eq!(whose("wrong").0, 401);
    assert_ne!(server.psql(&["-U", "ann", "-c", "select 1"]).status, Some(0));

    let log = "select distinct event, user_name, auth_method from sys_connection_log where remote_host = '127.0.0.1'";
    let expected = [
        "authenticated|admin|SCRAM-SHA-256",
        "authenticated|ann|password",
        "authentication failure||token",
        "authentication failure|ann|SCRAM-SHA-256",
        "authentication failure|ann|password",
        "authentication failure|nobody|password",
        "authentication failure|off|password",
        "disconnecting session|admin|SCRAM-SHA-256",
        "initiating session|admin|SCRAM-SHA-256",
    ];
    let log = format!("{log} order by 1, 2, 3");
    eventually(|| server.psql(&["-Atc", &log]).succeeded().contains("disconnecting"));
    let logged = server.restart(&[]).psql(&["-Atc", &log]).succeeded();
    assert_eq!(logged.lines().collect::<Vec<_>>(), expected);
}

/// The count starts again each minute, which may happen once during the test.
#[test]
fn guessing_a_password_is_slowed() {
    let server = Server::start();
    let is_refused = |_: &usize| sign_in(&server, "nobody", "Password1").1["error"]["sqlstate"] == "28000";
    assert!((0..200).find(is_refused).is_some_and(|guesses| guesses >= 30));
    assert_eq!(sign_in(&server, "admin", &server.password).0, 200);
}
