//! SUM and AVG, and MIN and MAX of floats.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array};
use arrow::datatypes::*;
use datafusion::logical_expr::AggregateUDF;
use mayfly_catalog::Result;

use crate::functions::overflow;
use crate::values::number::{fits, one_nan};

/// An aggregate of one argument that skips NULLs, and is NULL over no rows.
///
/// | | Argument | Result | Partial state, never NULL |
/// |---|---|---|---|
/// | `Sum`, `Avg` | an integer | `Int64` | `low: Decimal128(38, 0)`, `carries: Int64`, `count: Int64` |
/// | `Sum`, `Avg` | `Decimal128(p, s)` | `Decimal128(38, s)` | the same |
/// | `Sum`, `Avg` | `Float64` | `Float64` | `sum: Float64`, `count: Int64` |
/// | `Sum`, `Avg` | an interval | an interval | the months, days, microseconds and count, all `Decimal128` |
/// | `FloatMin`, `FloatMax` | `Float64` | `Float64` | `value: Float64`, `count: Int64` |
/// | The variances and deviations | `Float64` | `Float64` | the count, mean and spread, all `Float64` |
///
/// An exact total is `low + carries * 2^128`, where `low` is any `i128`. Only the final result is checked against its
/// type (22003), so the outcome does not depend on how rows are split. An exact average is truncated toward zero.
/// Floats are ordered by `total_cmp`, which DataFusion's own MIN and MAX do not do for NaN and the infinities.
/// With DISTINCT, the state is instead one list of the values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Aggregate {
    Sum,
    Avg,
    FloatMin,
    FloatMax,
    VarSamp,
    VarPop,
    StddevSamp,
    StddevPop,
}

impl Aggregate {
    pub(super) const ALL: [Self; 8] = [
        Self::Sum,
        Self::Avg,
        Self::FloatMin,
        Self::FloatMax,
        Self::VarSamp,
        Self::VarPop,
        Self::StddevSamp,
        Self::StddevPop,
    ];

    /// Recognises the function in a logical or physical plan.
    pub fn of(function: &AggregateUDF) -> Option<Self> {
        Self::ALL.into_iter().find(|aggregate| aggregate.name() == function.name())
    }

    pub fn call(self, value: datafusion::logical_expr::Expr) -> datafusion::logical_expr::Expr {
        self.udf().call(vec![value])
    }

    /// None is called `sum`: DataFusion would take sums of its partial sums, and check each.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Sum => "checked_sum",
            Self::Avg => "checked_avg",
            Self::FloatMin => "float_min",
            Self::FloatMax => "float_max",
            Self::VarSamp => "sample_variance",
            Self::VarPop => "population_variance",
            Self::StddevSamp => "sample_deviation",
            Self::StddevPop => "population_deviation",
        }
    }
}

/// What is known of some rows. The default stands for no rows.
pub(super) trait Total: Copy + Default + std::fmt::Debug + Send + Sync + 'static {
    /// Calls `visit` with each row of an argument and the total of that row alone, NULL or not.
    fn each_value(values: &ArrayRef, visit: impl FnMut(usize, Self));
    fn each_state(state: &[ArrayRef], visit: impl FnMut(usize, Self));
    fn merge(&mut self, other: Self);
    fn state(totals: &[Self]) -> Vec<ArrayRef>;
    fn results(totals: &[Self], aggregate: Aggregate, returns: &DataType) -> Result<ArrayRef>;
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Exact {
    low: i128,
    carries: i64,
    count: i64,
}

impl Total for Exact {
    #[inline]
    fn each_value(values: &ArrayRef, mut visit: impl FnMut(usize, Self)) {
        fn each<T: ArrowPrimitiveType<Native: Into<i128>>>(values: &ArrayRef, visit: &mut impl FnMut(usize, Exact)) {
            for (row, value) in values.as_primitive::<T>().values().iter().enumerate() {
                visit(row, Exact { low: (*value).into(), carries: 0, count: 1 });
            }
        }
        match values.data_type() {
            DataType::Int16 => each::<Int16Type>(values, &mut visit),
            DataType::Int32 => each::<Int32Type>(values, &mut visit),
            DataType::Int64 => each::<Int64Type>(values, &mut visit),
            _ => each::<Decimal128Type>(values, &mut visit),
        }
    }

