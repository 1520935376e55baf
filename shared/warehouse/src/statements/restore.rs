//! RESTORE and CLONE. Neither copies a file, and each is a new commit, which can itself be undone.

use std::collections::BTreeSet;
use std::sync::Arc;

use mayfly_catalog::{
    Attachment, Error, KeyKind, Object, Point, Power, Protection, Result, SqlState, TEMP_SCHEMA, Table, Transaction,
};
use mayfly_dialect::{Owner, TableName, Version};

use super::history::Timeline;
use super::{Action, Context};
use crate::dependents::{check_redefinition, spare_policies};
use crate::names::{self, already_exists, as_table};

pub(super) async fn clone(
    context: &mut Context<'_>,
    name: &TableName,
    if_not_exists: bool,
    source: &TableName,
) -> Result<Action> {
    match context.place_for_new(name).await? {
        (schema, None) => {
            let (source, past) = match &source.version {
                Some(version) => context.object_at(source, version).await.map(|(it, past)| (it, Some(past)))?,
                None => (context.object(source).await?, None),
            };
            if [source.schema(), &schema].contains(&TEMP_SCHEMA) {
                return Err(Error::unsupported("CLONE of or into a temporary table"));
            }
            context.require_all_of(past.as_ref().unwrap_or(context.transaction), &source).await?;
            let (id, name, source) =
                (context.new_id(&schema, Power::CreateTable).await?, name.name.clone(), as_table(source)?);
            let table = Table { id, schema, name, definition: source.definition.clone(), ..Table::default() };
            copy(context.transaction, table, &source, past).await?;
        }
        _ if if_not_exists => {}
        (_, Some(object)) => return Err(already_exists(&object)),
    }
    Ok(Action::Commit("CREATE TABLE"))
}

pub(super) async fn restore_table(context: &mut Context<'_>, name: &TableName) -> Result<Action> {
    let current = context.object_if(true, name).await?;
    let (source, mut past) = match (&name.version, &current) {
        (Some(version), _) => context.object_at(name, version).await?,
        (None, None) => last_dropped(context, name).await?,
        (None, Some(_)) => {
            let message = format!("relation \"{name}\" exists; add TO VERSION AS OF and a number from SHOW HISTORY");
            return Err(Error::new(SqlState::DUPLICATE_TABLE, message));
        }
    };
    context.require_all_of(&past, &source).await?;
    let source = as_table(source)?;
    let mut table = Table::clone(&source);
    match current.map(as_table).transpose()? {
        // It keeps its id, so that its views go on reading it.
        Some(current) => {
            // The source may have been another table, whose ids meant other columns.
            let mut surviving = source.definition.clone();
            let was_same = |id, name: &str| current.definition.column_by_id(id).is_some_and(|now| now.name == name);
            surviving.columns.retain(|column| was_same(column.id, &column.name));
            check_redefinition(context.transaction, &current, &surviving).await?;
            super::copy_job::rewind(context.transaction, current.id, &mut past).await?;
            table = Table { definition: table.definition, synced: table.synced, ..Table::clone(&current) };
            table.definition.retired_id = source.definition.retired_id.max(current.definition.next_id() - 1);
        }
        None => {
            if context.transaction.schema(&source.schema).await?.is_none() {
                context.create_schema(&Owner::CurrentUser).await?;
                let id = context.transaction.create_schema(&source.schema);
                context.transaction.set_owner(id, context.session.user_id).await?;
            }
            table.id = context.new_id(&source.schema, Power::CreateTable).await?;
        }
    }
    context.transaction.restore_receipts(table.id, &mut past, source.id).await?;
    copy(context.transaction, table, &source, Some(past)).await?;
    Ok(Action::Commit("RESTORE TABLE"))
}

pub(super) async fn restore_database(context: &mut Context<'_>, version: &Version) -> Result<Action> {
    context.outside_block("RESTORE DATABASE")?;
    let (_, mut past) = context.past(version).await?;
    check_policies(context.transaction, &mut past).await?;
    context.transaction.restore_all(&past);
    Ok(Action::Commit("RESTORE DATABASE"))
}

