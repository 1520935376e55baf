//! ALTER TABLE on an external table. It changes the definition, and never a file.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use mayfly_catalog::{
    Column, Error, ExternalTable, Object, Partition, PartitionValues, Privilege, Result, Shape, SqlState, SqlType,
};
use mayfly_dialect::{Alteration, Change, ColumnChange, ExternalChange, PartitionSpec};
use mayfly_sources::external::{Finder, partition_value, settle_location};

use super::show::partition_clause;
use super::{add_column, check_name, store};
use crate::dependents::release_column;
use crate::names::{column_of, not_for_external};
use crate::statements::Context;

/// They are read together, with every query of the table. Partitions that are only found do not count.
const MAX_PARTITIONS: usize = 100_000;

/// False for a rename, which is left to do as for any relation.
pub(crate) async fn alter(
    context: &mut Context<'_>,
    old: &Arc<ExternalTable>,
    alteration: &Alteration,
) -> Result<bool> {
    let (mut table, access) =
        (ExternalTable::clone(old), context.access(&old.schema.authority, Privilege::Copy).await?);
    match alteration {
        Alteration::Rename(_) => return Ok(false),
        Alteration::RenameColumn { to, .. } => return check_name(to).map(|()| false),
        Alteration::Append { .. } => return Err(not_for_external(old, "APPEND")),
        Alteration::Owner(_) => {
            return Err(Error::unsupported("OWNER TO for an external table, which is its schema's,"));
        }
        Alteration::Changes(changes) => {
            for change in changes {
                change_column(context, &mut table, change).await?;
            }
        }
        Alteration::External(ExternalChange::AddColumn(name, shape)) => add_column(&mut table, name, shape)?,
        Alteration::External(ExternalChange::Format(format)) => format.apply(&mut table.storage),
        Alteration::External(ExternalChange::Properties(more)) => table.storage.properties.extend(more.clone()),
        Alteration::External(ExternalChange::Location(to)) => table.storage.location = settle_location(to, &access)?,
        Alteration::External(ExternalChange::AddPartitions { partitions, if_not_exists }) => {
            return add_partitions(context, old, partitions, *if_not_exists).await.map(|()| true);
        }
        Alteration::External(ExternalChange::DropPartitions { partitions, if_exists }) => {
            let dropped = |location| Partition { location, is_dropped: true };
            return edit_partitions(context, old, partitions, *if_exists, dropped).await.map(|()| true);
        }
        Alteration::External(ExternalChange::MovePartition(partition, to)) => {
            let moved = Partition { location: Some(settle_location(to, &access)?), is_dropped: false };
            let partitions = std::slice::from_ref(partition);
            return edit_partitions(context, old, partitions, false, |_| moved.clone()).await.map(|()| true);
        }
    }
    store(context.transaction, table).await.map(|()| true)
}

/// The error for a change that `object` cannot take.
pub(crate) fn not_external(object: &Object, change: &ExternalChange) -> Error {
    let ExternalChange::AddColumn(name, _) = change else {
        return super::not_external(object, "this form of ALTER TABLE");
    };
    let message =
        format!("the type of column \"{name}\" does not exist outside external tables; use one of Redshift's");
    Error::new(SqlState::UNDEFINED_OBJECT, message)
}

async fn change_column(context: &mut Context<'_>, table: &mut ExternalTable, change: &Change) -> Result<()> {
    let has = |name: &str| table.columns.iter().any(|column| column.name == name);
    let (name, cascade, new_type) = match change {
        Change::AddColumn { column, if_not_exists: true } if has(&column.name) => return Ok(()),
        Change::AddColumn { column, .. } if is_plain(column) => {
            return add_column(table, &column.name, &Arc::new(Shape::Scalar(column.sql_type)));
        }
        Change::DropColumn { name, if_exists: true, .. } if !has(name) => return Ok(()),
        Change::DropColumn { name, cascade, .. } => (name, *cascade, None),
        Change::Column(name, ColumnChange::Type { sql_type, cascade })
            if is_plain(&Column::new(0, name, *sql_type)) =>
        {
            (name, *cascade, Some(*sql_type))
        }
        _ => return Err(not_for_external(table, "a constraint, default, encoding, key or such a type")),
    };
    let id = column_of(&table.columns, name, &table.full_name())?.id;
    let action = format!("{} column \"{name}\" of \"{}\"", new_type.map_or("drop", |_| "change"), table.full_name());
    let at = table.data_columns().iter().position(|column| column.id == id).ok_or_else(|| {
        let message = format!("cannot {action}: it is a partition column; drop the table and create it again");
        Error::new(SqlState::INVALID_TABLE_DEFINITION, message)
    })?;
    release_column(context.transaction, table.id, id, &action, cascade).await?;
    table.shapes.remove(&id);
    match new_type {
        Some(sql_type) => table.columns[at].sql_type = sql_type,
        None => drop(table.columns.remove(at)),
    }
    Ok(())
}

