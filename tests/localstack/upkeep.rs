//! The maintain state machine.

use mayfly_warehouse::execution::{Executor, Input, Invocation, RunId, Settings};
use mayfly_warehouse::{Options, Warehouse};
use serde_json::json;

use super::emulator::{Emulator, unique};
use crate::api::client::{PATIENCE, numbers};

/// Returns the name of a published table with six odd numbers, which is due for both chores.
async fn due_table(emulator: &Emulator) -> String {
    let t = unique("t");
    emulator.client.run(&format!("{} publish table {t}; delete from {t} where n % 2 = 0", numbers(&t))).await;
    t
}

async fn assert_vacuumed(emulator: &Emulator, table: &str) {
    let results = emulator.client.run(&format!("select sum(n) from {table}")).await;
    assert_eq!((results.rows(), &results.statements[0]["stats"]["rows_scanned"]), (&json!([["36"]]), &json!(6)));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_execution_vacuums_publishes_and_collects_garbage() {
    let emulator = Emulator::take().await;
    let table = due_table(&emulator).await;
    emulator.client.run("alter database dev set history retention 0 days").await;
    let execution = emulator.run_machine("mayfly-maintain", json!({})).await;
    emulator.client.run("alter database dev set history retention 7 days").await;
    let output = execution.output();
    let counts = [&output["vacuumed"], &output["published"], &output["garbage"]["objects"]];
    assert!(counts.iter().all(|count| count.as_u64() > Some(0)), "{output}");
    assert_eq!(output["bill"]["usage"]["transitions"], execution.count("StateEntered") + 2);
    assert_vacuumed(&emulator, &table).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_chore_goes_through_the_query_state_machine() {
    let emulator = Emulator::take().await;
    emulator.run_machine("mayfly-maintain", json!({})).await.output();
    let table = due_table(&emulator).await;
    // A step that is being tried again takes every chore for a large one. The machine starts at its Choice with that.
    let warehouse = Warehouse::open(&emulator.warehouse().await, Options::default()).await.unwrap();
    let executor = Executor::new(&warehouse, &Settings::default(), Invocation::lasting(PATIENCE));
    let state = executor.maintain(Input { state: json!({}), own_id: RunId::random(), retries: 1 }).await.unwrap();
    let arn = "arn:aws:states:us-east-1:000000000000:stateMachine:mayfly-maintain";
    let deployed = emulator.states("DescribeStateMachine", json!({"stateMachineArn": arn})).await;
    let mut definition: serde_json::Value = serde_json::from_str(deployed["definition"].as_str().unwrap()).unwrap();
    definition["StartAt"] = json!("What next?");
    let name = unique("resumed");
    let copy = json!({"name": name, "definition": definition.to_string(), "roleArn": deployed["roleArn"]});
    let copy = emulator.states("CreateStateMachine", copy).await;

    let execution = emulator.run_machine(&name, json!(state)).await;
    emulator.states("DeleteStateMachine", json!({"stateMachineArn": copy["stateMachineArn"]})).await;
    let output = execution.output();
    assert_eq!((&output["vacuumed"], &output["published"]), (&json!(1), &json!(1)), "{output}");
    assert_eq!(execution.count("TaskSucceeded"), 1);
    assert_vacuumed(&emulator, &table).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_refresh_a_view_and_upkeep_refreshes_one_that_asks_for_it() {
    let (emulator, t) = (Emulator::take().await, unique("t"));
    let query = format!("select a.n % 2 as odd, sum(b.n), max(b.n) from {t} a join {t} b using (n) group by 1");
    let stored = format!("select * from {t}_v order by 1");
    let script = format!(
        "{} create materialized view {t}_v as {query}; delete from {t} where n in (1, 12); insert into {t} values (21);
        set fanout to 2; refresh materialized view {t}_v; reset fanout;
        select last_refresh_type from svv_mv_info where name = '{t}_v'; {stored}",
        numbers(&t)
    );
    let results = emulator.client.run(&script).await;
    assert_eq!(results.statements[results.statements.len() - 2]["rows"], json!([["incremental"]]));
    assert_eq!(*results.rows(), json!([["0", "30", "10"], ["1", "56", "21"]]));

    emulator.client.run(&format!("alter materialized view {t}_v auto refresh yes; insert into {t} values (40)")).await;
    emulator.run_machine("mayfly-maintain", json!({})).await.output();
    let results = emulator.client.run(&stored).await;
    emulator.client.run(&format!("drop table {t} cascade")).await;
    assert_eq!(*results.rows(), json!([["0", "70", "40"], ["1", "56", "21"]]));
}
