//! Comparisons. They ignore trailing blanks, and keep a column in its own type whenever the other side is a constant,
//! because zone maps and the fused scan look for `column op literal`.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, binary_expr, cast, lit};
use mayfly_catalog::Result;
use mayfly_catalog::SqlType::{self, *};

use super::ambient::Ambient;
use super::coerce::{is_lossless, wider};
use super::collation::{Collation, alike};
use super::conditional::balanced;
use super::operators::no_such_operator;
use super::{Origin, Typed, dynamic};
use crate::functions::keys;
use crate::types::{Family, MAX_PRECISION, TEXT};
use crate::values::calendar::{DAY, checked_date};
use crate::values::number::{POWERS, rescale};

impl Typed {
    /// The form in which values compare, group and join.
    pub(crate) fn key(self) -> Expr {
        match self.sql_type {
            Interval => keys::INTERVAL_SPAN.apply([self], Decimal { precision: MAX_PRECISION, scale: 0 }).expr,
            Super => dynamic::key(self).expr,
            sql_type if self.blanks => keys::TRIM_BLANKS.apply([self], sql_type).folded().expr,
            _ => self.folded().expr,
        }
    }

    /// The key for sorts and sets of distinct values, where DataFusion would tell -0 from 0.
    pub(crate) fn strict_key(self) -> Expr {
        match self.sql_type {
            sql_type @ (Real | Double) => keys::ONE_ZERO.apply([self], sql_type).expr,
            _ => self.key(),
        }
    }

    /// Whether equal keys mean identical values.
    pub(crate) fn is_own_key(&self) -> bool {
        !self.blanks && !self.ignores_case() && !matches!(self.sql_type, Interval | Super)
    }
}

pub(crate) fn compare(left: Typed, op: Operator, right: Typed) -> Result<Expr> {
    if dynamic::applies(left.sql_type, right.sql_type) {
        return dynamic::compare(left, op, right);
    }
    if let (Some(_), None, Some(swapped)) = (left.constant(), right.constant(), op.swap()) {
        return compare(right, swapped, left);
    }
    let (left, right) = settle(left, right)?;
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    let test = |op, value: &ScalarValue| binary_expr(left.expr.clone(), op, lit(value.clone()));
    // The tests that never or always hold are still NULL for a NULL.
    Ok(match (place(&right, left.sql_type), op) {
        (Some(Place::At(value)), _) => test(op, &value),
        (Some(Place::After(value)), Lt | LtEq) => test(LtEq, &value),
        (Some(Place::After(value)), Gt | GtEq) => test(Gt, &value),
        (Some(Place::Before(value)), Lt | LtEq) => test(Lt, &value),
        (Some(Place::Before(value)), Gt | GtEq) => test(GtEq, &value),
        (Some(Place::After(value) | Place::Before(value)), Eq) => test(Gt, &value).and(test(Lt, &value)),
        (Some(Place::After(value) | Place::Before(value)), NotEq) => test(LtEq, &value).or(test(GtEq, &value)),
        _ => {
            let (left, right) = keys_of(left, op, right)?;
            binary_expr(left, op, right)
        }
    })
}

pub(crate) fn rows_equal(left: Vec<Typed>, right: Vec<Typed>) -> Result<Expr> {
    if left.len() != right.len() {
        return Err(crate::error::syntax(format!(
            "a row of {} values is compared with one of {}",
            left.len(),
            right.len()
        )));
    }
    let tests = left.into_iter().zip(right).map(|(left, right)| compare(left, Operator::Eq, right));
    Ok(balanced(tests.collect::<Result<_>>()?, Operator::And))
}

