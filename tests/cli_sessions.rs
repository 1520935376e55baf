//! How a run of `mayfly sql` ends its session.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;

use crate::cli::many_rows;
use crate::command::{Run, Sandbox};

const OPEN: &str = "create temp table u as select 1 as n; begin; lock t; insert into t select n from u;";

#[track_caller]
fn assert_closed(sandbox: &Sandbox, run: &Run, status: i32, error: &str) {
    let (said, warning) = run.stderr.split_once("WARNING: ").unwrap_or_else(|| panic!("no warning: {}", run.stderr));
    assert!(run.status == Some(status) && said.starts_with(error) && warning.contains("rolled back"), "{}", run.stderr);
    assert_eq!(sandbox.files("warehouse/temp"), [""; 0]);
    assert_eq!(sandbox.rows("select count(*) from t"), ["0"]);
}

#[test]
fn a_transaction_that_is_left_open_is_rolled_back_with_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.json("create table t (n int)");
    assert_closed(&sandbox, &sandbox.run(&["sql", "-c", OPEN]), 0, "");
    assert_closed(
        &sandbox,
        &sandbox.run_with_input(&["sql"], format!("{OPEN} select 1 / 0; commit")),
        1,
        "ERROR 22012",
    );
    assert_eq!(sandbox.rows(&format!("{OPEN} commit; select * from t")), ["1"]);
    assert_eq!(sandbox.files("warehouse/temp"), [""; 0]);
}

#[test]
fn ctrl_c_closes_the_session_whether_a_statement_runs_or_the_input_is_silent() {
    let sandbox = Sandbox::new();
    sandbox.json("create table t (n int)");
    let endless = format!("{}; commit;", many_rows(12, "sum(t0.n + t11.n)"));
    for (rest, status, error) in [("", 130, ""), (endless.as_str(), 1, "ERROR 57014")] {
        let mut child = sandbox.command(&["sql", "--format", "json"]).spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        input.write_all(format!("{OPEN}{rest}").as_bytes()).unwrap();
        assert_eq!(BufReader::new(child.stdout.as_mut().unwrap()).lines().take(4).count(), 4);
        Command::new("kill").args(["-INT", &child.id().to_string()]).status().unwrap();
        assert_closed(&sandbox, &child.wait_with_output().unwrap().into(), status, error);
    }
}
