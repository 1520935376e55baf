//! OIDs. They are not stored: each is a hash of an id, so that transactions need not agree on a counter.

use std::collections::HashSet;
use std::ops::Range;

use mayfly_catalog::checksum;
use uuid::Uuid;

pub(super) const PG_CATALOG: u32 = 11;
pub(super) const BTREE: u32 = 403;
pub(super) const PG_CLASS: u32 = 1259;
pub(super) const PG_PROC: u32 = 1255;
pub(super) const PG_DATABASE: u32 = 1262;
pub(super) const PUBLIC: u32 = 2200;
pub(super) const PG_CONSTRAINT: u32 = 2606;
pub(super) const PG_NAMESPACE: u32 = 2615;
pub(super) const PG_REWRITE: u32 = 2618;
pub(super) const INFORMATION_SCHEMA: u32 = 17_000;
pub(super) const SYSTEM_VIEWS: Range<u32> = 20_000..100_000;
pub(super) const DATABASE: u32 = 100_000;
/// Clients read an OID into a signed integer.
const USERS_OBJECTS: Range<u32> = 100_100..i32::MAX as u32;

/// What of an object an OID stands for. Keys and columns are given by their ids.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Itself,
    Rule,
    Key(u32),
    Index(u32),
    Default(u32),
}

/// Gives each OID out once. Where two hashes meet, whoever asks later gets the next free number; so the older ask first.
#[derive(Default)]
pub(super) struct Oids(HashSet<u32>);

impl Oids {
    pub fn take(&mut self, id: Uuid, part: Part) -> u32 {
        let (kind, number) = match part {
            Part::Itself => (0, 0),
            Part::Rule => (1, 0),
            Part::Key(id) => (2, id),
            Part::Index(id) => (3, id),
            Part::Default(id) => (4, id),
        };
        self.take_from(checksum(&[id.as_bytes().as_slice(), &[kind], &number.to_le_bytes()].concat()))
    }

    fn take_from(&mut self, mut hash: u64) -> u32 {
        while !self.0.insert(within(USERS_OBJECTS, hash)) {
            hash = hash.wrapping_add(1);
        }
        within(USERS_OBJECTS, hash)
    }
}

pub(super) fn within(range: Range<u32>, hash: u64) -> u32 {
    range.start + (hash % u64::from(range.end - range.start)) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_that_meet_get_different_oids() {
        let (mut oids, last) = (Oids::default(), USERS_OBJECTS.len() as u64 - 1);
        let given = [7, 7, 8, last, last].map(|hash| oids.take_from(hash));
        assert_eq!(given, [100_107, 100_108, 100_109, i32::MAX as u32 - 1, 100_100]);
    }
}
