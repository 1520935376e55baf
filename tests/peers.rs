//! Tests in tests/clients that start their own servers: Postgres, MariaDB, Kafka's brokers and Mayfly.

use std::sync::LazyLock;

use crate::command::Sandbox;
use crate::serve::{pytest, tool};

/// The first call installs the databases.
pub fn sandbox() -> Sandbox {
    static PROGRAMS: LazyLock<[String; 2]> = LazyLock::new(|| ["postgres_folder", "mariadb_program"].map(tool));
    let sandbox = Sandbox::new().with("PATH", &std::env::var("PATH").unwrap()).with("OMP_NUM_THREADS", "1");
    sandbox.with("MAYFLY", env!("CARGO_BIN_EXE_mayfly")).with("POSTGRES", &PROGRAMS[0]).with("MARIADB", &PROGRAMS[1])
}

#[track_caller]
pub fn run(sandbox: Sandbox, file: &str) {
    pytest(|python| sandbox.program(python, &[]), file);
}

#[test]
fn federated_queries_give_what_postgres_and_mariadb_give() {
    run(sandbox(), "test_federated.py");
}

#[test]
fn views_of_topics_take_each_event_once() {
    run(sandbox(), "test_kafka.py");
}

#[test]
fn events_are_posted_over_http() {
    run(sandbox(), "test_events.py");
}

#[test]
fn external_functions_speak_redshifts_protocol() {
    run(sandbox(), "test_lambda.py");
}

#[test]
fn models_score_as_scikit_learns_do() {
    run(sandbox(), "test_models.py");
}

#[test]
fn procedures_do_what_they_do_on_postgres() {
    run(sandbox(), "test_procedures.py");
}
