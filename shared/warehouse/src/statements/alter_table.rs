//! ALTER TABLE and ALTER VIEW. Most changes touch only the definition; the rest rewrite the rows in the same commit.

use std::collections::BTreeSet;
use std::sync::Arc;

use mayfly_catalog::{Column, DataFile, Distribution, Error, Object, Result, SqlState, SqlType, TEMP_SCHEMA, Table};
use mayfly_dialect::{Alter, Alteration, Change, ColumnChange, Filling, RelationKind, TableName, is_stored_alike};
use mayfly_storage::{Arrangement, StoredTable};

use super::{Action, Context, append, keys};
use crate::dependents::{allow, describe, release_column, release_references, retire};
use crate::names::{already_exists, as_table, check_kind, column_of};
use crate::pipeline::{Destination, Pipeline};
use crate::streams::bad_rows;

const TAG: &str = "ALTER TABLE";

pub(super) async fn alter(context: &mut Context<'_>, statement: &Alter) -> Result<Action> {
    let done = Action::Commit(match statement.kind {
        RelationKind::Table => TAG,
        RelationKind::View => "ALTER VIEW",
        RelationKind::MaterializedView => "ALTER MATERIALIZED VIEW",
    });
    let Some(object) = context.object_if(statement.if_exists, &statement.name).await? else { return Ok(done) };
    if statement.kind != RelationKind::Table {
        check_kind(&object, statement.kind)?;
    }
    if let Object::External(table) = &object
        && super::external::alter::alter(context, table, &statement.alteration).await?
    {
        return Ok(done);
    }
    let renamed = match &statement.alteration {
        Alteration::External(change) => return Err(super::external::alter::not_external(&object, change)),
        Alteration::Rename(name) => {
            let renamed = rename(context, object.clone(), name).await?;
            bad_rows::follow(context, Some(&object), &renamed).await.map(|()| renamed)?
        }
        Alteration::Owner(owner) => {
            for given in bad_rows::table_of(context.transaction, &object).await?.iter().chain([&object]) {
                context.give(given.id(), owner).await?;
            }
            return Ok(done);
        }
        Alteration::RenameColumn { from, to } => rename_column(object, from, to)?,
        Alteration::Append { source, ignore_extra, fill_target } => {
            return append::append(context, as_table(object)?, source, *ignore_extra, *fill_target).await;
        }
        Alteration::Changes(changes)
            if let Object::View(view) = &object
                && view.materialized.is_some() =>
        {
            return super::materialized_view::alter(context, view, changes).await;
        }
        Alteration::Changes(changes) => return change(context, as_table(object)?, changes).await,
    };
    context.transaction.put(renamed).await?;
    Ok(done)
}

/// Adds the rows of `source`'s `files` to `target`. Each column takes the source's at the position that `origin` gives,
/// or else its default.
pub(super) async fn copy_rows(
    context: &Context<'_>,
    (source, files): (Arc<Table>, Vec<Arc<DataFile>>),
    target: Arc<Table>,
    origin: impl Fn(&Column) -> Option<usize>,
    tag: &'static str,
) -> Result<Action> {
    if files.is_empty() {
        return Ok(Action::Commit(tag));
    }
    let rows = StoredTable::relation(source, files);
    let plan = mayfly_dialect::plan_rewrite(&rows, &target.definition.columns, origin, &context.engine.state)?;
    let destination =
        Destination::Table { table: target, stamp: context.transaction.stamp(), verb: tag.into(), counted: false };
    Ok(Action::Run(Pipeline { source: context.source(&plan).await?, destination }))
}

async fn rename(context: &mut Context<'_>, object: Object, name: &str) -> Result<Object> {
    if name.starts_with('#') && object.schema() != TEMP_SCHEMA {
        let message = format!("\"{name}\" is a temporary table's name, and \"{}\" is permanent", object.full_name());
        return Err(Error::new(SqlState::INVALID_TABLE_DEFINITION, message));
    }
    if let Some(other) = context.object_if(true, &TableName::within(object.schema(), name)).await? {
        return Err(already_exists(&other));
    }
    Ok(match object {
        Object::Table(mut table) => {
            Arc::make_mut(&mut table).name = name.to_owned();
            Object::Table(table)
        }
        Object::View(mut view) => {
            Arc::make_mut(&mut view).name = name.to_owned();
            Object::View(view)
        }
        Object::External(mut table) => {
            Arc::make_mut(&mut table).name = name.to_owned();
            Object::External(table)
        }
    })
}

