//! What a result is kept under: a digest of all that its plan is made from.
//!
//! The binder gives the same plan for the same syntax tree, settings, user and catalog, or says that it has used
//! something fleeting. So the key can be had without binding or optimising, which take far longer than a look-up.

use std::hash::{Hash, Hasher};

use mayfly_catalog::{Principal, Trace};
use mayfly_dialect::{Environment, Query};
use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN};
use serde::{Deserialize, Serialize};

/// They only name a session's work. A query that asks for one is not cached.
const LABELS: [&str; 3] = ["application_name", "query_group", "workgroup"];

pub(super) type Digest = [u8; SHA256_OUTPUT_LEN];

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Key {
    pub(super) digest: Digest,
    /// It leaves out the catalog, so that a query's new result takes the place of its old one in the store.
    pub(super) question: u64,
    /// Whether the result may be written to the store.
    pub(super) is_shareable: bool,
}

impl Key {
    /// `trace` has the look-up of the query's names. `None` if they lead out of the warehouse's own tables.
    pub fn of(query: &Query, environment: &Environment, who: &Principal, trace: &Trace) -> Option<Self> {
        let seen = Some(trace.seen()).filter(|seen| !seen.is_partial)?;
        let mut hasher = Sha256(Context::new(&SHA256));
        let settings: Vec<_> = environment.settings.iter().filter(|it| !LABELS.contains(&it.0.as_str())).collect();
        // A time without a date has the zone's present offset, which changes with the seasons.
        (env!("ENGINE_BUILD"), &environment.user, who.standing(), settings, environment.style.offset).hash(&mut hasher);
        query.hash_syntax(&mut hasher);
        let question = hasher.finish();
        seen.facts.hash(&mut hasher);
        Some(Self { digest: hasher.digest(), question, is_shareable: seen.has_rows && !seen.is_private })
    }
}

/// Users choose much of what is hashed, and must not be able to make their key another's.
struct Sha256(Context);

impl Sha256 {
    fn digest(&self) -> Digest {
        let mut digest = Digest::default();
        digest.copy_from_slice(self.0.clone().finish().as_ref());
        digest
    }
}

impl Hasher for Sha256 {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        mayfly_catalog::checksum(&self.digest())
    }
}
