//! TPC-H, loaded from S3 and fanned out over functions, against the embedded answers.

use serde_json::{Value, json};

use super::emulator::{Emulator, unique};
use crate::api::client::printed;
use crate::tpch_data::{TABLES, load_script, query};

#[tokio::test(flavor = "multi_thread")]
async fn tpch_gives_the_embedded_answers_through_the_gateway_and_the_state_machine() {
    let emulator = Emulator::take().await;
    let embedded = tokio::task::spawn_blocking(|| {
        let mut db = crate::tpch::small_warehouse();
        let answers: Vec<Value> = (1..=22).map(|number| json!(db.run(&query(number)).rows)).collect();
        (db, answers)
    });
    let (db, expected) = embedded.await.unwrap();

    let name = unique("tpch");
    emulator.put(&name, Vec::new()).await;
    for (table, _) in TABLES {
        for file in std::fs::read_dir(db.scratch().join(table)).unwrap().map(Result::unwrap) {
            let key = format!("{name}/input/{table}/{}", file.file_name().display());
            emulator.put(&key, std::fs::read(file.path()).unwrap()).await;
        }
    }
    let session = format!("set search_path to {name}; set fanout to 3; set enable_result_cache_for_session to off;");
    let load = load_script(&format!("s3://{name}/input"));
    let loaded = emulator.client.run(&format!("create schema {name}; {session} {load}")).await;
    assert!(loaded.statements.last().unwrap()["stats"]["tasks"].as_u64().unwrap() >= 3);

    let check = |number: usize, result: &Value, way: &str| {
        assert_eq!(result["rows"], expected[number - 1], "Q{number} through the {way}");
        assert!(result["stats"]["tasks"].as_u64().unwrap() >= 3, "Q{number} through the {way}: {}", result["stats"]);
    };
    let script = session.clone() + &(1..=22).map(query).collect::<Vec<_>>().join(";\n");
    let lines = printed(emulator.client.command("json", &script).output().await.unwrap());
    let results: Vec<Value> = lines.lines().skip(3).map(|line| serde_json::from_str(line).unwrap()).collect();
    for number in 1..=22 {
        check(number, &results[number - 1], "gateway");
        check(number, &emulator.execute(&format!("{session} {}", query(number))).await.output(), "state machine");
    }
}
