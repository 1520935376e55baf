//! The hash of a DISTKEY's value. It is the format's hash, of a form that keys of different columns share whenever they
//! compare as equal. Stored buckets depend on it, so it must never change.

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use itertools::Itertools;
use mayfly_catalog::{Column, Result, SqlType};

use crate::prune::Value;
use crate::sketch::hash::{bytes, for_each_hash, for_each_integer, integer};
use crate::sketch::hash_of;

const NULL: u64 = 0;

/// One for each row.
pub(crate) fn hashes_of_keys(keys: &dyn Array, case_insensitive: bool) -> Result<Vec<u64>> {
    let mut hashes = Vec::with_capacity(keys.len());
    match *keys.data_type() {
        DataType::Utf8View if case_insensitive => {
            let mut buffer = String::new();
            hashes.extend(keys.as_string_view().iter().flatten().map(|text| folded(text, &mut buffer)));
        }
        DataType::Decimal128(_, scale @ 1..) => for_each_integer(keys, |it| hashes.push(decimal(it, scale as u8)))?,
        _ => for_each_hash(keys, |hash| hashes.push(hash))?,
    }
    let Some(nulls) = keys.nulls().filter(|nulls| nulls.null_count() > 0) else { return Ok(hashes) };
    let mut all = vec![NULL; keys.len()];
    nulls.valid_indices().zip(hashes).for_each(|(row, hash)| all[row] = hash);
    Ok(all)
}

/// That of a value which is sought in the column `key`.
pub(crate) fn hash_of_key(value: &Value, key: &Column) -> u64 {
    match (value, key.sql_type) {
        (Value::Int(digits), SqlType::Decimal { scale, .. }) => decimal(*digits, scale),
        (Value::Bytes(text) | Value::Trimmed(text), _) if key.case_insensitive => {
            folded(&String::from_utf8_lossy(text), &mut String::new())
        }
        _ => hash_of(value),
    }
}

/// Without the zeros at the end of its fraction, so that the scale makes no difference.
fn decimal(mut digits: i128, mut scale: u8) -> u64 {
    while scale > 0 && digits % 10 == 0 {
        (digits, scale) = (digits / 10, scale - 1);
    }
    integer(digits)
}

fn folded(text: &str, buffer: &mut String) -> u64 {
    buffer.clear();
    buffer.extend(text.chars().map(|letter| letter.to_lowercase().exactly_one().unwrap_or(letter)));
    bytes(buffer.as_bytes())
}
