//! Checked `+ - * / %`.
//!
//! Each loop computes every row and only notes whether any failed, which lets the compiler vectorise it. The rows are
//! looked at one by one only after a failure, since it may lie under a NULL.

use std::fmt;

use arrow::array::{ArrayRef, ArrowNativeTypeOp, AsArray};
use arrow::datatypes::*;
use datafusion::logical_expr::{Expr, ScalarUDF};
use mayfly_catalog::{Error, Result, SqlState, SqlType};

use super::Function;
use super::kernel::{Args, Kernel};
use crate::arrow_type;
use crate::rules::Typed;
use crate::rules::operators::arithmetic;
use crate::types::{MAX_PRECISION, type_named};
use crate::values::number::{POWERS, divide, fits, one_nan};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::hidden(Arithmetic::Add.kernel()),
    Function::hidden(Arithmetic::Subtract.kernel()),
    Function::hidden(Arithmetic::Multiply.kernel()),
    Function::hidden(Arithmetic::Divide.kernel()),
    Function::hidden(Arithmetic::Modulo.kernel()),
    Function::hidden(CHAIN),
    Function::rewrite(&["mod"], |call| {
        call.exactly().and_then(|[left, right]| arithmetic(left, Arithmetic::Modulo, right))
    })
    .doc("MOD(a, b)", "The remainder of `a / b`, with the sign of `a`."),
];

/// `chain(first, step, operand, step, operand, ...)`, where a step is an operator and its result's type.
const CHAIN: Kernel = Kernel::new("chain", chain);
/// DataFusion's planning takes cubic time in the depth of nested calls, so a longer `a + b + ...` becomes a chain.
const MAX_NESTED: usize = 12;

/// A checked operation on two numbers, NULL if either is.
///
/// The operands are integers of one type, floats of one type, or decimals that each keep their own scale. The result
/// has the operands' type, or for decimals that of [`Arithmetic::decimal_result`]. It is an error (22003) if it is
/// outside its integer type, has more digits than its precision, or is infinite though the operands are not. Integer
/// and decimal quotients are truncated toward zero, and a remainder has the sign of the dividend. A zero divisor is an
/// error (22012) for every type. A NaN result is always the positive NaN.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
}

use Arithmetic::*;

impl Arithmetic {
    const ALL: [Self; 5] = [Add, Subtract, Multiply, Divide, Modulo];

    /// Recognises the function in a logical or physical plan.
    pub fn of(function: &ScalarUDF) -> Option<Self> {
        Self::ALL.into_iter().find(|op| op.kernel().name == function.name())
    }

