//! TRUNCATE.

use mayfly_catalog::Result;
use mayfly_dialect::TableName;

use super::{Action, Context};

pub(super) async fn truncate(context: &mut Context<'_>, names: &[TableName]) -> Result<Action> {
    for name in names {
        let table = context.table(name).await?;
        context.transaction.changes().truncate(table.id);
    }
    Ok(Action::CommitAll("TRUNCATE TABLE"))
}
