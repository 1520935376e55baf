//! Redshift's type rules. Each takes [`Typed`] operands and gives a [`Typed`] result whose Arrow type is exact.

pub(crate) mod ambient;
pub(crate) mod coerce;
pub(crate) mod collation;
pub(crate) mod compare;
pub(crate) mod conditional;
mod dynamic;
pub(crate) mod fleeting;
pub(crate) mod moments;
pub(crate) mod operators;
pub(crate) mod overloads;
pub(crate) mod postgres;
pub(crate) mod shields;

use std::sync::{Arc, OnceLock};

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use mayfly_catalog::{Shape, SqlType};

use self::collation::Collation;
use crate::arrow_type;
use crate::types::MAX_VARCHAR;

/// An expression with what is known about its values.
#[derive(Debug, Clone)]
pub(crate) struct Typed {
    pub expr: Expr,
    pub sql_type: SqlType,
    pub origin: Origin,
    /// Whether a value may end in a blank, which comparisons must then ignore.
    pub blanks: bool,
    pub collation: Collation,
    /// Of a parameter that has no value yet: where the first type that is asked of it is noted.
    pub wanted: Option<Arc<OnceLock<SqlType>>>,
    /// Of a SUPER value that an external table declares as a struct, an array or a map.
    pub shape: Option<Arc<Shape>>,
}

/// A quoted literal and a bare NULL are VARCHAR only until their surroundings ask for another type.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Typed,
    Quoted,
    Null,
    /// A TIMETZ literal, which is held as UTC but was written at this offset.
    Offset(i64),
}

impl Typed {
    pub(crate) fn new(expr: Expr, sql_type: SqlType) -> Self {
        let blanks = match &expr {
            Expr::Literal(value, _) => value.try_as_str().flatten().is_some_and(|text| text.ends_with(' ')),
            _ => matches!(sql_type, SqlType::Varchar(_)),
        };
        Self { expr, sql_type, origin: Origin::Typed, blanks, collation: Collation::Neutral, wanted: None, shape: None }
    }

    pub(crate) fn boolean(expr: Expr) -> Self {
        Self::new(expr, SqlType::Boolean)
    }

    pub(crate) fn literal(value: impl Into<ScalarValue>, sql_type: SqlType) -> Self {
        Self::new(Expr::Literal(value.into(), None), sql_type)
    }

    pub(crate) fn integer(value: i32) -> Self {
        Self::literal(value, SqlType::Integer)
    }

    pub(crate) fn text(text: impl Into<String>) -> Self {
        let text = text.into();
        let bytes = text.len().clamp(1, MAX_VARCHAR as usize) as u32;
        Self::literal(ScalarValue::Utf8View(Some(text)), SqlType::Varchar(bytes))
    }

    pub(crate) fn null(sql_type: SqlType) -> Self {
        Self::literal(ScalarValue::try_new_null(&arrow_type(sql_type)).unwrap_or(ScalarValue::Null), sql_type)
    }

    pub(crate) fn untyped_null() -> Self {
        Self { origin: Origin::Null, ..Self::null(SqlType::Varchar(1)) }
    }

    /// Another expression that has the same values.
    pub(crate) fn with_expr(&self, expr: Expr) -> Self {
        Self { expr, wanted: self.wanted.clone(), shape: self.shape.clone(), ..*self }
    }

    pub(crate) fn without_blanks(self) -> Self {
        Self { blanks: false, ..self }
    }

    pub(crate) fn is_untyped(&self) -> bool {
        matches!(self.origin, Origin::Quoted | Origin::Null)
    }

    pub(crate) fn constant(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }

    pub(crate) fn constant_text(&self) -> Option<&str> {
        self.constant()?.try_as_str()?
    }

    pub(crate) fn constant_integer(&self) -> Option<i64> {
        match *self.constant()? {
            ScalarValue::Int16(value) => value.map(i64::from),
            ScalarValue::Int32(value) => value.map(i64::from),
            ScalarValue::Int64(value) => value,
            _ => None,
        }
    }

    /// The type as a message names it.
    pub(crate) fn type_name(&self) -> String {
        if self.is_untyped() { "unknown".to_string() } else { self.sql_type.to_string() }
    }
}
