//! What DELETE, UPDATE, MERGE and VACUUM do to files. Their SQL is tested in `tests/sql`.

mod deletes;
mod model;
mod vacuum;

use std::sync::Arc;

use mayfly_catalog::{Catalog, DataFile, Transaction};

use crate::harness::{Db, block_on};

/// The committed files of a table, oldest first.
fn files(db: &Db, name: &'static str) -> Vec<Arc<DataFile>> {
    let catalog = Catalog::new(db.warehouse.store().clone(), false);
    block_on(async move {
        let mut transaction = Transaction::begin(catalog.snapshot().await.unwrap(), "files".into());
        let table = transaction.all_tables().await.unwrap().into_iter().find(|table| table.name == name).unwrap();
        transaction.files(table.id).await.unwrap()
    })
}

/// The stored and the deleted rows of each file, in the order of those numbers.
fn sizes(db: &Db, name: &'static str) -> Vec<(u64, u64)> {
    let mut sizes: Vec<_> = files(db, name).iter().map(|file| (file.rows(), file.rows() - file.live_rows())).collect();
    sizes.sort();
    sizes
}