fn is_plain(column: &Column) -> bool {
    *column == Column::new(column.id, &column.name, column.sql_type)
        && !matches!(column.sql_type, SqlType::Interval | SqlType::HllSketch)
}

async fn add_partitions(
    context: &mut Context<'_>,
    table: &ExternalTable,
    partitions: &[(PartitionSpec, Option<String>)],
    if_not_exists: bool,
) -> Result<()> {
    let access = context.access(&table.schema.authority, Privilege::Copy).await?;
    for (spec, location) in partitions {
        let values = values_of(table, spec)?;
        match context.transaction.partition(table.id, &values).await? {
            Some(Partition { is_dropped: false, .. }) if if_not_exists => continue,
            Some(Partition { is_dropped: false, .. }) => {
                let (name, partition) = (table.full_name(), partition_clause(table, &values));
                let message = format!("\"{name}\" has {partition} already; add IF NOT EXISTS, or SET its LOCATION");
                return Err(Error::new(SqlState::DUPLICATE_OBJECT, message));
            }
            _ => {}
        }
        let location = location.as_ref().map(|location| settle_location(location, &access)).transpose()?;
        context.transaction.set_partition(table.id, values, Partition { location, is_dropped: false });
    }
    if context.transaction.partitions(table.id).await?.len() > MAX_PARTITIONS {
        let message = format!(
            "a table can register {MAX_PARTITIONS} partitions; those in folders named column=value need no ADD PARTITION"
        );
        return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
    }
    Ok(())
}

/// `edit` is given the location at which each partition was registered, if it was.
async fn edit_partitions(
    context: &mut Context<'_>,
    table: &Arc<ExternalTable>,
    partitions: &[PartitionSpec],
    if_exists: bool,
    edit: impl Fn(Option<String>) -> Partition,
) -> Result<()> {
    let mut found: Option<BTreeSet<PartitionValues>> = None;
    for spec in partitions {
        let values = values_of(table, spec)?;
        let known = context.transaction.partition(table.id, &values).await?;
        if known.is_none() && found.is_none() {
            let finder = Finder::new(table.clone(), context.transaction.partitions(table.id).await?)?;
            let access = context.access(&table.schema.authority, Privilege::Copy).await?;
            found = Some(finder.partitions(&access).await?.into_keys().collect());
        }
        let is_found = || found.as_ref().is_some_and(|found| found.contains(&values));
        if known.as_ref().map_or_else(is_found, |known| !known.is_dropped) {
            context.transaction.set_partition(table.id, values, edit(known.and_then(|known| known.location)));
        } else if !if_exists {
            let (name, partition) = (table.full_name(), partition_clause(table, &values));
            let message = format!("\"{name}\" has no {partition}; svv_external_partitions lists those that it has");
            return Err(Error::new(SqlState::UNDEFINED_OBJECT, message));
        }
    }
    Ok(())
}

fn values_of(table: &ExternalTable, spec: &PartitionSpec) -> Result<PartitionValues> {
    let columns = table.partition_columns();
    let given = |column: &Column| spec.iter().find(|(name, _)| *name == column.name).map(|(_, value)| value);
    let values: Option<Vec<_>> = columns.iter().map(given).collect();
    let Some(values) = values.filter(|values| values.len() == spec.len()) else {
        let message = match columns.iter().map(|column| &column.name).join(", ") {
            names if names.is_empty() => format!("\"{}\" is not PARTITIONED BY any column", table.full_name()),
            names => format!("a partition of \"{}\" takes one value for each of: {names}", table.full_name()),
        };
        return Err(Error::new(SqlState::INVALID_COLUMN_REFERENCE, message));
    };
    let typed = |(column, value): (&Column, &Option<String>)| match value.as_deref() {
        None | Some(mayfly_sources::external::NULL_PARTITION) => Ok(None),
        Some(text) => partition_value(column, text),
    };
    columns.iter().zip(values).map(typed).collect()
}
