//! Rows in few bytes. Most decimals and many bigints fit in a quarter or a half of what Arrow gives them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::concat;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Field, Int32Type, Int64Type, Schema, SchemaRef};
use arrow::error::ArrowError;
use itertools::Itertools;

/// Remembers the bytes that each column's numbers have needed, so that a task's batches seldom change their types.
#[derive(Default)]
pub(crate) struct Narrower {
    widths: Vec<usize>,
}

impl Narrower {
    /// One batch with the rows of `batches`, of which there is at least one. Its columns have no names.
    pub fn concat(&mut self, batches: &[RecordBatch]) -> Result<RecordBatch, ArrowError> {
        self.widths.resize(batches[0].num_columns(), size_of::<i32>());
        let column = |(at, width): (usize, &mut usize)| loop {
            match batches.iter().map(|batch| narrowed(batch.column(at), *width)).collect::<Option<Vec<_>>>() {
                Some(parts) => return concat(&parts.iter().map(AsRef::as_ref).collect_vec()),
                None => *width *= 2,
            }
        };
        let columns: Vec<ArrayRef> = self.widths.iter_mut().enumerate().map(column).try_collect()?;
        let fields = columns.iter().map(|column| Field::new("", column.data_type().clone(), true)).collect_vec();
        batch_of(Arc::new(Schema::new(fields)), columns, batches.iter().map(RecordBatch::num_rows).sum())
    }
}

/// Gives a narrowed batch its types back.
pub(crate) fn widened(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let widen = |(array, field): (&ArrayRef, &Arc<Field>)| match (array.data_type(), field.data_type()) {
        (DataType::Int32, to @ DataType::Int64) => map::<Int32Type, Int64Type>(array, i64::from, to),
        (DataType::Int32, to @ DataType::Decimal128(..)) => map::<Int32Type, Decimal128Type>(array, i128::from, to),
        (DataType::Int64, to @ DataType::Decimal128(..)) => map::<Int64Type, Decimal128Type>(array, i128::from, to),
        _ => array.clone(),
    };
    batch_of(schema.clone(), batch.columns().iter().zip(schema.fields()).map(widen).collect(), batch.num_rows())
}

/// There may be no columns.
pub(crate) fn batch_of(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch, ArrowError> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows)).with_match_field_names(false);
    RecordBatch::try_new_with_options(schema, columns, &options)
}

/// `None` if a number does not fit in `width` bytes.
fn narrowed(array: &ArrayRef, width: usize) -> Option<ArrayRef> {
    match (array.data_type(), width) {
        (DataType::Int64, 4) => fitted::<Int64Type, Int32Type>(array, |value| value as i32),
        (DataType::Decimal128(..), 4) => fitted::<Decimal128Type, Int32Type>(array, |value| value as i32),
        (DataType::Decimal128(..), 8) => fitted::<Decimal128Type, Int64Type>(array, |value| value as i64),
        _ => Some(array.clone()),
    }
}

fn fitted<F: ArrowPrimitiveType<Native: From<T::Native>>, T: ArrowPrimitiveType>(
    array: &ArrayRef,
    cut: impl Fn(F::Native) -> T::Native,
) -> Option<ArrayRef> {
    let values = array.as_primitive::<F>().values();
    let misfits = values.iter().filter(|value| F::Native::from(cut(**value)) != **value).count();
    (misfits == 0).then(|| map::<F, T>(array, cut, &T::DATA_TYPE))
}

fn map<F: ArrowPrimitiveType, T: ArrowPrimitiveType>(
    array: &ArrayRef,
    convert: impl Fn(F::Native) -> T::Native,
    to: &DataType,
) -> ArrayRef {
    Arc::new(array.as_primitive::<F>().unary::<_, T>(convert).with_data_type(to.clone()))
}
