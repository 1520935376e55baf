//! Which type may become which, and the type that several have in common.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::cast;
use itertools::Itertools;
use mayfly_catalog::SqlType::{self, *};
use mayfly_catalog::{Error, Result, SqlState};

use super::ambient::Ambient;
use super::collation::Collation;
use super::{Origin, Typed, dynamic, postgres};
use crate::error::excerpt;
use crate::functions::strings;
use crate::types::{Family, MAX_PRECISION, TEXT};
use crate::values::convert::convert;
use crate::values::datetime::parse_local_time;
use crate::values::number::{exact_size, parse_decimal, parse_float};
use crate::values::zone::offset_text;
use crate::{Cast, IntoSql, arrow_type};

impl Typed {
    /// A written number: INTEGER if it fits, then BIGINT, then an exact DECIMAL, and only then a float.
    pub(crate) fn number(text: &str) -> Result<Self> {
        let text = text.trim_ascii();
        if let Ok(value) = text.parse::<i64>() {
            return Ok(i32::try_from(value).map_or_else(|_| Self::literal(value, BigInt), Self::integer));
        }
        match exact_size(text) {
            Some((precision, scale)) => {
                let sql_type = Decimal { precision, scale };
                let value = parse_decimal(text, precision, scale).map_err(|fault| fault.explain(text, sql_type))?;
                Ok(Self::literal(ScalarValue::Decimal128(Some(value), precision, scale as i8), sql_type))
            }
            None if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') && text.len() > 2 => {
                let message = format!("the number {} has more than {MAX_PRECISION} digits", excerpt(text));
                Err(Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message))
            }
            None => Ok(Self::literal(parse_float::<f64>(text).map_err(|fault| fault.explain(text, Double))?, Double)),
        }
    }

    /// An explicit CAST. Redshift rounds a constant to fewer decimal places, and truncates a table's value.
    pub(crate) fn cast(self, target: SqlType, or_null: bool) -> Result<Self> {
        let from = self.sql_type;
        let explicit_only = match (from, target) {
            (Interval, Time) | (Time, Interval) => true,
            (Varbyte(_), other) | (other, Varbyte(_)) => other.is_text() || other.is_integer(),
            (_, Boolean) => from.is_number(),
            (Boolean, _) => target.digits().is_some(),
            _ => false,
        };
        if !explicit_only && !self.can_become(target) {
            return Err(Error::new(SqlState::CANNOT_COERCE, format!("cannot cast type {from} to {target}")));
        }
        match (from, target) {
            // Losing places cannot fail, so it can be done first.
            (Decimal { precision, scale }, Decimal { scale: fewer, .. })
                if or_null && fewer < scale && self.constant().is_none() =>
            {
                self.convert(Decimal { precision, scale: fewer }, Cast::Truncating)?.convert(target, Cast::Try)
            }
            _ if or_null => self.convert(target, Cast::Try),
            (Decimal { .. }, Decimal { .. }) if self.constant().is_none() => self.convert(target, Cast::Truncating),
            (Char(_), Varbyte(_)) => strings::padded(self).convert(target, Cast::Rounding),
            _ => self.convert(target, Cast::Rounding),
        }
    }

    /// Converts a value that is stored in a column.
    pub(crate) fn assign(self, column: &str, target: SqlType) -> Result<Self> {
        if !self.can_become(target) {
            let message =
                format!("column \"{column}\" is of type {target} but the value is of type {}; cast it", self.sql_type);
            return Err(Error::new(SqlState::DATATYPE_MISMATCH, message));
        }
        Ok(self.convert(target, Cast::Assignment)?.collated(Collation::Neutral))
    }

    /// Whether the value may be converted without a CAST.
    pub(crate) fn can_become(&self, target: SqlType) -> bool {
        if let Some(can) = postgres::can_become(self, target) {
            return can;
        }
        match (self.sql_type, target) {
            (from, to) if dynamic::applies(from, to) => dynamic::can_convert(from, to),
            (_, Varbyte(_)) => self.is_untyped() || matches!(self.sql_type, Varbyte(_)),
            (Varbyte(_), _) => false,
            (from, to) if from == to || from.is_text() || to.is_text() => true,
            (Timestamp | TimestampTz, Time | TimeTz) => true,
            (Boolean, other) | (other, Boolean) => other.is_integer(),
            (from, to) => [Family::is_number, Family::is_instant, Family::is_time].iter().any(|is| is(from) && is(to)),
        }
    }

    /// Converts to a type that the rules have chosen.
    pub(crate) fn coerce(self, target: SqlType) -> Result<Self> {
        self.convert(target, Cast::Rounding)
    }

    /// The value as text, whole.
    pub(crate) fn into_text(self) -> Result<Self> {
        match self.sql_type {
            Char(_) | Varchar(_) => Ok(Self { origin: Origin::Typed, ..self }),
            other => self.coerce(Varchar(other.text_bytes())),
        }
    }

    /// Gives a quoted literal the type of the number that it spells, so that none of its digits are lost.
    pub(crate) fn beside(self, other: SqlType) -> Result<Self> {
        match self.constant_text() {
            Some(text) if self.origin == Origin::Quoted && other.digits().is_some() => match exact_size(text) {
                Some(_) => Self::number(text),
                None => self.coerce(other),
            },
            _ => Ok(self),
        }
    }

    fn convert(self, target: SqlType, how: Cast) -> Result<Self> {
        self.relative_to_now(target)?.convert_value(target, how)
    }

    fn convert_value(self, target: SqlType, how: Cast) -> Result<Self> {
        let from = self.sql_type;
        if self.origin == Origin::Null {
            self.wanted.inspect(|wanted| _ = wanted.set(target));
            return Ok(Self::null(target));
        }
        if from != target && (matches!(from, Postgres(_)) || matches!(target, Postgres(_))) {
            return postgres::convert(self, target)?.convert(target, how);
        }
        if from != target && dynamic::applies(from, target) {
            return dynamic::convert(self, target, how);
        }
        let style = if self.is_untyped() { Ambient::current().literals } else { Ambient::current().style };
        // The present offset of a view's own zone.
        if target.is_time() && !style.zone.is_utc() && style.zone != Ambient::current().style.zone {
            super::fleeting::note();
        }
        if from != target && from.is_time() && target.is_time() && style.offset != 0 {
            return Ok(self.shifted(if target == Time { style.offset } else { -style.offset }, target));
        }
        let relabel = match (from, target) {
            (Char(have), Char(room)) | (Char(have) | Varchar(have), Varchar(room)) | (Varbyte(have), Varbyte(room)) => {
                // A constant may be longer than any type.
                have <= room && self.constant_text().is_none_or(|text| text.len() <= room as usize)
            }
            _ => from == target || from.is_time() && target.is_time(),
        };
        if relabel {
            return Ok(Self { sql_type: target, origin: Origin::Typed, ..self });
        }
        if from == TimeTz {
            let zoned =
                strings::concatenate(vec![self.coerce(Time)?.into_text()?, Self::text(offset_text(style.offset))])?;
            return zoned.convert(target, how);
        }
        if let Some(value) = self.constant() {
            match convert(&value.to_array().sql()?, target, how, &style) {
                Ok(array) => {
                    let written = self.constant_text().filter(|_| target == TimeTz);
                    let written = written.and_then(|text| parse_local_time(text, true, &style).ok());
                    let origin = written.map_or(Origin::Typed, |(_, offset)| Origin::Offset(offset));
                    return Ok(Self {
                        origin,
                        ..Self::literal(ScalarValue::try_from_array(&array, 0).sql()?, target).collated(self.collation)
                    });
                }
                Err(bad) if self.is_untyped() => return Err(bad.error),
                // It may be in a branch that no row takes.
                Err(_) => {}
            }
        }
        if is_lossless(from, target) {
            return Ok(Self::new(cast(self.expr, arrow_type(target)), target));
        }
        let blanks = matches!((from, target), (Char(_) | Varchar(_) | Varbyte(_), Varchar(_)));
        let args = [self, Self::text(target.to_string())]
            .into_iter()
            .chain(style.affects(from, target).then(|| Self::style(style)));
        Ok(Self { blanks, ..how.function().apply(args, target) })
    }
}

