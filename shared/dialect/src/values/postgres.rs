//! The text in which Postgres's arrays, vectors, records and references are held.

use std::borrow::Cow;

use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState};

use crate::error::excerpt;

/// `{a,"b c",NULL}`.
pub fn array_text<T: AsRef<str>>(members: impl IntoIterator<Item = Option<T>>) -> String {
    format!("{{{}}}", members.into_iter().map(|member| member_text(member.as_ref().map(T::as_ref))).join(","))
}

pub(crate) fn member_text(member: Option<&str>) -> String {
    match member {
        None => "NULL".to_owned(),
        Some(text) if is_plain(text, "{}") && !text.eq_ignore_ascii_case("null") => text.to_owned(),
        Some(text) => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
    }
}

/// `(a,"b c",)`.
pub fn record_text<T: AsRef<str>>(fields: impl IntoIterator<Item = Option<T>>) -> String {
    let field = |field: Option<T>| match field.as_ref().map(T::as_ref) {
        None => String::new(),
        Some(text) if is_plain(text, "()") => text.to_owned(),
        Some(text) => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\"\"")),
    };
    format!("({})", fields.into_iter().map(field).join(","))
}

/// The OID comes first and has a fixed width, so that references sort and compare by it.
pub fn reference_text(oid: u32, name: &str) -> String {
    format!("{oid:010} {name}")
}

/// The OID's digits, and the name.
pub(crate) fn split_reference(text: &str) -> (&str, &str) {
    text.split_once(' ').unwrap_or((text, text))
}

/// The members of an array, or of a vector.
pub fn members(text: &str) -> Result<Vec<Option<Cow<'_, str>>>> {
    if !text.trim_start().starts_with('{') {
        return Ok(text.split_ascii_whitespace().map(|member| Some(member.into())).collect());
    }
    match text.trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
        Some(inside) if inside.trim().is_empty() => Ok(Vec::new()),
        Some(inside) if inside.trim_start().starts_with('{') => Err(Error::unsupported("an array of arrays")),
        inside => inside.and_then(|inside| split(inside, "null")).ok_or_else(|| malformed(text)),
    }
}

pub(crate) fn record_fields(text: &str) -> Result<Vec<Option<Cow<'_, str>>>> {
    let inside = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    inside.and_then(|inside| split(inside, "")).ok_or_else(|| malformed(text))
}

pub(crate) fn malformed(text: &str) -> Error {
    let message = format!("malformed array literal: \"{}\"; write one as '{{1,2}}'", excerpt(text));
    Error::new(SqlState::INVALID_TEXT_REPRESENTATION, message)
}

fn is_plain(text: &str, brackets: &str) -> bool {
    !text.is_empty() && !text.contains(|it: char| it.is_whitespace() || "\"\\,".contains(it) || brackets.contains(it))
}

/// Splits at commas. `null` is how NULL is spelled.
fn split<'t>(mut rest: &'t str, null: &str) -> Option<Vec<Option<Cow<'t, str>>>> {
    let mut items = Vec::new();
    loop {
        if let Some(quoted) = rest.trim_start().strip_prefix('"') {
            let (item, after) = unquote(quoted)?;
            items.push(Some(item.into()));
            rest = after.trim_start();
        } else {
            let (item, after) = rest.split_at(rest.find(',').unwrap_or(rest.len()));
            let (item, is_null) = (item.trim(), item.trim().eq_ignore_ascii_case(null));
            if !is_null
                && (item.is_empty() || item.contains(['"', '\\']) || !null.is_empty() && item.contains(['{', '}']))
            {
                return None;
            }
            items.push((!is_null).then(|| item.into()));
            rest = after;
        }
        if rest.is_empty() {
            return Some(items);
        }
        rest = rest.strip_prefix(',')?;
    }
}

/// What stands before the closing quote, and what follows it.
fn unquote(text: &str) -> Option<(String, &str)> {
    let (mut item, mut rest) = (String::new(), text.chars());
    loop {
        match rest.next()? {
            '"' if !rest.as_str().starts_with('"') => return Some((item, rest.as_str())),
            '"' | '\\' => item.push(rest.next()?),
            other => item.push(other),
        }
    }
}
