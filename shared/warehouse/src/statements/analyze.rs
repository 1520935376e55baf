//! ANALYZE. Every write keeps the statistics that the planner uses, so there are only names to check.

use mayfly_catalog::Result;
use mayfly_dialect::TableName;

use super::{Action, Context};
use crate::names::column_of;

pub(super) async fn analyze(
    context: &mut Context<'_>,
    table: Option<&TableName>,
    columns: &[String],
) -> Result<Action> {
    if let Some(name) = table {
        let object = context.object(name).await?;
        columns.iter().try_for_each(|column| column_of(object.columns(), column, &object.full_name()).map(drop))?;
    }
    Ok(Action::Commit("ANALYZE"))
}