    /// Redshift's precision and scale for a result, from those of the operands.
    pub fn decimal_result(self, (p1, s1): (u8, u8), (p2, s2): (u8, u8)) -> Result<(u8, u8)> {
        const MIN_QUOTIENT_SCALE: u8 = 4;
        let (whole, scale) = match self {
            Add | Subtract => ((p1 - s1).max(p2 - s2) + 1, s1.max(s2)),
            Multiply => (p1 - s1 + p2 - s2 + 1, s1 + s2),
            Modulo => ((p1 - s1).min(p2 - s2), s1.max(s2)),
            Divide => {
                let whole = p1 - s1 + s2;
                (whole, (s1 + p2 - s2 + 1).min(MAX_PRECISION.saturating_sub(whole)).max(MIN_QUOTIENT_SCALE))
            }
        };
        if scale > MAX_PRECISION {
            let message = format!(
                "a product would have {scale} decimal places, and the limit is {MAX_PRECISION}; cast a factor to fewer"
            );
            return Err(Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message));
        }
        Ok(((whole + scale).clamp(1, MAX_PRECISION), scale))
    }

    pub(crate) fn apply(self, left: Typed, right: Typed, returns: SqlType) -> Typed {
        let is_long =
            |expr: &Expr| std::iter::successors(Some(expr), |expr| left_operand(expr)).nth(MAX_NESTED).is_some();
        let mut args = match left.expr {
            Expr::ScalarFunction(call) if call.name() == CHAIN.name => call.args,
            expr if is_long(&expr) => vec![expr],
            expr => return self.kernel().apply([Typed { expr, ..left }, right], returns),
        };
        args.extend([Typed::text(format!("{self}{returns}")).expr, right.expr]);
        Typed::new(CHAIN.udf(Some(arrow_type(returns))).call(args), returns)
    }

    const fn kernel(self) -> Kernel {
        match self {
            Add => Kernel::new("add", |args| Add.run(args)),
            Subtract => Kernel::new("subtract", |args| Subtract.run(args)),
            Multiply => Kernel::new("multiply", |args| Multiply.run(args)),
            Divide => Kernel::new("divide", |args| Divide.run(args)),
            Modulo => Kernel::new("modulo", |args| Modulo.run(args)),
        }
    }

    fn run(self, args: &Args) -> Result<ArrayRef> {
        match (args.arrays[0].data_type(), args.arrays[1].data_type()) {
            (DataType::Int16, DataType::Int16) => self.integers::<Int16Type>(args),
            (DataType::Int32, DataType::Int32) => self.integers::<Int32Type>(args),
            (DataType::Int64, DataType::Int64) => self.integers::<Int64Type>(args),
            (DataType::Float32, DataType::Float32) => self.floats::<Float32Type>(args, |value| value as f32),
            (DataType::Float64, DataType::Float64) => self.floats::<Float64Type>(args, |value| value),
            (&DataType::Decimal128(p1, s1), &DataType::Decimal128(p2, s2)) => {
                self.decimals(args, (p1, s1 as u8), (p2, s2 as u8))
            }
            (left, right) => Err(Error::internal(format!("no kernel for {left} {self} {right}"))),
        }
    }

    fn integers<T: ArrowPrimitiveType<Native: Integer>>(self, args: &Args) -> Result<ArrayRef> {
        match self {
            Add => self.each::<T>(args, Integer::add),
            Subtract => self.each::<T>(args, Integer::subtract),
            Multiply => self.each::<T>(args, Integer::multiply),
            Divide => self.each::<T>(args, Integer::divide),
            Modulo => self.each::<T>(args, Integer::modulo),
        }
    }

    /// A double has enough bits that rounding its result to REAL gives what REAL arithmetic would.
    fn floats<T: ArrowPrimitiveType<Native: Into<f64>>>(
        self,
        args: &Args,
        narrow: impl Fn(f64) -> T::Native,
    ) -> Result<ArrayRef> {
        let checked = |left: T::Native, right: T::Native, op: fn(f64, f64) -> f64| {
            let (left, right) = (left.into(), right.into());
            let result = narrow(one_nan(op(left, right)));
            (result, result.into().is_infinite() & left.is_finite() & right.is_finite())
        };
        let dividing = |(result, failed): (T::Native, bool), right: T::Native| (result, failed | (right.into() == 0.0));
        match self {
            Add => self.each::<T>(args, |a, b| checked(a, b, |a, b| a + b)),
            Subtract => self.each::<T>(args, |a, b| checked(a, b, |a, b| a - b)),
            Multiply => self.each::<T>(args, |a, b| checked(a, b, |a, b| a * b)),
            Divide => self.each::<T>(args, |a, b| dividing(checked(a, b, |a, b| a / b), b)),
            Modulo => self.each::<T>(args, |a, b| dividing(checked(a, b, |a, b| a % b), b)),
        }
    }

    fn decimals(self, args: &Args, left: (u8, u8), right: (u8, u8)) -> Result<ArrayRef> {
        let ((p1, s1), (p2, s2), (precision, scale)) = (left, right, self.decimal_result(left, right)?);
        // The digits to append to each operand before the operation.
        let (shift1, shift2) = match self {
            Multiply => (0, 0),
            Divide => (scale + s2 - s1, 0),
            _ => (scale - s1, scale - s2),
        };
        let wide = |a: i128, b: i128| self.wide_decimal(a, shift1, b, shift2).filter(|value| fits(*value, precision));
        let wide = |a, b| wide(a, b).map_or((0, true), |value| (value, false));
        let (Some(&f1), Some(&f2)) = (POWERS[..19].get(usize::from(shift1)), POWERS[..19].get(usize::from(shift2)))
        else {
            return self.each::<Decimal128Type>(args, wide);
        };
        // Below the largest precision, the types prove that a sum or a product fits.
        let proven = precision < MAX_PRECISION || self == Multiply && p1 + p2 <= MAX_PRECISION;
        // Products of 64-bit values have at most 38 digits.
        let small = |value: i128| i128::from(value as i64) == value;
        let times = |a: i128, b: i128| i128::from(a as i64) * i128::from(b as i64);
        match self {
            Add if proven => {
                self.each::<Decimal128Type>(args, |a, b| (a.wrapping_mul(f1).wrapping_add(b.wrapping_mul(f2)), false))
            }
            Subtract if proven => {
                self.each::<Decimal128Type>(args, |a, b| (a.wrapping_mul(f1).wrapping_sub(b.wrapping_mul(f2)), false))
            }
            Multiply if proven => self.each::<Decimal128Type>(args, |a, b| (a.wrapping_mul(b), false)),
            _ => self.each::<Decimal128Type>(args, |a, b| match self {
                _ if !(small(a) && small(b)) => wide(a, b),
                Add => (times(a, f1) + times(b, f2), false),
                Subtract => (times(a, f1) - times(b, f2), false),
                Multiply => (times(a, b), false),
                _ if b == 0 => (0, true),
                Divide => (divide(times(a, f1), b).0, false),
                Modulo => (divide(times(a, f1), times(b, f2)).1, false),
            }),
        }
    }

    pub(super) fn wide_decimal(self, left: i128, left_shift: u8, right: i128, right_shift: u8) -> Option<i128> {
        let shifted = |value, shift: u8| {
            let (first, second) = (POWERS[usize::from(shift / 2)], POWERS[usize::from(shift - shift / 2)]);
            i256::from_i128(value).checked_mul(i256::from_i128(first).wrapping_mul(i256::from_i128(second)))
        };
        if self == Multiply {
            return left.checked_mul(right);
        }
        let (left, right) = (shifted(left, left_shift)?, shifted(right, right_shift)?);
        let result = match self {
            Add => left.checked_add(right),
            Subtract => left.checked_sub(right),
            Divide => left.checked_div(right),
            _ => left.checked_rem(right),
        };
        result?.to_i128()
    }

    /// `op` gives a result and whether it failed.
    #[inline]
    fn each<T: ArrowPrimitiveType>(
        self,
        args: &Args,
        op: impl Fn(T::Native, T::Native) -> (T::Native, bool),
    ) -> Result<ArrayRef> {
        let [left, right] = [0, 1].map(|index| &args.arrays[index].as_primitive::<T>().values()[..]);
        let mut any_failed = false;
        let mut noting = |left, right| {
            let (result, failed) = op(left, right);
            any_failed |= failed;
            result
        };
        let values: Vec<T::Native> = match (left, right) {
            (&[left], &[right]) => vec![noting(left, right); args.rows],
            (&[left], _) => right.iter().map(|right| noting(left, *right)).collect(),
            (_, &[right]) => left.iter().map(|left| noting(*left, right)).collect(),
            _ => left.iter().zip(right).map(|(left, right)| noting(*left, *right)).collect(),
        };
        if any_failed {
            let (left, right) = (args.values::<T>(0), args.values::<T>(1));
            if let Some(row) = (0..args.rows).find(|&row| args.is_valid(row) && op(left(row), right(row)).1) {
                let by_zero = matches!(self, Divide | Modulo) && right(row).is_zero();
                return Err(if by_zero { division_by_zero() } else { overflow(&args.returns) });
            }
        }
        Ok(args.finish::<T>(values))
    }
}

