//! ROUND, TRUNC, CEILING and FLOOR. A decimal result has as many places as were asked for, when that is a constant.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Int32Type};
use mayfly_catalog::Result;
use mayfly_catalog::SqlType::*;

use super::kernel::Args;
use super::math::{number_type, numeric};
use super::{Call, Function};
use crate::rules::Typed;
use crate::types::{Family, MAX_PRECISION};
use crate::values::number::{POWERS, divide, rescale};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(&["round"], to_places, |args| run(args, |rest, unit| rest.abs() >= unit / 2, f64::round)).doc(
        "ROUND(number [, places])",
        "The nearest number with that many places, by default none. Halves go away from 0.",
    ),
    Function::new(&["trunc"], truncate, |args| run(args, |_, _| false, f64::trunc)).doc(
        "TRUNC(number [, places])\nTRUNC(timestamp)",
        "The number without its further places, or the date of a timestamp.",
    ),
    Function::new(&["ceiling", "ceil"], to_whole, |args| run(args, |rest, _| rest > 0, f64::ceil))
        .doc("CEILING(number)", "The least whole number that is not below it."),
    Function::new(&["floor"], to_whole, |args| run(args, |rest, _| rest < 0, f64::floor))
        .doc("FLOOR(number)", "The greatest whole number that is not above it."),
];

fn truncate(call: Call) -> Result<Typed> {
    let spells_date = |value: &Typed| value.is_untyped() && value.clone().coerce(Double).is_err();
    if call.type_of(0).is_instant() || call.args.first().is_some_and(spells_date) {
        call.exactly().and_then(|[value]| value.coerce(Date))
    } else {
        to_places(call)
    }
}

fn to_whole(call: Call) -> Result<Typed> {
    if call.args.len() == 1 { to_places(call) } else { Err(call.mismatch()) }
}

fn to_places(call: Call) -> Result<Typed> {
    let sql_type = number_type(&call);
    let call = call.default(1, Typed::integer(0)).takes(&[sql_type, Integer])?;
    let Decimal { precision, scale } = sql_type else { return call.returns(sql_type) };
    let kept = call.args[1].constant_integer().map_or(scale, |places| places.clamp(0, scale.into()) as u8);
    // Rounding up may add a digit.
    call.returns(Decimal { precision: (precision - scale + kept + 1).min(MAX_PRECISION), scale: kept })
}

/// `away` says whether a remainder, out of a unit, moves the value away from zero.
fn run(args: &Args, away: impl Fn(i128, i128) -> bool, whole: impl Fn(f64) -> f64) -> Result<ArrayRef> {
    let scale_of =
        |data_type: &DataType| if let DataType::Decimal128(_, scale) = data_type { i32::from(*scale) } else { 0 };
    let (from, to) = (scale_of(args.arrays[0].data_type()), scale_of(&args.returns));
    let places = args.values::<Int32Type>(1);
    let exact = |row, value: i128| {
        let places = places(row).clamp(-99, from);
        let Some(&unit) = POWERS.get((from - places) as usize) else { return Some(0) };
        let (units, rest) = divide(value, unit);
        rescale(if rest != 0 && away(rest, unit) { units + value.signum() } else { units }, to - places, false)
    };
    let float = |row, value: f64| {
        let factor = 10f64.powi(places(row).saturating_abs().min(308));
        match places(row) {
            ..0 => whole(value / factor) * factor,
            // A value with no digits that far down stays as it is.
            _ if (value * factor).abs() >= 1e15 && places(row) > 0 => value,
            // The product may land just beside a whole number that the value's digits spell exactly.
            _ if (value * factor).round() / factor == value => value,
            _ => whole(value * factor) / factor,
        }
    };
    numeric(args, exact, float)
}
