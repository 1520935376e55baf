//! DROP TABLE. It takes the table out of the catalog and leaves its files, which a running query may still be reading.

use mayfly_catalog::{Object, Result};
use mayfly_dialect::TableName;

use super::{Action, Context};

pub(super) async fn drop(context: &mut Context<'_>, names: &[TableName], if_exists: bool) -> Result<Action> {
    // All are looked up first: a name given twice must not go on to find a table further along the search path.
    let mut doomed = Vec::new();
    for name in names {
        let found = if if_exists { context.find_table(name).await? } else { Some(context.table(name).await?) };
        doomed.extend(found);
    }
    for found in doomed {
        context.transaction.remove(&Object::Table(found.table)).await?;
    }
    Ok(Action::Commit("DROP TABLE"))
}
