//! A cursor's rows. They are stored as pages of Arrow, so that a session holds only its place and any function can
//! fetch the next ones.
//!
//! ```text
//! work/ID/ATTEMPT/N   the pages that one attempt at DECLARE has written
//! work/ID/index       the pages of the first attempt to finish
//! ```

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{BatchCoalescer, concat_batches};
use arrow::datatypes::Schema;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Buf;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use mayfly_catalog::{Error, Result, Span, SqlState, Store, decode, encode};
use mayfly_dialect::{IntoSql, ResultColumn};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{RowSink, Rows, Session, Style, Warehouse};

const PAGE_BYTES: usize = 4 << 20;
/// Small, so that wide rows do not take a page far past its size.
const BATCH_ROWS: usize = 256;
const SENT_AT_ONCE: usize = 8192;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenCursor {
    pub columns: Arc<[ResultColumn]>,
    /// It outlasts its transaction's commit.
    pub hold: bool,
    pub folder: String,
    /// How many pages it has entered.
    entered: usize,
    /// The one with the row last fetched; none before the first row and after the last.
    page: Option<Page>,
    /// The rows of `page` that have been fetched.
    offset: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Page {
    key: String,
    span: Span,
    rows: usize,
}

impl OpenCursor {
    pub fn new(columns: Vec<ResultColumn>, hold: bool) -> Self {
        let folder = format!("work/{}", Uuid::new_v4().simple());
        Self { columns: columns.into(), hold, folder, entered: 0, page: None, offset: 0 }
    }

    /// Moves on by `count` rows, or for 0 stays on the current one. Returns how many there were.
    pub async fn fetch(
        &mut self,
        warehouse: &Warehouse,
        style: Style,
        mut count: u64,
        mut sink: Option<&mut dyn RowSink>,
    ) -> Result<u64> {
        if count == 0 && self.page.is_some() {
            (count, self.offset) = (1, self.offset - 1);
        }
        let (mut fetched, mut index) = (0, None);
        while fetched < count && !sink.as_ref().is_some_and(|sink| sink.is_satisfied()) {
            let Some(page) = self.page.as_ref().filter(|page| self.offset < page.rows) else {
                let pages: &Vec<Page> = match &index {
                    Some(pages) => pages,
                    None => index.insert(self.read_index(warehouse.store()).await?),
                };
                (self.page, self.offset) = (pages.get(self.entered).cloned(), 0);
                if self.page.is_none() {
                    break;
                }
                self.entered += 1;
                continue;
            };
            let rows = (count - fetched).min((page.rows - self.offset).min(SENT_AT_ONCE) as u64) as usize;
            if let Some(sink) = &mut sink {
                let batch = page.read(warehouse).await?.slice(self.offset, rows);
                sink.rows(Rows { columns: self.columns.clone(), batch, style }).await?;
            }
            self.offset += rows;
            fetched += rows as u64;
        }
        Ok(fetched)
    }

    async fn read_index(&self, store: &Store) -> Result<Vec<Page>> {
        let expired =
            || Error::new(SqlState::INVALID_CURSOR_NAME, "the cursor has expired; its rows are kept for a day");
        decode(&store.get(&format!("{}/index", self.folder)).await?.ok_or_else(expired)?)
    }
}

impl Session {
    /// Returns how many rows the cursor has passed.
    pub(crate) async fn fetch(
        &mut self,
        warehouse: &Warehouse,
        name: &str,
        count: u64,
        sink: Option<&mut dyn RowSink>,
    ) -> Result<u64> {
        let style = self.style();
        let cursor = self.cursors.get_mut(name).ok_or_else(|| Error::internal("the cursor has gone"))?;
        cursor.fetch(warehouse, style, count, sink).await
    }

    pub(crate) fn cursor_folders(&self) -> Vec<String> {
        self.cursors.values().map(|cursor| cursor.folder.clone()).collect()
    }
}

/// Writes a cursor's rows.
pub(crate) async fn store_rows(store: &Store, folder: &str, mut batches: SendableRecordBatchStream) -> Result<()> {
    let nullable =
        batches.schema().fields().iter().map(|it| it.as_ref().clone().with_nullable(true)).collect::<Vec<_>>();
    let schema = Arc::new(Schema::new(nullable));
    // It also drops the text that a batch shares with rows which were filtered out.
    let mut waiting = BatchCoalescer::new(schema.clone(), BATCH_ROWS);
    let (attempt, mut pages) = (Uuid::new_v4().simple(), Vec::new());
    let new_page = || StreamWriter::try_new(Vec::new(), &schema).sql();
    let (mut page, mut rows, mut ended) = (new_page()?, 0, false);
    while !ended || waiting.has_completed_batch() {
        if let Some(batch) = waiting.next_completed_batch() {
            page.write(&batch).sql()?;
            rows += batch.num_rows();
        } else if let Some(batch) = batches.try_next().await.sql()? {
            waiting.push_batch(batch).sql()?;
        } else {
            waiting.finish_buffered_batch().sql()?;
            ended = true;
        }
        let is_last = ended && !waiting.has_completed_batch();
        if rows > 0 && (is_last || page.get_ref().len() >= PAGE_BYTES) {
            let bytes = std::mem::replace(&mut page, new_page()?).into_inner().sql()?;
            let (key, span) = (format!("{folder}/{attempt}/{}", pages.len()), Span::of(0, &bytes));
            store.add_scratch(&key, bytes.into()).await?;
            pages.push(Page { key, span, rows: std::mem::take(&mut rows) });
        }
    }
    store.create(&format!("{folder}/index"), encode(&pages)?).await.map(drop)
}

impl Page {
    async fn read(&self, warehouse: &Warehouse) -> Result<RecordBatch> {
        let read = async {
            let bytes = warehouse.store().read(&self.key, self.span).await?;
            let reader = StreamReader::try_new(bytes.reader(), None).sql()?;
            concat_batches(&reader.schema(), &reader.collect::<Result<Vec<_>, _>>().sql()?).sql()
        };
        warehouse.machine.cursor_pages.get_or_insert_async(&self.key, read).await
    }
}