fn rename_column(mut object: Object, from: &str, to: &str) -> Result<Object> {
    let relation = object.full_name();
    let rename = |columns: &mut [Column]| {
        let id = column_of(columns, from, &relation)?.id;
        check_vacant(columns, to, &relation)?;
        columns.iter_mut().filter(|column| column.id == id).for_each(|column| column.name = to.to_owned());
        Ok::<_, Error>(())
    };
    match &mut object {
        Object::Table(table) => rename(&mut Arc::make_mut(table).definition.columns)?,
        Object::External(table) => rename(&mut Arc::make_mut(table).columns)?,
        Object::View(view) => {
            let view = Arc::make_mut(view);
            let refusal = || Error::unsupported("RENAME COLUMN of a late-binding view");
            let columns = &mut view.binding.as_mut().ok_or_else(refusal)?.columns;
            rename(columns)?;
            view.column_names = columns.iter().map(|column| column.name.clone()).collect();
        }
    }
    Ok(object)
}

async fn change(context: &mut Context<'_>, old: Arc<Table>, changes: &[Change]) -> Result<Action> {
    // `stored` says how the files are to be read, and `table` what they must become.
    let (mut stored, mut table) = (Table::clone(&old), Table::clone(&old));
    for change in changes {
        let definition = &mut table.definition;
        match change {
            Change::AddColumn { column, if_not_exists: true } if definition.column(&column.name).is_some() => {}
            Change::AddColumn { column, .. } => add_column(context, &mut table, &mut stored, column.clone())?,
            Change::DropColumn { name, if_exists: true, .. } if definition.column(name).is_none() => {}
            Change::DropColumn { name, cascade, .. } => drop_column(context, &mut table, name, *cascade).await?,
            Change::Column(name, change) => alter_column(context, &mut table, name, change).await?,
            Change::AddKey(clause) => keys::add(context, &mut table, clause).await?,
            Change::DropKey { name, if_exists: true, .. } if definition.keys.iter().all(|key| key.name != *name) => {}
            Change::DropKey { name, cascade, .. } => keys::drop(context, &mut table, name, *cascade).await?,
            Change::Layout(layout) => layout.arrange(definition)?,
        }
    }
    let has_super = table.definition.columns.iter().any(|column| column.sql_type == SqlType::Super);
    if has_super && context.transaction.publication(table.id).await?.is_some() {
        let message =
            format!("\"{}\" is published, and Iceberg v2 has no type for SUPER; UNPUBLISH it first", table.name);
        return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message));
    }
    let files = files_to_convert(context, &stored, &table).await?;
    if !files.is_empty() {
        context.transaction.changes().truncate(table.id);
    }
    for column in &mut table.definition.columns {
        // After a rewrite every file has every column.
        let is_alike = |was: &Column| is_stored_alike(was.sql_type, column.sql_type);
        if !files.is_empty() || !stored.definition.column_by_id(column.id).is_some_and(is_alike) {
            column.initial = None;
        }
    }
    let (stored, table) = (Arc::new(stored), Arc::new(table));
    context.transaction.put(Object::Table(table.clone())).await?;
    let sorts = !stored.definition.sort_key.columns().starts_with(table.definition.sort_key.columns());
    if files.is_empty() && (sorts || stored.definition.distribution != table.definition.distribution) {
        // Sorting and bucketing change no rows, so others may add some meanwhile.
        let files = context.transaction.files_to_rewrite(table.id).await?;
        let buckets = Arrangement::of(&table, &files, context.warehouse.options.bucketing)?.can_split();
        if sorts && !files.is_empty() || buckets && !super::sync::is_mirror(&table, &files) {
            return context.rewrite(table, vec![files], TAG).await.map(Action::Run);
        }
    }
    let origin = |column: &Column| stored.definition.columns.iter().position(|was| was.id == column.id);
    copy_rows(context, (stored.clone(), files), table, origin, TAG).await
}

fn add_column(context: &Context<'_>, table: &mut Table, stored: &mut Table, mut column: Column) -> Result<()> {
    check_vacant(&table.definition.columns, &column.name, &table.full_name())?;
    mayfly_dialect::settle_default(&mut column, &context.engine.state)?;
    mayfly_dialect::check_column(&column)?;
    if let Filling::Constant(value) = mayfly_dialect::filling(&column, &context.engine.state)? {
        column.initial = value;
        // Its name may be that of a column which this statement has dropped.
        let id = table.definition.next_id();
        let name = format!("Added {id}");
        stored.definition.columns.push(Column { id, name, not_null: column.initial.is_some(), ..column.clone() });
    }
    mayfly_dialect::add_column(&mut table.definition, column)
}

