//! Results in the store. A query has one slot, which it shares with others, so the cache has a bound that nobody needs
//! to enforce.
//!
//! ```text
//! cache/small/N   the key and the result or, if that is large, only the key
//! cache/large/N   the key and the result
//! ```

use std::time::Duration;

use mayfly_catalog::{Result, Store, decode, encode, seal, unseal};
use serde::{Deserialize, Serialize};

use super::Kept;
use super::key::{Digest, Key};

const SMALL_SLOTS: u64 = 16_384;
const SMALL_BYTES: usize = 64 << 10;
const LARGE_SLOTS: u64 = 256;
/// A store that is slower than this, or throttles us, is done without.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Slot {
    digest: Digest,
    kept: Option<Kept>,
}

/// Whatever is missing, damaged or another query's is a miss.
pub(super) async fn read(store: &Store, key: &Key) -> Option<Kept> {
    let read_slot = async |name: String| {
        let bytes = patiently(store.get(&name)).await??;
        let slot: Slot = decode(unseal(&bytes, &name).ok()?).ok()?;
        (slot.digest == key.digest).then_some(slot.kept)
    };
    match read_slot(small(key)).await? {
        Some(kept) => Some(kept),
        None => read_slot(large(key)).await?,
    }
}

/// A failure is nobody's concern: the warehouse may be read-only, or its disk full.
pub(super) async fn write(store: &Store, key: &Key, kept: &Kept) {
    let write_slot = async |name: String, kept: Option<Kept>| {
        let slot = seal(&encode(&Slot { digest: key.digest, kept })?);
        // A slot says whose it is, so a hedge that lands late can only push out a newer result.
        if store.is_local() { store.put_unsynced(&name, slot).await } else { store.add_scratch(&name, slot).await }
    };
    let write = async {
        if requests_to_write(kept) == 1 {
            return write_slot(small(key), Some(kept.clone())).await;
        }
        write_slot(large(key), Some(kept.clone())).await?;
        write_slot(small(key), None).await
    };
    patiently(write).await;
}

pub(super) fn requests_to_write(kept: &Kept) -> u32 {
    if kept.bytes() <= SMALL_BYTES { 1 } else { 2 }
}

async fn patiently<T>(request: impl Future<Output = Result<T>>) -> Option<T> {
    let outcome = tokio::time::timeout(PATIENCE, request).await.ok()?;
    outcome.inspect_err(|error| tracing::debug!(%error, "the result cache was passed over")).ok()
}

fn small(key: &Key) -> String {
    format!("cache/small/{}.result", key.question % SMALL_SLOTS)
}

fn large(key: &Key) -> String {
    format!("cache/large/{}.result", key.question % LARGE_SLOTS)
}
