//! Tables and views, where a test needs two sessions, files or generated SQL.

use itertools::Itertools;
use mayfly_catalog::{Catalog, SqlState, Transaction};
use mayfly_warehouse::Options;

use crate::harness::{Db, block_on};

fn two_sessions(script: &str) -> (Db, Db) {
    let mut first = Db::new();
    first.run(script);
    let second = first.reopen(Options::default());
    (first, second)
}

fn data_files(db: &Db) -> usize {
    let tables = db.location().join("data").read_dir().unwrap();
    let files = tables.flat_map(|table| table.unwrap().path().read_dir().unwrap());
    files.filter(|file| file.as_ref().unwrap().path().extension().is_some_and(|end| end == "parquet")).count()
}

#[test]
fn temporary_relations_belong_to_one_session() {
    let (mut a, mut b) = two_sessions("create table t as select 1 as v; create table kept (v int)");
    a.run("create view #w as select v from t; create temp table t as select 2 as v; create table #u as select 3 as v");
    assert_eq!(b.lines("select v from t"), ["1"]);
    assert_eq!(b.error("select v from #w").state, SqlState::UNDEFINED_TABLE);

    b.run("drop table t");
    assert_eq!(a.lines("select v from t"), ["2"]);
    assert!(a.error("select v from #w").message.contains("has been dropped"));

    assert_eq!(a.error("alter table #u append from kept").state, SqlState::FEATURE_NOT_SUPPORTED);
    a.run("alter table kept append from #u");
    std::fs::remove_dir_all(a.location().join("temp")).unwrap();
    assert_eq!(b.lines("select v from kept"), ["3"]);
}

#[test]
fn a_new_dependent_and_a_change_that_would_break_it_cannot_both_commit() {
    let dependents = ["create view w as select v from t", "create table child (v int references t (v))"];
    for (dependent, change) in itertools::iproduct!(dependents, ["drop table t", "alter table t drop column v"]) {
        for (open, other) in [(dependent, change), (change, dependent)] {
            let (mut a, mut b) = two_sessions("create table t (k int, v int)");
            a.run(&format!("begin; {open}"));
            b.run(other);
            assert_eq!(a.error("commit").state, SqlState::SERIALIZATION_FAILURE, "{open} against {other}");
        }
    }
}

#[test]
fn two_replacements_cannot_make_a_cycle_together() {
    let (mut a, mut b) = two_sessions("create view x as select 1 as v; create view y as select 2 as v");
    a.run("begin; create or replace view x as select v from y");
    b.run("create or replace view y as select v from x");
    assert_eq!(a.error("commit").state, SqlState::SERIALIZATION_FAILURE);
}

#[test]
fn a_change_that_depends_on_the_rows_conflicts_with_an_insert() {
    let insert = "insert into t values (null)";
    let changes = [
        "alter table t alter column v type bigint",
        "alter table t alter column v set not null",
        "alter table t add column w int not null",
        "alter table t add column w float default random()",
    ];
    let both_orders = changes.into_iter().flat_map(|change| [(change, insert), (insert, change)]);
    for (open, other) in both_orders.chain([("alter table u append from t", insert)]) {
        let (mut a, mut b) = two_sessions("create table t (v int); create table u (v int)");
        a.run(&format!("begin; {open}"));
        b.run(other);
        assert_eq!(a.error("commit").state, SqlState::SERIALIZATION_FAILURE, "{open} against {other}");
    }
}

#[test]
fn a_change_that_holds_for_any_rows_does_not_conflict_with_an_earlier_insert() {
    let (mut a, mut b) = two_sessions("create table t (v int); insert into t values (3), (2)");
    a.run(
        "begin; alter table t add column n int not null default 7, alter sortkey (v); create view w as select * from t",
    );
    b.run("insert into t values (1)");
    assert_eq!(a.lines("commit; select * from w order by v"), ["1|7", "2|7", "3|7"]);
}

