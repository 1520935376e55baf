//! Guessing how many of a file's rows meet a condition.

use mayfly_catalog::{Bounds, SketchKind, Zone};

use super::build::{FEW_VALUES, is_constant};
use super::hash::hash_of;
use super::probe::FileProbes;
use crate::prune::{Condition, Test};

impl FileProbes<'_> {
    /// Whether some row may meet `condition`, going by the file's sketches and by the zones that `zone` gives.
    pub fn may_match<'a>(&self, condition: &Condition, zone: &impl Fn(u32) -> Option<&'a Zone>) -> bool {
        condition.holds(&|id, test| self.may_pass(id, test, zone(id)))
    }

    /// The share of the rows that meet `condition`, taking its parts to be independent.
    pub fn share<'a>(&self, condition: &Condition, zone: &impl Fn(u32) -> Option<&'a Zone>) -> f64 {
        match condition {
            Condition::All(parts) => parts.iter().map(|part| self.share(part, zone)).product(),
            Condition::Any(parts) => parts.iter().map(|part| self.share(part, zone)).sum::<f64>().min(1.0),
            Condition::Column(id, test) if !self.may_pass(*id, test, zone(*id)) => 0.0,
            Condition::Column(id, test) => match test.sought().filter(|_| !zone(*id).is_none_or(is_constant)) {
                // A column has no counts if none of its values repeats.
                Some(value) => (self.count(*id, hash_of(value)).unwrap_or(1.0) / self.file.rows() as f64).min(1.0),
                None => 1.0,
            },
        }
    }

    /// Whether a value that is not ruled out is all but certain to be in one of the column's live rows.
    pub fn is_telling(&self, column_id: u32, hashes: &[u64], zone: &Zone) -> bool {
        let is_gapless = matches!(zone.bounds, Bounds::Int(least, most) if most.abs_diff(least) < FEW_VALUES as u128)
            && self.slot(column_id, SketchKind::Bloom).is_none();
        let was_asked = |hash: &u64| self.block(column_id, SketchKind::Bloom, *hash).is_some();
        self.file.deletes.is_none() && (is_constant(zone) || is_gapless || hashes.iter().all(was_asked))
    }

    fn may_pass(&self, column_id: u32, test: &Test, zone: Option<&Zone>) -> bool {
        zone.is_none_or(|zone| test.may_match(zone))
            && test.sought().is_none_or(|value| self.may_contain(column_id, hash_of(value)))
    }
}
