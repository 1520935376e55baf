//! Materialized views: their statements, their refreshes, and queries that are answered from them.

mod access;
mod property;
mod refresh;
mod rewriting;

use itertools::Itertools;

use crate::harness::Db;

const SHOP: &str = "
    create table items (id int not null, kind varchar(10), price decimal(8, 2));
    create table sales (item int, day date, units int, weight float8);
    insert into items values (1, 'tea', 2.50), (2, 'tea', 4.00), (3, 'cake', 3.25), (4, null, 1.00);
    insert into sales values (1, '2030-01-01', 2, 0.5), (1, '2030-01-02', 1, 0.25), (2, '2030-01-02', 5, null),
        (3, '2030-02-01', 1, 1.5), (4, '2030-02-01', null, 2), (null, '2030-02-02', 7, 4);";

fn shop() -> Db {
    let mut db = Db::new();
    db.run(SHOP);
    db
}

#[track_caller]
fn sorted(db: &mut Db, query: &str) -> Vec<String> {
    db.lines(query).into_iter().sorted().collect()
}

/// The rows of a query that no view has a part in.
#[track_caller]
fn plain(db: &mut Db, query: &str) -> Vec<String> {
    db.run("set mv_enable_aqmv_for_session to false");
    let rows = sorted(db, query);
    db.run("reset mv_enable_aqmv_for_session");
    rows
}

/// Refreshes a view, and says how.
#[track_caller]
fn refresh(db: &mut Db, view: &str) -> String {
    let summary = db.run(&format!("refresh materialized view {view}")).summary;
    assert_eq!(summary.tag, "REFRESH");
    summary.notices.concat().rsplit_once("\" ").unwrap().1.to_owned()
}

/// The views that EXPLAIN names.
#[track_caller]
pub fn views_for(db: &mut Db, query: &str) -> Vec<String> {
    let lines = db.lines(&format!("explain {query}"));
    lines.iter().filter_map(|line| Some(line.strip_prefix("Materialized view: ")?.split_once(',')?.0.into())).collect()
}
