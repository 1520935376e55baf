//! Materialized views of Kafka's topics. docs/kafka.md describes them.
//!
//! ```text
//! events ─► checks ─► the view's query ─► files of the view    ┐
//!              └──────────┴─ those that fail ─► the bad rows   ├─ one commit
//!                                           the next offsets   ┘
//! ```
//!
//! The offsets are in the view's entry, which a refresh reads and writes. So of two refreshes at once only one commits.

pub(crate) mod bad_rows;
mod replay;
mod transform;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::MemTable;
use futures::{StreamExt, TryStreamExt, stream};
use mayfly_catalog::{
    Column, Error, ExternalSchema, Materialization, Object, Result, SqlState, SqlType, Stream, System, Transaction,
    View,
};
use mayfly_dialect::{IntoSql, Relation, TableName, table_schema};
use mayfly_remote::{Offsets, Reading, Topic, event_columns};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub(crate) use self::replay::replay;
use self::transform::{Reject, Transform};
use crate::Warehouse;
use crate::names::Found;
use crate::statements::{Action, Context};
use crate::workgroups::{Role, Wish};
use crate::writing::write_rows;

/// A long refresh commits after each round. A round's bad rows are held in memory.
const ROUND_BYTES: usize = 1 << 30;
const ROUND_TIME: Duration = Duration::from_secs(60);
const BAD_BYTES: usize = 64 << 20;
/// What an event is taken to weigh in a workgroup's queue.
const EVENT_BYTES: u64 = 1 << 10;

pub(crate) type Extents = BTreeMap<i32, Range<i64>>;

/// A refresh between its rounds.
#[derive(Serialize, Deserialize)]
struct Rounds {
    /// Where the partitions ended when it began.
    ends: Offsets,
    events: usize,
    rejects: usize,
}

#[derive(Default)]
struct Tally {
    events: usize,
    bytes: usize,
    rejects: Vec<Reject>,
    bad_bytes: usize,
}

/// What a view's query is bound to.
pub(crate) fn relation() -> Result<Relation> {
    let columns = event_columns();
    let provider = Arc::new(MemTable::try_new(table_schema(&columns), vec![Vec::new()]).sql()?);
    Ok(Relation { trailing_blanks: vec![false; columns.len()], columns, provider, shapes: Default::default() })
}

pub(crate) fn only_in_view(topic: &str) -> Error {
    let message = format!(
        "\"{topic}\" is a topic, which only a materialized view of nothing else can read; create one, and query that"
    );
    Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
}

/// Which topic a new view reads, if it reads one.
pub(crate) fn topic_in(sources: &[(TableName, Found)]) -> Option<(&ExternalSchema, &str)> {
    sources.iter().find_map(|(_, found)| match found {
        Found::Remote(schema, name) if schema.remote.as_ref()?.system == System::Kafka => {
            Some((&**schema, name.as_str()))
        }
        _ => None,
    })
}

/// Where each row has come from. They follow the view's `own`.
pub(crate) fn hidden_columns(own: &[Column]) -> Result<Vec<Column>> {
    let names = ["its kafka partition", "its kafka offset"];
    mayfly_dialect::check_names(
        own.len() + 2,
        own.iter().map(|it| &it.name).find(|name| names.contains(&name.as_str())),
    )?;
    Ok(names
        .into_iter()
        .zip(Materialization::SHOWN_ID + 1..)
        .map(|(name, id)| Column::new(id, name, SqlType::BigInt))
        .collect())
}

pub(crate) async fn topic_of(transaction: &mut Transaction, stream: &Stream) -> Result<Topic> {
    let schema = transaction.external_schema(stream.topic.0).await?;
    let (remote, schema) =
        schema.and_then(|it| Some((it.remote.clone()?, it))).ok_or_else(|| Error::internal("a topic has no schema"))?;
    Topic::open(schema, remote, &stream.topic.1).await
}

/// Checks a new view, which takes in nothing yet.
pub(crate) async fn create(context: &mut Context<'_>, view: &Arc<View>, stream: &Stream) -> Result<()> {
    Transform::new(context, view, stream).await?;
    topic_of(context.transaction, stream).await?.extents().await?;
    bad_rows::follow(context, None, &Object::View(view.clone())).await?;
    bad_rows::table(context, view).await.map(drop)
}

pub(crate) async fn refresh(
    context: &mut Context<'_>,
    view: &Arc<View>,
    stream: &Stream,
    tag: &'static str,
) -> Result<Action> {
    let transform = Transform::new(context, view, stream).await?;
    if context.is_explaining {
        return Ok(Action::Commit(tag));
    }
    let (topic, mut own) =
        (topic_of(context.transaction, stream).await?, view.materialized.clone().unwrap_or_default());
    let extents = topic.extents().await?;
    let earlier: Option<Rounds> = context.cursor.and_then(|cursor| serde_json::from_str(cursor).ok());
    let ends = extents.iter().map(|(partition, extent)| (*partition, extent.end)).collect();
    let (mut rounds, starts) =
        (earlier.unwrap_or(Rounds { ends, events: 0, rejects: 0 }), starts(view, &own.refresh.offsets, &extents)?);
    let wanted =
        starts.iter().filter_map(|(partition, start)| Some((*partition, *start..*rounds.ends.get(partition)?)));
    let (wanted, mut is_whole): (Extents, _) = (wanted.filter(|(_, range)| !range.is_empty()).collect(), true);
    let before = std::mem::replace(&mut own.refresh.offsets, starts);
    if !wanted.is_empty() {
        let weight = EVENT_BYTES * wanted.values().map(|range| (range.end - range.start) as u64).sum::<u64>();
        context.take_turn(Wish { weight, fans_out: false, role: Role::Plain, is_light: false }).await?;
        let reading = topic.read(wanted, context.warehouse.now().timestamp_micros())?;
        let (reached, tally);
        (reached, is_whole, tally) = take_in(context, view, reading, transform).await?;
        own.refresh.offsets.extend(reached);
        (rounds.events, rounds.rejects) = (rounds.events + tally.events, rounds.rejects + tally.rejects.len());
        bad_rows::add(context, view, tally.rejects).await?;
    }
    if own.refresh.offsets != before {
        (own.refresh.time, own.refresh.commit) = (context.warehouse.now(), context.transaction.snapshot().number());
        context.transaction.rematerialize(view, own).await?;
    }
    if !is_whole {
        return Ok(Action::Again(tag, serde_json::to_string(&rounds).map_err(Error::internal)?));
    }
    let bad = (rounds.rejects > 0).then(|| format!(", of which {} are in {}", rounds.rejects, bad_rows::name(view)));
    context.notices.push(format!(
        "materialized view \"{}\" has taken in {} events{}",
        view.name,
        rounds.events,
        bad.unwrap_or_default()
    ));
    Ok(Action::Commit(tag))
}

