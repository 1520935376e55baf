//! Steps that run twice, at once, or late.

use futures::future::try_join;
use mayfly_catalog::Result;
use mayfly_warehouse::{Assignment, Request, Session, Step, Warehouse};

use super::{ALL_NUMBERS, files, run, totals, with_numbers, with_paths};
use crate::harness::{Collected, Db, block_on};

/// Each attempt puts a row into another folder.
const SCATTER: &str =
    "unload ('select v, (random() * 1000)::int / 50 as k from numbers') to '{out}/' partition by (k) manifest";

/// One attempt, in which each task and each merge runs twice at once. Gives the tag.
async fn attempt(warehouse: Warehouse, session: Session, request: Request) -> Result<String> {
    let mut step = warehouse.plan(&mut session.clone(), &request, &mut Collected::default()).await?;
    loop {
        let (job, tasks) = match step {
            Step::Done(summary) => return Ok(summary.tag),
            Step::Wave { job, tasks } => (job, tasks),
        };
        let mut outputs = (Vec::new(), Vec::new());
        for Assignment { task, .. } in &tasks {
            let (first, second) = try_join(warehouse.work(task), warehouse.work(task)).await?;
            outputs.extend([(Ok(first), Ok(second))]);
        }
        let merge =
            async |outputs| warehouse.merge(&mut session.clone(), &job, outputs, &mut Collected::default()).await;
        step = try_join(merge(&outputs.0), merge(&outputs.1)).await?.1;
    }
}

fn attempts(db: &Db, sql: &str, at_once: usize) -> Result<Vec<String>> {
    let request = Request { id: "run/0".into(), base: Some(db.version()), sql: with_paths(db, sql) };
    let all: Vec<_> =
        (0..at_once).map(|_| attempt(db.warehouse.clone(), db.session.clone(), request.clone())).collect();
    block_on(futures::future::try_join_all(all))
}

#[test]
fn all_attempts_succeed_and_each_row_is_written_once() {
    for (fanout, at_once) in [(1, 1), (1, 3), (4, 1), (4, 2)] {
        let db = &mut with_numbers();
        db.run(&format!("set fanout to {fanout}"));
        for _ in 0..2 {
            assert_eq!(attempts(db, SCATTER, at_once).unwrap(), vec!["UNLOAD 4000"; at_once]);
            assert_eq!(totals(db), ALL_NUMBERS);
        }
        let loaded =
            "create table back (v int); copy back from '{out}/manifest' manifest; select count(distinct v) from back";
        assert_eq!(run(db, loaded), ["4000"]);
    }
}

#[test]
fn a_late_attempt_leaves_a_later_statement_s_files_alone() {
    let db = &mut with_numbers();
    let first = "unload ('select 1') to '{out}/' cleanpath";
    let again = "set fanout to 4; unload ('select v from numbers') to '{out}/' cleanpath";
    run(db, again);
    assert_eq!((attempts(db, first, 1).unwrap(), files(db).len()), (vec!["UNLOAD 1".into()], 1));
    run(db, again);
    assert_eq!((attempts(db, first, 1).unwrap(), totals(db)), (vec!["UNLOAD 1".into()], ALL_NUMBERS));
}

#[test]
fn once_an_attempt_has_failed_no_other_writes() {
    let db = &mut with_numbers();
    let sql = "unload ('select 1 / (v - 7) from numbers') to '{out}/'";
    let error = attempts(db, sql, 1).unwrap_err();
    db.run("delete from numbers where v = 7");
    assert_eq!((attempts(db, sql, 1), files(db)), (Err(error), vec![]));
}
