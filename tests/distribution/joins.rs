//! Plans that are cut with no shuffle give the rows that one task does.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{db, numbers, shuffles};
use crate::harness::Db;

#[test]
fn joins_groups_and_windows_on_the_key_need_no_shuffle() {
    let mut db = tables();
    let cases = [
        ("select a.v, b.v from a join b on a.k = b.k", 0),
        ("select a.v, b.v from a join b on a.v % 2 = b.v % 2 and a.k = b.k and a.v < b.v", 0),
        ("select a.v, b.v from a full join b on a.k = b.k", 0),
        ("select a.v, b.v, c.v from a left join b on a.k = b.k left join c on a.k = c.k", 0),
        ("select k, count(*), count(distinct v) from a group by k", 0),
        ("select a.k, sum(b.v) from a join b on a.k = b.k group by a.k", 0),
        ("select v from a where exists (select * from b where b.k = a.k and b.v > 9)", 0),
        ("select v from a where v > (select avg(v) from b where b.k = a.k)", 0),
        ("select v, rank() over (partition by k order by v) from a", 0),
        ("select a.k, count(*) from a join everywhere e on a.v = e.v group by a.k", 0),
        // The NULLs that a join pads with are in every partition.
        ("select b.k, count(*) from a left join b on a.k = b.k group by b.k", 1),
        ("select a.k, count(*) from a full join b on a.k = b.k group by a.k", 1),
        ("select a.v, b.v from a join b on a.k = b.v", 2),
        ("select a.v, b.v from a join b on a.k = b.k + 1", 2),
        ("select a.v, e.v from a join even e on a.k = e.k", 2),
        // The first join's rows are shuffled to meet the other table's.
        ("select a.v, b.v, e.v from a left join c b on a.k = b.k left join even e on a.k = e.k and b.v < e.v", 2),
        ("select k, v % 2, count(*) from a group by rollup (k, v % 2)", 1),
    ];
    let found: Vec<_> = cases.iter().map(|(sql, _)| (*sql, shuffles(&mut db, sql, 4))).collect();
    assert_eq!(found, cases);
}

#[test]
fn explain_and_the_counts_say_what_is_read() {
    let mut db = tables();
    let sql = "select count(*) from c x join c y on x.k = y.k";
    let (whole, plan) = (db.run(sql).summary.stats, db.lines(&format!("set fanout to 4; explain {sql}")).join("\n"));
    assert_eq!(plan.lines().filter(|line| line.ends_with("Colocated: by k, partitions=4")).count(), 2, "{plan}");
    let cut = db.run(sql).summary.stats;
    assert_eq!((cut.waves, cut.tasks, cut.files_scanned, cut.rows_scanned), (1, 4, 16, whole.rows_scanned));

    // Each task reads the one row on each side, and one task keeps it.
    db.run("insert into c values (5000, 0)");
    assert!(db.lines(&format!("explain {sql}")).join("\n").contains("partitions=4, shares files"));
    assert_eq!(
        (shuffles(&mut db, sql, 4), db.run(&format!("set fanout to 4; {sql}")).summary.stats.files_scanned),
        (0, 18)
    );
    assert!(!db.lines(&format!("set fanout to 1; explain {sql}")).join("\n").contains("Colocated"));
}

#[test]
fn a_partition_reads_only_the_files_that_its_own_build_side_can_match() {
    let mut db = tables();
    db.run(&format!("create table wide distkey (n) as select n from {}", numbers(0, 1599)));
    let sql = "select n from c join wide on k = n where v = 10";
    assert_eq!(shuffles(&mut db, sql, 4), 0);
    // Three of the four partitions have no keys.
    let answer = db.run(&format!("set fanout to 4; {sql}"));
    assert!(answer.lines() == ["70"] && answer.summary.stats.rows_scanned < 500 + 800, "{answer:?}");
}

#[test]
fn a_table_with_diststyle_all_is_broadcast() {
    let mut db = tables();
    let cases = [
        ("select x.k, e.k from even x join everywhere e on x.v = e.v", 0),
        ("select x.k, e.k from even x left join everywhere e on x.v = e.v and e.k > 3", 0),
        ("select x.k, e.k from (select * from even where v < 9) x left join everywhere e on x.v = e.v", 0),
        // No task could tell which of its rows have no match.
        ("select x.k, e.k from even x right join everywhere e on x.v = e.v", 2),
    ];
    let found: Vec<_> = cases.iter().map(|(sql, _)| (*sql, shuffles(&mut db, sql, 4))).collect();
    assert_eq!(found, cases);
}

