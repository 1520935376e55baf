//! Errors on their way into and out of DataFusion.

use std::error::Error as StdError;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use mayfly_catalog::{Error, Result, SqlState};

pub(crate) const MORE_THAN_ONE_ROW: &str = "more than one row returned by a subquery used as an expression";

/// Turns a failure of DataFusion, Arrow or the SQL parser into one line with a SQLSTATE.
pub trait IntoSql<T> {
    /// Gives back our own error if one is wrapped inside.
    fn sql(self) -> Result<T>;
}

/// Wraps our error so that it crosses DataFusion unchanged.
pub trait IntoDataFusion<T> {
    fn df(self) -> datafusion::error::Result<T>;
}

impl<T> IntoSql<T> for std::result::Result<T, DataFusionError> {
    fn sql(self) -> Result<T> {
        self.map_err(|error| translate(&error))
    }
}

impl<T> IntoSql<T> for std::result::Result<T, ArrowError> {
    fn sql(self) -> Result<T> {
        self.map_err(|error| translate(&error))
    }
}

impl<T> IntoSql<T> for std::result::Result<T, ParserError> {
    fn sql(self) -> Result<T> {
        self.map_err(|error| from_parser(&error))
    }
}

impl<T> IntoDataFusion<T> for Result<T> {
    fn df(self) -> datafusion::error::Result<T> {
        self.map_err(|error| DataFusionError::External(Box::new(error)))
    }
}

pub(crate) fn syntax(message: impl Into<String>) -> Error {
    Error::new(SqlState::SYNTAX_ERROR, message.into())
}

/// A user's text, cut short and kept to one line, for use in a message.
pub(crate) fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 80;
    let mut short: String = text.chars().take(MAX_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
    if text.chars().nth(MAX_CHARS).is_some() {
        short.push_str("...");
    }
    short
}

/// The innermost cause that we know how to name decides.
fn translate(error: &(dyn StdError + 'static)) -> Error {
    let mut found = Error::internal(one_line(&error.to_string()));
    let mut cause = Some(error);
    while let Some(error) = cause {
        if let Some(ours) = error.downcast_ref::<Error>() {
            return ours.clone();
        } else if let Some(error) = error.downcast_ref::<DataFusionError>() {
            found = from_datafusion(error);
        } else if let Some(error) = error.downcast_ref::<ArrowError>() {
            found = from_arrow(error);
        } else if let Some(error) = error.downcast_ref::<std::sync::Arc<DataFusionError>>() {
            return translate(error.as_ref());
        }
        cause = error.source();
    }
    found
}

fn from_datafusion(error: &DataFusionError) -> Error {
    let (state, message) = match error {
        DataFusionError::SQL(error, _) => return from_parser(error),
        DataFusionError::ResourcesExhausted(detail) => return out_of_memory(detail),
        DataFusionError::NotImplemented(message) if message.contains("recursive references") => {
            return Error::unsupported("this kind of correlated subquery in the step of a recursive query");
        }
        DataFusionError::NotImplemented(message) if message.contains("sliding accumulator") => {
            return Error::unsupported("this aggregate over a frame that does not start at UNBOUNDED PRECEDING");
        }
        DataFusionError::Execution(message) if message.contains("more than one row") => {
            (SqlState::CARDINALITY_VIOLATION, MORE_THAN_ONE_ROW.to_string())
        }
        DataFusionError::NotImplemented(message) | DataFusionError::Plan(message) => {
            (SqlState::FEATURE_NOT_SUPPORTED, format!("this query is not supported: {}", one_line(message)))
        }
        DataFusionError::Execution(message) => (SqlState::DATA_EXCEPTION, one_line(message)),
        DataFusionError::Internal(message) => (SqlState::INTERNAL_ERROR, one_line(message)),
        DataFusionError::IoError(error) => (SqlState::IO_ERROR, one_line(&error.to_string())),
        DataFusionError::ObjectStore(error) => (SqlState::IO_ERROR, one_line(&error.to_string())),
        other => (SqlState::INTERNAL_ERROR, one_line(&other.message())),
    };
    Error::new(state, message)
}

fn from_arrow(error: &ArrowError) -> Error {
    let (state, message) = match error {
        ArrowError::DivideByZero => (SqlState::DIVISION_BY_ZERO, "division by zero"),
        ArrowError::ArithmeticOverflow(message) => (SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message.as_str()),
        ArrowError::CastError(message) | ArrowError::ParseError(message) => {
            (SqlState::INVALID_TEXT_REPRESENTATION, message.as_str())
        }
        ArrowError::ComputeError(message) => (SqlState::DATA_EXCEPTION, message.as_str()),
        ArrowError::IoError(message, _) => (SqlState::IO_ERROR, message.as_str()),
        ArrowError::MemoryError(detail) => return out_of_memory(detail),
        other => return Error::internal(one_line(&other.to_string())),
    };
    Error::new(state, one_line(message))
}

fn from_parser(error: &ParserError) -> Error {
    match error {
        ParserError::TokenizerError(message) | ParserError::ParserError(message) => {
            let message =
                message.replace("Expected: ", "expected ").replace("found: EOF", "found the end of the statement");
            let message = message.replace("found: ", "found ").replace("at Line: ", "at line ");
            syntax(format!("syntax error: {}", one_line(&message.replace(", Column: ", ", column "))))
        }
        ParserError::RecursionLimitExceeded => {
            Error::new(SqlState::STATEMENT_TOO_COMPLEX, "the statement is nested too deeply; split it into steps")
        }
    }
}

fn out_of_memory(detail: &str) -> Error {
    // DataFusion lists the largest consumers first; the last line names the one that was refused.
    let last = detail.lines().last().unwrap_or_default().trim_start_matches("Error: ");
    let advice = "read fewer rows or columns, or raise fanout";
    Error::new(SqlState::OUT_OF_MEMORY, format!("out of memory ({}); {advice}", one_line(last)))
}

fn one_line(message: &str) -> String {
    const MAX_CHARS: usize = 400;
    message.lines().next().unwrap_or_default().chars().take(MAX_CHARS).collect()
}