    #[inline]
    fn each_state(state: &[ArrayRef], mut visit: impl FnMut(usize, Self)) {
        let [carries, counts] = [1, 2].map(|index| state[index].as_primitive::<Int64Type>().values());
        for (row, low) in state[0].as_primitive::<Decimal128Type>().values().iter().enumerate() {
            visit(row, Self { low: *low, carries: carries[row], count: counts[row] });
        }
    }

    #[inline]
    fn merge(&mut self, other: Self) {
        let wrapped;
        (self.low, wrapped) = self.low.overflowing_add(other.low);
        if wrapped {
            self.carries += other.low.signum() as i64;
        }
        self.carries += other.carries;
        self.count += other.count;
    }

    fn state(totals: &[Self]) -> Vec<ArrayRef> {
        let low = Decimal128Array::from_iter_values(totals.iter().map(|total| total.low));
        vec![
            Arc::new(low.with_data_type(DataType::Decimal128(38, 0))),
            Arc::new(Int64Array::from_iter_values(totals.iter().map(|total| total.carries))),
            Arc::new(Int64Array::from_iter_values(totals.iter().map(|total| total.count))),
        ]
    }

    fn results(totals: &[Self], aggregate: Aggregate, returns: &DataType) -> Result<ArrayRef> {
        fn build<T: ArrowPrimitiveType>(
            totals: &[Exact],
            returns: &DataType,
            result: impl Fn(&Exact) -> Option<T::Native>,
        ) -> Result<ArrayRef> {
            let mut values = Vec::with_capacity(totals.len());
            for total in totals {
                values.push(if total.count == 0 {
                    Default::default()
                } else {
                    result(total).ok_or_else(|| overflow(returns))?
                });
            }
            let nulls = totals
                .iter()
                .any(|total| total.count == 0)
                .then(|| totals.iter().map(|total| total.count > 0).collect());
            Ok(Arc::new(arrow::array::PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(returns.clone())))
        }
        let result = |total: &Self| match (aggregate, total.carries) {
            (Aggregate::Avg, 0) => Some(crate::values::number::divide(total.low, total.count.into()).0),
            (Aggregate::Avg, carries) => {
                ((i256::from_parts(0, carries.into()) + i256::from_i128(total.low)) / i256::from(total.count)).to_i128()
            }
            (_, carries) => (carries == 0).then_some(total.low),
        };
        match *returns {
            DataType::Decimal128(precision, _) => {
                build::<Decimal128Type>(totals, returns, |total| result(total).filter(|value| fits(*value, precision)))
            }
            _ => build::<Int64Type>(totals, returns, |total| result(total)?.try_into().ok()),
        }
    }
}

pub(super) const SUM: u8 = 0;
pub(super) const MIN: u8 = 1;
pub(super) const MAX: u8 = 2;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Float<const OPERATION: u8> {
    value: f64,
    count: i64,
}

impl<const OPERATION: u8> Total for Float<OPERATION> {
    #[inline]
    fn each_value(values: &ArrayRef, mut visit: impl FnMut(usize, Self)) {
        for (row, value) in values.as_primitive::<Float64Type>().values().iter().enumerate() {
            visit(row, Self { value: *value, count: 1 });
        }
    }

    fn each_state(state: &[ArrayRef], mut visit: impl FnMut(usize, Self)) {
        let counts = state[1].as_primitive::<Int64Type>().values();
        Self::each_value(&state[0], |row, total| visit(row, Self { count: counts[row], ..total }));
    }

    #[inline]
    fn merge(&mut self, other: Self) {
        let wanted = if OPERATION == MIN { std::cmp::Ordering::Less } else { std::cmp::Ordering::Greater };
        if OPERATION == SUM {
            self.value += other.value;
        } else if other.count > 0 && (self.count == 0 || other.value.total_cmp(&self.value) == wanted) {
            self.value = other.value;
        }
        self.count += other.count;
    }

    fn state(totals: &[Self]) -> Vec<ArrayRef> {
        vec![
            Arc::new(Float64Array::from_iter_values(totals.iter().map(|total| total.value))),
            Arc::new(Int64Array::from_iter_values(totals.iter().map(|total| total.count))),
        ]
    }

    fn results(totals: &[Self], aggregate: Aggregate, _: &DataType) -> Result<ArrayRef> {
        let result =
            |total: &Self| if aggregate == Aggregate::Avg { total.value / total.count as f64 } else { total.value };
        Ok(Arc::new(
            totals.iter().map(|total| (total.count > 0).then(|| one_nan(result(total)))).collect::<Float64Array>(),
        ))
    }
}
