//! VACUUM. It works in rounds, each of which rewrites some files of one table and is committed by itself.

use std::sync::Arc;

use mayfly_catalog::{DataFile, Error, Object, Power, Result, Table, TableId};
use mayfly_dialect::Vacuum;
use mayfly_storage::{Arrangement, Bucketing, Gathering, Rewrite, sketches_are_scattered};
use serde::{Deserialize, Serialize};

use super::sync::is_mirror;
use super::{Action, Context};
use crate::pipeline::{Destination, Pipeline, Source};

/// About how much a round rewrites in one process, unless more than this must be sorted together.
const ROUND_BYTES: u64 = 256 << 20;
/// The same where workers share it.
const FANNED_OUT_ROUND_BYTES: u64 = 16 << 30;
/// New files may lie beside old ones so that there is more to merge, which these further rounds see to.
const SPARE_ROUNDS: u64 = 4;

/// Where a round has left off.
#[derive(Serialize, Deserialize)]
struct Cursor {
    table: TableId,
    /// Sorting goes on to its end, even once the table has passed the threshold.
    sorts: bool,
    rounds_left: u64,
    /// The table's rows, if the round took all that there was to do.
    finished_at: Option<u64>,
}

/// Whether upkeep should vacuum the table: over 5% of it is unsorted or deleted, it has many small files
/// or packs of sketches, or far too few buckets.
pub(crate) fn is_due(table: &Table, files: &[Arc<DataFile>], bucketing: Bucketing) -> Result<bool> {
    Ok(!is_mirror(table, files)
        && (Arrangement::of(table, files, bucketing)?.is_due() || sketches_are_scattered(files)))
}

pub(super) async fn vacuum(context: &mut Context<'_>, statement: &Vacuum) -> Result<Action> {
    context.outside_block("VACUUM")?;
    let cursor: Option<Cursor> = context.cursor.map(serde_json::from_str).transpose().map_err(Error::internal)?;
    let mut tables = match &statement.table {
        Some(name) => {
            let object = context.object(name).await?;
            vec![object.storage().map_or_else(|| crate::names::as_table(object), Ok)?]
        }
        None => context.transaction.all_tables().await?,
    };
    for at in (0..tables.len()).rev().filter(|_| !context.who.has(Power::Vacuum)) {
        if !context.title_of(&Object::Table(tables[at].clone())).await?.is_owned_by(&context.who) {
            tables.swap_remove(at);
        }
    }
    tables.sort_by_key(|table| table.id);
    tables.retain(|table| cursor.as_ref().is_none_or(|cursor| table.id >= cursor.table));
    let is_shared = context.session.fanout.map_or(context.warehouse.options.auto_fanout, |tasks| tasks > 1);
    let round_bytes = if is_shared { FANNED_OUT_ROUND_BYTES } else { ROUND_BYTES };
    for table in tables {
        let files = context.transaction.files_to_rewrite(table.id).await?;
        let before = cursor.as_ref().filter(|cursor| cursor.table == table.id);
        if let Some((groups, cursor)) =
            next_round(statement, &table, &files, before, (round_bytes, context.warehouse.options.bucketing))?
        {
            let cursor = serde_json::to_string(&cursor).map_err(Error::internal)?;
            return Ok(Action::Round(context.rewrite(table, groups, "VACUUM").await?, cursor));
        }
        let (store, changes) = (context.warehouse.store(), context.transaction.changes());
        Gathering::UPKEEP.gather(store, table.id, &files, true, changes).await?;
    }
    Ok(Action::Commit("VACUUM"))
}

impl Context<'_> {
    /// Writes each group of files anew as one sorted run, with the table's present columns and no deleted rows.
    pub(crate) async fn rewrite(
        &mut self,
        table: Arc<Table>,
        groups: Vec<Vec<Arc<DataFile>>>,
        tag: &str,
    ) -> Result<Pipeline> {
        // The new files must not be committed to a table that has been dropped or altered meanwhile.
        self.transaction.object_by_id(table.id).await?;
        let table_rows = self.transaction.files_to_rewrite(table.id).await?.iter().map(|file| file.live_rows()).sum();
        Ok(Pipeline {
            destination: Destination::Replace { table: table.id, old: groups.concat(), tag: tag.into() },
            source: Source::Rewrite(Rewrite { table, stamp: self.transaction.stamp(), groups, table_rows }),
        })
    }
}

type Round = (Vec<Vec<Arc<DataFile>>>, Cursor);

fn next_round(
    Vacuum { mode, percent, .. }: &Vacuum,
    table: &Table,
    files: &[Arc<DataFile>],
    before: Option<&Cursor>,
    (round_bytes, bucketing): (u64, Bucketing),
) -> Result<Option<Round>> {
    let bytes = |files: &[Arc<DataFile>]| files.iter().map(|file| file.bytes()).sum::<u64>();
    let rows = files.iter().map(|file| file.live_rows()).sum();
    let rounds_left = before.map_or(SPARE_ROUNDS + 2 * bytes(files) / round_bytes, |cursor| cursor.rounds_left);
    // What others have written since is for the next VACUUM, or this one might never end.
    if rounds_left == 0 || before.and_then(|cursor| cursor.finished_at).is_some_and(|then| then != rows) {
        return Ok(None);
    }
    let arrangement = Arrangement::of(table, files, bucketing)?;
    let sorts = before.is_some_and(|cursor| cursor.sorts) || arrangement.must_sort(*mode, *percent);
    let mut groups = arrangement.groups(*mode, *percent, sorts, round_bytes);
    let mut taken = 0;
    let count = groups.iter().take_while(|group| {
        let has_room = taken < round_bytes;
        taken += bytes(group);
        has_room
    });
    let count = count.count();
    let finished_at = groups.split_off(count).is_empty().then_some(rows);
    let cursor = Cursor { table: table.id, sorts, rounds_left: rounds_left - 1, finished_at };
    Ok((count > 0).then_some((groups, cursor)))
}