/// One round. Returns how far it has got, and whether that is to the end.
async fn take_in(
    context: &mut Context<'_>,
    view: &View,
    reading: Reading,
    transform: Transform,
) -> Result<(Offsets, bool, Tally)> {
    let (Reading { mut batches, is_enough, reached }, transform) = (reading, Arc::new(transform));
    let (tally, started, has_rounds) =
        (Arc::new(Mutex::new(Tally::default())), Instant::now(), context.session.block.is_none());
    let shared = tally.clone();
    let start = move |events: arrow::array::RecordBatch| {
        let (transform, tally, is_enough) = (transform.clone(), shared.clone(), is_enough.clone());
        SpawnedTask::spawn(async move {
            let (rows, rejects) = transform.apply(&events).await?;
            let mut tally = tally.lock();
            (tally.events, tally.bytes) =
                (tally.events + events.num_rows(), tally.bytes + mayfly_dialect::size_of_rows(&events));
            tally.bad_bytes += rejects.iter().map(Reject::bytes).sum::<usize>();
            tally.rejects.extend(rejects);
            let is_long = tally.bytes > ROUND_BYTES || tally.bad_bytes > BAD_BYTES || started.elapsed() > ROUND_TIME;
            is_enough.store(has_rounds && is_long, Relaxed);
            Ok(stream::iter(rows).map(Ok))
        })
    };
    let rows =
        stream::poll_fn(move |task| batches.poll_recv(task)).map(start).buffered(context.warehouse.machine.cores);
    let rows = rows.map(|ended| -> Result<_> { ended.map_err(Error::internal)? }).try_flatten();
    let (table, stamp) = (Arc::new(view.storage().unwrap_or_default()), context.transaction.stamp());
    let files =
        context.warehouse.machine.watch(write_rows(&table, stamp, rows, context.engine.state.task_ctx())).await?;
    context.transaction.changes().append(view.id, files);
    let (reached, is_whole) = reached.await.map_err(Error::internal)??;
    Ok((reached, is_whole, std::mem::take(&mut tally.lock())))
}

/// Where each partition is to be read from. Fails if that would pass over an event.
fn starts(view: &View, stored: &Offsets, extents: &Extents) -> Result<Offsets> {
    check_same_topic(view, stored, extents)?;
    let start = |(partition, extent): (&i32, &Range<i64>)| match next_offset(stored, *partition, extent) {
        start if start >= extent.start => Ok((*partition, start)),
        start => Err(broken(
            view,
            format!(
                "offsets {start} to {} of partition {partition} were lost to retention before they were read; to go on \
                     without them, ALTER MATERIALIZED VIEW ... REPLAY FROM EARLIEST PARTITION {partition}",
                extent.start - 1
            ),
        )),
    };
    extents.iter().map(start).collect()
}

/// A partition that has been added since the first refresh is read from its very start.
pub(crate) fn next_offset(stored: &Offsets, partition: i32, extent: &Range<i64>) -> i64 {
    stored.get(&partition).copied().unwrap_or(if stored.is_empty() { extent.start } else { 0 })
}

fn check_same_topic(view: &View, stored: &Offsets, extents: &Extents) -> Result<()> {
    let Some((partition, next)) =
        stored.iter().find(|(partition, next)| extents.get(partition).is_none_or(|it| it.end < **next))
    else {
        return Ok(());
    };
    let cause = format!(
        "partition {partition} no longer reaches offset {next}, so the topic has been made anew or has lost events; \
         keep the rows with CREATE TABLE AS, and create the view again"
    );
    Err(broken(view, cause))
}

fn broken(view: &View, cause: String) -> Error {
    Error::new(
        SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
        format!("materialized view \"{}\" cannot go on: {cause}", view.name),
    )
}

impl Warehouse {
    /// Whether a refresh of the view would take in events, or has a failure to record.
    pub(crate) async fn has_events(&self, view: uuid::Uuid) -> bool {
        let look = async {
            let mut transaction = self.begin().await?;
            let Some(Object::View(view)) = transaction.object_by_id(view).await? else { return Ok(false) };
            let Some(Materialization { stream: Some(stream), refresh, .. }) = &view.materialized else {
                return Ok(false);
            };
            let extents = topic_of(&mut transaction, stream).await?.extents().await?;
            Ok::<_, Error>(!extents.iter().map(|(partition, extent)| (partition, &extent.end)).eq(&refresh.offsets))
        };
        look.await.unwrap_or(true)
    }
}
