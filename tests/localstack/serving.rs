//! `mayfly serve --stack`, in front of the real state machine.

use serde_json::json;

use super::emulator::{Emulator, unique};
use crate::api::client::numbers;
use crate::command::Sandbox;
use crate::serve::Server;

async fn executions(emulator: &Emulator) -> usize {
    let machine = json!({"stateMachineArn": "arn:aws:states:us-east-1:000000000000:stateMachine:mayfly-query", "maxResults": 1000});
    emulator.states("ListExecutions", machine).await["executions"].as_array().unwrap().len()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_runs_small_statements_itself_and_hands_over_those_that_fan_out() {
    let (emulator, t) = (Emulator::take().await, unique("t"));
    emulator.client.run(&format!("{}; alter user admin password 'Emulated1'", numbers(&t))).await.tags();
    let sandbox = Sandbox::new().with("AWS_ENDPOINT_URL", &std::env::var("AWS_ENDPOINT_URL").unwrap());
    let mut server = Server::start_in(sandbox.with("AWS_REGION", "us-east-1"), &["--stack", "mayfly"]);
    server.password = "Emulated1".into();
    let psql = |script: &[&str]| {
        let commands = script.iter().flat_map(|sql| ["-c", sql]);
        server.psql(&["-qAt", "-v", "ON_ERROR_STOP=1"].into_iter().chain(commands).collect::<Vec<_>>()).succeeded()
    };
    let (before, sum) = (executions(&emulator).await, format!("select sum(n) from {t}"));
    assert_eq!((psql(&[&sum]), executions(&emulator).await), ("78\n".into(), before));

    let delete = format!("delete from {t} using low where {t}.n = low.n");
    let low = format!("create temp table low as select n from {t} where n < 4");
    assert_eq!(psql(&[&low, "set fanout to 2", "begin", &delete, &sum, "commit"]), "72\n");
    assert_eq!(executions(&emulator).await, before + 2);
    assert_eq!(*emulator.client.run(&sum).await.rows(), json!([["72"]]));
}
