//! The order of joins, the joins themselves, and what scans leave out for them.

mod model;
mod plans;
mod scans;

use mayfly_warehouse::Options;
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::harness::Db;

const SEEDS: u64 = 4;
const QUERIES_PER_SEED: usize = 40;

#[test]
fn random_joins_give_the_rows_of_nested_loops() {
    // MAYFLY_TEST_SEED=N tries other tables and queries.
    let first = std::env::var("MAYFLY_TEST_SEED").map_or(0, |seed| seed.parse().unwrap()) * SEEDS;
    let mut with_rows = 0;
    for seed in first..first + SEEDS {
        let mut random = StdRng::seed_from_u64(seed);
        let (mut db, tables) = (Db::new(), model::Tables::random(&mut random));
        db.run(&tables.script());
        // Its batches are small, so that a row's pairs span several.
        let mut small = db.reopen(Options { memory_bytes: Some(64 << 20), ..Options::default() });
        for number in 0..QUERIES_PER_SEED {
            let (sql, expected) = tables.random_query(&mut random);
            let (db, settings) = match number % 8 {
                0 => (&mut db, "set fanout to 3; set enable_fused_scan to on"),
                1 => (&mut db, "set fanout to 1; set enable_fused_scan to off"),
                _ => (&mut small, "set fanout to 1"),
            };
            let answer = db.try_run(&format!("{settings}; {sql}"));
            let mut actual = answer.unwrap_or_else(|error| panic!("seed {seed}: {sql}\n{error}")).lines();
            actual.sort();
            assert!(actual == expected, "seed {seed}, {settings}: {sql}\n{} rows for {}", actual.len(), expected.len());
            with_rows += usize::from(!expected.is_empty());
        }
    }
    assert!(2 * with_rows > SEEDS as usize * QUERIES_PER_SEED, "only {with_rows} queries had rows");
}