/// Policies stay as they are, so `past` must have all that they use and are attached to.
async fn check_policies(transaction: &mut Transaction, past: &mut Transaction) -> Result<()> {
    let (policies, mut broken) = (transaction.policies().await?, BTreeSet::new());
    for view in policies.iter().map(|policy| &policy.view) {
        let mut is_whole = true;
        for source in view.sources() {
            let then = past.object_by_id(source.id).await?;
            let had = |id| then.iter().flat_map(Object::columns).any(|column| column.id == id);
            is_whole &= then.is_some() && source.columns.iter().all(|column| !column.used || had(column.id));
        }
        for function in view.calls().iter().flat_map(|call| &call.functions) {
            is_whole &= past.function(*function).await?.is_some();
        }
        broken.extend((!is_whole).then_some(view.id));
    }
    spare_policies(transaction, |view| broken.contains(&view.id), "take away what is newer than that time").await?;
    for (id, protection) in
        if policies.is_empty() { Default::default() } else { transaction.listing().await?.protections }
    {
        let Some(then) = past.object_by_id(id).await? else { continue };
        let fits = |it: &&Attachment| it.columns().all(|id| then.columns().iter().any(|column| column.id == id));
        if let Some(Attachment { kind, policy, .. }) = protection.attachments.iter().find(|it| !fits(it)) {
            let name = then.full_name();
            let message =
                format!("{kind} policy \"{policy}\" is on a column that \"{name}\" did not have then; DETACH it first");
            return Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message));
        }
    }
    Ok(())
}

/// Stores `table` with the rows, comments and policies of `source`, which is read in `past` or else in `transaction`.
async fn copy(
    transaction: &mut Transaction,
    mut table: Table,
    source: &Table,
    mut past: Option<Transaction>,
) -> Result<()> {
    let mut comments = past.as_mut().unwrap_or(transaction).comments(source.id).await?;
    table.definition.retired_id = table.definition.next_id() - 1;
    for mut key in std::mem::take(&mut table.definition.keys) {
        let stands = match &mut key.kind {
            KeyKind::Foreign { table: parent, .. } if *parent == source.id => {
                *parent = table.id;
                true
            }
            KeyKind::Foreign { table: parent, columns } => {
                let parent = transaction.object_by_id(*parent).await?.filter(|parent| parent.id() != table.id);
                parent.is_some_and(|it| columns.iter().all(|id| it.columns().iter().any(|column| column.id == *id)))
            }
            KeyKind::Primary | KeyKind::Unique => true,
        };
        if stands {
            table.definition.keys.push(key);
        } else {
            comments.remove(&key.id);
        }
    }
    transaction.set_comments(table.id, comments);
    if let Some(theirs) = transaction.present().protection(source.id).await?.filter(|_| source.id != table.id)
        && !transaction.protection(table.id).await?.is_in_force()
    {
        // A policy may be attached to a column that the source did not have at the time.
        let fits = theirs
            .attachments
            .iter()
            .flat_map(Attachment::columns)
            .all(|id| source.definition.column_by_id(id).is_some());
        let sealed = Protection { is_sealed: true, ..Protection::default() };
        transaction.set_protection(table.id, if fits { Arc::unwrap_or_clone(theirs) } else { sealed });
    }
    transaction.borrow_rows(table.id, source.id, past.as_ref()).await?;
    transaction.put(Object::Table(Arc::new(table))).await
}

/// What last had the name before it was dropped.
async fn last_dropped(context: &mut Context<'_>, name: &TableName) -> Result<(Object, Transaction)> {
    let snapshot = context.transaction.snapshot().clone();
    // This very transaction may have dropped it.
    let (mut number, mut timeline) = (snapshot.number(), Timeline::new(snapshot.clone()));
    while number >= snapshot.oldest_kept() {
        let mut then = context.transaction.as_of(&Point::Commit(number)).await?;
        if let Some(object) = names::find(&mut then, &context.session.schemas(), name).await? {
            return Ok((object, then));
        }
        number = loop {
            match timeline.next().await? {
                Some(event) if event.names.contains(&name.name) => break event.number - 1,
                Some(_) => {}
                None => break 0,
            }
        };
    }
    let message = format!("the kept history has no dropped table \"{name}\"; a snapshot may, so see SHOW SNAPSHOTS");
    Err(Error::new(SqlState::UNDEFINED_TABLE, message))
}
