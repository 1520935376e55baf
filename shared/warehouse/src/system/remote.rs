//! What system tables must ask other servers for. One that cannot be reached hides nothing else.

use futures::future::join_all;
use mayfly_catalog::{Column, ExternalSchema, Materialization, Result, System, Transaction};
use mayfly_dialect::NameCase;
use mayfly_remote::Database;
use tokio::sync::OnceCell;

use super::details::Detail;
use super::overview::{Overview, Relation};
use super::table::{Row, SystemTable};
use crate::access::may_use_schema;
use crate::federated::columns_of;
use crate::streams::topic_of;

pub(super) const TABLES: &[SystemTable] = &[SystemTable::view(
    "sys_stream_lag",
    "schema_name name, mv_name name, topic name, partition_id int4, next_offset int8, earliest_offset int8,
    latest_offset int8, lag int8, last_refresh_time timestamp, error_message text",
    |overview| overview.details.remote.lags.get().cloned().unwrap_or_default(),
)
.needing(Detail::Lags, &[])];

#[derive(Default)]
pub(super) struct Remote {
    lags: OnceCell<Vec<Row>>,
    tables: OnceCell<Vec<RemoteTable>>,
}

pub(super) struct RemoteTable {
    pub schema: String,
    pub name: String,
    pub columns: Vec<Column>,
}

impl Overview {
    pub(super) async fn load_lags(&self, transaction: &Transaction) -> Result<()> {
        let views = self.relations.iter().filter_map(|it| Some((it, it.view()?.materialized.as_ref()?)));
        let looks: Vec<_> = views.map(|(view, own)| lags(view, own, transaction.clone())).collect();
        self.details.remote.lags.get_or_init(async || join_all(looks).await.concat()).await;
        Ok(())
    }

    pub(super) async fn load_remote_tables(&self, transaction: &Transaction) -> Result<()> {
        let looks: Vec<_> =
            self.schemas.iter().filter_map(|it| Some(self.tables_of(it.external.as_ref()?, transaction))).collect();
        self.details
            .remote
            .tables
            .get_or_init(async || join_all(looks).await.into_iter().flatten().flatten().collect())
            .await;
        Ok(())
    }

    pub(super) fn remote_tables(&self) -> &[RemoteTable] {
        self.details.remote.tables.get().map_or(&[], Vec::as_slice)
    }

    async fn tables_of(
        &self,
        schema: &std::sync::Arc<ExternalSchema>,
        transaction: &Transaction,
    ) -> Result<Vec<RemoteTable>> {
        let remote = schema.remote.clone().filter(|it| it.system != System::Kafka);
        let (Some(remote), true) = (remote, may_use_schema(transaction, &self.who, &schema.name).await?) else {
            return Ok(Vec::new());
        };
        let tables = Database::open(schema.clone(), remote, None).await?.tables(None).await?.into_iter();
        let case = NameCase::of(&self.session.settings);
        Ok(tables
            .map(|it| RemoteTable { schema: schema.name.clone(), columns: columns_of(&it.fields, case), name: it.name })
            .collect())
    }
}

async fn lags(view: &Relation, own: &Materialization, mut transaction: Transaction) -> Vec<Row> {
    let Some(stream) = &own.stream else { return Vec::new() };
    let row = |figures: Row, error: Option<String>| {
        [row![&view.schema.name, &view.name, &stream.topic.1], figures, row![own.refresh.time, error]].concat()
    };
    let extents = match async { topic_of(&mut transaction, stream).await?.extents().await }.await {
        Ok(extents) => extents,
        Err(error) => return vec![row(vec![None; 5], Some(error.message))],
    };
    let of_partition = |(partition, extent): (i32, std::ops::Range<i64>)| {
        let next = own.refresh.offsets.get(&partition).copied().unwrap_or(if own.refresh.offsets.is_empty() {
            extent.start
        } else {
            0
        });
        let error = (!(extent.start..=extent.end).contains(&next))
            .then(|| "the partition no longer has the next offset".into());
        row(row![partition, next, extent.start, extent.end, extent.end - next], error)
    };
    extents.into_iter().map(of_partition).collect()
}
