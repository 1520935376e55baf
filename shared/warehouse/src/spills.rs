//! The files into which operators spill.
//!
//! The inputs of a repartition share a queue of files for each output, and its reader waits at the first that is still
//! open. Two that spill at once open two, and if the next batch is in the second, the query waits for ever. So every batch
//! ends its file. There may then be thousands, and unlike DataFusion's these hold no descriptor while they wait.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::config::ConfigNonZeroUsize;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use futures::{Stream, TryFutureExt, TryStreamExt};
use tempfile::{NamedTempFile, TempPath};
use tokio_util::io::ReaderStream;

const READ_BYTES: usize = 128 << 10;

pub(crate) fn disk() -> DiskManagerBuilder {
    DiskManagerBuilder::default().with_temp_file_factory(Arc::new(Spills))
}

pub(crate) fn configure(options: &mut ConfigOptions) {
    options.execution.max_spill_file_size_bytes = ConfigNonZeroUsize::try_new(1).expect("it is not zero");
}

struct Spills;

/// It is deleted when dropped.
struct Spill(TempPath);

struct Writer(File);

impl TempFileFactory for Spills {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(Spill(NamedTempFile::with_prefix("mayfly-spill-")?.into_temp_path())))
    }
}

impl SpillFile for Spill {
    fn path(&self) -> Option<&Path> {
        Some(&self.0)
    }

    fn size(&self) -> Option<u64> {
        self.0.metadata().ok().map(|metadata| metadata.len())
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let opened = tokio::fs::File::open(self.0.to_path_buf());
        Ok(Box::pin(
            opened.map_ok(|file| ReaderStream::with_capacity(file, READ_BYTES)).try_flatten_stream().err_into(),
        ))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(Writer(File::options().append(true).open(&self.0)?)))
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl SpillWriter for Writer {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array, RecordBatch};
    use datafusion::datasource::memory::MemorySourceConfig;
    use datafusion::execution::TaskContext;
    use datafusion::execution::runtime_env::RuntimeEnvBuilder;
    use datafusion::physical_plan::repartition::RepartitionExec;
    use datafusion::physical_plan::{ExecutionPlan, Partitioning, collect};
    use datafusion::prelude::SessionConfig;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 4)]
    async fn inputs_that_spill_at_once_leave_no_file_open_for_their_reader_to_wait_at() {
        let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_iter_values(0..8192)) as ArrayRef)]);
        let (batch, mut config) = (batch.unwrap(), SessionConfig::new());
        configure(config.options_mut());
        let inputs =
            MemorySourceConfig::try_new_exec(&vec![vec![batch.clone(); 100]; 4], batch.schema(), None).unwrap();
        let plan = Arc::new(RepartitionExec::try_new(inputs, Partitioning::RoundRobinBatch(1)).unwrap());
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(1, 1.0).with_disk_manager_builder(disk());
        let context = TaskContext::default().with_session_config(config).with_runtime(runtime.build_arc().unwrap());
        assert_eq!(collect(plan.clone(), Arc::new(context)).await.unwrap(), vec![batch; 400]);
        assert_eq!(plan.metrics().unwrap().spill_count(), Some(400));
    }
}
