//! Automatic views.

use chrono::{TimeDelta, Utc};
use mayfly_catalog::SqlState;
use mayfly_warehouse::{Clock, Options};

use super::{advice, ask, events, upkeep};
use crate::harness::Db;
use crate::materialized::views_for;

const REPORT: &str =
    "select kind as k, avg(amount), count(*) from events e where e.day <> # group by k order by sum(who)";

fn with_view(clock: &Clock) -> (Db, String) {
    let mut db = events().reopen(Options { clock: clock.clone(), ..Options::default() });
    db.run("alter table events alter sortkey none");
    ask(&mut db, REPORT, 3);
    let done = upkeep(&db);
    assert!(
        matches!(&done[..], [only] if only.starts_with("pg_automv.auto_mv_") && only.ends_with(" was created")),
        "{done:?}"
    );
    (db, done[0].replace(" was created", ""))
}

#[test]
fn a_repeated_grouping_gets_a_view_for_any_constant_which_goes_when_it_is_unused() {
    let clock = Clock::default();
    let (mut db, view) = with_view(&clock);
    let query = REPORT.replace('#', "77");
    db.run("delete from events where id = 5");
    assert_eq!(views_for(&mut db, &query), [view.as_str()]);
    assert_eq!((upkeep(&db), upkeep(&db)), (vec![format!("{view} was refreshed")], vec![]));
    let answer = db.run(&query);
    assert_eq!(answer.summary.stats.rows_scanned, 4036);
    assert_eq!(answer.rows, db.run(&format!("set mv_enable_aqmv_for_session to off; {query}")).rows);

    clock.set(Utc::now() + TimeDelta::days(6));
    assert_eq!(upkeep(&db), [""; 0]);
    clock.set(Utc::now() + TimeDelta::days(8));
    assert_eq!(upkeep(&db), [format!("{view} was dropped")]);
}

#[test]
fn one_that_is_rare_or_has_as_many_rows_as_its_table_gets_none() {
    let mut db = events();
    ask(&mut db, REPORT, 2);
    ask(&mut db, "select kind, sum(who) from events where amount <> # group by 1", 4);
    ask(&mut db, "select kind, count(distinct amount), sum(who) from events where day <> # group by 1", 4);
    assert!(advice(&mut db).iter().all(|line| !line.starts_with("materialized view")));
}

#[test]
fn it_stands_in_nobodys_way_and_shows_nothing_to_others() {
    let (mut db, view) = with_view(&Clock::default());
    for statement in
        ["drop table events", "alter table events drop column who", "alter table events alter column who type bigint"]
    {
        assert_eq!(db.lines(&format!("begin; {statement}; select count(*) from svv_mv_info")), ["0"]);
        db.run("rollback");
    }
    assert_eq!(db.error(&format!("create view v as select * from {view}")).state, SqlState::INSUFFICIENT_PRIVILEGE);
    db.run("create user ann password disable; grant usage for schemas in database dev to ann; grant select for tables in database dev to ann");
    assert_eq!(
        db.error(&format!("set session authorization ann; select * from {view}")).state,
        SqlState::INSUFFICIENT_PRIVILEGE
    );
    db.run("reset session authorization; alter table events row level security on");
    assert_eq!((upkeep(&db), upkeep(&db)), (vec![format!("{view} was dropped")], vec![]));
}

#[test]
fn it_keeps_no_file_that_its_table_has_let_go() {
    let (mut db, view) = with_view(&Clock::default());
    db.run("delete from events where id = 5");
    upkeep(&db);
    db.run("vacuum events to 100 percent");
    assert_eq!((upkeep(&db), upkeep(&db)), (vec![format!("{view} was refreshed")], vec![]));
    db.run("alter database dev set tuning budget 0; delete from events where id = 6");
    assert_eq!(upkeep(&db), [format!("{view} was dropped")]);
}

#[test]
fn none_is_made_that_would_meet_rows_which_its_query_guards_against() {
    let mut db = events();
    db.run("alter table events alter sortkey none");
    ask(&mut db, "select sum((amount + who + id) / kind) from events where kind between 1 and #", 4);
    assert_eq!(upkeep(&db), [""; 0]);
}