#[test]
fn changes_that_files_can_bear_write_none() {
    let mut db = Db::new();
    db.run("create table t (a int, b varchar(2)); insert into t values (1, 'x'); create table u (b varchar(9), k int)");
    db.run(
        "alter table t add column c int default 1; alter table t alter b type varchar(9); alter table t rename a to k",
    );
    db.run("alter table t alter c set not null; alter table u append from t ignoreextra; alter table u add primary key (k)");
    assert_eq!((db.lines("select * from u"), data_files(&db)), (vec!["x|1".to_owned()], 1));
    assert_eq!(db.run("alter table u alter k type bigint").summary.tag, "ALTER TABLE");
    assert_eq!(data_files(&db), 2);
}

#[test]
fn racing_writers_never_share_an_identity_value() {
    let mut db = Db::new();
    db.run("create table t (id int identity(0, 2), n int); create table s as select n from generate_series(1, 50) n");
    db.run("insert into s select * from s");
    std::thread::scope(|scope| {
        for fanout in ["auto", "auto", "2", "2"] {
            let mut writer = db.reopen(Options::default());
            scope.spawn(move || {
                writer.run(&format!("set fanout to {fanout};{}", "insert into t (n) select n from s;".repeat(5)))
            });
        }
    });
    assert_eq!(db.lines("select count(*), count(distinct id), min(id), max(id) from t"), ["2000|2000|0|3998"]);
}

#[test]
fn copy_generates_identities_and_defaults_for_each_row() {
    for fanout in ["auto", "3"] {
        let mut db = Db::new();
        let (names, pairs) = (db.scratch().join("names.csv"), db.scratch().join("pairs.csv"));
        std::fs::write(&names, (0..9000).map(|n| format!("name{n}\n")).join("")).unwrap();
        std::fs::write(&pairs, "-5,x\n").unwrap();
        let (names, pairs) = (names.display(), pairs.display());
        db.run(&format!("set fanout to {fanout}; create table t (id int identity(1, 1), name varchar(9))"));
        db.run(&format!("copy t from '{names}' csv; copy t from '{pairs}' csv explicit_ids"));
        db.run("alter table t add column r float default random(), add column at timestamp default getdate()");
        db.run(&format!("copy t (name) from '{names}' csv"));
        let summary = "select count(distinct id), min(id), max(id), count(distinct r), count(at) from t";
        assert_eq!(db.lines(summary), ["18001|-5|18000|18001|18001"]);

        for wrong in [format!("(id, name) from '{pairs}' csv"), format!("(name) from '{names}' csv explicit_ids")] {
            assert_eq!(db.error(&format!("copy t {wrong}")).state, SqlState::GENERATED_ALWAYS);
        }
        db.run("create table #given (id bigint generated by default as identity(1, 1), name varchar(9))");
        db.run(&format!("copy #given from '{pairs}' csv; copy #given (name) from '{names}' csv"));
        assert_eq!(db.lines("select min(id), max(id) from #given"), ["-5|9000"]);
    }
}

#[test]
fn views_nest_up_to_a_limit() {
    let mut db = Db::new();
    db.run("create table v0 as select 0 as n; begin");
    (1..=100).for_each(|at| drop(db.run(&format!("create view v{at} as select n + 1 as n from v{}", at - 1))));
    assert_eq!(db.lines("commit; select n from v100"), ["100"]);
    assert_eq!(
        db.error("create view more as select * from v1 join v100 using (n)").state,
        SqlState::STATEMENT_TOO_COMPLEX
    );
    db.run("create view late as select * from public.v100 with no schema binding");
    assert_eq!(db.error("select * from late").state, SqlState::STATEMENT_TOO_COMPLEX);
    assert_eq!(db.error("drop table v0 cascade; select * from v100").state, SqlState::UNDEFINED_TABLE);
}

#[test]
fn views_that_double_at_each_level_are_refused_before_they_are_expanded() {
    let mut db = Db::new();
    db.run("create table v0 as select 1 as n; begin");
    for at in 1..=60 {
        let below = format!("select n from public.v{}", at - 1);
        db.run(&format!("create view v{at} as {below} union all {below} with no schema binding"));
    }
    assert_eq!(db.lines("commit; select sum(n) from v5"), ["32"]);
    assert_eq!(db.error("select sum(n) from v60").state, SqlState::STATEMENT_TOO_COMPLEX);
}

