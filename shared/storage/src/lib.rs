//! Tables as Parquet files: writing them, pruning them by their zone maps, and scanning them.

mod cache;
mod change;
mod compaction;
mod data_file;
mod decode;
mod deletes;
mod edits;
mod encoding;
mod file_writer;
mod fused;
mod identity;
mod initial;
mod key_range;
mod position;
mod provider;
mod prune;
mod rewrite;
mod row_group;
mod scan;
mod write;
mod zone;

pub use change::{Change, ChangeExec};
pub use compaction::Arrangement;
pub use deletes::verify_deletes;
pub use edits::Edits;
pub use fused::{FuseScans, FusedCounts, FusedScanExec, FusedScans};
pub use identity::IdentityExec;
pub use mayfly_kernels::InstructionSet;
pub use provider::StoredTable;
pub use rewrite::Rewrite;
pub use scan::{ScanCounts, ScanExec};
pub use write::{WriteExec, written_files};
