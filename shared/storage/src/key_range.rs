//! The stretch of a sort key that a file covers, as far as its zones tell.

use std::cmp::Ordering;

use bytes::Bytes;
use mayfly_catalog::{Bounds, Zone};

/// Zones speak of a later column of the key only while the earlier ones are constant. Beyond that, a file is taken to
/// follow one that ends where it starts.
#[derive(Clone, Default)]
pub(crate) struct KeyRange {
    start: Vec<Value>,
    end: Vec<Value>,
}

/// In the order in which rows are sorted.
#[derive(Clone, PartialEq, PartialOrd)]
enum Value {
    Least,
    Int(i128),
    Float(f64),
    Bytes(Bytes),
    Nan,
    Null,
    Greatest,
}

impl KeyRange {
    /// `zones` has one zone for each column of the key.
    pub fn of<'a>(zones: impl Iterator<Item = Option<&'a Zone>>) -> Self {
        let mut range = Self::default();
        for zone in zones {
            let is_constant = range.start == range.end;
            let (start, end) = match zone {
                _ if !is_constant => (Value::Greatest, Value::Least),
                Some(zone) => ends(zone),
                None => (Value::Least, Value::Greatest),
            };
            range.start.push(start);
            range.end.push(end);
        }
        range
    }

    pub fn precedes(&self, other: &Self) -> bool {
        self.end <= other.start
    }

    pub fn by_start(&self, other: &Self) -> Ordering {
        (&self.start, &self.end).partial_cmp(&(&other.start, &other.end)).unwrap_or(Ordering::Equal)
    }

    pub fn by_end(&self, other: &Self) -> Ordering {
        (&self.end, &self.start).partial_cmp(&(&other.end, &other.start)).unwrap_or(Ordering::Equal)
    }
}

fn ends(zone: &Zone) -> (Value, Value) {
    let mut values = match &zone.bounds {
        Bounds::Empty => Vec::new(),
        Bounds::Int(least, most) => vec![Value::Int(*least), Value::Int(*most)],
        Bounds::Float(least, most) => vec![Value::Float(*least), Value::Float(*most)],
        Bounds::Bytes(least, most) => vec![Value::Bytes(least.clone()), Value::Bytes(most.clone())],
        Bounds::Unknown => return (Value::Least, Value::Greatest),
    };
    values.extend(zone.nan.then_some(Value::Nan));
    values.extend((zone.nulls > 0).then_some(Value::Null));
    (values.first().cloned().unwrap_or(Value::Null), values.pop().unwrap_or(Value::Null))
}
