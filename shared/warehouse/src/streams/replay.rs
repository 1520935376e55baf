//! ALTER MATERIALIZED VIEW ... REPLAY: moves the offsets, and deletes what the events from there on have given.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use arrow::datatypes::TimestampMicrosecondType;
use mayfly_catalog::{Error, Result, SqlState, SqlType, Stream, Table, View};
use mayfly_dialect::{IntoSql, Start, assign_in};
use mayfly_remote::Offsets;
use mayfly_storage::Change;

use super::{bad_rows, check_same_topic, topic_of};
use crate::engine::Layout;
use crate::pipeline::{Destination, Pipeline};
use crate::statements::{Action, Context};
use crate::upkeep::Unread;

pub(crate) async fn replay(
    context: &mut Context<'_>,
    view: &Arc<View>,
    stream: &Stream,
    (start, only): (&Start, Option<i32>),
) -> Result<Action> {
    // Its owner must still be allowed to read the topic.
    context.bind_materialized(view).await?;
    let (topic, mut own) =
        (topic_of(context.transaction, stream).await?, view.materialized.clone().unwrap_or_default());
    let extents = topic.extents().await?;
    check_same_topic(view, &own.refresh.offsets, &extents)?;
    let timed = match start {
        Start::Time(text) => {
            let text: ArrayRef = Arc::new(StringViewArray::from(vec![text.as_str()]));
            let time =
                assign_in(&text, SqlType::TimestampTz, &context.engine.environment.style).map_err(|bad| bad.error)?;
            topic
                .offsets_at(time.as_primitive::<TimestampMicrosecondType>().value(0).saturating_add(999) / 1000)
                .await?
        }
        _ => Offsets::new(),
    };
    let (mut starts, invalid) =
        (Offsets::new(), |message: String| Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message)));
    for (partition, extent) in extents.iter().filter(|(partition, _)| only.is_none_or(|only| only == **partition)) {
        let offset = match start {
            Start::Earliest => extent.start,
            Start::Latest => extent.end,
            Start::Time(_) => timed.get(partition).map_or(extent.end, |offset| extent.end.min(*offset)),
            Start::Offset(offset) if (extent.start..=extent.end).contains(offset) => *offset,
            Start::Offset(_) => {
                return invalid(format!(
                    "partition {partition} can be read from offsets {} to {}",
                    extent.start, extent.end
                ));
            }
        };
        starts.insert(*partition, offset);
    }
    if starts.is_empty() {
        return invalid(format!("the topic has no partition {}", only.unwrap_or_default()));
    } else if own.refresh.offsets.is_empty() {
        own.refresh.offsets = extents.iter().map(|(partition, extent)| (*partition, extent.start)).collect();
    }
    own.refresh.offsets.extend(starts.clone());
    let storage = Arc::new(context.transaction.rematerialize(view, own).await?.storage().unwrap_or_default());

    let (table, engine) = (bad_rows::table(context, view).await?, context.engine);
    let of_bad_rows = deletion(context, table, 0, &starts).await?;
    let plan = engine.prepare(of_bad_rows.physical(engine, Layout::Local).await?)?;
    of_bad_rows.destination.finish(context.warehouse, engine, plan, context.transaction.changes(), &mut Unread).await?;
    let place = storage.definition.columns.len() - 2;
    deletion(context, storage, place, &starts).await.map(Action::Run)
}

async fn deletion(context: &mut Context<'_>, table: Arc<Table>, place: usize, starts: &Offsets) -> Result<Pipeline> {
    let files = context.transaction.files(table.id).await?;
    let source =
        context.optimized(&mayfly_views::delete_since(&table, &files, place, starts).sql()?, Vec::new()).await?;
    let change = Change { table, stamp: context.transaction.stamp(), has_copies: false, is_strict: true };
    Ok(Pipeline {
        source,
        destination: Destination::Change { change, files, verb: "ALTER MATERIALIZED VIEW".into(), counted: false },
    })
}
