//! Every kind of statement, as each kind of user, by every way in.

use std::collections::BTreeSet;

use mayfly_dialect::{Statement, parse, split_script};

use crate::command::Sandbox;
use crate::harness::block_on;
use crate::serve::Server;

#[test]
fn every_kind_of_statement_has_a_rule() {
    let tried = block_on(async {
        let rules = include_str!("statements.txt").lines().filter_map(|line| line.split(" | ").nth(1));
        rules.map(|script| parse(split_script(script).unwrap().last().unwrap()).unwrap().kind()).collect()
    });
    let missing: Vec<_> = BTreeSet::from_iter(Statement::kinds()).difference(&tried).cloned().collect();
    assert!(missing.is_empty(), "add these to tests/privileges/statements.txt: {missing:?}");
}

#[test]
fn the_rules_hold_on_the_postgres_port_the_http_api_and_the_data_api() {
    Server::start_in(Sandbox::new(), &["--timer", "off"]).pytest("test_privileges.py");
}