/// Converts values that meet in one column or one result to their common type. `context` names the construct.
pub(crate) fn unify(values: Vec<Typed>, context: &str) -> Result<Vec<Typed>> {
    let known = values.iter().find(|value| !value.is_untyped()).map_or(TEXT, |value| value.sql_type);
    let values: Vec<Typed> = values.into_iter().map(|value| value.beside(known)).collect::<Result<_>>()?;
    let Some(target) = common_type(&values, context)? else { return Ok(values) };
    let collation = Collation::shared(&values)?;
    let mut shapes = values.iter().filter(|value| value.origin != Origin::Null).map(|value| &value.shape);
    let shape = shapes.all_equal_value().ok().cloned().flatten();
    values
        .into_iter()
        .map(|value| Ok(Typed { shape: shape.clone(), ..value.coerce(target)?.collated(collation) }))
        .collect()
}

/// `None` if all are bare NULLs.
pub(crate) fn common_type<'a>(values: impl IntoIterator<Item = &'a Typed>, context: &str) -> Result<Option<SqlType>> {
    let (mut known, mut quoted) = (None, None);
    for value in values.into_iter().filter(|value| value.origin != Origin::Null) {
        let so_far = if value.is_untyped() { &mut quoted } else { &mut known };
        let (left, right) = (so_far.unwrap_or(value.sql_type), value.sql_type);
        let mismatch = || format!("{context} types {left} and {right} cannot be matched; cast one of them");
        *so_far = Some(wider(left, right).ok_or_else(|| Error::new(SqlState::DATATYPE_MISMATCH, mismatch()))?);
    }
    Ok(match (known, quoted) {
        (Some(known), Some(quoted)) => wider(known, quoted).or(Some(known)),
        _ => known.or(quoted),
    })
}

