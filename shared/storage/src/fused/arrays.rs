//! Between Arrow's arrays and the kernels' numbers.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{cast, take};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type,
    Int64Type, Time64MicrosecondType, TimeUnit, TimestampMicrosecondType,
};
use datafusion::scalar::ScalarValue;
use mayfly_kernels::{Column, InstructionSet, Rows};

use crate::decode::Decoded;

/// How the kernels hold the values of a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Also booleans, decimals, dates and times, by their stored numbers.
    Integer,
    Float,
    /// Text and bytes, as codes.
    String,
}

pub fn class_of(data_type: &DataType) -> Option<Class> {
    use DataType::*;
    match data_type {
        Boolean | Int16 | Int32 | Int64 | Decimal128(..) | Date32 => Some(Class::Integer),
        Time64(TimeUnit::Microsecond) | Timestamp(TimeUnit::Microsecond, _) => Some(Class::Integer),
        Float32 | Float64 => Some(Class::Float),
        Utf8View | Utf8 | BinaryView | Binary => Some(Class::String),
        _ => None,
    }
}

/// Evaluates `$body` with `$primitive` naming the Arrow type of a [`Class::Integer`] other than boolean.
macro_rules! with_primitive {
    ($data_type:expr, $primitive:ident => $body:expr) => {
        with_primitive!($data_type, $primitive, $body, Int16 Int16Type, Int32 Int32Type, Int64 Int64Type,
            Date32 Date32Type, Decimal128 Decimal128Type, Time64 Time64MicrosecondType,
            Timestamp TimestampMicrosecondType)
    };
    ($data_type:expr, $primitive:ident, $body:expr, $($variant:ident $arrow:ty),*) => {
        match $data_type {
            $(DataType::$variant { .. } => {
                type $primitive = $arrow;
                $body
            })*
            _ => None,
        }
    };
}

/// The values of an array of [`Class::Integer`], without its NULLs.
pub fn integers(array: &dyn Array) -> Option<Vec<i128>> {
    fn widen<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &PrimitiveArray<T>) -> Vec<i128> {
        array.iter().flatten().map(Into::into).collect()
    }
    if let Some(flags) = array.as_boolean_opt() {
        return Some(flags.iter().flatten().map(i128::from).collect());
    }
    with_primitive!(array.data_type(), T => array.as_primitive_opt::<T>().map(widen))
}

/// The low 64 bits of each row of an array of [`Class::Integer`], NULL or not.
pub fn low_words(array: &dyn Array) -> Option<Vec<i64>> {
    fn narrow<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &PrimitiveArray<T>) -> Vec<i64> {
        array.values().iter().map(|&value| value.into() as i64).collect()
    }
    if let Some(flags) = array.as_boolean_opt() {
        return Some(flags.values().iter().map(i64::from).collect());
    }
    with_primitive!(array.data_type(), T => array.as_primitive_opt::<T>().map(narrow))
}

/// Some rows of a chunk. Strings point into its entries.
pub fn gather(chunk: &Decoded, rows: &Rows, data_type: &DataType) -> Option<ArrayRef> {
    let column = chunk.column()?;
    let pack = |flags: Vec<bool>| BooleanBuffer::collect_bool(flags.len(), |at| flags[at]);
    let nulls = column.present(rows).map(|flags| NullBuffer::new(pack(flags))).filter(|nulls| nulls.null_count() > 0);
    Some(match (chunk, data_type) {
        (Decoded::Strings { entries, .. }, _) => {
            take(entries, &UInt32Array::new(column.integers(rows, |code| code as u32)?.into(), nulls), None).ok()?
        }
        (_, DataType::Boolean) => Arc::new(BooleanArray::new(pack(column.integers(rows, |flag| flag == 1)?), nulls)),
        (_, DataType::Float32) => {
            Arc::new(PrimitiveArray::<Float32Type>::new(column.floats(rows, |value| value as f32)?.into(), nulls))
        }
        (_, DataType::Float64) => {
            Arc::new(PrimitiveArray::<Float64Type>::new(column.floats(rows, |value| value)?.into(), nulls))
        }
        _ => with_primitive!(data_type, T => {
            let values = column.integers(rows, |value| value as <T as ArrowPrimitiveType>::Native)?;
            Some(Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(data_type.clone())) as ArrayRef)
        })?,
    })
}

/// The values of an array of [`Class::Float`], without its NULLs.
pub fn floats(array: &dyn Array) -> Option<Vec<f64>> {
    Some(cast(array, &DataType::Float64).ok()?.as_primitive::<Float64Type>().iter().flatten().collect())
}

pub fn to_column(set: InstructionSet, array: &dyn Array) -> Option<Column> {
    let column = match class_of(array.data_type())? {
        Class::Integer if let Some(flags) = array.as_boolean_opt() => {
            Column::from_codes(set, &flags.iter().flatten().map(u32::from).collect::<Vec<_>>(), 2)?
        }
        Class::Integer => Column::from_wide_integers(&integers(array)?)?,
        Class::Float => Column::from_doubles(set, &floats(array)?),
        Class::String => return None,
    };
    Some(with_nulls_of(column, array))
}

/// A chunk that has `value` in every row.
pub fn repeated(set: InstructionSet, value: &ScalarValue, rows: usize) -> Option<Decoded> {
    let entries = value.to_array_of_size(usize::from(!value.is_null())).ok()?;
    let codes = vec![0; rows * entries.len()];
    let spread = |column: Column| if value.is_null() { column.with_nulls(&vec![false; rows]) } else { column };
    Some(match class_of(entries.data_type())? {
        Class::String => Decoded::Strings { codes: spread(Column::from_codes(set, &codes, entries.len())?), entries },
        Class::Integer | Class::Float => Decoded::Numbers(spread(to_column(set, &entries)?.take(set, &codes)?)),
    })
}

/// Spreads the values of `column` over the rows in which `array` is not NULL.
pub fn with_nulls_of(column: Column, array: &dyn Array) -> Column {
    match array.logical_nulls() {
        Some(nulls) => column.with_nulls(&nulls.iter().collect::<Vec<_>>()),
        None => column,
    }
}

/// An array of a [`Class::Integer`] type, which all values but those of NULLs must fit.
pub fn from_integers(
    values: impl Iterator<Item = i128>,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> Option<ArrayRef> {
    if *data_type == DataType::Boolean {
        return Some(Arc::new(BooleanArray::new(values.map(|value| value == 1).collect(), nulls)));
    }
    with_primitive!(data_type, T => {
        let values = values.map(|value| value as <T as ArrowPrimitiveType>::Native).collect();
        Some(Arc::new(PrimitiveArray::<T>::new(values, nulls).with_data_type(data_type.clone())))
    })
}

pub fn from_floats(values: Vec<f64>, nulls: Option<NullBuffer>, data_type: &DataType) -> Option<ArrayRef> {
    cast(&PrimitiveArray::<Float64Type>::new(values.into(), nulls), data_type).ok()
}
