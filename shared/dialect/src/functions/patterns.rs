//! LIKE, SIMILAR TO and `~`.

use arrow::array::ArrayRef;
use arrow::datatypes::Int32Type;
use datafusion::logical_expr::{Expr, Like};
use mayfly_catalog::Result;
use mayfly_catalog::SqlType::*;

use super::kernel::{Args, Kernel};
use super::strings::padded;
use super::{Function, invalid_argument, posix, regexps};
use crate::error::excerpt;
use crate::rules::Typed;
use crate::rules::collation::alike;
use crate::rules::operators::no_such_operator;
use crate::types::TEXT;

pub(super) const FUNCTIONS: &[Function] =
    &[Function::hidden(LIKE_PATTERN), Function::hidden(SIMILAR_PATTERN), Function::hidden(ASCII_LOWER)];

const LIKE_PATTERN: Kernel = Kernel::new("like_pattern", like_pattern);
const SIMILAR_PATTERN: Kernel = Kernel::new("similar_pattern", similar_pattern);
const ASCII_LOWER: Kernel = Kernel::new("ascii_lower", |args| {
    let text = args.text(0);
    args.map_text(|row, out| {
        out.push_str(text(row));
        out.make_ascii_lowercase();
        Ok(())
    })
});

/// ILIKE folds only ASCII letters.
pub(crate) fn like(value: Typed, pattern: Typed, escape: &str, negated: bool, fold_case: bool) -> Result<Expr> {
    let [value, pattern] = operands(value, "LIKE", pattern)?;
    // LIKE sees the padding of CHAR, unless it has no wildcard and so means equality. Most patterns cannot tell.
    let blind = |pattern: &str| {
        !pattern.contains(['%', '_']) && !pattern.ends_with(' ')
            || pattern.ends_with('%') && !pattern.contains([' ', '_', '\\'])
    };
    let width = if let Char(width) = value.sql_type { width as i32 } else { 0 };
    let respelt = |width| LIKE_PATTERN.apply([pattern.clone(), Typed::text(escape), Typed::integer(width)], TEXT);
    let sides = if respelt(0).constant_text().is_some_and(blind) {
        [value, respelt(0)]
    } else {
        [padded(value), respelt(width)]
    };
    let [value, pattern] = sides.map(|side| if fold_case { ASCII_LOWER.apply([side], TEXT) } else { side }.folded());
    Ok(Expr::Like(Like::new(negated, Box::new(value.expr), Box::new(pattern.expr), None, false)))
}

pub(crate) fn similar_to(value: Typed, pattern: Typed, escape: &str) -> Result<Expr> {
    let [value, pattern] = operands(value, "SIMILAR TO", pattern)?;
    matches(value, SIMILAR_PATTERN.apply([pattern, Typed::text(escape)], TEXT), false)
}

/// The `~` operator.
pub(crate) fn matches(value: Typed, pattern: Typed, fold_case: bool) -> Result<Expr> {
    let [value, pattern] = operands(value, "~", pattern)?;
    let parameters = Typed::text(if fold_case || value.ignores_case() { "i" } else { "c" });
    Ok(regexps::TEST.apply([padded(value), pattern, parameters], Boolean).expr)
}

fn operands(value: Typed, op: &str, pattern: Typed) -> Result<[Typed; 2]> {
    if !value.can_become(TEXT) || !pattern.can_become(TEXT) {
        return Err(no_such_operator(&value, op, &pattern));
    }
    alike([value.into_text()?, pattern.into_text()?])
}

/// Rewrites a pattern to use Arrow's escape, the backslash. One with no wildcard is padded like a CHAR of the width
/// in the third argument, unless that is 0.
fn like_pattern(args: &Args) -> Result<ArrayRef> {
    let (pattern, escape, width) = (args.text(0), args.text(1), args.values::<Int32Type>(2)(0) as usize);
    args.map_text(|row, out| {
        let (mut length, mut has_wildcard) = (0, false);
        each_character(pattern(row), escape(row), |character, escaped| {
            if character == '\\' || escaped && matches!(character, '%' | '_') {
                out.push('\\');
            }
            out.push(character);
            length += 1;
            has_wildcard |= !escaped && matches!(character, '%' | '_');
        })?;
        if width > 0 && !has_wildcard {
            let blanks = out.len() - out.trim_end_matches(' ').len();
            out.truncate(out.len() - blanks);
            out.extend(std::iter::repeat_n(' ', width.saturating_sub(length - blanks)));
        }
        Ok(())
    })
}

/// Rewrites a pattern as a regular expression that covers the whole string.
fn similar_pattern(args: &Args) -> Result<ArrayRef> {
    let (pattern, escape) = (args.text(0), args.text(1));
    args.map_text(|row, out| {
        out.push_str("^(?:");
        let mut open_brackets = 0;
        each_character(pattern(row), escape(row), |character, escaped| match character {
            _ if escaped && character.is_ascii_alphabetic() => out.extend(['\\', character]),
            _ if escaped || character == '\\' => posix::literal(character, out),
            '%' if open_brackets == 0 => out.push_str(".*"),
            '_' if open_brackets == 0 => out.push('.'),
            '.' | '^' | '$' if open_brackets == 0 => out.extend(['\\', character]),
            _ => {
                open_brackets = (open_brackets + i32::from(character == '[') - i32::from(character == ']')).max(0);
                out.push(character);
            }
        })?;
        out.push_str(")$");
        Ok(())
    })
}

/// Visits a pattern's characters, saying which were escaped.
fn each_character(pattern: &str, escape: &str, mut visit: impl FnMut(char, bool)) -> Result<()> {
    if escape.chars().count() > 1 {
        return Err(invalid_argument("ESCAPE must be one character, or none"));
    }
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if escape.starts_with(character) {
            let ends_badly =
                || invalid_argument(format!("the pattern \"{}\" ends in its escape character", excerpt(pattern)));
            visit(characters.next().ok_or_else(ends_badly)?, true);
        } else {
            visit(character, false);
        }
    }
    Ok(())
}