impl fmt::Display for Arithmetic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["+", "-", "*", "/", "%"][*self as usize])
    }
}

pub(crate) fn division_by_zero() -> Error {
    Error::new(SqlState::DIVISION_BY_ZERO, "division by zero")
}

pub(crate) fn overflow(result: &DataType) -> Error {
    let message = match result {
        DataType::Int16 => "smallint out of range; cast to a wider type".to_string(),
        DataType::Int32 => "integer out of range; cast to a wider type".to_string(),
        DataType::Int64 => "bigint out of range; cast to a wider type".to_string(),
        DataType::Decimal128(precision, scale) => {
            format!("numeric overflow: a result does not fit numeric({precision},{scale})")
        }
        _ => "floating-point value out of range".to_string(),
    };
    Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
}

fn left_operand(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::ScalarFunction(call) if Arithmetic::of(&call.func).is_some() => call.args.first(),
        _ => None,
    }
}

fn chain(args: &Args) -> Result<ArrayRef> {
    let mut result = args.arrays[0].clone();
    for index in (1..args.arrays.len()).step_by(2) {
        let (symbol, returns) = args.text(index)(0).split_at(1);
        let op = Arithmetic::ALL.into_iter().find(|op| op.to_string() == symbol);
        let (op, returns) = op.zip(type_named(returns)).ok_or_else(|| Error::internal("a chain has a bad step"))?;
        result = op.run(&Args::new(vec![result, args.arrays[index + 1].clone()], args.rows, arrow_type(returns)))?;
    }
    Ok(result)
}

trait Integer: Sized {
    fn add(self, other: Self) -> (Self, bool);
    fn subtract(self, other: Self) -> (Self, bool);
    fn multiply(self, other: Self) -> (Self, bool);
    fn divide(self, other: Self) -> (Self, bool);
    fn modulo(self, other: Self) -> (Self, bool);
}

macro_rules! integer {
    ($($native:ty),*) => {$(
        impl Integer for $native {
            // Signs are tested because the overflow flag does not vectorise.
            #[inline]
            fn add(self, other: Self) -> (Self, bool) {
                let sum = self.wrapping_add(other);
                (sum, (self ^ sum) & (other ^ sum) < 0)
            }

            #[inline]
            fn subtract(self, other: Self) -> (Self, bool) {
                let difference = self.wrapping_sub(other);
                (difference, (self ^ other) & (self ^ difference) < 0)
            }

            #[inline]
            fn multiply(self, other: Self) -> (Self, bool) {
                self.overflowing_mul(other)
            }

            #[inline]
            fn divide(self, other: Self) -> (Self, bool) {
                if other == 0 { (0, true) } else { self.overflowing_div(other) }
            }

            #[inline]
            fn modulo(self, other: Self) -> (Self, bool) {
                if other == 0 { (0, true) } else { (self.wrapping_rem(other), false) }
            }
        }
    )*};
}

integer!(i16, i32, i64);
