//! Cuts a script into statements without parsing it, so that a fault in one does not hide those before it.

use std::ops::Range;

use mayfly_catalog::Result;

use super::tokens::check_length;

/// The texts of a script's statements, without their semicolons. Pieces that hold only comments are dropped.
/// An unterminated quote or comment runs to the end, so that [`parse`](crate::parse) reports it.
pub fn split_script(script: &str) -> Result<Vec<&str>> {
    let (mut statements, rest) = scan(script);
    statements.extend(rest);
    statements.iter().try_for_each(|statement| check_length(statement))?;
    Ok(statements)
}

/// Whether the text ends in a semicolon that is outside quotes and comments.
pub fn is_complete(text: &str) -> bool {
    let (statements, rest) = scan(text);
    rest.is_none() && (!statements.is_empty() || text.trim_start().starts_with(';'))
}

/// Cuts a text into words, parameters, quoted text, comments and single characters, and says which of them are code.
pub(crate) fn pieces(script: &str) -> impl Iterator<Item = (Range<usize>, bool)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let rest = &script.as_bytes()[at..];
        let (length, is_code) = match rest {
            [] => return None,
            _ if at == 0 && script.starts_with('\u{feff}') => ('\u{feff}'.len_utf8(), false),
            [b'-', b'-', ..] => {
                (rest.iter().position(|byte| matches!(byte, b'\n' | b'\r')).unwrap_or(rest.len()), false)
            }
            [b'/', b'*', ..] => block_comment(rest).map_or((rest.len(), true), |length| (length, false)),
            [b'\'' | b'"', ..] => (quoted(rest), true),
            [b'$', ..] => (dollar_quoted(&script[at..]), true),
            [b':', name @ ..] => (1 + name.iter().take_while(|byte| is_word(**byte)).count(), true),
            [first, ..] if is_word(*first) => {
                (rest.iter().take_while(|&&byte| is_word(byte) || byte == b'$').count(), true)
            }
            [first, ..] => (1, !first.is_ascii_whitespace()),
        };
        at += length;
        Some((at - length..at, is_code))
    })
}

/// The statements that a semicolon ends, and what follows the last of them.
fn scan(script: &str) -> (Vec<&str>, Option<&str>) {
    let (mut statements, mut start) = (Vec::new(), None);
    for (piece, is_code) in pieces(script) {
        if &script[piece.clone()] == ";" {
            statements.extend(start.take().map(|start| script[start..piece.start].trim_end()));
        } else if is_code {
            start.get_or_insert(piece.start);
        }
    }
    (statements, start.map(|start| script[start..].trim_end()))
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn block_comment(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        match text.get(at..at + 2)? {
            b"/*" => (at, depth) = (at + 2, depth + 1),
            b"*/" => (at, depth) = (at + 2, depth - 1),
            _ => at += 1,
        }
    }
    Some(at)
}

/// A doubled quote needs no care: it reads as two quoted pieces side by side.
fn quoted(text: &[u8]) -> usize {
    let mut at = 1;
    while at < text.len() && text[at] != text[0] {
        at += if text[at] == b'\\' && text[0] == b'\'' { 2 } else { 1 };
    }
    text.len().min(at + 1)
}

fn dollar_quoted(text: &str) -> usize {
    let tag_end = 1 + text.bytes().skip(1).take_while(|byte| is_word(*byte)).count();
    if text.as_bytes().get(tag_end) != Some(&b'$') {
        return tag_end;
    }
    let (tag, body) = text.split_at(tag_end + 1);
    body.find(tag).map_or(text.len(), |end| end + 2 * tag.len())
}
