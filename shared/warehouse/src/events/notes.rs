//! Batches that wait in the store, since a stack's functions share no memory.
//!
//! ```text
//! work/WINDOW/KEY    a batch that came for one table within a few seconds
//! work/TABLE/lease   until when somebody is committing that table's batches
//! ```
//!
//! Each sender leaves its note, and waits until its key has a receipt or it gets the lease. The lease only saves work:
//! the receipts keep a batch from being taken twice.

use std::sync::Arc;
use std::time::Duration;

use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::{Buf, Bytes};
use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mayfly_catalog::{Receipt, Result, Table, Transaction, decode, encode, seal, unseal};
use mayfly_dialect::IntoSql;

use super::{Batch, shape_of, unchanged};
use crate::Warehouse;
use crate::execution::RunId;

const WINDOW_SECONDS: i64 = 5;
const LEASE: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Of the others' notes that one sender commits.
const GROUP_BYTES: u64 = 128 << 20;
const READS_AT_ONCE: usize = 32;

impl Warehouse {
    pub(super) async fn commit_through_notes(&self, table: &Arc<Table>, batch: Batch) -> Result<Receipt> {
        let (shape, own) = (shape_of(table)?, rand::random::<u64>());
        let folder = |window: i64| format!("work/{}/", RunId::derived(&format!("events {shape} {window}")));
        let (window, lease) = (|| Utc::now().timestamp() / WINDOW_SECONDS, format!("work/{}/lease", table.id.simple()));
        self.store().put_scratch(&(folder(window()) + &batch.key), note(&batch)?).await?;
        loop {
            let mut transaction = self.begin().await?;
            unchanged(&mut transaction, table).await?;
            if let [Some(receipt)] = transaction.receipts(table.id, &[&batch.key]).await?[..] {
                return Ok(receipt);
            } else if self.lease(&lease, own, LEASE).await? {
                let folders = [window() - 1, window()].map(folder);
                let commit = async {
                    let others = self.read_notes(&mut transaction, table, &folders, &batch.key).await?;
                    self.commit_batches(table, [batch].into_iter().chain(others).collect()).await
                };
                let receipts = commit.await;
                // If this fails, the lease runs out.
                _ = self.lease(&lease, own, Duration::ZERO).await;
                return Ok(receipts?[0]);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Takes or keeps the lease for so long, unless another has it.
    async fn lease(&self, key: &str, own: u64, time: Duration) -> Result<bool> {
        let mut is_ours = false;
        let take = |stored: Option<Bytes>| {
            let held = stored.and_then(|bytes| decode::<(u64, DateTime<Utc>)>(&bytes).ok());
            is_ours = held.is_none_or(|(holder, until)| holder == own || until <= Utc::now());
            is_ours.then(|| encode(&(own, Utc::now() + time))).transpose()
        };
        self.store().update(key, take).await.map(|()| is_ours)
    }

    /// Those that have no receipt yet.
    async fn read_notes(
        &self,
        transaction: &mut Transaction,
        table: &Table,
        [earlier, later]: &[String; 2],
        own: &str,
    ) -> Result<Vec<Batch>> {
        let (earlier, later) = tokio::try_join!(self.store().list(earlier), self.store().list(later))?;
        let notes = earlier
            .iter()
            .chain(&later)
            .filter_map(|it| Some((it.location.filename()?, it)))
            .filter(|(key, _)| *key != own);
        let (keys, notes): (Vec<_>, Vec<_>) =
            notes.sorted_by_key(|(key, _)| *key).dedup_by(|one, other| one.0 == other.0).unzip();
        let (receipts, mut bytes, mut reads) = (transaction.receipts(table.id, &keys).await?, 0, Vec::new());
        for (key, note, _) in itertools::izip!(keys, notes, receipts).filter(|(.., receipt)| receipt.is_none()) {
            bytes += note.size;
            let location = note.location.as_ref();
            reads.extend((bytes <= GROUP_BYTES).then_some(async move {
                self.store().get(location).await?.map(|stored| batch_of(key, unseal(&stored, location)?)).transpose()
            }));
        }
        let batches: Vec<_> = stream::iter(reads).buffered(READS_AT_ONCE).try_collect().await?;
        Ok(batches.into_iter().flatten().collect())
    }
}

fn note(batch: &Batch) -> Result<Bytes> {
    let mut rows = Vec::new();
    if let Some(first) = batch.rows.first() {
        let mut writer = StreamWriter::try_new(&mut rows, first.schema_ref()).sql()?;
        batch.rows.iter().try_for_each(|rows| writer.write(rows)).and_then(|()| writer.finish()).sql()?;
    }
    Ok(seal(&encode(&(batch.receipt, Bytes::from(rows)))?))
}

fn batch_of(key: &str, note: &[u8]) -> Result<Batch> {
    let (receipt, rows): (Receipt, Bytes) = decode(note)?;
    let rows = if rows.is_empty() {
        Vec::new()
    } else {
        StreamReader::try_new(rows.reader(), None).and_then(Iterator::collect).sql()?
    };
    Ok(Batch { key: key.into(), receipt, rows })
}