/// The type that holds the values of both.
pub(crate) fn wider(left: SqlType, right: SqlType) -> Option<SqlType> {
    let either = |sql_type| left == sql_type || right == sql_type;
    Some(match (left, right) {
        _ if left == right => left,
        (Postgres(_), _) | (_, Postgres(_)) => postgres::wider(left, right)?,
        (Super, other) | (other, Super) if dynamic::can_convert(other, Super) => Super,
        (Char(left), Char(right)) => Char(left.max(right)),
        (Char(left) | Varchar(left), Char(right) | Varchar(right)) => Varchar(left.max(right)),
        (Varbyte(left), Varbyte(right)) => Varbyte(left.max(right)),
        _ if left.is_integer() && right.is_integer() => {
            if either(BigInt) {
                BigInt
            } else {
                Integer
            }
        }
        _ if left.is_instant() && right.is_instant() => {
            if either(TimestampTz) {
                TimestampTz
            } else {
                Timestamp
            }
        }
        _ if left.is_time() && right.is_time() => TimeTz,
        _ if left.is_number() && right.is_number() => match (left.digits(), right.digits()) {
            (Some((p1, s1)), Some((p2, s2))) => {
                let scale = s1.max(s2);
                Decimal { precision: ((p1 - s1).max(p2 - s2) + scale).min(MAX_PRECISION), scale }
            }
            _ => Double,
        },
        _ => return None,
    })
}

/// Whether Arrow's own cast is right and cannot fail. The optimiser sees through those, and not through ours.
pub(crate) fn is_lossless(from: SqlType, target: SqlType) -> bool {
    match (from.digits(), target.digits()) {
        (Some((p1, s1)), Some((p2, s2))) => {
            s1 <= s2 && p1 - s1 <= p2 - s2 && (from.is_integer() || !target.is_integer())
        }
        _ => target == Double && (from.is_integer() || from == Real),
    }
}
