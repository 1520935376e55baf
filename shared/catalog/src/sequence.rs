//! Counters for IDENTITY columns. They stand outside transactions, so that loads do not conflict over them, and never
//! go back: a value that was rolled back is not given out again.

use bytes::Bytes;

use crate::codec::{seal, unseal};
use crate::{Error, Result, SqlState, Store, decode, encode};

/// Stores a new counter at 0, so that one which is lost is not taken for new and gives its numbers again.
/// `sequence` comes from [`Stamp::sequence_key`](crate::Stamp::sequence_key).
pub async fn start_sequence(store: &Store, sequence: &str) -> Result<()> {
    store.put(sequence, seal(&encode(&0u64)?)).await
}

/// Takes `count` numbers that nobody else has or will, and returns the first.
pub async fn reserve(store: &Store, sequence: &str, count: u64) -> Result<u64> {
    let mut first = 0;
    let advance = |stored: Option<Bytes>| {
        first = taken(store, sequence, stored)?;
        Ok(Some(seal(&encode(&first.saturating_add(count))?)))
    };
    store.update(sequence, advance).await?;
    Ok(first)
}

/// How many numbers the stored counter has given out.
pub(crate) fn taken(store: &Store, sequence: &str, stored: Option<Bytes>) -> Result<u64> {
    let object = store.locate(sequence);
    let lost =
        || Error::new(SqlState::UNDEFINED_FILE, format!("{object}, an identity column's counter, does not exist"));
    decode(unseal(&stored.ok_or_else(lost)?, &object)?)
}