/// Two operands as keys of one type.
pub(crate) fn keys_of(left: Typed, op: Operator, right: Typed) -> Result<(Expr, Expr)> {
    if dynamic::applies(left.sql_type, right.sql_type) {
        return dynamic::keys_of(left, op, right);
    }
    let (left, right) = settle(left, right)?;
    let target = match (left.sql_type, right.sql_type) {
        // They are held as text, whose order is not theirs.
        _ if left.member().is_some() && matches!(op, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq) => {
            return Err(no_such_operator(&left, op, &right));
        }
        (left_type, right_type) if left_type.is_text() && right_type.is_text() => return Ok((left.key(), right.key())),
        (Boolean, other) | (other, Boolean) if other.is_integer() => other,
        // The guide's rule: text is read as a decimal, but any other number is compared as text.
        (text, Decimal { precision, scale }) | (Decimal { precision, scale }, text) if text.is_text() => {
            Decimal { precision: MAX_PRECISION, scale: scale.max(18).min(MAX_PRECISION - (precision - scale)) }
        }
        (text, other) | (other, text) if text.is_text() && !matches!(other, Varbyte(_)) => {
            if other.is_number() {
                TEXT
            } else {
                other
            }
        }
        (left_type, right_type) => wider(left_type, right_type).ok_or_else(|| no_such_operator(&left, op, &right))?,
    };
    let holds = |side: &Typed| side.sql_type.digits().is_none() || is_lossless(side.sql_type, target);
    if let (Decimal { scale, .. }, false) = (target, holds(&left) && holds(&right)) {
        let widest = DataType::Decimal256(2 * MAX_PRECISION, scale as i8);
        return Ok((cast(left.expr, widest.clone()), cast(right.expr, widest)));
    }
    Ok((left.coerce(target)?.key(), right.coerce(target)?.key()))
}

pub(crate) fn in_list(value: Typed, list: Vec<Typed>, negated: bool) -> Result<Expr> {
    let (mut constants, mut tests) = (Vec::new(), Vec::new());
    let op = if negated { Operator::NotEq } else { Operator::Eq };
    // A text column meets a number as text, and so may a list of numbers.
    let as_text = value.sql_type.is_text() && !value.is_untyped();
    let (mut missed, mut has_null) = (None, false);
    for item in list {
        let item = if as_text && item.sql_type.is_integer() { item.into_text()? } else { item };
        let item = if value.sql_type == Super && item.can_become(Super) && !item.ignores_case() {
            item.coerce(Super)?.unless_null()
        } else {
            item
        };
        let item = if value.is_untyped() || item.sql_type == Super { item } else { adopt(item, value.sql_type)? };
        let is_plain_constant = item.constant().is_some() && item.collation == Collation::Neutral;
        match place(&item, value.sql_type) {
            // DataFusion would merge a NULL with other lists like any value.
            _ if item.constant().is_some_and(ScalarValue::is_null) => has_null = true,
            // A list is looked up by bits, which tell the zeros apart.
            Some(Place::At(ScalarValue::Float32(Some(0.0)))) => constants.extend([lit(0f32), lit(-0f32)]),
            Some(Place::At(ScalarValue::Float64(Some(0.0)))) => constants.extend([lit(0f64), lit(-0f64)]),
            Some(Place::At(constant)) => constants.push(lit(constant)),
            Some(_) => missed = Some(item),
            None if is_plain_constant && !value.is_untyped() && is_alike(item.sql_type, value.sql_type) => {
                constants.push(item.collated(value.collation).key());
            }
            None => tests.push(compare(value.clone(), op, item)?),
        }
    }
    // One constant that no value can equal stands for them all.
    if let Some(item) = missed.filter(|_| constants.is_empty()) {
        tests.push(compare(value.clone(), op, item)?);
    }
    if !constants.is_empty() {
        tests.push(value.key().in_list(constants, negated));
    }
    tests.extend(has_null.then(|| Typed::null(Boolean).expr));
    Ok(balanced(tests, if negated { Operator::And } else { Operator::Or }))
}

fn is_alike(left: SqlType, right: SqlType) -> bool {
    left == right || left.is_text() && right.is_text() || matches!((left, right), (Varbyte(_), Varbyte(_)))
}

/// Gives each untyped operand the type of the other.
fn settle(left: Typed, right: Typed) -> Result<(Typed, Typed)> {
    let left = if right.is_untyped() { left } else { adopt(left, right.sql_type)? };
    let right = adopt(right, left.sql_type)?;
    Ok(alike([left, right])?.into())
}

