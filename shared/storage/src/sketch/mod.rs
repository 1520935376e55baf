//! Sketches: for each column of a data file, a Bloom filter of its values and a count-min sketch of how often they occur.
//!
//! A sketch is a row of blocks, and a value touches only the block that the top of its hash picks. A pack cuts the range
//! of hashes into stripes, and stores together the blocks of all its files that fall into one stripe:
//!
//! ```text
//!            hash 0 ................................. 2^64
//! file a     | a0 | a1 | a2 | a3 | a4 | a5 | a6 | a7 |
//! file b     |   b0    |   b1    |   b2    |   b3    |        pack:  a0 a1 a2 a3 b0 b1 c0 checksum   <- stripe 0
//! file c     |                  c0                   |               a4 a5 a6 a7 b2 b3 c0 checksum   <- stripe 1
//! ```
//!
//! So one small read answers a value for every file of a pack. Each file starts with a pack of its own, and commits
//! gather packs of like size, so that a table has few.

mod block;
mod build;
mod estimate;
mod gather;
pub(crate) mod hash;
mod pack;
mod probe;

pub(crate) use build::{ColumnSketcher, Tally};
pub use gather::{Gathering, sketches_are_scattered};
pub(crate) use hash::hash_of;
pub use pack::verify_sketches;
pub(crate) use pack::{EXTENSION, Sketch, write_pack};
pub use probe::SketchCache;
