//! The files of an external table that is a Delta table. Its log names them, and their partitions.

use mayfly_catalog::{Column, Error, PartitionValues, Result, SqlState, SqlType};
use mayfly_dialect::copy::Format;

use super::finder::{Finder, Found, partition_value};
use super::folders::as_folder;
use super::sieve::Sieve;
use crate::access::Access;
use crate::delta::Version;
use crate::files::File;

/// Where Spectrum wants LOCATION to point. The table is the folder around it.
const MANIFESTS: &str = "/_symlink_format_manifest";

impl Finder {
    pub(super) async fn in_log(&self, sieve: Sieve<'_>, access: &Access) -> Result<Found> {
        let (table, location) = (&self.table, &self.table.storage.location);
        let root = location.split_once(MANIFESTS).map_or(&**location, |(root, _)| root);
        let newest = || Version::newest(root, &table.schema.authority, access);
        let Version { layout, files, .. } = self.version.get_or_try_init(newest).await?;
        let key = |column: &Column| layout.member(&column.name).filter(|member| member.is_partition());

        // The table may declare some of the log's partition columns as ordinary ones. They rule files out all the same.
        let mut columns = table.partition_columns().to_vec();
        columns.extend(table.data_columns().iter().filter(|column| key(column).is_some()).cloned());
        let mut members = Vec::new();
        for column in &columns {
            members.push(key(column).ok_or_else(|| {
                let (name, table) = (&column.name, table.full_name());
                let message =
                    format!("{root} is not partitioned by \"{name}\"; make that an ordinary column of \"{table}\"");
                Error::new(SqlState::INVALID_TABLE_DEFINITION, message)
            })?);
        }
        let (mut tested, mut untested) = (Vec::new(), Vec::new());
        for file in files {
            let (mut constants, mut is_plain) = (PartitionValues::new(), true);
            for (at, (column, member)) in columns.iter().zip(&members).enumerate() {
                let text = member.partition_text(file);
                match text.map_or(Ok(None), |text| partition_value(column, text)) {
                    value if at < table.partition_count => constants.push(value?),
                    Ok(value) if !is_text(column) || value.as_deref() == text => constants.push(value),
                    // What becomes of it is up to the table's properties.
                    _ => is_plain = false,
                }
            }
            if !self.is_dropped(&constants[..table.partition_count]) {
                if is_plain { &mut tested } else { &mut untested }.push(File { constants, ..file.clone() });
            }
        }
        let [mut files, pruned] = sieve.part(tested, &columns, |file| &file.constants);
        files.extend(untested);
        files.iter_mut().for_each(|file| file.constants.truncate(table.partition_count));
        Ok(Found { files, pruned: pruned.len() })
    }

    /// A Delta table's folder also holds the rows that it has deleted or moved. Call it once that has been listed.
    pub(super) fn check_has_no_log(&self) -> Result<()> {
        let root = as_folder(&self.table.storage.location);
        if self.reading.options.format != Format::Parquet || !self.folders.has_seen(&root, "_delta_log") {
            return Ok(());
        }
        let message = format!(
            "{root} is a Delta table, whose files may hold deleted rows; ALTER TABLE {} SET FILE FORMAT DELTA",
            self.table.full_name()
        );
        Err(Error::new(SqlState::INVALID_TABLE_DEFINITION, message))
    }
}

fn is_text(column: &Column) -> bool {
    matches!(column.sql_type, SqlType::Char(_) | SqlType::Varchar(_))
}
