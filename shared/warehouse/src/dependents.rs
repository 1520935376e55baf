//! What depends on a table or a view: bound views and foreign keys. They stop a change, or with CASCADE go with it.
//! An automatic view always goes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mayfly_catalog::{
    Error, Key, KeyKind, Object, Result, Scope, SqlState, Table, TableDefinition, TableId, Transaction, View,
};
use uuid::Uuid;

/// Drops tables and views, which may depend on one another. Their files stay, for history and for running queries.
pub(crate) async fn drop_all(transaction: &mut Transaction, objects: Vec<Object>, cascade: bool) -> Result<()> {
    let mut doomed: BTreeMap<Uuid, Object> = objects.iter().map(|object| (object.id(), object.clone())).collect();
    let mut unvisited = objects;
    while let Some(object) = unvisited.pop() {
        let action = format!("drop \"{}\"", object.full_name());
        let bad_rows = crate::streams::bad_rows::table_of(transaction, &object).await?;
        unvisited.extend(bad_rows.filter(|table| doomed.insert(table.id(), table.clone()).is_none()));
        for view in transaction.dependents(object.id()).await? {
            let (is_automatic, view) = (view.is_automatic(), Object::View(view));
            if doomed.insert(view.id(), view.clone()).is_none() {
                allow(cascade || is_automatic, &action, || format!("view \"{}\"", view.full_name()))?;
                unvisited.push(view);
            }
        }
        for table in transaction.referrers(object.id()).await? {
            if !doomed.contains_key(&table.id) {
                let mut table = Arc::unwrap_or_clone(table);
                drop_references(transaction, &mut table, object.id(), &|_| true, &action, cascade).await?;
                transaction.put(Object::Table(Arc::new(table))).await?;
            }
        }
    }
    for job in transaction.jobs().await? {
        if let Some(table) = doomed.get(&job.table) {
            allow(cascade, &format!("drop \"{}\"", table.full_name()), || format!("load job \"{}\"", job.name))?;
            transaction.remove_job(&job).await?;
        }
    }
    for object in doomed.values().filter(|object| !object.is_temporary()) {
        let uses = |view: &View| view.sources().iter().any(|source| source.id == object.id());
        spare_policies(transaction, uses, &format!("drop \"{}\"", object.full_name())).await?;
    }
    for object in doomed.values() {
        transaction.remove(object).await?;
    }
    Ok(())
}

/// Makes way for `action` on a column by dropping the views that use it.
pub(crate) async fn release_column(
    transaction: &mut Transaction,
    table: TableId,
    column: u32,
    action: &str,
    cascade: bool,
) -> Result<()> {
    spare_policies(transaction, |view| view.uses(table).any(|id| id == column), action).await?;
    if let Some(it) =
        transaction.protection(table).await?.attachments.iter().find(|it| it.columns().any(|id| id == column))
    {
        let message = format!("cannot {action} because policy \"{}\" is attached to it; DETACH that first", it.policy);
        return Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message));
    }
    let views = transaction.dependents(table).await?.into_iter();
    let users: Vec<_> = views.filter(|view| view.uses(table).any(|id| id == column)).collect();
    if let Some(view) = users.iter().find(|view| !view.is_automatic()) {
        allow(cascade, action, || format!("view \"{}.{}\"", view.schema, view.name))?;
    }
    drop_all(transaction, users.into_iter().map(Object::View).collect(), cascade).await
}

/// Fails if a policy `uses` what `action` would take away. No CASCADE drops a policy.
pub(crate) async fn spare_policies(
    transaction: &mut Transaction,
    uses: impl Fn(&View) -> bool,
    action: &str,
) -> Result<()> {
    let Some(policy) = transaction.policies().await?.into_iter().find(|policy| uses(&policy.view)) else {
        return Ok(());
    };
    let message = format!(
        "cannot {action} because {} policy \"{}\" uses it; alter or drop that first",
        policy.kind,
        policy.name()
    );
    Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message))
}

