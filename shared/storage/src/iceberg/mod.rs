//! Iceberg v2 metadata over a table's own files.
//!
//! ```text
//! current.metadata.json -> manifest list -> for each run of files:  a manifest -> our Parquet files
//!                                                                   a delete manifest -> the deleted positions
//! ```
//!
//! Only the first is ever replaced. It is made from the catalog's [`Publication`](mayfly_catalog::Publication) alone, so
//! whoever finds it behind can bring it up to date.

mod avro;
mod export;
mod manifest;
mod metadata;
mod positions;
mod types;

pub use export::{Export, is_exportable};
pub use metadata::{is_stale, point_to_newest, pointer_of, verify_pointer};
