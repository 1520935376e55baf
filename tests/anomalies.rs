//! One test for each anomaly that a serializable database must not show, in one task and fanned out.

use mayfly_catalog::SqlState;

use crate::harness::Db;

/// Runs `test` with two sessions on two accounts of 100 each, in a file each.
fn with_two_sessions(test: impl Fn(&mut Db, &mut Db)) {
    for fanout in [1, 3] {
        let mut a = Db::new().caching();
        a.run("create table accounts (id int, balance int); create table audit (total bigint)");
        a.run("insert into accounts values (1, 100); insert into accounts values (2, 100)");
        let mut b = a.other().caching();
        a.run(&format!("set fanout to {fanout}"));
        b.run(&format!("set fanout to {fanout}"));
        test(&mut a, &mut b);
    }
}

fn balances(db: &mut Db) -> Vec<String> {
    db.lines("select balance from accounts order by id")
}

#[track_caller]
fn cannot_commit(db: &mut Db) {
    let error = db.error("commit");
    assert_eq!(error.state, SqlState::SERIALIZATION_FAILURE, "{error}");
    assert_eq!(db.session.transaction(), None);
}

#[test]
fn dirty_read() {
    with_two_sessions(|a, b| {
        a.run("begin; update accounts set balance = 0; insert into accounts values (3, 5); create table new (v int)");
        assert_eq!(balances(a), ["0", "0", "5"]);
        assert_eq!(balances(b), ["100", "100"]);
        assert_eq!(b.error("select * from new").state, SqlState::UNDEFINED_TABLE);
        a.run("rollback");
        assert_eq!(balances(a), ["100", "100"]);
    });
}

#[test]
fn dirty_write() {
    with_two_sessions(|a, b| {
        a.run("begin; update accounts set balance = 1 where id = 1");
        b.run("begin; update accounts set balance = 2 where id = 2; update accounts set balance = 2 where id = 1");
        a.run("update accounts set balance = 1 where id = 2; commit");
        cannot_commit(b);
        assert_eq!(balances(b), ["1", "1"]);
    });
}

#[test]
fn lost_update() {
    with_two_sessions(|a, b| {
        a.run("begin; update accounts set balance = balance + 10 where id = 1");
        b.run("begin; update accounts set balance = balance + 20 where id = 1");
        a.run("commit");
        cannot_commit(b);
        assert_eq!(balances(b), ["110", "100"]);
    });
}

#[test]
fn read_skew() {
    with_two_sessions(|a, b| {
        assert_eq!(a.lines("begin; select balance from accounts where id = 1"), ["100"]);
        b.run("begin; update accounts set balance = balance + 50 * (3 - 2 * id); insert into audit values (1); commit");
        // Enough commits for the one that `a` reads to leave `head`.
        (0..40).for_each(|round| drop(b.run(&format!("create schema s{round}"))));
        b.run("vacuum accounts");
        assert_eq!(a.lines("select balance, (select count(*) from audit) from accounts where id = 2"), ["100|0"]);
        // It wrote nothing, so it simply came first.
        assert_eq!(a.run("commit").summary.tag, "COMMIT");
        assert_eq!(balances(a), ["150", "50"]);
    });
}

#[test]
fn write_skew() {
    with_two_sessions(|a, b| {
        let withdraw = |id| {
            format!(
                "begin; update accounts set balance = balance - 200 where id = {id} and 200 <= (select sum(balance) from accounts)"
            )
        };
        a.run(&withdraw(1));
        b.run(&withdraw(2));
        a.run("commit");
        cannot_commit(b);
        assert_eq!(balances(b), ["-100", "100"]);
    });
}

#[test]
fn write_skew_across_tables() {
    with_two_sessions(|a, b| {
        a.run("begin; insert into audit select sum(balance) from accounts");
        b.run("begin; insert into accounts select 3, count(*) from audit");
        b.run("commit");
        cannot_commit(a);
    });
}

#[test]
fn phantom() {
    with_two_sessions(|a, b| {
        // The filter prunes every file, and the read still counts.
        let claim = "begin; insert into accounts select 7, 0 where not exists (select 1 from accounts where id = 7)";
        a.run(claim);
        b.run(&format!("{claim}; commit"));
        assert_eq!(a.lines("select count(*) from accounts where id = 7"), ["1"]);
        cannot_commit(a);
        assert_eq!(a.lines("select count(*) from accounts where id = 7"), ["1"]);
    });
}

#[test]
fn phantom_in_an_empty_table_and_through_a_view() {
    with_two_sessions(|a, b| {
        a.run("create view totals as select * from audit; begin; select * from totals; insert into accounts values (3, 0)");
        b.run("insert into audit values (200)");
        cannot_commit(a);
    });
}

#[test]
fn ddl_against_dml() {
    let writes =
        ["insert into accounts values (3, 3)", "update accounts set balance = 3", "delete from accounts where id = 1"];
    let definitions = [
        "drop table accounts",
        "alter table accounts rename to old; create table accounts (id int, balance int)",
        "alter table accounts add column owner varchar(9) default 'nobody'",
        "alter table accounts drop column balance",
        "alter table accounts alter column balance type bigint",
    ];
    for (write, definition) in writes.iter().flat_map(|write| definitions.map(|it| (write, it))) {
        with_two_sessions(|a, b| {
            a.run(&format!("begin; {write}"));
            b.run(definition);
            cannot_commit(a);
        });
    }
}

