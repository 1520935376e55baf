//! A statement's parameters. Their values are written into its text as literals, so that they are planned as constants
//! and the text is all that a stack needs.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use datafusion::execution::SessionState;
use mayfly_catalog::{Error, Result, SqlState, SqlType};

use crate::error::excerpt;
use crate::grammar::script::pieces;
use crate::grammar::tokens::check_length;
use crate::quote_text;
use crate::rules::Typed;
use crate::types::{Family, MAX_PRECISION, TEXT};
use crate::values::number::exact_size;

/// What the Postgres protocol can count.
const MAX_PARAMETERS: usize = u16::MAX as usize;

#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// Without one, it takes the type that its place asks for. A type's sizes are ignored: no value is cut or rounded.
    pub sql_type: Option<SqlType>,
    pub text: Option<String>,
}

/// The session extension of a statement that is only described. Its binder notes here what type each parameter's place
/// asks for.
#[derive(Debug)]
pub struct Unbound(Vec<Arc<OnceLock<SqlType>>>);

/// Writes the values in the places of `$1`, `$2` and so on.
pub fn with_parameters(sql: &str, parameters: &[Parameter]) -> Result<String> {
    let index_of = numbering(sql);
    rewrite(sql, |_, piece| {
        let parameter = |index| parameters.get(index).map(Parameter::to_sql).ok_or_else(|| no_such_parameter(piece));
        index_of(piece).map(parameter).transpose()
    })
}

/// Writes values in the places of `:name`, and adds the names that it finds to `used`.
pub fn with_named_parameters<'a>(
    sql: &str,
    value_of: impl Fn(&str) -> Option<&'a str>,
    used: &mut BTreeSet<String>,
) -> Result<String> {
    rewrite(sql, |before, piece| {
        let Some(name) = name_of(before, piece) else { return Ok(None) };
        used.insert(name.to_owned());
        value_of(name).map(|value| Some(quote_text(value))).ok_or_else(|| no_such_parameter(piece))
    })
}

/// Writes values in the places of `:name`, in any case, and leaves other names.
pub fn with_named_values(sql: &str, values: &[(&str, Parameter)]) -> Result<String> {
    let named = |name: &str| values.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    rewrite(sql, |before, piece| Ok(name_of(before, piece).and_then(named).map(|(_, value)| value.to_sql())))
}

/// Writes `query` in the place of that of an UNLOAD which has been parsed.
pub fn with_unloaded_query(sql: &str, query: &str) -> Result<String> {
    let first = |bracket| pieces(sql).map(|(range, _)| range).find(|range| &sql[range.clone()] == bracket);
    let (open, close) = first("(").zip(first(")")).ok_or_else(|| Error::internal("UNLOAD has no query"))?;
    Ok([&sql[..open.end], &quote_text(query), &sql[close.start..]].concat())
}

impl Unbound {
    /// Also gives the statement with a NULL in the place of each parameter whose type is known.
    pub fn new(sql: &str, types: &[Option<SqlType>]) -> Result<(Self, String)> {
        let mut slots: Vec<Arc<OnceLock<SqlType>>> = Vec::new();
        slots.extend(types.iter().map(|known| Arc::new(known.map_or_else(OnceLock::new, OnceLock::from))));
        let index_of = numbering(sql);
        let sql = rewrite(sql, |_, piece| match index_of(piece) {
            Some(MAX_PARAMETERS..) => Err(no_such_parameter(piece)),
            Some(index) => {
                slots.resize_with(slots.len().max(index + 1), Arc::default);
                let known = slots[index].get().filter(|known| !known.is_text());
                Ok(known.map(|known| Parameter { sql_type: Some(*known), text: None }.to_sql()))
            }
            None => Ok(None),
        })?;
        Ok((Self(slots), sql))
    }

    /// One whose place asks for nothing is text.
    pub fn types(&self) -> Vec<SqlType> {
        self.0.iter().map(|slot| slot.get().copied().unwrap_or(TEXT)).collect()
    }

    pub(crate) fn of(state: Option<&SessionState>) -> Option<Arc<Self>> {
        state?.config().get_extension()
    }

    /// What stands for the parameter `name`.
    pub(crate) fn value(&self, name: &str) -> Result<Typed> {
        let slot = index_of(name).and_then(|index| self.0.get(index)).ok_or_else(|| no_such_parameter(name))?;
        Ok(Typed { wanted: Some(slot.clone()), ..Typed::untyped_null() })
    }
}

impl Parameter {
    pub(crate) fn to_sql(&self) -> String {
        let literal = self.text.as_deref().map_or_else(|| "NULL".into(), quote_text);
        let sql_type = match self.sql_type {
            Some(SqlType::Decimal { .. }) => type_of_number(self.text.as_deref().unwrap_or("0").trim_ascii()),
            Some(SqlType::Varbyte(_)) => {
                return format!("FROM_HEX({})", literal.replacen("'\\\\x", "'", 1));
            }
            Some(SqlType::Super) => return format!("JSON_PARSE({literal})"),
            Some(other) if !other.is_text() => other,
            _ => return literal,
        };
        format!("(CAST({literal} AS {sql_type}))")
    }
}

/// The decimal that holds it or, failing that, as many of its places as fit. Anything else is a float.
fn type_of_number(text: &str) -> SqlType {
    let rounded = || {
        let (whole, _) = text.split_once('.').filter(|(_, places)| places.bytes().all(|byte| byte.is_ascii_digit()))?;
        // One digit more, for a carry.
        Some((MAX_PRECISION, MAX_PRECISION.checked_sub(exact_size(whole)?.0 + 1)?))
    };
    exact_size(text)
        .or_else(rounded)
        .map_or(SqlType::Double, |(precision, scale)| SqlType::Decimal { precision, scale })
}

pub(crate) fn no_such_parameter(name: &str) -> Error {
    Error::new(SqlState::UNDEFINED_PARAMETER, format!("there is no value for the parameter {}", excerpt(name)))
}

/// Offers `replace` each piece of the text, and all that comes before it. Quotes and comments are single pieces.
fn rewrite(sql: &str, mut replace: impl FnMut(&str, &str) -> Result<Option<String>>) -> Result<String> {
    let mut rewritten = String::with_capacity(sql.len());
    for (range, _) in pieces(sql) {
        match replace(&sql[..range.start], &sql[range.clone()])? {
            Some(value) => rewritten.extend([" ", &value, " "]),
            None => rewritten.push_str(&sql[range]),
        }
        check_length(&rewritten)?;
    }
    Ok(rewritten)
}

/// How the statement's pieces name its parameters. It has none if it is a PREPARE, whose `$1` is for EXECUTE to fill.
fn numbering(sql: &str) -> fn(&str) -> Option<usize> {
    let first = pieces(sql).find(|(_, is_code)| *is_code);
    if first.is_some_and(|(word, _)| sql[word].eq_ignore_ascii_case("prepare")) { |_| None } else { index_of }
}

fn name_of<'p>(before: &str, piece: &'p str) -> Option<&'p str> {
    piece.strip_prefix(':').filter(|name| !name.is_empty() && !before.ends_with(':'))
}

/// 0 for `$1`.
fn index_of(piece: &str) -> Option<usize> {
    piece.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
}
