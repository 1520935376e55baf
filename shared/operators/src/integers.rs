//! Keys that one word holds exactly.

use arrow::datatypes::DataType;
use datafusion::common::internal_datafusion_err;
use datafusion::error::DataFusionError;
use mayfly_storage::{Class, class_of};

pub fn is_narrow_integer(data_type: &DataType) -> bool {
    class_of(data_type) == Some(Class::Integer) && !matches!(data_type, DataType::Decimal128(19.., _))
}

pub fn no_integer() -> DataFusionError {
    internal_datafusion_err!("a key is no integer")
}
