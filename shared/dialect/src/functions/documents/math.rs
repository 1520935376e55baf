//! Arithmetic on SUPER values. Operands of the wrong kind give NULL, but a result that does not fit is an error.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use mayfly_catalog::Result;

use crate::Arithmetic::{self, *};
use crate::functions::arithmetic::division_by_zero;
use crate::functions::kernel::{Args, Kernel};
use crate::functions::{Function, overflow};
use crate::types::MAX_PRECISION;
use crate::values::document::{Number, Value};
use crate::values::number::{POWERS, divide, fits};

pub(in crate::functions) const FUNCTIONS: &[Function] = &[
    Function::hidden(operator(Add)),
    Function::hidden(operator(Subtract)),
    Function::hidden(operator(Multiply)),
    Function::hidden(operator(Divide)),
    Function::hidden(operator(Modulo)),
    Function::hidden(NEGATE),
    Function::hidden(PLAINEST),
    Function::hidden(ABS),
    Function::hidden(SIGN),
    Function::hidden(FLOOR),
    Function::hidden(CEILING),
    Function::hidden(ROUND),
    Function::hidden(TRUNC),
];

pub(crate) const NEGATE: Kernel =
    Kernel::new("super_negate", |args| unary(args, |digits, scale| (-digits, scale), |value| -value));

/// Makes equal numbers identical, for DISTINCT in a total.
pub(crate) const PLAINEST: Kernel = Kernel::new("super_plainest", |args| map_numbers(args, Number::plainest));

const ABS: Kernel = Kernel::new("super_abs", |args| unary(args, |digits, scale| (digits.abs(), scale), f64::abs));
const SIGN: Kernel = Kernel::new("super_sign", |args| {
    unary(args, |digits, _| (digits.signum(), 0), |value| if value == 0.0 { 0.0 } else { value.signum() })
});
const FLOOR: Kernel = Kernel::new("super_floor", |args| to_whole(args, |rest, _| rest < 0, f64::floor));
const CEILING: Kernel = Kernel::new("super_ceiling", |args| to_whole(args, |rest, _| rest > 0, f64::ceil));
const ROUND: Kernel =
    Kernel::new("super_round", |args| to_whole(args, |rest, unit| rest.abs() >= unit / 2, f64::round));
const TRUNC: Kernel = Kernel::new("super_trunc", |args| to_whole(args, |_, _| false, f64::trunc));

pub(crate) const fn operator(op: Arithmetic) -> Kernel {
    match op {
        Add => Kernel::new("super_add", |args| binary(args, Add)),
        Subtract => Kernel::new("super_subtract", |args| binary(args, Subtract)),
        Multiply => Kernel::new("super_multiply", |args| binary(args, Multiply)),
        Divide => Kernel::new("super_divide", |args| binary(args, Divide)),
        Modulo => Kernel::new("super_modulo", |args| binary(args, Modulo)),
    }
}

/// The kernel of a function of one number whose result is SUPER again.
pub(super) fn function(name: &str) -> Option<Kernel> {
    Some(match name {
        "abs" => ABS,
        "sign" => SIGN,
        "floor" => FLOOR,
        "ceil" | "ceiling" => CEILING,
        "round" => ROUND,
        "trunc" => TRUNC,
        _ => return None,
    })
}

/// What the operator would give for the narrowest types that hold the two numbers.
pub(crate) fn compute(left: Number, op: Arithmetic, right: Number) -> Result<Number> {
    if matches!(op, Divide | Modulo) && right.to_double() == 0.0 {
        return Err(division_by_zero());
    }
    let (Number::Exact { digits: a, scale: s1 }, Number::Exact { digits: b, scale: s2 }) = (left, right) else {
        return compute_floats(left.to_double(), op, right.to_double());
    };
    let is_integer = |number: Number| number.whole().is_some_and(|whole| i64::try_from(whole).is_ok());
    let scale = match (op, left.size(), right.size()) {
        (Divide, ..) if is_integer(left) && is_integer(right) => 0,
        (Multiply | Divide, Some(left), Some(right)) => op.decimal_result(left, right)?.1,
        _ => s1.max(s2),
    };
    let digits = match op {
        Add if s1 == s2 => a.checked_add(b),
        Multiply => a.checked_mul(b),
        Divide => op.wide_decimal(a, scale + s2 - s1, b, 0),
        _ => op.wide_decimal(a, scale - s1, b, scale - s2),
    };
    match digits.filter(|digits| fits(*digits, MAX_PRECISION)) {
        Some(digits) => Ok(Number::Exact { digits, scale }),
        None => Err(overflow(&DataType::Decimal128(MAX_PRECISION, scale as i8))),
    }
}

fn compute_floats(left: f64, op: Arithmetic, right: f64) -> Result<Number> {
    let result = match op {
        Add => left + right,
        Subtract => left - right,
        Multiply => left * right,
        Divide => left / right,
        Modulo => left % right,
    };
    if result.is_finite() { Ok(Number::Float(result)) } else { Err(overflow(&DataType::Float64)) }
}

fn binary(args: &Args, op: Arithmetic) -> Result<ArrayRef> {
    let (left, right) = (args.supers(0), args.supers(1));
    args.map_supers(|row, out| match (left(row), right(row)) {
        (Value::Number(left), Value::Number(right)) => compute(left, op, right).map(|result| out.number(result)),
        (Value::String(left), Value::String(right)) if op == Add => out.string([left, right].concat()),
        _ => Ok(()),
    })
}

/// `away` says whether a remainder, out of a unit, moves the value away from zero.
fn to_whole(args: &Args, away: fn(i128, i128) -> bool, float: fn(f64) -> f64) -> Result<ArrayRef> {
    let exact = |digits: i128, scale: u8| {
        let unit = POWERS[usize::from(scale)];
        let (whole, rest) = divide(digits, unit);
        (if rest != 0 && away(rest, unit) { whole + digits.signum() } else { whole }, 0)
    };
    unary(args, exact, float)
}

fn unary(args: &Args, exact: impl Fn(i128, u8) -> (i128, u8), float: fn(f64) -> f64) -> Result<ArrayRef> {
    map_numbers(args, |number| match number {
        Number::Exact { digits, scale } => {
            let (digits, scale) = exact(digits, scale);
            Number::Exact { digits, scale }
        }
        Number::Float(value) => Number::Float(float(value)),
    })
}

fn map_numbers(args: &Args, result: impl Fn(Number) -> Number) -> Result<ArrayRef> {
    let value = args.supers(0);
    args.map_supers(|row, out| {
        value(row).number().into_iter().for_each(|number| out.number(result(number)));
        Ok(())
    })
}