#[test]
fn a_schema_and_the_database_keep_their_comments() {
    let mut db = Db::new();
    db.run("comment on schema public is 'old'; comment on database dev is 'whole'; comment on schema public is 'part'");
    let catalog = Catalog::new(db.warehouse.store().clone(), false);
    let (schema, database) = block_on(async move {
        let mut reader = Transaction::begin(catalog.snapshot().await.unwrap(), "reader".into());
        let public = reader.schema("public").await.unwrap().unwrap();
        (reader.comments(public).await.unwrap(), reader.comments(Default::default()).await.unwrap())
    });
    assert_eq!((schema[&0].as_str(), database[&0].as_str()), ("part", "whole"));
}

#[test]
fn what_the_catalog_keeps_has_limits() {
    let mut db = Db::new();
    let keys = "unique (k), ".repeat(1601);
    for sql in [
        format!("create view w as select '{}' as v", "x".repeat(1 << 20)),
        format!("comment on schema public is '{}'", "x".repeat(65_536)),
        format!("create table t ({keys} k int)"),
    ] {
        assert_eq!(db.error(&sql).state, SqlState::PROGRAM_LIMIT_EXCEEDED, "{sql:.40}");
    }
    db.run(&format!("create table wide ({})", (0..1600).map(|at| format!("c{at} int")).join(", ")));
    assert_eq!(db.error("alter table wide add column more int").state, SqlState::TOO_MANY_COLUMNS);
    assert_eq!(db.error("create view w as select *, 1 as more from wide").state, SqlState::TOO_MANY_COLUMNS);
}

#[test]
fn what_show_prints_creates_the_same_table() {
    let mut db = Db::new();
    db.run(
        r#"create schema "odd schema"; set search_path to "odd schema";
        create table parent (id int primary key);
        create table "a ""table""" (
            id bigint identity(-1, 2) encode az64, given smallint generated by default as identity, "select" char(5) default 'a\\b''',
            "é" decimal(9, 2) default -1.5 not null, at timetz, day timestamptz default sysdate, raw_bytes varbyte(5) unique,
            r real references parent, f float default (1 + 2) * random(), b bool default (1 is null), primary key (id, given)
        ) distkey ("select") interleaved sortkey (day, id);
        comment on column "a ""table""".id is 'two\nlines; and a '' quote'"#,
    );
    let show = r#"show table "a ""table""""#;
    let script = db.lines(show);
    db.run(r#"drop table "a ""table""""#);
    db.run(&script[0]);
    assert_eq!(db.lines(show), script);
}

#[test]
fn what_show_prints_creates_a_view_with_the_same_rows() {
    let queries = [
        "select * from t",
        "select t.a, public.t.b from t where c <> 'x''\\\\' -- a remark",
        "select count(*) as n from\"t\"x, t",
        "select z from t q (x, y, z)",
        "select a + 1 as d, d + 1 as e from t",
        "with u as (select b from t)\nselect *\n  from u natural join (select 2 as b) two where b is distinct from 1",
        "select a from t natural join (select 1 as a, 0 as d) one",
    ];
    let changes = [
        "alter table t rename to u",
        "alter table t add column d int default 50",
        "alter table t rename a to swap; alter table t rename b to a; alter table t rename swap to b",
        "alter table t rename c to \"order\"; alter table t rename to \"from\"",
    ];
    for change in changes {
        let mut db = Db::new();
        db.run("create table t (a int, b int, c varchar(3), unused int); insert into t values (1, 2, 'c', 4)");
        queries.iter().enumerate().for_each(|(at, query)| drop(db.run(&format!("create view w{at} as {query}"))));
        let read = |db: &mut Db, at: usize| {
            let answer = db.run(&format!("select * from w{at}"));
            (answer.rows, answer.summary.columns)
        };
        let before = (0..queries.len()).map(|at| read(&mut db, at)).collect_vec();
        db.run(change);
        for (at, expected) in before.into_iter().enumerate() {
            assert_eq!(read(&mut db, at), expected, "{} after {change}", queries[at]);
            let script = db.lines(&format!("show view w{at}")).remove(0);
            db.run(&format!("drop view w{at}; {script}"));
            assert_eq!(read(&mut db, at), expected, "{script}");
        }
    }
}
