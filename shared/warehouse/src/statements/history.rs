//! SHOW HISTORY, named snapshots, and how long history is kept.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use itertools::Itertools;
use mayfly_catalog::{Error, Event, Object, Power, Result, Snapshot, SqlState, SqlType, Transaction};
use mayfly_dialect::{History, TableName, Version};
use uuid::Uuid;

use super::{Action, Context, TEXT, restore};

/// A commit that changed more relations than this has the others counted.
const NAMES_SHOWN: usize = 10;

pub(super) async fn prepare(context: &mut Context<'_>, statement: &History) -> Result<Action> {
    match statement {
        History::Clone { name, if_not_exists, source } => restore::clone(context, name, *if_not_exists, source).await,
        History::RestoreTable(name) => restore::restore_table(context, name).await,
        History::RestoreDatabase(version) => restore::restore_database(context, version).await,
        History::CreateSnapshot { name, if_not_exists, version } => {
            create_snapshot(context, name, *if_not_exists, version.as_ref()).await
        }
        History::DropSnapshot { name, if_exists } => drop_snapshot(context.transaction, name, *if_exists).await,
        History::ShowSnapshots => show_snapshots(context.transaction).await,
        History::Show { table, limit } => show_history(context, table.as_ref(), *limit).await,
        History::SetRetention(retention) => {
            context.transaction.set_retention(*retention);
            Ok(Action::Commit("ALTER DATABASE"))
        }
        History::ShowRetention => {
            let seconds = context.transaction.retention().await?.as_secs();
            let units = [(24 * 3600, "day"), (3600, "hour"), (60, "minute")];
            let (unit, word) = units.into_iter().find(|(unit, _)| seconds % unit == 0).unwrap_or((1, "second"));
            let plural = if seconds == unit { "" } else { "s" };
            Ok(Action::lines("SHOW", "retention", vec![format!("{} {word}{plural}", seconds / unit)]))
        }
    }
}

/// The kept commits from the newest back. It reads the log in growing stretches, so a short look is cheap.
pub(super) struct Timeline {
    snapshot: Snapshot,
    /// The commits after this number have been read.
    read_to: u64,
    /// Oldest first.
    unseen: Vec<Event>,
}

impl Timeline {
    pub fn new(snapshot: Snapshot) -> Self {
        Self { read_to: snapshot.number(), snapshot, unseen: Vec::new() }
    }

    pub async fn next(&mut self) -> Result<Option<Event>> {
        if self.unseen.is_empty() && self.read_to >= self.snapshot.oldest_kept() {
            let last = self.read_to;
            self.read_to = last.saturating_sub(16 + 3 * (self.snapshot.number() - last));
            let events = self.snapshot.events_after(self.read_to).await?;
            self.unseen = events.into_iter().rev().filter(|event| event.number <= last).collect();
        }
        Ok(self.unseen.pop())
    }
}

async fn create_snapshot(
    context: &mut Context<'_>,
    name: &str,
    if_not_exists: bool,
    version: Option<&Version>,
) -> Result<Action> {
    // It could not hold the block's own writes, which have no commit yet.
    context.outside_block("CREATE SNAPSHOT")?;
    if context.transaction.named_snapshot(name).await?.is_none() {
        let past = match version {
            Some(version) => context.past(version).await?.1,
            None => context.transaction.clone(),
        };
        context.transaction.create_snapshot(name, &past).await?;
    } else if !if_not_exists {
        return Err(Error::new(SqlState::DUPLICATE_OBJECT, format!("snapshot \"{name}\" already exists")));
    }
    Ok(Action::Commit("CREATE SNAPSHOT"))
}

async fn drop_snapshot(transaction: &mut Transaction, name: &str, if_exists: bool) -> Result<Action> {
    if transaction.named_snapshot(name).await?.is_some() {
        transaction.drop_snapshot(name);
    } else if !if_exists {
        return Err(Error::new(SqlState::UNDEFINED_OBJECT, format!("snapshot \"{name}\" does not exist")));
    }
    Ok(Action::Commit("DROP SNAPSHOT"))
}

async fn show_snapshots(transaction: &mut Transaction) -> Result<Action> {
    let snapshots = transaction.named_snapshots().await?.into_iter();
    let rows = snapshots.map(|(name, it)| vec![Some(name), Some(it.number.to_string()), cell(it.time)]).collect();
    Ok(Action::table(
        "SHOW",
        [("name", TEXT), ("version", SqlType::BigInt), ("committed_at", SqlType::Timestamp)],
        rows,
    ))
}

/// For a table, it follows the name through drops and swaps, and each table that had the name through renames.
async fn show_history(context: &mut Context<'_>, table: Option<&TableName>, limit: u64) -> Result<Action> {
    let snapshot = context.transaction.snapshot().clone();
    let mut followed = BTreeSet::new();
    if let Some(name) = table {
        followed.extend(context.object_if(true, name).await?.map(|object| object.id()));
    }
    let (mut timeline, mut rows) = (Timeline::new(snapshot.clone()), Vec::new());
    while (rows.len() as u64) < limit
        && let Some(event) = timeline.next().await?
    {
        if let Some(name) = table {
            if context.who.has(Power::AccessSystemTable)
                && event.names.contains(&name.name)
                && event.number > snapshot.oldest_kept()
            {
                let mut before = Transaction::begin(snapshot.at(event.number - 1).await?, String::new());
                let had_name = crate::names::find(&mut before, &context.session.schemas(), name).await?;
                followed.extend(had_name.map(|object| object.id()));
            }
            if event.objects.is_disjoint(&followed) {
                continue;
            }
        }
        // The commit may have changed relations that the user knows nothing of.
        let relations =
            if context.who.has(Power::AccessSystemTable) { names_in(&snapshot, &event).await? } else { None };
        rows.push(vec![Some(event.number.to_string()), cell(event.time), Some(event.tag), relations]);
    }
    if let Some(name) = table.filter(|_| followed.is_empty() && limit > 0) {
        let message = format!("the kept history has no relation \"{name}\"");
        return Err(Error::new(SqlState::UNDEFINED_TABLE, message));
    }
    let columns =
        [("version", SqlType::BigInt), ("committed_at", SqlType::Timestamp), ("statement", TEXT), ("relations", TEXT)];
    Ok(Action::table("SHOW", columns, rows))
}

/// The names that a commit's relations had after it or, if it dropped them, before.
async fn names_in(snapshot: &Snapshot, event: &Event) -> Result<Option<String>> {
    let mut found: BTreeMap<Uuid, Object> = BTreeMap::new();
    let shown = event.objects.iter().copied().take(NAMES_SHOWN).collect_vec();
    for number in [event.number, event.number - 1] {
        if found.len() < shown.len() && number >= snapshot.oldest_kept() {
            let mut then = Transaction::begin(snapshot.at(number).await?, String::new());
            for id in shown.iter().filter(|id| !found.contains_key(id)).collect_vec() {
                found.extend(then.object_by_id(*id).await?.map(|object| (*id, object)));
            }
        }
    }
    let others = (event.objects.len() > NAMES_SHOWN).then(|| format!("{} more", event.objects.len() - NAMES_SHOWN));
    let names = found.values().map(Object::full_name).sorted().dedup().chain(others).join(", ");
    Ok(Some(names).filter(|names| !names.is_empty()))
}

fn cell(time: DateTime<Utc>) -> Option<String> {
    Some(time.format("%F %T%.6f").to_string())
}
