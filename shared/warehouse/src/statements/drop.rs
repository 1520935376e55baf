//! DROP TABLE, DROP VIEW and DROP MATERIALIZED VIEW.

use mayfly_catalog::Result;
use mayfly_dialect::{RelationKind, TableName};

use super::{Action, Context};
use crate::dependents::drop_all;
use crate::names::{check_kind, wrong_kind};

pub(super) async fn drop(
    context: &mut Context<'_>,
    kind: RelationKind,
    names: &[TableName],
    if_exists: bool,
    cascade: bool,
) -> Result<Action> {
    // All are looked up first: a name given twice must not go on to find a table further along the search path.
    let mut doomed = Vec::new();
    for name in names {
        doomed.extend(context.object_if(if_exists, name).await?);
    }
    for object in &doomed {
        check_kind(object, kind)?;
        if kind == RelationKind::View && object.is_materialized() {
            return Err(wrong_kind(object, kind));
        }
    }
    drop_all(context.transaction, doomed, cascade).await?;
    Ok(Action::Commit(match kind {
        RelationKind::Table => "DROP TABLE",
        RelationKind::View => "DROP VIEW",
        RelationKind::MaterializedView => "DROP MATERIALIZED VIEW",
    }))
}
