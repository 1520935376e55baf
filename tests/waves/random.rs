//! Random queries over skewed tables give the answer of one task, whatever the sizes and whichever tasks die.

use mayfly_catalog::SqlState;
use mayfly_warehouse::Sizing;
use rand::prelude::*;

use super::{EAGER, run_killing, sized, turns};
use crate::harness::Db;

const QUERIES: usize = 120;
/// The same keys in each of the types.
const KEYS: [&str; 5] = ["i", "b", "d", "s", "day"];

#[test]
fn any_sizes_and_splits_give_the_answer_of_one_task() {
    let seed = std::env::var("MAYFLY_TEST_SEED").map_or(6, |seed| seed.parse().unwrap());
    let random = &mut StdRng::seed_from_u64(seed);
    let mut whole = tables(random);
    let (mut gave_up, mut with_rows) = (0, 0);
    for _ in 0..QUERIES {
        let (sql, sizing) = (query(random), sizing(random));
        let fanout = *["auto", "auto", "2", "7"].choose(random).unwrap();
        let mut db = sized(&whole, sizing);
        db.run(&format!("set fanout to {fanout}"));
        let (mut dice, deadly_turns) = (StdRng::seed_from_u64(random.random()), random.random_range(0..3));
        let cut = run_killing(&db, &sql, move |task, waves| {
            // A task with one row group, or no rows, cannot be split for time. For memory it can still spill.
            let is_late = task.affinity.is_none() && task.bytes > 200 && dice.random();
            let dies = turns(task, waves) <= deadly_turns && dice.random_ratio(1, 3);
            dies.then_some(if is_late { SqlState::QUERY_CANCELED } else { SqlState::OUT_OF_MEMORY })
        });
        let mut lines = match cut.answer {
            Err(error) if error.message.ends_with("cannot be split)") => {
                gave_up += 1;
                continue;
            }
            answer => answer.unwrap_or_else(|error| panic!("{error}\nfanout {fanout}, {sizing:?}\n{sql}")).lines(),
        };
        let mut expected = whole.lines(&sql);
        if !sql.contains(" order by 1") {
            lines.sort();
            expected.sort();
        }
        with_rows += usize::from(!expected.is_empty());
        assert!(lines == expected, "{} rows for {}\nfanout {fanout}, {sizing:?}\n{sql}", lines.len(), expected.len());
    }
    assert!(gave_up < QUERIES / 3 && with_rows > QUERIES / 2, "{gave_up} gave up, and {with_rows} had rows");
}

/// Some keys need all the bytes of their types, and so do some values.
fn tables(random: &mut StdRng) -> Db {
    let mut db = Db::new();
    let mut id = 0;
    for (table, files, rows, hot_tenths) in [("big", 6, 100, 6), ("even", 4, 40, 0), ("small", 2, 8, 3)] {
        db.run(&format!("create table {table}_keys (id int, i int)"));
        db.run(&format!(
            "create table {table} (id int, i int, b bigint, d decimal(30, 2), s varchar(40), day date, v int)"
        ));
        for _ in 0..files {
            let mut row = |_| {
                id += 1;
                match random.random_range(0..10) {
                    tenth if tenth < hot_tenths => format!("({id}, 7)"),
                    9 => format!("({id}, null)"),
                    _ => format!("({id}, {})", random.random_range(-20..80)),
                }
            };
            let values = (0..rows).map(&mut row).collect::<Vec<_>>().join(", ");
            db.run(&format!(
                "truncate {table}_keys; insert into {table}_keys values {values};
                 insert into {table} select id, i, case when i > 75 then i * 99999999999 else i end,
                    case when i > 77 then i * 99999999999999999999.25 when i > 70 then i * 9999999999.5 else i end,
                    repeat('key', abs(i) % 7) || i, date '2031-01-01' + i, nullif(id % 13, 0) from {table}_keys"
            ));
        }
    }
    db
}

fn sizing(random: &mut StdRng) -> Sizing {
    let mut one_of = |sizes: &[u64]| *sizes.choose(random).unwrap();
    Sizing {
        task_bytes: one_of(&[700, 3000, 1 << 20]),
        held_bytes: one_of(&[400, 4000, 1 << 20]),
        broadcast_bytes: one_of(&[0, 0, 1 << 20]),
        inline_bytes: one_of(&[0, 1 << 20]),
        small_bytes: one_of(&[0, 2000]),
        filtered_bytes: one_of(&[0, 0, 1 << 20]),
        requests: one_of(&[4, 50_000]),
        object_bytes: one_of(&[2000, 1 << 20]),
        ..EAGER
    }
}

fn query(random: &mut StdRng) -> String {
    let key = *KEYS.choose(random).unwrap();
    let depth = random.random_range(1..3);
    let rows = relation(random, key, depth);
    match random.random_range(0..6) {
        0 => format!("select count(*), count(k), sum(v), count(distinct k) from {rows} r"),
        1 => format!("select k, v from {rows} r order by 1 desc, 2 limit {}", random.random_range(1..3000)),
        2 => format!("select v, count(*), count(distinct k), max(k) from {rows} r group by 1"),
        3 => format!("select k, v, count(*) from {rows} r group by rollup (k, v)"),
        _ => format!("select k, v from {rows} r"),
    }
}

/// It has the columns `k` and `v`.
fn relation(random: &mut StdRng, key: &str, depth: u32) -> String {
    if depth == 0 {
        let table = ["big", "even", "even", "small"].choose(random).unwrap();
        let filter = ["true", "id % 3 = 0", "id % 5 = 1", "i < 10", "i > 7", "id % 7 = 9"].choose(random).unwrap();
        return format!("(select {key} as k, v from {table} where {filter})");
    }
    let other_depth = random.random_range(0..depth);
    let mut sides = [relation(random, key, depth - 1), relation(random, key, other_depth)];
    sides.shuffle(random);
    let [a, b] = sides;
    // The hot key would otherwise give millions of rows.
    let on = match depth > 1 || random.random() {
        true => "a.k = b.k and a.v = b.v",
        false => *["a.k = b.k and a.v > b.v + 6", "a.k = b.k and a.v + 1 = b.v * 2"].choose(random).unwrap(),
    };
    let (side, not) = (["a", "b"].choose(random).unwrap(), ["", "not"].choose(random).unwrap());
    let kind = ["inner", "inner", "left", "right", "full"].choose(random).unwrap();
    match random.random_range(0..12) {
        0..4 => format!("(select {side}.k, (a.v + coalesce(b.v, 5)) % 13 as v from {a} a {kind} join {b} b on {on})"),
        4 => format!("(select k, v from {a} a where {not} exists (select 1 from {b} b where {on}))"),
        5 => format!("(select k, v from {a} a where v = 1 or k {not} in (select k from {b} b))"),
        6 => format!("(select k, v from {a} a where v < (select avg(v) from {b} b where a.k = b.k))"),
        7 => format!("(select k, v from {a} a where v < (select avg(v) from {b} b))"),
        8 => format!("(select k, v from {a} a {} select k, v from {b} b)", set_operation(random)),
        9 => format!(
            "(select a.k, b.v from {a} a {kind} join (select k, max(v) v from {b} b group by 1) b on a.k = b.k)"
        ),
        10 => format!("(select k, (rank() over (partition by k order by v))::int % 13 as v from {a} a)"),
        _ => format!("(with w as {a} select a.k, b.v from w a {kind} join (select distinct k, v from w) b on {on})"),
    }
}

fn set_operation(random: &mut StdRng) -> &'static str {
    ["union", "union all", "intersect", "except"].choose(random).unwrap()
}
