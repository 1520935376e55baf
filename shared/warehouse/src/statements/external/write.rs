//! CREATE EXTERNAL TABLE AS, and INSERT into an external table. Both add files as UNLOAD does.

use std::sync::Arc;

use itertools::Itertools;
use mayfly_catalog::{Error, ExternalTable, Privilege, Result, Shape, SqlState};
use mayfly_dialect::copy::{Encoding, Format};
use mayfly_dialect::unload::{Existing, Options};
use mayfly_dialect::{Query, Relations, ResultColumn, TableLayout, plan_insert, plan_query};
use mayfly_sources::Listing;
use mayfly_sources::external::{Reading, as_folder};

use super::{define, store};
use crate::names::column_of;
use crate::statements::unload::Files;
use crate::statements::{Action, Context};

pub(crate) async fn insert(
    context: &mut Context<'_>,
    table: &ExternalTable,
    columns: &[String],
    query: &Query,
) -> Result<Action> {
    context.outside_block("INSERT into an external table")?;
    let (folder, mut options) = (as_folder(&table.storage.location), options_for(context, table).await?);
    for (values, partition) in context.transaction.partitions(table.id).await? {
        let beneath = partition.location.as_ref().and_then(|it| Some(as_folder(it).strip_prefix(&folder)?.to_owned()));
        options.taken_folders.extend(beneath.clone());
        let place = match &partition.location {
            _ if partition.is_dropped => None,
            // One that is named as a partition's folder is not looked up.
            Some(location) if beneath.is_none() || location.rsplit('/').next().is_some_and(|it| it.contains('=')) => {
                beneath
            }
            Some(location) if is_manifest(context, table, location).await? => None,
            Some(_) => beneath,
            None => continue,
        };
        options.folders.insert(values, place);
    }
    let relations = context.relations(query).await?;
    let options = Options { existing: Existing::Keep, ..options };
    write(context, table, (columns, query, &relations), options, "INSERT 0").await
}

/// `table` has no columns yet.
pub(super) async fn create_as(
    context: &mut Context<'_>,
    mut table: ExternalTable,
    partitioned_by: &[String],
    query: &Query,
) -> Result<Action> {
    context.outside_block("CREATE EXTERNAL TABLE AS")?;
    let relations = context.relations(query).await?;
    let given = TableLayout::default().definition_for(&plan_query(query, &relations, &context.engine.state)?)?.columns;
    let keys: Vec<_> = partitioned_by.iter().map(|name| column_of(&given, name, &table.full_name())).try_collect()?;
    let ordered = given.iter().filter(|column| !keys.contains(column)).chain(keys.iter().copied());
    let columns = ordered.map(|column| (column.name.clone(), Arc::new(Shape::Scalar(column.sql_type))));
    define(&mut table, &columns.collect_vec(), keys.len())?;
    store(context.transaction, table.clone()).await?;
    let (names, options) =
        (given.into_iter().map(|column| column.name).collect_vec(), options_for(context, &table).await?);
    write(context, &table, (&names, query, &relations), options, "SELECT").await.map_err(|error| match error.state {
        SqlState::DUPLICATE_FILE => {
            let message = format!(
                "{} already has files; CREATE EXTERNAL TABLE AS needs an empty LOCATION",
                table.storage.location
            );
            Error::new(error.state, message)
        }
        _ => error,
    })
}

/// The query fills the named columns.
async fn write(
    context: &Context<'_>,
    table: &ExternalTable,
    (names, query, relations): (&[String], &Query, &Relations),
    options: Options,
    verb: &str,
) -> Result<Action> {
    let plan = plan_insert(query, names, &table.columns, relations, &context.engine.state)?;
    let columns =
        table.columns.iter().map(|column| ResultColumn { name: column.name.clone(), sql_type: column.sql_type });
    let (to, authority) = (&as_folder(&table.storage.location), &table.schema.authority);
    context.write_files(&plan, columns.collect(), Files { to, authority, options, verb, counted: true }).await
}

/// For files that the table reads back as they were written.
async fn options_for(context: &Context<'_>, table: &ExternalTable) -> Result<Options> {
    let (Reading { options: read, max_file_bytes, writes_serially, .. }, location) =
        (Reading::of(table)?, &table.storage.location);
    let obstacles = [
        (
            !matches!(read.format, Format::Parquet | Format::Delimited | Format::Csv) || read.pattern.is_some(),
            "is neither Parquet nor delimited text",
        ),
        (
            read.quote.is_some_and(|quote| quote != b'"') || read.quote_escape.is_some(),
            "has a quoteChar or escapeChar of its own",
        ),
        (read.encoding != Encoding::Utf8, "is not in UTF-8"),
        (read.ignore_header > Some(1), "skips more than one line of a file"),
        (is_manifest(context, table, location).await?, "has a manifest for its LOCATION"),
    ];
    if let Some((_, obstacle)) = obstacles.iter().find(|(applies, _)| *applies) {
        return Err(Error::unsupported(format!("writing to \"{}\", which {obstacle},", table.full_name())));
    }
    Ok(Options {
        format: read.format,
        delimiter: read.delimiter,
        header: read.ignore_header == Some(1),
        escape: read.escape,
        null_as: (read.format != Format::Parquet).then(|| read.null_as.unwrap_or_else(|| "\\N".into())),
        compression: read.compression,
        is_serial: writes_serially,
        partition_by: table.partition_columns().iter().map(|column| column.name.clone()).collect(),
        max_file_bytes,
        ..Options::default()
    })
}

async fn is_manifest(context: &Context<'_>, table: &ExternalTable, location: &str) -> Result<bool> {
    let access = context.access(&table.schema.authority, Privilege::Copy).await?;
    let listing = Listing::of(&[location.to_owned()], &table.schema.authority, &access).await?;
    Ok(listing.files.iter().any(|file| file.size > 0))
}
