//! Sessions and racing writers on the stack.

use futures::future::join_all;
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use super::emulator::{Emulator, unique};
use crate::api::client::{Client, numbers, printed};
use crate::bank::{AUDIT, Operation, SETUP, Told};
use crate::command::rows_of;

const WRITERS: u32 = 4;
const OPERATIONS_PER_WRITER: u32 = 10;

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_and_a_temporary_table_last_across_requests_and_executions() {
    let (emulator, t) = (Emulator::take().await, unique("t"));
    let (mut session, sum) = (emulator.client.conversation(), format!("select sum(n) from {t}"));
    session.run(&numbers(&t)).await;
    session.run(&format!("create temp table low as select n from {t} where n < 4")).await;
    session.run("begin; set fanout to 2").await;
    let deleted = session.run(&format!("delete from {t} using low where {t}.n = low.n")).await;
    assert_eq!((deleted.tags(), &deleted.answer["transaction"]), (vec!["DELETE 3"], &json!("open")));
    emulator.ended("mayfly", deleted.answer["id"].as_str().unwrap()).await.output();
    assert_eq!(*session.run(&sum).await.rows(), json!([["72"]]));
    assert_eq!(*emulator.client.run(&sum).await.rows(), json!([["78"]]));
    assert_eq!(session.run("commit").await.answer["transaction"], Value::Null);
    assert_eq!(*emulator.client.run(&sum).await.rows(), json!([["72"]]));

    let output = emulator.execute(&format!("begin; delete from {t}")).await.output();
    assert!(output["warning"].as_str().unwrap().contains("rolled back"), "{output}");
    assert_eq!(*emulator.client.run(&sum).await.rows(), json!([["72"]]));
}

/// Sends each statement as a request of its own. The first writer's fan out.
async fn write(client: &Client, schema: &str, writer: u32) -> Told {
    let (mut told, mut rng, mut session) =
        (Told::default(), StdRng::seed_from_u64(writer.into()), client.conversation());
    session.run(if writer == 0 { "set fanout to 2" } else { "set fanout to 1" }).await;
    'operations: for at in 0..if writer == 0 { 3 } else { OPERATIONS_PER_WRITER } {
        let Operation { id, statements } = Operation::random(writer * OPERATIONS_PER_WRITER + at, &mut rng);
        for sql in statements {
            let answer = session.try_run(&sql.replace("bank", schema)).await.answer;
            if answer["status"] != "finished" {
                assert_eq!(answer["error"]["sqlstate"], "40001", "{answer}");
                session.run("rollback").await;
                continue 'operations;
            }
        }
        told.acknowledged.insert(id);
    }
    told
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_functions_and_upkeep_keep_every_acknowledged_commit_exactly_once() {
    let (emulator, schema) = (Emulator::take().await, unique("bank"));
    emulator.client.run(&SETUP.replace("bank", &schema)).await;
    let keep_up = async {
        loop {
            emulator.run_machine("mayfly-maintain", json!({})).await.output();
        }
    };
    let writers = join_all((0..WRITERS).map(|writer| write(&emulator.client, &schema, writer)));
    let told = tokio::select! { told = writers => Told::of_all(told), _ = keep_up => unreachable!() };
    println!("{} acknowledged", told.acknowledged.len());
    assert!(told.acknowledged.len() > OPERATIONS_PER_WRITER as usize, "{told:?}");

    let audit = emulator.client.run(&AUDIT.join(";").replace("bank", &schema)).await;
    told.verify(std::array::from_fn(|at| rows_of(&audit.statements[at])));
    let mut check = tokio::process::Command::new(env!("CARGO_BIN_EXE_mayfly"));
    printed(check.args(["check", "-w", &emulator.warehouse().await]).output().await.unwrap());
}
