//! Gathering a table's sketches into few packs: a little with each commit that adds files, and the rest in VACUUM.

use mayfly_catalog::{Changes, Result, TableId};
use mayfly_storage::Gathering;

use crate::Warehouse;

impl Warehouse {
    /// Adds the moves to `changes`. A failure only leaves more packs to ask, so it fails no statement.
    pub(crate) async fn gather_new_sketches(&self, changes: &mut Changes) {
        let has_new = |table: &TableId| changes.added(*table).iter().any(|file| file.sketches.is_some());
        let tables: Vec<_> = changes.tables().into_iter().filter(has_new).collect();
        for table in tables {
            if let Err(error) = self.gather_newest(table, changes).await {
                tracing::warn!(%error, "sketches are left for VACUUM to gather");
            }
        }
    }

    /// Reads no more of the table's manifests than the merge needs, so the cost does not grow with the table.
    async fn gather_newest(&self, table: TableId, changes: &mut Changes) -> Result<()> {
        let newest = self.catalog.snapshot().await?;
        let (own, mut count) = (changes.added(table).len(), Gathering::FIRST_LOOK_FILES);
        let (files, whole) = loop {
            let (files, whole) = changes.newest_files_after(&newest, table, count).await?;
            if whole || count >= Gathering::LAST_LOOK_FILES || Gathering::has_seen_enough(&files) {
                break (files, whole);
            }
            count = 2 * count.max(files.len() - own).min(Gathering::LAST_LOOK_FILES / 2);
        };
        Gathering::COMMIT.gather(self.store(), table, &files, whole, changes).await
    }
}
