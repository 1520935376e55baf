//! DELETE, UPDATE and MERGE. A row is never changed in place: it is marked as deleted, and its new form is appended.

use mayfly_catalog::{Object, Result};
use mayfly_dialect::{Dml, TableName, Target, Verb};
use mayfly_storage::StoredTable;

use super::{Action, Context};
use crate::names::Found;
use crate::pipeline::{Destination, Pipeline};

pub(super) async fn change(context: &mut Context<'_>, statement: &Dml) -> Result<Action> {
    let table = context.table(&statement.table).await?;
    let files = context.transaction.files(table.id).await?;
    let relations = context.relations(&statement.reads).await?;
    let mut other_names = Vec::new();
    for name in statement.reads.tables().into_iter().filter(|name| name.name == table.name && name.version.is_none()) {
        if relations.contains_key(&name)
            && matches!(context.relation(&name).await?, Found::Stored(object) if object.id() == table.id)
        {
            other_names.push(name);
        }
    }
    let target = Target {
        name: TableName::within(&table.schema, &table.name),
        relation: StoredTable::relation_with_positions(&table, files.clone()),
        other_names,
        guard: context.guard_of_target(&Object::Table(table.clone())).await?,
    };
    let planned = mayfly_dialect::plan_change(statement, &target, relations, &context.engine.state)?;
    let is_strict = match statement.verb {
        Verb::Delete => false,
        Verb::Update => context.session.error_on_nondeterministic_update || !planned.has_copies,
        Verb::Merge => true,
    };
    // Where a second match is an error, an UPDATE need not bring the matches of a row together to choose among them.
    let has_copies = planned.has_copies && (statement.verb == Verb::Merge || !is_strict);
    let change = mayfly_storage::Change { table, stamp: context.transaction.stamp(), has_copies, is_strict };
    let destination = Destination::Change { change, files, verb: statement.verb.name().into(), counted: true };
    Ok(Action::Run(Pipeline { source: context.source(&planned.plan).await?, destination }))
}
