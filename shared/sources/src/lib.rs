//! Outside data: the files that COPY reads and UNLOAD writes.
//!
//! Planning only lists the files. Their bytes, laid end to end, are cut into equal partitions, and each format's reader
//! moves the cuts to the nearest place where a row starts.
//!
//! ```text
//! Listing ──► CopyExec ──► Piece ──► a format's reader ──► Cells ──► Piece::deliver ──► batches
//!                                                                          └── bad rows ──► Ledger ──► Report
//! ```

mod access;
mod avro;
mod clutter;
mod conversion;
mod copy;
mod cuts;
mod decoding;
pub mod delta;
mod describe;
pub mod external;
mod fields;
mod files;
mod gathering;
mod infer;
mod json;
mod ledger;
mod listing;
mod manifest;
mod orc;
mod parquet;
mod piece;
mod report;
mod signature;
mod stream;
mod target;
mod text;
mod typed;
mod unload;
mod window;

pub use access::{Access, Confinement};
pub use clutter::{is_data, is_hidden, without_manifests};
pub use copy::CopyExec;
pub use describe::describe;
pub use fields::{CsvMarks, put_escaped};
pub use files::{File, OpenFile, Stdin};
pub use infer::{Group, Hints, Inference, Inferred, InferredColumn};
pub use ledger::Ledger;
pub use listing::{Listing, Unreadable};
pub use report::{FileRead, Finding, Origin, Outcome, Report, Subject};
pub use target::{Handling, OnBad, Remedy, Target};
pub use unload::{Occasion, UnloadExec, Unloading};
