//! Procedures and events in functions, which may be cut short and called twice.

use std::time::Duration;

use mayfly_warehouse::execution::RunId;
use mayfly_warehouse::{Options, Session};
use serde_json::{Value, json};

use super::client::Client;
use super::rig::{Handover, Machine, Rig, unhurried};
use crate::harness::block_on;

/// Its routines pause at every chance.
async fn hurried() -> Rig {
    Rig::start_with(Handover::Runs, unhurried(), Options { routine_step: Duration::ZERO, ..Options::default() }).await
}

async fn rows(client: &Client, sql: &str) -> Value {
    client.run(sql).await.rows().clone()
}

#[test]
fn a_procedure_outlasts_its_steps_and_commits_once_though_each_is_repeated() {
    block_on(async {
        for rig in [hurried().await, Rig::start(Handover::Runs).await] {
            for (mode, fanout) in [("", 1), ("nonatomic", 1), ("", 2), ("nonatomic", 2)] {
                let sql = format!(
                    "drop table if exists log; create or replace procedure p(out total int) {mode} as $$ declare r record; begin
                        create table log (n int); commit; create temp table few as select n from t where n <= 3;
                        for r in select n from few order by n loop
                            insert into log select count(*) + r.n from log; commit;
                        end loop;
                        select sum(n) into total from log; insert into log values (total);
                    end $$ language plpgsql; set fanout to {fanout}; call p()"
                );
                let machine = Machine { tries: 2, own_id: RunId::random(), ..rig.machine.clone() };
                let end = machine.finish(json!({"sql": sql})).await;
                assert_eq!(end["output"]["rows"], json!([["9"]]), "{end}");
                assert_eq!(
                    rows(&rig.client, "select n from log order by n").await,
                    json!([["1"], ["3"], ["5"], ["9"]])
                );
            }
        }
    });
}

#[test]
fn a_call_that_fails_leaves_the_session_what_it_has_committed() {
    block_on(async {
        let rig = hurried().await;
        let mut conversation = rig.client.conversation();
        let sql = "create temp table log (why text); create procedure p() as $$ begin perform 1 / min(n - n) from t;
            exception when others then insert into log values (sqlerrm); end $$ language plpgsql";
        conversation.run(sql).await;
        conversation.fails("call p()").await;
        assert_eq!(*conversation.run("select * from log").await.rows(), json!([["division by zero"]]));
    });
}

#[test]
fn senders_in_functions_commit_one_anothers_batches() {
    block_on(async {
        let rig = Rig::start(Handover::Runs).await;
        rig.client.run("create table events (n int)").await;
        let (warehouse, before) = (&rig.machine.warehouse, rig.machine.warehouse.commit_number().await.unwrap());
        let post = async |n: usize| {
            let body = format!(r#"{{"n": {n}}}"#);
            warehouse
                .post_events(&mut Session::default(), "events", (&n.to_string(), body.as_bytes()), false)
                .await
                .unwrap()
                .rows
        };
        assert_eq!(futures::future::join_all((0..60).map(|n| post(n / 2))).await, [1; 60]);
        assert!(warehouse.commit_number().await.unwrap() - before < 15);
        assert_eq!(rows(&rig.client, "select count(*), sum(n) from events").await, json!([["30", "435"]]));
    });
}
