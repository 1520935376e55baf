//! Functions of how text is spelt: capitals, quotes, sounds and digits.

use std::num::IntErrorKind;

use arrow::array::ArrayRef;
use arrow::datatypes::{Int32Type, Int64Type};
use itertools::Itertools;
use mayfly_catalog::SqlType::*;
use mayfly_catalog::{Error, Result, SqlState};

use super::kernel::Args;
use super::strings::{change_case, only};
use super::{Call, Function, invalid_argument};
use crate::error::excerpt;
use crate::rules::Typed;
use crate::rules::collation::alike;
use crate::types::{Family, MAX_VARCHAR, TEXT};
use crate::{quote_name, quote_text};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(&["initcap"], change_case, initcap).doc(
        "INITCAP(text)",
        "Each word with a capital and then small letters. Anything but a letter or a digit ends a word.",
    ),
    Function::new(&["quote_ident"], bind_quote, |args| quote(args, quote_name))
        .doc("QUOTE_IDENT(text)", "The text as a name in SQL, in double quotes if it needs them."),
    Function::new(&["quote_literal"], bind_quote, |args| quote(args, quote_text))
        .doc("QUOTE_LITERAL(text)", "The text as a string in SQL, with its single quotes and backslashes doubled."),
    Function::new(&["soundex"], |call| Ok(call.takes(&[TEXT])?.returns(Varchar(4))?.without_blanks()), soundex)
        .doc("SOUNDEX(text)", "The American Soundex code of the letters A to Z; empty if there are none."),
    Function::new(&["difference"], |call| call.takes(&[TEXT; 2])?.returns(Integer), difference).doc(
        "DIFFERENCE(a, b)",
        "How many of the four places of two Soundex codes agree; 1 if neither text has a code.",
    ),
    Function::new(&["bpcharcmp", "bttext_pattern_cmp"], bind_comparison, |args| {
        let (left, right) = (args.text(0), args.text(1));
        args.map::<Int32Type>(|row| Ok(left(row).cmp(right(row)) as i32))
    })
    .doc("BPCHARCMP(a, b)", "-1, 0 or 1 as the text `a` is less than, equal to or greater than `b`."),
    Function::new(&["strtol"], |call| call.takes(&[TEXT, Integer])?.returns(BigInt), strtol)
        .doc("STRTOL(text, base)", "The `BIGINT` that the text spells in a base from 2 to 36. Empty text is 0."),
];

fn bind_quote(call: Call) -> Result<Typed> {
    let call = call.takes(&[TEXT])?;
    let bytes = (2 * call.type_of(0).text_bytes() + 2).min(MAX_VARCHAR);
    Ok(call.returns(Varchar(bytes))?.without_blanks())
}

fn bind_comparison(call: Call) -> Result<Typed> {
    let mut call = call.takes(&[TEXT; 2])?;
    let sides = alike([call.args[0].clone(), call.args[1].clone()])?;
    call.args = sides.map(|side| side.with_expr(side.clone().key())).into();
    call.returns(Integer)
}

fn initcap(args: &Args) -> Result<ArrayRef> {
    let text = args.text(0);
    args.map_text(|row, out| {
        let mut in_word = false;
        for letter in text(row).chars() {
            out.push(if in_word { only(letter.to_lowercase(), letter) } else { only(letter.to_uppercase(), letter) });
            in_word = letter.is_alphanumeric();
        }
        Ok(())
    })
}

fn quote(args: &Args, quoted: fn(&str) -> String) -> Result<ArrayRef> {
    let text = args.text(0);
    args.map_text(|row, out| {
        out.push_str(&quoted(text(row)));
        Ok(())
    })
}

fn soundex(args: &Args) -> Result<ArrayRef> {
    let text = args.text(0);
    args.map_text(|row, out| {
        out.extend(sound_of(text(row)).into_iter().flatten().map(char::from));
        Ok(())
    })
}

fn difference(args: &Args) -> Result<ArrayRef> {
    let (left, right) = (args.text(0), args.text(1));
    args.map::<Int32Type>(|row| {
        Ok(match (sound_of(left(row)), sound_of(right(row))) {
            (Some(left), Some(right)) => left.iter().zip(&right).filter(|(a, b)| a == b).count() as i32,
            (None, None) => 1,
            _ => 0,
        })
    })
}

/// Neighbours of one sound count once. A vowel parts them, but H and W do not.
fn sound_of(text: &str) -> Option<[u8; 4]> {
    const VOWEL: u8 = b'0';
    const SILENT: u8 = b'-';
    const SOUNDS: &[u8; 26] = b"0123012-02245501262301-202";
    let mut letters = text.bytes().filter(u8::is_ascii_alphabetic).map(|letter| letter.to_ascii_uppercase()).peekable();
    let mut code = [*letters.peek()?, b'0', b'0', b'0'];
    let sounds = letters.map(|letter| SOUNDS[usize::from(letter - b'A')]).enumerate();
    let heard = sounds.filter_map(|(at, sound)| (at == 0 || sound != SILENT).then_some(sound)).dedup();
    code[1..].iter_mut().zip(heard.skip(1).filter(|sound| *sound != VOWEL)).for_each(|(place, sound)| *place = sound);
    Some(code)
}

fn strtol(args: &Args) -> Result<ArrayRef> {
    let (text, base) = (args.text(0), args.values::<Int32Type>(1));
    args.map::<Int64Type>(|row| {
        let base @ 2..=36 = base(row) else {
            return Err(invalid_argument(format!("the base of strtol must be between 2 and 36, not {}", base(row))));
        };
        let written = text(row).split('\0').next().unwrap_or_default().trim_ascii();
        if written.is_empty() {
            return Ok(0);
        }
        let (sign, digits) = written.split_at(usize::from(written.starts_with(['+', '-'])));
        let prefixed = digits.strip_prefix("0x").or(digits.strip_prefix("0X")).filter(|_| base == 16);
        let signed = format!("{}{}", if sign == "-" { '-' } else { '+' }, prefixed.unwrap_or(digits));
        i64::from_str_radix(&signed, base as u32).map_err(|error| {
            let (state, fault) = match error.kind() {
                IntErrorKind::PosOverflow | IntErrorKind::NegOverflow => {
                    (SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "is out of range for type bigint")
                }
                _ => (SqlState::INVALID_TEXT_REPRESENTATION, "is not a number"),
            };
            Error::new(state, format!("\"{}\" in base {base} {fault}", excerpt(written)))
        })
    })
}
