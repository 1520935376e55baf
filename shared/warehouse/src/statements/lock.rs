//! LOCK. Other writers of the tables wait until the transaction ends; readers never do.

use std::collections::BTreeSet;

use mayfly_catalog::{Object, Privilege, Result, Transaction};
use mayfly_dialect::TableName;

use super::{Action, Context};
use crate::access::relation;
use crate::commit::BLOCK_LEASE;

pub(super) async fn lock(context: &mut Context<'_>, names: &[TableName]) -> Result<Action> {
    let (catalog, mut locked) = (&context.warehouse.catalog, BTreeSet::new());
    let before = context.transaction.clone();
    loop {
        let mut tables = BTreeSet::new();
        for name in names {
            let table = context.table(name).await?;
            if !context.who.is_superuser() {
                let object = Object::Table(table.clone());
                let title = context.title_of(&object).await?;
                let writes = [Privilege::Update, Privilege::Delete, Privilege::Truncate]
                    .iter()
                    .any(|it| title.allows(&context.who, *it));
                context.allow(writes, relation(&object), "UPDATE, DELETE or TRUNCATE")?;
            }
            tables.extend((!table.is_temporary()).then_some(table.id));
        }
        // The look-ups are forgotten, so that a block which begins with LOCK takes its snapshot after the wait.
        *context.transaction = before.clone();
        let Some(block) = context.session.block.as_mut().filter(|_| !tables.is_subset(&locked)) else {
            return Ok(Action::Commit("LOCK TABLE"));
        };
        catalog.lock(&block.id, &tables, BLOCK_LEASE).await?;
        block.has_locks = true;
        locked.extend(tables);
        if context.transaction.changes().is_unstarted() {
            // The last holder may have put another table under the name.
            let temporary = std::mem::take(&mut context.transaction.changes().temporary);
            *context.transaction = Transaction::begin(catalog.snapshot().await?, String::new());
            context.transaction.changes().temporary = temporary;
        }
    }
}
