//! Reading everything back over a bucket that has no faults. A deleted object never returns, so it is enough to read
//! each commit at the last moment that it is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::bucket::{Faults, Objects};
use super::oracle::{Model, Tables};
use super::steps::{TABLES, find, rows_of};
use super::{DAY, Shared};
use crate::{Catalog, Point, Result, Transaction};

pub(super) async fn finish(shared: &Arc<Shared>) {
    let catalog = shared.open(Faults::default());
    let inventory = catalog.check().await.unwrap();
    assert_eq!(inventory.problems, []);

    // With no history, nothing may be left but what the newest commit and its snapshots need.
    let mut transaction = Transaction::begin(inventory.snapshot, "last".into());
    transaction.set_retention(Some(Duration::ZERO));
    catalog.commit(transaction.changes(), "last").await.unwrap();
    for _ in 0..2 {
        tokio::time::sleep(2 * DAY).await;
        catalog.collect_garbage().await.unwrap();
    }
    let inventory = catalog.check().await.unwrap();
    assert_eq!(inventory.problems, []);
    let live: BTreeSet<&str> = inventory.files.iter().flat_map(|(_, file)| file.objects()).collect();
    let objects = shared.objects.lock().clone();
    assert_eq!(
        objects.keys().map(String::as_str).filter(|key| key.starts_with("data/")).collect::<BTreeSet<_>>(),
        live
    );
    let metadata = objects.keys().filter(|key| !key.starts_with("data/") && !key.starts_with("control/"));
    assert_eq!(metadata.count() as u64, inventory.objects, "metadata is left over");

    let (oldest, newest) = (inventory.snapshot.oldest_kept(), inventory.snapshot.number());
    assert_eq!(oldest, newest);
    let mut audits = std::mem::take(&mut shared.oracle.lock().audits);
    audits.push((objects, oldest..newest + 1));
    for (objects, numbers) in audits {
        audit(shared, objects, numbers).await;
    }
}

pub(super) async fn tables_in(transaction: &mut Transaction) -> Result<Tables> {
    let mut tables = Tables::new();
    for name in TABLES {
        if let Some(table) = find(transaction, name).await? {
            let files = transaction.files(table.id).await?;
            tables.insert(name.into(), rows_of(transaction.snapshot().catalog().store(), &files).await?);
        }
    }
    Ok(tables)
}

async fn audit(shared: &Shared, objects: Objects, numbers: Range<u64>) {
    let copy = Arc::new(Shared { objects: Mutex::new(objects), oracle: Mutex::default() });
    let catalog = copy.open(Faults::default());
    let mut snapshots = BTreeMap::new();
    for number in numbers {
        let found = model_at(&catalog, number, &mut snapshots).await;
        assert_eq!(found.as_ref(), Ok(shared.oracle.lock().model(number)), "at commit {number}");
    }
}

/// `snapshots` has those that were read already, by their directories.
async fn model_at(catalog: &Catalog, number: u64, snapshots: &mut BTreeMap<String, Tables>) -> Result<Model> {
    let mut newest = Transaction::begin(catalog.snapshot().await?, String::new());
    let mut past = newest.as_of(&Point::Commit(number)).await?;
    let by_time = newest.as_of(&Point::Time(past.snapshot().state().moment.time)).await?;
    assert_eq!(by_time.snapshot().number(), number);
    let mut model = Model { tables: tables_in(&mut past).await?, ..Model::default() };
    for (name, named) in past.named_snapshots().await? {
        if !snapshots.contains_key(&named.directory.key) {
            let tables = tables_in(&mut past.as_of(&Point::Snapshot(name.clone())).await?).await?;
            snapshots.insert(named.directory.key.clone(), tables);
        }
        model.snapshots.insert(name, snapshots[&named.directory.key].clone());
    }
    Ok(model)
}
