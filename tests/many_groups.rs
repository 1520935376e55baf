//! GROUP BY integers above a join, where no fused scan takes it, against a model.

use std::collections::BTreeMap;

use mayfly_warehouse::Options;

use crate::harness::Db;

const ROWS: i64 = 300_000;

type Key = fn(i64) -> Vec<Option<i64>>;

const KEYS: [(&str, Key); 7] = [
    ("n / 3", |n| vec![Some(n / 3)]),
    ("-n / 2", |n| vec![Some(-n / 2)]),
    ("n * 7919 % 50021", |n| vec![Some(n * 7919 % 50021)]),
    ("n * 1000003", |n| vec![Some(n * 1_000_003)]),
    ("case n % 3 when 0 then -9223372036854775807 - 1 + n % 5 else 9223372036854775807 - n % 5 end", |n| {
        vec![Some(if n % 3 == 0 { i64::MIN + n % 5 } else { i64::MAX - n % 5 })]
    }),
    ("case when n < 200000 or n % 7 > 0 then n % 1000 end", |n| vec![(n < 200_000 || n % 7 > 0).then_some(n % 1000)]),
    ("nullif(n % 3, 1), nullif(n % 4, 2), n / 24, n % 2", |n| {
        vec![Some(n % 3).filter(|it| *it != 1), Some(n % 4).filter(|it| *it != 2), Some(n / 24), Some(n % 2)]
    }),
];

#[test]
fn groups_are_right_whatever_the_spread_of_their_keys_and_the_memory() {
    let mut db = Db::new();
    db.run(&format!(
        "create table numbers as select n::bigint n from generate_series(1, {ROWS}) g(n);
         create table parities as select 0 parity union all select 1"
    ));
    let mut small = db.reopen(Options { memory_bytes: Some(24 << 20), ..Options::default() });
    for (keys, key_of) in KEYS {
        let mut groups = BTreeMap::<_, [i64; 3]>::new();
        for n in 1..=ROWS {
            let [count, odd, most] = groups.entry(key_of(n)).or_default();
            (*count, *odd, *most) = (*count + 1, *odd + n % 2 * n, n);
        }
        let line = |(key, totals): (Vec<Option<i64>>, [i64; 3])| {
            let cells = key.into_iter().chain(totals.map(Some));
            cells.map(|cell| cell.map_or("NULL".into(), |it| it.to_string())).collect::<Vec<_>>().join("|")
        };
        let mut expected: Vec<String> = groups.into_iter().map(line).collect();
        expected.sort();
        for db in [&mut db, &mut small] {
            let mut actual = db.lines(&format!(
                "select {keys}, count(*), coalesce(sum(n) filter (where parity = 1), 0), max(n)
                 from numbers join parities on parity = n % 2 group by all"
            ));
            actual.sort();
            assert!(actual == expected, "{keys}: {} groups for {}", actual.len(), expected.len());
        }
    }
}
