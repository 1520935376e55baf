//! Between Arrow's arrays and a model's columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use itertools::Itertools;
use mayfly_catalog::{Result, SqlType};
use mayfly_models::{Column, Predictor};

use crate::types::Family;
use crate::{IntoSql, assign};

pub fn is_feature(sql_type: SqlType) -> bool {
    sql_type.is_basic()
}

pub fn feature(values: &ArrayRef) -> Result<Column> {
    if let Some(texts) = values.as_string_view_opt() {
        return Ok(Column::Texts(texts.iter().map(|text| Some(text?.trim_end_matches(' ').to_owned())).collect()));
    }
    let values = if values.data_type().is_temporal() { &cast(values, &DataType::Int64).sql()? } else { values };
    let numbers = cast(values, &DataType::Float64).sql()?;
    Ok(Column::Numbers(numbers.as_primitive::<Float64Type>().iter().map(|number| number.unwrap_or(f64::NAN)).collect()))
}

pub(super) fn predict(
    predictor: &Predictor,
    args: &[ArrayRef],
    gives_probabilities: bool,
    returns: SqlType,
) -> Result<ArrayRef> {
    let (rows, classes) =
        (predictor.predict(&args.iter().map(feature).collect::<Result<Vec<_>>>()?), &predictor.classes);
    if classes.is_empty() {
        return Ok(Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| row[0]))));
    }
    let answer = |row: &Vec<f64>| {
        if !gives_probabilities {
            return classes[Predictor::likeliest(row)].clone();
        }
        let ranked = row.iter().zip(classes).sorted_by(|one, other| other.0.total_cmp(one.0));
        let (probabilities, labels): (Vec<f64>, Vec<_>) = ranked.unzip();
        serde_json::json!({"probabilities": probabilities, "labels": labels}).to_string()
    };
    let texts: ArrayRef = Arc::new(StringViewArray::from_iter_values(rows.iter().map(answer)));
    assign(&texts, returns).map_err(|bad| bad.error)
}
