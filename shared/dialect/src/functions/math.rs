//! Mathematical functions and bit operations.

use std::f64::consts::PI;

use arrow::array::ArrayRef;
use arrow::datatypes::*;
use mayfly_catalog::Result;
use mayfly_catalog::SqlType::{self, *};

use super::bytes::{self, BYTES};
use super::kernel::{Args, Kernel};
use super::{Call, Function, invalid_argument, overflow};
use crate::rules::Typed;
use crate::rules::coerce::wider;
use crate::rules::operators::no_such_operator;
use crate::types::Family;
use crate::values::number::one_nan;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(&["abs"], |call| same_type(call, |sql_type| sql_type), |args| unary(args, i128::abs, f64::abs))
        .doc("ABS(number)", "The number without its sign, in its own type."),
    Function::new(&["sign"], sign, |args| {
        unary(args, i128::signum, |value| if value == 0.0 { 0.0 } else { value.signum() })
    })
    .doc("SIGN(number)", "-1, 0 or 1."),
    Function::new(&["sqrt"], doubles::<1>, |args| real(args, "sqrt", f64::sqrt))
        .doc("SQRT(x)", "The square root. From here on, arguments and results are `DOUBLE PRECISION`."),
    Function::new(&["cbrt"], doubles::<1>, |args| real(args, "cbrt", f64::cbrt)).doc("CBRT(x)", "The cube root."),
    Function::new(&["power", "pow"], doubles::<2>, |args| real_pair(args, "power", f64::powf))
        .doc("POWER(x, y)", "`x` to the power `y`."),
    Function::new(&["exp", "dexp"], doubles::<1>, |args| real(args, "exp", f64::exp))
        .doc("EXP(x)", "e to the power `x`."),
    Function::new(&["ln", "dlog1"], doubles::<1>, |args| real(args, "ln", |x| positive(x).ln()))
        .doc("LN(x)", "The natural logarithm."),
    Function::new(&["log", "dlog10"], bind_log, |args| match args.arrays.len() {
        1 => real(args, "log", |x| positive(x).log10()),
        _ => real_pair(args, "log", logarithm),
    })
    .doc("LOG([base,] x)", "The logarithm, by default to base 10."),
    Function::new(&["sin"], doubles::<1>, |args| real(args, "sin", f64::sin)).doc("SIN(x)", "The sine of radians."),
    Function::new(&["cos"], doubles::<1>, |args| real(args, "cos", f64::cos)).doc("COS(x)", "The cosine."),
    Function::new(&["tan"], doubles::<1>, |args| real(args, "tan", f64::tan)).doc("TAN(x)", "The tangent."),
    Function::new(&["cot"], doubles::<1>, |args| real(args, "cot", |x| 1.0 / x.tan())).doc("COT(x)", "The cotangent."),
    Function::new(&["asin"], doubles::<1>, |args| real(args, "asin", f64::asin)).doc("ASIN(x)", "The arc sine."),
    Function::new(&["acos"], doubles::<1>, |args| real(args, "acos", f64::acos)).doc("ACOS(x)", "The arc cosine."),
    Function::new(&["atan"], doubles::<1>, |args| real(args, "atan", f64::atan)).doc("ATAN(x)", "The arc tangent."),
    Function::new(&["atan2"], doubles::<2>, |args| real_pair(args, "atan2", f64::atan2))
        .doc("ATAN2(y, x)", "The angle of the point `(x, y)`, from -π to π."),
    Function::new(&["degrees"], doubles::<1>, |args| real(args, "degrees", f64::to_degrees))
        .doc("DEGREES(x)", "Radians as degrees."),
    Function::new(&["radians"], doubles::<1>, |args| real(args, "radians", f64::to_radians))
        .doc("RADIANS(x)", "Degrees as radians."),
    Function::rewrite(&["pi"], |call| call.exactly().map(|[]| Typed::literal(PI, Double))).doc("PI()", "π."),
    Function::hidden(NEGATE),
    Function::hidden(BIT_AND),
    Function::hidden(BIT_OR),
    Function::hidden(BIT_XOR),
    Function::hidden(SHIFT_LEFT),
    Function::hidden(SHIFT_RIGHT),
];

pub(crate) const NEGATE: Kernel = Kernel::new("negate", |args| unary(args, |value| -value, |value| -value));
pub(crate) const BIT_AND: Kernel = Kernel::new("bitwise_and", |args| bits(args, |a, b, _| a & b));
pub(crate) const BIT_OR: Kernel = Kernel::new("bitwise_or", |args| bits(args, |a, b, _| a | b));
pub(crate) const BIT_XOR: Kernel = Kernel::new("bitwise_xor", |args| bits(args, |a, b, _| a ^ b));
pub(crate) const SHIFT_LEFT: Kernel =
    Kernel::new("shift_left", |args| bits(args, |a, b, width| a << (b & (width - 1))));
pub(crate) const SHIFT_RIGHT: Kernel =
    Kernel::new("shift_right", |args| bits(args, |a, b, width| a >> (b & (width - 1))));

pub(crate) fn bitwise(left: Typed, kernel: Kernel, symbol: impl std::fmt::Display, right: Typed) -> Result<Typed> {
    let type_of = |value: &Typed| if value.is_untyped() { Integer } else { value.sql_type };
    let (left_type, right_type) = (type_of(&left), type_of(&right));
    let is_shift = [SHIFT_LEFT, SHIFT_RIGHT].contains(&kernel);
    if let (Varbyte(bytes), _) | (_, Varbyte(bytes)) = (left_type, right_type)
        && left.can_become(BYTES)
        && right.can_become(BYTES)
        && !is_shift
    {
        return Ok(kernel.apply([left.coerce(BYTES)?, right.coerce(BYTES)?], Varbyte(bytes)));
    }
    let Some(common) = wider(left_type, right_type).filter(|common| common.is_integer()) else {
        return Err(no_such_operator(&left, symbol, &right));
    };
    let returns = if is_shift { left_type } else { common };
    Ok(kernel.apply([left.coerce(BigInt)?, right.coerce(BigInt)?], returns))
}

