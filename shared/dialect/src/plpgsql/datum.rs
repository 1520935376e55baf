//! A variable's value.

use std::sync::Arc;

use arrow::array::ArrayRef;
use mayfly_catalog::{DeclaredType, Result, SqlType};
use serde::{Deserialize, Serialize};

use crate::bind::constant::{array_of, converted};
use crate::{Environment, Parameter, quote_text, to_text};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Datum {
    pub sql_type: SqlType,
    /// In the plain style, from which it reads back the same under any settings.
    pub text: Option<String>,
}

impl Datum {
    pub fn new(sql_type: SqlType, text: impl ToString) -> Self {
        Self { sql_type, text: Some(text.to_string()) }
    }

    pub fn null(sql_type: SqlType) -> Self {
        Self { sql_type, text: None }
    }

    /// The first of these values.
    pub fn first(values: &ArrayRef, sql_type: SqlType) -> Result<Self> {
        Ok(Self { sql_type, text: to_text(&values.slice(0, 1), sql_type)?.pop().flatten() })
    }

    /// It has one value.
    pub fn array(&self) -> Result<ArrayRef> {
        array_of(&self.sql())
    }

    /// An operand that has exactly its value and its type.
    pub fn sql(&self) -> String {
        let literal = match self.sql_type {
            SqlType::Super | SqlType::Varbyte(_) => {
                Parameter { sql_type: Some(self.sql_type), text: self.text.clone() }.to_sql()
            }
            _ => self.text.as_deref().map_or_else(|| "NULL".into(), quote_text),
        };
        format!(" (CAST({literal} AS {})) ", self.sql_type)
    }

    /// As INSERT would convert it or, if that would not, by way of its text. `what` names its place in a message.
    pub fn convert(
        self,
        what: &str,
        wanted: DeclaredType,
        environment: impl FnOnce() -> Arc<Environment>,
    ) -> Result<Self> {
        let is_wider =
            matches!((self.sql_type, wanted.sql_type), (SqlType::Varchar(own), SqlType::Varchar(other)) if own < other);
        if self.sql_type == wanted.sql_type || is_wider || self.text.is_none() {
            return Ok(Self { sql_type: wanted.sql_type, ..self });
        }
        converted([self.sql(), quote_text(self.text.as_deref().unwrap_or_default())], what, wanted, environment())
    }
}
