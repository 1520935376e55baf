//! Values: read from text, printed, and converted between types.

pub mod calendar;
pub(crate) mod convert;
pub(crate) mod datetime;
pub(crate) mod document;
pub(crate) mod interval;
pub(crate) mod number;
pub(crate) mod number_format;
pub(crate) mod postgres;
pub(crate) mod print;
pub(crate) mod sketch;
pub(crate) mod style;
pub(crate) mod teradata;
pub(crate) mod zone;

use mayfly_catalog::{Error, SqlState, SqlType};

use crate::error::excerpt;

/// Why a value could not be converted. It is cheap to make; [`Fault::explain`] words it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    Malformed,
    OutOfRange,
    TooLong,
    Multibyte,
    NotUtf8,
    /// One of Redshift's, whose layout is not published.
    DenseSketch,
}

impl Fault {
    pub(crate) fn explain(self, value: &str, target: SqlType) -> Error {
        use SqlType::*;
        let is_datetime = matches!(target, Date | Time | TimeTz | Timestamp | TimestampTz | Interval);
        let value = excerpt(value);
        let (state, message) = match self {
            Self::Malformed => (
                if is_datetime { SqlState::INVALID_DATETIME_FORMAT } else { SqlState::INVALID_TEXT_REPRESENTATION },
                format!("invalid input syntax for type {target}: \"{value}\""),
            ),
            Self::OutOfRange => (
                if is_datetime { SqlState::DATETIME_FIELD_OVERFLOW } else { SqlState::NUMERIC_VALUE_OUT_OF_RANGE },
                format!("value \"{value}\" is out of range for type {target}"),
            ),
            Self::TooLong => (
                SqlState::STRING_DATA_RIGHT_TRUNCATION,
                format!("value too long for type {target}: \"{value}\"; widen the column, or cast to cut it"),
            ),
            Self::Multibyte => (
                SqlState::CHARACTER_NOT_IN_REPERTOIRE,
                format!("type {target} holds only single-byte characters, not \"{value}\"; use VARCHAR"),
            ),
            Self::DenseSketch => (
                SqlState::FEATURE_NOT_SUPPORTED,
                "a dense sketch from Redshift is not supported; make it again from the rows".into(),
            ),
            Self::NotUtf8 => (SqlState::CHARACTER_NOT_IN_REPERTOIRE, format!("the bytes {value} are not valid UTF-8")),
        };
        Error::new(state, message)
    }
}
