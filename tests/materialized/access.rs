//! Who may read and refresh a view, and whose queries it answers.

use mayfly_catalog::SqlState;

use super::{shop, views_for};
use crate::harness::Db;

const TOTAL: &str = "select sum(units) as n from sales";

fn with_users() -> Db {
    let mut db = shop();
    db.run(&format!(
        "create user ann password disable; create user bob password disable; create materialized view v as {TOTAL}"
    ));
    db
}

#[track_caller]
fn denied(db: &mut Db, user: &str, statement: &str) {
    assert_eq!(
        db.error(&format!("set session authorization {user}; {statement}")).state,
        SqlState::INSUFFICIENT_PRIVILEGE
    );
    db.run("reset session authorization");
}

#[test]
fn a_rewritten_query_takes_the_privileges_of_its_tables_and_none_on_the_view() {
    let mut db = with_users();
    db.run("grant select on sales to ann; grant select on v to bob");
    denied(&mut db, "ann", "select * from v");
    denied(&mut db, "bob", TOTAL);
    denied(&mut db, "bob", "refresh materialized view v");
    assert_eq!(db.lines("set session authorization bob; select * from v"), ["16"]);
    assert_eq!(db.lines(&format!("set session authorization ann; {TOTAL}")), ["16"]);
    assert_eq!(views_for(&mut db, TOTAL), ["public.v"]);
}

#[test]
fn policies_hold_though_a_view_was_made_before_them() {
    let mut db = with_users();
    db.run(
        "grant select on sales to ann, bob; create rls policy few with (units int) using (units < 3);
            attach rls policy few on sales to ann; create masking policy one with (units int) using (1);
            attach masking policy one on sales (units) to bob",
    );
    assert_eq!(db.lines(&format!("set session authorization bob; {TOTAL}")), ["6"]);
    db.run("reset session authorization; alter table sales row level security on");
    assert_eq!(db.lines(&format!("set session authorization ann; {TOTAL}")), ["4"]);
    db.run("reset session authorization; create view through as select * from sales");
    for statement in ["refresh materialized view v", "create materialized view w as select * from through"] {
        assert!(db.error(statement).message.contains("has row or masking policies"), "{statement}");
    }
}

#[test]
fn a_view_is_refreshed_with_what_its_owner_may_read_now() {
    let mut db = with_users();
    db.run(&format!(
        "grant select (units) on sales to ann; set session authorization ann; create materialized view own as {TOTAL}"
    ));
    denied(&mut db, "ann", "create materialized view more as select day from sales");
    denied(&mut db, "ann", "create materialized view pg_automv.x as select 1 as n");
    db.run("revoke select (units) on sales from ann; insert into sales (units) values (1)");
    denied(&mut db, "admin", "refresh materialized view own");
    assert_eq!(db.lines("select * from own"), ["16"]);
}
