//! Counters for IDENTITY columns. They stand outside transactions, so that loads do not conflict over them, and never
//! go back: a value that was rolled back is not given out again.

use bytes::Bytes;

use crate::codec::{seal, unseal};
use crate::{Result, Store, decode, encode};

/// Takes `count` numbers that nobody else has or will, and returns the first. A new sequence starts at 0.
/// `sequence` comes from [`Stamp::sequence_key`](crate::Stamp::sequence_key).
pub async fn reserve(store: &Store, sequence: &str, count: u64) -> Result<u64> {
    let mut first = 0;
    let advance = |stored: Option<Bytes>| {
        first = stored.map_or(Ok(0), |bytes| taken(store, sequence, &bytes))?;
        Ok(Some(seal(&encode(&first.saturating_add(count))?)))
    };
    store.update(sequence, advance).await?;
    Ok(first)
}

/// How many numbers the stored counter has given out.
pub(crate) fn taken(store: &Store, sequence: &str, stored: &[u8]) -> Result<u64> {
    decode(unseal(stored, &store.locate(sequence))?)
}
