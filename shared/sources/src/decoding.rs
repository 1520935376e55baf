//! Running the libraries that decode binary files. Each of them panics on some damaged files.

use std::cell::Cell;
use std::fmt::Display;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use mayfly_catalog::{Error, Result, SqlState};

use crate::files::OpenFile;
use crate::piece::Piece;
use crate::signature;

pub(crate) const BATCH_ROWS: usize = 8192;
pub(crate) const BATCH_BYTES: u64 = 16 << 20;
pub(crate) const MAX_FOOTER_BYTES: u64 = 256 << 20;
/// Structs, lists and maps inside one another, in a file's schema.
pub(crate) const MAX_TYPE_DEPTH: usize = 200;
const CONCURRENT_READS: usize = 8;

pub(crate) fn decode<T, E: Display>(file: &OpenFile, step: impl FnOnce() -> Result<T, E>) -> Result<T> {
    match catch_quietly(step) {
        Some(result) => result.map_err(|cause| damaged(file, cause)),
        None => Err(damaged(file, "its parts contradict each other")),
    }
}

/// Tells invalid text from other damage, which the libraries do only in their messages.
pub(crate) fn or_invalid_text(file: &OpenFile, error: Error) -> Error {
    let cause = error.message.strip_prefix(&file.name()).unwrap_or_default().to_ascii_lowercase();
    if !cause.contains("utf-8") && !cause.contains("utf8") {
        return error;
    }
    let message = format!("{} has text that is not valid UTF-8; add ACCEPTINVCHARS, or write it again", file.name());
    Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message)
}

/// `None` if `step` panics. That panic is not printed; all others still are.
pub(crate) fn catch_quietly<T>(step: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static QUIET: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !QUIET.get() {
                print(panic);
            }
        }));
    });
    QUIET.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(step));
    QUIET.set(false);
    outcome.ok()
}

/// Reads ranges that the file itself has named.
pub(crate) async fn fetch(file: &OpenFile, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
    if ranges.iter().any(|range| range.start > range.end || range.end > file.size()) {
        return Err(damaged(file, "its footer points past its end"));
    }
    let reads: Vec<_> = ranges.iter().map(|range| file.read(range.clone())).collect();
    futures::stream::iter(reads).buffered(CONCURRENT_READS).try_collect().await
}

/// Takes the memory for a `part` of the file that is held whole.
pub(crate) fn reserve(piece: &Piece, part: &str, bytes: u64) -> Result<()> {
    piece.memory.try_resize(bytes as usize).map_err(|_| {
        let (name, megabytes) = (piece.file.name(), bytes >> 20);
        let message = format!("{name} has a {part} of {megabytes} MB; raise the memory limit, or write smaller ones");
        Error::new(SqlState::OUT_OF_MEMORY, message)
    })
}

/// The error for a file that begins with `start`, where the `format`'s own mark should be.
pub(crate) fn other_format(file: &OpenFile, start: &[u8], format: &str) -> Error {
    let what = match signature::recognise(start) {
        Some(_) if signature::compression(start).is_some() => "is compressed as a whole; decompress it first".into(),
        Some(what) => what.into(),
        None if file.name().contains("_delta_log/") => "belongs to a Delta table; write FORMAT AS DELTA instead".into(),
        None => format!("is not {format} file; for text, write CSV, DELIMITER or JSON instead"),
    };
    Error::new(SqlState::BAD_COPY_FILE_FORMAT, format!("{} {what}", file.name()))
}

pub(crate) fn cut_short(file: &OpenFile, what: &str) -> Error {
    Error::new(SqlState::BAD_COPY_FILE_FORMAT, format!("{} is cut short: {what}; write it again", file.name()))
}

pub(crate) fn past_limit(file: &OpenFile, what: impl Display) -> Error {
    Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, format!("{} has {what}", file.name()))
}

pub(crate) fn nested_too_deep(file: &OpenFile) -> Error {
    past_limit(file, format!("types nested more than {MAX_TYPE_DEPTH} deep; flatten them"))
}

pub(crate) fn damaged(file: &OpenFile, cause: impl Display) -> Error {
    let cause = cause.to_string().replace(char::is_control, " ");
    let cause = &cause[..cause.floor_char_boundary(300)];
    Error::new(SqlState::BAD_COPY_FILE_FORMAT, format!("{} is damaged: {cause}; write it again", file.name()))
}
