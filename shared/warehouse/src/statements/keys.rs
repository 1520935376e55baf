//! Primary, unique and foreign keys, for CREATE TABLE and ALTER TABLE.

use std::collections::BTreeSet;

use mayfly_catalog::{Error, Key, KeyKind, Object, Privilege, Result, SqlState, Table};
use mayfly_dialect::{KeyClause, KeyRole, MAX_NAME_BYTES, MAX_TABLE_KEYS, TableName, key_columns};

use super::Context;
use crate::dependents::{release_references, retire};

/// Adds a key to the definition. A primary key's columns become NOT NULL.
pub(super) async fn add(context: &mut Context<'_>, table: &mut Table, clause: &KeyClause) -> Result<()> {
    let columns = key_columns(&clause.columns, &table.definition)?;
    let kind = match &clause.role {
        KeyRole::Primary if primary_key(table).is_some() => {
            return Err(Error::new(SqlState::INVALID_TABLE_DEFINITION, "a table can have only one PRIMARY KEY"));
        }
        KeyRole::Primary => KeyKind::Primary,
        KeyRole::Unique => KeyKind::Unique,
        KeyRole::Foreign(parent, names) => reference(context, table, columns.len(), parent, names).await?,
    };
    let name = name_for(clause, table)?;
    let definition = &mut table.definition;
    if definition.keys.len() >= MAX_TABLE_KEYS {
        let message = format!("a table can have at most {MAX_TABLE_KEYS} constraints");
        return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
    }
    for column in &mut definition.columns {
        column.not_null |= kind == KeyKind::Primary && columns.contains(&column.id);
    }
    definition.keys.push(Key { id: definition.next_id(), name, columns, kind });
    Ok(())
}

pub(super) async fn drop(context: &mut Context<'_>, table: &mut Table, name: &str, cascade: bool) -> Result<()> {
    let key = find(table, name)?.clone();
    let columns = BTreeSet::from_iter(&key.columns);
    let is_same = |other: &[u32]| BTreeSet::from_iter(other) == columns;
    let upholds = |other: &&Key| !matches!(other.kind, KeyKind::Foreign { .. }) && is_same(&other.columns);
    if table.definition.keys.iter().filter(upholds).eq([&key]) {
        let action = format!("drop constraint \"{name}\"");
        release_references(context.transaction, table, &is_same, &action, cascade).await?;
    }
    retire(context.transaction, table, &BTreeSet::from([key.id])).await
}

pub(super) fn find<'t>(table: &'t Table, name: &str) -> Result<&'t Key> {
    table.definition.keys.iter().find(|key| key.name == name).ok_or_else(|| {
        let message = format!("\"{}\" has no constraint \"{name}\"; SHOW TABLE lists them", table.full_name());
        Error::new(SqlState::UNDEFINED_OBJECT, message)
    })
}

pub(super) fn primary_key(table: &Table) -> Option<&Key> {
    table.definition.keys.iter().find(|key| key.kind == KeyKind::Primary)
}

async fn reference(
    context: &mut Context<'_>,
    child: &Table,
    width: usize,
    parent: &TableName,
    names: &[String],
) -> Result<KeyKind> {
    let stored = context.table(parent).await?;
    let parent = if stored.id == child.id { child } else { &stored };
    if stored.id != child.id {
        context.require(&Object::Table(stored.clone()), Privilege::References).await?;
    }
    let invalid = |message: String| Err(Error::new(SqlState::INVALID_TABLE_DEFINITION, message));
    if parent.is_temporary() && !child.is_temporary() {
        return invalid(format!("a permanent table cannot reference temporary table \"{}\"", parent.name));
    }
    let columns = match (names, primary_key(parent)) {
        ([], Some(key)) => key.columns.clone(),
        ([], None) => return invalid(format!("\"{}\" has no PRIMARY KEY; name the columns", parent.full_name())),
        _ => key_columns(names, &parent.definition)?,
    };
    if columns.len() != width {
        return invalid("a FOREIGN KEY must reference as many columns as it has".into());
    }
    Ok(KeyKind::Foreign { table: parent.id, columns })
}

/// The name that was given, or else one made as Postgres makes it.
fn name_for(clause: &KeyClause, table: &Table) -> Result<String> {
    if let Some(name) = &clause.name {
        let message = || format!("\"{}\" already has a constraint \"{name}\"; choose another name", table.full_name());
        return if find(table, name).is_ok() {
            Err(Error::new(SqlState::DUPLICATE_OBJECT, message()))
        } else {
            Ok(name.clone())
        };
    }
    let with_columns = format!("{}_{}", table.name, clause.columns.join("_"));
    let (stem, ending) = match clause.role {
        KeyRole::Primary => (&table.name, "_pkey"),
        KeyRole::Unique => (&with_columns, "_key"),
        KeyRole::Foreign(..) => (&with_columns, "_fkey"),
    };
    let spell = |ending: &str| format!("{}{ending}", &stem[..stem.floor_char_boundary(MAX_NAME_BYTES - ending.len())]);
    let taken: BTreeSet<&String> = table.definition.keys.iter().map(|key| &key.name).collect();
    let (mut name, mut number) = (spell(ending), 1);
    while taken.contains(&name) {
        (name, number) = (spell(&format!("{ending}{number}")), number + 1);
    }
    Ok(name)
}
