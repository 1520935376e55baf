//! Rows that wait for a client, who may take hours to ask for them. They count against the memory limit.

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use mayfly_catalog::{Error, Result, SqlState};
use mayfly_dialect::size_of_rows;

use crate::{Rows, Warehouse};

pub struct WaitingRows {
    rows: Rows,
    /// It never shrinks, since the last row keeps the buffers of all.
    memory: MemoryReservation,
}

impl Warehouse {
    pub fn hold(&self, rows: Rows) -> Result<WaitingRows> {
        // Values may share their bytes, or point into buffers that are mostly a sort's or the cache's.
        let bytes = size_of_rows(&rows.batch).min(rows.batch.get_array_memory_size());
        let memory = MemoryConsumer::new("rows that wait for a client").register(self.machine.pool());
        memory.try_grow(bytes).map_err(|_| {
            let message = format!(
                "out of memory ({} MB of rows would wait for the client); select narrower rows, close other \
                 results, or raise --memory-limit",
                bytes.div_ceil(1 << 20)
            );
            Error::new(SqlState::OUT_OF_MEMORY, message)
        })?;
        Ok(WaitingRows { rows, memory })
    }
}

impl WaitingRows {
    /// Up to `count` rows of up to `bytes`, but at least one; and the others, if there are any.
    pub fn take(self, count: usize, bytes: usize) -> (Rows, Option<Self>) {
        let Self { rows, memory } = self;
        let mut count = count.min(rows.len());
        while count > 1 && size_of_rows(&rows.batch.slice(0, count)) > bytes {
            count /= 2;
        }
        let (first, rest) = rows.split(count);
        (first, rest.map(|rows| Self { rows, memory }))
    }
}
