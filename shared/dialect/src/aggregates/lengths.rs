//! SUM and AVG of intervals.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, IntervalMonthDayNanoArray};
use arrow::datatypes::{DataType, Decimal128Type, IntervalMonthDayNanoType};
use mayfly_catalog::Result;
use mayfly_catalog::SqlType::Interval;

use super::total::{Aggregate, Total};
use crate::values::calendar::DAY;
use crate::values::{Fault, interval};

/// The months, days and microseconds, and the count.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Lengths([i128; 4]);

impl Total for Lengths {
    fn each_value(values: &ArrayRef, mut visit: impl FnMut(usize, Self)) {
        for (row, value) in values.as_primitive::<IntervalMonthDayNanoType>().values().iter().enumerate() {
            let (months, days, micros) = interval::parts(*value);
            visit(row, Self([months, days, micros, 1]));
        }
    }

    fn each_state(state: &[ArrayRef], mut visit: impl FnMut(usize, Self)) {
        let parts = [0, 1, 2, 3].map(|index| state[index].as_primitive::<Decimal128Type>().values());
        (0..state[0].len()).for_each(|row| visit(row, Self(parts.map(|part| part[row]))));
    }

    fn merge(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, part)| *own += part);
    }

    fn state(totals: &[Self]) -> Vec<ArrayRef> {
        let part = |index: usize| Decimal128Array::from_iter_values(totals.iter().map(|total| total.0[index]));
        (0..4).map(|index| Arc::new(part(index)) as ArrayRef).collect()
    }

    /// What a division leaves of the months goes to the days, and what it leaves of those to the time.
    fn results(totals: &[Self], aggregate: Aggregate, _: &DataType) -> Result<ArrayRef> {
        let result = |Self([months, days, micros, count]): Self| {
            let divisor = if aggregate == Aggregate::Avg { count } else { 1 };
            let days = days + months % divisor * interval::MONTH_DAYS;
            let micros = micros + days % divisor * i128::from(DAY);
            let result = interval::new(months / divisor, days / divisor, (2 * micros / divisor + micros.signum()) / 2);
            result.ok_or_else(|| Fault::OutOfRange.explain("the sum", Interval))
        };
        let results = totals.iter().map(|total| (total.0[3] > 0).then(|| result(*total)).transpose());
        Ok(Arc::new(results.collect::<Result<IntervalMonthDayNanoArray>>()?))
    }
}
