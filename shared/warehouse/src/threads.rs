//! The threads that statements run on.

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

/// DataFusion recurses over plans and expressions; the dialect's limits on nesting assume this much room.
/// Pages that are never touched cost nothing.
const STACK_BYTES: usize = 256 << 20;
const SPARE_THREADS: usize = 16;
const NUDGE_INTERVAL: Duration = Duration::from_millis(100);

/// A runtime whose threads can run any statement. Run statements inside `spawn`: the caller's own stack is too small.
pub fn runtime() -> std::io::Result<Runtime> {
    builder().build()
}

/// The same for many sessions at once. A statement may hold a thread for long, in planning for one, so there are far
/// more threads than cores, and the operating system shares the cores among them.
pub fn shared_runtime() -> std::io::Result<Runtime> {
    let runtime = builder().worker_threads(SPARE_THREADS + 2 * cores()).build()?;
    // Tokio lets all idle threads sleep while one is awake, even if that one is too busy to look at the sockets.
    let handle = runtime.handle().clone();
    std::thread::Builder::new().spawn(move || {
        loop {
            std::thread::sleep(NUDGE_INTERVAL);
            handle.spawn(async {});
        }
    })?;
    Ok(runtime)
}

fn builder() -> Builder {
    let mut builder = Builder::new_multi_thread();
    // A thread keeps memory that others have freed until it next allocates, so reads of spills share a few of them.
    builder.thread_stack_size(STACK_BYTES).max_blocking_threads(2 + 2 * cores()).enable_all();
    builder
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
