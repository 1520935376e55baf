//! POSIX regular expressions, respelt for the `regex` crates, in which some characters mean more.

use std::str::Chars;

#[rustfmt::skip]
const CLASSES: &[&str] = &[
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct", "space", "upper", "word",
    "xdigit",
];

pub(super) struct Respelt {
    pub pattern: String,
    /// It has a quantifier such as `*?`, which asks for something other than the longest match.
    pub is_lazy: bool,
}

/// The error is the reason why the pattern is invalid. Most faults are left for the library to find.
pub(super) fn respell(pattern: &str) -> Result<Respelt, String> {
    let (mut rest, mut out) = (pattern.chars(), String::new());
    let (mut is_lazy, mut after_quantifier) = (false, false);
    while let Some(character) = rest.next() {
        is_lazy |= after_quantifier && character == '?';
        after_quantifier = matches!(character, '*' | '+' | '?' | '}');
        match character {
            '\\' => escape(&mut rest, false, &mut out)?,
            '[' => list(&mut rest, &mut out)?,
            '{' if !rest.as_str().starts_with(|next: char| next.is_ascii_digit()) => literal('{', &mut out),
            _ => out.push(character),
        }
    }
    Ok(Respelt { pattern: out, is_lazy })
}

/// Appends what matches only this character.
pub(super) fn literal(character: char, out: &mut String) {
    if "\\.+*?()|[]{}^$#&-~".contains(character) {
        out.push('\\');
    }
    out.push(character);
}

/// Reads what follows a backslash. As in Redshift, the classes hold only ASCII characters.
fn escape(rest: &mut Chars, in_list: bool, out: &mut String) -> Result<(), String> {
    let character = rest.next().ok_or("it ends in a backslash")?;
    let class = match character.to_ascii_lowercase() {
        'd' => "digit",
        's' => "space",
        'w' => "word",
        _ => "",
    };
    match character {
        _ if !class.is_empty() => {
            out.extend(["[[:", if character.is_ascii_uppercase() { "^" } else { "" }, class, ":]]"])
        }
        'b' | 'y' if !in_list => out.push_str(r"(?-u:\b)"),
        'B' | 'Y' if !in_list => out.push_str(r"(?-u:\B)"),
        '<' | 'm' if !in_list => out.push_str(r"(?-u:\<)"),
        '>' | 'M' if !in_list => out.push_str(r"(?-u:\>)"),
        'Z' if !in_list => out.push_str(r"\z"),
        _ if character.is_ascii_alphanumeric() => {
            out.extend(['\\', character]);
            // These may have an operand in braces, as in `\x{20ac}`.
            if matches!(character, 'p' | 'P' | 'u' | 'x') && rest.as_str().starts_with('{') {
                out.extend(rest.take_while(|next| *next != '}').chain(['}']));
            }
        }
        _ => literal(character, out),
    }
    Ok(())
}

/// Reads what follows an opening bracket.
fn list(rest: &mut Chars, out: &mut String) -> Result<(), String> {
    out.push('[');
    if let Some(members) = rest.as_str().strip_prefix('^') {
        out.push('^');
        *rest = members.chars();
    }
    // A dash after a single character makes a range; anywhere else it is itself.
    let (mut is_first, mut can_start_range, mut in_range) = (true, false, false);
    loop {
        let character = rest.next().ok_or("a bracket is not closed")?;
        let (ahead, ends_range) = (rest.as_str(), std::mem::take(&mut in_range));
        match character {
            ']' if !is_first => break,
            '-' if can_start_range && !ahead.starts_with(']') => {
                out.push('-');
                in_range = true;
            }
            '[' if let Some((name, after)) = class_name(ahead) => {
                if !CLASSES.contains(&name) {
                    return Err(format!("there is no class [:{name}:]"));
                }
                out.extend(["[:", name, ":]"]);
                *rest = after.chars();
            }
            '\\' => escape(rest, true, out)?,
            _ => literal(character, out),
        }
        let was_class = out.ends_with(":]") || out.ends_with(":]]");
        (is_first, can_start_range) = (false, !in_range && !ends_range && !was_class);
    }
    out.push(']');
    Ok(())
}

/// The name in `:name:]`, and what follows it.
fn class_name(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix(':')?;
    let (name, after) = text.split_at(text.bytes().take_while(u8::is_ascii_alphabetic).count());
    Some((name, after.strip_prefix(":]")?))
}
