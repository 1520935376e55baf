//! Waves of more tasks than the Map has items, on an account that throttles, stalls and kills its functions.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use mayfly_catalog::SqlState;
use mayfly_warehouse::execution::{Dispatcher, Fault, RunId, Task, WORK_FUNCTIONS};
use serde_json::{Value, json};

use super::account::{Account, STALLS};
use super::client::{PATIENCE, scattered, slow_count};
use super::rig::{Handover, Machine, Rig};
use crate::harness::block_on;

const WIDE: &str = "set fanout to 60; insert into t select n from wide";
const DEFINITION: &str = include_str!("../../statemachines/query.asl.json");

/// Its table `wide` has 120 files, so that each of 60 tasks can be split.
async fn rig(account: Account) -> Rig {
    let mut rig = Rig::start(Handover::WaitsForTheTest).await;
    rig.client.run(&scattered("wide", 120)).await;
    rig.machine.account = Arc::new(account);
    rig
}

/// Runs WIDE, checks that every row has arrived once, and gives the bill's usage.
async fn load(rig: &Rig) -> Value {
    let state = rig.machine.finish(json!({"sql": WIDE})).await;
    assert_eq!(state["output"]["tag"], "INSERT 0 120", "{state}");
    assert_eq!(*rig.client.run("select count(*), sum(n) from t").await.rows(), json!([["132", "7338"]]));
    state["output"]["bill"]["usage"].clone()
}

fn groups(state: &Value) -> &Vec<Value> {
    state["groups"].as_array().unwrap()
}

/// The first wave of a statement whose tasks never end.
async fn endless(machine: &Machine, settings: &str) -> Value {
    machine.step(json!({"sql": format!("{settings}; insert into t {}", slow_count("wide", 6))})).await
}

