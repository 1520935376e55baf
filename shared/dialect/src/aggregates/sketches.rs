//! The aggregates that make and combine HyperLogLog sketches.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::Accumulator;
use mayfly_catalog::Result;
use mayfly_catalog::SqlType::{BigInt, HllSketch};

use super::Call;
use super::custom::Custom;
use crate::IntoDataFusion;
use crate::functions::sketches::{CARDINALITY, COUPON, read};
use crate::rules::Typed;
use crate::types::Family;
use crate::values::sketch::Sketch;

/// Its argument is coupons or sketches, and its partial state a sketch.
pub(super) const GATHER: Custom = Custom {
    name: "hll_gather",
    returns: |_| DataType::Utf8View,
    state: |args| vec![Arc::new(Field::new(format!("{}[sketch]", args.name), DataType::Utf8View, true))],
    accumulator: |_| Ok(Box::new(Sketch::default())),
    of_nothing: Some(|| ScalarValue::Utf8View(Some(Sketch::default().text()))),
};

pub(super) fn count(call: Call) -> Result<Typed> {
    Ok(CARDINALITY.apply([create(call)?], BigInt))
}

pub(super) fn create(mut call: Call) -> Result<Typed> {
    let value = call.argument(|sql_type| (sql_type != HllSketch).then_some(sql_type))?;
    gather(call, COUPON.apply([value.with_expr(value.clone().strict_key())], BigInt))
}

pub(super) fn combine(mut call: Call) -> Result<Typed> {
    let sketch = call.argument(|sql_type| (sql_type == HllSketch || sql_type.is_text()).then_some(HllSketch))?;
    gather(call, sketch)
}

fn gather(mut call: Call, value: Typed) -> Result<Typed> {
    call.distinct = false;
    Ok(Typed::new(call.finish(GATHER.udf(), vec![value.expr])?, HllSketch))
}

impl Accumulator for Sketch {
    fn update_batch(&mut self, values: &[ArrayRef]) -> DataFusionResult<()> {
        let Some(coupons) = values[0].as_primitive_opt::<Int64Type>() else { return self.merge_batch(values) };
        coupons.iter().flatten().for_each(|coupon| self.add(coupon));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DataFusionResult<()> {
        states[0].as_string_view().iter().flatten().try_for_each(|text| self.merge(read(text)?)).df()
    }

    fn state(&mut self) -> DataFusionResult<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> DataFusionResult<ScalarValue> {
        Ok(ScalarValue::Utf8View(Some(self.text())))
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.bytes()
    }
}