/// The prefix `~`.
pub(crate) fn invert(value: Typed) -> Result<Typed> {
    match value.sql_type {
        binary @ Varbyte(_) => Ok(bytes::INVERT.apply([value], binary)),
        _ => bitwise(Typed::literal(-1i16, SmallInt), BIT_XOR, "~", value),
    }
}

/// The type in which a function of any number takes its first argument.
pub(super) fn number_type(call: &Call) -> SqlType {
    Some(call.type_of(0)).filter(|sql_type| sql_type.is_number()).unwrap_or(Double)
}

/// Applies `exact` to integers and to a decimal's digits, and `float` to floats. The result's type is checked.
pub(super) fn unary(args: &Args, exact: impl Fn(i128) -> i128, float: impl Fn(f64) -> f64) -> Result<ArrayRef> {
    numeric(args, |_, value| Some(exact(value)), |_, value| float(value))
}

pub(super) fn numeric(
    args: &Args,
    exact: impl Fn(usize, i128) -> Option<i128>,
    float: impl Fn(usize, f64) -> f64,
) -> Result<ArrayRef> {
    fn exactly<T: ArrowPrimitiveType<Native: Into<i128> + TryFrom<i128>>>(
        args: &Args,
        exact: impl Fn(usize, i128) -> Option<i128>,
    ) -> Result<ArrayRef> {
        let value = args.values::<T>(0);
        let result = |row| exact(row, value(row).into()).and_then(|result| result.try_into().ok());
        args.map::<T>(|row| result(row).ok_or_else(|| overflow(&args.returns)))
    }
    match args.returns {
        DataType::Int16 => exactly::<Int16Type>(args, exact),
        DataType::Int32 => exactly::<Int32Type>(args, exact),
        DataType::Int64 => exactly::<Int64Type>(args, exact),
        DataType::Decimal128(precision, _) => exactly::<Decimal128Type>(args, |row, value| {
            exact(row, value).filter(|result| crate::values::number::fits(*result, precision))
        }),
        DataType::Float32 => {
            let value = args.values::<Float32Type>(0);
            args.map::<Float32Type>(|row| Ok(one_nan(float(row, value(row).into())) as f32))
        }
        _ => {
            let value = args.values::<Float64Type>(0);
            args.map::<Float64Type>(|row| Ok(one_nan(float(row, value(row)))))
        }
    }
}

fn same_type(call: Call, returns: fn(SqlType) -> SqlType) -> Result<Typed> {
    let sql_type = number_type(&call);
    call.takes(&[sql_type])?.returns(returns(sql_type))
}

fn sign(call: Call) -> Result<Typed> {
    same_type(
        call,
        |sql_type| if matches!(sql_type, Decimal { .. }) { Decimal { precision: 1, scale: 0 } } else { sql_type },
    )
}

fn doubles<const N: usize>(call: Call) -> Result<Typed> {
    call.takes(&[Double; N])?.returns(Double)
}

fn bind_log(call: Call) -> Result<Typed> {
    if call.args.len() == 2 { doubles::<2>(call) } else { doubles::<1>(call) }
}

/// 0 has no logarithm, rather than an infinite one.
fn positive(x: f64) -> f64 {
    if x == 0.0 { f64::NAN } else { x }
}

/// The quotient of two logarithms may fall just short of a whole answer.
fn logarithm(base: f64, x: f64) -> f64 {
    let quotient = positive(x).log10() / positive(positive(base).log10());
    if base.powf(quotient.round()) == x { quotient.round() } else { quotient }
}

fn real(args: &Args, name: &str, function: impl Fn(f64) -> f64) -> Result<ArrayRef> {
    let x = args.values::<Float64Type>(0);
    args.map::<Float64Type>(|row| checked(name, &[x(row)], function(x(row))))
}

fn real_pair(args: &Args, name: &str, function: impl Fn(f64, f64) -> f64) -> Result<ArrayRef> {
    let (x, y) = (args.values::<Float64Type>(0), args.values::<Float64Type>(1));
    args.map::<Float64Type>(|row| checked(name, &[x(row), y(row)], function(x(row), y(row))))
}

/// A NaN or an infinity may pass through a function, but may not arise in it.
fn checked(name: &str, inputs: &[f64], result: f64) -> Result<f64> {
    if result.is_nan() && !inputs.iter().any(|input| input.is_nan()) {
        Err(invalid_argument(format!("{name} is not defined for {}", itertools::join(inputs, " and "))))
    } else if result.is_infinite() && inputs.iter().all(|input| input.is_finite()) {
        Err(overflow(&DataType::Float64))
    } else {
        Ok(one_nan(result))
    }
}

/// Works on 64 bits and keeps as many as the result has. `op` also gets the width at which shift counts wrap.
fn bits(args: &Args, op: impl Fn(i64, i64, i64) -> i64) -> Result<ArrayRef> {
    if args.returns == DataType::BinaryView {
        return bytes::combine(args, |a, b| op(a.into(), b.into(), 8) as u8);
    }
    let (a, b) = (args.values::<Int64Type>(0), args.values::<Int64Type>(1));
    match args.returns {
        DataType::Int16 => args.map::<Int16Type>(|row| Ok(op(a(row), b(row), 32) as i16)),
        DataType::Int32 => args.map::<Int32Type>(|row| Ok(op(a(row), b(row), 32) as i32)),
        _ => args.map::<Int64Type>(|row| Ok(op(a(row), b(row), 64))),
    }
}
