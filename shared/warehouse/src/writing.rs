//! Writing rows that come from outside any plan, in this process.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::collect;
use datafusion::physical_plan::stream::{EmptyRecordBatchStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{Stream, StreamExt};
use mayfly_catalog::{Column, DataFile, Result, Stamp, Table};
use mayfly_dialect::{IntoDataFusion, IntoSql, table_schema};
use mayfly_storage::{WriteExec, written_files};
use parking_lot::Mutex;

/// `rows` has the table's columns, with NULL where an identity is to be given.
pub(crate) async fn write_rows(
    table: &Arc<Table>,
    stamp: Stamp,
    rows: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    context: Arc<TaskContext>,
) -> Result<Vec<DataFile>> {
    let columns = table.definition.columns.iter().cloned();
    let columns: Vec<_> = columns.map(|it| Column { not_null: it.not_null && it.identity.is_none(), ..it }).collect();
    let schema = table_schema(&columns);
    let own = schema.clone();
    let rows = rows.map(move |batch| Ok(RecordBatch::try_new(own.clone(), batch.df()?.columns().to_vec())?));
    let once = Once(schema.clone(), Mutex::new(Some(Box::pin(RecordBatchStreamAdapter::new(schema.clone(), rows)))));
    let rows = StreamingTableExec::try_new(schema, vec![Arc::new(once)], None, [], false, None).sql()?;
    let written =
        collect(Arc::new(WriteExec::plan(table.clone(), stamp, Arc::new(rows), true)), context).await.sql()?;
    written.iter().map(written_files).collect::<Result<Vec<_>>>().map(|files| files.concat())
}

struct Once(SchemaRef, Mutex<Option<SendableRecordBatchStream>>);

impl PartitionStream for Once {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.1.lock().take().unwrap_or_else(|| Box::pin(EmptyRecordBatchStream::new(self.0.clone())))
    }
}

impl std::fmt::Debug for Once {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Once")
    }
}
