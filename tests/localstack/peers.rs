//! Lambda functions, procedures, databases, topics and events, on the stack.

use super::emulator::Emulator;
use crate::peers::{run, sandbox};

#[tokio::test(flavor = "multi_thread")]
async fn functions_reach_what_is_outside_the_warehouse() {
    let _emulator = Emulator::take().await;
    let names = ["AWS_ENDPOINT_URL", "MAYFLY_ENDPOINT", "MAYFLY_TOKEN"];
    run(
        names.iter().fold(sandbox(), |sandbox, name| sandbox.with(name, &std::env::var(name).unwrap())),
        "test_stack.py",
    );
}
