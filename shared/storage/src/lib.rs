//! Tables as Parquet files: writing them, pruning them by their zone maps, and scanning them.

mod cache;
mod data_file;
mod decode;
mod encoding;
mod file_writer;
mod fused;
mod identity;
mod provider;
mod prune;
mod row_group;
mod scan;
mod write;
mod zone;

pub use fused::{FuseScans, FusedCounts, FusedScanExec, FusedScans};
pub use identity::IdentityExec;
pub use mayfly_kernels::InstructionSet;
pub use provider::StoredTable;
pub use scan::{ScanCounts, ScanExec};
pub use write::{WriteExec, written_files};
