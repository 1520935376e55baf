//! Workgroups and the journal, on the state machine's steps.

use mayfly_warehouse::execution::RunId;
use serde_json::{Value, json};

use super::client::slow_count;
use super::rig::{Handover, Machine, Rig};

const SUM: &str =
    "set workgroup to etl; set enable_result_cache_for_session to off; set fanout to 4; select sum(n) from t";

async fn history(rig: &Rig, columns: &str, text: &str) -> Value {
    let sql = format!("select {columns} from sys_query_history where query_text = '{text}' order by start_time");
    rig.client.run(&sql).await.rows().clone()
}

fn another(machine: &Machine) -> Machine {
    Machine { own_id: RunId::random(), ..machine.clone() }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_whose_steps_all_run_twice_is_listed_and_charged_once() {
    let rig = Rig::start(Handover::Fails).await;
    rig.client.run("create workgroup etl budget 5 monthly").await;
    let output = &Machine { tries: 2, ..rig.machine.clone() }.finish(json!({"sql": SUM})).await["output"];
    assert_eq!(output["rows"], json!([["78"]]));
    let cost = "abs(cost_usd - (select spent_usd from svv_workgroups where workgroup = 'etl')) < 1e-12";
    assert_eq!(history(&rig, &format!("status, {cost}"), "select sum(n) from t").await, json!([["success", "t"]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_that_is_cancelled_or_crashes_is_billed_and_frees_its_seat() {
    let rig = Rig::start(Handover::WaitsForTheTest).await;
    rig.client.run("create workgroup etl max_concurrency 1").await;
    let id = rig.client.post(SUM).await["id"].clone();
    let wave = rig.machine.step(json!({"id": id})).await;
    rig.client.delete(&id).await;
    rig.machine.finish(wave).await;
    rig.machine.crash(rig.machine.step(json!({"sql": SUM})).await).await;
    let ended = history(&rig, "status, cost_usd > 0", "select sum(n) from t").await;
    assert_eq!(ended, json!([["canceled", "t"], ["failed", "t"]]));
    assert_eq!(
        *rig.client.run("select running from svv_workgroups where workgroup = 'etl'").await.rows(),
        json!([["0"]])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_waits_in_the_state_machine_and_its_waves_keep_to_the_workers() {
    let rig = Rig::start(Handover::Fails).await;
    rig.client.run("create workgroup etl max_concurrency 1 max_workers 2").await;
    let (mut first, second) = (rig.machine.step(json!({"sql": SUM})).await, another(&rig.machine));
    let waiting = second.step(json!({"sql": SUM})).await;
    assert_eq!((&waiting["next"], &waiting["seconds"]), (&json!("queue"), &json!(1)));
    while first["next"] == "wave" {
        let at_once = first["groups"].as_array().unwrap().iter().map(|group| group["at_once"].as_u64().unwrap());
        assert!(at_once.sum::<u64>() <= 2, "{first}");
        first = rig.machine.step(first).await;
    }
    for ended in [first, second.finish(waiting).await] {
        assert_eq!((&ended["output"]["rows"], &ended["output"]["stats"]["tasks"]), (&json!([["78"]]), &json!(4)));
    }
    assert_eq!(history(&rig, "queue_time > 0", "select sum(n) from t").await, json!([["f"], ["t"]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_that_run_away_are_stopped_by_their_cost_or_their_time() {
    let rig = Rig::start(Handover::Fails).await;
    for (name, limit, state) in [("cheap", "max_cost 0.001", "53400"), ("brief", "timeout 3 seconds", "57014")] {
        rig.client.run(&format!("create workgroup {name} {limit}")).await;
        let sql = format!("set workgroup to {name}; set fanout to 2; {}", slow_count("t", 12));
        assert_eq!(another(&rig.machine).finish(json!({"sql": sql})).await["sqlstate"], state);
    }
}