#[test]
fn dml_against_ddl() {
    with_two_sessions(|a, b| {
        // The new row has no value for the new column, and gets its default.
        a.run("begin; alter table accounts add column owner varchar(9) default 'nobody'");
        b.run("insert into accounts values (3, 3)");
        assert_eq!(a.lines("commit; select owner from accounts where id = 3"), ["nobody"]);

        // The rewrite has not seen the new row.
        a.run("begin; alter table accounts alter column balance type bigint");
        b.run("insert into accounts values (4, 4)");
        cannot_commit(a);

        a.run("begin; create table rebuilt as select * from accounts; drop table accounts");
        a.run("alter table rebuilt rename to accounts");
        b.run("insert into accounts values (5, 5)");
        cannot_commit(a);
        assert_eq!(balances(a), ["100", "100", "3", "4", "5"]);
    });
}

#[test]
fn ddl_against_ddl() {
    let pairs = [
        ("create table t (v int)", "create view t as select 1 as v"),
        ("drop table accounts", "create view v as select id from accounts"),
        ("alter table accounts drop column id", "create view v as select id from accounts"),
        ("drop schema s", "create table s.t (v int)"),
        ("alter schema s rename to r", "create table s.t (v int)"),
        ("alter table accounts rename to t", "alter table audit rename to t"),
    ];
    for (first, second) in pairs.into_iter().flat_map(|(one, other)| [(one, other), (other, one)]) {
        let mut a = Db::new().caching();
        a.run("create table accounts (id int, balance int); create table audit (total bigint); create schema s");
        a.run(&format!("begin; {first}"));
        a.other().run(second);
        cannot_commit(&mut a);
    }
}

#[test]
fn a_delete_and_a_vacuum_never_bring_rows_back() {
    with_two_sessions(|a, b| {
        a.run("begin; delete from accounts where id = 1");
        b.run("vacuum accounts");
        cannot_commit(a);
        assert_eq!(a.lines("delete from accounts where id = 1; select id from accounts"), ["2"]);
    });
}

#[test]
fn what_commutes_does_not_conflict() {
    with_two_sessions(|a, b| {
        a.run("begin; insert into accounts values (3, 3); create view v1 as select id from accounts");
        b.run("begin; insert into accounts values (4, 4); create view v2 as select id from accounts; commit");
        b.run("delete from accounts where id = 1; comment on table accounts is 'money'");
        a.run("commit");

        a.run("begin; insert into audit select sum(balance) from accounts");
        let before = b.version();
        b.run("vacuum accounts");
        assert!(b.version() > before);
        assert_eq!(a.lines("commit; select total from audit"), ["107"]);
    });
}

#[test]
fn going_back_to_a_savepoint_forgets_no_read() {
    with_two_sessions(|a, b| {
        a.run("begin; savepoint s; select sum(balance) from accounts");
        a.error("select 1 / 0");
        a.run("rollback to s; insert into audit values (200)");
        b.run("update accounts set balance = 0");
        assert_eq!(balances(a), ["100", "100"]);
        cannot_commit(a);

        a.run("begin; savepoint s; select sum(balance) from accounts; rollback to s; insert into audit values (0)");
        b.run("update accounts set balance = 1");
        cannot_commit(a);
    });
}

#[test]
fn a_dependent_view_that_is_dropped_meanwhile_is_no_conflict() {
    const VIEWS: &str = "create view v as select id, total from accounts, audit; create view w as select id from v";
    for change in ["drop table accounts cascade", "alter table accounts drop column balance"] {
        with_two_sessions(|a, b| {
            a.run(&format!("{VIEWS}; begin; {change}"));
            b.run("drop table audit cascade");
            assert_eq!(a.lines("commit; select count(*) from pg_views where schemaname = 'public'"), ["0"]);
        });
    }
    // These leave something that the drop has not seen.
    let others = [
        "drop view w; create view w as select 1 as id",
        "create or replace view w as select 1 as id",
        "alter view w rename to x",
        "create view x as select id from w",
    ];
    for other in others {
        with_two_sessions(|a, b| {
            a.run(&format!("{VIEWS}; begin; drop table accounts cascade"));
            b.run(other);
            cannot_commit(a);
        });
    }
}

#[test]
fn the_system_tables_keep_to_the_snapshot_and_cause_no_conflict() {
    const LOOK: &str =
        "select (select count(*) from svv_columns where table_schema = 'public'), sum(tbl_rows) from svv_table_info";
    with_two_sessions(|a, b| {
        assert_eq!(a.lines(&format!("begin; {LOOK}")), ["3|2"]);
        b.run(
            "create table new (v int); insert into accounts values (3, 3); alter table accounts add column extra int",
        );
        assert_eq!(a.lines(LOOK), ["3|2"]);
        assert_eq!(a.lines(&format!("insert into audit values (1); commit; {LOOK}")), ["5|4"]);
    });
}