async fn drop_column(context: &mut Context<'_>, table: &mut Table, name: &str, cascade: bool) -> Result<()> {
    let id = column_of(&table.definition.columns, name, &table.full_name())?.id;
    table.definition.release(id);
    let definition = &table.definition;
    let action = format!("drop column \"{name}\" of \"{}\"", table.full_name());
    let obstacles = [
        (definition.columns.len() == 1, "it is the only one; drop the table"),
        (definition.distribution == Distribution::Key(id), "it is the DISTKEY; first ALTER DISTKEY or DISTSTYLE"),
        (definition.sort_key.columns().contains(&id), "it is in the SORTKEY; first ALTER SORTKEY"),
    ];
    if let Some((_, reason)) = obstacles.iter().find(|(applies, _)| *applies) {
        return Err(Error::new(SqlState::INVALID_TABLE_DEFINITION, format!("cannot {action}: {reason}")));
    }
    let mut doomed = BTreeSet::from([id]);
    for key in definition.keys.iter().filter(|key| key.columns.contains(&id)) {
        allow(cascade || key.columns.len() == 1, &action, || describe(key, table))?;
        doomed.insert(key.id);
    }
    release_column(context.transaction, table.id, id, &action, cascade).await?;
    release_references(context.transaction, table, &|columns| columns.contains(&id), &action, cascade).await?;
    retire(context.transaction, table, &doomed).await
}

async fn alter_column(context: &mut Context<'_>, table: &mut Table, name: &str, change: &ColumnChange) -> Result<()> {
    let mut column = column_of(&table.definition.columns, name, &table.full_name())?.clone();
    match change {
        ColumnChange::Type { sql_type, .. } if *sql_type == column.sql_type => {}
        ColumnChange::Type { sql_type, cascade } => {
            mayfly_dialect::check_type_change(&column, *sql_type)?;
            let action = format!("change the type of column \"{name}\" of \"{}\"", table.full_name());
            release_column(context.transaction, table.id, column.id, &action, *cascade).await?;
            column.sql_type = *sql_type;
        }
        ColumnChange::Encoding(encoding) => column.encoding = Some(encoding.clone()),
        ColumnChange::Default(default) => {
            column.default = default.clone();
            mayfly_dialect::settle_default(&mut column, &context.engine.state)?;
        }
        ColumnChange::NotNull(false)
            if keys::primary_key(table).is_some_and(|key| key.columns.contains(&column.id)) =>
        {
            let message = format!("column \"{name}\" is in the PRIMARY KEY; drop that constraint first");
            return Err(Error::new(SqlState::INVALID_TABLE_DEFINITION, message));
        }
        ColumnChange::NotNull(not_null) => column.not_null = *not_null,
    }
    mayfly_dialect::check_column(&column)?;
    table.definition.columns.iter_mut().filter(|old| old.id == column.id).for_each(|old| *old = column.clone());
    Ok(())
}

/// All of the table's files if they do not suit its new definition, and otherwise none. Only a change that depends on
/// the rows reads them, and so conflicts with their writers.
async fn files_to_convert(context: &mut Context<'_>, stored: &Table, table: &Table) -> Result<Vec<Arc<DataFile>>> {
    let (mut must_rewrite, mut tightened) = (false, Vec::new());
    for column in &table.definition.columns {
        match stored.definition.column_by_id(column.id) {
            Some(was) => {
                must_rewrite |= !is_stored_alike(was.sql_type, column.sql_type);
                tightened.extend((column.not_null && !was.not_null).then_some(column));
            }
            None => must_rewrite = true,
        }
    }
    if !must_rewrite && tightened.is_empty() {
        return Ok(Vec::new());
    }
    let files = context.transaction.files(table.id).await?;
    for (column, file) in itertools::iproduct!(tightened, &files) {
        let absent = if column.initial.is_some() { 0 } else { file.rows() };
        let nulls = file.position_of(column.id).map_or(absent, |at| file.columns[at].zone.nulls);
        if nulls > file.deletes.as_ref().map_or(0, |deletes| deletes.rows) {
            let message = format!(
                "column \"{}\" cannot be NOT NULL while rows have no value for it; give it a DEFAULT, or UPDATE them",
                column.name
            );
            return Err(Error::new(SqlState::NOT_NULL_VIOLATION, message));
        }
        // They may all be in deleted rows, and the rewrite finds out.
        must_rewrite |= nulls > 0;
    }
    Ok(if must_rewrite { files } else { Vec::new() })
}

fn check_vacant(columns: &[Column], name: &str, relation: &str) -> Result<()> {
    if columns.iter().all(|column| column.name != name) {
        return Ok(());
    }
    Err(Error::new(SqlState::DUPLICATE_COLUMN, format!("column \"{name}\" of \"{relation}\" already exists")))
}
