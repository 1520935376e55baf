//! The format's hash of a value. Values that compare as equal have the same one, whatever the width of their type.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type,
    Int64Type, Time64MicrosecondType, TimeUnit, TimestampMicrosecondType,
};
use mayfly_catalog::{Error, Result};
use twox_hash::XxHash3_64;

use crate::prune::Value;

/// "Mayfly" in ASCII.
const SEED: u64 = 0x4d61_7966_6c79;

pub(crate) fn hash_of(value: &Value) -> u64 {
    match value {
        Value::Int(value) => integer(*value),
        Value::Float(value) => float(*value),
        Value::Bytes(value) | Value::Trimmed(value) => bytes(value),
    }
}

/// Calls `take` with the hash of each value that is not NULL.
pub(crate) fn for_each_hash(array: &dyn Array, mut take: impl FnMut(u64)) -> Result<()> {
    match array.data_type() {
        DataType::Float32 => numbers::<Float32Type>(array, |value| take(float(value.into()))),
        DataType::Float64 => numbers::<Float64Type>(array, |value| take(float(value))),
        DataType::Utf8View => array.as_string_view().iter().flatten().for_each(|text| take(bytes(text.as_bytes()))),
        DataType::BinaryView => array.as_binary_view().iter().flatten().for_each(|value| take(bytes(value))),
        _ => for_each_integer(array, |value| take(integer(value)))?,
    }
    Ok(())
}

/// Calls `take` with each value that is not NULL, of a type whose zones have integers for bounds.
pub(crate) fn for_each_integer(array: &dyn Array, mut take: impl FnMut(i128)) -> Result<()> {
    match array.data_type() {
        DataType::Int16 => integers::<Int16Type>(array, take),
        DataType::Int32 => integers::<Int32Type>(array, take),
        DataType::Int64 => integers::<Int64Type>(array, take),
        DataType::Decimal128(..) => integers::<Decimal128Type>(array, take),
        DataType::Date32 => integers::<Date32Type>(array, take),
        DataType::Time64(TimeUnit::Microsecond) => integers::<Time64MicrosecondType>(array, take),
        DataType::Timestamp(TimeUnit::Microsecond, _) => integers::<TimestampMicrosecondType>(array, take),
        DataType::Boolean => array.as_boolean().iter().flatten().for_each(|value| take(value.into())),
        other => return Err(Error::internal(format!("{other} values have no hash"))),
    }
    Ok(())
}

fn integers<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &dyn Array, mut take: impl FnMut(i128)) {
    numbers::<T>(array, |value| take(value.into()));
}

fn numbers<T: ArrowPrimitiveType>(array: &dyn Array, take: impl FnMut(T::Native)) {
    let array = array.as_primitive::<T>();
    match array.null_count() {
        0 => array.values().iter().copied().for_each(take),
        _ => array.iter().flatten().for_each(take),
    }
}

#[inline]
pub(crate) fn integer(value: i128) -> u64 {
    XxHash3_64::oneshot_with_seed(SEED, &value.to_le_bytes())
}

#[inline]
fn float(value: f64) -> u64 {
    const NAN: u64 = 0x7ff8 << 48;
    // Adding zero turns -0 into 0.
    let bits = if value.is_nan() { NAN } else { (value + 0.0).to_bits() };
    XxHash3_64::oneshot_with_seed(SEED, &bits.to_le_bytes())
}

/// Binary values lose their trailing blanks too. That can only make two of them look alike, which is safe.
#[inline]
pub(crate) fn bytes(value: &[u8]) -> u64 {
    let length = value.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1);
    XxHash3_64::oneshot_with_seed(SEED, &value[..length])
}
