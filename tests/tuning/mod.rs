//! What upkeep makes of the workload, and what is predicted from it.

mod keys;
mod prediction;
mod views;

use std::sync::{Arc, Mutex};

use mayfly_warehouse::Progress;
use mayfly_warehouse::upkeep::{Outcome, Report};

use crate::harness::{Db, block_on};

/// Five or six row groups, roughly in the order of `id` and of nothing else.
const EVENTS: &str = "
    create table events (id bigint not null, day int, who int, kind int, amount bigint);
    insert into events select n, n * 7919 % 1009, n * 104729 % 50021, n % 4, n * 15485863 % 1000003
    from generate_series(1::bigint, 600000) g(n);";

fn events() -> Db {
    let mut db = Db::new();
    db.run(EVENTS);
    db
}

/// Gives what was done, all of which must have succeeded.
pub fn upkeep(db: &Db) -> Vec<String> {
    let (warehouse, reports) = (db.warehouse.clone(), Arc::new(Mutex::new(Vec::new())));
    let kept = reports.clone();
    block_on(async move { warehouse.maintain(&Progress::default(), |it| kept.lock().unwrap().push(it)).await })
        .unwrap();
    let line = |report: &Report| {
        assert_eq!(report.outcome, Outcome::Done, "{report:?}");
        format!("{} was {}", report.table, report.chore.done())
    };
    reports.lock().unwrap().iter().map(line).collect()
}

/// Runs a query once for each of some constants, which stand in place of `#`.
fn ask(db: &mut Db, query: &str, times: u32) {
    (1..=times).for_each(|time| _ = db.run(&query.replace('#', &(100 * time).to_string())));
}

fn advice(db: &mut Db) -> Vec<String> {
    db.lines("select type, ddl, auto_eligible from svv_alter_table_recommendations where monthly_saving_usd > cost_usd order by 1, 2")
}