/// Makes way for `action` by dropping the foreign keys, its own too, that reference such columns of `table`.
pub(crate) async fn release_references(
    transaction: &mut Transaction,
    table: &mut Table,
    is_affected: &(dyn Fn(&[u32]) -> bool + Sync),
    action: &str,
    cascade: bool,
) -> Result<()> {
    let parent = table.id;
    drop_references(transaction, table, parent, is_affected, action, cascade).await?;
    for other in transaction.referrers(parent).await? {
        let mut changed = Table::clone(&other);
        drop_references(transaction, &mut changed, parent, is_affected, action, cascade).await?;
        if changed != *other {
            transaction.put(Object::Table(Arc::new(changed))).await?;
        }
    }
    Ok(())
}

/// Takes columns and keys out of a definition, with their comments. The caller stores the table.
pub(crate) async fn retire(transaction: &mut Transaction, table: &mut Table, ids: &BTreeSet<u32>) -> Result<()> {
    if ids.is_empty() {
        return Ok(());
    }
    let definition = &mut table.definition;
    definition.retired_id = ids.iter().copied().fold(definition.retired_id, u32::max);
    definition.columns.retain(|column| !ids.contains(&column.id));
    definition.keys.retain(|key| !ids.contains(&key.id));
    let mut comments = transaction.comments(table.id).await?;
    comments.retain(|id, _| !ids.contains(id));
    transaction.set_comments(table.id, comments);
    Ok(())
}

/// Fails unless every view, policy, grant and foreign key that depends on `table` would still hold if it had `definition`.
pub(crate) async fn check_redefinition(
    transaction: &mut Transaction,
    table: &Table,
    definition: &TableDefinition,
) -> Result<()> {
    let mut users: Vec<(String, Vec<u32>)> = Vec::new();
    for view in transaction.dependents(table.id).await? {
        if view.is_automatic() {
            transaction.remove(&Object::View(view)).await?;
            continue;
        }
        users.push((format!("view \"{}.{}\"", view.schema, view.name), view.uses(table.id).collect()));
    }
    for policy in transaction.policies().await? {
        users.push((format!("policy \"{}\"", policy.name()), policy.view.uses(table.id).collect()));
    }
    for it in transaction.protection(table.id).await?.attachments {
        users.push((format!("policy \"{}\"", it.policy), it.columns().collect()));
    }
    let granted = transaction.acl(table.id, None).await?.grants.into_iter().map(|grant| grant.scope);
    users.push((
        "a grant".into(),
        granted.filter_map(|it| if let Scope::Column(id) = it { Some(id) } else { None }).collect(),
    ));
    for other in transaction.referrers(table.id).await? {
        let used = |key| Some((describe(key, &other), referenced(key, table.id)?.to_vec()));
        users.extend(other.definition.keys.iter().filter_map(used));
    }
    for (user, ids) in users {
        for column in ids.into_iter().filter_map(|id| table.definition.column_by_id(id)) {
            if definition.column_by_id(column.id).is_none_or(|other| other.sql_type != column.sql_type) {
                let (column, table) = (&column.name, table.full_name());
                let message = format!(
                    "{user} depends on column \"{column}\" of \"{table}\", which would go or change type; drop it first"
                );
                return Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message));
            }
        }
    }
    Ok(())
}

/// Fails, unless there is CASCADE, because `action` would break `dependent`.
pub(crate) fn allow(cascade: bool, action: &str, dependent: impl FnOnce() -> String) -> Result<()> {
    if cascade {
        return Ok(());
    }
    let message = format!("cannot {action} because {} depends on it; add CASCADE to drop that too", dependent());
    Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message))
}

pub(crate) fn describe(key: &Key, table: &Table) -> String {
    format!("constraint \"{}\" on \"{}\"", key.name, table.full_name())
}

async fn drop_references(
    transaction: &mut Transaction,
    child: &mut Table,
    parent: TableId,
    is_affected: &(dyn Fn(&[u32]) -> bool + Sync),
    action: &str,
    cascade: bool,
) -> Result<()> {
    let mut doomed = BTreeSet::new();
    for key in &child.definition.keys {
        if referenced(key, parent).is_some_and(is_affected) {
            allow(cascade, action, || describe(key, child))?;
            doomed.insert(key.id);
        }
    }
    retire(transaction, child, &doomed).await
}

/// The columns of `parent` that a key references, if it does.
fn referenced(key: &Key, parent: TableId) -> Option<&[u32]> {
    match &key.kind {
        KeyKind::Foreign { table, columns } if *table == parent => Some(columns),
        _ => None,
    }
}
