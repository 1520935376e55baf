//! Outside data: the files that COPY reads.
//!
//! Planning only lists the files. Their bytes, laid end to end, are cut into equal partitions, and each format's reader
//! moves the cuts to the nearest place where a row starts.

mod copy;
mod files;
mod parquet;
mod signature;
mod target;
mod text;

pub use copy::CopyExec;
pub use files::{Access, Stdin};
