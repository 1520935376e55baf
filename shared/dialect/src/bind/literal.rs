//! Literals and casts.

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, DataType, Value};
use mayfly_catalog::{Error, Result, SqlType};

use super::{Binder, refuse};
use crate::error::excerpt;
use crate::grammar::type_names::cast_type;
use crate::parameters::no_such_parameter;
use crate::rules::{Origin, Typed};
use crate::types::Family;
use crate::values::calendar::Part;
use crate::values::interval;

impl Binder<'_> {
    pub(super) fn cast(&self, value: Typed, name: &DataType, or_null: bool) -> Result<Typed> {
        if let Some(cast) = self.catalog_cast(&value, name, or_null) {
            return cast;
        }
        let target = cast_type(name, value.sql_type.text_bytes())?;
        let is_strict = !or_null && self.environment.setting("cast_super_null_on_error") == Some("off");
        if is_strict { value.cast_strictly(target) } else { value.cast(target, or_null) }
    }
}

pub(super) fn literal(value: &Value) -> Result<Typed> {
    match value {
        Value::Number(digits, false) => Typed::number(digits),
        Value::SingleQuotedString(text) => Ok(Typed { origin: Origin::Quoted, ..Typed::text(text) }),
        Value::Boolean(flag) => Ok(Typed::literal(*flag, SqlType::Boolean)),
        Value::Null => Ok(Typed::untyped_null()),
        Value::Placeholder(name) => Err(no_such_parameter(name)),
        other => Err(Error::unsupported(format!("the literal {}", excerpt(&other.to_string())))),
    }
}

/// `INTERVAL '1 day'`, `INTERVAL '1' DAY` or `INTERVAL '1 2:03' DAY TO MINUTE`.
pub(super) fn interval_literal(syntax: &ast::Interval) -> Result<Typed> {
    let places = syntax.fractional_seconds_precision;
    refuse(&[(places.is_some_and(|places| places < 6), "an interval with fewer than 6 places for its seconds")])?;
    let ast::Expr::Value(ast::ValueWithSpan {
        value: Value::SingleQuotedString(text) | Value::Number(text, _), ..
    }) = syntax.value.as_ref()
    else {
        return Err(Error::unsupported("INTERVAL of an expression (multiply an interval by it)"));
    };
    let unit = |field: &ast::DateTimeField| {
        let unit = Part::parse(&field.to_string().to_lowercase()).filter(|unit| *unit <= Part::Millennium);
        unit.ok_or_else(|| {
            Error::unsupported(format!("INTERVAL '{}' {field} (put the unit in the quotes)", excerpt(text)))
        })
    };
    let value = match syntax.leading_field.as_ref().map(unit).transpose()? {
        Some(first) => interval::parse_fields(text, first, syntax.last_field.as_ref().map_or(Ok(first), unit)?),
        None => interval::parse(text, Part::Second),
    };
    let value = value.map_err(|fault| fault.explain(text, SqlType::Interval))?;
    Ok(Typed::literal(ScalarValue::IntervalMonthDayNano(Some(value)), SqlType::Interval))
}
