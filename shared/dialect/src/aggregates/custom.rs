//! Makes an accumulator of ours one of DataFusion's aggregate functions.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use datafusion::physical_expr::expressions::Literal;

#[derive(Debug, Clone, Copy)]
pub(super) struct Custom {
    /// It must be unique, because an encoded plan holds nothing else.
    pub name: &'static str,
    pub returns: fn(&[DataType]) -> DataType,
    pub state: fn(&StateFieldsArgs) -> Vec<FieldRef>,
    pub accumulator: fn(&AccumulatorArgs) -> Result<Box<dyn Accumulator>>,
    /// The result over no rows, where that is not NULL.
    pub of_nothing: Option<fn() -> ScalarValue>,
}

impl Custom {
    pub(super) fn udf(self) -> Arc<AggregateUDF> {
        Arc::new(AggregateUDF::new_from_impl(Udf(self, Signature::variadic_any(Volatility::Immutable))))
    }
}

/// An argument that the binder has made a constant.
pub(super) fn constant<'a>(args: &'a AccumulatorArgs, index: usize) -> Result<&'a ScalarValue> {
    let literal = args.exprs[index].downcast_ref::<Literal>();
    literal.map(Literal::value).ok_or_else(|| internal_datafusion_err!("{} lost its constants", args.name))
}

#[derive(Debug)]
struct Udf(Custom, Signature);

impl PartialEq for Udf {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Udf {}

impl std::hash::Hash for Udf {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl AggregateUDFImpl for Udf {
    fn name(&self) -> &str {
        self.0.name
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok((self.0.returns)(arguments))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok((self.0.state)(&args))
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        (self.0.accumulator)(&args)
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.0.of_nothing.map_or_else(|| ScalarValue::try_from(data_type), |value| Ok(value()))
    }
}
