//! MEDIAN, PERCENTILE_CONT and PERCENTILE_DISC, exact for integers and decimals.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::*;
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, lit};
use mayfly_catalog::SqlType::{self, *};
use mayfly_catalog::{Error, Result, SqlState};

use super::Call;
use super::collected::{Collected, list_state};
use super::custom::{Custom, constant};
use crate::rules::Typed;
use crate::types::{Family, MAX_PRECISION};
use crate::values::number::{POWERS, decimal_to_double, one_nan};

/// The arguments of both are the value, the fraction as a decimal, and whether the order is descending.
pub(super) const DISCRETE: Custom = Custom {
    name: "exact_percentile_disc",
    returns: |arguments| arguments[0].clone(),
    state: list_state,
    accumulator: |args| accumulator(args, false),
    of_nothing: None,
};

pub(super) const CONTINUOUS: Custom = Custom {
    name: "exact_percentile_cont",
    returns: |arguments| match *arguments {
        [DataType::Decimal128(precision, scale), DataType::Decimal128(_, places), _] => {
            crate::arrow_type(interpolated((precision, scale as u8), places as u8))
        }
        _ => arguments[0].clone(),
    },
    accumulator: |args| accumulator(args, true),
    ..DISCRETE
};

pub(super) fn median(mut call: Call) -> Result<Typed> {
    let [value] = call.arguments()?;
    bind(call, value, Typed::number("0.5")?, false, true)
}

pub(super) fn within_group(mut call: Call, interpolates: bool) -> Result<Typed> {
    let [fraction] = call.arguments()?;
    match <[_; 1]>::try_from(std::mem::take(&mut call.order)) {
        Ok([order]) => bind(call, order.value, fraction, order.descending, interpolates),
        Err(_) => Err(crate::error::syntax(format!("{} needs WITHIN GROUP (ORDER BY one expression)", call.name))),
    }
}

fn bind(mut call: Call, value: Typed, fraction: Typed, descending: bool, interpolates: bool) -> Result<Typed> {
    const MAX_PLACES: u8 = 18;
    // NULL, which a parameter is until it has a value, has the type of any other percentile.
    let (value, fraction) = match fraction.constant().is_some_and(ScalarValue::is_null) {
        true => (Typed::null(value.sql_type), Typed::number("0.5")?),
        false => (value, fraction),
    };
    let scale = fraction.sql_type.digits().map_or(MAX_PLACES, |(_, scale)| scale.min(MAX_PLACES));
    let fraction = fraction.cast(Decimal { precision: scale + 1, scale }, true)?;
    let one = POWERS[usize::from(scale)];
    if !matches!(fraction.constant(), Some(ScalarValue::Decimal128(Some(digits), ..)) if (0..=one).contains(digits)) {
        return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "a percentile must be a constant between 0 and 1"));
    }
    if call.distinct {
        return Err(Error::unsupported(format!("{} with DISTINCT", call.name)));
    }
    call.order.clear();
    let finish = |call: Call, function: Custom, value: Typed| {
        call.finish(function.udf(), vec![value.expr, fraction.expr, lit(descending)])
    };
    if !interpolates && value.orders_as_held() {
        let value = value.clone().coerce(value.sql_type)?;
        return Ok(value.with_expr(finish(call, DISCRETE, value.clone())?));
    } else if !interpolates {
        let ranked = value.clone().ranked();
        return Ok(value.unranked(ranked.with_expr(finish(call, DISCRETE, ranked.clone())?)));
    }
    let original = value.sql_type;
    let (input, returns) = match (original, original.digits()) {
        (Interval, _) => return Err(Error::unsupported(format!("{} of intervals", call.name))),
        (_, Some(digits)) => (Decimal { precision: digits.0, scale: digits.1 }, interpolated(digits, scale)),
        (Real | Double, _) => (Double, Double),
        (Date, _) => (Timestamp, Timestamp),
        (Timestamp | TimestampTz, _) => (original, original),
        _ => return Err(crate::functions::no_such_function(call.name, &[value])),
    };
    let result = Typed::new(finish(call, CONTINUOUS, value.coerce(input)?)?, returns);
    if original == Date { result.coerce(Date) } else { Ok(result) }
}

/// The result has the fraction's places as well as the values', as far as there is room.
fn interpolated((precision, scale): (u8, u8), fraction_scale: u8) -> SqlType {
    let added = fraction_scale.min(MAX_PRECISION - precision);
    Decimal { precision: precision + added, scale: scale + added }
}

fn accumulator(args: &AccumulatorArgs, interpolates: bool) -> DataFusionResult<Box<dyn Accumulator>> {
    let &ScalarValue::Decimal128(Some(fraction), _, places) = constant(args, 1)? else {
        return internal_err!("a percentile is not a decimal");
    };
    let descending = *constant(args, 2)? == true.into();
    let (returns, one) = (args.return_type().clone(), POWERS[places as usize]);
    Ok(Box::new(Collected::new(args, false, move |values| {
        let Some(last) = values.len().checked_sub(1) else { return ScalarValue::try_from(&returns) };
        if interpolates {
            let position = last as i128 * if descending { one - fraction } else { fraction };
            return Ok(between(values, (position / one) as usize, position % one, places as u8, &returns));
        }
        let rank = ((values.len() as i128 * fraction - 1).max(0) / one) as usize;
        ScalarValue::try_from_array(values, if descending { last - rank } else { rank })
    })))
}

/// The value that lies `weight`, a decimal with `places` places, of the way from one row to the next.
fn between(values: &ArrayRef, row: usize, weight: i128, places: u8, returns: &DataType) -> ScalarValue {
    let (next, one) = (row + usize::from(weight > 0), POWERS[usize::from(places)]);
    let exact = |low: i128, high: i128, added_places: i8| {
        let [low, high, weight, one, unit] =
            [low, high, weight, one, one / POWERS[added_places as usize]].map(i256::from_i128);
        ((low * one + (high - low) * weight) / unit).as_i128()
    };
    match (values.data_type(), returns) {
        (DataType::Decimal128(_, from), &DataType::Decimal128(precision, scale)) => {
            let values = values.as_primitive::<Decimal128Type>();
            ScalarValue::Decimal128(Some(exact(values.value(row), values.value(next), scale - from)), precision, scale)
        }
        (DataType::Float64, _) => {
            let [low, high] = [row, next].map(|row| values.as_primitive::<Float64Type>().value(row));
            if low == high {
                low.into()
            } else {
                one_nan(low + (high - low) * decimal_to_double(weight, places)).into()
            }
        }
        _ => {
            let values = values.as_primitive::<TimestampMicrosecondType>();
            ScalarValue::TimestampMicrosecond(
                Some(exact(values.value(row).into(), values.value(next).into(), 0) as i64),
                values.timezone().map(Into::into),
            )
        }
    }
}