#[test]
fn keys_of_different_types_meet_where_they_are_equal() {
    let mut db = db();
    let (half, text) = ("n / 2.0", "'Ké' || n || repeat(' ', (n % 3)::int)");
    let insensitive = "varchar(12) collate case_insensitive";
    let day = "'2020-01-01'::date + n::int";
    let pairs = [
        (("smallint", "n"), ("bigint", "n"), true),
        (("int", "n"), ("decimal(12, 2)", half), true),
        (("decimal(9, 1)", half), ("decimal(20, 4)", "n / 4.0"), true),
        (("char(12)", "'K' || n"), ("varchar(12)", "'K' || n || repeat(' ', (n % 3)::int)"), true),
        ((insensitive, text), (insensitive, "chr(8490) || 'É' || n"), true),
        (
            ("real", "case when n = 1 then 'NaN'::real else -(n / 2.0)::real end"),
            ("float8", "case when n = 1 then 'NaN'::float8 else 0 - n / 4.0 end"),
            true,
        ),
        (("date", day), ("date", day), true),
        (("boolean", "n % 97 = 0"), ("boolean", "n % 89 > 0"), true),
        (("varbyte(9)", "(n::text || repeat(' ', (n % 2)::int))::varbyte"), ("varbyte(9)", "n::text::varbyte"), true),
        (("date", day), ("timestamp", day), false),
        (("int", "n"), ("float8", "n"), false),
        (("int", "n"), ("varchar(9)", "n"), false),
    ];
    for (left, right, is_colocated) in pairs {
        for ((declared, value), name, rows) in [(left, "l", 120), (right, "r", 420)] {
            db.run(&format!(
                "drop table if exists {name}; create table {name} (k {declared} distkey, v int);
                 insert into {name} select {value}, n from {}; insert into {name} values (null, -1)",
                numbers(0, rows)
            ));
        }
        let sql = "select l.v, r.v from l full join r on l.k = r.k";
        assert_eq!(shuffles(&mut db, sql, 5) == 0, is_colocated, "{left:?} {right:?}");
        assert!(db.lines("select count(*) from l join r on l.k = r.k")[0].parse::<u32>().unwrap() > 50, "{left:?}");
        assert_eq!(shuffles(&mut db, "select count(*), sum(v) from r group by k", 3), 0, "{right:?}");
    }
}

#[test]
fn random_queries_give_the_same_rows_in_one_task_and_fanned_out() {
    let (mut db, mut dice) = (tables(), SmallRng::seed_from_u64(7));
    let mut colocated = 0;
    for _ in 0..80 {
        let (sql, fanout) = (relation(&mut dice, 3), *[2, 3, 4, 7].choose(&mut dice).unwrap());
        shuffles(&mut db, &sql, fanout);
        colocated +=
            usize::from(db.lines(&format!("set fanout to {fanout}; explain {sql}")).concat().contains("Colocated"));
    }
    assert!(colocated > 30, "{colocated}");
}

/// A query with the columns `k` and `v`.
fn relation(dice: &mut SmallRng, depth: u32) -> String {
    let mut pick = |choices: &[&'static str]| *choices.choose(dice).unwrap();
    let (table, kind) =
        (pick(&["a", "a", "b", "b", "c", "c", "even", "everywhere"]), pick(&["", "", "left", "right", "full"]));
    let on = pick(&[
        "x.k = y.k",
        "x.k = y.k",
        "x.k = y.k",
        "x.k = y.k and x.v <> y.v",
        "x.k is not distinct from y.k",
        "x.k = y.v",
    ]);
    let (key, not) = (pick(&["x.k", "y.k"]), pick(&["", "not"]));
    if depth == 0 {
        return format!("select k, v from {table}");
    }
    let depths = (dice.random_range(0..depth), dice.random_range(0..depth));
    let (x, y) = (relation(dice, depths.0.max(depth / 2)), relation(dice, depths.1));
    match dice.random_range(0..11) {
        0..4 => format!(
            "select {key} as k, nvl(x.v, 0) + nvl(y.v, 0) as v from ({x}) x {kind} join ({y}) y on {on} where nvl(x.v, y.v) % 3 > 0"
        ),
        4 => format!("select k, sum(v) % 1000 as v from ({x}) x group by k"),
        5 => format!("select distinct k, v % 3 as v from ({x}) x"),
        6 => format!("select k, v from ({x}) x where {not} exists (select * from ({y}) y where {on})"),
        7 => format!("select k, v from ({x}) x where k {not} in (select k from ({y}) y where v % 4 = 1)"),
        8 => format!("select k, rank() over (partition by k order by v) as v from ({x}) x"),
        9 => format!(
            "select k, count(*) as v from (select k from ({x}) x group by k union all select k from ({y}) y group by k) u group by k"
        ),
        _ => format!("select k, v from (select k, v from ({x}) x order by v, k limit 300) x"),
    }
}

/// `a` and `b` have loads of several sizes, NULL keys and deleted rows. `c` is one load.
fn tables() -> Db {
    let mut db = db();
    db.run(
        "create table a (k int distkey, v int) sortkey (v); create table b (v int, k bigint distkey);
         create table c (k int distkey, v int); create table even (k int, v int) diststyle even;
         create table everywhere (k int, v int) diststyle all",
    );
    let loads = [
        ("a", 0, 449),
        ("a", 450, 509),
        ("a", 510, 519),
        ("b", 100, 219),
        ("b", 220, 229),
        ("b", 230, 299),
        ("c", 0, 499),
        ("even", 0, 199),
        ("even", 200, 399),
        ("everywhere", 0, 99),
    ];
    for (table, first, last) in loads {
        let key = "case when n % 101 > 0 then n * 7 % 331 end";
        db.run(&format!("insert into {table} (k, v) select {key}, n from {}", numbers(first, last)));
    }
    db.run("delete a where v % 13 = 1; delete b where v % 17 = 1");
    db
}
