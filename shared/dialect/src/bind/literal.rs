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
        let target = cast_type(name, value.sql_type.text_bytes())?;
        value.cast(target, or_null)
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

/// `INTERVAL '1 day'`, or `INTERVAL '1' DAY` with a whole number.
pub(super) fn interval_literal(syntax: &ast::Interval) -> Result<Typed> {
    refuse(&[
        (syntax.last_field.is_some(), "an interval with TO"),
        (syntax.fractional_seconds_precision.is_some(), "an interval with a precision for its seconds"),
    ])?;
    let ast::Expr::Value(ast::ValueWithSpan {
        value: Value::SingleQuotedString(text) | Value::Number(text, _), ..
    }) = syntax.value.as_ref()
    else {
        return Err(Error::unsupported("INTERVAL of an expression (multiply an interval by it)"));
    };
    let unit = match &syntax.leading_field {
        Some(field) => Part::parse(&field.to_string().to_lowercase())
            .filter(|unit| *unit == Part::Second || *unit <= Part::Millennium && text.trim().parse::<i64>().is_ok())
            .ok_or_else(|| {
                Error::unsupported(format!("INTERVAL '{}' {field} (put the unit in the quotes)", excerpt(text)))
            })?,
        None => Part::Second,
    };
    let value = interval::parse(text, unit).map_err(|fault| fault.explain(text, SqlType::Interval))?;
    Ok(Typed::literal(ScalarValue::IntervalMonthDayNano(Some(value)), SqlType::Interval))
}
