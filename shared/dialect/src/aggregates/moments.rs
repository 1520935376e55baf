//! Variances and standard deviations. DataFusion's subtract rows that leave a window, which can leave less than 0.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{DataType, Float64Type};
use mayfly_catalog::Result;

use super::total::{Aggregate, Total};
use crate::values::number::one_nan;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Moments {
    count: f64,
    mean: f64,
    /// The sum of the squares of the distances from the mean.
    spread: f64,
}

impl Total for Moments {
    fn each_value(values: &ArrayRef, mut visit: impl FnMut(usize, Self)) {
        for (row, &mean) in values.as_primitive::<Float64Type>().values().iter().enumerate() {
            visit(row, Self { count: 1.0, mean, spread: if mean.is_finite() { 0.0 } else { f64::NAN } });
        }
    }

    fn each_state(state: &[ArrayRef], mut visit: impl FnMut(usize, Self)) {
        let [counts, means, spreads] = [0, 1, 2].map(|index| state[index].as_primitive::<Float64Type>().values());
        (0..counts.len())
            .for_each(|row| visit(row, Self { count: counts[row], mean: means[row], spread: spreads[row] }));
    }

    fn merge(&mut self, other: Self) {
        if self.count == 0.0 {
            *self = other;
        } else if other.count > 0.0 {
            let (count, distance) = (self.count + other.count, other.mean - self.mean);
            self.spread += other.spread + distance * distance * (self.count * other.count) / count;
            self.mean += distance * other.count / count;
            self.count = count;
        }
    }

    fn state(totals: &[Self]) -> Vec<ArrayRef> {
        let parts: [fn(&Self) -> f64; 3] = [|total| total.count, |total| total.mean, |total| total.spread];
        parts.map(|part| Arc::new(Float64Array::from_iter_values(totals.iter().map(part))) as ArrayRef).into()
    }

    fn results(totals: &[Self], aggregate: Aggregate, _: &DataType) -> Result<ArrayRef> {
        use Aggregate::*;
        let result = |total: &Self| {
            let freedom = total.count - if matches!(aggregate, VarSamp | StddevSamp) { 1.0 } else { 0.0 };
            let variance = (freedom > 0.0).then(|| total.spread / freedom)?;
            Some(one_nan(if matches!(aggregate, StddevSamp | StddevPop) { variance.sqrt() } else { variance }))
        };
        Ok(Arc::new(totals.iter().map(result).collect::<Float64Array>()))
    }
}
