//! A join's keys as the numbers that a [`KeySet`] holds: integers as they are, and strings by their hashes.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use mayfly_kernels::{InstructionSet, KeySet};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::fused::arrays::{Class, class_of, low_words};

/// A set of more would be too large to send to every task, and would rarely leave much out.
const MAX_KEYS: usize = 1 << 24;

/// Gathers the keys that are not NULL.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Keys {
    /// `None` once they are too many.
    numbers: Option<Vec<i64>>,
}

impl Keys {
    /// `None` for a type that scans cannot sift.
    pub fn new(data_type: &DataType) -> Option<Keys> {
        let is_view = matches!(data_type, DataType::Utf8View | DataType::BinaryView);
        (is_view || class_of(data_type) == Some(Class::Integer)).then(|| Keys { numbers: Some(Vec::new()) })
    }

    pub fn add(&mut self, values: &ArrayRef) {
        let mut numbers = self.numbers.as_ref().and_then(|_| key_numbers(values));
        if let (Some(numbers), Some(nulls)) = (&mut numbers, values.nulls()) {
            *numbers = nulls.valid_indices().map(|row| numbers[row]).collect();
        }
        self.extend(Keys { numbers });
    }

    pub fn extend(&mut self, other: Keys) {
        let both = self.numbers.take().zip(other.numbers).filter(|(own, more)| own.len() + more.len() <= MAX_KEYS);
        self.numbers = both.map(|(mut own, more)| {
            if own.is_empty() {
                return more;
            }
            own.extend(more);
            own
        });
    }

    pub fn into_set(self, most_bytes: usize) -> Option<KeySet> {
        KeySet::of(InstructionSet::best(), &self.numbers?, most_bytes)
    }
}

/// A number for each row, NULL or not. Equal values have the same.
pub(crate) fn key_numbers(values: &dyn Array) -> Option<Vec<i64>> {
    let hash = |bytes: &[u8]| XxHash3_64::oneshot(bytes) as i64;
    match values.data_type() {
        DataType::Utf8View => Some(values.as_string_view().bytes_iter().map(hash).collect()),
        DataType::BinaryView => Some(values.as_binary_view().bytes_iter().map(hash).collect()),
        _ => low_words(values),
    }
}
