//! LOCK. Other writers of the tables wait until the transaction ends; readers never do.

use std::collections::BTreeSet;

use mayfly_catalog::Result;
use mayfly_dialect::TableName;

use super::{Action, Context};
use crate::commit::BLOCK_LEASE;

pub(super) async fn lock(context: &mut Context<'_>, names: &[TableName]) -> Result<Action> {
    // The look-ups are forgotten, so that a block which begins with LOCK takes its snapshot after the wait.
    let before = context.transaction.clone();
    let mut tables = BTreeSet::new();
    for name in names {
        let table = context.table(name).await?;
        tables.extend((!table.is_temporary()).then_some(table.id));
    }
    *context.transaction = before;
    if let Some(block) = context.session.block.as_mut().filter(|_| !tables.is_empty()) {
        context.warehouse.catalog.lock(&block.id, &tables, BLOCK_LEASE).await?;
        block.has_locks = true;
    }
    Ok(Action::Commit("LOCK TABLE"))
}