fn adopt(value: Typed, other: SqlType) -> Result<Typed> {
    let value = value.beside(other)?.relative_to_now(other)?;
    match (value.origin, other) {
        (Origin::Typed | Origin::Offset(_), _) | (Origin::Quoted, Char(_) | Varchar(_)) => Ok(value),
        (Origin::Quoted, Varbyte(_)) => value.coerce(Varbyte(crate::types::MAX_VARBYTE)),
        _ => value.coerce(other),
    }
}

/// Where a constant lies among the values of a type.
enum Place {
    At(ScalarValue),
    /// Above this value, and below the next if there is one.
    After(ScalarValue),
    /// Below the least value.
    Before(ScalarValue),
}

fn place(constant: &Typed, sql_type: SqlType) -> Option<Place> {
    let at_or_after = |value, exact| Some(if exact { Place::At(value) } else { Place::After(value) });
    match (constant.constant()?, sql_type) {
        // While clocks change, local times are not in the order of their instants.
        (&ScalarValue::TimestampMicrosecond(Some(utc), Some(_)), Date | Timestamp) => {
            let is_steady = Ambient::current().style.zone.is_steady_around(utc);
            let local = constant.clone().coerce(Timestamp).ok().filter(|_| is_steady)?;
            if sql_type == Date { place(&local, Date) } else { local.constant().cloned().map(Place::At) }
        }
        (ScalarValue::TimestampMicrosecond(Some(micros), _), Date) => {
            at_or_after(ScalarValue::Date32(Some(checked_date(micros.div_euclid(DAY))?)), micros % DAY == 0)
        }
        (_, Real | Double) if constant.sql_type.is_number() => {
            let ScalarValue::Float64(Some(wide)) = *constant.clone().coerce(Double).ok()?.constant()? else {
                return None;
            };
            let is_exact = f64::from(wide as f32) == wide;
            if sql_type == Double {
                Some(Place::At(wide.into()))
            } else {
                is_exact.then(|| Place::At((wide as f32).into()))
            }
        }
        (ScalarValue::Float64(Some(value)), SmallInt | Integer | BigInt) if value.abs() < 1e15 => {
            place_exact(value.floor() as i128, value.fract() == 0.0, sql_type)
        }
        (value, SmallInt | Integer | BigInt | Decimal { .. }) => {
            let (digits, scale) = match *value {
                ScalarValue::Decimal128(digits, _, scale) => (digits?, i32::from(scale)),
                _ => (constant.constant_integer()?.into(), 0),
            };
            let shift = i32::from(sql_type.digits()?.1) - scale;
            if shift >= 0 {
                return place_exact(
                    rescale(digits, shift, false).unwrap_or(digits.signum() * i128::MAX),
                    true,
                    sql_type,
                );
            }
            let factor = POWERS[shift.unsigned_abs() as usize];
            place_exact(digits.div_euclid(factor), digits % factor == 0, sql_type)
        }
        _ if constant.sql_type != sql_type
            && constant.sql_type.is_instant()
            && matches!(sql_type, Timestamp | TimestampTz) =>
        {
            Some(Place::At(constant.clone().coerce(sql_type).ok()?.constant()?.clone()))
        }
        _ => None,
    }
}

/// `floor` counts units of the type's last digit.
fn place_exact(floor: i128, exact: bool, sql_type: SqlType) -> Option<Place> {
    let (precision, scale) = sql_type.digits()?;
    let (least, most) = match sql_type {
        SmallInt => (i16::MIN.into(), i16::MAX.into()),
        Integer => (i32::MIN.into(), i32::MAX.into()),
        BigInt => (i64::MIN.into(), i64::MAX.into()),
        _ => (1 - POWERS[usize::from(precision)], POWERS[usize::from(precision)] - 1),
    };
    let nearest = floor.clamp(least, most);
    let value = match sql_type {
        SmallInt => (nearest as i16).into(),
        Integer => (nearest as i32).into(),
        BigInt => (nearest as i64).into(),
        _ => ScalarValue::Decimal128(Some(nearest), precision, scale as i8),
    };
    Some(match floor {
        _ if floor < least => Place::Before(value),
        _ if floor > most || !exact => Place::After(value),
        _ => Place::At(value),
    })
}
