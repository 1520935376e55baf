//! Users' functions across sessions, and their limits. `tests/sql/user_functions.slt` has the rest.

use mayfly_catalog::SqlState;

use crate::harness::{Db, block_on};

fn define(name: &str, body: &str) -> String {
    format!("create or replace function {name} (int) returns int stable as $$ select {body} $$ language sql")
}

#[test]
fn a_function_is_seen_by_others_once_it_is_committed() {
    let mut db = Db::new();
    let mut other = db.other();
    assert_eq!(db.lines(&format!("begin; {}; select f(1)", define("f", "$1 + 1"))), ["2"]);
    assert_eq!(other.error("select f(1)").state, SqlState::UNDEFINED_FUNCTION);
    db.run("commit");
    assert_eq!(other.lines("select f(1)"), ["2"]);
}

#[test]
fn a_race_leaves_no_view_without_its_function_and_no_function_without_its_schema() {
    let (view, function) = ("create view v as select s.f(1)".to_owned(), define("s.g", "$1"));
    for (making, dropping) in [(view, "drop function s.f(int)"), (function, "drop schema s cascade")] {
        for (slow, quick) in [(making.as_str(), dropping), (dropping, &making)] {
            let mut db = Db::new();
            db.run(&format!("create schema s; {}; begin; {slow}", define("s.f", "$1")));
            db.other().run(quick);
            assert_eq!(db.error("commit").state, SqlState::SERIALIZATION_FAILURE, "{slow} against {quick}");
            let warehouse = db.warehouse.clone();
            assert!(block_on(async move { warehouse.check(&Default::default()).await }).unwrap().problems.is_empty());
        }
    }
}

#[test]
fn calls_that_go_too_deep_or_multiply_are_refused() {
    for (body, least) in [("f($1)", 32), ("f($1) + f($1 + 1)", 10)] {
        let mut db = Db::new();
        db.run(&define("f0", "$1"));
        let refusal = (1..40).find_map(|level| {
            let body = body.replace("f(", &format!("f{}(", level - 1));
            db.try_run(&define(&format!("f{level}"), &body)).err().map(|error| (level, error))
        });
        let (level, error) = refusal.unwrap();
        assert_eq!(error.state, SqlState::STATEMENT_TOO_COMPLEX);
        assert!((least..=32).contains(&level), "{body} was refused at level {level}");
    }
}