#[tokio::test(flavor = "multi_thread")]
async fn up_to_forty_tasks_are_an_item_each_and_more_are_groups() {
    let rig = rig(Account::default()).await;
    for (fanout, items) in [(40, 40), (41, 2), (120, 5)] {
        let machine = Machine { own_id: RunId::random(), ..rig.machine.clone() };
        let state =
            machine.step(json!({"sql": format!("set fanout to {fanout}; select sum(n), {fanout} from wide")})).await;
        assert_eq!(groups(&state).len(), items);
        assert_eq!(machine.finish(state).await["output"]["rows"][0][0], "7260");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_bill_counts_every_leader_worker_and_hedge_and_the_loser_is_told() {
    let workers = |number| [Some(STALLS), Some("Runtime.ExitError")].get(number).copied().flatten();
    let rig = rig(Account { workers, ..Account::default() }).await;
    let usage = load(&rig).await;
    let called = rig.machine.account.called.lock().clone();
    assert!(called.len() >= 62);
    // With Plan and Merge.
    assert_eq!(usage["invocations"], 2 + 3 + called.len());
    // The start, Plan, a Choice, the Map and its three items, Merge, a Choice, the final state and the end.
    assert_eq!(usage["transitions"], 11);
    assert!(rig.path(&format!("work/{}/{}", called[0].id, called[0].dismissal)).is_file());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_finishes_on_any_concurrency() {
    for concurrency in [1, 10] {
        load(&rig(Account::with_concurrency(concurrency)).await).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn after_throttling_a_run_asks_for_fewer_functions_and_gives_up_only_if_it_gets_none() {
    let rig = rig(Account::with_concurrency(10)).await;
    let state = rig.machine.step(json!({"sql": "set fanout to 40; select sum(n) from wide"})).await;
    let state = rig.machine.step(state).await;
    assert_eq!(groups(&state).len(), 2, "the 30 tasks that are left");

    let starved = Machine { account: Arc::new(Account::with_concurrency(0)), ..rig.machine.clone() };
    assert_eq!(starved.finish(state).await["sqlstate"], "53000");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_or_two_slow_no_later_wave() {
    let rig = Rig::start(Handover::Fails).await;
    let machine = Machine { tries: 2, ..rig.machine.clone() };
    let sql = "set fanout to 2; select sum(n) from t; set fanout to 4; select max(n) from t";
    let mut state = machine.step(machine.step(json!({"sql": sql})).await).await;
    assert_eq!(state["progress"]["width"], 40);
    state = machine.step(state).await;
    assert_eq!(groups(&state).len(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_task_of_a_function_that_is_killed_is_split() {
    let workers = |number| [Fault::OUT_OF_MEMORY, Fault::TIMED_OUT].get(number).copied();
    load(&rig(Account { workers, ..Account::default() }).await).await;

    let leaders = |number| [Fault::OUT_OF_MEMORY, Fault::TIMED_OUT].get(number).copied();
    let rig = rig(Account { leaders, ..Account::default() }).await;
    let output = &rig.machine.finish(json!({"sql": "set fanout to 3; select sum(n) from wide"})).await["output"];
    assert_eq!(output["rows"], json!([["7260"]]));
    assert!(*rig.machine.account.led.lock() >= 3 + 2 * 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_tasks_of_a_leader_that_is_killed_are_dealt_again_until_it_is_known_which_kills() {
    let leaders = |number| (number < 5).then_some(Fault::OUT_OF_MEMORY);
    load(&rig(Account { leaders, ..Account::default() }).await).await;

    let rig = rig(Account { leaders: |_| Some(Fault::OUT_OF_MEMORY), ..Account::default() }).await;
    assert_eq!(rig.machine.finish(json!({"sql": WIDE})).await["sqlstate"], "53200");
    assert_eq!(rig.count().await, "12");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_same_files_go_to_the_same_function_whatever_their_place_in_the_wave() {
    let rig = rig(Account::default()).await;
    let functions = async |least: usize| {
        let machine = Machine { own_id: RunId::random(), ..rig.machine.clone() };
        let sql = format!("set fanout to 120; select sum(n) from wide where n >= {least}");
        groups(&machine.step(json!({"sql": sql})).await).iter().map(|it| it["function"].to_string()).collect::<Vec<_>>()
    };
    let (more, fewer) = (functions(81).await, functions(82).await);
    assert_eq!(more[1..], fewer);
    assert!(more.iter().collect::<BTreeSet<_>>().len() > 1);
    let definition: Value = serde_json::from_str(DEFINITION).unwrap();
    assert_eq!(definition["States"]["Wave"]["ItemSelector"]["functions"].as_array().unwrap().len(), WORK_FUNCTIONS);
}

#[test]
fn a_lone_task_that_misses_its_peers_at_the_roll_call_is_hedged() {
    block_on(async {
        let rig = rig(Account { workers: |_| Some(Fault::TIMED_OUT), ..Account::default() }).await;
        let state = endless(&rig.machine, "set fanout to 2").await;
        let report = rig.machine.lead(&state, &groups(&state)[0]).await;
        assert_eq!((&report["usage"]["invocations"], rig.machine.account.called.lock().len()), (&json!(2), 1));
    });
}

#[test]
fn a_worker_gives_up_when_it_is_dismissed_or_its_leader_waits_no_longer_and_stops_nobody_else() {
    block_on(async {
        let rig = rig(Account::default()).await;
        let (state, id) = (endless(&rig.machine, "set fanout to 2").await, rig.machine.own_id);
        let ticket = serde_json::from_value(groups(&state)[0]["duties"]["inline"][0]["task"].clone()).unwrap();
        let task = Task { id, task: ticket, time: PATIENCE, dismissal: "mark".into() };
        let hurried =
            rig.machine.executor(PATIENCE).work(Task { time: Duration::from_millis(50), ..task.clone() }).await;
        assert_eq!(hurried.result.unwrap().unwrap_err().state, SqlState::QUERY_CANCELED);

        std::fs::write(rig.path(&format!("work/{id}/mark")), "").unwrap();
        assert!(rig.machine.executor(PATIENCE).work(task).await.result.unwrap_err().message.contains("another worker"));
        assert!(!rig.path(&format!("work/{id}/stop.json")).exists());
    });
}

#[test]
fn the_statements_timeout_stops_its_workers() {
    block_on(async {
        let rig = rig(Account::default()).await;
        let mut state = endless(&rig.machine, "set fanout to 2; set statement_timeout to 600000").await;
        assert!(state["until"].is_string());
        state["until"] = json!(chrono::Utc::now() + Duration::from_millis(300));
        let state = rig.machine.step(state).await;
        assert!(state["message"].as_str().unwrap().contains("statement_timeout"), "{state}");
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tasks_error_stops_the_other_groups() {
    let rig = rig(Account { workers: |number| (number > 0).then_some(STALLS), ..Account::default() }).await;
    let state = rig.machine.finish(json!({"sql": "set fanout to 60; select sum(1 / (n - n)) from wide"})).await;
    assert_eq!(state["sqlstate"], "22012");
    let bill = &rig.client.get(&json!(rig.machine.own_id)).await["bill"];
    assert_eq!(bill["usage"]["invocations"], 2 + 3 + rig.machine.account.called.lock().len());
}

struct NoMachine;

#[async_trait]
impl Dispatcher for NoMachine {
    async fn dispatch(&self, _: RunId, state: Value) -> mayfly_catalog::Result<()> {
        panic!("an execution was started with {state}")
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn stopping_an_execution_stops_its_workers_and_ends_its_run() {
    let mut rig = rig(Account { workers: |_| Some(STALLS), ..Account::default() }).await;
    rig.machine.own_id = RunId::of_execution("arn:typed", "2027-01-01T00:00:00.250Z".parse().unwrap());
    let from_api = rig.client.post(WIDE).await["id"].clone();
    for (input, id) in [(json!({"sql": WIDE}), json!(rig.machine.own_id)), (json!({"id": from_api}), from_api)] {
        let state = rig.machine.step(input.clone()).await;
        let detail = json!({
            "executionArn": "arn:typed", "startDate": 1_798_761_600_250u64, "status": "ABORTED", "input": input.to_string(),
        });
        let event = json!({"source": "aws.states", "detail": detail});
        let stopping = async {
            tokio::time::sleep(Duration::from_millis(100)).await;
            rig.machine.executor(PATIENCE).wake(event, &NoMachine).await.unwrap();
        };
        tokio::join!(rig.machine.wave(state), stopping);
        assert_eq!(rig.client.get(&id).await["status"], "cancelled");
    }
    assert_eq!(rig.count().await, "12");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_history_means_larger_groups_and_then_a_new_execution() {
    let mut rig = rig(Account::default()).await;
    rig.machine.settings.step = Duration::ZERO;
    let sql = "set fanout to 30; insert into t select n from wide; insert into t select n from wide";
    let mut state = rig.machine.step(json!({"sql": sql})).await;
    state["progress"]["events"] = json!(19_700);
    let state = rig.machine.step(state).await;
    assert_eq!(groups(&state).len(), 1);
    let parent = rig.machine.step(state).await;
    assert_eq!(parent["next"], "continue");

    let child = rig.machine.step(json!({"id": parent["id"], "progress": parent["progress"]})).await;
    assert_eq!(groups(&child).len(), 30);
    for execution in [child, parent] {
        assert_eq!(rig.machine.finish(execution).await["output"]["tag"], "INSERT 0 120");
    }
    assert_eq!(rig.count().await, "252");
}
