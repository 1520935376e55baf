//! A statement's outcome does not depend on how it is cut into tasks, nor on how often its steps run.

use futures::future::join_all;
use mayfly_catalog::{Result, SqlState};
use mayfly_warehouse::{Request, Session, Step, Summary, Warehouse};

use crate::harness::{Collected, Db, block_on};

/// These read one row group at most, or hold a recursive query or a nested-loop join that emits build rows.
const NEVER_CUT: &str = "cross_agg empty_false empty_table full_tiny left_tiny_probe nl_anti nl_full one_probe recursive \
                         recursive_scan scalar_zero values_probe win_after_one_sort";

#[test]
fn every_shape_has_the_same_outcome_under_any_fanout() {
    let mut db = crate::tpch::small_warehouse();
    db.run(
        "create table emp (k bigint, v bigint);
         create table one as select v as k, v % 5 as g from generate_series(1, 1000) t(v);
         set fanout to 3;
         create table srt sortkey (k) as select l_orderkey / 7 as k, l_partkey as v from lineitem",
    );
    let mut faults = Vec::new();
    for shape in include_str!("sql/fanout.sql").split("\n-- ").skip(2) {
        let (name, sql) = shape.split_once('\n').unwrap();
        let mut outcome = |fanout: usize| {
            let answer = db.try_run(&format!("set fanout to {fanout}; {sql}")).map_err(|error| error.state)?;
            let mut lines = answer.lines();
            if !ends_in_order_by(sql) {
                lines.sort();
            }
            Ok((lines, answer.summary.stats.tasks))
        };
        let whole: Result<_, SqlState> = outcome(1).map(|(lines, _)| lines);
        let failure = name.starts_with("scalar_multi").then_some(&SqlState::CARDINALITY_VIOLATION);
        if whole.as_ref().err() != failure {
            faults.push(format!("{name} in one task: {:?}", whole.as_ref().map(Vec::len)));
        }
        for fanout in [2, 5] {
            let cut = outcome(fanout);
            if cut.as_ref().is_ok_and(|(_, tasks)| (*tasks == 1) != NEVER_CUT.split(' ').any(|each| each == name)) {
                faults.push(format!("{name} with fanout {fanout} ran in {} tasks", cut.as_ref().unwrap().1));
            }
            if cut.as_ref().map(|(lines, _)| lines) != whole.as_ref() {
                faults.push(format!("{name} differs with fanout {fanout}: {:?}", cut.map(|(lines, _)| lines.len())));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_write_whose_every_step_runs_twice_commits_once() {
    let mut db = numbers();
    db.run("create table copied (k int, n bigint) sortkey (k); set fanout to 4");
    let summary = run_every_step_twice(&db, "insert into copied select v % 100, count(*) from numbers group by 1");
    assert_eq!((summary.tag.as_str(), summary.stats.waves), ("INSERT 0 100", 2));
    assert_eq!(db.lines("select count(*), sum(n) from copied"), ["100|4000"]);

    assert_eq!(run_every_step_twice(&db, "create table made as select * from numbers").tag, "SELECT 4000");
    assert_eq!(db.lines("select count(*) from made"), ["4000"]);
}

#[test]
fn a_failed_task_commits_nothing_and_leaves_no_scratch() {
    let mut db = numbers();
    let error = db.error("set fanout to 4; create table made as select 100 / (v - 3500) as q from numbers");
    assert_eq!(error.state, SqlState::DIVISION_BY_ZERO);
    assert_eq!(db.error("select * from made").state, SqlState::UNDEFINED_TABLE);
    db.run("select v % 7, count(*) from numbers group by 1");
    assert_eq!(db.location().join("work").read_dir().unwrap().count(), 0);
}

#[test]
fn a_write_is_planned_again_if_its_source_changes_between_waves() {
    let mut db = numbers();
    db.run("create table copied (v int); set fanout to 4");
    let (warehouse, mut session) = (db.warehouse.clone(), db.session.clone());
    let request = Request { id: "raced".into(), base: None, sql: "insert into copied select v from numbers".into() };
    let first =
        block_on(async move { warehouse.plan(&mut session, &request, &mut Collected::default()).await }).unwrap();
    db.run("insert into numbers values (4001)");
    let warehouse = db.warehouse.clone();
    assert_eq!(block_on(async move { finish(&warehouse, first).await }).unwrap().tag, "INSERT 0 4001");
    assert_eq!(db.lines("select count(*), count(distinct v) from copied"), ["4001|4001"]);
}

#[test]
fn scans_count_the_same_rows_in_one_task_and_fanned_out() {
    let mut db = numbers();
    let stats = |db: &mut Db| db.run("select sum(v) from numbers where v > 1000").summary.stats;
    let whole = stats(&mut db);
    db.run("set fanout to 8");
    let cut = stats(&mut db);
    assert_eq!(
        (whole.waves, whole.tasks, whole.files_scanned, whole.files_pruned, whole.rows_scanned),
        (1, 1, 3, 1, 3000)
    );
    assert_eq!((cut.waves, cut.tasks, cut.files_scanned, cut.files_pruned, cut.rows_scanned), (1, 3, 3, 1, 3000));
    assert_eq!(cut.bytes_scanned, whole.bytes_scanned);
}

#[test]
fn explain_shows_stages_and_pruning() {
    let mut db = numbers();
    let plan =
        db.lines("set fanout to 3; explain select v % 10, count(*) from numbers where v <= 3000 group by 1").join("\n");
    for part in ["Stage 1: wave=1, tasks=3", "Stage 2: wave=2, tasks=3", "Merge", "files_scanned=3, files_pruned=1"] {
        assert!(plan.contains(part), "no {part:?} in\n{plan}");
    }
    let input = db.scratch().join("more.txt");
    std::fs::write(&input, "5000\n").unwrap();
    let plan = db.lines(&format!("explain copy numbers from '{}'", input.display())).join("\n");
    assert!(plan.contains("Write: public.numbers"), "{plan}");
    assert_eq!(db.lines("select count(*) from numbers"), ["4000"]);
    db.run("explain create table made as select * from numbers");
    assert_eq!(db.error("select * from made").state, SqlState::UNDEFINED_TABLE);
}

/// A table of 1 to 4000, in four files.
fn numbers() -> Db {
    let mut db = Db::new();
    db.run("create table numbers (v int)");
    for start in [0, 1000, 2000, 3000] {
        db.run(&format!("insert into numbers select {start} + v from generate_series(1, 1000) t(v)"));
    }
    db
}

fn ends_in_order_by(sql: &str) -> bool {
    sql.rsplit_once("order by").is_some_and(|(_, rest)| rest.matches('(').count() == rest.matches(')').count())
}

pub fn run_every_step_twice(db: &Db, sql: &str) -> Summary {
    let (warehouse, session, sql) = (db.warehouse.clone(), db.session.clone(), sql.to_owned());
    let run = async move {
        let base = warehouse.commit_number().await?;
        let request = Request { id: format!("after-{base}"), base: Some(base), sql };
        let plan = async |mut session: Session| warehouse.plan(&mut session, &request, &mut Collected::default()).await;
        let (first, second) = (plan(session.clone()).await?, plan(session.clone()).await?);
        let summary = finish(&warehouse, first).await?;
        assert_eq!(finish(&warehouse, second).await?.tag, summary.tag);
        assert!(matches!(plan(session).await?, Step::Done(late) if late.tag == summary.tag));
        assert_eq!(warehouse.commit_number().await?, base + 1);
        Result::<_>::Ok(summary)
    };
    block_on(run).unwrap()
}

/// Runs each task and each merge twice.
async fn finish(warehouse: &Warehouse, mut step: Step) -> Result<Summary> {
    loop {
        let (job, tasks) = match step {
            Step::Done(summary) => return Ok(summary),
            Step::Wave { job, tasks } => (job, tasks),
        };
        let early = join_all(tasks.iter().map(|each| warehouse.work(&each.task))).await;
        let late = join_all(tasks.iter().map(|each| warehouse.work(&each.task))).await;
        step = warehouse.merge(&mut Session::default(), &job, &early, &mut Collected::default()).await?;
        warehouse.merge(&mut Session::default(), &job, &late, &mut Collected::default()).await?;
    }
}
