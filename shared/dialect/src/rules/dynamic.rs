//! Dynamic typing: the rules for SUPER operands, whose types are known only when their values are.

use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use mayfly_catalog::SqlType::{self, *};
use mayfly_catalog::{Error, Result};

use super::Typed;
use super::operators::no_such_operator;
use crate::functions::documents::conversions::{BYTES, KEY, KEY_LIKE, ORDER, TO_SUPER, UNLESS_NULL, spelling};
use crate::functions::documents::math;
use crate::types::Family;
use crate::{Arithmetic, Cast};

impl Typed {
    /// The value with SQL's NULL in place of JSON's, for whatever asks whether there is one.
    pub(crate) fn unless_null(self) -> Self {
        if self.sql_type == Super { UNLESS_NULL.apply([self], Super) } else { self }
    }

    /// A cast from SUPER that fails for a value of the wrong kind, where any other gives NULL.
    pub(crate) fn cast_strictly(self, target: SqlType) -> Result<Self> {
        if self.sql_type != Super || target == Super || !can_convert(Super, target) {
            return self.cast(target, false);
        }
        spelling(self, target, false).cast(target, false)
    }
}

pub(super) fn applies(left: SqlType, right: SqlType) -> bool {
    left == Super || right == Super
}

/// Dates and times can be read from strings, but SUPER does not hold them.
pub(super) fn can_convert(from: SqlType, to: SqlType) -> bool {
    let is_held = |sql_type: SqlType| matches!(sql_type, Super | Boolean) || sql_type.is_number() || sql_type.is_text();
    is_held(from) && (is_held(to) || to.is_instant() || to.is_time())
}

/// Between SUPER and another type.
pub(super) fn convert(value: Typed, target: SqlType, how: Cast) -> Result<Typed> {
    match target {
        Super => Ok(TO_SUPER.apply([value], Super)),
        // A string that is too long for its column must not be stored as NULL.
        _ if how == Cast::Assignment && target.is_text() => spelling(value, target, true).assign("", target),
        _ => spelling(value, target, true).cast(target, true),
    }
}

pub(super) fn key(value: Typed) -> Typed {
    KEY.apply([value], BYTES)
}

/// Values of different kinds are unequal, and neither is less than the other.
pub(super) fn compare(left: Typed, op: Operator, right: Typed) -> Result<Expr> {
    let (left, right) = operands(left, op, right)?;
    if left.sql_type != Super {
        return super::compare::compare(left, op, right);
    }
    Ok(match is_ordering(op) {
        true => binary_expr(ORDER.apply([key(left), key(right)], SmallInt).expr, op, lit(0i16)),
        false => binary_expr(key(left).expr, op, key(right).expr),
    })
}

/// Two keys that `op` compares as it would the values.
pub(super) fn keys_of(left: Typed, op: Operator, right: Typed) -> Result<(Expr, Expr)> {
    let other = if left.sql_type == Super { right.sql_type } else { left.sql_type };
    let (left, right) = operands(left, op, right)?;
    let sample = match other {
        _ if left.sql_type != Super => return super::compare::keys_of(left, op, right),
        _ if !is_ordering(op) => return Ok((key(left).expr, key(right).expr)),
        Super => return Err(Error::unsupported(format!("{op} with ANY or ALL between two SUPER values (cast one)"))),
        Boolean => Typed::literal(true, Boolean),
        text if text.is_text() => Typed::text(""),
        _ => Typed::integer(0),
    };
    let sample = key(sample.coerce(Super)?);
    let of_its_kind = |value| KEY_LIKE.apply([key(value), sample.clone()], BYTES).expr;
    Ok((of_its_kind(left), of_its_kind(right)))
}

pub(super) fn arithmetic(left: Typed, op: Arithmetic, right: Typed) -> Result<Typed> {
    if !left.can_become(Super) || !right.can_become(Super) {
        return Err(no_such_operator(&left, op, &right));
    }
    Ok(math::operator(op).apply([left.coerce(Super)?, right.coerce(Super)?], Super))
}

pub(super) fn negate(value: Typed) -> Typed {
    math::NEGATE.apply([value], Super)
}

/// Both become SUPER, unless one is a date or a time.
fn operands(left: Typed, op: Operator, right: Typed) -> Result<(Typed, Typed)> {
    let other = if left.sql_type == Super { right.sql_type } else { left.sql_type };
    if left.ignores_case() || right.ignores_case() {
        return Err(Error::unsupported("comparing SUPER with case-insensitive text (cast the SUPER to varchar)"));
    }
    let common = match other {
        _ if can_convert(other, Super) => Super,
        // A string may have a time of day, which a date would drop.
        Date => Timestamp,
        _ if can_convert(Super, other) => other,
        _ => return Err(no_such_operator(&left, op, &right)),
    };
    Ok((left.coerce(common)?, right.coerce(common)?))
}

fn is_ordering(op: Operator) -> bool {
    matches!(op, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq)
}
