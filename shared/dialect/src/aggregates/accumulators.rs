//! The ways in which DataFusion drives an [`Aggregate`]: over all rows, by group, and over a sliding window.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, not_impl_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature, Volatility,
};

use super::collected::{Collected, list_state};
use super::dynamic::Dynamic;
use super::lengths::Lengths;
use super::moments::Moments;
use super::total::{Aggregate, Exact, Float, MAX, MIN, SUM, Total};
use crate::IntoDataFusion;
use crate::types::MAX_PRECISION;

impl Aggregate {
    pub(super) fn udf(self) -> Arc<AggregateUDF> {
        Arc::new(AggregateUDF::new_from_impl(Udf {
            aggregate: self,
            signature: Signature::any(1, Volatility::Immutable),
        }))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Udf {
    aggregate: Aggregate,
    signature: Signature,
}

/// Evaluates `$body` with `$T` as the [`Total`] for an aggregate that returns `$returns`.
macro_rules! with_total {
    ($aggregate:expr, $returns:expr, $T:ident => $body:expr) => {
        match ($aggregate, $returns) {
            (Aggregate::FloatMin, _) => with_total!(@ Float<MIN>, $T => $body),
            (Aggregate::FloatMax, _) => with_total!(@ Float<MAX>, $T => $body),
            (Aggregate::VarSamp | Aggregate::VarPop | Aggregate::StddevSamp | Aggregate::StddevPop, _) => {
                with_total!(@ Moments, $T => $body)
            }
            (_, DataType::BinaryView) => with_total!(@ Dynamic, $T => $body),
            (_, DataType::Float64) => with_total!(@ Float<SUM>, $T => $body),
            (_, DataType::Interval(_)) => with_total!(@ Lengths, $T => $body),
            _ => with_total!(@ Exact, $T => $body),
        }
    };
    (@ $total:ty, $T:ident => $body:expr) => {{
        type $T = $total;
        $body
    }};
}

impl AggregateUDFImpl for Udf {
    fn name(&self) -> &str {
        self.aggregate.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(match arguments[0] {
            DataType::Decimal128(_, scale) => DataType::Decimal128(MAX_PRECISION, scale),
            DataType::Float64 | DataType::Interval(_) | DataType::BinaryView => arguments[0].clone(),
            _ => DataType::Int64,
        })
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        if args.is_distinct {
            return Ok(list_state(&args));
        }
        let columns = with_total!(self.aggregate, args.return_type(), T => T::state(&[]));
        let field = |(index, column): (usize, &ArrayRef)| {
            Field::new(format!("{}[{index}]", args.name), column.data_type().clone(), true)
        };
        Ok(columns.iter().enumerate().map(field).map(Arc::new).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        with_total!(self.aggregate, args.return_type(), T => {
            let mut single = Single::<T> { output: Output::new(self.aggregate, &args), total: T::default() };
            if !args.is_distinct {
                return Ok(Box::new(single));
            }
            Ok(Box::new(Collected::new(&args, true, move |values| {
                single.total = T::default();
                single.update_batch(std::slice::from_ref(values))?;
                single.evaluate()
            })))
        })
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        with_total!(self.aggregate, args.return_type(), T => {
            Ok(Box::new(Grouped::<T> { output: Output::new(self.aggregate, &args), totals: Vec::new() }))
        })
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if args.is_distinct {
            return not_impl_err!("DISTINCT over a sliding window");
        }
        with_total!(self.aggregate, args.return_type(), T => {
            let newer = Single::<T> { output: Output::new(self.aggregate, &args), total: T::default() };
            Ok(Box::new(Sliding { newer, newer_rows: Vec::new(), older: Vec::new() }))
        })
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}

#[derive(Debug)]
struct Output<T> {
    aggregate: Aggregate,
    returns: DataType,
    total: PhantomData<T>,
}

impl<T: Total> Output<T> {
    fn new(aggregate: Aggregate, args: &AccumulatorArgs) -> Self {
        Self { aggregate, returns: args.return_type().clone(), total: PhantomData }
    }

    fn array(&self, totals: &[T]) -> Result<ArrayRef> {
        T::results(totals, self.aggregate, &self.returns).df()
    }

    fn scalar(&self, total: T) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.array(&[total])?, 0)
    }
}

/// Visits the rows that are not NULL and pass the filter.
#[inline]
fn each_present<T: Total>(values: &ArrayRef, filter: Option<&BooleanArray>, mut visit: impl FnMut(usize, T)) {
    let passing =
        filter.and_then(|filter| NullBuffer::union(Some(&NullBuffer::new(filter.values().clone())), filter.nulls()));
    match NullBuffer::union(values.nulls(), passing.as_ref()).filter(|present| present.null_count() > 0) {
        None => T::each_value(values, visit),
        Some(present) => T::each_value(values, |row, total| {
            if present.is_valid(row) {
                visit(row, total);
            }
        }),
    }
}

/// One total for each row.
fn row_totals<T: Total>(values: &ArrayRef, filter: Option<&BooleanArray>) -> Vec<T> {
    let mut totals = vec![T::default(); values.len()];
    each_present(values, filter, |row, total| totals[row] = total);
    totals
}

#[derive(Debug)]
struct Single<T> {
    output: Output<T>,
    total: T,
}

impl<T: Total> Accumulator for Single<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let mut total = self.total;
        each_present(&values[0], None, |_, row| total.merge(row));
        self.total = total;
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        T::each_state(states, |_, total| self.total.merge(total));
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        T::state(&[self.total]).iter().map(|column| ScalarValue::try_from_array(column, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.output.scalar(self.total)
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

struct Grouped<T> {
    output: Output<T>,
    totals: Vec<T>,
}

impl<T: Total> GroupsAccumulator for Grouped<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.totals.resize(count, T::default());
        let totals = self.totals.as_mut_slice();
        each_present(&values[0], filter, |row, total| totals[groups[row]].merge(total));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.totals.resize(count, T::default());
        let totals = self.totals.as_mut_slice();
        T::each_state(states, |row, total| totals[groups[row]].merge(total));
        Ok(())
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(T::state(&emit.take_needed(&mut self.totals)))
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        self.output.array(&emit.take_needed(&mut self.totals))
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        Ok(T::state(&row_totals(&values[0], filter)))
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<T>()
    }
}

/// A queue made of two stacks, so that a row leaves without being subtracted. Subtraction would not undo a NaN, a
/// maximum, or the digits that a large float cost the small ones.
#[derive(Debug)]
struct Sliding<T> {
    newer: Single<T>,
    newer_rows: Vec<T>,
    /// For each older row, its total with the older rows that came after it. The oldest is last.
    older: Vec<T>,
}

impl<T: Total> Accumulator for Sliding<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.newer_rows.extend(row_totals::<T>(&values[0], None));
        self.newer.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in 0..values[0].len() {
            if self.older.is_empty() {
                let mut total = T::default();
                for row in self.newer_rows.drain(..).rev() {
                    total.merge(row);
                    self.older.push(total);
                }
                self.newer.total = T::default();
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut total = self.older.last().copied().unwrap_or_default();
        total.merge(self.newer.total);
        self.newer.output.scalar(total)
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        not_impl_err!("merging sliding windows")
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        not_impl_err!("the partial state of a sliding window")
    }

    fn size(&self) -> usize {
        size_of_val(self) + (self.newer_rows.capacity() + self.older.capacity()) * size_of::<T>()
    }
}
