//! Datashares between two folders, and between two buckets of a store that enforces policies.

use mayfly_catalog::SqlState;
use mayfly_warehouse::Progress;

use crate::api::client::numbers;
use crate::command::Sandbox;
use crate::harness::{Db, block_on};
use crate::serve::{pytest, tool};
use crate::users::log_in;

/// The producer shares `t`, and not `private`. The consumer knows the share as the database `far`.
fn pair() -> (Db, Db) {
    let (mut producer, mut consumer) = (Db::new(), Db::new());
    producer.run(&format!("{} create table private (n int); insert into private values (7)", numbers("t")));
    producer.run("create datashare s; alter datashare s add schema public; alter datashare s add table t");
    let namespace = producer.lines("select producer_namespace from svv_datashares").remove(0);
    consumer.run(&format!("create database far from datashare s of namespace '{namespace}'"));
    (producer, consumer)
}

const SUM: &str = "select sum(n) from far.public.t";

#[test]
fn a_consumer_sees_each_commit_with_no_copy_in_one_task_in_many_and_through_its_cache() {
    let (mut producer, consumer) = pair();
    let (mut cached, mut cut) = (consumer.other().caching(), consumer.other());
    cut.run("set fanout to 3");
    for (change, sum) in [
        ("select 1", "78"),
        ("insert into t values (22)", "100"),
        ("begin; delete from t", "100"),
        ("rollback; delete from t where n = 2", "98"),
        ("update t set n = 3 where n = 1", "100"),
        ("alter table t add column m int default 5; vacuum t", "100"),
        ("create snapshot full_table; truncate t", "NULL"),
        ("restore table t to version as of 'full_table'", "100"),
    ] {
        producer.run(change);
        assert_eq!([cached.lines(SUM), cached.lines(SUM), cut.lines(SUM)].concat(), [sum; 3], "{change}");
    }
    assert!(!consumer.location().join("data").exists());
    cut.run("create table own as select n, m from far.public.t where n < 5");
    assert_eq!(cut.lines("select count(*), sum(far.public.t.m) from own join far.public.t using (n)"), ["5|25"]);
}

#[test]
fn only_what_is_shared_can_be_read_and_nothing_written() {
    let (mut producer, mut consumer) = pair();
    assert_eq!(consumer.error("select * from far.public.private").state, SqlState::UNDEFINED_TABLE);
    consumer.run("create table t (n int)");
    for sql in [
        "insert into far.public.t values (1)",
        "delete from far.public.t",
        "drop table far.public.t",
        "truncate far.public.t",
    ] {
        consumer.error(sql);
    }
    assert_eq!([producer.lines("select count(*) from t"), consumer.lines("select count(*) from t")], [["12"], ["0"]]);
    let listed = "select object_name from svv_datashare_objects where object_type = 'table' order by 1";
    producer.run("alter datashare s set includenew = true for schema public; create table new as select 1 n");
    assert_eq!(consumer.lines(listed), ["public.new", "public.t"]);
    producer.run("alter datashare s remove table t");
    assert_eq!(consumer.error(SUM).state, SqlState::UNDEFINED_TABLE);
    producer.run("drop datashare s");
    assert!(consumer.error("select * from far.public.new").message.contains("there is no datashare"));
    consumer.run("drop database far");
}

#[test]
fn a_table_is_either_shared_or_has_policies() {
    let (mut producer, mut consumer) = pair();
    producer.run("create rls policy few with (n int) using (n < 3); create masking policy zero with (n int) using (0)");
    for protection in [
        "attach rls policy few on @ to public",
        "attach masking policy zero on @ (n) to public",
        "alter table @ row level security on",
    ] {
        assert!(producer.error(&protection.replace('@', "t")).message.contains("is in datashare"), "{protection}");
        producer.run(&format!("drop table if exists u; create table u (n int); {}", protection.replace('@', "u")));
        assert!(producer.error("alter datashare s add table u").message.contains("cannot be shared"), "{protection}");
    }
    producer.run("alter datashare s set includenew = true for schema public; create table twin clone u");
    assert_eq!(consumer.error("select * from far.public.twin").state, SqlState::UNDEFINED_TABLE);
}

#[test]
fn a_consumers_user_needs_a_grant_on_the_database() {
    let (_producer, mut consumer) = pair();
    consumer.run("create user ann password 'Password1'");
    let mut ann = log_in(&consumer, "ann").unwrap().caching();
    for (change, may) in [
        ("select 1", false),
        ("grant usage on database far to ann", true),
        ("revoke usage on database far from ann", false),
    ] {
        consumer.run(change);
        let denial = ann.try_run(SUM).err().map(|error| error.state);
        assert_eq!(denial, (!may).then_some(SqlState::INSUFFICIENT_PRIVILEGE), "{change}");
    }
}

#[test]
fn the_producers_upkeep_mends_a_share_that_a_dead_writer_left_behind() {
    let (mut producer, mut consumer) = pair();
    let namespace = producer.lines("select producer_namespace from svv_datashares").remove(0);
    let head = std::path::Path::new(&namespace).join("head");
    let old = std::fs::read(&head).unwrap();
    producer.run("insert into t values (22)");
    std::fs::write(head, old).unwrap();
    assert_eq!(consumer.other().lines(SUM), ["78"]);
    let warehouse = producer.warehouse.clone();
    block_on(async move { warehouse.maintain(&Progress::default(), |_| {}).await }).unwrap();
    assert_eq!(consumer.lines(SUM), ["100"]);
}

#[test]
fn on_minio_the_generated_policy_confines_the_consumer() {
    let sandbox = Sandbox::new().with("MINIO", &tool("minio_program")).with("MAYFLY", env!("CARGO_BIN_EXE_mayfly"));
    pytest(|python| sandbox.program(python, &[]), "test_minio.py");
}
