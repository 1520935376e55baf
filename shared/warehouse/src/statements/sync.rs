//! COPY ... FORMAT AS DELTA, which makes a table equal to a Delta table.
//!
//! Each data file holds rows of one source file, and says of which. So a sync needs no memory of earlier ones, and
//! mends whatever has been done to the table since:
//!
//! ```text
//! the source's files     a    b    c'   d            c' is c with more deletes
//! the table's files      a    b b  c         x       b filled two; x is from an INSERT, or a VACUUM
//!                        keep keep drop      drop    and c' and d are read
//! ```

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use mayfly_catalog::{Changes, Column, DataFile, Mirrored, Object, Result, SqlType, Stamp, Synced, Table, encode};
use mayfly_dialect::copy::Copy;
use mayfly_sources::delta::Version;
use mayfly_sources::{Access, CopyExec, File, Listing, Target};
use ring::digest::{self, SHA256};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Action, Context};
use crate::pipeline::{Destination, Pipeline};

/// No table's column has an empty name.
const SOURCE_NUMBER: &str = "";

/// Where a sync's rows go. Each comes with the number of its source file.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Mirror {
    pub table: Arc<Table>,
    pub stamp: Stamp,
    /// The files that are read.
    pub sources: Vec<Uuid>,
    /// How many are not.
    pub unchanged: u64,
}

pub(super) async fn sync(
    context: &mut Context<'_>,
    copy: &Copy,
    table: Arc<Table>,
    folder: &str,
    access: &Access,
) -> Result<Action> {
    let mut target = Target::of_copy(&table, copy)?;
    let Version { number, table_id, layout, files } = Version::newest(folder, &copy.authority, access).await?;
    layout.check_matches(&target)?;
    let synced = Some(Synced { location: layout.location.clone(), version: number });
    if table.synced != synced {
        context.transaction.put(Object::Table(Arc::new(Table { synced, ..Table::clone(&table) }))).await?;
    }

    let columns = target.columns.iter().map(|it| (it.id, it.sql_type, layout.member(&it.name))).collect_vec();
    let mut reading = digest::Context::new(&SHA256);
    reading.update(&encode(&(table.id, table_id, columns, &copy.options))?);
    let named = |file: File| {
        let mut hash = reading.clone();
        hash.update(&encode(&(&file.location, file.size, file.modified, &file.delta))?);
        let hash = hash.finish();
        Ok((Uuid::from_bytes(std::array::from_fn(|at| hash.as_ref()[at])), file))
    };
    let mut files: Vec<(Uuid, File)> = files.into_iter().map(named).collect::<Result<_>>()?;

    let held = context.transaction.files(table.id).await?;
    let whole = whole_mirrors(&held);
    let kept: HashSet<Uuid> = files.extract_if(.., |(source, _)| whole.contains(source)).map(|it| it.0).collect();
    for file in held.iter().filter(|file| file.mirrors.is_none_or(|it| !kept.contains(&it.source))) {
        context.transaction.changes().remove_file(table.id, file);
    }

    let numbered =
        |(number, (source, file)): (usize, _)| (source, File { constants: vec![Some(number.to_string())], ..file });
    let (sources, files) = files.into_iter().enumerate().map(numbered).unzip();
    (target.delta, target.constant_columns) = (Some(layout), vec![Column::new(0, SOURCE_NUMBER, SqlType::BigInt)]);
    let files = CopyExec::over(Listing { files, authority: copy.authority.clone() }, target, copy.options.clone())?;
    let source = super::copy::rows_of(context, files, &table)?;
    let mirror = Mirror { table, stamp: context.transaction.stamp(), sources, unchanged: kept.len() as u64 };
    Ok(Action::Run(Pipeline { source, destination: Destination::Mirror(mirror) }))
}

impl Mirror {
    /// Adds the files that each partition has written, whose runs are their sources' numbers. Returns their rows.
    pub fn record(&self, mut written: Vec<Vec<DataFile>>, changes: &mut Changes) -> u64 {
        let rows = written.iter().flatten().map(|file| (file.run, file.rows())).into_grouping_map().sum();
        for files in &mut written {
            let first_run = mayfly_storage::new_run();
            for file in files {
                file.mirrors = Some(Mirrored { source: self.sources[file.run as usize], rows: rows[&file.run] });
                file.run += first_run;
            }
        }
        changes.append(self.table.id, written.concat());
        rows.into_values().sum()
    }
}

/// Whether nothing but syncs has written the table. Merging its files would make the next one read them all again.
pub(crate) fn is_mirror(table: &Table, files: &[Arc<DataFile>]) -> bool {
    table.synced.is_some() && files.iter().all(|file| file.mirrors.is_some() && file.deletes.is_none())
}

/// The source files of which every row is still there.
fn whole_mirrors(files: &[Arc<DataFile>]) -> HashSet<Uuid> {
    let live: HashMap<Mirrored, u64> =
        files.iter().filter_map(|file| Some((file.mirrors?, file.live_rows()))).into_grouping_map().sum();
    live.into_iter().filter(|(mirrored, live)| mirrored.rows == *live).map(|(mirrored, _)| mirrored.source).collect()
}
