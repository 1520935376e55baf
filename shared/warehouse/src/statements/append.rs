//! ALTER TABLE APPEND. The target takes over the source's files as they are, with their deletes, and only the map from
//! a file's columns to the table's changes. A file that would read wrongly that way has its rows copied.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use mayfly_catalog::{Bucket, Column, DataFile, Error, Result, SqlState, Table};
use mayfly_dialect::{Filling, TableName, filling};

use super::alter_table::copy_rows;
use super::{Action, Context};

/// The id of a borrowed file's column that its table does not have.
const NO_COLUMN: u32 = 0;

pub(super) async fn append(
    context: &mut Context<'_>,
    target: Arc<Table>,
    source: &TableName,
    ignore_extra: bool,
    fill_target: bool,
) -> Result<Action> {
    let source = context.table(source).await?;
    if target.is_temporary() && !source.is_temporary() {
        // The source would be emptied for good by a commit, and its rows be lost if the session was not saved after it.
        return Err(Error::unsupported("APPEND from a permanent table to a temporary one"));
    }
    check_columns(&target, &source, ignore_extra, fill_target)?;

    // A temporary table's files go with its session.
    let mut can_borrow = !source.is_temporary() && !target.is_temporary();
    // A consumer's storage policy reaches only the folder of the shared table.
    can_borrow &= context.transaction.shares().await?.having(target.id).next().is_none();
    // The target's ids by the source's, and the source's columns that a file must have to read the same in both.
    let (mut ids, mut required) = (HashMap::new(), Vec::new());
    for column in &target.definition.columns {
        match source.definition.column(&column.name) {
            Some(own) => {
                ids.insert(own.id, column.id);
                required.extend((own.initial != column.initial).then_some(own.id));
            }
            None => {
                can_borrow &= filling(column, &context.engine.state)? == Filling::Constant(column.initial.clone())
                    && (column.initial.is_some() || !column.not_null);
            }
        }
    }
    // A table holds a file only once, and a clone may share files with the target.
    let held: HashSet<String> = match can_borrow {
        true => context.transaction.files(target.id).await?.iter().map(|file| file.key.clone()).collect(),
        false => HashSet::new(),
    };
    let (borrowed, copied): (Vec<_>, Vec<_>) =
        context.transaction.files(source.id).await?.into_iter().partition(|file| {
            can_borrow && !held.contains(&file.key) && required.iter().all(|id| file.position_of(*id).is_some())
        });

    let changes = context.transaction.changes();
    changes.truncate(source.id);
    changes.append(target.id, borrowed.iter().map(|file| renumbered(file, &ids)).collect());
    let origin = |column: &Column| source.definition.columns.iter().position(|own| own.name == column.name);
    copy_rows(context, (source.clone(), copied), target, origin, "ALTER TABLE APPEND").await
}

fn check_columns(target: &Table, source: &Table, ignore_extra: bool, fill_target: bool) -> Result<()> {
    let refuse = |state, reason: String| {
        Err(Error::new(
            state,
            format!("cannot append \"{}\" to \"{}\": {reason}", source.full_name(), target.full_name()),
        ))
    };
    if target.id == source.id {
        return refuse(SqlState::INVALID_PARAMETER_VALUE, "they are the same table".into());
    }
    let extra = source.definition.columns.iter().find(|column| target.definition.column(&column.name).is_none());
    if let (Some(Column { name, .. }), false) = (extra, ignore_extra) {
        return refuse(SqlState::DATATYPE_MISMATCH, format!("only the source has column \"{name}\"; add IGNOREEXTRA"));
    }
    let declared = |column: &Column| format!("{}{}", column.sql_type, if column.not_null { " NOT NULL" } else { "" });
    for column @ Column { name, .. } in &target.definition.columns {
        let (state, reason) = match source.definition.column(name) {
            None if fill_target => continue,
            None => (SqlState::DATATYPE_MISMATCH, format!("only the target has column \"{name}\"; add FILLTARGET")),
            Some(_) if column.identity.as_ref().is_some_and(|identity| !identity.by_default) => {
                (SqlState::GENERATED_ALWAYS, format!("\"{name}\" is an identity column; drop it from the source"))
            }
            Some(own) if (own.sql_type, own.not_null) == (column.sql_type, column.not_null) => continue,
            Some(own) => {
                let (own, wanted) = (declared(own), declared(column));
                (SqlState::DATATYPE_MISMATCH, format!("column \"{name}\" is {own} and must be {wanted}; use INSERT"))
            }
        };
        return refuse(state, reason);
    }
    Ok(())
}

fn renumbered(file: &DataFile, ids: &HashMap<u32, u32>) -> DataFile {
    let mut file = DataFile { mirrors: None, ..file.clone() };
    file.sorted_by = file.sorted_by.iter().map_while(|id| ids.get(id).copied()).collect();
    file.bucket = file.bucket.and_then(|own| Some(Bucket { column_id: *ids.get(&own.column_id)?, ..own }));
    for column in &mut file.columns {
        column.column_id = ids.get(&column.column_id).copied().unwrap_or(NO_COLUMN);
    }
    file
}
