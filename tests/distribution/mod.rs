//! DISTKEY and DISTSTYLE: the buckets of files, and the plans that need no shuffle.

mod files;
mod joins;

use std::sync::Arc;

use itertools::Itertools;
use mayfly_catalog::{Catalog, DataFile, Store, Transaction};

use mayfly_warehouse::{Bucketing, Options, Sizing};

use crate::harness::{Db, block_on};

/// Buckets of 25 rows, where users get half a million: 100 rows make 4 buckets, 400 make 8, and 1,600 make 16. No join's
/// side is broadcast for its size.
fn db() -> Db {
    let sizing = Sizing { broadcast_bytes: 0, ..Sizing::default() };
    // Enough for 16 buckets on each core, whatever the machine.
    let memory_bytes = Some(1 << 40);
    Db::new().reopen(Options { memory_bytes, bucketing: Bucketing { least_rows: 25 }, sizing, ..Options::default() })
}

/// The numbers from `first` to `last`, as `n`.
fn numbers(first: i64, last: i64) -> String {
    format!("generate_series({first}, {last}) as g(n)")
}

fn files(db: &Db, table: &str) -> Vec<Arc<DataFile>> {
    let (location, table) = (db.warehouse.store().location().to_owned(), table.to_owned());
    block_on(async move {
        let catalog = Catalog::new(Store::open(&location).await.unwrap(), false);
        let mut transaction = Transaction::begin(catalog.snapshot().await.unwrap(), String::new());
        let found = transaction.all_tables().await.unwrap().into_iter().find(|it| it.name == table).unwrap();
        transaction.files(found.id).await.unwrap()
    })
}

/// How many files there are for each length of prefix, as in `1x0 4x2`.
fn buckets(db: &Db, table: &str) -> String {
    let counts = files(db, table).iter().counts_by(|file| file.bucket.map_or(0, |bucket| bucket.bits));
    counts.into_iter().sorted().map(|(bits, files)| format!("{files}x{bits}")).join(" ")
}

/// The shuffles in the query's plan, after checking that it gives the same rows fanned out as in one task.
#[track_caller]
fn shuffles(db: &mut Db, sql: &str, fanout: usize) -> usize {
    let whole = db.run(&format!("set fanout to 1; {sql}"));
    let plan = db.lines(&format!("set fanout to {fanout}; explain {sql}")).join("\n");
    let cut = db.run(sql);
    db.run("set fanout to 1");
    let (expected, found) = (whole.lines().into_iter().sorted(), cut.lines().into_iter().sorted());
    let difference = expected.zip_longest(found).find(|pair| pair.clone().both().is_none_or(|(a, b)| a != b));
    assert!(difference.is_none(), "{difference:?} with fanout {fanout} in {sql}\n{plan}");
    plan.matches("RepartitionExec").count()
}
