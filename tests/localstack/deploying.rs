//! `mayfly deploy` and `destroy`, on a stack of the test's own.

use std::process::Output;

use reqwest::Method;
use serde_json::json;

use super::emulator::{Emulator, unique};
use crate::api::client::{Client, numbers, printed};

async fn mayfly(arguments: &[&str]) -> Output {
    tokio::process::Command::new(env!("CARGO_BIN_EXE_mayfly")).args(arguments).output().await.unwrap()
}

/// The client has no token unless a new one was printed.
async fn deploy(emulator: &Emulator, stack: &str, options: &[&str]) -> Client {
    let package = emulator.folder.join("functions.zip").display().to_string();
    let exports = printed(mayfly(&[&["deploy", "--stack", stack, "--package", &package], options].concat()).await);
    assert!(exports.lines().all(|line| line.starts_with("export MAYFLY_")), "{exports}");
    let value = |name| exports.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().to_owned();
    Client { endpoint: value("export MAYFLY_ENDPOINT="), token: value("export MAYFLY_TOKEN=") }
}

async fn status(client: &Client) -> u16 {
    client.send(Method::POST, "/v1/statements", json!({"sql": "select 1"}).to_string()).await.0
}

#[tokio::test(flavor = "multi_thread")]
async fn the_data_survives_update_destroy_and_redeploy() {
    let (emulator, stack) = (Emulator::take().await, unique("stack"));
    let first =
        deploy(&emulator, &stack, &["--memory-mb", "1024", "--buckets", "one,two", "--maintain", "rate(1 minute)"])
            .await;
    first.run(&numbers("t")).await;
    deploy(&emulator, &stack, &[]).await;
    assert_eq!(emulator.function(&format!("{stack}-work:2")).await, None, "nothing changed, so nothing is published");

    let update = ["--handover-ms", "1", "--prices", r#"{"gateway_request": 10}"#];
    let updated = deploy(&emulator, &stack, &update).await;
    assert_eq!((&updated.endpoint, updated.token.as_str()), (&first.endpoint, ""));
    let answer = first.post("insert into t values (22); select sum(n) from t").await;
    assert_eq!(answer["status"], "running", "it was not handed over");
    let results = first.follow(answer).await;
    assert_eq!(*results.rows(), json!([["100"]]));
    assert_eq!(results.answer["bill"]["cost_usd"].as_f64().unwrap().floor(), 10.0);

    // New executions use the new version, and the old one stays for those that are running.
    let execution = emulator.ended(&stack, results.answer["id"].as_str().unwrap()).await;
    assert!(json!(execution.events).to_string().contains(&format!("{stack}-plan:2")));
    for version in [1, 2] {
        assert_eq!(emulator.function(&format!("{stack}-work:{version}")).await.unwrap()["MemorySize"], 1024);
    }

    let rotated = deploy(&emulator, &stack, &["--rotate-token"]).await;
    assert_eq!((status(&first).await, status(&rotated).await), (401, 200));

    let upkeep = emulator.first_execution(&format!("{stack}-maintain")).await;
    assert!(upkeep.description["input"].as_str().unwrap().contains("Scheduled Event"), "{}", upkeep.description);
    assert!(upkeep.output()["garbage"].is_object());

    assert!(!mayfly(&["destroy", "--stack", &format!("{stack}-data")]).await.status.success());
    printed(mayfly(&["destroy", "--stack", &stack]).await);
    assert_eq!(emulator.function(&format!("{stack}-api")).await, None);

    let again = deploy(&emulator, &stack, &[]).await;
    assert_eq!(*again.run("set fanout to 2; select sum(n) from t").await.rows(), json!([["100"]]));
    assert_eq!(status(&Client { token: rotated.token, ..again }).await, 401);
    printed(mayfly(&["destroy", "--stack", &stack]).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mistake_is_named_before_anything_is_made() {
    let (emulator, stack) = (Emulator::take().await, unique("stack"));
    let not_a_package = emulator.folder.join("pid").display().to_string();
    let cases = [
        (["--package", "missing.zip"], "missing.zip"),
        (["--package", &not_a_package], "not a zip file"),
        (["--buckets", "logs-*"], "wildcard"),
        (["--maintain", "hourly"], "rate(6 hours)"),
        (["--prices", r#"{"gb": 1}"#], "gb_second"),
    ];
    for (option, expected) in cases {
        let output = mayfly(&[&["deploy", "--stack", &stack], option.as_slice()].concat()).await;
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(expected) && !message.contains("Creating"), "{message}");
    }
    let output = mayfly(&["destroy", "--stack", &stack]).await;
    assert!(String::from_utf8_lossy(&output.stderr).starts_with("ERROR 42704: "));
}
