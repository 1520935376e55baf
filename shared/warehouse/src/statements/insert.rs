//! INSERT.

use mayfly_catalog::{Object, Result};
use mayfly_dialect::{Query, TableName};

use super::{Action, Context};
use crate::names::as_table;
use crate::pipeline::{Destination, Pipeline};

pub(super) async fn insert(
    context: &mut Context<'_>,
    name: &TableName,
    columns: &[String],
    rows: &Query,
) -> Result<Action> {
    let table = match context.object(name).await? {
        Object::External(table) => {
            return Box::pin(super::external::write::insert(context, &table, columns, rows)).await;
        }
        other => as_table(other)?,
    };
    let relations = context.relations(rows).await?;
    let plan =
        mayfly_dialect::plan_insert(rows, columns, &table.definition.columns, &relations, &context.engine.state)?;
    let destination =
        Destination::Table { table, stamp: context.transaction.stamp(), verb: "INSERT 0".into(), counted: true };
    Ok(Action::Run(Pipeline { source: context.source(&plan).await?, destination }))
}
