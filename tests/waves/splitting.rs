//! Tasks that run out of memory or time.

use mayfly_catalog::SqlState;
use mayfly_warehouse::{Assignment, Options, Sizing};

use super::{EAGER, facts_and_keys, run_killing, sized, turns};
use crate::harness::Db;

const MEMORY: SqlState = SqlState::OUT_OF_MEMORY;
const TIME: SqlState = SqlState::QUERY_CANCELED;

#[test]
fn only_the_task_that_failed_is_run_again_in_four_parts() {
    let mut db = facts_and_keys();
    db.run("set fanout to 2");
    for cause in [MEMORY, TIME] {
        let sql = "select count(*), sum(n) from (select id % 3000, count(*) n from facts group by 1)";
        let kill_first = move |task: &Assignment, waves: &[Vec<Assignment>]| {
            (turns(task, waves) == 1 && task.task == waves[waves.len() - 1][0].task).then_some(cause)
        };
        let split = run_killing(&db, sql, kill_first);
        assert_eq!((split.lines(), split.tasks()), (vec!["3000|8000".into()], vec![2, 4, 2, 4]));
        assert_eq!(split.answer.unwrap().summary.stats.rows_scanned, 8000);
    }
}

#[test]
fn a_statement_fails_when_splitting_has_not_helped() {
    let mut db = facts_and_keys();
    db.run("set fanout to 2");
    for (cause, tasks) in [(MEMORY, &[2, 2, 8, 32, 128][..]), (TIME, &[2, 2, 8, 32])] {
        let sql = "create table made as select id % 7999 as k, count(*) as n from facts group by 1";
        let hopeless = run_killing(&db, sql, move |task, _| (task.stage == 1).then_some(cause));
        assert_eq!(hopeless.tasks(), tasks);
        let error = hopeless.answer.unwrap_err();
        let message = format!("killed (in a task that had already been split {} times)", tasks.len() - 2);
        assert_eq!((error.state, error.message), (cause, message));
        assert_eq!(db.error("select * from made").state, SqlState::UNDEFINED_TABLE);
    }
    let one_row_group = run_killing(&db, "select sum(v) from keys", |_, _| Some(TIME));
    assert_eq!(one_row_group.answer.unwrap_err().message, "killed (in a task that cannot be split)");
}

#[test]
fn writes_whose_tasks_are_split_change_each_row_once() {
    let mut db = sized(&facts_and_keys(), EAGER);
    let out = db.scratch().join("out").display().to_string();
    db.run("create table copied (id int, v int) sortkey (id); create table back (id int); set fanout to 2");
    let write = |db: &mut Db, sql: &str, tag: &str, check: &str, expected: &str| {
        let split = run_killing(db, sql, |task, waves| (turns(task, waves) == 1).then_some(MEMORY));
        assert_eq!(split.answer.as_ref().unwrap().summary.tag, tag);
        assert!(split.waves.len() >= 2, "{sql} was not split");
        assert_eq!(db.lines(check), [expected], "after {sql}");
    };
    let totals = "select count(*), count(distinct id), sum(v) from copied";
    let joined = "insert into copied select id, v from facts join keys using (k)";
    write(&mut db, joined, "INSERT 0 8000", totals, "8000|8000|3992000");
    let raised = "update copied set v = copied.v + 1 from facts where facts.id = copied.id and hot = 7";
    write(&mut db, raised, "UPDATE 7200", totals, "8000|8000|3999200");
    // Every value was even.
    write(&mut db, "delete from copied where v % 2 = 1", "DELETE 7200", "select count(*) from copied", "800");
    let unload = format!("unload ('select id from facts') to '{out}/'");
    write(&mut db, &unload, "UNLOAD 8000", "select 1", "1");
    let loaded = "select count(*), count(distinct id) from back";
    write(&mut db, &format!("copy back from '{out}/'"), "COPY 8000", loaded, "8000|8000");
}

#[test]
fn joins_that_really_run_out_of_memory_finish() {
    let mut db = Db::new();
    db.run("create table wide (k int, hot int, body varchar(600))");
    for file in 0..4 {
        let numbers = format!("(select {file} * 12000 + n as k from generate_series(1, 12000) s(n))");
        db.run(&format!("insert into wide select k, 1, repeat('x', 500) || k from {numbers}"));
    }
    // Whichever side is built has 24 MB of text, and operators have 16 MB. The second join has a single key.
    let sizing = Sizing { broadcast_bytes: 0, ..Sizing::default() };
    let mut db = db.reopen(Options { memory_bytes: Some(32 << 20), sizing, ..Options::default() });
    db.run("set fanout to 2");
    assert_eq!(db.lines("select count(*) from wide a join wide b using (k) where a.body >= b.body"), ["48000"]);
    let hot = "select count(*), count(b.body) from wide a full join wide b on a.hot = b.hot + 1 and a.body < b.body";
    let answer = db.run(hot);
    assert_eq!(answer.lines(), ["96000|48000"]);
    assert!(answer.summary.stats.waves > 2, "no task failed: {:?}", answer.summary.stats);
}
