//! How far the views of topics are behind. Brokers that cannot be reached hide no other view.

use std::ops::Range;

use futures::future::join_all;
use mayfly_catalog::{Materialization, Result, Transaction};

use super::details::Detail;
use super::overview::{Overview, Relation};
use super::table::{Row, SystemTable};
use crate::access::{principal, require_usage};
use crate::streams::{next_offset, topic_of};

pub(super) const TABLES: &[SystemTable] = &[SystemTable::view(
    "sys_stream_lag",
    "schema_name name, mv_name name, topic name, partition_id int4, next_offset int8, earliest_offset int8,
    latest_offset int8, lag int8, last_refresh_time timestamp, error_message text",
    |overview| overview.details.lags.get().cloned().unwrap_or_default(),
)
.needing(Detail::Lags, &[])];

impl Overview {
    pub(super) async fn load_lags(&self, transaction: &Transaction) -> Result<()> {
        let views = self.relations.iter().filter_map(|it| Some((it, it.view()?.materialized.as_ref()?)));
        let looks: Vec<_> = views.map(|(view, own)| lags(view, own, transaction.clone())).collect();
        self.details.lags.get_or_init(async || join_all(looks).await.concat()).await;
        Ok(())
    }
}

async fn lags(view: &Relation, own: &Materialization, mut transaction: Transaction) -> Vec<Row> {
    let Some(stream) = &own.stream else { return Vec::new() };
    let row = |figures: Row, error: Option<String>| {
        [row![&view.schema.name, &view.name, &stream.topic.1], figures, row![own.refresh.time, error]].concat()
    };
    // As a refresh does, it asks on behalf of the view's owner.
    let ask = async {
        let (schema, owner) =
            (transaction.external_schema(stream.topic.0).await?, principal(&transaction, view.owner).await?);
        require_usage(&transaction, &owner, schema.as_ref().map(|it| it.name.as_str())).await?;
        topic_of(&mut transaction, stream).await?.extents().await
    };
    let extents = match ask.await {
        Ok(extents) => extents,
        Err(error) => return vec![row(vec![None; 5], Some(error.message))],
    };
    let of_partition = |(partition, extent): (i32, Range<i64>)| {
        let next = next_offset(&own.refresh.offsets, partition, &extent);
        let error = (!(extent.start..=extent.end).contains(&next))
            .then(|| "the partition no longer has the next offset".into());
        row(row![partition, next, extent.start, extent.end, extent.end - next], error)
    };
    extents.into_iter().map(of_partition).collect()
}
